/* Partitions: ranges of equal work, and METIS. */
#include "graph/build.h"

#ifdef SHALE_METIS
#include <metis.h>
#include <signal.h>
#include <stdlib.h>
#endif

enum {
  NODE_WORK = 16, /* a node's dense layers cost about as much as aggregating over this many edges */
  LEAST_BINS = 65536,
  BINS_FOR_A_PART = 256
};

/* The work is counted in bins of neighbouring nodes, so that no rank needs a number for every node. */
shale_status graph_balance(const graph_draft *draft, int parts, int64_t *starts) {
  comm *comm = &draft->context->comm;
  starts[0] = 0;
  for (int part = 1; part <= parts; part++) starts[part] = draft->nodes;
  if (parts == 1 || draft->nodes == 0) return SHALE_OK;
  int shift = 0;
  while (draft->nodes >> shift > MAX(LEAST_BINS, BINS_FOR_A_PART * (int64_t)parts)) shift++;
  int64_t bins = ((draft->nodes - 1) >> shift) + 1, *work = POOL_NEW(draft->pool, int64_t, bins);
  TRY(comm_agree(comm, work ? SHALE_OK : SHALE_ERROR_MEMORY));
  for (int64_t e = 0; e < draft->edge_count; e++) {
    work[draft->edges[e].target >> shift]++;
    work[draft->edges[e].source >> shift] += draft->undirected;
  }
  comm_allreduce(comm, OVER_ALL, work, bins, SHALE_I64, REDUCE_SUM);
  double total = 0, before = 0;
  for (int64_t bin = 0; bin < bins; bin++) {
    work[bin] += NODE_WORK * MIN((int64_t)1 << shift, draft->nodes - (bin << shift));
    total += (double)work[bin];
  }
  int part = 1;
  for (int64_t bin = 0; bin < bins; bin++) {
    while (part < parts && before + (double)work[bin] / 2 > total * part / parts) starts[part++] = bin << shift;
    before += (double)work[bin];
  }
  pool_drop(draft->pool, work);
  return SHALE_OK;
}

static shale_status own_by_ranges(graph_draft *draft, int parts, const rule *even) {
  comm *comm = &draft->context->comm;
  int64_t *starts = POOL_NEW(draft->pool, int64_t, (int64_t)parts + 1);
  TRY(comm_agree(comm, starts ? SHALE_OK : SHALE_ERROR_MEMORY));
  TRY(graph_balance(draft, parts, starts));
  for (int64_t i = 0, count = rule_count(even, comm->rank); i < count; i++)
    draft->owners[i] = range_owner(starts, parts, rule_global(even, comm->rank, i));
  return SHALE_OK;
}

#ifdef SHALE_METIS

/* What METIS changes in the process. It seeds rand(), and it catches two signals, whose handlers it puts back without
 * their flags and masks. */
typedef struct {
  struct sigaction on_abort, on_terminate;
  char *random_state;
  int32_t lent_state[32]; /* the size of the C library's own, so METIS draws the same numbers */
} host_state;

static void save_host_state(host_state *host) {
  sigaction(SIGABRT, NULL, &host->on_abort);
  sigaction(SIGTERM, NULL, &host->on_terminate);
  host->random_state = initstate(1, (char *)host->lent_state, sizeof host->lent_state);
}

static void restore_host_state(const host_state *host) {
  setstate(host->random_state);
  sigaction(SIGTERM, &host->on_terminate, NULL);
  sigaction(SIGABRT, &host->on_abort, NULL);
}

/* METIS takes a symmetric graph without loops or duplicates. */
static shale_status run_metis(pool *pool, int64_t nodes, edge *edges, int64_t count, int parts, int32_t *owners) {
  int64_t kept = 0;
  for (int64_t e = 0; e < count; e++)
    if (edges[e].source != edges[e].target) edges[kept++] = edges[e];
  if ((double)nodes * NODE_WORK + 2 * (double)kept >= INT32_MAX)
    return REFUSE("the graph is too large for METIS; use `partition: balanced` or a file");
  adjacency both;
  TRY(edges_add_reverses(pool, &edges, &kept));
  TRY(adjacency_sort(&both, pool, edges, kept, nodes, nodes, true));
  pool_drop(pool, edges);
  idx_t *starts = POOL_NEW(pool, idx_t, nodes + 1), *neighbours = POOL_NEW(pool, idx_t, both.starts[nodes]);
  idx_t *weights = POOL_NEW(pool, idx_t, nodes), *found = POOL_NEW(pool, idx_t, nodes);
  if (!starts || !neighbours || !weights || !found) return SHALE_ERROR_MEMORY;
  /* A hub that outweighs a part would leave METIS with empty ones, of which it prints complaints. */
  int64_t heaviest = NODE_WORK * nodes / parts / 4;
  for (int64_t node = 0; node < nodes; node++) {
    starts[node + 1] = (idx_t)both.starts[node + 1];
    weights[node] = (idx_t)MIN(NODE_WORK + both.starts[node + 1] - both.starts[node], heaviest);
  }
  for (int64_t e = 0; e < both.starts[nodes]; e++) neighbours[e] = both.sources[e];
  idx_t vertices = (idx_t)nodes, constraints = 1, wanted = parts, cut = 0;
  int result = METIS_ERROR;
#pragma omp critical(shale_metis) /* or one thread would save what another's METIS has set */
  {
    host_state host;
    save_host_state(&host);
    result = METIS_PartGraphKway(&vertices, &constraints, starts, neighbours, weights, NULL, NULL, &wanted, NULL, NULL,
                                 NULL, &cut, found);
    restore_host_state(&host);
  }
  if (result == METIS_ERROR_MEMORY) return FAIL(SHALE_ERROR_MEMORY, "out of memory in METIS");
  if (result != METIS_OK) return FAIL(SHALE_ERROR_SYSTEM, "METIS failed with code %d, or caught a SIGTERM", result);
  for (int64_t node = 0; node < nodes; node++) owners[node] = (int32_t)found[node];
  return SHALE_OK;
}

/* Rank 0 gathers the edges, and deals out the owners. */
static shale_status own_by_metis(graph_draft *draft, pool *pool, int parts, const rule *even) {
  comm *comm = &draft->context->comm;
  route route;
  void *edges = pool_copy(pool, draft->edges, draft->edge_count, sizeof(edge));
  int32_t *owners = POOL_NEW(pool, int32_t, comm->rank == 0 ? draft->nodes : 0);
  int64_t *to_counts = POOL_NEW(pool, int64_t, comm->ranks), *from_counts = POOL_NEW(pool, int64_t, comm->ranks);
  TRY(route_begin(&route, pool, comm, draft->edge_count));
  memset(route.ranks, 0, (size_t)route.count * sizeof *route.ranks);
  route_settle(&route);
  TRY(route_send(&route, pool, &edges, sizeof(edge)));
  TRY(comm_agree(comm,
                 comm->rank == 0 ? run_metis(pool, draft->nodes, edges, route.arrivals, parts, owners) : SHALE_OK));
  for (int rank = 0; comm->rank == 0 && rank < comm->ranks; rank++) to_counts[rank] = rule_count(even, rank);
  from_counts[0] = rule_count(even, comm->rank);
  comm_alltoallv(comm, owners, to_counts, draft->owners, from_counts, sizeof *owners);
  return SHALE_OK;
}

#else

static shale_status own_by_metis(graph_draft *draft, pool *pool, int parts, const rule *even) {
  return REFUSE("this build has no METIS; use `partition: balanced` or a file, or build with -Dmetis=enabled");
}

#endif

shale_status graph_partition(graph_draft *draft, int parts) {
  comm *comm = &draft->context->comm;
  rule even = rule_even(comm, OVER_ALL, draft->nodes);
  draft->owners = POOL_NEW(draft->pool, int32_t, rule_count(&even, comm->rank));
  TRY(comm_agree(comm, draft->pool->status));
  /* METIS cannot make one part, nor parts of only a few nodes. */
  if (strcmp(draft->partition, "metis") != 0 || parts == 1 || draft->nodes < 8 * (int64_t)parts)
    return own_by_ranges(draft, parts, &even);
  pool work = {0};
  shale_status status = own_by_metis(draft, &work, parts, &even);
  pool_release(&work);
  return status;
}

/* Lists in the order of the caller's ids, over which a sum has the same bits on any partition. Edges with the same two
 * ends keep the order that they were given in. */
#include "graph/build.h"

#include <stdlib.h>

typedef struct {
  int64_t id;
  int32_t node, edge;
} neighbour;

static int compare(const void *first, const void *second) {
  const neighbour *a = first, *b = second;
  return a->id != b->id ? (a->id > b->id) - (a->id < b->id) : (a->edge > b->edge) - (a->edge < b->edge);
}

/* The length of the longest list that is out of order, or 0. */
static int64_t longest_unordered(const shale_graph *graph) {
  const adjacency *a = &graph->plain;
  int64_t longest = 0;
  for (int64_t node = 0; node < graph->own; node++)
    for (int64_t e = a->starts[node] + 1; e < a->starts[node + 1]; e++)
      if (graph->ids[a->sources[e - 1]] > graph->ids[a->sources[e]])
        longest = MAX(longest, a->starts[node + 1] - a->starts[node]);
  return longest;
}

shale_status graph_order_edges(shale_graph *graph) {
  adjacency *a = &graph->plain;
  const int64_t longest = longest_unordered(graph);
  if (longest == 0) return SHALE_OK;
  /* An undirected graph's edges have no numbers but their places. */
  int32_t *edges =
      a->edges || graph->undirected ? a->edges : pool_reserve(&graph->pool, a->starts[graph->own], sizeof *edges);
  neighbour *list = pool_reserve(&graph->pool, longest, sizeof *list);
  TRY(graph->pool.status);

  for (int64_t node = 0; node < graph->own; node++) {
    const int64_t first = a->starts[node], count = a->starts[node + 1] - first;
    for (int64_t e = first; edges && e < first + count; e++) edges[e] = (int32_t)edge_of(a, e);
    if (count > longest) continue;
    for (int64_t e = first; e < first + count; e++)
      list[e - first] =
          (neighbour){.id = graph->ids[a->sources[e]], .node = a->sources[e], .edge = (int32_t)edge_of(a, e)};
    qsort(list, (size_t)count, sizeof *list, compare);
    for (int64_t e = first; e < first + count; e++) {
      a->sources[e] = list[e - first].node;
      if (edges) edges[e] = list[e - first].edge;
    }
  }
  a->edges = edges;
  pool_drop(&graph->pool, list);
  return SHALE_OK;
}

typedef struct {
  int64_t *targets, *edges, *sources; /* the last as places in the halo */
} cut_edges;

/* By the places of their sources in the halo, and so rank by rank. The looped graph has them in the same order. */
static cut_edges list_cut_edges(pool *pool, const shale_graph *graph, const adjacency *a, int64_t *count) {
  int64_t *next = POOL_NEW(pool, int64_t, graph->halo + 1);
  for (int64_t e = 0; next && e < a->starts[graph->own]; e++)
    if (a->sources[e] >= graph->own) next[a->sources[e] - graph->own + 1]++;
  for (int64_t place = 0; next && place < graph->halo; place++) next[place + 1] += next[place];
  *count = next ? next[graph->halo] : 0;
  const cut_edges cut = {.targets = POOL_NEW(pool, int64_t, *count),
                         .edges = POOL_NEW(pool, int64_t, *count),
                         .sources = POOL_NEW(pool, int64_t, *count)};
  if (!next || !cut.targets || !cut.edges || !cut.sources) return (cut_edges){0};

  for (int64_t node = 0; node < graph->own; node++)
    for (int64_t e = a->starts[node]; e < a->starts[node + 1]; e++) {
      if (a->sources[e] < graph->own) continue;
      const int64_t at = next[a->sources[e] - graph->own]++;
      cut.targets[at] = node;
      cut.edges[at] = edge_of(a, e);
      cut.sources[at] = a->sources[e] - graph->own;
    }
  pool_drop(pool, next);
  return cut;
}

/* A source travels as its place among the nodes that its owner sends here. */
static outward_edge *describe_cut_edges(pool *scratch, const shale_graph *graph, outward_edges *outward) {
  const cut_edges cut = list_cut_edges(scratch, graph, &graph->plain, &outward->cut_count);
  outward_edge *told = POOL_NEW(scratch, outward_edge, outward->cut_count);
  if (!cut.sources || !told || !outward->cut_counts) return NULL;
  int rank = 0;
  for (int64_t i = 0, first = 0; i < outward->cut_count; i++) {
    while (cut.sources[i] >= first + graph->halo_counts[rank]) first += graph->halo_counts[rank++];
    told[i] = (outward_edge){.source = cut.sources[i] - first, .target_id = graph->ids[cut.targets[i]]};
    outward->cut_counts[rank]++;
  }
  return told;
}

static shale_status find_outward(pool *scratch, shale_graph *graph) {
  comm *comm = &graph->context->comm;
  outward_edges outward = {.counts = POOL_NEW(&graph->pool, int64_t, comm->ranks),
                           .cut_counts = POOL_NEW(&graph->pool, int64_t, comm->ranks)};
  const outward_edge *told = describe_cut_edges(scratch, graph, &outward);
  TRY(comm_agree(comm, told && outward.counts ? SHALE_OK : SHALE_ERROR_MEMORY));
  comm_alltoall(comm, outward.cut_counts, outward.counts, sizeof(int64_t));
  for (int rank = 0; rank < comm->ranks; rank++) outward.count += outward.counts[rank];
  outward.edges = POOL_NEW(&graph->pool, outward_edge, outward.count);
  shale_status status = outward.edges ? SHALE_OK : SHALE_ERROR_MEMORY;
  if (graph->own + graph->plain.starts[graph->own] + outward.count >= INT32_MAX)
    status =
        REFUSE("a rank's nodes have over 2^31 edges in and out, which is the limit of reproducible; use more ranks");
  TRY(comm_agree(comm, status));
  comm_alltoallv(comm, told, outward.cut_counts, outward.edges, outward.counts, sizeof *told);

  outward_edge *edge = outward.edges;
  const int64_t *sent = graph->sent.table;
  for (int rank = 0; rank < comm->ranks; sent += graph->sent_counts[rank++])
    for (int64_t i = 0; i < outward.counts[rank]; i++, edge++) edge->source = sent[edge->source];
  graph->outward = outward;
  return SHALE_OK;
}

shale_status graph_find_outward(const shale_graph *graph) {
  if (graph->outward.edges) return SHALE_OK;
  shale_graph *keeper = (shale_graph *)graph; /* a caller cannot tell what it has cached */
  pool scratch = {0};
  const shale_status status = find_outward(&scratch, keeper);
  pool_release(&scratch);
  keeper->pool.status = SHALE_OK;
  return status;
}

/* Puts each edge from an own node at that node's `next` place in `lists`; if that is NULL, it only counts them. */
static void place_edges(const shale_graph *graph, const adjacency *a, int64_t *next, neighbour *lists) {
  const int64_t edges = a->starts[graph->own];
  for (int64_t node = 0; node < graph->own; node++)
    for (int64_t e = a->starts[node]; e < a->starts[node + 1]; e++) {
      if (a->sources[e] >= graph->own) continue;
      const int64_t at = next[a->sources[e]]++;
      if (lists) lists[at] = (neighbour){.id = graph->ids[node], .node = (int32_t)node, .edge = (int32_t)edge_of(a, e)};
    }
  for (int64_t i = 0; i < graph->outward.count; i++) {
    const outward_edge edge = graph->outward.edges[i];
    const int64_t at = next[edge.source]++;
    if (lists)
      lists[at] = (neighbour){.id = edge.target_id, .node = (int32_t)(graph->own + i), .edge = (int32_t)(edges + i)};
  }
}

void adjacency_transpose(shale_graph *graph, adjacency *a) {
  pool *pool = &graph->pool;
  int64_t cut_count = 0;
  const cut_edges cut = list_cut_edges(pool, graph, a, &cut_count);
  const int64_t count = a->starts[graph->own] - cut_count + graph->outward.count;
  /* Counted two places up, so that filling moves each start into its own place. */
  int64_t *starts = POOL_NEW(pool, int64_t, graph->own + 2);
  int32_t *targets = pool_reserve(pool, count, sizeof *targets), *edges = pool_reserve(pool, count, sizeof *edges);
  neighbour *all = POOL_NEW(pool, neighbour, count);
  if (!cut.sources || !starts || !targets || !edges || !all) return;

  place_edges(graph, a, starts + 2, NULL);
  for (int64_t node = 0; node < graph->own; node++) starts[node + 2] += starts[node + 1];
  place_edges(graph, a, starts + 1, all);
  for (int64_t node = 0; node < graph->own; node++)
    qsort(all + starts[node], (size_t)(starts[node + 1] - starts[node]), sizeof *all, compare);
  for (int64_t e = 0; e < count; e++) {
    targets[e] = all[e].node;
    edges[e] = all[e].edge;
  }
  pool_drop(pool, all);
  pool_drop(pool, cut.sources);
  a->transpose = (transpose){.lists = {.starts = block_of(starts, SHALE_I64, 1, graph->own + 1, 1),
                                       .indices = block_of(targets, SHALE_I32, 1, count, 1),
                                       .positions = block_of(edges, SHALE_I32, 1, count, 1),
                                       .count = graph->own,
                                       .entries = count},
                             .cut_targets = selector_of_list(cut.targets, cut_count),
                             .cut_edges = selector_of_list(cut.edges, cut_count)};
}

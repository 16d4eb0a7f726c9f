/* Builds a graph: gives the nodes their owners, sends each edge to its target's, and sorts the edges there. */
#include "graph/build.h"

shale_status edges_add_reverses(pool *pool, edge **edges, int64_t *count) {
  edge *both = pool_reserve(pool, 2 * *count, sizeof *both);
  if (!both) return pool->status;
  for (int64_t e = 0; e < *count; e++) {
    both[2 * e] = (*edges)[e];
    both[2 * e + 1] = (edge){both[2 * e].target, both[2 * e].source};
  }
  pool_drop(pool, *edges);
  *edges = both;
  *count *= 2;
  return SHALE_OK;
}

static shale_status merge_duplicates(adjacency *a, pool *pool, int64_t targets, int64_t source_count) {
  int32_t *last_seen = POOL_NEW(pool, int32_t, source_count); /* the latest target of each source, plus 1 */
  if (!last_seen) return pool->status;
  int64_t kept = 0, e = 0;
  for (int64_t target = 0; target < targets; a->starts[++target] = kept)
    for (; e < a->starts[target + 1]; e++) {
      int32_t source = a->sources[e];
      if (last_seen[source] != target + 1) a->sources[kept++] = source;
      last_seen[source] = (int32_t)(target + 1);
    }
  pool_drop(pool, last_seen);
  if (kept < e / 4 * 3) a->sources = pool_resize(pool, a->sources, kept, sizeof *a->sources);
  return pool->status;
}

shale_status adjacency_sort(adjacency *result, pool *pool, const edge *edges, int64_t count, int64_t targets,
                            int64_t source_count, bool merge) {
  /* Counted two places up, so that filling moves each start into its own place. */
  int64_t *starts = POOL_NEW(pool, int64_t, targets + 2);
  int32_t *sources = pool_reserve(pool, count, sizeof *sources);
  bool sorted = true;
  for (int64_t e = 1; sorted && e < count; e++) sorted = edges[e - 1].target <= edges[e].target;
  int32_t *numbers = merge || sorted ? NULL : pool_reserve(pool, count, sizeof *numbers);
  if (!starts || !sources || pool->status != SHALE_OK) return SHALE_ERROR_MEMORY;
  for (int64_t e = 0; e < count; e++) starts[edges[e].target + 2]++;
  for (int64_t target = 0; target < targets; target++) starts[target + 2] += starts[target + 1];
  for (int64_t e = 0; e < count; e++) {
    int64_t entry = starts[edges[e].target + 1]++;
    sources[entry] = (int32_t)edges[e].source;
    if (numbers) numbers[entry] = (int32_t)e;
  }
  *result = (adjacency){starts, sources, numbers};
  return merge ? merge_duplicates(result, pool, targets, source_count) : SHALE_OK;
}

/* Sends ids to the ranks that keep the directory's entries for them. */
static shale_status ask_directory(graph_draft *draft, const int64_t *ids, int64_t count, route *route,
                                  int64_t **arrived) {
  comm *comm = &draft->context->comm;
  void *sent = pool_copy(draft->pool, ids, count, sizeof *ids);
  TRY(route_begin(route, draft->pool, comm, count));
  for (int64_t i = 0; i < count; i++) route->ranks[i] = (int32_t)((id_hash(ids[i]) >> 33) % (uint64_t)comm->ranks);
  route_settle(route);
  TRY(route_send(route, draft->pool, &sent, sizeof *ids));
  *arrived = sent;
  return SHALE_OK;
}

static shale_status add_distinct(id_table *table, const int64_t *ids, int64_t count) {
  for (int64_t i = 0; i < count; i++) {
    if (ids[i] < 0) return REFUSE("a node has the id %lld; ids count from 0", (long long)ids[i]);
    int64_t number = id_table_add(table, ids[i]);
    if (number < 0) return table->pool->status;
    if (number != i) return REFUSE("the node id %lld is given twice; each node has one owner", (long long)ids[i]);
  }
  return SHALE_OK;
}

/* The directory's share on this rank: the ids in `table`, and the place of each in the graph's order. */
static shale_status make_directory(const shale_graph *graph, graph_draft *draft, id_table *table, int64_t **places) {
  comm *comm = &draft->context->comm;
  route route;
  int64_t *ids = NULL, *own = pool_reserve(draft->pool, draft->id_count, sizeof *own);
  TRY(ask_directory(draft, draft->ids, draft->id_count, &route, &ids));
  for (int64_t i = 0; i < draft->id_count; i++) own[i] = graph->nodes.starts[comm->rank] + i;
  void *items = own;
  TRY(route_send(&route, draft->pool, &items, sizeof *own));
  *places = items;
  return comm_agree(comm, add_distinct(table, ids, route.arrivals));
}

/* Replaces the ids at the edges' ends by places in the graph's order. */
static shale_status look_up_ends(const shale_graph *graph, graph_draft *draft) {
  comm *comm = &draft->context->comm;
  id_table directory = {draft->pool}, ends = {draft->pool};
  int64_t *places = NULL, *asked = NULL;
  TRY(make_directory(graph, draft, &directory, &places));
  edge *edges = draft->edges;
  for (int64_t e = 0; e < draft->edge_count; e++) {
    edges[e].source = id_table_add(&ends, edges[e].source);
    edges[e].target = id_table_add(&ends, edges[e].target);
  }
  route route;
  TRY(ask_directory(draft, ends.ids, ends.count, &route, &asked));
  shale_status status = SHALE_OK;
  for (int64_t i = 0; status == SHALE_OK && i < route.arrivals; i++) {
    int64_t number = id_table_find(&directory, asked[i]);
    if (number < 0) status = REFUSE("an edge names the node %lld, which no rank owns", (long long)asked[i]);
    asked[i] = number < 0 ? 0 : places[number];
  }
  TRY(comm_agree(comm, status));
  TRY(route_answer(&route, draft->pool, asked, ends.ids));
  for (int64_t e = 0; e < draft->edge_count; e++)
    edges[e] = (edge){ends.ids[edges[e].source], ends.ids[edges[e].target]};
  id_table_release(&directory);
  id_table_release(&ends);
  return SHALE_OK;
}

/* Sends the nodes' numbers to their owners, who know them by those from then on. */
static shale_status send_nodes(shale_graph *graph, graph_draft *draft) {
  comm *comm = &draft->context->comm;
  rule even = rule_even(comm, OVER_ALL, draft->nodes);
  route *route = &graph->nodes.route;
  int64_t count = rule_count(&even, comm->rank), *ids = pool_reserve(draft->pool, count, sizeof *ids);
  TRY(comm_agree(comm, draft->pool->status));
  TRY(route_begin(route, &graph->pool, comm, count));
  ranges_from_count(comm, count, graph->nodes.given_starts);
  memcpy(route->ranks, draft->owners, (size_t)count * sizeof *route->ranks);
  route_settle(route);
  for (int64_t i = 0; i < count; i++) ids[i] = graph->nodes.given_starts[comm->rank] + i;
  void *items = ids;
  TRY(route_send(route, draft->pool, &items, sizeof *ids));
  draft->ids = items;
  draft->id_count = route->arrivals;
  return SHALE_OK;
}

static shale_status place_nodes(shale_graph *graph, graph_draft *draft) {
  comm *comm = &draft->context->comm;
  if (comm->ranks > 1 && strcmp(draft->partition, "metis") == 0) TRY(graph_partition(draft, comm->ranks));
  if (comm->ranks > 1 && draft->owners) TRY(send_nodes(graph, draft));
  if (!draft->ids) return graph_balance(draft, comm->ranks, graph->nodes.starts);
  ranges_from_count(comm, draft->id_count, graph->nodes.starts);
  return look_up_ends(graph, draft);
}

static shale_status send_edges(shale_graph *graph, graph_draft *draft) {
  comm *comm = &draft->context->comm;
  route *route = &graph->edges.route;
  if (draft->undirected) TRY(comm_agree(comm, edges_add_reverses(draft->pool, &draft->edges, &draft->edge_count)));
  if (comm->ranks == 1) return SHALE_OK;
  TRY(route_begin(route, &graph->pool, comm, draft->edge_count));
  ranges_from_count(comm, draft->edge_count, graph->edges.given_starts);
  for (int64_t e = 0; e < draft->edge_count; e++)
    route->ranks[e] = range_owner(graph->nodes.starts, comm->ranks, draft->edges[e].target);
  route_settle(route);
  void *items = draft->edges;
  TRY(route_send(route, draft->pool, &items, sizeof(edge)));
  draft->edges = items;
  draft->edge_count = route->arrivals;
  if (draft->undirected || !route->moves) {
    pool_drop(&graph->pool, route->ranks);
    *route = (struct route){0};
  }
  return SHALE_OK;
}

typedef struct {
  int64_t id;
  int32_t degree, looped_degree;
} node_facts;

/* Notes the own nodes' ids and degrees, and fetches those of the halo. */
static shale_status share_facts(shale_graph *graph, const graph_draft *draft, const int64_t *sent) {
  comm *comm = &draft->context->comm;
  const adjacency *plain = &graph->plain;
  int64_t known = graph->own + graph->halo;
  node_facts *facts = pool_reserve(draft->pool, known + graph->sent_count, sizeof *facts);
  graph->ids = pool_reserve(&graph->pool, known, sizeof(int64_t));
  graph->plain.degrees = pool_reserve(&graph->pool, known, sizeof(int32_t));
  graph->looped.degrees = pool_reserve(&graph->pool, known, sizeof(int32_t));
  TRY(comm_agree(comm, facts ? graph->pool.status : SHALE_ERROR_MEMORY));
  for (int64_t node = 0; node < graph->own; node++) {
    int32_t degree = (int32_t)(plain->starts[node + 1] - plain->starts[node]), loops = 0;
    for (int64_t e = plain->starts[node]; e < plain->starts[node + 1]; e++) loops += plain->sources[e] == node;
    int64_t id = draft->ids ? draft->ids[node] : graph->nodes.starts[comm->rank] + node;
    facts[node] = (node_facts){id, degree, degree - loops + 1};
  }
  for (int64_t i = 0; i < graph->sent_count; i++) facts[known + i] = facts[sent[i]];
  comm_alltoallv(comm, facts + known, graph->sent_counts, facts + graph->own, graph->halo_counts, sizeof *facts);
  for (int64_t node = 0; node < known; node++) {
    graph->ids[node] = facts[node].id;
    graph->plain.degrees[node] = facts[node].degree;
    graph->looped.degrees[node] = facts[node].looped_degree;
  }
  graph->own_ids = row_mirror(graph->device, &graph->pool, graph->ids, SHALE_I64, graph->own);
  return comm_agree(comm, graph->pool.status);
}

static shale_status fill_graph(shale_graph *graph, graph_draft *draft) {
  comm *comm = &draft->context->comm;
  int64_t **by_rank[] = {&graph->nodes.starts,       &graph->nodes.given_starts, &graph->edges.starts,
                         &graph->edges.given_starts, &graph->sent_counts,        &graph->halo_counts};
  for (int i = 0; i < COUNT(by_rank); i++) *by_rank[i] = POOL_NEW(&graph->pool, int64_t, comm->ranks + 1);
  TRY(comm_agree(comm, graph->pool.status));
  TRY(place_nodes(graph, draft));
  graph->own = graph->nodes.starts[comm->rank + 1] - graph->nodes.starts[comm->rank];
  TRY(send_edges(graph, draft));
  int64_t *sent = NULL;
  TRY(graph_find_halo(graph, draft, &sent));
  TRY(comm_agree(comm, adjacency_sort(&graph->plain, &graph->pool, draft->edges, draft->edge_count, graph->own,
                                      graph->own + graph->halo, draft->undirected)));
  pool_drop(draft->pool, draft->edges);
  draft->edges = NULL;
  ranges_from_count(comm, graph->plain.starts[graph->own], graph->edges.starts);
  TRY(share_facts(graph, draft, sent));
  return draft->any_order ? comm_agree(comm, graph_order_edges(graph)) : SHALE_OK;
}

shale_status graph_build(graph_draft *draft, shale_graph **graph) {
  shale_graph *made = pool_create_owner(sizeof *made);
  shale_status status = comm_agree(&draft->context->comm, made ? SHALE_OK : SHALE_ERROR_MEMORY);
  if (status == SHALE_OK) {
    made->context = draft->context;
    made->device = draft->device;
    made->serial = ++draft->context->serial;
    made->undirected = draft->undirected;
    status = fill_graph(made, draft);
  }
  if (status != SHALE_OK) shale_graph_destroy(made);
  *graph = status == SHALE_OK ? made : NULL;
  return status;
}

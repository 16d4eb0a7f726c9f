/* Sparse features: takes each entry to its node's owner, and lists the entries by node and by feature. */
#include "graph/build.h"

typedef struct {
  feature_entry *items;
  int64_t count;
} entry_list;

static shale_status send_entries(comm *comm, pool *pool, const int64_t *starts, entry_list *entries) {
  route route;
  TRY(route_begin(&route, pool, comm, entries->count));
  for (int64_t i = 0; i < entries->count; i++)
    route.ranks[i] = range_owner(starts, comm->ranks, entries->items[i].node);
  route_settle(&route);
  void *items = entries->items;
  TRY(route_send(&route, pool, &items, sizeof(feature_entry)));
  pool_drop(pool, route.ranks);
  *entries = (entry_list){items, route.arrivals};
  return SHALE_OK;
}

/* Only the rank that sent a node to its owner can learn its place in the graph's order. */
static shale_status renumber_nodes(const shale_graph *graph, pool *pool, entry_list *entries) {
  comm *comm = &graph->context->comm;
  const ownership *nodes = &graph->nodes;
  int64_t *own = POOL_NEW(pool, int64_t, graph->own), *places = POOL_NEW(pool, int64_t, nodes->route.count);
  TRY(send_entries(comm, pool, nodes->given_starts, entries));
  for (int64_t i = 0; i < graph->own; i++) own[i] = nodes->starts[comm->rank] + i;
  TRY(route_answer(&nodes->route, pool, own, places));
  for (int64_t i = 0; i < entries->count; i++)
    entries->items[i].node = places[entries->items[i].node - nodes->given_starts[comm->rank]];
  return SHALE_OK;
}

/* A stable counting sort by node or by feature, whose values lie within `count` from `first`. */
static shale_status sort_entries(pool *pool, entry_list *entries, bool by_node, int64_t first, int64_t count) {
  int64_t *places = POOL_NEW(pool, int64_t, count + 1);
  feature_entry *from = entries->items, *to = pool_reserve(pool, entries->count, sizeof *to);
  if (!places || !to) return SHALE_ERROR_MEMORY;
  for (int64_t i = 0; i < entries->count; i++) places[(by_node ? from[i].node : from[i].feature) - first + 1]++;
  for (int64_t key = 0; key < count; key++) places[key + 1] += places[key];
  for (int64_t i = 0; i < entries->count; i++)
    to[places[(by_node ? from[i].node : from[i].feature) - first]++] = from[i];
  pool_drop(pool, from);
  entries->items = to;
  return SHALE_OK;
}

static void add_duplicates(entry_list *entries) {
  feature_entry *items = entries->items;
  int64_t kept = 0;
  for (int64_t i = 0; i < entries->count; i++)
    if (kept > 0 && items[i].node == items[kept - 1].node && items[i].feature == items[kept - 1].feature)
      items[kept - 1].value += items[i].value;
    else
      items[kept++] = items[i];
  entries->count = kept;
}

static shale_status list_entries(shale_graph *graph, pool *work, int64_t width, entry_list entries,
                                 sparse_features **result) {
  const int64_t first = graph->nodes.starts[graph->context->comm.rank];
  if (width >= INT32_MAX || entries.count >= INT32_MAX)
    return REFUSE("sparse features are limited to a width of 2^31, and to as many entries on a rank");
  TRY(sort_entries(work, &entries, false, 0, width));
  TRY(sort_entries(work, &entries, true, first, graph->own));
  add_duplicates(&entries);
  pool *pool = &graph->pool;
  device *device = graph->device;
  const int64_t count = entries.count;
  sparse_features *made = *result = POOL_NEW(pool, sparse_features, 1);
  int64_t *starts = POOL_NEW(pool, int64_t, graph->own + 1), *ids = POOL_NEW(pool, int64_t, count);
  int32_t *features = POOL_NEW(pool, int32_t, count), *nodes = POOL_NEW(pool, int32_t, count);
  double *values = POOL_NEW(pool, double, count);
  if (!made || !starts || !ids || !features || !nodes || !values) return SHALE_ERROR_MEMORY;
  for (int64_t i = 0; i < count; i++) {
    nodes[i] = (int32_t)(entries.items[i].node - first);
    ids[i] = graph->ids[nodes[i]];
    features[i] = (int32_t)entries.items[i].feature;
    values[i] = entries.items[i].value;
    starts[nodes[i] + 1]++;
  }
  for (int64_t node = 0; node < graph->own; node++) starts[node + 1] += starts[node];
  *made = (sparse_features){.width = width,
                            .by_node = {.starts = row_mirror(device, pool, starts, SHALE_I64, graph->own + 1),
                                        .indices = row_mirror(device, pool, features, SHALE_I32, count),
                                        .count = graph->own,
                                        .entries = count,
                                        .longest = lists_longest(starts, graph->own)},
                            .by_feature = lists_transpose(device, pool, starts, graph->own, features, width, NULL),
                            .values = row_mirror(device, pool, values, SHALE_F64, count),
                            .nodes = row_mirror(device, pool, nodes, SHALE_I32, count),
                            .ids = row_mirror(device, pool, ids, SHALE_I64, count),
                            .starts = starts,
                            .features = features,
                            .host_values = values};
  return pool->status;
}

shale_status graph_set_entries(shale_graph *graph, pool *pool, int64_t width, feature_entry *entries, int64_t count) {
  comm *comm = &graph->context->comm;
  entry_list list = {entries, count};
  if (graph->nodes.route.moves) TRY(renumber_nodes(graph, pool, &list));
  TRY(send_entries(comm, pool, graph->nodes.starts, &list));
  sparse_features *made = NULL;
  shale_status status = comm_agree(comm, list_entries(graph, pool, width, list, &made));
  graph->pool.status = SHALE_OK;
  if (status == SHALE_OK) graph->features = made;
  return status;
}

static shale_status take_entries(pool *pool, int64_t width, int64_t first, int64_t nodes, const int64_t *starts,
                                 const int64_t *indices, const double *values, entry_list *entries) {
  if (nodes > 0 && (!starts || starts[0] < 0)) return REFUSE("the starts of the sparse features are NULL or negative");
  for (int64_t node = 0; node < nodes; node++)
    if (starts[node + 1] < starts[node])
      return REFUSE("the starts of the sparse features fall at node %lld", (long long)(first + node));
  int64_t count = nodes > 0 ? starts[nodes] - starts[0] : 0;
  if (count > 0 && (!indices || !values)) return REFUSE("the indices or the values of the sparse features are NULL");
  feature_entry *next = entries->items = pool_reserve(pool, count, sizeof *next);
  if (!next) return SHALE_ERROR_MEMORY;
  entries->count = count;
  for (int64_t node = 0; count > 0 && node < nodes; node++)
    for (int64_t k = starts[node]; k < starts[node + 1]; k++) {
      if (indices[k] < 0 || indices[k] >= width)
        return REFUSE("node %lld has a feature %lld, but the width is %lld", (long long)(first + node),
                      (long long)indices[k], (long long)width);
      *next++ = (feature_entry){first + node, indices[k], values[k]};
    }
  return SHALE_OK;
}

shale_status shale_graph_set_features(shale_graph *graph, int64_t width, int64_t local_nodes, const int64_t *starts,
                                      const int64_t *indices, const double *values) {
  ENTER(graph);
  comm *comm = &graph->context->comm;
  TRY(comm_check(comm, "shale_graph_set_features(%lld)", (long long)width));
  if (graph->features) return REFUSE("the graph has sparse features already");
  if (width < 1) return REFUSE("sparse features need a width of 1 or more, not %lld", (long long)width);
  TRY(comm_agree(comm, local_nodes < 0 ? REFUSE("a count of nodes is negative") : SHALE_OK));
  int64_t first = comm_sum_before(comm, local_nodes), total = local_nodes;
  comm_allreduce(comm, OVER_ALL, &total, 1, SHALE_I64, REDUCE_SUM);
  if (total != shale_graph_nodes(graph))
    return REFUSE("the ranks give features for %lld nodes, but the graph has %lld", (long long)total,
                  (long long)shale_graph_nodes(graph));
  pool pool = {0};
  entry_list entries = {0};
  shale_status status =
      comm_agree(comm, take_entries(&pool, width, first, local_nodes, starts, indices, values, &entries));
  if (status == SHALE_OK) status = graph_set_entries(graph, &pool, width, entries.items, entries.count);
  pool_release(&pool);
  return status;
}

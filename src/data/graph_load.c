/* What both kinds of graph data do to load: all is read and checked in the user's order, and then moved into the
 * graph's, once. */
#include "data/graph_data.h"

shale_status graph_set_load(data *data, graph_set *set, const char *suffix) {
  uint64_t hash = 0;
  TRY(graph_set_build(set, data->model, data->dtype, &hash));
  if (!suffix) return SHALE_OK;
  TRY(data_fingerprint_sum(data, pool_format(data->pool, "edges%s", suffix), 2, shale_graph_edges(set->graph), hash));
  if (!set->edge_features.context) return SHALE_OK;
  return data_fingerprint(data, pool_format(data->pool, "edge_features%s", suffix), &set->edge_features);
}

shale_status graph_set_read_values(const graph_set *set, node_values *values, shale_dtype dtype, int64_t rows,
                                   bool finite) {
  if (values->values.context) pool_drop(set->pool, block_data(values->values.local));
  TRY(graph_set_allocate(set, false, dtype, rows, values->snapshots, &values->values));
  if (!values->file.source) return SHALE_OK;

  selection chosen = values->file.chosen;
  chosen.finite = finite;
  if (!set->has_snapshots) return source_read(values->file.source, 0, &chosen, &values->values, true);
  for (int64_t snapshot = 0; snapshot < values->snapshots; snapshot++)
    TRY(graph_set_read_snapshot(set, values->file.source, snapshot, graph_set_snapshot(set, values, snapshot).local));
  return SHALE_OK;
}

shale_status graph_set_reread_edges(graph_set *set, shale_dtype dtype) {
  pool_drop(set->pool, block_data(set->edge_features.local));
  TRY(graph_set_allocate(set, true, dtype, matrix_rows(&set->edge_features), 1, &set->edge_features));
  return source_read(set->edge_columns.source, 0, &set->edge_columns.chosen, &set->edge_features, true);
}

/* Replaces a matrix of `times` snapshots by one in the graph's order. */
static shale_status arrange(const graph_set *set, plan *plan, bool edges, int64_t times, matrix *m) {
  const ownership *owned = edges ? &set->graph->edges : &set->graph->nodes;
  comm *comm = plan->comm;
  const block given = m->local;
  int64_t *starts = POOL_NEW(set->pool, int64_t, comm->ranks + 1);
  TRY(comm_agree(comm, starts ? SHALE_OK : SHALE_ERROR_MEMORY));
  for (int rank = 0; rank <= comm->ranks; rank++) starts[rank] = times * owned->starts[rank];
  *m = matrix_allocate(set->pool, set->context, m->device, given.dtype,
                       (distribution){m->layout.rows, rule_ranges(comm, OVER_ALL, starts)});
  const int64_t before = owned->route.count, after = owned->route.arrivals;
  for (int64_t i = 0; i < times; i++) {
    plan_begin(plan, comm, plan->device, plan->registry, plan->arena);
    plan_check(plan, set->pool->status);
    plan_graph_move(plan, set->graph, edges, false, block_columns(given, i * before, before),
                    block_columns(m->local, i * after, after));
    TRY(comm_agree(comm, plan_finish(plan)));
    plan_run(plan);
  }
  pool_drop(set->pool, block_data(given));
  return SHALE_OK;
}

shale_status graph_set_arrange_values(const graph_set *set, matrix *const *list, int count) {
  shale_context *context = set->context;
  arena arena = {0};
  plan plan = {.comm = &context->comm, .device = &context->cpu, .registry = &context->registry, .arena = &arena};
  shale_status status = SHALE_OK;
  for (int i = 0; i < count && status == SHALE_OK; i++) {
    const bool edges = list[i] == &set->edge_features;
    if (list[i]->context && graph_reorders(set->graph, edges))
      status = arrange(set, &plan, edges, edges ? 1 : matrix_columns(list[i]) / set->draft.nodes, list[i]);
  }
  plan_release(&plan);
  arena_release(&arena);
  return status;
}

void graph_set_list_matrices(graph_set *set, matrix *list[GRAPH_SET_MATRICES]) {
  *list++ = &set->edge_features;
  *list++ = &set->features.values;
  *list++ = &set->targets.values;
  for (part part = 0; part < PARTS; part++) *list++ = &set->masks[part];
}

shale_status graph_set_arrange(graph_set *set) {
  matrix *list[GRAPH_SET_MATRICES];
  graph_set_list_matrices(set, list);
  TRY(graph_set_arrange_values(set, list, GRAPH_SET_MATRICES));
  set->graph->arranged = true;
  return SHALE_OK;
}

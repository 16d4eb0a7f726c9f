/* Loads a graph job: reads and checks all in the user's order, and then moves it into the graph's, once. */
#include "data/graph_data.h"

#include <inttypes.h>
#include <math.h>
#include <strings.h>

enum { MATRICES = 3 * PARTS + 1 };

static void list_matrices(graph_set *set, matrix **list) {
  *list++ = &set->edge_features;
  for (int part = 0; part < PARTS; part++) {
    *list++ = &set->features[part].values;
    *list++ = &set->targets[part].values;
    *list++ = &set->masks[part];
  }
}

static shale_status allocate_part(data *data, graph_set *set, part part) {
  field *features = &set->features[part], *targets = &set->targets[part];
  const int64_t rows = data->outputs->loss->target_rows;
  if (!set->series && targets->file.source) TRY(data_check_target_count(data->outputs, &targets->file));
  if (set->series) {
    int64_t given = targets->file.source ? targets->file.source->columns / set->draft.nodes : data->inputs->width;
    if (given != rows)
      return OPTION_REFUSE(
          data->node, "the %s targets have %" PRId64 " values for each node, but the model and its loss take %" PRId64,
          part_name(part), given, rows);
  }
  if (!set->sparse)
    TRY(graph_set_allocate(set, false, data->dtype, data->inputs->width, features->snapshots, &features->values));
  return graph_set_allocate(set, false, data->dtype, rows, targets->snapshots, &targets->values);
}

/* The position of each local column among all snapshots' nodes does not depend on the ranks, so it serves as an id. */
static shale_status fingerprint_field(data *data, const graph_set *set, const char *what, part part, const field *f) {
  const rule given = graph_given_columns(set->graph, false);
  const int rank = data->context->comm.rank;
  const int64_t count = rule_count(&given, rank);
  int64_t *ids = pool_reserve(data->pool, count * f->snapshots, sizeof *ids);
  const char *name = pool_format(data->pool, "%s_%s", part_name(part), what);
  TRY(comm_agree(&data->context->comm, data->pool->status));
  for (int64_t i = 0; i < count * f->snapshots; i++) ids[i] = i / count * given.length + given.starts[rank] + i % count;
  shale_status status = data_fingerprint(data, name, &f->values, ids);
  pool_drop(data->pool, ids);
  return status;
}

static shale_status read_field(const graph_set *set, const field *f, bool finite) {
  if (!f->file.source) return SHALE_OK;
  selection chosen = f->file.chosen;
  chosen.finite = finite;
  if (!set->series) return source_read(f->file.source, 0, &chosen, &f->values, true);
  for (int64_t snapshot = 0; snapshot < f->snapshots; snapshot++) {
    matrix one = field_snapshot(set, f, snapshot);
    TRY(graph_set_read_snapshot(f->file.source, f->picked ? f->picked[snapshot] : snapshot, &one));
  }
  return SHALE_OK;
}

static shale_status load_series(data *data, graph_set *set, part part) {
  field *fields[] = {&set->features[part], &set->targets[part]};
  TRY(allocate_part(data, set, part));
  if (set->generator != GENERATE_NOTHING) graph_generate_snapshots(set, part);
  for (int i = 0; i < COUNT(fields); i++) {
    TRY(read_field(set, fields[i], true));
    if (part != PART_TEST) TRY(fingerprint_field(data, set, i ? "targets" : "features", part, fields[i]));
  }
  return SHALE_OK;
}

/* Gives a host matrix new memory, uninitialised and of another dtype. */
static shale_status change_dtype(data *data, matrix *values, shale_dtype dtype) {
  pool_drop(data->pool, block_data(values->local));
  *values = matrix_allocate(data->pool, data->context, values->device, dtype, values->layout);
  return comm_agree(&data->context->comm, data->pool->status);
}

shale_status graph_data_reread(data *data, const port *port, shale_dtype dtype) {
  graph_set *set = data->state;
  if (port->role == ROLE_EDGE_FEATURES) {
    TRY(change_dtype(data, &set->edge_features, dtype));
    return source_read(set->edge_columns.source, 0, &set->edge_columns.chosen, &set->edge_features, true);
  }
  for (part part = 0; part < PARTS; part++) {
    field *f = port->role == ROLE_TARGETS ? &set->targets[part] : &set->features[part];
    if (!f->values.context) continue;
    TRY(change_dtype(data, &f->values, dtype));
    TRY(read_field(set, f, false)); /* the values have been checked */
  }
  return SHALE_OK;
}

static shale_status fingerprint_sparse(data *data, const shale_graph *graph) {
  const sparse_features *f = graph->features;
  uint64_t sum = 0, bits = 0;
  for (int64_t node = 0; node < graph->own; node++)
    for (int64_t e = f->starts[node]; e < f->starts[node + 1]; e++) {
      memcpy(&bits, &f->host_values[e], sizeof bits);
      sum += philox_draw(bits, (uint64_t)graph->ids[node], (uint64_t)f->features[e]);
    }
  return data_fingerprint_sum(data, "features", f->width, shale_graph_nodes(graph), sum);
}

static shale_status read_split_graph(data *data, graph_set *set) {
  field *features = &set->features[0], *targets = &set->targets[0];
  if (!set->sparse) TRY(read_field(set, features, true));
  TRY(read_field(set, targets, false)); /* a node that is in no part needs no target */
  TRY(graph_split_read(set));
  if (data_holds_out(data)) TRY(graph_split_hold_out_nodes(data, set));
  for (int part = 0; part < PARTS; part++)
    TRY(data_check_targets(data->outputs, &targets->file, &targets->values, &set->masks[part]));
  return SHALE_OK;
}

static shale_status load_split_graph(data *data, graph_set *set) {
  const bool class_ids = loss_takes_classes(data->outputs->loss);
  TRY(allocate_part(data, set, PART_TRAIN));
  for (int part = 0; part < PARTS; part++) TRY(graph_set_allocate(set, false, data->dtype, 1, 1, &set->masks[part]));
  if (set->generator == GENERATE_NOTHING) {
    TRY(read_split_graph(data, set));
  } else {
    if (class_ids && set->generation.classes > data->outputs->end.width)
      return OPTION_REFUSE(data->node, "the data have %" PRId64 " classes, but the model has %" PRId64 " outputs",
                           set->generation.classes, data->outputs->end.width);
    graph_generate_nodes(set, class_ids);
  }
  TRY(data_fingerprint(data, "train_nodes", &set->masks[PART_TRAIN], NULL));
  TRY(data_fingerprint(data, "valid_nodes", &set->masks[PART_VALID], NULL));
  TRY(set->sparse ? fingerprint_sparse(data, set->graph)
                  : data_fingerprint(data, "features", &set->features[0].values, NULL));
  return data_fingerprint(data, "targets", &set->targets[0].values, NULL);
}

/* `normalize: max` for sparse features; the mask is in the graph's order. */
static shale_status normalize_sparse(data *data, const graph_set *set) {
  if (!set->sparse || !data_fits(data, data->inputs) || strcasecmp(graph_data_normalization(data), "max") != 0)
    return SHALE_OK;
  const sparse_features *f = set->graph->features;
  double largest = 0, *figures = POOL_NEW(data->pool, double, 2 * f->width);
  TRY(comm_agree(&data->context->comm, figures ? SHALE_OK : SHALE_ERROR_MEMORY));
  for (int64_t node = 0; node < set->graph->own; node++)
    for (int64_t e = f->starts[node]; e < f->starts[node + 1]; e++)
      if (block_get(set->masks[PART_TRAIN].local, 0, node) != 0) largest = fmax(largest, fabs(f->host_values[e]));
  comm_allreduce(&data->context->comm, OVER_ALL, &largest, 1, SHALE_F64, REDUCE_MAX);
  for (int64_t i = 0; i < f->width; i++) figures[f->width + i] = largest > 0 ? largest : 1;
  return shale_model_set_normalization(data->model, data->inputs->name, figures, figures + f->width);
}

static shale_status normalize(data *data, const graph_set *set) {
  const field *features = &set->features[0], *targets = &set->targets[0];
  const matrix *mask = set->series ? NULL : &set->masks[PART_TRAIN];
  TRY(data_normalize(data, data->inputs,
                     (port_samples){.values = set->sparse ? NULL : &features->values,
                                    .weights = mask,
                                    .file = features->file.source}));
  TRY(data_normalize(data, data->edges,
                     (port_samples){.values = &set->edge_features, .file = set->edge_columns.source}));
  return data_normalize(data, data->outputs,
                        (port_samples){.values = &targets->values, .weights = mask, .file = targets->file.source});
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

static shale_status arrange_all(graph_set *set) {
  shale_context *context = set->context;
  matrix *list[MATRICES];
  list_matrices(set, list);
  arena arena = {0};
  plan plan = {.comm = &context->comm, .device = &context->cpu, .registry = &context->registry, .arena = &arena};
  shale_status status = SHALE_OK;
  for (int i = 0; i < MATRICES && status == SHALE_OK; i++) {
    bool edges = list[i] == &set->edge_features;
    if (list[i]->context && graph_reorders(set->graph, edges))
      status = arrange(set, &plan, edges, edges ? 1 : matrix_columns(list[i]) / set->draft.nodes, list[i]);
  }
  plan_release(&plan);
  arena_release(&arena);
  set->graph->arranged = true;
  return status;
}

static shale_status move_to_device(data *data, graph_set *set) {
  if (data->device->host) return SHALE_OK;
  footprint needed;
  TRY(comm_agree(&data->context->comm, trainer_footprint(data->trainer, set->graph, set->draft.nodes, &needed)));
  matrix *list[MATRICES], moved[MATRICES];
  list_matrices(set, list);
  for (int i = 0; i < MATRICES; i++) moved[i] = *list[i];
  shale_status status = data_move_to_device(data, moved, MATRICES, needed.activations);
  for (int i = 0; i < MATRICES; i++) *list[i] = moved[i];
  return status;
}

shale_status graph_data_load(data *data) {
  graph_set *set = data->state;
  TRY(graph_data_suit_model(data));
  uint64_t hash = 0;
  TRY(graph_set_build(set, data->model, data->dtype, &hash));
  TRY(data_fingerprint_sum(data, "edges", 2, shale_graph_edges(set->graph), hash));
  if (set->edge_features.context) TRY(data_fingerprint(data, "edge_features", &set->edge_features, NULL));
  if (!set->series) TRY(load_split_graph(data, set));
  if (set->series && data_holds_out(data)) TRY(graph_split_hold_out_snapshots(data, set));
  for (int part = 0; set->series && part < PARTS; part++)
    if (set->features[part].snapshots > 0) TRY(load_series(data, set, part));
  TRY(normalize(data, set));
  TRY(arrange_all(set));
  TRY(normalize_sparse(data, set));
  return move_to_device(data, set);
}

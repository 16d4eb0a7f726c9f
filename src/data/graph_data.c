/* One graph whose nodes are split into parts: a step takes the whole graph, with its training nodes. */
#include "data/graph_data.h"
#include "data/table.h"

#include <inttypes.h>
#include <math.h>
#include <strings.h>

/* The method that the job's `normalize` names; "" if it gives figures instead. */
static const char *normalization_method_of(const data *data) {
  options reader;
  options_open(&reader, data_scaling_of(data, data->inputs));
  return options_text(&reader, "type", reader.map ? "" : "none");
}

static shale_status open_split_graph(data *data, graph_set *set) {
  const graph_keys keys = {.edges = option_find(data->node, "edges"),
                           .features = option_find(data->node, "features"),
                           .edge_features = option_find(data->node, "edge_features")};
  TRY(graph_set_open_keys(data, set, keys, (collection_request){.flat = true}));
  if (set->has_snapshots)
    return REFUSE("%s: it has three axes; give snapshots as `train: {features: FILE, targets: FILE}`",
                  set->features.file.source->name);
  /* Centring would fill in the zeros. */
  const char *method = normalization_method_of(data);
  if (!*method || strcasecmp(method, "standard") == 0) set->sparse = false;
  columns *targets = &set->targets.file;
  TRY(data_open_source(data, option_find(data->node, "targets"),
                       &(collection_request){.flat = true, .text = {.expected_rows = set->draft.nodes}},
                       &targets->source));
  if (targets->source->rows != set->draft.nodes)
    return REFUSE("%s: it has %" PRId64 " rows; expected one for each of the %" PRId64 " nodes in %s",
                  targets->source->name, targets->source->rows, set->draft.nodes, set->features.file.source->name);
  graph_doubt_index(targets->source);
  table_note_names(data->pool, data->outputs, "target_names", targets);
  port_note_variables(data->pool, data->outputs, targets->source);
  TRY(data_open_targets(data, data->outputs, targets));
  data->inputs->files[PART_TRAIN] = &set->features.file;
  data->outputs->files[PART_TRAIN] = targets;
  TRY(graph_split_open(data, set, option_find(data->node, "split")));
  if (data->samples[PART_TRAIN] == 0)
    return REFUSE("%s: no node is for training", (set->split ? set->split : set->split_lists[PART_TRAIN])->name);
  for (part part = 0; part < PARTS; part++)
    if (data->fractions[part] > 0 && data->samples[part] > 0)
      return OPTION_REFUSE(option_find(data->node, part_name(part)),
                           "%s has a fraction, but split has nodes for it too", part_name(part));
  return hold_out_count(data, "nodes", data->samples);
}

static shale_status open_graph(data *data, options *reader) {
  graph_set *set = NULL;
  TRY(graph_set_begin(data, reader, &set));
  data->state = set;
  data->steps = set->features.snapshots = set->targets.snapshots = 1;
  if (option_find(data->node, "generate")) {
    TRY(graph_set_open_generated(data, set, reader, &(int64_t){0}));
    for (part part = 0; part < PARTS; part++) data->samples[part] = graph_generated_share(set->draft.nodes, part);
    return SHALE_OK;
  }

  options_require(reader, "edges");
  options_node(reader, "edge_features");
  options_node(reader, "split");
  for (part part = 0; part < PARTS; part++) {
    const option *node = options_node(reader, part_name(part));
    if (node && data->fractions[part] == 0) return graph_refuse_mixture(node);
  }
  options_require(reader, "features");
  options_require(reader, "targets");
  if (!data_holds_out(data)) options_require(reader, "split");
  TRY(options_close(reader));
  return open_split_graph(data, set);
}

static shale_status adopt(data *data) { return graph_set_adopt(data, data->state); }

/* Constant features are kept once more, aggregated. */
static shale_status measure(data *data, footprint *training, double *data_bytes) {
  const graph_set *set = data->state;
  TRY(graph_suit_model(data, true));
  TRY(graph_set_measure(data, set, training, data_bytes));
  const int64_t entries = (set->sparse ? 0 : 2 * data->inputs->width) + data->outputs->loss->target_rows;
  *data_bytes += (double)set->draft.nodes * (double)entries * (double)dtype_size(data->dtype) / data->ranks;
  return SHALE_OK;
}

static shale_status reread(data *data, const port *port, shale_dtype dtype) {
  graph_set *set = data->state;
  node_values *own = port->role == ROLE_TARGETS ? &set->targets : &set->features;
  if (port->role == ROLE_EDGE_FEATURES) return graph_set_reread_edges(set, dtype);
  return graph_set_read_values(set, own, dtype, matrix_rows(&own->values), false); /* they have been checked */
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

static shale_status read_split(data *data, graph_set *set) {
  TRY(graph_split_read(set));
  if (data_holds_out(data)) TRY(graph_split_hold_out_nodes(data, set));
  for (int part = 0; part < PARTS; part++)
    TRY(data_check_targets(data->outputs, &set->targets.file, 0, &set->targets.values, &set->masks[part]));
  return SHALE_OK;
}

static shale_status load_nodes(data *data, graph_set *set) {
  const bool class_ids = loss_takes_classes(data->outputs->loss);
  if (set->targets.file.source) TRY(data_check_target_count(data->outputs, &set->targets.file));
  if (!set->sparse) TRY(graph_set_read_values(set, &set->features, data->dtype, data->inputs->width, true));
  /* A node that is in no part needs no target. */
  TRY(graph_set_read_values(set, &set->targets, data->dtype, data->outputs->loss->target_rows, false));
  for (int part = 0; part < PARTS; part++) TRY(graph_set_allocate(set, false, data->dtype, 1, 1, &set->masks[part]));
  if (set->generator == GENERATE_NOTHING) {
    TRY(read_split(data, set));
  } else {
    if (class_ids && set->generation.classes > data->outputs->end.width)
      return OPTION_REFUSE(data->node, "the data have %" PRId64 " classes, but the model has %" PRId64 " outputs",
                           set->generation.classes, data->outputs->end.width);
    graph_generate_nodes(set, class_ids);
  }

  TRY(data_fingerprint(data, "train_nodes", &set->masks[PART_TRAIN]));
  TRY(data_fingerprint(data, "valid_nodes", &set->masks[PART_VALID]));
  TRY(set->sparse ? fingerprint_sparse(data, set->graph) : data_fingerprint(data, "features", &set->features.values));
  return data_fingerprint(data, "targets", &set->targets.values);
}

/* `normalize: max` for sparse features; the mask is in the graph's order. */
static shale_status normalize_sparse(data *data, const graph_set *set) {
  if (!set->sparse || !data_fits(data, data->inputs) || strcasecmp(normalization_method_of(data), "max") != 0)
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

static shale_status normalize(data *data, const port *port, whole_samples whole, const source *file) {
  return data_normalize(
      data, port, (port_samples){.pieces = pieces_of_whole(&whole), .dtype = whole.values->local.dtype, .file = file});
}

static shale_status move_to_device(data *data, graph_set *set) {
  footprint needed;
  matrix *list[GRAPH_SET_MATRICES];
  graph_set_list_matrices(set, list);
  TRY(comm_agree(&data->context->comm, trainer_footprint(data->trainer, set->graph, set->draft.nodes, &needed)));
  return data_move_to_device(data, list, GRAPH_SET_MATRICES, needed.activations);
}

static shale_status load(data *data) {
  graph_set *set = data->state;
  const matrix *mask = &set->masks[PART_TRAIN];
  TRY(graph_suit_model(data, true));
  TRY(graph_set_load(data, set, ""));
  TRY(load_nodes(data, set));

  TRY(normalize(data, data->inputs, (whole_samples){.values = &set->features.values, .weights = mask},
                set->features.file.source));
  TRY(normalize(data, data->edges, (whole_samples){.values = &set->edge_features}, set->edge_columns.source));
  TRY(normalize(data, data->outputs, (whole_samples){.values = &set->targets.values, .weights = mask},
                set->targets.file.source));
  TRY(graph_set_arrange(set));
  TRY(normalize_sparse(data, set));
  return data->device->host ? SHALE_OK : move_to_device(data, set);
}

static dataset samples_of(data *data, part part) {
  graph_set *set = data->state;
  dataset all = graph_set_dataset(set, data->model, graph_set_snapshot(set, &set->features, 0),
                                  graph_set_snapshot(set, &set->targets, 0));
  all.weights = &set->masks[part];
  return all;
}

static shale_status infer(data *data, double *norm) {
  const dataset samples = samples_of(data, PART_TRAIN);
  *norm = 0;
  return graph_infer(data, &samples, norm);
}

const data_kind graph_data = {.open = open_graph,
                              .measure = measure,
                              .load = load,
                              .reread = reread,
                              .adopt = adopt,
                              .samples = samples_of,
                              .infer = infer};

/* Graph jobs: a step takes the whole graph, with its training nodes or with one snapshot. */
#include "data/graph_data.h"

#include <math.h>

shale_status graph_data_suit_model(data *data) {
  const graph_set *set = data->state;
  if (data->outputs->end.kind == DOMAIN_EDGES)
    return OPTION_REFUSE(data->outputs->end.options,
                         "the model ends in an edge tensor, but the targets are for nodes; end it with a scatter");
  model_set_constant(data->model, DOMAIN_SAMPLES, !set->series);
  model_set_constant(data->model, DOMAIN_EDGES, true);
  return SHALE_OK;
}

/* The halo is left out, since only the edges could tell its size. */
static shale_status measure(data *data, footprint *training, double *data_bytes) {
  const graph_set *set = data->state;
  TRY(graph_data_suit_model(data));
  int64_t edges = set->generator == GENERATE_NOTHING ? set->edges.edges : graph_generated_edges(set);
  edges *= set->draft.undirected ? 2 : 1;
  shale_graph *sketch =
      graph_sketch(data->pool, model_facts_of(data->model).context, data->device, set->draft.nodes, edges);
  TRY(comm_agree(&data->context->comm, sketch ? SHALE_OK : SHALE_ERROR_MEMORY));
  const sparse_features sparse = {.width = data->inputs->width};
  sketch->features = set->sparse ? &sparse : NULL;
  TRY(comm_agree(&data->context->comm, trainer_footprint(data->trainer, sketch, set->draft.nodes, training)));

  enum { NODE_BYTES = 64, EDGE_BYTES = 8, TRANSPOSE_BYTES = 12, SPARSE_ENTRY_BYTES = 48 };
  const double real = (double)dtype_size(data->dtype), width = set->sparse ? 0 : (double)data->inputs->width;
  const double targets = (double)data->outputs->loss->target_rows;
  /* Constant features are kept once more, aggregated. */
  double for_a_node = NODE_BYTES + (set->series ? 0 : real * width);
  for (int part = 0; part < PARTS; part++)
    for_a_node += (double)set->features[part].snapshots * real * (width + targets);
  double for_an_edge = EDGE_BYTES + (set->draft.undirected ? 0 : TRANSPOSE_BYTES) + real * (double)data->edges->width;
  double entries = set->sparse ? (double)set->features[0].file.source->entries : 0;
  *data_bytes = ((double)set->draft.nodes * for_a_node + (double)edges * for_an_edge + entries * SPARSE_ENTRY_BYTES) /
                data->ranks;
  return SHALE_OK;
}

static dataset samples_of(data *data, part part) {
  graph_set *set = data->state;
  const int held = set->series ? part : PART_TRAIN;
  set->first_features = field_snapshot(set, &set->features[held], 0);
  set->first_targets = field_snapshot(set, &set->targets[held], 0);
  set->targets_handle = &set->first_targets;
  graph_set_inputs(set, data->model, &set->first_features, set->inputs);
  return (dataset){.graph = set->graph,
                   .inputs = set->inputs,
                   .targets = &set->targets_handle,
                   .weights = set->series ? NULL : &set->masks[part],
                   .snapshots = set->features[held].snapshots};
}

static shale_status infer(data *data, double *norm) {
  graph_set *set = data->state;
  matrix *output = NULL, *inputs[DOMAIN_KINDS];
  distribution layout = {.rows = rule_whole(data->outputs->end.width), .columns = graph_columns(set->graph, false)};
  shale_status status =
      comm_agree(&data->context->comm, matrix_create(data->context, data->device, data->dtype, layout, &output));
  *norm = 0;
  for (int64_t snapshot = 0; status == SHALE_OK && snapshot < data->steps; snapshot++) {
    matrix features = field_snapshot(set, &set->features[PART_TRAIN], snapshot);
    graph_set_inputs(set, data->model, &features, inputs);
    double own = 0;
    status = shale_model_predict(data->model, set->graph, inputs, &output);
    if (status == SHALE_OK) status = shale_matrix_reduce(output, SHALE_NORM_2, &own);
    *norm = hypot(*norm, own);
  }
  shale_matrix_destroy(output);
  return status;
}

const data_kind graph_data = {.open = graph_data_open,
                              .measure = measure,
                              .load = graph_data_load,
                              .reread = graph_data_reread,
                              .adopt = graph_data_adopt,
                              .samples = samples_of,
                              .infer = infer};

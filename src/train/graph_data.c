/* Graph jobs: a step takes the whole graph, with its training nodes or with one snapshot. */
#include "train/graph_data.h"

#include <math.h>

shale_status graph_data_suit_model(data *data) {
  const graph_set *set = data->state;
  const shale_model *model = data->model;
  if (model->outputs[0]->kind == KIND_EDGE)
    return OPTION_REFUSE(model->outputs[0]->options,
                         "the model ends in an edge tensor, but the targets are for nodes; end it with a scatter");
  for (int i = 0; i < model->input_count; i++)
    model->inputs[i]->constant = !set->series || model->inputs[i]->kind == KIND_EDGE;
  return SHALE_OK;
}

/* The halo is left out, since only the edges could tell its size. */
static shale_status measure(data *data, footprint *training, double *data_bytes) {
  const graph_set *set = data->state;
  const shale_model *model = data->model;
  TRY(graph_data_suit_model(data));
  int64_t edges = set->generator == GENERATE_NOTHING ? set->edges.edges : graph_generated_edges(set);
  edges *= set->draft.undirected ? 2 : 1;
  shale_graph *sketch = graph_sketch(data->pool, model->context, model->device, set->draft.nodes, edges);
  TRY(comm_agree(&data->context->comm, sketch ? SHALE_OK : SHALE_ERROR_MEMORY));
  const sparse_features sparse = {data->widths[KIND_SAMPLE]};
  sketch->features = set->sparse ? &sparse : NULL;
  TRY(comm_agree(&data->context->comm, trainer_footprint(data->trainer, sketch, set->draft.nodes, training)));

  enum { NODE_BYTES = 64, EDGE_BYTES = 8, TRANSPOSE_BYTES = 12, SPARSE_ENTRY_BYTES = 48 };
  const double real = (double)dtype_size(model->dtype), width = set->sparse ? 0 : (double)data->widths[KIND_SAMPLE];
  const double targets = (double)data->trainer->target_rows[0];
  /* Constant features are kept once more, aggregated. */
  double for_a_node = NODE_BYTES + (set->series ? 0 : real * width);
  for (int part = 0; part < PARTS; part++)
    for_a_node += (double)set->features[part].snapshots * real * (width + targets);
  double for_an_edge =
      EDGE_BYTES + (set->draft.undirected ? 0 : TRANSPOSE_BYTES) + real * (double)data->widths[KIND_EDGE];
  double entries = set->sparse ? (double)set->features[0].file.source->entries : 0;
  *data_bytes = ((double)set->draft.nodes * for_a_node + (double)edges * for_an_edge + entries * SPARSE_ENTRY_BYTES) /
                data->ranks;
  return SHALE_OK;
}

/* The matrices of one call of the trainer. */
typedef struct {
  matrix features, target, *inputs[KINDS], *targets[1];
} operands;

static void choose_operands(data *data, part part, int64_t snapshot, operands *chosen) {
  graph_set *set = data->state;
  const int held = set->series ? part : PART_TRAIN;
  chosen->features = field_snapshot(set, &set->features[held], snapshot);
  chosen->target = field_snapshot(set, &set->targets[held], snapshot);
  chosen->targets[0] = &chosen->target;
  graph_set_inputs(set, data->model, &chosen->features, chosen->inputs);
  shale_trainer_set_sample_weights(data->trainer, set->series ? NULL : &set->masks[part]);
}

static void order_snapshots(const shale_trainer *trainer, int64_t *order, int64_t count) {
  uint64_t key = philox_key(trainer->model->seed, PURPOSE_SHUFFLE, (uint64_t)trainer->progress.epochs);
  for (int64_t i = 0; i < count; i++) {
    int64_t other = trainer->shuffle ? (int64_t)(philox_draw(key, (uint64_t)i, 0) % (uint64_t)(i + 1)) : i;
    order[i] = order[other];
    order[other] = i;
  }
}

static bool is_asked_to_stop(const data *data, int64_t steps_done) {
  const shale_trainer *trainer = data->trainer;
  int64_t total = data->samples[PART_TRAIN];
  int32_t asked = trainer->observer && trainer->observer(trainer->user, total / data->steps * steps_done, total) != 0;
  comm_allreduce(&data->context->comm, OVER_ALL, &asked, 1, SHALE_I32, REDUCE_MAX);
  return asked;
}

static shale_status train(data *data) {
  const graph_set *set = data->state;
  shale_trainer *trainer = data->trainer;
  order_snapshots(trainer, set->order, data->steps);
  for (int64_t step = trainer->progress.batches; step < data->steps; step++) {
    operands chosen;
    choose_operands(data, PART_TRAIN, set->order[step], &chosen);
    TRY(shale_trainer_step(trainer, set->graph, chosen.inputs, chosen.targets));
    trainer->progress.batches = step + 1;
    if (step + 1 < data->steps && is_asked_to_stop(data, step + 1))
      return FAIL(SHALE_STOPPED, "training was stopped on request");
  }
  return shale_trainer_end_epoch(trainer);
}

/* Over snapshots, r2 compares the error with the mean variance within a snapshot. */
static shale_status evaluate(data *data, part part) {
  const graph_set *set = data->state;
  for (int64_t snapshot = 0; snapshot < (set->series ? set->features[part].snapshots : 1); snapshot++) {
    operands chosen;
    choose_operands(data, part, snapshot, &chosen);
    TRY(trainer_evaluate(data->trainer, set->graph, chosen.inputs, chosen.targets, snapshot > 0));
  }
  return SHALE_OK;
}

static shale_status infer(data *data, double *norm) {
  graph_set *set = data->state;
  shale_model *model = data->model;
  matrix *output = NULL, *inputs[KINDS];
  distribution layout = {rule_whole(model->outputs[0]->width), graph_columns(set->graph, false)};
  shale_status status =
      comm_agree(&data->context->comm, matrix_create(data->context, model->device, model->dtype, layout, &output));
  *norm = 0;
  for (int64_t snapshot = 0; status == SHALE_OK && snapshot < data->steps; snapshot++) {
    matrix features = field_snapshot(set, &set->features[PART_TRAIN], snapshot);
    graph_set_inputs(set, model, &features, inputs);
    double part = 0;
    status = shale_model_predict(model, set->graph, inputs, &output);
    if (status == SHALE_OK) status = shale_matrix_reduce(output, SHALE_NORM_2, &part);
    *norm = hypot(*norm, part);
  }
  shale_matrix_destroy(output);
  return status;
}

const data_kind graph_data = {.open = graph_data_open,
                              .measure = measure,
                              .load = graph_data_load,
                              .reread = graph_data_reread,
                              .adopt = graph_data_adopt,
                              .train = train,
                              .evaluate = evaluate,
                              .infer = infer,
                              .predict = graph_data_predict};

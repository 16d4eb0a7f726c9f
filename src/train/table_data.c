/* Data whose samples stand alone: a rank holds its share of each part, and trains in mini-batches. */
#include "train/table.h"

#include <inttypes.h>
#include <stdio.h>

enum { SHUFFLE_BYTES = 64 }; /* about what a pass keeps for each sample: its id, key and places */

enum { FEATURES, TARGETS, WEIGHTS, MATRICES };

typedef struct {
  generation generated; /* its size is 0 for files */
  table_files files[PARTS];
  matrix matrices[PARTS * MATRICES];
  matrix outputs; /* of `infer` */
} tables;

static matrix *matrices_of(const data *data, part part) {
  return ((tables *)data->state)->matrices + (ptrdiff_t)part * MATRICES;
}

static shale_status open_tables(data *data, options *reader) {
  tables *self = data->state = POOL_NEW(data->pool, tables, 1);
  TRY(comm_agree(&data->context->comm, self ? SHALE_OK : SHALE_ERROR_MEMORY));
  if (option_find(data->node, "generate")) {
    self->generated = data_read_generation(data, reader);
    data->widths[KIND_SAMPLE] = self->generated.features;
    data->samples[PART_TRAIN] = self->generated.size;
    data->samples[PART_VALID] = data->samples[PART_TEST] = (self->generated.size + 9) / 10;
    return options_close(reader);
  }
  options_require(reader, "train");
  const option *nodes[PARTS];
  for (part part = 0; part < PARTS; part++) nodes[part] = options_node(reader, part_name(part));
  options_node(reader, "generate"); /* so that these are suggested */
  options_node(reader, "edges");
  TRY(options_close(reader));
  for (part part = 0; part < PARTS; part++) {
    if (!nodes[part]) continue;
    TRY(table_open_files(data, part, nodes[part], &self->files[part]));
    data->features[part] = &self->files[part].features;
    data->targets[part] = &self->files[part].targets;
  }
  return SHALE_OK;
}

static shale_status find_target_rows(const data *data, part part, int64_t *rows) {
  const tables *self = data->state;
  if (!self->generated.size) return data_target_rows(data, &self->files[part].targets, rows);
  int64_t width = data->model->outputs[0]->width, classes = self->generated.classes;
  bool ids = loss_takes_classes(&data->trainer->losses[0]);
  *rows = data->trainer->target_rows[0];
  if (ids ? classes <= width : classes == width || (classes == 2 && width == 1)) return SHALE_OK;
  return OPTION_REFUSE(data->node, "there are %" PRId64 " classes, but the last layer has a width of %" PRId64, classes,
                       width);
}

static shale_status measure(data *data, footprint *training, double *data_bytes) {
  const tables *self = data->state;
  *data_bytes = 0;
  for (part part = 0; part < PARTS; part++) {
    if (data->samples[part] == 0) continue;
    int64_t rows = 0, share = (data->samples[part] - 1) / data->ranks + 1;
    TRY(find_target_rows(data, part, &rows));
    rows += data->widths[KIND_SAMPLE] + (self->files[part].weights.source != NULL);
    double sample_bytes = (double)rows * (double)dtype_size(data->model->dtype);
    *data_bytes += (double)share * (sample_bytes + (part == PART_TRAIN ? SHUFFLE_BYTES : 0));
  }
  int64_t batch = MIN(data->trainer->batch, data->samples[PART_TRAIN]);
  return comm_agree(&data->context->comm, trainer_footprint(data->trainer, NULL, batch, training));
}

static shale_status read_part(data *data, const table_files *files, const matrix *to) {
  const matrix *weights = files->weights.source ? &to[WEIGHTS] : NULL;
  TRY(source_read(files->features.source, 0, &files->features.chosen, &to[FEATURES], true));
  TRY(source_read(files->targets.source, 0, &files->targets.chosen, &to[TARGETS], true));
  if (weights) {
    TRY(source_read(files->weights.source, 0, &files->weights.chosen, weights, true));
    TRY(data_check_weights(data, &files->weights, weights));
  }
  return data_check_targets(data, &files->targets, 0, &to[TARGETS], weights);
}

static shale_status load_part(data *data, part part) {
  static const char *const roles[] = {"features", "targets", "weights"};
  comm *comm = &data->context->comm;
  const tables *self = data->state;
  matrix *to = matrices_of(data, part);
  int64_t rows[MATRICES] = {data->widths[KIND_SAMPLE], 0, self->files[part].weights.source != NULL};
  TRY(find_target_rows(data, part, &rows[TARGETS]));
  for (int i = 0; i < MATRICES; i++)
    if (rows[i]) to[i] = table_allocate(data->pool, data->context, data->model->dtype, rows[i], data->samples[part]);
  TRY(comm_agree(comm, data->pool->status));
  if (self->generated.size)
    TRY(comm_agree(comm, table_generate(data->pool, self->generated, part, &to[FEATURES], &to[TARGETS])));
  else
    TRY(read_part(data, &self->files[part], to));
  for (int i = 0; i < MATRICES && part != PART_TEST; i++) { /* test data shape nothing in a checkpoint */
    phrase name;
    snprintf(name.text, sizeof name.text, "%s_%s", part_name(part), roles[i]);
    if (rows[i]) TRY(data_fingerprint(data, name.text, &to[i], NULL));
  }
  return SHALE_OK;
}

static shale_status reread(data *data, role role, shale_dtype dtype) {
  for (part part = 0; part < PARTS; part++) {
    if (data->samples[part] == 0) continue;
    const columns *file = role == ROLE_TARGETS ? data->targets[part] : data->features[part];
    matrix *values = matrices_of(data, part) + (role == ROLE_TARGETS ? TARGETS : FEATURES);
    TRY(data_change_dtype(data, values, dtype));
    TRY(source_read(file->source, 0, &file->chosen, values, true));
  }
  return SHALE_OK;
}

static shale_status load(data *data) {
  for (part part = 0; part < PARTS; part++)
    if (data->samples[part] > 0) TRY(load_part(data, part));
  matrix *training = matrices_of(data, PART_TRAIN);
  const table_files *files = &((const tables *)data->state)->files[PART_TRAIN];
  const matrix *weights = training[WEIGHTS].context ? &training[WEIGHTS] : NULL;
  TRY(data_normalize(data, ROLE_FEATURES, (role_samples){&training[FEATURES], weights, files->features.source}));
  TRY(data_normalize(data, ROLE_TARGETS, (role_samples){&training[TARGETS], weights, files->targets.source}));
  if (data->model->device->host) return SHALE_OK;
  footprint needed = {0};
  double bytes = 0;
  TRY(measure(data, &needed, &bytes));
  /* The training plan's memory is yet to be taken, and so is that of an evaluation. */
  return data_move_to_device(data, training, PARTS * MATRICES, 2 * needed.activations + (256 << 20));
}

static matrix *select_part(data *data, part part) {
  matrix *matrices = matrices_of(data, part);
  shale_trainer_set_sample_weights(data->trainer, matrices[WEIGHTS].context ? &matrices[WEIGHTS] : NULL);
  return matrices;
}

static shale_status train(data *data) {
  matrix *features = select_part(data, PART_TRAIN), *targets = features + TARGETS;
  shale_status status = shale_trainer_fit(data->trainer, &features, &targets);
  const bool all_done = status == SHALE_STOPPED && data->trainer->progress.batches == data->steps;
  return all_done ? shale_trainer_end_epoch(data->trainer) : status;
}

static shale_status evaluate(data *data, part part) {
  matrix *features = select_part(data, part), *targets = features + TARGETS;
  return shale_trainer_evaluate(data->trainer, NULL, &features, &targets);
}

static shale_status infer(data *data, double *norm) {
  matrix *features = matrices_of(data, PART_TRAIN), *outputs = &((tables *)data->state)->outputs;
  if (!outputs->context) {
    distribution layout = {rule_whole(data->model->outputs[0]->width), features->layout.columns};
    matrix made = matrix_allocate(data->pool, data->context, features->device, data->model->dtype, layout);
    TRY(comm_agree(&data->context->comm, data->pool->status));
    *outputs = made;
  }
  TRY(shale_model_predict(data->model, NULL, &features, &outputs));
  return shale_matrix_reduce(outputs, SHALE_NORM_2, norm);
}

const data_kind table_data = {.open = open_tables,
                              .measure = measure,
                              .load = load,
                              .reread = reread,
                              .train = train,
                              .evaluate = evaluate,
                              .infer = infer,
                              .predict = table_predict};

/* Data whose samples stand alone: a rank holds its share of each part, and trains in mini-batches. */
#include "data/table.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

enum { SHUFFLE_BYTES = 64 }; /* about what an epoch keeps for each sample: its id, key and places */

/* A part has a matrix for each *stream*: the inputs and the outputs, in the ports' order, and then the weights. */
typedef struct {
  generation generated; /* its size is 0 for files */
  columns weights[PARTS];
  int streams;
  matrix *matrices, **handles; /* part after part */

  uint8_t *fates;         /* if parts are held out: that of each of this rank's rows of the training files */
  int64_t *starts[PARTS]; /* and the ranges over the ranks of those that go to each part */

  matrix **predicted; /* by `infer` */
} tables;

static matrix *matrices_of(const data *data, part part) {
  const tables *self = data->state;
  return self->matrices + (ptrdiff_t)part * self->streams;
}

static const matrix *weights_of(const data *data, part part) {
  const matrix *weights = matrices_of(data, part) + data->input_count + data->output_count;
  return weights->context ? weights : NULL;
}

/* The part whose files have a part's samples. */
static part origin_of(const data *data, part part) { return data->fractions[part] > 0 ? PART_TRAIN : part; }

static shale_status open_generated(data *data, options *reader) {
  tables *self = data->state;
  self->generated = data_read_generation(data, reader);
  data->inputs->width = self->generated.features;
  data->samples[PART_TRAIN] = self->generated.size;
  data->samples[PART_VALID] = data->samples[PART_TEST] = (self->generated.size + 9) / 10;
  TRY(options_close(reader));
  return data_require_single_ports(data, "generated tables");
}

static shale_status open_tables(data *data, options *reader) {
  const int streams = data->input_count + data->output_count + 1;
  const tables empty = {.streams = streams,
                        .matrices = POOL_NEW(data->pool, matrix, (int64_t)PARTS * streams),
                        .handles = POOL_NEW(data->pool, matrix *, (int64_t)PARTS * streams)};
  tables *self = data->state = pool_copy(data->pool, &empty, 1, sizeof empty);
  TRY(comm_agree(&data->context->comm, self ? data->pool->status : SHALE_ERROR_MEMORY));
  for (int i = 0; i < PARTS * streams; i++) self->handles[i] = &self->matrices[i];
  if (option_find(data->node, "generate")) return open_generated(data, reader);

  options_require(reader, "train");
  const option *nodes[PARTS];
  for (part part = 0; part < PARTS; part++) nodes[part] = options_node(reader, part_name(part));
  options_node(reader, "generate"); /* so that these are suggested */
  options_node(reader, "edges");
  TRY(options_close(reader));
  for (part part = 0; part < PARTS; part++)
    if (nodes[part] && origin_of(data, part) == part)
      TRY(table_open_files(data, part, nodes[part], &self->weights[part]));
  return hold_out_count(data, "samples", data->samples);
}

static shale_status check_generated_targets(const data *data) {
  const int64_t classes = ((const tables *)data->state)->generated.classes, width = data->outputs->end.width;
  const loss *loss = data->outputs->loss;
  if (loss_takes_classes(loss) ? classes <= width
                               : classes == loss->target_rows || (classes == 2 && loss->target_rows == 1))
    return SHALE_OK;
  return OPTION_REFUSE(data->node, "there are %" PRId64 " classes, but the last layer has a width of %" PRId64, classes,
                       width);
}

static shale_status check_target_counts(const data *data, part origin) {
  if (((const tables *)data->state)->generated.size) return check_generated_targets(data);
  for (const port *output = data->outputs; output < data->outputs + data->output_count; output++)
    TRY(data_check_target_count(output, output->files[origin]));
  return SHALE_OK;
}

/* 0 for weights that the part lacks. */
static int64_t rows_of(const data *data, part origin, int stream) {
  const tables *self = data->state;
  if (stream == self->streams - 1) return self->weights[origin].source != NULL;
  return stream < data->input_count ? data->ports[stream].width : data->ports[stream].loss->target_rows;
}

static shale_status measure(data *data, footprint *training, double *data_bytes) {
  const tables *self = data->state;
  *data_bytes = 0;
  for (part part = 0; part < PARTS; part++) {
    if (data->samples[part] == 0) continue;
    TRY(check_target_counts(data, origin_of(data, part)));
    int64_t rows = 0, share = (data->samples[part] - 1) / data->ranks + 1;
    for (int stream = 0; stream < self->streams; stream++) rows += rows_of(data, origin_of(data, part), stream);
    if (origin_of(data, part) != part) rows *= 2; /* the room that they were read into stays */
    double sample_bytes = (double)rows * (double)dtype_size(data->dtype);
    *data_bytes += (double)share * (sample_bytes + (part == PART_TRAIN ? SHUFFLE_BYTES : 0));
  }
  int64_t batch = MIN(trainer_settings_of(data->trainer)->batch, data->samples[PART_TRAIN]);
  return comm_agree(&data->context->comm, trainer_footprint(data->trainer, NULL, batch, training));
}

static void drop(data *data, matrix *m) {
  if (m->context) pool_drop(data->pool, block_data(m->local));
  *m = (matrix){0};
}

/* A stream of all the rows of a part's files. */
static shale_status read_stream(data *data, part origin, int stream, shale_dtype dtype) {
  const tables *self = data->state;
  const columns *file = stream == self->streams - 1 ? &self->weights[origin] : data->ports[stream].files[origin];
  matrix *to = &matrices_of(data, origin)[stream];
  drop(data, to);
  *to = table_allocate(data->pool, data->context, dtype, rows_of(data, origin, stream),
                       file ? file->source->rows : data->samples[origin]);
  TRY(comm_agree(&data->context->comm, data->pool->status));
  return file ? source_read(file->source, 0, &file->chosen, to, true) : SHALE_OK;
}

static shale_status choose_fates(data *data) {
  tables *self = data->state;
  comm *comm = &data->context->comm;
  const matrix *all = matrices_of(data, PART_TRAIN);
  const int64_t count = all->local.columns;
  self->fates = POOL_NEW(data->pool, uint8_t, count);
  for (part part = 0; part < PARTS; part++) self->starts[part] = POOL_NEW(data->pool, int64_t, comm->ranks + 1);
  TRY(comm_agree(comm, data->pool->status));
  TRY(hold_out_choose(data, data->samples,
                      (held_items){.fates = self->fates, .first_id = comm_sum_before(comm, count), .count = count}));
  for (int64_t j = 0; j < count; j++) self->starts[self->fates[j]][comm->rank + 1]++;
  for (part part = 0; part < PARTS; part++) {
    comm_allreduce(comm, OVER_ALL, self->starts[part], comm->ranks + 1, SHALE_I64, REDUCE_SUM);
    for (int rank = 0; rank < comm->ranks; rank++) self->starts[part][rank + 1] += self->starts[part][rank];
  }
  return SHALE_OK;
}

/* Moves the held-out samples of a stream to their parts, on the same rank, and closes up the rest. */
static shale_status hold_out_stream(data *data, int stream) {
  const tables *self = data->state;
  shale_context *context = data->context;
  const matrix all = matrices_of(data, PART_TRAIN)[stream];
  for (part part = 0; part < PARTS; part++) {
    if (origin_of(data, part) != PART_TRAIN) continue;
    matrix *own = &matrices_of(data, part)[stream];
    const distribution layout = {.rows = all.layout.rows,
                                 .columns = rule_ranges(&context->comm, OVER_ALL, self->starts[part])};
    if (part == PART_TRAIN) {
      own->layout = layout;
      own->local.columns = rule_count(&layout.columns, context->comm.rank);
    } else {
      drop(data, own);
      *own = matrix_allocate(data->pool, context, all.device, all.local.dtype, layout);
    }
  }
  TRY(comm_agree(&context->comm, data->pool->status));

  int64_t filled[PARTS] = {0};
  for (int64_t j = 0; j < all.local.columns; j++) {
    const part fate = self->fates[j];
    memmove(block_data(block_columns(matrices_of(data, fate)[stream].local, filled[fate]++, 1)),
            block_data(block_columns(all.local, j, 1)), (size_t)all.local.rows * dtype_size(all.local.dtype));
  }
  return SHALE_OK;
}

static shale_status hold_out(data *data) {
  const tables *self = data->state;
  TRY(choose_fates(data));
  for (int stream = 0; stream < self->streams; stream++)
    if (rows_of(data, PART_TRAIN, stream) > 0) TRY(hold_out_stream(data, stream));
  for (part part = 0; part < PARTS; part++)
    if (origin_of(data, part) == PART_TRAIN && weights_of(data, part) && !data_has_any_weight(weights_of(data, part)))
      return REFUSE("%s: with this seed and fraction, every sample of %s has the weight 0",
                    self->weights[PART_TRAIN].source->name, part_name(part));
  return SHALE_OK;
}

static shale_status load_origin(data *data, part origin) {
  const tables *self = data->state;
  const matrix *streams = matrices_of(data, origin);
  TRY(check_target_counts(data, origin));
  for (int stream = 0; stream < self->streams; stream++)
    if (rows_of(data, origin, stream) > 0) TRY(read_stream(data, origin, stream, data->dtype));
  if (self->generated.size)
    return comm_agree(&data->context->comm,
                      table_generate(data->pool, self->generated, origin, &streams[0], &streams[1]));

  const matrix *weights = weights_of(data, origin);
  if (weights) TRY(data_check_weights(&self->weights[origin], weights));
  for (const port *output = data->outputs; output < data->outputs + data->output_count; output++)
    TRY(data_check_targets(output, output->files[origin], &streams[output - data->ports], weights));
  return origin == PART_TRAIN && data_holds_out(data) ? hold_out(data) : SHALE_OK;
}

static bool is_loaded(const data *data, part part) { return matrices_of(data, part)->context != NULL; }

static shale_status fingerprint(data *data, part part) {
  const matrix *streams = matrices_of(data, part), *weights = weights_of(data, part);
  for (const port *p = data->ports; p < data->edges; p++) {
    const char *key =
        pool_format(data->pool, "%s_%s", part_name(part), p->role == ROLE_TARGETS ? "targets" : "features");
    TRY(data_fingerprint(data, port_key(data->pool, p, key), &streams[p - data->ports], NULL));
  }
  return weights ? data_fingerprint(data, pool_format(data->pool, "%s_weights", part_name(part)), weights, NULL)
                 : SHALE_OK;
}

static shale_status reread(data *data, const port *port, shale_dtype dtype) {
  const int stream = (int)(port - data->ports);
  for (part part = 0; part < PARTS; part++) {
    if (origin_of(data, part) != part || !is_loaded(data, part)) continue;
    TRY(read_stream(data, part, stream, dtype));
    if (part == PART_TRAIN && data_holds_out(data)) TRY(hold_out_stream(data, stream));
  }
  return SHALE_OK;
}

/* The training part is left out only if the model has all its figures, and another then stands in for it. */
static shale_status normalize(data *data) {
  part first = PART_TRAIN;
  while (!is_loaded(data, first)) first++;
  for (const port *p = data->ports; p < data->edges; p++)
    TRY(data_normalize(data, p,
                       (port_samples){.values = &matrices_of(data, first)[p - data->ports],
                                      .weights = weights_of(data, first),
                                      .file = p->files[first] ? p->files[first]->source : NULL}));
  return SHALE_OK;
}

static shale_status load(data *data) {
  const tables *self = data->state;
  for (part part = 0; part < PARTS; part++)
    if (data->samples[part] > 0 && !data->unwanted[part] && !is_loaded(data, part))
      TRY(load_origin(data, origin_of(data, part)));
  for (part part = 0; part < PART_TEST; part++) /* test data shape nothing in a checkpoint */
    if (is_loaded(data, part)) TRY(fingerprint(data, part));
  TRY(normalize(data));
  if (data->device->host) return SHALE_OK;

  footprint needed = {0};
  TRY(measure(data, &needed, &(double){0}));
  /* The training plan's memory is yet to be taken, and so is that of an evaluation. */
  return data_move_to_device(data, self->matrices, PARTS * self->streams, 2 * needed.activations + (256 << 20));
}

static dataset samples_of(data *data, part part) {
  const tables *self = data->state;
  matrix **handles = self->handles + (ptrdiff_t)part * self->streams;
  return (dataset){.inputs = handles, .targets = handles + data->input_count, .weights = weights_of(data, part)};
}

static shale_status allocate_outputs(data *data, tables *self) {
  const matrix *features = matrices_of(data, PART_TRAIN);
  matrix *outputs = POOL_NEW(data->pool, matrix, data->output_count),
         **handles = POOL_NEW(data->pool, matrix *, data->output_count);
  for (int i = 0; outputs && handles && i < data->output_count; i++) {
    const distribution layout = {.rows = rule_whole(data->outputs[i].end.width), .columns = features->layout.columns};
    outputs[i] = matrix_allocate(data->pool, data->context, features->device, data->dtype, layout);
    handles[i] = &outputs[i];
  }
  TRY(comm_agree(&data->context->comm, data->pool->status));
  self->predicted = handles;
  return handles ? SHALE_OK : SHALE_ERROR_MEMORY;
}

static shale_status infer(data *data, double *norm) {
  tables *self = data->state;
  if (!self->predicted) TRY(allocate_outputs(data, self));
  TRY(shale_model_predict(data->model, NULL, samples_of(data, PART_TRAIN).inputs, self->predicted));
  *norm = 0;
  for (int i = 0; i < data->output_count; i++) {
    double own = 0;
    TRY(shale_matrix_reduce(self->predicted[i], SHALE_NORM_2, &own));
    *norm = hypot(*norm, own);
  }
  return SHALE_OK;
}

const data_kind table_data = {
    .open = open_tables, .measure = measure, .load = load, .reread = reread, .samples = samples_of, .infer = infer};

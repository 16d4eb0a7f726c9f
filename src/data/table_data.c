/* Data whose samples stand alone: a rank holds its share of each part, and trains in mini-batches. */
#include "data/fields.h"
#include "data/table.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

enum { SHUFFLE_BYTES = 64 }; /* about what an epoch keeps for each sample: its id, key and places */

/* A part has a matrix for each *stream*: the inputs and the outputs, in the ports' order, then the weights, the mask
 * and the lengths. */
typedef struct {
  generation generated; /* its size is 0 for files */
  part_columns others[PARTS];
  source *mask;
  int streams;
  matrix *matrices, **handles; /* part after part, */
  grid_shape *shapes;          /* as these are */

  const grid *grid;
  int64_t *ranges[PARTS]; /* over the ranks, of the rows of a part's files */
  uint8_t *fates;         /* if parts are held out: that of each of this group's rows of the training files */
  int64_t *starts[PARTS]; /* and the ranges over the ranks of those that go to each part */

  matrix **predicted; /* by `infer` */
} tables;

static int stream_of_weights(const data *data) { return data->input_count + data->output_count; }
static int stream_of_mask(const data *data) { return stream_of_weights(data) + 1; }

static int stream_of_lengths(const data *data) { return stream_of_mask(data) + 1; }

static matrix *matrices_of(const data *data, part part) {
  const tables *self = data->state;
  return self->matrices + (ptrdiff_t)part * self->streams;
}

static const matrix *optional_stream(const data *data, part part, int stream) {
  return matrix_or_null(&matrices_of(data, part)[stream]);
}

static const matrix *weights_of(const data *data, part part) {
  return optional_stream(data, part, stream_of_weights(data));
}
static const matrix *mask_of(const data *data, part part) { return optional_stream(data, part, stream_of_mask(data)); }

static const matrix *lengths_of(const data *data, part part) {
  return optional_stream(data, part, stream_of_lengths(data));
}

static grid_shape *shapes_of(const data *data, part origin) {
  const tables *self = data->state;
  return self->shapes + (ptrdiff_t)origin * self->streams;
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
  const int streams = stream_of_lengths(data) + 1;
  const tables empty = {.streams = streams,
                        .matrices = POOL_NEW(data->pool, matrix, (int64_t)PARTS * streams),
                        .handles = POOL_NEW(data->pool, matrix *, (int64_t)PARTS * streams),
                        .shapes = POOL_NEW(data->pool, grid_shape, (int64_t)PARTS * streams)};
  tables *self = data->state = pool_copy(data->pool, &empty, 1, sizeof empty);
  TRY(comm_agree(&data->context->comm, self ? data->pool->status : SHALE_ERROR_MEMORY));
  for (int i = 0; i < PARTS * streams; i++) self->handles[i] = &self->matrices[i];
  if (option_find(data->node, "generate")) return open_generated(data, reader);

  options_require(reader, "train");
  const option *nodes[PARTS];
  for (part part = 0; part < PARTS; part++) nodes[part] = options_node(reader, part_name(part));
  const option *mask = options_node(reader, "mask");
  options_node(reader, "generate"); /* so that these are suggested */
  options_node(reader, "edges");
  TRY(options_close(reader));
  for (part part = 0; part < PARTS; part++)
    if (nodes[part] && origin_of(data, part) == part)
      TRY(table_open_files(data, part, nodes[part], &self->others[part]));
  if (mask) {
    json_put(data->pool, data->notes, "masked", json_true());
    TRY(data_open_source(data, mask, NULL, &self->mask));
  }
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

/* Checks a part's files against the model, and finds the grid of each stream. */
static shale_status suit_model(const data *data, part origin) {
  const tables *self = data->state;
  grid_shape *shapes = shapes_of(data, origin);
  if (self->generated.size && model_facts_of(data->model).has_fields)
    return OPTION_REFUSE(data->node, "the model has fields, but generated tables are plain samples; give it files");
  if (self->generated.size) return check_generated_targets(data);

  for (int i = 0; i < data->input_count; i++)
    if (end_is_field(&data->inputs[i].end))
      TRY(field_find_grid(&data->inputs[i].end, data->inputs[i].files[origin], &shapes[i]));
  if (model_find_output_grids(data->model, data->pool, shapes) != SHALE_OK)
    return FAIL(data->pool->status != SHALE_OK ? data->pool->status : SHALE_ERROR_INPUT, "%s: %s",
                data->inputs->files[origin]->source->name, shale_error_message());

  for (const port *output = data->outputs; output < data->outputs + data->output_count; output++) {
    const grid_shape shape = shapes[output - data->ports];
    if (shape.axes == 0) TRY(data_check_target_count(output, output->files[origin]));
    if (shape.axes > 0 &&
        field_check_targets(&output->end, output->files[origin], output->loss->target_rows, shape) != SHALE_OK)
      return REFUSE("%s%s", shale_error_message(), field_reading_phrase(&data->inputs->end, shapes[0]).text);
  }
  if (!self->mask) return SHALE_OK;

  grid_shape *masked = &shapes[stream_of_mask(data)];
  TRY(field_find_mask_grid(self->mask, shapes, stream_of_weights(data), masked));
  for (const port *p = data->ports; p < data->edges; p++)
    if (end_is_field(&p->end) && !grid_shapes_equal(shapes[p - data->ports], *masked))
      WARN(&data->context->comm, "%s: the mask does not apply to '%s', whose grid is %s", self->mask->name, p->end.name,
           grid_phrase(shapes[p - data->ports]).text);
  return SHALE_OK;
}

/* 0 for a stream that the part lacks. */
static int64_t rows_of(const data *data, part origin, int stream) {
  const tables *self = data->state;
  if (stream == stream_of_weights(data)) return self->others[origin].weight_count;
  if (stream == stream_of_lengths(data)) return self->others[origin].lengths.source != NULL;
  if (stream == stream_of_mask(data)) return self->mask != NULL;
  return stream < data->input_count ? data->ports[stream].end.width : data->ports[stream].loss->target_rows;
}

/* What the first rank holds of a sample. */
static double entries_of(const data *data, part origin) {
  double entries = 0;
  for (int stream = 0; stream <= stream_of_lengths(data); stream++) {
    const grid own = grid_resized(model_facts_of(data->model).grid, shapes_of(data, origin)[stream]);
    entries += (double)rows_of(data, origin, stream) * (own.shape.axes > 0 ? (double)box_cells(grid_own_box(&own)) : 1);
  }
  return entries;
}

static shale_status measure(data *data, footprint *training, double *data_bytes) {
  const model_facts model = model_facts_of(data->model);
  const int64_t batch = MIN(trainer_settings_of(data->trainer)->batch, data->samples[PART_TRAIN]),
                groups = model.grid->groups;
  *data_bytes = 0;
  for (part part = 0; part < PARTS; part++) {
    if (data->samples[part] == 0) continue;
    TRY(comm_agree(&data->context->comm, suit_model(data, origin_of(data, part))));
    int64_t share = (data->samples[part] - 1) / groups + 1;
    if (part == PART_TRAIN && model.has_fields && groups > 1) share += (batch - 1) / groups + 1; /* as it arrives */
    double sample_bytes = entries_of(data, origin_of(data, part)) * (double)dtype_size(data->dtype);
    if (origin_of(data, part) != part) sample_bytes *= 2; /* the room that they were read into stays */
    *data_bytes += (double)share * (sample_bytes + (part == PART_TRAIN ? SHUFFLE_BYTES : 0));
  }
  return comm_agree(&data->context->comm, trainer_footprint(data->trainer, NULL, batch, training));
}

static void drop(data *data, matrix *m) {
  if (m->context) pool_drop(data->pool, block_data(m->local));
  *m = (matrix){0};
}

/* The groups share the rows of a part's files evenly. */
static shale_status share_rows(data *data, part origin) {
  tables *self = data->state;
  const columns *file = data->inputs->files[origin];
  self->grid = model_facts_of(data->model).grid;
  self->ranges[origin] = POOL_NEW(data->pool, int64_t, data->context->comm.ranks + 1);
  const rule by_group = rule_by_group(self->grid, file ? file->source->rows : data->samples[origin]);
  if (self->ranges[origin]) (void)rule_on_leaders(self->grid, &by_group, self->ranges[origin]);
  return comm_agree(&data->context->comm, data->pool->status);
}

static rule rows_in(const data *data, const int64_t *starts) {
  return rule_ranges(&data->context->comm, OVER_ALL, starts);
}

/* An output without weights of its own has ones. */
static shale_status read_weights(const part_columns *files, const matrix *to) {
  for (int i = 0; i < files->weight_count; i++) {
    const columns *file = &files->weights[i];
    matrix row = matrix_view(to, i, 1, 0, matrix_columns(to));
    TRY(file->source ? source_read(file->source, 0, &file->chosen, &row, true) : shale_matrix_fill(&row, 1));
    if (file->source) TRY(data_check_weights(file, &row));
  }
  return SHALE_OK;
}

/* A stream of all the rows of a part's files. */
static shale_status read_stream(data *data, part origin, int stream, shale_dtype dtype) {
  const tables *self = data->state;
  const rule rows = rows_in(data, self->ranges[origin]);
  matrix *to = &matrices_of(data, origin)[stream];
  drop(data, to);
  *to = matrix_with_memory(data->pool, table_describe(data->pool, self->grid, shapes_of(data, origin)[stream], dtype,
                                                      rows_of(data, origin, stream), &rows));
  TRY(comm_agree(&data->context->comm, data->pool->status));
  if (stream == stream_of_mask(data)) return field_read_mask(self->mask, to);

  if (stream == stream_of_weights(data)) return read_weights(&self->others[origin], to);

  const columns *file =
      stream == stream_of_lengths(data) ? &self->others[origin].lengths : data->ports[stream].files[origin];
  if (to->grid) return source_read_field(file->source, 0, &file->chosen, data->ports[stream].end.order, to);
  return file ? source_read(file->source, 0, &file->chosen, to, true) : SHALE_OK;
}

/* The parts of a group must agree on its samples, so there every rank chooses for all. */
static shale_status choose_fates(data *data) {
  tables *self = data->state;
  comm *comm = &data->context->comm;
  const rule rows = rows_in(data, self->ranges[PART_TRAIN]);
  const bool replicated = self->grid->parts > 1;
  const sample_range own = group_samples(self->grid, &rows, self->grid->group);
  const sample_range chosen = replicated ? (sample_range){.count = rows.length} : own;
  uint8_t *fates = POOL_NEW(data->pool, uint8_t, chosen.count);
  for (part part = 0; part < PARTS; part++) self->starts[part] = POOL_NEW(data->pool, int64_t, comm->ranks + 1);
  TRY(comm_agree(comm, data->pool->status));
  TRY(hold_out_choose(
      data, data->samples,
      (held_items){.fates = fates, .first_id = chosen.first, .count = chosen.count, .replicated = replicated}));

  self->fates = fates + own.first - chosen.first;
  for (int64_t j = 0; self->grid->part == 0 && j < own.count; j++) self->starts[self->fates[j]][comm->rank + 1]++;
  for (part part = 0; part < PARTS; part++) {
    comm_allreduce(comm, OVER_ALL, self->starts[part], comm->ranks + 1, SHALE_I64, REDUCE_SUM);
    for (int rank = 0; rank < comm->ranks; rank++) self->starts[part][rank + 1] += self->starts[part][rank];
  }
  return SHALE_OK;
}

static block by_sample(const data *data, const matrix *m, const int64_t *starts) {
  const grid *g = ((const tables *)data->state)->grid;
  const rule rows = rows_in(data, starts);
  return block_by_sample(g, m, group_samples(g, &rows, g->group).count);
}

/* Moves the held-out samples of a stream to their parts, on the same rank, and closes up the rest. */
static shale_status hold_out_stream(data *data, int stream) {
  const tables *self = data->state;
  const matrix all = matrices_of(data, PART_TRAIN)[stream];
  block parts[PARTS] = {0};
  for (part part = 0; part < PARTS; part++) {
    if (origin_of(data, part) != PART_TRAIN) continue;
    matrix *own = &matrices_of(data, part)[stream];
    const rule rows = rows_in(data, self->starts[part]);
    if (part != PART_TRAIN) drop(data, own);
    *own = table_describe(data->pool, self->grid, shapes_of(data, PART_TRAIN)[stream], all.local.dtype, all.local.rows,
                          &rows);
    if (part == PART_TRAIN)
      own->local.address = all.local.address;
    else
      *own = matrix_with_memory(data->pool, *own);
    parts[part] = by_sample(data, own, self->starts[part]);
  }
  TRY(comm_agree(&data->context->comm, data->pool->status));

  const block samples = by_sample(data, &all, self->ranges[PART_TRAIN]);
  int64_t filled[PARTS] = {0};
  for (int64_t j = 0; j < samples.columns && samples.rows > 0; j++)
    memmove(block_data(block_columns(parts[self->fates[j]], filled[self->fates[j]]++, 1)),
            block_data(block_columns(samples, j, 1)), (size_t)samples.rows * dtype_size(samples.dtype));
  return SHALE_OK;
}

static shale_status hold_out(data *data) {
  const tables *self = data->state;
  TRY(choose_fates(data));
  for (int stream = 0; stream < self->streams; stream++)
    if (rows_of(data, PART_TRAIN, stream) > 0) TRY(hold_out_stream(data, stream));

  const part_columns *files = &self->others[PART_TRAIN];
  for (part part = 0; part < PARTS; part++)
    for (int i = 0; origin_of(data, part) == PART_TRAIN && i < files->weight_count; i++) {
      const matrix *all = weights_of(data, part), row = matrix_view(all, i, 1, 0, matrix_columns(all));
      if (files->weights[i].source && !data_has_any_weight(&row))
        return REFUSE("%s: with this seed and fraction, every sample of %s has the weight 0",
                      files->weights[i].source->name, part_name(part));
    }
  return SHALE_OK;
}

static weighing weighing_of(const data *data, part part, const port *port) {
  return (weighing){.samples = weights_of(data, part),
                    .output = port->role == ROLE_TARGETS ? (int)(port - data->outputs) : -1,
                    .mask = mask_of(data, part),
                    .lengths = lengths_of(data, part)};
}

/* A port's values, with the weights of their columns, which are made in the pool. */
static shale_status find_samples(const data *data, pool *pool, part part, const port *port, port_samples *samples) {
  const columns *file = port->files[part];
  *samples = (port_samples){.values = &matrices_of(data, part)[port - data->ports], .file = file ? file->source : NULL};
  matrix *weights = POOL_NEW(pool, matrix, 1);
  TRY(comm_agree(&data->context->comm, weights ? SHALE_OK : SHALE_ERROR_MEMORY));
  TRY(weigh_columns(pool, samples->values, weighing_of(data, part, port), weights));
  samples->weights = matrix_or_null(weights);
  return SHALE_OK;
}

static shale_status check_values(const data *data, pool *pool, part origin, port *port) {
  const matrix *values = &matrices_of(data, origin)[port - data->ports];
  const columns *file = port->files[origin];
  if (port->role == ROLE_FEATURES)
    return values->grid ? field_check_input(pool, &port->end, file->source, 0, values, weighing_of(data, origin, port))
                        : SHALE_OK;

  port_samples samples;
  TRY(find_samples(data, pool, origin, port, &samples));
  if (values->grid) TRY(data_name_cells(port, file, values, samples.weights));
  return data_check_targets(port, file, values, samples.weights);
}

static shale_status check_all_values(const data *data, part origin) {
  const columns *lengths = &((const tables *)data->state)->others[origin].lengths;
  pool scratch = {0};
  shale_status status = SHALE_OK;
  if (lengths->source)
    status = field_check_lengths(&scratch, data->model, shapes_of(data, origin), lengths->source, 0,
                                 lengths_of(data, origin));
  for (port *p = data->ports; p < data->edges && status == SHALE_OK; p++) {
    pool_rewind(&scratch);
    status = check_values(data, &scratch, origin, p);
  }
  pool_release(&scratch);
  return status;
}

static shale_status load_origin(data *data, part origin) {
  const tables *self = data->state;
  const matrix *streams = matrices_of(data, origin);
  TRY(comm_agree(&data->context->comm, suit_model(data, origin)));
  TRY(share_rows(data, origin));
  for (int stream = 0; stream < self->streams; stream++)
    if (rows_of(data, origin, stream) > 0)
      TRY(read_stream(data, origin, stream,
                      stream < data->input_count && data->ports[stream].end.id_count > 0 ? SHALE_F64 : data->dtype));
  if (self->generated.size)
    return comm_agree(&data->context->comm,
                      table_generate(data->pool, self->generated, origin, &streams[0], &streams[1]));

  TRY(check_all_values(data, origin));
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
  if (part == PART_TRAIN && mask_of(data, part)) TRY(data_fingerprint(data, "mask", mask_of(data, part), NULL));
  if (lengths_of(data, part))
    TRY(data_fingerprint(data, pool_format(data->pool, "%s_lengths", part_name(part)), lengths_of(data, part), NULL));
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
  shale_status status = SHALE_OK;
  for (const port *p = data->ports; p < data->edges && status == SHALE_OK; p++) {
    pool scratch = {0};
    port_samples samples;
    status = find_samples(data, &scratch, first, p, &samples);
    if (status == SHALE_OK) status = data_normalize(data, p, samples);
    pool_release(&scratch);
  }
  return status;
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
  return (dataset){.inputs = handles,
                   .targets = handles + data->input_count,
                   .weights = weights_of(data, part),
                   .mask = mask_of(data, part),
                   .lengths = lengths_of(data, part)};
}

static shale_status allocate_outputs(data *data, tables *self) {
  const matrix *targets = matrices_of(data, PART_TRAIN) + data->input_count;
  matrix *outputs = POOL_NEW(data->pool, matrix, data->output_count),
         **handles = POOL_NEW(data->pool, matrix *, data->output_count);
  for (int i = 0; outputs && handles && i < data->output_count; i++) {
    const distribution layout = {.rows = rule_whole(data->outputs[i].end.width), .columns = targets[i].layout.columns};
    outputs[i] = matrix_allocate(data->pool, data->context, targets[i].device, data->dtype, layout);
    outputs[i].grid = targets[i].grid;
    handles[i] = &outputs[i];
  }
  TRY(comm_agree(&data->context->comm, data->pool->status));
  self->predicted = handles;
  return handles ? SHALE_OK : SHALE_ERROR_MEMORY;
}

static shale_status infer(data *data, double *norm) {
  tables *self = data->state;
  if (!self->predicted) TRY(allocate_outputs(data, self));
  shale_model_set_mask(data->model, mask_of(data, PART_TRAIN));
  shale_model_set_lengths(data->model, lengths_of(data, PART_TRAIN));
  const shale_status status =
      shale_model_predict(data->model, NULL, samples_of(data, PART_TRAIN).inputs, self->predicted);
  shale_model_set_mask(data->model, NULL);
  shale_model_set_lengths(data->model, NULL);
  TRY(status);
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

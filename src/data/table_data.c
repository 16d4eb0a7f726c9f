/* Data whose samples stand alone: a rank holds its share of each part, or streams it, and trains in mini-batches. */
#include "data/fields.h"
#include "data/part.h"
#include "data/table.h"

#include <inttypes.h>
#include <string.h>

typedef struct {
  generation generated; /* its size is 0 for files */
  part_columns others[PARTS];
  source *mask;
  part_samples parts[PARTS];
  grid_shape *shapes; /* of each stream, part after part */

  const grid *grid;
  int64_t *ranges[PARTS]; /* over the ranks, of the rows of a part's files */
  uint8_t *fates;         /* if parts are held out: that of each of this group's rows of the training files */
  int64_t *starts[PARTS]; /* and the ranges over the ranks of those that go to each part */

  /* If they are streamed: */
  stretch_list rows[PARTS];
  row_reader *readers[PARTS]; /* by port */
} tables;

static matrix *matrices_of(const data *data, part part) { return ((tables *)data->state)->parts[part].streams; }

static grid_shape *shapes_of(const data *data, part origin) {
  const tables *self = data->state;
  return self->shapes + (ptrdiff_t)origin * data_stream_count(data);
}

/* Whether a stream is to be left in its file. */
static bool is_streamed(const data *data, int stream) {
  return data->streams && (stream < data_stream_of_weights(data) || stream == data_stream_of_mask(data));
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
  tables *self = data->state = POOL_NEW(data->pool, tables, 1);
  for (part part = 0; self && part < PARTS; part++) self->parts[part] = part_begin(data);
  if (self) self->shapes = POOL_NEW(data->pool, grid_shape, (int64_t)PARTS * data_stream_count(data));
  TRY(comm_agree(&data->context->comm, self ? data->pool->status : SHALE_ERROR_MEMORY));
  if (option_find(data->node, "generate")) return open_generated(data, reader);

  options_require(reader, "train");
  const option *nodes[PARTS];
  for (part part = 0; part < PARTS; part++) nodes[part] = options_node(reader, part_name(part));
  const option *mask = options_node(reader, "mask");
  data_read_stream(data, reader);
  options_node(reader, "generate"); /* so that these are suggested */
  options_node(reader, "edges");
  const option *history = options_node(reader, "history"), *rollout = options_node(reader, "rollout");
  TRY(options_close(reader));
  if (history || rollout)
    return OPTION_REFUSE(history ? history : rollout, "%s is for a time series, as in train: {series: FILE}",
                         history ? "history" : "rollout");
  for (part part = 0; part < PARTS; part++)
    if (nodes[part] && origin_of(data, part) == part)
      TRY(table_open_files(data, part, nodes[part], &self->others[part]));
  if (mask) {
    json_put(data->pool, data->notes, "masked", json_true());
    TRY(data_open_source(data, mask, NULL, &self->mask));
  }
  return hold_out_count(data, "samples", data->samples);
}

/* Fields are streamed by the box, and as their files have them. */
static shale_status bind(data *data) {
  for (const port *p = data->ports; p < data->edges && data->can_stream; p++) {
    const columns *file = p->files[PART_TRAIN];
    if (!end_is_field(&p->end) || !(file->chosen.columns || file->chosen.words || data_may_name_cells(p))) continue;
    data->can_stream = false;
    if (data->streams)
      return REFUSE("%s: cannot be streamed, since the field '%s' has chosen columns or listed classes",
                    file->source->name, p->end.name);
  }
  return SHALE_OK;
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
  for (const port *p = data->ports; p < data->edges; p++)
    if (p->files[origin]) TRY(field_check_mask_order(self->mask, p->files[origin]->source));
  return data_find_mask_grid(data, self->mask, shapes, &shapes[data_stream_of_mask(data)]);
}

/* 0 for a stream that the part lacks. */
static int64_t rows_of(const data *data, part origin, int stream) {
  const tables *self = data->state;
  if (stream == data_stream_of_weights(data)) return self->others[origin].weight_count;
  if (stream == data_stream_of_lengths(data)) return self->others[origin].lengths.source != NULL;
  if (stream == data_stream_of_mask(data)) return self->mask != NULL;
  return stream < data->input_count ? data->ports[stream].end.width : data->ports[stream].loss->target_rows;
}

/* What the first rank holds of a sample. */
static double entries_of(const data *data, part origin) {
  double entries = 0;
  for (int stream = 0; stream <= data_stream_of_lengths(data); stream++) {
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
    double sample_bytes = entries_of(data, origin_of(data, part)) * (double)dtype_size(data->dtype);
    if (data->streams && part == PART_TRAIN)
      *data_bytes += part_streaming_bytes(data, sample_bytes, (batch - 1) / groups + 1);
    if (data->streams) sample_bytes = STREAMED_SAMPLE_BYTES;
    if (part == PART_TRAIN && model.has_fields && groups > 1) share += (batch - 1) / groups + 1; /* as it arrives */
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
  if (stream == data_stream_of_mask(data)) return field_read_mask(self->mask, to);

  if (stream == data_stream_of_weights(data)) return read_weights(&self->others[origin], to);

  const columns *file =
      stream == data_stream_of_lengths(data) ? &self->others[origin].lengths : data->ports[stream].files[origin];
  if (to->grid) return source_read_field(file->source, 0, &file->chosen, data->ports[stream].end.order, to);
  return file ? source_read(file->source, 0, &file->chosen, to, true) : SHALE_OK;
}

/* The parts of a group must agree on its samples, and a stream brings any sample to any rank. So there every rank
 * chooses for all. */
static shale_status choose_fates(data *data) {
  tables *self = data->state;
  comm *comm = &data->context->comm;
  const rule rows = rows_in(data, self->ranges[PART_TRAIN]);
  const bool replicated = self->grid->parts > 1 || data->streams;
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
  if (!data->streams) return SHALE_OK;

  self->rows[PART_TRAIN] = (stretch_list){0};
  stretch_add_by_fate(data->pool, self->rows, fates, chosen.count);
  return comm_agree(comm, data->pool->status);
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

static shale_dtype dtype_of(const data *data, int stream) {
  return stream < data->input_count && data->ports[stream].end.id_count > 0 ? SHALE_F64 : data->dtype;
}

/* Has a part read from its origin's files, once its rows are listed. */
static shale_status stream_part(data *data, part part, const int64_t *starts) {
  tables *self = data->state;
  const grid_shape *shapes = shapes_of(data, origin_of(data, part));
  const int ends = data_stream_of_weights(data);
  part_samples *own = &self->parts[part];
  row_reader *readers = self->readers[part] = POOL_NEW(data->pool, row_reader, ends);
  own->ends = POOL_NEW(data->pool, supplied_end, ends);
  TRY(comm_agree(&data->context->comm, readers && own->ends ? data->pool->status : SHALE_ERROR_MEMORY));

  for (int i = 0; i < ends; i++) {
    readers[i] = (row_reader){.file = data->ports[i].files[origin_of(data, part)],
                              .rows = &self->rows[part],
                              .grid = grid_resized(self->grid, shapes[i]),
                              .order = data->ports[i].end.order,
                              .channels = rows_of(data, part, i),
                              .dtype = dtype_of(data, i)};
    own->ends[i] = (supplied_end){.reader = &readers[i], .levels = 1};
  }
  own->span = 1;
  own->starts = starts;
  if (self->mask) TRY(part_read_mask(data, self->mask, shapes[data_stream_of_mask(data)], &own->mask));
  return part_supply(own);
}

static shale_status hold_out(data *data) {
  const tables *self = data->state;
  TRY(choose_fates(data));
  for (int stream = 0; stream < data_stream_count(data); stream++)
    if (rows_of(data, PART_TRAIN, stream) > 0 && !is_streamed(data, stream)) TRY(hold_out_stream(data, stream));

  const part_columns *files = &self->others[PART_TRAIN];
  for (part part = 0; part < PARTS; part++) {
    if (origin_of(data, part) != PART_TRAIN) continue;
    if (data->streams) TRY(stream_part(data, part, self->starts[part]));
    for (int i = 0; i < files->weight_count; i++) {
      const matrix *all = &matrices_of(data, part)[data_stream_of_weights(data)],
                   row = matrix_view(all, i, 1, 0, matrix_columns(all));
      if (files->weights[i].source && !data_has_any_weight(&row))
        return REFUSE("%s: with this seed and fraction, every sample of %s has the weight 0",
                      files->weights[i].source->name, part_name(part));
    }
  }
  return SHALE_OK;
}

typedef struct {
  const data *data;
  part origin;
} checking;

static shale_status check_port(const checking *c, pool *pool, piece piece, port *port) {
  const matrix *values = &piece.streams[port - c->data->ports];
  const columns *file = port->files[c->origin];
  const weighing by = piece_weighing(c->data, piece, port);
  if (port->role == ROLE_FEATURES)
    return values->grid ? field_check_input(pool, &port->end, file->source, piece.shift, values, by) : SHALE_OK;

  matrix weights;
  TRY(weigh_columns(pool, values, by, &weights));
  if (values->grid) TRY(data_name_cells(port, file, values, matrix_or_null(&weights)));
  return data_check_targets(port, file, piece.shift, values, matrix_or_null(&weights));
}

static shale_status check_piece(void *argument, pool *unused, piece piece) {
  const checking *c = argument;
  pool scratch = {0};
  shale_status status = SHALE_OK;
  for (port *p = c->data->ports; p < c->data->edges && status == SHALE_OK; p++) {
    pool_rewind(&scratch);
    status = check_port(c, &scratch, piece, p);
  }
  pool_release(&scratch);
  return status;
}

static shale_status check_values(const data *data, part origin) {
  const tables *self = data->state;
  const source *lengths = self->others[origin].lengths.source;
  pool scratch = {0};
  const shale_status status = lengths ? field_check_lengths(&scratch, data->model, shapes_of(data, origin), lengths, 0,
                                                            &matrices_of(data, origin)[data_stream_of_lengths(data)])
                                      : SHALE_OK;
  pool_release(&scratch);
  TRY(status);
  return part_visit(&self->parts[origin], ALL_ENDS, check_piece, &(checking){.data = data, .origin = origin});
}

static shale_status load_origin(data *data, part origin) {
  tables *self = data->state;
  const matrix *streams = matrices_of(data, origin);
  TRY(comm_agree(&data->context->comm, suit_model(data, origin)));
  TRY(share_rows(data, origin));
  for (int stream = 0; stream < data_stream_count(data); stream++)
    if (rows_of(data, origin, stream) > 0 && !is_streamed(data, stream))
      TRY(read_stream(data, origin, stream, dtype_of(data, stream)));
  if (self->generated.size)
    return comm_agree(&data->context->comm,
                      table_generate(data->pool, self->generated, origin, &streams[0], &streams[1]));

  if (data->streams) {
    stretch_add(data->pool, &self->rows[origin], 0, data->inputs->files[origin]->source->rows);
    TRY(stream_part(data, origin, self->ranges[origin]));
    if (origin == PART_TRAIN) data_advise_on_chunks(data, data->inputs->files[origin]->source, 1);
  }
  TRY(check_values(data, origin));
  return origin == PART_TRAIN && data_holds_out(data) ? hold_out(data) : SHALE_OK;
}

static bool is_loaded(const data *data, part part) { return matrices_of(data, part)->context != NULL; }

static shale_status fingerprint(data *data, part part) {
  const part_samples *own = &((const tables *)data->state)->parts[part];
  for (const port *p = data->ports; p < data->edges; p++) {
    const char *key =
        pool_format(data->pool, "%s_%s", part_name(part), p->role == ROLE_TARGETS ? "targets" : "features");
    TRY(part_fingerprint(own, (int)(p - data->ports), port_key(data->pool, p, key)));
  }

  const weighing by = piece_weighing(data, (piece){.streams = own->streams}, data->inputs);
  if (part == PART_TRAIN && by.mask) TRY(part_fingerprint(own, data_stream_of_mask(data), "mask"));
  if (by.lengths) TRY(data_fingerprint(data, pool_format(data->pool, "%s_lengths", part_name(part)), by.lengths));
  return by.samples ? data_fingerprint(data, pool_format(data->pool, "%s_weights", part_name(part)), by.samples)
                    : SHALE_OK;
}

static shale_status reread(data *data, const port *port, shale_dtype dtype) {
  tables *self = data->state;
  const int stream = (int)(port - data->ports);
  for (part part = 0; part < PARTS; part++) {
    if (!is_loaded(data, part)) continue;
    if (data->streams) {
      self->readers[part][stream].dtype = dtype;
      TRY(part_supply(&self->parts[part]));
    } else if (origin_of(data, part) == part) {
      TRY(read_stream(data, part, stream, dtype));
      if (part == PART_TRAIN && data_holds_out(data)) TRY(hold_out_stream(data, stream));
    }
  }
  return SHALE_OK;
}

/* The training part is left out only if the model has all its figures, and another then stands in for it. */
static shale_status normalize(data *data) {
  const tables *self = data->state;
  part first = PART_TRAIN;
  while (!is_loaded(data, first)) first++;
  for (const port *p = data->ports; p < data->edges; p++) {
    const part_port own = {.part = &self->parts[first], .port = p};
    port_samples samples = part_port_samples(&own);
    if (p->files[origin_of(data, first)]) samples.file = p->files[origin_of(data, first)]->source;
    TRY(data_normalize(data, p, samples));
  }
  return SHALE_OK;
}

static shale_status move_to_device(data *data) {
  const int count = data_stream_count(data);
  footprint needed = {0};
  matrix **all = POOL_NEW(data->pool, matrix *, (int64_t)PARTS * count);
  TRY(comm_agree(&data->context->comm, all ? SHALE_OK : SHALE_ERROR_MEMORY));
  for (int i = 0; i < PARTS * count; i++) all[i] = &matrices_of(data, i / count)[i % count];
  TRY(measure(data, &needed, &(double){0}));
  /* The training plan's memory is yet to be taken, and so is that of an evaluation. */
  return data_move_to_device(data, all, PARTS * count, 2 * needed.activations + (256 << 20));
}

static shale_status load(data *data) {
  for (part part = 0; part < PARTS; part++)
    if (data->samples[part] > 0 && !data->unwanted[part] && !is_loaded(data, part))
      TRY(load_origin(data, origin_of(data, part)));
  for (part part = 0; part < PART_TEST; part++) /* test data shape nothing in a checkpoint */
    if (is_loaded(data, part)) TRY(fingerprint(data, part));
  TRY(normalize(data));
  return data->device->host || data->streams ? SHALE_OK : move_to_device(data);
}

static dataset samples_of(data *data, part part) { return part_dataset(&((tables *)data->state)->parts[part]); }

static shale_status infer(data *data, double *norm) {
  return part_infer(&((tables *)data->state)->parts[PART_TRAIN], norm);
}

const data_kind table_data = {.open = open_tables,
                              .bind = bind,
                              .measure = measure,
                              .load = load,
                              .reread = reread,
                              .samples = samples_of,
                              .infer = infer};

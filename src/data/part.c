/* A part's samples: supplying them, and going through them. */
#include "data/part.h"

#include "data/fields.h"
#include "data/table.h"

#include <math.h>
#include <string.h>

enum { PIECE_BYTES = 16 << 20 };

/* An epoch waits for its first window; but a larger one has more rows that lie close together in a file. */
static int64_t window_bytes(const data *data) { return data->streams ? 32 << 20 : 2 << 20; }

static const grid *grid_of(const part_samples *part) { return model_facts_of(part->data->model).grid; }

part_samples part_begin(data *data) {
  part_samples part = {.data = data,
                       .streams = POOL_NEW(data->pool, matrix, data_stream_count(data)),
                       .handles = POOL_NEW(data->pool, matrix *, data_stream_count(data))};
  for (int i = 0; part.streams && part.handles && i < data_stream_count(data); i++) part.handles[i] = &part.streams[i];
  return part;
}

/* ---- Supplying ---- */

/* Fills columns, one for each cell of each of some consecutive samples. */
static shale_status make_samples(const part_samples *part, const supplied_end *end, int64_t first, block to) {
  const row_reader *reader = end->reader;
  const int64_t item = stretch_window_start(reader->rows, part->span, first) + end->first_level;
  for (int level = 0; level < end->levels; level++)
    TRY(row_reader_read(reader, item + level,
                        block_part(to, level * reader->channels, reader->channels, 0, to.columns)));
  return SHALE_OK;
}

/* How many of the wanted follow one another, in the file and in memory. */
static int64_t count_together(const part_samples *part, const stretch_list *rows, const keyed *wanted, int64_t count) {
  const int64_t item = stretch_window_start(rows, part->span, wanted->key);
  const stretch *s = stretch_of_item(rows, item);
  int64_t together = 1;
  count = MIN(count, s->first_item + s->count - item - (part->span - 1));
  while (together < count && wanted[together].key == wanted->key + together &&
         wanted[together].index == wanted->index + together)
    together++;
  return together;
}

static shale_status fill(supply *supply, int end, const keyed *wanted, int64_t count, block to) {
  const part_samples *part = (const part_samples *)supply;
  if (to.rows == 0) return SHALE_OK;
  for (int64_t j = 0; end == SUPPLY_MASK && j < count; j++)
    memcpy(block_data(block_columns(to, wanted[j].index, 1)), block_data(part->mask.local),
           (size_t)to.rows * dtype_size(to.dtype));
  if (end == SUPPLY_MASK) return SHALE_OK;

  const supplied_end *own = &part->ends[end];
  const int64_t cells = row_reader_cells(own->reader);
  for (int64_t j = 0, together = 0; j < count; j += together) {
    together = count_together(part, own->reader->rows, wanted + j, count - j);
    TRY(make_samples(part, own, wanted[j].key,
                     block_reshape(block_columns(to, wanted[j].index, together), to.rows / cells, together * cells)));
  }
  return SHALE_OK;
}

static shale_status survey_output(supply *supply, int output, survey *result) {
  part_samples *part = (part_samples *)supply;
  const part_port targets = {.part = part, .port = &part->data->outputs[output]};
  const port_samples samples = part_port_samples(&targets);
  if (part->surveys[output].width == 0) {
    TRY(survey_pieces(part->data->pool, &samples.pieces, SURVEY_FOR_SCORES, result));
    part->surveys[output] = *result;
  }
  *result = part->surveys[output];
  return SHALE_OK;
}

static void describe_streams(const part_samples *part, pool *pool, const rule *samples, matrix *streams) {
  const data *data = part->data;
  for (int i = 0; i < data_stream_of_weights(data); i++) {
    const row_reader *reader = part->ends[i].reader;
    streams[i] = table_describe(pool, grid_of(part), reader->grid.shape, reader->dtype,
                                reader->channels * part->ends[i].levels, samples);
  }
  if (part->mask.context)
    streams[data_stream_of_mask(data)] =
        table_describe(pool, grid_of(part), part->mask.grid->shape, part->mask.local.dtype, 1, samples);
}

shale_status part_supply(part_samples *part) {
  data *data = part->data;
  const rule samples = rule_ranges(&data->context->comm, OVER_ALL, part->starts);
  part->supply = (supply){.reaches_all = data->streams || grid_of(part)->groups == 1,
                          .window_bytes = window_bytes(data),
                          .fill = fill,
                          .survey = survey_output};
  part->surveys = POOL_NEW(data->pool, survey, data->output_count);
  describe_streams(part, data->pool, &samples, part->streams);
  return comm_agree(&data->context->comm, data->pool->status);
}

shale_status part_read_mask(data *data, source *file, grid_shape shape, matrix *mask) {
  const grid own = grid_resized(model_facts_of(data->model).grid, shape);
  *mask = matrix_with_memory(data->pool,
                             field_describe_evenly(data->pool, &own, &data->context->cpu, data->dtype, 1, own.groups));
  TRY(comm_agree(&data->context->comm, data->pool->status));
  return field_read_mask(file, mask);
}

double part_streaming_bytes(const data *data, double sample_bytes, int64_t batch_share) {
  return 2 * fmax((double)window_bytes(data), sample_bytes * (double)batch_share) + 2 * fmax(PIECE_BYTES, sample_bytes);
}

/* ---- Pieces ---- */

/* The samples that a group has in one. */
static int64_t piece_length(const part_samples *part) {
  double bytes = 1;
  for (const matrix *m = part->streams; m < part->streams + data_stream_count(part->data); m++) {
    const double cells = m->grid ? ceil((double)grid_cells(m->grid->shape) / m->grid->parts) : 1;
    if (m->context) bytes += cells * (double)matrix_rows(m) * (double)dtype_size(m->local.dtype);
  }
  return MAX((int64_t)(PIECE_BYTES / bytes), 1);
}

int64_t part_count_pieces(const part_samples *part) {
  if (!part->ends) return 1;
  const rule samples = rule_ranges(&part->data->context->comm, OVER_ALL, part->starts);
  return MAX(rule_largest_count(&samples) - 1, 0) / piece_length(part) + 1;
}

static shale_status fill_piece(const part_samples *part, pool *pool, int end, sample_range own, matrix *streams) {
  const data *data = part->data;
  keyed *wanted = pool_reserve(pool, own.count, sizeof *wanted);
  if (!wanted) return SHALE_ERROR_MEMORY;
  for (int64_t j = 0; j < own.count; j++) wanted[j] = (keyed){.key = own.first + j, .index = j};

  for (int i = 0; i <= data_stream_of_mask(data); i++) {
    const bool is_mask = i == data_stream_of_mask(data);
    if (is_mask ? !part->mask.context : i == data_stream_of_weights(data) || (end != ALL_ENDS && end != i)) continue;
    streams[i] = matrix_with_memory(pool, streams[i]);
    TRY(pool->status);
    TRY(fill((supply *)part, is_mask ? SUPPLY_MASK : i, wanted, own.count,
             block_by_sample(grid_of(part), &streams[i], own.count)));
  }
  return SHALE_OK;
}

shale_status part_get_piece(const part_samples *part, pool *pool, int64_t index, int end, piece *result) {
  const data *data = part->data;
  comm *comm = &data->context->comm;
  *result = (piece){.streams = part->streams};
  if (!part->ends) return SHALE_OK;

  const int64_t length = piece_length(part), skipped = index * length;
  int64_t *starts = POOL_NEW(pool, int64_t, comm->ranks + 1);
  matrix *streams = pool_copy(pool, part->streams, data_stream_count(data), sizeof *streams);
  TRY(comm_agree(comm, starts && streams ? SHALE_OK : SHALE_ERROR_MEMORY));
  for (int rank = 0; rank < comm->ranks; rank++)
    starts[rank + 1] = starts[rank] + MIN(MAX(part->starts[rank + 1] - part->starts[rank] - skipped, 0), length);

  const rule samples = rule_ranges(comm, OVER_ALL, starts);
  const grid *g = grid_of(part);
  const int leader = grid_rank(g, g->group, 0);
  const sample_range own = {.first = part->starts[leader] + skipped, .count = starts[leader + 1] - starts[leader]};
  describe_streams(part, pool, &samples, streams);
  matrix *in_memory[] = {&streams[data_stream_of_weights(data)], &streams[data_stream_of_lengths(data)]};
  for (int i = 0; i < COUNT(in_memory); i++) {
    const int64_t count = in_memory[i]->context ? rule_count(&samples, comm->rank) : 0;
    in_memory[i]->layout.columns = samples;
    in_memory[i]->local = block_columns(in_memory[i]->local, count > 0 ? skipped : 0, count);
  }

  *result = (piece){.streams = streams, .shift = own.first - starts[leader]};
  return comm_agree(comm, pool->status == SHALE_OK ? fill_piece(part, pool, end, own, streams) : pool->status);
}

weighing piece_weighing(const data *data, piece piece, const port *port) {
  return (weighing){.samples = matrix_or_null(&piece.streams[data_stream_of_weights(data)]),
                    .output = port->role == ROLE_TARGETS ? (int)(port - data->outputs) : -1,
                    .mask = matrix_or_null(&piece.streams[data_stream_of_mask(data)]),
                    .lengths = matrix_or_null(&piece.streams[data_stream_of_lengths(data)])};
}

shale_status part_visit(const part_samples *part, int end,
                        shale_status (*visit)(void *argument, pool *pool, piece piece), void *argument) {
  pool scratch = {0};
  shale_status status = SHALE_OK;
  for (int64_t index = 0, count = part_count_pieces(part); index < count && status == SHALE_OK; index++) {
    piece one;
    pool_rewind(&scratch);
    status = part_get_piece(part, &scratch, index, end, &one);
    if (status == SHALE_OK) status = visit(argument, &scratch, one);
  }
  pool_release(&scratch);
  return status;
}

typedef struct {
  int stream;
  uint64_t sum;
} hashing;

static shale_status hash_piece(void *argument, pool *pool, piece piece) {
  hashing *h = argument;
  h->sum += data_hash(&piece.streams[h->stream], piece.shift);
  return SHALE_OK;
}

shale_status part_fingerprint(const part_samples *part, int stream, const char *name) {
  const matrix *all = &part->streams[stream];
  const int64_t cells = all->grid ? grid_cells(all->grid->shape) : 1;
  hashing h = {.stream = stream};
  TRY(part_visit(part, stream, hash_piece, &h));
  return data_fingerprint_sum(part->data, name, matrix_rows(all) * cells, matrix_columns(all) / cells, h.sum);
}

static shale_status get_port_piece(const void *owner, pool *pool, int64_t index, matrix *values, matrix *weights) {
  const part_port *of = owner;
  const data *data = of->part->data;
  const int end = (int)(of->port - data->ports);
  piece one;
  TRY(part_get_piece(of->part, pool, index, end, &one));
  *values = one.streams[end];
  return weigh_columns(pool, values, piece_weighing(data, one, of->port), weights);
}

port_samples part_port_samples(const part_port *of) {
  const data *data = of->part->data;
  const matrix *all = &of->part->streams[of->port - data->ports];
  return (port_samples){.pieces = {.context = data->context,
                                   .count = part_count_pieces(of->part),
                                   .width = matrix_rows(all),
                                   .get = get_port_piece,
                                   .owner = of},
                        .dtype = all->local.dtype};
}

dataset part_dataset(part_samples *part) {
  const data *data = part->data;
  const weighing by = piece_weighing(data, (piece){.streams = part->streams}, data->inputs);
  return (dataset){.inputs = part->handles,
                   .targets = part->handles + data->input_count,
                   .weights = by.samples,
                   .mask = by.mask,
                   .lengths = by.lengths,
                   .supply = part->ends ? &part->supply : NULL};
}

/* ---- Predicting ---- */

typedef struct {
  part_samples *part;
  double norm;
} inference;

static shale_status allocate_outputs(const data *data, pool *pool, piece piece, matrix ***result) {
  const matrix *targets = piece.streams + data->input_count;
  matrix *outputs = POOL_NEW(pool, matrix, data->output_count),
         **handles = POOL_NEW(pool, matrix *, data->output_count);
  for (int i = 0; outputs && handles && i < data->output_count; i++) {
    const distribution layout = {.rows = rule_whole(data->outputs[i].end.width), .columns = targets[i].layout.columns};
    outputs[i] = matrix_allocate(pool, data->context, targets[i].device, data->dtype, layout);
    outputs[i].grid = targets[i].grid;
    handles[i] = &outputs[i];
  }
  TRY(comm_agree(&data->context->comm, pool->status));
  *result = handles;
  return handles ? SHALE_OK : SHALE_ERROR_MEMORY;
}

/* Samples in memory keep their outputs' memory for the next time. */
static shale_status infer_piece(void *argument, pool *pool, piece piece) {
  inference *work = argument;
  part_samples *part = work->part;
  data *data = part->data;
  if (part->ends || !part->predicted)
    TRY(allocate_outputs(data, part->ends ? pool : data->pool, piece, &part->predicted));
  const matrix **inputs = POOL_NEW(pool, const matrix *, data->input_count);
  TRY(comm_agree(&data->context->comm, inputs ? SHALE_OK : SHALE_ERROR_MEMORY));
  for (int i = 0; i < data->input_count; i++) inputs[i] = &piece.streams[i];

  const weighing by = piece_weighing(data, piece, data->inputs);
  shale_model_set_mask(data->model, by.mask);
  shale_model_set_lengths(data->model, by.lengths);
  const shale_status status = shale_model_predict(data->model, NULL, (matrix *const *)inputs, part->predicted);
  shale_model_set_mask(data->model, NULL);
  shale_model_set_lengths(data->model, NULL);
  TRY(status);

  for (int i = 0; i < data->output_count; i++) {
    double own = 0;
    TRY(shale_matrix_reduce(part->predicted[i], SHALE_NORM_2, &own));
    work->norm = hypot(work->norm, own);
  }
  return SHALE_OK;
}

shale_status part_infer(part_samples *part, double *norm) {
  inference work = {.part = part};
  TRY(part_visit(part, ALL_ENDS, infer_piece, &work));
  *norm = work.norm;
  return SHALE_OK;
}

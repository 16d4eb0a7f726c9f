/* The one writer: a format's header, then rows from all ranks, as they lie in memory or as text. */
#include "io/field_file.h"
#include "io/file.h"
#include "io/portion.h"

#include <zlib.h>

struct sink {
  sink_options options;
  const format *format;
  const char *suffix;
  bool gzip;
  comm *comm;
  device *cpu;
  output *file;
  int64_t rows, columns; /* written so far; of each row */
  int64_t end;           /* of the header and all text so far */
  int64_t step;          /* that a field's next samples are at */
  int64_t *offsets;      /* of the variables' values, or NULL if the format has none */
  int64_t guarded;
  buffer text, packed;
};

const format *sink_format(const sink *sink) { return sink->format; }

sink_variable sink_variable_of(const char *name, int64_t first, int64_t count, field_order order, grid_shape grid) {
  sink_variable made = {.name = name, .first = first, .count = count, .order = order};
  made.axes = field_list_extents(order, count, grid, made.shape);
  if (made.axes > grid.axes)
    made.dimensions[order == ORDER_CHANNELS_LAST ? grid.axes : 0] = grid.axes ? "channel" : "column";
  return made;
}

bool sink_is_table(const char *path) {
  const format *found = NULL;
  const char *suffix = NULL;
  bool gzip = false;
  return format_for_path(path, &found, &suffix, &gzip) == SHALE_OK && found == &table_format;
}

/* Each rank's text becomes a gzip member of its own; members in a row are one file. */
static shale_status compress_text(const buffer *text, buffer *to) {
  z_stream stream = {.next_in = (Bytef *)text->data, .avail_in = (uInt)text->size};
  if (deflateInit2(&stream, Z_BEST_SPEED, Z_DEFLATED, 16 + MAX_WBITS, 8, Z_DEFAULT_STRATEGY) != Z_OK)
    return FAIL(SHALE_ERROR_MEMORY, "out of memory to compress");
  stream.avail_out = (uInt)deflateBound(&stream, stream.avail_in);
  stream.next_out = (Bytef *)buffer_room(to, stream.avail_out);
  bool done = stream.next_out && deflate(&stream, Z_FINISH) == Z_STREAM_END;
  to->size = (int64_t)stream.total_out;
  deflateEnd(&stream);
  return done ? SHALE_OK : SHALE_ERROR_MEMORY;
}

/* Adds each rank's text in rank order. A rank that failed to make its text still takes its part. */
static shale_status put_text(sink *self, shale_status status, bool even_if_empty) {
  self->packed.size = 0;
  if (status == SHALE_OK && self->gzip && (self->text.size > 0 || even_if_empty))
    status = compress_text(&self->text, &self->packed);
  const buffer *bytes = self->gzip ? &self->packed : &self->text;
  int64_t size = status == SHALE_OK ? bytes->size : 0;
  output_write(self->file, self->end + comm_sum_before(self->comm, size), bytes->data, size);
  comm_allreduce(self->comm, OVER_ALL, &size, 1, SHALE_I64, REDUCE_SUM);
  self->end += size;
  self->text.size = 0;
  return status != SHALE_OK ? status : fault_report(&self->file->fault);
}

/* A portion's runs are gathered in a buffer, for as long as they follow one another in the file. */
typedef struct {
  sink *sink;
  int64_t offset;    /* of the array */
  shale_dtype dtype; /* the portion's */
  block gathered;
  int64_t position, count;
} run_writer;

static shale_status write_gathered(run_writer *w) {
  const int64_t size = (int64_t)dtype_size(w->gathered.dtype);
  output_write(w->sink->file, w->offset + w->position * size, block_data(w->gathered), w->count * size);
  w->count = 0;
  return fault_report(&w->sink->file->fault);
}

static shale_status put_run(void *argument, portion_run run) {
  run_writer *w = argument;
  for (int64_t done = 0, count = 0; done < run.count; done += count) {
    if (w->count == w->gathered.columns || w->position + w->count != run.position + done) TRY(write_gathered(w));
    if (w->count == 0) w->position = run.position + done;
    count = MIN(run.count - done, w->gathered.columns - w->count);
    const block from = block_columns(block_of(run.values, w->dtype, 1, run.count, run.step), done, count);
    w->sink->cpu->run(w->sink->cpu, &COPY_KERNEL(from, block_columns(w->gathered, w->count, count), false), 0, 1);
    w->count += count;
  }
  return SHALE_OK;
}

static shale_status write_portion(sink *sink, int64_t offset, int axes, const int64_t *shape, const portion *from) {
  pool scratch = {0};
  run_writer w = {.sink = sink,
                  .offset = offset,
                  .dtype = from->dtype,
                  .gathered = device_block(sink->cpu, &scratch, sink->options.dtype, 1,
                                           MIN(shape_count(axes, from->count), SLAB_BYTES / 8))};
  shale_status status = scratch.status;
  if (status == SHALE_OK)
    status = portion_visit_runs(from, &(run_walk){.axes = axes, .shape = shape, .visit = put_run, .argument = &w});
  if (status == SHALE_OK) status = write_gathered(&w);
  pool_release(&scratch);
  return status;
}

/* Each variable has some of every step's columns of these whole rows. */
static shale_status put_variables(sink *self, const slab *rows) {
  const int64_t steps = MAX(self->options.steps, 1);
  for (int i = 0; i < self->options.variable_count; i++) {
    const sink_variable *v = &self->options.variables[i];
    const portion own = {.first = {rows->first_line},
                         .count = {rows->values.columns, steps, v->count},
                         .steps = {rows->values.stride, self->columns / steps, 1},
                         .dtype = rows->values.dtype,
                         .values = block_data(block_part(rows->values, v->first, v->count, 0, 1))};
    TRY(write_portion(self, self->offsets[i], 3, (int64_t[]){self->options.shape[0], steps, v->count}, &own));
  }
  return SHALE_OK;
}

static shale_status put_slab(void *argument, const slab *piece) {
  sink *self = argument;
  slab placed = *piece;
  placed.first_line += self->rows;
  if (self->offsets) return put_variables(self, &placed);
  if (self->format->write_text)
    return put_text(self, self->format->write_text(&self->options, self->suffix, &placed, &self->text), false);
  int64_t size = (int64_t)dtype_size(self->options.dtype);
  output_write(self->file, self->end + (placed.first_line * self->columns + placed.first) * size,
               block_data(placed.values), block_entries(placed.values) * size);
  return fault_report(&self->file->fault);
}

static shale_status put_frame(pool *pool, sink *self) {
  sink_options *options = &self->options;
  if (!options->variables)
    return REFUSE("%s: this cannot be written as %s; write .npy", self->file->name, self->format->name);
  self->offsets = POOL_NEW(pool, int64_t, options->variable_count);
  shale_status status = self->offsets ? SHALE_OK : SHALE_ERROR_MEMORY;
  if (status == SHALE_OK && self->comm->rank == 0)
    status = self->format->write_frame(pool, self->file, options, self->offsets);
  TRY(comm_agree(self->comm, status));
  comm_broadcast(self->comm, 0, self->offsets, options->variable_count * (int64_t)sizeof *self->offsets);
  return SHALE_OK;
}

shale_status sink_open(pool *pool, shale_context *context, const char *path, const sink_options *options,
                       sink **result) {
  sink made = {*options,
               .comm = &context->comm,
               .cpu = &context->cpu,
               .columns = shape_count(options->axes - 1, options->shape + 1),
               .text = {pool},
               .packed = {pool}};
  TRY(format_for_path(path, &made.format, &made.suffix, &made.gzip));
  if (made.format->write_text && options->axes > 2) {
    made.options.axes = 2;
    made.options.shape[1] = made.columns;
  }
  /* Going back for the ids of rows that were just read would start a decoder afresh each time. */
  const source *ids = made.format == &table_format ? options->ids : NULL;
  if (ids && ids->input->decoded) TRY(source_open(pool, context, ids->name, &ids->options, &made.options.ids));
  TRY(output_open(pool, made.comm, path, &made.file));
  if (options->verbatim && made.format != &table_format)
    WARN(made.comm, "%s: verbatim has no effect, since the format is %s and not a text table", path, made.format->name);

  sink *self = *result = pool_copy(pool, &made, 1, sizeof made);
  TRY(comm_agree(made.comm, self ? SHALE_OK : SHALE_ERROR_MEMORY));
  self->options.guarded = options->verbatim ? NULL : &self->guarded;
  if (self->format->write_frame) return put_frame(pool, self);
  bool first = made.comm->rank == 0;
  shale_status status = first ? self->format->write_header(&self->options, self->suffix, &self->text) : SHALE_OK;
  return comm_agree(self->comm, put_text(self, status, first));
}

shale_status sink_append(sink *sink, const matrix *from, bool transposed) {
  int64_t rows = transposed ? matrix_columns(from) : matrix_rows(from), total = sink->options.shape[0];
  int64_t columns = transposed ? matrix_rows(from) : matrix_columns(from);
  if (columns != sink->columns || rows > total - sink->rows)
    return REFUSE("%s: %" PRId64 " more rows of %" PRId64 " values do not fit its shape, %s", sink->file->name, rows,
                  columns, shape_phrase(sink->options.axes, sink->options.shape).text);
  bool by_columns = sink->format->writes_columns;
  if (by_columns && columns > 1 && rows > 0 && rows < total)
    return REFUSE("%s: a %s file goes by columns, so rows cannot be added in turn; write .npy or .csv",
                  sink->file->name, sink->format->name);
  slab_walk walk = {transposed != by_columns,
                    sink->options.dtype,
                    .in_turn = sink->format->write_text,
                    .whole_lines = sink->format == &table_format || sink->offsets,
                    put_slab,
                    sink};
  TRY(slabs_drain(from, &walk));
  sink->rows += rows;
  return SHALE_OK;
}

static shale_status write_box(sink *sink, const matrix *field, field_order order, int64_t offset) {
  box_samples own = {.grid = field->grid, .cells = field->local, .rows = field_own_samples(field)};
  int64_t shape[SOURCE_AXIS_LIMIT + 1] = {0};
  portion cells;
  own.rows.first += sink->rows;
  const int axes = field_find_portion(own, order, &cells, shape + 1);
  shape[0] = sink->options.shape[0];
  shape[1] = MAX(sink->options.steps, 1);
  cells = portion_with_axis(cells, 1, sink->step);
  return write_portion(sink, offset, axes + 1, shape, &cells);
}

static shale_status write_field(sink *sink, const matrix *field, field_order order) {
  if (!sink->offsets) return write_box(sink, field, order, sink->end);
  for (int i = 0; i < sink->options.variable_count; i++) {
    const sink_variable *v = &sink->options.variables[i];
    matrix channels = *field;
    channels.local = block_part(field->local, v->first, v->count, 0, field->local.columns);
    TRY(write_box(sink, &channels, v->order, sink->offsets[i]));
  }
  return SHALE_OK;
}

static shale_status append_field(pool *pool, sink *sink, const matrix *field, field_order order) {
  if (!sink->format->write_text) {
    TRY(comm_agree(sink->comm, write_field(sink, field, order)));
    sink->step = (sink->step + 1) % MAX(sink->options.steps, 1);
    if (sink->step == 0) sink->rows += field_samples(field);
    return SHALE_OK;
  }
  if (sink->options.steps > 1)
    return REFUSE("%s: text cannot hold several steps of a field; write .npy or .nc", sink->file->name);

  const distribution layout = {.rows = rule_whole(sink->columns),
                               .columns = rule_even(sink->comm, OVER_ALL, field_samples(field))};
  const matrix samples = matrix_allocate(pool, field->context, sink->cpu, field->local.dtype, layout);
  TRY(comm_agree(sink->comm, pool->status));
  TRY(field_move(pool, field, &samples, order));
  return sink_append(sink, &samples, true);
}

shale_status sink_append_field(sink *sink, const matrix *field, field_order order) {
  pool scratch = {0};
  const shale_status status = append_field(&scratch, sink, field, order);
  pool_release(&scratch);
  return status;
}

shale_status sink_finish(sink *sink) {
  if (sink->rows != sink->options.shape[0])
    return REFUSE("%s: %" PRId64 " rows were written; expected %" PRId64, sink->file->name, sink->rows,
                  sink->options.shape[0]);
  TRY(output_commit(sink->file, NULL));
  if (sink->format != &table_format) return SHALE_OK;
  comm_allreduce(sink->comm, OVER_ALL, &sink->guarded, 1, SHALE_I64, REDUCE_SUM);
  if (sink->guarded > 0)
    WARN(sink->comm,
         "%s: an apostrophe was put before %" PRId64 " of its ids and names, which start with =, +, - or @ and which a "
         "spreadsheet would run as formulas; --verbatim, or the option 'verbatim: true', leaves it out",
         sink->file->name, sink->guarded);
  return SHALE_OK;
}

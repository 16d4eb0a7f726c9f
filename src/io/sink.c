/* The one writer: a format's header, then rows from all ranks, as they lie in memory or as text. */
#include "io/field_file.h"
#include "io/file.h"
#include "io/format.h"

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
  int64_t guarded;
  buffer text, packed;
};

const format *sink_format(const sink *sink) { return sink->format; }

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

static shale_status put_slab(void *argument, const slab *piece) {
  sink *self = argument;
  slab placed = *piece;
  placed.first_line += self->rows;
  if (self->format->write_text)
    return put_text(self, self->format->write_text(&self->options, self->suffix, &placed, &self->text), false);
  int64_t size = (int64_t)dtype_size(self->options.dtype);
  output_write(self->file, self->end + (placed.first_line * self->columns + placed.first) * size,
               block_data(placed.values), block_entries(placed.values) * size);
  return fault_report(&self->file->fault);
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
                    .whole_lines = sink->format == &table_format,
                    put_slab,
                    sink};
  TRY(slabs_drain(from, &walk));
  sink->rows += rows;
  return SHALE_OK;
}

/* A field's runs are gathered in a buffer, for as long as they follow one another in the file. */
typedef struct {
  sink *sink;
  shale_dtype dtype; /* the field's */
  block gathered;
  int64_t position, count;
} field_writer;

static shale_status write_gathered(field_writer *w) {
  const int64_t size = (int64_t)dtype_size(w->gathered.dtype), before = w->sink->rows * w->sink->columns;
  output_write(w->sink->file, w->sink->end + (before + w->position) * size, block_data(w->gathered), w->count * size);
  w->count = 0;
  return fault_report(&w->sink->file->fault);
}

static shale_status put_run(void *argument, field_run run) {
  field_writer *w = argument;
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

static shale_status write_box(pool *pool, sink *sink, const matrix *field, field_order order) {
  field_writer w = {.sink = sink,
                    .dtype = field->local.dtype,
                    .gathered = device_block(sink->cpu, pool, sink->options.dtype, 1,
                                             MIN(block_entries(field->local), SLAB_BYTES / 8))};
  TRY(pool->status);
  TRY(field_visit_runs(field, order, put_run, &w));
  return write_gathered(&w);
}

static shale_status append_field(pool *pool, sink *sink, const matrix *field, field_order order) {
  if (!sink->format->write_text) {
    TRY(comm_agree(sink->comm, write_box(pool, sink, field, order)));
    sink->rows += field_samples(field);
    return SHALE_OK;
  }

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

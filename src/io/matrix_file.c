/* The public calls: a whole matrix from a file or to one, and what a file holds. */
#include "io/format.h"

#include <shale/io.h>
#include <string.h>

/* An option that is a list of names, or one name; `names` stays NULL if it is absent. */
static shale_status list_names(pool *pool, const option *node, const char ***names, int64_t *count) {
  if (!node) return SHALE_OK;
  bool list = node->kind == OPTION_LIST;
  *count = list ? node->count : 1;
  *names = POOL_NEW(pool, const char *, *count);
  if (!*names) return SHALE_ERROR_MEMORY;
  const option *item = list ? node->first : node;
  for (int64_t i = 0; i < *count; i++, item = item->next) {
    if (item->kind != OPTION_SCALAR) return OPTION_REFUSE(node, "'%s' must be a list of names", node->key);
    (*names)[i] = item->text;
  }
  return SHALE_OK;
}

static shale_status open_options(pool *pool, const char *text, options *reader) {
  option *map = NULL;
  TRY(options_parse(pool, text, &map));
  options_open(reader, map);
  return SHALE_OK;
}

typedef struct {
  const char *layout, **columns;
  int dtype; /* -1 unless given */
  device_choice device;
  bool transpose;
  selection chosen;
  source_options table;
} read_request;

static shale_status parse_read(pool *pool, const char *text, const device *fallback, read_request *request) {
  options reader;
  TRY(open_options(pool, text, &reader));
  request->layout = options_text(&reader, "layout", "column");
  request->dtype = options_choice(&reader, "dtype", -1, DTYPE_NAMES);
  request->device = options_device(&reader, fallback);
  request->transpose = options_flag(&reader, "transpose", false);
  request->chosen.finite = options_flag(&reader, "finite", false);
  request->table = source_options_from(&reader);
  const option *columns = options_node(&reader, "columns");
  TRY(options_close(&reader));
  return list_names(pool, columns, &request->columns, &request->chosen.count);
}

static shale_status make_room(const source *file, device *device, read_request *request, matrix **result) {
  if (file->table && file->rows == 0) return REFUSE("%s: the file holds no rows of numbers", file->name);
  if (request->columns) {
    int64_t *columns = POOL_NEW(file->pool, int64_t, request->chosen.count);
    if (!columns) return SHALE_ERROR_MEMORY;
    for (int64_t j = 0; j < request->chosen.count; j++) TRY(source_find_column(file, request->columns[j], &columns[j]));
    request->chosen.columns = columns;
  }
  int64_t extents[] = {file->rows, selection_count(file, &request->chosen)};
  distribution layout;
  TRY(distribution_named(&file->context->comm, request->layout, extents[request->transpose],
                         extents[!request->transpose], &layout));
  shale_dtype dtype = request->dtype < 0 ? file->dtype : (shale_dtype)request->dtype;
  shale_status status = matrix_create(file->context, device, dtype, layout, result);
  return status == SHALE_OK ? status : FAIL(status, "%s: %s", file->name, shale_error_message());
}

static shale_status read_matrix(pool *pool, shale_context *context, const char *path, const char *text,
                                matrix **result) {
  read_request request = {0};
  TRY(comm_agree(&context->comm, parse_read(pool, text, context->device, &request)));
  device *device = context->device;
  TRY(comm_agree(&context->comm, context_device(context, request.device, &device)));
  source *file = NULL;
  TRY(source_open(pool, context, path, &request.table, &file));
  TRY(comm_agree(&context->comm, make_room(file, device, &request, result)));
  return source_read(file, 0, &request.chosen, *result, request.transpose);
}

shale_status shale_matrix_read(shale_context *context, const char *path, const char *options, shale_matrix **matrix) {
  ENTER_MAKING(matrix, context, context);
  TRY(comm_check(&context->comm, "shale_matrix_read(%s, %s)", or_empty(path), or_empty(options)));
  if (!path) return REFUSE("the path is NULL");
  pool pool = {0};
  shale_status status = read_matrix(&pool, context, path, options, matrix);
  pool_release(&pool);
  if (status == SHALE_OK) return status;
  shale_matrix_destroy(*matrix);
  *matrix = NULL;
  return status;
}

static shale_status parse_write(pool *pool, const matrix *from, const char *text, sink_options *file, bool *transpose) {
  options reader;
  TRY(open_options(pool, text, &reader));
  *transpose = options_flag(&reader, "transpose", false);
  *file = (sink_options){from->local.dtype, 2, .tensor = options_text(&reader, "name", NULL)};
  file->verbatim = options_flag(&reader, "verbatim", false);
  file->shape[*transpose] = matrix_rows(from);
  file->shape[!*transpose] = matrix_columns(from);
  const option *header = options_node(&reader, "names");
  TRY(options_close(&reader));
  if (from->grid) {
    file->shape[0] = field_samples(from);
    file->axes = 1 + field_list_extents(ORDER_CHANNELS_FIRST, matrix_rows(from), from->grid->shape, file->shape + 1);
    return header || *transpose ? REFUSE("a field is written as [samples, channels, *grid], without names or transpose")
                                : SHALE_OK;
  }

  const char **names = NULL;
  int64_t count = file->shape[1];
  TRY(list_names(pool, header, &names, &count));
  file->names = names;
  if (count == file->shape[1]) return SHALE_OK;
  return REFUSE("there are %" PRId64 " names; expected %" PRId64 ", one for each column", count, file->shape[1]);
}

static shale_status append_field(pool *pool, sink *file, const matrix *from) {
  if (from->device->host) return sink_append_field(file, from, ORDER_CHANNELS_FIRST);
  matrix copy = matrix_allocate(pool, from->context, &from->context->cpu, from->local.dtype, from->layout);
  copy.grid = from->grid;
  TRY(comm_agree(&from->context->comm, pool->status));
  TRY(matrix_move(from, &copy, 0));
  return sink_append_field(file, &copy, ORDER_CHANNELS_FIRST);
}

static shale_status write_matrix(pool *pool, const matrix *from, const char *path, const char *text) {
  sink_options settings;
  bool transpose = false;
  TRY(comm_agree(&from->context->comm, parse_write(pool, from, text, &settings, &transpose)));
  sink *file = NULL;
  const sink_variable whole = sink_variable_of(settings.tensor ? settings.tensor : "matrix", 0, settings.shape[1],
                                               ORDER_CHANNELS_FIRST, from->grid ? from->grid->shape : (grid_shape){0});
  settings.variables = &whole;
  settings.variable_count = 1;
  TRY(sink_open(pool, from->context, path, &settings, &file));
  if (settings.names && !sink_is_table(path))
    WARN(&from->context->comm, "%s: names has no effect, since only a text table has a header", path);
  if (settings.tensor && sink_format(file) != &safetensors_format && sink_format(file) != &netcdf_format)
    WARN(&from->context->comm, "%s: name has no effect, since only safetensors and NetCDF name an array", path);
  TRY(from->grid ? append_field(pool, file, from) : sink_append(file, from, transpose));
  return sink_finish(file);
}

shale_status shale_matrix_write(const shale_matrix *matrix, const char *path, const char *options) {
  ENTER(matrix);
  TRY(comm_check(&matrix->context->comm, "shale_matrix_write(%" PRId64 " x %" PRId64 ", %s, %s)", matrix_rows(matrix),
                 matrix_columns(matrix), or_empty(path), or_empty(options)));
  if (!path) return REFUSE("shale_matrix_write needs a path");
  pool pool = {0};
  shale_status status = write_matrix(&pool, matrix, path, options);
  pool_release(&pool);
  return status;
}

static shale_status parse_describe(pool *pool, const char *text, source_options *table) {
  options reader;
  TRY(open_options(pool, text, &reader));
  *table = source_options_from(&reader);
  return options_close(&reader);
}

static shale_status describe(shale_context *context, const char *path, const char *settings, buffer *text) {
  source_options table;
  source *file = NULL;
  TRY(comm_agree(&context->comm, parse_describe(text->pool, settings, &table)));
  TRY(comm_agree(&context->comm, source_find(text->pool, context, path, &file)));
  buffer_print(text, "%s: %s\n", path, file->format->name);
  if (file->format->describe && !file->member) {
    source_warn_of_options(&context->comm, path, file->format->name, &table);
    return file->format->describe(file, text);
  }
  TRY(source_open(text->pool, context, path, &table, &file));
  buffer_print(text, "  %" PRId64 " rows, %" PRId64 " columns", file->rows, file->columns);
  if (file->axes != 2) buffer_print(text, ", from the shape %s", shape_phrase(file->axes, file->shape).text);
  buffer_print(text, "\n  %s\n", file->detail);
  for (int64_t j = 0; file->names && j < file->columns; j++)
    buffer_print(text, "  column %" PRId64 ": %s\n", j, file->names[j]);
  return SHALE_OK;
}

/* Names come from the file, and must not steer a terminal. */
static shale_status copy_printable(const buffer *from, char **to) {
  TRY(from->pool->status);
  *to = memory_allocate((size_t)from->size + 1);
  if (!*to) return SHALE_ERROR_MEMORY;
  memcpy(*to, buffer_text(from), (size_t)from->size + 1);
  for (char *c = *to; *c; c++)
    if (((unsigned char)*c < ' ' && *c != '\n') || *c == 0x7f) *c = ' ';
  return SHALE_OK;
}

shale_status shale_file_describe(shale_context *context, const char *path, const char *options, char **text) {
  ENTER_MAKING(text, context, context);
  TRY(comm_check(&context->comm, "shale_file_describe(%s, %s)", or_empty(path), or_empty(options)));
  if (!path) return REFUSE("the path is NULL");
  pool pool = {0};
  buffer lines = {&pool};
  shale_status status = describe(context, path, options, &lines);
  status = comm_agree(&context->comm, status == SHALE_OK ? copy_printable(&lines, text) : status);
  pool_release(&pool);
  if (status == SHALE_OK) return status;
  shale_text_destroy(*text);
  *text = NULL;
  return status;
}

void shale_text_destroy(char *text) { memory_release(text); }

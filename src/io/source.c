/* The one reader: opens a file in whichever format it has, and hands out its rows. */
#include "io/array.h"
#include "io/text/table.h"

#include <fenv.h>
#include <string.h>
#include <unistd.h>

/* A character as itself or by name, in the order of `characters`. */
static char character_option(options *reader, const char *key, const char *characters, const char *names) {
  const char *typed = options_text(reader, key, NULL);
  if (!typed) return 0;
  if (strlen(typed) == 1 && strchr(characters, *typed)) return *typed;
  if (strcmp(typed, "\\t") == 0 && strchr(characters, '\t')) return '\t';
  return characters[options_choice(reader, key, 0, names)];
}

source_options source_options_from(options *reader) {
  source_options result = {0};
  result.separator = character_option(reader, "separator", ",;\t |:\n", "comma|semicolon|tab|space|bar|colon|none");
  result.decimal = character_option(reader, "decimal", ".,", "point|comma");
  if (options_node(reader, "header"))
    result.header = options_flag(reader, "header", 0) ? HEADER_PRESENT : HEADER_ABSENT;
  result.skip = options_integer(reader, "skip", 0, 0, INT64_MAX);
  return result;
}

static source *source_create(pool *pool, shale_context *context, const char *name) {
  source made = {.name = pool_format(pool, "%s", name), .pool = pool, .context = context};
  return made.name ? pool_copy(pool, &made, 1, sizeof made) : NULL;
}

shale_status source_find(pool *pool, shale_context *context, const char *path, source **result) {
  source *self = *result = source_create(pool, context, path);
  char *file = pool_format(pool, "%s", path);
  if (!self || !file) return SHALE_ERROR_MEMORY;
  /* Both a file's name and a member's may hold colons: the longest start of the path that exists is the file. */
  for (char *colon = NULL; access(file, F_OK) != 0 && (colon = strrchr(file, ':'));) {
    *colon = '\0';
    self->member = self->name + (colon - file) + 1;
  }
  TRY(input_open(pool, access(file, F_OK) == 0 ? file : path, &self->input));
  return format_recognise(self);
}

static shale_status open_format(source *self) {
  if (self->member && !self->format->has_members)
    return REFUSE("%s: a %s file has no named parts; leave out ':%s'", self->name, self->format->name, self->member);
  fenv_t environment;
  feholdexcept(&environment);
  shale_status status = self->format->open(self);
  fesetenv(&environment);
  return status == SHALE_OK ? source_index_names(self) : status;
}

/* A table may be detected again while its rows are found. */
static shale_status index_format(source *self) {
  if (!self->format->index) return SHALE_OK;
  fenv_t environment;
  feholdexcept(&environment);
  shale_status status = self->format->index(self);
  fesetenv(&environment);
  return status;
}

void source_warn_of_options(comm *comm, const char *path, const char *format, const source_options *options) {
  const char *given[4];
  int count = 0;
  if (options->separator) given[count++] = "separator";
  if (options->decimal) given[count++] = "decimal";
  if (options->header != HEADER_DETECT) given[count++] = "header";
  if (options->skip) given[count++] = "skip";
  if (count > 0)
    WARN(comm, "%s: %s %s no effect, since the format is %s and not a text table", path,
         names_phrase(given, count).text, count == 1 ? "has" : "have", format);
}

/* Ranks on different nodes may find different files under one name. */
static shale_status agree_on_file(const source *self, comm *comm) {
  int64_t size = self->input->decoded ? 0 : self->input->size, kind = (unsigned char)self->format->name[0];
  int64_t facts[] = {size,           -size,       self->rows,        -self->rows, self->columns,
                     -self->columns, self->dtype, -(int)self->dtype, kind,        -kind};
  comm_allreduce(comm, OVER_ALL, facts, COUNT(facts), SHALE_I64, REDUCE_MAX);
  for (int i = 0; i < COUNT(facts); i += 2)
    if (facts[i] != -facts[i + 1]) return REFUSE("%s: the ranks see different files under this name", self->name);
  return SHALE_OK;
}

shale_status source_open(pool *pool, shale_context *context, const char *path, const source_options *options,
                         source **result) {
  shale_status status = source_find(pool, context, path, result);
  if (status == SHALE_OK) {
    if (options) (*result)->options = *options;
    status = open_format(*result);
  }
  TRY(comm_agree(&context->comm, status));
  TRY(agree_on_file(*result, &context->comm));
  if (options && !(*result)->table) source_warn_of_options(&context->comm, path, (*result)->format->name, options);
  return index_format(*result);
}

shale_status source_open_array(pool *pool, const char *path, const source *sibling, source **result) {
  TRY(source_find(pool, NULL, path, result));
  (*result)->sibling = sibling;
  if (source_is_array(*result)) return open_format(*result);
  return REFUSE("%s: is a %s file; only arrays can be joined, have variables, or hold several runs",
                (*result)->input->name, (*result)->format->name);
}

shale_status source_share(source *source, shale_context *context) {
  source->context = context;
  return agree_on_file(source, &context->comm);
}

shale_status source_open_memory(pool *pool, const void *bytes, int64_t size, const char *member, source **result) {
  source *self = *result = source_create(pool, NULL, "memory");
  if (!self) return SHALE_ERROR_MEMORY;
  self->input = input_from_memory(pool, self->name, bytes, size);
  self->member = member;
  TRY(format_recognise(self));
  TRY(open_format(self));
  return index_format(self);
}

static shale_status open_raw(source *self, shale_dtype dtype, int64_t rows) {
  if (!self) return SHALE_ERROR_MEMORY;
  TRY(input_open(self->pool, self->name, &self->input));
  int64_t size = self->input->size, columns = rows > 0 ? size / (int64_t)dtype_size(dtype) / rows : 0;
  if (rows * columns * (int64_t)dtype_size(dtype) != size)
    return REFUSE("%s: its %" PRId64 " bytes are not %" PRId64 " equal rows of %s", self->name, size, rows,
                  dtype_name(dtype));
  self->format = &npy_format;
  return array_open(self, element_of(dtype), 2, (int64_t[]){rows, columns}, 0, true);
}

shale_status source_open_raw(pool *pool, shale_context *context, const char *path, shale_dtype dtype, int64_t rows,
                             source **result) {
  *result = source_create(pool, context, path);
  TRY(comm_agree(&context->comm, open_raw(*result, dtype, rows)));
  return agree_on_file(*result, &context->comm);
}

source *source_derive(const source *from, const format *format, int64_t rows, int64_t columns, void *state) {
  const source made = {.name = from->name,
                       .rows = rows,
                       .columns = columns,
                       .axes = 2,
                       .shape = {rows, columns},
                       .dtype = SHALE_F64,
                       .pool = from->pool,
                       .context = from->context,
                       .format = format,
                       .input = from->input,
                       .state = state};
  return state ? pool_copy(from->pool, &made, 1, sizeof made) : NULL;
}

source *source_view(const source *from, const format *format, int axes, const int64_t *shape, void *state) {
  source *view = source_derive(from, format, shape[0], shape_count(axes - 1, shape + 1), state);
  if (!view) return NULL;
  view->axes = axes;
  memcpy(view->shape, shape, (size_t)axes * sizeof *shape);
  view->dtype = from->dtype;
  view->detail = from->detail;
  view->units = from->units;
  view->sequential = from->sequential;
  view->chunk_rows = from->chunk_rows;
  return view;
}

shale_status source_set_shape(source *source, int axes, const int64_t *shape) {
  if (shape_count(axes, shape) < 0)
    return REFUSE("%s: the header claims an impossible shape, %s", source->name, shape_phrase(axes, shape).text);
  source->axes = axes;
  for (int i = 0; i < axes; i++) source->shape[i] = shape[i];
  source->rows = axes > 0 ? shape[0] : 1;
  source->columns = shape_count(axes - 1, shape + 1);
  return SHALE_OK;
}

shale_status source_choose_member(source *source, const char *const *names, int64_t count, int64_t *chosen) {
  const char *file = source->input->name;
  for (*chosen = 0; *chosen < count; ++*chosen)
    if (source->member ? strcmp(names[*chosen], source->member) == 0 : count == 1) return SHALE_OK;
  source->lacks_member = source->member != NULL;
  if (count == 0) return REFUSE("%s: the file holds no arrays", file);
  if (!source->member)
    return REFUSE("%s: the file holds %" PRId64 " arrays (%s); name one, as in %s:%s", file, count,
                  names_phrase(names, count).text, file, names[0]);
  return REFUSE("%s: no array is named '%s' (it has %s)%s", file, source->member, names_phrase(names, count).text,
                nearest_phrase(source->member, names, count).text);
}

shale_status source_check_range(const source *source, int64_t first_row, int64_t rows, const selection *chosen) {
  if (first_row < 0 || rows < 0 || rows > source->rows - first_row)
    return REFUSE("%s: it has %" PRId64 " rows; expected at least %" PRId64, source->name, source->rows,
                  first_row + rows);
  for (int64_t j = 0; chosen && chosen->columns && j < chosen->count && rows > 0; j++)
    if (chosen->columns[j] < (source->has_index ? SOURCE_INDEX_COLUMN : 0) || chosen->columns[j] >= source->columns)
      return REFUSE("%s: it has %" PRId64 " columns; expected at least %" PRId64, source->name, source->columns,
                    chosen->columns[j] + 1);
  return SHALE_OK;
}

/* Turns the labels that a tile of an array has just received into their positions among the words. */
static shale_status look_up_values(const source *self, const tile *t) {
  const vocabulary *words = t->chosen.words;
  for (int64_t i = 0; i < t->rows; i++)
    for (int64_t j = 0; j < t->count; j++) {
      double label = 0;
      element_convert(element_of(t->dtype), tile_at(t, i, j), 1, SHALE_F64, false, &label, 1);
      if (isnan(label)) continue;
      const int64_t position = vocabulary_find_value(words, label);
      if (position < 0)
        return REFUSE("%s: row %" PRId64 ": the label %s is not one of %s", self->name, t->first_row + i + 1,
                      text_from_real(label).text, names_phrase(words->words, words->count).text);
      element_convert(element_of(SHALE_I64), &position, 1, t->dtype, false, tile_at(t, i, j), 1);
    }
  return SHALE_OK;
}

/* Files hold NaN and values that overflow, which must not spring a caller's floating-point traps. */
static shale_status read_tile(source *self, const tile *tile) {
  if (tile->rows == 0 || tile->count == 0) return SHALE_OK;
  if (!self->format->read) return REFUSE("%s: a %s file cannot serve here", self->name, self->format->name);
  fenv_t environment;
  feholdexcept(&environment);
  shale_status status = self->format->read(self, tile);
  if (status == SHALE_OK && tile->chosen.words && !self->table) status = look_up_values(self, tile);
  fesetenv(&environment);
  return status;
}

bool source_is_array(const source *source) { return source->format->read_portion != NULL; }

shale_status source_read_portion(source *source, const portion *wanted) {
  if (shape_count(source->axes, wanted->count) == 0) return SHALE_OK;
  fenv_t environment;
  feholdexcept(&environment);
  const shale_status status = source->format->read_portion(source, wanted);
  fesetenv(&environment);
  return status;
}

shale_status source_read_rows(source *source, int64_t first_row, const selection *chosen, block to) {
  TRY(source_check_range(source, first_row, to.columns, chosen));
  return read_tile(source, &(tile){.first_row = first_row,
                                   .rows = to.columns,
                                   .count = to.rows,
                                   .chosen = chosen ? *chosen : (selection){0},
                                   .dtype = to.dtype,
                                   .to = block_data(to),
                                   .row_step = to.stride,
                                   .column_step = 1});
}

shale_status source_read_local(source *source, int64_t first_row, int64_t rows, const selection *chosen,
                               shale_dtype dtype, void *to) {
  const int64_t count = selection_count(source, chosen);
  return source_read_rows(source, first_row, chosen, block_of(to, dtype, count, rows, count));
}

shale_status source_read_range(source *source, int64_t first_row, int64_t rows, int64_t first_column, int64_t columns,
                               shale_dtype dtype, void *to) {
  int64_t ends[] = {first_column, first_column + columns - 1};
  TRY(source_check_range(source, first_row, rows, &(selection){ends, columns > 0 ? 2 : 0}));
  return read_tile(source, &(tile){first_row, rows, first_column, columns, {0}, dtype, to, columns, 1});
}

typedef struct {
  source *source;
  int64_t first_row;
  selection chosen;
} reading;

static shale_status read_slab(void *argument, const slab *piece) {
  const reading *job = argument;
  block b = piece->values;
  tile by_rows = {job->first_row + piece->first_line,
                  b.columns,
                  piece->first,
                  b.rows,
                  job->chosen,
                  b.dtype,
                  block_data(b),
                  b.stride,
                  1};
  tile by_columns = {job->first_row + piece->first,
                     b.rows,
                     piece->first_line,
                     b.columns,
                     job->chosen,
                     b.dtype,
                     block_data(b),
                     1,
                     b.stride};
  return read_tile(job->source, job->source->column_major ? &by_columns : &by_rows);
}

shale_status source_read(source *source, int64_t first_row, const selection *chosen, const matrix *to,
                         bool transposed) {
  int64_t rows = transposed ? matrix_columns(to) : matrix_rows(to);
  int64_t columns = transposed ? matrix_rows(to) : matrix_columns(to);
  TRY(source_check_range(source, first_row, rows, chosen));
  if (columns != selection_count(source, chosen))
    return REFUSE("%s: it has %" PRId64 " columns; expected %" PRId64, source->name, selection_count(source, chosen),
                  columns);
  reading job = {source, first_row, chosen ? *chosen : (selection){0}};
  if (source->format->read_matrix) return source->format->read_matrix(source, first_row, &job.chosen, to, transposed);
  return slabs_fill(to, &(slab_walk){.lines_are_columns = transposed != source->column_major,
                                     .dtype = to->local.dtype,
                                     .least_lines = source->chunk_rows,
                                     .visit = read_slab,
                                     .argument = &job});
}

const char *source_place(source *source, int64_t row) {
  int64_t line = source->table ? table_line_of(source->state, row) : 0;
  const char *place = line > 0 ? pool_format(source->pool, "%s:%" PRId64, source->name, line)
                               : pool_format(source->pool, "%s: row %" PRId64, source->name, row + 1);
  return place ? place : source->name;
}

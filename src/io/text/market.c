/* Matrix Market: a banner, the sizes, then one entry a line, with its place or in column order. */
#include "io/element.h"
#include "io/entries.h"
#include "io/text/table.h"

#include <math.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

typedef enum { GENERAL, SYMMETRIC, SKEW, HERMITIAN } symmetry;
typedef enum { FIELD_REAL, FIELD_DOUBLE, FIELD_INTEGER, FIELD_PATTERN } field;

typedef struct {
  table *table;
  symmetry symmetry;
  field field;
} market;

/* A comment may well start with the word, so one that is set off from its mark needs "matrix" after it. */
static bool is_banner(const text_line *line) {
  const char *text = line_comment(line);
  if (!text) return false;
  while (text < line->end && *text == '%') text++;
  static const char name[] = "MatrixMarket";
  const size_t length = strlen(name);
  if (text[-1] == '%' && (size_t)(line->end - text) >= length && strncasecmp(text, name, length) == 0) return true;
  cell_cursor cursor = cells_of(&(text_line){.begin = text, .end = line->end}, SEPARATOR_BLANKS);
  cell first, second;
  return cells_next(&cursor, &first) && cell_is(&first, name) && cells_next(&cursor, &second) &&
         cell_is(&second, "matrix");
}

/* Goes past blank lines and comments, to the banner or to the first line that is neither. */
static shale_status reach_banner(line_reader *lines, text_line *line) {
  const row_form any = {.separator = SEPARATOR_BLANKS};
  do TRY(lines_next_raw(lines, line));
  while (line->begin && !is_banner(line) && !role_is_row(line_judge(&any, line)));
  return SHALE_OK;
}

shale_status market_find_banner(input *input, bool *found) {
  pool scratch = {0};
  line_reader lines;
  text_line line = {0};
  shale_status status = lines_open(&lines, &scratch, input);
  if (status == SHALE_OK) status = reach_banner(&lines, &line);
  *found = status == SHALE_OK && line.begin && is_banner(&line);
  pool_release(&scratch);
  return status;
}

/* The position of the banner's next word among `choices`, which are written "a|b|c"; or -1. */
static int take_word(cell_cursor *cursor, const char *choices) {
  cell word;
  if (!cells_next(cursor, &word)) return -1;
  for (int position = 0; *choices; position++) {
    size_t length = strcspn(choices, "|");
    if ((size_t)(word.end - word.begin) == length && strncasecmp(word.begin, choices, length) == 0) return position;
    choices += length + (choices[length] == '|');
  }
  return -1;
}

static shale_status parse_banner(source *source, market *self) {
  text_line line;
  TRY(reach_banner(&self->table->lines, &line));
  if (!line.begin || !is_banner(&line))
    return FAIL(SHALE_ERROR_SYSTEM, "%s: the file changed while it was read", source->name);
  cell_cursor cursor = cells_of(&(text_line){.begin = line_comment(&line), .end = line.end}, SEPARATOR_BLANKS);
  take_word(&cursor, "");
  int object = take_word(&cursor, "matrix"), layout = take_word(&cursor, "array|coordinate");
  int type = take_word(&cursor, "real|double|integer|pattern");
  int mirror = take_word(&cursor, "general|symmetric|skew-symmetric|hermitian");
  if (object < 0 || layout < 0 || type < 0 || mirror < 0 || (type == FIELD_PATTERN && layout == 0))
    return REFUSE("%s:%" PRId64
                  ": expected the banner '%%%%MatrixMarket matrix', then coordinate or array; real, integer "
                  "or (for coordinate) pattern; and general, symmetric or skew-symmetric",
                  source->name, line.number);
  source->sparse = layout;
  self->field = (field)type;
  self->symmetry = (symmetry)mirror;
  source->mirrored = self->symmetry != GENERAL;
  source->pattern = self->field == FIELD_PATTERN;
  return SHALE_OK;
}

static shale_status parse_sizes(source *source, const market *self) {
  text_line line;
  TRY(lines_next_row(&self->table->lines, &self->table->form, &line));
  cell_cursor cursor = cells_of(&line, SEPARATOR_BLANKS);
  int64_t sizes[3] = {0};
  cell c;
  number value;
  bool valid = true;
  for (int i = 0; i < 2 + source->sparse && valid; i++) {
    valid = cells_next(&cursor, &c) && number_parse(c.begin, c.end, 0, &value) && value.whole && value.integer >= 0;
    sizes[i] = valid ? value.integer : 0;
  }
  if (!valid || cells_next(&cursor, &c))
    return REFUSE("%s:%" PRId64 ": expected the numbers of %s", source->name, line.number,
                  source->sparse ? "rows, columns and entries" : "rows and columns");
  if (self->symmetry != GENERAL && sizes[0] != sizes[1])
    return REFUSE("%s:%" PRId64 ": a symmetric matrix must be square", source->name, line.number);
  /* A sparse matrix may have more places than any array. */
  TRY(source_set_shape(source, 2, (int64_t[]){sizes[0], source->sparse ? 1 : sizes[1]}));
  source->columns = source->shape[1] = sizes[1];
  if (source->sparse)
    source->entries = sizes[2];
  else
    source->entries =
        self->symmetry == GENERAL ? sizes[0] * sizes[1] : sizes[0] * (sizes[0] + (self->symmetry == SKEW ? -1 : 1)) / 2;
  return SHALE_OK;
}

static shale_status open_market(source *source) {
  market *self = POOL_NEW(source->pool, market, 1);
  if (!self) return SHALE_ERROR_MEMORY;
  TRY(table_create(source, &self->table));
  source->state = self;
  table *rows = self->table;
  rows->lines.separator = rows->form.separator = SEPARATOR_BLANKS;
  rows->decimal = '.';
  source->options.decimal = 0;
  TRY(parse_banner(source, self));
  TRY(parse_sizes(source, self));
  rows->start = (table_mark){rows->lines.offset, rows->lines.number};
  rows->form.width = 2 * source->sparse + (self->field != FIELD_PATTERN);
  rows->cells = POOL_NEW(source->pool, cell, rows->form.width);
  source->detail = pool_format(source->pool, "%s, %" PRId64 " entries%s", source->sparse ? "coordinate" : "array",
                               source->entries, self->symmetry == GENERAL ? "" : " and their mirror images");
  return rows->cells && source->detail ? SHALE_OK : SHALE_ERROR_MEMORY;
}

static shale_status index_market(source *source) {
  table *rows = ((market *)source->state)->table;
  TRY(table_index(rows));
  if (rows->rows == source->entries) return SHALE_OK;
  return REFUSE("%s:%" PRId64 ": the sizes promise %" PRId64 " entries, one a line, and the file has %" PRId64,
                source->name, rows->start.line - 1, source->entries, rows->rows);
}

static shale_status read_index(table *rows, int64_t column, int64_t bound, int64_t *index) {
  number value;
  TRY(table_number(rows, column, &value));
  if (!value.whole || value.integer < 1 || value.integer > bound) {
    phrase complaint;
    snprintf(complaint.text, sizeof complaint.text, "is not a %s from 1 to %" PRId64, column ? "column" : "row", bound);
    return table_refuse(rows, column, complaint.text);
  }
  *index = value.integer - 1;
  return SHALE_OK;
}

/* An array lists its columns in turn; a symmetric one has them from the diagonal down, and a skew one from below it. */
static void place_in_array(const source *source, symmetry symmetry, int64_t position, source_entry *entry) {
  if (symmetry == GENERAL) {
    *entry = (source_entry){position % source->rows, position / source->rows};
    return;
  }
  /* Counted from the end, the columns have 1, 2, 3... entries. */
  int64_t back = source->entries - 1 - position, length = (int64_t)sqrt(2 * (double)back) + 2;
  while (length * (length - 1) / 2 > back) length--;
  *entry =
      (source_entry){source->rows - 1 - (back - length * (length - 1) / 2), source->rows - length - (symmetry == SKEW)};
}

/* The value must suit `dtype`, as in any other format. */
static shale_status read_entry(const source *source, int64_t position, shale_dtype dtype, bool finite,
                               source_entry *entry) {
  const market *self = source->state;
  table *rows = self->table;
  TRY(table_go_to(rows, position));
  if (source->sparse) {
    TRY(read_index(rows, 0, source->rows, &entry->row));
    TRY(read_index(rows, 1, source->columns, &entry->column));
  } else {
    place_in_array(source, self->symmetry, position, entry);
  }
  number value = {1, 1, true};
  if (self->field != FIELD_PATTERN) TRY(table_number(rows, rows->form.width - 1, &value));
  entry->value = value.real;
  int64_t unused = 0;
  if (!number_store(&value, dtype, finite, &unused))
    return table_refuse(rows, rows->form.width - 1, element_complaint(dtype));
  if (dtype == SHALE_I64 && fabs(value.real) >= 0x1p53)
    return table_refuse(rows, rows->form.width - 1,
                        "is too large to be read exactly from Matrix Market; use .npy or CSV");
  return SHALE_OK;
}

static shale_status read_entries(const source *source, int64_t first, int64_t count, shale_dtype dtype, bool finite,
                                 source_entry *to, int64_t *found) {
  symmetry symmetry = ((const market *)source->state)->symmetry;
  *found = 0;
  for (int64_t i = 0; i < count; i++) {
    source_entry entry = {0};
    TRY(read_entry(source, first + i, dtype, finite, &entry));
    to[(*found)++] = entry;
    if (symmetry != GENERAL && entry.row != entry.column)
      to[(*found)++] = (source_entry){entry.column, entry.row, symmetry == SKEW ? -entry.value : entry.value};
  }
  return SHALE_OK;
}

shale_status source_read_entries(source *source, int64_t first, int64_t count, bool finite, source_entry *to,
                                 int64_t *found) {
  if (source->format != &market_format) return REFUSE("%s: expected a Matrix Market file", source->name);
  return read_entries(source, first, count, SHALE_F64, finite, to, found);
}

static shale_status read_entry_values(source *values, const tile *t) {
  for (int64_t i = 0; i < t->rows; i++) {
    source_entry entry;
    TRY(read_entry(values->state, t->first_row + i, t->dtype, t->chosen.finite, &entry));
    element_convert(element_of(SHALE_F64), &entry.value, 1, t->dtype, false, tile_at(t, i, 0), 1);
  }
  return SHALE_OK;
}

source *source_of_entry_values(source *source) {
  static const format values_format = {.name = "Matrix Market", .read = read_entry_values};
  return source_derive(source, &values_format, source->entries, 1, source);
}

static shale_status read_matrix(source *source, int64_t first_row, const selection *chosen, const matrix *to,
                                bool transposed) {
  return entries_assemble(source, read_entries, first_row, chosen, to, transposed);
}

static shale_status write_header(const sink_options *options, const char *suffix, buffer *to) {
  buffer_print(to, "%%%%MatrixMarket matrix array %s general\n%" PRId64 " %" PRId64 "\n",
               dtype_is_real(options->dtype) ? "real" : "integer", options->shape[0],
               shape_count(options->axes - 1, options->shape + 1));
  return to->pool->status;
}

/* One value a line is a table of one column. */
static shale_status write_text(const sink_options *options, const char *suffix, const slab *values, buffer *to) {
  slab column = {.values = block_reshape(values->values, 1, block_entries(values->values))};
  return table_write_rows(&(sink_options){0}, suffix, &column, to);
}

const format market_format = {
    "Matrix Market",      .open = open_market,    .index = index_market,        .read_matrix = read_matrix,
    .suffixes = {".mtx"}, .writes_columns = true, .write_header = write_header, .write_text = write_text};

/* The first rows of a text table, from which its separator and decimal mark are told. */
#include "io/text/sample.h"

#include <string.h>
#include <strings.h>

enum { SAMPLE_BYTES = 1 << 17, SAMPLE_LEAST_ROWS = 6 };

/* Of those that serve equally well, the first is taken. */
static const char separators[] = {'\t', ';', '|', ',', SEPARATOR_BLANKS};

cell_kind cell_classify(const cell *cell, number *value) {
  static const char *const missing[] = {"NA", "N/A", "#N/A", "<NA>", "null", "None", "?", "-", "--", "."};
  size_t length = (size_t)(cell->end - cell->begin);
  if (length == 0) return CELL_EMPTY;
  if (number_parse(cell->begin, cell->end, 0, value)) return CELL_NUMBER;
  for (int i = 0; i < COUNT(missing); i++)
    if (length == strlen(missing[i]) && strncasecmp(cell->begin, missing[i], length) == 0) return CELL_MISSING;
  return *cell->begin == '#' && (cell->end[-1] == '!' || cell->end[-1] == '?') ? CELL_MISSING : CELL_WORD;
}

line_shape line_measure(const text_line *line, char separator) {
  line_shape shape = {0};
  cell c;
  number value;
  for (cell_cursor cursor = cells_of(line, separator); cells_next(&cursor, &c);) {
    cell_kind kind = cell_classify(&c, &value);
    shape.kinds[kind]++;
    shape.cells++;
    if (shape.filled == 0) shape.first = kind;
    if (kind != CELL_EMPTY) shape.filled = shape.cells;
    shape.leading += shape.filled == 0;
    for (const char *at = c.begin; kind == CELL_NUMBER && at < c.end; at++) shape.digits += *at != ',' && *at != '.';
  }
  return shape;
}

bool line_is_numbers(const text_line *line) {
  for (int i = 0; i < COUNT(separators); i++) {
    line_shape shape = line_measure(line, separators[i]);
    if (shape.kinds[CELL_NUMBER] > 0 && shape.kinds[CELL_WORD] == 0) return true;
  }
  return false;
}

static shale_status keep_line(pool *pool, const char *begin, const text_line *line, text_line *kept) {
  *kept = *line;
  kept->begin = pool_copy(pool, begin, line->end - begin, 1);
  if (!kept->begin) return SHALE_ERROR_MEMORY;
  kept->end = kept->begin + (line->end - begin);
  return SHALE_OK;
}

static shale_status copy_rows(table_sample *sample, pool *pool, line_reader *lines) {
  for (int64_t bytes = 0; sample->count < (bytes < SAMPLE_BYTES ? SAMPLE_ROWS : SAMPLE_LEAST_ROWS);) {
    text_line line;
    TRY(lines_next(lines, &line));
    if (!line.begin) break;
    if (sample->count == 0 && line_comment(&line)) {
      pool_drop(pool, (void *)sample->comment.begin);
      TRY(keep_line(pool, line_comment(&line), &line, &sample->comment));
    }
    if (!line_is_row(&line, lines->separator)) continue;
    sample->after[sample->count] = (table_mark){lines->offset, lines->number};
    TRY(keep_line(pool, line.begin, &line, &sample->rows[sample->count++]));
    bytes += line.end - line.begin;
  }
  return SHALE_OK;
}

/* How well a separator serves. */
typedef struct {
  char separator;
  bool splits;    /* the typical row */
  int64_t digits; /* in cells that are numbers */
  int64_t words;  /* in the later rows */
} trial;

static trial try_separator(table_sample *sample, char separator) {
  trial result = {sample->separator = separator};
  const line_shape *shapes = sample->shapes;
  for (int i = 0; i < sample->count; i++) {
    sample->shapes[i] = line_measure(&sample->rows[i], separator);
    result.digits += shapes[i].digits;
    if (i >= sample_later(sample)) result.words += shapes[i].kinds[CELL_WORD];
  }
  /* The typical row has the commonest width; rows with numbers count for more than titles do. */
  int most = 0;
  for (int i = 0; i < sample->count; i++) {
    int votes = 0;
    for (int k = 0; k < sample->count; k++)
      if (shapes[k].filled == shapes[i].filled) votes += shapes[k].digits > 0 ? 8 : k >= sample_later(sample) ? 3 : 1;
    if (votes <= most) continue;
    most = votes;
    sample->width = shapes[i].filled;
    result.splits = shapes[i].cells > 1;
  }
  return result;
}

static bool has_quotes(const table_sample *sample) {
  for (int i = sample_later(sample); i < sample->count; i++)
    if (memchr(sample->rows[i].begin, '"', (size_t)(sample->rows[i].end - sample->rows[i].begin))) return true;
  return false;
}

/* The separator that leaves the most digits in numbers. Text holds blanks, so those win only by leaving fewer words. */
static char choose_separator(table_sample *sample, char decimal) {
  trial best = {SEPARATOR_NONE, .digits = -1, .words = INT64_MAX};
  for (int i = 0; i < COUNT(separators); i++) {
    if (separators[i] == decimal && !has_quotes(sample)) continue;
    trial next = try_separator(sample, separators[i]);
    bool blanks = next.separator == SEPARATOR_BLANKS;
    if (next.splits && (blanks ? next.digits > 0 && next.words < best.words : next.digits > best.digits)) best = next;
  }
  return best.separator;
}

shale_status sample_take(table_sample *sample, pool *pool, table *table) {
  const source_options *given = &table->source->options;
  table->lines.separator = given->separator;
  TRY(copy_rows(sample, pool, &table->lines));
  if (!given->separator) table->lines.separator = choose_separator(sample, given->decimal);
  try_separator(sample, table->lines.separator);
  return SHALE_OK;
}

/* Whether a column has both 1.234 and plain integers, as it would if the mark grouped thousands. */
static bool suggests_thousands(const table_sample *sample, int first) {
  cell c, below;
  number a, b;
  for (int i = first; i + 1 < sample->count; i++) {
    cell_cursor upper = cells_of(&sample->rows[i], sample->separator);
    cell_cursor lower = cells_of(&sample->rows[i + 1], sample->separator);
    while (cells_next(&upper, &c) && cells_next(&lower, &below))
      if (cell_classify(&c, &a) == CELL_NUMBER && cell_classify(&below, &b) == CELL_NUMBER &&
          a.ambiguous != b.ambiguous)
        return true;
  }
  return false;
}

char sample_decimal(const table_sample *sample, int first) {
  /* Semicolons go with decimal commas, and other separators with points. */
  char usual = sample->separator == ';' ? ',' : '.';
  int64_t points = 0, commas = 0, doubtful = 0;
  cell c;
  number value;
  for (int i = first; i < sample->count; i++)
    for (cell_cursor cursor = cells_of(&sample->rows[i], sample->separator); cells_next(&cursor, &c);) {
      if (cell_classify(&c, &value) != CELL_NUMBER) continue;
      points += !value.ambiguous && value.mark == '.';
      commas += !value.ambiguous && value.mark == ',';
      doubtful += value.ambiguous && value.mark == usual;
    }
  if (points + commas > 0) return commas > points ? ',' : '.';
  return (char)(doubtful > 0 && !suggests_thousands(sample, first) ? usual : 0);
}

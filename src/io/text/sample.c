/* The first rows of a text table, from which its separator and decimal mark are told. */
#include "io/text/sample.h"

#include <string.h>

enum { SAMPLE_BYTES = 1 << 17, SAMPLE_LEAST_ROWS = 6 };

/* Of those that serve equally well, the first is taken. */
static const char separators[] = {'\t', ';', '|', ',', SEPARATOR_BLANKS};

line_shape cells_measure(cell_cursor cursor) {
  line_shape shape = {0};
  cell c;
  number value;
  while (cells_next(&cursor, &c)) {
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

static shale_status copy_rows(table_sample *sample, pool *pool, table *table, int64_t marks_from) {
  line_reader *lines = &table->lines;
  for (int64_t bytes = 0; sample->count < (bytes < SAMPLE_BYTES ? SAMPLE_ROWS : SAMPLE_LEAST_ROWS);) {
    text_line line;
    TRY(lines_next(lines, &line));
    if (!line.begin) break;
    const char *comment = line_comment(&line);
    if (!role_is_row(line_judge(&table->form, &line)) || (comment && line.offset < marks_from)) {
      sample->has_marks |= line_mark_adjoins(&line, '\t');
      if (sample->count > 0 || !comment) continue;
      pool_drop(pool, (void *)sample->comment.begin);
      TRY(keep_line(pool, comment, &line, &sample->comment));
      continue;
    }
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
    sample->shapes[i] = cells_measure(sample_cells(sample, i));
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

/* Whether each parenthesis opens several values, as in "0.1 (1.5 0.25 0.5)"; "(1.5)" may be negative, and "1.5(3)" has
 * an error bar. */
static bool has_vectors(const text_line *line) {
  bool found = false;
  for (const char *at = line->begin; (at = memchr(at, '(', (size_t)(line->end - at))); found = true) {
    if (at > line->begin && !is_blank(at[-1], SEPARATOR_VECTORS)) return false;
    at = skip_blanks(at, line->end, SEPARATOR_VECTORS);
    while (at < line->end && !is_blank(*at, SEPARATOR_VECTORS)) at++;
    const char *next = skip_blanks(at, line->end, SEPARATOR_BLANKS);
    if (next == line->end || *next == ')') return false;
  }
  return found;
}

/* Under a header that gives a vector one name, it stays one cell. */
static bool holds_vectors(table_sample *sample) {
  if (sample->count == 0 || !has_vectors(&sample->rows[sample_later(sample)])) return false;
  if (try_separator(sample, SEPARATOR_VECTORS).words > 0) return false;
  for (int i = 0; i < sample->count; i++)
    if (sample->shapes[i].kinds[CELL_WORD] > 0 && sample->shapes[i].cells != sample->width) return false;
  return true;
}

/* Between blanks, "#word" starts a comment, unless such words make the rows as wide as the widest. */
static void admit_marked_words(table_sample *sample) {
  int64_t widest = 0;
  for (int i = 0; i < sample->count; i++) widest = MAX(widest, sample->shapes[i].cells);
  for (int i = sample_later(sample); i < sample->count; i++)
    if (cells_measure(cells_of_row(&sample->rows[i], sample->separator, widest)).cells != widest) return;
  sample->due = widest;
  try_separator(sample, sample->separator);
}

shale_status sample_take(table_sample *sample, pool *pool, table *table, int64_t marks_from) {
  const source_options *given = &table->source->options;
  char separator = table->lines.separator = given->separator;
  sample->due = 1;
  TRY(copy_rows(sample, pool, table, marks_from));
  if ((!separator || separator == SEPARATOR_BLANKS) && holds_vectors(sample)) separator = SEPARATOR_VECTORS;
  if (!separator) separator = choose_separator(sample, given->decimal);
  try_separator(sample, table->lines.separator = separator);
  if (separator == SEPARATOR_BLANKS) admit_marked_words(sample);
  return SHALE_OK;
}

/* Whether a column has both 1.234 and plain integers, as it would if the mark grouped thousands. */
static bool suggests_thousands(const table_sample *sample, int first) {
  cell c, below;
  number a, b;
  for (int i = first; i + 1 < sample->count; i++) {
    cell_cursor upper = sample_cells(sample, i), lower = sample_cells(sample, i + 1);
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
    for (cell_cursor cursor = sample_cells(sample, i); cells_next(&cursor, &c);) {
      if (cell_classify(&c, &value) != CELL_NUMBER) continue;
      points += !value.ambiguous && value.mark == '.';
      commas += !value.ambiguous && value.mark == ',';
      doubtful += value.ambiguous && value.mark == usual;
    }
  if (points + commas > 0) return commas > points ? ',' : '.';
  return (char)(doubtful > 0 && !suggests_thousands(sample, first) ? usual : 0);
}

/* Tells a table's titles, header and index from its rows. A line that may be data is never passed over in silence. */
#include "io/text/detect.h"

#include "io/text/tecplot.h"

#include <string.h>
#include <strings.h>

cell cell_at(const detection *d, int row, int64_t column) {
  cell_cursor cursor = cells_at(d, row);
  cell c = {"", NULL};
  for (int64_t j = 0; j <= column; j++)
    if (!cells_next(&cursor, &c)) return (cell){cursor.end, cursor.end};
  return c;
}

static bool adjoins(const detection *d, int row) { return d->sample.after[row - 1].line == d->sample.rows[row].number; }

static shale_status find_numeric_columns(detection *d, pool *pool) {
  int64_t width = d->sample.width;
  int *balance = POOL_NEW(pool, int, width);
  d->numeric = POOL_NEW(pool, bool, width + 1);
  if (!balance || !d->numeric) return SHALE_ERROR_MEMORY;
  cell c;
  number value;
  for (int i = sample_later(&d->sample); i < d->sample.count; i++) {
    cell_cursor cursor = cells_at(d, i);
    for (int64_t j = 0; j < width && cells_next(&cursor, &c); j++) {
      cell_kind kind = cell_classify(&c, &value);
      /* Numbers outweigh words, so that a mistake in a short table does not turn its column into text. */
      balance[j] += 3 * (kind == CELL_NUMBER) - 2 * (kind == CELL_WORD);
    }
  }
  for (int64_t j = 0; j < width; j++) d->numeric_count += d->numeric[j] = balance[j] > 0;
  return SHALE_OK;
}

int64_t count_in_numeric(const detection *d, int row, cell_kind kind) {
  cell_cursor cursor = cells_at(d, row);
  cell c;
  number value;
  int64_t count = 0;
  for (int64_t j = 0; j < d->sample.width && cells_next(&cursor, &c); j++)
    count += d->numeric[j] && cell_classify(&c, &value) == kind;
  return count;
}

bool recurs(const detection *d, int row) {
  cell word = cell_at(d, row, d->sample.width - 1);
  for (int i = row + 1; i < d->sample.count; i++) {
    cell other = cell_at(d, i, d->sample.width - 1);
    if (other.end - other.begin == word.end - word.begin &&
        strncasecmp(other.begin, word.begin, (size_t)(word.end - word.begin)) == 0)
      return true;
  }
  return false;
}

/* pandas calls columns without names 0, 1, 2... */
typedef struct {
  int64_t count;       /* of those, if the row has only them and then words */
  bool over_fractions; /* each has a number with a decimal mark below it */
} numbering;

static numbering find_numbering(const detection *d, int row) {
  numbering found = {0, row + 1 < d->sample.count};
  cell_cursor cursor = cells_at(d, row), next_row = cells_at(d, MIN(row + 1, d->sample.count - 1));
  cell c, below;
  number value;
  for (int64_t j = 0; cells_next(&cursor, &c); j++) {
    bool fraction = cells_next(&next_row, &below) && cell_classify(&below, &value) == CELL_NUMBER && value.mark;
    if (cell_classify(&c, &value) != CELL_NUMBER) continue;
    if (value.mark || *c.begin > '9' || value.real != (double)found.count ||
        j != d->sample.shapes[row].leading + found.count)
      return (numbering){0};
    found.count++;
    found.over_fractions &= fraction;
  }
  return found;
}

/* A row may lack values. But a word where rows start with a number marks a note, such as "Samples,100". */
static bool is_data(const detection *d, int row) {
  const line_shape *shape = &d->sample.shapes[row];
  if (shape->cells < d->sample.width) return false;
  if (shape->first == CELL_WORD && d->numeric[MIN(shape->leading, d->sample.width)]) return false;
  return d->header >= 0 || shape->kinds[CELL_MISSING] > 0 ||
         2 * count_in_numeric(d, row, CELL_NUMBER) >= d->numeric_count;
}

/* Whether the cell under a row's last leading gap can start an index: a word, or 0, or an integer before fractions. */
static bool heads_index(const detection *d, int row, numbering numbered) {
  cell below = cell_at(d, MIN(row + 1, d->sample.count - 1), d->sample.shapes[row].leading - 1);
  number value;
  if (numbered.count > 2 || cell_classify(&below, &value) != CELL_NUMBER) return true;
  return !value.mark && (value.real == 0 || numbered.over_fractions);
}

/* R's write.table quotes its names, and has none for the row labels. */
static bool omits_index(const detection *d, int row) {
  return row + 1 < d->sample.count && d->sample.shapes[row].cells + 1 == d->sample.width && cell_at(d, row, 0).quoted &&
         cell_at(d, row + 1, 0).quoted && (d->sample.width == 2 || !cell_at(d, row + 1, 1).quoted || !d->numeric[1]);
}

static bool has_header_width(const detection *d, int row) {
  const line_shape *shape = &d->sample.shapes[row];
  bool names_empty_columns =
      row + 1 < d->sample.count && shape->filled > d->sample.width && shape->filled <= shape[1].cells;
  return shape->filled == d->sample.width || names_empty_columns || omits_index(d, row);
}

/* Such as "1O", "$5" or "about 5", which in a single column nothing else tells from a name. */
static bool is_spoilt_number(const detection *d, int row) {
  cell name = cell_at(d, row, 0);
  size_t length = (size_t)(name.end - name.begin);
  bool digits = length >= 3 && memcmp(name.begin, "\xef\xbc", 2) == 0; /* full-width forms */
  for (size_t i = 0; i < length; i++) digits |= name.begin[i] >= '0' && name.begin[i] <= '9';
  if (!digits) return false;
  bool letter = (*name.begin | 32) >= 'a' && (*name.begin | 32) <= 'z';
  return !letter || line_measure(&(text_line){name.begin, name.end}, SEPARATOR_BLANKS).kinds[CELL_NUMBER] > 0;
}

static bool is_header(const detection *d, int row) {
  if (!has_header_width(d, row)) return false;
  const line_shape *shape = &d->sample.shapes[row];
  bool indexed = shape->leading > d->sample.shapes[d->sample.count - 1].leading;
  int64_t words = count_in_numeric(d, row, CELL_WORD);
  numbering numbered = find_numbering(d, row);
  if (numbered.count > 0 && indexed) return heads_index(d, row, numbered);
  if (numbered.count > 1 && shape->kinds[CELL_WORD] > 0)
    return !recurs(d, row) && (numbered.over_fractions || (words > 0 && numbered.count > 2));
  if (count_in_numeric(d, row, CELL_NUMBER) > 0 || line_is_numbers(&d->sample.rows[row])) return false;
  if (d->sample.width == 1 && is_spoilt_number(d, row)) return false;
  return words > 0 || (indexed && shape->kinds[CELL_WORD] > 0 && !recurs(d, row));
}

static bool is_title(const detection *d, int row) {
  const line_shape *shape = &d->sample.shapes[row];
  bool over_numbers = d->numeric[MIN(shape->leading, d->sample.width)];
  if (shape->first != CELL_WORD || shape->kinds[CELL_MISSING] > 0 || line_is_numbers(&d->sample.rows[row]))
    return false;
  if (shape->kinds[CELL_NUMBER] == 0)
    return shape->filled != d->sample.width && (over_numbers || shape->cells < d->sample.width);
  return over_numbers && shape->filled != d->sample.width && shape->kinds[CELL_WORD] >= shape->kinds[CELL_NUMBER];
}

static int64_t count_words(const detection *d, int row) {
  return line_measure(&d->sample.rows[row], SEPARATOR_BLANKS).filled;
}

/* The header is the last before the data. If others adjoin it, the top one is, and the rest are reported as rows; but
 * in one column, several words above a single one are a title. */
static void find_header_over_numbers(detection *d) {
  for (int i = 0; i < d->sample.count; i++) {
    if (is_header(d, i))
      d->header = i;
    else if (is_data(d, i))
      break;
  }
  for (; d->header > 0 && adjoins(d, d->header) && is_header(d, d->header - 1); d->header--)
    if (d->sample.width == 1 && count_words(d, d->header) == 1 && count_words(d, d->header - 1) > 1) break;
}

static bool names_labels(const detection *d, int row) {
  static const char *const names[] = {"label", "labels", "class", "target", "split", "y"};
  cell last = cell_at(d, row, d->sample.width - 1);
  for (int i = 0; i < COUNT(names); i++)
    if (cell_is(&last, names[i])) return has_header_width(d, row) && !recurs(d, row);
  return false;
}

/* But for a few usual names, only its rarity tells a header from a row of words, so a known row count may overrule the
 * guess. A title may stand above a gap. */
static void find_header_over_words(detection *d) {
  int row = d->first;
  if (row + 1 < d->sample.count && !adjoins(d, row + 1) && names_labels(d, row + 1)) row++;
  if (!has_header_width(d, row) || recurs(d, row) || line_comment(&d->sample.rows[row])) return;
  d->header = row;
  if (names_labels(d, row)) return;
  if (d->sample.shapes[row].leading == 0 && d->sample.shapes[row].filled == d->sample.width) d->guessed = true;
}

/* Refuses a table without a header that has something much like one. */
static shale_status check_headless(const detection *d) {
  const table_sample *s = &d->sample;
  const source *source = d->table->source;
  numbering numbered = find_numbering(d, d->first);
  if (numbered.count > 1 && numbered.over_fractions && s->shapes[d->first].kinds[CELL_WORD] == 0)
    return REFUSE("%s:%" PRId64 ": this line counts 0, 1..., so it may be a header or a row; give 'header: true' or "
                  "'header: false'",
                  source->name, s->rows[d->first].number);
  if (d->first == 0 || !adjoins(d, d->first) || splits_at_blanks(s->separator)) return SHALE_OK;
  int64_t line = s->rows[d->first - 1].number, names = s->shapes[d->first - 1].filled;
  if (names > 1)
    return REFUSE("%s:%" PRId64 ": the header has %" PRId64 " names; expected %" PRId64
                  ", one for each column; if it is a title, give 'skip: %" PRId64 "'",
                  source->name, line, names, s->width, line);
  cell whole = {s->rows[d->first].begin, s->rows[d->first].end};
  number value;
  if (s->separator == ',' && s->width == 2 && !source->options.separator && s->shapes[d->first - 1].cells == 1 &&
      cells_next(&(cell_cursor){whole.begin, whole.end, SEPARATOR_NONE}, &whole) &&
      cell_classify(&whole, &value) == CELL_NUMBER)
    return REFUSE("%s:%" PRId64 ": this may head one column with decimal commas, or be a title over two; give "
                  "'decimal: comma' or 'separator: comma'",
                  source->name, line);
  return SHALE_OK;
}

/* A Tecplot table has had its titles and names. */
static header_choice header_wanted(const table *table) {
  return table->tecplot ? HEADER_ABSENT : table->source->options.header;
}

static bool has_known_names(const detection *d, int row) {
  const vocabulary *known = &d->table->source->options.known_names;
  int64_t found = 0;
  cell c;
  for (cell_cursor cursor = cells_at(d, row); found < known->count && cells_next(&cursor, &c);)
    found += cell_is(&c, known->words[found]);
  return found > 1 && found == known->count;
}

static void find_start(detection *d) {
  header_choice choice = header_wanted(d->table);
  if (choice == HEADER_ABSENT) return;
  while (d->first + 1 < d->sample.count && is_title(d, d->first) && !omits_index(d, d->first)) d->first++;
  if (d->numeric_count > 0) find_header_over_numbers(d);
  if (d->numeric_count == 0 && choice == HEADER_DETECT) find_header_over_words(d);
  d->recognised = d->header < 0 && choice == HEADER_DETECT && has_known_names(d, d->first);
  if (d->header < 0 && (choice == HEADER_PRESENT || d->recognised)) d->header = d->first;
  if (d->header >= 0) d->first = d->header + 1;
}

static void find_columns(const detection *d, table *table) {
  const table_sample *s = &d->sample;
  bool unnamed_index = d->header >= 0 && omits_index(d, d->header);
  table->form.width = d->header >= 0 ? s->shapes[d->header].filled + unnamed_index : s->width;
  table->margin = MAX(table->form.width - 1, 0);
  for (int i = d->header >= 0 ? d->header : d->first; i < s->count; i++)
    table->margin = MIN(table->margin, s->shapes[i].leading);
  if (d->header >= 0 && table->form.width > table->margin + 1) {
    cell name = cell_at(d, d->header, table->margin);
    table->source->has_index = unnamed_index || cell_is_empty(&name) || cell_is(&name, "Unnamed: 0");
  }
  table->lead = table->margin + table->source->has_index;
}

static shale_status copy_names(const table *table, const text_line *line, int64_t skipped, const char ***names) {
  pool *pool = table->source->pool;
  int64_t count = table->form.width - table->lead;
  *names = POOL_NEW(pool, const char *, count);
  char *text = pool_reserve(pool, 2 * (line->end - line->begin) + count, 1);
  if (!*names || !text) return SHALE_ERROR_MEMORY;
  cell_cursor cursor = cells_of_row(line, table->form.separator, table->form.width);
  cell c;
  for (int64_t j = -skipped; j < count; j++) {
    if (!cells_next(&cursor, &c)) c = (cell){line->end, line->end};
    if (j < 0) continue;
    TRY(cell_unquote(&c, text));
    (*names)[j] = text;
    text += strlen(text) + 1;
  }
  return SHALE_OK;
}

static shale_status check_width(const table *table, int64_t width) {
  if (width <= TABLE_COLUMN_LIMIT) return SHALE_OK;
  return REFUSE("%s: a line has %" PRId64 " values; the limit is %d", table->source->name, width, TABLE_COLUMN_LIMIT);
}

/* One word among numbers is enough for ids. With no rows, nothing speaks against them. */
static bool starts_with_words(const detection *d) {
  number unused;
  for (int row = d->first; row < d->sample.count; row++) {
    const cell first = cell_at(d, row, 0);
    if (cell_classify(&first, &unused) == CELL_WORD) return true;
  }
  return d->first == d->sample.count;
}

/* Takes the rows that the table's form admits, and gives the table the form that they show. */
static shale_status take_sample(detection *d, pool *scratch, table *table, marked_rows marked, int64_t marks_from) {
  *d = (detection){.table = table, .header = -1};
  const table_sample *s = &d->sample;
  lines_seek(&table->lines, table->origin.offset, table->origin.line);
  TRY(sample_take(&d->sample, scratch, table, marks_from));
  TRY(check_width(table, s->width));
  TRY(find_numeric_columns(d, scratch));
  if (s->count > 0) find_start(d);
  d->named = starts_with_words(d);
  table->form = (row_form){.separator = s->separator,
                           .width = s->width,
                           .numeric = d->numeric_count > 0 ? d->numeric : NULL,
                           .named = d->named,
                           .marked = marked,
                           .zoned = table->tecplot};
  return SHALE_OK;
}

/* Whether "#2,5,6" is a row depends on what the others look like, so those are sampled first. If they are only a
 * header, the second sample may take in comments, and it needs a third to leave them out. */
static shale_status settle_sample(detection *d, pool *scratch, table *table, marked_rows marked) {
  const source_options *given = &table->source->options;
  const row_form unmarked = {.separator = given->separator};
  table->form = unmarked;
  TRY(take_sample(d, scratch, table, marked, 0));
  if (!d->named || marked == MARKED_NONE || (marked == MARKED_WITHOUT_BLANK && !d->sample.has_marks)) return SHALE_OK;

  const bool all_marked = d->sample.count == 0;
  if (all_marked) table->form = (row_form){.separator = SEPARATOR_NONE, .width = 1, .named = true, .marked = marked};
  for (int again = 0; again < 2; again++) {
    const int64_t marks_from = d->header >= 0 && !d->guessed ? d->sample.rows[d->header].offset : 0;
    TRY(take_sample(d, scratch, table, marked, marks_from));
  }
  if (!all_marked || d->numeric_count > 0 || given->expected_rows > 0) return SHALE_OK;
  /* Nothing shows that the file is more than comments. */
  table->form = unmarked;
  return take_sample(d, scratch, table, marked, 0);
}

/* Without a header, the comments above the first row are judged as those below it are. */
static void place_rows(const detection *d, table *table) {
  const table_sample *s = &d->sample;
  table->start = d->first > 0 ? s->after[d->first - 1] : table->origin;
  table_mark first = table->start;
  if (d->header < 0) first = (table_mark){.offset = s->rows[d->first].offset, .line = s->rows[d->first].number};
  table->form.first_offset = first.offset;
  table->lines_above = first.line - 1;
  if (d->guessed) table->guess = (table_mark){.offset = s->rows[d->header].offset, .line = s->rows[d->header].number};
}

/* The table may be wider than its sample, by columns that have a name and no values. */
static shale_status keep_numeric_columns(const detection *d, table *table) {
  if (d->numeric_count == 0) return SHALE_OK;
  bool *kept = POOL_NEW(table->source->pool, bool, table->form.width);
  table->form.numeric = kept;
  if (!kept) return SHALE_ERROR_MEMORY;
  memcpy(kept, d->numeric, (size_t)MIN(table->form.width, d->sample.width) * sizeof *kept);
  return SHALE_OK;
}

static shale_status find_names(const detection *d, table *table) {
  const table_sample *s = &d->sample;
  source *source = table->source;
  if (table->tecplot) return tecplot_name_columns(table);
  if (d->header >= 0)
    return copy_names(table, &s->rows[d->header], table->lead - omits_index(d, d->header), &source->names);
  if (!s->comment.begin || line_measure(&s->comment, s->separator).filled != table->form.width) return SHALE_OK;
  return copy_names(table, &s->comment, table->lead, &source->commented_names);
}

static shale_status detect(pool *scratch, table *table, marked_rows marked) {
  source *source = table->source;
  source->names = source->commented_names = NULL;
  source->has_index = false;
  table->guess = (table_mark){0};
  detection *d = POOL_NEW(scratch, detection, 1);
  if (!d) return SHALE_ERROR_MEMORY;
  TRY(settle_sample(d, scratch, table, marked));
  if (d->sample.count == 0) {
    table->start = (table_mark){.offset = table->lines.offset, .line = table->lines.number};
    table->lines_above = table->start.line - 1;
    table->margin = table->lead = 0;
    return SHALE_OK;
  }

  if (d->header < 0 && header_wanted(table) != HEADER_ABSENT) TRY(check_headless(d));
  find_columns(d, table);
  TRY(check_width(table, table->form.width));
  TRY(keep_numeric_columns(d, table));
  place_rows(d, table);
  table->decimal = source->options.decimal;
  if (!table->decimal) table->decimal = sample_decimal(&d->sample, d->first);
  detection_tell_doubts(d);
  return find_names(d, table);
}

shale_status table_detect(table *table, marked_rows marked) {
  pool scratch = {0};
  shale_status status = detect(&scratch, table, marked);
  pool_release(&scratch);
  return status;
}

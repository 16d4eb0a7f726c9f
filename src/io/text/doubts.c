/* Warns where the top of a table could have been meant another way. */
#include "io/text/detect.h"

/* As a row that lost a separator has, or the rows of another table. */
static bool has_only_numbers(const detection *d, int row) {
  if (line_is_numbers(&d->sample.rows[row])) return true;
  cell c;
  for (cell_cursor cursor = cells_at(d, row); cells_next(&cursor, &c);)
    if (!cell_is_empty(&c) && !cell_is_like_number(&c)) return false;
  return true;
}

static void doubt_titles(const detection *d) {
  const source *source = d->table->source;
  const int titles = d->header >= 0 ? d->header : d->first;
  for (int row = 0; row < titles; row++) {
    if (!has_only_numbers(d, row)) continue;
    SOURCE_WARN(source,
                "%s:%" PRId64 ": this line looks like data, but does not fit the table below and is passed over; "
                "correct it, or give 'skip: %" PRId64 "'",
                source->name, d->sample.rows[row].number, d->sample.rows[titles].number - 1);
    return;
  }
}

/* Whether the names over numbers are more like spoilt values: "1.5kg", Fortran's "*****", "np.float64(1.5)", or one
 * word for them all. */
static bool has_odd_names(const detection *d) {
  cell c, previous = {0};
  bool all_spoilt = true, all_same = d->numeric_count > 1;
  cell_cursor cursor = cells_at(d, d->header);
  for (int64_t j = 0; j < d->sample.width && cells_next(&cursor, &c); j++) {
    if (!d->numeric[j]) continue;
    const size_t length = (size_t)(c.end - c.begin);
    all_spoilt &= cell_is_like_number(&c) || (length > 1 && c.begin[0] == '*' && c.end[-1] == '*') ||
                  (length > 3 && memcmp(c.begin, "np.", 3) == 0);
    if (previous.begin)
      all_same &= length == (size_t)(previous.end - previous.begin) && memcmp(c.begin, previous.begin, length) == 0;
    previous = c;
  }
  return all_spoilt || all_same;
}

static void doubt_header(const detection *d) {
  const source *source = d->table->source;
  if (count_in_numeric(d, d->header, CELL_WORD) == 0 || count_in_numeric(d, d->header, CELL_NUMBER) > 0) return;
  if (!has_odd_names(d) && (d->numeric[d->sample.width - 1] || !recurs(d, d->header))) return;
  SOURCE_WARN(source,
              "%s:%" PRId64 ": this line is taken for the header, though it is much like a row; give "
              "'header: true' if that is right, and correct its values if not",
              source->name, d->sample.rows[d->header].number);
}

/* A row's numbers, as far as they tell whether it is a scale such as 2020, 2021, 2022. */
typedef struct {
  int64_t count, fractions, years;
  bool rises_evenly;
} scale;

static scale measure_scale(const detection *d, int row) {
  scale found = {.rises_evenly = true};
  double previous = 0, step = 0;
  cell c;
  number value;
  for (cell_cursor cursor = cells_at(d, row); cells_next(&cursor, &c);) {
    if (cell_classify(&c, &value) != CELL_NUMBER) continue;
    if (found.count == 1) step = value.real - previous;
    if (found.count > 0) found.rises_evenly &= step > 0 && value.real - previous == step;
    previous = value.real;
    found.count++;
    found.fractions += value.mark != 0;
    found.years += value.whole && value.integer >= 1800 && value.integer <= 2200;
  }
  return found;
}

static void doubt_first_row(const detection *d) {
  const source *source = d->table->source;
  if (d->first + 1 >= d->sample.count) return;
  const scale top = measure_scale(d, d->first);
  if (!top.rises_evenly || top.fractions > 0 || top.count < 2) return;
  bool years = top.years == top.count, over_fractions = top.count > 2 && d->sample.count - d->first > 2;
  for (int row = d->first + 1; row < d->sample.count; row++) {
    const scale below = measure_scale(d, row);
    years &= 2 * below.years < below.count;
    over_fractions &= below.fractions == below.count;
  }
  if (!years && !over_fractions) return;
  SOURCE_WARN(source,
              "%s:%" PRId64 ": this line is read as a row, though its numbers rise evenly, as names might; give "
              "'header: true' or 'header: false'",
              source->name, d->sample.rows[d->first].number);
}

static bool first_column_counts_rows(const detection *d) {
  int64_t first = 0;
  for (int row = d->first; row < d->sample.count; row++) {
    const cell c = cell_at(d, row, 0);
    number value;
    if (cell_classify(&c, &value) != CELL_NUMBER || !value.whole || value.mark) return false;
    if (row == d->first) first = value.integer;
    if (first < 0 || first > 1 || value.integer != first + row - d->first) return false;
  }
  return true;
}

/* R without quotes, and pandas when it prints, give the row numbers no name; which is just how a title looks. */
static void doubt_row_numbers(const detection *d) {
  const source *source = d->table->source;
  if (d->first == 0 || d->sample.shapes[d->first - 1].filled + 1 != d->sample.width || !first_column_counts_rows(d))
    return;
  SOURCE_WARN(source,
              "%s:%" PRId64 ": this line is taken for a title, and the row numbers below for a column of values; "
              "give that column a name and leave it out, or give 'skip: %" PRId64 "'",
              source->name, d->sample.rows[d->first - 1].number, d->sample.rows[d->first - 1].number);
}

/* In a file of one column with decimal commas, nothing but its name shows that. */
static void doubt_separator(const detection *d) {
  const source *source = d->table->source;
  if (source->options.separator || d->sample.separator != ',' || !path_has_suffix(source->input->name, ".tsv")) return;
  SOURCE_WARN(source,
              "%s: despite its name, the file is read as separated by commas; give 'separator: comma', or "
              "'decimal: comma' for one column",
              source->name);
}

void detection_tell_doubts(const detection *d) {
  doubt_separator(d);
  doubt_titles(d);
  if (d->table->source->options.header != HEADER_DETECT || d->table->tecplot) return;
  if (d->recognised) {
    SOURCE_WARN(d->table->source,
                "%s:%" PRId64 ": this line is taken for the header, since it repeats the training table's; give "
                "'header: true' or 'header: false'",
                d->table->source->name, d->sample.rows[d->header].number);
  } else if (d->header >= 0) {
    doubt_header(d);
  } else {
    doubt_first_row(d);
    doubt_row_numbers(d);
  }
}

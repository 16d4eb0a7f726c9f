/* The one rule on which lines are rows: a line is passed over only when it cannot be data. */
#include "io/text/rule.h"

#include "io/text/tecplot.h"

/* How a line's cells suit the columns. */
typedef struct {
  bool full;                /* it has one for each */
  int64_t numbers, misfits; /* numbers, and words, in the columns of numbers */
} fit;

static fit try_as_row(const row_form *form, const text_line *line) {
  fit found = {0};
  cell_cursor cursor = cells_of_row(line, form->separator, form->width);
  cell c;
  number value;
  for (int64_t j = 0; cells_next(&cursor, &c); j++) {
    if (j >= form->width) {
      if (!cell_is_empty(&c)) found.full = false;
      continue;
    }
    found.full = j + 1 == form->width;
    if (!form->numeric || !form->numeric[j] || (j == 0 && form->named)) continue;
    const cell_kind kind = cell_classify(&c, &value);
    found.numbers += kind == CELL_NUMBER;
    found.misfits += kind == CELL_WORD;
  }
  return found;
}

static line_role judge_marked(const row_form *form, const text_line *line, const char *after_mark) {
  if (form->width == 0) return LINE_NO_DATA;
  const bool among_rows = line->offset >= form->first_offset;
  /* A spreadsheet shows "#####" for a number that is wider than its column. */
  if (among_rows && form->width == 1 && after_mark - line->begin > 2 && *line->begin == '#' &&
      skip_blanks(after_mark, line->end, SEPARATOR_BLANKS) == line->end)
    return LINE_COMMENT_ROW;
  if (form->named && (form->marked == MARKED_ALL || line_mark_adjoins(line, form->separator))) {
    const fit whole = try_as_row(form, line);
    if (whole.full && whole.misfits == 0 && form->marked != MARKED_NONE) return LINE_MARKED_ROW;
    /* It may be a row with a mistake in it. */
    if (whole.full ? among_rows || whole.numbers > 0 : among_rows && whole.numbers > 0) return LINE_COMMENT_ROW;
  }
  const fit rest = try_as_row(form, &(text_line){.begin = after_mark, .end = line->end});
  const bool has_data = form->numeric ? rest.numbers > 0 : among_rows;
  return rest.full && rest.misfits == 0 && has_data ? LINE_COMMENT_ROW : LINE_NO_DATA;
}

static bool is_total(const row_form *form, const text_line *line) {
  static const char *const names[] = {"total", "totals", "total:", "grand total", "sum", "mean", "average"};
  cell_cursor cursor = cells_of(line, form->separator);
  cell first;
  if (!cells_next(&cursor, &first)) return false;
  for (int i = 0; i < COUNT(names); i++)
    if (cell_is(&first, names[i])) return true;
  return false;
}

line_role line_judge(const row_form *form, const text_line *line) {
  if (line->begin < line->end && *line->begin >= '0' && *line->begin <= '9') return LINE_ROW;
  if (line_is_blank(line, form->separator)) {
    const bool among_rows = form->width > 0 && line->offset >= form->first_offset;
    return among_rows && (form->width == 1 || try_as_row(form, line).full) ? LINE_EMPTY_ROW : LINE_NO_DATA;
  }
  const char *after_mark = line_comment(line);
  if (after_mark) return judge_marked(form, line, after_mark);
  if (form->zoned && tecplot_starts_zone(line)) return LINE_ZONE;
  return form->named && form->numeric && is_total(form, line) ? LINE_TOTAL_ROW : LINE_ROW;
}

shale_status lines_next_row(line_reader *reader, const row_form *form, text_line *line) {
  do TRY(lines_next(reader, line));
  while (line->begin && !role_is_row(line_judge(form, line)));
  return SHALE_OK;
}

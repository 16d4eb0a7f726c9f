/* The first rows of a text table, from which its separator and decimal mark are told. All of it is local. */
#ifndef IO_TEXT_SAMPLE_H
#define IO_TEXT_SAMPLE_H

#include "io/text/table.h"

enum { SAMPLE_ROWS = 256 };

/* A line as one separator splits it. */
typedef struct {
  int64_t cells, filled, leading; /* all; up to the last that is not empty; empty ones at the start */
  int64_t kinds[CELL_KINDS], digits;
  cell_kind first; /* of the first that is not empty */
} line_shape;

line_shape cells_measure(cell_cursor cursor);

static inline line_shape line_measure(const text_line *line, char separator) {
  return cells_measure(cells_of(line, separator));
}

/* Whether some separator splits the line into nothing but numbers. */
bool line_is_numbers(const text_line *line);

typedef struct {
  text_line rows[SAMPLE_ROWS];
  table_mark after[SAMPLE_ROWS];
  line_shape shapes[SAMPLE_ROWS];
  int count;
  text_line comment; /* the last before the rows, without its mark */
  bool has_marks;    /* some line that was passed over starts as an id might, as "#2" does */
  char separator;
  int64_t width; /* the commonest */
  int64_t due;   /* see cell_cursor */
} table_sample;

static inline cell_cursor sample_cells(const table_sample *s, int row) {
  return cells_of_row(&s->rows[row], s->separator, s->due);
}

/* Copies the next lines that the table's form takes for rows into `pool`, and settles the separator. Lines with a mark
 * before `marks_from` are comments. */
shale_status sample_take(table_sample *sample, pool *pool, table *table, int64_t marks_from);

/* The mark that most numbers from row `first` on show, or 0 if they leave it in doubt. */
char sample_decimal(const table_sample *sample, int first);

/* Titles and headers come first, so the later half of the rows is the most typical. */
static inline int sample_later(const table_sample *s) { return s->count / 2; }

#endif

/* Rows of cells in text: what CSV, whitespace tables and Matrix Market share. */
#ifndef IO_TEXT_TABLE_H
#define IO_TEXT_TABLE_H

#include "io/format.h"
#include "io/text/rule.h"

enum { TABLE_COLUMN_LIMIT = 1 << 22 };

#define REPEAT_ADVICE "for a repeat count such as 3*0.0, write each value, as a Fortran format does"

/* The start of a line, and how many rows come before it. */
typedef struct {
  int64_t offset, line, row;
} table_mark;

/* The lines of some role: how many, and the first. */
typedef struct {
  int64_t count, line, row;
} line_tally;

typedef struct {
  source *source;
  line_reader lines;
  table_mark origin;   /* of the lines that detection looks at */
  table_mark start;    /* of the lines that may be rows */
  int64_t lines_above; /* the first row, or the line after the header */
  row_form form;
  char decimal;         /* 0 if the first rows do not show it */
  int64_t margin, lead; /* cells at a row's start that are always empty; those and the index */
  table_mark guess;     /* of a header that may be a row of words; else its line is 0 */

  table_mark *marks; /* every few hundred kB, to find a row by */
  int64_t mark_count, rows;
  line_tally tallies[LINE_ROLES];

  const char *first_comment; /* which may say what kind of file it is; or NULL */
  struct tecplot *tecplot;   /* or NULL */

  int64_t row; /* the next one, or -1 */
  text_line line;
  cell *cells; /* of `line` */
  buffer word, spelling;
} table;

/* Makes the source's state a table, at its first line. Local. */
shale_status table_create(source *source, table **result);

/* Reads what tools put above a table, and sets its origin. Local. */
shale_status table_read_preamble(table *table);

/* Finds the separator, the decimal mark, the header and the first row. Local. */
shale_status table_detect(table *table, marked_rows marked);

/* Whether the first line that is more than a comment is a Matrix Market banner. Local. */
shale_status market_find_banner(input *input, bool *found);

/* Counts the rows and marks where they lie, the ranks taking a part of the file each. Collective. */
shale_status table_index(table *table);

/* Makes a row the present one, and checks its width. Rows are fastest in order. Local. */
shale_status table_go_to(table *table, int64_t row);

/* A column of the present row, as a number and as a string that lasts until the next. Local. */
shale_status table_number(table *table, int64_t column, number *result);
shale_status table_word(table *table, int64_t column, const char **word);

/* Stores a column's value in a tile, or refuses it. Local. */
shale_status table_store(const table *table, int64_t column, const number *value, const tile *tile, void *to);

/* Refuses a column of the present row, quoting it before the complaint. */
shale_status table_refuse(const table *table, int64_t column, const char *complaint);

/* The line of a row, or 0 if that cannot be found. Local. */
int64_t table_line_of(table *table, int64_t row);

/* The position of the present row's word in a column. Local. */
shale_status table_look_up(table *table, int64_t column, const vocabulary *words, int64_t *position);

shale_status table_write_header(const sink_options *options, const char *suffix, buffer *to);
shale_status table_write_rows(const sink_options *options, const char *suffix, const slab *rows, buffer *to);

#endif

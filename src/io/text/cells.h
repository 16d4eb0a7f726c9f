/* A line as cells, and what a cell holds. All of it is local. */
#ifndef IO_TEXT_CELLS_H
#define IO_TEXT_CELLS_H

#include "io/text/lines.h"
#include "io/text/number.h"

/* Without its quotes and the blanks around it; inner quotes are still doubled. */
typedef struct {
  const char *begin, *end;
  bool quoted;
} cell;

static inline bool cell_is_empty(const cell *c) { return c->begin == c->end; }

/* In any letter case. */
bool cell_is(const cell *cell, const char *word);

typedef struct {
  const char *at, *end; /* `at` is NULL after the last cell */
  char separator;
  int64_t due; /* cells that the row still lacks; between blanks, "#word" is one of those, and not a comment */
} cell_cursor;

static inline cell_cursor cells_of_row(const text_line *line, char separator, int64_t width) {
  return (cell_cursor){.at = line->begin, .end = line->end, .separator = separator, .due = width};
}

static inline cell_cursor cells_of(const text_line *line, char separator) { return cells_of_row(line, separator, 1); }

/* A Python dictionary, such as NetworkX writes after an edge, is one cell. */
bool cells_next(cell_cursor *cursor, cell *cell);

/* Writes a cell as a UTF-8 string, for which `to` needs twice its bytes and one more. Text that is not UTF-8 is taken
 * for Latin-1. */
shale_status cell_unquote(const cell *cell, char *to);

/* A missing value is a word that stands where a number should, such as NA. */
typedef enum { CELL_EMPTY, CELL_MISSING, CELL_NUMBER, CELL_WORD, CELL_KINDS } cell_kind;

cell_kind cell_classify(const cell *cell, number *value);

/* Fortran's "3*0.0", for three zeros. */
bool cell_is_repeat(const cell *cell);

/* Whether it starts as a number does, like "1.5kg", "<0.01" or "1.0-2.0", and is not a date or a time. */
bool cell_is_like_number(const cell *cell);

#endif

/* The one rule on which lines are rows: a line is passed over only when it cannot be data. All of it is local. */
#ifndef IO_TEXT_RULE_H
#define IO_TEXT_RULE_H

#include "io/text/cells.h"

/* Which lines that start with a comment's mark may be rows. "#2" may be an id, but "# 2" hardly is. */
typedef enum { MARKED_NONE, MARKED_WITHOUT_BLANK, MARKED_ALL } marked_rows;

/* What the rows of a table look like. */
typedef struct {
  char separator;
  int64_t width;       /* in cells, but for empty ones at the end; 0 while that is not known */
  const bool *numeric; /* for each cell: whether it mostly is a number. NULL if none is */
  bool named;          /* rows start with a word, such as an id */
  marked_rows marked;
  int64_t first_offset; /* of the first row, or of the line after the header */
  bool zoned;           /* a Tecplot table */
} row_form;

/* All but the first two leave some doubt, of which the user is told. */
typedef enum {
  LINE_ROW,
  LINE_NO_DATA,     /* blank, or a comment */
  LINE_MARKED_ROW,  /* a whole row, though it starts with a comment's mark */
  LINE_TOTAL_ROW,   /* a row whose name is that of a sum */
  LINE_COMMENT_ROW, /* a comment that is much like a row */
  LINE_EMPTY_ROW,   /* as wide as a row, with nothing in it */
  LINE_ZONE,        /* the start of another Tecplot zone */
  LINE_ROLES
} line_role;

/* It depends on nothing but the line, so any rank can start anywhere in a file. */
line_role line_judge(const row_form *form, const text_line *line);

static inline bool role_is_row(line_role role) {
  return role == LINE_ROW || role == LINE_MARKED_ROW || role == LINE_TOTAL_ROW;
}

shale_status lines_next_row(line_reader *reader, const row_form *form, text_line *line);

#endif

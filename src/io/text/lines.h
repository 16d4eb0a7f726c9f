/* Text as lines, and a line as cells. All of it is local. */
#ifndef IO_LINES_H
#define IO_LINES_H

#include "io/input.h"

enum { LINE_LIMIT = 64 << 20 };

/* Separators that are not simply a character: any run of blanks, none (one column), and one not yet known. */
enum { SEPARATOR_BLANKS = ' ', SEPARATOR_NONE = '\n', SEPARATOR_UNKNOWN = 0 };

/* Without its ending. It goes on past line breaks that lie within quotes. */
typedef struct {
  const char *begin, *end; /* NULL after the last line */
  int64_t offset, number;  /* of its start: in bytes, and in lines from 1 */
} text_line;

typedef struct {
  input *input;
  pool *pool;
  char newline, separator;
  int64_t offset, number; /* of the next line */
  bool spanned;           /* some line went past a line break */

  char *data; /* `held` bytes of the input, from `start` */
  int64_t start, held, capacity;
  bool ended, has_quotes;
} line_reader;

/* At the first line, after any byte-order mark. */
shale_status lines_open(line_reader *reader, pool *pool, input *input);

void lines_seek(line_reader *reader, int64_t offset, int64_t number);

/* A line stays valid until the next is read. The raw form pays no heed to quotes. */
shale_status lines_next(line_reader *reader, text_line *line);
shale_status lines_next_raw(line_reader *reader, text_line *line);

/* A row is a line that is not a comment, and has more than blanks and separators. */
shale_status lines_next_row(line_reader *reader, text_line *line);
bool line_is_row(const text_line *line, char separator);

/* What follows a comment's mark, or NULL if the line is no comment. */
const char *line_comment(const text_line *line);

/* Without its quotes and the blanks around it; inner quotes are still doubled. */
typedef struct {
  const char *begin, *end;
  bool quoted;
} cell;

static inline bool cell_is_empty(const cell *c) { return c->begin == c->end; }

typedef struct {
  const char *at, *end; /* `at` is NULL after the last cell */
  char separator;
} cell_cursor;

static inline cell_cursor cells_of(const text_line *line, char separator) {
  return (cell_cursor){line->begin, line->end, separator};
}

bool cells_next(cell_cursor *cursor, cell *cell);

/* Writes a cell as a UTF-8 string, for which `to` needs twice its bytes and one more. Text that is not UTF-8 is taken
 * for Latin-1. */
shale_status cell_unquote(const cell *cell, char *to);

#endif

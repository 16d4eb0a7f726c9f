/* Text as lines. All of it is local. */
#ifndef IO_TEXT_LINES_H
#define IO_TEXT_LINES_H

#include "io/input.h"

enum { LINE_LIMIT = 64 << 20 };

/* Separators that are not simply a character. */
enum {
  SEPARATOR_BLANKS = ' ',  /* any run of them */
  SEPARATOR_VECTORS = '(', /* the same, with the parentheses of OpenFOAM's vectors as blanks */
  SEPARATOR_NONE = '\n',   /* one column */
  SEPARATOR_UNKNOWN = 0
};

static inline bool splits_at_blanks(char separator) {
  return separator == SEPARATOR_BLANKS || separator == SEPARATOR_VECTORS;
}

static inline bool is_blank(char c, char separator) {
  enum { DOS_END = 0x1a };
  if (c > ')') return false;
  if (c == '(' || c == ')') return separator == SEPARATOR_VECTORS;
  return c == ' ' || c == '\r' || c == '\f' || c == DOS_END || (c == '\t' && separator != '\t');
}

static inline const char *skip_blanks(const char *at, const char *end, char separator) {
  while (at < end && is_blank(*at, separator)) at++;
  return at;
}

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

/* Whether it has nothing but blanks and separators. */
bool line_is_blank(const text_line *line, char separator);

/* What follows the mark (#, %, // or an xvg file's @) that a comment would start with, or NULL if there is none. */
const char *line_comment(const text_line *line);

/* Whether it has such a mark with no blank after it. */
bool line_mark_adjoins(const text_line *line, char separator);

/* The quote that ends the text from `at`, in which "" stands for a quote; or NULL. */
const char *closing_quote(const char *at, const char *end);

#endif

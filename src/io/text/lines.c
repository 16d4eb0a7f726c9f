/* Text as lines, and a line as cells. */
#include "io/text/lines.h"

#include "base/unicode.h"

#include <inttypes.h>
#include <string.h>

enum { FIRST_CAPACITY = 1 << 18, DOS_END = 0x1a };

static bool is_blank(char c, char separator) {
  return c <= ' ' && (c == ' ' || c == '\r' || c == '\f' || c == DOS_END || (c == '\t' && separator != '\t'));
}

static const char *skip_blanks(const char *at, const char *end, char separator) {
  while (at < end && is_blank(*at, separator)) at++;
  return at;
}

static bool separates(char c, char separator) {
  if (separator == SEPARATOR_UNKNOWN) return c == ',' || c == ';' || c == '\t' || c == '|';
  return separator == SEPARATOR_BLANKS ? is_blank(c, separator) : c == separator;
}

/* Keeps the text from the next line on, and reads more after it. */
static shale_status refill(line_reader *self) {
  int64_t kept = self->start + self->held - self->offset, got = 0;
  if (kept >= LINE_LIMIT)
    return REFUSE("%s:%" PRId64 ": the line, or a quote that it opens, runs past the limit of %d MiB",
                  self->input->name, self->number, LINE_LIMIT >> 20);
  if (kept == self->capacity) {
    char *larger = pool_resize(self->pool, self->data, 2 * self->capacity, 1);
    if (!larger) return SHALE_ERROR_MEMORY;
    self->data = larger;
    self->capacity *= 2;
  }
  memmove(self->data, self->data + (self->offset - self->start), (size_t)kept);
  self->start = self->offset;
  self->held = kept;
  TRY(input_read_some(self->input, self->start + kept, self->data + kept, self->capacity - kept, &got));
  self->held += got;
  self->ended = self->held < self->capacity;
  self->has_quotes = memchr(self->data, '"', (size_t)self->held);
  return SHALE_OK;
}

shale_status lines_open(line_reader *reader, pool *pool, input *input) {
  *reader = (line_reader){
      input, pool, '\n', .number = 1, .data = pool_reserve(pool, FIRST_CAPACITY, 1), .capacity = FIRST_CAPACITY};
  if (!reader->data) return SHALE_ERROR_MEMORY;
  TRY(refill(reader));
  while (reader->held - reader->offset >= 3 && memcmp(reader->data + reader->offset, "\xef\xbb\xbf", 3) == 0)
    reader->offset += 3;
  /* Old Macs end lines in CR alone, though a line feed may still turn up in a quoted cell, or at the very end. */
  int64_t returns = 0, feeds = 0;
  for (int64_t i = 0; i + 1 < reader->held; i++) {
    returns += reader->data[i] == '\r' && reader->data[i + 1] != '\n' && reader->data[i + 1] != '\r';
    feeds += reader->data[i] == '\n';
  }
  if (returns > feeds) reader->newline = '\r';
  return SHALE_OK;
}

void lines_seek(line_reader *reader, int64_t offset, int64_t number) {
  reader->offset = offset;
  reader->number = number;
  if (offset >= reader->start && offset <= reader->start + reader->held) return;
  reader->start = offset;
  reader->held = 0;
  reader->ended = false;
}

/* The next line, taken as far as the first line break at least `least` bytes into it. */
static shale_status reach(line_reader *self, int64_t least, text_line *line, bool *last) {
  for (;;) {
    const char *begin = self->data + (self->offset - self->start), *limit = self->data + self->held;
    const char *end = memchr(begin + least, self->newline, (size_t)(limit - begin - least));
    if (end || self->ended) {
      *last = !end;
      *line = (text_line){end || begin < limit ? begin : NULL, end ? end : limit, self->offset, self->number};
      return SHALE_OK;
    }
    least = limit - begin;
    TRY(refill(self));
  }
}

static void pass_line(line_reader *self, text_line *line, bool last, int64_t breaks) {
  if (!line->begin) return;
  self->offset += line->end - line->begin + !last;
  self->number += 1 + breaks;
  if (self->newline == '\r' && line->end > line->begin && line->end[-1] == '\n') line->end--;
}

shale_status lines_next_raw(line_reader *reader, text_line *line) {
  bool last = false;
  TRY(reach(reader, 0, line, &last));
  pass_line(reader, line, last, 0);
  return SHALE_OK;
}

/* The quote that ends the text from `at`, in which "" stands for a quote; or NULL. */
static const char *closing_quote(const char *at, const char *end) {
  while ((at = memchr(at, '"', (size_t)(end - at))) && end - at > 1 && at[1] == '"') at += 2;
  return at;
}

/* Whether text that starts at a cell's start, or just after a quoted one, ends inside quotes. */
static bool leaves_quote_open(const char *at, const char *end, char separator) {
  for (bool starting = true; at < end; at++) {
    if (starting && *at == '"' && !(at = closing_quote(at + 1, end))) return true;
    if (starting && *at == '#' && separator == SEPARATOR_BLANKS) break;
    starting = separates(*at, separator) || (starting && is_blank(*at, separator));
  }
  return false;
}

/* Takes in further lines until no quote is open. A stray quote must not swallow rows, so the one that closes a cell
 * has to stand at the cell's end. */
static shale_status span_lines(line_reader *self, text_line *line, bool *last, int64_t *breaks) {
  self->spanned = true;
  while (!*last) {
    int64_t resume = line->end - line->begin + 1;
    TRY(reach(self, resume, line, last));
    ++*breaks;
    const char *close = closing_quote(line->begin + resume, line->end);
    if (!close) continue;
    const char *next = skip_blanks(close + 1, line->end, self->separator);
    if (next < line->end && next == close + 1 && !separates(*next, self->separator)) break;
    if (!leaves_quote_open(close + 1, line->end, self->separator)) return SHALE_OK;
  }
  return REFUSE("%s:%" PRId64 ": a quote (\") opens here and is not closed; close it or remove it", self->input->name,
                self->number);
}

shale_status lines_next(line_reader *reader, text_line *line) {
  bool last = false;
  int64_t breaks = 0;
  TRY(reach(reader, 0, line, &last));
  if (reader->has_quotes && line->begin && memchr(line->begin, '"', (size_t)(line->end - line->begin)) &&
      !line_comment(line) && leaves_quote_open(line->begin, line->end, reader->separator))
    TRY(span_lines(reader, line, &last, &breaks));
  pass_line(reader, line, last, breaks);
  return SHALE_OK;
}

const char *line_comment(const text_line *line) {
  /* A spreadsheet's error values, and a column named "#", begin rows. */
  static const char *const cells[] = {"#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#,", "#;"};
  const char *at = skip_blanks(line->begin, line->end, SEPARATOR_BLANKS);
  size_t length = (size_t)(line->end - at);
  if (length >= 2 && at[0] == '/' && at[1] == '/') return at + 2;
  if (length == 0 || (*at != '#' && *at != '%')) return NULL;
  for (int i = 0; i < COUNT(cells); i++)
    if (length >= strlen(cells[i]) && memcmp(at, cells[i], strlen(cells[i])) == 0) return NULL;
  return at + 1;
}

bool line_is_row(const text_line *line, char separator) {
  const char *at = line->begin;
  if (at < line->end && *at >= '0' && *at <= '9') return true;
  while (at < line->end && (is_blank(*at, SEPARATOR_BLANKS) || separates(*at, separator))) at++;
  return at < line->end && !line_comment(line);
}

shale_status lines_next_row(line_reader *reader, text_line *line) {
  do TRY(lines_next(reader, line));
  while (line->begin && !line_is_row(line, reader->separator));
  return SHALE_OK;
}

static const char *cell_end(const char *at, const char *end, char separator) {
  if (separator == SEPARATOR_NONE) return end;
  if (separator == SEPARATOR_BLANKS)
    while (at < end && !is_blank(*at, separator)) at++;
  else
    while (at < end && *at != separator) at++;
  return at;
}

/* Spreadsheets and web pages also pad with no-break spaces. */
static void trim(cell *c) {
  for (const char *before = NULL; before != c->begin;) {
    before = c->begin = skip_blanks(c->begin, c->end, SEPARATOR_BLANKS);
    if (c->end - c->begin >= 2 && memcmp(c->begin, "\xc2\xa0", 2) == 0) c->begin += 2;
  }
  for (const char *before = NULL; before != c->end;) {
    before = c->end;
    if (c->end > c->begin && is_blank(c->end[-1], SEPARATOR_BLANKS)) c->end--;
    if (c->end - c->begin >= 2 && memcmp(c->end - 2, "\xc2\xa0", 2) == 0) c->end -= 2;
  }
}

static bool is_visible_ascii(char c) { return c > ' ' && c < 0x7f; }

bool cells_next(cell_cursor *cursor, cell *result) {
  if (!cursor->at) return false;
  char separator = cursor->separator;
  const char *end = cursor->end, *begin = skip_blanks(cursor->at, end, separator);
  if (separator == SEPARATOR_BLANKS && (begin == end || (*begin == '#' && line_comment(&(text_line){begin, end}))))
    return false;
  const char *close = begin < end && *begin == '"' ? closing_quote(begin + 1, end) : NULL;
  const char *stop = cell_end(close ? close : begin, end, separator);
  bool quoted = close && skip_blanks(close + 1, stop, separator) == stop;
  *result = quoted ? (cell){begin + 1, close, true} : (cell){begin, stop, false};
  if (!cell_is_empty(result) && !(is_visible_ascii(*result->begin) && is_visible_ascii(result->end[-1]))) trim(result);
  cursor->at = stop < end ? stop + 1 : NULL;
  return true;
}

shale_status cell_unquote(const cell *cell, char *to) {
  TRY(unicode_copy(cell->begin, cell->end - cell->begin, to));
  if (!cell->quoted) return SHALE_OK;
  for (const char *at = to; *at; at++) {
    *to++ = *at;
    if (at[0] == '"' && at[1] == '"') at++;
  }
  *to = '\0';
  return SHALE_OK;
}

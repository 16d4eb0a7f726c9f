/* Text as lines. */
#include "io/text/lines.h"

#include <inttypes.h>
#include <string.h>

enum { FIRST_CAPACITY = 1 << 18 };

static bool separates(char c, char separator) {
  if (separator == SEPARATOR_UNKNOWN) return c == ',' || c == ';' || c == '\t' || c == '|';
  return splits_at_blanks(separator) ? is_blank(c, separator) : c == separator;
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

const char *closing_quote(const char *at, const char *end) {
  while ((at = memchr(at, '"', (size_t)(end - at))) && end - at > 1 && at[1] == '"') at += 2;
  return at;
}

/* Whether text that starts at a cell's start, or just after a quoted one, ends inside quotes. */
static bool leaves_quote_open(const char *at, const char *end, char separator) {
  for (bool starting = true; at < end; at++) {
    if (starting && *at == '"' && !(at = closing_quote(at + 1, end))) return true;
    if (starting && *at == '#' && splits_at_blanks(separator)) break;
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

static bool starts_with(const char *at, const char *end, const char *start) {
  return (size_t)(end - at) >= strlen(start) && memcmp(at, start, strlen(start)) == 0;
}

const char *line_comment(const text_line *line) {
  /* A spreadsheet's error values, and a column named "#", begin rows. */
  static const char *const cells[] = {"#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#,", "#;"};
  static const char *const grace_commands[] = {"@ ", "@TYPE ", "@type ", "@target ", "@with "};
  const char *mark = skip_blanks(line->begin, line->end, SEPARATOR_BLANKS), *end = line->end;
  if (mark == end) return NULL;
  if (*mark == '@') {
    for (int i = 0; i < COUNT(grace_commands); i++)
      if (starts_with(mark, end, grace_commands[i])) return mark + strlen(grace_commands[i]) - 1;
    return NULL;
  }
  if (*mark != '#' && *mark != '%' && !starts_with(mark, end, "//")) return NULL;
  for (int i = 0; i < COUNT(cells); i++)
    if (starts_with(mark, end, cells[i])) return NULL;
  const char *after = mark;
  while (after < end && *after == *mark) after++;
  return after;
}

bool line_mark_adjoins(const text_line *line, char separator) {
  const char *after = line_comment(line);
  return after && after < line->end && !is_blank(*after, separator);
}

bool line_is_blank(const text_line *line, char separator) {
  const char *at = line->begin;
  while (at < line->end && (is_blank(*at, SEPARATOR_BLANKS) || separates(*at, separator))) at++;
  return at == line->end;
}

/* A line as cells, and what a cell holds. */
#include "io/text/cells.h"

#include "base/unicode.h"

#include <strings.h>

bool cell_is(const cell *cell, const char *word) {
  return (size_t)(cell->end - cell->begin) == strlen(word) && strncasecmp(cell->begin, word, strlen(word)) == 0;
}

static const char *cell_end(const char *at, const char *end, char separator) {
  if (separator == SEPARATOR_NONE) return end;
  if (splits_at_blanks(separator))
    while (at < end && !is_blank(*at, separator)) at++;
  else
    while (at < end && *at != separator) at++;
  return at;
}

/* The brace that closes a Python dictionary; or `begin`, if none starts there. */
static const char *dictionary_end(const char *begin, const char *end) {
  if (end - begin < 2 || begin[0] != '{' || (begin[1] != '\'' && begin[1] != '"')) return begin;
  int64_t depth = 0;
  for (const char *at = begin; at < end; at++) {
    depth += (*at == '{') - (*at == '}');
    if (depth == 0) return at;
  }
  return end;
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

static bool starts_comment(const cell_cursor *cursor, const char *at) {
  const text_line rest = {.begin = at, .end = cursor->end};
  return *at == '#' && line_comment(&rest) && !(cursor->due > 0 && line_mark_adjoins(&rest, cursor->separator));
}

bool cells_next(cell_cursor *cursor, cell *result) {
  if (!cursor->at) return false;
  char separator = cursor->separator;
  const char *end = cursor->end, *begin = skip_blanks(cursor->at, end, separator);
  if (splits_at_blanks(separator) && (begin == end || starts_comment(cursor, begin))) return false;
  const char *close = begin < end && *begin == '"' ? closing_quote(begin + 1, end) : NULL;
  const char *stop = cell_end(close ? close : dictionary_end(begin, end), end, separator);
  bool quoted = close && skip_blanks(close + 1, stop, separator) == stop;
  *result = quoted ? (cell){begin + 1, close, true} : (cell){begin, stop, false};
  if (!cell_is_empty(result) && !(is_visible_ascii(*result->begin) && is_visible_ascii(result->end[-1]))) trim(result);
  cursor->at = stop < end ? stop + 1 : NULL;
  cursor->due--;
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

static bool is_digit(char c) { return c >= '0' && c <= '9'; }

bool cell_is_repeat(const cell *cell) {
  const char *at = cell->begin;
  while (at < cell->end && is_digit(*at)) at++;
  return at > cell->begin && at < cell->end && *at == '*' && number_parse(at + 1, cell->end, 0, &(number){0});
}

/* What a spreadsheet prints for a failed formula, and a C library on Windows for NaN and infinity. */
static bool is_error_value(const cell *c) {
  if (*c->begin == '#') return c->end[-1] == '!' || c->end[-1] == '?';
  const char *text = c->begin + (*c->begin == '-');
  return c->end - text > 4 && (memcmp(text, "1.#", 3) == 0 || strncasecmp(text, "nan(", 4) == 0);
}

cell_kind cell_classify(const cell *cell, number *value) {
  static const char *const missing[] = {"NA", "N/A", "#N/A", "<NA>", "null", "None", "?", "-", "--", ".", "\\N"};
  if (cell_is_empty(cell)) return CELL_EMPTY;
  if (number_parse(cell->begin, cell->end, 0, value)) return CELL_NUMBER;
  for (int i = 0; i < COUNT(missing); i++)
    if (cell_is(cell, missing[i])) return CELL_MISSING;
  return is_error_value(cell) || cell_is_repeat(cell) ? CELL_MISSING : CELL_WORD;
}

static int64_t count_of(const cell *c, char character) {
  int64_t count = 0;
  for (const char *at = c->begin; at < c->end; at++) count += *at == character;
  return count;
}

bool cell_is_like_number(const cell *cell) {
  const char *at = cell->begin;
  while (at < cell->end && *at && strchr("+-.$(<>~*", *at)) at++;
  if (at == cell->end || !is_digit(*at)) return false;
  const int64_t dashes = count_of(cell, '-'), points = count_of(cell, '.');
  const bool date = (dashes == 2 && points == 0) || (points == 2 && dashes == 0) || count_of(cell, '/') == 2;
  return !date && count_of(cell, ':') == 0;
}

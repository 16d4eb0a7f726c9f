/* Tecplot's ASCII files, where they are a table: one zone, with a line for each point. */
#include "io/text/tecplot.h"

#include <stdio.h>

enum { TITLE_LIMIT = 8 }; /* other lines above the header */

typedef struct tecplot {
  buffer names; /* pointers */
  int64_t name_count, names_line;
  bool naming;       /* the list of variables may go on */
  int64_t zone_line; /* or 0 */
  double points;     /* I * J * K, or 0 if the zone does not say */
  phrase obstacle;   /* the first setting under which the values are no table */
  int64_t obstacle_line;
} tecplot;

static bool parts_words(char c) { return is_blank(c, SEPARATOR_BLANKS) || c == ','; }

/* A word, a string in quotes, or "=". */
static bool next_token(const char **at, const char *end, cell *token) {
  const char *begin = *at;
  while (begin < end && parts_words(*begin)) begin++;
  if (begin == end) return false;
  const char *stop = begin + 1;
  if (*begin == '"' || *begin == '\'') {
    for (; stop < end && *stop != *begin; stop++)
      if (*stop == '\\' && stop + 1 < end && stop[1] == *begin) stop++;
    *token = (cell){.begin = begin + 1, .end = stop, .quoted = true};
    *at = stop < end ? stop + 1 : end;
    return true;
  }
  while (*begin != '=' && stop < end && !parts_words(*stop) && *stop != '=') stop++;
  *token = (cell){.begin = begin, .end = stop};
  *at = stop;
  return true;
}

static bool is_keyword(const cell *token, const char *word) { return !token->quoted && cell_is(token, word); }

static bool is_any_keyword(const cell *token, const char *const *words, int count) {
  for (int i = 0; i < count; i++)
    if (is_keyword(token, words[i])) return true;
  return false;
}

/* Moves past an "=", if that comes next. */
static bool take_equals(const char **at, const char *end) {
  const char *next = skip_blanks(*at, end, SEPARATOR_BLANKS);
  if (next == end || *next != '=') return false;
  *at = next + 1;
  return true;
}

bool tecplot_starts_zone(const text_line *line) {
  const char *at = line->begin;
  cell token;
  if (!next_token(&at, line->end, &token) || !is_keyword(&token, "ZONE")) return false;
  return !next_token(&at, line->end, &token) || take_equals(&at, line->end);
}

static bool has_begun(const tecplot *self) { return self->names_line > 0 || self->zone_line > 0; }

static bool starts_with_number(const text_line *line) {
  const char *at = line->begin;
  cell token;
  return at && next_token(&at, line->end, &token) && number_parse(token.begin, token.end, 0, &(number){0});
}

/* Whether a line starts a record, or goes on with settings or with the list of variables. */
static bool belongs_to_header(const tecplot *self, const text_line *line) {
  static const char *const records[] = {"DATASETAUXDATA", "VARAUXDATA", "AUXDATA", "TEXT"};
  const char *at = line->begin;
  cell token;
  if (!next_token(&at, line->end, &token) || starts_with_number(line)) return false;
  if (token.quoted) return self->naming;
  if (take_equals(&at, line->end)) return true;
  if (tecplot_starts_zone(line)) return has_begun(self) || memchr(line->begin, '=', (size_t)(line->end - line->begin));
  return has_begun(self) && is_any_keyword(&token, records, COUNT(records));
}

static shale_status add_name(tecplot *self, const cell *token) {
  char *name = pool_reserve(self->names.pool, 2 * (token->end - token->begin) + 1, 1);
  if (!name) return SHALE_ERROR_MEMORY;
  TRY(cell_unquote(token, name));
  buffer_add(&self->names, (const void *)&name, sizeof name);
  self->name_count++;
  return self->names.pool->status;
}

static void take_zone_setting(tecplot *self, const cell *key, const cell *value, int64_t line) {
  static const char *const extents[] = {"I", "J", "K"}, *const packings[] = {"F", "DATAPACKING"};
  static const char *const of_elements[] = {"E", "ET", "ELEMENTS"};
  number extent;
  if (is_any_keyword(key, extents, COUNT(extents)) && number_parse(value->begin, value->end, 0, &extent))
    self->points = MAX(self->points, 1) * extent.real;
  const bool no_table = (is_any_keyword(key, packings, COUNT(packings)) && !cell_is(value, "POINT")) ||
                        (is_keyword(key, "ZONETYPE") && !cell_is(value, "ORDERED")) ||
                        is_any_keyword(key, of_elements, COUNT(of_elements));
  if (!no_table || self->obstacle_line > 0) return;
  snprintf(self->obstacle.text, sizeof self->obstacle.text, "%.*s=%.*s", (int)(key->end - key->begin), key->begin,
           (int)MIN(value->end - value->begin, 40), value->begin);
  self->obstacle_line = line;
}

static shale_status refuse_second_zone(const source *source, int64_t line) {
  return REFUSE("%s:%" PRId64 ": a second Tecplot zone starts here; save each zone to a file of its own", source->name,
                line);
}

static shale_status take_line(tecplot *self, const source *source, const text_line *line) {
  cell token = {0}, value;
  const char *at = line->begin;
  if (next_token(&at, line->end, &token) && !token.quoted) self->naming = false;
  if (is_keyword(&token, "TEXT")) return SHALE_OK; /* whose F is a font */
  for (at = line->begin; next_token(&at, line->end, &token);) {
    if (!token.quoted && take_equals(&at, line->end)) {
      self->naming = is_keyword(&token, "VARIABLES");
      if (self->naming)
        self->names_line = line->number;
      else if (next_token(&at, line->end, &value) && self->zone_line > 0)
        take_zone_setting(self, &token, &value, line->number);
    } else if (is_keyword(&token, "ZONE") &&
               tecplot_starts_zone(&(text_line){.begin = token.begin, .end = line->end})) {
      if (self->zone_line > 0) return refuse_second_zone(source, line->number);
      self->zone_line = line->number;
      self->naming = false;
    } else if (self->naming) {
      TRY(add_name(self, &token));
    }
  }
  return SHALE_OK;
}

shale_status tecplot_read_header(table *table) {
  source *source = table->source;
  tecplot header = {.names = {source->pool}};
  const row_form any = {.separator = SEPARATOR_BLANKS};
  table_mark end = table->origin;
  text_line line;
  for (int titles = 0;;) {
    TRY(lines_next_raw(&table->lines, &line));
    if (!line.begin) break;
    if (!role_is_row(line_judge(&any, &line))) continue;
    if (belongs_to_header(&header, &line))
      TRY(take_line(&header, source, &line));
    else if (has_begun(&header) || starts_with_number(&line) || ++titles > TITLE_LIMIT)
      break;
    end = (table_mark){.offset = table->lines.offset, .line = table->lines.number};
  }

  /* A note such as "variables = 3" is not enough. */
  if (header.zone_line == 0 && (header.name_count < 2 || !starts_with_number(&line))) return SHALE_OK;
  if (header.obstacle_line > 0)
    return REFUSE("%s:%" PRId64 ": with %s, a Tecplot zone is not a table; save an ordered zone with DATAPACKING=POINT",
                  source->name, header.obstacle_line, header.obstacle.text);
  table->origin = end;
  table->tecplot = pool_copy(source->pool, &header, 1, sizeof header);
  return table->tecplot ? SHALE_OK : SHALE_ERROR_MEMORY;
}

shale_status tecplot_name_columns(table *table) {
  const tecplot *self = table->tecplot;
  const int64_t columns = table->form.width - table->lead;
  if (self->name_count > 0 && self->name_count != columns)
    return REFUSE("%s:%" PRId64 ": there are %" PRId64 " variables, but the lines have %" PRId64
                  " values; expected a line for each point, as with DATAPACKING=POINT",
                  table->source->name, self->names_line, self->name_count, columns);
  table->source->names = (const char **)self->names.data;
  return SHALE_OK;
}

shale_status tecplot_check_rows(const table *table) {
  const tecplot *self = table->tecplot;
  const line_tally *zones = &table->tallies[LINE_ZONE];
  if (zones->count > 0) return refuse_second_zone(table->source, zones->line);
  if (self->points == 0 || self->points == (double)table->rows) return SHALE_OK;
  return REFUSE("%s:%" PRId64 ": the zone has %s points, but the file has %" PRId64
                " rows; expected a line for each point, as with DATAPACKING=POINT",
                table->source->name, self->zone_line, text_from_real(self->points).text, table->rows);
}

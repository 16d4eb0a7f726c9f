/* Text tables: CSV and its kin, and columns set off by blanks. */
#include "io/text/table.h"

#include "io/element.h"
#include "io/text/sample.h"

#include <stdio.h>
#include <string.h>

enum { QUOTED_BYTES = 60 };

static bool recognises(const char *head, int64_t size) {
  for (int64_t i = 0; i < size; i++)
    if ((unsigned char)head[i] < '\t') return false;
  return true;
}

shale_status table_create(source *source, table **result) {
  *result = source->state =
      pool_copy(source->pool, &(table){source, .word = {source->pool}, .spelling = {source->pool}}, 1, sizeof(table));
  source->dtype = SHALE_F64;
  return *result ? lines_open(&(*result)->lines, source->pool, source->input) : SHALE_ERROR_MEMORY;
}

static shale_status open_table(source *source) {
  table *self = NULL;
  TRY(table_create(source, &self));
  TRY(table_detect(self));
  source->table = true;
  source->columns = self->width - self->lead;
  self->cells = POOL_NEW(source->pool, cell, self->width);
  char separator = self->lines.separator, shown[] = {'\'', separator, '\'', 0};
  source->detail = pool_format(source->pool, "separator %s, decimal %s, first row after line %" PRId64 "%s",
                               separator == '\t'               ? "tab"
                               : separator == SEPARATOR_BLANKS ? "space"
                               : separator == SEPARATOR_NONE   ? "none"
                                                               : shown,
                               self->decimal == ',' ? "comma" : "point", self->start.line - 1,
                               source->has_index ? ", an index column left out" : "");
  return self->cells && source->detail ? SHALE_OK : SHALE_ERROR_MEMORY;
}

static shale_status index_table(source *source) {
  table *self = source->state;
  TRY(table_index(self));
  if (self->guess.line > 0 && self->rows + 1 == source->options.expected_rows) {
    self->start = self->guess;
    source->names = NULL;
    TRY(table_index(self));
  }
  return source_set_shape(source, 2, (int64_t[]){self->rows, source->columns});
}

shale_status table_refuse(const table *table, int64_t column, const char *complaint) {
  const source *source = table->source;
  const cell *c = &table->cells[table->lead + column];
  phrase name = {""}, typed = {"the cell"};
  if (source->names && column >= 0) snprintf(name.text, sizeof name.text, " (%.60s)", source->names[column]);
  int64_t length = c->end - c->begin;
  if (length > 0)
    snprintf(typed.text, sizeof typed.text, "'%.*s%s'", (int)MIN(length, QUOTED_BYTES), c->begin,
             length > QUOTED_BYTES ? "..." : "");
  return REFUSE("%s:%" PRId64 ": column %" PRId64 "%s: %s %s", source->name, table->line.number,
                table->lead + column + 1, name.text, typed.text, complaint);
}

static shale_status refuse_empty(const table *self, int64_t column) {
  return table_refuse(self, column, "is empty; fill in the missing value, or remove its row");
}

static shale_status refuse_word(const table *self, int64_t column) {
  if (!self->source->table) return table_refuse(self, column, "is not a number");
  number unused;
  if (cell_classify(&self->cells[self->lead + column], &unused) == CELL_MISSING)
    return table_refuse(self, column, "is not a number; fill in the missing value, or remove its row");
  if (self->row > 1) return table_refuse(self, column, "is not a number; correct it, or leave out the column");
  return table_refuse(
      self, column,
      self->source->names
          ? "is not a number; leave out a text column (in a job, with 'ignore'), or give 'skip: LINES' if "
            "the table starts later"
          : "is not a number; leave out a text column, or give 'header: true' or 'skip: LINES'");
}

shale_status table_number(table *table, int64_t column, number *result) {
  const cell *c = &table->cells[table->lead + column];
  if (!number_parse(c->begin, c->end, table->source->options.decimal, result))
    return cell_is_empty(c) ? refuse_empty(table, column) : refuse_word(table, column);
  if (!result->mark || result->mark == table->decimal) return SHALE_OK;
  /* Where commas separate, points do not group thousands. */
  bool plain = result->mark == '.' && table->lines.separator == ',';
  if (!table->decimal && (plain || !result->ambiguous)) return SHALE_OK;
  if (result->ambiguous)
    return table_refuse(table, column, "may be a fraction or thousands; give 'decimal: point' or 'decimal: comma'");
  return table_refuse(table, column,
                      result->mark == ',' ? "has a decimal comma, where a point is expected; use one mark throughout"
                                          : "has a decimal point, where a comma is expected; use one mark throughout");
}

shale_status table_word(table *table, int64_t column, const char **word) {
  const cell *c = &table->cells[table->lead + column];
  char *room = buffer_room(&table->word, 2 * (c->end - c->begin));
  if (!room) return SHALE_ERROR_MEMORY;
  TRY(cell_unquote(c, room));
  *word = room;
  return *room ? SHALE_OK : refuse_empty(table, column);
}

static shale_status read_cell(table *self, const tile *t, int64_t column, void *to) {
  number value = {.whole = true};
  if (t->chosen.words) {
    TRY(table_look_up(self, column, t->chosen.words, &value.integer));
    value.real = (double)value.integer;
  } else {
    TRY(table_number(self, column, &value));
  }
  return number_store(&value, t->dtype, t->chosen.finite, to) ? SHALE_OK
                                                              : table_refuse(self, column, element_complaint(t->dtype));
}

static shale_status read_table(source *source, const tile *t) {
  for (int64_t i = 0; i < t->rows; i++) {
    TRY(table_go_to(source->state, t->first_row + i));
    for (int64_t j = 0; j < t->count; j++) TRY(read_cell(source->state, t, tile_column(t, j), tile_at(t, i, j)));
  }
  return SHALE_OK;
}

const format table_format = {"text table",
                             recognises,
                             .open = open_table,
                             .index = index_table,
                             .read = read_table,
                             .suffixes = {".csv", ".tsv", ".txt", ".dat"},
                             .write_header = table_write_header,
                             .write_text = table_write_rows};

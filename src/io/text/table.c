/* Text tables: CSV and its kin, and columns set off by blanks. */
#include "io/text/table.h"

#include "io/element.h"
#include "io/text/tecplot.h"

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

static shale_status detect_columns(table *self, marked_rows marked) {
  source *source = self->source;
  TRY(table_detect(self, marked));
  source->columns = self->form.width - self->lead;
  self->cells = POOL_NEW(source->pool, cell, self->form.width);
  return self->cells ? SHALE_OK : SHALE_ERROR_MEMORY;
}

static shale_status open_table(source *source) {
  table *self = NULL;
  TRY(table_create(source, &self));
  source->table = true;
  TRY(table_read_preamble(self));
  return detect_columns(self, MARKED_WITHOUT_BLANK);
}

/* The first of a column of words is a row after all, if the count of rows is one short without it. */
static shale_status count_rows(table *self, bool *overruled) {
  TRY(table_index(self));
  *overruled = self->guess.line > 0 && self->rows + 1 == self->source->options.expected_rows;
  if (!*overruled) return SHALE_OK;
  self->start = self->guess;
  self->lines_above = self->guess.line - 1;
  self->source->names = NULL;
  return table_index(self);
}

/* Where any word makes a row, only the expected count tells "#word" from a comment. If no reading meets it, the usual
 * one is left for the caller to refuse. */
static shale_status meet_expected_rows(table *self, bool *overruled) {
  static const marked_rows readings[] = {MARKED_NONE, MARKED_ALL, MARKED_WITHOUT_BLANK};
  source *source = self->source;
  if (!source->options.expected_rows || self->form.numeric) return SHALE_OK;
  for (int i = 0; i < COUNT(readings) && self->rows != source->options.expected_rows; i++) {
    shale_status status = detect_columns(self, readings[i]);
    TRY(comm_agree(&source->context->comm, status == SHALE_OK ? source_index_names(source) : status));
    TRY(count_rows(self, overruled));
  }
  return SHALE_OK;
}

static phrase others_phrase(const line_tally *tally) {
  phrase result = {""};
  if (tally->count > 1) snprintf(result.text, sizeof result.text, " (as do %" PRId64 " more)", tally->count - 1);
  return result;
}

static void tell_of_lines(const table *self) {
  const source *source = self->source;
  const line_tally *marked = &self->tallies[LINE_MARKED_ROW], *comments = &self->tallies[LINE_COMMENT_ROW];
  const line_tally *empty = &self->tallies[LINE_EMPTY_ROW], *totals = &self->tallies[LINE_TOTAL_ROW];
  if (marked->count > 0)
    SOURCE_WARN(source,
                "%s:%" PRId64 ": this line starts like a comment%s, but is a whole row and is read as one; quote its "
                "first cell if that is right, and delete it if not",
                source->name, marked->line, others_phrase(marked).text);
  if (comments->count > 0)
    SOURCE_WARN(source,
                "%s:%" PRId64 ": this line looks like a row%s, but is passed over as a comment; if it is data, quote "
                "its first cell or remove the mark",
                source->name, comments->line, others_phrase(comments).text);
  if (empty->count > 0 && empty->row < self->rows)
    SOURCE_WARN(source, "%s:%" PRId64 ": an empty row is passed over; if its values are missing, later rows move up",
                source->name, empty->line);
  if (totals->count > 0 && totals->row + totals->count == self->rows && totals->row > 1)
    SOURCE_WARN(source, "%s:%" PRId64 ": this line is read as a row; if it sums up those above, delete it",
                source->name, totals->line);
}

static shale_status describe_dialect(const table *self) {
  source *source = self->source;
  const char separator = self->lines.separator, quoted[] = {'\'', separator, '\'', 0}, *shown = quoted;
  if (separator == '\t') shown = "tab";
  if (separator == SEPARATOR_BLANKS) shown = "space";
  if (separator == SEPARATOR_VECTORS) shown = "space, with vectors in parentheses";
  if (separator == SEPARATOR_NONE) shown = "none";
  source->detail =
      pool_format(source->pool, "%sseparator %s, decimal %s, first row after line %" PRId64 "%s",
                  self->tecplot ? "one Tecplot zone, " : "", shown, self->decimal == ',' ? "comma" : "point",
                  self->lines_above, source->has_index ? ", an index column left out" : "");
  shale_status status = source->detail ? SHALE_OK : SHALE_ERROR_MEMORY;
  return source->context ? comm_agree(&source->context->comm, status) : status;
}

static shale_status index_table(source *source) {
  table *self = source->state;
  bool overruled = false;
  TRY(count_rows(self, &overruled));
  TRY(meet_expected_rows(self, &overruled));
  if (self->tecplot) TRY(tecplot_check_rows(self));
  if (overruled)
    SOURCE_WARN(source,
                "%s:%" PRId64 ": this line looks like a header, but is read as a row since %" PRId64
                " are expected; give 'header: false' if that is right, and add the missing row if not",
                source->name, self->guess.line, self->rows);
  /* The expected count leaves no doubt about the lines, unless the header was a guess too. */
  if (self->rows != source->options.expected_rows || self->guess.line > 0 || self->rows == 0) tell_of_lines(self);
  TRY(describe_dialect(self));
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
  if (cell_is_repeat(&self->cells[self->lead + column]))
    return table_refuse(self, column, "is not a number; " REPEAT_ADVICE);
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

shale_status table_store(const table *table, int64_t column, const number *value, const tile *tile, void *to) {
  if (number_store(value, tile->dtype, tile->chosen.finite, to)) return SHALE_OK;
  return table_refuse(table, column, element_complaint(tile->dtype));
}

static shale_status read_cell(table *self, const tile *t, int64_t column, void *to) {
  number value = {.whole = true};
  if (t->chosen.words) {
    TRY(table_look_up(self, column, t->chosen.words, &value.integer));
    value.real = (double)value.integer;
  } else {
    TRY(table_number(self, column, &value));
  }
  return table_store(self, column, &value, t, to);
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

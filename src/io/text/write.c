/* Spells rows as a text table, perhaps after an id and a class name. */
#include "io/element.h"
#include "io/text/table.h"

#include <math.h>
#include <string.h>

static char separator_for(const char *suffix) {
  return strcmp(suffix, ".csv") == 0 ? ',' : strcmp(suffix, ".tsv") == 0 ? '\t' : ' ';
}

/* Whether a spreadsheet would run the word. A number or a lone sign it only shows. */
static bool is_formula(const char *word) {
  word += strspn(word, " \t\r\n");
  if (!*word || !strchr("=+-@", *word) || !word[1]) return false;
  return !number_parse(word, word + strlen(word), 0, &(number){0});
}

/* A reader may split at a comma or a semicolon whatever the separator, and start a formula there. */
static bool needs_quotes(const char *word, char separator) {
  return !*word || strchr("#%/{", *word) || line_comment(&(text_line){.begin = word, .end = word + strlen(word)}) ||
         strchr(word, separator) || strpbrk(word, ",;\"\t\r\n");
}

static void put_word(const sink_options *options, buffer *to, const char *word, char separator) {
  const bool guarded = options->guarded && is_formula(word), quoted = needs_quotes(word, separator);
  if (guarded) ++*options->guarded;
  buffer_add(to, "\"", quoted);
  buffer_add(to, "'", guarded);
  for (const char *quote; (quote = strchr(word, '"')); word = quote + 1) {
    buffer_add(to, word, quote + 1 - word);
    buffer_add(to, "\"", 1);
  }
  buffer_add(to, word, (int64_t)strlen(word));
  buffer_add(to, "\"", quoted);
  buffer_add(to, &separator, 1);
}

/* Every cell is followed by a separator, and a line's last becomes its end. */
static shale_status end_line(buffer *to) {
  TRY(to->pool->status);
  if (to->size > 0) to->data[to->size - 1] = '\n';
  return SHALE_OK;
}

shale_status table_write_header(const sink_options *options, const char *suffix, buffer *to) {
  if (!options->names && !options->ids && !options->classes) return SHALE_OK;
  char separator = separator_for(suffix);
  const source *ids = options->ids;
  if (ids)
    put_word(options, to, ids->names && options->id_column >= 0 ? ids->names[options->id_column] : "id", separator);
  if (options->classes) put_word(options, to, "class", separator);
  for (int64_t j = 0; j < shape_count(options->axes - 1, options->shape + 1); j++) {
    if (options->names) put_word(options, to, options->names[j], separator);
    if (!options->names) buffer_print(to, "output_%" PRId64 "%c", j, separator);
  }
  return end_line(to);
}

static shale_status put_id(const sink_options *options, int64_t row, char separator, buffer *to) {
  TRY(source_check_range(options->ids, row, 1, &(selection){&options->id_column, 1}));
  const char *id = NULL;
  TRY(table_go_to(options->ids->state, row));
  TRY(table_word(options->ids->state, options->id_column, &id));
  put_word(options, to, id, separator);
  return SHALE_OK;
}

static const char *class_of(const sink_options *options, block row) {
  const vocabulary *classes = options->classes;
  int64_t best = 0;
  double largest = 0;
  for (int64_t j = 0; j < row.rows; j++) {
    double value = 0;
    element_convert(element_of(row.dtype), block_data(block_part(row, j, 1, 0, 1)), 1, SHALE_F64, false, &value, 1);
    if (isnan(value)) return "";
    if (j > 0 && value <= largest) continue;
    largest = value;
    best = j;
  }
  if (row.rows == 1) best = largest > options->threshold;
  return best < classes->count ? classes->words[best] : "";
}

shale_status table_write_rows(const sink_options *options, const char *suffix, const slab *rows, buffer *to) {
  char separator = separator_for(suffix);
  for (int64_t i = 0; i < rows->values.columns; i++) {
    block row = block_columns(rows->values, i, 1);
    if (options->ids) TRY(put_id(options, rows->first_line + i, separator, to));
    if (options->classes) put_word(options, to, class_of(options, row), separator);
    for (int64_t j = 0; j < row.rows; j++) {
      char *room = buffer_room(to, NUMBER_PRINT_BYTES);
      if (!room) return SHALE_ERROR_MEMORY;
      to->size += number_print(room, row.dtype, block_data(block_part(row, j, 1, 0, 1)));
      to->data[to->size++] = separator;
    }
    TRY(end_line(to));
  }
  return SHALE_OK;
}

/* Picks a table's columns: by a job's word, or by what a model's notes say of the training table. */
#include "data/table.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

shale_status table_mark_columns(pool *pool, const source *file, const option *node, bool *taken, selection *chosen) {
  if (!node) return SHALE_OK;
  int count = node->kind == OPTION_LIST ? node->count : 1;
  int64_t *found = POOL_NEW(pool, int64_t, count);
  if (!found) return SHALE_ERROR_MEMORY;
  const option *name = node->kind == OPTION_LIST ? node->first : node;
  for (int i = 0; i < count; i++, name = name->next) {
    if (name->kind != OPTION_SCALAR) return OPTION_REFUSE(node, "%s: expected columns' names or numbers", node->key);
    TRY(option_locate(name, source_find_column(file, name->text, &found[i])));
    if (taken && found[i] >= 0) taken[found[i]] = true;
  }
  if (chosen) chosen->columns = found, chosen->count = count;
  return SHALE_OK;
}

void table_choose_rest(const source *file, const bool *taken, int64_t *positions, selection *chosen) {
  chosen->count = 0;
  for (int64_t j = 0; j < file->columns; j++)
    if (!taken[j]) positions[chosen->count++] = j;
  chosen->columns = positions;
}

void table_simplify(columns *features) {
  selection *chosen = &features->chosen;
  bool all = chosen->columns && chosen->count == features->source->columns;
  for (int64_t j = 0; all && j < chosen->count; j++) all = chosen->columns[j] == j;
  if (all) chosen->columns = NULL;
}

/* Its old place comes first, which settles a name that two columns have. */
static shale_status find_named(const source *file, const json_t *name, const char *use, int64_t *column) {
  if (!json_is_string(name)) return REFUSE("the model's column names are damaged");
  const char *text = json_string_value(name), *const *names = source_names(file);
  if (*column >= 0 && *column < file->columns && strcmp(names[*column], text) == 0) return SHALE_OK;
  int64_t matches = 0;
  TRY(source_match_name(file, text, column, &matches));
  if (matches == 1) return SHALE_OK;
  return REFUSE("%s: %s named '%s', which is a %s in the training table%s", file->name,
                matches ? "several columns are" : "no column is", text, use,
                nearest_phrase(text, names, matches ? 0 : file->columns).text);
}

/* Where the notes keep the names that a comment gave, in place of a header's. */
static phrase commented_key(const char *key) {
  phrase result;
  snprintf(result.text, sizeof result.text, "commented_%s", key);
  return result;
}

const json_t *table_names_in(const json_t *notes, const char *key) {
  const json_t *names = json_object_get(notes, key);
  return names ? names : json_object_get(notes, commented_key(key).text);
}

/* The names in the notes that a file's columns are to be found by, or NULL. A comment may be no header at all, so
 * where either side has only that, names count only if each is found. */
static shale_status names_to_match(const json_t *notes, const char *key, const source *file, const json_t **names) {
  *names = table_names_in(notes, key);
  if (json_object_get(notes, key) && file->names) return SHALE_OK;
  for (size_t j = 0; j < json_array_size(*names); j++) {
    int64_t matches = 0;
    TRY(source_match_name(file, or_empty(json_string_value(json_array_get(*names, j))), &(int64_t){0}, &matches));
    if (matches != 1) *names = NULL;
  }
  return SHALE_OK;
}

static bool ascend(const json_t *places) {
  for (size_t j = 1; j < json_array_size(places); j++)
    if (json_integer_value(json_array_get(places, j)) < json_integer_value(json_array_get(places, j - 1))) return false;
  return true;
}

/* Names that did not all match may still show that the positions are wrong. */
static shale_status doubt_positions(const json_t *notes, const columns *features) {
  const json_t *names = table_names_in(notes, "feature_names");
  for (int64_t j = 0; j < MIN((int64_t)json_array_size(names), features->chosen.count); j++) {
    const char *name = or_empty(json_string_value(json_array_get(names, (size_t)j)));
    int64_t column = 0, matches = 0;
    TRY(source_match_name(features->source, name, &column, &matches));
    if (matches != 1 || column == features->chosen.columns[j]) continue;
    SOURCE_WARN(features->source, "%s: the columns are taken by position, though '%s' is named in another place",
                features->source->name, name);
    break;
  }
  return SHALE_OK;
}

shale_status table_match_features(pool *pool, const json_t *notes, int64_t width, const bool *taken, bool shared,
                                  columns *features) {
  const source *file = features->source;
  const json_t *names = NULL, *places = json_object_get(notes, "feature_columns");
  TRY(names_to_match(notes, "feature_names", file, &names));
  bool by_name = (int64_t)json_array_size(names) == width;
  bool by_place = (int64_t)json_array_size(places) == width &&
                  json_integer_value(json_object_get(notes, "table_columns")) == file->columns;
  int64_t *positions = POOL_NEW(pool, int64_t, MAX(width, file->columns));
  if (!positions) return SHALE_ERROR_MEMORY;
  features->chosen = (selection){.columns = positions, .count = width, .finite = true};
  if (!by_name && !by_place && shared)
    return REFUSE("%s: has neither the names nor the width of the training table, so it cannot serve several inputs; "
                  "give each a file of its own",
                  file->name);
  if (!by_name && !by_place) table_choose_rest(file, taken, positions, &features->chosen);
  for (int64_t j = 0; (by_name || by_place) && j < width; j++) {
    positions[j] = places ? json_integer_value(json_array_get(places, (size_t)j)) : j;
    if (by_name) TRY(find_named(file, json_array_get(names, (size_t)j), "feature", &positions[j]));
    if (positions[j] >= 0 && positions[j] < file->columns && taken[positions[j]])
      return REFUSE("%s: column %" PRId64 " is a feature in the training table, but has another use here", file->name,
                    positions[j]);
  }
  if (features->chosen.count != width)
    return REFUSE("%s: has %" PRId64 " features in each of its %" PRId64 " rows; the model expects %" PRId64,
                  file->name, features->chosen.count, file->rows, width);
  if (!by_name && !by_place && !ascend(places))
    SOURCE_WARN(file, "%s: its columns are taken in the model's order, which is not the training table's", file->name);
  if (!by_name) TRY(doubt_positions(notes, features));
  table_simplify(features);
  return SHALE_OK;
}

vocabulary table_words_of(pool *pool, const json_t *list) {
  const char **words = POOL_NEW(pool, const char *, (int64_t)json_array_size(list));
  if (!words) return (vocabulary){0};
  for (size_t i = 0; i < json_array_size(list); i++) words[i] = or_empty(json_string_value(json_array_get(list, i)));
  return (vocabulary){.words = words, .count = (int64_t)json_array_size(list)};
}

void table_note_names(pool *pool, port *port, const char *key, const columns *list) {
  const source *file = list->source;
  if (!source_names(file)) return;
  json_t *names = json_put(pool, port->notes, file->names ? key : commented_key(key).text, json_array());
  for (int64_t j = 0; names && j < columns_count(list); j++) {
    int64_t column = list->chosen.columns ? list->chosen.columns[j] : j;
    json_put(pool, names, NULL, json_from_text(column < 0 ? "index" : source_names(file)[column]));
  }
}

void table_note_places(pool *pool, port *port, const char *key, const selection *chosen) {
  json_t *places = json_put(pool, port->notes, key, json_array());
  for (int64_t j = 0; j < chosen->count; j++) json_put(pool, places, NULL, json_integer(chosen->columns[j]));
}

shale_status table_match_names(pool *pool, const json_t *notes, const char *key, const char *use, int64_t least,
                               columns *list) {
  const json_t *names = NULL;
  TRY(names_to_match(notes, key, list->source, &names));
  int64_t count = (int64_t)json_array_size(names);
  if (count < least) return SHALE_OK;
  int64_t *positions = POOL_NEW(pool, int64_t, count);
  if (!positions) return SHALE_ERROR_MEMORY;
  for (int64_t j = 0; j < count; j++) {
    positions[j] = j;
    TRY(find_named(list->source, json_array_get(names, (size_t)j), use, &positions[j]));
  }
  list->chosen = (selection){.columns = positions, .count = count};
  return SHALE_OK;
}

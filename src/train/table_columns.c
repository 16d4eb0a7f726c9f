/* Finds which columns of which files are a part's features, targets and weights. */
#include "train/table.h"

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

static void choose_rest(const source *file, const bool *taken, int64_t *positions, selection *chosen) {
  chosen->count = 0;
  for (int64_t j = 0; j < file->columns; j++)
    if (!taken[j]) positions[chosen->count++] = j;
  chosen->columns = positions;
}

/* Whole rows are read faster than a list of all their columns. */
static void simplify(columns *features) {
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

shale_status table_match_features(pool *pool, const json_t *notes, int64_t width, const bool *taken,
                                  columns *features) {
  const source *file = features->source;
  const json_t *names = NULL, *places = json_object_get(notes, "feature_columns");
  TRY(names_to_match(notes, "feature_names", file, &names));
  bool by_name = (int64_t)json_array_size(names) == width;
  bool by_place = (int64_t)json_array_size(places) == width &&
                  json_integer_value(json_object_get(notes, "table_columns")) == file->columns;
  int64_t *positions = POOL_NEW(pool, int64_t, MAX(width, file->columns));
  if (!positions) return SHALE_ERROR_MEMORY;
  features->chosen = (selection){positions, width, .finite = true};
  if (!by_name && !by_place) choose_rest(file, taken, positions, &features->chosen);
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
  simplify(features);
  return SHALE_OK;
}

vocabulary table_words_of(pool *pool, const json_t *list) {
  const char **words = POOL_NEW(pool, const char *, (int64_t)json_array_size(list));
  if (!words) return (vocabulary){0};
  for (size_t i = 0; i < json_array_size(list); i++) words[i] = or_empty(json_string_value(json_array_get(list, i)));
  return (vocabulary){.words = words, .count = (int64_t)json_array_size(list)};
}

void table_note_names(data *data, const char *key, const columns *list) {
  const source *file = list->source;
  if (!source_names(file)) return;
  json_t *names = json_put(data->pool, data->notes, file->names ? key : commented_key(key).text, json_array());
  for (int64_t j = 0; names && j < columns_count(list); j++) {
    int64_t column = list->chosen.columns ? list->chosen.columns[j] : j;
    json_put(data->pool, names, NULL, json_from_text(column < 0 ? "index" : source_names(file)[column]));
  }
}

void table_note_places(data *data, const char *key, const selection *chosen) {
  json_t *places = json_put(data->pool, data->notes, key, json_array());
  for (int64_t j = 0; j < chosen->count; j++) json_put(data->pool, places, NULL, json_integer(chosen->columns[j]));
}

static shale_status choose_training_features(data *data, const option *listed, const bool *taken, table_files *files) {
  columns *features = &files->features;
  const source *file = features->source;
  int64_t *positions = POOL_NEW(data->pool, int64_t, file->columns);
  if (!positions) return SHALE_ERROR_MEMORY;
  choose_rest(file, taken, positions, &features->chosen);
  TRY(table_mark_columns(data->pool, file, listed, NULL, &features->chosen));
  for (int64_t j = 0; j < features->chosen.count; j++)
    if (features->chosen.columns[j] < 0 || taken[features->chosen.columns[j]])
      return OPTION_REFUSE(listed, "item %" PRId64 " of columns has another use; expected only features", j);
  if (features->chosen.count == 0) return REFUSE("%s: has no column left for the features", file->name);
  features->chosen.finite = true;
  data->widths[KIND_SAMPLE] = features->chosen.count;
  simplify(features);

  table_note_names(data, "feature_names", features);
  table_note_names(data, "target_names", &files->targets);
  if (!features->chosen.columns) return data->pool->status;
  json_put(data->pool, data->notes, "table_columns", json_integer(file->columns));
  table_note_places(data, "feature_columns", &features->chosen);
  if (files->targets.source == file) table_note_places(data, "target_columns", &files->targets.chosen);
  return data->pool->status;
}

typedef struct {
  const option *table, *features, *targets, *target, *weights, *id, *columns, *ignore;
  source_options text;
  bool inherits_target;
} part_keys;

static shale_status read_keys(const data *data, const option *node, part_keys *keys) {
  options reader;
  options_open(&reader, node);
  keys->features = options_node(&reader, "features");
  keys->targets = options_node(&reader, "targets");
  keys->table = options_node(&reader, "table");
  keys->target = options_node(&reader, "target");
  keys->weights = options_node(&reader, "weights");
  keys->id = options_node(&reader, "id");
  keys->columns = options_node(&reader, "columns");
  keys->ignore = options_node(&reader, "ignore");
  keys->text = source_options_from(&reader);
  TRY(options_close(&reader));
  const option *training = option_find(data->node, "train");
  keys->inherits_target = keys->table && !keys->target && option_find(training, "table");
  if (keys->inherits_target) keys->target = option_find(training, "target");
  if (keys->id && keys->id->kind != OPTION_SCALAR) return OPTION_REFUSE(keys->id, "id must name one column");
  if (keys->table ? keys->target && !keys->features && !keys->targets : keys->features && keys->targets)
    return SHALE_OK;
  return OPTION_REFUSE(node, "%s needs either {features: FILE, targets: FILE} or {table: FILE, target: COLUMN}",
                       node->key);
}

/* A file with a row for each sample. */
static shale_status open_beside(data *data, const option *node, const source *features, source **file) {
  TRY(data_open_source(data, node, &(source_options){.expected_rows = features->rows}, file));
  if ((*file)->rows == features->rows) return SHALE_OK;
  return REFUSE("%s: has %" PRId64 " rows; expected %" PRId64 ", one for each sample in %s", (*file)->name,
                (*file)->rows, features->rows, features->name);
}

/* Weights are a column of the table, unless it has none of that name and they look like a path. */
static bool weights_are_a_column(const part_keys *keys, const source *table) {
  int64_t column = 0;
  const char *text = keys->weights->text;
  return keys->table && text && (source_find_column(table, text, &column) == SHALE_OK || !strpbrk(text, "./"));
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
  list->chosen = (selection){positions, count};
  return SHALE_OK;
}

static shale_status match_targets(data *data, columns *targets, int64_t least) {
  return table_match_names(data->pool, data->notes, "target_names", "target", least, targets);
}

/* Like the features: by name, or else by their places in a table as wide as that of training. */
static shale_status inherit_targets(data *data, columns *targets) {
  TRY(match_targets(data, targets, 1));
  const json_t *places = json_object_get(data->notes, "target_columns");
  if (targets->chosen.columns ||
      json_integer_value(json_object_get(data->notes, "table_columns")) != targets->source->columns)
    return SHALE_OK;
  int64_t count = (int64_t)json_array_size(places), *positions = POOL_NEW(data->pool, int64_t, count);
  if (!positions) return SHALE_ERROR_MEMORY;
  for (int64_t j = 0; j < count; j++) positions[j] = json_integer_value(json_array_get(places, (size_t)j));
  targets->chosen = (selection){positions, count};
  return SHALE_OK;
}

static shale_status choose_columns(data *data, part part, const part_keys *keys, table_files *files) {
  pool *pool = data->pool;
  const source *file = files->features.source;
  bool *taken = POOL_NEW(pool, bool, file->columns);
  if (!taken) return SHALE_ERROR_MEMORY;
  const selection *targets = &files->targets.chosen;
  if (keys->inherits_target) TRY(inherit_targets(data, &files->targets));
  if (!targets->columns)
    TRY(table_mark_columns(pool, files->targets.source, keys->target, NULL, &files->targets.chosen));
  for (int64_t j = 0; keys->table && targets->columns && j < targets->count; j++)
    if (targets->columns[j] >= 0) taken[targets->columns[j]] = true;
  TRY(table_mark_columns(pool, file, keys->id, taken, NULL));
  TRY(table_mark_columns(pool, file, keys->ignore, taken, NULL));
  if (files->weights.source == file) TRY(table_mark_columns(pool, file, keys->weights, taken, &files->weights.chosen));
  if (files->weights.source && columns_count(&files->weights) != 1)
    return REFUSE("%s: has %" PRId64 " columns; expected one weight for each sample", files->weights.source->name,
                  files->weights.source->columns);
  if (part == PART_TRAIN) return choose_training_features(data, keys->columns, taken, files);
  if (keys->columns)
    return OPTION_REFUSE(keys->columns, "columns belongs to train; later tables are matched to that one");
  if (!keys->target) TRY(match_targets(data, &files->targets, 2));
  return table_match_features(pool, data->notes, data->widths[KIND_SAMPLE], taken, &files->features);
}

shale_status table_open_files(data *data, part part, const option *node, table_files *files) {
  part_keys keys = {0};
  TRY(read_keys(data, node, &keys));
  keys.text.known_names = table_words_of(data->pool, json_object_get(data->notes, "feature_names"));
  TRY(comm_agree(&data->context->comm, data->pool->status));
  TRY(data_open_source(data, keys.table ? keys.table : keys.features, &keys.text, &files->features.source));
  source *file = files->targets.source = files->features.source;
  if (file->rows == 0) return REFUSE("%s: has no samples; expected a row for each", file->name);
  if (keys.targets) TRY(open_beside(data, keys.targets, file, &files->targets.source));
  const bool weights_in_table = keys.weights && weights_are_a_column(&keys, file);
  TRY(comm_agree(&data->context->comm, data->pool->status));
  if (weights_in_table)
    files->weights.source = file;
  else if (keys.weights)
    TRY(open_beside(data, keys.weights, file, &files->weights.source));
  TRY(comm_agree(&data->context->comm, choose_columns(data, part, &keys, files)));
  data->samples[part] = file->rows;
  return data_open_targets(data, &files->targets);
}

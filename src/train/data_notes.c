/* Makes a job's data mean what they did to a stored model: the same columns and classes, in the same order. */
#include "train/data.h"

#include <string.h>

typedef struct {
  data *data;
  json_t *stored;
  const char *path;
} adoption;

/* A checkpoint only repeats what was said when its run began. */
#define TELL(a, ...) ((a)->data->resumes ? (void)0 : WARN(&(a)->data->context->comm, __VA_ARGS__))

/* The keys of the notes on one role's columns. */
typedef struct {
  const char *noun, *names, *commented_names, *places;
} column_keys;

static const column_keys feature_keys = {"feature", "feature_names", "commented_feature_names", "feature_columns"};
static const column_keys target_keys = {"target", "target_names", "commented_target_names", "target_columns"};

static json_t *names_in(const json_t *notes, const column_keys *keys) {
  json_t *names = json_object_get(notes, keys->names);
  return names ? names : json_object_get(notes, keys->commented_names);
}

static shale_status words_of(pool *pool, const json_t *list, vocabulary *result) {
  const char **words = POOL_NEW(pool, const char *, (int64_t)json_array_size(list));
  if (!words) return SHALE_ERROR_MEMORY;
  for (size_t i = 0; i < json_array_size(list); i++) words[i] = or_empty(json_string_value(json_array_get(list, i)));
  *result = (vocabulary){.words = words, .count = (int64_t)json_array_size(list)};
  return SHALE_OK;
}

/* Where each of the wanted words is among those that are there, or -1. */
static shale_status locate(pool *pool, const vocabulary *wanted, vocabulary there, int64_t **places) {
  buffer scratch = {pool};
  *places = POOL_NEW(pool, int64_t, wanted->count);
  if (!*places) return SHALE_ERROR_MEMORY;
  TRY(vocabulary_index(pool, &there));
  for (int64_t i = 0; i < wanted->count; i++) {
    if (i < there.count && strcmp(there.words[i], wanted->words[i]) == 0)
      (*places)[i] = i; /* which settles a name that two columns have */
    else
      TRY(vocabulary_find(&there, &scratch, wanted->words[i], &(*places)[i]));
  }
  return SHALE_OK;
}

static shale_status reorder(pool *pool, columns *file, const int64_t *order) {
  const int64_t count = columns_count(file);
  int64_t *positions = POOL_NEW(pool, int64_t, count);
  if (!positions) return SHALE_ERROR_MEMORY;
  for (int64_t j = 0; j < count; j++) positions[j] = file->chosen.columns ? file->chosen.columns[order[j]] : order[j];
  file->chosen.columns = positions;
  file->chosen.count = count;
  return SHALE_OK;
}

static void take_note(const adoption *a, const char *key) {
  json_t *value = json_object_get(a->stored, key);
  json_object_del(a->data->notes, key);
  if (value) json_put(a->data->pool, a->data->notes, key, json_incref(value));
}

/* Sets `*same` if the job's columns are the stored ones in any order, and gives them the stored order. */
static shale_status match_columns(const adoption *a, const column_keys *keys, const json_t *own_names,
                                  columns *const *files, bool *same) {
  pool *pool = a->data->pool;
  vocabulary stored = {0}, own = {0};
  TRY(words_of(pool, names_in(a->stored, keys), &stored));
  TRY(words_of(pool, own_names, &own));
  *same = own.count == 0;
  if (own.count == 0 || own.count != stored.count) return SHALE_OK;
  int64_t *order = NULL, missing = -1, moved = -1;
  own.letters = CASE_FOLDED;
  TRY(locate(pool, &stored, own, &order));
  bool *used = POOL_NEW(pool, bool, own.count);
  if (!used) return SHALE_ERROR_MEMORY;
  for (int64_t j = own.count; j-- > 0;) {
    if (order[j] < 0 || used[order[j]]) missing = j;
    if (order[j] >= 0 && order[j] != j) moved = j;
    if (order[j] >= 0) used[order[j]] = true;
  }

  if (missing >= 0 && moved >= 0 && !a->data->resumes)
    return REFUSE("%s: its model has the %s '%s', which the job lacks, and '%s' in another place; list the job's "
                  "columns in the model's order",
                  a->path, keys->noun, stored.words[missing], stored.words[moved]);
  if (missing >= 0) {
    TELL(a, "%s: the %s '%s' takes the place of its model's '%s'", a->path, keys->noun, own.words[missing],
         stored.words[missing]);
    return SHALE_OK;
  }
  *same = true;
  if (moved < 0) return SHALE_OK;
  TELL(a, "%s: the %ss are taken in its model's order, by their names", a->path, keys->noun);
  for (part part = 0; part < PARTS; part++)
    if (files[part]) TRY(reorder(pool, files[part], order));
  return SHALE_OK;
}

static shale_status adopt_columns(const adoption *a) {
  data *data = a->data;
  /* A job whose tables are not opened has only its word for the columns. */
  const json_t *listed = json_object_get(data->notes, "columns"), *names = names_in(data->notes, &feature_keys);
  const bool by_number = listed && !json_is_string(json_array_get(listed, 0));
  bool same_features = false, same_targets = false;
  if (!by_number) TRY(match_columns(a, &feature_keys, listed ? listed : names, data->features, &same_features));
  TRY(match_columns(a, &target_keys, names_in(data->notes, &target_keys), data->targets, &same_targets));

  if (same_targets) {
    take_note(a, target_keys.names);
    take_note(a, target_keys.commented_names);
  }
  /* Where neither side has names, the job's own places say more about the tables to come. */
  const bool has_places = json_object_get(data->notes, feature_keys.places);
  if (!same_features || (!names && has_places)) return SHALE_OK;
  const char *const kept[] = {feature_keys.names,  feature_keys.commented_names,
                              feature_keys.places, target_keys.places,
                              "table_columns",     "columns"};
  for (int i = 0; i < COUNT(kept); i++) take_note(a, kept[i]);
  return SHALE_OK;
}

/* Sets `*adopted` if the targets are now to be read by the stored classes. */
static shale_status adopt_classes(const adoption *a, bool *adopted) {
  data *data = a->data;
  vocabulary stored = {0};
  TRY(words_of(data->pool, json_object_get(a->stored, "classes"), &stored));
  if (stored.count != MAX(data->model->outputs[0]->width, 2)) return SHALE_OK;
  if (data->trainer && data->trainer->losses[0].regression) return SHALE_OK;
  int64_t *places = NULL, unknown = -1, moved = -1;
  TRY(locate(data->pool, &data->classes, stored, &places));
  for (int64_t i = data->classes.count; i-- > 0;) {
    if (places[i] < 0) unknown = i;
    if (places[i] != i) moved = i;
  }
  if (unknown >= 0 || option_find(data->node, "classes")) {
    if (moved >= 0)
      TELL(a, "%s: the job's class '%s' takes the output of its model's '%s'", a->path, data->classes.words[moved],
           stored.words[moved]);
    return SHALE_OK;
  }
  if (moved >= 0) TELL(a, "%s: the classes are numbered as its model has them", a->path);
  take_note(a, "classes");
  data->classes = stored;
  *adopted = true;
  return vocabulary_index(data->pool, &data->classes);
}

/* The job's own word wins. */
static void adopt_keys(const adoption *a) {
  data *data = a->data;
  const json_t *stored = json_object_get(a->stored, "undirected"), *own = json_object_get(data->notes, "undirected");
  if (own && json_is_true(own) != json_is_true(stored))
    TELL(a, "%s: its model was trained on %s graph", a->path, json_is_true(stored) ? "an undirected" : "a directed");
  if (!own && json_is_true(stored)) {
    if (data->state) TELL(a, "%s: the graph is taken as undirected, as its model's was", a->path);
    take_note(a, "undirected");
  }
  /* These describe files, and so serve only a job that names none. */
  static const char *const of_files[] = {"first_node", "id"};
  for (int i = 0; !data->node && i < COUNT(of_files); i++) take_note(a, of_files[i]);
}

static shale_status adopt(const adoption *a, bool *new_classes) {
  if (!a->stored) return SHALE_ERROR_MEMORY;
  TRY(adopt_columns(a));
  TRY(adopt_classes(a, new_classes));
  adopt_keys(a);
  return a->data->pool->status;
}

shale_status data_adopt_notes(data *data, const option *notes, const char *path) {
  if (!notes) return SHALE_OK;
  const adoption a = {.data = data, .stored = json_own(data->pool, option_to_json(notes)), .path = path};
  bool new_classes = false;
  TRY(comm_agree(&data->context->comm, adopt(&a, &new_classes)));
  data->targets_opened &= !new_classes;
  for (part part = 0; new_classes && part < PARTS; part++)
    if (data->targets[part]) TRY(data_open_targets(data, data->targets[part]));
  return data->state && data->kind->adopt ? data->kind->adopt(data) : SHALE_OK;
}

/* Makes a job's data mean what they did to a stored model: the same columns and classes, in the same order. */
#include "data/table.h"
#include "model/store.h"

#include <string.h>

typedef struct {
  data *data;
  port *port;     /* that is being adopted for */
  json_t *stored; /* the notes on that */
  const char *path;
  bool of_layer; /* the file gave one layer's weights, and nothing else */
} adoption;

/* A checkpoint only repeats what was said when its run began. */
#define TELL(a, ...) ((a)->data->resumes ? (void)0 : WARN(&(a)->data->context->comm, __VA_ARGS__))

/* The keys of the notes on one role's columns. */
typedef struct {
  const char *noun, *names, *commented_names, *places;
} column_keys;

static const column_keys keys_of[ROLES] = {[ROLE_FEATURES] = {.noun = "feature",
                                                              .names = "feature_names",
                                                              .commented_names = "commented_feature_names",
                                                              .places = "feature_columns"},
                                           [ROLE_EDGE_FEATURES] = {.noun = "edge feature",
                                                                   .names = "edge_feature_names",
                                                                   .commented_names = "commented_edge_feature_names"},
                                           [ROLE_TARGETS] = {.noun = "target",
                                                             .names = "target_names",
                                                             .commented_names = "commented_target_names",
                                                             .places = "target_columns"}};

const json_t *port_column_names(const port *port) {
  const json_t *listed = port->role == ROLE_FEATURES ? json_object_get(port->notes, "columns") : NULL;
  return listed ? listed : table_names_in(port->notes, keys_of[port->role].names);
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
  json_object_del(a->port->notes, key);
  if (value) json_put(a->data->pool, a->port->notes, key, json_incref(value));
}

/* How a job's columns stand to the stored ones. */
typedef struct {
  bool same;      /* in some order */
  int64_t *order; /* where each stored column is among the job's; NULL unless they are the same and some have moved */
  int64_t count;
} match;

static shale_status match_names(const adoption *a, match *result) {
  pool *pool = a->data->pool;
  const column_keys *keys = &keys_of[a->port->role];
  vocabulary stored = table_words_of(pool, table_names_in(a->stored, keys->names)),
             own = table_words_of(pool, port_column_names(a->port));
  TRY(pool->status);
  *result = (match){.same = own.count == 0, .count = own.count};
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
  result->same = true;
  if (moved < 0) return SHALE_OK;
  TELL(a, "%s: the %ss are taken in its model's order, by their names", a->path, keys->noun);
  result->order = order;
  return SHALE_OK;
}

/* Figures that did not come from this file are in the job's order, and move with their columns. */
static shale_status reorder_figures(const adoption *a, const match *found) {
  const end_facts *end = &a->port->end;
  const normalization *own = end->normalization;
  const bool variances = a->port->loss && a->port->loss->variances;
  if (!own || end->width != found->count * (variances ? 2 : 1) || own->kind != NORMALIZE_AFFINE) return SHALE_OK;
  if (own->chooser == CHOSEN_BY_FILE && !a->of_layer) return SHALE_OK;
  double *mean = POOL_NEW(a->data->pool, double, end->width), *deviation = POOL_NEW(a->data->pool, double, end->width);
  if (!mean || !deviation) return SHALE_ERROR_MEMORY;
  for (int64_t j = 0; j < end->width; j++) {
    const int64_t from = j / found->count * found->count + found->order[j % found->count];
    mean[j] = own->mean[from];
    deviation[j] = own->deviation[from];
  }
  normalization_apply(
      end->layer, &(scaling){.kind = NORMALIZE_AFFINE, .mean = mean, .deviation = deviation, .chooser = own->chooser});
  return SHALE_OK;
}

/* Without names, a table as wide as the stored model's has its features where that one had them. */
static shale_status match_places(const adoption *a, const columns *own, match *result) {
  const json_t *places = json_object_get(a->stored, keys_of[ROLE_FEATURES].places);
  const int64_t count = columns_count(own), width = own->source->columns;
  *result = (match){.same = !json_object_get(a->port->notes, keys_of[ROLE_FEATURES].places), .count = count};
  if (port_value(a->port, option_find(option_find(a->data->node, "train"), "columns")) ||
      (int64_t)json_array_size(places) != count ||
      json_integer_value(json_object_get(a->stored, "table_columns")) != width)
    return SHALE_OK;
  int64_t *feature_at = POOL_NEW(a->data->pool, int64_t, width), *order = POOL_NEW(a->data->pool, int64_t, count);
  if (!feature_at || !order) return SHALE_ERROR_MEMORY;
  for (int64_t j = 0; j < count; j++) feature_at[own->chosen.columns ? own->chosen.columns[j] : j] = j + 1;
  bool moved = false;
  for (int64_t j = 0; j < count; j++) {
    const int64_t place = json_integer_value(json_array_get(places, (size_t)j));
    if (place < 0 || place >= width || feature_at[place] == 0) return SHALE_OK;
    order[j] = feature_at[place] - 1;
    moved |= order[j] != j;
  }
  if (moved) TELL(a, "%s: the features are taken in its model's order, by their places", a->path);
  *result = (match){.same = true, .order = moved ? order : NULL, .count = count};
  return SHALE_OK;
}

/* Gives the port's columns the stored names and order. */
static shale_status follow(const adoption *a, const match *found) {
  if (!found->same) return SHALE_OK;
  take_note(a, keys_of[a->port->role].names);
  take_note(a, keys_of[a->port->role].commented_names);
  if (!found->order) return SHALE_OK;
  for (part part = 0; part < PARTS; part++)
    if (a->port->files[part]) TRY(reorder(a->data->pool, a->port->files[part], found->order));
  return reorder_figures(a, found);
}

static shale_status adopt_features(const adoption *a) {
  pool *pool = a->data->pool;
  port *input = a->port;
  const char *places = keys_of[ROLE_FEATURES].places;
  const columns *own = input->files[PART_TRAIN];
  const json_t *names = port_column_names(input);
  if (names && !json_is_string(json_array_get(names, 0))) return SHALE_OK;
  const bool knows_table = own && (names || json_object_get(input->notes, places));
  match found;
  TRY(own && !names ? match_places(a, own, &found) : match_names(a, &found));
  TRY(follow(a, &found));

  /* A table without a header is like the job's own, or, if the job says nothing of that, like the stored model's. */
  const char *const of_tables[] = {places, keys_of[ROLE_TARGETS].places, "table_columns", "columns"};
  for (int i = 0; found.same && !knows_table && i < COUNT(of_tables); i++) take_note(a, of_tables[i]);
  if (!found.order) return SHALE_OK;
  json_put(pool, input->notes, "table_columns", json_integer(own ? own->source->columns : found.count));
  table_note_places(pool, input, places,
                    own ? &own->chosen : &(selection){.columns = found.order, .count = found.count});
  return SHALE_OK;
}

static shale_status adopt_named(const adoption *a) {
  const char *places = keys_of[a->port->role].places;
  match found;
  TRY(match_names(a, &found));
  TRY(follow(a, &found));
  if (places && found.order && json_object_get(a->port->notes, places))
    table_note_places(a->data->pool, a->port, places, &a->port->files[PART_TRAIN]->chosen);
  return SHALE_OK;
}

/* Sets `*adopted` if the targets are now to be read by the stored classes. */
static shale_status adopt_classes(const adoption *a, bool *adopted) {
  data *data = a->data;
  port *output = a->port;
  const vocabulary stored = table_words_of(data->pool, json_object_get(a->stored, "classes"));
  TRY(data->pool->status);
  if (stored.count != MAX(output->end.width, 2)) return SHALE_OK;
  if (data->trainer && loss_is_regression(output->loss)) return SHALE_OK;
  int64_t *places = NULL, unknown = -1, moved = -1;
  TRY(locate(data->pool, &output->classes, stored, &places));
  for (int64_t i = output->classes.count; i-- > 0;) {
    if (places[i] < 0) unknown = i;
    if (places[i] != i) moved = i;
  }
  if (unknown >= 0 || port_value(output, option_find(data->node, "classes"))) {
    if (moved >= 0)
      TELL(a, "%s: the job's class '%s' takes the output of its model's '%s'", a->path, output->classes.words[moved],
           stored.words[moved]);
    return SHALE_OK;
  }
  if (moved >= 0) TELL(a, "%s: the classes are numbered as its model has them", a->path);
  take_note(a, "classes");
  output->classes = stored;
  *adopted = true;
  return vocabulary_index(data->pool, &output->classes);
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
  const json_int_t first_node = json_integer_value(json_object_get(a->stored, "first_node"));
  if (first_node != 0 && data_is_graph(data) && !json_object_get(data->notes, "first_node"))
    TELL(a, "%s: its model's edges counted nodes from %lld, but the job's count from 0; give `first_node` to be sure",
         a->path, first_node);
  /* These describe files, and so serve only a job that names none. */
  static const char *const of_files[] = {"first_node", "id"}, *const of_training[] = {"series", "snapshots", "masked",
                                                                                      "lengths"};
  for (int i = 0; !data->state && i < COUNT(of_training); i++) take_note(a, of_training[i]);
  for (int i = 0; !data->node && i < COUNT(of_files); i++) take_note(a, of_files[i]);
}

static shale_status adopt_locally(const adoption *a, bool *new_classes) {
  const role role = a->port->role;
  if (role != ROLE_EDGE_FEATURES) TRY(variables_adopt(a->data, a->port, a->stored, a->path));
  TRY(role == ROLE_FEATURES ? adopt_features(a) : adopt_named(a));
  if (role == ROLE_TARGETS) TRY(adopt_classes(a, new_classes));
  if (role == ROLE_TARGETS && !a->port->loss) take_note(a, "loss");
  if (role == ROLE_EDGE_FEATURES) adopt_keys(a); /* its notes are those of all the data */
  return a->data->pool->status;
}

/* `a.stored` has all of a model's notes. */
static shale_status adopt(adoption a, port *port) {
  bool new_classes = false;
  a.port = port;
  a.stored = port_notes_in(a.stored, port->role, port->name, port->has_peers);
  if (!a.stored) return SHALE_OK;
  TRY(comm_agree(&a.data->context->comm, adopt_locally(&a, &new_classes)));
  if (!new_classes) return SHALE_OK;
  port->targets_opened = false;
  for (part part = 0; part < PARTS; part++)
    if (port->files[part]) TRY(data_open_targets(a.data, port, port->files[part]));
  return SHALE_OK;
}

shale_status data_adopt_notes(data *data, const char *path) {
  const option *notes = model_facts_of(data->model).notes;
  if (!notes) return SHALE_OK;
  const adoption a = {.data = data, .stored = json_own(data->pool, option_to_json(notes)), .path = path};
  TRY(comm_agree(&data->context->comm, data->pool->status));
  for (int i = 0; i < data->port_count; i++) TRY(adopt(a, &data->ports[i]));
  return data->state && data->kind->adopt ? data->kind->adopt(data) : SHALE_OK;
}

static shale_status adopt_from_layer(data *data, const weight *w, port *ports, int count) {
  if (!w || !w->file || w->file->kind != OPTION_SCALAR) return SHALE_OK;
  archive *file = NULL;
  json_t *record = NULL;
  TRY(store_open_state_dict(data->pool, data->context, w->file->text, &file));
  TRY(store_read_any_record(data->pool, file, &record));
  const adoption a = {.data = data, .stored = json_object_get(record, "data"), .path = file->name, .of_layer = true};
  for (int i = 0; json_is_object(a.stored) && i < count; i++) TRY(adopt(a, &ports[i]));
  return SHALE_OK;
}

shale_status data_adopt_layer_notes(data *data) {
  const weight *first = model_facts_of(data->model).weights, *last = first;
  while (last && last->next) last = last->next;
  TRY(adopt_from_layer(data, first, data->inputs, data->input_count));
  return adopt_from_layer(data, last, data->outputs, data->output_count);
}

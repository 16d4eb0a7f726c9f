/* The normalisation of a model's inputs and outputs, in the record of its file. */
#include "model/members.h"
#include "model/store.h"

#include <string.h>

int store_describe_scalings(pool *pool, json_t *record, const shale_model *model) {
  json_t *all = json_put(pool, record, "normalization", json_object());
  int version = STORE_FIRST_VERSION;
  for (const layer *l = model->first; l; l = l->next) {
    const normalization *own = &l->normalization;
    if (own->kind == NORMALIZE_NONE) continue;
    json_t *entry = json_put(pool, all, l->name, json_object());
    json_put(pool, entry, "type", json_string(own->kind == NORMALIZE_L1 ? "l1" : "affine"));
    if (own->kind == NORMALIZE_L1) continue;
    json_t *mean = json_put(pool, entry, "mean", json_array()), *deviation = json_put(pool, entry, "std", json_array());
    for (int64_t i = 0; i < l->width; i++) {
      json_put(pool, mean, NULL, json_real(own->mean[i]));
      json_put(pool, deviation, NULL, json_real(own->deviation[i]));
    }
    if (own->figures.dtype == model->dtype) continue;
    json_put(pool, entry, "dtype", json_string(dtype_name(own->figures.dtype)));
    version = STORE_VERSION_WIDE_SCALING;
  }
  return version;
}

static bool says(const json_t *object, const char *key, const char *word) {
  const char *text = json_string_value(json_object_get(object, key));
  return text && strcmp(text, word) == 0;
}

/* The stored inputs are objects, and the outputs are names. */
static const char *name_at(const json_t *ends, size_t index) {
  const json_t *end = json_array_get(ends, index);
  return json_string_value(json_is_object(end) ? json_object_get(end, "name") : end);
}

static void list_names(pool *pool, const json_t *ends, name_table *names) {
  for (size_t i = 0; i < json_array_size(ends); i++)
    if (name_at(ends, i)) names_add(pool, names, name_at(ends, i), json_array_get(ends, i));
}

static shale_status read_scaling(pool *pool, const layer *end, const json_t *entry, scaling *result) {
  if (!entry || says(entry, "type", "l1")) {
    *result = (scaling){.kind = entry ? NORMALIZE_L1 : NORMALIZE_NONE, .chooser = CHOSEN_BY_FILE};
    return SHALE_OK;
  }
  const json_t *mean = json_object_get(entry, "mean"), *deviation = json_object_get(entry, "std");
  const size_t width = json_array_size(mean);
  if (!says(entry, "type", "affine") || json_array_size(deviation) != width)
    return REFUSE("the normalization of '%s' is damaged", end->name);
  if (width != (size_t)end->width) return SHALE_OK;
  double *figures = POOL_NEW(pool, double, 2 * end->width);
  if (!figures) return SHALE_ERROR_MEMORY;
  for (size_t i = 0; i < width; i++) {
    figures[i] = json_to_real(json_array_get(mean, i));
    figures[width + i] = json_to_real(json_array_get(deviation, i));
  }
  *result =
      (scaling){.kind = NORMALIZE_AFFINE, .mean = figures, .deviation = figures + width, .chooser = CHOSEN_BY_FILE};
  return SHALE_OK;
}

/* An end is the stored one of its name, or else of its place. */
static shale_status read_ends(pool *pool, const json_t *record, const char *key, layer *const *ends, int count,
                              scaling *scalings) {
  const json_t *description = json_object_get(record, "model"), *stored = json_object_get(description, key);
  name_table names = {0};
  list_names(pool, stored, &names);
  TRY(pool->status);
  for (int i = 0; i < count; i++) {
    const char *name = names_find(&names, ends[i]->name) ? ends[i]->name : name_at(stored, (size_t)i);
    if (!name) continue;
    const json_t *entry = json_object_get(json_object_get(record, "normalization"), name);
    TRY(read_scaling(pool, ends[i], entry, &scalings[i]));
    scalings[i].rounds_first = says(description, "dtype", "float32") && !says(entry, "dtype", "float64");
    TRY(normalization_prepare(ends[i], &scalings[i]));
  }
  return SHALE_OK;
}

shale_status store_read_scalings(pool *pool, shale_model *model, const archive *archive, const json_t *record,
                                 scaling **result) {
  scaling *all = *result = POOL_NEW(pool, scaling, model_end_count(model));
  shale_status status =
      all ? read_ends(pool, record, "inputs", model->inputs, model->input_count, all) : SHALE_ERROR_MEMORY;
  if (status == SHALE_OK)
    status = read_ends(pool, record, "outputs", model->outputs, model->output_count, all + model->input_count);
  if (status == SHALE_ERROR_INPUT) error_set("%s: %s", archive->name, shale_error_message());
  return comm_agree(&model->context->comm, status);
}

void store_apply_scalings(shale_model *model, const scaling *scalings) {
  for (int i = 0; i < model_end_count(model); i++)
    if (scalings[i].chooser != CHOSEN_BY_NOBODY) normalization_apply(model_end(model, i), &scalings[i]);
}

shale_status store_take_scalings(pool *pool, shale_model *model, const archive *archive, const json_t *record) {
  scaling *scalings = NULL;
  TRY(store_read_scalings(pool, model, archive, record, &scalings));
  for (int i = 0; i < model_end_count(model); i++) {
    const layer *end = model_end(model, i);
    if (end->normalization.kind == NORMALIZE_AFFINE && scalings[i].kind == NORMALIZE_AFFINE &&
        !normalization_is(end, &scalings[i]))
      WARN(&model->context->comm, "%s: the job's figures for '%s' have no effect, since the run began with others",
           archive->name, end->name);
  }
  store_apply_scalings(model, scalings);
  return SHALE_OK;
}

/* Writes models, and makes them again from the record in their files. */
#include "model/store.h"

#include "model/members.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

static json_t *describe_input(pool *pool, json_t *list, const layer *input) {
  json_t *entry = json_put(pool, list, NULL, json_object());
  json_put(pool, entry, "name", json_from_text(input->name));
  json_t *extents = json_put(pool, entry, "shape", json_array());
  const shape sample = layer_sample_shape(input, input->grid);
  for (int i = 0; i < sample.dimensions; i++) json_put(pool, extents, NULL, json_integer(sample.extents[i]));
  if (layer_is_field(input)) json_put(pool, entry, "field", json_string(field_order_name(input->order)));
  json_put(pool, entry, "kind", json_string(input->kind == DOMAIN_EDGES ? "edge" : "sample"));
  return entry;
}

/* These keys say how a run began or was spread, and not what the model is. */
static bool is_of_the_run(const option *key, bool of_block) {
  static const char *const keys[] = {"layout", "weights", "init"};
  for (int i = 0; i < COUNT(keys); i++)
    if (strcmp(key->key, keys[i]) == 0) return true;
  return of_block && strcmp(key->key, "recompute") == 0;
}

/* Adds those of a layer's keys that the entry lacks. A block stays one entry, with its layers as they were written. */
static void describe_keys(pool *pool, json_t *entry, const option *keys) {
  const option *layers = option_find(keys, "layers");
  const bool of_block = layers && layers->kind == OPTION_LIST;
  if (keys->kind == OPTION_SCALAR && !json_object_get(entry, "type"))
    json_put(pool, entry, "type", json_from_text(keys->text));
  for (const option *key = keys->first; key; key = key->next) {
    if (option_is_null(key) || is_of_the_run(key, of_block) || json_object_get(entry, key->key)) continue;
    json_t *value = json_put(pool, entry, key->key, of_block && key == layers ? json_array() : option_to_json(key));
    for (const option *inner = key->first; inner && of_block && key == layers; inner = inner->next)
      describe_keys(pool, json_put(pool, value, NULL, json_object()), inner);
  }
}

static void describe_layer(pool *pool, json_t *list, const layer *layer) {
  const block_settings *block = layer->type == &block_layer ? layer->settings : NULL;
  struct shale_layer *const *inputs = block ? block->named_inputs : layer->inputs;
  const int input_count = block ? block->named_input_count : layer->input_count;
  json_t *entry = json_put(pool, list, NULL, json_object());
  json_put(pool, entry, "type", json_from_text(layer->type_name));
  json_put(pool, entry, "name", json_from_text(layer->name));
  json_t *names = input_count > 0 ? json_put(pool, entry, "inputs", json_array()) : NULL;
  for (int i = 0; i < input_count; i++) json_put(pool, names, NULL, json_from_text(inputs[i]->name));
  describe_keys(pool, entry, layer->options);
}

json_t *store_describe_model(pool *pool, const shale_model *model) {
  json_t *description = json_own(pool, json_object());
  json_put(pool, description, "dtype", json_string(dtype_name(model->dtype)));
  json_put(pool, description, "seed", json_integer((json_int_t)model->seed));
  json_t *inputs = json_put(pool, description, "inputs", json_array());
  json_t *layers = json_put(pool, description, "layers", json_array());
  json_t *outputs = json_put(pool, description, "outputs", json_array());
  for (int i = 0; i < model->input_count; i++) describe_input(pool, inputs, model->inputs[i]);
  for (const layer *layer = model->first; layer; layer = layer->next)
    if (layer->type && layer->place.depth == 0 && !layer->place.is_alias) describe_layer(pool, layers, layer);
  for (int i = 0; i < model->output_count; i++) json_put(pool, outputs, NULL, json_from_text(model->outputs[i]->name));
  return description;
}

static void add_weights(store *list, const shale_model *model) {
  for (const weight *w = model->weights.first; w; w = w->next) store_add(list, w->name, w->shape, w->value, false);
}

store store_begin(pool *pool, const shale_model *model, const char *content) {
  store result = {.pool = pool, .record = json_own(pool, json_object())};
  json_put(pool, result.record, "format_version", json_integer(STORE_FIRST_VERSION));
  json_put(pool, result.record, "content", json_string(content));
  json_put(pool, result.record, "model", json_incref(store_describe_model(pool, model)));
  const int version = store_describe_scalings(pool, result.record, model);
  json_integer_set(json_object_get(result.record, "format_version"), MAX(version, model->format_version));
  if (model->same_bits) json_put(pool, result.record, "reproducible", json_true());
  if (model->metadata) json_put(pool, result.record, "data", option_to_json(model->metadata));
  add_weights(&result, model);
  return result;
}

void store_add(store *store, const char *name, shape shape, matrix values, bool transposed) {
  if (store->item_count == store->item_capacity) {
    archive_item *items = pool_resize(store->pool, store->items, 2 * store->item_capacity + 16, sizeof *items);
    if (!items) return;
    store->items = items;
    store->item_capacity = 2 * store->item_capacity + 16;
  }
  archive_item *item = &store->items[store->item_count++];
  *item = (archive_item){name, values, transposed, shape.dimensions};
  memcpy(item->shape, shape.extents, (size_t)shape.dimensions * sizeof *shape.extents);
}

shale_status store_write(store *store, shale_context *context, const char *path, bool checksum, const char *previous) {
  archive_note notes[] = {{"format", "pt"}, {"shale", json_format(store->pool, store->record, JSON_COMPACT)}};
  TRY(comm_agree(&context->comm, store->pool->status));
  archive_content content = {store->items, notes, store->item_count, COUNT(notes), checksum, previous};
  return archive_write(context, path, &content);
}

shale_status store_find_spoilt_weight(const shale_model *model, bool infinities, const weight **found) {
  for (*found = model->weights.first; *found; *found = (*found)->next) {
    double largest = 0;
    if (dtype_is_real((*found)->value.local.dtype))
      TRY(shale_matrix_reduce(&(*found)->value, SHALE_NORM_MAX, &largest));
    if (isnan(largest) || (infinities && isinf(largest))) break;
  }
  return SHALE_OK;
}

shale_status shale_model_save(shale_model *model, const char *path) {
  ENTER(model);
  TRY(comm_check(&model->context->comm, "shale_model_save(%s)", or_empty(path)));
  if (!path) return REFUSE("the path to save the model at is missing");
  TRY(shale_model_build(model));
  const weight *spoilt = NULL;
  TRY(store_find_spoilt_weight(model, false, &spoilt));
  if (spoilt)
    return FAIL(SHALE_ERROR_NUMERIC, "%s: is not written, since the weight '%s' has a NaN", path, spoilt->name);
  pool pool = {0};
  store file = store_begin(&pool, model, "model");
  shale_status status = store_write(&file, model->context, path, false, NULL);
  pool_release(&pool);
  return status;
}

static shale_status parse_record(pool *pool, const archive *archive, json_t **record) {
  const char *text = archive_metadata(archive, "shale");
  if (!text)
    return REFUSE("%s: has weights but no layers; expected a file that Shale wrote, or else a job file with these as "
                  "its weights",
                  archive->name);
  shale_status status = json_parse(pool, text, strlen(text), record);
  if (status == SHALE_ERROR_INPUT)
    return REFUSE("%s: the metadata are damaged: %s", archive->name, shale_error_message());
  TRY(status);
  int64_t version = json_integer_value(json_object_get(*record, "format_version"));
  if (version < 1 || version > STORE_VERSION)
    return REFUSE("%s: has format version %" PRId64 "; this Shale reads versions 1 to %d", archive->name, version,
                  STORE_VERSION);
  return SHALE_OK;
}

shale_status store_read_record(pool *pool, const archive *archive, json_t **record) {
  return comm_agree(&archive->context->comm, parse_record(pool, archive, record));
}

shale_status store_read_any_record(pool *pool, const archive *archive, json_t **record) {
  *record = NULL;
  return archive_metadata(archive, "shale") ? store_read_record(pool, archive, record) : SHALE_OK;
}

shale_status store_read_notes(shale_model *model, const json_t *record, const option **notes) {
  json_t *stored = json_object_get(record, "data");
  *notes = json_is_object(stored) ? json_to_option(&model->pool, stored) : NULL;
  shale_status status = model->pool.status;
  model->pool.status = SHALE_OK; /* a failure here leaves the model usable */
  return comm_agree(&model->context->comm, status);
}

static shale_status blame(const char *path, shale_status status) {
  return status == SHALE_ERROR_INPUT ? REFUSE("%s: %s", path, shale_error_message()) : status;
}

shale_status store_restore(store *list, shale_model *model, const archive *archive, json_t *record) {
  scaling *scalings = NULL;
  TRY(store_read_scalings(list->pool, model, archive, record, &scalings));
  for (int i = 0; i < model_end_count(model); i++)
    if (scalings[i].chooser == CHOSEN_BY_NOBODY)
      return REFUSE("%s: the normalization of '%s' is damaged", archive->name, model_end(model, i)->name);
  add_weights(list, model);
  TRY(store_read_items(list, archive));
  store_apply_scalings(model, scalings);
  if (json_is_true(json_object_get(record, "reproducible"))) model_keep_same_bits(model);
  return SHALE_OK;
}

static shale_status add_input(pool *pool, shale_model *model, json_t *entry) {
  const json_t *extents = json_object_get(entry, "shape");
  if (json_array_size(extents) > SHAPE_LIMIT) return REFUSE("an input has more than %d dimensions", SHAPE_LIMIT);
  shape sample = {(int)json_array_size(extents)};
  for (int i = 0; i < sample.dimensions; i++)
    sample.extents[i] = json_integer_value(json_array_get(extents, (size_t)i));
  json_t *rest = json_own(pool, json_object()), *value = NULL;
  const char *key = NULL;
  json_object_foreach(entry, key, value) if (strcmp(key, "shape") != 0) json_put(pool, rest, key, json_incref(value));
  const option *keys = pool->status == SHALE_OK ? json_to_option(pool, rest) : NULL;
  if (!keys) return SHALE_ERROR_MEMORY;
  model_add_input(model, sample, keys);
  return SHALE_OK;
}

static shale_status add_layers(pool *pool, shale_model *model, const json_t *record) {
  json_t *description = json_object_get(record, "model"), *item = NULL;
  size_t i = 0;
  json_array_foreach(json_object_get(description, "inputs"), i, item) TRY(add_input(pool, model, item));
  json_array_foreach(json_object_get(description, "layers"), i, item) {
    const option *keys = json_to_option(pool, item);
    if (!keys) return SHALE_ERROR_MEMORY;
    model_add_layer(model, NULL, NULL, 0, keys);
  }
  TRY(fault_report(&model->fault));
  json_array_foreach(json_object_get(description, "outputs"), i, item) {
    layer *output = json_is_string(item) ? model_find_layer(model, json_string_value(item)) : NULL;
    if (!output) return REFUSE("output %zu is none of the layers", i);
    shale_output(&output->tensor);
  }
  TRY(model->pool.status);
  return model_seal(model);
}

/* The keys of model_create: the caller's, or else the file's. */
static shale_status merge_settings(pool *pool, const json_t *description, options *given, option **result) {
  static const char *const keys[] = {"dtype", "seed", "layout", "split", "device", "batch", "rank_memory"};
  json_t *settings = json_own(pool, json_object());
  for (int i = 0; i < COUNT(keys); i++) {
    const option *node = options_node(given, keys[i]);
    json_t *stored = json_object_get(description, keys[i]);
    if (node || stored) json_put(pool, settings, keys[i], node ? option_to_json(node) : json_incref(stored));
  }
  TRY(options_close(given));
  TRY(pool->status);
  *result = json_to_option(pool, settings);
  return pool->status;
}

/* Before any weight gets memory, which a damaged record could make vast. */
static shale_status check_sizes(const shale_model *model, const archive *archive) {
  for (const weight *w = model->weights.first; w; w = w->next) TRY(store_check_tensor(archive, w->name, w->shape));
  return SHALE_OK;
}

shale_status store_restore_model(pool *pool, shale_model *model, const archive *archive, json_t *record) {
  TRY(model_set_notes(model, json_object_get(record, "data")));
  TRY(check_sizes(model, archive));
  TRY(shale_model_build(model));
  return store_restore(&(store){.pool = pool}, model, archive, record);
}

shale_status store_load_model(pool *pool, shale_context *context, const char *path, options *reader,
                              shale_model **model) {
  comm *comm = &context->comm;
  archive *file = NULL;
  json_t *record = NULL;
  option *settings = NULL;
  TRY(archive_open(pool, context, path, false, &file));
  TRY(store_read_record(pool, file, &record));
  TRY(comm_agree(comm, merge_settings(pool, json_object_get(record, "model"), reader, &settings)));
  options merged;
  options_open(&merged, settings);
  TRY(comm_agree(comm, model_create(context, &merged, model)));
  TRY(options_close(&merged));
  if (!option_find(settings, "batch")) model_expect_samples(*model, 0);
  TRY(comm_agree(comm, blame(path, add_layers(pool, *model, record))));
  return store_restore_model(pool, *model, file, record);
}

/* Takes a model's weights, or one layer's, from a PyTorch state_dict or from a file that Shale wrote. */
#include "model/store.h"

#include "base/difference.h"
#include "model/members.h"

#include <string.h>

shale_status store_check_tensor(const archive *archive, const char *name, shape shape) {
  const archive_tensor *tensor = archive_find(archive, name);
  phrase wanted = shape_phrase(shape.dimensions, shape.extents);
  if (!tensor) {
    error_set("%s: the tensor '%s' of shape %s is missing; the file has", archive->name, name, wanted.text);
    for (int i = 0; i < MIN(archive->tensor_count, 8); i++)
      error_set("%s%s '%s'", shale_error_message(), i ? "," : "", archive->tensors[i].name);
    return REFUSE("%s%s", shale_error_message(),
                  archive->tensor_count > 8 ? "..."
                  : archive->tensor_count   ? ""
                                            : " none");
  }
  size_t bytes = (size_t)shape.dimensions * sizeof *shape.extents;
  if (tensor->axes == shape.dimensions && memcmp(tensor->shape, shape.extents, bytes) == 0) return SHALE_OK;
  return REFUSE("%s: the tensor '%s' has shape %s; expected %s", archive->name, name,
                shape_phrase(tensor->axes, tensor->shape).text, wanted.text);
}

shale_status store_read_items(const store *list, const archive *archive) {
  comm *comm = &archive->context->comm;
  TRY(comm_agree(comm, list->pool->status));
  for (int i = 0; i < list->item_count; i++) {
    shape wanted = {list->items[i].axes};
    memcpy(wanted.extents, list->items[i].shape, sizeof wanted.extents);
    TRY(store_check_tensor(archive, list->items[i].name, wanted));
  }

  matrix *targets = POOL_NEW(list->pool, matrix, list->item_count);
  for (int i = 0; targets && i < list->item_count; i++) {
    const matrix *own = &list->items[i].values;
    targets[i] =
        list->cautious ? matrix_allocate(list->pool, own->context, own->device, own->local.dtype, own->layout) : *own;
  }
  TRY(comm_agree(comm, targets ? list->pool->status : SHALE_ERROR_MEMORY));
  for (int i = 0; i < list->item_count; i++)
    TRY(archive_read(archive, archive_find(archive, list->items[i].name), &targets[i], list->items[i].transposed));
  for (int i = 0; list->cautious && i < list->item_count; i++)
    if (block_entries(targets[i].local) > 0)
      device_launch(targets[i].device, &COPY_KERNEL(targets[i].local, list->items[i].values.local, false));
  return SHALE_OK;
}

/* The length of a wrapper's prefix that every name has after its first `skipped` characters, or 0. */
static size_t common_prefix(const archive *file, size_t skipped) {
  static const char *const prefixes[] = {"module.", "_orig_mod."};
  for (int p = 0; p < COUNT(prefixes); p++) {
    const size_t length = strlen(prefixes[p]);
    int count = 0;
    while (count < file->tensor_count && strncmp(file->tensors[count].name + skipped, prefixes[p], length) == 0)
      count++;
    if (count > 0 && count == file->tensor_count) return length;
  }
  return 0;
}

shale_status store_open_state_dict(pool *pool, shale_context *context, const char *path, archive **result) {
  enum { WRAPPER_LIMIT = 4 };
  TRY(archive_open(pool, context, path, false, result));
  archive *file = *result;
  size_t skipped = 0;
  for (int wrappers = 0; wrappers < WRAPPER_LIMIT && common_prefix(file, skipped) > 0; wrappers++) {
    skipped += common_prefix(file, skipped);
    for (archive_tensor *t = file->tensors; t < file->tensors + file->tensor_count; t++)
      names_add(pool, &file->tensor_names, t->name + skipped, t);
  }
  return comm_agree(&context->comm, pool->status);
}

/* One taking of weights from a file. */
typedef struct {
  shale_model *model;
  pool *pool;
  archive *file;
  json_t *record;        /* NULL unless Shale wrote the file */
  const module *module;  /* whose weights are wanted, or NULL for all */
  bool spares_own_files; /* layers that name one keep its weights */
  bool lenient;          /* passes over missing and unexpected tensors */
  bool bare;             /* leaves out the file's normalisation */
  bool cautious;         /* a failure must change nothing */
} import;

/* Whether a tensor that no weight took is the file's own affair: another layer's, or a checkpoint's further state. */
static bool is_foreign(const import *from, bool whole_model, const char *name) {
  if (from->record && strchr(name, '/')) return true;
  if (!from->module || !whole_model) return false;
  const char *own = strstr(name, from->module->name);
  const size_t length = strlen(from->module->name);
  return !own || own[length] != '.' || archive_find(from->file, own) != archive_find(from->file, name);
}

/* A module's file is a whole model's state_dict, or its own, whose keys lack its name. */
static shale_status list_weights(const import *from, store *list) {
  const archive *file = from->file;
  const module *module = from->module;
  const bool whole_model = !module || archive_find(file, module->weights->name);
  const size_t skipped = whole_model ? 0 : strlen(module->name) + 1;
  bool *expected = POOL_NEW(from->pool, bool, file->tensor_count);
  if (!expected) return SHALE_ERROR_MEMORY;
  const weight *w = module ? module->weights : from->model->weights.first;
  for (int i = 0; i < (module ? module->weight_count : from->model->weights.count); i++, w = w->next) {
    const archive_tensor *tensor = archive_find(file, w->name + skipped);
    if (tensor) expected[tensor - file->tensors] = true;
    if ((from->spares_own_files && w->file) || (from->lenient && !tensor)) continue;
    TRY(store_check_tensor(file, w->name + skipped, w->shape));
    store_add(list, w->name + skipped, w->shape, w->value, false);
  }
  for (int i = 0; i < file->tensor_count && !from->lenient; i++)
    if (!expected[i] && !is_foreign(from, whole_model, file->tensors[i].name))
      return REFUSE("%s: the tensor '%s' is unexpected: the %s has no such weight", file->name, file->tensors[i].name,
                    module ? "layer" : "model");
  return from->pool->status;
}

/* The layers of a model's description, or of a block, less the keys that only training reads. */
static json_t *layers_in_use(json_t *description) {
  static const char *const of_training[] = {"frozen", "weight_decay", "p", "dropout", "momentum", "std"};
  json_t *layers = json_object_get(description, "layers");
  for (size_t i = 0; i < json_array_size(layers); i++) {
    for (int k = 0; k < COUNT(of_training); k++) json_object_del(json_array_get(layers, i), of_training[k]);
    layers_in_use(json_array_get(layers, i));
  }
  return layers;
}

static shale_status compare_layers(const import *from) {
  comm *comm = &from->model->context->comm;
  const char *difference = json_difference(from->pool, layers_in_use(json_object_get(from->record, "model")),
                                           layers_in_use(store_describe_model(from->pool, from->model)));
  TRY(comm_agree(comm, from->pool->status));
  const char *dtype = json_string_value(json_object_get(json_object_get(from->record, "model"), "dtype"));
  if (from->model->dtype == SHALE_F32 && strcmp(or_empty(dtype), "float64") == 0)
    WARN(comm, "%s: its weights are rounded to float32; `dtype: float64` keeps them", from->file->name);
  if (difference) WARN(comm, "%s: these weights were saved with other layers: %s", from->file->name, difference);
  return SHALE_OK;
}

/* Weights mean what they do only with their normalisation, so it comes with them, unless the caller chose another.
 * That of the inputs goes with the first weight, and that of the outputs with the whole model. */
static void choose_scalings(const import *from, bool complete, scaling *scalings) {
  const shale_model *model = from->model;
  comm *comm = &model->context->comm;
  const bool has_any = json_object_size(json_object_get(from->record, "normalization")) > 0;
  const bool has_first = complete || archive_find(from->file, model->weights.first->name);
  for (int i = 0; i < model_end_count(model); i++) {
    const layer *end = model_end(model, i);
    scaling *stored = &scalings[i];
    stored->borrowed = true;
    if (end->normalization.chooser == CHOSEN_BY_CALLER) {
      if (stored->kind != NORMALIZE_NONE && !normalization_is(end, stored))
        WARN(comm, "%s: '%s' keeps its own normalisation, and not the one stored with these weights", from->file->name,
             end->name);
      stored->chooser = CHOSEN_BY_NOBODY;
    } else if (stored->chooser == CHOSEN_BY_NOBODY || !(i < model->input_count ? has_first : complete)) {
      if (stored->kind != NORMALIZE_NONE || (has_any && stored->chooser == CHOSEN_BY_NOBODY))
        WARN(comm, "%s: its normalisation does not suit '%s', and is left out there", from->file->name, end->name);
      stored->chooser = CHOSEN_BY_NOBODY;
    } else if (!normalization_is(end, stored)) {
      WARN(comm, "%s: the model takes the normalisation that is stored with these weights", from->file->name);
    }
  }
}

static shale_status take(import *from, const char *path) {
  shale_model *model = from->model;
  comm *comm = &model->context->comm;
  store list = {.pool = from->pool, .cautious = from->cautious};
  TRY(store_open_state_dict(from->pool, model->context, path, &from->file));
  TRY(store_read_any_record(from->pool, from->file, &from->record));
  TRY(comm_agree(comm, list_weights(from, &list)));
  if (list.item_count == 0 && model->weights.count > 0) {
    WARN(comm, "%s: has no effect, since the model takes none of its tensors", path);
    return SHALE_OK;
  }

  scaling *scalings = NULL;
  const option *notes = NULL;
  const bool complete = !from->lenient || list.item_count == model->weights.count;
  if (from->record && !from->module && !from->bare) {
    TRY(store_read_scalings(from->pool, model, from->file, from->record, &scalings));
    if (complete) TRY(store_read_notes(model, from->record, &notes));
    if (!from->lenient) TRY(compare_layers(from));
  }
  if (from->module && json_object_size(json_object_get(from->record, "normalization")) > 0)
    WARN(comm, "%s: a layer's weights come without this file's normalisation; --weights takes all of a model", path);
  TRY(store_read_items(&list, from->file));

  model->version++;
  if (notes) model->metadata = notes;
  if (scalings) {
    choose_scalings(from, complete, scalings);
    store_apply_scalings(model, scalings);
  }
  return SHALE_OK;
}

static shale_status load(import from, const char *path) {
  pool pool = {0};
  from.pool = &pool;
  shale_status status = take(&from, path);
  pool_release(&pool);
  return status;
}

shale_status model_load_module_files(shale_model *model) {
  for (const module *module = model->modules; module; module = module->next) {
    if (!module->file || module->weight_count == 0) continue;
    if (module->file->kind == OPTION_MAP)
      TRY(model_load_module_arrays(model, module));
    else
      TRY(load((import){.model = model, .module = module}, module->file->text));
  }
  return SHALE_OK;
}

shale_status model_load_other_weights(shale_model *model, const char *path) {
  TRY(shale_model_build(model));
  TRY(load((import){.model = model, .spares_own_files = true}, path));
  const weight *spoilt = NULL;
  TRY(store_find_spoilt_weight(model, false, &spoilt));
  if (spoilt) WARN(&model->context->comm, "%s: the weight '%s' has a NaN", path, spoilt->name);
  return SHALE_OK;
}

static shale_status read_import(pool *pool, const char *text, import *from) {
  options reader;
  TRY(options_open_text(&reader, pool, text));
  from->lenient = !options_flag(&reader, "strict", true);
  from->bare = !options_flag(&reader, "normalization", true);
  return options_close(&reader);
}

shale_status shale_model_load_weights(shale_model *model, const char *path, const char *options) {
  ENTER(model);
  comm *comm = &model->context->comm;
  TRY(comm_check(comm, "shale_model_load_weights(%s, %s)", or_empty(path), or_empty(options)));
  if (!path) return REFUSE("the path of the weights is missing");
  TRY(shale_model_build(model));
  pool pool = {0};
import from = {.model = model, .cautious = true };
  shale_status status = comm_agree(comm, read_import(&pool, options, &from));
  pool_release(&pool);
  return status == SHALE_OK ? load(from, path) : status;
}

/* Takes a model's weights, or one layer's, from a PyTorch state_dict. */
#include "layers/store.h"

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
  TRY(comm_agree(&archive->context->comm, list->pool->status));
  for (int i = 0; i < list->item_count; i++) {
    shape wanted = {list->items[i].axes};
    memcpy(wanted.extents, list->items[i].shape, sizeof wanted.extents);
    TRY(store_check_tensor(archive, list->items[i].name, wanted));
  }
  for (int i = 0; i < list->item_count; i++) {
    const archive_item *item = &list->items[i];
    TRY(archive_read(archive, archive_find(archive, item->name), &item->values, item->transposed));
  }
  return SHALE_OK;
}

/* Which weights a file is to fill: those of one layer, or (with NULL) of all. Its names lack the first `skipped`
 * characters of theirs. */
typedef struct {
  const layer *layer;
  size_t skipped;
  bool spares_own_files; /* layers that name one keep its weights */
  bool lenient;          /* passes over missing and unexpected tensors */
} scope;

static bool covers(scope scope, const weight *w) {
  return scope.layer ? w->layer == scope.layer : !(scope.spares_own_files && w->layer->weights_file);
}

static bool is_expected(const shale_model *model, scope scope, const char *name) {
  if (!scope.layer) return model_find_weight(model, name);
  size_t length = strlen(scope.layer->name);
  if (!scope.skipped && (strncmp(name, scope.layer->name, length) != 0 || name[length] != '.'))
    return true; /* another layer's, in the file of a whole model */
  for (const weight *w = model->weights; w; w = w->next)
    if (covers(scope, w) && strcmp(w->name + scope.skipped, name) == 0) return true;
  return false;
}

static bool takes(const archive *file, scope scope, const weight *w) {
  return covers(scope, w) && (!scope.lenient || archive_find(file, w->name));
}

/* Checks everything first, so that a refused file changes nothing. */
static shale_status fill(shale_model *model, const archive *file, scope scope) {
  for (const weight *w = model->weights; w; w = w->next)
    if (takes(file, scope, w)) TRY(store_check_tensor(file, w->name + scope.skipped, w->shape));
  for (int i = 0; i < file->tensor_count && !scope.lenient; i++)
    if (!is_expected(model, scope, file->tensors[i].name))
      return REFUSE("%s: the tensor '%s' is unexpected: the %s has no such weight", file->name, file->tensors[i].name,
                    scope.layer ? "layer" : "model");
  model->version++;
  for (const weight *w = model->weights; w; w = w->next)
    if (takes(file, scope, w)) TRY(archive_read(file, archive_find(file, w->name + scope.skipped), &w->value, false));
  return SHALE_OK;
}

/* A layer's file is a whole model's state_dict, or the module's own, whose keys lack the layer's name. */
static shale_status load(shale_model *model, const char *path, scope scope) {
  const layer *layer = scope.layer;
  pool pool = {0};
  archive *file = NULL;
  shale_status status = archive_open(&pool, model->context, path, false, &file);
  if (status == SHALE_OK) {
    if (layer && !archive_find(file, layer->weights->name)) scope.skipped = strlen(layer->name) + 1;
    status = fill(model, file, scope);
  }
  pool_release(&pool);
  return status;
}

shale_status model_load_layer_files(shale_model *model) {
  for (const layer *layer = model->first; layer; layer = layer->next) {
    const option *node = layer->weights_file;
    if (!node || layer->weight_count == 0) continue;
    if (node->kind != OPTION_SCALAR) return OPTION_REFUSE(node, "weights is not text; expected a file's path");
    TRY(load(model, node->text, (scope){layer}));
  }
  return SHALE_OK;
}

shale_status model_load_other_weights(shale_model *model, const char *path) {
  TRY(shale_model_build(model));
  return load(model, path, (scope){.spares_own_files = true});
}

static shale_status read_strictness(pool *pool, const char *text, scope *scope) {
  options reader;
  TRY(options_open_text(&reader, pool, text));
  scope->lenient = !options_flag(&reader, "strict", true);
  return options_close(&reader);
}

shale_status shale_model_load_weights(shale_model *model, const char *path, const char *options) {
  comm *comm = &model->context->comm;
  TRY(comm_check(comm, "shale_model_load_weights(%s, %s)", or_empty(path), or_empty(options)));
  if (!path) return REFUSE("the path of the weights is missing");
  TRY(shale_model_build(model));
  pool pool = {0};
  scope all = {0};
  shale_status status = comm_agree(comm, read_strictness(&pool, options, &all));
  pool_release(&pool);
  return status == SHALE_OK ? load(model, path, all) : status;
}

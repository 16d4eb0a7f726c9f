/* Takes a layer's weights from arrays in any files, which its key `weights` names one by one. */
#include "model/store.h"

#include "io/collection.h"
#include "model/members.h"

#include <string.h>

typedef struct {
  const char *path;
  bool transposed;
  source_options text;
} named_array;

static shale_status read_entry(const option *entry, named_array *array) {
  *array = (named_array){.path = entry->text};
  if (entry->kind == OPTION_SCALAR) return SHALE_OK;
  options reader;
  options_open(&reader, entry);
  options_require(&reader, "file");
  array->path = options_text(&reader, "file", "");
  array->transposed = options_flag(&reader, "transpose", false);
  array->text = source_options_from(&reader);
  return options_close(&reader);
}

shale_status store_open_array(pool *pool, shale_context *context, const char *folder, const option *entry,
                              source **file) {
  named_array array;
  TRY(read_entry(entry, &array));
  return collection_open(
      pool, context, &(collection_request){.folder = folder, .paths = &array.path, .path_count = 1, .text = array.text},
      file);
}

/* Within a block, that includes the inner layer's name. */
static const char *key_of(const module *module, const weight *w) { return w->name + strlen(module->name) + 1; }

static shale_status check_keys(pool *pool, const module *module) {
  const char **keys = POOL_NEW(pool, const char *, module->weight_count);
  name_table known = {0};
  const weight *w = module->weights;
  for (int i = 0; keys && i < module->weight_count; i++, w = w->next) {
    keys[i] = key_of(module, w);
    names_add(pool, &known, keys[i], keys);
  }
  if (!keys || pool->status != SHALE_OK) return SHALE_ERROR_MEMORY;

  for (const option *entry = module->file->first; entry; entry = entry->next)
    if (!names_find(&known, entry->key))
      return OPTION_REFUSE(entry, "layer '%s' has no weight '%s' (it has %s)%s", module->name, entry->key,
                           names_phrase(keys, module->weight_count).text,
                           nearest_phrase(entry->key, keys, module->weight_count).text);
  return SHALE_OK;
}

/* Extents of 1 do not count, so that a row or a column of a table serves as a vector. */
static bool same_extents(shape a, shape b) {
  for (int i = 0, j = 0;; i++, j++) {
    while (i < a.dimensions && a.extents[i] == 1) i++;
    while (j < b.dimensions && b.extents[j] == 1) j++;
    if (i == a.dimensions || j == b.dimensions) return i == a.dimensions && j == b.dimensions;
    if (a.extents[i] != b.extents[j]) return false;
  }
}

static shale_status check_shape(const source *file, bool transposed, const weight *w) {
  if (transposed && file->axes > 2)
    return REFUSE("%s: has the shape %s, but transpose is for matrices", file->name,
                  shape_phrase(file->axes, file->shape).text);
  shape given = {.dimensions = file->axes};
  memcpy(given.extents, file->shape, sizeof given.extents);
  const shape upright = {.dimensions = 2, .extents = {file->rows, file->columns}};
  const shape turned = {.dimensions = 2, .extents = {file->columns, file->rows}};
  if (file->axes <= 2) given = transposed ? turned : upright;
  if (same_extents(given, w->shape)) return SHALE_OK;

  const bool fits_turned = file->axes == 2 && same_extents(transposed ? upright : turned, w->shape);
  const char *hint =
      transposed ? "; leave out transpose" : "; add transpose: true, as in {file: FILE, transpose: true}";
  return REFUSE("%s: has the shape %s%s, but the weight '%s' needs %s%s", file->name,
                shape_phrase(given.dimensions, given.extents).text, transposed ? " once transposed" : "", w->name,
                shape_phrase(w->shape.dimensions, w->shape.extents).text, fits_turned ? hint : "");
}

/* Where the file's rows are not the weight's, its entries pass through a copy that each rank has whole. */
static shale_status read_values(pool *pool, source *file, bool transposed, const matrix *to) {
  const selection finite = {.finite = true};
  if ((transposed ? file->columns : file->rows) == matrix_rows(to))
    return source_read(file, 0, &finite, to, transposed);

  shale_context *context = to->context;
  const distribution by_rows = {.rows = rule_whole(transposed ? file->rows : file->columns),
                                .columns = rule_whole(transposed ? file->columns : file->rows)};
  const matrix copy = matrix_allocate(pool, context, &context->cpu, to->local.dtype, by_rows);
  TRY(comm_agree(&context->comm, pool->status));
  TRY(source_read(file, 0, &finite, &copy, !transposed));

  const distribution as_wanted = {.rows = rule_whole(matrix_columns(to)), .columns = rule_whole(matrix_rows(to))};
  matrix same = matrix_describe(context, &context->cpu, to->local.dtype, as_wanted);
  same.local.address = copy.local.address;
  return matrix_move(&same, to, MOVE_TRANSPOSE);
}

static shale_status take_array(pool *pool, const module *module, const weight *w) {
  const option *entry = option_find(module->file, key_of(module, w));
  const bool counts_batches = w->statistic && w->shape.dimensions == 0;
  if (!entry && (counts_batches || w->file != module->file)) return SHALE_OK;
  if (!entry)
    return OPTION_REFUSE(module->file, "layer '%s': weights lacks '%s', of the shape %s", module->name,
                         key_of(module, w), shape_phrase(w->shape.dimensions, w->shape.extents).text);

  named_array array;
  source *file = NULL;
  TRY(read_entry(entry, &array));
  TRY(source_open(pool, w->value.context, array.path, &array.text, &file));
  TRY(option_locate(entry, check_shape(file, array.transposed, w)));
  return read_values(pool, file, array.transposed, &w->value);
}

shale_status model_load_module_arrays(shale_model *model, const module *module) {
  pool pool = {0};
  shale_status status = comm_agree(&model->context->comm, check_keys(&pool, module));
  const weight *w = module->weights;
  for (int i = 0; i < module->weight_count && status == SHALE_OK; i++, w = w->next) {
    pool_rewind(&pool);
    status = take_array(&pool, module, w);
  }
  pool_release(&pool);
  model->version++;
  return status;
}

/* Opens an ONNX file on all ranks, and fills a model's weights from it. */
#include "model/onnx/onnx.h"

#include "io/slab.h"
#include "io/source.h"
#include "model/members.h"
#include "model/onnx/lowering.h"

struct onnx_weights {
  pool pool; /* with all of the file, until the weights have been given */
  const sketch *first;
};

static void release_weights(void *owner, void *weights) { pool_release(&((struct onnx_weights *)weights)->pool); }

static shale_status open_here(pool *pool, const char *path, const option *sizes, onnx_model **result, uint64_t *hash) {
  onnx_model *imported = *result = POOL_NEW(pool, onnx_model, 1);
  struct onnx_weights *weights = POOL_NEW(pool, struct onnx_weights, 1);
  const char *kept_path = pool_format(pool, "%s", path);
  if (!imported || !weights || !kept_path || !pool_defer(pool, release_weights, NULL, weights))
    return SHALE_ERROR_MEMORY;

  onnx_file file = {.pool = &weights->pool, .path = kept_path};
  lowered_graph lowered;
  TRY(onnx_file_read(&file));
  shale_status status = onnx_lower(&file, sizes, &lowered);
  if (status == SHALE_OK)
    status = options_parse_document(pool, lowered.keys, strlen(lowered.keys), NULL, &imported->keys);
  if (status != SHALE_OK) return FAIL(status, "%s: %s", path, shale_error_message());

  imported->path = kept_path;
  weights->first = lowered.first;
  imported->weights = weights;
  imported->any_grid = lowered.any_grid;
  imported->heeds_caller = lowered.heeds_caller;
  *hash = name_hash(lowered.keys) + (uint64_t)file.bytes;
  return SHALE_OK;
}

shale_status onnx_open(pool *pool, shale_context *context, const char *path, const option *sizes, onnx_model **result) {
  uint64_t hash = 0;
  TRY(comm_agree(&context->comm, open_here(pool, path, sizes, result, &hash)));
  int64_t extremes[] = {(int64_t)(hash >> 1), -(int64_t)(hash >> 1)};
  comm_allreduce(&context->comm, OVER_ALL, extremes, COUNT(extremes), SHALE_I64, REDUCE_MAX);
  return extremes[0] == -extremes[1] ? SHALE_OK : REFUSE("%s: the ranks see different files under this name", path);
}

typedef struct {
  const sketch_weight *from;
  int64_t length; /* of a row */
} filling;

static shale_status fill_slab(void *argument, const slab *piece) {
  const filling *job = argument;
  for (int64_t line = 0; line < piece->values.columns; line++)
    sketch_read_weight(job->from, (piece->first_line + line) * job->length + piece->first, piece->values.rows,
                       piece->values.dtype, block_data(block_columns(piece->values, line, 1)));
  return SHALE_OK;
}

static shale_status give_weight(const char *path, shale_model *model, const sketch *s, const sketch_weight *from) {
  const module *module = names_find(&model->module_names, s->name);
  const weight *to = module->weights;
  while (strcmp(to->key, from->key) != 0) to = to->next;
  filling job = {.from = from, .length = matrix_columns(&to->value)};
  if (matrix_rows(&to->value) * job.length != tensor_entries(from->values.shape))
    return REFUSE("%s: the weight '%s' has the shape %s, but the data need %s", path, to->name,
                  tensor_phrase(from->values.shape).text, shape_phrase(to->shape.dimensions, to->shape.extents).text);
  return slabs_fill(&to->value, &(slab_walk){.dtype = to->value.local.dtype, .visit = fill_slab, .argument = &job});
}

shale_status onnx_give_weights(onnx_model *imported, shale_model *model) {
  struct onnx_weights *weights = imported->weights;
  for (const sketch *s = weights->first; s; s = s->next)
    for (int i = 0; s->readers > 0 && !s->shares && i < s->weight_count; i++)
      TRY(give_weight(imported->path, model, s, &s->weights[i]));
  model_note_new_weights(model);
  weights->first = NULL;
  pool_release(&weights->pool);
  return SHALE_OK;
}

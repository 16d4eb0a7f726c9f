/* Unpacks an ONNX file within a bound on memory, and finds the values of its tensors. */
#include "model/onnx/file.h"

#include "io/input.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { FILE_LIMIT = INT32_MAX, CHUNK_BYTES = 1 << 16, LEAST_ALLOWANCE = 64 << 20, ALLOWANCE_PER_BYTE = 12 };
enum { SIDE_FILE_LIMIT = 4096 };

static void *take_memory(void *owner, size_t wanted) {
  onnx_file *file = owner;
  const int64_t bytes = (int64_t)(MIN(wanted, (size_t)1 << 48) / 16 + 1) * 16;
  file->allowance -= bytes;
  if (file->allowance < 0) return NULL;
  if (bytes > CHUNK_BYTES / 4) return pool_reserve(file->pool, bytes, 1);
  if (bytes > file->room) {
    file->chunk = pool_reserve(file->pool, CHUNK_BYTES, 1);
    file->room = file->chunk ? CHUNK_BYTES : 0;
  }
  if (bytes > file->room) return NULL;
  file->room -= bytes;
  return file->chunk + file->room;
}

static void leave_to_pool(void *owner, void *memory) {}

static shale_status unpack(onnx_file *file, const ProtobufCMessageDescriptor *kind, const void *bytes, size_t size,
                           ProtobufCMessage **message) {
  ProtobufCAllocator allocator = {.alloc = take_memory, .free = leave_to_pool, .allocator_data = file};
  *message = protobuf_c_message_unpack(kind, &allocator, size, bytes);
  TRY(file->pool->status);
  if (file->allowance < 0)
    return REFUSE("unpacking it is past the limit of %d times its size and %d MiB", ALLOWANCE_PER_BYTE,
                  LEAST_ALLOWANCE >> 20);
  return *message ? SHALE_OK : REFUSE("is no ONNX file, or is damaged or cut short");
}

shale_status onnx_file_unpack(onnx_file *file, const void *bytes, int64_t size) {
  static const char pointer[] = "version https://git-lfs";
  if (size >= (int64_t)strlen(pointer) && memcmp(bytes, pointer, strlen(pointer)) == 0)
    return REFUSE("is a Git LFS pointer, and not the model; `git lfs pull` fetches that");
  ProtobufCMessage *message = NULL;
  file->bytes = size;
  file->allowance = LEAST_ALLOWANCE + ALLOWANCE_PER_BYTE * size;
  TRY(unpack(file, &wire__model__descriptor, bytes, (size_t)size, &message));

  const Wire__Model *model = (const Wire__Model *)message;
  int64_t opset = 0;
  for (size_t i = 0; i < model->n_operator_sets; i++) {
    const char *domain = or_empty(model->operator_sets[i]->domain);
    if (!*domain || strcmp(domain, "ai.onnx") == 0) opset = model->operator_sets[i]->version;
  }
  if (!model->graph) return REFUSE("is no ONNX file: it has no graph");
  if (opset < FIRST_OPSET || opset > LAST_OPSET)
    return REFUSE("has opset %" PRId64 "; expected %d to %d, as the exporter's opset_version chooses", opset,
                  FIRST_OPSET, LAST_OPSET);
  file->graph = model->graph;
  file->opset = (int)opset;
  return SHALE_OK;
}

typedef struct {
  char *bytes;
  int64_t size;
} content;

static shale_status read_whole(pool *scratch, pool *keeper, const char *path, int64_t limit, content *result) {
  input *opened = NULL;
  TRY(input_open(scratch, path, &opened));
  if (opened->size > limit)
    return REFUSE("%s: has %s, past the limit of 2 GiB; larger weights go in a side file", path,
                  text_from_bytes((double)opened->size).text);
  *result = (content){.bytes = pool_reserve(keeper, opened->size, 1), .size = opened->size};
  return result->bytes ? input_read(opened, 0, result->bytes, result->size) : SHALE_ERROR_MEMORY;
}

shale_status onnx_file_read(onnx_file *file) {
  pool scratch = {0};
  content whole = {0};
  shale_status status = read_whole(&scratch, &scratch, file->path, FILE_LIMIT, &whole);
  if (status == SHALE_OK) {
    status = onnx_file_unpack(file, whole.bytes, whole.size);
    if (status == SHALE_ERROR_INPUT) error_set("%s: %s", file->path, shale_error_message());
  }
  pool_release(&scratch);
  return status;
}

shale_status onnx_file_branch(onnx_file *file, const Wire__Attribute *attribute, const Wire__Graph **graph) {
  ProtobufCMessage *message = NULL;
  if (attribute->graph.len == 0) return REFUSE("its branch is empty");
  TRY(unpack(file, &wire__graph__descriptor, attribute->graph.data, attribute->graph.len, &message));
  *graph = (const Wire__Graph *)message;
  return SHALE_OK;
}

static int folder_length(const char *path) {
  const char *slash = strrchr(path, '/');
  return slash ? (int)(slash + 1 - path) : 0;
}

static bool share_a_folder(const char *a, const char *b) {
  return folder_length(a) == folder_length(b) && memcmp(a, b, (size_t)folder_length(a)) == 0;
}

/* A link may lead to the model's folder, or to where the model's own link leads. A missing file is reported later. */
static bool lies_beside(const char *model, const char *path) {
  char target[PATH_MAX], own[PATH_MAX], folder[PATH_MAX + 2];
  if (!realpath(path, target)) return true;
  if (realpath(model, own) && share_a_folder(own, target)) return true;
  snprintf(folder, sizeof folder, "%.*s.", folder_length(model), model);
  if (!realpath(folder, own)) return false;
  snprintf(folder, sizeof folder, "%s%s", own, own[1] ? "/" : "");
  return share_a_folder(folder, target);
}

static shale_status find_side_file(onnx_file *file, const char *name, const content **result) {
  if (strncmp(name, "./", 2) == 0) name += 2;
  *result = names_find(&file->side_files, name);
  if (*result) return SHALE_OK;
  if (file->side_files.count == SIDE_FILE_LIMIT) return REFUSE("past the limit of %d side files", SIDE_FILE_LIMIT);

  const char *model = or_empty(file->path),
             *path = pool_format(file->pool, "%.*s%s", folder_length(model), model, name);
  content *read = POOL_NEW(file->pool, content, 1);
  if (!path || !read) return SHALE_ERROR_MEMORY;
  if (!file->path || !*name || strchr(name, '/') || !lies_beside(model, path))
    return REFUSE("its side file '%.200s' is not beside the model", name);
  pool scratch = {0};
  const shale_status status = read_whole(&scratch, file->pool, path, INT64_MAX, read);
  pool_release(&scratch);
  TRY(status);
  file->bytes += read->size;
  *result = names_add(file->pool, &file->side_files, name, read);
  return *result ? SHALE_OK : SHALE_ERROR_MEMORY;
}

static shale_status find_side_values(onnx_file *file, const Wire__Tensor *tensor, int64_t bytes, const char **data) {
  const char *name = "";
  int64_t offset = 0, length = bytes;
  for (size_t i = 0; i < tensor->n_side_file; i++) {
    const char *key = or_empty(tensor->side_file[i]->key), *value = or_empty(tensor->side_file[i]->value);
    int64_t *number = strcmp(key, "offset") == 0 ? &offset : strcmp(key, "length") == 0 ? &length : NULL;
    if (strcmp(key, "location") == 0) name = value;
    if (number && (!text_to_integer(value, number) || *number < 0))
      return REFUSE("its %s in the side file is '%.40s'; expected a whole number", key, value);
  }

  const content *side = NULL;
  TRY(find_side_file(file, name, &side));
  if (length != bytes) return REFUSE("it has %" PRId64 " bytes, but its shape needs %" PRId64, length, bytes);
  if (offset > side->size - bytes) return REFUSE("it lies past the end of the side file '%.200s'", name);
  *data = side->bytes + offset;
  return SHALE_OK;
}

/* Without raw bytes, the values are in the list for their type. A 16-bit real is there as its bits. */
static shale_status find_listed_values(const Wire__Tensor *tensor, constant *c) {
  const int size = c->stored_as.size;
  size_t count = tensor->n_small_integers;
  c->data = (const char *)tensor->small_integers;
  switch (c->type) {
  case TYPE_FLOAT32:
    count = tensor->n_floats;
    c->data = (const char *)tensor->floats;
    break;
  case TYPE_FLOAT64:
    count = tensor->n_doubles;
    c->data = (const char *)tensor->doubles;
    break;
  case TYPE_INT64:
    count = tensor->n_integers;
    c->data = (const char *)tensor->integers;
    break;
  case TYPE_UINT32:
  case TYPE_UINT64:
    count = tensor->n_unsigned_integers;
    c->data = (const char *)tensor->unsigned_integers;
    c->stored_as = type_element(TYPE_UINT64);
    break;
  default:
    for (int axis = 0; axis < c->shape.axes; axis++) c->strides[axis] *= (int)sizeof(int32_t) / size;
  }
  if ((int64_t)count == c->stored) return SHALE_OK;
  return REFUSE("it has %zu values, but its shape needs %" PRId64, count, c->stored);
}

shale_status onnx_file_constant(onnx_file *file, const Wire__Tensor *tensor, constant *result) {
  const element type = type_element(tensor->type);
  if (type.size == 0) return REFUSE("its type, number %d, is not covered", tensor->type);
  if (tensor->n_extents > AXIS_LIMIT) return REFUSE("it is past the limit of %d axes", AXIS_LIMIT);
  tensor_shape shape = {.axes = (int)tensor->n_extents};
  for (int axis = 0; axis < shape.axes; axis++) shape.extents[axis] = tensor->extents[axis];
  TRY(tensor_check(shape));

  const int64_t bytes = tensor_entries(shape) * type.size;
  *result = constant_on(tensor->type, shape, type, tensor->raw.data);
  if (tensor->is_in_side_file) return find_side_values(file, tensor, bytes, &result->data);
  if (!tensor->has_raw) return find_listed_values(tensor, result);
  if ((int64_t)tensor->raw.len == bytes) return SHALE_OK;
  return REFUSE("it has %zu bytes, but its shape needs %" PRId64, tensor->raw.len, bytes);
}

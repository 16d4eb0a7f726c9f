/* safetensors: a JSON header that lists tensors, then their values. */
#include "io/safetensors.h"

#include "base/json.h"
#include "io/array.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum { HEADER_LIMIT = 100000000, NOTE_PREVIEW = 100 };

static const char metadata_key[] = "__metadata__";

static const struct {
  const char *name;
  element type;
} types[] = {
    {"F32", {ELEMENT_FLOAT, 4}},    {"F64", {ELEMENT_FLOAT, 8}},    {"I32", {ELEMENT_SIGNED, 4}},
    {"I64", {ELEMENT_SIGNED, 8}},   {"F16", {ELEMENT_FLOAT, 2}},    {"BF16", {ELEMENT_BFLOAT, 2}},
    {"I8", {ELEMENT_SIGNED, 1}},    {"I16", {ELEMENT_SIGNED, 2}},   {"U8", {ELEMENT_UNSIGNED, 1}},
    {"U16", {ELEMENT_UNSIGNED, 2}}, {"U32", {ELEMENT_UNSIGNED, 4}}, {"U64", {ELEMENT_UNSIGNED, 8}},
    {"BOOL", {ELEMENT_BOOL, 1}},
}; /* The first four are in the order of shale_dtype. */

static const element *type_named(const char *name) {
  for (int i = 0; i < COUNT(types); i++)
    if (strcmp(types[i].name, name) == 0) return &types[i].type;
  return NULL;
}

static bool recognises(const char *head, int64_t size) { return head[8] == '{' && little_endian(head + 5, 3) == 0; }

static json_int_t extent_at(const json_t *list, int index) {
  const json_t *entry = json_array_get(list, (size_t)index);
  return json_is_integer(entry) ? json_integer_value(entry) : -1;
}

static shale_status parse_tensor(const archive *self, json_t *entry, int64_t start, archive_tensor *tensor) {
  const json_t *shape = json_object_get(entry, "shape"), *offsets = json_object_get(entry, "data_offsets");
  json_int_t begin = extent_at(offsets, 0), end = extent_at(offsets, 1);
  tensor->type = json_string_value(json_object_get(entry, "dtype"));
  bool valid = tensor->type && json_array_size(offsets) == 2 && json_is_array(shape) &&
               json_array_size(shape) <= SOURCE_AXIS_LIMIT && begin >= 0 && end >= begin && end < INT64_MAX / 2;
  tensor->axes = valid ? (int)json_array_size(shape) : 0;
  for (int i = 0; i < tensor->axes; i++) tensor->shape[i] = extent_at(shape, i);
  tensor->count = shape_count(tensor->axes, tensor->shape);
  if (!valid || tensor->count < 0)
    return REFUSE("%s: tensor '%s' needs a dtype, a shape of up to %d axes and two data_offsets", self->name,
                  tensor->name, SOURCE_AXIS_LIMIT);
  tensor->offset = start + begin;
  tensor->bytes = end - begin;
  const element *type = type_named(tensor->type);
  if (type && tensor->count * type->size != tensor->bytes)
    return REFUSE("%s: tensor '%s' has %" PRId64 " bytes, which is not %s of %s", self->name, tensor->name,
                  tensor->bytes, shape_phrase(tensor->axes, tensor->shape).text, tensor->type);
  return SHALE_OK;
}

static int by_offset(const void *first, const void *second) {
  const archive_tensor *a = first, *b = second;
  if (a->offset != b->offset) return a->offset < b->offset ? -1 : 1;
  return a->bytes != b->bytes ? (a->bytes < b->bytes ? -1 : 1) : strcmp(a->name, b->name);
}

static shale_status check_tiling(const archive *self, int64_t end) {
  qsort(self->tensors, (size_t)self->tensor_count, sizeof *self->tensors, by_offset);
  for (int i = 0; i < self->tensor_count; end += self->tensors[i++].bytes)
    if (self->tensors[i].offset != end)
      return REFUSE("%s: tensor '%s' overlaps another, or leaves a gap", self->name, self->tensors[i].name);
  TRY(input_measure(self->input, end));
  if (self->input->size == end) return SHALE_OK;
  return REFUSE("%s: the file is %s: expected %" PRId64 " bytes, found %" PRId64, self->name,
                self->input->size < end ? "truncated" : "longer than its header says", end, self->input->size);
}

static shale_status load_header(pool *pool, const archive *self, json_t **root, int64_t *start) {
  char prefix[8];
  TRY(input_read(self->input, 0, prefix, sizeof prefix));
  uint64_t length = little_endian(prefix, 8);
  if (length > HEADER_LIMIT)
    return REFUSE("%s: the header claims %" PRIu64 " bytes; the limit is %d", self->name, length, HEADER_LIMIT);
  *start = 8 + (int64_t)length;
  TRY(input_read(self->input, *start - 1, prefix, 1));
  char *text = pool_reserve(pool, (int64_t)length, 1);
  if (!text) return SHALE_ERROR_MEMORY;
  TRY(input_read(self->input, 8, text, (int64_t)length));
  shale_status status = json_parse(pool, text, length, root);
  pool_drop(pool, text);
  return status == SHALE_ERROR_INPUT ? REFUSE("%s: the header is damaged: %s", self->name, shale_error_message())
                                     : status;
}

shale_status safetensors_parse(pool *pool, archive *self) {
  json_t *root = NULL, *value = NULL;
  int64_t start = 0;
  TRY(load_header(pool, self, &root, &start));
  json_t *metadata = json_object_get(root, metadata_key);
  self->tensors = POOL_NEW(pool, archive_tensor, (int64_t)json_object_size(root));
  self->notes = POOL_NEW(pool, archive_note, (int64_t)json_object_size(metadata));
  if (!self->tensors || !self->notes) return SHALE_ERROR_MEMORY;
  const char *key = NULL;
  json_object_foreach(metadata, key, value) {
    if (!json_is_string(value)) return REFUSE("%s: the metadata '%s' is not a string", self->name, key);
    self->notes[self->note_count++] = (archive_note){key, json_string_value(value)};
  }
  json_object_foreach(root, key, value) {
    if (value == metadata) continue;
    archive_tensor *tensor = &self->tensors[self->tensor_count++];
    tensor->name = key;
    TRY(parse_tensor(self, value, start, tensor));
  }
  return check_tiling(self, start);
}

shale_status safetensors_open_tensor(source *source, const archive_tensor *tensor, int axes, const int64_t *shape) {
  const element *type = type_named(tensor->type);
  if (!type)
    return REFUSE("%s: tensor '%s' is %s; expected F16, BF16, F32, F64, an integer type or BOOL", source->input->name,
                  tensor->name, tensor->type);
  return array_open(source, *type, axes, shape, tensor->offset, false);
}

static shale_status open_safetensors(source *source) {
  archive file = {.name = source->input->name, .input = source->input};
  TRY(safetensors_parse(source->pool, &file));
  const char **names = POOL_NEW(source->pool, const char *, file.tensor_count);
  if (!names) return SHALE_ERROR_MEMORY;
  for (int i = 0; i < file.tensor_count; i++) names[i] = file.tensors[i].name;
  int64_t chosen = 0;
  TRY(source_choose_member(source, names, file.tensor_count, &chosen));
  const archive_tensor *tensor = &file.tensors[chosen];
  return safetensors_open_tensor(source, tensor, tensor->axes, tensor->shape);
}

static shale_status describe(source *source, buffer *text) {
  archive file = {.name = source->input->name, .input = source->input};
  TRY(safetensors_parse(source->pool, &file));
  int64_t values = 0;
  for (const archive_tensor *t = file.tensors; t < file.tensors + file.tensor_count; t++) {
    const element *type = type_named(t->type);
    buffer_print(text, "  %s: %s %s\n", t->name, shape_phrase(t->axes, t->shape).text,
                 type ? element_name(*type).text : t->type);
    values += type ? t->count : 0;
  }
  buffer_print(text, "  %" PRId64 " values in all\n", values);
  for (const archive_note *note = file.notes; note < file.notes + file.note_count; note++) {
    int shown = (int)MIN(strcspn(note->value, "\n"), NOTE_PREVIEW);
    buffer_print(text, "  metadata %s: %.*s%s\n", note->key, shown, note->value, note->value[shown] ? "..." : "");
  }
  return SHALE_OK;
}

static bool add_item(json_t *root, const archive_item *item, json_int_t *end) {
  json_t *shape = json_array();
  bool added = !json_object_get(root, item->name);
  for (int i = 0; i < item->axes; i++) added &= json_array_append_new(shape, json_integer(item->shape[i])) == 0;
  shale_dtype dtype = item->values.local.dtype;
  json_int_t begin = *end;
  *end += shape_count(item->axes, item->shape) * (int64_t)dtype_size(dtype);
  json_t *entry =
      json_pack("{s:s, s:o, s:[II]}", "dtype", types[dtype].name, "shape", shape, "data_offsets", begin, *end);
  return json_object_set_new(root, item->name, entry) == 0 && added;
}

static int add_json(const char *text, size_t size, void *to) {
  buffer_add(to, text, (int64_t)size);
  return 0;
}

shale_status safetensors_header(const archive_content *content, buffer *to) {
  errno = 0;
  json_t *root = json_object(), *metadata = json_object();
  bool built = root && metadata;
  if (content->checksum) built &= json_object_set_new(metadata, "checksum", json_string("crc32:00000000")) == 0;
  for (int i = 0; i < content->note_count; i++)
    built &= json_object_set_new(metadata, content->notes[i].key, json_string(content->notes[i].value)) == 0;
  if (json_object_size(metadata) > 0) built &= json_object_set(root, metadata_key, metadata) == 0;
  json_decref(metadata);
  json_int_t end = 0;
  for (int i = 0; i < content->item_count; i++) built &= add_item(root, &content->items[i], &end);
  buffer_print(to, "%8s", "");
  built &= json_dump_callback(root, add_json, to, JSON_COMPACT) == 0;
  json_decref(root);
  buffer_print(to, "%*s", (int)(-to->size & 7), "");
  TRY(to->pool->status);
  if (!built && errno == ENOMEM) return FAIL(SHALE_ERROR_MEMORY, "out of memory while making a header");
  if (!built) return REFUSE("the names of tensors must differ, and names and metadata must be UTF-8");
  int64_t length = to->size - 8;
  if (length > HEADER_LIMIT) return REFUSE("the header needs %" PRId64 " bytes; the limit is %d", length, HEADER_LIMIT);
  memcpy(to->data, &length, sizeof length);
  return SHALE_OK;
}

static shale_status write_header(const sink_options *options, const char *suffix, buffer *to) {
  archive_item item = {options->tensor ? options->tensor : "matrix", .values.local.dtype = options->dtype,
                       .axes = options->axes};
  memcpy(item.shape, options->shape, sizeof item.shape);
  return safetensors_header(&(archive_content){.items = &item, .item_count = 1}, to);
}

const format safetensors_format = {"safetensors",
                                   recognises,
                                   .has_members = true,
                                   .open = open_safetensors,
                                   .read = array_read,
                                   .read_portion = array_read_portion,
                                   .describe = describe,
                                   .suffixes = {".safetensors"},
                                   .write_header = write_header};

/* NumPy's .npy: a Python dictionary, then the values. */
#include "io/array.h"

#include <stdlib.h>
#include <string.h>

enum { NPY_HEADER_LIMIT = 1 << 20, NPY_ALIGNMENT = 64 };

static const char magic[] = "\x93NUMPY";

static bool recognises(const char *head, int64_t size) { return memcmp(head, magic, strlen(magic)) == 0; }

typedef struct {
  char *at;
  const char *type;
  int axes, order; /* -1 until given */
  int64_t shape[SOURCE_AXIS_LIMIT];
} header;

static bool take(header *h, const char *token) {
  h->at += strspn(h->at, " \t\r\n");
  if (strncmp(h->at, token, strlen(token)) != 0) return false;
  h->at += strlen(token);
  return true;
}

static const char *take_string(header *h) {
  char *close = take(h, "'") || take(h, "\"") ? strchr(h->at, h->at[-1]) : NULL;
  if (!close) return NULL;
  const char *text = h->at;
  *close = '\0';
  h->at = close + 1;
  return text;
}

static bool take_shape(header *h) {
  if (!take(h, "(")) return false;
  for (h->axes = 0; !take(h, ")");) {
    if (h->axes == SOURCE_AXIS_LIMIT || *h->at < '0' || *h->at > '9') return false;
    h->shape[h->axes++] = strtoll(h->at, &h->at, 10);
    take(h, "L");
    if (!take(h, ",")) return take(h, ")");
  }
  return true;
}

static bool take_item(header *h) {
  const char *key = take_string(h);
  if (!key || !take(h, ":")) return false;
  if (strcmp(key, "shape") == 0) return take_shape(h);
  if (strcmp(key, "descr") == 0) {
    h->type = take_string(h);
    return h->type;
  }
  h->order = take(h, "True");
  return strcmp(key, "fortran_order") == 0 && (h->order || take(h, "False"));
}

static bool take_dictionary(header *h) {
  if (!take(h, "{")) return false;
  while (!take(h, "}"))
    if (!take_item(h) || (!take(h, ",") && *h->at != '}')) return false;
  return h->type && h->axes >= 0 && h->order >= 0;
}

static bool parse_type(const char *text, element *type) {
  static const char kinds[] = "biuf", *const sizes[] = {"1", "1248", "1248", "248"};
  type->big_endian = *text == '>';
  text += *text && strchr("<>|=", *text);
  const char *kind = strlen(text) == 2 ? strchr(kinds, text[0]) : NULL;
  if (!kind || !strchr(sizes[kind - kinds], text[1])) return false;
  type->kind = (element_kind)(kind - kinds);
  type->size = text[1] - '0';
  return true;
}

static shale_status open_npy(source *source) {
  char start[12];
  TRY(input_read(source->input, 0, start, sizeof start));
  if (!recognises(start, sizeof start) || start[6] < 1 || start[6] > 3)
    return REFUSE("%s: this is not a .npy file of version 1, 2 or 3", source->name);
  int width = start[6] == 1 ? 2 : 4;
  int64_t length = (int64_t)little_endian(start + 8, width);
  if (length > NPY_HEADER_LIMIT)
    return REFUSE("%s: the header claims %" PRId64 " bytes; the limit is %d", source->name, length, NPY_HEADER_LIMIT);
  header h = {POOL_NEW(source->pool, char, length + 1), .axes = -1, .order = -1};
  if (!h.at) return SHALE_ERROR_MEMORY;
  TRY(input_read(source->input, 8 + width, h.at, length));
  if (!take_dictionary(&h)) {
    if (*h.at == '[') return REFUSE("%s: the array has named fields; save a plain array of numbers", source->name);
    return REFUSE("%s: the header is damaged near '%.20s'; expected descr, fortran_order and a shape of up to %d axes",
                  source->name, h.at, SOURCE_AXIS_LIMIT);
  }
  element type;
  if (!parse_type(h.type, &type))
    return REFUSE(
        "%s: the array's type is '%.20s'; expected real numbers, integers or booleans: convert it with astype",
        source->name, h.type);
  source->column_major = h.order;
  return array_open(source, type, h.axes, h.shape, 8 + width + length, true);
}

static shale_status write_header(const sink_options *options, const char *suffix, buffer *to) {
  buffer_print(to, "%s....{'descr': '<%c%zu', 'fortran_order': False, 'shape': (", magic,
               dtype_is_real(options->dtype) ? 'f' : 'i', dtype_size(options->dtype));
  for (int i = 0; i < options->axes; i++) buffer_print(to, "%s%" PRId64, i ? ", " : "", options->shape[i]);
  buffer_print(to, "%s), }", options->axes == 1 ? "," : "");
  buffer_print(to, "%*s\n", (int)(NPY_ALIGNMENT - 1 - to->size % NPY_ALIGNMENT), "");
  TRY(to->pool->status);
  uint16_t version_and_length[] = {1, (uint16_t)(to->size - 10)};
  memcpy(to->data + strlen(magic), version_and_length, sizeof version_and_length);
  return SHALE_OK;
}

const format npy_format = {"NumPy",
                           recognises,
                           .open = open_npy,
                           .read = array_read,
                           .read_portion = array_read_portion,
                           .suffixes = {".npy"},
                           .write_header = write_header};

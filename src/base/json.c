/* Jansson values that belong to a pool. */
#include "base/json.h"

#include "base/text.h"
#include "base/unicode.h"

#include <errno.h>
#include <math.h>
#include <string.h>

static void *run_out(pool *pool) {
  if (pool->status == SHALE_OK) pool->status = FAIL(SHALE_ERROR_MEMORY, "out of memory while making JSON");
  return NULL;
}

static void release(void *owner, void *value) { json_decref(value); }

json_t *json_own(pool *pool, json_t *value) {
  return value && pool_defer(pool, release, NULL, value) ? value : run_out(pool);
}

/* Jansson takes a lack of memory for bad syntax, and a sound checkpoint must not be thought damaged. */
shale_status json_parse(pool *pool, const char *text, size_t length, json_t **value) {
  json_error_t error;
  errno = 0;
  *value = json_loadb(text, length, JSON_REJECT_DUPLICATES, &error);
  if (!*value && errno == ENOMEM) return FAIL(SHALE_ERROR_MEMORY, "out of memory while reading JSON");
  if (!*value) return REFUSE("%s", error.text);
  return json_own(pool, *value) ? SHALE_OK : SHALE_ERROR_MEMORY;
}

json_t *json_put(pool *pool, json_t *container, const char *key, json_t *value) {
  int failed = key ? json_object_set_new(container, key, value) : json_array_append_new(container, value);
  return failed ? run_out(pool) : value;
}

json_t *json_from_real(double value) { return isfinite(value) ? json_real(value) : json_null(); }

json_t *json_from_text(const char *text) {
  const size_t bytes = strlen(text);
  char *utf8 = memory_allocate(2 * bytes + 1);
  json_t *value = utf8 && unicode_copy(text, (int64_t)bytes, utf8) == SHALE_OK ? json_string(utf8) : NULL;
  memory_release(utf8);
  return value;
}

double json_to_real(const json_t *value) { return json_is_number(value) ? json_number_value(value) : NAN; }

char *json_format(pool *pool, const json_t *value, size_t flags) {
  size_t length = json_dumpb(value, NULL, 0, flags | JSON_ENCODE_ANY);
  char *text = length ? POOL_NEW(pool, char, (int64_t)length + 1) : NULL;
  return text && json_dumpb(value, text, length, flags | JSON_ENCODE_ANY) == length ? text : run_out(pool);
}

static const char *scalar_text(pool *pool, const json_t *value) {
  if (json_is_string(value)) return pool_format(pool, "%s", json_string_value(value));
  if (json_is_real(value)) return pool_format(pool, "%s", text_from_real(json_real_value(value)).text);
  return json_format(pool, value, 0);
}

option *json_to_option(pool *pool, json_t *value) {
  option *node = POOL_NEW(pool, option, 1);
  if (!node) return NULL;
  node->kind = json_is_object(value) ? OPTION_MAP : json_is_array(value) ? OPTION_LIST : OPTION_SCALAR;
  node->count = (int)(json_object_size(value) + json_array_size(value));
  node->quoted = json_is_string(value);
  if (node->kind == OPTION_SCALAR) node->text = scalar_text(pool, value);
  option **tail = &node->first;
  void *entry = json_object_iter(value);
  for (int i = 0; i < node->count; i++, tail = &(*tail)->next) {
    *tail = json_to_option(pool, entry ? json_object_iter_value(entry) : json_array_get(value, (size_t)i));
    if (!*tail) return NULL;
    if (entry) (*tail)->key = pool_format(pool, "%s", json_object_iter_key(entry));
    entry = json_object_iter_next(value, entry);
  }
  return pool->status == SHALE_OK ? node : NULL;
}

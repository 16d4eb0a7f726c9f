/* Finds where two JSON values first differ. */
#include "base/difference.h"

#include "base/text.h"

#include <stdio.h>
#include <string.h>

typedef struct {
  char place[256]; /* as --set would name it */
  const json_t *stored, *present;
} difference;

static bool differs(json_t *stored, json_t *present, difference *found);

static bool differs_at(const char *key, json_t *stored, json_t *present, difference *found) {
  size_t length = strlen(found->place);
  snprintf(found->place + length, sizeof found->place - length, "%s%s", length ? "." : "", key);
  if (differs(stored, present, found)) return true;
  found->place[length] = '\0';
  return false;
}

static bool differs(json_t *stored, json_t *present, difference *found) {
  if (json_is_object(stored) && json_is_object(present)) {
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach(stored, key, value) {
      if (differs_at(key, value, json_object_get(present, key), found)) return true;
    }
    json_object_foreach(present, key, value) {
      if (!json_object_get(stored, key)) return differs_at(key, NULL, value, found);
    }
    return false;
  }
  if (json_is_object(json_array_get(stored, 0)) && json_is_array(present)) {
    for (size_t i = 0; i < MAX(json_array_size(stored), json_array_size(present)); i++)
      if (differs_at(text_from_real((double)i).text, json_array_get(stored, i), json_array_get(present, i), found))
        return true;
    return false;
  }
  found->stored = stored;
  found->present = present;
  return !json_equal(stored, present) && !(json_to_real(stored) == json_to_real(present));
}

static const char *quote(pool *pool, const json_t *value) {
  const char *text = json_is_string(value) ? json_string_value(value)
                     : value               ? json_format(pool, value, JSON_REAL_PRECISION(15))
                                           : NULL;
  return text ? text : "absent";
}

const char *json_difference(pool *pool, json_t *there, json_t *here) {
  difference found = {0};
  if (!differs(there, here, &found)) return NULL;
  return pool_format(pool, "%s is %s there, but %s here", found.place, quote(pool, found.stored),
                     quote(pool, found.present));
}

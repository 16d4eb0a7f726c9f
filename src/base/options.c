/* Reads typed values from an option tree, and refuses unknown keys. */
#include "base/options.h"

#include "base/text.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

bool option_is_null(const option *node) {
  return node->kind == OPTION_SCALAR && !node->quoted &&
         (node->text[0] == '\0' || strcmp(node->text, "~") == 0 || strcasecmp(node->text, "null") == 0);
}

option *option_find(const option *map, const char *key) {
  if (!map || map->kind != OPTION_MAP) return NULL;
  for (option *entry = map->first; entry; entry = entry->next)
    if (strcmp(entry->key, key) == 0) return option_is_null(entry) ? NULL : entry;
  return NULL;
}

shale_status option_locate(const option *node, shale_status status) {
  if (status == SHALE_ERROR_INPUT && node && node->file)
    error_set("%s:%d: %s", node->file, node->line, shale_error_message());
  return status;
}

static shale_status expected(const option *node, const char *what) {
  const char *key = node->key ? node->key : "an item";
  if (node->kind == OPTION_SCALAR) return OPTION_REFUSE(node, "%s is '%s'; expected %s", key, node->text, what);
  return OPTION_REFUSE(node, "%s is a %s; expected %s", key, node->kind == OPTION_LIST ? "list" : "mapping", what);
}

static shale_status expected_range(const option *node, const char *what, double least, double most) {
  if (most < 0x1p62)
    error_set("%s from %s to %s", what, text_from_real(least).text, text_from_real(most).text);
  else if (least > -0x1p62)
    error_set("%s of at least %s", what, text_from_real(least).text);
  else
    error_set("%s", what);
  return expected(node, shale_error_message());
}

static bool parse_real(const option *node, double *value) {
  char *end = NULL;
  if (node->kind != OPTION_SCALAR) return false;
  *value = text_to_real(node->text, &end);
  return end != node->text && *end == '\0' && isfinite(*value);
}

static bool parse_integer(const option *node, int64_t *value) {
  double real = 0;
  if (node->kind == OPTION_SCALAR && text_to_integer(node->text, value)) return true;
  if (!parse_real(node, &real) || fabs(real) > 0x1p53 || real != floor(real)) return false;
  *value = (int64_t)real; /* such as 1e6 */
  return true;
}

shale_status option_to_integer(const option *node, int64_t least, int64_t most, int64_t *value) {
  int64_t parsed = 0;
  if (!parse_integer(node, &parsed) || parsed < least || parsed > most)
    return expected_range(node, "a whole number", (double)least, (double)most);
  *value = parsed;
  return SHALE_OK;
}

shale_status option_to_real(const option *node, double least, double most, double *value) {
  double parsed = 0;
  if (!parse_real(node, &parsed) || parsed < least || parsed > most)
    return expected_range(node, "a number", least, most);
  *value = parsed;
  return SHALE_OK;
}

void options_open(options *reader, const option *map) {
  reader->map = map;
  reader->asked_count = 0;
  reader->bad_choice = false;
  reader->fault.status = SHALE_OK;
}

static bool was_asked(const options *reader, const char *key) {
  for (int i = 0; i < reader->asked_count; i++)
    if (strcmp(reader->asked[i], key) == 0) return true;
  return false;
}

shale_status options_open_text(options *reader, pool *pool, const char *text) {
  option *map = NULL;
  shale_status status = options_parse(pool, text, &map);
  options_open(reader, status == SHALE_OK ? map : NULL);
  return status;
}

const option *options_node(options *reader, const char *key) {
  if (!was_asked(reader, key) && reader->asked_count < OPTIONS_KEY_LIMIT) reader->asked[reader->asked_count++] = key;
  if (reader->map && reader->map->kind == OPTION_SCALAR && strcmp(key, "type") == 0) return reader->map;
  return option_find(reader->map, key);
}

const char *options_text(options *reader, const char *key, const char *fallback) {
  const option *node = options_node(reader, key);
  if (node && node->kind == OPTION_SCALAR) return node->text;
  if (node) fault_keep(&reader->fault, expected(node, "text"));
  return fallback;
}

int64_t options_integer(options *reader, const char *key, int64_t fallback, int64_t least, int64_t most) {
  const option *node = options_node(reader, key);
  if (node) fault_keep(&reader->fault, option_to_integer(node, least, most, &fallback));
  return fallback;
}

double options_real(options *reader, const char *key, double fallback, double least, double most) {
  const option *node = options_node(reader, key);
  if (node) fault_keep(&reader->fault, option_to_real(node, least, most, &fallback));
  return fallback;
}

/* The position of a word among "a|b|c", in any letter case, or -1. */
static int position_among(const option *node, const char *choices) {
  for (int position = 0; node->kind == OPTION_SCALAR; position++) {
    size_t length = strcspn(choices, "|");
    if (strlen(node->text) == length && strncasecmp(node->text, choices, length) == 0) return position;
    if (choices[length] == '\0') break;
    choices += length + 1;
  }
  return -1;
}

bool options_flag(options *reader, const char *key, bool fallback) {
  const option *node = options_node(reader, key);
  int position = node ? position_among(node, "false|true|no|yes|off|on|0|1") : fallback;
  if (position >= 0) return position % 2;
  fault_keep(&reader->fault, expected(node, "true or false"));
  return fallback;
}

int options_choice(options *reader, const char *key, int fallback, const char *choices) {
  const option *node = options_node(reader, key);
  int position = node ? position_among(node, choices) : fallback;
  if (!node || position >= 0) return position;
  reader->bad_choice = true;
  fault_keep(&reader->fault, expected(node, choices));
  return fallback;
}

int options_row(options *reader, const char *key, const char *fallback, const void *rows, int count, size_t size) {
  char choices[ERROR_CAPACITY] = "";
  int usual = 0;
  for (int i = 0; i < count; i++) {
    const char *name = *(const char *const *)((const char *)rows + (size_t)i * size);
    const size_t length = strlen(choices);
    snprintf(choices + length, sizeof choices - length, "%s%s", i > 0 ? "|" : "", name);
    if (strcmp(name, fallback) == 0) usual = i;
  }
  return options_choice(reader, key, usual, choices);
}

void options_require(options *reader, const char *key) {
  if (!options_node(reader, key))
    fault_keep(&reader->fault, OPTION_REFUSE(reader->map, "the key '%s' is missing", key));
}

shale_status options_close(options *reader) {
  const option *map = reader->map;
  if (map && map->kind != OPTION_MAP && (map->kind == OPTION_LIST || !was_asked(reader, "type")))
    return expected(map, "a mapping of keys to values");
  /* An unknown key comes first, as it is often the misspelt form of a missing one. But a bad choice may be what made
   * it unknown. */
  if (reader->bad_choice) return fault_report(&reader->fault);
  for (const option *entry = map ? map->first : NULL; entry; entry = entry->next) {
    if (was_asked(reader, entry->key)) continue;
    suggestion nearest = {.typed = entry->key};
    for (int i = 0; i < reader->asked_count; i++) suggestion_offer(&nearest, reader->asked[i]);
    error_set("unknown key '%s'%s", entry->key, suggestion_phrase(&nearest).text);
    for (int i = 0; !nearest.best && i < reader->asked_count; i++)
      error_set("%s%s%s", shale_error_message(), i ? ", " : "; expected one of ", reader->asked[i]);
    return option_locate(entry, SHALE_ERROR_INPUT);
  }
  return fault_report(&reader->fault);
}

void option_replace(option *map, const char *key, option *value) {
  option **link = &map->first;
  while (*link && strcmp((*link)->key, key) != 0) link = &(*link)->next;
  if (*link) {
    *link = (*link)->next;
    map->count--;
  }
  if (!value) return;
  value->key = key;
  value->next = *link;
  *link = value;
  map->count++;
}

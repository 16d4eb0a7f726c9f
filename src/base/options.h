/* Options: a YAML tree that remembers where each value was written, and a reader that refuses unknown keys. */
#ifndef BASE_OPTIONS_H
#define BASE_OPTIONS_H

#include "base/memory.h"

enum { OPTIONS_DEPTH_LIMIT = 32, OPTIONS_NODE_LIMIT = 200000, OPTIONS_KEY_LIMIT = 48 };

typedef enum { OPTION_SCALAR, OPTION_LIST, OPTION_MAP } option_kind;

typedef struct option {
  option_kind kind;
  const char *key;  /* in a map */
  const char *text; /* of a scalar */
  bool quoted;
  const char *file; /* NULL if it came from no file */
  int line, count;
  struct option *first, *next;
} option;

/* Parses an options argument into a map: "a: 1, b: 2", with or without braces, or lines. NULL is an empty map. */
shale_status options_parse(pool *pool, const char *text, option **map);

/* Parses any YAML or JSON document. `file` names it in messages, and may be NULL. */
shale_status options_parse_document(pool *pool, const char *text, size_t length, const char *file, option **root);

/* Sets the value at a dotted path such as "model.0.units" to YAML text, making the maps on the way. */
shale_status options_set(pool *pool, option *map, const char *path, const char *value);

/* A deep copy, or NULL if memory ran out. */
option *option_copy(pool *pool, const option *node);

bool option_is_null(const option *node);

/* NULL if `map` is NULL, lacks the key, or holds null there. */
option *option_find(const option *map, const char *key);

/* Gives a mapping a key, or with a NULL value takes it away. */
void option_replace(option *map, const char *key, option *value);

/* A new Jansson value with numbers and booleans typed, or NULL if memory ran out. */
struct json_t *option_to_json(const option *node);

/* Puts the node's "FILE:LINE: " before the present message, and returns `status`. */
shale_status option_locate(const option *node, shale_status status);
#define OPTION_REFUSE(node, ...) option_locate(node, REFUSE(__VA_ARGS__))

/* Reads a map key by key. A getter returns its fallback for an absent key, and for a bad value, whose failure waits
 * for options_close. A scalar in place of the map stands for {type: scalar}. */
typedef struct options {
  const option *map;
  const char *asked[OPTIONS_KEY_LIMIT];
  int asked_count;
  bool bad_choice;
  fault fault;
} options;

void options_open(options *reader, const option *map);
shale_status options_open_text(options *reader, pool *pool, const char *text); /* options_parse, and then that */
const option *options_node(options *reader, const char *key);
const char *options_text(options *reader, const char *key, const char *fallback);
int64_t options_integer(options *reader, const char *key, int64_t fallback, int64_t least, int64_t most);
double options_real(options *reader, const char *key, double fallback, double least, double most);
bool options_flag(options *reader, const char *key, bool fallback);

/* The position of the value among `choices`, which are written "a|b|c". */
int options_choice(options *reader, const char *key, int fallback, const char *choices);

/* The row that the value names, in an array of structs whose first member is a name. The fallback is one of those. */
#define OPTIONS_ROW(reader, key, fallback, rows)                                                                       \
  (&(rows)[options_row(reader, key, fallback, rows, COUNT(rows), sizeof((rows)[0]))])
int options_row(options *reader, const char *key, const char *fallback, const void *rows, int count, size_t size);

/* Fails the reader if the key is absent. */
void options_require(options *reader, const char *key);

/* Reports the first key that nobody asked for, else the first bad value. */
shale_status options_close(options *reader);

/* The same conversions for a node on its own, such as a list's item. */
shale_status option_to_integer(const option *node, int64_t least, int64_t most, int64_t *value);
shale_status option_to_real(const option *node, double least, double most, double *value);

#endif

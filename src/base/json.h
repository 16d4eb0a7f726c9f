/* Jansson values that belong to a pool. A failure sticks in the pool's status, as for an allocation. */
#ifndef BASE_JSON_H
#define BASE_JSON_H

#include "base/options.h"

#include <jansson.h>

/* Takes over a new value, which may be NULL for lack of memory, and returns it. */
json_t *json_own(pool *pool, json_t *value);

/* Reads a value for the pool to own. A refusal's message says what is wrong with the text. */
shale_status json_parse(pool *pool, const char *text, size_t length, json_t **value);

/* Hands a new value to an object, or with a NULL key to an array. Returns the value, which is now borrowed. */
json_t *json_put(pool *pool, json_t *container, const char *key, json_t *value);

/* New values. A number that is not finite is null, and text that is not UTF-8 is taken as Latin-1. */
json_t *json_from_real(double value);
json_t *json_from_text(const char *text);

/* NaN for anything but a number. */
double json_to_real(const json_t *value);

/* The value's text in the pool; `flags` are Jansson's. */
char *json_format(pool *pool, const json_t *value, size_t flags);

/* The reverse of option_to_json, or NULL if memory ran out. */
option *json_to_option(pool *pool, json_t *value);

#endif

/* A table from names to things, in which a search takes constant time. */
#ifndef BASE_NAMES_H
#define BASE_NAMES_H

#include "base/memory.h"

/* Starts as {0}. It borrows its names. */
typedef struct {
  struct name_slot *slots;
  int64_t count, capacity;
} name_table;

/* Gives a name to an item, which is not NULL, unless the name is taken. Returns the item that has the name now, or NULL
 * if the pool, which must be the same for all calls on a table, has no memory. */
void *names_add(pool *pool, name_table *table, const char *name, void *item);

/* NULL if nothing has the name. */
void *names_find(const name_table *table, const char *name);

/* The name in one of the table's `capacity` slots, or NULL. */
const char *names_at(const name_table *table, int64_t slot);

uint64_t name_hash(const char *name);

#endif

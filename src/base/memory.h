/* Host memory. Nearly all of it belongs to a pool, so that a function or an object has one thing to release. */
#ifndef BASE_MEMORY_H
#define BASE_MEMORY_H

#include "base/error.h"

#include <stdbool.h>

enum { MEMORY_ALIGNMENT = 64 };

/* Aligned, uninitialised memory, on huge pages if it is large. NULL, with the message set, if there is none. */
void *memory_allocate(size_t bytes);
void memory_release(void *memory);

/* The most bytes that this process has had resident, or NaN if the system does not say. */
double memory_peak(void);

/* Starts as {0}. A failure sticks in `status`, so a run of allocations needs one test, or one agreement. */
typedef struct {
  struct pool_entry *first, *last_used;
  struct pool_duty *duties;
  int64_t searched; /* spares looked at since it was rewound */
  shale_status status;
} pool;

/* Zeroed room for `count` items; never NULL for a count of 0. */
void *pool_allocate(pool *pool, int64_t count, size_t size);
#define POOL_NEW(pool, type, count) ((type *)pool_allocate(pool, count, sizeof(type)))

/* The same, uninitialised: pages that nobody writes cost nothing. */
void *pool_reserve(pool *pool, int64_t count, size_t size);

/* Moves an array of this pool (or NULL) to room for `count` items. On failure the old array stays. */
void *pool_resize(pool *pool, void *array, int64_t count, size_t size);

/* Makes room for one more in such an array of `count` items, which doubles whenever that is a power of two. */
static inline void *pool_make_room(pool *pool, void *array, int count, size_t size) {
  return (count & (count - 1)) == 0 ? pool_resize(pool, array, MAX(2 * count, 1), size) : array;
}

/* Releases one allocation ahead of the rest. */
void pool_drop(pool *pool, void *array);

void *pool_copy(pool *pool, const void *array, int64_t count, size_t size);
char *pool_format(pool *pool, const char *format, ...) PRINTF_LIKE(2, 3);

/* Has the pool call `release(owner, resource)` when it is cleared, latest first. If there is no memory to note that,
 * calls it at once and returns false. */
bool pool_defer(pool *pool, void (*release)(void *owner, void *resource), void *owner, void *resource);

/* Ends every allocation but keeps the memory: the same requests again, or smaller ones, allocate nothing. */
void pool_rewind(pool *pool);

/* Gives a pool spare memory for the requests that another has served. */
shale_status pool_stock(pool *to, const pool *like);

/* Releases everything. The pool may itself lie in one of its allocations. */
void pool_release(pool *pool);

/* A zeroed object whose first member is the pool that holds it, and all else that it owns. */
void *pool_create_owner(size_t size);

#endif

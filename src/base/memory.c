/* Host memory and pools. */
#include "base/memory.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { HUGE_PAGE = 2 << 20 };

/* A rewound pool looks at all its spares for each request, until it has looked this often. Then it looks at the next
 * few alone, so that a long run of unforeseen requests takes linear time. */
enum { SEARCH_BUDGET = 1 << 22, SHORT_SEARCH = 16 };

/* Lies MEMORY_ALIGNMENT bytes before the memory it describes. */
typedef struct pool_entry {
  struct pool_entry *next;
  size_t bytes;
} pool_entry;

typedef struct pool_duty {
  struct pool_duty *next;
  void (*release)(void *owner, void *resource);
  void *owner, *resource;
} pool_duty;

void *memory_allocate(size_t bytes) {
  void *memory = NULL;
  bool huge = bytes >= HUGE_PAGE;
  if (bytes > PTRDIFF_MAX / 2 || posix_memalign(&memory, huge ? HUGE_PAGE : MEMORY_ALIGNMENT, MAX(bytes, 1)) != 0) {
    if (bytes > PTRDIFF_MAX / 2)
      error_set("out of memory: more is needed than can be addressed");
    else
      error_set("out of memory: %zu more bytes are needed", bytes);
    return NULL;
  }
#ifdef MADV_HUGEPAGE
  if (huge) madvise(memory, bytes, MADV_HUGEPAGE);
#endif
  return memory;
}

void memory_release(void *memory) { free(memory); }

/* getrusage would report the peak of the parent that started this process, if that is larger. */
double memory_peak(void) {
  double kibibytes = NAN;
  char line[256];
  FILE *status = fopen("/proc/self/status", "re");
  while (status && fgets(line, sizeof line, status))
    if (strncmp(line, "VmHWM:", 6) == 0) kibibytes = (double)strtoll(line + 6, NULL, 10);
  if (status) fclose(status);
  return 1024 * kibibytes;
}

static pool_entry *entry_of(void *array) { return (pool_entry *)((char *)array - MEMORY_ALIGNMENT); }

static int64_t search_limit(const pool *pool) { return pool->searched < SEARCH_BUDGET ? INT64_MAX : SHORT_SEARCH; }

/* The smallest spare that is large enough, so that a small request never takes what a later large one needs. */
static pool_entry **best_fit(pool *pool, pool_entry **link, size_t bytes) {
  pool_entry **best = NULL;
  for (int64_t left = search_limit(pool); *link && left > 0; link = &(*link)->next, left--) {
    pool->searched++;
    if ((*link)->bytes >= bytes && (!best || (*link)->bytes < (*best)->bytes)) best = link;
    if ((*link)->bytes == bytes) break;
  }
  return best;
}

/* Makes way for a request that no spare could serve, or rising sizes would pile up. */
static void drop_largest(const pool *pool, pool_entry **link) {
  pool_entry **largest = link;
  for (int64_t left = search_limit(pool); *link && left > 0; link = &(*link)->next, left--)
    if ((*link)->bytes > (*largest)->bytes) largest = link;
  pool_entry *outgrown = *largest;
  if (outgrown) *largest = outgrown->next;
  memory_release(outgrown);
}

void *pool_reserve(pool *pool, int64_t count, size_t size) {
  size_t bytes = 0;
  if (count < 0 || __builtin_mul_overflow(count, size, &bytes) || bytes > PTRDIFF_MAX) bytes = PTRDIFF_MAX;
  pool_entry **link = pool->last_used ? &pool->last_used->next : &pool->first;
  pool_entry **spare = best_fit(pool, link, bytes), *entry = spare ? *spare : NULL;
  if (entry) {
    *spare = entry->next;
  } else {
    drop_largest(pool, link);
    entry = memory_allocate(MEMORY_ALIGNMENT + bytes);
    if (!entry) {
      pool->status = SHALE_ERROR_MEMORY;
      return NULL;
    }
    entry->bytes = bytes;
  }
  entry->next = *link;
  *link = pool->last_used = entry;
  return (char *)entry + MEMORY_ALIGNMENT;
}

void *pool_allocate(pool *pool, int64_t count, size_t size) {
  void *array = pool_reserve(pool, count, size);
  return array ? memset(array, 0, (size_t)count * size) : NULL;
}

void pool_drop(pool *pool, void *array) {
  if (!array) return;
  pool_entry *entry = entry_of(array), *before = NULL, **link = &pool->first;
  for (; *link != entry; link = &before->next) before = *link;
  *link = entry->next;
  if (pool->last_used == entry) pool->last_used = before;
  memory_release(entry);
}

void *pool_resize(pool *pool, void *array, int64_t count, size_t size) {
  void *moved = pool_reserve(pool, count, size);
  if (!moved || !array) return moved;
  memcpy(moved, array, MIN(entry_of(array)->bytes, (size_t)count * size));
  pool_drop(pool, array);
  return moved;
}

void *pool_copy(pool *pool, const void *array, int64_t count, size_t size) {
  void *copy = pool_reserve(pool, count, size);
  return copy && count > 0 ? memcpy(copy, array, (size_t)count * size) : copy;
}

char *pool_format(pool *pool, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  int length = vsnprintf(NULL, 0, format, arguments);
  va_end(arguments);
  char *text = pool_reserve(pool, (int64_t)length + 1, 1);
  if (!text) return NULL;
  va_start(arguments, format);
  vsnprintf(text, (size_t)length + 1, format, arguments);
  va_end(arguments);
  return text;
}

bool pool_defer(pool *pool, void (*release)(void *owner, void *resource), void *owner, void *resource) {
  pool_duty *duty = POOL_NEW(pool, pool_duty, 1);
  if (!duty) {
    release(owner, resource);
    return false;
  }
  *duty = (pool_duty){pool->duties, release, owner, resource};
  pool->duties = duty;
  return true;
}

void pool_rewind(pool *pool) {
  for (pool_duty *duty = pool->duties; duty; duty = duty->next) duty->release(duty->owner, duty->resource);
  pool->duties = NULL;
  pool->last_used = NULL;
  pool->searched = 0;
  pool->status = SHALE_OK;
}

shale_status pool_stock(pool *to, const pool *like) {
  pool_entry **link = to->last_used ? &to->last_used->next : &to->first;
  for (const pool_entry *model = like->first; model; model = model->next, link = &(*link)->next) {
    pool_entry *spare = memory_allocate(MEMORY_ALIGNMENT + model->bytes);
    if (!spare) return SHALE_ERROR_MEMORY;
    *spare = (pool_entry){*link, model->bytes};
    *link = spare;
  }
  return SHALE_OK;
}

void pool_release(pool *pool) {
  pool_rewind(pool);
  pool_entry *entry = pool->first;
  pool->first = NULL;
  while (entry) {
    pool_entry *next = entry->next;
    memory_release(entry);
    entry = next;
  }
}

void *pool_create_owner(size_t size) {
  pool first = {0};
  pool *owner = pool_allocate(&first, 1, size);
  if (owner) *owner = first;
  return owner;
}

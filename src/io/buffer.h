/* Bytes that grow at their end. */
#ifndef IO_BUFFER_H
#define IO_BUFFER_H

#include "base/memory.h"

/* Starts as {pool}. Once memory runs out, which the pool's status tells, additions do nothing. A 0 follows the data. */
typedef struct {
  pool *pool;
  char *data;
  int64_t size, capacity;
} buffer;

/* Room for `bytes` more, at the end, or NULL. The caller adds what it used to `size`. */
char *buffer_room(buffer *buffer, int64_t bytes);

void buffer_add(buffer *buffer, const void *data, int64_t bytes);
void buffer_print(buffer *buffer, const char *format, ...) PRINTF_LIKE(2, 3);

static inline const char *buffer_text(const buffer *b) { return b->data ? b->data : ""; }

#endif

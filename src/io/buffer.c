/* Bytes that grow at their end. */
#include "io/buffer.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

char *buffer_room(buffer *buffer, int64_t bytes) {
  if (buffer->size + bytes >= buffer->capacity) {
    int64_t capacity = MAX(2 * buffer->capacity, buffer->size + bytes + 256);
    char *moved = buffer->pool->status == SHALE_OK ? pool_resize(buffer->pool, buffer->data, capacity, 1) : NULL;
    if (!moved) return NULL;
    buffer->data = moved;
    buffer->capacity = capacity;
  }
  return buffer->data + buffer->size;
}

void buffer_add(buffer *buffer, const void *data, int64_t bytes) {
  char *room = buffer_room(buffer, bytes);
  if (!room) return;
  memcpy(room, data, (size_t)bytes);
  room[bytes] = '\0';
  buffer->size += bytes;
}

void buffer_print(buffer *buffer, const char *format, ...) {
  va_list arguments, again;
  va_start(arguments, format);
  va_copy(again, arguments);
  int length = vsnprintf(NULL, 0, format, arguments);
  char *room = buffer_room(buffer, length);
  if (room) buffer->size += vsnprintf(room, (size_t)length + 1, format, again);
  va_end(again);
  va_end(arguments);
}

/* Bytes to read: a file or memory, a part of either, or what they hold compressed or in UTF-16. All of it is local. */
#ifndef IO_INPUT_H
#define IO_INPUT_H

#include "base/memory.h"

/* It lives in a pool, which closes it. A decoded input is fast only at rising offsets. */
typedef struct input input;
struct input {
  const char *name; /* for messages */
  int64_t size;     /* -1 while that of a decoded input is unknown */
  bool decoded;
  shale_status (*read)(input *input, int64_t offset, char *to, int64_t bytes, int64_t *got);
  bool (*vouches)(input *input, int64_t size); /* may be NULL */
};

shale_status input_open(pool *pool, const char *path, input **result);

/* These return NULL if memory runs out. */
input *input_from_memory(pool *pool, const char *name, const void *bytes, int64_t size);
input *input_part(pool *pool, input *whole, int64_t offset, int64_t size);
input *input_from_utf16(pool *pool, input *encoded, bool big_endian);

/* The content of a gzip file, and of a zip member that is said to have this size and checksum. */
input *input_from_gzip(pool *pool, input *packed);
input *input_from_deflate(pool *pool, input *packed, int64_t size, uint32_t checksum);

/* Fewer bytes than asked for mean the end. */
shale_status input_read_some(input *input, int64_t offset, void *to, int64_t bytes, int64_t *got);

/* Fewer are an error. */
shale_status input_read(input *input, int64_t offset, void *to, int64_t bytes);

/* Sets `input->size`. A gzip file that vouches for the `expected` size is believed; any other is decoded to its end. */
shale_status input_measure(input *input, int64_t expected);

/* Deflate shrinks nothing by more than this. */
enum { DEFLATE_BEST_RATIO = 1032 };

/* Unsigned integers of 1 to 8 bytes. */
static inline uint64_t little_endian(const void *bytes, int size) {
  uint64_t value = 0;
  for (int i = size - 1; i >= 0; i--) value = value << 8 | ((const unsigned char *)bytes)[i];
  return value;
}

static inline uint64_t big_endian(const void *bytes, int size) {
  uint64_t value = 0;
  for (int i = 0; i < size; i++) value = value << 8 | ((const unsigned char *)bytes)[i];
  return value;
}

#endif

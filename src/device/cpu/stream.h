/* Stores that pass the cache by. They save reading the output first, which is a third of a copy's traffic. */
#ifndef DEVICE_CPU_STREAM_H
#define DEVICE_CPU_STREAM_H

#include <stdint.h>
#include <string.h>

#ifdef __x86_64__
#include <emmintrin.h>
#endif

/* An output this large would leave nothing useful in the cache. */
enum { STREAMED_BYTES = 16 << 20 };

/* `to` and `bytes` are whole cache lines. */
static inline void stream_lines(char *to, const char *from, int64_t bytes) {
#ifdef __x86_64__
#pragma GCC unroll 4
  for (int64_t at = 0; at < bytes; at += 16) _mm_stream_si128((void *)(to + at), _mm_loadu_si128((void *)(from + at)));
#else
  memcpy(to, from, (size_t)bytes);
#endif
}

/* Must follow them, before another thread reads the output. */
static inline void stream_finish(void) {
#ifdef __x86_64__
  _mm_sfence();
#endif
}

#endif

/* The inner loops of the COPY kernel. */
#ifndef DEVICE_CPU_COPY_H
#define DEVICE_CPU_COPY_H

#include "device/cpu/cpu.h"

/* Evenly spaced rows on both sides. */
typedef struct {
  int64_t from, to, from_step, to_step, length;
} copy_run;

/* The same runs in each of several columns, which start at the given entries of `from` and `to`. */
typedef struct {
  const void *from;
  void *to;
  const copy_run *runs;
  const int64_t *from_columns, *to_columns;
  int run_count, columns;
} copy_sheet;

typedef void copy_loop(const copy_sheet *sheet);

copy_loop *copy_loop_for(shale_dtype from, shale_dtype to, bool accumulate);

/* A plain copy of runs without gaps, past the cache. stream_finish must follow. */
void copy_streaming(const copy_sheet *sheet, shale_dtype dtype);

/* to(j, i) = from(i, j) for entries of `size` bytes. Both extents are rounded up to a multiple of 4. */
void copy_transpose(const void *from, int from_stride, int rows, int columns, size_t size, void *to, int to_stride);

#endif

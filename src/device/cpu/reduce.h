/* What the REDUCE kernel shares with its vector loops. */
#ifndef DEVICE_CPU_REDUCE_H
#define DEVICE_CPU_REDUCE_H

#include "device/cpu/cpu.h"

#include <math.h>

enum { LINE_BATCH = 1024 }; /* the most lines that a loop is given */

/* `count` rows or columns of `length` terms, in two operands; the second is the first again unless it is a DOT. */
typedef struct {
  const void *data[2];
  int64_t line_steps[2], term_steps[2];
  int64_t count, length;
} reduce_lines;

typedef void reduce_loop(reduce_work work, const reduce_lines *lines, double *totals);

static inline double reduce_neutral(reduction operation) {
  return operation == REDUCE_MAX ? -INFINITY : operation == REDUCE_MIN ? INFINITY : 0;
}

#endif

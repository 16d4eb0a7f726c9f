/* Initial weights. */
#ifndef LAYERS_INITIALIZER_H
#define LAYERS_INITIALIZER_H

#include "base/options.h"
#include "matrix/matrix.h"

#include <math.h>

/* A constant `first`, or a draw from [first, second), or one with mean `first` and deviation `second`. */
typedef struct {
  enum { INITIAL_CONSTANT, INITIAL_UNIFORM, INITIAL_NORMAL } kind;
  double first, second;
} initializer;

static inline initializer initializer_constant(double value) {
  return (initializer){.kind = INITIAL_CONSTANT, .first = value};
}

static inline initializer initializer_within(double bound) {
  return (initializer){.kind = INITIAL_UNIFORM, .first = -bound, .second = bound};
}

static inline initializer initializer_glorot(int64_t fan_in, int64_t fan_out) {
  return initializer_within(sqrt(6 / (double)(fan_in + fan_out)));
}

/* Reads a layer's `init` key for a weight with these fans. */
shale_status initializer_read(const option *node, int64_t fan_in, int64_t fan_out, initializer *result);

void initializer_record(plan *plan, initializer initializer, uint64_t key, const matrix *weight);

#endif

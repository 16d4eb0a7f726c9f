/* Runs programs on host arrays, for the operators' tests. */
#ifndef TESTS_OPS_SUPPORT_H
#define TESTS_OPS_SUPPORT_H

#include "../support/test.h"
#include "device/cpu/cpu.h"
#include "matrix/context.h"

static inline const program *compiled(pool *pool, const char *text, int inputs) {
  const program *result = NULL;
  CHECK_OK(program_compile(pool, NULL, text, inputs, &result));
  return result;
}

static inline const program *differentiated(pool *pool, const char *text, int inputs, uint32_t wanted) {
  const program *result = NULL;
  CHECK_OK(program_differentiate(pool, compiled(pool, text, inputs), wanted, &result));
  return result;
}

static inline block column_of(const void *data, shale_dtype dtype, int64_t rows) {
  return block_of(data, dtype, rows, 1, rows);
}

/* The scalars are 0.5, 1.5, 2.5 and 3. */
static inline kernel map_of(const program *p, block *in, block *out) {
  return (kernel){KERNEL_MAP, p->inputs, p->outputs, in, out, .map = {p, {0.5, 1.5, 2.5, 3}}};
}

static inline void run_map(shale_context *context, const program *p, block *in, block *out) {
  kernel k = map_of(p, in, out);
  cpu_map(&context->cpu, &k, (window){0, out[0].rows, 0, out[0].columns});
}

static inline double get(block b, int64_t i, int64_t j) {
  int64_t at = (b.rows == 1 ? 0 : i) + (b.columns == 1 ? 0 : j) * b.stride;
  return b.dtype == SHALE_F32 ? ((float *)block_data(b))[at] : ((double *)block_data(b))[at];
}

static inline void put(block b, int64_t at, double value) {
  if (b.dtype == SHALE_F32) ((float *)block_data(b))[at] = (float)value;
  if (b.dtype == SHALE_F64) ((double *)block_data(b))[at] = value;
}

/* Equal, with NaN equal to NaN. */
static inline bool same(double a, double b) { return a == b || (isnan(a) && isnan(b)); }

#endif

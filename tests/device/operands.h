/* Blocks with given contents on the device under test, and selectors of every form. */
#ifndef TESTS_DEVICE_OPERANDS_H
#define TESTS_DEVICE_OPERANDS_H

#include "matrix/context.h"
#include "support/test.h"

static inline block operand_upload(device *device, pool *pool, shale_dtype dtype, int64_t rows, int64_t columns,
                                   const void *values) {
  block b = device_block(device, pool, dtype, rows, columns);
  CHECK_OK(pool->status);
  device->upload(device, block_data(b), values, (size_t)block_entries(b) * dtype_size(dtype));
  return b;
}

static inline block operand_from_doubles(device *device, pool *pool, shale_dtype dtype, int64_t rows, int64_t columns,
                                         const double *values) {
  void *typed = pool_allocate(pool, rows * columns, 8);
  CHECK(typed);
  for (int64_t i = 0; i < rows * columns; i++) {
    if (dtype == SHALE_F32) ((float *)typed)[i] = (float)values[i];
    if (dtype == SHALE_F64) ((double *)typed)[i] = values[i];
    if (dtype == SHALE_I32) ((int32_t *)typed)[i] = (int32_t)values[i];
    if (dtype == SHALE_I64) ((int64_t *)typed)[i] = (int64_t)values[i];
  }
  return operand_upload(device, pool, dtype, rows, columns, typed);
}

static inline double *operand_to_doubles(device *device, pool *pool, block b) {
  void *typed = pool_allocate(pool, block_entries(b), 8);
  double *values = POOL_NEW(pool, double, block_entries(b));
  CHECK(typed && values);
  device->download(device, typed, block_data(b), (size_t)block_entries(b) * dtype_size(b.dtype));
  for (int64_t i = 0; i < block_entries(b); i++) {
    if (b.dtype == SHALE_F32) values[i] = ((float *)typed)[i];
    if (b.dtype == SHALE_F64) values[i] = ((double *)typed)[i];
    if (b.dtype == SHALE_I32) values[i] = ((int32_t *)typed)[i];
    if (b.dtype == SHALE_I64) values[i] = (double)((int64_t *)typed)[i];
  }
  return values;
}

/* Whole numbers from -50 to 50. */
static inline double *operand_values(pool *pool, uint64_t *state, int64_t count) {
  double *values = POOL_NEW(pool, double, count);
  CHECK(values);
  for (int64_t i = 0; i < count; i++) values[i] = (double)(test_below(state, 101) - 50);
  return values;
}

/* `count` distinct indices below 3 * count + 16, with any table in host memory. */
static inline selector operand_selector(pool *pool, uint64_t *state, int64_t count) {
  int64_t first = test_below(state, 4), form = test_below(state, 5), period = 1 + test_below(state, 5);
  if (form < 2 || count == 0) return (selector){.first = first};
  if (form == 2) return (selector){NULL, first, period, period * (2 + test_below(state, 2))};
  if (form == 3) period = count;
  int64_t *table = POOL_NEW(pool, int64_t, period);
  CHECK(table);
  for (int64_t i = 0; i < period; i++) {
    int64_t other = test_below(state, i + 1);
    table[i] = table[other];
    table[other] = 2 * i + test_below(state, 2);
  }
  return (selector){table, first, period, 2 * period};
}

static inline selector operand_mirror(device *device, pool *pool, selector s) {
  s.table = device_mirror(device, pool, s.table, s.period, sizeof *s.table);
  return s;
}

#endif

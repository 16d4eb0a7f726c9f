/* The REDUCE kernel against long double. */
#include "operands.h"

#include <math.h>

static long double reduce_plainly(reduction operation, const double *x, const double *y, int64_t count, int64_t step) {
  long double total = operation == REDUCE_MIN                                 ? INFINITY
                      : operation == REDUCE_MAX || operation == REDUCE_ARGMAX ? -INFINITY
                                                                              : 0;
  int64_t position = 0;
  for (int64_t i = 0; i < count && !isnan(total); i++) {
    long double value = operation == REDUCE_SUM_ABS || operation == REDUCE_MAX_ABS ? fabs(x[i * step]) : x[i * step];
    if (operation == REDUCE_SUM_SQUARES || operation == REDUCE_DOT)
      value *= (operation == REDUCE_DOT ? y : x)[i * step];
    if (operation == REDUCE_SUM || operation == REDUCE_SUM_ABS || operation == REDUCE_SUM_SQUARES ||
        operation == REDUCE_DOT) {
      total += value;
    } else if (operation == REDUCE_MIN ? !(value >= total) : !(value <= total)) {
      total = value;
      position = i;
    }
  }
  return operation == REDUCE_ARGMAX ? (long double)position : total;
}

static void check_reduce(device *device, uint64_t *state, reduce_work work, int64_t rows, int64_t columns) {
  pool pool = {0};
  bool compares = work.operation == REDUCE_MAX || work.operation == REDUCE_MIN || work.operation == REDUCE_ARGMAX;
  int64_t stride = rows + test_below(state, 3), count = work.each_row ? rows : columns;
  shale_dtype dtype = (shale_dtype)test_below(state, rows * columns > 0 ? 4 : 2);
  double *x = operand_values(&pool, state, stride * columns), *y = operand_values(&pool, state, stride * columns);
  if (dtype_is_real(dtype) && rows * columns > 0) x[test_below(state, stride * columns)] = NAN;
  block a = block_part(operand_from_doubles(device, &pool, dtype, stride, columns, x), 0, rows, 0, columns);
  block b = block_part(operand_from_doubles(device, &pool, dtype, stride, columns, y), 0, rows, 0, columns);
  double *before = operand_values(&pool, state, count);
  if (work.operation == REDUCE_ARGMAX || test_below(state, 2))
    dtype = work.operation == REDUCE_ARGMAX ? SHALE_I64 : SHALE_F64;
  block out = operand_from_doubles(device, &pool, dtype, work.each_row ? count : 1, work.each_row ? 1 : count, before);
  kernel k = {KERNEL_REDUCE, READS(a, b), WRITES(out), .accumulate = !compares && test_below(state, 2), .reduce = work};
  k.inputs = work.operation == REDUCE_DOT ? 2 : 1;
  device_launch(device, &k);
  const double *got = operand_to_doubles(device, &pool, out);
  for (int64_t i = 0; i < count; i++) {
    int64_t first = work.each_row ? i : i * stride;
    long double want =
        before[i] * k.accumulate + reduce_plainly(work.operation, x + first, y + first, work.each_row ? columns : rows,
                                                  work.each_row ? stride : 1);
    CHECK(got[i] == want || (isnan(got[i]) && isnan(want)));
  }
  pool_release(&pool);
}

TEST(reduce_gives_every_operation_along_both_axes) {
  static const int64_t shapes[][2] = {{0, 3}, {3, 0}, {1, 1}, {10, 131}, {33, 7}, {64, 5}, {2100, 6}, {97, 95}};
  uint64_t state = 2;
  for (int operation = REDUCE_SUM; operation <= REDUCE_DOT; operation++)
    for (int trial = 0; trial < 2 * COUNT(shapes); trial++)
      check_reduce(context->device, &state, (reduce_work){(reduction)operation, trial % 2}, shapes[trial / 2][0],
                   shapes[trial / 2][1]);
}

TEST(reduce_sums_a_line_alike_wherever_it_stands) {
  enum { SIDE = 101 };
  device *device = context->device;
  pool pool = {0};
  uint64_t state = 3;
  double *values = operand_values(&pool, &state, (int64_t)SIDE * SIDE);
  for (int i = 0; i < SIDE * SIDE; i++) values[i] *= test_uniform(&state);
  block x = operand_from_doubles(device, &pool, SHALE_F64, SIDE, SIDE, values);
  for (int each_row = 0; each_row < 2; each_row++) {
    block all = device_block(device, &pool, SHALE_F64, each_row ? SIDE : 1, each_row ? 1 : SIDE);
    block one = device_block(device, &pool, SHALE_F64, 1, 1);
    block line = each_row ? block_part(x, 70, 1, 0, SIDE) : block_columns(x, 70, 1);
    device_launch(device, &(kernel){KERNEL_REDUCE, READS(x), WRITES(all), .reduce = {REDUCE_SUM, each_row}});
    device_launch(device, &(kernel){KERNEL_REDUCE, READS(line), WRITES(one), .reduce = {REDUCE_SUM, each_row}});
    CHECK(operand_to_doubles(device, &pool, all)[70] == operand_to_doubles(device, &pool, one)[0]);
  }
  pool_release(&pool);
}

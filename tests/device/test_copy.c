/* The COPY kernel against its definition. */
#include "operands.h"

#include <math.h>
#include <string.h>

static void check_copy(device *device, uint64_t *state, int64_t rows, int64_t columns) {
  pool pool = {0};
  copy_work work = {rows, columns, .transposed = test_below(state, 2)};
  work.from_rows = operand_selector(&pool, state, rows);
  work.to_rows = operand_selector(&pool, state, rows);
  work.from_columns = operand_selector(&pool, state, columns);
  work.to_columns = operand_selector(&pool, state, columns);
  int64_t height = 3 * rows + 16, width = 3 * columns + 16;
  double *source = operand_values(&pool, state, height * width), *want = operand_values(&pool, state, height * width);
  shale_dtype dtype = (shale_dtype)test_below(state, 4);
  block from = operand_from_doubles(device, &pool, dtype, height, width, source);
  if (work.transposed) from = block_reshape(from, width, height);
  if (test_below(state, 2)) dtype = (shale_dtype)test_below(state, 4);
  block to = operand_from_doubles(device, &pool, dtype, height, width, want);
  kernel k = {KERNEL_COPY, READS(from), WRITES(to), .accumulate = test_below(state, 3) == 0, .copy = work};
  selector *selectors[] = {&k.copy.from_rows, &k.copy.from_columns, &k.copy.to_rows, &k.copy.to_columns};
  for (int s = 0; s < 4; s++) *selectors[s] = operand_mirror(device, &pool, *selectors[s]);
  device_launch(device, &k);

  for (int64_t j = 0; j < columns; j++)
    for (int64_t i = 0; i < rows; i++) {
      int64_t a = selector_at(work.from_rows, i), b = selector_at(work.from_columns, j);
      double *entry = &want[selector_at(work.to_rows, i) + selector_at(work.to_columns, j) * height];
      *entry = *entry * k.accumulate + source[work.transposed ? b + a * width : a + b * height];
    }
  const double *got = operand_to_doubles(device, &pool, to);
  for (int64_t i = 0; i < height * width; i++) CHECK(got[i] == want[i]);
  pool_release(&pool);
}

TEST(copy_selects_transposes_casts_and_adds) {
  static const int64_t large[][2] = {{131, 135}, {2500, 4}, {2, 700}};
  uint64_t state = 1;
  for (int trial = 0; trial < 150; trial++) {
    int64_t rows = test_below(&state, 20), columns = test_below(&state, 20);
    check_copy(context->device, &state, rows, columns);
  }
  for (int trial = 0; trial < 15; trial++)
    check_copy(context->device, &state, large[trial % 3][0], large[trial % 3][1]);
}

TEST(copy_casts_to_integers_saturate) {
  const double values[] = {NAN, INFINITY, -INFINITY, 1e10, -1e10, -2.9, 2.9, 0x1p63};
  const int32_t narrow[] = {0, INT32_MAX, INT32_MIN, INT32_MAX, INT32_MIN, -2, 2, INT32_MAX};
  const int64_t wide[] = {0, INT64_MAX, INT64_MIN, 10000000000, -10000000000, -2, 2, INT64_MAX};
  device *device = context->device;
  pool pool = {0};
  block reals = operand_upload(device, &pool, SHALE_F64, 8, 1, values);
  const block sources[] = {reals, reals, operand_upload(device, &pool, SHALE_I64, 8, 1, wide)};
  for (int k = 0; k < 3; k++) {
    block to = device_block(device, &pool, k == 0 ? SHALE_I64 : SHALE_I32, 8, 1);
    int64_t got[8];
    device_launch(device, &(kernel){KERNEL_COPY, READS(sources[k]), WRITES(to), .copy = {8, 1}});
    device->download(device, got, block_data(to), 8 * dtype_size(to.dtype));
    CHECK(k == 0 ? memcmp(got, wide, sizeof wide) == 0 : memcmp(got, narrow, sizeof narrow) == 0);
  }
  pool_release(&pool);
}

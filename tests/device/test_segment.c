/* The segment kernel against its definition, on lists that are empty, short, and longer than a batch. */
#include "../support/test.h"
#include "graph/graph.h"

#include <math.h>

enum { LISTS = 9, OWN_SOURCES = 6, SOURCES = 10, LONG_LIST = 1100, MOST_ENTRIES = LONG_LIST + 4 * LISTS };

typedef struct {
  pool pool;
  device *device;
  shale_dtype dtype;
  uint64_t state;
  block in[SEGMENT_INPUTS];
  const double *values[SEGMENT_INPUTS];
  int64_t starts[LISTS + 1];
  int32_t indices[MOST_ENTRIES], positions[MOST_ENTRIES];
} trial;

/* Small whole numbers, so that sums are exact in any order and ties are common. A matrix has a gap after each column.
 */
static block draw(trial *t, int64_t rows, int64_t columns, bool gap, const double **values) {
  int64_t stride = rows + gap, count = stride * columns;
  double *wide = POOL_NEW(&t->pool, double, count);
  float *narrow = POOL_NEW(&t->pool, float, count);
  for (int64_t i = 0; i < count; i++) wide[i] = narrow[i] = (float)test_below(&t->state, 5) - 2;
  *values = wide;
  block b = device_block(t->device, &t->pool, t->dtype, stride, columns);
  t->device->upload(t->device, block_data(b), t->dtype == SHALE_F32 ? (void *)narrow : wide,
                    (size_t)count * dtype_size(t->dtype));
  b.rows = rows;
  return b;
}

static void give(trial *t, int input, int64_t rows, int64_t columns) {
  bool vector = input == SEGMENT_BIAS || input == SEGMENT_SOURCE_SCALES || input == SEGMENT_TARGET_SCALES;
  t->in[input] = draw(t, rows, columns, !vector, &t->values[input]);
}

static double at(const trial *t, int input, int64_t row, int64_t column, double absent) {
  return t->values[input] ? t->values[input][row + column * t->in[input].stride] : absent;
}

static double source_at(const trial *t, int64_t row, int64_t entry) {
  int64_t s = t->indices[entry], own = t->in[SEGMENT_SOURCE].columns;
  return s < own ? at(t, SEGMENT_SOURCE, row, s, 0) : at(t, SEGMENT_HALO, row, s - own, 0);
}

static double expected(const trial *t, segment_operation operation, int64_t head_rows, int64_t row, int64_t column) {
  double result = 0;
  if (operation == SEGMENT_DOT) {
    int64_t list = 0, entry = 0;
    while (t->positions[entry] != column) entry++;
    while (t->starts[list + 1] <= entry) list++;
    for (int64_t i = row * head_rows; i < (row + 1) * head_rows; i++)
      result += source_at(t, i, entry) * at(t, SEGMENT_OWN, i, list, 0);
    return result;
  }
  const double own = at(t, SEGMENT_OWN, row, column, 0);
  for (int64_t e = t->starts[column]; e < t->starts[column + 1]; e++) {
    double x = source_at(t, row, e);
    if (operation == SEGMENT_MAX) result = e == t->starts[column] ? x : fmax(result, x);
    if (operation == SEGMENT_TIES) result += x == own;
    if (operation == SEGMENT_SHARE) result += at(t, SEGMENT_KEYS, row, t->indices[e], 0) == own ? x : 0;
    if (operation == SEGMENT_SUM)
      result += x * at(t, SEGMENT_WEIGHTS, row / head_rows, t->positions[e], 1) *
                at(t, SEGMENT_SOURCE_SCALES, 0, t->indices[e], 1);
  }
  return result * at(t, SEGMENT_TARGET_SCALES, 0, column, 1) + at(t, SEGMENT_BIAS, row, 0, 0);
}

static void draw_operands(trial *t, segment_operation operation, int64_t heads, int64_t rows, bool long_list) {
  for (int list = 0; list < LISTS; list++)
    t->starts[list + 1] = t->starts[list] + (long_list && list == 3 ? LONG_LIST : test_below(&t->state, 5));
  const int64_t entries = t->starts[LISTS];
  const bool halo = operation != SEGMENT_SHARE && test_below(&t->state, 2), placed = test_below(&t->state, 2);
  for (int64_t e = 0; e < entries; e++) {
    t->indices[e] = (int32_t)test_below(&t->state, SOURCES);
    t->positions[e] = (int32_t)(placed ? entries - 1 - e : e);
  }
  t->in[SEGMENT_STARTS] = row_mirror(t->device, &t->pool, t->starts, SHALE_I64, LISTS + 1);
  t->in[SEGMENT_INDICES] = row_mirror(t->device, &t->pool, t->indices, SHALE_I32, entries);
  t->in[SEGMENT_POSITIONS] = row_mirror(t->device, &t->pool, placed ? t->positions : NULL, SHALE_I32, entries);
  give(t, SEGMENT_SOURCE, rows, halo ? OWN_SOURCES : SOURCES);
  if (halo) give(t, SEGMENT_HALO, rows, SOURCES - OWN_SOURCES);
  give(t, SEGMENT_OWN, rows, LISTS);
  give(t, SEGMENT_KEYS, rows, SOURCES);
  if (operation != SEGMENT_SUM) return;
  if (heads > 1 || test_below(&t->state, 2)) give(t, SEGMENT_WEIGHTS, heads, entries);
  if (test_below(&t->state, 2)) give(t, SEGMENT_SOURCE_SCALES, 1, SOURCES);
  if (test_below(&t->state, 2)) give(t, SEGMENT_TARGET_SCALES, 1, LISTS);
  if (test_below(&t->state, 2)) give(t, SEGMENT_BIAS, rows, 1);
}

static void check_kernel(trial *t, segment_operation operation, int64_t heads, int64_t head_rows, bool long_list) {
  draw_operands(t, operation, heads, heads * head_rows, long_list);
  const bool dot = operation == SEGMENT_DOT, accumulate = test_below(&t->state, 2);
  const int64_t skipped = !dot && test_below(&t->state, 2) ? 5 : -1;
  segment_work work = {operation};
  int32_t listed[2 * LISTS];
  for (int list = 0; list < LISTS; list++) {
    if (list == skipped) continue;
    listed[2 * work.lists] = list;
    listed[2 * work.lists++ + 1] = (int32_t)work.entries;
    work.entries += t->starts[list + 1] - t->starts[list];
  }
  if (skipped >= 0)
    t->in[SEGMENT_COLUMNS] =
        block_reshape(row_mirror(t->device, &t->pool, listed, SHALE_I32, 2 * work.lists), 2, work.lists);
  const double *before = NULL;
  block out = draw(t, dot ? heads : heads * head_rows, dot ? work.entries : LISTS, test_below(&t->state, 2), &before);
  device_launch(t->device, &(kernel){KERNEL_SEGMENT, SEGMENT_INPUTS, 1, t->in, &out, accumulate, .segment = work});
  void *got = POOL_NEW(&t->pool, double, out.stride *out.columns);
  t->device->download(t->device, got, block_data(out), (size_t)(out.stride * out.columns) * dtype_size(t->dtype));
  for (int64_t i = 0; i < out.stride * out.columns; i++) {
    int64_t row = i % out.stride, column = i / out.stride;
    double want = before[i];
    if (row < out.rows && column != skipped) want = want * accumulate + expected(t, operation, head_rows, row, column);
    CHECK((t->dtype == SHALE_F32 ? ((float *)got)[i] : ((double *)got)[i]) == want);
  }
}

TEST(segment_follows_its_definition) {
  const int64_t widths[] = {1, 3, 7, 8, 13, 16, 23, 32, 40, 47, 52, 64, 71, 100, 113, 128, 140, 530};
  for (int i = context->comm.rank; i < 2 * COUNT(widths); i += context->comm.ranks)
    for (segment_operation operation = SEGMENT_SUM; operation <= SEGMENT_DOT; operation++) {
      trial t = {
          .device = context->device, .dtype = i % 2 ? SHALE_F64 : SHALE_F32, .state = 8 * (uint64_t)i + operation};
      check_kernel(&t, operation, i % 3 ? 1 : 3, widths[i / 2], i % 7 == 0);
      pool_release(&t.pool);
    }
}

TEST(segment_maximum_keeps_nan) {
  pool pool = {0};
  device *device = context->device;
  block in[SEGMENT_INPUTS] = {[SEGMENT_SOURCE] = row_mirror(device, &pool, (float[]){NAN, 1, 1, NAN}, SHALE_F32, 4),
                              [SEGMENT_STARTS] = row_mirror(device, &pool, (int64_t[]){0, 2, 4}, SHALE_I64, 3)};
  block out = device_block(device, &pool, SHALE_F32, 1, 2);
  device_launch(device, &(kernel){KERNEL_SEGMENT, SEGMENT_INPUTS, 1, in, &out, .segment = {SEGMENT_MAX, 2, 4}});
  float got[2];
  device->download(device, got, block_data(out), sizeof got);
  CHECK(isnan(got[0]) && isnan(got[1]));
  pool_release(&pool);
}

/* The RANDOM kernel against the scalar formulas. */
#include "operands.h"
#include "ops/random_formula.h"

static double draw_plainly(random_work work, shale_dtype dtype, uint64_t key, uint64_t row, uint64_t id, double input) {
  bool single = dtype == SHALE_F32;
  double scale = random_dropout_scale(work.first), value = 0;
  if (work.kind == RANDOM_UNIFORM) value = random_uniform(key, row, id, work.first, work.second, single);
  if (work.kind == RANDOM_NORMAL) value = random_normal(key, row, id, work.first, work.second);
  if (work.kind == RANDOM_DROPOUT && random_dropout_keeps(key, row, id, random_dropout_threshold(work.first)))
    value = input * (single ? (float)scale : scale);
  return single ? (float)value : value;
}

static void check_random(device *device, uint64_t *state, random_kind kind, int64_t rows, int64_t columns) {
  pool pool = {0};
  shale_dtype dtype = (shale_dtype)test_below(state, 2);
  random_work work = {kind, *state, test_uniform(state), 2};
  work.rows = operand_selector(&pool, state, rows);
  work.columns = operand_selector(&pool, state, columns);
  work.rows.first += test_below(state, 2) << 40;
  int64_t step = test_below(state, 3), *ids = POOL_NEW(&pool, int64_t, columns);
  int32_t *own_rows = POOL_NEW(&pool, int32_t, columns);
  CHECK(ids && own_rows);
  for (int64_t j = 0; j < columns; j++) {
    ids[j] = test_below(state, 3) * INT64_C(0x100000001);
    own_rows[j] = (int32_t)test_below(state, 30);
  }
  bool has_ids = test_below(state, 2), sparse = rows == 1 && test_below(state, 3) > 0;
  const double *input = operand_values(&pool, state, rows * columns);
  block out = operand_from_doubles(device, &pool, dtype, rows, columns, input), in[RANDOM_INPUTS] = {{0}};
  if (kind == RANDOM_DROPOUT) in[RANDOM_INPUT] = out;
  if (step > 0) in[RANDOM_STEP] = operand_upload(device, &pool, SHALE_I64, 1, 1, &step);
  if (has_ids) in[RANDOM_IDS] = operand_upload(device, &pool, SHALE_I64, 1, columns, ids);
  if (sparse) in[RANDOM_ROWS] = operand_upload(device, &pool, SHALE_I32, 1, columns, own_rows);
  kernel k = {KERNEL_RANDOM, .in = in, .inputs = RANDOM_INPUTS, WRITES(out), .random = work};
  k.random.rows = operand_mirror(device, &pool, work.rows);
  k.random.columns = operand_mirror(device, &pool, work.columns);
  device_launch(device, &k);

  /* A GPU's logarithm and cosine may differ in the last place. */
  double tolerance = device->host || kind != RANDOM_NORMAL ? 0 : dtype == SHALE_F32 ? 2e-7 : 1e-14;
  const double *got = operand_to_doubles(device, &pool, out);
  for (int64_t at = 0; at < rows * columns; at++) {
    int64_t j = at / rows, row = sparse ? own_rows[j] : selector_at(work.rows, at % rows);
    int64_t id = has_ids ? ids[j] : selector_at(work.columns, j);
    CHECK_NEAR(got[at],
               draw_plainly(work, dtype, random_step_key(work.key, step), (uint64_t)row, (uint64_t)id, input[at]),
               tolerance);
  }
  pool_release(&pool);
}

TEST(random_has_the_bits_of_the_formulas) {
  static const int64_t shapes[][2] = {{1, 700}, {3, 300}, {17, 9}, {64, 2}, {4500, 2}};
  uint64_t state = 4;
  for (int trial = 0; trial < 100; trial++)
    check_random(context->device, &state, (random_kind)MIN(trial % 4, RANDOM_DROPOUT), shapes[trial % 5][0],
                 shapes[trial % 5][1]);
}

TEST(random_dropout_keeps_its_share_and_is_exact_at_the_ends) {
  enum { SIDE = 400, ENTRIES = SIDE * SIDE };
  static const double probabilities[] = {0, 0.3, 1};
  device *device = context->device;
  pool pool = {0};
  double *ones = POOL_NEW(&pool, double, ENTRIES);
  CHECK(ones);
  for (int i = 0; i < ENTRIES; i++) ones[i] = 1;
  block in = operand_from_doubles(device, &pool, SHALE_F64, SIDE, SIDE, ones);
  block out = device_block(device, &pool, SHALE_F64, SIDE, SIDE);
  for (int k = 0; k < COUNT(probabilities); k++) {
    double p = probabilities[k], dropped = 0;
    device_launch(device, &(kernel){KERNEL_RANDOM, READS(in), WRITES(out), .random = {RANDOM_DROPOUT, 9, p}});
    const double *got = operand_to_doubles(device, &pool, out);
    for (int i = 0; i < ENTRIES; i++) {
      CHECK(got[i] == 0 || got[i] == 1 / (1 - p));
      dropped += got[i] == 0;
    }
    CHECK_NEAR(dropped / ENTRIES, p, 4 * sqrt(p * (1 - p) / ENTRIES));
  }
  pool_release(&pool);
}

TEST(random_uniform_stays_below_its_bound_after_rounding) {
  const philox_bits highest = {{UINT32_MAX, UINT32_MAX, UINT32_MAX, UINT32_MAX}};
  CHECK((float)random_uniform_from(highest, 0, 0, 1, true) < 1);
  CHECK(random_uniform_from(highest, 1, 1, 2, false) < 2);
}

/* The dense layers' product, against long double, on ragged shapes and strides. */
#include "matrix/context.h"
#include "support/test.h"

#include <math.h>

static long double get(block b, int64_t i, int64_t j) {
  const void *at = block_data(block_part(b, i, 1, j, 1));
  return b.dtype == SHALE_F32 ? *(const float *)at : *(const double *)at;
}

static block random_block(pool *pool, uint64_t *state, shale_dtype dtype, int64_t rows, int64_t columns) {
  int64_t stride = rows + test_below(state, 3);
  void *data = pool_reserve(pool, stride * columns, dtype_size(dtype));
  for (int64_t i = 0; i < stride * columns; i++) {
    if (dtype == SHALE_F32)
      ((float *)data)[i] = (float)test_uniform(state) - 0.5F;
    else
      ((double *)data)[i] = test_uniform(state) - 0.5;
  }
  return block_of(data, dtype, rows, columns, stride);
}

static void set(block b, int64_t i, int64_t j, double value) {
  void *at = block_data(block_part(b, i, 1, j, 1));
  if (b.dtype == SHALE_F32)
    *(float *)at = (float)value;
  else
    *(double *)at = value;
}

static void thin_out(block b, uint64_t *state, double zeros) {
  for (int64_t j = 0; j < b.columns; j++)
    for (int64_t i = 0; i < b.rows; i++)
      if (test_uniform(state) < zeros) set(b, i, j, test_below(state, 2) ? 0.0 : -0.0);
}

static void check_product(device *cpu, uint64_t *state, int64_t m, int64_t n, int64_t inner, double zeros) {
  pool pool = {0};
  const shale_dtype dtype = (shale_dtype)test_below(state, 2);
  const gemm_work work = {test_below(state, 2), test_below(state, 2)};
  const bool biased = test_below(state, 2), accumulate = test_below(state, 2);
  block in[] = {random_block(&pool, state, dtype, work.transpose_a ? inner : m, work.transpose_a ? m : inner),
                random_block(&pool, state, dtype, work.transpose_b ? n : inner, work.transpose_b ? inner : n),
                random_block(&pool, state, dtype, m, 1)};
  const block c = random_block(&pool, state, dtype, m, n);
  thin_out(in[1], state, zeros);
  block before = c;
  before.address = (uintptr_t)pool_copy(&pool, block_data(c), c.stride * n, dtype_size(dtype));
  const int threads = 1 + (int)test_below(state, 6);
  for (int thread = 0; thread < threads; thread++)
    cpu->run(cpu,
             &(kernel){KERNEL_GEMM, .inputs = 2 + biased, .in = in, WRITES(c), .accumulate = accumulate, .gemm = work},
             thread, threads);
  for (int64_t j = 0; j < n; j++) {
    for (int64_t i = 0; i < m; i++) {
      long double want = (biased ? get(in[2], i, 0) : 0) + (accumulate ? get(before, i, j) : 0);
      for (int64_t k = 0; k < inner; k++)
        want += (work.transpose_a ? get(in[0], k, i) : get(in[0], i, k)) *
                (work.transpose_b ? get(in[1], j, k) : get(in[1], k, j));
      CHECK_NEAR(get(c, i, j), want, dtype == SHALE_F32 ? 1e-5 : 2e-14);
    }
    for (int64_t i = m; i < c.stride; i++) CHECK(get(c, i, j) == get(before, i, j));
  }
  pool_release(&pool);
}

TEST(gemm_matches_long_double) {
  uint64_t state = 1 + (uint64_t)shale_context_rank(context);
  for (int trial = 0; trial < 90 / shale_context_ranks(context); trial++) {
    int64_t extents[] = {1 + test_below(&state, 70), 1 + test_below(&state, 15), test_below(&state, 30)};
    if (trial % 4 < 3) extents[trial % 4] += 150 + test_below(&state, 500);
    check_product(&context->cpu, &state, extents[0], extents[1], extents[2], 0);
  }
  check_product(&context->cpu, &state, 5, 3, 0, 0);
  check_product(&context->cpu, &state, 3, 600, 600, 0);
}

TEST(gemm_that_skips_zeros_matches_long_double) {
  uint64_t state = 7 + (uint64_t)shale_context_rank(context);
  for (int trial = 0; trial < 16 / shale_context_ranks(context); trial++)
    check_product(&context->cpu, &state, 100 + test_below(&state, 200), 12 + test_below(&state, trial % 4 ? 40 : 300),
                  30 + test_below(&state, trial % 4 ? 600 : 60), trial % 5 ? 0.85 : 1);
}

/* A single column never takes the kernel that skips zeros. */
TEST(gemm_has_the_same_bits_whether_it_skips_zeros_or_not) {
  enum { ROWS = 250, COLUMNS = 37, INNER = 333 };
  device *cpu = &context->cpu;
  uint64_t state = 3;
  for (int trial = 0; trial < 8; trial++) {
    pool pool = {0};
    const shale_dtype dtype = (shale_dtype)(trial & 1);
    const gemm_work work = {trial & 2, trial & 4};
    const block a =
        random_block(&pool, &state, dtype, work.transpose_a ? INNER : ROWS, work.transpose_a ? ROWS : INNER);
    const block b =
        random_block(&pool, &state, dtype, work.transpose_b ? COLUMNS : INNER, work.transpose_b ? INNER : COLUMNS);
    const block bias = random_block(&pool, &state, dtype, ROWS, 1),
                c = random_block(&pool, &state, dtype, ROWS, COLUMNS);
    const block alone = random_block(&pool, &state, dtype, ROWS, 1);
    thin_out(b, &state, 0.9);
    thin_out(bias, &state, 0.5);
    for (int64_t k = 0; k < INNER; k++) set(b, work.transpose_b ? 0 : k, work.transpose_b ? k : 0, 0);
    set(a, 70, 70, INFINITY);
    set(b, 5, 5, NAN);
    cpu->run(cpu, &(kernel){KERNEL_GEMM, READS(a, b, bias), WRITES(c), .gemm = work}, 0, 1);
    CHECK(isnan(get(c, 70, 0)) && isnan(get(c, 0, 5)));
    for (int64_t j = 0; j < COLUMNS; j++) {
      const block column = work.transpose_b ? block_part(b, j, 1, 0, INNER) : block_columns(b, j, 1);
      cpu->run(cpu, &(kernel){KERNEL_GEMM, READS(a, column, bias), WRITES(alone), .gemm = work}, 0, 1);
      for (int64_t i = 0; i < ROWS; i++) {
        const long double got = get(c, i, j), want = get(alone, i, 0);
        CHECK(isnan(want) ? isnan(got) : got == want && !signbit(got) == !signbit(want));
      }
    }
    pool_release(&pool);
  }
}

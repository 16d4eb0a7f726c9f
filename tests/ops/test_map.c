/* The CPU's map kernel: every shape of operand, aliases, accumulation, and integers. */
#include "support.h"

#include <stdio.h>

/* Random entries with room between the columns and before the first, so that it is not aligned. */
static block random_block(pool *pool, uint64_t *seed, shale_dtype dtype, int64_t rows, int64_t columns, bool gaps) {
  int64_t stride = rows + (gaps ? test_below(seed, 3) : 0), skip = test_below(seed, 4), count = skip + stride * columns;
  block all = column_of(pool_allocate(pool, count, dtype_size(dtype)), dtype, count);
  CHECK(all.address);
  for (int64_t i = 0; i < count; i++) put(all, i, (double)test_below(seed, 17) - 8);
  return block_of(block_data(block_part(all, skip, 0, 0, 1)), dtype, rows, columns, stride);
}

static block copy_of(pool *pool, block b) {
  b.address = (uintptr_t)pool_copy(pool, block_data(b), b.stride * b.columns, dtype_size(b.dtype));
  CHECK(b.address);
  return b;
}

/* On small whole numbers all of this is exact. Of the last two, the gradients are run, which have several outputs. */
static const char *const texts[] = {"a + b", "$1", "a * b - (c + 2) * $0 + a", "a * b * c", "a + b - c"};

static double expected(int text, int output, const double *x) {
  switch (text) {
  case 0: return x[0] + x[1];
  case 1: return 1.5;
  case 2: return x[0] * x[1] - (x[2] + 2) * 0.5 + x[0];
  case 3: return x[4] * x[(output + 1) % 3] * x[(output + 2) % 3];
  default: return output == 2 ? -x[4] : x[4];
  }
}

/* Outside the window, and between the columns, nothing may change. */
static void check_output(const kernel *k, int text, int output, window w, const block *in_before, block before) {
  for (int64_t j = 0; j < before.columns; j++)
    for (int64_t i = 0; i < (before.rows > 1 ? before.stride : 1); i++) {
      double want = get(before, i, j), x[5] = {0};
      if (i >= w.row && i < w.row + w.rows && j >= w.column && j < w.column + w.columns) {
        for (int n = 0; n < k->inputs; n++) x[n] = block_is_given(in_before[n]) ? get(in_before[n], i, j) : NAN;
        want = expected(text, output, x) + (k->accumulate >> output & 1 ? want : 0);
      }
      CHECK(get(k->out[output], i, j) == want);
    }
}

static void sometimes_narrow(uint64_t *seed, int64_t *first, int64_t *count) {
  if (test_below(seed, 3) > 0) return;
  *first = test_below(seed, *count);
  *count = 1 + test_below(seed, *count - *first);
}

static void try_shape(shale_context *context, pool *pool, uint64_t *seed) {
  static const int64_t heights[] = {1, 1, 3, 8, 10, 15, 16, 17, 64, 100, 1100};
  int text = (int)test_below(seed, COUNT(texts));
  const program *p = text < 3 ? compiled(pool, texts[text], 3) : differentiated(pool, texts[text], 3, 7);
  shale_dtype dtype = test_below(seed, 2) ? SHALE_F32 : SHALE_F64;
  int64_t rows = heights[test_below(seed, COUNT(heights))], columns = 1 + test_below(seed, 2400 / rows);
  if (test_below(seed, 3) == 0) columns = test_below(seed, 2) ? 1 : (columns + 15) / 16 * 16;
  bool gaps = test_below(seed, 2);
  block in[5] = {0}, in_before[5] = {0}, out[3] = {0}, out_before[3] = {0};
  for (int n = 0; n < p->inputs; n++) {
    if (!(p->used >> n & 1)) continue;
    int64_t height = test_below(seed, 5) ? rows : 1, width = test_below(seed, 5) ? columns : 1;
    in[n] = random_block(pool, seed, dtype, height, width, gaps);
    in_before[n] = copy_of(pool, in[n]);
  }
  for (int n = 0, turn = (int)test_below(seed, 5); n < p->outputs; n++) {
    block twin = in[(n + turn) % 5];
    bool alias = twin.rows == rows && twin.columns == columns && test_below(seed, 2);
    out[n] = alias ? twin : random_block(pool, seed, dtype, rows, columns, gaps);
    out_before[n] = copy_of(pool, out[n]);
  }
  window w = {0, rows, 0, columns};
  sometimes_narrow(seed, &w.row, &w.rows);
  sometimes_narrow(seed, &w.column, &w.columns);
  kernel k = map_of(p, in, out);
  k.accumulate = test_below(seed, 2) ? (uint32_t)test_below(seed, 1 << p->outputs) : 0;
  cpu_map(&context->cpu, &k, w);
  for (int n = 0; n < p->outputs; n++) check_output(&k, text, n, w, in_before, out_before[n]);
}

TEST(map_handles_any_strides_broadcasts_aliases_and_windows) {
  uint64_t seed = (uint64_t)shale_context_rank(context);
  for (int trial = 0; trial < 2000 / shale_context_ranks(context); trial++) {
    pool pool = {0};
    try_shape(context, &pool, &seed);
    pool_release(&pool);
  }
}

/* A share counts as huge when the device has many threads. */
TEST(map_streams_huge_outputs) {
  pool pool = {0};
  uint64_t seed = 3;
  device many = context->cpu;
  many.threads = 64;
  for (int dtype = SHALE_F32; dtype <= SHALE_F64; dtype++) {
    block in[5] = {0}, out = random_block(&pool, &seed, dtype, 140003, 1, false);
    for (int n = 0; n < 3; n++) in[n] = random_block(&pool, &seed, dtype, n == 1 ? 1 : out.rows, 1, false);
    block before = copy_of(&pool, out);
    kernel k = map_of(compiled(&pool, texts[2], 3), in, &out);
    window w = {5, out.rows - 9, 0, 1};
    cpu_map(&many, &k, w);
    check_output(&k, 2, 0, w, in, before);
  }
  pool_release(&pool);
}

TEST(map_runs_a_program_with_the_most_places) {
  enum { TERMS = PROGRAM_PLACE_LIMIT - 4 };
  char text[PROGRAM_TEXT_LIMIT] = "a+b";
  for (int n = 1; n <= TERMS; n++) (void)snprintf(text + strlen(text), 16, "+%d", n);
  pool pool = {0};
  uint64_t seed = 4;
  const program *p = compiled(&pool, text, 2);
  CHECK(p->places == PROGRAM_PLACE_LIMIT);
  block x[3];
  for (int n = 0; n < 3; n++) x[n] = random_block(&pool, &seed, SHALE_F32, n == 1 ? 1 : 47, 5, true);
  run_map(context, p, x, x + 2);
  for (int j = 0; j < 5; j++)
    for (int i = 0; i < 47; i++)
      CHECK(get(x[2], i, j) == get(x[0], i, j) + get(x[1], i, j) + TERMS * (TERMS + 1) / 2.0);
  (void)snprintf(text + strlen(text), 8, "+0.5");
  CHECK_REFUSED(program_compile(&pool, NULL, text, 2, &p), "the limit is 512");
  pool_release(&pool);
}

static void check_positions(shale_context *context, const program *p, shale_dtype dtype) {
  enum { LENGTH = 67, ROOM = 80 };
  double memory[6][ROOM];
  uint64_t seed = 5;
  block all[6], part[6];
  for (int n = 0; n < 6; n++) all[n] = column_of(memory[n], dtype, ROOM);
  for (int n = 0; n < 4; n++)
    for (int i = 0; i < ROOM; i++) put(all[n], i, (test_uniform(&seed) - 0.3) * (i % 2 ? 1 : 6));
  run_map(context, p, all, all + 5);
  for (int length = 1; length <= LENGTH; length++) {
    for (int n = 0; n < 6; n++) part[n] = block_part(all[n], length % (ROOM - LENGTH), length, 0, 1);
    memset(memory[4], 0x55, sizeof memory[4]);
    run_map(context, p, part, part + 4);
    CHECK(!memcmp(block_data(part[4]), block_data(part[5]), (size_t)length * dtype_size(dtype)));
  }
}

TEST(bits_do_not_depend_on_length_or_alignment) {
  for (int number = 0; number < OPERATOR_where; number++) {
    pool pool = {0};
    int arity = builtin_operators[number]->arity;
    const char *text = pool_format(&pool, arity == 1 ? "%s(a)" : "%s(a, b)", builtin_operators[number]->name);
    for (int dtype = SHALE_F32; dtype <= SHALE_F64; dtype++) {
      check_positions(context, compiled(&pool, text, 2), dtype);
      for (int k = 0; k < arity; k++) check_positions(context, differentiated(&pool, text, 2, 1U << k), dtype);
    }
    pool_release(&pool);
  }
}

TEST(integers_are_exact_or_refused) {
  pool pool = {0};
  const int64_t big = (INT64_C(1) << 53) + 1;
  int64_t wide[3] = {big, big - 1, -big}, wide_out[3] = {0};
  const program *p = compiled(&pool, "where(a == 9007199254740993, -7, maximum(a, -9007199254740995))", 1);
  CHECK_OK(program_check_dtype(p, SHALE_I64));
  run_map(context, p, (block[]){column_of(wide, SHALE_I64, 3)}, (block[]){column_of(wide_out, SHALE_I64, 3)});
  CHECK(wide_out[0] == -7 && wide_out[1] == big - 1 && wide_out[2] == -big);
  CHECK_REFUSED(program_check_dtype(p, SHALE_I32), "is not an int32");

  int32_t narrow[3] = {INT32_MAX, 0, INT32_MIN}, sum[3] = {10, 20, 30};
  block in = column_of(narrow, SHALE_I32, 3), out = column_of(sum, SHALE_I32, 3);
  p = compiled(&pool, "where(logical_or(a > 2147483646, logical_not(a)), $3, minimum(a, 0) < 0)", 1);
  CHECK_OK(program_check_dtype(p, SHALE_I32));
  kernel k = map_of(p, &in, &out);
  k.accumulate = 1;
  cpu_map(&context->cpu, &k, (window){0, 3, 0, 1});
  CHECK(sum[0] == 13 && sum[1] == 23 && sum[2] == 31);

  CHECK_REFUSED(program_check_dtype(compiled(&pool, "a + 1", 1), SHALE_I64), "'add' is not defined on int64");
  CHECK_REFUSED(program_check_dtype(compiled(&pool, "exp(a)", 1), SHALE_I32), "'exp' is not defined on int32");
  CHECK_REFUSED(program_check_dtype(compiled(&pool, "a > 0.5", 1), SHALE_I64), "0.5 is not an int64");
  pool_release(&pool);
}

/* Tallies, against sums that are known exactly; and the fixed-point product, against long double and its own bits. */
#include "device/operands.h"

#include <float.h>
#include <math.h>
#include <string.h>

static void launch(shale_context *context, exact_operation operation, block in, block out) {
  device_launch(&context->cpu,
                &(kernel){.kind = KERNEL_EXACT, READS(in), WRITES(out), .exact = {.operation = operation}});
}

static double *tally_of(shale_context *context, pool *pool, exact_operation operation, block terms) {
  const int64_t columns = tally_columns(terms.dtype);
  const block tally =
      block_of(POOL_NEW(pool, int64_t, terms.rows * columns), SHALE_I64, terms.rows, columns, terms.rows);
  double *sums = POOL_NEW(pool, double, terms.rows);
  launch(context, operation, terms, tally);
  launch(context, EXACT_READ, tally, block_of(sums, SHALE_F64, terms.rows, 1, terms.rows));
  return sums;
}

/* Of any magnitude that the dtype has, denormals included. */
static double any_real(uint64_t *state, shale_dtype dtype) {
  const double mantissa = 2 * test_uniform(state) - 1;
  if (dtype == SHALE_F32) return (float)ldexp(0.99 * mantissa, (int)test_below(state, 278) - 149);
  return ldexp(mantissa, (int)test_below(state, 2099) - 1074);
}

/* Each row has some terms, their negatives in the other order, and one more, which is its sum. */
TEST(tally_keeps_a_term_among_any_that_cancel) {
  uint64_t state = 1;
  for (int round = 0; round < 40; round++) {
    pool pool = {0};
    const shale_dtype dtype = round % 2 ? SHALE_F32 : SHALE_F64;
    const int64_t rows = 1 + test_below(&state, round % 4 < 2 ? 5 : 40), half = test_below(&state, 400),
                  columns = 2 * half + 1;
    double *terms = POOL_NEW(&pool, double, rows *columns);
    for (int64_t j = 0; j <= half; j++)
      for (int64_t i = 0; i < rows; i++) {
        const double term = any_real(&state, dtype);
        terms[i + (columns - 1 - j) * rows] = -term;
        terms[i + j * rows] = term;
      }
    const double *sums =
        tally_of(context, &pool, EXACT_ADD, operand_from_doubles(&context->cpu, &pool, dtype, rows, columns, terms));
    for (int64_t i = 0; i < rows; i++) CHECK(sums[i] == terms[i + half * rows]);
    pool_release(&pool);
  }
}

/* Floats of nearly one size take a short cut, which doubles never do. Taking those away again must leave nothing. */
TEST(tally_of_floats_is_that_of_the_same_doubles) {
  enum { ROWS = 21, COLUMNS = 300 };
  uint64_t state = 3;
  for (int spread = 0; spread < 150; spread++) {
    pool pool = {0};
    const bool squares = spread % 2;
    const int top = (int)test_below(&state, 250) - 123;
    double *terms = POOL_NEW(&pool, double, ROWS *COLUMNS), *taken = POOL_NEW(&pool, double, ROWS *COLUMNS);
    for (int i = 0; i < ROWS * COLUMNS; i++) {
      terms[i] = (float)ldexp(1.99 - 0.9 * test_uniform(&state), top - (i % 5 ? 0 : spread / 2));
      taken[i] = -terms[i] * (squares ? terms[i] : 1);
    }

    const int64_t columns = tally_columns(SHALE_F32);
    const block tally = block_of(POOL_NEW(&pool, int64_t, ROWS * columns), SHALE_I64, ROWS, columns, ROWS);
    double left[ROWS];
    launch(context, squares ? EXACT_ADD_SQUARES : EXACT_ADD,
           operand_from_doubles(&context->cpu, &pool, SHALE_F32, ROWS, COLUMNS, terms), tally);
    launch(context, EXACT_ADD, operand_from_doubles(&context->cpu, &pool, SHALE_F64, ROWS, COLUMNS, taken), tally);
    launch(context, EXACT_READ, tally, block_of(left, SHALE_F64, ROWS, 1, ROWS));
    for (int i = 0; i < ROWS; i++) CHECK(left[i] == 0);
    pool_release(&pool);
  }
}

static double sum_of(shale_context *context, exact_operation operation, shale_dtype dtype, double a, double b,
                     double c) {
  pool pool = {0};
  const double sum = *tally_of(context, &pool, operation,
                               operand_from_doubles(&context->cpu, &pool, dtype, 1, 3, (double[]){a, b, c}));
  pool_release(&pool);
  return sum;
}

TEST(tally_at_the_ends_of_the_range) {
  CHECK(sum_of(context, EXACT_ADD, SHALE_F64, DBL_MAX, DBL_MAX, -DBL_MAX) == DBL_MAX);
  CHECK(sum_of(context, EXACT_ADD, SHALE_F64, -DBL_MAX, -DBL_MAX, 1) == -INFINITY);
  CHECK(sum_of(context, EXACT_ADD, SHALE_F64, 0x1p-1074, 1, -1) == 0x1p-1074);
  CHECK(sum_of(context, EXACT_ADD, SHALE_F32, INFINITY, -FLT_MAX, INFINITY) == INFINITY);
  CHECK(isnan(sum_of(context, EXACT_ADD, SHALE_F32, INFINITY, 1, -INFINITY)));
  CHECK(isnan(sum_of(context, EXACT_ADD, SHALE_F64, 1, NAN, 2)));
  CHECK(sum_of(context, EXACT_ADD_SQUARES, SHALE_F32, 0x1p-149, -0x1p-149, 0) == 0x1p-297);
  CHECK(sum_of(context, EXACT_ADD_SQUARES, SHALE_F32, FLT_MAX, -FLT_MAX, 0) == 2 * (double)FLT_MAX * FLT_MAX);
}

typedef struct {
  shale_dtype dtype;
  int64_t rows, columns, terms;
  double *a, *b, *largest;
} operands;

/* Some rows are zeros, and the others have magnitudes of their own. Small whole numbers invite ties. */
static void draw_rows(uint64_t *state, shale_dtype dtype, int64_t rows, int64_t terms, double *x, double *largest) {
  for (int64_t i = 0; i < rows; i++) {
    const double scale = test_below(state, 9) == 0 ? 0 : ldexp(1, (int)test_below(state, 281) - 160);
    const bool whole = test_below(state, 2);
    for (int64_t k = 0; k < terms; k++) {
      const double entry = scale * (whole ? (double)test_below(state, 5) - 2 : fmax(3 * test_uniform(state) - 1, 0));
      x[i + k * rows] = dtype == SHALE_F32 ? (float)entry : entry;
      largest[i] = fmax(largest[i], fabs(x[i + k * rows]));
    }
  }
}

/* Adds the product over some of the terms to `sums`. */
static void multiply(shale_context *context, pool *pool, const operands *o, int64_t first, int64_t count,
                     int64_t *sums) {
  device *cpu = &context->cpu;
  device_launch(cpu,
                &(kernel){.kind = KERNEL_GEMM,
                          READS(operand_from_doubles(cpu, pool, o->dtype, o->rows, count, o->a + first * o->rows),
                                operand_from_doubles(cpu, pool, o->dtype, o->columns, count, o->b + first * o->columns),
                                operand_from_doubles(cpu, pool, o->dtype, o->rows + o->columns, 1, o->largest)),
                          WRITES(block_of(sums, SHALE_I64, o->rows, o->columns, o->rows)),
                          .accumulate = 1,
                          .gemm = {.transpose_b = true, .unit = fixed_unit_limit(o->dtype)}});
}

TEST(fixed_point_product_is_within_its_bound_and_the_same_in_any_parts) {
  uint64_t state = 2;
  for (int round = 0; round < 16; round++) {
    pool pool = {0};
    operands o = {.dtype = round % 2 ? SHALE_F32 : SHALE_F64,
                  .rows = 1 + test_below(&state, round < 4 ? 9 : 150),
                  .columns = 1 + test_below(&state, round == 5 ? 400 : 40),
                  .terms = test_below(&state, 400)};
    o.a = POOL_NEW(&pool, double, o.rows *o.terms);
    o.b = POOL_NEW(&pool, double, o.columns *o.terms);
    o.largest = POOL_NEW(&pool, double, o.rows + o.columns);
    draw_rows(&state, o.dtype, o.rows, o.terms, o.a, o.largest);
    draw_rows(&state, o.dtype, o.columns, o.terms, o.b, o.largest + o.rows);
    int64_t *whole = POOL_NEW(&pool, int64_t, o.rows * o.columns),
            *parts = POOL_NEW(&pool, int64_t, o.rows * o.columns);
    multiply(context, &pool, &o, 0, o.terms, whole);
    for (int64_t first = 0, count = 0; first < o.terms; first += count) {
      count = test_below(&state, MIN(o.terms - first, 90) + 1);
      multiply(context, &pool, &o, first, count, parts);
    }
    CHECK(memcmp(whole, parts, (size_t)(o.rows * o.columns) * sizeof *whole) == 0);

    for (int64_t j = 0; j < o.columns; j++)
      for (int64_t i = 0; i < o.rows; i++) {
        const long double largest = (long double)o.largest[i] * o.largest[o.rows + j];
        long double want = 0;
        for (int64_t k = 0; largest != 0 && k < o.terms; k++)
          want += (long double)o.a[i + k * o.rows] * o.b[j + k * o.columns] / largest;
        CHECK(fabsl((long double)whole[i + j * o.rows] - want * fixed_unit_limit(o.dtype)) <=
              0.53L * (long double)o.terms);
      }
    pool_release(&pool);
  }
}

/* Products, expressions and reductions, on whole numbers, so that results are exact. */
#include "sample.h"

#include <math.h>
#include <stdio.h>

static void check_product(shale_context *context, uint64_t *state, int64_t m, int64_t k, int64_t n) {
  bool turn_a = test_below(state, 2), turn_b = test_below(state, 2);
  shale_dtype dtype = (shale_dtype)test_below(state, 2);
  double alpha = (double)(test_below(state, 8) - 3), beta = (double)(test_below(state, 3));
  sample a = sample_create(context, state, turn_a ? k : m, turn_a ? m : k, dtype, false);
  sample b = sample_create(context, state, turn_b ? n : k, turn_b ? k : n, dtype, false);
  sample c = sample_create(context, state, m, n, dtype, false);
  char options[64];
  (void)snprintf(options, sizeof options, "transpose_a: %s, transpose_b: %s", turn_a ? "true" : "false",
                 turn_b ? "true" : "false");
  if (beta == 0) CHECK_OK(shale_matrix_fill(c.view, NAN));
  CHECK_OK(shale_matrix_gemm(alpha, a.view, b.view, beta, c.view, options));
  for (int64_t j = 0; j < n; j++)
    for (int64_t i = 0; i < m; i++) {
      double sum = 0;
      for (int64_t l = 0; l < k; l++)
        sum += a.values[turn_a ? l + i * k : i + l * m] * b.values[turn_b ? j + l * n : l + j * k];
      c.values[i + j * m] = alpha * sum + beta * c.values[i + j * m];
    }
  sample_check(&c);
  sample_destroy(&a);
  sample_destroy(&b);
  sample_destroy(&c);
}

TEST(products_in_any_mix_of_layouts) {
  uint64_t state = 8;
  for (int trial = 0; trial < 60; trial++) {
    int64_t m = sample_extent(&state, 30), k = sample_extent(&state, 30), n = sample_extent(&state, 30);
    check_product(context, &state, m, k, n);
  }
}

/* A long axis on one rank fills the workspace, so 17 columns take two panels. */
TEST(products_in_several_panels) {
  enum { LONG = 125000, SHORT = 17 };
  shale_matrix *tall = matrix_of(context, LONG, SHORT, "row", NULL),
               *result = matrix_of(context, LONG, SHORT, "root", NULL);
  double weights[SHORT * SHORT], sum = 0, total = 0;
  for (int i = 0; i < SHORT * SHORT; i++) total += weights[i] = i + 1;
  shale_matrix *square = matrix_of(context, SHORT, SHORT, "element", weights);
  CHECK_OK(shale_matrix_fill(tall, 1));
  CHECK_OK(shale_matrix_gemm(1, tall, square, 0, result, NULL));
  CHECK_OK(shale_matrix_gemm(1.0 / 8, result, tall, 0, square, "transpose_a: true"));
  CHECK_OK(shale_matrix_reduce(square, SHALE_SUM, &sum));
  CHECK(sum == total * SHORT * LONG / 8 && entry_of(square, 0, SHORT - 1) == 153.0 * LONG / 8);
  shale_matrix_destroy(tall);
  shale_matrix_destroy(square);
  shale_matrix_destroy(result);
}

TEST(one_by_one_product_ignores_nan_when_beta_is_zero) {
  shale_matrix *a = matrix_of(context, 1, 1, "element", (double[]){2}),
               *b = matrix_of(context, 1, 1, "element", (double[]){3});
  shale_matrix *c = matrix_of(context, 1, 1, "element", (double[]){NAN});
  CHECK_OK(shale_matrix_gemm(1, a, b, 0, c, NULL));
  CHECK(entry_of(c, 0, 0) == 6);
  shale_matrix_destroy(a);
  shale_matrix_destroy(b);
  shale_matrix_destroy(c);
}

TEST(an_alpha_of_zero_hides_nan_from_a_product_but_not_from_a_sum) {
  shale_matrix *a = matrix_of(context, 1, 1, "element", (double[]){NAN});
  shale_matrix *c = matrix_of(context, 1, 1, "element", (double[]){3});
  CHECK_OK(shale_matrix_gemm(0, a, a, 2, c, NULL));
  CHECK(entry_of(c, 0, 0) == 6);
  CHECK_OK(shale_matrix_axpy(0, a, c));
  CHECK(isnan(entry_of(c, 0, 0)));
  shale_matrix_destroy(a);
  shale_matrix_destroy(c);
}

/* Longer than a GPU's grid is high, and with gaps that must stay as they are. */
TEST(relu_writes_all_of_a_long_strided_row_and_column) {
  enum { LONG = 70000 };
  for (int row = 0; row < 2; row++) {
    shale_matrix *whole = NULL, *line = NULL;
    double sum = 0;
    CHECK_OK(shale_matrix_create(context, row ? 2 : LONG, row ? LONG : 2, NULL, &whole));
    CHECK_OK(shale_matrix_fill(whole, -1));
    CHECK_OK(shale_matrix_view(whole, 0, row ? 1 : LONG, 0, row ? LONG : 1, &line));
    CHECK_OK(shale_matrix_apply("relu(a)", &line, 1, line));
    CHECK_OK(shale_matrix_reduce(whole, SHALE_SUM, &sum));
    CHECK(sum == -LONG);
    shale_matrix_destroy(line);
    shale_matrix_destroy(whole);
  }
}

TEST(expressions_repeat_vectors_and_work_in_place) {
  uint64_t state = 9;
  for (int trial = 0; trial < 15; trial++) {
    int64_t m = 2 + test_below(&state, 20), n = 2 + test_below(&state, 20);
    sample x = sample_create(context, &state, m, n, SHALE_F32, false),
           row = sample_create(context, &state, 1, n, SHALE_F32, false);
    shale_matrix *first_column = NULL, *corner = NULL;
    CHECK_OK(shale_matrix_view(x.view, 0, m, 0, 1, &first_column));
    CHECK_OK(shale_matrix_view(x.view, 0, 1, 0, 1, &corner));
    CHECK_OK(
        shale_matrix_apply("a * b - c + 2 * d", (shale_matrix *[]){x.view, row.view, first_column, corner}, 4, x.view));
    for (int64_t at = m * n - 1; at >= 0; at--)
      x.values[at] = x.values[at] * row.values[at / m] - x.values[at % m] + 2 * x.values[0];
    sample_check(&x);
    shale_matrix_destroy(first_column);
    shale_matrix_destroy(corner);
    sample_destroy(&x);
    sample_destroy(&row);
  }
}

TEST(mismatches_name_both_sides) {
  shale_matrix *a = matrix_of(context, 17, 3, "row", NULL), *b = matrix_of(context, 19, 3, "row", NULL), *c = NULL,
               *d = NULL;
  CHECK_OK(shale_matrix_create_like(a, "dtype: float32", &c));
  CHECK_OK(shale_matrix_create_like(a, "layout: column", &d));
  CHECK_REFUSED(shale_matrix_apply("a", &a, 1, b), "17 x 3");
  CHECK_REFUSED(shale_matrix_apply("a", &a, 1, b), "19 x 3");
  CHECK_REFUSED(shale_matrix_apply("a", &a, 1, c), "float32");
  CHECK_REFUSED(shale_matrix_copy(a, b), "19 x 3");
  CHECK_REFUSED(shale_matrix_gemm(1, a, b, 0, d, NULL), "17 x 3 by 19 x 3");
  CHECK_REFUSED(shale_matrix_gemm(1, a, b, 0, d, "transpose_b: true"), "17 x 19");
  CHECK_REFUSED(shale_matrix_reduce_each(a, SHALE_ROWS, SHALE_SUM, b), "17 x 1");
  if (shale_context_ranks(context) > 1) CHECK_REFUSED(shale_matrix_apply("a", &a, 1, d), "the output has rows whole");
  shale_matrix_destroy(a);
  shale_matrix_destroy(b);
  shale_matrix_destroy(c);
  shale_matrix_destroy(d);
}

static double reduce_plainly(shale_reduction kind, const double *x, int64_t count, int64_t step) {
  double sum = 0, absolute = 0, squares = 0, least = INFINITY, widest = 0;
  int64_t best = 0;
  for (int64_t i = 0; i < count; i++) {
    double value = x[i * step];
    sum += value;
    absolute += fabs(value);
    squares += value * value;
    least = fmin(least, value);
    widest = fmax(widest, fabs(value));
    if (value > x[best * step]) best = i;
  }
  const double results[] = {sum,      sum / (double)count, least, x[best * step], (double)best,
                            absolute, sqrt(squares),       widest};
  return results[kind];
}

TEST(reductions_of_the_whole_and_of_each_line) {
  uint64_t state = 10;
  for (int trial = 0; trial < 48; trial++) {
    shale_reduction kind = (shale_reduction)(trial % 8);
    int64_t most = trial < 8 ? 300 : 25, m = 1 + test_below(&state, most), n = 1 + test_below(&state, most);
    bool compares = kind >= SHALE_MIN && kind <= SHALE_ARGMAX, each_row = test_below(&state, 2);
    sample x = sample_create(context, &state, m, n, (shale_dtype)test_below(&state, compares ? 4 : 2), false);
    sample lines = sample_create(context, &state, each_row ? m : 1, each_row ? 1 : n, SHALE_F64, true);
    double got = 0;
    CHECK_OK(shale_matrix_reduce(x.view, kind, &got));
    CHECK_NEAR(got, reduce_plainly(kind, x.values, m * n, 1), 0);
    CHECK_OK(shale_matrix_reduce_each(x.view, each_row ? SHALE_ROWS : SHALE_COLUMNS, kind, lines.view));
    for (int64_t i = 0; i < (each_row ? m : n); i++)
      lines.values[i] =
          each_row ? reduce_plainly(kind, x.values + i, n, m) : reduce_plainly(kind, x.values + i * m, m, 1);
    sample_check(&lines);
    if (!compares) {
      CHECK_OK(shale_matrix_dot(x.view, x.view, &got));
      CHECK_NEAR(sqrt(got), reduce_plainly(SHALE_NORM_2, x.values, m * n, 1), 0);
    }
    sample_destroy(&x);
    sample_destroy(&lines);
  }
}

TEST(the_mean_is_over_entries_and_nan_wins) {
  shale_matrix *m = matrix_of(context, 3, 4, "row", (double[]){0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11});
  shale_matrix *empty = matrix_of(context, 0, 4, "block", NULL);
  double got = 0;
  CHECK_OK(shale_matrix_reduce(m, SHALE_MEAN, &got));
  CHECK(got == 5.5);
  CHECK_OK(shale_matrix_set(m, 1, 1, NAN));
  for (int kind = SHALE_SUM; kind <= SHALE_NORM_MAX; kind++) {
    CHECK_OK(shale_matrix_reduce(m, (shale_reduction)kind, &got));
    CHECK(kind == SHALE_ARGMAX ? got == 4 : isnan(got));
  }
  CHECK_OK(shale_matrix_reduce(empty, SHALE_SUM, &got));
  CHECK(got == 0);
  CHECK_REFUSED(shale_matrix_reduce(empty, SHALE_MAX, &got), "no entries");
  shale_matrix_destroy(m);
  shale_matrix_destroy(empty);
}

TEST(the_mean_of_twenty_million_float32_ones_is_one) {
  shale_matrix *m = NULL;
  double got = 0;
  CHECK_OK(shale_matrix_create(context, 20000000, 1, "layout: row", &m));
  CHECK_OK(shale_matrix_fill(m, 1));
  CHECK_OK(shale_matrix_reduce(m, SHALE_MEAN, &got));
  CHECK(got == 1);
  shale_matrix_destroy(m);
}

/* Norms and means of entries whose squares or sums leave the range of a double, against long double. */
#include "support/models.h"

#include <float.h>

enum { ROWS = 70, COLUMNS = 9 };

static long double exact(shale_reduction reduction, const double *values, int count) {
  long double total = 0;
  for (int i = 0; i < count; i++) total += reduction == SHALE_MEAN ? values[i] : (long double)values[i] * values[i];
  return reduction == SHALE_MEAN ? total / count : sqrtl(total);
}

static void check_relative(double got, long double want) {
  if (want == 0 || isinf((double)want))
    CHECK(got == (double)want);
  else
    CHECK_NEAR(got / want, 1, 1e-14);
}

TEST(norms_and_means_keep_their_range) {
  const double sizes[COLUMNS] = {1, 1e200, 1e-200, 0, 1e306, DBL_MAX / 2, 1e-300, 1e154, 1e-162};
  const shale_reduction reductions[] = {SHALE_NORM_2, SHALE_MEAN};
  double values[ROWS * COLUMNS], each[COLUMNS];
  uint64_t state = 1;
  for (int i = 0; i < ROWS * COLUMNS; i++) values[i] = sizes[i / ROWS] * test_uniform(&state);
  shale_matrix *given = matrix_from(context, ROWS, COLUMNS, values), *x = NULL,
               *row = normal_matrix(context, 1, COLUMNS, 1);
  CHECK_OK(shale_matrix_create_like(given, "layout: element", &x));
  CHECK_OK(shale_matrix_copy(given, x));
  for (int r = 0; r < 2; r++) {
    CHECK_OK(shale_matrix_reduce_each(x, SHALE_COLUMNS, reductions[r], row));
    gather_all(row, each);
    for (int64_t j = 0; j < COLUMNS; j++) {
      shale_matrix *column = NULL;
      double whole = 0;
      CHECK_OK(shale_matrix_view(x, 0, ROWS, j, 1, &column));
      CHECK_OK(shale_matrix_reduce(column, reductions[r], &whole));
      check_relative(whole, exact(reductions[r], values + j * ROWS, ROWS));
      check_relative(each[j], exact(reductions[r], values + j * ROWS, ROWS));
      DESTROY(column);
    }
  }
  double norm = 0;
  CHECK_OK(shale_matrix_set(x, 1, 1, NAN));
  CHECK_OK(shale_matrix_reduce(x, SHALE_NORM_2, &norm));
  CHECK(isnan(norm));
  DESTROY(given, x, row);
}

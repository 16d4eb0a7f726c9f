/* One float32 matrix of over 2^31 entries, through apply, redistribution, writing and reading. It needs 18 GB of memory
 * and 9 GB of temporary disk. The root layout puts all of it in one rank's block. */
#include "support/test.h"

#include <shale/io.h>

#ifndef HUGE_ROWS
#define HUGE_ROWS 46349
#endif

enum { ROWS = HUGE_ROWS, COLUMNS = ROWS - 2, SEED = 1 };

/* Compares every entry with the same draws made afresh, using up `m`. */
static void check_and_destroy(shale_matrix *m) {
  shale_matrix *draws = NULL;
  double largest = 1, position = 0;
  CHECK_OK(shale_matrix_reduce(m, SHALE_ARGMAX, &position));
  CHECK(position == (double)ROWS * COLUMNS - 1);
  CHECK_OK(shale_matrix_create_like(m, NULL, &draws));
  CHECK_OK(shale_matrix_fill_uniform(draws, 0, 1, SEED));
  CHECK_OK(shale_matrix_set(draws, ROWS - 1, COLUMNS - 1, 5));
  CHECK_OK(shale_matrix_apply("a - (2 * b + 1)", (shale_matrix *[]){m, draws}, 2, m));
  CHECK_OK(shale_matrix_reduce(m, SHALE_NORM_MAX, &largest));
  CHECK(largest == 0);
  shale_matrix_destroy(draws);
  shale_matrix_destroy(m);
}

TEST(over_two_billion_entries) {
  shale_matrix *whole = NULL, *spread = NULL;
  CHECK_OK(shale_matrix_create(context, ROWS, COLUMNS, "layout: root", &whole));
  CHECK_OK(shale_matrix_fill_uniform(whole, 0, 1, SEED));
  CHECK_OK(shale_matrix_set(whole, ROWS - 1, COLUMNS - 1, 5));
  CHECK_OK(shale_matrix_apply("2 * a + 1", &whole, 1, whole));
  CHECK_OK(shale_matrix_create_like(whole, "layout: element", &spread));
  CHECK_OK(shale_matrix_copy(whole, spread));
  shale_matrix_destroy(whole);
  CHECK_OK(shale_matrix_write(spread, test_path("huge.npy"), NULL));
  shale_matrix_destroy(spread);
  CHECK_OK(shale_matrix_read(context, test_path("huge.npy"), "layout: root", &whole));
  check_and_destroy(whole);
}

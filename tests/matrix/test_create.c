/* Making and wrapping matrices, fills, and fields. */
#include "sample.h"

#include <math.h>
#include <string.h>

TEST(bad_requests_are_refused_on_every_rank) {
  shale_matrix *m = NULL, *view = NULL;
  bool last = shale_context_rank(context) == shale_context_ranks(context) - 1;
  double data[6] = {0};
  CHECK_REFUSED(shale_matrix_create(context, -1, 2, NULL, &m), "-1 x 2");
  CHECK_REFUSED(shale_matrix_create(context, INT64_MAX, INT64_MAX, NULL, &m), "cannot be");
  CHECK_REFUSED(shale_matrix_create(context, 2, 2, "layout: colum", &m), "'column'");
  CHECK_REFUSED(shale_matrix_create(context, 2, 2, "layout: 'cyclic:0x2'", &m), "cyclic:0x2");
  CHECK_REFUSED(shale_matrix_create(context, 2, 2, "layout: 'cyclic:99999999999999999999x2'", &m), "block sizes");
  CHECK_REFUSED(shale_matrix_create(context, 2, 2, "dtype: half", &m), "half");
  CHECK_REFUSED(shale_matrix_create_columns(context, 2, 2, "layout: row", &m), "layout");
  CHECK_REFUSED(shale_matrix_wrap_columns(context, SHALE_F64, 3, 2, last ? NULL : data, 3, NULL, &m), "NULL");
  CHECK_REFUSED(shale_matrix_wrap_columns(context, SHALE_F64, 3, 2, data, last ? 2 : 3, NULL, &m), "stride is 2");
  CHECK_REFUSED(shale_matrix_wrap_columns(context, SHALE_F64, 3, last ? -1 : 2, data, 3, NULL, &m), "3 x -1");
  CHECK_REFUSED(shale_matrix_wrap_columns(context, (shale_dtype)9, 3, 2, data, 3, NULL, &m), "dtype 9");
  CHECK_REFUSED(shale_matrix_wrap_scalapack(context, SHALE_F64, (int[]){1, 0, 2, 2, 1, 1, 9, 0, 2}, data, NULL, &m),
                "source row is 9");
  if (shale_context_ranks(context) > 1)
    CHECK_REFUSED(shale_matrix_wrap_columns(context, SHALE_F64, 2 + last, 2, data, 3, NULL, &m), "from 2 to 3 rows");
  CHECK(m == NULL);
  m = matrix_of(context, 3, 2, "block", NULL);
  CHECK_REFUSED(shale_matrix_view(m, 1, INT64_MAX, 0, 1, &view), "outside");
  CHECK_REFUSED(shale_matrix_get(m, 0, 2, data), "outside");
  CHECK_REFUSED(shale_matrix_gather(m, 99, SHALE_F64, data, 3), "99");
  CHECK_REFUSED(shale_matrix_gather(m, 0, SHALE_F64, data, 2), "stride");
  CHECK_REFUSED(shale_matrix_rebind(m, 3, 2, data, 3), "wrap");
  CHECK_REFUSED(shale_matrix_fill_uniform(m, 1, 0, 0), "[1, 0)");
  CHECK_REFUSED(shale_matrix_fill_normal(m, 0, NAN, 0), "nan");
  shale_matrix_destroy(m);
}

TEST(wrapped_columns_are_the_callers_memory_and_can_be_rebound) {
  const int rank = shale_context_rank(context), ranks = shale_context_ranks(context);
  static const int64_t counts[] = {5, 0, 2};
  float first[4 * 5] = {0}, second[3 * 6] = {0};
  int64_t total = 0;
  for (int r = 0; r < ranks; r++) total += counts[r % 3];
  shale_matrix *m = NULL;
  CHECK_OK(
      shale_matrix_wrap_columns(context, SHALE_F32, 3, counts[rank % 3], rank % 3 == 1 ? NULL : first, 4, NULL, &m));
  CHECK(shale_matrix_columns(m) == total && shale_matrix_context(m) == context);
  CHECK_OK(shale_matrix_fill(m, 2));
  for (int i = 0; i < 4 * 5; i++) CHECK(first[i] == (i % 4 < 3 && i / 4 < counts[rank % 3] ? 2 : 0));

  CHECK_REFUSED(shale_matrix_rebind(m, 3, rank + 1, second, 2), "stride");
  CHECK_REFUSED(shale_matrix_rebind(m, 2, rank + 1, second, 3), "2 rows");
  CHECK(shale_matrix_columns(m) == total && entry_of(m, 2, total - 1) == 2);
  second[3 * rank] = (float)(10 + rank);
  CHECK_OK(shale_matrix_rebind(m, 3, rank + 1, second, 3));
  CHECK(shale_matrix_columns(m) == ranks * (ranks + 1) / 2 && shale_matrix_data(m) == second);
  CHECK(entry_of(m, 0, shale_matrix_columns(m) - 1) == 9 + ranks);
  shale_matrix_destroy(m);
}

TEST(draws_do_not_depend_on_the_layout) {
  enum { ROWS = 19, COLUMNS = 14 };
  uint64_t state = 7;
  double got[2][ROWS * COLUMNS];
  shale_matrix *whole = matrix_of(context, ROWS, COLUMNS, "replicated", NULL);
  for (int trial = 0; trial < 12; trial++) {
    sample s = sample_create(context, &state, ROWS, COLUMNS, SHALE_F64, false);
    for (int k = 0; k < 2; k++) {
      shale_matrix *m = k ? whole : s.view;
      CHECK_OK((trial % 2 ? shale_matrix_fill_normal : shale_matrix_fill_uniform)(m, 1, 3, trial));
      CHECK_OK(shale_matrix_gather(m, SHALE_ALL_RANKS, SHALE_F64, got[k], ROWS));
    }
    for (int i = 0; i < ROWS * COLUMNS; i++) CHECK(got[0][i] == got[1][i] && got[0][i] != s.values[i]);
    sample_destroy(&s);
  }
  shale_matrix_destroy(whole);
}

TEST(draws_have_their_mean_and_deviation) {
  enum { SIDE = 200 };
  shale_matrix *m = matrix_of(context, SIDE, SIDE, "block", NULL);
  for (int normal = 0; normal < 2; normal++) {
    double mean = 0, norm = 0, deviation = normal ? 3 : 4 / sqrt(12);
    CHECK_OK(normal ? shale_matrix_fill_normal(m, 1, 3, 5) : shale_matrix_fill_uniform(m, -1, 3, 5));
    CHECK_OK(shale_matrix_reduce(m, SHALE_MEAN, &mean));
    CHECK_OK(shale_matrix_reduce(m, SHALE_NORM_2, &norm));
    CHECK_NEAR(mean, 1, 4 * deviation / SIDE);
    CHECK_NEAR(sqrt(norm * norm / (SIDE * SIDE) - mean * mean), deviation, 4.0 / SIDE);
  }
  shale_matrix_destroy(m);
}

TEST(a_haloed_field_becomes_one_feature_and_back) {
  enum { NX = 5, NY = 4, NZ = 3, FEATURES = 3 };
  double field[NZ + 2][NY + 2][NX + 2], back[NZ + 2][NY + 2][NX + 2] = {0};
  float samples[NZ][NY][NX][FEATURES] = {0};
  const int64_t extents[] = {NX, NY, NZ}, strides[] = {1, NX + 2, (int64_t)(NX + 2) * (NY + 2)};
  for (int z = 0; z < NZ + 2; z++)
    for (int y = 0; y < NY + 2; y++)
      for (int x = 0; x < NX + 2; x++) field[z][y][x] = 100 * z + 10 * y + x;
  CHECK_OK(shale_pack(SHALE_F64, &field[1][1][1], 3, extents, strides, SHALE_F32, &samples[0][0][0][1], FEATURES));
  CHECK_OK(shale_unpack(SHALE_F64, &back[1][1][1], 3, extents, strides, SHALE_F32, &samples[0][0][0][1], FEATURES));
  for (int z = 0; z < NZ + 2; z++)
    for (int y = 0; y < NY + 2; y++)
      for (int x = 0; x < NX + 2; x++) {
        bool inside = z >= 1 && z <= NZ && y >= 1 && y <= NY && x >= 1 && x <= NX;
        CHECK(back[z][y][x] == (inside ? field[z][y][x] : 0));
        for (int f = 0; inside && f < FEATURES; f++)
          CHECK(samples[z - 1][y - 1][x - 1][f] == (f == 1 ? field[z][y][x] : 0));
      }
  int32_t reversed[3] = {0};
  CHECK_OK(shale_pack(SHALE_F64, &field[0][0][3], 1, (int64_t[]){3}, (int64_t[]){-1}, SHALE_I32, reversed, 1));
  CHECK(memcmp(reversed, (int32_t[]){3, 2, 1}, sizeof reversed) == 0);
  CHECK_OK(shale_pack(SHALE_F64, NULL, 1, (int64_t[]){0}, strides, SHALE_F32, NULL, 1));
  CHECK_REFUSED(shale_pack(SHALE_F64, field, 9, extents, strides, SHALE_F32, samples, 1), "9 dimensions");
}

/* Exchanges matrices with the real ScaLAPACK, on every grid of the ranks and in both orders. */
#include "scalapack.h"
#include "support/test.h"

#include <shale/matrix.h>

#include <stdio.h>
#include <stdlib.h>

enum { M = 13, N = 10 };

typedef struct {
  int descriptor[9];
  float *data;
  shale_matrix *matrix;
} shared;

static shared share(shale_context *context, int blacs, int rows, int columns, uint64_t *state) {
  int grid_rows = 0, grid_columns = 0;
  shale_context_grid(context, &grid_rows, &grid_columns, NULL, NULL);
  shared s = {{1, blacs, rows, columns}};
  const int bounds[] = {4, 4, grid_rows, grid_columns};
  for (int k = 0; k < 4; k++) s.descriptor[4 + k] = (k < 2) + (int)test_below(state, bounds[k]);
  s.data = calloc(scalapack_complete(s.descriptor, 2), sizeof(float));
  CHECK_OK(shale_matrix_wrap_scalapack(context, SHALE_F32, s.descriptor, s.data, NULL, &s.matrix));
  return s;
}

/* ScaLAPACK sets a; Shale transposes it; ScaLAPACK multiplies the two; Shale gathers the product. */
static void exchange(shale_context *context, int blacs, uint64_t *state) {
  shared all[] = {share(context, blacs, M, N, state), share(context, blacs, N, M, state),
                  share(context, blacs, M, M, state)};
  const shared *a = &all[0], *b = &all[1], *c = &all[2];
  float values[N][M], got[M][M];
  for (int j = 1; j <= N; j++)
    for (int i = 1; i <= M; i++) {
      values[j - 1][i - 1] = (float)test_below(state, 100);
      pselset_(a->data, &i, &j, a->descriptor, &values[j - 1][i - 1]);
    }
  CHECK_OK(shale_matrix_transpose(a->matrix, b->matrix));
  const int one = 1, m = M, n = N;
  psgemm_("N", "N", &m, &m, &n, &(float){1}, a->data, &one, &one, a->descriptor, b->data, &one, &one, b->descriptor,
          &(float){0}, c->data, &one, &one, c->descriptor);
  CHECK_OK(shale_matrix_gather(c->matrix, SHALE_ALL_RANKS, SHALE_F32, got, M));
  for (int j = 0; j < M; j++)
    for (int i = 0; i < M; i++) {
      float want = 0;
      for (int k = 0; k < N; k++) want += values[k][i] * values[k][j];
      CHECK(got[j][i] == want);
    }
  for (int k = 0; k < 3; k++) {
    shale_matrix_destroy(all[k].matrix);
    free(all[k].data);
  }
}

TEST(scalapack_and_shale_share_matrices) {
  uint64_t state = 1;
  int ranks = shale_context_ranks(context);
  for (int rows = 1; rows <= ranks; rows++)
    for (int by_column = 0; by_column < 2 && ranks % rows == 0; by_column++) {
      char options[64];
      (void)snprintf(options, sizeof options, "grid: %dx%d, grid_order: %s", rows, ranks / rows,
                     by_column ? "column" : "row");
      shale_context *grid = NULL;
      CHECK_OK(shale_context_create(MPI_COMM_WORLD, options, &grid));
      int blacs = 0;
      Cblacs_get(0, 0, &blacs);
      Cblacs_gridinit(&blacs, by_column ? "C" : "R", rows, ranks / rows);
      for (int trial = 0; trial < 3; trial++) exchange(grid, blacs, &state);
      Cblacs_gridexit(blacs);
      shale_context_destroy(grid);
    }
}

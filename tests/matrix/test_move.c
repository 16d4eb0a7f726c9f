/* Redistribution, between any layouts, views, grids, dtypes and devices. */
#include "sample.h"

#include <string.h>

/* Replaces `from` by its copy or transpose in a new random matrix. */
static void move_on(shale_context *context, uint64_t *state, sample *from) {
  bool transposed = test_below(state, 3) == 0;
  sample to = sample_create(context, state, transposed ? from->columns : from->rows,
                            transposed ? from->rows : from->columns, (shale_dtype)test_below(state, 4), true);
  CHECK_OK(transposed ? shale_matrix_transpose(from->view, to.view) : shale_matrix_copy(from->view, to.view));
  for (int64_t j = 0; j < from->columns; j++)
    for (int64_t i = 0; i < from->rows; i++)
      to.values[transposed ? j + i * to.rows : i + j * to.rows] = from->values[i + j * from->rows];
  sample_check(&to);
  sample_destroy(from);
  *from = to;
}

static void run_chains(shale_context *context, uint64_t seed, int chains, int64_t extent, int64_t message_limit) {
  uint64_t state = seed;
  shale_context *grids[2] = {context_with_any_grid(context, &state), context_with_any_grid(context, &state)};
  for (int g = 0; g < 2 && message_limit > 0; g++) grids[g]->comm.message_limit = message_limit;
  for (int chain = 0; chain < chains; chain++) {
    int64_t rows = sample_extent(&state, extent), columns = sample_extent(&state, extent);
    sample s = sample_create(grids[0], &state, rows, columns, SHALE_F64, true);
    for (int link = 0; link < 4; link++) move_on(grids[test_below(&state, 3) == 0], &state, &s);
    sample_destroy(&s);
  }
  shale_context_destroy(grids[0]);
  shale_context_destroy(grids[1]);
}

TEST(chains_of_layouts_keep_every_entry) {
  for (uint64_t seed = 1; seed <= 3; seed++) run_chains(context, seed, 8, 40, 0);
}

TEST(messages_of_seven_bytes_give_an_exact_copy) { run_chains(context, 5, 4, 9, 7); }

/* Several rounds on up to six ranks. */
TEST(large_matrices_go_in_rounds) {
  static const char *const layouts[] = {"layout: 'cyclic:5x3'", "layout: root", "layout: row"};
  static const int64_t shapes[][2] = {{701, 803}, {280001, 2}};
  for (int s = 0; s < COUNT(shapes); s++) {
    shale_matrix *first = matrix_of(context, shapes[s][0], shapes[s][1], "element", NULL), *next[COUNT(layouts)];
    shale_matrix *turned = matrix_of(context, shapes[s][1], shapes[s][0], "root", NULL), *back = NULL;
    CHECK_OK(shale_matrix_fill_uniform(first, 1, 2, s));
    for (int k = 0; k < COUNT(layouts); k++) {
      CHECK_OK(shale_matrix_create_like(first, layouts[k], &next[k]));
      CHECK_OK(shale_matrix_copy(k == 0 ? first : next[k - 1], next[k]));
    }
    CHECK_OK(shale_matrix_create_like(first, NULL, &back));
    CHECK_OK(shale_matrix_transpose(next[COUNT(layouts) - 1], turned));
    CHECK_OK(shale_matrix_transpose(turned, back));
    double difference = 1;
    CHECK_OK(shale_matrix_axpy(-1, first, back));
    CHECK_OK(shale_matrix_reduce(back, SHALE_NORM_MAX, &difference));
    CHECK(difference == 0 && entry_of(turned, 1, 700) == entry_of(first, 700, 1));
    for (int k = 0; k < COUNT(layouts); k++) shale_matrix_destroy(next[k]);
    shale_matrix_destroy(first);
    shale_matrix_destroy(turned);
    shale_matrix_destroy(back);
  }
}

TEST(a_transpose_past_the_cache_keeps_every_entry) {
  enum { ROWS = 2101, COLUMNS = 1003 };
  if (strcmp(test_device(), "cpu") != 0) return;
  shale_matrix *from = matrix_of(context, ROWS, COLUMNS, "row", NULL),
               *to = matrix_of(context, COLUMNS, ROWS, "root", NULL);
  double *entries = shale_matrix_data(from);
  for (int64_t i = 0, first = shale_matrix_global_index(from, SHALE_ROWS, 0); i < shale_matrix_local_rows(from); i++)
    for (int64_t j = 0; j < COLUMNS; j++)
      entries[i + j * shale_matrix_stride(from)] = (double)((first + i) * COLUMNS + j);
  CHECK_OK(shale_matrix_transpose(from, to));
  entries = shale_matrix_data(to);
  for (int64_t k = 0; k < shale_matrix_local_rows(to) * shale_matrix_local_columns(to); k++)
    CHECK(entries[k] == (double)k);
  shale_matrix_destroy(from);
  shale_matrix_destroy(to);
}

TEST(partial_results_are_summed_and_accumulated) {
  uint64_t state = 6;
  for (int trial = 0; trial < 30; trial++) {
    int64_t rows = sample_extent(&state, 15), columns = sample_extent(&state, 15);
    bool accumulates = test_below(&state, 2), in_place = trial % 5 == 0;
    sample from = sample_create(context, &state, rows, columns, SHALE_F32, false);
    sample to = sample_create(context, &state, rows, columns, SHALE_F64, true), *target = in_place ? &from : &to;
    grid_axes copies = distribution_copies(&from.view->layout);
    int weight = 1 + comm_part(&context->comm, copies), parts = comm_parts(&context->comm, copies);
    PLAN_MAP(context_plan(context, context->device), "$0 * a", READS(from.view->local), WRITES(from.view->local),
             .map.scalars = {weight});
    CHECK_OK(context_run(context, true));
    CHECK_OK(matrix_move(from.view, target->view, MOVE_SUM | (accumulates ? MOVE_ACCUMULATE : 0)));
    for (int64_t i = 0; i < rows * columns; i++)
      target->values[i] =
          from.values[i] * parts * (parts + 1) / 2 + accumulates * (in_place ? weight : 1) * target->values[i];
    sample_check(target);
    sample_destroy(&from);
    sample_destroy(&to);
  }
}

TEST(only_what_is_needed_is_sent) {
  int64_t ranks = shale_context_ranks(context), n = 4 * ranks;
  shale_matrix *a = matrix_of(context, n, n, "column", NULL), *b = matrix_of(context, n, n, "column", NULL);
  shale_matrix *c = matrix_of(context, n, n, "row", NULL);
  const int64_t wanted[] = {0, (ranks - 1) * 4 * 4 * 8};
  for (int k = 0; k < 2; k++) {
    shale_transfer *transfer = NULL;
    CHECK_OK(shale_transfer_create(a, k == 0 ? b : c, NULL, &transfer));
    int64_t before = context->comm.bytes;
    CHECK_OK(shale_transfer_run(transfer));
    CHECK(context->comm.checking || context->comm.bytes - before == wanted[k]);
    shale_transfer_destroy(transfer);
  }
  shale_matrix_destroy(a);
  shale_matrix_destroy(b);
  shale_matrix_destroy(c);
}

TEST(a_transfer_runs_again_on_new_values) {
  shale_matrix *from = matrix_of(context, 2, 3, "element", (double[]){1, 2, 3, 4, 5, 6});
  shale_matrix *to = matrix_of(context, 3, 2, "row", NULL);
  shale_transfer *transfer = NULL;
  CHECK_REFUSED(shale_transfer_create(from, to, NULL, &transfer), "2 x 3");
  CHECK_REFUSED(shale_transfer_create(from, to, "transposed: true", &transfer), "transposed");
  CHECK_OK(shale_transfer_create(from, to, "transpose: true, accumulate: true", &transfer));
  CHECK_OK(shale_transfer_run(transfer));
  CHECK_OK(shale_matrix_set(from, 1, 2, 100));
  CHECK_OK(shale_transfer_run(transfer));
  double got[8] = {0};
  int root = shale_context_ranks(context) - 1;
  CHECK_OK(shale_matrix_gather(to, root, SHALE_F64, shale_context_rank(context) == root ? got : NULL, 4));
  const double want[8] = {2, 6, 10, 0, 4, 8, 106, 0};
  for (int i = 0; shale_context_rank(context) == root && i < 8; i++) CHECK(got[i] == want[i]);
  shale_transfer_destroy(transfer);
  shale_matrix_destroy(from);
  shale_matrix_destroy(to);
}

TEST(large_integers_move_and_compare_exactly) {
  const int64_t big = INT64_C(1) << 62, values[] = {big, big + 1, INT64_MIN, big + 1, -1, big - 1};
  int64_t got[6] = {0};
  shale_matrix *a = NULL, *top = NULL;
  CHECK_OK(shale_matrix_create(context, 3, 2, "dtype: int64, layout: element", &a));
  CHECK_OK(shale_matrix_create(context, 1, 2, "dtype: int64", &top));
  CHECK_OK(shale_matrix_scatter(a, 0, SHALE_I64, values, 3));
  CHECK_OK(shale_matrix_gather(a, SHALE_ALL_RANKS, SHALE_I64, got, 3));
  CHECK(memcmp(got, values, sizeof got) == 0);
  CHECK_OK(shale_matrix_reduce_each(a, SHALE_COLUMNS, SHALE_MAX, top));
  CHECK_OK(shale_matrix_gather(top, SHALE_ALL_RANKS, SHALE_I64, got, 1));
  CHECK(got[0] == big + 1 && got[1] == big + 1);
  double result = 0;
  CHECK_OK(shale_matrix_reduce(a, SHALE_ARGMAX, &result));
  CHECK(result == 1);
  CHECK_REFUSED(shale_matrix_reduce(a, SHALE_SUM, &result), "int64");
  CHECK_REFUSED(shale_matrix_fill_uniform(a, 0, 1, 0), "int64");
  CHECK_REFUSED(shale_matrix_axpy(1, a, a), "int64");
  CHECK_REFUSED(shale_matrix_apply("exp(a)", &a, 1, a), "exp");
  shale_matrix_destroy(a);
  shale_matrix_destroy(top);
}

TEST(overlapping_operands_are_refused) {
  shale_matrix *m = matrix_of(context, 8, 8, "root", NULL), *views[3];
  for (int k = 0; k < 3; k++) CHECK_OK(shale_matrix_view(m, 2 * k, 4, 0, 4, &views[k]));
  CHECK_REFUSED(shale_matrix_copy(views[0], views[1]), "overlap");
  CHECK_REFUSED(shale_matrix_transpose(m, m), "overlap");
  CHECK_REFUSED(shale_matrix_apply("a", &views[0], 1, views[1]), "overlap");
  CHECK_REFUSED(shale_matrix_gemm(1, m, m, 0, m, NULL), "overlap");
  CHECK_OK(shale_matrix_copy(views[0], views[2]));
  CHECK_OK(shale_matrix_copy(m, m));
  for (int k = 0; k < 3; k++) shale_matrix_destroy(views[k]);
  shale_matrix_destroy(m);
}

TEST(contexts_on_other_ranks_are_refused) {
  if (shale_context_ranks(context) == 1) return;
  shale_context *alone = NULL;
  CHECK_OK(shale_context_create(MPI_COMM_SELF, NULL, &alone));
  shale_matrix *a = matrix_of(context, 2, 2, "row", NULL), *b = matrix_of(alone, 2, 2, "row", NULL);
  CHECK_REFUSED(shale_matrix_copy(a, b), "same ranks");
  shale_matrix_destroy(a);
  shale_matrix_destroy(b);
  shale_context_destroy(alone);
}

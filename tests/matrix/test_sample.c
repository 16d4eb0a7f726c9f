/* The tests' random matrices, and a test that they are what they claim. */
#include "sample.h"

#include <stdio.h>
#include <stdlib.h>

int64_t sample_extent(uint64_t *state, int64_t most) {
  return test_below(state, 5) == 0 ? test_below(state, 3) : 1 + test_below(state, most);
}

static shale_matrix *create_in_ranges(shale_context *context, uint64_t *state, int64_t rows, int64_t columns,
                                      const char *options) {
  bool splits_rows = test_below(state, 2);
  int64_t left = splits_rows ? rows : columns, mine = 0;
  for (int rank = 0, ranks = shale_context_ranks(context); rank < ranks; rank++) {
    int64_t count = rank == ranks - 1 ? left : test_below(state, 2) * test_below(state, left + 1);
    if (rank == shale_context_rank(context)) mine = count;
    left -= count;
  }
  shale_matrix *m = NULL;
  CHECK_OK(splits_rows ? shale_matrix_create_rows(context, mine, columns, options, &m)
                       : shale_matrix_create_columns(context, rows, mine, options, &m));
  return m;
}

/* Any pair of rules, as the layers make them. */
static shale_matrix *create_by_rules(shale_context *context, uint64_t *state, int64_t rows, int64_t columns,
                                     shale_dtype dtype) {
  grid_axes first = (grid_axes)test_below(state, 4), second = (grid_axes)(test_below(state, 4) & ~(int64_t)first);
  distribution layout = {rule_cyclic(&context->comm, first, rows, 1 + test_below(state, 2)),
                         rule_cyclic(&context->comm, second, columns, 1 + test_below(state, 5))};
  shale_matrix *m = NULL;
  CHECK_OK(matrix_create(context, context->device, dtype, layout, &m));
  return m;
}

static shale_matrix *create_in_any_layout(shale_context *context, uint64_t *state, int64_t rows, int64_t columns,
                                          shale_dtype dtype, bool any_device) {
  static const char *const layouts[] = {"element",    "column", "row",        "block",
                                        "replicated", "root",   "cyclic:3x2", "cyclic:7x16"};
  const char *device = any_device && test_below(state, 3) == 0 ? "cpu" : test_device();
  char options[128];
  int length = snprintf(options, sizeof options, "dtype: %s, device: %s", dtype_name(dtype), device);
  int64_t choice = test_below(state, COUNT(layouts) + 4);
  if (choice >= COUNT(layouts) + 2) return create_by_rules(context, state, rows, columns, dtype);
  if (choice >= COUNT(layouts)) return create_in_ranges(context, state, rows, columns, options);
  (void)snprintf(options + length, sizeof options - (size_t)length, ", layout: '%s'", layouts[choice]);
  shale_matrix *m = NULL;
  CHECK_OK(shale_matrix_create(context, rows, columns, options, &m));
  return m;
}

sample sample_create(shale_context *context, uint64_t *state, int64_t rows, int64_t columns, shale_dtype dtype,
                     bool any_device) {
  int64_t margins[4], most = test_below(state, 2) ? 1 : 6;
  for (int i = 0; i < 4; i++) margins[i] = test_below(state, most);
  sample s = {NULL, NULL, rows, columns, margins[0], margins[1], calloc((size_t)(rows * columns + 1), sizeof(double))};
  CHECK(s.values);
  for (int64_t i = 0; i < rows * columns; i++) s.values[i] = (double)(test_below(state, 101) - 50);
  s.parent = create_in_any_layout(context, state, rows + margins[0] + margins[2], columns + margins[1] + margins[3],
                                  dtype, any_device);
  CHECK_OK(shale_matrix_fill(s.parent, SAMPLE_GUARD));
  CHECK_OK(shale_matrix_view(s.parent, s.first_row, rows, s.first_column, columns, &s.view));
  CHECK_OK(shale_matrix_scatter(s.view, SHALE_ALL_RANKS, SHALE_F64, s.values, rows));
  return s;
}

static double stored_value(const void *data, shale_dtype dtype, int64_t at) {
  if (dtype == SHALE_F32) return ((const float *)data)[at];
  if (dtype == SHALE_F64) return ((const double *)data)[at];
  return dtype == SHALE_I32 ? ((const int32_t *)data)[at] : (double)((const int64_t *)data)[at];
}

void sample_check(const sample *s) {
  block local = s->parent->local;
  void *data = malloc((size_t)block_entries(local) * 8 + 1);
  CHECK(data);
  s->parent->device->download(s->parent->device, data, block_data(local),
                              (size_t)block_entries(local) * dtype_size(local.dtype));
  for (int64_t j = 0; j < local.columns; j++) {
    int64_t column = shale_matrix_global_index(s->parent, SHALE_COLUMNS, j) - s->first_column;
    for (int64_t i = 0; i < local.rows; i++) {
      int64_t row = shale_matrix_global_index(s->parent, SHALE_ROWS, i) - s->first_row;
      bool inside = row >= 0 && row < s->rows && column >= 0 && column < s->columns;
      CHECK_NEAR(stored_value(data, local.dtype, i + j * local.rows),
                 inside ? s->values[row + column * s->rows] : SAMPLE_GUARD, 0);
    }
  }
  free(data);
}

void sample_destroy(sample *s) {
  shale_matrix_destroy(s->view);
  shale_matrix_destroy(s->parent);
  free(s->values);
}

shale_matrix *matrix_of(shale_context *context, int64_t rows, int64_t columns, const char *layout,
                        const double *values) {
  char options[64];
  (void)snprintf(options, sizeof options, "dtype: float64, layout: '%s'", layout);
  shale_matrix *m = NULL;
  CHECK_OK(shale_matrix_create(context, rows, columns, options, &m));
  if (values) CHECK_OK(shale_matrix_scatter(m, 0, SHALE_F64, values, rows));
  return m;
}

double entry_of(const shale_matrix *m, int64_t row, int64_t column) {
  double value = 0;
  CHECK_OK(shale_matrix_get(m, row, column, &value));
  return value;
}

shale_context *context_with_any_grid(shale_context *like, uint64_t *state) {
  int ranks = shale_context_ranks(like), rows = 1 + (int)test_below(state, ranks);
  while (ranks % rows != 0) rows--;
  char options[128];
  (void)snprintf(options, sizeof options, "grid: %dx%d, grid_order: %s, threads: 1, device: %s", rows, ranks / rows,
                 test_below(state, 2) ? "row" : "column", test_device());
  shale_context *context = NULL;
  CHECK_OK(shale_context_create(MPI_COMM_WORLD, options, &context));
  return context;
}

TEST(index_maps_agree_with_each_other) {
  uint64_t state = 1;
  for (int trial = 0; trial < 20; trial++) {
    int64_t rows = sample_extent(&state, 12), columns = sample_extent(&state, 12);
    sample s = sample_create(context, &state, rows, columns, SHALE_F32, false);
    sample_check(&s);
    int64_t lowest[12 * 12];
    for (int64_t at = 0; at < rows * columns; at++) {
      int64_t i = shale_matrix_local_index(s.view, SHALE_ROWS, at % rows);
      int64_t j = shale_matrix_local_index(s.view, SHALE_COLUMNS, at / rows);
      CHECK(i < 0 || shale_matrix_global_index(s.view, SHALE_ROWS, i) == at % rows);
      CHECK(j < 0 || shale_matrix_global_index(s.view, SHALE_COLUMNS, j) == at / rows);
      lowest[at] = i >= 0 && j >= 0 ? shale_context_rank(context) : INT64_MAX;
    }
    comm_allreduce(&context->comm, OVER_ALL, lowest, rows * columns, SHALE_I64, REDUCE_MIN);
    for (int64_t at = 0; at < rows * columns; at++)
      CHECK(shale_matrix_owner(s.view, at % rows, at / rows) == lowest[at]);
    CHECK(shale_matrix_owner(s.view, rows, 0) == -1 && shale_matrix_local_index(s.view, SHALE_ROWS, rows) == -1);
    CHECK(shale_matrix_global_index(s.view, SHALE_ROWS, shale_matrix_local_rows(s.view)) == -1);
    sample_destroy(&s);
  }
}

/* Small cases on grids whose results are known, each a fault that some other system has had. */
#include "support/fields.h"

typedef struct {
  const char *layer;
  double kernel[25];
  int64_t from[2], to[2]; /* the second size is 0 on one axis */
  int64_t each;           /* of the first axis, for every rank but the last */
  double x[9], y[9];
} known_case;

#define CONV "type: conv, channels: 1, bias: false, "

static const known_case cases[] = {
    {"type: pad, widths: [[0, 0], [1, 1]], mode: circular", .from = {2, 2}, .to = {2, 4}, .each = 1, .x = {1, 2, 3, 4},
     .y = {2, 1, 2, 1, 4, 3, 4, 3}},
    {"type: pad, widths: [[1, 0]], mode: circular", .from = {3}, .to = {4}, .each = 1, .x = {1, 2, 3},
     .y = {3, 1, 2, 3}},
    {"type: pad, widths: [[4, 2]], mode: circular", .from = {2}, .to = {8}, .each = 1, .x = {1, 2},
     .y = {1, 2, 1, 2, 1, 2, 1, 2}},
    {"type: pad, widths: [[-1, 2]], mode: reflect", .from = {4}, .to = {5}, .each = 1, .x = {1, 2, 3, 4},
     .y = {2, 3, 4, 3, 2}},
    {CONV "kernel: 3, padding: 1, padding_mode: circular", .kernel = {1, 0, -1}, .from = {4}, .to = {4}, .each = 2,
     .x = {1, 2, 3, 4}, .y = {2, -2, -2, 2}},
    {CONV "kernel: 5, padding: same, init: ones", .from = {3, 3}, .to = {3, 3}, .each = 1,
     .x = {1, 2, 3, 4, 5, 6, 7, 8, 9}, .y = {45, 45, 45, 45, 45, 45, 45, 45, 45}},
    {CONV "kernel: 2", .kernel = {1, 10}, .from = {4}, .to = {3}, .each = 2, .x = {1, 2, 3, 4}, .y = {21, 32, 43}},
    {CONV "kernel: 2, padding: same", .kernel = {1, 10}, .from = {4}, .to = {4}, .each = 2, .x = {1, 2, 3, 4},
     .y = {21, 32, 43, 4}},
    {CONV "kernel: 3, stride: 2, padding: 1, init: ones", .from = {5}, .to = {3}, .each = 3, .x = {1, 2, 3, 4, 5},
     .y = {3, 9, 9}},
    {"type: max_pool, kernel: 2", .from = {6}, .to = {3}, .each = 1, .x = {NAN, 1, 1, NAN, -INFINITY, -INFINITY},
     .y = {NAN, NAN, -INFINITY}},
    {"type: avg_pool, kernel: 3, stride: 2, padding: 1, ceil_mode: true", .from = {4}, .to = {3}, .each = 1,
     .x = {3, 6, 9, 12}, .y = {3, 9, 6}},
    {"type: resize, scale: 2, mode: linear", .from = {2}, .to = {4}, .each = 1, .x = {0, 4}, .y = {0, 1, 3, 4}},
    {"type: resize, size: 2", .from = {3}, .to = {2}, .each = 1, .x = {10, 20, 30}, .y = {10, 20}},
};

static array array_of(const int64_t sizes[2]) {
  return array_filled((array){.axes = sizes[1] ? 2 : 1, .samples = 1, .channels = 1, .size = {sizes[0], sizes[1]}},
                      NULL);
}

static void check_case(shale_context *context, const known_case *c) {
  const array x = array_of(c->from), y = array_of(c->to);
  memcpy(x.entries, c->x, (size_t)array_entries(&x) * sizeof(double));
  shale_model *model = field_model(context, "dtype: float64", &x, LAYERS(c->layer));
  if (c->kernel[0] != 0)
    CHECK_OK(shale_matrix_scatter(weight_of(model, "0.weight"), SHALE_ALL_RANKS, SHALE_F64, c->kernel, 1));

  const int rank = shale_context_rank(context);
  const int64_t first = rank * c->each < x.size[0] ? rank * c->each : x.size[0], left = x.size[0] - first;
  const int64_t count = left < c->each || rank == shale_context_ranks(context) - 1 ? left : c->each;
  shale_grid *grid = NULL;
  CHECK_OK(shale_grid_create(context, x.axes, x.size, (int64_t[]){first, 0}, (int64_t[]){count, x.size[1]}, &grid));
  predict_array(model, grid, &x, &y);
  for (int64_t i = 0; i < array_entries(&y); i++)
    if (y.entries[i] != c->y[i] && !(isnan(y.entries[i]) && isnan(c->y[i])))
      test_near(__FILE__, __LINE__, c->layer, y.entries[i], c->y[i], 1e-15);

  shale_grid_destroy(grid);
  shale_model_destroy(model);
  free(x.entries);
  free(y.entries);
}

TEST(grid_cases_with_known_results) {
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) check_case(context, &cases[i]);
}

TEST(grid_shapes_that_cannot_work_are_named) {
  static const char *const refusals[][3] = {
      {"type: conv, channels: 2, kernel: [3, 4], dilation: 3", "7 x 10", "6 x 9"},
      {"type: conv, channels: 2, kernel: [3, 3, 3]", "3 values", "6 x 9"},
      {"type: conv, channels: 3, kernel: 1, groups: 3", "3 groups", "4 channels"},
      {"type: conv, channels: 2, kernel: 3, padding: 6, padding_mode: reflect", "[6, 6]", "6 x 9"},
      {"type: conv_transpose, channels: 2, kernel: 1, padding: 4", "-2 x 1", "6 x 9"},
      {"type: max_pool, kernel: 7", "7 x 7", "6 x 9"},
      {"type: pad, widths: -3", "[-3, -3]", "6 x 9"},
      {"type: resize, scale: 0.125", "0 x 1", "6 x 9"},
      {"type: group_norm, groups: 3", "3 groups", "4 channels"},
      {"type: concat, inputs: [input, 0]", "6 x 9", "3 x 4"},
  };
  const array x = {.axes = 2, .channels = 4, .size = {6, 9}};
  for (size_t i = 0; i < sizeof refusals / sizeof *refusals; i++) {
    keys k = {""};
    add_keys(&k, "name: odd, %s%s", refusals[i][0], strstr(refusals[i][0], "inputs") ? "" : ", inputs: [input]");
    shale_model *model = field_model(context, NULL, &x, LAYERS("type: avg_pool, kernel: 2", k.text));
    CHECK_REFUSED(shale_model_build(model), "layer 'odd'");
    CHECK_REFUSED(shale_model_build(model), refusals[i][1]);
    CHECK_REFUSED(shale_model_build(model), refusals[i][2]);
    shale_model_destroy(model);
  }
}

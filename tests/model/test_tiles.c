/* Prediction tile by tile: it has the bits of the whole grid. */
#include "model/members.h"
#include "support/fields.h"

static const char *const bounded[] = {
    "type: conv, channels: 3, kernel: 3, padding: same, activation: tanh",
    "type: conv, channels: 2, kernel: 2, padding: same, dilation: 3, padding_mode: reflect",
    "type: conv, channels: 2, kernel: 3, stride: 2, padding: 1, padding_mode: replicate",
    "type: conv_transpose, channels: 2, kernel: 3, stride: 2, padding: 1, output_padding: 1",
    "type: conv_transpose, channels: 2, kernel: 2, dilation: 2",
    "type: max_pool, kernel: 3, stride: 2, ceil_mode: true",
    "type: avg_pool, kernel: 3, stride: 1, padding: 1, count_include_pad: false",
    "type: resize, scale: 2, mode: linear",
    "type: pad, widths: 3, mode: reflect",
    "type: pad, widths: -1"};
static const char *const periodic[] = {
    "type: conv, channels: 3, kernel: 3, padding: same, padding_mode: circular",
    "type: conv, channels: 2, kernel: 4, padding: same, padding_mode: circular",
    "type: conv, channels: 2, kernel: 3, stride: 2, padding: 1, padding_mode: circular",
    "type: pad, widths: 1, mode: circular"};
static const char *const either[] = {"type: conv, channels: 2, kernel: 3",
                                     "type: conv_transpose, channels: 2, kernel: 2, stride: 2",
                                     "type: avg_pool, kernel: 3",
                                     "type: resize, scale: 0.5, mode: linear",
                                     "type: resize, scale: 2",
                                     "type: batch_norm"};

#define ONE_OF(list, state) (list)[test_below(state, COUNT(list))]

static shale_model *draw_model(shale_context *context, const array *x, uint64_t seed) {
  shale_model *model = field_model(context, "dtype: float64", x, (const char *[]){NULL});
  shale_tensor *last = shale_model_tensor(model, "input"), *plain = shale_input(model, 1, &(int64_t){2}, "name: plain");
  last = shale_layer_add(model, "add", (shale_tensor *[]){last, shale_dense(plain, x->channels, NULL)}, 2, NULL);
  const int64_t ends = test_below(&seed, 5);
  for (int depth = 0; depth < 4; depth++) {
    const bool wraps = ends < 2 || (ends == 2 && depth % 2);
    const char *options = test_below(&seed, 3) == 0 ? ONE_OF(either, &seed)
                          : wraps                   ? ONE_OF(periodic, &seed)
                                                    : ONE_OF(bounded, &seed);
    last = shale_layer_add(model, NULL, &last, 1, options);
  }
  return model;
}

/* A model whose layers do not fit the grid gives an empty array. */
static array predict_with(shale_context *context, const array *x, uint64_t seed, int64_t tile_entries, bool *tiled) {
  shale_model *model = draw_model(context, x, seed);
  array y = {0};
  if (shale_model_build(model) != SHALE_OK) {
    shale_model_destroy(model);
    return array_filled(y, NULL);
  }
  const layer *output = model->outputs[0];
  y = (array){.axes = x->axes, .samples = x->samples, .channels = output->width};
  memcpy(y.size, output->grid.size + grid_first_axis(output->grid), (size_t)x->axes * sizeof(int64_t));
  y = array_filled(y, NULL);

  array holes = array_filled(
      (array){.axes = x->axes, .samples = x->samples, .channels = 1, .size = {x->size[0], x->size[1], x->size[2]}},
      &seed);
  for (int64_t i = 0; i < array_entries(&holes); i++) holes.entries[i] = holes.entries[i] > -0.8;
  shale_grid *grid = random_grid(context, x, seed);
  shale_matrix *inputs[] = {field_from(grid, x), normal_matrix(context, 2, x->samples, 1)};
  shale_matrix *result = field_from(grid, &y), *mask = field_from(grid, &holes);
  model->tile_entries = tile_entries;
  shale_model_set_mask(model, seed % 2 ? mask : NULL);
  CHECK_OK(shale_model_predict(model, NULL, inputs, &result));
  gather_field(result, &y);
  *tiled = model->tiled_runs > 0;

  DESTROY(inputs[0], inputs[1], result, mask);
  shale_grid_destroy(grid);
  shale_model_destroy(model);
  free(holes.entries);
  return y;
}

TEST(tiles_have_the_bits_of_the_whole_grid) {
  const int trials = strcmp(test_device(), "cpu") == 0 ? 150 : 10;
  int by_tiles = 0;
  for (int trial = 0; trial < trials; trial++) {
    uint64_t state = (uint64_t)trial;
    array x = {
        .axes = trials == 10 ? 1 : 1 + trial % 2 + (trial % 10 == 1), .samples = 1 + trial % 3 / 2, .channels = 2};
    for (int axis = 0; axis < x.axes; axis++) {
      x.size[axis] = 4 + test_below(&state, x.axes == 1 ? 300 : x.axes == 2 ? 70 : 20);
      if (trial % 4 > 0) x.size[axis] = x.size[axis] / 4 * 4;
    }
    x = array_filled(x, &state);

    bool tiled = false;
    const array whole = predict_with(context, &x, state, 0, &tiled);
    CHECK(!tiled);
    const array pieced = predict_with(context, &x, state, 1 + trial % 60, &tiled);
    for (int64_t i = 0; trials == 10 && i < array_entries(&whole); i++)
      CHECK_NEAR(pieced.entries[i], whole.entries[i], 1e-13);
    if (trials > 10 && !arrays_are_same(&whole, &pieced)) test_fail(__FILE__, __LINE__, "trial %d differs", trial);
    by_tiles += tiled;
    free(x.entries);
    free(whole.entries);
    free(pieced.entries);
  }
  CHECK(by_tiles > trials / 4);
}

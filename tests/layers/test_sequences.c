/* Sequences with lengths: each gives what it would alone. Embeddings' ids, and the same bits on any boxes. */
#include "support/fields.h"

enum { SAMPLES = 5, CELLS = 9, CHANNELS = 4 };
static const double lengths[SAMPLES] = {9, 2, 0, 6, 1};

static array sequences(int64_t samples, int64_t cells, uint64_t *state) {
  return array_filled((array){.axes = 1, .samples = samples, .channels = CHANNELS, .size = {cells}}, state);
}

static void fill_padding(const array *a, double filler) {
  for (int64_t i = 0; i < array_entries(a); i++)
    if (i % CELLS >= (int64_t)lengths[i / CELLS / a->channels]) a->entries[i] = filler;
}

static array cut_out(const array *a, int64_t sample) {
  const array alone = sequences(1, (int64_t)lengths[sample], NULL);
  for (int64_t channel = 0; channel < CHANNELS; channel++)
    memcpy(alone.entries + channel * alone.size[0], a->entries + (sample * CHANNELS + channel) * CELLS,
           (size_t)alone.size[0] * sizeof(double));
  return alone;
}

/* Adds a pass to the gradients, and returns its loss. */
static double take_pass(shale_trainer *trainer, const shale_grid *grid, const array *x, const array *y) {
  shale_matrix *input = field_from(grid, x), *target = field_from(grid, y);
  CHECK_OK(shale_trainer_forward(trainer, NULL, &input, &target, NULL));
  CHECK_OK(shale_trainer_backward(trainer, NULL));
  DESTROY(input, target);
  return metric_of(trainer, "step_loss");
}

static double first_gradient(shale_trainer *trainer) {
  double sum = 0;
  CHECK_OK(shale_matrix_reduce(gradient_of(trainer, "0.weight"), SHALE_SUM, &sum));
  return sum;
}

static void check_alone(shale_context *context, const char *layer, uint64_t seed) {
  const array x = sequences(SAMPLES, CELLS, &seed), targets = sequences(SAMPLES, CELLS, &seed),
              y = sequences(SAMPLES, CELLS, NULL);
  fill_padding(&x, NAN);
  fill_padding(&targets, INFINITY);
  shale_model *model =
      field_model(context, "dtype: float64", &x, LAYERS("type: dense, units: 4, activation: 'log(abs(a))'", layer));
  shale_trainer *trainer = trainer_for(model, "loss: mse");
  shale_grid *grid = random_grid(context, &x, seed);
  shale_matrix *given = matrix_from(context, 1, SAMPLES, lengths);
  CHECK_OK(shale_model_set_normalization(model, "output", (double[]){1, 2, 3, 4}, (double[]){2, 2, 2, 2}));
  shale_model_set_lengths(model, given);
  predict_array(model, grid, &x, &y);
  double loss = 18 * take_pass(trainer, grid, &x, &targets), gradient = 18 * first_gradient(trainer);

  shale_model_set_lengths(model, NULL);
  for (int64_t sample = 0; sample < SAMPLES; sample++) {
    if (lengths[sample] == 0) continue;
    const array alone = cut_out(&x, sample), target = cut_out(&targets, sample), found = cut_out(&y, sample),
                expected = cut_out(&y, sample);
    predict_array(model, grid, &alone, &expected);
    for (int64_t i = 0; i < array_entries(&found); i++)
      test_near(__FILE__, __LINE__, layer, found.entries[i], expected.entries[i], 1e-12);
    loss -= lengths[sample] * take_pass(trainer, grid, &alone, &target);
    gradient -= lengths[sample] * first_gradient(trainer);
    free(alone.entries);
    free(target.entries);
    free(found.entries);
    free(expected.entries);
  }
  test_near(__FILE__, __LINE__, layer, loss, 0, 1e-10);
  test_near(__FILE__, __LINE__, layer, gradient, 0, 1e-8);
  for (int64_t i = 0; i < array_entries(&y); i++) CHECK(!isnan(x.entries[i]) || y.entries[i] == 0);

  DESTROY(given);
  shale_grid_destroy(grid);
  shale_trainer_destroy(trainer);
  shale_model_destroy(model);
  free(x.entries);
  free(y.entries);
  free(targets.entries);
}

#define POOLED(reduce)                                                                                                 \
  "type: block, layers: [{type: global_pool, name: p, reduce: " reduce "}, {type: mul, inputs: [input, p]}]"

TEST(sequences_give_what_they_would_alone) {
  static const char *const layers[] = {
      "type: lstm, units: 2, bidirectional: true, layers: 2",
      "type: gru, units: 2, bidirectional: true, layers: 2",
      FROM_STATES("8", "type: lstm, units: 2, bidirectional: true, layers: 2, inputs: [input, h, c]"),
      FROM_STATES("4", "type: lstm, units: 2, bidirectional: true, inputs: [input, h]"),
      FROM_STATES("2", "type: lstm, units: 1, bidirectional: true, cell_states: true, inputs: [input, h, c]"),
      FROM_STATES("4", "type: gru, units: 2, bidirectional: true, inputs: [input, h]"),
      FROM_STATES("4", "type: rnn, units: 2, bidirectional: true, inputs: [input, h]"),
      "type: attention, heads: 2",
      "type: attention, causal: true",
      "type: conv, channels: 4, kernel: 4, padding: same",
      "type: conv_transpose, channels: 4, kernel: 3, padding: 1",
      "type: max_pool, kernel: 3, stride: 1, padding: 1",
      "type: avg_pool, kernel: 3, stride: 1, padding: 1, count_include_pad: false",
      "type: group_norm, groups: 2",
      "type: layer_norm",
      POOLED("mean"),
      POOLED("max"),
      POOLED("last")};
  for (size_t i = 0; i < sizeof layers / sizeof *layers; i++) check_alone(context, layers[i], i);
}

/* With the valid cells as plain samples, the statistics must be the same. */
TEST(sequences_leave_their_padding_out_of_batch_norm) {
  uint64_t state = 1;
  const array x = sequences(SAMPLES, CELLS, &state);
  double cells[18][CHANNELS];
  for (int64_t sample = 0, next = 0; sample < SAMPLES; sample++)
    for (int64_t cell = 0; cell < (int64_t)lengths[sample]; cell++, next++)
      for (int64_t i = 0; i < CHANNELS; i++) cells[next][i] = *array_at(&x, sample, i, (int64_t[3]){cell});

  const char *const *layers = LAYERS("type: dense, units: 4", "type: batch_norm, activation: tanh");
  shale_model *models[] = {field_model(context, "dtype: float64", &x, layers),
                           model_from(context, "dtype: float64", CHANNELS, layers)};
  shale_grid *grid = random_grid(context, &x, 1);
  shale_matrix *inputs[] = {field_from(grid, &x), matrix_from(context, CHANNELS, 18, cells[0])},
               *given = matrix_from(context, 1, SAMPLES, lengths);
  shale_model_set_lengths(models[0], given);
  for (int i = 0; i < 2; i++) {
    shale_trainer *trainer = trainer_for(models[i], "loss: mse, optimizer: {type: sgd, lr: 0.5}");
    CHECK_OK(shale_trainer_step(trainer, NULL, &inputs[i], &inputs[i]));
    shale_trainer_destroy(trainer);
  }
  check_same_weights(models[0], models[1], 1e-12);
  for (int i = 0; i < 2; i++) shale_model_destroy(models[i]);
  DESTROY(inputs[0], inputs[1], given);
  shale_grid_destroy(grid);
  free(x.entries);
}

TEST(sequences_refuse_bad_lengths_and_layers) {
  static const char *const refusals[][2] = {
      {"type: tanh", "row 3 (counting from 0) has the length 10"},
      {"type: block, layers: [{type: conv, channels: 4, kernel: 2}, {type: pad, widths: [[1, 0]]}]",
       "layer '0.0' is on 8"},
      {"type: conv, channels: 4, kernel: 3, padding: 1, padding_mode: reflect", "layer '0' pads"},
      {"type: spectral, channels: 4, modes: 2", "layer '0' takes or makes all"}};
  const array x = sequences(SAMPLES, CELLS, NULL);
  shale_grid *grid = random_grid(context, &x, 1);
  shale_matrix *field = field_from(grid, &x), *given = matrix_from(context, 1, SAMPLES, (double[]){1, 2, 3, 10, 5});
  for (size_t i = 0; i < sizeof refusals / sizeof *refusals; i++) {
    shale_model *model = field_model(context, NULL, &x, LAYERS(refusals[i][0]));
    shale_model_set_lengths(model, given);
    CHECK_REFUSED(shale_model_predict(model, NULL, &field, &field), refusals[i][1]);
    shale_model_destroy(model);
  }
  DESTROY(field, given);
  shale_grid_destroy(grid);
  free(x.entries);
}

TEST(embeddings_give_the_padding_id_no_gradient) {
  const array ids = {.axes = 1, .samples = 1, .channels = 1, .size = {3, 1, 1}, .entries = (double[]){0, 1, 1}};
  const array ones = {.axes = 1, .samples = 1, .channels = 1, .size = {3, 1, 1}, .entries = (double[]){1, 1, 1}};
  shale_model *model =
      field_model(context, NULL, &ids, LAYERS("type: embedding, count: 3, channels: 1, padding_idx: 0"));
  shale_trainer *trainer = trainer_for(model, NULL);
  shale_grid *grid = random_grid(context, &ids, 1);
  shale_matrix *x = field_from(grid, &ids), *dy = field_from(grid, &ones);
  CHECK(entry_of(weight_of(model, "0.weight"), 0, 0) == 0 && entry_of(weight_of(model, "0.weight"), 1, 0) != 0);
  CHECK_OK(shale_trainer_forward(trainer, NULL, &x, NULL, NULL));
  CHECK_OK(shale_trainer_backward(trainer, &dy));
  for (int row = 0; row < 3; row++) CHECK(entry_of(gradient_of(trainer, "0.weight"), row, 0) == (row == 1 ? 2 : 0));

  ids.entries[2] = 3;
  copy_own_box(x, &ids, false);
  CHECK_REFUSED(shale_model_predict(model, NULL, &x, &dy), "sample 0, cell [2] (counting from 0) has the id 3");
  DESTROY(x, dy);
  shale_grid_destroy(grid);
  shale_trainer_destroy(trainer);
  shale_model_destroy(model);
}

static shale_model *trained_on(shale_context *context, const array *ids, const array *y, uint64_t seed) {
  shale_model *model =
      field_model(context, NULL, ids,
                  LAYERS("type: embedding, count: 4, channels: 4", "type: position", "type: gru, units: 4",
                         "type: attention, heads: 2, dropout: 0.2", "type: spectral, channels: 3, modes: 3",
                         "type: lstm, units: 2, bidirectional: true"));
  shale_trainer *trainer = trainer_for(model, "loss: mse, optimizer: adam, batch: 3, reproducible: true");
  shale_grid *grid = random_grid(context, ids, seed);
  shale_matrix *input = field_from(grid, ids), *target = field_from(grid, y);
  for (int epoch = 0; epoch < 2; epoch++) CHECK_OK(shale_trainer_fit(trainer, &input, &target));
  DESTROY(input, target);
  shale_grid_destroy(grid);
  shale_trainer_destroy(trainer);
  return model;
}

TEST(sequences_train_to_the_same_bits_on_any_boxes) {
  if (strcmp(test_device(), "cpu") != 0) return;
  uint64_t state = 1;
  const array y = sequences(SAMPLES, CELLS, &state),
              ids = array_filled((array){.axes = 1, .samples = SAMPLES, .channels = 1, .size = {CELLS}}, NULL);
  for (int64_t i = 0; i < array_entries(&ids); i++) ids.entries[i] = (double)test_below(&state, 4);
  shale_context *alone = context_alone();
  shale_model *whole = trained_on(alone, &ids, &y, 0), *split = trained_on(context, &ids, &y, 1);
  check_same_weights(split, whole, 0);
  shale_model_destroy(split);
  shale_model_destroy(whole);
  shale_context_destroy(alone);
  free(ids.entries);
  free(y.entries);
}

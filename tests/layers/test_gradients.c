/* Every layer's and loss's gradient, against finite differences, in both layouts. */
#include "support/models.h"

#include <shale/layer.h>
#include <string.h>

enum { FEATURES = 5, SAMPLES = 7, OUTPUTS = 3 };

typedef struct {
  shale_trainer *trainer;
  shale_matrix *x, *y;
} problem;

static double loss_after_shift(const problem *p, shale_matrix *shifted, double amount, const shale_matrix *direction) {
  CHECK_OK(shale_matrix_axpy(amount, direction, shifted));
  CHECK_OK(shale_trainer_forward(p->trainer, NULL, &p->x, &p->y, NULL));
  return metric_of(p->trainer, "step_loss");
}

/* Compares the slope along a random direction, to which every entry of the gradient contributes. */
static void check_slope(const problem *p, const char *name, shale_matrix *variable) {
  const double h = 1e-6;
  shale_matrix *direction = NULL, *gradient = NULL;
  double slope = 0;
  CHECK_OK(shale_matrix_create_like(variable, NULL, &direction));
  CHECK_OK(shale_matrix_fill_normal(direction, 0, 1, 99));
  CHECK_OK(shale_trainer_forward(p->trainer, NULL, &p->x, &p->y, NULL));
  CHECK_OK(shale_trainer_backward(p->trainer, NULL));
  CHECK_OK(shale_trainer_gradient(p->trainer, name, &gradient));
  CHECK_OK(shale_matrix_dot(gradient, direction, &slope));
  double above = loss_after_shift(p, variable, h, direction), below = loss_after_shift(p, variable, -2 * h, direction);
  CHECK_OK(shale_matrix_axpy(h, direction, variable));
  test_near(__FILE__, __LINE__, name, slope, (above - below) / (2 * h), 1e-7);
  if (strcmp(name, "input") == 0) CHECK(fabs(slope) > 1e-5);
  shale_matrix_destroy(direction);
}

static void check_model(shale_context *context, const char *layout, const char *loss, int64_t samples,
                        const char *const *layers) {
  char options[160];
  snprintf(options, sizeof options, "dtype: float64, seed: 3, layout: %s", layout);
  shale_model *model = model_from(context, options, FEATURES, layers);
  snprintf(options, sizeof options, "loss: %s, input_gradients: true", loss);
  const int64_t target_rows = strstr(loss, "gaussian_nll") ? 1 : OUTPUTS;
  problem p = {.trainer = trainer_for(model, options),
               .x = normal_matrix(context, FEATURES, samples, 1),
               .y = strstr(loss, "cross_entropy") ? label_matrix(context, OUTPUTS, samples, 2)
                                                  : normal_matrix(context, target_rows, samples, 2)};
  shale_matrix *weights = label_matrix(context, 4, samples, 5);
  shale_trainer_set_sample_weights(p.trainer, weights);
  check_slope(&p, "input", p.x);
  for (int i = 0; i < shale_model_weight_count(model); i++) {
    const char *name = shale_model_weight_name(model, i);
    if (strstr(name, "weight") || strstr(name, "bias")) check_slope(&p, name, weight_of(model, name));
  }
  shale_trainer_destroy(p.trainer);
  shale_model_destroy(model);
  DESTROY(p.x, p.y, weights);
}

static void check_layers(shale_context *context, const char *const *layers) {
  check_model(context, "column", "mse", SAMPLES, layers);
  if (shale_context_ranks(context) > 1) check_model(context, "element", "mse", SAMPLES, layers);
}

#define HEAD "type: dense, units: 3, bias: false"

TEST(gradient_of_each_layer) {
  const char *const layers[] = {
      "type: dense, units: 4, activation: gelu",
      "type: softmax",
      "type: log_softmax",
      "type: layer_norm",
      "type: batch_norm",
      "type: dropout, p: 0.4",
      "type: slice, start: 1, stop: 4",
      "type: elu, alpha: 0.7",
      "type: noise, std: 0.3",
      "type: reduce",
      "type: reduce, reduce: sum",
      "type: reduce, reduce: max",
      "type: block, layers: [{type: dense, units: 12}, {type: permute, shape: [2, 3, 2], axes: [2, 0, 1]}]",
      "type: block, layers: [{type: constant, units: 1, init: ones, name: c}, {type: mul, inputs: [input, c]}]",
      "type: reshape, shape: [1, -1]"};
  for (size_t i = 0; i < sizeof layers / sizeof *layers; i++) check_layers(context, LAYERS(layers[i], HEAD));
}

TEST(gradient_of_each_layer_on_a_grid) {
  const char *const layers[] = {
      "type: conv, channels: 3, kernel: [2, 3], padding: same, activation: tanh",
      "type: conv_transpose, channels: 2, kernel: 3, stride: 2, groups: 2",
      "type: max_pool, kernel: 3, stride: 2, padding: 1, ceil_mode: true",
      "type: avg_pool, kernel: 2, stride: 1, padding: 1, count_include_pad: false",
      "type: resize, size: [7, 2]",
      "type: resize, scale: 1.7, mode: linear",
      "type: resize, scale: 2, mode: linear, align_corners: true",
      "type: pad, widths: [[2, 1], [-1, 7]], mode: [reflect, circular]",
      "type: pad, widths: [[0, 2], [1, -2]], mode: [replicate, zeros]",
      "type: group_norm, groups: 2",
      "type: instance_norm",
      "type: lstm, units: 3, layers: 2, bidirectional: true",
      "type: lstm, units: 2, layers: 2, bidirectional: true, cell_states: true",
      "type: gru, units: 3, layers: 2, bidirectional: true",
      "type: gru, units: 2, bias: false",
      FROM_STATES("4", "type: lstm, units: 1, layers: 2, bidirectional: true, inputs: [input, h, c]"),
      FROM_STATES("2", "type: lstm, units: 2, cell_states: true, inputs: [input, h, c]"),
      FROM_STATES("3", "type: lstm, units: 3, inputs: [input, h]"),
      FROM_STATES("4", "type: gru, units: 2, bidirectional: true, inputs: [input, h]"),
      FROM_STATES("2", "type: rnn, units: 2, inputs: [input, h]"),
      "type: rnn, units: 3, layers: 2, bidirectional: true",
      "type: rnn, units: 3, nonlinearity: relu",
      "type: block, layers: [{type: permute, shape: [2, 2], axes: [1, 0]}, {type: reduce, reduce: max}]",
      "type: block, layers: [{type: global_pool, reduce: first, name: p}, {type: mul, inputs: [input, p]}]",
      "type: attention, heads: 2, dropout: 0.3",
      "type: block, recompute: true, layers: [{type: attention, causal: true, bias: false}, {type: lstm, units: 2}]",
      "type: position",
      "type: spectral, channels: 3, modes: [1, 3]",
      "type: batch_norm",
      "type: block, recompute: true, layers: [{type: relu}, {type: batch_norm}, {type: conv, channels: 64, kernel: 2}]",
      "type: block, layers: [{type: relu}, {type: batch_norm, bias: false}, {type: conv, channels: 64, kernel: 1}]",
      "type: dropout, p: 0.3",
      "type: concat, inputs: [cells, input]",
      "type: block, layers: [{type: global_pool, reduce: max, name: p}, {type: mul, inputs: [input, p]}]",
      "type: block, layers: [{type: global_pool, reduce: last, name: p}, {type: mul, inputs: [input, p]}]"};
  for (size_t i = 0; i < sizeof layers / sizeof *layers; i++)
    check_model(context, i % 4 == 3 ? "column" : "domain", "mse", SAMPLES,
                LAYERS("type: dense, units: 48", "type: reshape, shape: [3, 4, 4]",
                       "type: field, order: channels_last, name: cells", layers[i], "type: flatten", HEAD));
}

/* Windows take wide cells several vectors at a time. */
TEST(gradient_of_windows_with_many_channels) {
  check_model(context, "domain", "mse", 2,
              LAYERS("type: dense, units: 366", "type: reshape, shape: [6, 61]", "type: field, order: channels_last",
                     "type: max_pool, kernel: 2, stride: 1", "type: resize, size: 7, mode: linear", "type: flatten",
                     HEAD));
}

/* More cells than a block of queries or of keys has. */
TEST(gradient_of_attention_over_several_blocks) {
  if (strcmp(test_device(), "cpu") != 0) return;
  check_model(context, "column", "mse", 2,
              LAYERS("type: dense, units: 600", "type: reshape, shape: [150, 4]", "type: field, order: channels_last",
                     "type: attention, heads: 2, dropout: 0.2", "type: attention, causal: true", "type: flatten",
                     HEAD));
}

TEST(gradient_through_derivatives) {
  check_layers(context, LAYERS("type: dense, units: 6, activation: gelu, name: first", "type: layer_norm",
                               "type: dropout, p: 0.2", "type: batch_norm, activation: tanh", "type: softmax",
                               "type: concat, inputs: [4, first, input]", "type: slice, start: 2, stop: 14",
                               "type: dense, units: 2, activation: sin, name: u",
                               "type: derivative, inputs: [u, input], feature: 1, name: slope",
                               "type: derivative, inputs: [slope, input], feature: 3, order: 2",
                               "type: concat, inputs: [u, slope, 9]", "type: tanh", HEAD));
}

TEST(gradient_through_branches) {
  check_layers(context, LAYERS("type: dense, units: 5, activation: tanh, name: t", "type: dense, units: 1, name: gate",
                               "type: expr, expr: 'a * sigmoid(b) * c', inputs: [t, gate, t], name: e",
                               "type: add, inputs: [e, input, e], name: s", "type: mul, inputs: [s, t]",
                               "type: concat, inputs: [input, 4, gate, 4], layout: column", HEAD));
}

TEST(gradient_through_relu_and_dropout) {
  check_layers(context, LAYERS("type: dense, units: 9, activation: relu", "type: dropout, p: 0.3", HEAD));
  check_layers(context, LAYERS("type: relu", "type: dropout, p: 0.3", "type: add, inputs: [0, 1]", HEAD));
}

TEST(gradient_through_blocks_and_shared_weights) {
  const char *block = "type: block, times: 3, shared: true, recompute: true, layers: ["
                      "{type: dense, units: 5, activation: gelu}, {type: dropout, p: 0.2}, "
                      "{type: layer_norm, name: n}, {type: add, inputs: [input, n]}]";
  check_layers(context, LAYERS("type: dense, units: 5, name: first, activation: tanh", block,
                               "type: dense, units: 5, share: first", HEAD));
}

/* Every kernel is shared by threads at this size, and every sum over samples is cut into pieces. */
TEST(gradient_of_many_samples) {
  const char *const *layers =
      LAYERS("type: dense, units: 24, activation: tanh, name: t", "type: batch_norm", "type: dropout, p: 0.2",
             "type: dense, units: 24, activation: gelu", "type: layer_norm, name: n", "type: add, inputs: [t, n]",
             "type: softmax", "type: dense, units: 3");
  const int64_t samples = 1100 * shale_context_ranks(context) + 1;
  if (strcmp(test_device(), "cpu") != 0) return;
  check_model(context, "column", "cross_entropy", samples, layers);
  if (shale_context_ranks(context) > 1) check_model(context, "element", "mse", samples, layers);
}

TEST(gradient_of_each_loss) {
  const char *const losses[] = {"cross_entropy", "bce_with_logits", "l1", "{type: huber, delta: 0.8}",
                                "{type: cross_entropy, label_smoothing: 0.2, class_weights: [0.5, 2, 1]}"};
  for (size_t i = 0; i < sizeof losses / sizeof *losses; i++)
    check_model(context, "column", losses[i], SAMPLES, LAYERS(HEAD));
  check_model(context, "column", "gaussian_nll", SAMPLES, LAYERS("type: dense, units: 2, activation: softplus"));
}

/* y = gain * weight * x^2, feature by feature. */
static shale_status square_setup(shale_layer *layer, void *user) {
  shale_layer_option(layer, "gain", 1);
  shale_layer_add_weight(layer, "weight", shale_layer_input_width(layer, 0), 1, NULL);
  return shale_layer_dtype(layer) == SHALE_F64 ? SHALE_OK : shale_error_set(SHALE_ERROR_INPUT, "doubles only");
}

static shale_status square_forward(const shale_layer *layer, void *user, int64_t count, const void *const *inputs,
                                   const void *const *weights, void *output) {
  const double *x = inputs[0], *w = weights[0], gain = shale_layer_option(layer, "gain", 1);
  const int64_t width = shale_layer_width(layer);
  for (int64_t i = 0; i < count * width; i++) ((double *)output)[i] = gain * w[i % width] * x[i] * x[i];
  return SHALE_OK;
}

static shale_status square_backward(const shale_layer *layer, void *user, int64_t count, const void *const *inputs,
                                    const void *const *weights, const void *output_gradient,
                                    void *const *input_gradients, void *const *weight_gradients) {
  const double *x = inputs[0], *w = weights[0], *g = output_gradient, gain = shale_layer_option(layer, "gain", 1);
  double *dx = input_gradients[0], *dw = weight_gradients[0];
  const int64_t width = shale_layer_width(layer);
  memset(dw, 0, (size_t)width * sizeof *dw);
  for (int64_t i = 0; i < count * width; i++) {
    if (dx) dx[i] = 2 * gain * w[i % width] * x[i] * g[i];
    dw[i % width] += gain * x[i] * x[i] * g[i];
  }
  return *(bool *)user ? SHALE_ERROR_SYSTEM : SHALE_OK;
}

TEST(own_layer) {
  if (strcmp(test_device(), "cpu") != 0) return; /* its functions are host code */
  bool failing = false;
  CHECK_OK(shale_layer_register(context, "squares", square_setup, square_forward, square_backward, &failing));
  const char *const *layers = LAYERS("type: squares, gain: 0.5", "type: add, inputs: [0, input]", HEAD);
  check_layers(context, layers);

  shale_model *narrow = model_from(context, NULL, FEATURES, layers);
  CHECK_REFUSED(shale_model_build(narrow), "the setup function of 'squares' failed: doubles only");
  shale_model_destroy(narrow);

  /* A failure on one rank reaches all, before any weight changes. */
  shale_model *model = model_from(context, "dtype: float64", FEATURES, layers);
  shale_trainer *trainer = trainer_for(model, "loss: mse");
  shale_matrix *x = normal_matrix(context, FEATURES, SAMPLES, 1), *y = normal_matrix(context, OUTPUTS, SAMPLES, 2);
  double before = entry_of(weight_of(model, "2.weight"), 0, 0);
  failing = shale_context_rank(context) == shale_context_ranks(context) - 1;
  CHECK(shale_trainer_step(trainer, NULL, &x, &y) == SHALE_ERROR_SYSTEM && strstr(shale_error_message(), "squares"));
  CHECK(entry_of(weight_of(model, "2.weight"), 0, 0) == before);
  failing = false;
  CHECK_OK(shale_trainer_step(trainer, NULL, &x, &y));
  CHECK(entry_of(weight_of(model, "2.weight"), 0, 0) != before);
  shale_trainer_destroy(trainer);
  shale_model_destroy(model);
  DESTROY(x, y);
}

static shale_status three_weights(shale_layer *layer, void *user) {
  CHECK(strcmp(shale_layer_device(layer), test_device()) == 0);
  shale_layer_add_weight(layer, "plain", 2, 1, NULL);
  shale_layer_add_weight(layer, "own", 2, 3, "init: ones, frozen: true");
  shale_layer_add_weight(layer, "last", 1, 1, user);
  return SHALE_OK;
}

TEST(own_weights_take_options) {
  CHECK_OK(shale_layer_register(context, "good", three_weights, square_forward, NULL, NULL));
  CHECK_OK(shale_layer_register(context, "bad", three_weights, square_forward, NULL, "frzen: true"));
  shale_model *model = model_from(context, NULL, 2, LAYERS("type: good, init: {type: constant, value: 4}"));
  CHECK(entry_of(weight_of(model, "0.plain"), 1, 0) == 4 && entry_of(weight_of(model, "0.own"), 1, 2) == 1);
  shale_model_destroy(model);
  model = model_from(context, NULL, 2, LAYERS("type: bad"));
  CHECK_REFUSED(shale_model_build(model), "did you mean 'frozen'");
  shale_model_destroy(model);
}

/* The layer derivative: each order against finite differences of the one before. */
#include "support/fields.h"

#include <shale/operator.h>

static inline double hidden_slope(double x) { return 3 * x * x; }

SHALE_UNARY(smooth, shale_exp(x) + (x > 0 ? x * x * x : 0), xy,
            (g) * (!(x <= 0.0F) && +1 ? y - x * x * (x - 3) : shale_exp(-(-x))))
SHALE_UNARY(opaque, x *x *x, x, g *(real)hidden_slope(x))
SHALE_UNARY(truncating, x *x, x, g *x *(5 / 2)) // NOLINT(bugprone-integer-division)

enum { SAMPLES = 6, ORDERS = 4 };

/* The outputs are u and its derivatives by the second feature. */
static shale_model *model_of(shale_context *context, const char *const *layers) {
  shale_model *model = model_from(context, "dtype: float64", 2, layers);
  shale_output(shale_model_tensor(model, "u"));
  for (int order = 1; order <= ORDERS; order++) {
    keys k = {""};
    add_keys(&k, "type: derivative, inputs: [u, input], feature: 1, order: %d, name: d%d", order, order);
    shale_output(shale_layer_add(model, NULL, NULL, 0, k.text));
  }
  return model;
}

static shale_status predict_at(shale_context *context, shale_model *model, double shift,
                               double y[ORDERS + 1][SAMPLES]) {
  double x[SAMPLES][2];
  for (int j = 0; j < SAMPLES; j++) {
    x[j][0] = 0.5 - 0.03 * j;
    x[j][1] = 0.21 + 0.1 * j + shift;
  }
  shale_matrix *input = matrix_from(context, 2, SAMPLES, x[0]), *outputs[ORDERS + 2] = {0};
  for (int i = 0; i <= ORDERS; i++) outputs[i] = normal_matrix(context, 1, SAMPLES, 0);
  const shale_status status = shale_model_predict(model, NULL, &input, outputs);
  for (int i = 0; i <= ORDERS && status == SHALE_OK; i++) gather_all(outputs[i], y[i]);
  destroy_matrices(outputs);
  DESTROY(input);
  return status;
}

static void check_orders(shale_context *context, shale_model *model, const char *what) {
  const double h = 1e-6;
  double at[ORDERS + 1][SAMPLES], above[ORDERS + 1][SAMPLES], below[ORDERS + 1][SAMPLES];
  CHECK_OK(predict_at(context, model, 0, at));
  CHECK_OK(predict_at(context, model, h, above));
  CHECK_OK(predict_at(context, model, -h, below));
  for (int order = 1; order <= ORDERS; order++)
    for (int j = 0; j < SAMPLES; j++)
      test_near(__FILE__, __LINE__, what, at[order][j], (above[order - 1][j] - below[order - 1][j]) / (2 * h), 1e-6);
  shale_model_destroy(model);
}

/* Both signs are tried where the operator allows it. */
TEST(derivatives_of_every_operator) {
  CHECK_OK(shale_operator_register(context, &smooth_operator));
  for (int i = 0; shale_operator_name(context, i); i++) {
    const char *name = shale_operator_name(context, i);
    const bool positive = strstr(" sqrt rsqrt log pow bce ", name) != NULL;
    const char *first = strcmp(name, "acosh") == 0 ? "b + 1.5" : positive ? "b" : "b - a";
    const char *const rest[] = {"", ", 0.37 + b * b / 3", " > 0, sin(b), b * b * b"};
    keys k = {""};
    add_keys(&k, "type: expr, name: u, inputs: [0, 1], expr: '%s(%s%s) + 0 * a'", name, first,
             rest[shale_operator_arity(context, name) - 1]);
    check_orders(context,
                 model_of(context, LAYERS("type: slice, stop: 1", "type: slice, start: 1, inputs: [input]", k.text)),
                 name);
    if (strcmp(test_device(), "cpu") != 0 && strcmp(name, "where") == 0) break; /* the caller's own need nvcc */
  }
}

TEST(derivatives_through_layers_are_in_the_callers_units) {
  shale_model *model =
      model_of(context, LAYERS("type: dense, units: 5, activation: silu", "type: layer_norm", "type: batch_norm",
                               "type: block, times: 2, layers: [{type: log_softmax}, {type: add, inputs: [0, input]}]",
                               "type: concat, inputs: [input, 3]", "type: dense, units: 1, name: u"));
  CHECK_OK(shale_model_set_normalization(model, "input", (double[]){1, 0.5}, (double[]){3, 0.7}));
  CHECK_OK(shale_model_set_normalization(model, "u", (double[]){-2}, (double[]){5}));
  CHECK_OK(shale_model_set_normalization(model, "d2", (double[]){4}, (double[]){9}));
  check_orders(context, model, "a network");
}

TEST(derivatives_follow_the_largest_feature) {
  shale_model *model = model_of(context, LAYERS("type: tanh", "type: reduce, reduce: max, name: u"));
  check_orders(context, model, "a maximum");
}

static void check_refusal(shale_context *context, const char *layer, const char *words) {
  double y[ORDERS + 1][SAMPLES];
  shale_model *model = model_of(context, LAYERS("type: dense, units: 1", layer));
  CHECK_REFUSED(predict_at(context, model, 0, y), words);
  shale_model_destroy(model);
}

TEST(derivatives_that_cannot_be_taken_are_refused) {
  check_refusal(context, "type: derivative, name: u, inputs: [0, 0]", "'0' is none");
  check_refusal(context, "type: derivative, name: u, inputs: [0, input], feature: 2", "feature");
  check_refusal(context, "type: derivative, name: u, inputs: [0, input], feature: 0", "of order 5");
  check_refusal(context, "type: block, name: u, layers: [{type: field, order: scalar}, {type: global_pool}]",
                "layer 'd1': a derivative cannot pass");
  CHECK_OK(shale_operator_register(context, &opaque_operator));
  CHECK_OK(shale_operator_register(context, &truncating_operator));
  check_refusal(context, "type: opaque, name: u", "'opaque' cannot be differentiated again");
  check_refusal(context, "type: truncating, name: u", "'truncating' cannot be differentiated again");
}

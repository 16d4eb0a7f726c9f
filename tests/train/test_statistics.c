/* Means, variances and scores at any magnitude and offset, against long double. */
#include "base/error.h"
#include "model/members.h"
#include "model/survey.h"
#include "support/models.h"

#include <float.h>
#include <string.h>

enum { SAMPLES = 23 };

typedef struct {
  long double mean, deviation;
} moments;

static moments moments_of(const double *values, const double *weights) {
  long double weight = 0, shift = 0, squares = 0;
  for (int j = 0; j < SAMPLES; j++) {
    weight += weights[j];
    shift += weights[j] * ((long double)values[j] - values[0]);
  }
  for (int j = 0; j < SAMPLES; j++)
    squares += weights[j] * powl((long double)values[j] - values[0] - shift / weight, 2);
  return (moments){.mean = values[0] + shift / weight, .deviation = sqrtl(squares / weight)};
}

/* Values of any magnitude, whose mean is up to 10^11 times their spread. */
static void draw(uint64_t *state, double *values, double *weights) {
  const double size = pow(10, 590 * test_uniform(state) - 290), spread = pow(10, -11 * test_uniform(state));
  for (int j = 0; j < SAMPLES; j++) {
    values[j] = size * (1 + spread * (4 * test_uniform(state) - 2));
    weights[j] = (double)test_below(state, 4);
  }
}

TEST(surveys_neither_cancel_nor_overflow) {
  uint64_t state = 3;
  for (int trial = 0; trial < 40; trial++) {
    double values[SAMPLES], weights[SAMPLES];
    draw(&state, values, weights);
    for (int j = 0; trial == 0 && j < SAMPLES; j++) values[j] = j % 2 ? DBL_MAX : -DBL_MAX;
    const moments want = moments_of(values, weights);
    shale_matrix *x = matrix_from(context, 1, SAMPLES, values), *w = matrix_from(context, 1, SAMPLES, weights);
    pool pool = {0};
    survey got;
    CHECK_OK(survey_samples(&pool, x, w, SURVEY_FOR_SCORES, &got));
    CHECK_NEAR(got.mean[0] / want.mean, 1, 1e-14);
    CHECK_NEAR(got.deviation[0] / want.deviation, 1, 1e-13);
    pool_release(&pool);
    DESTROY(x, w);
  }
}

TEST(a_feature_that_is_constant_to_rounding_is_only_centred) {
  shale_model *model = model_from(context, "dtype: float64", 1, LAYERS("type: identity"));
  shale_matrix *x = matrix_from(context, 1, 5, (double[]){0.3, 0.1 + 0.2, 0.3, 0.3, 0.1 + 0.2});
  CHECK_OK(shale_model_fit_normalization(model, "input", x, NULL));
  const normalization *fitted = &model->inputs[0]->normalization;
  CHECK(fitted->deviation[0] == 1 && fitted->mean[0] == 0.3 + (0.1 + 0.2 - 0.3) / 2);
  shale_model_destroy(model);
  DESTROY(x);
}

/* A metric of the identity model. */
static double score(shale_context *context, const char *dtype, const char *loss, const char *key, shale_matrix *outputs,
                    shale_matrix *targets, const shale_matrix *weights) {
  shale_model *model = model_from(context, dtype, shale_matrix_rows(outputs), LAYERS("type: identity"));
  shale_trainer *trainer = trainer_for(model, loss);
  shale_trainer_set_sample_weights(trainer, weights);
  CHECK_OK(shale_trainer_evaluate(trainer, NULL, &outputs, &targets));
  const double value = metric_of(trainer, key);
  shale_trainer_destroy(trainer);
  shale_model_destroy(model);
  return value;
}

TEST(r2_survives_a_large_mean) {
  double targets[8], outputs[8];
  for (int j = 0; j < 8; j++) {
    targets[j] = 1e8 + j;
    outputs[j] = targets[j] + 0.01;
  }
  shale_matrix *y = matrix_from(context, 1, 8, targets), *x = matrix_from(context, 1, 8, outputs);
  CHECK_NEAR(score(context, "dtype: float64", "loss: mse", "r2", x, y, NULL), 1 - 1e-4 / 5.25, 1e-10);
  /* float32 outputs are 1e8 five times and 1e8 + 8 three times, and must not be judged by targets rounded likewise. */
  CHECK_OK(shale_matrix_copy(y, x));
  CHECK_NEAR(score(context, "dtype: float32", "loss: mse", "r2", x, y, NULL), 1 - 44.0 / 42, 1e-14);
  DESTROY(x, y);
}

TEST(r2_tells_neighbouring_float32_targets_apart) {
  shale_matrix *x = matrix_from(context, 1, 4, (double[]){1e7, 1e7 + 1, 1e7 + 2, 1e7 + 2}), *y = NULL;
  CHECK_OK(shale_matrix_create(context, 1, 4, "dtype: float32", &y));
  CHECK_OK(shale_matrix_copy(x, y));
  CHECK_OK(shale_matrix_set(y, 0, 3, 1e7 + 3));
  CHECK_NEAR(score(context, "dtype: float32", "loss: mse", "r2", x, y, NULL), 1 - 1.0 / 5, 1e-14);
  DESTROY(x, y);
}

TEST(scores_neither_cancel_nor_overflow) {
  uint64_t state = 4;
  for (int trial = 0; trial < 12; trial++) {
    double targets[SAMPLES], weights[SAMPLES], outputs[SAMPLES];
    draw(&state, targets, weights);
    const moments spread = moments_of(targets, weights);
    long double squares = 0, weight = 0;
    for (int j = 0; j < SAMPLES; j++) {
      outputs[j] = targets[j] + (double)spread.deviation * (test_uniform(&state) - 0.5);
      squares += weights[j] * powl((long double)outputs[j] - targets[j], 2);
      weight += weights[j];
    }
    shale_matrix *x = matrix_from(context, 1, SAMPLES, outputs), *y = matrix_from(context, 1, SAMPLES, targets);
    shale_matrix *w = matrix_from(context, 1, SAMPLES, weights);
    CHECK_NEAR(score(context, "dtype: float64", "loss: l1", "rmse", x, y, w) / sqrtl(squares / weight), 1, 1e-14);
    CHECK_NEAR(score(context, "dtype: float64", "loss: l1", "r2", x, y, w),
               1 - squares / weight / powl(spread.deviation, 2), 1e-13);
    DESTROY(x, y, w);
  }
}

TEST(nan_is_never_right) {
  shale_matrix *logits = matrix_from(context, 2, 4, (double[]){NAN, NAN, NAN, 0, 0, NAN, 1, 0});
  shale_matrix *labels = matrix_from(context, 1, 4, (double[]){0, 0, 1, 0}), *zeros = normal_matrix(context, 2, 4, 1);
  CHECK_OK(shale_matrix_fill(zeros, 0));
  CHECK(score(context, NULL, "loss: cross_entropy", "accuracy", logits, labels, NULL) == 0.25);
  CHECK_WARNED("NaN counts as wrong");
  CHECK(score(context, NULL, "loss: bce_with_logits", "accuracy", logits, zeros, NULL) == 3.0 / 8);
  CHECK(isnan(score(context, NULL, "loss: mse", "r2", logits, zeros, NULL)));
  DESTROY(logits, labels, zeros);
}

/* The norms do not depend on their input's scale, and their gradients are in inverse proportion to it. */
TEST(norm_layers_do_not_overflow) {
  const char *const layers[] = {"type: layer_norm, eps: 0", "type: batch_norm, eps: 0"};
  const double scales[] = {1, 0x1p80, 0x1p-80};
  for (int i = 0; i < COUNT(layers); i++) {
    shale_model *model = model_from(context, NULL, 4, LAYERS(layers[i]));
    shale_trainer *trainer = trainer_for(model, "input_gradients: true");
    double outputs[COUNT(scales)][20], slopes[COUNT(scales)][20];
    for (int k = 0; k < COUNT(scales); k++) {
      shale_matrix *x = normal_matrix(context, 4, 5, 1), *y = normal_matrix(context, 4, 5, 2), *slope = NULL;
      shale_matrix *g = normal_matrix(context, 4, 5, 3);
      CHECK_OK(shale_matrix_fill_normal(x, 0, scales[k], 1));
      CHECK_OK(shale_trainer_forward(trainer, NULL, &x, NULL, &y));
      CHECK_OK(shale_trainer_backward(trainer, &g));
      CHECK_OK(shale_trainer_gradient(trainer, "input", &slope));
      gather_all(y, outputs[k]);
      gather_all(slope, slopes[k]);
      for (int e = 0; e < 20; e++) CHECK(outputs[k][e] == outputs[0][e] && slopes[k][e] * scales[k] == slopes[0][e]);
      DESTROY(x, y, g);
    }
    CHECK(outputs[0][0] != 0 && slopes[0][0] != 0);
    shale_trainer_destroy(trainer);
    shale_model_destroy(model);
  }
}

TEST(clipping_survives_vast_gradients) {
  shale_model *model =
      model_from(context, "dtype: float64", 2, LAYERS("type: dense, units: 1, bias: false, init: zeros"));
  shale_trainer *trainer = trainer_for(model, "loss: l1, clip_norm: 1, optimizer: {type: sgd, lr: 1}");
  shale_matrix *x = matrix_from(context, 2, 1, (double[]){3e200, 4e200}),
               *y = matrix_from(context, 1, 1, (double[]){1});
  CHECK_OK(shale_trainer_step(trainer, NULL, &x, &y));
  CHECK_NEAR(entry_of(weight_of(model, "0.weight"), 0, 1), 0.8, 1e-15);
  shale_trainer_destroy(trainer);
  shale_model_destroy(model);
  DESTROY(x, y);
}

/* Seconds since 1970 go in and come out, through a float32 model, however it is called. */
TEST(float32_models_centre_before_they_round) {
  double times[SAMPLES], got[SAMPLES];
  for (int j = 0; j < SAMPLES; j++) times[j] = 1700000000.0 + j;
  shale_matrix *x = matrix_from(context, 1, SAMPLES, times), *y = normal_matrix(context, 1, SAMPLES, 1), *slope = NULL;
  shale_model *made = model_from(context, NULL, 1, LAYERS("type: dense, units: 1, bias: false, init: ones")),
              *model = NULL;
  CHECK_OK(shale_model_fit_normalization(made, "input", x, NULL));
  CHECK_OK(shale_model_fit_normalization(made, "output", x, NULL));
  CHECK_OK(shale_model_save(made, test_path("times.safetensors")));
  CHECK_OK(shale_model_load(context, test_path("times.safetensors"), NULL, &model));
  CHECK_OK(shale_model_predict(model, NULL, &x, &y));
  gather_all(y, got);
  for (int j = 0; j < SAMPLES; j++) CHECK_NEAR(got[j] - times[j], 0, 1e-5);

  shale_trainer *trainer = trainer_for(model, "loss: mse, input_gradients: true");
  CHECK_OK(shale_trainer_evaluate(trainer, NULL, &x, &x));
  CHECK_NEAR(metric_of(trainer, "r2"), 1, 1e-12);
  CHECK_OK(shale_matrix_fill(y, 3));
  CHECK_OK(shale_trainer_forward(trainer, NULL, &x, NULL, NULL));
  CHECK_OK(shale_trainer_backward(trainer, &y));
  CHECK_OK(shale_trainer_gradient(trainer, "input", &slope));
  CHECK_NEAR(entry_of(slope, 0, 2), 3, 1e-6);
  shale_trainer_destroy(trainer);

  if (strcmp(test_device(), "cpu") == 0) {
    shale_workspace *workspace = NULL;
    CHECK_OK(shale_workspace_create(model, "dtype: float64", &workspace));
    CHECK_OK(shale_workspace_predict(workspace, SAMPLES, (const void *[]){times}, (void *[]){got}));
    for (int j = 0; j < SAMPLES; j++) CHECK_NEAR(got[j] - times[j], 0, 1e-5);
    shale_workspace_destroy(workspace);
  }
  shale_model_destroy(made);
  shale_model_destroy(model);
  DESTROY(x, y);
}

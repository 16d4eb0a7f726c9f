/* Building models, their initial weights, and prediction. */
#include "support/models.h"

#include <fenv.h>
#include <omp.h>
#include <string.h>

static void check_refusal(shale_context *context, const char *const *layers, const char *words) {
  shale_model *model = model_from(context, NULL, 6, layers);
  shale_trainer *trainer = NULL;
  CHECK_REFUSED(shale_trainer_create(model, "loss: mse", &trainer), words);
  CHECK_REFUSED(shale_model_build(model), words);
  shale_model_destroy(model);
}

TEST(a_bad_layer_is_reported_at_first_use) {
  check_refusal(context, LAYERS("type: dnse, units: 3", "type: relu"), "did you mean 'dense'");
  check_refusal(context, LAYERS("type: dense, unit: 3"), "did you mean 'units'");
  check_refusal(context, LAYERS("type: dense"), "'units' is missing");
  check_refusal(context, LAYERS("type: dense, units: 3, activation: rleu"), "rleu");
  check_refusal(context, LAYERS("type: dense, units: 3, init: xavier"), "glorot_uniform");
  check_refusal(context, LAYERS("type: dense, units: 3", "type: add, inputs: [0, input]"), "has 3 and 'input' has 6");
  check_refusal(context, LAYERS("type: relu, inputs: [later]"), "'later'");
  check_refusal(context, LAYERS("type: relu, name: a", "type: relu, name: a"), "called 'a'");
  check_refusal(context, LAYERS("type: slice, start: 2, stop: 7"), "from 3 to 6");
  check_refusal(context, LAYERS("type: reshape, shape: [4, -1]"), "input has 6");
  check_refusal(context, LAYERS("type: softmax, inputs: [input, input]"), "at most 1");
  check_refusal(context, (const char *const[]){NULL}, "no layers");
}

TEST(initializers_have_their_spread_and_ignore_the_grid) {
  enum { IN = 120, OUT = 40, ENTRIES = IN * OUT };
  const struct {
    const char *init;
    double mean, variance;
  } cases[] = {{"zeros", 0, 0},
               {"{type: constant, value: 2}", 2, 0},
               {"{type: uniform, low: 1, high: 2}", 1.5, 1.0 / 12},
               {"{type: normal, mean: 1, std: 0.5}", 1, 0.25},
               {"glorot_uniform", 0, 2.0 / (IN + OUT)},
               {"glorot_normal", 0, 2.0 / (IN + OUT)},
               {"he_uniform", 0, 2.0 / IN},
               {"he_normal", 0, 2.0 / IN},
               {"lecun_uniform", 0, 1.0 / IN},
               {"lecun_normal", 0, 1.0 / IN},
               {"null", 0, 1.0 / (3 * IN)}};
  static double spread[ENTRIES], whole[ENTRIES];
  for (size_t c = 0; c < sizeof cases / sizeof *cases; c++) {
    char layer[128];
    snprintf(layer, sizeof layer, "type: dense, units: %d, bias: false, init: %s", OUT, cases[c].init);
    for (int element = 0; element < 2; element++) {
      shale_model *model = model_from(context, element ? "layout: element" : NULL, IN, LAYERS(layer));
      gather_weights(model, element ? spread : whole);
      shale_model_destroy(model);
    }
    double sum = 0, squares = 0;
    for (int i = 0; i < ENTRIES; i++) {
      CHECK(spread[i] == whole[i]);
      sum += whole[i] - cases[c].mean;
      squares += pow(whole[i] - cases[c].mean, 2);
    }
    CHECK(fabs(sum / ENTRIES) <= 4 * sqrt(cases[c].variance / ENTRIES));
    CHECK(fabs(squares / ENTRIES - cases[c].variance) <= 0.1 * cases[c].variance);
  }
}

enum { WIDTH = 19, RESULTS = 5, COUNT = 611 };

static shale_model *small_network(shale_context *context, const char *options) {
  shale_model *model = model_from(context, options, WIDTH,
                                  LAYERS("type: dense, units: 300, activation: tanh", "type: dropout",
                                         "type: layer_norm", "type: dense, units: 5", "type: softmax"));
  CHECK_OK(shale_model_build(model));
  return model;
}

static void predict_all(shale_context *context, const char *options, const char *output_options, double *values) {
  shale_model *model = small_network(context, options);
  shale_matrix *x = normal_matrix(context, WIDTH, COUNT, 4), *y = NULL;
  CHECK_OK(shale_matrix_create(context, RESULTS, COUNT, output_options, &y));
  CHECK_OK(shale_model_predict(model, NULL, &x, &y));
  gather_all(y, values);
  CHECK_REFUSED(shale_model_predict(model, NULL, &y, &y), "input 0 is 5 x 611; expected 19 x 611");
  shale_model_destroy(model);
  DESTROY(x, y);
}

TEST(predictions_agree_between_layouts) {
  static double column[RESULTS * COUNT], element[RESULTS * COUNT];
  predict_all(context, NULL, NULL, column);
  predict_all(context, "layout: element", "layout: row", element);
  for (int i = 0; i < RESULTS * COUNT; i++) CHECK_NEAR(element[i], column[i], 1e-5);
}

TEST(a_prediction_has_the_same_bits_in_any_batch_and_thread) {
  static double x[WIDTH * COUNT], together[RESULTS * COUNT], apart[RESULTS * COUNT];
  if (strcmp(test_device(), "cpu") != 0) return; /* workspaces are the CPU's */
  predict_all(context, NULL, NULL, together);
  shale_matrix *samples = normal_matrix(context, WIDTH, COUNT, 4);
  gather_all(samples, x);
  shale_model *model = small_network(context, NULL);
#pragma omp parallel num_threads(2)
  {
    shale_workspace *workspace = NULL;
    CHECK_OK(shale_workspace_create(model, "dtype: float64", &workspace));
    int64_t turn = 0;
    for (int64_t first = 0, count = 0; first < COUNT; first += count) {
      count = first < 300 ? ++turn : (turn++, COUNT - first);
      if (turn % omp_get_num_threads() != omp_get_thread_num()) continue;
      CHECK_OK(shale_workspace_predict(workspace, count, (const void *[]){x + first * WIDTH},
                                       (void *[]){apart + first * RESULTS}));
    }
    shale_workspace_destroy(workspace);
  }
  for (int i = 0; i < RESULTS * COUNT; i++) CHECK(apart[i] == together[i] && apart[i] > 0);
  shale_model_destroy(model);
  DESTROY(samples);
}

TEST(a_host_that_traps_is_not_tripped) {
  shale_matrix *x = matrix_from(context, 1, 3, (double[]){-1e30, 0, 1e30}), *y = normal_matrix(context, 2, 3, 1);
  shale_matrix *labels = label_matrix(context, 2, 3, 1);
  feclearexcept(FE_ALL_EXCEPT);
  int traps = feenableexcept(FE_INVALID | FE_DIVBYZERO | FE_OVERFLOW) < 0 ? 0 : fegetexcept();
  shale_model *model = model_from(context, NULL, 1, LAYERS("type: dense, units: 2, activation: sigmoid"));
  shale_trainer *trainer = trainer_for(model, "loss: cross_entropy, clip_norm: 1");
  CHECK_OK(shale_model_predict(model, NULL, &x, &y));
  CHECK_OK(shale_trainer_fit(trainer, &x, &labels));
  CHECK_OK(shale_trainer_evaluate(trainer, NULL, &x, &labels));
  CHECK(fegetexcept() == traps);
  fedisableexcept(FE_ALL_EXCEPT);
  CHECK(entry_of(y, 0, 0) + entry_of(y, 0, 2) == 1);
  shale_trainer_destroy(trainer);
  shale_model_destroy(model);
  DESTROY(x, y, labels);
}

TEST(a_late_input_is_no_output_and_a_late_layer_harms_nothing) {
  shale_model *model = model_from(context, NULL, 3, LAYERS("type: dense, units: 2"));
  shale_tensor *late = shale_input(model, 1, &(int64_t){5}, "name: late");
  CHECK_OK(shale_model_build(model));
  CHECK(shale_model_output_width(model, 0) == 2);
  shale_output(shale_dense(late, 4, "{"));
  shale_output(late);
  CHECK_OK(shale_model_save(model, test_path("late.safetensors")));
  CHECK(shale_model_output_count(model) == 1 && shale_model_weight_count(model) == 2);
  shale_model_destroy(model);
}

TEST(a_prediction_may_replace_its_input_but_not_overlap_it) {
  float values[2 * 4] = {-1, 2, -3, 4, -5, 6, -7, 8};
  shale_model *model = model_from(context, NULL, 2, LAYERS("type: relu"));
  shale_matrix *x = NULL, *shifted = NULL;
  CHECK_OK(shale_matrix_wrap_columns(context, SHALE_F32, 2, 3, values, 2, NULL, &x));
  CHECK_OK(shale_matrix_wrap_columns(context, SHALE_F32, 2, 3, values + 2, 2, NULL, &shifted));
  CHECK_REFUSED(shale_model_predict(model, NULL, &x, &shifted), "overlaps");
  CHECK_OK(shale_model_predict(model, NULL, &x, &x));
  CHECK(values[4] == 0 && values[5] == 6 && values[6] == -7);
  shale_model_destroy(model);
  DESTROY(x, shifted);
}

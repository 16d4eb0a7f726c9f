/* Model files, checkpoints and normalisation, from C. */
#include "support/models.h"

enum { WIDTH = 6, SAMPLES = 19, OUTPUTS = 2 };

/* Two inputs, one of them with a shape, and two outputs, of which the first is no last layer. */
static shale_model *make_model(shale_context *context, const char *options, int64_t hidden) {
  shale_model *model = NULL;
  CHECK_OK(shale_model_create(context, options, &model));
  shale_tensor *inputs[] = {shale_input(model, 2, (int64_t[]){2, 3}, "name: field"),
                            shale_input(model, 1, (int64_t[]){WIDTH}, "name: '007'")};
  shale_tensor *t =
      shale_dense(shale_layer_add(model, "concat", inputs, 2, NULL), hidden, "activation: tanh, name: a.b");
  t = shale_layer_add(model, "dropout", &t, 1, "p: 0.1");
  shale_output(shale_dense(t, WIDTH, "name: first"));
  shale_output(shale_dense(shale_layer_add(model, "batch_norm", &t, 1, NULL), WIDTH, "bias: false"));
  CHECK_OK(shale_model_build(model));
  return model;
}

static shale_matrix *make_samples(shale_context *context, const char *options, int64_t seed) {
  shale_matrix *samples = NULL;
  CHECK_OK(shale_matrix_create(context, WIDTH, SAMPLES, options, &samples));
  CHECK_OK(shale_matrix_fill_normal(samples, 3, 2, seed));
  return samples;
}

static void predict(shale_context *context, shale_model *model, shale_matrix *x,
                    double values[OUTPUTS][WIDTH * SAMPLES]) {
  shale_matrix *outputs[OUTPUTS];
  for (int i = 0; i < OUTPUTS; i++) outputs[i] = make_samples(context, "dtype: float64", 0);
  CHECK_OK(shale_model_predict(model, NULL, (shale_matrix *[]){x, x}, outputs));
  for (int i = 0; i < OUTPUTS; i++) {
    CHECK_OK(shale_matrix_gather(outputs[i], SHALE_ALL_RANKS, SHALE_F64, values[i], WIDTH));
    shale_matrix_destroy(outputs[i]);
  }
}

static void check_alike(shale_context *context, shale_model *a, shale_model *b, shale_matrix *x, double tolerance) {
  double first[OUTPUTS][WIDTH * SAMPLES], second[OUTPUTS][WIDTH * SAMPLES];
  predict(context, a, x, first);
  predict(context, b, x, second);
  for (int i = 0; i < OUTPUTS; i++)
    for (int j = 0; j < WIDTH * SAMPLES; j++) CHECK_NEAR(first[i][j], second[i][j], tolerance);
}

TEST(store_brings_back_a_model_with_its_normalization) {
  shale_model *model = make_model(context, "dtype: float64, seed: 4", 5), *loaded = NULL;
  shale_matrix *x = make_samples(context, "dtype: float64", 1);
  CHECK_OK(shale_model_fit_normalization(model, "input", x, NULL));
  CHECK_OK(shale_model_fit_normalization(model, "007", NULL, "type: l1"));
  CHECK_OK(shale_model_fit_normalization(model, "first", x, "type: max"));
  const char *path = test_path("model.safetensors");
  CHECK_OK(shale_model_save(model, path));

  const char *options[] = {NULL, "layout: element", "dtype: float32"};
  const double tolerances[] = {0, 1e-12, 1e-4};
  for (int i = 0; i < 3; i++) {
    CHECK_OK(shale_model_load(context, path, options[i], &loaded));
    check_alike(context, loaded, model, x, tolerances[i]);
    shale_model_destroy(loaded);
  }
  CHECK_REFUSED(shale_model_load(context, path, "layuot: element", &loaded), "'layout'");
  CHECK(!loaded);
  shale_matrix_destroy(x);
  shale_model_destroy(model);
}

TEST(store_fits_normalization_from_any_layout) {
  shale_model *fitted = make_model(context, "dtype: float64", 5), *given = make_model(context, "dtype: float64", 5);
  shale_matrix *x = make_samples(context, "dtype: float64, layout: element", 2);
  double values[SAMPLES][WIDTH], mean[WIDTH] = {0}, deviation[WIDTH] = {0};
  CHECK_OK(shale_matrix_gather(x, SHALE_ALL_RANKS, SHALE_F64, values, WIDTH));
  CHECK_REFUSED(shale_model_set_normalization(given, "field", mean, deviation), "deviation");
  for (int i = 0; i < WIDTH; i++) {
    for (int j = 0; j < SAMPLES; j++) mean[i] += values[j][i] / SAMPLES;
    for (int j = 0; j < SAMPLES; j++) deviation[i] = hypot(deviation[i], (values[j][i] - mean[i]) / sqrt(SAMPLES));
  }
  CHECK_REFUSED(shale_model_set_normalization(given, "a.b", mean, deviation), "'a.b'");
  CHECK_OK(shale_model_set_normalization(given, "field", mean, deviation));
  CHECK_OK(shale_model_fit_normalization(fitted, "field", x, NULL));
  check_alike(context, fitted, given, x, 1e-12);
  CHECK_OK(shale_matrix_set(x, 4, SAMPLES - 1, NAN));
  CHECK_REFUSED(shale_model_fit_normalization(fitted, "field", x, "type: max"), "feature 4");
  shale_matrix_destroy(x);
  shale_model_destroy(fitted);
  shale_model_destroy(given);
}

static shale_trainer *make_trainer(shale_model *model) {
  shale_trainer *trainer = NULL;
  CHECK_OK(shale_trainer_create(model, "loss: mse, optimizer: {type: adam, lr: 0.01}, batch: 4", &trainer));
  return trainer;
}

static int stop_at_once(void *user, int64_t done, int64_t total) { return 1; }

TEST(store_resumes_a_trainer_within_an_epoch) {
  const char *options[] = {"dtype: float64", "dtype: float64", "dtype: float64, layout: element", "dtype: float64"};
  const char *path = test_path("checkpoint.safetensors");
  shale_matrix *x = make_samples(context, "dtype: float64", 3), *both[] = {x, x};
  shale_model *models[4];
  shale_trainer *trainers[4];
  for (int i = 0; i < 4; i++) trainers[i] = make_trainer(models[i] = make_model(context, options[i], i < 3 ? 5 : 7));
  CHECK_OK(shale_trainer_fit(trainers[0], both, both));
  shale_trainer_set_observer(trainers[0], stop_at_once, NULL);
  CHECK(shale_trainer_fit(trainers[0], both, both) == SHALE_STOPPED);
  shale_trainer_set_observer(trainers[0], NULL, NULL);
  CHECK_OK(shale_trainer_save(trainers[0], path));

  double losses[3];
  for (int i = 0; i < 3; i++) {
    if (i > 0) CHECK_OK(shale_trainer_load(trainers[i], path));
    CHECK_OK(shale_trainer_fit(trainers[i], both, both));
    CHECK_OK(shale_trainer_metric(trainers[i], "train_loss", &losses[i]));
    CHECK_NEAR(losses[i], losses[0], i == 2 ? 1e-10 : 0);
    check_alike(context, models[i], models[0], x, i == 2 ? 1e-10 : 0);
  }
  CHECK_REFUSED(shale_trainer_load(trainers[3], path), "layers.1.units is 5 there, but 7 here");
  for (int i = 0; i < 4; i++) {
    shale_trainer_destroy(trainers[i]);
    shale_model_destroy(models[i]);
  }
  shale_matrix_destroy(x);
}

TEST(store_loads_every_weight_or_those_that_a_file_has) {
  char own_file[600];
  const char *paths[] = {test_path("ones.safetensors"), test_path("zeros.safetensors")};
  for (int i = 0; i < 2; i++) {
    shale_model *model = model_from(
        context, NULL, 2, LAYERS(i ? "type: dense, units: 2, init: zeros" : "type: dense, units: 2, init: ones"));
    CHECK_OK(shale_model_save(model, paths[i]));
    shale_model_destroy(model);
  }
  snprintf(own_file, sizeof own_file, "type: dense, units: 2, weights: '%s'", paths[0]);
  shale_model *model = model_from(context, NULL, 2, LAYERS(own_file, "type: dense, units: 1, init: ones"));
  CHECK_REFUSED(shale_model_load_weights(model, paths[1], NULL), "'1.weight'");
  CHECK(entry_of(weight_of(model, "0.weight"), 0, 0) == 1);
  CHECK_OK(shale_model_load_weights(model, paths[1], "strict: false"));
  CHECK(entry_of(weight_of(model, "0.weight"), 0, 0) == 0 && entry_of(weight_of(model, "1.weight"), 0, 0) == 1);
  shale_model_destroy(model);
}

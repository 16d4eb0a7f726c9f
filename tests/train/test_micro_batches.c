/* A batch that is taken a part at a time, by the trainer or by its caller, against the same batch taken whole. */
#include "support/models.h"

#include <string.h>

enum { WIDTH = 140, CLASSES = 3, SAMPLES = 23 };

/* The first layer is large enough for its update to be sharded. */
#define NETWORK                                                                                                        \
  LAYERS("type: dense, units: 120, activation: relu", "type: dropout, p: 0.25", "type: noise, std: 0.1",               \
         "type: layer_norm", "type: dense, units: 3")

typedef struct {
  const char *model, *loss;
  bool weighted, in_epochs;
} recipe;

static shale_model *train(shale_context *context, recipe r, const char *micro_batch, double *loss) {
  char options[256];
  snprintf(options, sizeof options,
           "loss: %s, batch: 10, clip_norm: 1, optimizer: {type: sgd, lr: 0.1, momentum: 0.5}%s", r.loss, micro_batch);
  shale_model *model = model_from(context, r.model, WIDTH, NETWORK);
  shale_trainer *trainer = trainer_for(model, options);
  shale_matrix *x = normal_matrix(context, WIDTH, SAMPLES, 1), *weights = label_matrix(context, 3, SAMPLES, 3);
  shale_matrix *y = strcmp(r.loss, "mse") == 0 ? normal_matrix(context, CLASSES, SAMPLES, 2)
                                               : label_matrix(context, CLASSES, SAMPLES, 2);
  if (r.weighted) shale_trainer_set_sample_weights(trainer, weights);
  for (int i = 0; i < 2; i++)
    CHECK_OK(r.in_epochs ? shale_trainer_fit(trainer, &x, &y) : shale_trainer_step(trainer, NULL, &x, &y));
  CHECK(metric_of(trainer, "steps") == (r.in_epochs ? 6 : 2));
  *loss = metric_of(trainer, r.in_epochs ? "train_loss" : "step_loss");
  shale_trainer_destroy(trainer);
  DESTROY(x, y, weights);
  return model;
}

TEST(micro_batches_train_as_the_whole_batch_does) {
  const recipe recipes[] = {
      {.model = "dtype: float64", .loss = "mse"},
      {.model = "dtype: float64",
       .loss = "{type: cross_entropy, class_weights: [1, 0.1, 4]}",
       .weighted = true,
       .in_epochs = true},
      {.model = "dtype: float64, layout: element", .loss = "mse", .weighted = true, .in_epochs = true},
  };
  const char *const sizes[] = {", micro_batch: 7", ", micro_batch: 2", ", micro_batch: 4"};
  for (int i = 0; i < 3; i++) {
    double want_loss = 0, got_loss = 0;
    shale_model *want = train(context, recipes[i], "", &want_loss),
                *got = train(context, recipes[i], sizes[i], &got_loss);
    check_same_weights(got, want, 1e-13);
    CHECK_NEAR(got_loss, want_loss, 1e-13);
    shale_model_destroy(want);
    shale_model_destroy(got);
  }
}

TEST(a_bad_micro_batch_spoils_only_its_step) {
  const char *const *layers = LAYERS("type: dense, units: 1", "type: batch_norm");
  shale_model *model = model_from(context, NULL, 1, layers), *start = model_from(context, NULL, 1, layers);
  shale_trainer *trainer = trainer_for(model, "loss: mse, micro_batch: 2");
  shale_matrix *good = normal_matrix(context, 1, 6, 1),
               *bad = matrix_from(context, 1, 6, (double[]){1, 2, 3, NAN, 5, 6});
  const shale_status status = shale_trainer_step(trainer, NULL, &bad, &good);
  CHECK((status == SHALE_OK ? shale_trainer_end_epoch(trainer) : status) == SHALE_ERROR_NUMERIC);
  CHECK_OK(shale_model_build(start));
  check_same_weights(model, start, 0);
  CHECK_OK(shale_trainer_step(trainer, NULL, &good, &good));
  CHECK(isfinite(metric_of(trainer, "step_loss")));
  CHECK(entry_of(weight_of(model, "1.num_batches_tracked"), 0, 0) == 3);
  shale_trainer_destroy(trainer);
  shale_model_destroy(model);
  shale_model_destroy(start);
  DESTROY(good, bad);
}

/* batch_norm counts them. Rank 1, if there is one, has no samples. */
TEST(micro_batches_have_their_size_however_the_samples_lie) {
  static double values[4 * SAMPLES];
  const int rank = shale_context_rank(context);
  shale_matrix *x = NULL;
  CHECK_OK(shale_matrix_wrap_columns(context, SHALE_F64, 1, rank == 1 ? 0 : 2 + 6 * rank, values, 1, NULL, &x));
  shale_model *model = model_from(context, NULL, 1, LAYERS("type: batch_norm"));
  shale_trainer *trainer = trainer_for(model, "loss: mse, micro_batch: 2");
  CHECK_OK(shale_trainer_step(trainer, NULL, &x, &x));
  CHECK(2 * entry_of(weight_of(model, "0.num_batches_tracked"), 0, 0) == (double)shale_matrix_columns(x));
  shale_trainer_destroy(trainer);
  shale_model_destroy(model);
  DESTROY(x);
}

static void pass(shale_trainer *trainer, shale_matrix *x, shale_matrix *g, int64_t first, int64_t count) {
  shale_matrix *some_x = NULL, *some_g = NULL;
  CHECK_OK(shale_matrix_view(x, 0, WIDTH, first, count, &some_x));
  CHECK_OK(shale_matrix_view(g, 0, CLASSES, first, count, &some_g));
  CHECK_OK(shale_trainer_forward(trainer, NULL, &some_x, NULL, NULL));
  CHECK_OK(shale_trainer_backward(trainer, &some_g));
  DESTROY(some_x, some_g);
}

TEST(accumulated_passes_add_up_until_the_update) {
  const char *const *layers = LAYERS("type: dense, units: 120, activation: tanh", "type: dense, units: 3");
  shale_matrix *x = normal_matrix(context, WIDTH, SAMPLES, 1), *g = normal_matrix(context, CLASSES, SAMPLES, 2);
  for (int element = 0; element < 2; element++) {
    const char *options = element ? "dtype: float64, layout: element" : "dtype: float64";
    shale_model *want = model_from(context, options, WIDTH, layers), *got = model_from(context, options, WIDTH, layers);
    shale_trainer *whole = trainer_for(want, "optimizer: sgd");
    shale_trainer *parts = trainer_for(got, "optimizer: sgd, accumulate: true");
    for (int step = 0; step < 2; step++) {
      pass(whole, x, g, 0, SAMPLES);
      pass(parts, x, g, 0, 9);
      pass(parts, x, g, 9, 1);
      pass(parts, x, g, 10, SAMPLES - 10);
      check_same_entries(gradient_of(parts, "0.weight"), gradient_of(whole, "0.weight"), 1e-13);
      CHECK_OK(shale_trainer_update(whole));
      CHECK_OK(shale_trainer_update(parts));
    }
    check_same_weights(got, want, 1e-13);
    CHECK_QUIET();
    shale_trainer_destroy(whole);
    shale_trainer_destroy(parts);
    shale_model_destroy(want);
    shale_model_destroy(got);
  }
  DESTROY(x, g);
}

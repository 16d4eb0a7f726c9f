/* The losses that take keys, against their formulas in long double. */
#include "support/models.h"

enum { WIDTH = 4, SAMPLES = 13 };

/* The loss of the identity model, which must be the same in a step and in an evaluation. */
static double loss_of(shale_context *context, const char *options, shale_matrix *outputs, shale_matrix *targets) {
  shale_model *model = model_from(context, "dtype: float64", WIDTH, LAYERS("type: identity"));
  shale_trainer *trainer = trainer_for(model, options);
  CHECK_OK(shale_trainer_evaluate(trainer, NULL, &outputs, &targets));
  CHECK_OK(shale_trainer_step(trainer, NULL, &outputs, &targets));
  const double loss = metric_of(trainer, "loss");
  CHECK_NEAR(metric_of(trainer, "step_loss"), loss, 1e-15);
  shale_trainer_destroy(trainer);
  shale_model_destroy(model);
  return loss;
}

TEST(cross_entropy_with_smoothing_and_class_weights) {
  const long double class_weights[WIDTH] = {0.5, 2, 0, 1}, smoothing = 0.25;
  double logits[SAMPLES][WIDTH], labels[SAMPLES];
  long double sum = 0, divisor = 0;
  uint64_t state = 3;
  for (int j = 0; j < SAMPLES; j++) {
    long double powers = 0;
    for (int i = 0; i < WIDTH; i++) powers += expl(logits[j][i] = 6 * test_uniform(&state));
    labels[j] = j == 5 ? -100 : j % WIDTH;
    if (j == 5) continue;
    divisor += class_weights[j % WIDTH];
    for (int i = 0; i < WIDTH; i++)
      sum +=
          class_weights[i] * (smoothing / WIDTH + (i == j % WIDTH) * (1 - smoothing)) * (logl(powers) - logits[j][i]);
  }
  shale_matrix *x = matrix_from(context, WIDTH, SAMPLES, logits[0]), *y = matrix_from(context, 1, SAMPLES, labels);
  CHECK_NEAR(
      loss_of(context, "loss: {type: cross_entropy, label_smoothing: 0.25, class_weights: [0.5, 2, 0, 1]}", x, y),
      sum / divisor, 1e-14);
  DESTROY(x, y);
}

TEST(gaussian_nll_reads_means_and_then_variances) {
  enum { TARGETS = WIDTH / 2 };
  double outputs[SAMPLES][WIDTH], targets[SAMPLES][TARGETS];
  long double sum = 0;
  uint64_t state = 4;
  for (int j = 0; j < SAMPLES; j++)
    for (int i = 0; i < TARGETS; i++) {
      const long double mean = outputs[j][i] = test_uniform(&state), target = targets[j][i] = test_uniform(&state);
      const long double variance = fmaxl(outputs[j][TARGETS + i] = test_uniform(&state) - 0.2, 0.125);
      sum += (logl(variance) + (mean - target) * (mean - target) / variance) / 2;
    }
  shale_matrix *x = matrix_from(context, WIDTH, SAMPLES, outputs[0]),
               *y = matrix_from(context, TARGETS, SAMPLES, targets[0]);
  CHECK_NEAR(loss_of(context, "loss: {type: gaussian_nll, eps: 0.125}", x, y), sum / (SAMPLES * TARGETS), 1e-14);
  DESTROY(x, y);
}

TEST(losses_that_do_not_fit_their_output_are_refused) {
  shale_model *model = model_from(context, NULL, 3, LAYERS("type: identity"));
  shale_trainer *trainer = NULL;
  CHECK_REFUSED(shale_trainer_create(model, "loss: gaussian_nll", &trainer), "as many variances");
  CHECK_REFUSED(shale_trainer_create(model, "loss: {type: cross_entropy, class_weights: [1, 2]}", &trainer),
                "each of the 3 classes");
  CHECK_REFUSED(shale_trainer_create(model, "loss: {type: cross_entropy, class_weights: [0, 0, 0]}", &trainer),
                "all class_weights are 0");
  shale_model_destroy(model);
}

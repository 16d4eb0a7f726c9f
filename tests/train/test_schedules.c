/* Learning rates, against figures worked out by hand, also across a checkpoint. */
#include "support/models.h"

typedef struct {
  shale_model *model;
  shale_trainer *trainer;
} run;

/* One weight from 0, under plain SGD at rate 1. */
static run start(shale_context *context, const char *schedule) {
  char options[200];
  snprintf(options, sizeof options, "loss: l1, optimizer: {type: sgd, lr: 1}, schedule: %s", schedule);
  shale_model *model =
      model_from(context, "dtype: float64", 1, LAYERS("type: dense, units: 1, bias: false, init: zeros"));
  return (run){.model = model, .trainer = trainer_for(model, options)};
}

static void finish(run r) {
  shale_trainer_destroy(r.trainer);
  shale_model_destroy(r.model);
}

/* The gradient is -1, so a step adds its rate to the weight. */
static double rate_of_step(shale_context *context, run r) {
  shale_matrix *x = matrix_from(context, 1, 1, (double[]){1}), *y = matrix_from(context, 1, 1, (double[]){100});
  const double before = entry_of(weight_of(r.model, "0.weight"), 0, 0);
  CHECK_OK(shale_trainer_step(r.trainer, NULL, &x, &y));
  DESTROY(x, y);
  return entry_of(weight_of(r.model, "0.weight"), 0, 0) - before;
}

enum { EPOCHS = 8 };

/* An epoch is one step. With `resumes`, each is taken by a new trainer, from a checkpoint. */
static void check_rates(shale_context *context, const char *schedule, const double rates[EPOCHS], bool resumes) {
  static const double valid_losses[EPOCHS] = {5, 4, 4.5, 3.9999, 4.2, 3, 3, 3};
  run r = start(context, schedule);
  for (int epoch = 0; epoch < EPOCHS; epoch++) {
    CHECK_NEAR(rate_of_step(context, r), rates[epoch], 1e-14);
    CHECK_OK(shale_trainer_end_epoch(r.trainer));
    CHECK_OK(shale_trainer_report_loss(r.trainer, valid_losses[epoch]));
    if (!resumes) continue;
    CHECK_OK(shale_trainer_save(r.trainer, test_path("schedule.safetensors")));
    finish(r);
    r = start(context, schedule);
    CHECK_OK(shale_trainer_load(r.trainer, test_path("schedule.safetensors")));
  }
  finish(r);
}

TEST(schedules_give_their_rates_and_survive_a_checkpoint) {
  const struct {
    const char *schedule;
    double rates[EPOCHS];
  } cases[] = {
      {"{type: multi_step, milestones: [5, 2, 5], gamma: 0.5}", {1, 1, 0.5, 0.5, 0.5, 0.125, 0.125, 0.125}},
      {"{type: exponential, gamma: 0.1}", {1, 1e-1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6, 1e-7}},
      {"{warmup: 4}", {0.25, 0.5, 0.75, 1, 1, 1, 1, 1}},
      {"{type: step, every: 2, gamma: 0.5, warmup: 5}", {0.2, 0.4, 0.3, 0.4, 0.25, 0.25, 0.125, 0.125}},
      {"{type: plateau, factor: 0.5, patience: 1}", {1, 1, 1, 1, 0.5, 0.5, 0.5, 0.5}},
      {"{type: plateau, factor: 0.5, patience: 0, min_lr: 0.1}", {1, 1, 1, 0.5, 0.25, 0.125, 0.125, 0.1}},
  };
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
    check_rates(context, cases[i].schedule, cases[i].rates, false);
    check_rates(context, cases[i].schedule, cases[i].rates, true);
  }
}

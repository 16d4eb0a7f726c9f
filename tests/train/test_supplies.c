/* Samples that are made when they are needed, against the same ones in memory; and rollouts, against differences. */
#include "support/models.h"
#include "train/trainer.h"

#include <string.h>

enum { WIDTH = 4, SAMPLES = 37 };

typedef struct {
  supply supply;
  double values[2][WIDTH * SAMPLES]; /* the inputs and the targets */
  int64_t spoilt;                    /* a sample that cannot be made, or -1 */
} table;

static shale_status fill(supply *self, int end, const keyed *wanted, int64_t count, block to) {
  const table *t = (const table *)self;
  for (int64_t j = 0; j < count; j++) {
    CHECK(j == 0 || wanted[j].key > wanted[j - 1].key);
    if (wanted[j].key == t->spoilt) return FAIL(SHALE_ERROR_SYSTEM, "the disk has gone");
    memcpy(block_data(block_columns(to, wanted[j].index, 1)), t->values[end] + WIDTH * wanted[j].key,
           WIDTH * sizeof(double));
  }
  return SHALE_OK;
}

static shale_status train(shale_context *context, const char *options, table *supplied, shale_model **model) {
  *model = model_from(context, "dtype: float64", WIDTH,
                      LAYERS("type: dense, units: 5", "type: dropout", "type: dense, units: 4"));
  shale_trainer *trainer = trainer_for(*model, options);
  shale_matrix *x = normal_matrix(context, WIDTH, SAMPLES, 1), *y = normal_matrix(context, WIDTH, SAMPLES, 2);
  dataset samples = {.inputs = &x, .targets = &y};
  matrix described = matrix_describe(context, &context->cpu, SHALE_F64,
                                     (distribution){rule_whole(WIDTH), rule_even(&context->comm, OVER_ALL, SAMPLES)});
  matrix *handle = &described;
  if (supplied) {
    gather_all(x, supplied->values[0]);
    gather_all(y, supplied->values[1]);
    samples = (dataset){.inputs = &handle, .targets = &handle, .supply = &supplied->supply};
  }

  shale_status status = SHALE_OK;
  for (int epoch = 0; epoch < 2 && status == SHALE_OK; epoch++) status = trainer_fit(trainer, &samples);
  shale_trainer_destroy(trainer);
  DESTROY(x, y);
  return status;
}

TEST(supplied_samples_train_as_those_in_memory_do) {
  const char *const options[] = {"loss: mse, batch: 3", "loss: mse, batch: 11, micro_batch: 4"};
  for (int i = 0; i < COUNT(options); i++) {
    shale_model *want = NULL, *got = NULL;
    CHECK_OK(train(context, options[i], NULL, &want));
    for (int64_t window_bytes = 0; window_bytes <= 2000; window_bytes += 1000) {
      table t = {.supply = {.reaches_all = window_bytes > 0 || context->comm.ranks == 1,
                            .window_bytes = window_bytes / 2,
                            .fill = fill},
                 .spoilt = -1};
      CHECK_OK(train(context, options[i], &t, &got));
      check_same_weights(got, want, 0);
      shale_model_destroy(got);
    }
    shale_model_destroy(want);
  }
}

TEST(a_failure_to_read_ahead_reaches_every_rank) {
  shale_model *model = NULL;
  table t = {.supply = {.reaches_all = true, .window_bytes = 1, .fill = fill}, .spoilt = SAMPLES - 2};
  CHECK(train(context, "loss: mse, batch: 3, shuffle: false", &t, &model) == SHALE_ERROR_SYSTEM);
  CHECK(strstr(shale_error_message(), "the disk has gone"));
  shale_model_destroy(model);
}

enum { STEPS = 3, STATE = 2, WINDOWS = 5 };

/* The mean squared error of feeding y = tanh(W x + b) back by hand, where x is two states. */
static long double rollout_loss(const double *w, const double *x, const double *y) {
  long double sum = 0;
  for (int j = 0; j < WINDOWS; j++) {
    long double states[(2 + STEPS) * STATE];
    for (int i = 0; i < 2 * STATE; i++) states[i] = x[j * 2 * STATE + i];
    for (int next = 0; next < STEPS * STATE; next++) {
      long double total = w[2 * STATE * STATE + next % STATE];
      for (int i = 0; i < 2 * STATE; i++) total += w[i * STATE + next % STATE] * states[next / STATE * STATE + i];
      states[2 * STATE + next] = tanhl(total);
      sum += powl(tanhl(total) - y[j * STEPS * STATE + next], 2);
    }
  }
  return sum / (WINDOWS * STEPS * STATE);
}

TEST(a_rollout_has_the_gradient_of_its_loss) {
  enum { WEIGHTS = (2 * STATE + 1) * STATE };
  double before[WEIGHTS], after[WEIGHTS], inputs[2 * STATE * WINDOWS], targets[STEPS * STATE * WINDOWS];
  shale_model *model =
      model_from(context, "dtype: float64", 2 * STATE, LAYERS("type: dense, units: 2, activation: tanh"));
  shale_trainer *trainer = trainer_for(model, "loss: mse, rollout: 3, optimizer: {type: sgd, lr: 1}");
  shale_matrix *x = normal_matrix(context, 2 * STATE, WINDOWS, 1),
               *y = normal_matrix(context, STEPS * STATE, WINDOWS, 2);
  gather_all(x, inputs);
  gather_all(y, targets);
  gather_weights(model, before);
  CHECK_OK(shale_trainer_evaluate(trainer, NULL, &x, &y));
  CHECK_NEAR(metric_of(trainer, "rmse"), sqrtl(rollout_loss(before, inputs, targets)), 1e-13);
  double kept = 0;
  for (int j = 0; j < WINDOWS; j++)
    kept += pow(inputs[j * 2 * STATE + STATE + 1] - targets[(j * STEPS + 2) * STATE + 1], 2);
  CHECK_NEAR(metric_of(trainer, "step.3.persistence.1"), sqrt(kept / WINDOWS), 1e-13);
  CHECK_REFUSED(shale_trainer_metric(trainer, "step.4.rmse", &kept), "unknown metric");

  CHECK_OK(shale_trainer_step(trainer, NULL, &x, &y));
  gather_weights(model, after);
  for (int i = 0; i < WEIGHTS; i++) {
    const double own = before[i];
    before[i] = own + 1e-6;
    const long double above = rollout_loss(before, inputs, targets);
    before[i] = own - 1e-6;
    CHECK_NEAR(own - after[i], (above - rollout_loss(before, inputs, targets)) / 2e-6, 1e-8);
    before[i] = own;
  }
  CHECK_REFUSED(shale_trainer_step(trainer, NULL, &x, &x), "expected 6 x 5");
  shale_trainer_destroy(trainer);
  CHECK_REFUSED(shale_trainer_create(model, "loss: cross_entropy, rollout: 2", &trainer), "a regression");
  shale_model_destroy(model);
  DESTROY(x, y);
}

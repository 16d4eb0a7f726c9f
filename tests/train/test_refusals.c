/* Steps that must not be taken: NaN reaches no weight, and a call that fails leaves the trainer as it was. */
#include "base/error.h"
#include "support/models.h"

#include <string.h>

enum { WIDTH = 3, SAMPLES = 6, ROOM = 40000 };

typedef struct {
  shale_model *model;
  shale_trainer *trainer;
  shale_matrix *x, *y;
} problem;

static problem open_problem(shale_context *context, const char *model, const char *trainer, const char *const *layers) {
  problem p = {.model = model_from(context, model, WIDTH, layers),
               .x = normal_matrix(context, WIDTH, SAMPLES, 1),
               .y = normal_matrix(context, 1, SAMPLES, 2)};
  p.trainer = trainer_for(p.model, trainer);
  return p;
}

static void close_problem(problem *p) {
  shale_trainer_destroy(p->trainer);
  shale_model_destroy(p->model);
  DESTROY(p->x, p->y);
}

/* A GPU reports a refused step at a later call. */
static shale_status settled(const problem *p, shale_status status) {
  return status != SHALE_OK ? status : shale_trainer_metric(p->trainer, "steps", &(double){0});
}

static shale_status step(problem *p) { return settled(p, shale_trainer_step(p->trainer, NULL, &p->x, &p->y)); }

static void check_alike(const problem *a, const problem *b, double tolerance) {
  static double want[ROOM], got[ROOM];
  const int64_t count = gather_weights(a->model, want);
  CHECK(gather_weights(b->model, got) == count);
  for (int64_t i = 0; i < count; i++) CHECK_NEAR(got[i], want[i], tolerance);
  CHECK(metric_of(a->trainer, "steps") == metric_of(b->trainer, "steps"));
}

/* The middle weight is large enough for its update to be sharded, and the first is the last to get its gradient. */
#define DEEP(first) LAYERS(first, "type: dense, units: 140", "type: batch_norm", "type: dense, units: 1")
#define TANH "type: dense, units: 130, activation: tanh"

/* Between two good steps, one on spoilt samples must fail, and leave no trace in the weights, moments or sums. */
static void check_no_trace(shale_context *context, const char *model, const char *trainer, const char *const *layers,
                           bool spoils_target, double spoilt, const char *words) {
  problem plain = open_problem(context, model, trainer, layers), tried = open_problem(context, model, trainer, layers);
  CHECK_OK(step(&plain));
  CHECK_OK(step(&tried));
  shale_matrix *victim = spoils_target ? tried.y : tried.x;
  const double sound = entry_of(victim, 0, SAMPLES - 1), loss = metric_of(tried.trainer, "step_loss");
  CHECK_OK(shale_matrix_set(victim, 0, SAMPLES - 1, spoilt));
  CHECK(step(&tried) == SHALE_ERROR_NUMERIC && strstr(shale_error_message(), words));
  CHECK(metric_of(tried.trainer, "step_loss") == loss);
  check_alike(&plain, &tried, 0);

  CHECK_OK(shale_matrix_set(victim, 0, SAMPLES - 1, sound));
  problem *both[] = {&plain, &tried};
  for (int i = 0; i < 2; i++) {
    CHECK_OK(step(both[i]));
    CHECK_OK(shale_trainer_end_epoch(both[i]->trainer));
  }
  check_alike(&plain, &tried, 0);
  CHECK(metric_of(plain.trainer, "train_loss") == metric_of(tried.trainer, "train_loss"));
  close_problem(&plain);
  close_problem(&tried);
}

TEST(refused_steps_leave_no_trace) {
  const char *gradient = "a gradient is NaN, infinite or too large at step 2",
             *loss = "loss is NaN or infinite at step 2";
  const char *adam = "loss: mse, optimizer: adam",
             *clipped = "loss: l1, clip_norm: 1, optimizer: {type: sgd, momentum: 0.9}";
  check_no_trace(context, NULL, adam, DEEP(TANH), false, INFINITY, gradient);
  check_no_trace(context, "layout: element", clipped, DEEP(TANH), false, -INFINITY, gradient);
  check_no_trace(context, "dtype: float64", adam, DEEP(TANH), true, NAN, loss);
  /* Finite samples and a finite loss: the root's slope at 0, and a gradient whose square Adam could not keep. */
  check_no_trace(context, NULL, adam,
                 LAYERS("type: slice, stop: 1",
                        "type: dense, units: 2, bias: false, activation: 'sqrt(abs(a) + 0 * a)'",
                        "type: dense, units: 1"),
                 false, 0, gradient);
  check_no_trace(context, NULL, "loss: l1, optimizer: adam", LAYERS("type: dense, units: 1"), false, 1e30, gradient);
}

TEST(refused_updates_can_be_mended) {
  problem plain = open_problem(context, NULL, "loss: mse", LAYERS(TANH, "type: dense, units: 1"));
  problem tried = open_problem(context, NULL, "loss: mse", LAYERS(TANH, "type: dense, units: 1"));
  shale_matrix *gradient = NULL;
  CHECK_OK(shale_trainer_forward(tried.trainer, NULL, &tried.x, &tried.y, NULL));
  CHECK_REFUSED(shale_trainer_step(tried.trainer, NULL, &tried.y, &tried.y), "input 0 is 1 x 6");
  CHECK_OK(shale_trainer_backward(tried.trainer, NULL));
  CHECK_OK(shale_trainer_gradient(tried.trainer, "0.bias", &gradient));
  const double sound = entry_of(gradient, 7, 0);
  CHECK_OK(shale_matrix_set(gradient, 7, 0, NAN));
  CHECK(settled(&tried, shale_trainer_update(tried.trainer)) == SHALE_ERROR_NUMERIC);
  check_alike(&plain, &tried, 0);
  if (strcmp(test_device(), "cpu") == 0) { /* a GPU has gone on by the time that the host hears */
    CHECK_OK(shale_matrix_set(gradient, 7, 0, sound));
    CHECK_OK(shale_trainer_update(tried.trainer));
    CHECK_OK(step(&plain));
    check_alike(&plain, &tried, 0);
  }
  close_problem(&plain);
  close_problem(&tried);
}

TEST(refused_nothing_for_a_sample_of_weight_0) {
  const double spoilt[] = {NAN, INFINITY, 3e38};
  shale_matrix *weights = matrix_from(context, 1, SAMPLES, (double[SAMPLES]){1, 2, 0, 1, 1, 3});
  const char *const *layers =
      LAYERS("type: dense, units: 9, activation: relu, init: {type: normal, std: 3}", TANH, "type: dense, units: 1");
  for (int i = 0; i < 2 * COUNT(spoilt); i++) {
    problem both[2];
    for (int k = 0; k < 2; k++) {
      problem *p = &both[k];
      *p = open_problem(context, i % 2 ? "layout: element" : NULL, "loss: mse, batch: 4", layers);
      shale_trainer_set_sample_weights(p->trainer, weights);
      if (k == 1) CHECK_OK(shale_matrix_set(p->x, 1, 2, spoilt[i / 2]));
      if (k == 1) CHECK_OK(shale_matrix_set(p->y, 0, 2, spoilt[i / 2]));
      CHECK_OK(step(p));
      CHECK_OK(shale_trainer_fit(p->trainer, &p->x, &p->y));
    }
    check_alike(&both[0], &both[1], 0);
    close_problem(&both[0]);
    close_problem(&both[1]);
  }
  DESTROY(weights);
}

TEST(refused_nothing_for_a_sample_of_weight_0_before_a_logarithm) {
  shale_matrix *weights = matrix_from(context, 1, SAMPLES, (double[SAMPLES]){1, 0, 0, 1, 1, 3});
  problem p = open_problem(context, NULL, "loss: mse", LAYERS("type: log", "type: dense, units: 1"));
  CHECK_OK(shale_matrix_fill(p.x, 2));
  CHECK_OK(shale_matrix_set(p.x, 1, 2, NAN));
  shale_trainer_set_sample_weights(p.trainer, weights);
  CHECK_OK(step(&p));
  close_problem(&p);
  DESTROY(weights);
}

TEST(refused_nothing_for_a_gradient_of_0_without_epsilon) {
  const char *const optimizers[] = {"loss: mse, optimizer: {type: adam, eps: 0}",
                                    "loss: mse, optimizer: {type: rmsprop, eps: 0, momentum: 0.5}"};
  for (int i = 0; i < COUNT(optimizers); i++) {
    problem p = open_problem(context, NULL, optimizers[i], LAYERS("type: dense, units: 1, init: ones"));
    CHECK_OK(shale_matrix_fill(p.x, 0));
    CHECK_OK(step(&p));
    CHECK(entry_of(weight_of(p.model, "0.weight"), 0, 0) == 1);
    CHECK_OK(shale_matrix_fill(p.x, 1));
    CHECK_OK(step(&p));
    CHECK(entry_of(weight_of(p.model, "0.weight"), 0, 0) < 1);
    close_problem(&p);
  }
}

TEST(refused_save_of_a_nan_keeps_the_earlier_file) {
  shale_model *model = model_from(context, NULL, 2, LAYERS("type: dense, units: 1, init: ones")), *loaded = NULL;
  CHECK_OK(shale_model_save(model, test_path("sound.safetensors")));
  CHECK_OK(shale_matrix_set(weight_of(model, "0.weight"), 0, 1, NAN));
  CHECK(shale_model_save(model, test_path("sound.safetensors")) == SHALE_ERROR_NUMERIC);
  CHECK_OK(shale_model_load(context, test_path("sound.safetensors"), NULL, &loaded));
  CHECK(entry_of(weight_of(loaded, "0.weight"), 0, 1) == 1);
  shale_model_destroy(model);
  shale_model_destroy(loaded);
}

TEST(refused_figures_on_one_rank_change_no_rank) {
  shale_model *model = model_from(context, "dtype: float64", 1, LAYERS("type: identity"));
  const bool last = shale_context_rank(context) == shale_context_ranks(context) - 1;
  CHECK_REFUSED(shale_model_set_normalization(model, "input", (double[]){5}, (double[]){last ? 0 : 2}), "deviation 0");
  shale_matrix *x = matrix_from(context, 1, 4, (double[]){1, 1, 1, 1});
  CHECK_OK(shale_model_predict(model, NULL, &x, &x));
  CHECK(entry_of(x, 0, 0) == 1);
  shale_model_destroy(model);
  DESTROY(x);
}

/* ---- The place in an epoch ---- */

TEST(refused_fit_gives_up_its_epoch) {
  shale_model *model = model_from(context, NULL, 1, LAYERS("type: dense, units: 1"));
  shale_trainer *trainer = trainer_for(model, "loss: mse, batch: 2, shuffle: false");
  shale_matrix *many = normal_matrix(context, 1, 20, 1), *few = normal_matrix(context, 1, 5, 2);
  CHECK_OK(shale_matrix_set(many, 0, 15, NAN));
  CHECK(shale_trainer_fit(trainer, &many, &many) == SHALE_ERROR_NUMERIC && strstr(shale_error_message(), "step 8"));
  CHECK(metric_of(trainer, "steps") == 7 && metric_of(trainer, "epochs") == 0);
  CHECK_OK(shale_trainer_fit(trainer, &few, &few));
  CHECK(metric_of(trainer, "steps") == 10 && metric_of(trainer, "epochs") == 1);
  CHECK_QUIET();
  shale_trainer_destroy(trainer);
  shale_model_destroy(model);
  DESTROY(many, few);
}

static int stop_at(void *done_wanted, int64_t done, int64_t total) { return done == *(int64_t *)done_wanted; }

TEST(stops_are_heard_in_the_last_steps_of_an_epoch) {
  const bool asks = shale_context_rank(context) == shale_context_ranks(context) - 1;
  for (int64_t steps = 1; steps <= 3; steps++)
    for (int64_t asked = 1; asked <= steps; asked++) {
      shale_model *model = model_from(context, NULL, 1, LAYERS("type: dense, units: 1"));
      shale_trainer *trainer = trainer_for(model, "loss: mse, batch: 1");
      shale_matrix *x = normal_matrix(context, 1, steps, 1);
      shale_trainer_set_observer(trainer, asks ? stop_at : NULL, &asked);
      CHECK(shale_trainer_fit(trainer, &x, &x) == SHALE_STOPPED);
      CHECK_OK(shale_trainer_save(trainer, test_path("stopped.safetensors")));
      CHECK_OK(shale_trainer_load(trainer, test_path("stopped.safetensors")));
      CHECK_OK(shale_trainer_fit(trainer, &x, &x));
      CHECK(metric_of(trainer, "steps") == (double)steps && metric_of(trainer, "epochs") == 1);
      CHECK_QUIET();
      shale_trainer_destroy(trainer);
      shale_model_destroy(model);
      DESTROY(x);
    }
}

TEST(stopped_epoch_starts_again_on_other_samples) {
  shale_model *model = model_from(context, NULL, 1, LAYERS("type: dense, units: 1"));
  shale_trainer *trainer = trainer_for(model, "loss: mse, batch: 2");
  shale_matrix *many = normal_matrix(context, 1, 40, 1), *few = normal_matrix(context, 1, 5, 2);
  shale_trainer_set_observer(trainer, stop_at, &(int64_t){16});
  CHECK(shale_trainer_fit(trainer, &many, &many) == SHALE_STOPPED);
  const double steps = metric_of(trainer, "steps");
  CHECK_OK(shale_trainer_fit(trainer, &few, &few));
  CHECK(metric_of(trainer, "steps") == steps + 3);
  CHECK_WARNED("starts again");
  shale_trainer_destroy(trainer);
  shale_model_destroy(model);
  DESTROY(many, few);
}

/* ---- Several backward passes ---- */

static void pass_on_part(const problem *p, int64_t first, int64_t count) {
  shale_matrix *x = NULL, *y = NULL;
  CHECK_OK(shale_matrix_view(p->x, 0, WIDTH, first, count, &x));
  CHECK_OK(shale_matrix_view(p->y, 0, 1, first, count, &y));
  CHECK_OK(shale_trainer_forward(p->trainer, NULL, &x, &y, NULL));
  CHECK_OK(shale_trainer_backward(p->trainer, NULL));
  DESTROY(x, y);
}

/* The sum of three thirds' mean gradients is three times the whole's. */
TEST(accumulated_passes_equal_one_on_all_their_samples) {
  const char *const *layers = LAYERS(TANH, "type: dense, units: 140", "type: dense, units: 1");
  const char *const layouts[] = {"dtype: float64", "dtype: float64, layout: element"};
  for (int i = 0; i < COUNT(layouts); i++) {
    problem whole = open_problem(context, layouts[i], "loss: mse, optimizer: {type: sgd, lr: 0.03}", layers);
    problem parts =
        open_problem(context, layouts[i], "loss: mse, optimizer: {type: sgd, lr: 0.01}, accumulate: true", layers);
    for (int round = 0; round < 2; round++) {
      CHECK_OK(step(&whole));
      for (int64_t first = 0; first < SAMPLES; first += 2) pass_on_part(&parts, first, 2);
      CHECK_OK(shale_trainer_update(parts.trainer));
    }
    check_alike(&whole, &parts, 1e-13);
    close_problem(&whole);
    close_problem(&parts);
  }
  CHECK_QUIET();
}

TEST(accumulated_or_repeated_passes_are_not_lost_in_silence) {
  problem adding = open_problem(context, NULL, "loss: mse, accumulate: true", LAYERS("type: dense, units: 1"));
  problem plain = open_problem(context, NULL, "loss: mse", LAYERS("type: dense, units: 1"));
  pass_on_part(&adding, 0, 2);
  CHECK_OK(step(&adding));
  CHECK_WARNED("drops the gradients");
  pass_on_part(&plain, 0, 3);
  pass_on_part(&plain, 3, 3);
  CHECK_OK(shale_trainer_update(plain.trainer));
  CHECK_WARNED("only the latest of several backward passes");
  close_problem(&adding);
  close_problem(&plain);
}

TEST(accumulated_passes_draw_masks_of_their_own) {
  shale_model *model = model_from(context, NULL, 64, LAYERS("type: dropout"));
  shale_trainer *trainer = trainer_for(model, "accumulate: true");
  shale_matrix *x = normal_matrix(context, 64, 1, 1), *y = normal_matrix(context, 64, 1, 2);
  double kept[2][64];
  int differences = 0;
  for (int pass = 0; pass < 2; pass++) {
    CHECK_OK(shale_trainer_forward(trainer, NULL, &x, NULL, &y));
    CHECK_OK(shale_trainer_backward(trainer, &x));
    gather_all(y, kept[pass]);
  }
  for (int i = 0; i < 64; i++) differences += kept[0][i] != kept[1][i];
  CHECK(differences > 16);
  shale_trainer_destroy(trainer);
  shale_model_destroy(model);
  DESTROY(x, y);
}

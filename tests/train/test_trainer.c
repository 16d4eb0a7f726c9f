/* Training from C: values worked out by hand, and results that do not depend on who holds which sample. */
#include "model/members.h"
#include "support/models.h"

#include <shale/graph.h>
#include <string.h>

/* y = w x from w = `start`, for one feature and `units` outputs. */
static shale_model *line(shale_context *context, const char *options, int units, double start) {
  char layer[128];
  snprintf(layer, sizeof layer, "type: dense, units: %d, bias: false, init: {type: constant, value: %g}", units, start);
  return model_from(context, options, 1, LAYERS(layer));
}

TEST(a_short_batch_divides_by_its_own_size) {
  shale_model *model = line(context, "dtype: float64", 1, 1);
  shale_trainer *trainer = trainer_for(model, "loss: mse, batch: 4, optimizer: {type: sgd, lr: 1}");
  shale_matrix *x = matrix_from(context, 1, 3, (double[]){1, 2, 3}), *y = matrix_from(context, 1, 3, (double[3]){0});
  CHECK_OK(shale_trainer_fit(trainer, &x, &y));
  CHECK_NEAR(1 - entry_of(weight_of(model, "0.weight"), 0, 0), 28.0 / 3, 1e-14);
  CHECK_NEAR(metric_of(trainer, "train_loss"), 14.0 / 3, 1e-14);
  shale_trainer_destroy(trainer);
  shale_model_destroy(model);
  DESTROY(x, y);
}

/* A metric of the identity model on these outputs and targets. */
static double score(shale_context *context, const char *options, const char *key, int64_t width, int64_t count,
                    const double *outputs, int64_t target_rows, const double *targets) {
  shale_model *model = model_from(context, NULL, width, LAYERS("type: identity"));
  shale_trainer *trainer = trainer_for(model, options);
  shale_matrix *x = matrix_from(context, width, count, outputs), *y = matrix_from(context, target_rows, count, targets);
  shale_status status = shale_trainer_evaluate(trainer, NULL, &x, &y);
  double value = status == SHALE_OK ? metric_of(trainer, key) : -(double)status;
  shale_trainer_destroy(trainer);
  shale_model_destroy(model);
  DESTROY(x, y);
  return value;
}

TEST(scores_count_each_sample_once) {
  const char *classes = "loss: cross_entropy";
  CHECK_NEAR(score(context, classes, "accuracy", 2, 3, (double[]){1, 0, 1, 0, 1, 0}, 1, (double[]){1, 1, 0}), 1.0 / 3,
             1e-15);
  CHECK_NEAR(score(context, classes, "loss", 2, 4, (double[8]){0}, 1, (double[]){0, -100, -100, -100}), log(2), 1e-7);
  CHECK_NEAR(score(context, classes, "loss", 2, 1, (double[]){1e8, 1e8}, 1, (double[]){0}), log(2), 1e-7);
  CHECK_NEAR(score(context, classes, "loss", 2, 1, (double[]){1000, 0}, 1, (double[]){1}), 1000, 1e-7);
  CHECK(score(context, classes, "loss", 2, 2, (double[4]){0}, 1, (double[]){0, 2}) == -SHALE_ERROR_INPUT);
  CHECK_NEAR(score(context, "loss: mse", "rmse", 1, 4, (double[]){2.5, 0, 2, 8}, 1, (double[]){3, -0.5, 2, 7}),
             sqrt(0.375), 1e-15);
  CHECK_NEAR(score(context, "loss: l1", "r2", 1, 4, (double[]){2.5, 0, 2, 8}, 1, (double[]){3, -0.5, 2, 7}),
             1 - 1.5 / 29.1875, 1e-15);
  CHECK_NEAR(
      score(context, "loss: bce_with_logits", "accuracy", 2, 2, (double[]){1, -1, 1, 1}, 2, (double[]){1, 0, 0, 1}),
      0.75, 1e-15);
}

TEST(a_rank_whose_nodes_have_no_labels_divides_nothing_by_nothing) {
  shale_graph *graph = NULL;
  CHECK_OK(shale_graph_create(context, 4, 0, NULL, NULL, NULL, &graph));
  shale_model *model = model_from(context, NULL, 1, LAYERS("type: gcn, units: 2, init: zeros"));
  shale_trainer *trainer = trainer_for(model, "loss: cross_entropy, optimizer: {type: sgd, lr: 1}");
  shale_matrix *x = matrix_from(context, 1, 4, (double[]){1, 0, 0, 0}), *y = matrix_from(context, 1, 4, (double[4]){0});
  shale_trainer_set_sample_weights(trainer, x);
  CHECK_OK(shale_trainer_step(trainer, graph, &x, &y));
  CHECK_NEAR(metric_of(trainer, "step_loss"), log(2), 1e-7);
  CHECK(entry_of(weight_of(model, "0.bias"), 0, 0) == 0.5);
  shale_trainer_destroy(trainer);
  shale_model_destroy(model);
  shale_graph_destroy(graph);
  DESTROY(x, y);
}

TEST(adam_adds_epsilon_outside_the_root) {
  shale_model *model = line(context, "dtype: float64", 2, 0);
  shale_trainer *trainer = trainer_for(model, "optimizer: adam");
  shale_matrix *x = matrix_from(context, 1, 1, (double[]){1}), *g = matrix_from(context, 2, 1, (double[]){0, 1e-8});
  CHECK_REFUSED(shale_trainer_backward(trainer, &g), "must directly follow");
  CHECK_OK(shale_trainer_forward(trainer, NULL, &x, NULL, NULL));
  CHECK_REFUSED(shale_trainer_update(trainer), "must follow");
  CHECK_OK(shale_trainer_backward(trainer, &g));
  CHECK_OK(shale_trainer_update(trainer));
  CHECK(entry_of(weight_of(model, "0.weight"), 0, 0) == 0);
  CHECK_NEAR(entry_of(weight_of(model, "0.weight"), 1, 0), -5e-4, 1e-15);
  shale_trainer_destroy(trainer);
  shale_model_destroy(model);
  DESTROY(x, g);
}

TEST(a_loss_that_is_not_finite_names_its_step) {
  shale_model *model = line(context, NULL, 1, 1);
  shale_trainer *trainer = trainer_for(model, "loss: mse, batch: 1, shuffle: false, optimizer: {type: sgd, lr: 0.25}");
  shale_matrix *x = matrix_from(context, 1, 3, (double[]){1, 1, NAN}), *y = matrix_from(context, 1, 3, (double[3]){0});
  CHECK(shale_trainer_fit(trainer, &x, &y) == SHALE_ERROR_NUMERIC && strstr(shale_error_message(), "step 3"));
  if (strcmp(test_device(), "cpu") == 0) CHECK(entry_of(weight_of(model, "0.weight"), 0, 0) == 0.25);
  shale_trainer_destroy(trainer);
  shale_model_destroy(model);
  DESTROY(x, y);
}

TEST(a_failed_step_leaves_batch_norm_usable) {
  shale_model *model = model_from(context, NULL, 1, LAYERS("type: batch_norm"));
  shale_trainer *trainer = trainer_for(model, "loss: mse");
  shale_matrix *x = matrix_from(context, 1, 3, (double[]){1, 2, NAN});
  shale_status status = shale_trainer_step(trainer, NULL, &x, &x);
  CHECK((status == SHALE_OK ? shale_trainer_end_epoch(trainer) : status) == SHALE_ERROR_NUMERIC);
  CHECK(entry_of(weight_of(model, "0.running_mean"), 0, 0) == 0 &&
        entry_of(weight_of(model, "0.running_var"), 0, 0) == 1);
  shale_trainer_destroy(trainer);
  shale_model_destroy(model);
  DESTROY(x);
}

TEST(normalization_refuses_classes_and_foreign_samples) {
  shale_context *alone = context_alone();
  shale_model *model = model_from(context, NULL, 2, LAYERS("type: dense, units: 2"));
  shale_trainer *trainer = trainer_for(model, "loss: cross_entropy");
  shale_matrix *x = normal_matrix(context, 2, 5, 1), *y = label_matrix(context, 2, 5, 2),
               *foreign = normal_matrix(alone, 2, 5, 1);
  CHECK_REFUSED(shale_model_fit_normalization(model, "input", foreign, NULL), "another context");
  CHECK_OK(shale_model_fit_normalization(model, "output", x, NULL));
  CHECK_REFUSED(shale_trainer_step(trainer, NULL, &x, &y), "for regression");
  shale_trainer_destroy(trainer);
  shale_model_destroy(model);
  DESTROY(x, y, foreign);
  shale_context_destroy(alone);
}

enum { WIDE = 140, WEIGHT_ROOM = 20000 };

typedef struct {
  const char *model, *trainer;
  int64_t samples;
  bool unfused, interrupted, reversed;
} recipe;

static int ask_to_stop(void *user, int64_t done, int64_t total) { return *(bool *)user; }

/* The samples in reverse order, which gives each to another rank. */
static void reverse(shale_matrix *m) {
  static double values[WIDE * 64], reversed[WIDE * 64];
  int64_t rows = shale_matrix_rows(m), columns = shale_matrix_columns(m);
  gather_all(m, values);
  for (int64_t i = 0; i < rows * columns; i++) reversed[i] = values[(columns - 1 - i / rows) * rows + i % rows];
  CHECK_OK(shale_matrix_scatter(m, SHALE_ALL_RANKS, SHALE_F64, reversed, rows));
}

/* The first layer is large enough for its update to be sharded. */
static int64_t train(shale_context *context, recipe r, double *weights) {
  shale_model *model = model_from(context, r.model, WIDE,
                                  LAYERS("type: dense, units: 120, activation: relu", "type: dropout, p: 0.25",
                                         "type: batch_norm", "type: dense, units: 3, weight_decay: 0.1"));
  model->unfused = r.unfused;
  shale_trainer *trainer = trainer_for(model, r.trainer);
  double positions[64];
  for (int i = 0; i < r.samples; i++) positions[i] = i;
  shale_matrix *x = normal_matrix(context, WIDE, r.samples, 1), *y = label_matrix(context, 3, r.samples, 2);
  shale_matrix *ids = matrix_from(context, 1, r.samples, positions);
  for (int i = 0; r.reversed && i < 3; i++) reverse((shale_matrix *[]){x, y, ids}[i]);
  if (r.reversed) shale_trainer_set_sample_ids(trainer, ids);
  bool stopping = r.interrupted && shale_context_rank(context) == shale_context_ranks(context) - 1;
  shale_trainer_set_observer(trainer, ask_to_stop, &stopping);
  int stops = 0;
  while (metric_of(trainer, "epochs") < 2) {
    shale_status status = shale_trainer_fit(trainer, &x, &y);
    if (status == SHALE_STOPPED)
      stops++;
    else
      CHECK_OK(status);
  }
  CHECK((stops > 0) == r.interrupted);
  int64_t count = gather_weights(model, weights);
  shale_trainer_destroy(trainer);
  shale_model_destroy(model);
  DESTROY(x, y, ids);
  return count;
}

static void check_same(shale_context *first, recipe a, shale_context *second, recipe b, double tolerance) {
  static double want[WEIGHT_ROOM], got[WEIGHT_ROOM];
  int64_t count = train(first, a, want);
  CHECK(train(second, b, got) == count);
  for (int64_t i = 0; i < count; i++) CHECK_NEAR(got[i], want[i], tolerance);
}

#define F64 "dtype: float64, seed: 5"
#define MOMENTUM "loss: cross_entropy, batch: 9, optimizer: {type: sgd, lr: 0.01, momentum: 0.9}"

TEST(training_does_not_depend_on_ranks_layout_or_overlap) {
  shale_context *alone = context_alone();
  const recipe plain = {F64, MOMENTUM, 23}, clipped = {F64, MOMENTUM ", clip_norm: 0.5", 23};
  const recipe sparse = {F64, "loss: cross_entropy, batch: 4, optimizer: sgd", 5};
  check_same(alone, plain, context, plain, 1e-11);
  check_same(alone, sparse, context, sparse, 1e-11);
  check_same(alone, clipped, context, (recipe){F64, MOMENTUM ", clip_norm: 0.5, overlap: true", 23}, 1e-11);
  check_same(alone, clipped, context, (recipe){F64 ", layout: element", clipped.trainer, 23, .reversed = true}, 1e-11);
  check_same(alone, plain, context, (recipe){F64, MOMENTUM, 23, .reversed = true}, 1e-11);
  shale_context_destroy(alone);
}

TEST(fusing_and_stopping_change_no_bit) {
  const char *adam = "loss: cross_entropy, batch: 9, optimizer: adam";
  check_same(context, (recipe){F64, adam, 40}, context, (recipe){F64, adam, 40, .unfused = true, .interrupted = true},
             0);
}

/* The gradient of a model with two inputs and two outputs, from this rank's `count` samples, which start at `first`. */
static void two_headed_gradient(shale_context *context, int64_t first, int64_t count, double *gradient) {
  double data[7][4];
  uint64_t state = 11;
  for (int i = 0; i < 28; i++) data[i / 4][i % 4] = i % 4 == 3 ? (double)test_below(&state, 2) : test_uniform(&state);
  shale_matrix *parts[3] = {0}, *found = NULL;
  for (int i = 0; i < 3; i++)
    CHECK_OK(shale_matrix_wrap_columns(context, SHALE_F64, i ? 1 : 2, count, &data[first][i ? i + 1 : 0], 4, NULL,
                                       &parts[i]));
  shale_model *model = NULL;
  CHECK_OK(shale_model_create(context, "dtype: float64", &model));
  shale_tensor *inputs[] = {shale_input(model, 2, (int64_t[]){1, 2}, NULL), shale_input(model, 0, NULL, "name: other")};
  shale_tensor *trunk =
      shale_dense(shale_layer_add(model, "concat", inputs, 2, NULL), 4, "name: trunk, activation: tanh");
  shale_output(shale_dense(trunk, 2, NULL));
  shale_output(shale_dense(trunk, 2, NULL));
  shale_trainer *trainer = trainer_for(model, "loss: [mse, cross_entropy]");
  CHECK_OK(shale_trainer_forward(trainer, NULL, parts, (shale_matrix *[]){parts[0], parts[2]}, NULL));
  CHECK_OK(shale_trainer_backward(trainer, NULL));
  CHECK_OK(shale_trainer_gradient(trainer, "trunk.weight", &found));
  gather_all(found, gradient);
  shale_trainer_destroy(trainer);
  shale_model_destroy(model);
  DESTROY(parts[0], parts[1], parts[2]);
}

TEST(local_counts_of_5_0_and_2_give_the_one_rank_gradient) {
  const int rank = shale_context_rank(context), last = shale_context_ranks(context) - 1;
  double want[12], got[12];
  shale_context *alone = context_alone();
  two_headed_gradient(alone, 0, 7, want);
  two_headed_gradient(context, rank == 0 ? 0 : 5, (rank == 0 ? 5 : 0) + (rank == last ? 2 : 0), got);
  for (int i = 0; i < 12; i++) {
    CHECK(want[i] != 0);
    CHECK_NEAR(got[i], want[i], 1e-14);
  }
  shale_context_destroy(alone);
}

TEST(a_pass_of_many_windows_visits_every_sample_once) {
  enum { ROWS = 70000, SAMPLES = 70 }; /* 14 samples fill a window */
  shale_model *model = model_from(context, "dtype: float64", ROWS, LAYERS("type: slice, start: 69999"));
  shale_trainer *trainer = trainer_for(model, "loss: mse, batch: 6");
  shale_matrix *x = NULL, *y = label_matrix(context, 100, SAMPLES, 1), *last = NULL;
  CHECK_OK(shale_matrix_create(context, ROWS, SAMPLES, "dtype: float64", &x));
  CHECK_OK(shale_matrix_view(x, ROWS - 1, 1, 0, SAMPLES, &last));
  CHECK_OK(shale_matrix_axpy(2, y, last));
  double squares = 0;
  CHECK_OK(shale_matrix_dot(y, y, &squares));
  CHECK_OK(shale_trainer_fit(trainer, &x, &y));
  CHECK_NEAR(metric_of(trainer, "train_loss"), squares / SAMPLES, 1e-14);
  CHECK(metric_of(trainer, "steps") == 12);
  shale_trainer_destroy(trainer);
  shale_model_destroy(model);
  DESTROY(last, x, y);
}

static void drop_ones(shale_context *context, double *kept) {
  shale_model *model = model_from(context, NULL, 64, LAYERS("type: dropout"));
  shale_trainer *trainer = trainer_for(model, NULL);
  shale_matrix *x = normal_matrix(context, 64, 2, 0);
  CHECK_OK(shale_matrix_fill(x, 1));
  CHECK_OK(shale_trainer_forward(trainer, NULL, &x, NULL, &x));
  gather_all(x, kept);
  shale_trainer_destroy(trainer);
  shale_model_destroy(model);
  DESTROY(x);
}

TEST(ranks_do_not_share_a_dropout_mask) {
  double want[2 * 64], got[2 * 64];
  int differences = 0;
  shale_context *alone = context_alone();
  drop_ones(alone, want);
  drop_ones(context, got);
  for (int i = 0; i < 2 * 64; i++) CHECK(got[i] == want[i]);
  for (int i = 0; i < 64; i++) differences += got[i] != got[64 + i];
  CHECK(differences > 16);
  shale_context_destroy(alone);
}

/* A node with 64 cores: how evenly they share the work, and that their number changes no bit. */
#include "matrix/context.h"
#include "support/models.h"

#include <string.h>

enum { THREADS = 64 };

/* The work that each thread has been given, by kernel_cost, in products and sums. */
static struct {
  void (*run)(device *device, const kernel *kernel, int thread, int threads);
  double work[THREADS];
} watch;

/* Runs one thread's share again, into marked memory, and returns how much of the output it writes. */
static double share_written(device *device, kernel k, int thread, int threads) {
  const int64_t entries = block_entries(k.out[0]);
  const size_t size = dtype_size(k.out[0].dtype), bytes = (size_t)entries * size;
  unsigned char *room = malloc(bytes), mark[sizeof(double)];
  CHECK(room && k.outputs == 1);
  memset(room, 0xff, bytes);
  memset(mark, 0xff, sizeof mark);
  k.out = (block[]){block_of(room, k.out[0].dtype, k.out[0].rows, k.out[0].columns, k.out[0].rows)};
  k.accumulate = 0;
  k.epilogue = NULL;
  watch.run(device, &k, thread, threads);
  int64_t written = 0;
  for (size_t at = 0; at < bytes; at += size) written += memcmp(room + at, mark, size) != 0;
  free(room);
  return (double)written / (double)entries;
}

/* Stands in for the device's `run`. The master does every share, so no thread need have a core. */
static void run_watched(device *device, const kernel *k, int thread, int threads) {
  if (thread > 0) return;
  if (k->kind == KERNEL_GEMM || k->kind == KERNEL_REDUCE)
    for (int t = 0; t < threads; t++) watch.work[t] += kernel_cost(k) * share_written(device, *k, t, threads);
  watch.run(device, k, 0, 1);
  device->team = (team){0}; /* or it would leave out threads, for want of cores */
}

static shale_context *context_with(int threads) {
  char options[32];
  shale_context *made = NULL;
  snprintf(options, sizeof options, "threads: %d", threads);
  CHECK_OK(shale_context_create(MPI_COMM_SELF, options, &made));
  return made;
}

static void start_watching(shale_context *context) {
  memset(&watch, 0, sizeof watch);
  watch.run = context->cpu.run;
  context->cpu.run = run_watched;
  context->cpu.team = (team){0};
}

static void check_even(double least_total) {
  double total = 0, most = 0;
  for (int t = 0; t < THREADS; t++) {
    total += watch.work[t];
    most = fmax(most, watch.work[t]);
  }
  CHECK(total >= least_total);
  CHECK_NEAR(most / total, 0, 0.03);
}

/* These have nothing to do with ranks or GPUs. */
static bool is_left_out(const shale_context *context) {
  return shale_context_ranks(context) > 1 || strcmp(test_device(), "cpu") != 0;
}

TEST(threads_share_a_small_gradient_of_many_samples) {
  enum { FEATURES = 9, UNITS = 64, SAMPLES = 100000 };
  if (is_left_out(context)) return;
  shale_context *node = context_with(THREADS);
  shale_model *model = model_from(node, NULL, FEATURES, LAYERS("type: dense, units: 64, bias: false"));
  shale_trainer *trainer = trainer_for(model, NULL);
  shale_matrix *x = normal_matrix(node, FEATURES, SAMPLES, 1), *g = normal_matrix(node, UNITS, SAMPLES, 2);
  CHECK_OK(shale_trainer_forward(trainer, NULL, &x, NULL, NULL));
  start_watching(node);
  CHECK_OK(shale_trainer_backward(trainer, &g));
  check_even((double)UNITS * FEATURES * SAMPLES / 16);
  shale_trainer_destroy(trainer);
  shale_model_destroy(model);
  DESTROY(x, g);
  shale_context_destroy(node);
}

TEST(threads_share_one_sample_in_a_wide_layer) {
  enum { WIDTH = 4096 };
  if (is_left_out(context)) return;
  shale_context *node = context_with(THREADS);
  shale_model *model = model_from(node, NULL, WIDTH, LAYERS("type: dense, units: 4096, activation: tanh"));
  shale_matrix *x = normal_matrix(node, WIDTH, 1, 1), *y = normal_matrix(node, WIDTH, 1, 2);
  CHECK_OK(shale_model_build(model));
  start_watching(node);
  CHECK_OK(shale_model_predict(model, NULL, &x, &y));
  check_even((double)WIDTH * WIDTH / 16);
  shale_model_destroy(model);
  DESTROY(x, y);
  shale_context_destroy(node);
}

static shale_model *trained_on(shale_context *context) {
  enum { FEATURES = 9, SAMPLES = 5003 };
  shale_model *model = model_from(context, NULL, FEATURES,
                                  LAYERS("type: dense, units: 40, activation: relu", "type: dropout, p: 0.1",
                                         "type: batch_norm", "type: layer_norm", "type: dense, units: 3"));
  shale_trainer *trainer = trainer_for(model, "loss: cross_entropy, clip_norm: 0.1");
  shale_matrix *x = normal_matrix(context, FEATURES, SAMPLES, 1), *y = label_matrix(context, 3, SAMPLES, 2);
  for (int step = 0; step < 2; step++) CHECK_OK(shale_trainer_step(trainer, NULL, &x, &y));
  shale_trainer_destroy(trainer);
  DESTROY(x, y);
  return model;
}

TEST(threads_change_no_bit_of_sums_in_pieces) {
  if (is_left_out(context)) return;
  shale_context *one = context_with(1), *many = context_with(7);
  shale_model *want = trained_on(one), *got = trained_on(many);
  check_same_weights(got, want, 0);
  shale_model_destroy(want);
  shale_model_destroy(got);
  shale_context_destroy(one);
  shale_context_destroy(many);
}

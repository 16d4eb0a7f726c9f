/* On an emulated node of eight GPUs: which one a context takes, how its messages go, and what happens when they fail.
 */
#include "support/test.h"

#include "caller.h"
#include "matrix/matrix.h"
#include "support/models.h"

#include <shale/shale.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static shale_context *context_on(const char *device) {
  char options[64];
  shale_context *made = NULL;
  snprintf(options, sizeof options, "threads: 1, device: %s", device);
  CHECK_OK(shale_context_create(MPI_COMM_WORLD, options, &made));
  return made;
}

static int gpu_of(shale_context *context) { return (int)strtol(shale_context_property(context, "gpu"), NULL, 10); }

static bool is_last(const shale_context *context) { return context->comm.rank == context->comm.ranks - 1; }

static void train_a_little(shale_context *context) {
  shale_model *model = model_from(context, NULL, 4, LAYERS("type: dense, units: 2"));
  shale_trainer *trainer = trainer_for(model, "loss: mse, batch: 8");
  shale_matrix *x = normal_matrix(context, 4, 40, 1), *y = normal_matrix(context, 2, 40, 2);
  CHECK_OK(shale_trainer_fit(trainer, &x, &y));
  CHECK(metric_of(trainer, "steps") == 5);
  shale_trainer_destroy(trainer);
  shale_model_destroy(model);
  DESTROY(x, y);
}

/* It comes first, while this thread has not chosen a GPU. */
TEST(a_rank_starts_no_gpu_but_its_own) {
  shale_context *own = context_on("cuda");
  train_a_little(own);
  CHECK(gpu_of(own) == context->comm.rank && strcmp(shale_context_property(context, "gpu"), "none") == 0);
  shale_context_destroy(own);
  caller_counts counts;
  CHECK(caller_count(&counts) && counts.started_gpus == UINT64_C(1) << context->comm.rank);
  CHECK(caller_current_gpu() == 0);
}

TEST(the_named_gpu_is_taken_and_the_callers_stays_current) {
  char name[32];
  const int wanted = 6 - context->comm.rank;
  snprintf(name, sizeof name, "cuda:%d", wanted);
  caller_choose_gpu(7);
  shale_context *own = context_on(name);
  CHECK(gpu_of(own) == wanted && caller_current_gpu() == 7);
  train_a_little(own);
  CHECK(caller_current_gpu() == 7);
  shale_context_destroy(own);
  CHECK(caller_current_gpu() == 7);

  caller_choose_gpu(wanted);
  CHECK_OK(shale_context_create(MPI_COMM_SELF, "device: cuda:current", &own));
  CHECK(gpu_of(own) == wanted);
  shale_context_destroy(own);
}

TEST(every_device_key_names_the_contexts_one_gpu) {
  const char *path = test_path("x.npy"), *other = is_last(context) ? "device: cuda:3" : "device: cuda";
  shale_matrix *x = NULL, *refused = NULL;
  shale_model *model = NULL;
  shale_graph *graph = NULL;
  CHECK_OK(shale_matrix_create(context, 3, 3, "device: cuda:5", &x));
  CHECK(gpu_of(context) == 5);
  CHECK_OK(shale_matrix_write(x, path, NULL));
  CHECK_REFUSED(shale_matrix_create(context, 3, 3, other, &refused), "already uses GPU 5");
  CHECK_REFUSED(shale_matrix_read(context, path, other, &refused), "already uses GPU 5");
  CHECK_REFUSED(shale_model_create(context, other, &model), "already uses GPU 5");
  CHECK_REFUSED(shale_graph_create(context, 4, 0, NULL, NULL, other, &graph), "already uses GPU 5");
  caller_choose_gpu(2);
  CHECK_REFUSED(shale_model_create(context, "device: cuda:current", &model), "device is GPU 2");
  caller_choose_gpu(5);
  CHECK_OK(shale_model_create(context, "device: cuda:current", &model));
  shale_model_destroy(model);
  shale_matrix_destroy(x);
}

TEST(a_gpu_that_is_not_there_is_refused) {
  static const char *const misspelt[] = {"device: 'cuda:'", "device: cuda:-1", "device: cuda:1x", "device: cpu:0",
                                         "device: cuda:99999999999"};
  shale_context *other = NULL;
  CHECK_REFUSED(shale_context_create(MPI_COMM_WORLD, is_last(context) ? "device: cuda:8" : "device: cuda", &other),
                "there is no GPU 8");
  for (int i = 0; i < COUNT(misspelt); i++)
    CHECK_REFUSED(shale_context_create(MPI_COMM_WORLD, misspelt[i], &other), "cuda:N|cuda:current");
}

TEST(wrapped_memory_must_lie_on_the_matrixs_device) {
  shale_context *own = context_on("cuda");
  float on_host[4], *on_own = NULL, *on_other = NULL;
  caller_choose_gpu(gpu_of(own));
  on_own = caller_allocate(8);
  caller_choose_gpu(7);
  on_other = caller_allocate(8);
  float *mixed = is_last(own) ? on_other + 4 : on_own;
  const int descriptor[] = {1, 0, 2, 2, 2, 2, 0, 0, 2};
  shale_matrix *x = NULL;
  CHECK_REFUSED(shale_matrix_wrap_columns(own, SHALE_F32, 2, 2, mixed, 2, "device: cuda", &x), "lies on GPU 7");
  CHECK_REFUSED(shale_matrix_wrap_scalapack(own, SHALE_F32, descriptor, on_other, "device: cuda", &x), "on GPU 7");
  CHECK_REFUSED(shale_matrix_wrap_rows(own, SHALE_F32, 2, 2, on_host, 2, "device: cuda", &x), "lies in host memory");
  CHECK_REFUSED(shale_matrix_wrap_rows(own, SHALE_F32, 2, 2, on_own, 2, NULL, &x), "expected host memory");
  CHECK_OK(shale_matrix_wrap_columns(own, SHALE_F32, 2, 2, on_own + 4, 2, "device: cuda", &x));
  CHECK_REFUSED(shale_matrix_rebind(x, 2, 2, mixed, 2), "lies on GPU 7");
  CHECK_REFUSED(shale_matrix_gather(x, 0, SHALE_F32, on_own, 2), "expected host memory");
  CHECK(shale_matrix_data(x) == on_own + 4 && caller_current_gpu() == 7);
  shale_matrix_destroy(x);
  shale_context_destroy(own);
  caller_release(on_own);
  caller_release(on_other);
}

static void keep_warning(void *kept, const char *text) { snprintf(kept, ERROR_CAPACITY, "%s", text); }

static void check_transport(const char *device, const char *transport, const char *obstacle) {
  char warning[ERROR_CAPACITY] = "";
  shale_context *own = context_on(device);
  shale_context_set_warning_handler(own, keep_warning, warning);
  const bool alone = own->comm.ranks == 1;
  CHECK(strcmp(shale_context_property(own, "transport"), alone ? "none" : transport) == 0);
  CHECK(obstacle && !alone ? strstr(warning, obstacle) != NULL : warning[0] == '\0');
  shale_context_destroy(own);
}

TEST(the_transport_is_reported_and_so_is_a_fall_back) {
  char library[4096];
  snprintf(library, sizeof library, "%s", getenv("SHALE_NCCL_LIBRARY"));
  check_transport("cuda", "nccl", NULL);
  check_transport("cuda:0", "staged", "some ranks share a GPU");
  if (is_last(context)) setenv("SHALE_NCCL_LIBRARY", test_path("missing.so"), 1);
  check_transport("cuda", "staged", "does not load");
  setenv("SHALE_NCCL_LIBRARY", library, 1);
  setenv("SHALE_GPU_TRANSPORT", "staged", 1);
  check_transport("cuda", "staged", NULL);
  setenv("SHALE_GPU_TRANSPORT", "", 1);

  shale_matrix *x = NULL;
  CHECK_OK(shale_matrix_create(context, 2, 2, "device: cuda:0", &x));
  if (context->comm.ranks > 1) CHECK_WARNED("through host memory");
  shale_matrix_destroy(x);
}

typedef enum {
  BY_FINISH,
  BY_DOWNLOAD,
  BY_EMPTY_DOWNLOAD,
  BY_LARGE_UPLOAD,
  BY_SMALL_UPLOADS,
  BY_RELEASE,
  WAYS_TO_WAIT
} way_to_wait;

static void wait_for(device *gpu, way_to_wait way, block data) {
  static char on_host[2 << 20];
  if (way == BY_FINISH) gpu->finish(gpu);
  if (way == BY_DOWNLOAD) gpu->download(gpu, on_host, block_data(data), 4);
  if (way == BY_EMPTY_DOWNLOAD) gpu->download(gpu, on_host, block_data(data), 0);
  if (way == BY_LARGE_UPLOAD) gpu->upload(gpu, block_data(data), on_host, sizeof on_host);
  for (int i = 0; way == BY_SMALL_UPLOADS && i < 6; i++) gpu->upload(gpu, block_data(data), on_host, 1 << 20);
  if (way == BY_RELEASE) gpu->release(gpu, gpu->allocate(gpu, 1));
}

/* The stand-in tells the last rank alone, or none; the emulator ends the test if any rank then blocks. */
static void check_failure(const char *fault, way_to_wait way, const char *words) {
  shale_context *own = context_on("cuda");
  device *gpu = own->gpu;
  pool pool = {0};
  block data = device_block(gpu, &pool, SHALE_F32, 1 << 19, 1);
  exchange sum = {.kind = EXCHANGE_ALLREDUCE, .outputs = 1, .out = &data, .over = OVER_ALL};
  CHECK_OK(exchange_prepare(&own->comm, gpu, &pool, &sum));
  setenv("SHALE_EMULATED_NCCL_FAULT", is_last(own) ? fault : "silent", 1);
  if (is_last(own) && strcmp(fault, "silent") == 0)
    gpu->run(gpu, &(kernel){.kind = (kernel_kind)99, WRITES(data)}, 0, 1);

  exchange_start(&own->comm, gpu, &sum, false);
  exchange_finish(&own->comm, gpu, &sum);
  wait_for(gpu, way, data);
  CHECK(shale_context_agree(own, SHALE_OK) == SHALE_ERROR_DEVICE && strstr(shale_error_message(), words));
  exchange_start(&own->comm, gpu, &sum, false);
  exchange_finish(&own->comm, gpu, &sum);
  CHECK(shale_context_agree(own, SHALE_OK) == SHALE_ERROR_DEVICE && strstr(shale_error_message(), words));
  unsetenv("SHALE_EMULATED_NCCL_FAULT");
  pool_release(&pool);
  shale_context_destroy(own);
}

TEST(one_ranks_failure_ends_every_ranks_wait_for_nccl) {
  if (context->comm.ranks == 1) return;
  char words[64];
  snprintf(words, sizeof words, "NCCL failed on rank %d: remote process", context->comm.ranks - 1);
  for (way_to_wait way = BY_FINISH; way < WAYS_TO_WAIT; way++) check_failure("later", way, words);
  check_failure("call", BY_FINISH, words);
  check_failure("silent", BY_FINISH, "the GPU failed on rank");
}

/* Copies to the GPU and back, and returns this rank's messages. Entry (i, j) is i + j. */
static int64_t cross_and_check(shale_context *context, int64_t rows, int64_t columns, const char *on_gpu) {
  shale_matrix *from = NULL, *remote = NULL, *inner = NULL, *back = NULL;
  CHECK_OK(shale_matrix_create(context, rows, columns, "dtype: float64", &from));
  CHECK_OK(shale_matrix_create(context, rows + 1, columns, on_gpu, &remote));
  CHECK_OK(shale_matrix_view(remote, 1, rows, 0, columns, &inner));
  CHECK_OK(shale_matrix_create_like(from, NULL, &back));
  double *entries = shale_matrix_data(from);
  const int64_t count = block_entries(from->local), first = shale_matrix_global_index(from, SHALE_COLUMNS, 0);
  for (int64_t j = 0; j < from->local.columns; j++)
    for (int64_t i = 0; i < rows; i++) entries[i + j * rows] = (double)(i + first + j);

  caller_counts before, after;
  caller_count(&before);
  int64_t messages = -context->comm.messages;
  CHECK_OK(shale_matrix_copy(from, inner));
  CHECK_OK(shale_matrix_copy(inner, back));
  messages += context->comm.messages;
  CHECK(caller_count(&after) && after.allocations == before.allocations);
  CHECK(count == 0 || memcmp(entries, shale_matrix_data(back), (size_t)count * sizeof *entries) == 0);
  DESTROY(inner, remote, from, back);
  return messages;
}

TEST(ranks_move_their_own_blocks_to_the_gpu_without_allocating) {
  const char *same_layout = "device: cuda, dtype: float64";
  const int64_t ranks = context->comm.ranks, piece = CROSSING_BYTES / sizeof(double);
  const int64_t for_one_entry = cross_and_check(context, 1, 1, same_layout);
  CHECK(cross_and_check(context, 1000, ranks * (piece / 1000 + 5), same_layout) == for_one_entry);
  CHECK(cross_and_check(context, piece + 5, 2, same_layout) == for_one_entry);
  cross_and_check(context, 70, 90, "device: cuda, layout: element");
}

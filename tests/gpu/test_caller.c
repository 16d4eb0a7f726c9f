/* The GPU beside a caller's own CUDA code: its operators, its stream and its memory, and what a step costs it. */
#include "support/test.h"

#include "caller.h"
#include "matrix/matrix.h"

#include <math.h>
#include <stdlib.h>

SHALE_UNARY(host_only, x + 1, none, g)

static void register_operators(shale_context *context) {
  for (int i = 0; i < 2; i++) CHECK_OK(shale_operator_register(context, caller_operator(i)));
}

TEST(a_callers_stream_memory_and_operators) {
  enum { ROWS = 5, STRIDE = 7, COLUMNS = 9, ENTRIES = STRIDE * COLUMNS };
  shale_context *own = NULL;
  shale_matrix *x = NULL;
  CHECK_OK(shale_context_create(MPI_COMM_WORLD, "device: cuda", &own));
  caller_choose_gpu((int)strtol(shale_context_property(own, "gpu"), NULL, 10));
  void *stream = caller_create_stream();
  float *memory = caller_allocate(ENTRIES), result[ENTRIES];
  CHECK(stream && memory);
  CHECK_OK(shale_context_set_stream(own, stream));
  register_operators(own);
  CHECK_OK(shale_matrix_wrap_columns(own, SHALE_F32, ROWS, COLUMNS, memory, STRIDE, "device: cuda", &x));
  CHECK(caller_count_up(memory, ENTRIES, stream));
  CHECK_OK(shale_matrix_apply("cube(a)", &x, 1, x));
  CHECK_OK(shale_matrix_apply("norm(a - 1, 3) / 2", &x, 1, x));
  CHECK(caller_fetch(result, memory, ENTRIES, stream));
  for (int i = 0; i < ENTRIES; i++) CHECK_NEAR(result[i], i % STRIDE < ROWS ? hypot(pow(i, 3) - 1, 3) / 2 : i, 1e-6);

  CHECK_OK(shale_operator_register(own, &host_only_operator));
  CHECK_REFUSED(shale_matrix_apply("host_only(a)", &x, 1, x), "compile its definition with nvcc");
  CHECK_OK(shale_context_synchronize(own));
  shale_matrix_destroy(x);
  shale_context_destroy(own);
  caller_release(memory);
  caller_destroy_stream(stream);
}

/* The blocks are too large for one panel of the workspace, whether their columns are long or many. */
TEST(gradients_of_a_callers_operators) {
  enum { ENTRIES = 600000 };
  register_operators(context);
  pool pool = {0};
  device *gpu = context->device;
  double *values = POOL_NEW(&pool, double, 2L * ENTRIES);
  block x = device_block(gpu, &pool, SHALE_F64, ENTRIES, 1), slope = device_block(gpu, &pool, SHALE_F64, ENTRIES, 1);
  const program *forward = NULL, *backward = NULL;
  CHECK_OK(program_compile(&pool, &context->registry, "norm(cube(a), 2 * a)", 1, &forward));
  CHECK_OK(program_differentiate(&pool, forward, 1, &backward));
  CHECK_OK(pool.status);
  for (int i = 0; i < ENTRIES; i++) values[i] = 1 + (double)i / ENTRIES;
  gpu->upload(gpu, block_data(x), values, sizeof(double) * ENTRIES);
  for (int64_t rows = 3; rows <= ENTRIES; rows *= ENTRIES / 3) {
    x = block_reshape(x, rows, ENTRIES / rows);
    slope = block_reshape(slope, rows, ENTRIES / rows);
    device_launch(gpu, &(kernel){KERNEL_MAP, READS(x), WRITES(slope), .map = {forward}});
    device_launch(gpu,
                  &(kernel){KERNEL_MAP, READS(x, slope, block_part(x, 0, 1, 0, 1)), WRITES(slope), .map = {backward}});
    gpu->download(gpu, values + ENTRIES, block_data(slope), sizeof(double) * ENTRIES);
    for (int i = 0; i < ENTRIES; i++) {
      double a = values[i], square = a * a;
      CHECK_NEAR(values[ENTRIES + i], (3 * square * square + 4) / sqrt(square * square + 4), 1e-13);
    }
  }
  pool_release(&pool);
}

/* Each run adds twice the uploaded number to the total. */
static void record_counting(plan *p, shale_context *context, arena *arena, block number, block total) {
  plan_begin(p, &context->comm, context->device, NULL, arena);
  p->fuse = false; /* or too few launches would be left to record */
  block spread = plan_buffer(p, SHALE_F64, 2, 1), sum = plan_buffer(p, SHALE_F64, 1, 1);
  PLAN_MAP(p, "a", READS(number), WRITES(spread));
  plan_kernel(p, (kernel){KERNEL_GEMM, READS(spread, spread), WRITES(sum), .gemm = {.transpose_a = true}});
  PLAN_MAP(p, "a / b", READS(sum, number), WRITES(sum));
  plan_copy(p, sum, total, true);
  CHECK_OK(plan_finish(p));
}

static void count_to(plan *p, block number, int last) {
  for (int i = 1; i <= last; i++) {
    p->device->upload(p->device, block_data(number), &(double){i}, sizeof(double));
    plan_run(p);
  }
}

TEST(a_repeated_plan_is_replayed_without_waiting_or_allocating) {
  device *gpu = context->device;
  pool pool = {0};
  plan counting = {0}, larger = {0};
  arena arena = {0};
  block number = device_block(gpu, &pool, SHALE_F64, 1, 1), total = device_block(gpu, &pool, SHALE_F64, 1, 1);
  CHECK_OK(pool.status);
  double got = 0;
  gpu->upload(gpu, block_data(total), &got, sizeof got);
  record_counting(&counting, context, &arena, number, total);
  count_to(&counting, number, 4);
  CHECK(counting.first->recording);

  caller_counts before, after;
  caller_count(&before);
  count_to(&counting, number, 100);
  if (caller_count(&after)) {
    CHECK(after.allocations == before.allocations && after.waits == before.waits);
    CHECK(after.launches == before.launches && after.replays == before.replays + 100);
  }

  plan_begin(&larger, &context->comm, gpu, NULL, &arena);
  plan_fill(&larger, plan_buffer(&larger, SHALE_F64, 1000, 1), 0);
  CHECK_OK(plan_finish(&larger)); /* moves the arena from under the recording */
  count_to(&counting, number, 5);
  gpu->download(gpu, &got, block_data(total), sizeof got);
  CHECK_NEAR(got, 4 * 5 + 100 * 101 + 5 * 6, 0);
  plan_release(&counting);
  plan_release(&larger);
  arena_release(&arena);
  pool_release(&pool);
}

TEST(uploads_go_round_the_ring) {
  enum { COUNT_EACH = 100000, UPLOADS = 20 };
  device *gpu = context->device;
  pool pool = {0};
  int32_t *values = POOL_NEW(&pool, int32_t, COUNT_EACH);
  block all = device_block(gpu, &pool, SHALE_I32, COUNT_EACH, UPLOADS);
  CHECK_OK(pool.status);
  for (int u = 0; u < UPLOADS; u++) {
    for (int i = 0; i < COUNT_EACH; i++) values[i] = u + i;
    gpu->upload(gpu, block_data(block_columns(all, u, 1)), values, sizeof(int32_t) * COUNT_EACH);
  }
  for (int u = 0; u < UPLOADS; u++) {
    gpu->download(gpu, values, block_data(block_columns(all, u, 1)), sizeof(int32_t) * COUNT_EACH);
    for (int i = 0; i < COUNT_EACH; i++) CHECK(values[i] == u + i);
  }
  pool_release(&pool);
}

/* TF32 keeps 10 bits after the point, so it would lose the 2^-16. */
TEST(products_are_in_true_float32) {
  shale_matrix *a = NULL, *b = NULL, *c = NULL;
  CHECK_OK(shale_matrix_create(context, 64, 64, "dtype: float32", &a));
  CHECK_OK(shale_matrix_create_like(a, NULL, &b));
  CHECK_OK(shale_matrix_create_like(a, NULL, &c));
  CHECK_OK(shale_matrix_fill(a, 1 + 0x1p-16));
  CHECK_OK(shale_matrix_fill(b, 1));
  CHECK_OK(shale_matrix_gemm(1, a, b, 0, c, NULL));
  double got = 0;
  CHECK_OK(shale_matrix_get(c, 63, 63, &got));
  CHECK_NEAR(got, 64 + 0x1p-10, 0);
  shale_matrix_destroy(a);
  shale_matrix_destroy(b);
  shale_matrix_destroy(c);
}

TEST(too_large_a_matrix_leaves_the_gpu_usable) {
  shale_matrix *m = NULL;
  CHECK(shale_matrix_create(context, 1 << 20, 1 << 20, NULL, &m) == SHALE_ERROR_MEMORY);
  CHECK_OK(shale_matrix_create(context, 4, 4, NULL, &m));
  CHECK_OK(shale_matrix_fill(m, 2));
  double sum = 0;
  CHECK_OK(shale_matrix_reduce(m, SHALE_SUM, &sum));
  CHECK_NEAR(sum, 32, 0);
  shale_matrix_destroy(m);
}

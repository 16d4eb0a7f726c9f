/* The planner: fusing and sharing memory must save what they should, and change no result. */
#include "matrix/context.h"
#include "support/test.h"

enum { SIDE = 100, ENTRIES = SIDE * SIDE, LIVE = 5 };

static int count_steps(const plan *plan) {
  int steps = 0;
  for (const step *s = plan->first; s; s = s->next) steps++;
  return steps;
}

TEST(a_chain_of_maps_is_one_step_in_one_buffer) {
  plan *plan = context_plan(context, context->device);
  block x = plan_buffer(plan, SHALE_F64, 64, SIDE);
  plan_fill(plan, x, 1);
  for (int i = 0; i < 10; i++) {
    block y = plan_buffer(plan, SHALE_F64, 64, SIDE);
    PLAN_MAP(plan, "2 * a", READS(x), WRITES(y));
    x = y;
  }
  plan_hold(plan, x);
  CHECK_OK(context_run(context, false));
  CHECK(count_steps(plan) == 2 && plan->bytes == sizeof(double[64][SIDE]));
  double last = 0;
  plan->device->download(plan->device, &last, block_data(plan_resolve(plan, block_part(x, 63, 1, SIDE - 1, 1))),
                         sizeof last);
  CHECK(last == 1024);
}

/* Of rows of a block, from the last but one backwards, each gets the next added to it. */
static void add_next_row(plan *plan, const void *argument, int64_t turn) {
  const block all = *(const block *)argument, row = block_part(all, all.rows - 2 - turn, 1, 0, all.columns);
  PLAN_MAP(plan, "a + b", READS(row, block_part(all, all.rows - 1 - turn, 1, 0, all.columns)), WRITES(row));
}

TEST(a_loop_is_one_step_whatever_its_turns) {
  plan *plan = context_plan(context, context->device);
  const block x = plan_buffer(plan, SHALE_F64, SIDE, 701);
  plan_fill(plan, x, 1);
  plan_loop(plan, SIDE - 1, add_next_row, &x);
  plan_hold(plan, x);
  CHECK_OK(context_run(context, false));
  CHECK(count_steps(plan) == 3);
  double last[SIDE];
  plan->device->download(plan->device, last, block_data(plan_resolve(plan, block_columns(x, 700, 1))), sizeof last);
  for (int i = 0; i < SIDE; i++) CHECK(last[i] == SIDE - i);
}

/* Random kernels on a few live buffers, with outputs that are new, overwritten or added to. */
static void run_random_plan(shale_context *context, uint64_t state, bool fuse, double *result) {
  plan *plan = context_plan(context, context->device);
  plan->fuse = fuse;
  block live[LIVE];
  for (int i = 0; i < LIVE; i++) {
    live[i] = plan_buffer(plan, SHALE_F64, SIDE, SIDE);
    plan_kernel(plan, (kernel){KERNEL_RANDOM, READS({0}, {0}, {0}, {0}), WRITES(live[i]),
                               .random = {RANDOM_UNIFORM, (uint64_t)i, -0.2, 0.2}});
  }
  for (int i = 0; i < 14; i++) {
    const block a = live[test_below(&state, LIVE)], b = live[test_below(&state, LIVE)];
    const block fresh = plan_buffer(plan, SHALE_F64, SIDE, SIDE);
    block *out = &live[test_below(&state, LIVE)];
    switch (test_below(&state, 6)) {
    case 0: plan_kernel(plan, (kernel){KERNEL_GEMM, READS(a, b), WRITES(*out = fresh)}); break;
    case 1: PLAN_MAP(plan, "sin(a - b)", READS(a, block_columns(b, 7, 1)), WRITES(*out = fresh)); break;
    case 2: PLAN_MAP(plan, "a * b", READS(a, b), WRITES(*out), .accumulate = 1); break;
    case 3: PLAN_MAP(plan, "a - b / 2", READS(a, b), WRITES(*out)); break;
    default: PLAN_MAP(plan, "tanh(a) + b", READS(a, b), WRITES(*out = fresh));
    }
  }
  PLAN_MAP(plan, "a + b + c", READS(live[0], live[1], live[2]), WRITES(live[0]));
  plan_hold(plan, live[0]);
  CHECK_OK(context_run(context, false));
  plan->device->download(plan->device, result, block_data(plan_resolve(plan, live[0])), sizeof(double[ENTRIES]));
}

TEST(fused_plans_equal_unfused_ones) {
  static double fused[ENTRIES], unfused[ENTRIES];
  for (uint64_t seed = 0; seed < 24 / (uint64_t)shale_context_ranks(context); seed++) {
    run_random_plan(context, seed + 100 * (uint64_t)shale_context_rank(context), true, fused);
    run_random_plan(context, seed + 100 * (uint64_t)shale_context_rank(context), false, unfused);
    for (int i = 0; i < ENTRIES; i++) CHECK(fused[i] == unfused[i]);
  }
}

/* Too many buffers to fit one by one. Each is filled with its own number, and adds that to a sum when it dies. */
TEST(buffers_of_a_very_deep_plan_are_shared_but_never_at_once) {
  enum { BUFFERS = 6000, ALIVE = 40 };
  plan *plan = context_plan(context, context->device);
  const block sum = plan_buffer(plan, SHALE_F64, 1, 1);
  block alive[ALIVE] = {0};
  uint64_t state = 5;
  double want = 0, got = 0, numbers[ALIVE] = {0};
  plan_fill(plan, sum, 0);
  for (int i = 1; i <= BUFFERS; i++) {
    const int64_t place = test_below(&state, ALIVE);
    if (alive[place].buffer) plan_reduce(plan, REDUCE_SUM, false, alive[place], sum, true);
    want += numbers[place] * (double)alive[place].rows;
    alive[place] = plan_buffer(plan, SHALE_F64, 1 + test_below(&state, i % 10 ? 30 : 300), 1);
    plan_fill(plan, alive[place], numbers[place] = i);
  }
  plan_hold(plan, sum);
  CHECK_OK(context_run(context, false));
  plan->device->download(plan->device, &got, block_data(plan_resolve(plan, sum)), sizeof got);
  CHECK(got == want && plan->bytes < sizeof(double[ALIVE][300]));
}

/* Constant and random fills, which do not depend on the layout. */
#include "matrix/matrix.h"

#include <float.h>
#include <math.h>

void plan_random_fill(plan *plan, const matrix *to, random_kind kind, uint64_t key, double first, double second) {
  if (block_entries(to->local) == 0) return;
  const comm *comm = &to->context->comm;
  random_work work = {kind,
                      key,
                      first,
                      second,
                      plan_global_indices(plan, comm, &to->layout.rows),
                      plan_global_indices(plan, comm, &to->layout.columns)};
  plan_kernel(plan, (kernel){KERNEL_RANDOM, WRITES(to->local), .random = work});
}

/* A copy that reads one number over and over serves every dtype. */
shale_status shale_matrix_fill(shale_matrix *matrix, double value) {
  ENTER(matrix);
  TRY(comm_check(&matrix->context->comm, "fill %s with %a", matrix_phrase(matrix).text, value));
  plan *plan = context_plan(matrix->context, matrix->device);
  block to = matrix->local, from = plan_buffer(plan, SHALE_F64, 1, 1);
  const selector repeat = {.period = 1};
  if (block_is_contiguous(to)) to = block_reshape(to, block_entries(to), 1);
  plan_fill(plan, from, value);
  plan_kernel(plan, (kernel){KERNEL_COPY, READS(from), WRITES(to), .copy = {to.rows, to.columns, repeat, repeat}});
  return context_run(matrix->context, true);
}

static shale_status fill_random(matrix *m, random_kind kind, double first, double second, int64_t seed) {
  TRY(comm_check(&m->context->comm, "fill %s with draws %d from %a, %a, seed %lld", matrix_phrase(m).text, (int)kind,
                 first, second, (long long)seed));
  TRY(matrix_require_real(m, "draw"));
  double largest = m->local.dtype == SHALE_F32 ? FLT_MAX : DBL_MAX / 2;
  bool finite = islessequal(fabs(first), largest) && islessequal(fabs(second), largest);
  if (kind == RANDOM_UNIFORM && (!finite || second < first))
    return REFUSE("cannot draw from [%g, %g); expected finite bounds, the lower first", first, second);
  if (kind == RANDOM_NORMAL && (!finite || second < 0))
    return REFUSE("cannot draw with mean %g and deviation %g; expected both finite, and no negative deviation", first,
                  second);
  uint64_t key = philox_key((uint64_t)seed, PURPOSE_FILL, kind);
  plan_random_fill(context_plan(m->context, m->device), m, kind, key, first, second);
  return context_run(m->context, true);
}

shale_status shale_matrix_fill_uniform(shale_matrix *matrix, double low, double high, int64_t seed) {
  ENTER(matrix);
  return fill_random(matrix, RANDOM_UNIFORM, low, high, seed);
}

shale_status shale_matrix_fill_normal(shale_matrix *matrix, double mean, double deviation, int64_t seed) {
  ENTER(matrix);
  return fill_random(matrix, RANDOM_NORMAL, mean, deviation, seed);
}

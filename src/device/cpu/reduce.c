/* The REDUCE kernel. Threads take whole lines, or whole pieces of them, so no result depends on their number. */
#include "device/cpu/reduce.h"

#include "device/cpu/copy.h"

CPU_VARIANTS(reduce_loop, cpu_reduce_real);

enum { COLUMN_BATCH = 64 };

static inline int64_t integer_at(shale_dtype dtype, const reduce_lines *l, int operand, int64_t line, int64_t k) {
  int64_t at = line * l->line_steps[operand] + k * l->term_steps[operand];
  return dtype == SHALE_I32 ? ((const int32_t *)l->data[operand])[at] : ((const int64_t *)l->data[operand])[at];
}

static inline double real_at(shale_dtype dtype, const reduce_lines *l, int64_t line, int64_t k) {
  int64_t at = line * l->line_steps[0] + k * l->term_steps[0];
  return dtype == SHALE_F32 ? ((const float *)l->data[0])[at] : ((const double *)l->data[0])[at];
}

static void argmax_of_reals(shale_dtype dtype, const reduce_lines *l, int64_t *positions) {
  double best[LINE_BATCH];
  for (int64_t i = 0; i < l->count; i++) {
    best[i] = -INFINITY;
    positions[i] = 0;
  }
  for (int64_t k = 0; k < l->length; k++)
    for (int64_t i = 0; i < l->count; i++) {
      double x = real_at(dtype, l, i, k);
      bool wins = !(x <= best[i]) & !isnan(best[i]);
      positions[i] = wins ? k : positions[i];
      best[i] = wins ? x : best[i];
    }
}

/* MAX, MIN and ARGMAX, exactly. */
static int64_t extreme_of_integers(reduction operation, shale_dtype dtype, const reduce_lines *l, int64_t line) {
  int64_t best = operation == REDUCE_MIN ? INT64_MAX : INT64_MIN, position = 0;
  for (int64_t k = 0; k < l->length; k++) {
    int64_t x = integer_at(dtype, l, 0, line, k);
    if (operation == REDUCE_MIN ? x >= best : x <= best) continue;
    best = x;
    position = k;
  }
  return operation == REDUCE_ARGMAX ? position : best;
}

static double total_of_integers(reduction operation, shale_dtype dtype, const reduce_lines *l, int64_t line) {
  double total = 0;
  for (int64_t k = 0; k < l->length; k++) {
    double x = (double)integer_at(dtype, l, 0, line, k);
    if (operation == REDUCE_DOT || operation == REDUCE_SUM_SQUARES) x *= (double)integer_at(dtype, l, 1, line, k);
    if (operation == REDUCE_SUM_ABS || operation == REDUCE_MAX_ABS) x = fabs(x);
    total = operation == REDUCE_MAX_ABS ? MAX(total, x) : total + x;
  }
  return total;
}

typedef union {
  double reals[LINE_BATCH];
  int64_t integers[LINE_BATCH];
} batch_results;

/* Returns the type of the results. */
static shale_dtype reduce_batch(const device *device, reduce_work work, shale_dtype dtype, const reduce_lines *l,
                                batch_results *results) {
  reduction operation = work.operation;
  bool exact = operation == REDUCE_ARGMAX || operation == REDUCE_MAX || operation == REDUCE_MIN;
  if (dtype_is_real(dtype) && operation != REDUCE_ARGMAX) {
    cpu_reduce_real[device->isa][dtype](work, l, results->reals);
    return SHALE_F64;
  }
  if (dtype_is_real(dtype))
    argmax_of_reals(dtype, l, results->integers);
  else if (exact)
    for (int64_t i = 0; i < l->count; i++) results->integers[i] = extreme_of_integers(operation, dtype, l, i);
  else
    for (int64_t i = 0; i < l->count; i++) results->reals[i] = total_of_integers(operation, dtype, l, i);
  return exact ? SHALE_I64 : SHALE_F64;
}

/* Some lines of a block, and a run of the terms in each. */
static block lines_of(block b, bool each_row, int64_t first_line, int64_t lines, int64_t first_term, int64_t terms) {
  return each_row ? block_part(b, first_line, lines, first_term, terms)
                  : block_part(b, first_term, terms, first_line, lines);
}

void cpu_reduce(const device *device, const kernel *kernel, int thread, int threads) {
  const bool each_row = kernel->reduce.each_row;
  const block in[2] = {kernel->in[0], kernel->in[kernel->reduce.operation == REDUCE_DOT]}, out = kernel->out[0];
  const int pieces = MAX(kernel->reduce.pieces, 1);
  const int64_t count = each_row ? in[0].rows : in[0].columns, length = each_row ? in[0].columns : in[0].rows;
  const int64_t batch = each_row ? LINE_BATCH : COLUMN_BATCH, origin = 0;

  /* The results are numbered piece by piece. */
  const int64_t end = share_start(count * pieces, thread + 1, threads);
  for (int64_t result = share_start(count * pieces, thread, threads); result < end;) {
    const int piece = (int)(result / count);
    const int64_t first_line = result % count, first_term = share_start(length, piece, pieces);
    reduce_lines lines = {.count = MIN(MIN(batch, end - result), count - first_line),
                          .length = share_start(length, piece + 1, pieces) - first_term};
    for (int k = 0; k < 2; k++) {
      lines.data[k] = block_data(lines_of(in[k], each_row, first_line, lines.count, first_term, lines.length));
      lines.line_steps[k] = each_row ? 1 : in[k].stride;
      lines.term_steps[k] = each_row ? in[k].stride : 1;
    }
    batch_results results;
    const shale_dtype dtype = reduce_batch(device, kernel->reduce, in[0].dtype, &lines, &results);
    const block to = lines_of(out, each_row, first_line, lines.count, piece, 1);
    copy_run run = {0, 0, 1, each_row ? 1 : out.stride, lines.count};
    copy_loop_for(dtype, out.dtype,
                  (kernel->accumulate & 1) != 0)(&(copy_sheet){&results, block_data(to), &run, &origin, &origin, 1, 1});
    result += lines.count;
  }
}

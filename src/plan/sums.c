/* Sums over columns, in pieces and in tallies. */
#include "plan/sums.h"

enum { SHORTEST_PIECE = 512, MOST_PIECES = 256, PIECES_BYTES = 1 << 20 };

int plan_count_pieces(const plan *plan, int64_t columns, int64_t result_bytes) {
  if (!plan->device->host || result_bytes == 0) return 1;
  return (int)MAX(MIN(MIN(columns / SHORTEST_PIECE, PIECES_BYTES / result_bytes), MOST_PIECES), 1);
}

void plan_add_pieces(plan *plan, block pieces, block to, bool accumulate) {
  const int64_t entries = block_entries(to);
  block columns = block_reshape(pieces, entries, block_entries(pieces) / entries);
  if (dtype_is_real(to.dtype)) {
    plan_reduce(plan, REDUCE_SUM, true, columns, block_reshape(to, entries, 1), accumulate);
    return;
  }
  /* A reduction would round integers to double. */
  for (int64_t half = columns.columns / 2; half > 0; half = columns.columns / 2) {
    columns.columns -= half;
    plan_copy(plan, block_columns(columns, columns.columns, half), block_columns(columns, 0, half), true);
  }
  plan_copy(plan, block_reshape(columns, to.rows, to.columns), to, accumulate);
}

static void reduce_rows(plan *plan, reduction operation, block terms, block factors, block to, bool accumulate) {
  const int pieces = plan_count_pieces(plan, terms.columns, terms.rows * (int64_t)sizeof(double));
  const block written = pieces > 1 ? plan_buffer(plan, SHALE_F64, terms.rows, pieces) : to;
  /* A single row is summed faster as a column: by vectors, or by a warp. */
  const bool as_column = terms.rows == 1 && block_is_contiguous(terms) && block_is_contiguous(factors);
  block in[] = {terms, factors};
  for (int i = 0; as_column && i < COUNT(in); i++) in[i] = block_reshape(in[i], terms.columns, 1);
  plan_kernel(plan, (kernel){.kind = KERNEL_REDUCE,
                             .inputs = operation == REDUCE_DOT ? 2 : 1,
                             .in = in,
                             WRITES(as_column ? block_reshape(written, pieces, 1) : written),
                             .accumulate = pieces == 1 && accumulate,
                             .reduce = {.operation = operation, .each_row = !as_column, .pieces = pieces}});
  if (pieces == 1) return;
  plan_reduce(plan, operation == REDUCE_MAX_ABS ? operation : REDUCE_SUM, true, written, to, accumulate);
}

void plan_reduce_rows(plan *plan, reduction operation, block terms, block to, bool accumulate) {
  reduce_rows(plan, operation, terms, terms, to, accumulate);
}

void plan_dot_rows(plan *plan, block a, block b, block to, bool accumulate) {
  reduce_rows(plan, REDUCE_DOT, a, b, to, accumulate);
}

block tally_describe(const device *device, shale_dtype terms, int64_t rows) {
  return device->host ? block_of(NULL, SHALE_I64, rows, tally_columns(terms), rows)
                      : block_of(NULL, SHALE_F64, rows, 1, rows);
}

static block zeros(plan *plan, shale_dtype dtype, int64_t rows, int64_t columns) {
  const block made = plan_buffer(plan, dtype, rows, columns);
  plan_fill(plan, block_reshape(made, block_entries(made), 1), 0);
  return made;
}

block plan_tally(plan *plan, shale_dtype terms, int64_t rows) {
  const block tally = tally_describe(plan->device, terms, rows);
  return zeros(plan, tally.dtype, rows, tally.columns);
}

void plan_tally_add(plan *plan, reduction operation, block terms, block tally) {
  if (!plan->device->host && terms.columns == 1 && operation == REDUCE_SUM) {
    plan_copy(plan, terms, tally, true);
    return;
  }
  if (!plan->device->host) {
    plan_reduce_rows(plan, operation, terms, tally, true);
    return;
  }
  const int pieces = plan_count_pieces(plan, terms.columns, block_entries(tally) * (int64_t)sizeof(int64_t));
  const block written = pieces > 1 ? zeros(plan, SHALE_I64, tally.rows, tally.columns * pieces) : tally;
  plan_kernel(plan, (kernel){.kind = KERNEL_EXACT,
                             READS(terms),
                             WRITES(written),
                             .exact = {.operation = operation == REDUCE_SUM ? EXACT_ADD : EXACT_ADD_SQUARES,
                                       .pieces = pieces}});
  if (pieces > 1) plan_add_pieces(plan, written, tally, true);
}

void plan_tally_read(plan *plan, block tally, block to, bool accumulate) {
  if (!plan->device->host)
    plan_copy(plan, tally, to, accumulate);
  else
    plan_kernel(plan, (kernel){.kind = KERNEL_EXACT,
                               READS(tally),
                               WRITES(to),
                               .accumulate = accumulate,
                               .exact = {.operation = EXACT_READ}});
}

/* Records sums over columns: in pieces, so that many threads have work, and in tallies, which no order can change. */
#ifndef PLAN_SUMS_H
#define PLAN_SUMS_H

#include "plan/plan.h"

/* How many pieces a sum over these columns is cut into. It follows from the extents alone, so no bit depends on the
 * threads. A GPU's kernels cut their work up themselves. */
int plan_count_pieces(const plan *plan, int64_t columns, int64_t result_bytes);

/* `pieces` has contiguous results one after another, which are added up, and may be overwritten. */
void plan_add_pieces(plan *plan, block pieces, block to, bool accumulate);

/* Each row's REDUCE_SUM, REDUCE_SUM_SQUARES or REDUCE_MAX_ABS, to a column. */
void plan_reduce_rows(plan *plan, reduction operation, block terms, block to, bool accumulate);
void plan_dot_rows(plan *plan, block a, block b, block to, bool accumulate);

/* A tally (see device/kernel.h) with no memory yet. On a GPU it is a float64 column, which rounds as any sum does. */
block tally_describe(const device *device, shale_dtype terms, int64_t rows);

static inline block tally_rows(block tally, int64_t first, int64_t count) {
  return block_part(tally, first, count, 0, tally.columns);
}

/* A tally of zeros, in a buffer. */
block plan_tally(plan *plan, shale_dtype terms, int64_t rows);

/* Adds each row's REDUCE_SUM or REDUCE_SUM_SQUARES. plan_allreduce sums tallies over ranks. */
void plan_tally_add(plan *plan, reduction operation, block terms, block tally);

/* To a real column. */
void plan_tally_read(plan *plan, block tally, block to, bool accumulate);

#endif

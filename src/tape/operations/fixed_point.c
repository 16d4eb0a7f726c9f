/* Entry (i, j) is counted in whole parts of the largest term that it could have: the largest magnitude in row i of a,
 * times that in row j of b, over all ranks. A maximum is exact, and so is a sum of whole numbers. */
#include "tape/operations/fixed_point.h"

#include "graph/steps.h"
#include "plan/sums.h"

#include <math.h>

/* The rows of a whose terms with a sparse b are written out at a time. */
enum { BAND = 16 };

/* The whole numbers of one product. `largest` has a's rows and then b's. */
typedef struct {
  block largest, sums;
  double unit;
} fixed_sums;

static block rows_of(block column, int64_t first, int64_t count) { return block_part(column, first, count, 0, 1); }

/* The largest power of two of which this many stay within a limit. */
static double unit_within(double limit, double terms) { return ldexp(1, ilogb(limit / terms)); }

/* Past what int64 could hold of the largest unit, the unit shrinks. */
double fixed_point_unit(shale_dtype dtype, double terms) {
  return fmin(fixed_unit_limit(dtype), unit_within(0x1p62, terms));
}

static fixed_sums multiply_dense(plan *plan, block a, block b, double terms) {
  fixed_sums f = {.largest = plan_buffer(plan, a.dtype, a.rows + b.rows, 1), .unit = fixed_point_unit(a.dtype, terms)};
  plan_reduce_rows(plan, REDUCE_MAX_ABS, a, rows_of(f.largest, 0, a.rows), false);
  plan_reduce_rows(plan, REDUCE_MAX_ABS, b, rows_of(f.largest, a.rows, b.rows), false);
  plan_allreduce(plan, OVER_ALL, REDUCE_MAX, f.largest);

  const shale_dtype dtype = terms * (f.unit + 1) <= INT32_MAX ? SHALE_I32 : SHALE_I64;
  const int pieces = plan_count_pieces(plan, a.columns, a.rows * b.rows * (int64_t)dtype_size(dtype));
  f.sums = plan_buffer(plan, dtype, a.rows, b.rows);
  const block written = pieces > 1 ? plan_buffer(plan, dtype, a.rows, b.rows * pieces) : f.sums;
  plan_kernel(plan, (kernel){.kind = KERNEL_GEMM,
                             READS(a, b, f.largest),
                             WRITES(written),
                             .gemm = {.transpose_b = true, .unit = f.unit, .pieces = pieces}});
  if (pieces > 1) plan_add_pieces(plan, written, f.sums, false);
  return f;
}

/* A node that gets no gradient may hold fill values, which must not set the scale of the others' terms. */
static block without_idle_nodes(plan *plan, block a, block entries, lists to_nodes) {
  const block of_nodes = plan_buffer(plan, a.dtype, 1, a.columns),
              kept = plan_buffer(plan, a.dtype, 1, entries.columns);
  plan_reduce(plan, REDUCE_MAX_ABS, false, a, of_nodes, false);
  plan_segment(plan, to_nodes, (segment){.operation = SEGMENT_SUM, .source = of_nodes, .output = kept});
  PLAN_MAP(plan, "a * (b != 0)", READS(entries, kept), WRITES(kept));
  return kept;
}

/* In float64, which holds the whole sums as they are. `entries` are b's, as one row. */
static fixed_sums multiply_sparse(plan *plan, block a, block entries, const sparse_features *b, double terms) {
  const int64_t count = entries.columns;
  const lists of_features = {
      .starts = b->by_feature.starts, .indices = b->by_feature.positions, .count = b->width, .entries = count};
  const lists to_features = {.indices = b->by_node.indices, .count = count, .entries = count};
  const lists to_nodes = {.indices = b->nodes, .count = count, .entries = count};
  const fixed_sums f = {.largest = plan_buffer(plan, SHALE_F64, a.rows + b->width, 1),
                        .sums = plan_buffer(plan, SHALE_I64, a.rows, b->width),
                        .unit = unit_within(0x1p52, terms)};
  const block of_a = rows_of(f.largest, 0, a.rows),
              of_b = block_reshape(rows_of(f.largest, a.rows, b->width), 1, b->width);
  const block factors = plan_buffer(plan, SHALE_F64, 1, count);
  plan_reduce_rows(plan, REDUCE_MAX_ABS, a, of_a, false);
  entries = without_idle_nodes(plan, a, entries, to_nodes);
  PLAN_MAP(plan, "abs(a)", READS(entries), WRITES(factors));
  plan_segment(plan, of_features, (segment){.operation = SEGMENT_MAX, .source = factors, .output = of_b});
  plan_allreduce(plan, OVER_ALL, REDUCE_MAX, f.largest);

  const block fractions = plan_buffer(plan, SHALE_F64, a.rows, a.columns);
  PLAN_MAP(plan, "safe_div(a, b)", READS(a, of_a), WRITES(fractions));
  plan_segment(plan, to_features, (segment){.operation = SEGMENT_SUM, .source = of_b, .output = factors});
  PLAN_MAP(plan, "safe_div(a, b) * $0", READS(entries, factors), WRITES(factors), .map.scalars = {f.unit});
  for (int64_t first = 0; first < a.rows; first += BAND) {
    const int64_t rows = MIN(BAND, a.rows - first);
    const block products = plan_buffer(plan, SHALE_F64, rows, count),
                sums = plan_buffer(plan, SHALE_F64, rows, b->width);
    plan_segment(plan, to_nodes,
                 (segment){.operation = SEGMENT_SUM,
                           .source = block_part(fractions, first, rows, 0, a.columns),
                           .weights = factors,
                           .output = products});
    PLAN_MAP(plan, "where(a == a, round(a), 0)", READS(products), WRITES(products));
    plan_segment(plan, of_features, (segment){.operation = SEGMENT_SUM, .source = products, .output = sums});
    plan_copy(plan, sums, block_part(f.sums, first, rows, 0, b->width), false);
  }
  return f;
}

void lower_fixed_point(plan *plan, const value *a, const value *b, bool precise, const value *result) {
  const shale_dtype dtype = precise || b->form.sparse ? SHALE_F64 : a->form.dtype;
  const block left = plan_in_dtype(plan, a->local, dtype), right = plan_in_dtype(plan, b->local, dtype),
              out = result->local;
  const double terms = (double)MAX(a->form.columns, 1);
  const fixed_sums f = b->form.sparse ? multiply_sparse(plan, left, right, b->form.sparse, terms)
                                      : multiply_dense(plan, left, right, terms);

  const rule *columns = &result->layout.columns;
  const bool sharded = columns->over != OVER_NONE;
  const int64_t first = sharded && out.columns > 0 ? rule_global(columns, plan->comm->rank, 0) : 0;
  const block own = block_columns(f.sums, first, out.columns);
  if (!sharded)
    plan_allreduce(plan, OVER_ALL, REDUCE_SUM, f.sums);
  else
    plan_exchange(plan, (exchange){.kind = EXCHANGE_REDUCE_SCATTER, READS(f.sums), WRITES(own), .over = OVER_ALL});

  const block reals = dtype == out.dtype ? out : plan_buffer(plan, dtype, out.rows, out.columns);
  plan_kernel(plan,
              (kernel){.kind = KERNEL_EXACT,
                       READS(own, rows_of(f.largest, 0, out.rows), rows_of(f.largest, out.rows + first, out.columns)),
                       WRITES(reals),
                       .accumulate = dtype == out.dtype && result->adds,
                       .exact = {.operation = EXACT_UNFIX, .unit = f.unit}});
  if (dtype != out.dtype) plan_copy(plan, reals, out, result->adds);
}

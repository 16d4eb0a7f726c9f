/* The gradient of a convolution's weights. Like the sums of sum.c, it is either partial, or exact and in fixed point.
 */
#include "plan/sums.h"
#include "tape/operations/conv.h"
#include "tape/operations/fixed_point.h"

/* The source without its halo serves only for its largest magnitudes, which must not depend on the boxes. */
enum { FACTORS, HALOED, SOURCE };

typedef struct {
  stencil how;
  sums_kind sums;
} sum_attributes;

/* The kernel's result has a row for each of the factors' channels, and a column for each of a group's others and each
 * tap. These are its axes. */
enum { WITHIN_ROWS, GROUP, TAP, WITHIN_COLUMNS, UNUSED };
typedef struct {
  int64_t counts[REGION_AXES];
  int64_t rows, columns;
} extents;

static extents extents_of(const conv_work *work, const value *factors, const value *source) {
  const int64_t rows = factors->form.channels, others = source->form.channels / work->groups, taps = conv_taps(work);
  return (extents){.counts = {[WITHIN_ROWS] = rows / work->groups,
                              [GROUP] = work->groups,
                              [TAP] = taps,
                              [WITHIN_COLUMNS] = others,
                              [UNUSED] = 1},
                   .rows = rows,
                   .columns = others * taps};
}

static cell_array as_summed(extents e, block sums) {
  return (cell_array){.memory = sums,
                      .steps = {[WITHIN_ROWS] = 1,
                                [GROUP] = e.counts[WITHIN_ROWS],
                                [TAP] = sums.stride,
                                [WITHIN_COLUMNS] = e.counts[TAP] * sums.stride}};
}

static cell_array as_turned(extents e, block weights) {
  return (cell_array){.memory = weights,
                      .steps = {[WITHIN_COLUMNS] = 1,
                                [GROUP] = e.counts[WITHIN_COLUMNS],
                                [TAP] = weights.stride,
                                [WITHIN_ROWS] = e.counts[TAP] * weights.stride}};
}

static void sum_in_pieces(plan *plan, conv_work work, block factors, block field, block largest, block sums,
                          bool adds) {
  work.pieces = plan_count_pieces(plan, factors.columns, block_entries(sums) * (int64_t)dtype_size(sums.dtype));
  const block written = work.pieces > 1 ? plan_buffer(plan, sums.dtype, sums.rows, sums.columns * work.pieces) : sums;
  plan_kernel(plan, (kernel){.kind = KERNEL_CONV_GRADIENT,
                             READS([CONV_FACTORS] = factors, [CONV_FIELD] = field, [CONV_LARGEST] = largest),
                             WRITES(written),
                             .accumulate = work.pieces == 1 && adds,
                             .conv = work});
  if (work.pieces > 1) plan_add_pieces(plan, written, sums, adds);
}

static void sum_exactly(plan *plan, const node *node, conv_work work, extents e, block result, bool adds) {
  value *const *in = node->inputs;
  const shale_dtype dtype = ((const sum_attributes *)node->attributes)->sums == SUMS_PRECISE ? SHALE_F64 : result.dtype;
  const block factors = plan_in_dtype(plan, in[FACTORS]->local, dtype), source = in[SOURCE]->local;
  const block largest = plan_buffer(plan, dtype, e.rows + source.rows, 1);
  const block of_factors = block_part(largest, 0, e.rows, 0, 1),
              of_source = block_part(largest, e.rows, source.rows, 0, 1);
  plan_reduce_rows(plan, REDUCE_MAX_ABS, factors, of_factors, false);
  plan_reduce_rows(plan, REDUCE_MAX_ABS, source, of_source, false);
  plan_allreduce(plan, OVER_ALL, REDUCE_MAX, largest);

  const block haloed = plan_in_dtype(plan, in[HALOED]->local, dtype);
  const block fractions = plan_buffer(plan, dtype, haloed.rows, haloed.columns);
  const block sums = plan_buffer(plan, SHALE_I64, e.rows, e.columns);
  PLAN_MAP(plan, "safe_div(a, b)", READS(haloed, of_source), WRITES(fractions));
  work.unit = fixed_point_unit(dtype, (double)MAX(in[FACTORS]->form.columns, 1));
  sum_in_pieces(plan, work, factors, fractions, of_factors, sums, false);
  plan_allreduce(plan, OVER_ALL, REDUCE_SUM, sums);

  const block reals = plan_in_dtype(plan, sums, dtype), scales = plan_buffer(plan, dtype, e.rows, e.columns);
  const cell_array by_channel = {.memory = of_source,
                                 .steps = {[GROUP] = e.counts[WITHIN_COLUMNS], [WITHIN_COLUMNS] = 1}};
  plan_region(plan, e.counts, by_channel, as_summed(e, scales), false);
  PLAN_MAP(plan, "a * $0 * (b * c)", READS(reals, of_factors, scales), WRITES(reals), .map.scalars = {1 / work.unit});
  plan_copy(plan, reals, result, adds);
}

static void lower(plan *plan, const node *node) {
  const sum_attributes *sum = node->attributes;
  const value *factors = node->inputs[FACTORS], *haloed = node->inputs[HALOED], *result = node->outputs[0];
  const conv_work work = conv_work_of(sum->how, haloed, factors);
  const extents e = extents_of(&work, factors, haloed);
  const block sums = work.transposed ? plan_buffer(plan, result->form.dtype, e.rows, e.columns) : result->local;
  const bool adds = result->adds && !work.transposed;

  if (sum->sums == SUMS_ORDINARY)
    sum_in_pieces(plan, work, factors->local, haloed->local, (block){0}, sums, adds);
  else
    sum_exactly(plan, node, work, e, sums, adds);
  if (work.transposed) plan_region(plan, e.counts, as_summed(e, sums), as_turned(e, result->local), result->adds);
}

static void place(tape *tape, node *node) {
  value *result = node->outputs[0];
  for (int i = 0; i < node->input_count; i++)
    node->inputs[i] = tape_move_to_usual(tape, node->inputs[i], LAYOUT_COLUMN);
  result->layout = tape_usual_layout(tape, result->form, LAYOUT_COLUMN);
  if (tape->sums == SUMS_ORDINARY) result->partial = tape_live_axes(tape, OVER_ALL);
}

static const operation sum_operation = {.name = "sum of taps",
                                        .attributes_size = sizeof(sum_attributes),
                                        .accumulates = true,
                                        .place = place,
                                        .lower = lower};

value *tape_sum_taps(tape *tape, stencil how, value *factors, conv_source source, form weights) {
  value *own = tape->sums == SUMS_ORDINARY ? NULL : source.own;
  return tape_apply(tape, &sum_operation, VALUES([FACTORS] = factors, [HALOED] = source.haloed, [SOURCE] = own),
                    weights, &(sum_attributes){.how = how, .sums = tape->sums});
}

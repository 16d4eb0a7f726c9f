/* The one sum over columns: of weights' and biases' gradients, of statistics, of losses and of scores.
 *
 * Each rank sums its own columns, so the result is partial. A long sum with a small result would keep few threads busy,
 * so it is cut into pieces that are summed apart and then added. The pieces follow from the extents alone, and so no
 * bit depends on the threads. */
#include "graph/steps.h"
#include "tape/operations.h"

enum { SHORTEST_PIECE = 512, MOST_PIECES = 256, PIECES_BYTES = 1 << 20 };

/* With a second input, the terms are the outer products of the two inputs' columns. */
enum { TERMS, FACTORS };

static void adjoint(tape *tape, const node *node) {
  value *x = node->inputs[TERMS], *factors = node->inputs[FACTORS], *gradient = node->outputs[0]->gradient;
  if (factors || *(const reduction *)node->attributes != REDUCE_SUM)
    plan_check(tape->plan, REFUSE("a sum of products or squares has no gradient"));
  else
    tape_add_gradient(tape, x, tape_repeat(tape, tape_cast(tape, gradient, x->form.dtype), x->form));
}

static void place(tape *tape, node *node) {
  const layout_kind kind = node->setting.layout;
  value **inputs = node->inputs, *result = node->outputs[0];
  for (int i = 0; i < node->input_count; i++) inputs[i] = tape_move_to_usual(tape, inputs[i], kind);
  if (!inputs[FACTORS] || kind == LAYOUT_COLUMN) {
    result->layout = tape_usual_layout(tape, result->form, kind);
    result->partial = tape_live_axes(tape, tape_usual_layout(tape, inputs[TERMS]->form, kind).columns.over);
    return;
  }
  /* A rank makes its own entries of a distributed weight's gradient, from all columns. The products that go with the
   * weight have gathered the same. */
  const rule all = rule_whole(inputs[TERMS]->form.columns);
  result->layout = matrix_weight_layout(&tape->context->comm, result->form.channels, result->form.columns, kind);
  inputs[TERMS] = tape_move(tape, inputs[TERMS], (distribution){result->layout.rows, all});
  inputs[FACTORS] = tape_move(tape, inputs[FACTORS], (distribution){result->layout.columns, all});
}

/* A GPU's kernels cut their work up themselves. */
static int count_pieces(const plan *plan, int64_t columns, int64_t result_bytes) {
  if (!plan->device->host || result_bytes == 0) return 1;
  return (int)MAX(MIN(MIN(columns / SHORTEST_PIECE, PIECES_BYTES / result_bytes), MOST_PIECES), 1);
}

/* `pieces` has the results of the pieces one after another. */
static void add_pieces(plan *plan, block pieces, const value *result) {
  const int64_t entries = block_entries(result->local);
  plan_reduce(plan, REDUCE_SUM, true, block_reshape(pieces, entries, block_entries(pieces) / entries),
              block_reshape(result->local, entries, 1), result->adds);
}

static void lower_products(plan *plan, block terms, block factors, const value *result) {
  const block sum = result->local;
  const int pieces = count_pieces(plan, terms.columns, block_entries(sum) * (int64_t)dtype_size(sum.dtype));
  const block written = pieces > 1 ? plan_buffer(plan, sum.dtype, sum.rows, sum.columns * pieces) : sum;
  plan_kernel(plan, (kernel){.kind = KERNEL_GEMM,
                             READS(terms, factors),
                             WRITES(written),
                             .accumulate = pieces == 1 && result->adds,
                             .gemm = {.transpose_b = true, .pieces = pieces}});
  if (pieces > 1) add_pieces(plan, written, result);
}

static void lower_plain(plan *plan, reduction operation, block terms, const value *result) {
  const int pieces = count_pieces(plan, terms.columns, terms.rows * (int64_t)sizeof(double));
  block written = pieces > 1 ? plan_buffer(plan, SHALE_F64, terms.rows, pieces) : result->local;
  /* A single row is summed faster as a column: by vectors, or by a warp. */
  const bool as_column = terms.rows == 1 && block_is_contiguous(terms);
  if (as_column) {
    terms = block_reshape(terms, terms.columns, 1);
    written = block_reshape(written, pieces, 1);
  }
  plan_kernel(plan, (kernel){.kind = KERNEL_REDUCE,
                             READS(terms),
                             WRITES(written),
                             .accumulate = pieces == 1 && result->adds,
                             .reduce = {.operation = operation, .each_row = !as_column, .pieces = pieces}});
  if (pieces > 1) add_pieces(plan, written, result);
}

static void lower(plan *plan, const node *node) {
  const value *terms = node->inputs[TERMS], *factors = node->inputs[FACTORS], *result = node->outputs[0];
  if (!factors)
    lower_plain(plan, *(const reduction *)node->attributes, terms->local, result);
  else if (!factors->form.sparse)
    lower_products(plan, terms->local, factors->local, result);
  else
    plan_segment(plan, factors->form.sparse->by_feature,
                 (segment){.operation = SEGMENT_SUM,
                           .source = terms->local,
                           .weights = factors->local,
                           .output = result->local,
                           .accumulate = result->adds});
}

static const operation sum_operation = {.name = "sum",
                                        .attributes_size = sizeof(reduction),
                                        .accumulates = true,
                                        .adjoint = adjoint,
                                        .place = place,
                                        .lower = lower};

value *tape_sum_columns(tape *tape, value *x, reduction operation, shale_dtype dtype) {
  const form result = {.channels = x->form.channels, .columns = 1, .dtype = dtype};
  value *sum = tape_apply(tape, &sum_operation, VALUES(x, NULL), result, &operation);
  return operation == REDUCE_SUM ? sum : tape_stop_gradient(sum);
}

value *tape_sum_products(tape *tape, value *a, value *b) {
  const form result = {.channels = a->form.channels, .columns = b->form.channels, .dtype = a->form.dtype};
  return tape_apply(tape, &sum_operation, VALUES(a, b), result, &(reduction){REDUCE_SUM});
}

/* The one sum over columns: of weights' and biases' gradients, of statistics, of losses and of scores.
 *
 * An ordinary sum leaves each rank with that of its own columns, so its result is partial. An exact one goes through
 * integers, which are summed over the ranks before they are rounded. On the CPU every sum is exact but the gradients',
 * and those are too if the tape asks for it. */
#include "graph/steps.h"
#include "plan/sums.h"
#include "tape/operations.h"
#include "tape/operations/fixed_point.h"

/* With a second input, the terms are the outer products of the two inputs' columns, or for REDUCE_DOT their entrywise
 * ones. */
enum { TERMS, FACTORS };

typedef struct {
  reduction operation;
  bool exact, precise;
} sum_attributes;

static void adjoint(tape *tape, const node *node) {
  value *x = node->inputs[TERMS], *factors = node->inputs[FACTORS], *gradient = node->outputs[0]->gradient;
  if (factors || ((const sum_attributes *)node->attributes)->operation != REDUCE_SUM)
    plan_check(tape->plan, REFUSE("a sum of products or squares has no gradient"));
  else
    tape_add_gradient(tape, x, tape_repeat(tape, tape_cast(tape, gradient, x->form.dtype), x->form));
}

/* A derivative is each column's own, so to it a batch's statistics are constants. */
static value *tangent(tape *tape, const node *node, value *const *tangents) { return NULL; }

static void place(tape *tape, node *node) {
  const comm *comm = &tape->context->comm;
  const layout_kind kind = node->setting.layout;
  value **inputs = node->inputs, *result = node->outputs[0];
  const int64_t rows = result->form.channels, columns = result->form.columns;
  for (int i = 0; i < node->input_count; i++) inputs[i] = tape_move_to_usual(tape, inputs[i], kind);
  result->layout = tape_usual_layout(tape, result->form, kind);

  const sum_attributes *sum = node->attributes;
  if (sum->exact) {
    if (gradient_is_sharded(comm, rows, columns)) result->layout = sharded_layout(comm, rows, columns);
  } else if (!inputs[FACTORS] || sum->operation == REDUCE_DOT || kind == LAYOUT_COLUMN) {
    result->partial = tape_live_axes(tape, tape_usual_layout(tape, inputs[TERMS]->form, kind).columns.over);
  } else {
    /* A rank makes its own entries of a distributed weight's gradient, from all columns. The products that go with the
     * weight have gathered the same. */
    const rule all = rule_whole(inputs[TERMS]->form.columns);
    result->layout = matrix_weight_layout(comm, rows, columns, kind);
    inputs[TERMS] = tape_move(tape, inputs[TERMS], (distribution){result->layout.rows, all});
    inputs[FACTORS] = tape_move(tape, inputs[FACTORS], (distribution){result->layout.columns, all});
  }
}

static void lower_products(plan *plan, block terms, block factors, const value *result) {
  const block sum = result->local;
  const int pieces = plan_count_pieces(plan, terms.columns, block_entries(sum) * (int64_t)dtype_size(sum.dtype));
  const block written = pieces > 1 ? plan_buffer(plan, sum.dtype, sum.rows, sum.columns * pieces) : sum;
  plan_kernel(plan, (kernel){.kind = KERNEL_GEMM,
                             READS(terms, factors),
                             WRITES(written),
                             .accumulate = pieces == 1 && result->adds,
                             .gemm = {.transpose_b = true, .pieces = pieces}});
  if (pieces > 1) plan_add_pieces(plan, written, sum, result->adds);
}

static void lower_exact(plan *plan, reduction operation, const value *terms, const value *result) {
  const block tally = plan_tally(plan, terms->form.dtype, terms->local.rows);
  plan_tally_add(plan, operation, terms->local, tally);
  plan_allreduce(plan, terms->layout.columns.over, REDUCE_SUM, tally);
  plan_tally_read(plan, tally, result->local, result->adds);
}

static void lower(plan *plan, const node *node) {
  const sum_attributes *sum = node->attributes;
  const value *terms = node->inputs[TERMS], *factors = node->inputs[FACTORS], *result = node->outputs[0];
  if (sum->exact && factors)
    lower_fixed_point(plan, terms, factors, sum->precise, result);
  else if (sum->exact)
    lower_exact(plan, sum->operation, terms, result);
  else if (!factors)
    plan_reduce_rows(plan, sum->operation, terms->local, result->local, result->adds);
  else if (sum->operation == REDUCE_DOT)
    plan_dot_rows(plan, terms->local, factors->local, result->local, result->adds);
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
                                        .attributes_size = sizeof(sum_attributes),
                                        .accumulates = true,
                                        .adjoint = adjoint,
                                        .tangent = tangent,
                                        .place = place,
                                        .lower = lower};

bool tape_sums_exactly(const tape *tape) {
  return tape->plan->device->host && (tape->sums != SUMS_ORDINARY || tape->setting.phase != PHASE_BACKWARD);
}

value *tape_sum_columns(tape *tape, value *x, reduction operation, shale_dtype dtype) {
  const form result = {.channels = x->form.channels, .columns = 1, .dtype = dtype};

  value *sum = tape_apply(tape, &sum_operation, VALUES(x, NULL), result,
                          &(sum_attributes){.operation = operation, .exact = tape_sums_exactly(tape)});
  return operation == REDUCE_SUM ? sum : tape_stop_gradient(sum);
}

value *tape_sum_dots(tape *tape, value *a, value *b, shale_dtype dtype) {
  if (tape_sums_exactly(tape))
    return tape_sum_columns(tape, tape_map(tape, "a * b", VALUES(a, b), NULL), REDUCE_SUM, dtype);
  const form result = {.channels = a->form.channels, .columns = 1, .dtype = dtype};
  return tape_apply(tape, &sum_operation, VALUES(a, b), result, &(sum_attributes){.operation = REDUCE_DOT});
}

/* A sample of weight 0 may hold fill values such as -9999, which must not set the scale of the others' terms. */
static value *without_idle_columns(tape *tape, value *a, value *b) {
  value *largest = tape_reduce_channels(tape, a, REDUCE_MAX_ABS, a->form.dtype);
  return tape_map(tape, "a * (b != 0)", VALUES(b, largest), NULL);
}

value *tape_sum_products(tape *tape, value *a, value *b) {
  if (tape->sums != SUMS_ORDINARY && tape->weighted && !b->form.sparse) b = without_idle_columns(tape, a, b);
  const form result = {.channels = a->form.channels, .columns = b->form.channels, .dtype = a->form.dtype};
  const sum_attributes sum = {
      .operation = REDUCE_SUM, .exact = tape->sums != SUMS_ORDINARY, .precise = tape->sums == SUMS_PRECISE};
  return tape_apply(tape, &sum_operation, VALUES(a, b), result, &sum);
}

static void lower_tally(plan *plan, const node *node) {
  plan_tally_add(plan, REDUCE_SUM, node->inputs[0]->local, *(const block *)node->attributes);
}

static const operation tally_operation = {
    .name = "tally", .attributes_size = sizeof(block), .has_effect = true, .lower = lower_tally};

void tape_tally(tape *tape, block tally, value *x) { tape_add_node(tape, &tally_operation, &x, 1, NULL, 0, &tally); }

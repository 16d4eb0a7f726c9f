/* Reductions over the channels of each column. */
#include "tape/operations.h"

static bool is_sum(const node *node) {
  const reduction operation = *(const reduction *)node->attributes;
  return operation == REDUCE_SUM || operation == REDUCE_SUM_SQUARES || operation == REDUCE_SUM_ABS;
}

static void adjoint(tape *tape, const node *node) {
  value *x = node->inputs[0];
  tape_add_gradient(tape, x, tape_repeat(tape, tape_cast(tape, node->outputs[0]->gradient, x->form.dtype), x->form));
}

/* The others have no gradient either: a softmax does not depend on its maximum, and a norm sees to its own squares. */
static value *tangent(tape *tape, const node *node, value *const *tangents) {
  return *(const reduction *)node->attributes == REDUCE_SUM ? tangent_of_linear(tape, node, tangents) : NULL;
}

static void place(tape *tape, node *node) {
  value *x = node->inputs[0] = tape_move_to_usual(tape, node->inputs[0], node->setting.layout);
  node->outputs[0]->layout = tape_usual_layout(tape, node->outputs[0]->form, node->setting.layout);
  if (is_sum(node)) node->outputs[0]->partial = tape_live_axes(tape, x->layout.rows.over);
}

static void lower(plan *plan, const node *node) {
  const reduction operation = *(const reduction *)node->attributes;
  const value *x = node->inputs[0], *result = node->outputs[0];
  plan_reduce(plan, operation, false, x->local, result->local, result->adds);
  if (!is_sum(node)) plan_allreduce(plan, x->layout.rows.over, operation, result->local);
}

static const operation reduce_operation = {.name = "reduce",
                                           .attributes_size = sizeof(reduction),
                                           .may_be_constant = true,
                                           .accumulates = true, /* only a sum is ever a gradient's term */
                                           .adjoint = adjoint,
                                           .tangent = tangent,
                                           .place = place,
                                           .lower = lower};

value *tape_reduce_channels(tape *tape, value *x, reduction operation, shale_dtype dtype) {
  form row = form_with_channels(x->form, 1);
  row.dtype = dtype;
  value *result = tape_apply(tape, &reduce_operation, &x, 1, row, &operation);
  return operation == REDUCE_SUM ? result : tape_stop_gradient(result);
}

value *tape_sum_channels(tape *tape, value *x) { return tape_reduce_channels(tape, x, REDUCE_SUM, x->form.dtype); }

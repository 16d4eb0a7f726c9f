/* The product with a weight matrix, or with its transpose. */
#include "graph/steps.h"
#include "tape/operations.h"

enum { WEIGHTS, INPUT, BIAS };

static const operation product_operation;

static value *product(tape *tape, value *weights, bool transposed, value *x, value *bias) {
  const form result = form_with_channels(x->form, transposed ? weights->form.columns : weights->form.channels);
  return tape_apply(tape, &product_operation, VALUES(weights, x, bias), result, &transposed);
}

value *tape_linear(tape *tape, value *weights, value *x, value *bias) { return product(tape, weights, false, x, bias); }

/* The input's gradient comes last, so that its activation's can follow as an epilogue. */
static void adjoint(tape *tape, const node *node) {
  const bool transposed = *(const bool *)node->attributes;
  value *weights = node->inputs[WEIGHTS], *x = node->inputs[INPUT], *bias = node->inputs[BIAS];
  value *gradient = node->outputs[0]->gradient;
  if (wants_gradient(bias))
    tape_add_gradient(tape, bias, tape_sum_columns(tape, gradient, REDUCE_SUM, gradient->form.dtype));
  if (wants_gradient(weights))
    tape_add_gradient(tape, weights,
                      transposed ? tape_sum_products(tape, x, gradient) : tape_sum_products(tape, gradient, x));
  if (wants_gradient(x)) tape_add_gradient(tape, x, product(tape, weights, !transposed, gradient, NULL));
}

static value *tangent(tape *tape, const node *node, value *const *tangents) {
  return product(tape, node->inputs[WEIGHTS], *(const bool *)node->attributes, tangents[INPUT], NULL);
}

/* Distributed weights stay in place. Each rank gets the channels that its weights multiply, of all columns, and makes
 * a term of the product. */
static void place(tape *tape, node *node) {
  const layout_kind kind = node->setting.layout;
  const bool transposed = *(const bool *)node->attributes;
  value **inputs = node->inputs, *result = node->outputs[0];
  const form weights = inputs[WEIGHTS]->form;
  const distribution held = matrix_weight_layout(&tape->context->comm, weights.channels, weights.columns, kind);
  const rule summed = transposed ? held.rows : held.columns, kept = transposed ? held.columns : held.rows;
  const rule columns = kind == LAYOUT_COLUMN ? result->form.domain->columns : rule_whole(result->form.columns);

  inputs[WEIGHTS] = tape_move(tape, inputs[WEIGHTS], held);
  inputs[INPUT] = tape_move(tape, tape_move_to_usual(tape, inputs[INPUT], kind), (distribution){summed, columns});
  inputs[BIAS] = tape_move(tape, inputs[BIAS], (distribution){kept, rule_whole(1)});
  result->layout = (distribution){kept, columns};
  result->partial = tape_live_axes(tape, summed.over);
}

static void lower(plan *plan, const node *node) {
  const value *x = node->inputs[INPUT], *result = node->outputs[0];
  const bool has_bias = node->inputs[BIAS] && (!result->partial || comm_part(plan->comm, result->partial) == 0);
  block in[] = {[WEIGHTS] = node->inputs[WEIGHTS]->local, [INPUT] = x->local, [BIAS] = local_of(node->inputs[BIAS])};
  if (x->form.sparse) {
    /* A column's result is a weighted sum of those columns of the weights that its entries name. */
    plan_segment(plan, x->form.sparse->by_node,
                 (segment){.operation = SEGMENT_SUM,
                           .source = in[WEIGHTS],
                           .weights = in[INPUT],
                           .bias = in[BIAS],
                           .output = result->local,
                           .accumulate = result->adds});
    return;
  }
  plan_kernel(plan, (kernel){.kind = KERNEL_GEMM,
                             .inputs = has_bias ? 3 : 2,
                             .in = in,
                             WRITES(result->local),
                             .accumulate = result->adds,
                             .gemm = {.transpose_a = *(const bool *)node->attributes}});
}

static const operation product_operation = {.name = "product",
                                            .attributes_size = sizeof(bool),
                                            .accumulates = true,
                                            .adjoint = adjoint,
                                            .tangent = tangent,
                                            .place = place,
                                            .lower = lower};

/* The product with a weight matrix, on the tape. */
#include "layers/messages.h"

enum { WEIGHTS, INPUT, BIAS };

static void product_into_gradient(tape *tape, value *to, block a, block b, gemm_work work) {
  if (!to->needs_gradient) return;
  bool accumulate = false;
  block gradient = tape_gradient(tape, to, &accumulate);
  plan_kernel(tape->plan, (kernel){KERNEL_GEMM, READS(a, b), WRITES(gradient), .accumulate = accumulate, .gemm = work});
}

static void backward(tape *tape, const node *node) {
  product_into_gradient(tape, node->inputs[INPUT], node->inputs[WEIGHTS]->matrix.local, node->result->gradient,
                        (gemm_work){.transpose_a = true});
}

void tape_bias_gradient(tape *tape, value *bias, block result_gradient) {
  if (!bias->needs_gradient) return;
  bool accumulate = false;
  block gradient = tape_gradient(tape, bias, &accumulate);
  plan_reduce(tape->plan, REDUCE_SUM, true, result_gradient, gradient, accumulate);
}

static void backward_weights(tape *tape, const node *node) {
  if (node->input_count > BIAS) tape_bias_gradient(tape, node->inputs[BIAS], node->result->gradient);
  product_into_gradient(tape, node->inputs[WEIGHTS], node->result->gradient, node->inputs[INPUT]->matrix.local,
                        (gemm_work){.transpose_b = true});
}

/* Weights that were computed have a node that waits for their gradient, so it cannot be put off. */
static void backward_at_once(tape *tape, const node *node) {
  backward(tape, node);
  backward_weights(tape, node);
}

static value *local_product(tape *tape, value *weights, value *x, value *bias) {
  node *node = NULL;
  int count = bias ? 3 : 2;
  value *result = tape_result(tape, (distribution){weights->matrix.layout.rows, x->matrix.layout.columns},
                              (value *[]){weights, x, bias}, count, false, 0, &node);
  if (!node) return result;
  node->backward = weights->producer ? backward_at_once : backward;
  node->backward_weights = weights->producer ? NULL : backward_weights;
  block in[] = {weights->matrix.local, x->matrix.local, bias ? bias->matrix.local : (block){0}};
  plan_kernel(tape->plan, (kernel){KERNEL_GEMM, .inputs = count, .in = in, WRITES(result->matrix.local)});
  return result;
}

value *tape_linear(tape *tape, value *weights, value *x, value *bias) {
  const distribution held = weights->matrix.layout;
  if (x->sparse) return tape_sparse_linear(tape, weights, x, bias);
  if (held.columns.over == OVER_NONE) return local_product(tape, weights, x, bias);
  /* Distributed weights stay in place. Each grid column gets the features that its weights multiply, of all samples,
   * and the partial products are summed along the grid's rows. */
  const rule samples = x->matrix.layout.columns;
  value *gathered = tape_spread(tape, x, (distribution){held.columns, rule_whole(samples.length)});
  value *y = tape_spread(tape, local_product(tape, weights, gathered, NULL), (distribution){held.rows, samples});
  return bias ? tape_map(tape, "a + b", VALUES(y, bias), NULL) : y;
}

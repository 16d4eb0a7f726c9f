/* Sparse values on the tape. */
#include "graph/steps.h"
#include "layers/messages.h"

value *tape_sparse_like(tape *tape, const value *x, bool constant) {
  const block entries = x->matrix.local;
  value *result = tape_value(tape, x->matrix);
  result->sparse = x->sparse;
  result->constant = constant && tape->once;
  result->matrix.local = result->constant
                             ? device_block(x->matrix.device, &tape->plan->pool, tape->model->dtype, 1, entries.columns)
                             : plan_buffer(tape->plan, tape->model->dtype, 1, entries.columns);
  return result;
}

value *tape_sparse_input(tape *tape) {
  const shale_model *model = tape->model;
  const sparse_features *features = tape->graph->features;
  value stored = {
      {model->context, model->device, tape_layout(tape, KIND_SAMPLE, false, features->width), features->values},
      .sparse = features};
  value *result = tape_sparse_like(tape, &stored, true);
  plan_copy(tape_plan(tape, result), features->values, result->matrix.local, false);
  return result;
}

/* Whether the entries alone can be normalised, in their own dtype. */
static bool keeps_zeros(const normalization *n, int64_t width, shale_dtype dtype) {
  if (n->kind == NORMALIZE_AFFINE && n->figures.dtype != dtype) return false;
  for (int64_t i = 0; n->kind == NORMALIZE_AFFINE && i < width; i++)
    if (n->mean[i] != 0) return false;
  return true;
}

static block sum_magnitudes(plan *plan, const value *x) {
  const block entries = x->matrix.local;
  lists of_nodes = x->sparse->by_node;
  of_nodes.indices = (block){0};
  block magnitudes = plan_buffer(plan, entries.dtype, 1, entries.columns);
  block sums = plan_buffer(plan, entries.dtype, 1, of_nodes.count);
  PLAN_MAP(plan, "abs(a)", READS(entries), WRITES(magnitudes));
  plan_segment(plan, of_nodes, (segment){SEGMENT_SUM, magnitudes, .output = sums});
  return sums;
}

value *tape_sparse_normalize(tape *tape, value *x, const normalization *normalization) {
  const sparse_features *features = x->sparse;
  if (!keeps_zeros(normalization, features->width, tape->model->dtype))
    return tape_normalize(tape, tape_densify(tape, x), normalization);
  value *result = tape_sparse_like(tape, x, x->constant);
  plan *plan = tape_plan(tape, result);
  const block entries = x->matrix.local;
  const bool by_node = normalization->kind == NORMALIZE_L1;
  block figures = by_node ? sum_magnitudes(plan, x)
                          : block_reshape(block_columns(normalization->figures, 1, 1), 1, features->width);
  block divisors = plan_buffer(plan, entries.dtype, 1, entries.columns);
  lists of_entries = {.indices = by_node ? features->nodes : features->by_node.indices,
                      .count = entries.columns,
                      .entries = entries.columns};
  plan_segment(plan, of_entries, (segment){SEGMENT_SUM, figures, .output = divisors});
  PLAN_MAP(plan, "safe_div(a, b)", READS(entries, divisors), WRITES(result->matrix.local));
  return result;
}

enum { WEIGHTS, INPUT, BIAS };

static void backward_weights(tape *tape, const node *node) {
  const value *x = node->inputs[INPUT];
  if (node->input_count > BIAS) tape_bias_gradient(tape, node->inputs[BIAS], node->result->gradient);
  if (!node->inputs[WEIGHTS]->needs_gradient) return;
  segment work = {SEGMENT_SUM, node->result->gradient, .weights = x->matrix.local};
  work.output = tape_gradient(tape, node->inputs[WEIGHTS], &work.accumulate);
  plan_segment(tape->plan, x->sparse->by_feature, work);
}

/* A node's result is a weighted sum of those columns of the weights that its features name. */
value *tape_sparse_linear(tape *tape, value *weights, value *x, value *bias) {
  node *node = NULL;
  value *result = tape_result(tape, (distribution){weights->matrix.layout.rows, x->matrix.layout.columns},
                              (value *[]){weights, x, bias}, bias ? 3 : 2, false, 0, &node);
  if (!node) return result;
  node->backward_weights = backward_weights;
  plan_segment(tape->plan, x->sparse->by_node,
               (segment){SEGMENT_SUM, weights->matrix.local, .weights = x->matrix.local,
                         .bias = bias ? bias->matrix.local : (block){0}, .output = result->matrix.local});
  return result;
}

value *tape_densify(tape *tape, value *x) {
  const sparse_features *features = x->sparse;
  if (!features) return x;
  node *node = NULL;
  value *result = tape_result(tape, x->matrix.layout, &x, 1, true, 0, &node);
  const int64_t count = features->by_node.entries;
  int64_t *places = POOL_NEW(&tape->plan->pool, int64_t, count);
  if (!node || !places) return result;
  for (int64_t column = 0; column < features->by_node.count; column++)
    for (int64_t e = features->starts[column]; e < features->starts[column + 1]; e++)
      places[e] = column * features->width + features->features[e];
  selector to =
      selector_of_list(device_mirror(x->matrix.device, &tape->plan->pool, places, count, sizeof *places), count);
  block dense = block_reshape(result->matrix.local, block_entries(result->matrix.local), 1);
  plan_fill(tape_plan(tape, result), dense, 0);
  if (count > 0)
    plan_kernel(tape_plan(tape, result), (kernel){KERNEL_COPY, READS(block_reshape(x->matrix.local, count, 1)),
                                                  WRITES(dense), .copy = {.rows = count, .columns = 1, .to_rows = to}});
  return result;
}

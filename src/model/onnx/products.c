/* Gemm and MatMul with constant weights, as dense layers; and Gather from a constant table, as an embedding. */
#include "model/onnx/lowering.h"

#include <inttypes.h>

static constant transposed(constant matrix) { return constant_transpose(matrix, (const int[]){1, 0}); }

/* Replaces one axis of x by the rows of the weights. */
static shale_status multiply(sketch_list *list, view *x, int axis, constant weights) {
  const int64_t units = weights.shape.extents[0];
  if (weights.shape.extents[1] != x->shape.extents[axis])
    return REFUSE("its weights take %" PRId64 " features, but its input, of %s, has %" PRId64, weights.shape.extents[1],
                  tensor_phrase(x->shape).text, x->shape.extents[axis]);
  TRY(view_focus(list, x, axis_bit(axis)));
  sketch *s = x->layer = sketch_add(list, "dense", x->layer, "units: %" PRId64, units);
  s->width = units;
  s->shaped = false;
  s->activates = s->takes_bias = true;
  sketch_add_weight(list, s, (sketch_weight){.key = "weight", .values = weights});
  view_set_axis(x, axis, FACTOR_CHANNELS, units, 1);
  return SHALE_OK;
}

static shale_status find_weights(graph_node *node, bool *on_left, view *x, constant *weights) {
  *on_left = is_constant(node->inputs[0]);
  if (!*on_left && !is_constant(node->inputs[1]))
    return REFUSE("a product of two computed tensors, as in attention, is not covered");
  TRY(node_view(node, *on_left, x));
  return node_weight(node, !*on_left, NULL, weights);
}

static const char *scaling(pool *pool, const char *before, double factor, const char *after) {
  return or_empty(pool_format(pool, "%s%s%s", before, number_phrase(factor, TYPE_FLOAT32).text, after));
}

/* The bias is added as by a node of its own, and becomes the layer's when the sketches are simplified. */
shale_status lower_gemm(graph_node *node) {
  operand product = {.state = OPERAND_COMPUTED};
  view *x = &product.view;
  constant weights;
  bool on_left = false;
  TRY(find_weights(node, &on_left, x, &weights));
  if (x->shape.axes != 2 || weights.shape.axes != 2) return REFUSE("its inputs are not matrices");
  if (node_integer(node, on_left ? "transB" : "transA", 0)) view_transpose(x, (const int[]){1, 0});
  if (node_integer(node, on_left ? "transA" : "transB", 0) == on_left) weights = transposed(weights);
  TRY(multiply(node->sketches, x, !on_left, weights));

  pool *pool = node->lowering->pool;
  const double alpha = node_real(node, "alpha", 1), beta = node_real(node, "beta", 1);
  if (alpha != 1) view_apply(node->sketches, x, scaling(pool, "(A * ", alpha, ")"));
  if (node_input(node, 2) && beta != 0)
    TRY(operands_combine(node->lowering, beta == 1 ? "(A + B)" : scaling(pool, "(A + B * ", beta, ")"),
                         (operand *[]){&product, node->inputs[2]}, 2, x));
  return node_give_view(node, *x);
}

shale_status lower_matmul(graph_node *node) {
  if (is_constant(node->inputs[0]) && is_constant(node->inputs[1])) return fold_product(node);
  view x;
  constant weights;
  bool on_left = false;
  TRY(find_weights(node, &on_left, &x, &weights));
  const tensor_shape given = weights.shape;
  if (x.shape.axes == 0 || given.axes == 0) return REFUSE("one of its inputs has no axis");
  const int64_t last = given.extents[given.axes - 1];
  const tensor_shape matrix = {.axes = 2, .extents = {given.axes > 1 ? given.extents[given.axes - 2] : 1, last}};
  if (tensor_entries(matrix) != tensor_entries(given) || (given.axes > 2 && x.shape.axes == 1))
    return REFUSE("its weights have the shape %s; expected one matrix", tensor_phrase(given).text);
  TRY(fold_reshape(node->lowering, &weights, matrix));

  while (given.axes > 2 && x.shape.axes < given.axes) view_insert_axis(&x, 0);
  const int axis = on_left ? MAX(x.shape.axes - 2, 0) : x.shape.axes - 1;
  TRY(multiply(node->sketches, &x, axis, on_left || given.axes == 1 ? weights : transposed(weights)));
  if (given.axes == 1) view_remove_axes(&x, axis_bit(axis));
  return node_give_view(node, x);
}

shale_status lower_embedding(graph_node *node) {
  constant table;
  TRY(node_weight(node, 0, NULL, &table));
  if (table.shape.axes != 2 || node_integer(node, "axis", 0) % 2 != 0)
    return REFUSE("with computed indices it is covered only along the rows of a matrix");

  view x = node->inputs[1]->view;
  axis_list cells = axes_listed(view_axes(&x, FACTOR_ENTRIES));
  if (cells.count == 0) cells = (axis_list){.count = 1, .at = {NO_AXIS}};
  if (!sketch_is_field(x.layer) || x.layer->width > 1) TRY(view_arrange(node->sketches, &x, cells, (axis_list){0}));
  const int64_t channels = table.shape.extents[1];
  sketch *s = x.layer = sketch_add(node->sketches, "embedding", x.layer, "count: %" PRId64 ", channels: %" PRId64,
                                   table.shape.extents[0], channels);
  s->width = channels;
  s->order = SAMPLE_CHANNELS_LAST;
  sketch_add_weight(node->sketches, s, (sketch_weight){.key = "weight", .values = table});
  view_insert_axis(&x, x.shape.axes);
  view_set_axis(&x, x.shape.axes - 1, FACTOR_CHANNELS, channels, 1);
  return node_give_view(node, x);
}

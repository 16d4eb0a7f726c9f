/* The operators that only change a tensor's shape, or repeat it. */
#include "model/onnx/lowering.h"

#include <inttypes.h>

shale_status operand_reshape(lowering *lowering, operand *x, tensor_shape shape) {
  TRY(tensor_check(shape));
  if (tensor_entries(shape) != tensor_entries(shape_of(x)))
    return REFUSE("it would give the shape %s to a tensor of %s", tensor_phrase(shape).text,
                  tensor_phrase(shape_of(x)).text);
  return is_constant(x) ? fold_reshape(lowering, &x->constant, shape)
                        : view_reshape(&lowering->sketches, &x->view, shape);
}

static shale_status give_reshaped(graph_node *node, tensor_shape shape) {
  operand x = *node->inputs[0];
  TRY(operand_reshape(node->lowering, &x, shape));
  return is_constant(&x) ? node_give_constant(node, x.constant) : node_give_view(node, x.view);
}

/* Exporters store equal weights once, and give the others their names in this way. */
shale_status lower_identity(graph_node *node) {
  node->outputs[0] = *node->inputs[0];
  node->outputs[0].constant.name = node->wire->outputs[0];
  return SHALE_OK;
}

shale_status lower_reshape(graph_node *node) {
  const tensor_shape given = shape_of(node->inputs[0]);
  tensor_shape shape;
  int64_t *rest = NULL;
  TRY(node_shape(node, 1, &shape));
  for (int axis = 0; axis < shape.axes; axis++) {
    int64_t *extent = &shape.extents[axis];
    if (*extent == 0 && axis < given.axes && !node_integer(node, "allowzero", 0)) *extent = given.extents[axis];
    if (*extent != -1 || rest) continue;
    rest = extent;
    *rest = 1;
  }
  TRY(tensor_check(shape));
  if (rest) *rest = tensor_entries(given) / MAX(tensor_entries(shape), 1);
  return give_reshaped(node, shape);
}

shale_status lower_flatten(graph_node *node) {
  const tensor_shape given = shape_of(node->inputs[0]);
  int second = given.axes;
  if (node_integer(node, "axis", 1) != given.axes)
    TRY(resolve_axis(node_integer(node, "axis", 1), given.axes, &second));
  tensor_shape shape = {.axes = 2, .extents = {1, 1}};
  for (int axis = 0; axis < given.axes; axis++) shape.extents[axis >= second] *= given.extents[axis];
  return give_reshaped(node, shape);
}

/* These two work on a view for either kind of operand, since that keeps repeats as they are. */
static shale_status give_view_or_shape(graph_node *node, view x) {
  return is_constant(node->inputs[0]) ? give_reshaped(node, x.shape) : node_give_view(node, x);
}

static view view_or_shape(const operand *x) { return is_constant(x) ? (view){.shape = x->constant.shape} : x->view; }

shale_status lower_squeeze(graph_node *node) {
  view x = view_or_shape(node->inputs[0]);
  integer_list given;
  axis_set axes = 0, single = 0;
  TRY(node_integers(node, 1, "axes", &given));
  TRY(resolve_axes(&given, x.shape.axes, &(axis_list){0}, &axes));
  for (int axis = 0; axis < x.shape.axes; axis++) single |= x.shape.extents[axis] == 1 ? axis_bit(axis) : 0;
  if (axes & ~single) return REFUSE("it names an axis of %s whose extent is not 1", tensor_phrase(x.shape).text);
  view_remove_axes(&x, given.count > 0 ? axes : single);
  return give_view_or_shape(node, x);
}

shale_status lower_unsqueeze(graph_node *node) {
  view x = view_or_shape(node->inputs[0]);
  integer_list given;
  axis_set axes = 0;
  TRY(node_integers(node, 1, "axes", &given));
  if (x.shape.axes + given.count > AXIS_LIMIT) return REFUSE("past the limit of %d axes", AXIS_LIMIT);
  TRY(resolve_axes(&given, x.shape.axes + given.count, &(axis_list){0}, &axes));
  const axis_list rising = axes_listed(axes);
  for (int i = 0; i < rising.count; i++) view_insert_axis(&x, rising.at[i]);
  return give_view_or_shape(node, x);
}

shale_status lower_transpose(graph_node *node) {
  operand x = *node->inputs[0];
  const int axes = shape_of(&x).axes;
  integer_list given;
  axis_list order;
  TRY(node_integers(node, -1, "perm", &given));
  for (; !given.given && given.count < axes; given.count++) given.at[given.count] = axes - 1 - given.count;
  TRY(resolve_axes(&given, axes, &order, &(axis_set){0}));
  if (order.count != axes) return REFUSE("its perm has %d axes; expected %d", order.count, axes);
  if (is_constant(&x)) return node_give_constant(node, constant_transpose(x.constant, order.at));
  view_transpose(&x.view, order.at);
  return node_give_view(node, x.view);
}

shale_status lower_expand(graph_node *node) {
  operand x = *node->inputs[0];
  tensor_shape shape;
  TRY(node_shape(node, 1, &shape));
  TRY(tensor_broadcast(&shape, shape_of(&x)));
  if (is_constant(&x)) return node_give_constant(node, constant_repeat(x.constant, shape));
  view_repeat(&x.view, shape);
  return node_give_view(node, x.view);
}

/* Repeats one axis: as a further axis before it, with which it is then joined. */
static shale_status tile_axis(lowering *lowering, operand *x, int axis, int64_t times) {
  tensor_shape joined = shape_of(x);
  view apart = view_or_shape(x);
  if (joined.extents[axis] > 1) {
    if (joined.axes == AXIS_LIMIT) return REFUSE("past the limit of %d axes", AXIS_LIMIT);
    view_insert_axis(&apart, axis);
  }
  if (is_constant(x)) TRY(fold_reshape(lowering, &x->constant, apart.shape));
  apart.shape.extents[axis] = times;
  TRY(tensor_check(apart.shape));
  joined.extents[axis] *= times;
  TRY(tensor_check(joined));

  if (is_constant(x)) {
    x->constant = constant_repeat(x->constant, apart.shape);
    return fold_reshape(lowering, &x->constant, joined);
  }
  x->view = apart;
  if (apart.shape.axes == joined.axes) return SHALE_OK;
  TRY(view_fill(&lowering->sketches, &x->view, ~0U));
  return view_reshape(&lowering->sketches, &x->view, joined);
}

shale_status lower_tile(graph_node *node) {
  operand x = *node->inputs[0];
  tensor_shape times;
  TRY(node_shape(node, 1, &times));
  if (times.axes != shape_of(&x).axes) return REFUSE("it has %d counts for %d axes", times.axes, shape_of(&x).axes);
  for (int axis = 0; axis < times.axes; axis++) {
    if (times.extents[axis] < 1) return REFUSE("it repeats an axis %" PRId64 " times", times.extents[axis]);
    if (times.extents[axis] > 1) TRY(tile_axis(node->lowering, &x, axis, times.extents[axis]));
  }
  return is_constant(&x) ? node_give_constant(node, x.constant) : node_give_view(node, x.view);
}

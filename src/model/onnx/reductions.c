/* The operators that reduce along axes, and those that scale entries by such a reduction. */
#include "model/onnx/lowering.h"

static void forget_extents(view *x, axis_set axes) {
  const axis_list list = axes_listed(axes);
  for (int i = 0; i < list.count; i++) view_set_axis(x, list.at[i], FACTOR_CHANNELS, 1, 1);
}

/* Whether the axes are all of the grid's, among which may be some of one cell, and whole ones. */
static bool covers_grid(const view *x, axis_set axes) {
  const axis_set cells = view_axes(x, FACTOR_CELLS), channels = view_axes(x, FACTOR_CHANNELS);
  if (!sketch_is_field(x->layer) || cells & ~axes || cells & channels) return false;
  int named = __builtin_popcount(axes & ~cells & ~channels);
  for (int i = 0; i < x->count; i++) named += x->factors[i].kind == FACTOR_CELLS;
  return named >= x->layer->grid.axes;
}

shale_status view_reduce(sketch_list *list, view *x, axis_set axes, const char *reduce) {
  if (view_axes(x, FACTOR_SAMPLES) & axes) return REFUSE("it reduces over the samples");
  if (covers_grid(x, axes)) {
    x->layer = sketch_pool(list, x->layer, reduce);
    forget_extents(x, view_axes(x, FACTOR_CELLS));
  }
  if (!(view_axes(x, FACTOR_ENTRIES) & axes)) return SHALE_OK;

  TRY(view_focus(list, x, axes));
  x->layer = sketch_reduce(list, x->layer, reduce);
  forget_extents(x, axes);
  return SHALE_OK;
}

static shale_status read_axes(const graph_node *node, axis_set *axes) {
  const int rank = shape_of(node->inputs[0]).axes;
  integer_list given;
  TRY(node_integers(node, 1, "axes", &given));
  TRY(resolve_axes(&given, rank, &(axis_list){0}, axes));
  if (!*axes && !node_integer(node, "noop_with_empty_axes", 0)) *axes = axes_from(0, rank);
  return SHALE_OK;
}

shale_status lower_reduce(graph_node *node) {
  const operator_row *row = node->row;
  const bool keeps = node_integer(node, "keepdims", 1);
  view x = {.shape = shape_of(node->inputs[0])};
  axis_set axes = 0;
  TRY(read_axes(node, &axes));

  if (is_constant(node->inputs[0])) {
    forget_extents(&x, axes);
    view_remove_axes(&x, keeps ? 0 : axes);
    return fold_reduce(node, axes, x.shape);
  }
  if (!row->reduce) return REFUSE("it is covered for constants only");
  TRY(node_view(node, 0, &x));
  view_apply(node->sketches, &x, row->before);
  TRY(view_reduce(node->sketches, &x, axes, row->reduce));
  view_apply(node->sketches, &x, row->after);
  view_remove_axes(&x, keeps ? 0 : axes);
  return node_give_view(node, x);
}

/* The largest is taken out first, so that nothing overflows. */
shale_status lower_log_sum_exp(graph_node *node) {
  operand largest = {.state = OPERAND_COMPUTED}, sum = largest;
  axis_set axes = 0;
  TRY(read_axes(node, &axes));
  TRY(node_view(node, 0, &largest.view));
  TRY(view_reduce(node->sketches, &largest.view, axes, "max"));
  TRY(operands_combine(node->lowering, "exp(where(A == B, 0, A - B))", (operand *[]){node->inputs[0], &largest}, 2,
                       &sum.view));
  TRY(view_reduce(node->sketches, &sum.view, axes, "sum"));
  TRY(operands_combine(node->lowering, "(log(A) + B)", (operand *[]){&sum, &largest}, 2, &sum.view));
  view_remove_axes(&sum.view, node_integer(node, "keepdims", 1) ? 0 : axes);
  return node_give_view(node, sum.view);
}

/* Among the places that have the largest entry, the last is a maximum, and so is the first of their negatives. */
shale_status lower_arg_extreme(graph_node *node) {
  const bool last = node_integer(node, "select_last_index", 0);
  sketch_list *list = node->sketches;
  view x;
  int axis = 0;
  TRY(node_view(node, 0, &x));
  TRY(resolve_axis(node_integer(node, "axis", 0), x.shape.axes, &axis));
  if (x.shape.extents[axis] > STEP_LIMIT) return REFUSE("its axis is past the limit of %d entries", STEP_LIMIT);
  view_apply(list, &x, node->row->before);
  TRY(view_focus(list, &x, axis_bit(axis)));

  fresh_constant places;
  TRY(fold_begin(node->lowering, TYPE_FLOAT32, (tensor_shape){.axes = 1, .extents = {x.layer->width}}, false, &places));
  for (int64_t i = 0; i < x.layer->width; i++) places.values[i] = (double)(last ? i : -i);
  sketch *operands[] = {x.layer, sketch_reduce(list, x.layer, "max"), sketch_constant(list, places.constant)};
  x.layer = sketch_reduce(list, sketch_formula(list, "where(A == B, C, -inf)", operands, COUNT(operands)), "max");
  view_apply(list, &x, "abs(A)");
  forget_extents(&x, axis_bit(axis));
  view_remove_axes(&x, node_integer(node, "keepdims", 1) ? 0 : axis_bit(axis));
  node_give_view(node, x);
  node->outputs[0].type = TYPE_INT64;
  return SHALE_OK;
}

shale_status lower_global_pool(graph_node *node) {
  view x;
  TRY(node_view(node, 0, &x));
  TRY(view_reduce(node->sketches, &x, axes_from(MIN(2, x.shape.axes), x.shape.axes), node->row->reduce));
  return node_give_view(node, x);
}

/* Before opset 13 it is over all the axes from the one that it names. */
shale_status lower_softmax(graph_node *node) {
  const bool old = node->lowering->file->opset < 13;
  view x;
  int axis = 0;
  TRY(node_view(node, 0, &x));
  TRY(resolve_axis(node_integer(node, "axis", old ? 1 : -1), x.shape.axes, &axis));
  TRY(view_focus(node->sketches, &x, axes_from(axis, old ? x.shape.axes : axis + 1)));
  x.layer = sketch_join(node->sketches, node->row->reduce, &x.layer, 1);
  return node_give_view(node, x);
}

shale_status lower_lp_norm(graph_node *node) {
  const bool squares = node_integer(node, "p", 2) == 2;
  operand norm = {.state = OPERAND_COMPUTED};
  view result;
  int axis = 0;
  TRY(node_view(node, 0, &norm.view));
  TRY(resolve_axis(node_integer(node, "axis", -1), norm.view.shape.axes, &axis));
  view_apply(node->sketches, &norm.view, squares ? "square(A)" : "abs(A)");
  TRY(view_reduce(node->sketches, &norm.view, axis_bit(axis), "sum"));
  TRY(operands_combine(node->lowering, squares ? "safe_div(A, sqrt(B))" : "safe_div(A, B)",
                       (operand *[]){node->inputs[0], &norm}, 2, &result));
  return node_give_view(node, result);
}

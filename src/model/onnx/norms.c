/* The normalisations. */
#include "model/onnx/lowering.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

enum { INPUT, SCALE, BIAS, MEAN, VARIANCE };

static shale_status read_epsilon(const graph_node *node, phrase *text) {
  const double epsilon = node_real(node, "epsilon", 1e-5);
  *text = number_phrase(epsilon, TYPE_FLOAT32);
  return epsilon >= 0 && isfinite(epsilon) ? SHALE_OK : REFUSE("its epsilon is %g; expected 0 or more", epsilon);
}

/* Its input is [samples, channels, ...]. */
static shale_status take_input(graph_node *node, int least_axes, view *x, phrase *epsilon) {
  TRY(node_view(node, INPUT, x));
  if (x->shape.axes < least_axes)
    return REFUSE("its input has the shape %s; expected %d axes or more", tensor_phrase(x->shape).text, least_axes);
  return read_epsilon(node, epsilon);
}

shale_status lower_batch_norm(graph_node *node) {
  static const char *const keys[] = {
      [SCALE] = "weight", [BIAS] = "bias", [MEAN] = "running_mean", [VARIANCE] = "running_var"};
  const double momentum = 1 - node_real(node, "momentum", 0.9);
  view x;
  phrase epsilon;
  TRY(take_input(node, 2, &x, &epsilon));
  if (node->output_count > 1) return REFUSE("it was exported for training; call eval() first");
  if (!(momentum >= 0 && momentum <= 1)) return REFUSE("its momentum is %g; expected 0 to 1", 1 - momentum);
  TRY(view_focus(node->sketches, &x, axis_bit(1)));
  x.layer = sketch_add(node->sketches, "batch_norm", x.layer, "eps: %s, momentum: %s", epsilon.text,
                       text_from_rounded(momentum, 5).text);
  x.layer->activates = true;
  for (int i = SCALE; i <= VARIANCE; i++) {
    sketch_weight weight = {.key = keys[i]};
    TRY(node_weight(node, i, &(tensor_shape){.axes = 1, .extents = {x.shape.extents[1]}}, &weight.values));
    sketch_add_weight(node->sketches, x.layer, weight);
  }
  return node_give_view(node, x);
}

/* Makes the axes from the one that it names the channels. */
static shale_status take_last_axes(graph_node *node, view *x, phrase *epsilon, axis_set *axes) {
  int axis = 0;
  TRY(take_input(node, 1, x, epsilon));
  TRY(resolve_axis(node_integer(node, "axis", -1), x->shape.axes, &axis));
  *axes = axes_from(axis, x->shape.axes);
  return view_focus(node->sketches, x, *axes);
}

/* A weight with an entry for each of those channels. */
static shale_status read_along(graph_node *node, int input, const view *x, axis_set axes, constant *weight) {
  tensor_shape wanted = x->shape;
  for (int axis = 0; axis < wanted.axes; axis++)
    if (!(axes & axis_bit(axis))) wanted.extents[axis] = 1;
  tensor_shape both = wanted;
  TRY(node_weight(node, input, NULL, weight));
  TRY(tensor_broadcast(&both, weight->shape));
  if (!tensor_shapes_equal(both, wanted))
    return REFUSE("its input %d varies along an axis that is not normalised", input + 1);
  *weight = constant_repeat(*weight, wanted);
  return tensor_entries(wanted) > weight->stored ? lowering_charge(node->lowering, tensor_entries(wanted)) : SHALE_OK;
}

shale_status lower_layer_norm(graph_node *node) {
  view x;
  phrase epsilon;
  axis_set axes = 0;
  TRY(take_last_axes(node, &x, &epsilon, &axes));
  x.layer = sketch_add(node->sketches, "layer_norm", x.layer, "eps: %s", epsilon.text);
  x.layer->activates = true;
  for (int i = SCALE; i <= BIAS && node_input(node, i); i++) {
    sketch_weight weight = {.key = i == SCALE ? "weight" : "bias"};
    TRY(read_along(node, i, &x, axes, &weight.values));
    sketch_add_weight(node->sketches, x.layer, weight);
  }
  return node_give_view(node, x);
}

shale_status lower_rms_norm(graph_node *node) {
  sketch_list *list = node->sketches;
  view x;
  phrase epsilon;
  axis_set axes = 0;
  constant scale;
  TRY(take_last_axes(node, &x, &epsilon, &axes));
  TRY(read_along(node, SCALE, &x, axes, &scale));
  sketch *mean = sketch_reduce(list, sketch_formula(list, "square(A)", &x.layer, 1), "mean");
  sketch *weight = sketch_constant(list, scale);
  weight->frozen = false;
  const char *formula = pool_format(list->pool, "(A * rsqrt(B + %s) * C)", epsilon.text);
  x.layer = sketch_formula(list, or_empty(formula), (sketch *[]){x.layer, mean, weight}, 3);
  return node_give_view(node, x);
}

/* The weights may have an entry for each group, and the layer's have one for each channel. */
static shale_status add_group_weights(graph_node *node, sketch *s, int64_t entries) {
  for (int i = SCALE; i <= BIAS; i++) {
    sketch_weight weight = {.key = i == SCALE ? "weight" : "bias"};
    TRY(node_weight(node, i, &(tensor_shape){.axes = 1, .extents = {entries}}, &weight.values));
    TRY(fold_reshape(node->lowering, &weight.values, (tensor_shape){.axes = 2, .extents = {entries, 1}}));
    TRY(lowering_charge(node->lowering, s->width));
    weight.values = constant_repeat(weight.values, (tensor_shape){.axes = 2, .extents = {entries, s->width / entries}});
    sketch_add_weight(node->sketches, s, weight);
  }
  return SHALE_OK;
}

/* Makes a field in which axis 1 is the slowest among the channels. Other channels may stay within the later axes. */
static shale_status take_groups(graph_node *node, view *x, phrase *epsilon) {
  TRY(take_input(node, 2, x, epsilon));
  if (view_axes(x, FACTOR_ENTRIES) & axis_bit(0) || view_axes(x, FACTOR_SAMPLES) & ~axis_bit(0))
    return REFUSE("its input's first axis is not that of the samples, which is the first of the model's input");
  if (sketch_is_field(x->layer) && !(view_axes(x, FACTOR_CELLS) & axis_bit(1))) return view_lead(node->sketches, x, 1);
  const axis_list cells =
      x->shape.axes > 2 ? axes_listed(axes_from(2, x->shape.axes)) : (axis_list){.count = 1, .at = {NO_AXIS}};
  return view_arrange(node->sketches, x, cells, axes_listed(axis_bit(1)));
}

/* Ones and zeros that no module owns, as exporters write for a norm without weights. */
static shale_status has_no_weights(graph_node *node, bool *none) {
  *none = true;
  for (int i = SCALE; i <= BIAS && *none; i++) {
    constant c;
    TRY(node_weight(node, i, NULL, &c));
    TRY(fold_is_all(node->lowering, &c, i == SCALE, none));
    *none &= i == BIAS || !strstr(or_empty(c.name), "weight");
  }
  return SHALE_OK;
}

/* Exporters also spell a group norm so: on a reshaped input whose axis 1 is the groups, with a Mul and an Add after it.
 */
shale_status lower_instance_norm(graph_node *node) {
  view x;
  phrase epsilon;
  bool bare = false;
  TRY(take_groups(node, &x, &epsilon));
  TRY(has_no_weights(node, &bare));
  const int64_t groups = x.shape.extents[1];
  const bool grouped = groups < x.layer->width || x.shape.axes - 2 < x.layer->grid.axes ||
                       strcmp(or_empty(node->inputs[INPUT]->maker), "Reshape") == 0;
  sketch *s =
      grouped ? sketch_add(node->sketches, "group_norm", x.layer, "groups: %" PRId64 ", eps: %s", groups, epsilon.text)
              : sketch_add(node->sketches, "instance_norm", x.layer, "eps: %s", epsilon.text);
  s->activates = true;
  s->takes_scale = s->takes_bias = bare && grouped;
  if (!bare) TRY(add_group_weights(node, s, groups));
  x.layer = s;
  return node_give_view(node, x);
}

/* Before opset 21, its weights have an entry for each group. */
shale_status lower_group_norm(graph_node *node) {
  const int64_t groups = node_integer(node, "num_groups", 0);
  view x;
  phrase epsilon;
  TRY(take_groups(node, &x, &epsilon));
  if (groups < 1 || x.shape.extents[1] % groups != 0)
    return REFUSE("its %" PRId64 " groups do not divide its %" PRId64 " channels", groups, x.shape.extents[1]);
  x.layer = sketch_add(node->sketches, "group_norm", x.layer, "groups: %" PRId64 ", eps: %s", groups, epsilon.text);
  x.layer->activates = true;
  TRY(add_group_weights(node, x.layer, node->lowering->file->opset < 21 ? groups : x.shape.extents[1]));
  return node_give_view(node, x);
}

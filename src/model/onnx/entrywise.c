/* The operators that work entry by entry. */
#include "model/onnx/lowering.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

/* Along the samples it must not vary. Along cells it need not, and then suits a grid of any size. */
static shale_status view_constant(lowering *lowering, constant c, axis_set samples, axis_set cells, view *result) {
  *result = (view){.shape = c.shape};
  TRY(lowering_settle(lowering, constant_origin(&c)));
  axis_set varying = 0;
  for (int axis = 0; axis < c.shape.axes; axis++) {
    bool level = c.strides[axis] == 0;
    if ((samples | cells) & axis_bit(axis)) TRY(fold_is_level(lowering, &c, axis, &level));
    if (!level && samples & axis_bit(axis)) return REFUSE("its constant differs from sample to sample");
    if (level) c = constant_slice(c, axis, 0, 1, 1);
    varying |= level ? 0 : axis_bit(axis);
  }

  const int64_t width = tensor_entries(c.shape);
  if (width > EXTENT_LIMIT) return REFUSE("its constant is past the limit of %d entries", EXTENT_LIMIT);
  result->layer = sketch_constant(&lowering->sketches, c);
  view_set_channels(result, axes_listed(varying));
  return SHALE_OK;
}

shale_status operands_view(lowering *lowering, operand *const *operands, int count, const tensor_shape *repeated,
                           view *views) {
  axis_set samples = 0, cells = 0;
  for (int i = 0; i < count; i++) {
    if (is_constant(operands[i])) continue;
    views[i] = operands[i]->view;
    if (repeated) view_repeat(&views[i], *repeated);
    samples |= view_axes(&views[i], FACTOR_SAMPLES);
    cells |= view_axes(&views[i], FACTOR_CELLS);
  }

  for (int i = 0; i < count; i++) {
    if (!is_constant(operands[i])) continue;
    const constant c = repeated ? constant_repeat(operands[i]->constant, *repeated) : operands[i]->constant;
    TRY(view_constant(lowering, c, samples, cells, &views[i]));
  }
  return SHALE_OK;
}

static shale_status find_common_shape(operand *const *operands, int count, tensor_shape *shape) {
  *shape = (tensor_shape){0};
  for (int i = 0; i < count; i++) TRY(tensor_broadcast(shape, shape_of(operands[i])));
  return SHALE_OK;
}

shale_status operands_combine(lowering *lowering, const char *formula, operand *const *operands, int count,
                              view *result) {
  enum { MOST = 3 };
  view views[MOST];
  sketch *inputs[MOST];
  const view *lead = NULL;
  tensor_shape shape;
  TRY(find_common_shape(operands, count, &shape));
  if (tensor_entries(shape) == 0) return REFUSE("its result has no entries");
  TRY(operands_view(lowering, operands, count, &shape, views));
  TRY(views_align(&lowering->sketches, views, count, (axis_list){0}, true, &lead));
  for (int i = 0; i < count; i++) inputs[i] = views[i].layer;
  *result = *lead;
  result->layer = sketch_formula(&lowering->sketches, formula, inputs, count);
  return SHALE_OK;
}

void view_apply(sketch_list *list, view *x, const char *formula) {
  if (formula) x->layer = sketch_formula(list, formula, &x->layer, 1);
}

/* The row's formula with the attributes' values. */
static const char *fill_formula(const graph_node *node) {
  buffer text = {.pool = node->lowering->pool};
  for (const char *c = node->row->formula; *c; c++) {
    if (*c != '#') {
      buffer_add(&text, c, 1);
      continue;
    }
    const int number = *++c - '0';
    const char *rule = number == 0 ? node->row->attributes : strchr(node->row->attributes, ' ') + 1;
    char name[32];
    snprintf(name, sizeof name, "%.*s", (int)strcspn(rule, ":"), rule);
    const int type = node_attribute(node, name) ? TYPE_FLOAT32 : TYPE_FLOAT64;
    buffer_print(&text, "%s", number_phrase(node_real(node, name, node->row->usual[number]), type).text);
  }
  return buffer_text(&text);
}

static bool all_constant(const graph_node *node) {
  bool all = true;
  for (int i = 0; i < node->input_count; i++) all &= is_constant(node->inputs[i]);
  return all;
}

/* From left to right, but starting with an input that is computed. */
static shale_status combine_many(graph_node *node, view *result) {
  int first = 0;
  while (is_constant(node->inputs[first])) first++;
  operand so_far = *node->inputs[first];
  for (int i = 0; i < node->input_count; i++)
    if (i != first)
      TRY(operands_combine(node->lowering, node->row->formula, (operand *[]){&so_far, node->inputs[i]}, 2,
                           &so_far.view));

  char mean[32];
  snprintf(mean, sizeof mean, "(A / %d)", node->input_count);
  *result = so_far.view;
  view_apply(node->sketches, result, node->row->reduce ? mean : NULL);
  return SHALE_OK;
}

shale_status lower_entrywise(graph_node *node) {
  const operator_row *row = node->row;
  const int type = row->gives_truth ? TYPE_BOOL : node->inputs[row->least_inputs == 3]->type;
  if (all_constant(node)) {
    tensor_shape shape;
    TRY(find_common_shape(node->inputs, node->input_count, &shape));
    return fold_entrywise(node, shape, type);
  }

  view result;
  if (!type_is_real(type) && !row->exact)
    return REFUSE("arithmetic on integers that come with the samples is not covered");
  if (row->most_inputs == MODEL_LAYER_LIMIT)
    TRY(combine_many(node, &result));
  else
    TRY(operands_combine(node->lowering, fill_formula(node), node->inputs, node->input_count, &result));
  node_give_view(node, result);
  node->outputs[0].type = type;
  return SHALE_OK;
}

/* A model computes in one dtype, so a cast between reals does nothing. One that would round or wrap is refused. */
shale_status lower_cast(graph_node *node) {
  const operand *input = node->inputs[0];
  const int64_t to = node->input_count == 2 ? node->inputs[1]->type : node_integer(node, "to", 0);
  if (to != input->type && to != TYPE_BOOL && type_element(to).size < 4)
    return REFUSE("a cast to the type number %" PRId64 " is not covered", to);
  if (to != input->type && type_element(to).kind == ELEMENT_UNSIGNED)
    return REFUSE("a cast to an unsigned type is not covered");
  if (is_constant(input)) {
    constant same = input->constant;
    same.type = (int)to;
    const bool keeps = to == input->type || to == TYPE_FLOAT64 || (to == TYPE_FLOAT32 && same.stored_as.size <= 2);
    return keeps ? node_give_constant(node, same) : fold_entrywise(node, same.shape, (int)to);
  }

  view x = input->view;
  if (to == TYPE_BOOL && input->type != TYPE_BOOL)
    view_apply(node->sketches, &x, "(A != 0)");
  else if (type_is_real(input->type) && !type_is_real(to))
    view_apply(node->sketches, &x, "where(A < 0, ceil(A), floor(A))");
  node_give_view(node, x);
  node->outputs[0].type = (int)to;
  return SHALE_OK;
}

shale_status lower_clip(graph_node *node) {
  static const char *const steps[] = {"Max", "Min"};
  operand so_far = *node->inputs[0];
  for (int i = 0; i < COUNT(steps); i++) {
    if (!node_input(node, i + 1)) continue;
    graph_node step = *node;
    step.row = operator_find(steps[i]);
    step.inputs = (operand *[]){&so_far, node->inputs[i + 1]};
    step.input_count = 2;
    TRY(lower_entrywise(&step));
    so_far = node->outputs[0];
  }
  node->outputs[0] = so_far;
  return SHALE_OK;
}

shale_status lower_gelu(graph_node *node) {
  view x;
  TRY(node_view(node, 0, &x));
  view_apply(node->sketches, &x, node_says(node, "approximate", "none", "tanh") ? "gelu_tanh(A)" : "gelu(A)");
  return node_give_view(node, x);
}

static double remainder_of_floor(double a, double b) { return a - floor(a / b) * b; }

shale_status lower_mod(graph_node *node) {
  const bool truncates = node_integer(node, "fmod", 0);
  if (!truncates && !all_constant(node)) return REFUSE("its fmod is 0; expected 1");
  operator_row row = *node->row;
  row.formula = "fmod(A, B)";
  row.fold = truncates ? fmod : remainder_of_floor;
  graph_node same = *node;
  same.row = &row;
  return lower_entrywise(&same);
}

shale_status lower_dropout(graph_node *node) {
  bool idle = !node_input(node, 2);
  for (int i = 1; i <= 2 && !idle; i++)
    if (node_input(node, i) && is_constant(node->inputs[i]))
      TRY(fold_is_all(node->lowering, &node->inputs[i]->constant, 0, &idle));
  return idle ? lower_identity(node) : REFUSE("it was exported for training; call eval() first");
}

/* A node's attributes, inputs and outputs, checked as they are read. */
#include "model/onnx/lowering.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

/* By ONNX's numbers: a real, an integer, a text, a tensor, a graph, and lists of the first three. */
static const char attribute_types[] = "?fistgFIS";

/* What follows "name:" among a row's attributes, or NULL. */
static const char *find_rule(const char *rules, const char *name) {
  for (const char *rule = or_empty(rules); *rule; rule += strspn(rule, " ")) {
    const size_t length = strcspn(rule, ":");
    if (strlen(name) == length && strncmp(rule, name, length) == 0) return rule + length + 1;
    rule += strcspn(rule, " ");
  }
  return NULL;
}

static shale_status check_value(const char *name, const char *value, const char *choices) {
  for (const char *choice = choices - 1; *choice == '=' || *choice == '|';) {
    const size_t length = strcspn(++choice, "| ");
    if (strlen(value) == length && strncmp(choice, value, length) == 0) return SHALE_OK;
    choice += length;
  }
  return REFUSE("its %s is '%.40s'; expected %.*s", name, value, (int)strcspn(choices, " "), choices);
}

static shale_status check_number(const char *name, int64_t value, const char *choices) {
  char text[32];
  snprintf(text, sizeof text, "%" PRId64, value);
  return check_value(name, text, choices);
}

static shale_status check_attribute(const graph_node *node, const Wire__Attribute *a) {
  const char *name = or_empty(a->name), *rule = find_rule(node->row->attributes, name);
  if (!rule) return REFUSE("its attribute '%.60s' is not covered", name);
  if (node_attribute(node, name) != a) return REFUSE("it has the attribute '%s' twice", name);
  if (a->type < 0 || a->type >= COUNT(attribute_types) || attribute_types[a->type] != rule[0] ||
      (rule[0] == 't' && !a->tensor))
    return REFUSE("its attribute '%s' is of the wrong type", name);
  if (rule[1] != '=') return SHALE_OK;

  const char *choices = rule + 2;
  if (rule[0] == 'i') return check_number(name, a->integer, choices);
  if (rule[0] == 's') return check_value(name, or_empty(a->text), choices);
  for (size_t i = 0; i < a->n_integers; i++) TRY(check_number(name, a->integers[i], choices));
  for (size_t i = 0; i < a->n_texts; i++) TRY(check_value(name, a->texts[i], choices));
  return SHALE_OK;
}

shale_status node_check_attributes(const graph_node *node) {
  for (size_t i = 0; i < node->wire->n_attributes; i++) TRY(check_attribute(node, node->wire->attributes[i]));
  return SHALE_OK;
}

const Wire__Attribute *node_attribute(const graph_node *node, const char *name) {
  for (size_t i = 0; i < node->wire->n_attributes; i++)
    if (strcmp(or_empty(node->wire->attributes[i]->name), name) == 0) return node->wire->attributes[i];
  return NULL;
}

int64_t node_integer(const graph_node *node, const char *name, int64_t usual) {
  const Wire__Attribute *a = node_attribute(node, name);
  return a ? a->integer : usual;
}

double node_real(const graph_node *node, const char *name, double usual) {
  const Wire__Attribute *a = node_attribute(node, name);
  return a ? a->real : usual;
}

bool node_says(const graph_node *node, const char *name, const char *usual, const char *text) {
  const Wire__Attribute *a = node_attribute(node, name);
  return strcmp(a ? or_empty(a->text) : usual, text) == 0;
}

shale_status node_steps(const graph_node *node, const char *name, int count, int64_t least, int64_t *values) {
  const Wire__Attribute *a = node_attribute(node, name);
  if (a && a->n_integers != (size_t)count)
    return REFUSE("its %s has %zu numbers; expected %d", name, a->n_integers, count);
  for (int i = 0; a && i < count; i++) {
    values[i] = a->integers[i];
    if (values[i] < least || values[i] > STEP_LIMIT)
      return REFUSE("its %s has %" PRId64 "; expected %" PRId64 " to %d", name, values[i], least, STEP_LIMIT);
  }
  return SHALE_OK;
}

shale_status node_view(const graph_node *node, int i, view *x) {
  const operand *input = node_input(node, i);
  if (!input || is_constant(input)) return REFUSE("its input %d is a constant, and the operator is not folded", i + 1);
  if (!type_is_real(input->type)) return REFUSE("its input %d holds integers; expected reals", i + 1);
  *x = input->view;
  return SHALE_OK;
}

shale_status node_constant(const graph_node *node, int i, constant *c) {
  const operand *input = node_input(node, i);
  if (!input) return REFUSE("its input %d is missing", i + 1);
  if (!is_constant(input)) return REFUSE("its input %d is computed from the samples; expected a constant", i + 1);
  *c = input->constant;
  return SHALE_OK;
}

shale_status node_weight(const graph_node *node, int i, const tensor_shape *shape, constant *c) {
  TRY(node_constant(node, i, c));
  const int64_t entries = tensor_entries(c->shape);
  if (entries < 1 || (shape && !tensor_shapes_equal(*shape, c->shape)))
    return REFUSE("its input %d has the shape %s; expected %s", i + 1, tensor_phrase(c->shape).text,
                  shape ? tensor_phrase(*shape).text : "some entries");
  if (entries > c->stored) TRY(lowering_charge(node->lowering, entries));
  return lowering_settle(node->lowering, constant_origin(c));
}

shale_status node_integers(const graph_node *node, int input, const char *attribute, integer_list *list) {
  const Wire__Attribute *a = attribute ? node_attribute(node, attribute) : NULL;
  constant c = constant_on(TYPE_INT64, (tensor_shape){.axes = 1, .extents = {a ? (int64_t)a->n_integers : 0}},
                           type_element(TYPE_INT64), a ? a->integers : NULL);
  const bool from_input = input >= 0 && node_input(node, input);
  if (from_input) TRY(node_constant(node, input, &c));
  *list = (integer_list){.given = a || from_input};
  if (type_is_real(c.type) || tensor_entries(c.shape) > COUNT(list->at))
    return REFUSE("its %s is no list of up to %d integers", from_input ? "input" : or_empty(attribute),
                  COUNT(list->at));

  list->count = (int)tensor_entries(c.shape);
  list->origin = constant_origin(&c);
  for (int i = 0; i < list->count; i++) list->at[i] = (int64_t)fmax(fmin(constant_at(&c, i), 0x1p62), -0x1p62);
  return SHALE_OK;
}

shale_status node_shape(const graph_node *node, int input, tensor_shape *shape) {
  integer_list list;
  TRY(node_integers(node, input, NULL, &list));
  if (list.count > AXIS_LIMIT) return REFUSE("past the limit of %d axes", AXIS_LIMIT);
  *shape = (tensor_shape){.axes = list.count};
  memcpy(shape->extents, list.at, sizeof shape->extents);
  return SHALE_OK;
}

shale_status resolve_index(double given, int64_t size, int64_t *index) {
  if (!(given >= (double)-size && given < (double)size))
    return REFUSE("the index %.0f is outside an axis of %" PRId64, given, size);
  *index = ((int64_t)given + size) % size;
  return SHALE_OK;
}

shale_status resolve_axis(int64_t given, int axes, int *axis) {
  if (given < -axes || given >= axes) return REFUSE("it names the axis %" PRId64 " of a tensor with %d", given, axes);
  *axis = (int)(given < 0 ? given + axes : given);
  return SHALE_OK;
}

shale_status resolve_axes(const integer_list *given, int axes, axis_list *list, axis_set *set) {
  *list = (axis_list){0};
  *set = 0;
  for (int i = 0; i < given->count; i++) {
    int axis = 0;
    TRY(resolve_axis(given->at[i], axes, &axis));
    if (*set & axis_bit(axis)) return REFUSE("it names the axis %d twice", axis);
    *set |= axis_bit(axis);
    list->at[list->count++] = axis;
  }
  return SHALE_OK;
}

shale_status node_give_view(graph_node *node, view x) {
  node->outputs[0] = (operand){.state = OPERAND_COMPUTED, .type = node->inputs[0]->type, .view = x};
  return SHALE_OK;
}

shale_status node_give_constant(graph_node *node, constant c) {
  if (c.marks && c.stored > 2 * AXIS_LIMIT) { /* only in a list of extents or pads is each entry's own of use */
    c.origin = constant_origin(&c);
    c.marks = NULL;
  }
  node->outputs[0] = (operand){.state = OPERAND_CONSTANT, .type = c.type, .constant = c};
  return SHALE_OK;
}

/* Computes the nodes whose inputs are all constants, and those that ask for a shape. */
#include "model/onnx/lowering.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

shale_status fold_begin(lowering *lowering, int type, tensor_shape shape, bool marked, fresh_constant *result) {
  TRY(tensor_check(shape));
  TRY(lowering_charge(lowering, tensor_entries(shape)));
  result->values = POOL_NEW(lowering->pool, double, tensor_entries(shape));
  result->marks = marked ? POOL_NEW(lowering->pool, uint8_t, tensor_entries(shape)) : NULL;
  if (!result->values || (marked && !result->marks)) return SHALE_ERROR_MEMORY;
  result->constant = constant_on(type, shape, type_element(TYPE_FLOAT64), result->values);
  result->constant.marks = result->marks;
  return SHALE_OK;
}

static bool is_marked(const constant *c) { return c->marks || c->origin; }

static bool has_marked_input(const graph_node *node) {
  bool marked = false;
  for (int i = 0; i < node->input_count; i++) marked |= node->inputs[i] && is_marked(&node->inputs[i]->constant);
  return marked;
}

static void copy_run(fresh_constant *to, int64_t place, const constant *from, int64_t first, int64_t count) {
  constant_read(from, first, count, SHALE_F64, to->values + place);
  for (int64_t i = 0; to->marks && i < count; i++) to->marks[place + i] = (uint8_t)constant_origin_at(from, first + i);
}

shale_status fold_reshape(lowering *lowering, constant *c, tensor_shape shape) {
  if (constant_reshape_in_place(c, shape)) return SHALE_OK;
  fresh_constant copy;
  TRY(fold_begin(lowering, c->type, shape, is_marked(c), &copy));
  copy_run(&copy, 0, c, 0, tensor_entries(shape));
  *c = copy.constant;
  return SHALE_OK;
}

static double round_to(int type, double value) {
  if (type == TYPE_BOOL) return value != 0;
  if (!type_is_real(type)) return trunc(value);
  return type == TYPE_FLOAT64 ? value : (float)value;
}

/* Where has three inputs and no function, and a cast one. Others take their inputs from left to right. */
shale_status fold_entrywise(graph_node *node, tensor_shape shape, int type) {
  double (*fold)(double, double) = node->row->fold;
  const bool chooses = node->row->least_inputs == 3, casts = node->row->lower == lower_cast;
  const int count = casts ? 1 : node->input_count;
  if (!fold && !chooses && !casts) return REFUSE("its inputs are all constants, and the operator is not folded");
  fresh_constant result;
  TRY(fold_begin(node->lowering, type, shape, has_marked_input(node), &result));
  TRY(lowering_charge(node->lowering, (count - 1) * tensor_entries(shape)));

  const constant third = chooses ? constant_repeat(node->inputs[2]->constant, shape) : (constant){0};
  for (int k = 0; k < count; k++) {
    const constant input = constant_repeat(node->inputs[k]->constant, shape);
    for (int64_t i = 0; i < result.constant.stored; i++) {
      double *value = &result.values[i];
      if (result.marks) result.marks[i] |= (uint8_t)constant_origin_at(&input, i);
      if (k == 0)
        *value = fold && node->row->most_inputs == 1 ? fold(constant_at(&input, i), 0) : constant_at(&input, i);
      else if (fold)
        *value = fold(*value, constant_at(&input, i));
      else if (k == 1)
        *value = constant_at(*value != 0 ? &input : &third, i);
    }
  }
  for (int64_t i = 0; i < result.constant.stored; i++) result.values[i] = round_to(type, result.values[i]);
  return node_give_constant(node, result.constant);
}

shale_status fold_reduce(graph_node *node, axis_set axes, tensor_shape shape) {
  const operator_row *row = node->row;
  const constant *given = &node->inputs[0]->constant;
  if (!row->fold) return REFUSE("its input is a constant, and the operator is not folded");
  const axis_list kept = axes_listed(axes_from(0, given->shape.axes) & ~axes), reduced = axes_listed(axes);
  int order[AXIS_LIMIT];
  memcpy(order, kept.at, (size_t)kept.count * sizeof *order);
  memcpy(order + kept.count, reduced.at, (size_t)reduced.count * sizeof *order);
  const constant input = constant_transpose(*given, order);

  fresh_constant result;
  TRY(fold_begin(node->lowering, input.type, shape, false, &result));
  TRY(lowering_charge(node->lowering, tensor_entries(input.shape)));
  const int64_t terms = tensor_entries(input.shape) / MAX(result.constant.stored, 1);
  for (int64_t i = 0; i < result.constant.stored; i++) {
    double value = row->usual[0];
    for (int64_t k = 0; k < terms; k++) value = row->fold(value, constant_at(&input, i * terms + k));
    if (strcmp(row->name, "ReduceMean") == 0) value /= (double)terms;
    if (strcmp(row->name, "ReduceL2") == 0) value = sqrt(value);
    result.values[i] = round_to(input.type, value);
  }
  result.constant.origin = constant_origin(&input);
  return node_give_constant(node, result.constant);
}

shale_status fold_product(graph_node *node) {
  const constant *a = &node->inputs[0]->constant, *b = &node->inputs[1]->constant;
  if (a->shape.axes < 1 || b->shape.axes != 2 || a->shape.extents[a->shape.axes - 1] != b->shape.extents[0])
    return REFUSE("a product of constants of %s and %s is not folded", tensor_phrase(a->shape).text,
                  tensor_phrase(b->shape).text);
  const int64_t depth = b->shape.extents[0], columns = b->shape.extents[1];
  tensor_shape shape = a->shape;
  shape.extents[shape.axes - 1] = columns;
  fresh_constant result;
  TRY(fold_begin(node->lowering, a->type, shape, false, &result));
  for (int64_t i = 0; i < result.constant.stored; i++) {
    double sum = 0;
    TRY(lowering_charge(node->lowering, depth));
    for (int64_t k = 0; k < depth; k++)
      sum += constant_at(a, i / columns * depth + k) * constant_at(b, k * columns + i % columns);
    result.values[i] = round_to(a->type, sum);
  }
  result.constant.origin = constant_origin(a) | constant_origin(b);
  return node_give_constant(node, result.constant);
}

static int64_t entries_after(tensor_shape shape, int axis) {
  int64_t entries = 1;
  while (++axis < shape.axes) entries *= shape.extents[axis];
  return entries;
}

shale_status fold_concat(graph_node *node, int axis, tensor_shape shape) {
  fresh_constant result;
  TRY(fold_begin(node->lowering, node->inputs[0]->type, shape, has_marked_input(node), &result));
  const int64_t line = entries_after(shape, axis - 1);
  for (int64_t k = 0, start = 0; k < node->input_count; k++) {
    const constant *input = &node->inputs[k]->constant;
    const int64_t run = entries_after(input->shape, axis - 1);
    for (int64_t i = 0; i * run < tensor_entries(input->shape); i++)
      copy_run(&result, i * line + start, input, i * run, run);
    start += run;
  }
  return node_give_constant(node, result.constant);
}

shale_status fold_gather(graph_node *node, int axis, tensor_shape shape) {
  const constant *input = &node->inputs[0]->constant, *indices = &node->inputs[1]->constant;
  const int64_t run = entries_after(input->shape, axis), extent = input->shape.extents[axis];
  const int64_t count = tensor_entries(indices->shape);
  fresh_constant result;
  TRY(fold_begin(node->lowering, input->type, shape, is_marked(input), &result));
  for (int64_t i = 0; i * run < result.constant.stored; i++) {
    int64_t index = 0;
    TRY(resolve_index(constant_at(indices, i % count), extent, &index));
    copy_run(&result, i * run, input, (i / count * extent + index) * run, run);
  }
  result.constant.origin = constant_origin(indices);
  return node_give_constant(node, result.constant);
}

static shale_status compare(lowering *lowering, const constant *a, const constant *b, bool *same) {
  const int64_t count = tensor_entries(a->shape);
  int64_t i = 0;
  while (i < count && constant_at(a, i) == constant_at(b, i)) i++;
  *same = i == count;
  return lowering_charge(lowering, i);
}

shale_status fold_is_level(lowering *lowering, const constant *c, int axis, bool *level) {
  const constant own = constant_without_repeats(*c),
                 first = constant_repeat(constant_slice(own, axis, 0, 1, 1), own.shape);
  *level = true;
  return own.shape.extents[axis] > 1 ? compare(lowering, &own, &first, level) : SHALE_OK;
}

shale_status fold_is_all(lowering *lowering, const constant *c, double value, bool *all) {
  const constant own = constant_without_repeats(*c);
  const constant wanted =
      constant_repeat(constant_on(TYPE_FLOAT64, (tensor_shape){0}, type_element(TYPE_FLOAT64), &value), own.shape);
  return compare(lowering, &own, &wanted, all);
}

shale_status lower_constant(graph_node *node) {
  if (node->wire->n_attributes != 1) return REFUSE("it needs one value");
  const Wire__Attribute *a = node->wire->attributes[0];
  const int type = strstr(a->name, "float") ? TYPE_FLOAT32 : TYPE_INT64;
  const bool listed = a->name[strlen(a->name) - 1] == 's';
  const tensor_shape shape = {.axes = listed, .extents = {(int64_t)(type == TYPE_INT64 ? a->n_integers : a->n_reals)}};
  const void *one = type == TYPE_INT64 ? (const void *)&a->integer : &a->real;
  const void *all = type == TYPE_INT64 ? (const void *)a->integers : a->reals;
  constant c = constant_on(type, shape, type_element(type), listed ? all : one);
  if (strcmp(a->name, "value") == 0) TRY(onnx_file_constant(node->lowering->file, a->tensor, &c));
  return node_give_constant(node, c);
}

shale_status lower_constant_of_shape(graph_node *node) {
  static const float zero = 0;
  const Wire__Attribute *a = node_attribute(node, "value");
  constant c = constant_on(TYPE_FLOAT32, (tensor_shape){0}, type_element(TYPE_FLOAT32), &zero);
  if (a) TRY(onnx_file_constant(node->lowering->file, a->tensor, &c));
  if (tensor_entries(c.shape) != 1) return REFUSE("it needs one value");
  c.shape.axes = 0;

  tensor_shape shape;
  TRY(node_shape(node, 0, &shape));
  TRY(tensor_check(shape));
  return node_give_constant(node, constant_repeat(c, shape));
}

static unsigned origin_of_extent(const operand *x, int axis) {
  unsigned origin = 0;
  if (is_constant(x)) return 0;
  for (const factor *f = x->view.factors; f < x->view.factors + x->view.count; f++) {
    if (f->axis == axis && f->kind == FACTOR_SAMPLES) origin |= FROM_BATCH;
    if (f->axis == axis && f->kind == FACTOR_CELLS)
      origin |= x->view.layer->open >> f->step & 1 ? FROM_OPEN_GRID : FROM_GRID;
  }
  return origin;
}

static int clamp_axis(int64_t given, int axes) {
  return (int)(given < 0 ? MAX(given, -axes) + axes : MIN(given, axes));
}

shale_status lower_shape(graph_node *node) {
  const tensor_shape shape = shape_of(node->inputs[0]);
  const int first = clamp_axis(node_integer(node, "start", 0), shape.axes);
  const int end = clamp_axis(node_integer(node, "end", shape.axes), shape.axes);
  fresh_constant result;
  TRY(fold_begin(node->lowering, TYPE_INT64, (tensor_shape){.axes = 1, .extents = {MAX(end - first, 0)}}, true,
                 &result));
  for (int axis = first; axis < end; axis++) {
    result.values[axis - first] = (double)shape.extents[axis];
    result.marks[axis - first] = (uint8_t)origin_of_extent(node->inputs[0], axis);
  }
  return node_give_constant(node, result.constant);
}

shale_status lower_size(graph_node *node) {
  const tensor_shape shape = shape_of(node->inputs[0]);
  fresh_constant result;
  TRY(fold_begin(node->lowering, TYPE_INT64, (tensor_shape){0}, false, &result));
  result.values[0] = (double)tensor_entries(shape);
  for (int axis = 0; axis < shape.axes; axis++) result.constant.origin |= origin_of_extent(node->inputs[0], axis);
  return node_give_constant(node, result.constant);
}

shale_status lower_range(graph_node *node) {
  enum { START, END, STEP };
  double given[3];
  unsigned origin = 0;
  for (int i = START; i <= STEP; i++) {
    constant c;
    TRY(node_constant(node, i, &c));
    if (tensor_entries(c.shape) != 1) return REFUSE("its input %d is not one number", i + 1);
    given[i] = constant_at(&c, 0);
    origin |= constant_origin(&c);
  }

  const double count = ceil((given[END] - given[START]) / given[STEP]);
  if (!(count <= EXTENT_LIMIT)) return REFUSE("its range is past the limit of %d entries", EXTENT_LIMIT);
  const int type = node->inputs[START]->type;
  fresh_constant result;
  TRY(fold_begin(node->lowering, type, (tensor_shape){.axes = 1, .extents = {(int64_t)fmax(count, 0)}}, false,
                 &result));
  for (int64_t i = 0; i < result.constant.stored; i++)
    result.values[i] = round_to(type, given[START] + (double)i * given[STEP]);
  result.constant.origin = origin;
  return node_give_constant(node, result.constant);
}

/* Shapes, and windows on constants. */
#include "model/onnx/constant.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

element type_element(int64_t type) {
  static const element elements[] = {
      [TYPE_FLOAT32] = {.kind = ELEMENT_FLOAT, .size = 4},   [TYPE_UINT8] = {.kind = ELEMENT_UNSIGNED, .size = 1},
      [TYPE_INT8] = {.kind = ELEMENT_SIGNED, .size = 1},     [TYPE_UINT16] = {.kind = ELEMENT_UNSIGNED, .size = 2},
      [TYPE_INT16] = {.kind = ELEMENT_SIGNED, .size = 2},    [TYPE_INT32] = {.kind = ELEMENT_SIGNED, .size = 4},
      [TYPE_INT64] = {.kind = ELEMENT_SIGNED, .size = 8},    [TYPE_BOOL] = {.kind = ELEMENT_BOOL, .size = 1},
      [TYPE_FLOAT16] = {.kind = ELEMENT_FLOAT, .size = 2},   [TYPE_FLOAT64] = {.kind = ELEMENT_FLOAT, .size = 8},
      [TYPE_UINT32] = {.kind = ELEMENT_UNSIGNED, .size = 4}, [TYPE_UINT64] = {.kind = ELEMENT_UNSIGNED, .size = 8},
      [TYPE_BFLOAT16] = {.kind = ELEMENT_BFLOAT, .size = 2}};
  return elements[type > 0 && type < COUNT(elements) ? type : 0];
}

shale_status tensor_check(tensor_shape shape) {
  double entries = 1;
  for (int axis = 0; axis < shape.axes; axis++) {
    if (shape.extents[axis] < 0 || shape.extents[axis] > EXTENT_LIMIT)
      return REFUSE("the shape %s has an extent outside 0 to %d", tensor_phrase(shape).text, EXTENT_LIMIT);
    entries *= (double)MAX(shape.extents[axis], 1);
  }
  return entries <= 0x1p40 ? SHALE_OK
                           : REFUSE("the shape %s is past the limit of 2^40 entries", tensor_phrase(shape).text);
}

int64_t tensor_entries(tensor_shape shape) {
  int64_t entries = 1;
  for (int axis = 0; axis < shape.axes; axis++) entries *= shape.extents[axis];
  return entries;
}

bool tensor_shapes_equal(tensor_shape a, tensor_shape b) {
  return a.axes == b.axes && memcmp(a.extents, b.extents, (size_t)a.axes * sizeof *a.extents) == 0;
}

phrase tensor_phrase(tensor_shape shape) {
  char list[AXIS_LIMIT * 24] = "";
  for (int axis = 0, length = 0; axis < shape.axes; axis++)
    length +=
        snprintf(list + length, sizeof list - (size_t)length, "%s%" PRId64, axis ? ", " : "", shape.extents[axis]);
  phrase result;
  snprintf(result.text, sizeof result.text, "[%.125s]", list);
  return result;
}

shale_status tensor_broadcast(tensor_shape *shape, tensor_shape other) {
  tensor_shape both = {.axes = MAX(shape->axes, other.axes)};
  for (int back = 1; back <= both.axes; back++) {
    const int64_t a = back <= shape->axes ? shape->extents[shape->axes - back] : 1;
    const int64_t b = back <= other.axes ? other.extents[other.axes - back] : 1;
    if (a != b && a != 1 && b != 1)
      return REFUSE("the shapes %s and %s do not go together", tensor_phrase(*shape).text, tensor_phrase(other).text);
    both.extents[both.axes - back] = a == 1 ? b : a;
  }
  *shape = both;
  return tensor_check(both);
}

static void lay_out(constant *c, tensor_shape shape, int64_t step) {
  c->shape = shape;
  for (int axis = shape.axes - 1; axis >= 0; step *= shape.extents[axis--]) c->strides[axis] = step;
}

constant constant_on(int type, tensor_shape shape, element stored_as, const void *data) {
  constant c = {.type = type, .stored_as = stored_as, .data = data, .stored = tensor_entries(shape)};
  lay_out(&c, shape, 1);
  return c;
}

static int64_t place_of(const constant *c, int64_t index) {
  int64_t place = c->offset;
  for (int axis = c->shape.axes - 1; axis >= 0 && index > 0; index /= c->shape.extents[axis--])
    place += index % c->shape.extents[axis] * c->strides[axis];
  return place;
}

double constant_at(const constant *c, int64_t index) {
  double value = 0;
  constant_read(c, index, 1, SHALE_F64, &value);
  return value;
}

unsigned constant_origin_at(const constant *c, int64_t index) {
  return c->origin | (c->marks ? c->marks[place_of(c, index)] : 0);
}

void constant_read(const constant *c, int64_t first, int64_t count, shale_dtype dtype, void *to) {
  const int last = c->shape.axes - 1;
  const int64_t line = last >= 0 && c->strides[last] == 1 ? c->shape.extents[last] : 1;
  for (int64_t done = 0, run = 0; done < count; done += run) {
    run = MIN(line - (first + done) % line, count - done);
    element_convert(c->stored_as, c->data + place_of(c, first + done) * c->stored_as.size, run, dtype, false,
                    (char *)to + done * (int64_t)dtype_size(dtype), 1);
  }
}

constant constant_without_repeats(constant c) {
  for (int axis = 0; axis < c.shape.axes; axis++)
    if (c.strides[axis] == 0) c.shape.extents[axis] = MIN(c.shape.extents[axis], 1);
  return c;
}

unsigned constant_origin(const constant *c) {
  const constant own = constant_without_repeats(*c);
  const int64_t count = c->marks ? tensor_entries(own.shape) : 0;
  unsigned origin = c->origin;
  for (int64_t i = 0; i < count; i++) origin |= constant_origin_at(&own, i);
  return origin;
}

constant constant_slice(constant c, int axis, int64_t start, int64_t step, int64_t count) {
  c.offset += count > 0 ? start * c.strides[axis] : 0;
  c.strides[axis] *= count > 1 ? step : 1;
  c.shape.extents[axis] = count;
  return c;
}

constant constant_transpose(constant c, const int *order) {
  constant result = c;
  for (int axis = 0; axis < c.shape.axes; axis++) {
    result.shape.extents[axis] = c.shape.extents[order[axis]];
    result.strides[axis] = c.strides[order[axis]];
  }
  return result;
}

constant constant_repeat(constant c, tensor_shape shape) {
  constant result = c;
  result.shape = shape;
  for (int axis = 0, own = c.shape.axes - shape.axes; axis < shape.axes; axis++, own++)
    result.strides[axis] = own >= 0 && c.shape.extents[own] == shape.extents[axis] ? c.strides[own] : 0;
  return result;
}

/* Only extents of 1 may come and go. */
static bool keep_strides(constant *c, tensor_shape shape) {
  constant result = *c;
  result.shape = shape;
  for (int axis = 0, own = 0; axis < shape.axes; axis++) {
    result.strides[axis] = 0;
    if (shape.extents[axis] == 1) continue;
    while (own < c->shape.axes && c->shape.extents[own] == 1) own++;
    if (own == c->shape.axes || c->shape.extents[own] != shape.extents[axis]) return false;
    result.strides[axis] = c->strides[own++];
  }
  *c = result;
  return true;
}

bool constant_reshape_in_place(constant *c, tensor_shape shape) {
  bool in_order = true, uniform = true;
  int64_t pitch = 1;
  for (int axis = c->shape.axes - 1; axis >= 0; pitch *= c->shape.extents[axis--]) {
    in_order &= c->shape.extents[axis] == 1 || c->strides[axis] == pitch;
    uniform &= c->shape.extents[axis] == 1 || c->strides[axis] == 0;
  }
  if (!in_order && !uniform) return keep_strides(c, shape);
  lay_out(c, shape, in_order);
  return true;
}

bool constant_is(const constant *a, const constant *b) {
  return a->data == b->data && a->offset == b->offset && tensor_shapes_equal(a->shape, b->shape) &&
         memcmp(a->strides, b->strides, (size_t)a->shape.axes * sizeof *a->strides) == 0;
}

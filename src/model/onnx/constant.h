/* Tensors whose values are known while a file is imported. */
#ifndef MODEL_ONNX_CONSTANT_H
#define MODEL_ONNX_CONSTANT_H

#include "base/memory.h"
#include "io/element.h"

enum { AXIS_LIMIT = 8, EXTENT_LIMIT = INT32_MAX };

/* ONNX's numbers for the types of entries. */
enum {
  TYPE_FLOAT32 = 1,
  TYPE_UINT8 = 2,
  TYPE_INT8 = 3,
  TYPE_UINT16 = 4,
  TYPE_INT16 = 5,
  TYPE_INT32 = 6,
  TYPE_INT64 = 7,
  TYPE_BOOL = 9,
  TYPE_FLOAT16 = 10,
  TYPE_FLOAT64 = 11,
  TYPE_UINT32 = 12,
  TYPE_UINT64 = 13,
  TYPE_BFLOAT16 = 16
};

/* Its size is 0 for a type that is none of those. */
element type_element(int64_t type);

static inline bool type_is_real(int64_t type) { return type_element(type).kind >= ELEMENT_FLOAT; }

typedef struct {
  int axes;
  int64_t extents[AXIS_LIMIT];
} tensor_shape;

/* Refuses a shape with too many entries. The product of any of a checked shape's extents is safe to take. */
shale_status tensor_check(tensor_shape shape);
int64_t tensor_entries(tensor_shape shape);
bool tensor_shapes_equal(tensor_shape a, tensor_shape b);
phrase tensor_phrase(tensor_shape shape);

/* Widens `shape` to what NumPy would repeat both to. */
shale_status tensor_broadcast(tensor_shape *shape, tensor_shape other);

/* What a number was computed from, if that is an extent which differs from call to call. */
enum { FROM_BATCH = 1, FROM_GRID = 2, FROM_OPEN_GRID = 4 };

/* A strided window on stored values, so that slices, transposes and repeats cost nothing. */
typedef struct {
  const char *name; /* in the file, or NULL */
  int type;
  tensor_shape shape;
  int64_t strides[AXIS_LIMIT], offset;
  element stored_as;
  const char *data;
  int64_t stored;       /* the count of those values */
  const uint8_t *marks; /* their origins, or NULL */
  unsigned origin;      /* of all entries */
} constant;

/* On values that lie in C order, and outlast it. */
constant constant_on(int type, tensor_shape shape, element stored_as, const void *data);

/* Entries by their number in C order. Integers past 2^53 are rounded. */
double constant_at(const constant *c, int64_t index);
unsigned constant_origin_at(const constant *c, int64_t index);
void constant_read(const constant *c, int64_t first, int64_t count, shale_dtype dtype, void *to);

/* The origins of all its entries together. */
unsigned constant_origin(const constant *c);

/* Other windows on the same values. Axis i of the second is axis order[i], and the third needs a shape that suits. */
constant constant_slice(constant c, int axis, int64_t start, int64_t step, int64_t count);
constant constant_transpose(constant c, const int *order);
constant constant_repeat(constant c, tensor_shape shape);

/* The window with an extent of 1 wherever entries repeat. */
constant constant_without_repeats(constant c);

/* Gives it another shape with as many entries, and returns false if that takes a copy. */
bool constant_reshape_in_place(constant *c, tensor_shape shape);

/* Whether two are the same window on the same stored values, whatever their names. */
bool constant_is(const constant *a, const constant *b);

#endif

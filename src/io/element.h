/* The types that files store, and their conversion to a matrix's. */
#ifndef IO_ELEMENT_H
#define IO_ELEMENT_H

#include "base/dtype.h"
#include "base/text.h"

typedef enum { ELEMENT_BOOL, ELEMENT_SIGNED, ELEMENT_UNSIGNED, ELEMENT_FLOAT, ELEMENT_BFLOAT } element_kind;

typedef struct {
  element_kind kind;
  int size;
  bool big_endian;
} element;

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "values are written as they lie in memory");

static inline element element_of(shale_dtype dtype) {
  return (element){dtype_is_real(dtype) ? ELEMENT_FLOAT : ELEMENT_SIGNED, (int)dtype_size(dtype), false};
}

static inline bool element_is(element e, shale_dtype dtype) {
  return e.kind == element_of(dtype).kind && e.size == element_of(dtype).size && !e.big_endian;
}

/* The narrowest dtype that holds it. */
shale_dtype element_dtype(element type);

/* Such as "uint8". */
phrase element_name(element type);

/* The value at `from`, for messages. */
phrase element_phrase(element type, const void *from);

/* Converts `count` values to entries `step` apart, and returns the position of the first that the dtype cannot hold,
 * or `count`. An integer must be exact; a real is rounded, and fails only by not being `finite` when asked to be.
 * Values that already have the dtype may be checked in place. */
int64_t element_convert(element type, const void *from, int64_t count, shale_dtype dtype, bool finite, void *to,
                        int64_t step);

/* Why a value was refused, to follow it in a message. */
const char *element_complaint(shale_dtype dtype);

#endif

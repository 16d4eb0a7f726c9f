/* Numbers in data files: read exactly and written shortly, in any locale. */
#ifndef IO_TEXT_NUMBER_H
#define IO_TEXT_NUMBER_H

#include "base/dtype.h"

#include <math.h>
#include <string.h>

enum { NUMBER_TEXT_LIMIT = 400, NUMBER_PRINT_BYTES = 32 };

typedef struct {
  double real;     /* correctly rounded */
  int64_t integer; /* if `whole` */
  bool whole;
  char mark;      /* the decimal mark that it shows or implies, '.' or ',', or 0 */
  bool ambiguous; /* as 1,234 or 1.234, where the mark may group thousands */
} number;

/* Whether all the text is a number: with either decimal mark, an E or D exponent or grouped thousands, or nan, inf,
 * true or false. A `decimal` other than 0 settles what is ambiguous. */
bool number_parse(const char *text, const char *end, char decimal, number *result);

/* Stores a value, and tells whether the dtype holds it: an integer exactly, and a real as `finite` if that is asked. */
static inline bool number_store(const number *value, shale_dtype dtype, bool finite, void *to) {
  float single = (float)value->real;
  int32_t narrow = (int32_t)value->integer;
  switch (dtype) {
  case SHALE_F32: memcpy(to, &single, 4); return !finite || isfinite(single);
  case SHALE_F64: memcpy(to, &value->real, 8); return !finite || isfinite(value->real);
  case SHALE_I32: memcpy(to, &narrow, 4); return value->whole && narrow == value->integer;
  default: memcpy(to, &value->integer, 8); return value->whole;
  }
}

/* Writes the shortest text that reads back as the value, and returns its length. */
int number_print(char *to, shale_dtype dtype, const void *value);

#endif

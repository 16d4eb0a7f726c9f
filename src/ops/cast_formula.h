/* Casts to the integer types, defined for every value and the same on the host and the GPU: they truncate and
 * saturate, and NaN becomes 0. */
#ifndef OPS_CAST_FORMULA_H
#define OPS_CAST_FORMULA_H

#include "base/philox.h"

HOST_AND_DEVICE int32_t cast_real_to_int32(double x) {
  if (x >= 2147483647.0) return INT32_MAX;
  if (x <= -2147483648.0) return INT32_MIN;
  return x == x ? (int32_t)x : 0;
}

HOST_AND_DEVICE int64_t cast_real_to_int64(double x) {
  if (x >= 9223372036854775808.0) return INT64_MAX;
  if (x <= -9223372036854775808.0) return INT64_MIN;
  return x == x ? (int64_t)x : 0;
}

HOST_AND_DEVICE int32_t cast_int64_to_int32(int64_t x) {
  return x > INT32_MAX ? INT32_MAX : x < INT32_MIN ? INT32_MIN : (int32_t)x;
}

#endif

/* Element types. */
#ifndef BASE_DTYPE_H
#define BASE_DTYPE_H

#include <shale/base.h>
#include <stdbool.h>
#include <stddef.h>

/* In the order of shale_dtype, for options_choice. */
#define DTYPE_NAMES "float32|float64|int32|int64"

static inline size_t dtype_size(shale_dtype dtype) { return dtype == SHALE_F32 || dtype == SHALE_I32 ? 4 : 8; }

static inline bool dtype_is_real(shale_dtype dtype) { return dtype == SHALE_F32 || dtype == SHALE_F64; }

static inline const char *dtype_name(shale_dtype dtype) {
  static const char *const names[] = {"float32", "float64", "int32", "int64"};
  return names[dtype];
}

#endif

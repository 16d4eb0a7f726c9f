/* The loops of the operators that are exact on integers. */
#include "ops/operators.h"

/* A line that lets NaN through compares a value with itself. */
#pragma GCC diagnostic ignored "-Wtautological-compare"

// clang-format off
#define INTEGER_LOOPS(name, narrow, wide, reads, formula)                                                              \
  SHALE_SCALAR(name##_entry_32, narrow, reads, formula)                                                                \
  SHALE_SCALAR(name##_entry_64, wide, reads, formula)                                                                  \
  SHALE_LOOP(name##_loop_32, name##_entry_32, narrow, 4, 0)                                                            \
  SHALE_LOOP(name##_loop_64, name##_entry_64, wide, 2, 0)
#define TABLE_ROW(name) [OPERATOR_##name] = {name##_loop_32, name##_loop_64},

#define OPERATORS_EXACT_ONLY
#undef SHALE_UNARY
#undef SHALE_BINARY
#define SHALE_UNARY(name, value, ...) INTEGER_LOOPS(name, int32_t, int64_t, x, value)
#define SHALE_BINARY(name, value, ...) INTEGER_LOOPS(name, int32_t, int64_t, ab, value)
#include "ops/list.h"
INTEGER_LOOPS(where, int32_t, int64_t, aby, WHERE_FORMULA)
INTEGER_LOOPS(add, uint32_t, uint64_t, ab, a + b)

#undef SHALE_UNARY
#undef SHALE_BINARY
#define SHALE_UNARY(name, ...) TABLE_ROW(name)
#define SHALE_BINARY(name, ...) TABLE_ROW(name)
static shale_loop *const loops[OPERATOR_REGISTERED + 1][2] = {
#include "ops/list.h"
  TABLE_ROW(where)
  TABLE_ROW(add)
};
// clang-format on

shale_loop *operator_integer_loop(int number, shale_dtype dtype) { return loops[number][dtype == SHALE_I64]; }

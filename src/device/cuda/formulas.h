/* The built-in operators' lines as types: formula<formula_number(OPERATOR_relu, 0)>::at(a, b, y, g). */
#ifndef DEVICE_CUDA_FORMULAS_H
#define DEVICE_CUDA_FORMULAS_H

#include "device/cuda/fusion.h"

template <int number> struct formula;

#undef SHALE_UNARY
#undef SHALE_BINARY

// clang-format off
#define FORMULA(name, part, reads, text)                                                                               \
  template <class T> SHALE_SCALAR(scalar_##name##_##part, T, reads, text)                                              \
  template <> struct formula<formula_number(OPERATOR_##name, part)> {                                                  \
    template <class T> static __device__ T at(T a, T b, T y, T g) { return scalar_##name##_##part(a, b, y, g, 1); }    \
  };
#define SHALE_UNARY(name, value, keeps, gradient) FORMULA(name, 0, x, value) FORMULA(name, 1, keeps, gradient)
#define SHALE_BINARY(name, value, a_keeps, a_gradient, b_keeps, b_gradient)                                            \
  FORMULA(name, 0, ab, value) FORMULA(name, 1, a_keeps, a_gradient) FORMULA(name, 2, b_keeps, b_gradient)
#include "ops/list.h"
FORMULA(where, 0, aby, WHERE_FORMULA)
// clang-format on

#undef SHALE_UNARY
#undef SHALE_BINARY

#endif

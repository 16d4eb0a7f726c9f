/* Scalar maths for operator lines, in C, C++ and CUDA. Each function works in float if its arguments are floats or
 * integers, and otherwise in double. Those that maths_real.h defines are inline vector code anywhere; those that it
 * takes from the C library are vectorised by gcc with glibc 2.35 or later on x86-64, and are scalar calls elsewhere. */
#ifndef SHALE_MATHS_H
#define SHALE_MATHS_H

#include <math.h>
#include <stdint.h>
#include <string.h>

#define SHALE_UNUSED __attribute__((unused))
#ifdef __CUDACC__
#define SHALE_INLINE static __host__ __device__ inline SHALE_UNUSED
#else
#define SHALE_INLINE static inline __attribute__((always_inline, unused))
#endif

/* Opens a function's body, and keeps clang from fusing its products and sums. gcc is told at each loop. */
#if defined(__clang__) && !defined(__CUDACC__)
#define SHALE_UNCONTRACTED _Pragma("clang fp contract(off)")
#else
#define SHALE_UNCONTRACTED
#endif

/* Every function takes this as its last argument. The lowest bit says whether a multiply-add is one instruction, and
 * the others are 0. An operator's loop hides it with the value for its own instruction set. */
#if defined(__FMA__) || defined(__aarch64__) || defined(__FP_FAST_FMA) || defined(__CUDA_ARCH__)
enum { shale_fused = 1 };
#else
enum { shale_fused = 0 };
#endif

#define SHALE_JOIN(a, b) a##b
#define SHALE_FOR_TYPE(name, suffix) SHALE_JOIN(name, suffix)
#ifdef __cplusplus
#define SHALE_INSTANCE(name) name##_real
#define SHALE_CALL1(name, x) name##_real((decltype((x)*1.0F))(x), shale_fused)
#define SHALE_CALL2(name, a, b) name##_real((decltype((a)*1.0F * (b)))(a), (decltype((a)*1.0F * (b)))(b), shale_fused)
#else
#define SHALE_INSTANCE(name) SHALE_FOR_TYPE(name##_, SHALE_SUFFIX)
#define SHALE_CALL1(name, x) _Generic((x)*1.0F, float : name##_f32, default : SHALE_WIDEST(name))(x, shale_fused)
#define SHALE_CALL2(name, a, b)                                                                                        \
  _Generic((a)*1.0F * (b), float : name##_f32, default : SHALE_WIDEST(name))(a, b, shale_fused)
#endif

#define shale_abs(x) SHALE_CALL1(shale_abs, x)
#define shale_sqrt(x) SHALE_CALL1(shale_sqrt, x)
#define shale_round(x) SHALE_CALL1(shale_round, x)
#define shale_floor(x) SHALE_CALL1(shale_floor, x)
#define shale_ceil(x) SHALE_CALL1(shale_ceil, x)
#define shale_trunc(x) SHALE_CALL1(shale_trunc, x)
#define shale_exp(x) SHALE_CALL1(shale_exp, x)
#define shale_expm1(x) SHALE_CALL1(shale_expm1, x)
#define shale_log(x) SHALE_CALL1(shale_log, x)
#define shale_log1p(x) SHALE_CALL1(shale_log1p, x)
#define shale_sin(x) SHALE_CALL1(shale_sin, x)
#define shale_cos(x) SHALE_CALL1(shale_cos, x)
#define shale_tan(x) SHALE_CALL1(shale_tan, x)
#define shale_asin(x) SHALE_CALL1(shale_asin, x)
#define shale_acos(x) SHALE_CALL1(shale_acos, x)
#define shale_atan(x) SHALE_CALL1(shale_atan, x)
#define shale_sinh(x) SHALE_CALL1(shale_sinh, x)
#define shale_cosh(x) SHALE_CALL1(shale_cosh, x)
#define shale_tanh(x) SHALE_CALL1(shale_tanh, x)
#define shale_asinh(x) SHALE_CALL1(shale_asinh, x)
#define shale_acosh(x) SHALE_CALL1(shale_acosh, x)
#define shale_atanh(x) SHALE_CALL1(shale_atanh, x)
#define shale_erf(x) SHALE_CALL1(shale_erf, x)
#define shale_erfc(x) SHALE_CALL1(shale_erfc, x)
#define shale_erfinv(x) SHALE_CALL1(shale_erfinv, x)
#define shale_sigmoid(x) SHALE_CALL1(shale_sigmoid, x)
#define shale_softplus(x) SHALE_CALL1(shale_softplus, x)
#define shale_copysign(a, b) SHALE_CALL2(shale_copysign, a, b)
#define shale_fmod(a, b) SHALE_CALL2(shale_fmod, a, b)
#define shale_pow(a, b) SHALE_CALL2(shale_pow, a, b)
#define shale_atan2(a, b) SHALE_CALL2(shale_atan2, a, b)

/* The standard normal density, its distribution function, and the approximation of that in gelu_tanh. */
#define shale_normal_pdf(x) SHALE_CALL1(shale_normal_pdf, x)
#define shale_normal_cdf(x) SHALE_CALL1(shale_normal_cdf, x)
#define shale_logistic_cdf(x) SHALE_CALL1(shale_logistic_cdf, x)

/* Clamps, which let NaN through. */
#define shale_at_least(x, bound) SHALE_CALL2(shale_at_least, x, bound)
#define shale_at_most(x, bound) SHALE_CALL2(shale_at_most, x, bound)

/* While the float functions are being defined, the double ones cannot be named. */
#define SHALE_WIDEST(name) name##_f32
#define SHALE_SINGLE 1
#include <shale/maths_real.h>
#undef SHALE_SINGLE
#undef SHALE_WIDEST

#define SHALE_WIDEST(name) name##_f64
#define SHALE_SINGLE 0
#include <shale/maths_real.h>
#undef SHALE_SINGLE

#endif

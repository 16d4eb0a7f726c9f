/* Operators of your own. One line gives the value and the gradient, and makes loops for both real types and every
 * vector instruction set (and, under nvcc, CUDA kernels):
 *
 *   SHALE_UNARY(cube, x * x * x, x, 3 * g * x * x)
 *   SHALE_BINARY(norm, shale_sqrt(a * a + b * b), ay, g * a / y, by, g * b / y)
 *   ...
 *   shale_operator_register(context, &cube_operator);
 *
 * The operand is `x`, or `a` and `b`; the result is `y`, the result's gradient is `g`, and all have the type `real`.
 * Before each gradient stands what it needs kept: none, x, y or xy; or none, a, b, y, ab, ay, by or aby.
 * Compile with -O2. The loops carry the other settings that they need, and the rest of the file keeps its own. */
#ifndef SHALE_OPERATOR_H
#define SHALE_OPERATOR_H

#include <shale/base.h>
#include <shale/loops.h>

typedef struct shale_context shale_context;

/* What the macros define, as the static constant NAME_operator. Fields are only ever added at the end. */
typedef struct shale_operator {
  size_t size; /* of this struct, where the macro was compiled */
  const char *name;
  int arity;
  shale_formula parts[3]; /* the value, then each operand's gradient */
  const void *cuda;       /* its kernels, or NULL */
} shale_operator;

/* Lets expressions and layers on this context use the operator by name. The descriptor must outlive the context.
 * Registering it again does nothing; another operator's name is refused. A descriptor from the headers of any release
 * is accepted; of one that is newer than the library, the added fields are ignored. Collective. */
SHALE_API shale_status shale_operator_register(shale_context *context, const shale_operator *descriptor);

/* Compares the named operator's gradients with finite differences, in float64 on the CPU, and fails with the first
 * point that is wrong. It passes over kinks and points outside the domain. Options:
 *   low: X, high: X   the range of the operands (default: -3 to 3)
 *   tolerance: X      relative (default: 1e-6)
 * Local. */
SHALE_API shale_status shale_operator_check(const shale_context *context, const char *name, const char *options);

/* The name of operator number `index`, from 0 with the built-in ones first, or NULL past the last. The operator owns
 * the text. Local. */
SHALE_API const char *shale_operator_name(const shale_context *context, int index);

/* The number of operands that the named operator takes, or 0 if there is none of that name. Local. */
SHALE_API int shale_operator_arity(const shale_context *context, const char *name);

#ifdef __CUDACC__
#include <shale/operator_cuda.h>
#endif

/* SHALE_CUDA_DEFINE(prefix, arity) follows the functions PREFIX_0_f32, PREFIX_0_f64, PREFIX_1_f32... of SHALE_PART. */
#ifndef SHALE_CUDA_DEFINE
#define SHALE_CUDA_DEFINE(prefix, arity)
#define SHALE_CUDA_KERNELS(prefix) NULL
#endif

// clang-format off
#define SHALE_UNARY(name, value, keeps, gradient)                                                                      \
  SHALE_PART(shale_##name##_0, x, value)                                                                               \
  SHALE_PART(shale_##name##_1, keeps, gradient)                                                                        \
  SHALE_CUDA_DEFINE(shale_##name, 1)                                                                                   \
  static const shale_operator name##_operator = {                                                                      \
      sizeof(shale_operator), #name, 1,                                                                                \
      {SHALE_FORMULA(shale_##name##_0, x, #value, 1), SHALE_GRADIENT(shale_##name##_1, keeps, #gradient),              \
       {NULL, 0, {{NULL}}}},                                                                                           \
      SHALE_CUDA_KERNELS(shale_##name)};

#define SHALE_BINARY(name, value, a_keeps, a_gradient, b_keeps, b_gradient)                                            \
  SHALE_PART(shale_##name##_0, ab, value)                                                                              \
  SHALE_PART(shale_##name##_1, a_keeps, a_gradient)                                                                    \
  SHALE_PART(shale_##name##_2, b_keeps, b_gradient)                                                                    \
  SHALE_CUDA_DEFINE(shale_##name, 2)                                                                                   \
  static const shale_operator name##_operator = {                                                                      \
      sizeof(shale_operator), #name, 2,                                                                                \
      {SHALE_FORMULA(shale_##name##_0, ab, #value, 1), SHALE_GRADIENT(shale_##name##_1, a_keeps, #a_gradient),         \
       SHALE_GRADIENT(shale_##name##_2, b_keeps, #b_gradient)},                                                        \
      SHALE_CUDA_KERNELS(shale_##name)};
// clang-format on

#endif

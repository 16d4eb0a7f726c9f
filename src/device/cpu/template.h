/* What a *_tmpl.c file is written in: `real`, `vector`, and INSTANCE(name) for the names that it exports. */
#ifndef DEVICE_CPU_TEMPLATE_H
#define DEVICE_CPU_TEMPLATE_H

#include "device/cpu/cpu.h"

#include <string.h>

#ifdef __x86_64__
#include <immintrin.h>
#endif

#if REAL_BITS == 32
typedef float real;
#else
typedef double real;
#endif

#define INSTANCE_JOIN(name, variant, bits) name##_##variant##_##bits
#define INSTANCE_EXPAND(name, variant, bits) INSTANCE_JOIN(name, variant, bits)
#define INSTANCE(name) INSTANCE_EXPAND(name, VARIANT, REAL_BITS)

#define ALWAYS_INLINE static inline __attribute__((always_inline))

/* VECTOR_BYTES comes from the build. Vectors need no alignment. */
typedef real vector __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(real)), may_alias));
#define LANES (VECTOR_BYTES * 8 / REAL_BITS)

ALWAYS_INLINE vector vector_load(const real *from) { return *(const vector *)from; }

ALWAYS_INLINE void vector_store(real *to, vector v) { *(vector *)to = v; }

ALWAYS_INLINE vector vector_of(real x) { return x - (vector){0}; }

/* a * b + c, rounded once where the instruction set can. */
ALWAYS_INLINE vector vector_multiply_add(vector a, vector b, vector c) {
#if defined(__AVX512F__) && VECTOR_BYTES == 64 && REAL_BITS == 32
  return _mm512_fmadd_ps(a, b, c);
#elif defined(__AVX512F__) && VECTOR_BYTES == 64
  return _mm512_fmadd_pd(a, b, c);
#elif defined(__FMA__) && VECTOR_BYTES == 32 && REAL_BITS == 32
  return _mm256_fmadd_ps(a, b, c);
#elif defined(__FMA__) && VECTOR_BYTES == 32
  return _mm256_fmadd_pd(a, b, c);
#elif defined(__aarch64__)
  for (int i = 0; i < LANES; i++)
    c[i] = REAL_BITS == 32 ? __builtin_fmaf(a[i], b[i], c[i]) : __builtin_fma(a[i], b[i], c[i]);
  return c;
#else
  return a * b + c;
#endif
}

#endif

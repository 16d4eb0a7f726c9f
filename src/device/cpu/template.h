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
typedef uint32_t real_bits;
#else
typedef double real;
typedef uint64_t real_bits;
#endif

#define INSTANCE_JOIN(name, variant, bits) name##_##variant##_##bits
#define INSTANCE_EXPAND(name, variant, bits) INSTANCE_JOIN(name, variant, bits)
#define INSTANCE(name) INSTANCE_EXPAND(name, VARIANT, REAL_BITS)

#define ALWAYS_INLINE static inline __attribute__((always_inline))

/* Before a loop of up to 16 turns, whose count is known once it is inlined. Given a number, clang unrolls too late to
 * keep an array in registers. */
#ifdef __clang__
#define UNROLLED _Pragma("clang loop unroll(full)")
#else
#define UNROLLED _Pragma("GCC unroll 16")
#endif

/* VECTOR_BYTES comes from the build. Vectors need no alignment. */
typedef real vector __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(real)), may_alias));
typedef real_bits vector_bits __attribute__((vector_size(VECTOR_BYTES)));
#define LANES (VECTOR_BYTES * 8 / REAL_BITS)

/* The entries in a cache line. */
enum { LINE = 64 / sizeof(real) };

ALWAYS_INLINE void prefetch_entries(const real *start, const int64_t count) {
  UNROLLED
  for (int64_t i = 0; i < count; i += LINE) __builtin_prefetch(start + i);
}

/* The same for writing, which takes the lines from other cores' caches. */
ALWAYS_INLINE void claim_entries(const real *start, const int64_t count) {
  UNROLLED
  for (int64_t i = 0; i < count; i += LINE) __builtin_prefetch(start + i, 1);
}

ALWAYS_INLINE vector vector_load(const real *from) { return *(const vector *)from; }

ALWAYS_INLINE void vector_store(real *to, vector v) { *(vector *)to = v; }

/* Some of a vector's first lanes. Loading gives 0 in the others, and neither touches their memory. */
#if defined(__AVX512F__) && REAL_BITS == 32
typedef __mmask16 lane_mask;
ALWAYS_INLINE lane_mask first_lanes(int64_t count) { return (lane_mask)((1U << MIN(count, LANES)) - 1); }
ALWAYS_INLINE vector vector_load_part(const real *from, lane_mask m) { return _mm512_maskz_loadu_ps(m, from); }
ALWAYS_INLINE void vector_store_part(real *to, lane_mask m, vector v) { _mm512_mask_storeu_ps(to, m, v); }
#elif defined(__AVX512F__)
typedef __mmask8 lane_mask;
ALWAYS_INLINE lane_mask first_lanes(int64_t count) { return (lane_mask)((1U << MIN(count, LANES)) - 1); }
ALWAYS_INLINE vector vector_load_part(const real *from, lane_mask m) { return _mm512_maskz_loadu_pd(m, from); }
ALWAYS_INLINE void vector_store_part(real *to, lane_mask m, vector v) { _mm512_mask_storeu_pd(to, m, v); }
#elif defined(__AVX2__)
typedef struct {
  __m256i words;
  int count;
} lane_mask;
ALWAYS_INLINE lane_mask first_lanes(int64_t count) {
  const __m256i words = _mm256_set1_epi32((int)MIN(count, LANES) * (REAL_BITS / 32));
  return (lane_mask){_mm256_cmpgt_epi32(words, _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7)), (int)count};
}
ALWAYS_INLINE vector vector_load_part(const real *from, lane_mask m) {
  return (vector)_mm256_maskload_ps((const float *)from, m.words);
}
/* AMD's masked stores are slow. */
ALWAYS_INLINE void vector_store_part(real *to, lane_mask m, vector v) {
  if (m.count >= LANES) {
    vector_store(to, v);
    return;
  }
  const int bytes = m.count * (int)sizeof(real);
  __m128 rest = _mm256_castps256_ps128((__m256)v);
  char *at = (char *)to;
  if (bytes & 16) {
    memcpy(at, &rest, 16);
    rest = _mm256_extractf128_ps((__m256)v, 1);
  }
  if (bytes & 8) {
    memcpy(at + (bytes & 16), &rest, 8);
    rest = _mm_movehl_ps(rest, rest);
  }
  if (bytes & 4) memcpy(at + (bytes & 24), &rest, 4);
}
#else
typedef int lane_mask;
ALWAYS_INLINE lane_mask first_lanes(int64_t count) { return (int)MIN(count, LANES); }
ALWAYS_INLINE vector vector_load_part(const real *from, lane_mask m) {
  if (m == LANES) return vector_load(from);
  vector v = {0};
  for (int i = 0; i < m; i++) v[i] = from[i];
  return v;
}
ALWAYS_INLINE void vector_store_part(real *to, lane_mask m, vector v) {
  for (int i = 0; i < m; i++) to[i] = v[i];
}
#endif

/* Each lane from a where `choice`, the result of a comparison, holds, and from b elsewhere. */
ALWAYS_INLINE vector vector_choose(vector_bits choice, vector a, vector b) {
  return (vector)((choice & (vector_bits)a) | (~choice & (vector_bits)b));
}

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

/* A bit for each lane that is not zero; NaN is not. */
ALWAYS_INLINE uint64_t vector_nonzeros(vector v) {
#if defined(__AVX512F__) && REAL_BITS == 32
  return _mm512_cmp_ps_mask(v, (vector){0}, _CMP_NEQ_UQ);
#elif defined(__AVX512F__)
  return _mm512_cmp_pd_mask(v, (vector){0}, _CMP_NEQ_UQ);
#elif defined(__AVX2__) && REAL_BITS == 32
  return (uint64_t)_mm256_movemask_ps((vector)(v != 0));
#elif defined(__AVX2__)
  return (uint64_t)_mm256_movemask_pd((vector)(v != 0));
#else
  uint64_t bits = 0;
  for (int i = 0; i < LANES; i++) bits |= (uint64_t)(v[i] != 0) << i;
  return bits;
#endif
}

#endif

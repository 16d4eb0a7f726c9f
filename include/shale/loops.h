/* How the macros of operator.h turn a formula into loops. Nothing here is for direct use. */
#ifndef SHALE_LOOPS_H
#define SHALE_LOOPS_H

#include <shale/maths.h>
#include <stddef.h>

/* A formula's operands are the operator's first and second, its result, and the gradient of that result. */
enum { SHALE_OPERANDS = 4 };

/* The columns of a tile hold a multiple of this many bytes, so every entry goes through the same vector code. */
enum { SHALE_GRANULE = 64 };

/* Columns that lie `stride` entries apart. */
typedef struct shale_strip {
  void *data;
  int64_t stride;
} shale_strip;

/* Every operand may be read, and the result may be one of them. */
typedef struct shale_tile {
  int64_t rows, columns;
  shale_strip result, operands[SHALE_OPERANDS];
} shale_tile;

typedef void shale_loop(const shale_tile *tile);

typedef struct shale_formula {
  const char *text;
  unsigned reads;          /* a bit for each of the first three operands */
  shale_loop *loops[3][2]; /* baseline, AVX2 and AVX-512; float32 and float64 */
} shale_formula;

// clang-format off
/* Only what a line says that it keeps is declared, so a formula that reads anything else does not compile. */
#define SHALE_DECLARE(name, operand) const real name SHALE_UNUSED = operand;
#define SHALE_DECLARE_none
#define SHALE_DECLARE_x SHALE_DECLARE(x, shale_first)
#define SHALE_DECLARE_a SHALE_DECLARE(a, shale_first)
#define SHALE_DECLARE_b SHALE_DECLARE(b, shale_second)
#define SHALE_DECLARE_y SHALE_DECLARE(y, shale_result)
#define SHALE_DECLARE_xy SHALE_DECLARE_x SHALE_DECLARE_y
#define SHALE_DECLARE_ab SHALE_DECLARE_a SHALE_DECLARE_b
#define SHALE_DECLARE_ay SHALE_DECLARE_a SHALE_DECLARE_y
#define SHALE_DECLARE_by SHALE_DECLARE_b SHALE_DECLARE_y
#define SHALE_DECLARE_aby SHALE_DECLARE_ab SHALE_DECLARE_y
enum {
  SHALE_READS_none = 0, SHALE_READS_x = 1, SHALE_READS_a = 1, SHALE_READS_b = 2, SHALE_READS_ab = 3,
  SHALE_READS_y = 4, SHALE_READS_xy = 5, SHALE_READS_ay = 5, SHALE_READS_by = 6, SHALE_READS_aby = 7
};

/* The formula as a function of one entry of each operand, for the host and the GPU. */
#define SHALE_SCALAR(name, type, reads, formula)                                                                       \
  SHALE_INLINE type name(type shale_first SHALE_UNUSED, type shale_second SHALE_UNUSED,                                \
                         type shale_result SHALE_UNUSED, type g SHALE_UNUSED, int shale_fused SHALE_UNUSED) {          \
    SHALE_UNCONTRACTED                                                                                                 \
    typedef type real;                                                                                                 \
    SHALE_DECLARE_##reads                                                                                              \
    return (real)(formula);                                                                                            \
  }

/* A loop carries the settings that it needs, so the code around it keeps its own. gcc's cheap cost model makes no
 * second, scalar copy of a loop for short or unaligned columns, where the C library would give other bits. Only by
 * `flatten` does it inline a function of the caller's, which has other settings. */
#define SHALE_PRAGMA(text) _Pragma(#text)
#if defined(__CUDACC__)
#define SHALE_LOOP_SETTINGS
#define SHALE_VECTORISE(lanes)
#elif defined(__clang__)
#pragma clang diagnostic ignored "-Wpass-failed" /* a loop that calls the C library may stay scalar */
#define SHALE_LOOP_SETTINGS
#define SHALE_VECTORISE(lanes) SHALE_PRAGMA(clang loop vectorize(assume_safety) vectorize_width(lanes) interleave_count(1))
#else
#define SHALE_LOOP_SETTINGS                                                                                            \
  __attribute__((flatten, optimize("fp-contract=off", "no-trapping-math", "tree-vectorize", "vect-cost-model=cheap")))
#ifdef _OPENMP
#define SHALE_VECTORISE(lanes) SHALE_PRAGMA(omp simd simdlen(lanes))
#else
#define SHALE_VECTORISE(lanes) SHALE_PRAGMA(GCC ivdep)
#endif
#endif

#define SHALE_COLUMN(type, strip, j) ((type *)(strip).data + (j) * (strip).stride)

#define SHALE_LOOP(name, scalar, type, lanes, fused)                                                                   \
  SHALE_LOOP_SETTINGS SHALE_UNUSED static void name(const shale_tile *tile) {                                          \
    typedef type real;                                                                                                 \
    const shale_tile t = *tile;                                                                                        \
    const int64_t rows = t.rows & -(int64_t)(lanes); /* tells the compiler that there is no tail */                    \
    const int zero = (int)(t.rows & 2);              /* though the compiler cannot know it */                          \
    for (int64_t j = 0; j < t.columns; j++) {                                                                          \
      real *result = SHALE_COLUMN(real, t.result, j);                                                                  \
      const real *a = SHALE_COLUMN(real, t.operands[0], j), *b = SHALE_COLUMN(real, t.operands[1], j);                 \
      const real *y = SHALE_COLUMN(real, t.operands[2], j), *g = SHALE_COLUMN(real, t.operands[3], j);                 \
      SHALE_VECTORISE(lanes)                                                                                           \
      for (int64_t i = 0; i < rows; i++) result[i] = scalar(a[i], b[i], y[i], g[i], (fused) | zero);                   \
    }                                                                                                                  \
  }

#define SHALE_LOOPS(name, isa, target, float_lanes, double_lanes, fused)                                               \
  target SHALE_LOOP(name##_##isa##_f32, name##_f32, float, float_lanes, fused)                                         \
  target SHALE_LOOP(name##_##isa##_f64, name##_f64, double, double_lanes, fused)
#define SHALE_PAIR(name, isa, wanted) {(wanted) ? name##_##isa##_f32 : NULL, (wanted) ? name##_##isa##_f64 : NULL}

#if defined(__x86_64__) && !defined(__CUDA_ARCH__)
#define SHALE_WIDE_LOOPS(name)                                                                                         \
  SHALE_LOOPS(name, avx2, __attribute__((target("avx2,fma"))), 16, 8, 1)                                               \
  SHALE_LOOPS(name, avx512, __attribute__((target("avx512f,avx512dq,avx512vl,avx512bw,fma"))), 16, 8, 1)
#define SHALE_WIDE_PAIRS(name, wanted) SHALE_PAIR(name, avx2, wanted), SHALE_PAIR(name, avx512, wanted)
#else
#define SHALE_WIDE_LOOPS(name)
#define SHALE_WIDE_PAIRS(name, wanted) SHALE_PAIR(name, baseline, wanted), SHALE_PAIR(name, baseline, wanted)
#endif

#define SHALE_PART(name, reads, formula)                                                                               \
  SHALE_SCALAR(name##_f32, float, reads, formula)                                                                      \
  SHALE_SCALAR(name##_f64, double, reads, formula)                                                                     \
  SHALE_LOOPS(name, baseline, , 4, 2, shale_fused)                                                                     \
  SHALE_WIDE_LOOPS(name)

#define SHALE_FORMULA(name, reads, text, wanted)                                                                       \
  {text, SHALE_READS_##reads, {SHALE_PAIR(name, baseline, wanted), SHALE_WIDE_PAIRS(name, wanted)}}

/* A gradient that is just g or 0 is never run, so its loops are left out. */
#define SHALE_GRADIENT(name, reads, text)                                                                              \
  SHALE_FORMULA(name, reads, text, __builtin_strcmp(text, "g") != 0 && __builtin_strcmp(text, "0") != 0)
// clang-format on

#endif

/* What the products that skip zeros share: a word of bits marks a column's nonzeros in a run of 64 rows of B. */
#ifndef DEVICE_CPU_GEMM_MARKS_H
#define DEVICE_CPU_GEMM_MARKS_H

#include "device/cpu/gemm.h"

enum {
  STRIP_VECTORS = 8, /* as many as keep two units of latency 4 busy */
  STRIP_ROWS = STRIP_VECTORS * LANES,
  RUN = 64,
  RUNS = DEPTH / RUN,
  GROUPED_COLUMNS = (BLOCK_COLUMNS + LINE - 1) / LINE * LINE,
  AHEAD = 4 /* columns between a prefetch and its use */
};

typedef uint64_t marks[RUNS][GROUPED_COLUMNS];

/* Where a column starts in a packed B of this depth. Its entries are LINE apart. */
ALWAYS_INLINE int64_t grouped_at(int64_t column, int64_t depth) {
  return (column & -LINE) * depth + (column & (LINE - 1));
}

/* Copies a transposed B in groups of LINE columns, whose rows would otherwise collide in the cache. */
static inline void pack_groups(const product *p, real *restrict packed) {
  const int64_t whole = p->columns - p->columns % LINE, depth = p->depth;
  for (int64_t k = 0; k < depth; k++) {
    const real *row = p->b.data + k * p->b.down;
    for (int64_t j = 0; j < whole; j += LINE) {
      __builtin_prefetch(row + AHEAD * p->b.down + j);
      UNROLLED
      for (int64_t i = 0; i < LINE; i += LANES)
        vector_store(packed + j * depth + k * LINE + i, vector_load(row + j + i));
    }
    for (int64_t j = 0; whole < p->columns && j < LINE; j++)
      packed[whole * depth + k * LINE + j] = whole + j < p->columns ? row[whole + j] : 0;
  }
}

static inline void mark_groups(const product *p, const real *packed, marks marks) {
  const int64_t depth = p->depth;
  for (int64_t j = 0; j < p->columns; j += LANES)
    for (int64_t first = 0; first < depth; first += RUN / 2) {
      const real *rows = packed + j / LINE * LINE * depth + j % LINE;
      vector_bits bits = {0};
#pragma GCC unroll 4
      for (int64_t k = MIN(first + RUN / 2, depth); k-- > first;)
        bits = (bits << 1) - (vector_bits)(vector_load(rows + k * LINE) != 0);
      for (int i = 0; i < LANES; i++) {
        uint64_t *word = &marks[first / RUN][j + i], half = (uint32_t)bits[i];
        *word = first % RUN ? *word | half << RUN / 2 : half;
      }
    }
}

#endif

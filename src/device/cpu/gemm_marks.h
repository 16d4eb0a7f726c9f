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
  RUN_COST = 6,   /* of starting on a word, in nonzeros */
  SLOWER_BY = 20, /* percent, than the dense kernel, for each multiply-add */
  AHEAD = 4       /* columns between a prefetch and its use */
};

typedef uint64_t marks[RUNS][GROUPED_COLUMNS];

static inline uint64_t all_of(int64_t count) { return count >= RUN ? UINT64_MAX : ((uint64_t)1 << count) - 1; }

ALWAYS_INLINE uint64_t mark_run(const real *entries, int64_t count) {
  uint64_t bits = 0;
  int64_t k = 0;
  if (count >= RUN) {
    UNROLLED
    for (; k < RUN; k += LANES) bits |= vector_nonzeros(vector_load(entries + k)) << k;
    return bits;
  }
  for (; k + LANES <= count; k += LANES) bits |= vector_nonzeros(vector_load(entries + k)) << k;
  for (; k < count; k++) bits |= (uint64_t)(entries[k] != 0) << k;
  return bits;
}

/* Zero times anything else than a finite number must still give NaN. A whole panel can be `copied` on the way. */
ALWAYS_INLINE bool is_finite(strided a, int64_t depth, real *copy, const bool copied) {
  vector sums[STRIP_VECTORS] = {0};
  for (int64_t k = 0; k < depth; k++) {
    UNROLLED
    for (int64_t v = 0; v < STRIP_VECTORS; v++) {
      const vector entries = vector_load(a.data + k * a.across + v * LANES);
      if (copied) vector_store(copy + k * STRIP_ROWS + v * LANES, entries);
      sums[v] = vector_multiply_add(entries, (vector){0}, sums[v]);
    }
  }
  uint64_t spoilt = 0;
  UNROLLED
  for (int v = 0; v < STRIP_VECTORS; v++) spoilt |= vector_nonzeros(sums[v]);
  return spoilt == 0;
}

/* Marks up to RUN rows that are LINE apart, for a vector of columns. */
ALWAYS_INLINE void mark_side_by_side(const real *rows, int64_t depth, uint64_t *words) {
  for (int64_t first = 0; first < depth; first += RUN / 2) {
    vector_bits bits = {0};
#pragma GCC unroll 4
    for (int64_t k = MIN(first + RUN / 2, depth); k-- > first;)
      bits = (bits << 1) - (vector_bits)(vector_load(rows + k * LINE) != 0);
    for (int i = 0; i < LANES; i++)
      words[i] = first ? words[i] | (uint64_t)(uint32_t)bits[i] << RUN / 2 : (uint32_t)bits[i];
  }
}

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
    for (int64_t first = 0; first < depth; first += RUN)
      mark_side_by_side(packed + grouped_at(j, depth) + first * LINE, MIN(RUN, depth - first), &marks[first / RUN][j]);
}

#endif

/* A sweep of so few rows that they would leave a vector mostly empty. Each sum is dealt out to LINE partial sums, the
 * same on every instruction set, and those are then added half to half. */
#include "device/cpu/conv.h"

enum { TILE_SUMS = 12, PADDED_SUMS = 16, MOST_LINES = 6 };

ALWAYS_INLINE int lines_for(int rows) { return MIN(TILE_SUMS / rows, MOST_LINES); }

/* Adds the lanes that are `distance` apart: a's results go to the lower places, and b's to the upper. */
ALWAYS_INLINE vector fold(vector a, vector b, const int distance) {
  vector low, high;
  UNROLLED
  for (int i = 0; i < LANES; i++) {
    low[i] = i & distance ? b[i ^ distance] : a[i];
    high[i] = i & distance ? b[i] : a[i ^ distance];
  }
  return low + high;
}

/* The totals of LANES vectors. */
ALWAYS_INLINE vector totals_of(vector *v) {
  UNROLLED
  for (int halvings = 1; halvings <= __builtin_ctz(LANES); halvings++) {
    const int distance = LANES >> halvings;
    UNROLLED
    for (int i = 0; i < LANES / 2; i++)
      if (i < distance) v[i] = fold(v[i], v[i + distance], distance);
  }
  return v[0];
}

/* The partial sums from `lane` on, as many as a vector holds. */
ALWAYS_INLINE void add_terms(const int rows, const sweep *s, const real *const *b, int64_t lane, vector *result) {
  vector sums[TILE_SUMS] = {0};
  const real *a = s->panel + lane;
  for (const run *r = s->runs, *end = r + s->run_count; r < end; r++) {
#pragma GCC unroll 1
    for (int64_t k = r->first + lane, stop = r->end; k < stop; k += LINE, a += (int64_t)rows * LINE) {
      UNROLLED
      for (int j = 0; j < lines_for(rows); j++) {
        const vector terms = vector_load(b[j] + k);
        UNROLLED
        for (int i = 0; i < rows; i++)
          sums[j * rows + i] = vector_multiply_add(vector_load(a + (int64_t)i * LINE), terms, sums[j * rows + i]);
      }
    }
  }
  UNROLLED
  for (int i = 0; i < TILE_SUMS; i++) result[i] = sums[i];
}

ALWAYS_INLINE void sweep_tile(const int rows, const sweep *s, int64_t first) {
  const real *b[MOST_LINES];
  UNROLLED
  for (int j = 0; j < lines_for(rows); j++) b[j] = s->b + s->b_at[MIN(first + j, s->lines - 1)];
  vector parts[LINE / LANES][TILE_SUMS], sums[PADDED_SUMS];
  for (int64_t part = 0; part < LINE / LANES; part++) add_terms(rows, s, b, part * LANES, parts[part]);

  UNROLLED
  for (int i = 0; i < PADDED_SUMS; i++) {
    sums[i] = i < TILE_SUMS ? parts[0][i] : (vector){0};
    for (int part = 1; i < TILE_SUMS && part < LINE / LANES; part++) sums[i] += parts[part][i];
  }
  real totals[PADDED_SUMS];
  UNROLLED
  for (int i = 0; i < TILE_SUMS; i += LANES) vector_store(totals + i, totals_of(sums + i));

  for (int64_t j = 0; j < MIN(lines_for(rows), s->lines - first); j++) {
    real *to = (real *)s->c + s->c_at[first + j];
    for (int i = 0; i < rows; i++) to[i] = totals[j * rows + i] + s->start[i] + (s->add ? to[i] : 0);
  }
}

ALWAYS_INLINE void sweep_lines(const int rows, const sweep *s) {
  for (int64_t first = 0; first < s->lines; first += lines_for(rows)) sweep_tile(rows, s, first);
}

void INSTANCE(conv_sweep_narrow)(const sweep *s) {
  switch (s->rows) {
  case 1: sweep_lines(1, s); break;
  case 2: sweep_lines(2, s); break;
  case 3: sweep_lines(3, s); break;
  default: sweep_lines(NARROW_ROWS, s);
  }
}

/* A sweep, by register tiles of a few lines. Each line has its own pointer, so a tile may span rows of the grid. */
#include "device/cpu/conv.h"
#include "device/cpu/fixed.h"

_Static_assert(SWEEP_DEPTH % FIXED_RUN == 0 && SWEEP_DEPTH * (int64_t)(1 << 16) < INT32_MAX, "a sweep's sums must fit");

enum { MOST_LINES = 8 };

/* As many as the registers hold. */
ALWAYS_INLINE int lines_for(int vectors) { return vectors < TILE_VECTORS ? MOST_LINES : TILE_COLUMNS; }

typedef vector sums[MOST_LINES][TILE_VECTORS];
typedef vector_bits whole_sums[MOST_LINES][TILE_VECTORS];

/* What a tile's loop is compiled for. */
typedef struct {
  int vectors;
  bool lanewise, fixed;
} variant;

ALWAYS_INLINE void add_column(const variant kind, sums sum, const real *a, const real *const *b, int64_t k,
                              lane_mask last) {
  vector column[TILE_VECTORS];
  UNROLLED
  for (int64_t v = 0; v < kind.vectors; v++) column[v] = vector_load(a + v * LANES);
  UNROLLED
  for (int j = 0; j < lines_for(kind.vectors); j++) {
    UNROLLED
    for (int64_t v = 0; v < kind.vectors; v++) {
      const vector factor = !kind.lanewise         ? vector_of(b[j][k])
                            : v < kind.vectors - 1 ? vector_load(b[j] + k + v * LANES)
                                                   : vector_load_part(b[j] + k + v * LANES, last);
      sum[j][v] =
          kind.fixed ? add_term(column[v], factor, sum[j][v]) : vector_multiply_add(column[v], factor, sum[j][v]);
    }
  }
}

ALWAYS_INLINE void close_run(const variant kind, sums sum, whole_sums held) {
  UNROLLED
  for (int j = 0; j < lines_for(kind.vectors); j++) {
    UNROLLED
    for (int v = 0; v < kind.vectors; v++) {
      held[j][v] += (vector_bits)sum[j][v] - (vector_bits)vector_of(START);
      sum[j][v] = vector_of(START);
    }
  }
}

ALWAYS_INLINE void store_reals(const variant kind, const sweep *s, int64_t first, sums sum, lane_mask last) {
  const int64_t lines = s->lines - first;
  const bool add = s->add;
  real *const c = s->c;
  UNROLLED
  for (int j = 0; j < lines_for(kind.vectors); j++) {
    if (j >= lines) continue;
    real *to = c + s->c_at[first + j];
    UNROLLED
    for (int v = 0; v < kind.vectors; v++, to += LANES) {
      vector total = sum[j][v];
      if (add) total += v < kind.vectors - 1 ? vector_load(to) : vector_load_part(to, last);
      if (v < kind.vectors - 1)
        vector_store(to, total);
      else
        vector_store_part(to, last, total);
    }
  }
}

static void store_wholes(const sweep *s, int64_t first, int64_t lines, whole_sums held) {
  const int64_t rows = s->rows, kept = s->add ? -1 : 0;
  for (int64_t j = 0; j < MIN(lines, s->lines - first); j++) {
    int64_t *to = (int64_t *)s->c + s->c_at[first + j];
    whole from[TILE_ROWS];
    memcpy(from, held[j], sizeof from);
#pragma omp simd
    for (int64_t i = 0; i < rows; i++) to[i] = from[i] + (to[i] & kept);
  }
}

ALWAYS_INLINE void sweep_tile(const variant kind, const sweep *s, int64_t first, lane_mask last) {
  const real *a = s->panel, *b[MOST_LINES];
  sums sum;
  whole_sums held;
  if (kind.fixed) memset(held, 0, sizeof held);
  UNROLLED
  for (int j = 0; j < lines_for(kind.vectors); j++) {
    const int64_t line = MIN(first + j, s->lines - 1); /* the last is repeated to fill the tile */
    b[j] = s->b + s->b_at[line];
    UNROLLED
    for (int64_t v = 0; v < kind.vectors; v++) {
      sum[j][v] = kind.fixed ? vector_of(START) : vector_load(s->start + v * LANES);
      if (!kind.fixed) __builtin_prefetch((real *)s->c + s->c_at[line] + v * LANES, 1);
    }
  }

  const int64_t step = s->step;
  for (const run *r = s->runs, *end = r + s->run_count; r < end; r++) {
#pragma GCC unroll 1
    for (int64_t k = r->first, stop = r->end; k != stop; k += step, a += (int64_t)kind.vectors * LANES)
      add_column(kind, sum, a, b, k, last);
    if (kind.fixed && (r->closes || r + 1 == end)) close_run(kind, sum, held);
  }

  if (kind.fixed)
    store_wholes(s, first, lines_for(kind.vectors), held);
  else
    store_reals(kind, s, first, sum, last);
}

ALWAYS_INLINE void sweep_lines(const variant kind, const sweep *s) {
  const lane_mask last = first_lanes(s->rows - (int64_t)(kind.vectors - 1) * LANES);
  for (int64_t first = 0; first < s->lines; first += lines_for(kind.vectors)) sweep_tile(kind, s, first, last);
}

ALWAYS_INLINE void sweep_by_height(const sweep *s, const bool lanewise, const bool fixed) {
  switch (sweep_vectors(s)) {
  case 1: sweep_lines((variant){1, lanewise, fixed}, s); break;
#if TILE_VECTORS == 4
  case 2: sweep_lines((variant){2, lanewise, fixed}, s); break;
  case 3: sweep_lines((variant){3, lanewise, fixed}, s); break;
#endif
  default: sweep_lines((variant){TILE_VECTORS, lanewise, fixed}, s);
  }
}

void INSTANCE(conv_sweep)(const sweep *s) {
  if (s->fixed && s->lanewise)
    sweep_by_height(s, true, true);
  else if (s->fixed)
    sweep_by_height(s, false, true);
  else if (s->lanewise)
    sweep_by_height(s, true, false);
  else
    sweep_by_height(s, false, false);
}

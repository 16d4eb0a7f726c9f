/* A sweep, by register tiles of a few lines. Each line has its own pointer, so a tile may span rows of the grid. */
#include "device/cpu/conv.h"

_Static_assert(SWEEP_DEPTH % FIXED_RUN == 0 && SWEEP_DEPTH * (int64_t)(1 << 16) < INT32_MAX, "a sweep's sums must fit");

enum { MOST_LINES = 8, PART_LINES = 24 /* whole tiles of every width */ };

/* As many as the registers hold. */
ALWAYS_INLINE int lines_for(int vectors) { return vectors < TILE_VECTORS ? MOST_LINES : TILE_COLUMNS; }

typedef vector sums[MOST_LINES][TILE_VECTORS];
typedef vector_bits whole_sums[MOST_LINES][TILE_VECTORS];

/* What a tile's loop is compiled for. */
typedef struct {
  int vectors;
  bool lanewise, fixed;
} variant;

/* Some rows of some lines. */
typedef struct {
  const sweep *sweep;
  int64_t row, rows, first, end;
} part;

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

ALWAYS_INLINE void store_reals(const variant kind, part p, int64_t first, sums sum, lane_mask last) {
  const sweep *s = p.sweep;
  const int64_t lines = s->lines - first;
  const bool add = s->add;
  real *const c = (real *)s->c + p.row;
  UNROLLED
  for (int j = 0; j < lines_for(kind.vectors); j++) {
    if (j >= lines) continue;
    real *to = c + s->c_at[first + j];
    UNROLLED
    for (int v = 0; v < kind.vectors; v++, to += LANES) {
      vector total = {0};
      if (add) total = v < kind.vectors - 1 ? vector_load(to) : vector_load_part(to, last);
      total += sum[j][v];
      if (v < kind.vectors - 1)
        vector_store(to, total);
      else
        vector_store_part(to, last, total);
    }
  }
}

ALWAYS_INLINE void sweep_tile(const variant kind, part p, int64_t first, lane_mask last) {
  const sweep *s = p.sweep;
  const real *a = s->panel + p.row, *b[MOST_LINES];
  sums sum;
  whole_sums held;
  if (kind.fixed) memset(held, 0, sizeof held);
  UNROLLED
  for (int j = 0; j < lines_for(kind.vectors); j++) {
    const int64_t line = MIN(first + j, s->lines - 1); /* the last is repeated to fill the tile */
    b[j] = s->b + s->b_at[line] + (kind.lanewise ? p.row : 0);
    UNROLLED
    for (int64_t v = 0; v < kind.vectors; v++) {
      sum[j][v] = kind.fixed ? vector_of(START) : vector_load(s->start + p.row + v * LANES);
    }
    const int64_t later = MIN(line + PART_LINES, s->lines - 1), entries = (int64_t)kind.vectors * LANES;
    if (!kind.fixed) claim_entries((real *)s->c + s->c_at[later] + p.row, entries);
    if (kind.lanewise && s->run_count > 0)
      prefetch_entries(s->b + s->b_at[later] + p.row + s->runs[s->run_count - 1].first, entries);
  }

  const int64_t step = s->step, height = sweep_vectors(s) * LANES;
  for (const run *r = s->runs, *end = r + s->run_count; r < end; r++) {
#pragma GCC unroll 1
    for (int64_t k = r->first, stop = r->end; k != stop; k += step, a += height) add_column(kind, sum, a, b, k, last);
    if (kind.fixed && (r->closes || r + 1 == end)) close_run(kind, sum, held);
  }

  if (!kind.fixed) store_reals(kind, p, first, sum, last);
  for (int64_t j = 0; kind.fixed && j < MIN(lines_for(kind.vectors), s->lines - first); j++)
    sweep_store_wholes(s, first + j, p.row, p.rows, held[j]);
}

ALWAYS_INLINE void sweep_part(const variant kind, part p) {
  const lane_mask last = first_lanes(p.rows - (int64_t)(kind.vectors - 1) * LANES);
  for (int64_t first = p.first; first < p.end; first += lines_for(kind.vectors)) sweep_tile(kind, p, first, last);
}

/* A tall panel takes a few lines through all its rows, while they are in cache. */
ALWAYS_INLINE void sweep_by_height(const sweep *s, const bool lanewise, const bool fixed) {
  for (int64_t first = 0; first < s->lines; first += PART_LINES)
    for (int64_t row = 0; row < s->rows; row += TILE_ROWS) {
      const part p = {.sweep = s,
                      .row = row,
                      .rows = MIN(TILE_ROWS, s->rows - row),
                      .first = first,
                      .end = MIN(first + PART_LINES, s->lines)};
      switch (divide_up(p.rows, LANES)) {
      case 1: sweep_part((variant){1, lanewise, fixed}, p); break;
#if TILE_VECTORS == 4
      case 2: sweep_part((variant){2, lanewise, fixed}, p); break;
      case 3: sweep_part((variant){3, lanewise, fixed}, p); break;
#endif
      default: sweep_part((variant){TILE_VECTORS, lanewise, fixed}, p);
      }
    }
}

void INSTANCE(conv_sweep)(const sweep *s) {
  const bool lanewise = s->kind == SWEEP_LANEWISE;
  if (s->kind == SWEEP_NARROW)
    INSTANCE(conv_sweep_narrow)(s);
  else if (s->kind == SWEEP_SPARSE)
    INSTANCE(conv_sweep_sparse)(s);
  else if (s->fixed && lanewise)
    sweep_by_height(s, true, true);
  else if (s->fixed)
    sweep_by_height(s, false, true);
  else if (lanewise)
    sweep_by_height(s, true, false);
  else
    sweep_by_height(s, false, false);
}

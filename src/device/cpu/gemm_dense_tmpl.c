/* A block of the product by register tiles. A panel of A stays in the level 1 cache while B's columns stream past. */
#include "device/cpu/gemm.h"

/* With 16 registers, a last few rows are better added to the panel before them than left alone. Its tiles are then half
 * as wide. */
enum { MOST_VECTORS = TILE_VECTORS == 2 ? 3 : TILE_VECTORS, MOST_ROWS = MOST_VECTORS * LANES };

typedef struct {
  int64_t depth;
  strided a, b; /* a.down is 1 */
  real *c;
  int64_t c_stride;
  const real *bias; /* what the sums start from */
  bool add;         /* to what c holds */
  int64_t last;     /* the rows in the last vector */
} tile;

ALWAYS_INLINE void store_tile(const tile *t, int vectors, int columns, vector sum[][MOST_VECTORS]) {
  const bool add = t->add, ragged = t->last < LANES;
  const int64_t c_stride = t->c_stride, last = t->last;
  real *c = t->c;
  UNROLLED
  for (int j = 0; j < columns; j++) {
    UNROLLED
    for (int v = 0; v < vectors; v++) {
      real *to = c + j * c_stride + (int64_t)v * LANES;
      if (v < vectors - 1 || !ragged)
        vector_store(to, sum[j][v] + (add ? vector_load(to) : (vector){0}));
      else
        vector_store_part(to, first_lanes(last),
                          sum[j][v] + (add ? vector_load_part(to, first_lanes(last)) : (vector){0}));
    }
  }
}

ALWAYS_INLINE void multiply_tile(const tile *t, int vectors, int columns) {
  vector sum[TILE_COLUMNS][MOST_VECTORS];
  const real *a = t->a.data, *b = t->b.data, *bias = t->bias;
  const int64_t a_step = t->a.across, b_step = t->b.down, b_stride = t->b.across, c_stride = t->c_stride;
  real *c = t->c;
  UNROLLED
  for (int j = 0; j < columns; j++) {
    UNROLLED
    for (int v = 0; v < vectors; v++) {
      sum[j][v] = vector_load(bias + (int64_t)v * LANES);
      __builtin_prefetch(c + j * c_stride + (int64_t)v * LANES, 1);
    }
  }
  /* Unrolled, this loop runs out of registers. */
#pragma GCC unroll 1
  for (int64_t k = t->depth; k > 0; k--, a += a_step, b += b_step) {
    vector column[MOST_VECTORS];
    UNROLLED
    for (int v = 0; v < vectors; v++) column[v] = vector_load(a + (int64_t)v * LANES);
    UNROLLED
    for (int j = 0; j < columns; j++) {
      vector factor = vector_of(b[j * b_stride]);
      UNROLLED
      for (int v = 0; v < vectors; v++) sum[j][v] = vector_multiply_add(column[v], factor, sum[j][v]);
    }
  }
  store_tile(t, vectors, columns, sum);
}

ALWAYS_INLINE void multiply_columns(const tile *t, int vectors, int64_t columns) {
  switch (vectors > TILE_VECTORS ? MIN(columns, TILE_COLUMNS / 2) : columns) {
  case 1: multiply_tile(t, vectors, 1); break;
  case 2: multiply_tile(t, vectors, 2); break;
  case 3: multiply_tile(t, vectors, 3); break;
  case 4: multiply_tile(t, vectors, 4); break;
  case 5: multiply_tile(t, vectors, 5); break;
  default: multiply_tile(t, vectors, TILE_COLUMNS);
  }
}

/* Each shape of tile is its own loop, with its sums in registers. */
static __attribute__((noinline)) void multiply(const tile *t, int64_t rows, int64_t columns) {
  if (rows <= LANES)
    multiply_columns(t, 1, columns);
  else if (rows <= 2 * (int64_t)LANES)
    multiply_columns(t, 2, columns);
#if TILE_VECTORS == 4
  else if (rows <= 3 * (int64_t)LANES)
    multiply_columns(t, 3, columns);
#endif
  else
    multiply_columns(t, MOST_VECTORS, columns);
}

static void multiply_tall(tile t, int64_t rows, int64_t columns) {
  multiply(&t, rows, columns);
  if (columns <= TILE_COLUMNS / 2) return;
  t.b = strided_at(t.b, 0, TILE_COLUMNS / 2);
  t.c += TILE_COLUMNS / 2 * t.c_stride;
  multiply(&t, rows, columns - TILE_COLUMNS / 2);
}

/* A last vector that is not whole is filled up with zeros. */
static void pack_ragged(real *restrict panel, strided a, int64_t rows, int64_t depth) {
  if (a.down != 1) {
    pack_panel(panel, MOST_ROWS, a, rows, depth);
    return;
  }
  const int64_t whole = (rows - 1) / LANES * LANES;
  for (int64_t k = 0; k < depth; k++) {
    UNROLLED
    for (int64_t i = 0; i < MOST_ROWS - LANES; i += LANES)
      if (i < whole) vector_store(panel + k * MOST_ROWS + i, vector_load(a.data + k * a.across + i));
    vector_store(panel + k * MOST_ROWS + whole,
                 vector_load_part(a.data + k * a.across + whole, first_lanes(rows - whole)));
  }
}

/* Lays a transposed block of B out tile by tile. Read in place, its rows would collide in the cache. */
static void pack_b(real *restrict packed, strided b, int64_t depth, int64_t columns) {
  for (int64_t k = 0; k < depth; k++) {
    const real *from = b.data + k * b.down;
    real *to = packed + k * TILE_COLUMNS;
    int64_t j = 0;
    for (; j + TILE_COLUMNS <= columns; j += TILE_COLUMNS) {
      __builtin_prefetch(from + 4 * b.down + j);
      memcpy(to + j * depth, from + j, sizeof(real[TILE_COLUMNS]));
    }
    for (int64_t rest = j; rest < columns; rest++) to[j * depth + rest - j] = from[rest];
  }
}

void INSTANCE(gemm_dense)(const product *block) {
  const product p = *block;
  _Alignas(64) real panel[DEPTH * MOST_ROWS], padded_bias[MOST_ROWS] = {0};
  const bool b_is_packed = p.b.down != 1;
  if (b_is_packed) pack_b(p.packed, p.b, p.depth, p.columns);
  const int64_t tiles = divide_up(p.columns, TILE_COLUMNS),
                share = divide_up(p.a.down == 1 ? p.depth : TILE_ROWS, tiles);
  /* Packing does not pay for a panel that is compact already, or hardly reused. */
  const bool compact = p.a.down == 1 && (tiles <= 2 || p.a.across * sizeof(real) <= 256);
  for (int64_t i = 0, height = 0; i < p.rows; i += height) {
    height = p.rows - i <= MOST_ROWS ? p.rows - i : TILE_ROWS;
    const bool ragged = height % LANES != 0, more = !compact && i + 2 * (int64_t)TILE_ROWS <= p.rows;
    tile t = {.depth = p.depth,
              .a = strided_at(p.a, i, 0),
              .c_stride = p.c_stride,
              .add = p.add,
              .last = (height - 1) % LANES + 1};
    if (ragged || (!compact && height > TILE_ROWS)) {
      pack_ragged(panel, t.a, height, p.depth);
      t.a = (strided){panel, 1, MOST_ROWS};
    } else if (!compact) {
      pack_panel(panel, TILE_ROWS, t.a, height, p.depth);
      t.a = (strided){panel, 1, TILE_ROWS};
    }
    t.bias = padded_bias;
    if (p.bias) t.bias = ragged ? memcpy(padded_bias, p.bias + i, (size_t)height * sizeof(real)) : p.bias + i;
    for (int64_t j = 0, run = 0; j < p.columns; j += TILE_COLUMNS, run += share) {
      if (more) prefetch_panel(strided_at(p.a, i + TILE_ROWS, 0), TILE_ROWS, p.depth, run, share);
      /* Past a few columns may lie no memory at all, which is slow to ask for. */
      if (i == 0 && !b_is_packed && tiles > 2)
        prefetch_panel(strided_at(p.b, 0, j + 2 * TILE_COLUMNS), p.depth, TILE_COLUMNS, 0, TILE_COLUMNS);
      t.b = b_is_packed ? (strided){p.packed + j * p.depth, TILE_COLUMNS, 1} : strided_at(p.b, 0, j);
      t.c = p.c + i + j * p.c_stride;
      if (height > TILE_ROWS)
        multiply_tall(t, height, p.columns - j);
      else
        multiply(&t, height, p.columns - j);
    }
  }
}

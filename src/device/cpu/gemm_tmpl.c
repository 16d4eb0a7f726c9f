/* The dense layers' product: a register tile over packed panels, with the epilogue run on each block while in cache.
 *
 * A panel of A (TILE_ROWS x depth) stays in the level 1 cache while the columns of a block of B stream past it. The
 * inner dimension is cut into slices that depend on its length alone, and every tile sums a slice in order, so an
 * entry's bits do not depend on the other extents or on the threads. */
#include "device/cpu/template.h"

#if VECTOR_BYTES == 64 || defined(__aarch64__) /* 32 registers */
#define TILE_VECTORS 4
#else
#define TILE_VECTORS 2
#endif

enum {
  TILE_ROWS = TILE_VECTORS * LANES,
  TILE_COLUMNS = 6,
  DEPTH = 288,                          /* the longest slice */
  BLOCK_COLUMNS = 264,                  /* the widest block */
  PACKED_B = 160 * 1024 / sizeof(real), /* the entries of a packed block */
  LINE = 64 / sizeof(real),
  EPILOGUE_ENTRIES = 4096
};

/* Entry (i, j) is at data[i * down + j * across]. */
typedef struct {
  const real *data;
  int64_t down, across;
} strided;

static inline strided strided_at(strided m, int64_t i, int64_t j) {
  return (strided){m.data + i * m.down + j * m.across, m.down, m.across};
}

typedef struct {
  int64_t depth;
  strided a, b; /* a.down is 1 */
  real *c;
  int64_t c_stride;
  const real *bias; /* what the sums start from */
  bool add;         /* to what c holds */
} tile;

ALWAYS_INLINE void multiply_tile(const tile *t, int vectors, int columns) {
  vector sum[TILE_COLUMNS][TILE_VECTORS];
  const real *a = t->a.data, *b = t->b.data, *bias = t->bias;
  const int64_t a_step = t->a.across, b_step = t->b.down, b_stride = t->b.across, c_stride = t->c_stride;
  real *c = t->c;
#pragma GCC unroll 6
  for (int j = 0; j < columns; j++) {
#pragma GCC unroll 4
    for (int v = 0; v < vectors; v++) {
      sum[j][v] = vector_load(bias + (int64_t)v * LANES);
      __builtin_prefetch(c + j * c_stride + (int64_t)v * LANES, 1);
    }
  }
#pragma GCC unroll 2
  for (int64_t k = t->depth; k > 0; k--, a += a_step, b += b_step) {
    vector column[TILE_VECTORS];
#pragma GCC unroll 4
    for (int v = 0; v < vectors; v++) column[v] = vector_load(a + (int64_t)v * LANES);
#pragma GCC unroll 6
    for (int j = 0; j < columns; j++) {
      vector factor = vector_of(b[j * b_stride]);
#pragma GCC unroll 4
      for (int v = 0; v < vectors; v++) sum[j][v] = vector_multiply_add(column[v], factor, sum[j][v]);
    }
  }
  const bool add = t->add;
#pragma GCC unroll 6
  for (int j = 0; j < columns; j++) {
#pragma GCC unroll 4
    for (int v = 0; v < vectors; v++) {
      real *to = c + j * c_stride + (int64_t)v * LANES;
      if (add) sum[j][v] += vector_load(to);
      vector_store(to, sum[j][v]);
    }
  }
}

ALWAYS_INLINE void multiply_columns(const tile *t, int vectors, int64_t columns) {
  switch (columns) {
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
  if (rows <= LANES) multiply_columns(t, 1, columns);
#if TILE_VECTORS == 4
  else if (rows <= 2 * (int64_t)LANES)
    multiply_columns(t, 2, columns);
  else if (rows <= 3 * (int64_t)LANES)
    multiply_columns(t, 3, columns);
#endif
  else
    multiply_columns(t, TILE_VECTORS, columns);
}

/* A tile whose rows end within a vector goes through a whole one. */
static void multiply_ragged(tile t, int64_t rows, int64_t columns) {
  real whole[TILE_COLUMNS][TILE_ROWS], *c = t.c;
  const int64_t stride = t.c_stride;
  const bool add = t.add;
  t.c = whole[0];
  t.c_stride = TILE_ROWS;
  t.add = false;
  multiply(&t, rows, columns);
  for (int64_t j = 0; j < columns; j++)
    for (int64_t i = 0; i < rows; i++) c[i + j * stride] = add ? c[i + j * stride] + whole[j][i] : whole[j][i];
}

static strided pack_a(real *restrict panel, strided a, int64_t rows, int64_t depth) {
  if (rows == TILE_ROWS && a.down == 1) {
    for (int64_t k = 0; k < depth; k++) memcpy(panel + k * TILE_ROWS, a.data + k * a.across, sizeof(real[TILE_ROWS]));
    return (strided){panel, 1, TILE_ROWS};
  }
  if (rows < TILE_ROWS) memset(panel, 0, (size_t)depth * sizeof(real[TILE_ROWS]));
  int64_t i = 0;
  for (; i + 4 <= rows; i += 4) {
    const real *from = a.data + i * a.down;
    for (int64_t k = 0; k < depth; k++, from += a.across) {
      typedef real quad __attribute__((vector_size(4 * sizeof(real)), aligned(sizeof(real)), may_alias));
      *(quad *)(panel + k * TILE_ROWS + i) = (quad){from[0], from[a.down], from[2 * a.down], from[3 * a.down]};
    }
  }
  for (; i < rows; i++)
    for (int64_t k = 0; k < depth; k++) panel[k * TILE_ROWS + i] = a.data[i * a.down + k * a.across];
  return (strided){panel, 1, TILE_ROWS};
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

/* Fetches part of the next panel of A into the level 2 cache, while the tiles of this one keep the core busy. */
static inline void prefetch_panel(strided a, int64_t first, int64_t end) {
  if (a.down == 1) {
    for (int64_t k = first; k < end; k++)
      for (int64_t i = 0; i < TILE_ROWS; i += LINE) __builtin_prefetch(a.data + k * a.across + i, 0, 2);
  } else {
    for (int64_t k = (first + LINE - 1) / LINE * LINE; k < end; k += LINE)
      for (int64_t i = 0; i < TILE_ROWS; i++) __builtin_prefetch(a.data + i * a.down + k, 0, 2);
  }
}

typedef struct {
  strided a, b;
  real *c;
  int64_t c_stride;
  const real *bias;
  bool add;
} product;

/* One slice of one block. */
static void multiply_block(product p, int64_t rows, int64_t columns, int64_t depth) {
  _Alignas(64) real panel[DEPTH * TILE_ROWS], packed[PACKED_B], padded_bias[TILE_ROWS] = {0};
  const bool b_is_packed = p.b.down != 1;
  if (b_is_packed) pack_b(packed, p.b, depth, columns);
  const int64_t tiles = (columns + TILE_COLUMNS - 1) / TILE_COLUMNS, prefetched = (depth + tiles - 1) / tiles;
  /* Packing does not pay for a panel that is compact already, or hardly reused. */
  const bool compact = p.a.down == 1 && (tiles <= 2 || p.a.across * sizeof(real) <= 256);
  for (int64_t i = 0; i < rows; i += TILE_ROWS) {
    const int64_t height = MIN(TILE_ROWS, rows - i);
    const bool ragged = height % LANES != 0, more = !compact && i + 2 * (int64_t)TILE_ROWS <= rows;
    tile t = {.depth = depth, .a = strided_at(p.a, i, 0), .c_stride = p.c_stride, .add = p.add};
    if (ragged || !compact) t.a = pack_a(panel, t.a, height, depth);
    t.bias = padded_bias;
    if (p.bias) t.bias = ragged ? memcpy(padded_bias, p.bias + i, (size_t)height * sizeof(real)) : p.bias + i;
    for (int64_t j = 0, k = 0; j < columns; j += TILE_COLUMNS, k += prefetched) {
      if (more) prefetch_panel(strided_at(p.a, i + TILE_ROWS, 0), k, MIN(depth, k + prefetched));
      t.b = b_is_packed ? (strided){packed + j * depth, TILE_COLUMNS, 1} : strided_at(p.b, 0, j);
      t.c = p.c + i + j * p.c_stride;
      if (ragged)
        multiply_ragged(t, height, MIN(TILE_COLUMNS, columns - j));
      else
        multiply(&t, height, columns - j);
    }
  }
}

static int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

/* A thread's rectangle, on the grid of threads that leaves each the least to multiply and to fetch. */
static window share_of(int64_t rows, int64_t columns, int thread, int threads) {
  const int64_t down = divide_up(rows, TILE_ROWS), across = divide_up(columns, TILE_COLUMNS);
  int best = 1;
  int64_t least = INT64_MAX;
  for (int parts = 1; parts <= threads; parts++) {
    if (threads % parts != 0) continue;
    int64_t height = divide_up(down, parts) * TILE_ROWS, width = divide_up(across, threads / parts) * TILE_COLUMNS;
    int64_t cost = height * (width + 8 * divide_up(width, BLOCK_COLUMNS)) + 8 * width;
    if (cost < least) best = parts;
    least = MIN(least, cost);
  }
  const int row = thread % best, column = thread / best;
  window w = {.row = share_start(down, row, best) * TILE_ROWS,
              .column = share_start(across, column, threads / best) * TILE_COLUMNS};
  w.rows = MIN(rows, share_start(down, row + 1, best) * TILE_ROWS) - w.row;
  w.columns = MIN(columns, share_start(across, column + 1, threads / best) * TILE_COLUMNS) - w.column;
  return w;
}

static strided operand(block b, bool transposed) {
  return (strided){block_data(b), transposed ? b.stride : 1, transposed ? 1 : b.stride};
}

void INSTANCE(cpu_gemm)(const device *device, const kernel *kernel, int thread, int threads) {
  const block c = kernel->out[0];
  const window share = threads == 1 ? (window){0, c.rows, 0, c.columns} : share_of(c.rows, c.columns, thread, threads);
  if (share.rows <= 0 || share.columns <= 0) return;
  const int64_t inner = kernel->gemm.transpose_a ? kernel->in[0].rows : kernel->in[0].columns;
  const int64_t slices = MAX(divide_up(inner, DEPTH), 1), depth = MAX(divide_up(inner, slices), 1);
  const int64_t widest = kernel->gemm.transpose_b ? MIN(BLOCK_COLUMNS, PACKED_B / depth) : BLOCK_COLUMNS;
  const int64_t tiles = divide_up(share.columns, TILE_COLUMNS);
  const int64_t width = divide_up(tiles, divide_up(tiles, widest / TILE_COLUMNS)) * TILE_COLUMNS;
  /* With nothing to sum, A and B may have no memory, and any address serves. */
  const strided a = operand(inner ? kernel->in[0] : c, inner && kernel->gemm.transpose_a);
  const strided b = operand(inner ? kernel->in[1] : c, inner && kernel->gemm.transpose_b);
  const real *bias = kernel->inputs > 2 ? (const real *)block_data(kernel->in[2]) + share.row : NULL;

  for (int64_t j = share.column, end = j + share.columns; j < end; j += width) {
    const int64_t columns = MIN(width, end - j), batch = MAX(EPILOGUE_ENTRIES / share.rows, 1);
    for (int64_t k = 0; k == 0 || k < inner; k += depth)
      multiply_block((product){strided_at(a, share.row, k), strided_at(b, k, j),
                               (real *)block_data(c) + share.row + j * c.stride, c.stride, k == 0 ? bias : NULL,
                               k > 0 || kernel->accumulate},
                     share.rows, columns, MIN(depth, inner - k));
    for (int64_t done = 0; kernel->epilogue && done < columns; done += batch)
      cpu_run_window(device, kernel->epilogue, (window){share.row, share.rows, j + done, MIN(batch, columns - done)});
  }
}

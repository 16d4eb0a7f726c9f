/* What the parts of the dense layers' product share. Each is a template. */
#ifndef DEVICE_CPU_GEMM_H
#define DEVICE_CPU_GEMM_H

#include "device/cpu/template.h"

#if VECTOR_BYTES == 64 || defined(__aarch64__) /* 32 registers */
#define TILE_VECTORS 4
#else
#define TILE_VECTORS 2
#endif

enum {
  TILE_ROWS = TILE_VECTORS * LANES,
  TILE_COLUMNS = 6,
  DEPTH = 256,                         /* of a slice */
  BLOCK_COLUMNS = 264,                 /* the widest block */
  PACKED_B = 144 * 1024 / sizeof(real) /* the entries of a block of a transposed B, in whole lines */
};

/* Entry (i, j) is at data[i * down + j * across]. One of the two steps is 1. */
typedef struct {
  const real *data;
  int64_t down, across;
} strided;

static inline strided strided_at(strided m, int64_t i, int64_t j) {
  return (strided){m.data + i * m.down + j * m.across, m.down, m.across};
}

/* One slice of one block. Each entry is a chain of multiply-adds in order, from the bias or 0, which is then added to
 * C, or to 0. That last sum turns -0 into 0, so leaving out terms that are zero changes no bit. */
typedef struct {
  int64_t rows, columns, depth;
  strided a, b;
  real *c;
  int64_t c_stride;
  const real *bias; /* may be NULL */
  bool add;
  real *packed; /* room for a transposed B */
} product;

void INSTANCE(gemm_dense)(const product *block);

/* Returns false, with nothing done, if B has too few zeros for skipping them to pay. */
bool INSTANCE(gemm_sparse)(const product *p);

/* The same of the fixed-point product, whose B is transposed. `c` takes the place of the product's. */
typedef struct {
  product product;
  block c;
  const real *largest_of_a, *largest_of_b;
  real unit;
} fixed_product;

void INSTANCE(gemm_fixed)(const fixed_product *f);

static inline int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

/* The lanes in 16 bytes, within which shuffles are cheap. */
#define SQUARE (128 / REAL_BITS)

/* Interleaves the low or the high halves of each 16 bytes of two vectors. */
ALWAYS_INLINE vector zip(vector a, vector b, const int half) {
  vector result;
  UNROLLED
  for (int i = 0; i < LANES; i++) result[i] = (i % 2 ? b : a)[i / SQUARE * SQUARE + half * SQUARE / 2 + i % SQUARE / 2];
  return result;
}

/* Turns SQUARE runs of LANES entries into LANES runs of SQUARE. */
ALWAYS_INLINE void transpose_squares(const real *from, int64_t from_stride, real *to, const int64_t to_stride) {
  vector v[SQUARE];
  UNROLLED
  for (int i = 0; i < SQUARE; i++) v[i] = vector_load(from + i * from_stride);
  UNROLLED
  for (int round = 1; round < SQUARE; round *= 2) {
    vector zipped[SQUARE];
    UNROLLED
    for (int i = 0; i < SQUARE; i++) zipped[i] = zip(v[i / 2], v[i / 2 + SQUARE / 2], i % 2);
    UNROLLED
    for (int i = 0; i < SQUARE; i++) v[i] = zipped[i];
  }
  UNROLLED
  for (int64_t k = 0; k < LANES; k++) memcpy(to + k * to_stride, (real *)&v[k % SQUARE] + k / SQUARE * SQUARE, 16);
}

/* Lays `rows` of A out as columns of `height` entries, padded with zeros. */
ALWAYS_INLINE void pack_panel(real *restrict panel, const int64_t height, strided a, int64_t rows, int64_t depth) {
  if (rows < height) memset(panel, 0, (size_t)(depth * height) * sizeof(real));
  if (a.down == 1 && rows == height) {
    for (int64_t k = 0; k < depth; k++) {
      UNROLLED
      for (int64_t i = 0; i < height; i += LANES)
        vector_store(panel + k * height + i, vector_load(a.data + k * a.across + i));
    }
    return;
  }
  const int64_t down = rows - rows % (a.down == 1 ? LANES : SQUARE), across = depth - (a.down == 1 ? 0 : depth % LANES);
  if (a.down == 1) {
    for (int64_t k = 0; k < depth; k++)
      for (int64_t i = 0; i < down; i += LANES)
        vector_store(panel + k * height + i, vector_load(a.data + k * a.across + i));
  } else {
    for (int64_t i = 0; i < down; i += SQUARE)
      for (int64_t k = 0; k < across; k += LANES)
        transpose_squares(a.data + i * a.down + k, a.down, panel + k * height + i, height);
  }
  for (int64_t i = across < depth ? 0 : down; i < rows; i++)
    for (int64_t k = i < down ? across : 0; k < depth; k++) panel[k * height + i] = a.data[i * a.down + k * a.across];
}

/* Asks for `count` contiguous runs of the next panel, so that it arrives while the present one keeps the core busy. */
ALWAYS_INLINE void prefetch_panel(strided a, const int64_t height, int64_t depth, int64_t first, int64_t count) {
  const int64_t runs = a.down == 1 ? depth : height, length = a.down == 1 ? height : depth;
  for (int64_t run = first; run < first + count && run < runs; run++) {
#pragma GCC unroll 4
    for (int64_t i = 0; i < length; i += LINE) __builtin_prefetch(a.data + run * (a.down * a.across) + i, 0, 2);
  }
}

#endif

/* The dense layers' product: shares it among threads, cuts it into blocks, and runs the epilogue on each while in
 * cache.
 *
 * The inner dimension is cut into slices of a fixed depth, so an entry's bits depend on neither the other extents, nor
 * the threads, nor which of the two kernels takes a slice. */
#include "device/cpu/gemm.h"

enum { EPILOGUE_ENTRIES = 4096 };

/* A thread's rectangle, on the grid of threads that leaves each the least to multiply and to fetch. Whole
 * columns win a near tie: they are contiguous, and a thread then keeps its samples from layer to layer. */
static window share_of(int64_t rows, int64_t columns, int thread, int threads) {
  const int64_t down = divide_up(rows, TILE_ROWS), across = divide_up(columns, TILE_COLUMNS);
  int best = 1;
  int64_t least = INT64_MAX;
  for (int parts = 1; parts <= threads; parts++) {
    if (threads % parts != 0) continue;
    int64_t height = divide_up(down, parts) * TILE_ROWS, width = divide_up(across, threads / parts) * TILE_COLUMNS;
    int64_t cost = height * (width + 8 * divide_up(width, BLOCK_COLUMNS)) + 8 * width;
    if (cost + cost / 8 >= least) continue;
    best = parts;
    least = cost;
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

static void multiply(product slice) {
  if (!INSTANCE(gemm_sparse)(&slice)) INSTANCE(gemm_dense)(&slice);
}

/* Apart, so that only training needs so much stack. */
static __attribute__((noinline)) void multiply_transposed(product slice) {
  _Alignas(64) real packed[PACKED_B + TILE_COLUMNS * DEPTH];
  slice.packed = packed;
  multiply(slice);
}

void INSTANCE(cpu_gemm)(const device *device, const kernel *kernel, int thread, int threads) {
  const block c = kernel->out[0];
  const window share = threads == 1 ? (window){0, c.rows, 0, c.columns} : share_of(c.rows, c.columns, thread, threads);
  if (share.rows <= 0 || share.columns <= 0) return;
  const int64_t inner = kernel->gemm.transpose_a ? kernel->in[0].rows : kernel->in[0].columns;
  const int64_t depth = MAX(MIN(inner, DEPTH), 1);
  const int64_t widest = kernel->gemm.transpose_b ? MIN(BLOCK_COLUMNS, PACKED_B / depth / LINE * LINE) : BLOCK_COLUMNS;
  const int64_t tiles = divide_up(share.columns, TILE_COLUMNS);
  const int64_t width = divide_up(tiles, divide_up(tiles, widest / TILE_COLUMNS)) * TILE_COLUMNS;
  /* With nothing to sum, A and B may have no memory, and any address serves. */
  const strided a = operand(inner ? kernel->in[0] : c, inner && kernel->gemm.transpose_a);
  const strided b = operand(inner ? kernel->in[1] : c, inner && kernel->gemm.transpose_b);
  const real *bias = kernel->inputs > 2 ? (const real *)block_data(kernel->in[2]) + share.row : NULL;

  for (int64_t j = share.column, end = j + share.columns; j < end; j += width) {
    const int64_t columns = MIN(width, end - j), batch = MAX(EPILOGUE_ENTRIES / share.rows, 1);
    for (int64_t k = 0; k == 0 || k < inner; k += depth) {
      const product slice = {.rows = share.rows,
                             .columns = columns,
                             .depth = MIN(depth, inner - k),
                             .a = strided_at(a, share.row, k),
                             .b = strided_at(b, k, j),
                             .c = (real *)block_data(c) + share.row + j * c.stride,
                             .c_stride = c.stride,
                             .bias = k == 0 ? bias : NULL,
                             .add = k > 0 || kernel->accumulate};
      (b.down == 1 ? multiply : multiply_transposed)(slice);
    }
    for (int64_t done = 0; kernel->epilogue && done < columns; done += batch)
      cpu_run_window(device, kernel->epilogue, (window){share.row, share.rows, j + done, MIN(batch, columns - done)});
  }
}

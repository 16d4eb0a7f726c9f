/* The dense layers' product: shares it among threads, cuts it into blocks, and runs the epilogue on each while in
 * cache.
 *
 * The inner dimension is cut into slices of a fixed depth, so an entry's bits depend on neither the other extents, nor
 * the threads, nor which of the two kernels takes a slice. */
#include "device/cpu/gemm.h"

enum { EPILOGUE_ENTRIES = 4096 };

/* How threads share a product: in groups that take some of its pieces each, and within a group as a grid. */
typedef struct {
  int groups, down, across;
} arrangement;

/* The arrangement that leaves each thread the least to multiply and to fetch. Whole pieces and then whole columns win a
 * near tie: they are contiguous, and a thread then keeps its samples from layer to layer. */
static arrangement arrange(int64_t rows, int64_t columns, int pieces, int threads) {
  const int64_t tiles_down = divide_up(rows, TILE_ROWS), tiles_across = divide_up(columns, TILE_COLUMNS);
  arrangement best = {.groups = 1, .down = 1, .across = threads};
  int64_t least = INT64_MAX;
  for (int groups = MIN(pieces, threads); groups > 0; groups--) {
    const int members = threads / groups;
    for (int down = 1; down <= members; down++) {
      if (members % down != 0) continue;
      const int64_t height = divide_up(tiles_down, down) * TILE_ROWS;
      const int64_t width = divide_up(tiles_across, members / down) * TILE_COLUMNS;
      const int64_t cost =
          divide_up(pieces, groups) * (height * (width + 8 * divide_up(width, BLOCK_COLUMNS)) + 8 * width);
      if (cost + cost / 8 >= least) continue;
      best = (arrangement){.groups = groups, .down = down, .across = members / down};
      least = cost;
    }
  }
  return best;
}

static window share_of(int64_t rows, int64_t columns, arrangement a, int member) {
  const int64_t tiles_down = divide_up(rows, TILE_ROWS), tiles_across = divide_up(columns, TILE_COLUMNS);
  const int row = member % a.down, column = member / a.down;
  window w = {.row = share_start(tiles_down, row, a.down) * TILE_ROWS,
              .column = share_start(tiles_across, column, a.across) * TILE_COLUMNS};
  w.rows = MIN(rows, share_start(tiles_down, row + 1, a.down) * TILE_ROWS) - w.row;
  w.columns = MIN(columns, share_start(tiles_across, column + 1, a.across) * TILE_COLUMNS) - w.column;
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

static __attribute__((noinline)) void multiply_fixed(const kernel *kernel, product slice, block c, int64_t row,
                                                     int64_t column) {
  _Alignas(64) real packed[PACKED_B + TILE_COLUMNS * DEPTH];
  const real *largest = block_data(kernel->in[2]);
  slice.packed = packed;
  INSTANCE(gemm_fixed)
  (&(fixed_product){.product = slice,
                    .c = block_part(c, row, slice.rows, column, slice.columns),
                    .largest_of_a = largest + row,
                    .largest_of_b = largest + c.rows + column,
                    .unit = (real)kernel->gemm.unit});
}

/* A window of the product over `inner` terms from `first`, which goes to `c`. */
static void multiply_window(const device *device, const kernel *kernel, block c, window share, int64_t first,
                            int64_t inner) {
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
                             .a = strided_at(a, share.row, first + k),
                             .b = strided_at(b, first + k, j),
                             .c = (real *)block_data(c) + share.row + j * c.stride,
                             .c_stride = c.stride,
                             .bias = k == 0 ? bias : NULL,
                             .add = k > 0 || kernel->accumulate};
      if (kernel->gemm.unit != 0)
        multiply_fixed(kernel, slice, c, share.row, j);
      else
        (b.down == 1 ? multiply : multiply_transposed)(slice);
    }
    for (int64_t done = 0; kernel->epilogue && done < columns; done += batch)
      cpu_run_window(device, kernel->epilogue, (window){share.row, share.rows, j + done, MIN(batch, columns - done)});
  }
}

static void multiply_one(const device *device, const kernel *kernel, int thread, int threads) {
  const int pieces = MAX(kernel->gemm.pieces, 1);
  const int64_t rows = kernel->out[0].rows, columns = kernel->out[0].columns / pieces;
  const int64_t inner = kernel->gemm.transpose_a ? kernel->in[0].rows : kernel->in[0].columns;
  if (threads == 1 && pieces == 1 && rows > 0 && columns > 0) { /* small products are many */
    multiply_window(device, kernel, kernel->out[0], (window){.rows = rows, .columns = columns}, 0, inner);
    return;
  }

  const arrangement a = arrange(rows, columns, pieces, threads);
  const int members = a.down * a.across, group = thread / members;
  const window share = share_of(rows, columns, a, thread % members);
  if (group >= a.groups || share.rows <= 0 || share.columns <= 0) return;
  for (int piece = (int)share_start(pieces, group, a.groups); piece < share_start(pieces, group + 1, a.groups);
       piece++) {
    const int64_t first = share_start(inner, piece, pieces);
    multiply_window(device, kernel, block_columns(kernel->out[0], piece * columns, columns), share, first,
                    share_start(inner, piece + 1, pieces) - first);
  }
}

/* Threads share the batches, unless there are too few to go round evenly. */
static void multiply_batches(const device *device, const kernel *kernel, int thread, int threads) {
  const int64_t batches = kernel->gemm.batches, inner = kernel->in[0].columns / batches,
                columns = kernel->out[0].columns / batches;
  const bool apart = batches >= 4 * (int64_t)threads;
  const int64_t end = apart ? share_start(batches, thread + 1, threads) : batches;
  for (int64_t batch = apart ? share_start(batches, thread, threads) : 0; batch < end; batch++) {
    const struct kernel one = {.kind = KERNEL_GEMM,
                               READS(block_columns(kernel->in[0], batch * inner, inner), kernel->in[1]),
                               WRITES(block_columns(kernel->out[0], batch * columns, columns)),
                               .accumulate = kernel->accumulate};
    multiply_one(device, &one, apart ? 0 : thread, apart ? 1 : threads);
  }
}

void INSTANCE(cpu_gemm)(const device *device, const kernel *kernel, int thread, int threads) {
  (kernel->gemm.batches > 0 ? multiply_batches : multiply_one)(device, kernel, thread, threads);
}

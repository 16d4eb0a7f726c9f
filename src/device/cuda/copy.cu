/* Indexed copies, with casts, sums and transposition. */
#include "device/cuda/module.h"

constexpr int TILE = 32, TILE_PASS = 8;

struct copy_task {
  copy_work work;
  block from, to;
  bool accumulate;
};

template <class To> __device__ inline void deliver(const copy_task &t, int64_t i, int64_t j, To value) {
  To *to = entry<To>(t.to, selector_at(t.work.to_rows, i), selector_at(t.work.to_columns, j));
  *to = t.accumulate ? plus(*to, value) : value;
}

/* For rows that are ranges on both sides, of one dtype. */
template <class T> __global__ void copy_runs(const copy_task t) {
  const copy_work &w = t.work;
  walk(w.rows, w.columns, pack<T>::lanes, [&](int64_t i, int64_t j) {
    pack<T> value = load(entry<T>(t.from, w.from_rows.first + i, selector_at(w.from_columns, j)), w.rows - i);
    store_or_add(entry<T>(t.to, w.to_rows.first + i, selector_at(w.to_columns, j)), w.rows - i, value, t.accumulate);
  });
}

template <class To, class From> __global__ void copy_entries(const copy_task t) {
  walk(t.work.rows, t.work.columns, 1, [&](int64_t i, int64_t j) {
    int64_t row = selector_at(t.work.from_rows, i), column = selector_at(t.work.from_columns, j);
    deliver(t, i, j,
            convert<To>(*(t.work.transposed ? entry<From>(t.from, column, row) : entry<From>(t.from, row, column))));
  });
}

/* Through a tile in shared memory, so that a warp both reads and writes along a column. */
template <class T> __global__ void transpose_tiles(const copy_task t) {
  __shared__ T tile[TILE][TILE + 1];
  const copy_work &w = t.work;
  int64_t down = (w.rows + TILE - 1) / TILE, row = blockIdx.x % down * TILE, column = blockIdx.x / down * TILE;
  int x = (int)threadIdx.x;
#pragma unroll
  for (int pass = 0; pass < TILE; pass += TILE_PASS) {
    int y = pass + (int)threadIdx.y;
    if (row + y < w.rows && column + x < w.columns)
      tile[y][x] = *entry<T>(t.from, selector_at(w.from_columns, column + x), selector_at(w.from_rows, row + y));
  }
  __syncthreads();
#pragma unroll
  for (int pass = 0; pass < TILE; pass += TILE_PASS) {
    int y = pass + (int)threadIdx.y;
    if (row + x < w.rows && column + y < w.columns) deliver(t, row + x, column + y, tile[x][y]);
  }
}

static bool is_one_run(block b, const copy_work &w, selector columns) {
  return columns.period == 0 && b.stride == w.rows;
}

template <class T> static void launch_runs(cuda_device *gpu, copy_task t) {
  if (is_one_run(t.from, t.work, t.work.from_columns) && is_one_run(t.to, t.work, t.work.to_columns)) {
    t.work.rows *= t.work.columns;
    t.work.columns = 1;
  }
  launch(gpu, copy_runs<T>, cover(t.work.rows, t.work.columns, pack<T>::lanes), t);
}

void cuda_copy(cuda_device *gpu, const kernel *k) {
  const copy_work &w = k->copy;
  if (w.rows == 0 || w.columns == 0) return;
  const copy_task t = {w, k->in[0], k->out[0], (k->accumulate & 1) != 0};
  bool casts = t.from.dtype != t.to.dtype;
  for_dtype(t.to.dtype, [&](auto to_zero) {
    using To = decltype(to_zero);
    if (!casts && !w.transposed && w.from_rows.period == 0 && w.to_rows.period == 0) {
      launch_runs<To>(gpu, t);
    } else if (!casts && w.transposed && MIN(w.rows, w.columns) >= TILE_PASS) {
      dim3 tiles((unsigned)(divide_up(w.rows, TILE) * divide_up(w.columns, TILE)));
      launch(gpu, transpose_tiles<To>, {tiles, dim3(TILE, TILE_PASS), 0}, t);
    } else {
      for_dtype(t.from.dtype, [&](auto from_zero) {
        launch(gpu, copy_entries<To, decltype(from_zero)>, cover(w.rows, w.columns, 1), t);
      });
    }
  });
}

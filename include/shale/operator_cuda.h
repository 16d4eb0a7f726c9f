/* How the macros of operator.h turn a formula into CUDA kernels. Nothing here is for direct use. */
#ifndef SHALE_OPERATOR_CUDA_H
#define SHALE_OPERATOR_CUDA_H

#include <cuda_runtime.h>
#include <shale/loops.h>

namespace shale_cuda {

/* Queues a formula on a tile of any shape but empty, in device memory. */
typedef cudaError_t launcher(const shale_tile *tile, cudaStream_t stream);

/* What a descriptor's `cuda` points to: by part, float32 and float64. */
struct launchers {
  launcher *parts[3][2];
};

/* The entries that one thread takes from a column: 16 bytes. */
template <class T> struct alignas(16) pack {
  static constexpr int lanes = 16 / sizeof(T);
  T lane[lanes];
};

/* `count` entries, at least one, are left in the column. Lanes past its end repeat the first. */
template <class T> __device__ inline pack<T> load(const T *from, int64_t count) {
  if (count >= pack<T>::lanes && (uintptr_t)from % 16 == 0) return *(const pack<T> *)from;
  pack<T> result;
#pragma unroll
  for (int l = 0; l < pack<T>::lanes; l++) result.lane[l] = from[l < count ? l : 0];
  return result;
}

template <class T> __device__ inline void store(T *to, int64_t count, const pack<T> &value) {
  if (count >= pack<T>::lanes && (uintptr_t)to % 16 == 0) {
    *(pack<T> *)to = value;
    return;
  }
#pragma unroll
  for (int l = 0; l < pack<T>::lanes; l++)
    if (l < count) to[l] = value.lane[l];
}

struct geometry {
  dim3 grid, block;
  size_t shared_bytes;
};

/* A thread for each `lanes` rows of each column. Short columns share a block. */
inline geometry cover(int64_t rows, int64_t columns, int lanes, unsigned threads = 256) {
  int64_t height = (rows + lanes - 1) / lanes;
  unsigned x = 1;
  while (x < threads && x < height) x *= 2;
  int64_t y = columns < threads / x ? columns : threads / x, across = (columns + y - 1) / y;
  return {dim3((unsigned)((height + x - 1) / x), (unsigned)(across < 65535 ? across : 65535)), dim3(x, (unsigned)y), 0};
}

/* Calls `visit(row, column)` for each of this thread's places in such a geometry. */
template <class F> __device__ inline void walk(int64_t rows, int64_t columns, int lanes, F visit) {
  int64_t i = ((int64_t)blockIdx.x * blockDim.x + threadIdx.x) * lanes;
  if (i >= rows) return;
#pragma unroll 1
  for (int64_t j = blockIdx.y * blockDim.y + threadIdx.y; j < columns; j += gridDim.y * blockDim.y) visit(i, j);
}

template <class A>
cudaError_t launch(void (*kernel)(A), const geometry &shape, cudaStream_t stream, const A &argument) {
  void *arguments[] = {const_cast<A *>(&argument)};
  return cudaLaunchKernel(kernel, shape.grid, shape.block, arguments, shape.shared_bytes, stream);
}

template <class Formula, class T>
__device__ inline pack<T> evaluate(const pack<T> &a, const pack<T> &b, const pack<T> &y, const pack<T> &g) {
  pack<T> result;
#pragma unroll
  for (int l = 0; l < pack<T>::lanes; l++) result.lane[l] = Formula::at(a.lane[l], b.lane[l], y.lane[l], g.lane[l]);
  return result;
}

/* The compiler drops the loads of operands that the formula does not read. */
template <class Formula, class T> __global__ void apply(const shale_tile t) {
  walk(t.rows, t.columns, pack<T>::lanes, [&](int64_t i, int64_t j) {
    auto operand = [&](int k) { return load(SHALE_COLUMN(const T, t.operands[k], j) + i, t.rows - i); };
    store(SHALE_COLUMN(T, t.result, j) + i, t.rows - i,
          evaluate<Formula>(operand(0), operand(1), operand(2), operand(3)));
  });
}

template <class Formula, class T> cudaError_t launch_formula(const shale_tile *tile, cudaStream_t stream) {
  return launch(apply<Formula, T>, cover(tile->rows, tile->columns, pack<T>::lanes), stream, *tile);
}

} // namespace shale_cuda

// clang-format off
#define SHALE_CUDA_FORMULA(name)                                                                                       \
  namespace {                                                                                                          \
  struct name##_formula {                                                                                              \
    static __device__ float at(float a, float b, float y, float g) { return name##_f32(a, b, y, g, 1); }               \
    static __device__ double at(double a, double b, double y, double g) { return name##_f64(a, b, y, g, 1); }          \
  };                                                                                                                   \
  }
#define SHALE_CUDA_PAIR(name)                                                                                          \
  {shale_cuda::launch_formula<name##_formula, float>, shale_cuda::launch_formula<name##_formula, double>}

#define SHALE_CUDA_DEFINE(prefix, arity) SHALE_CUDA_DEFINE_##arity(prefix)
#define SHALE_CUDA_DEFINE_1(prefix)                                                                                    \
  SHALE_CUDA_FORMULA(prefix##_0) SHALE_CUDA_FORMULA(prefix##_1)                                                        \
  static const shale_cuda::launchers prefix##_cuda = {{SHALE_CUDA_PAIR(prefix##_0), SHALE_CUDA_PAIR(prefix##_1), {}}};
#define SHALE_CUDA_DEFINE_2(prefix)                                                                                    \
  SHALE_CUDA_FORMULA(prefix##_0) SHALE_CUDA_FORMULA(prefix##_1) SHALE_CUDA_FORMULA(prefix##_2)                         \
  static const shale_cuda::launchers prefix##_cuda = {                                                                 \
      {SHALE_CUDA_PAIR(prefix##_0), SHALE_CUDA_PAIR(prefix##_1), SHALE_CUDA_PAIR(prefix##_2)}};
#define SHALE_CUDA_KERNELS(prefix) &prefix##_cuda
// clang-format on

#endif

/* NORM and its gradient. A warp has a column. */
#include "device/cuda/module.h"

constexpr int WARPS = 4;

struct norm_task {
  block in[NORM_GRADIENT_INPUTS], out[NORM_OUTPUTS];
  double epsilon;
  bool accumulate;
};

/* Every thread of the block calls it, with a column or without. */
template <class F> __device__ inline double mean_of(int64_t rows, bool has_column, F term) {
  __shared__ double totals[WARPS];
  double total = 0;
  for (int64_t i = threadIdx.x; has_column && i < rows; i += WARP) total += term(i);
  for (int distance = WARP / 2; distance > 0; distance /= 2) total += __shfl_down_sync(~0U, total, distance);
  __syncthreads(); /* the last totals have been read */
  if (threadIdx.x == 0) totals[threadIdx.y] = total;
  __syncthreads();
  return totals[threadIdx.y] / (double)rows;
}

template <class T> __global__ void normalize(const __grid_constant__ norm_task t) {
  const int64_t rows = t.out[0].rows, j = (int64_t)blockIdx.x * WARPS + threadIdx.y;
  const bool has_column = j < t.out[0].columns;
  const T *x = entry<T>(t.in[NORM_INPUT], 0, j), *weight = entry<T>(t.in[NORM_WEIGHT], 0, 0);
  const T *bias = (const T *)t.in[NORM_BIAS].address;
  const T mean = (T)mean_of(rows, has_column, [&](int64_t i) { return (double)x[i]; });
  const T scale = (T)norm_scale(
      mean_of(rows, has_column, [&](int64_t i) { return (double)(x[i] - mean) * (double)(x[i] - mean); }), t.epsilon);
  if (!has_column) return;

  const bool keeps = block_is_given(t.out[NORM_SCALES]);
  if (keeps && threadIdx.x == 0) *entry<T>(t.out[NORM_SCALES], 0, j) = scale;
  for (int64_t i = threadIdx.x; i < rows; i += WARP) {
    const T standard = (x[i] - mean) * scale;
    if (keeps) *entry<T>(t.out[NORM_STANDARD], i, j) = standard;
    *entry<T>(t.out[NORM_RESULT], i, j) = bias ? standard * weight[i] + bias[i] : standard * weight[i];
  }
}

template <class T> __global__ void differentiate(const __grid_constant__ norm_task t) {
  const int64_t rows = t.out[0].rows, j = (int64_t)blockIdx.x * WARPS + threadIdx.y;
  const bool has_column = j < t.out[0].columns;
  const T *gradient = entry<T>(t.in[NORM_INPUT], 0, j), *weight = entry<T>(t.in[NORM_WEIGHT], 0, 0);
  const T *standard = entry<T>(t.in[NORM_KEPT_STANDARD], 0, j);
  const T mean = (T)mean_of(rows, has_column, [&](int64_t i) { return gradient[i] * weight[i]; });
  const T slope = (T)mean_of(rows, has_column, [&](int64_t i) { return gradient[i] * weight[i] * standard[i]; });
  if (!has_column) return;

  const T scale = *entry<T>(t.in[NORM_KEPT_SCALES], 0, j);
  for (int64_t i = threadIdx.x; i < rows; i += WARP) {
    const T term = (gradient[i] * weight[i] - mean - standard[i] * slope) * scale;
    T *to = entry<T>(t.out[0], i, j);
    *to = t.accumulate ? *to + term : term;
  }
}

void cuda_norm(cuda_device *gpu, const kernel *k) {
  norm_task t = {{}, {}, k->norm.epsilon, k->accumulate != 0};
  for (int i = 0; i < k->inputs; i++) t.in[i] = k->in[i];
  for (int i = 0; i < k->outputs; i++) t.out[i] = k->out[i];
  const geometry shape = {dim3((unsigned)divide_up(k->out[0].columns, WARPS)), dim3(WARP, WARPS), 0};
  for_real(k->out[0].dtype, [&](auto zero) {
    using T = decltype(zero);
    launch(gpu, k->kind == KERNEL_NORM ? normalize<T> : differentiate<T>, shape, t);
  });
}

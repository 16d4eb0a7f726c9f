/* Convolutions and their gradients. The terms of a tile of cells are gathered in the workspace, and cuBLAS multiplies
 * them. Groups would need a product each, so they have direct kernels. */
#include "device/cuda/fusion.h"

constexpr int SUM_THREADS = 128;

struct conv_task {
  conv_work work;
  block weights, field, out; /* the first is the factors, for a gradient */
  int64_t first;             /* the cell of the gathered tile's first column */
  bool taps_first;           /* its rows go tap by tap, and not channel by channel */
  bool accumulate;
};

/* What a tap of an output reads. */
template <class T> __device__ inline T term_of(const conv_task &t, int64_t channel, int64_t tap, int64_t output) {
  int64_t input = 0, pitch = 1;
#pragma unroll
  for (int axis = GRID_AXES - 1; axis >= 0; axis--) {
    const conv_axis &a = t.work.axes[axis];
    const int64_t j = output % a.outputs, reach = tap % a.taps * a.dilation;
    if (t.work.transposed && (a.start + j - reach) % a.stride != 0) return 0;
    input += pitch * (t.work.transposed ? (a.start + j - reach) / a.stride : a.start + j * a.stride + reach);
    pitch *= a.inputs;
    output /= a.outputs;
    tap /= a.taps;
  }
  return *entry<T>(t.field, channel, input + output * pitch);
}

template <class T> __global__ void gather_terms(const conv_task t) {
  const int64_t taps = conv_taps(&t.work), channels = t.field.rows;
  walk(t.out.rows, t.out.columns, 1, [&](int64_t i, int64_t j) {
    *entry<T>(t.out, i, j) = t.taps_first ? term_of<T>(t, i % channels, i / channels, t.first + j)
                                          : term_of<T>(t, i / taps, i % taps, t.first + j);
  });
}

template <class T> __global__ void convolve_directly(const conv_task t) {
  const int64_t taps = conv_taps(&t.work), rows = t.out.rows / t.work.groups, channels = t.field.rows / t.work.groups;
  walk(t.out.rows, t.out.columns, 1, [&](int64_t i, int64_t j) {
    const int64_t first = i / rows * channels;
    T sum = t.accumulate ? *entry<T>(t.out, i, j) : 0;
    for (int64_t tap = 0; tap < taps; tap++)
      for (int64_t c = 0; c < channels; c++)
        sum += term_of<T>(t, first + c, tap, j) * *(t.work.transposed
                                                        ? entry<T>(t.weights, first + c, i % rows * taps + tap)
                                                        : entry<T>(t.weights, i, c * taps + tap));
    *entry<T>(t.out, i, j) = sum;
  });
}

/* A block of threads for each entry. */
template <class T> __global__ void sum_directly(const conv_task t) {
  __shared__ double sums[SUM_THREADS];
  const int64_t i = blockIdx.x % t.out.rows, j = blockIdx.x / t.out.rows, taps = conv_taps(&t.work);
  const int64_t channel = i / (t.out.rows / t.work.groups) * (t.field.rows / t.work.groups) + j / taps;
  const int thread = (int)threadIdx.x;
  double sum = 0;
  for (int64_t cell = thread; cell < t.weights.columns; cell += SUM_THREADS)
    sum += (double)(*entry<T>(t.weights, i, cell) * term_of<T>(t, channel, j % taps, cell));
  sums[thread] = sum;

  for (int half = SUM_THREADS / 2; half > 0; half /= 2) {
    __syncthreads();
    if (thread < half) sums[thread] += sums[thread + half];
  }
  if (thread == 0) *entry<T>(t.out, i, j) = (T)sums[0] + (t.accumulate ? *entry<T>(t.out, i, j) : 0);
}

static void multiply(fusion &pending, block a, bool transpose_a, block b, bool transpose_b, block c, bool accumulate) {
  block in[] = {a, b};
  kernel product = {};
  product.kind = KERNEL_GEMM;
  product.inputs = 2;
  product.outputs = 1;
  product.in = in;
  product.out = &c;
  product.accumulate = accumulate;
  product.gemm.transpose_a = transpose_a;
  product.gemm.transpose_b = transpose_b;
  cuda_gemm(pending, &product);
}

template <class T> static void convolve_in_tiles(fusion &pending, conv_task t, bool gradient, int64_t width) {
  const block out = t.out;
  const int64_t cells = gradient ? t.weights.columns : out.columns, terms = conv_taps(&t.work) * t.field.rows;
  t.taps_first = t.work.transposed && !gradient;
  for (t.first = 0; t.first < cells; t.first += width) {
    const int64_t count = MIN(width, cells - t.first);
    t.out = block_of(pending.gpu->workspace, out.dtype, terms, count, terms);
    launch(pending.gpu, gather_terms<T>, cover(terms, count, 1), t);
    if (gradient)
      multiply(pending, block_columns(t.weights, t.first, count), false, t.out, true, out, t.accumulate || t.first > 0);
    else
      multiply(pending, t.taps_first ? block_reshape(t.weights, terms, out.rows) : t.weights, t.taps_first, t.out,
               false, block_columns(out, t.first, count), t.accumulate);
  }
}

void cuda_conv(fusion &pending, const kernel *k) {
  const conv_task t = {k->conv, k->in[CONV_WEIGHTS], k->in[CONV_FIELD], k->out[0], 0, false, (k->accumulate & 1) != 0};
  const bool gradient = k->kind == KERNEL_CONV_GRADIENT;
  const int64_t width = (int64_t)(WORKSPACE_BYTES / dtype_size(t.out.dtype)) / (conv_taps(&t.work) * t.field.rows);
  pending.flush();
  for_real(t.out.dtype, [&](auto zero) {
    using T = decltype(zero);
    if (t.work.groups == 1 && width > 0 && t.weights.columns > 0 && block_is_contiguous(t.weights))
      convolve_in_tiles<T>(pending, t, gradient, width);
    else if (gradient)
      launch(pending.gpu, sum_directly<T>, {dim3((unsigned)block_entries(t.out)), dim3(SUM_THREADS), 0}, t);
    else
      launch(pending.gpu, convolve_directly<T>, cover(t.out.rows, t.out.columns, 1), t);
  });
  if (!gradient && block_is_given(k->in[CONV_BIAS])) pending.store(pending.load(k->in[CONV_BIAS]), t.out, true);
}

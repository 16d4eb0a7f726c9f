/* Sums and maxima over lists of columns. One thread goes through a list in order, so a result never varies. */
#include "device/cuda/module.h"

struct segment_task {
  block in[SEGMENT_INPUTS], out;
  int64_t lists;
  bool accumulate;

  /* Entry `index` of a contiguous vector that may be left out. */
  template <class T> __device__ T item(int input, int64_t index, T neutral) const {
    return in[input].address ? ((const T *)in[input].address)[index] : neutral;
  }

  /* The same for the int32 lists, which without a table are the identity. */
  __device__ int64_t look_up(int input, int64_t index) const {
    return in[input].address ? ((const int32_t *)in[input].address)[index] : index;
  }

  __device__ int64_t list(int64_t n) const { return in[SEGMENT_COLUMNS].address ? look_up(SEGMENT_COLUMNS, 2 * n) : n; }
  __device__ int64_t start(int64_t c) const { return item<int64_t>(SEGMENT_STARTS, c, c); }

  template <class T> __device__ const T *source(int64_t i, int64_t s) const {
    int64_t own = in[SEGMENT_SOURCE].columns;
    return s < own ? entry<T>(in[SEGMENT_SOURCE], i, s) : entry<T>(in[SEGMENT_HALO], i, s - own);
  }
};

template <class T> __device__ inline pack<T> weighted_sum(const segment_task &t, int64_t i, int64_t c) {
  const block &weights = t.in[SEGMENT_WEIGHTS];
  const int64_t left = t.out.rows - i, end = t.start(c + 1);
  int heads[pack<T>::lanes];
#pragma unroll
  for (int l = 0; l < pack<T>::lanes; l++)
    heads[l] = weights.address && weights.rows > 1 && l < left ? (int)((i + l) / (t.out.rows / weights.rows)) : 0;
  pack<T> total = {};
  for (int64_t e = t.start(c); e < end; e++) {
    const int64_t s = t.look_up(SEGMENT_INDICES, e);
    const pack<T> x = load(t.source<T>(i, s), left);
    const T scale = t.item<T>(SEGMENT_SOURCE_SCALES, s, 1);
    const T *weight = weights.address ? entry<T>(weights, 0, t.look_up(SEGMENT_POSITIONS, e)) : nullptr;
#pragma unroll
    for (int l = 0; l < pack<T>::lanes; l++) total.lane[l] += (weight ? weight[heads[l]] * scale : scale) * x.lane[l];
  }
  const T scale = t.item<T>(SEGMENT_TARGET_SCALES, c, 1);
#pragma unroll
  for (int l = 0; l < pack<T>::lanes; l++)
    if (l < left) total.lane[l] = scale * total.lane[l] + t.item<T>(SEGMENT_BIAS, i + l, 0);
  return total;
}

template <class T, segment_operation operation>
__device__ inline pack<T> compare_along(const segment_task &t, int64_t i, int64_t c) {
  const int64_t left = t.out.rows - i, first = t.start(c), end = t.start(c + 1);
  pack<T> total = {}, own = {}, key = {};
  if (operation != SEGMENT_MAX) own = load(entry<T>(t.in[SEGMENT_OWN], i, c), left);
  for (int64_t e = first; e < end; e++) {
    const int64_t s = t.look_up(SEGMENT_INDICES, e);
    const pack<T> x = load(t.source<T>(i, s), left);
    if (operation == SEGMENT_SHARE) key = load(entry<T>(t.in[SEGMENT_KEYS], i, s), left);
#pragma unroll
    for (int l = 0; l < pack<T>::lanes; l++) {
      const T value = x.lane[l];
      if (operation == SEGMENT_MAX && (e == first || value > total.lane[l] || value != value)) total.lane[l] = value;
      if (operation == SEGMENT_TIES && value == own.lane[l]) total.lane[l] += 1;
      if (operation == SEGMENT_SHARE && key.lane[l] == own.lane[l]) total.lane[l] += value;
    }
  }
  return total;
}

template <class T, segment_operation operation> __global__ void combine_lists(const __grid_constant__ segment_task t) {
  walk(t.out.rows, t.lists, pack<T>::lanes, [&](int64_t i, int64_t n) {
    const int64_t c = t.list(n);
    pack<T> total = operation == SEGMENT_SUM ? weighted_sum<T>(t, i, c) : compare_along<T, operation>(t, i, c);
    store_or_add(entry<T>(t.out, i, c), t.out.rows - i, total, t.accumulate);
  });
}

template <class T> __global__ void multiply_lists(const __grid_constant__ segment_task t) {
  const int64_t run = t.in[SEGMENT_OWN].rows / t.out.rows;
  walk(t.out.rows, t.lists, 1, [&](int64_t head, int64_t n) {
    const int64_t c = t.list(n), end = t.start(c + 1);
    const T *own = entry<T>(t.in[SEGMENT_OWN], head * run, c);
    for (int64_t e = t.start(c); e < end; e++) {
      const T *x = t.source<T>(head * run, t.look_up(SEGMENT_INDICES, e));
      T total = 0, *to = entry<T>(t.out, head, t.look_up(SEGMENT_POSITIONS, e));
      for (int64_t i = 0; i < run; i++) total += x[i] * own[i];
      *to = t.accumulate ? *to + total : total;
    }
  });
}

void cuda_segment(cuda_device *gpu, const kernel *k) {
  if (k->segment.lists == 0) return;
  segment_task t = {{}, k->out[0], k->segment.lists, (k->accumulate & 1) != 0};
  for (int i = 0; i < SEGMENT_INPUTS; i++)
    if (block_entries(k->in[i]) > 0) t.in[i] = k->in[i];
  for_real(t.out.dtype, [&](auto zero) {
    using T = decltype(zero);
    void (*const operations[])(segment_task) = {combine_lists<T, SEGMENT_SUM>, combine_lists<T, SEGMENT_MAX>,
                                                combine_lists<T, SEGMENT_TIES>, combine_lists<T, SEGMENT_SHARE>,
                                                multiply_lists<T>};
    int lanes = k->segment.operation == SEGMENT_DOT ? 1 : pack<T>::lanes;
    launch(gpu, operations[k->segment.operation], cover(t.out.rows, t.lists, lanes), t);
  });
}

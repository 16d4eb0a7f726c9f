/* Sums and maxima over lists of columns. One thread goes through a list in order. A long one, a *hub*, is left for a
 * second launch, where a block cuts it into pieces by its length alone; so a result never varies. */
#include "device/cuda/module.h"

constexpr int HUB_ENTRIES = 256, HUB_PIECES = 64, HUB_WIDTH = 8, HUB_THREADS = HUB_PIECES * HUB_WIDTH;

/* Some of a list's entries. */
struct stretch {
  int64_t list, first, end;
};

struct segment_task {
  block in[SEGMENT_INPUTS], out;
  int64_t lists;
  bool accumulate, has_hubs;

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
  __device__ stretch whole(int64_t n) const { return {list(n), start(list(n)), start(list(n) + 1)}; }
  __device__ bool is_hub(stretch s) const { return has_hubs && s.end - s.first > HUB_ENTRIES; }

  template <class T> __device__ const T *source(int64_t i, int64_t s) const {
    int64_t own = in[SEGMENT_SOURCE].columns;
    return s < own ? entry<T>(in[SEGMENT_SOURCE], i, s) : entry<T>(in[SEGMENT_HALO], i, s - own);
  }
};

template <class T> __device__ inline pack<T> weighted_sum(const segment_task &t, int64_t i, stretch part) {
  const block &weights = t.in[SEGMENT_WEIGHTS];
  const int64_t left = t.out.rows - i;
  int heads[pack<T>::lanes];
#pragma unroll
  for (int l = 0; l < pack<T>::lanes; l++)
    heads[l] = weights.address && weights.rows > 1 && l < left ? (int)((i + l) / (t.out.rows / weights.rows)) : 0;
  pack<T> total = {};
  for (int64_t e = part.first; e < part.end; e++) {
    const int64_t s = t.look_up(SEGMENT_INDICES, e);
    const pack<T> x = load(t.source<T>(i, s), left);
    const T scale = t.item<T>(SEGMENT_SOURCE_SCALES, s, 1);
    const T *weight = weights.address ? entry<T>(weights, 0, t.look_up(SEGMENT_POSITIONS, e)) : nullptr;
#pragma unroll
    for (int l = 0; l < pack<T>::lanes; l++) total.lane[l] += (weight ? weight[heads[l]] * scale : scale) * x.lane[l];
  }
  return total;
}

template <class T> __device__ inline T larger(T a, T b) { return b > a || b != b ? b : a; }

template <class T, segment_operation operation>
__device__ inline pack<T> combine(const segment_task &t, int64_t i, stretch part) {
  if (operation == SEGMENT_SUM) return weighted_sum<T>(t, i, part);
  const int64_t left = t.out.rows - i;
  pack<T> total = {}, own = {}, key = {};
  if (operation != SEGMENT_MAX) own = load(entry<T>(t.in[SEGMENT_OWN], i, part.list), left);
  for (int64_t e = part.first; e < part.end; e++) {
    const int64_t s = t.look_up(SEGMENT_INDICES, e);
    const pack<T> x = load(t.source<T>(i, s), left);
    if (operation == SEGMENT_SHARE) key = load(entry<T>(t.in[SEGMENT_KEYS], i, s), left);
#pragma unroll
    for (int l = 0; l < pack<T>::lanes; l++) {
      const T value = x.lane[l];
      if (operation == SEGMENT_MAX) total.lane[l] = e == part.first ? value : larger(total.lane[l], value);
      if (operation == SEGMENT_TIES && value == own.lane[l]) total.lane[l] += 1;
      if (operation == SEGMENT_SHARE && key.lane[l] == own.lane[l]) total.lane[l] += value;
    }
  }
  return total;
}

template <class T, segment_operation operation>
__device__ inline void deliver(const segment_task &t, int64_t i, int64_t c, pack<T> total) {
  const int64_t left = t.out.rows - i;
  if (operation == SEGMENT_SUM) {
    const T scale = t.item<T>(SEGMENT_TARGET_SCALES, c, 1);
#pragma unroll
    for (int l = 0; l < pack<T>::lanes; l++)
      if (l < left) total.lane[l] = scale * total.lane[l] + t.item<T>(SEGMENT_BIAS, i + l, 0);
  }
  store_or_add(entry<T>(t.out, i, c), left, total, t.accumulate);
}

template <class T> __device__ inline void multiply(const segment_task &t, int64_t head, stretch part) {
  const int64_t run = t.in[SEGMENT_OWN].rows / t.out.rows;
  const T *own = entry<T>(t.in[SEGMENT_OWN], head * run, part.list);
  for (int64_t e = part.first; e < part.end; e++) {
    const T *x = t.source<T>(head * run, t.look_up(SEGMENT_INDICES, e));
    T total = 0, *to = entry<T>(t.out, head, t.look_up(SEGMENT_POSITIONS, e));
    for (int64_t i = 0; i < run; i++) total += x[i] * own[i];
    *to = t.accumulate ? *to + total : total;
  }
}

/* The rows that a thread takes. */
template <class T, segment_operation operation> constexpr int lanes_of = operation == SEGMENT_DOT ? 1 : pack<T>::lanes;

template <class T, segment_operation operation> __global__ void take_lists(const __grid_constant__ segment_task t) {
  walk(t.out.rows, t.lists, lanes_of<T, operation>, [&](int64_t i, int64_t n) {
    const stretch all = t.whole(n);
    if (t.is_hub(all)) return;
    if constexpr (operation == SEGMENT_DOT)
      multiply<T>(t, i, all);
    else
      deliver<T, operation>(t, i, all.list, combine<T, operation>(t, i, all));
  });
}

/* Every thread of the block calls it. */
template <class T, segment_operation operation> __device__ inline void take_hub(const segment_task &t, stretch all) {
  __shared__ pack<T> totals[HUB_PIECES][HUB_WIDTH];
  const int64_t i = ((int64_t)blockIdx.y * HUB_WIDTH + threadIdx.x) * lanes_of<T, operation>,
                count = all.end - all.first;
  const stretch piece = {all.list, all.first + count * threadIdx.y / HUB_PIECES,
                         all.first + count * (threadIdx.y + 1) / HUB_PIECES};
  if constexpr (operation == SEGMENT_DOT) {
    if (i < t.out.rows) multiply<T>(t, i, piece);
  } else {
    if (i < t.out.rows) totals[threadIdx.y][threadIdx.x] = combine<T, operation>(t, i, piece);
    __syncthreads();
    if (i < t.out.rows && threadIdx.y == 0) {
      pack<T> total = totals[0][threadIdx.x];
      for (int k = 1; k < HUB_PIECES; k++)
        for (int l = 0; l < pack<T>::lanes; l++) {
          const T next = totals[k][threadIdx.x].lane[l];
          total.lane[l] = operation == SEGMENT_MAX ? larger(total.lane[l], next) : total.lane[l] + next;
        }
      deliver<T, operation>(t, i, all.list, total);
    }
    __syncthreads();
  }
}

/* Each thread looks at one list. Neighbouring lists go to different blocks, since hubs are often numbered together. */
template <class T, segment_operation operation>
__global__ void __launch_bounds__(HUB_THREADS) take_hubs(const __grid_constant__ segment_task t) {
  __shared__ bool found[HUB_THREADS];
  auto number = [](int64_t thread) { return blockIdx.x + thread * gridDim.x; };
  const int own = (int)(threadIdx.y * HUB_WIDTH + threadIdx.x);
  found[own] = number(own) < t.lists && t.is_hub(t.whole(number(own)));
  __syncthreads();
  for (int thread = 0; thread < HUB_THREADS; thread++)
    if (found[thread]) take_hub<T, operation>(t, t.whole(number(thread)));
}

template <class T, segment_operation operation>
static void launch_all(cuda_device *gpu, segment_task t, int64_t longest) {
  const int64_t strips = divide_up(t.out.rows, HUB_WIDTH * lanes_of<T, operation>);
  t.has_hubs = longest > HUB_ENTRIES && strips <= 65535;
  launch(gpu, take_lists<T, operation>, cover(t.out.rows, t.lists, lanes_of<T, operation>), t);
  const dim3 blocks((unsigned)divide_up(t.lists, HUB_THREADS), (unsigned)strips);
  if (t.has_hubs) launch(gpu, take_hubs<T, operation>, {blocks, dim3(HUB_WIDTH, HUB_PIECES), 0}, t);
}

void cuda_segment(cuda_device *gpu, const kernel *k) {
  if (k->segment.lists == 0) return;
  segment_task t = {{}, k->out[0], k->segment.lists, (k->accumulate & 1) != 0, false};
  for (int i = 0; i < SEGMENT_INPUTS; i++)
    if (block_entries(k->in[i]) > 0) t.in[i] = k->in[i];
  for_real(t.out.dtype, [&](auto zero) {
    using T = decltype(zero);
    void (*const operations[])(cuda_device *, segment_task, int64_t) = {
        launch_all<T, SEGMENT_SUM>, launch_all<T, SEGMENT_MAX>, launch_all<T, SEGMENT_TIES>,
        launch_all<T, SEGMENT_SHARE>, launch_all<T, SEGMENT_DOT>};
    operations[k->segment.operation](gpu, t, k->segment.longest);
  });
}

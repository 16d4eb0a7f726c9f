/* Regions and windows: a thread for each entry that is written. */
#include "device/cuda/module.h"

struct region_task {
  region_work work;
  block from, to;
  bool accumulate;
};

template <class To, class From> __global__ void copy_region(const region_task t) {
  int64_t rest = place_in_line(), from = t.work.from.first, to = t.work.to.first;
  if (rest >= region_entries(&t.work)) return;
#pragma unroll
  for (int axis = 0; axis < REGION_AXES; axis++) {
    if (t.work.counts[axis] == 1) continue;
    const int64_t further = rest / t.work.counts[axis], at = rest - further * t.work.counts[axis];
    from += at * t.work.from.steps[axis];
    to += at * t.work.to.steps[axis];
    rest = further;
  }

  const To value = t.from.address ? convert<To>(*entry<From>(t.from, from, 0)) : To();
  To *place = entry<To>(t.to, to, 0);
  *place = t.accumulate ? plus(*place, value) : value;
}

void cuda_region(cuda_device *gpu, const kernel *k) {
  const region_task t = {k->region, k->inputs > 0 ? k->in[0] : block(), k->out[0], (k->accumulate & 1) != 0};
  if (region_entries(&t.work) == 0) return;
  for_dtype(t.to.dtype, [&](auto to_zero) {
    for_dtype(t.from.dtype, [&](auto from_zero) {
      launch(gpu, copy_region<decltype(to_zero), decltype(from_zero)>, line_of(region_entries(&t.work)), t);
    });
  });
}

struct window_task {
  window_work work;
  block in, out, codes;
  bool accumulate;
};

template <class T> __device__ inline void combine_window(const window_task &t, int64_t row, int64_t column) {
  const window_axis *axes = t.work.axes;
  const window_operation operation = t.work.operation;
  const int64_t line = column / axes[2].outputs, plane = line / axes[1].outputs, sample = plane / axes[0].outputs;
  const int64_t *zs = axes[0].starts + plane % axes[0].outputs, *ys = axes[1].starts + line % axes[1].outputs;
  const int64_t *xs = axes[2].starts + column % axes[2].outputs;

  T value = operation == WINDOW_MAX ? -(T)INFINITY : 0, code = -1;
  for (const window_tap *z = axes[0].taps + zs[0]; z < axes[0].taps + zs[1]; z++)
    for (const window_tap *y = axes[1].taps + ys[0]; y < axes[1].taps + ys[1]; y++)
      for (const window_tap *x = axes[2].taps + xs[0]; x < axes[2].taps + xs[1]; x++) {
        const int64_t input =
            ((sample * axes[0].inputs + z->input) * axes[1].inputs + y->input) * axes[2].inputs + x->input;
        const T term = *entry<T>(t.in, row, input), own_code = (T)(z->weight + y->weight + x->weight);
        if (operation == WINDOW_SUM) value += term * (T)(z->weight * y->weight * x->weight);
        if (operation == WINDOW_ROUTE && *entry<T>(t.codes, row, input) == own_code) value += term;
        if (operation == WINDOW_MAX && (term > value || term != term || code < 0)) {
          value = term;
          code = own_code;
        }
      }

  T *to = entry<T>(t.out, row, column);
  *to = t.accumulate ? *to + value : value;
  if (operation == WINDOW_MAX) *entry<T>(t.codes, row, column) = code;
}

template <class T> __global__ void combine_windows(const window_task t) {
  walk(t.out.rows, t.out.columns, 1, [&](int64_t i, int64_t j) { combine_window<T>(t, i, j); });
}

void cuda_window(cuda_device *gpu, const kernel *k) {
  const block codes = k->window.operation == WINDOW_MAX ? k->out[1] : k->in[k->inputs - 1];
  const window_task t = {k->window, k->in[0], k->out[0], codes, (k->accumulate & 1) != 0};
  for_real(t.out.dtype,
           [&](auto zero) { launch(gpu, combine_windows<decltype(zero)>, cover(t.out.rows, t.out.columns, 1), t); });
}

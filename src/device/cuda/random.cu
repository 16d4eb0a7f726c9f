/* Random fills and dropout, from the same Philox bits as on the CPU. */
#include "device/cuda/module.h"

#include "ops/random_formula.h"

struct random_task {
  random_work work;
  block in[RANDOM_INPUTS], out;
};

template <class T, random_kind kind>
__device__ inline T draw(const random_work &w, philox_bits bits, int place, T input) {
  if (kind == RANDOM_UNIFORM) return (T)random_uniform_from(bits, place, w.first, w.second, sizeof(T) == 4);
  if (kind == RANDOM_NORMAL) return (T)random_normal_from(bits, place, w.first, w.second);
  bool kept = random_dropout_bits(bits, place) >= random_dropout_threshold(w.first);
  return kept ? input * (T)random_dropout_scale(w.first) : 0;
}

template <class T, random_kind kind> __global__ void fill_randomly(const random_task t) {
  constexpr uint64_t group_size = kind == RANDOM_DROPOUT ? RANDOM_DROPOUT_GROUP : RANDOM_DRAW_GROUP;
  const auto *step = (const int64_t *)t.in[RANDOM_STEP].address;
  const block &input = t.in[RANDOM_INPUT], &ids = t.in[RANDOM_IDS], &rows = t.in[RANDOM_ROWS];
  walk(t.out.rows, t.out.columns, pack<T>::lanes, [&](int64_t i, int64_t j) {
    uint64_t key = random_step_key(t.work.key, step ? *step : 0), group = UINT64_MAX;
    uint64_t id = ids.address ? *entry<int64_t>(ids, 0, j) : selector_at(t.work.columns, j);
    int64_t left = t.out.rows - i;
    pack<T> values = {};
    if (input.address) values = load(entry<T>(input, i, j), left);
    philox_bits bits = {};
#pragma unroll
    for (int l = 0; l < pack<T>::lanes; l++) {
      if (l >= left) continue;
      uint64_t row = rows.address ? *entry<int32_t>(rows, 0, j) : selector_at(t.work.rows, i + l);
      if (row / group_size != group) bits = random_group_bits(key, row / group_size, id);
      group = row / group_size;
      values.lane[l] = draw<T, kind>(t.work, bits, (int)(row % group_size), input.address ? values.lane[l] : 1);
    }
    store(entry<T>(t.out, i, j), left, values);
  });
}

void cuda_random(cuda_device *gpu, const kernel *k) {
  random_task t = {k->random, {}, k->out[0]};
  for (int i = 0; i < k->inputs; i++) t.in[i] = k->in[i];
  for_real(t.out.dtype, [&](auto zero) {
    using T = decltype(zero);
    void (*const kinds[])(random_task) = {fill_randomly<T, RANDOM_UNIFORM>, fill_randomly<T, RANDOM_NORMAL>,
                                          fill_randomly<T, RANDOM_DROPOUT>};
    launch(gpu, kinds[t.work.kind], cover(t.out.rows, t.out.columns, pack<T>::lanes), t);
  });
}

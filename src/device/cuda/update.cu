/* The optimizer step, of several weights in one launch. */
#include "device/cuda/module.h"

namespace in_float {
typedef float real;
#include "ops/update_formula.h"
} // namespace in_float

namespace in_double {
typedef double real;
#include "ops/update_formula.h"
} // namespace in_double

using in_double::update_prepare;
using in_float::update_prepare;

constexpr int THREADS = 256;

struct update_task {
  update_rule rule;
  int moments;
  int64_t end; /* of its blocks */
  block gradient, factors, weight, first, second;
};

struct update_tasks {
  update_task at[GPU_UPDATES_TOGETHER];
};

template <class T, update_kind kind> __global__ void update_weights(const __grid_constant__ update_tasks tasks) {
  int64_t first_block = 0;
  const update_task *t = tasks.at;
  while (blockIdx.x >= t->end) first_block = t++->end;
  if (((const T *)t->factors.address)[FACTOR_REFUSED] != 0) return;

  const int64_t place = (blockIdx.x - first_block) * THREADS + threadIdx.x;
  const int64_t height = (t->weight.rows + pack<T>::lanes - 1) / pack<T>::lanes;
  const int64_t j = place < height ? 0 : place / height, i = (place - j * height) * pack<T>::lanes;
  if (j >= t->weight.columns) return;

  const int64_t left = t->weight.rows - i;
  pack<T> gradient = load(entry<T>(t->gradient, i, j), left), weight = load(entry<T>(t->weight, i, j), left);
  pack<T> first = {}, second = {};
  if (t->moments > 0) first = load(entry<T>(t->first, i, j), left);
  if (t->moments > 1) second = load(entry<T>(t->second, i, j), left);
  const auto terms = update_prepare(&t->rule, (const T *)t->factors.address);
#pragma unroll
  for (int l = 0; l < pack<T>::lanes; l++)
    weight.lane[l] = update_entry(kind, &terms, weight.lane[l], gradient.lane[l], &first.lane[l], &second.lane[l]);
  store(entry<T>(t->weight, i, j), left, weight);
  if (t->moments > 0) store(entry<T>(t->first, i, j), left, first);
  if (t->moments > 1) store(entry<T>(t->second, i, j), left, second);
}

static update_task task_of(const kernel *k, int64_t first_block) {
  update_task t = {
      k->update, k->outputs - 1, 0, k->in[0], k->in[1], k->out[0], k->out[k->outputs > 1], k->out[k->outputs - 1]};
  if (block_is_contiguous(t.gradient) && block_is_contiguous(t.weight) && block_is_contiguous(t.first) &&
      block_is_contiguous(t.second))
    t.weight = block_reshape(t.weight, block_entries(t.weight), 1);
  const int64_t height = divide_up(t.weight.rows * (int64_t)dtype_size(t.weight.dtype), sizeof(pack<float>));
  t.end = first_block + divide_up(height * t.weight.columns, THREADS);
  return t;
}

#define UPDATE_INSTANCE(kind) update_weights<T, kind>,

void cuda_update(cuda_device *gpu, const kernel *const *kernels, int count) {
  update_tasks tasks = {};
  int64_t blocks = 0;
  for (int i = 0; i < count; i++) blocks = (tasks.at[i] = task_of(kernels[i], blocks)).end;
  if (blocks == 0) return;
  for_real(tasks.at->weight.dtype, [&](auto zero) {
    using T = decltype(zero);
    void (*const rules[])(update_tasks) = {UPDATE_KINDS(UPDATE_INSTANCE)};
    launch(gpu, rules[tasks.at->rule.kind], {dim3((unsigned)blocks), dim3(THREADS), 0}, tasks);
  });
}

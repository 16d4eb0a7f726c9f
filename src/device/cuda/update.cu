/* The optimizer step. */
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

struct update_task {
  update_rule rule;
  int moments;
  block gradient, factors, weight, first, second;
};

template <class T, update_kind kind> __global__ void update_weights(const update_task t) {
  if (((const T *)t.factors.address)[FACTOR_REFUSED] != 0) return;
  walk(t.weight.rows, t.weight.columns, pack<T>::lanes, [&](int64_t i, int64_t j) {
    int64_t left = t.weight.rows - i;
    pack<T> gradient = load(entry<T>(t.gradient, i, j), left), weight = load(entry<T>(t.weight, i, j), left);
    pack<T> first = {}, second = {};
    if (t.moments > 0) first = load(entry<T>(t.first, i, j), left);
    if (t.moments > 1) second = load(entry<T>(t.second, i, j), left);
    const auto terms = update_prepare(&t.rule, (const T *)t.factors.address);
#pragma unroll
    for (int l = 0; l < pack<T>::lanes; l++)
      weight.lane[l] = update_entry(kind, &terms, weight.lane[l], gradient.lane[l], &first.lane[l], &second.lane[l]);
    store(entry<T>(t.weight, i, j), left, weight);
    if (t.moments > 0) store(entry<T>(t.first, i, j), left, first);
    if (t.moments > 1) store(entry<T>(t.second, i, j), left, second);
  });
}

#define UPDATE_INSTANCE(kind) update_weights<T, kind>,

void cuda_update(cuda_device *gpu, const kernel *k) {
  update_task t = {
      k->update, k->outputs - 1, k->in[0], k->in[1], k->out[0], k->out[k->outputs > 1], k->out[k->outputs - 1]};
  if (block_is_contiguous(t.gradient) && block_is_contiguous(t.weight) && block_is_contiguous(t.first) &&
      block_is_contiguous(t.second))
    t.weight = block_reshape(t.weight, block_entries(t.weight), 1);
  for_real(t.weight.dtype, [&](auto zero) {
    using T = decltype(zero);
    void (*const rules[])(update_task) = {UPDATE_KINDS(UPDATE_INSTANCE)};
    launch(gpu, rules[t.rule.kind], cover(t.weight.rows, t.weight.columns, pack<T>::lanes), t);
  });
}

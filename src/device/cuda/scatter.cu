/* SCATTER: a thread for each row and each class of the output's columns, which so adds its terms in order. */
#include "device/cuda/module.h"

constexpr int64_t CLASSES = 256;

struct scatter_task {
  block from, indices, to;
};

template <class T> __global__ void scatter_columns(const scatter_task t) {
  walk(t.from.rows, MIN(CLASSES, t.to.columns), 1, [&](int64_t i, int64_t own) {
    for (int64_t j = 0; j < t.from.columns; j++) {
      const int32_t index = *entry<int32_t>(t.indices, 0, j);
      if (index % CLASSES == own) *entry<T>(t.to, i, index) += *entry<T>(t.from, i, j);
    }
  });
}

void cuda_scatter(cuda_device *gpu, const kernel *k) {
  const scatter_task t = {k->in[0], k->in[1], k->out[0]};
  for_real(t.to.dtype, [&](auto zero) {
    launch(gpu, scatter_columns<decltype(zero)>, cover(t.to.rows, MIN(CLASSES, t.to.columns), 1), t);
  });
}

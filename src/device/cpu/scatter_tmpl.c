/* The SCATTER kernel. Each of the output's columns belongs to one thread, which so adds its terms in order. */
#include "device/cpu/template.h"

void INSTANCE(cpu_scatter)(const device *device, const kernel *kernel, int thread, int threads) {
  const block from = kernel->in[0], to = kernel->out[0];
  const int32_t *indices = block_data(kernel->in[1]);
  for (int64_t j = 0; j < from.columns; j++) {
    if (indices[j] % threads != thread) continue;
    const real *term = block_data(block_columns(from, j, 1));
    real *sum = block_data(block_columns(to, indices[j], 1));
#pragma omp simd
    for (int64_t i = 0; i < from.rows; i++) sum[i] += term[i];
  }
}

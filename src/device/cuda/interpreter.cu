/* The kernel that runs a script. All threads make the same calls, so a warp never diverges on them. */
#include "device/cuda/formulas.h"

extern __shared__ int4 shared_memory[];

#define CASE(name, part)                                                                                               \
  case formula_number(OPERATOR_##name, part):                                                                          \
    return shale_cuda::evaluate<formula<formula_number(OPERATOR_##name, part)>>(a, b, y, g);

template <class T>
__device__ inline pack<T> call_real(int number, const pack<T> &a, const pack<T> &b, const pack<T> &y,
                                    const pack<T> &g) {
#define SHALE_UNARY(name, ...) CASE(name, 0) CASE(name, 1)
#define SHALE_BINARY(name, ...) CASE(name, 0) CASE(name, 1) CASE(name, 2)
  switch (number) {
#include "ops/list.h"
    CASE(where, 0)
  }
  return a;
#undef SHALE_UNARY
#undef SHALE_BINARY
}

struct wrapping_sum {
  template <class T> static __device__ T at(T a, T b, T, T) { return plus(a, b); }
};

template <class T>
__device__ inline pack<T> call_exact(int number, const pack<T> &a, const pack<T> &b, const pack<T> &y,
                                     const pack<T> &g) {
#define SHALE_UNARY(name, ...) CASE(name, 0)
#define SHALE_BINARY SHALE_UNARY
#define OPERATORS_EXACT_ONLY
  switch (number) {
#include "ops/list.h"
    CASE(where, 0)
  }
  return shale_cuda::evaluate<wrapping_sum>(a, b, y, g); /* the only other that integers have */
}

template <class T> __device__ inline pack<T> repeat(T value) {
  pack<T> result;
#pragma unroll
  for (int l = 0; l < pack<T>::lanes; l++) result.lane[l] = value;
  return result;
}

template <class T> __device__ inline pack<T> fetch(const script::access &from, int64_t i, int64_t j, int64_t rows) {
  const T *column = (const T *)from.address + j * from.stride;
  return from.repeats_row ? repeat(*column) : load(column + i, rows - i);
}

template <class T> __global__ void __launch_bounds__(256) interpret(const __grid_constant__ script s) {
  const int threads = (int)(blockDim.x * blockDim.y);
  pack<T> *const mine = (pack<T> *)shared_memory + threadIdx.y * blockDim.x + threadIdx.x;
  auto slot = [&](int number) -> pack<T> & { return mine[number * threads]; };
  for (const script::constant *c = s.constants; c < s.constants + s.constant_count; c++)
    slot((int)c->slot) = repeat(std::is_integral_v<T> ? (T)c->integer : (T)c->real);
  walk(s.rows, s.columns, pack<T>::lanes, [&](int64_t i, int64_t j) {
  /* Two at a time, so that the second does not wait for the first. */
#pragma unroll 1
    for (int k = 0; k < s.load_count; k += 2) {
      pack<T> first = fetch<T>(s.loads[k], i, j, s.rows);
      if (k + 1 < s.load_count) slot(s.loads[k + 1].slot) = fetch<T>(s.loads[k + 1], i, j, s.rows);
      slot(s.loads[k].slot) = first;
    }
#pragma unroll 1
    for (int k = 0; k < s.call_count; k++) {
      const script::call &c = s.calls[k];
      pack<T> a = slot(c.operands[0]), b = slot(c.operands[1]), y = slot(c.operands[2]), g = slot(c.operands[3]);
      if constexpr (std::is_integral_v<T>)
        slot(c.result) = call_exact(c.formula, a, b, y, g);
      else
        slot(c.result) = call_real(c.formula, a, b, y, g);
    }
#pragma unroll 1
    for (int k = 0; k < s.store_count; k++) {
      const pack<T> value = slot(s.stores[k].slot);
      store((T *)s.stores[k].address + i + j * s.stores[k].stride, s.rows - i, value);
    }
  });
}

void cuda_interpret(cuda_device *gpu, shale_dtype dtype, const script &work) {
  unsigned threads = 256;
  while (threads * work.slots * 16 > 48 << 10) threads /= 2; /* the shared memory that any GPU gives a block */
  for_dtype(dtype, [&](auto zero) {
    using T = decltype(zero);
    geometry shape = cover(work.rows, work.columns, pack<T>::lanes, threads);
    shape.shared_bytes = (size_t)shape.block.x * shape.block.y * work.slots * sizeof(pack<T>);
    launch(gpu, interpret<T>, shape, work);
  });
}

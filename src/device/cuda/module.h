/* What the CUDA module's files share. They keep to the part of CUDA that tests/emulator can run. */
#ifndef DEVICE_CUDA_MODULE_H
#define DEVICE_CUDA_MODULE_H

#include "device/gpu.h"
#include "ops/cast_formula.h"

#include <cublas_v2.h>
#include <shale/operator_cuda.h>
#include <type_traits>

using shale_cuda::cover;
using shale_cuda::geometry;
using shale_cuda::load;
using shale_cuda::pack;
using shale_cuda::store;
using shale_cuda::walk;

constexpr size_t WORKSPACE_BYTES = 32 << 20, BLAS_WORKSPACE_BYTES = 32 << 20;
constexpr int RING_SEGMENTS = 4, WARP = 32;

struct cuda_device : device {
  int number;
  cudaUUID_t identity;
  cudaStream_t stream; /* where kernels go now: one of these three */
  cudaStream_t own, chosen, recorder;
  cublasHandle_t blas;
  char *workspace; /* scratch for one kernel at a time, and cuBLAS's after it */

  /* Pinned memory that small uploads pass through; a segment's event tells when the GPU has read it. */
  char *ring;
  cudaEvent_t read[RING_SEGMENTS];
  int segment;
  size_t filled;

  /* The driver's cuCtxGetCurrent and cuCtxSetCurrent. */
  int (*get_context)(void **context);
  int (*set_context)(void *context);

  gpu_watcher *watcher;
  void *watcher_argument;

  bool reaches_all_host_memory, recording_failed;
  char first_fault[200];
};

/* Keeps the first fault, for `finish` to report. */
void note_fault(cuda_device *gpu, const char *what, const char *why);

inline bool succeeds(cuda_device *gpu, const char *what, cudaError_t error) {
  if (error != cudaSuccess) note_fault(gpu, what, cudaGetErrorString(error));
  return error == cudaSuccess;
}

inline bool succeeds(cuda_device *gpu, const char *what, cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS) note_fault(gpu, what, cublasGetStatusString(status));
  return status == CUBLAS_STATUS_SUCCESS;
}

/* A kernel's whole description is its one parameter, so a launch needs no memory and no copy. */
template <class A> void launch(cuda_device *gpu, void (*function)(A), const geometry &shape, const A &argument) {
  static_assert(sizeof argument <= 4096, "a kernel's parameters must fit in 4 kB");
  succeeds(gpu, "a kernel launch", shale_cuda::launch(function, shape, gpu->stream, argument));
}

inline int64_t divide_up(int64_t count, int64_t size) { return (count + size - 1) / size; }

/* A line of `count` threads. */
inline geometry line_of(int64_t count) { return {dim3((unsigned)divide_up(count, 256)), dim3(256), 0}; }
__device__ inline int64_t place_in_line() { return (int64_t)blockIdx.x * blockDim.x + threadIdx.x; }

template <class T> __device__ inline T *entry(const block &b, int64_t i, int64_t j) {
  return (T *)b.address + i + j * b.stride;
}

/* Integers wrap round. */
template <class T> __device__ inline T plus(T a, T b) {
  if constexpr (std::is_integral_v<T>)
    return (T)((std::make_unsigned_t<T>)a + (std::make_unsigned_t<T>)b);
  else
    return a + b;
}

template <class T> __device__ inline void store_or_add(T *to, int64_t count, pack<T> value, bool accumulate) {
  if (accumulate) {
    const pack<T> held = load(to, count);
#pragma unroll
    for (int l = 0; l < pack<T>::lanes; l++) value.lane[l] = plus(held.lane[l], value.lane[l]);
  }
  store(to, count, value);
}

template <class To, class From> __device__ inline To convert(From x) {
  if constexpr (std::is_floating_point_v<To> || (std::is_integral_v<From> && sizeof(To) >= sizeof(From)))
    return (To)x;
  else if constexpr (std::is_integral_v<From>)
    return cast_int64_to_int32(x);
  else if constexpr (sizeof(To) == 4)
    return cast_real_to_int32(x);
  else
    return cast_real_to_int64(x);
}

/* These call `body` with a zero of the dtype's C type. */
template <class F> void for_real(shale_dtype dtype, F body) { dtype == SHALE_F32 ? body(0.0F) : body(0.0); }

template <class F> void for_dtype(shale_dtype dtype, F body) {
  if (dtype_is_real(dtype))
    for_real(dtype, body);
  else
    dtype == SHALE_I32 ? body(int32_t()) : body(int64_t());
}

void cuda_update(cuda_device *gpu, const kernel *const *kernels, int count);

/* None of these is given an empty output, and none runs epilogues. */
void cuda_random(cuda_device *gpu, const kernel *k);
void cuda_copy(cuda_device *gpu, const kernel *k);
void cuda_reduce(cuda_device *gpu, const kernel *k);
void cuda_segment(cuda_device *gpu, const kernel *k);
void cuda_region(cuda_device *gpu, const kernel *k);
void cuda_window(cuda_device *gpu, const kernel *k);
void cuda_scatter(cuda_device *gpu, const kernel *k);
void cuda_attention(cuda_device *gpu, const kernel *k); /* or its gradient */
void cuda_norm(cuda_device *gpu, const kernel *k);      /* likewise */

#endif

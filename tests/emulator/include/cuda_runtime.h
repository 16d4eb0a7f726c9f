/* The part of CUDA that Shale uses, for a host compiler. Like nvcc's header, it comes before every source file. */
#ifndef EMULATOR_CUDA_RUNTIME_H
#define EMULATOR_CUDA_RUNTIME_H

#include <functional>
#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define __CUDACC__ 1
#define CUDART_VERSION 13000
#define __host__
#define __device__
#define __global__
#define __grid_constant__
#define __launch_bounds__(threads)
#define __shared__ thread_local /* blocks run one after another, and a block's threads are fibers */

#pragma GCC visibility push(default)

struct dim3 {
  unsigned x, y, z;
  constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};

struct alignas(16) int4 {
  int x, y, z, w;
};

extern dim3 threadIdx, blockIdx, blockDim, gridDim;
extern __shared__ int4 shared_memory[]; /* the one name that dynamic shared memory may have */

enum cudaError_t {
  cudaSuccess = 0,
  cudaErrorInvalidValue = 1,
  cudaErrorMemoryAllocation = 2,
  cudaErrorInvalidConfiguration = 9,
  cudaErrorInsufficientDriver = 35,
  cudaErrorNoDevice = 100,
  cudaErrorInvalidDevice = 101,
  cudaErrorNotReady = 600,
  cudaErrorIllegalAddress = 700,
  cudaErrorStreamCaptureUnsupported = 900,
  cudaErrorStreamCaptureInvalidated = 901
};
enum cudaMemcpyKind { cudaMemcpyHostToDevice = 1, cudaMemcpyDeviceToHost = 2 };
enum cudaStreamCaptureMode { cudaStreamCaptureModeThreadLocal = 1 };
enum { cudaStreamDefault = 0, cudaStreamNonBlocking = 1, cudaEventDisableTiming = 2, cudaEnableDefault = 0 };
enum cudaMemoryType { cudaMemoryTypeUnregistered = 0, cudaMemoryTypeHost = 1, cudaMemoryTypeDevice = 2 };

typedef struct emulated_stream *cudaStream_t;
typedef struct emulated_event *cudaEvent_t;
typedef struct emulated_graph *cudaGraph_t, *cudaGraphExec_t;

struct cudaUUID_t {
  char bytes[16];
};

struct cudaDeviceProp {
  char name[256];
  cudaUUID_t uuid;
  size_t totalGlobalMem;
  int major, minor, pageableMemoryAccess;
};

struct cudaPointerAttributes {
  cudaMemoryType type;
  int device;
};

cudaError_t cudaGetLastError();
const char *cudaGetErrorString(cudaError_t error);
cudaError_t cudaGetDeviceCount(int *count);
cudaError_t cudaGetDeviceProperties(cudaDeviceProp *properties, int number);
cudaError_t cudaSetDevice(int number);
cudaError_t cudaGetDevice(int *number);
cudaError_t cudaGetDriverEntryPointByVersion(const char *name, void **function, unsigned version,
                                             unsigned long long flags);

cudaError_t cudaMalloc(void **memory, size_t bytes);
cudaError_t cudaFree(void *memory);
cudaError_t cudaMallocHost(void **memory, size_t bytes);
cudaError_t cudaFreeHost(void *memory);
cudaError_t cudaPointerGetAttributes(cudaPointerAttributes *attributes, const void *memory);
cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, cudaMemcpyKind kind, cudaStream_t stream);

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned flags);
cudaError_t cudaStreamQuery(cudaStream_t stream);
cudaError_t cudaStreamSynchronize(cudaStream_t stream);
cudaError_t cudaStreamDestroy(cudaStream_t stream);
cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags);
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream);
cudaError_t cudaEventQuery(cudaEvent_t event);
cudaError_t cudaEventSynchronize(cudaEvent_t event);
cudaError_t cudaEventDestroy(cudaEvent_t event);

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode);
cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph);
cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *runnable, cudaGraph_t graph, unsigned long long flags);
cudaError_t cudaGraphLaunch(cudaGraphExec_t runnable, cudaStream_t stream);
cudaError_t cudaGraphDestroy(cudaGraph_t graph);
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t runnable);

void __syncthreads();

namespace emulator {

struct launch {
  void (*call)(void (*kernel)(), const void *argument);
  void (*kernel)();
  dim3 grid, block;
  size_t shared_bytes;
  bool scanned; /* whether the parameter is searched for bad pointers, which takes padding that is cleared */
};

cudaError_t queue_launch(const launch &launch, const void *argument, size_t bytes, cudaStream_t stream);
uint64_t shuffle_down(unsigned mask, uint64_t bits, unsigned distance);

/* What a GPU would punish later, or not at all, ends the process with a line that says what it was. */
[[noreturn]] void misuse(const char *what);

/* Queues work that other processes wait for, which is therefore done as soon as it is launched. */
void queue_eagerly(cudaStream_t stream, std::function<void()> work);

/* While this is set, no queued work ends, as behind a message whose peer has failed. */
void set_stalled(bool stalled);

/* Running totals, for tests that a step allocates nothing, waits for nothing and launches little. */
struct counters {
  int64_t allocations, waits, replays;
  int64_t launches, recorded_launches; /* of kernels and products: on a stream, and into graphs */
  uint64_t started_gpus;               /* a bit for each that was ever current */
};
counters count();

} // namespace emulator

#pragma GCC visibility pop

/* Only for kernels of one parameter. */
template <class A>
cudaError_t cudaLaunchKernel(void (*kernel)(A), dim3 grid, dim3 block, void **arguments, size_t shared_bytes,
                             cudaStream_t stream) {
  auto call = [](void (*untyped)(), const void *argument) { ((void (*)(A))untyped)(*(const A *)argument); };
  emulator::launch launch = {call, (void (*)())kernel, grid, block, shared_bytes, false};
  A argument = *(const A *)arguments[0];
#if __has_builtin(__builtin_clear_padding)
  __builtin_clear_padding(&argument); /* g++ 12 gets this wrong for long arrays of padded structures */
  launch.scanned = true;
#endif
  return emulator::queue_launch(launch, &argument, sizeof argument, stream);
}

template <class T> T __shfl_down_sync(unsigned mask, T value, unsigned distance) {
  uint64_t bits = 0;
  memcpy(&bits, &value, sizeof value);
  bits = emulator::shuffle_down(mask, bits, distance);
  memcpy(&value, &bits, sizeof value);
  return value;
}

#endif

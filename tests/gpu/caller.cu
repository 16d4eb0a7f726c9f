/* A caller's operators, stream, memory and kernel. */
#include "caller.h"

// clang-format off
SHALE_UNARY(cube, x * x * x, x, 3 * g * x * x)
SHALE_BINARY(norm, shale_sqrt(a * a + b * b), ay, g * a / y, by, g * b / y)
// clang-format on

const shale_operator *caller_operator(int index) { return index == 0 ? &cube_operator : &norm_operator; }

void caller_choose_gpu(int number) { cudaSetDevice(number); }

int caller_current_gpu() {
  int number = -1;
  cudaGetDevice(&number);
  return number;
}

void *caller_create_stream() {
  cudaStream_t stream = nullptr;
  cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  return stream;
}

void caller_destroy_stream(void *stream) { cudaStreamDestroy((cudaStream_t)stream); }

float *caller_allocate(int64_t count) {
  void *memory = nullptr;
  cudaMalloc(&memory, count * sizeof(float));
  return (float *)memory;
}

void caller_release(float *memory) { cudaFree(memory); }

__global__ void count_up(float *memory) { memory[blockIdx.x] = (float)blockIdx.x; }

int caller_count_up(float *memory, int64_t count, void *stream) {
  void *arguments[] = {&memory};
  return cudaLaunchKernel(count_up, dim3((unsigned)count), dim3(1), arguments, 0, (cudaStream_t)stream) == cudaSuccess;
}

int caller_fetch(float *to, const float *memory, int64_t count, void *stream) {
  return cudaMemcpyAsync(to, memory, count * sizeof(float), cudaMemcpyDeviceToHost, (cudaStream_t)stream) ==
             cudaSuccess &&
         cudaStreamSynchronize((cudaStream_t)stream) == cudaSuccess;
}

int caller_count(caller_counts *counts) {
#ifdef EMULATOR_CUDA_RUNTIME_H
  emulator::counters now = emulator::count();
  *counts = {now.allocations, now.waits, now.launches, now.recorded_launches, now.replays, now.started_gpus};
  return 1;
#else
  *counts = {};
  return 0;
#endif
}

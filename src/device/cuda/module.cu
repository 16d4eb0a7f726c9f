/* The GPU's device table: opening and closing, memory, transfers, and recordings as CUDA graphs. */
#include "device/cuda/fusion.h"

#include <stdio.h>
#include <stdlib.h>

constexpr size_t SEGMENT_BYTES = 1 << 20;

/* A recording that fails has run nothing, so its kernels can still be launched one by one. */
void note_fault(cuda_device *gpu, const char *what, const char *why) {
  cudaGetLastError();
  if (gpu->stream && gpu->stream == gpu->recorder)
    gpu->recording_failed = true;
  else if (!gpu->first_fault[0])
    snprintf(gpu->first_fault, sizeof gpu->first_fault, "%s: %s", what, why);
}

/* The caller may have made another GPU current, or be on another thread. */
static cuda_device *enter(device *base) {
  auto *gpu = static_cast<cuda_device *>(base);
  succeeds(gpu, "choosing the GPU", cudaSetDevice(gpu->number));
  return gpu;
}

static bool drain(cuda_device *gpu) { return succeeds(gpu, "queued work", cudaStreamSynchronize(gpu->stream)); }

static const char *finish(device *base) {
  cuda_device *gpu = enter(base);
  drain(gpu);
  return gpu->first_fault[0] ? gpu->first_fault : nullptr;
}

/* A lack of room is the caller's to report, and no fault of the GPU. */
template <cudaError_t (*allocator)(void **, size_t)> static void *allocate(device *base, size_t bytes) {
  enter(base);
  void *memory = nullptr;
  if (allocator(&memory, bytes) == cudaSuccess) return memory;
  cudaGetLastError();
  return nullptr;
}

template <cudaError_t (*releaser)(void *)> static void release(device *base, void *memory) {
  if (!memory) return;
  cuda_device *gpu = enter(base);
  drain(gpu);
  succeeds(gpu, "releasing memory", releaser(memory));
}

/* Waits only if the GPU is a whole ring of uploads behind. */
static char *take_from_ring(cuda_device *gpu, size_t bytes) {
  if (gpu->filled + bytes > SEGMENT_BYTES) {
    succeeds(gpu, "an upload", cudaEventRecord(gpu->read[gpu->segment], gpu->stream));
    gpu->segment = (gpu->segment + 1) % RING_SEGMENTS;
    gpu->filled = 0;
    succeeds(gpu, "an upload", cudaEventSynchronize(gpu->read[gpu->segment]));
  }
  char *room = gpu->ring + gpu->segment * SEGMENT_BYTES + gpu->filled;
  gpu->filled += (bytes + 63) / 64 * 64;
  return room;
}

static void upload(device *base, void *to, const void *from, size_t bytes) {
  if (bytes == 0) return;
  cuda_device *gpu = enter(base);
  bool small = bytes <= SEGMENT_BYTES;
  if (small) from = memcpy(take_from_ring(gpu, bytes), from, bytes);
  succeeds(gpu, "an upload", cudaMemcpyAsync(to, from, bytes, cudaMemcpyHostToDevice, gpu->stream));
  if (!small) drain(gpu);
}

static void download(device *base, void *to, const void *from, size_t bytes) {
  if (bytes == 0) return;
  cuda_device *gpu = enter(base);
  if (!succeeds(gpu, "a download", cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToHost, gpu->stream)) ||
      !drain(gpu))
    memset(to, 0, bytes);
}

static void run(device *base, const kernel *k, int, int) {
  if (block_entries(k->out[0]) == 0) return;
  cuda_device *gpu = enter(base);
  while (k) {
    fusion pending(gpu, k->out[0]);
    shale_dtype dtype = k->out[0].dtype;
    switch (k->kind) {
    case KERNEL_MAP: cuda_map(pending, k); break;
    case KERNEL_RANDOM: cuda_random(gpu, k); break;
    case KERNEL_UPDATE: cuda_update(gpu, k); break;
    case KERNEL_COPY: cuda_copy(gpu, k); break;
    case KERNEL_REDUCE: cuda_reduce(gpu, k); break;
    case KERNEL_GEMM: cuda_gemm(pending, k); break;
    case KERNEL_SEGMENT: cuda_segment(gpu, k); break;
    default: note_fault(gpu, "a kernel", "its kind is unknown");
    }
    for (k = k->epilogue; k && k->kind == KERNEL_MAP && k->out[0].dtype == dtype; k = k->epilogue) cuda_map(pending, k);
    pending.flush();
  }
}

/* Setting its stream makes cuBLAS forget its workspace, without which it would allocate, and might vary its sums. */
static bool use_stream(cuda_device *gpu, cudaStream_t stream) {
  gpu->stream = stream;
  return succeeds(gpu, "setting the stream", cublasSetStream(gpu->blas, stream)) &&
         succeeds(gpu, "setting the stream",
                  cublasSetWorkspace(gpu->blas, gpu->workspace + WORKSPACE_BYTES, BLAS_WORKSPACE_BYTES));
}

static void *current_stream(device *base) { return enter(base)->stream; }

static void set_stream(device *base, void *stream) {
  cuda_device *gpu = enter(base);
  drain(gpu);
  use_stream(gpu, gpu->chosen = (cudaStream_t)stream);
}

/* On a stream of its own, since the caller's may be the default stream, which cannot be captured. */
static bool begin_recording(device *base) {
  cuda_device *gpu = enter(base);
  gpu->recording_failed = false;
  if (use_stream(gpu, gpu->recorder) &&
      succeeds(gpu, "recording", cudaStreamBeginCapture(gpu->recorder, cudaStreamCaptureModeThreadLocal)))
    return true;
  use_stream(gpu, gpu->chosen);
  return false;
}

static void *end_recording(device *base) {
  cuda_device *gpu = enter(base);
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t recording = nullptr;
  bool made = succeeds(gpu, "recording", cudaStreamEndCapture(gpu->recorder, &graph)) && !gpu->recording_failed &&
              succeeds(gpu, "recording", cudaGraphInstantiateWithFlags(&recording, graph, 0));
  if (graph) cudaGraphDestroy(graph);
  use_stream(gpu, gpu->chosen);
  return made ? recording : nullptr;
}

static void replay(device *base, void *recording) {
  cuda_device *gpu = enter(base);
  succeeds(gpu, "a graph launch", cudaGraphLaunch((cudaGraphExec_t)recording, gpu->stream));
}

/* CUDA lets launches that are under way complete. */
static void release_recording(device *base, void *recording) {
  succeeds(enter(base), "releasing a graph", cudaGraphExecDestroy((cudaGraphExec_t)recording));
}

static void identify(device *base, unsigned char *identity) { memcpy(identity, &enter(base)->identity, 16); }

static void destroy(device *base) {
  cuda_device *gpu = enter(base);
  if (gpu->blas) {
    drain(gpu);
    cublasDestroy(gpu->blas);
  }
  for (cudaEvent_t event : gpu->read)
    if (event) cudaEventDestroy(event);
  if (gpu->own) cudaStreamDestroy(gpu->own);
  if (gpu->recorder) cudaStreamDestroy(gpu->recorder);
  if (gpu->workspace) cudaFree(gpu->workspace);
  if (gpu->ring) cudaFreeHost(gpu->ring);
  free(gpu);
}

static int count_gpus(char *text, size_t capacity) {
  int count = 0;
  cudaError_t error = cudaGetDeviceCount(&count);
  if (error == cudaSuccess && count > 0) return count;
  if (error == cudaErrorInsufficientDriver)
    snprintf(text, capacity, "there is no NVIDIA driver for CUDA %d", CUDART_VERSION / 1000);
  else
    snprintf(text, capacity, "%s", cudaGetErrorString(error == cudaSuccess ? cudaErrorNoDevice : error));
  cudaGetLastError();
  return 0;
}

static bool describe(char *text, size_t capacity) {
  int count = count_gpus(text, capacity);
  if (count == 0) return false;
  cudaDeviceProp first;
  cudaError_t error = cudaGetDeviceProperties(&first, 0);
  if (error != cudaSuccess)
    snprintf(text, capacity, "%s", cudaGetErrorString(error));
  else
    snprintf(text, capacity, "%d x %s (sm_%d%d, %.0f GB), CUDA %d.%d", count, first.name, first.major, first.minor,
             (double)first.totalGlobalMem / 1e9, CUDART_VERSION / 1000, CUDART_VERSION % 1000 / 10);
  return error == cudaSuccess;
}

static bool read_properties(cuda_device *gpu) {
  cudaDeviceProp properties;
  if (!succeeds(gpu, "asking about the GPU", cudaGetDeviceProperties(&properties, gpu->number))) return false;
  gpu->identity = properties.uuid;
  if (properties.major < 8) note_fault(gpu, properties.name, "a compute capability of 8.0 or more is needed");
  return properties.major >= 8;
}

/* The GPU's own stream keeps its order with the default stream, where a caller's plain CUDA code works. */
static bool start(cuda_device *gpu, bool tf32) {
  const char *what = "opening the GPU";
  bool started = succeeds(gpu, what, cudaSetDevice(gpu->number)) && read_properties(gpu) &&
                 succeeds(gpu, what, cudaStreamCreateWithFlags(&gpu->own, cudaStreamDefault)) &&
                 succeeds(gpu, what, cudaStreamCreateWithFlags(&gpu->recorder, cudaStreamNonBlocking)) &&
                 succeeds(gpu, what, cudaMalloc((void **)&gpu->workspace, WORKSPACE_BYTES + BLAS_WORKSPACE_BYTES)) &&
                 succeeds(gpu, what, cudaMallocHost((void **)&gpu->ring, RING_SEGMENTS * SEGMENT_BYTES));
  for (cudaEvent_t &event : gpu->read)
    started = started && succeeds(gpu, what, cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
  cublasHandle_t blas = nullptr;
  if (!started || !succeeds(gpu, "starting cuBLAS", cublasCreate(&blas))) return false;
  gpu->blas = blas;
  return succeeds(gpu, "starting cuBLAS",
                  cublasSetMathMode(blas, tf32 ? CUBLAS_TF32_TENSOR_OP_MATH : CUBLAS_DEFAULT_MATH)) &&
         use_stream(gpu, gpu->chosen = gpu->own);
}

static device *open_gpu(int node_rank, bool tf32, char *text, size_t capacity) {
  static const gpu_table table = {allocate<cudaMallocHost>,
                                  release<cudaFreeHost>,
                                  current_stream,
                                  set_stream,
                                  begin_recording,
                                  end_recording,
                                  replay,
                                  release_recording,
                                  identify};
  int count = count_gpus(text, capacity);
  if (count == 0) return nullptr;
  auto *gpu = (cuda_device *)calloc(1, sizeof(cuda_device));
  if (!gpu) {
    snprintf(text, capacity, "out of memory");
    return nullptr;
  }
  *static_cast<device *>(gpu) = {
      "cuda",   false, 1,      ISA_BASELINE, 0,     allocate<cudaMalloc>, release<cudaFree>, upload,
      download, run,   finish, destroy,      &table};
  gpu->number = node_rank % count;
  if (start(gpu, tf32)) return gpu;
  snprintf(text, capacity, "%s", gpu->first_fault);
  destroy(gpu);
  return nullptr;
}

SHALE_API const gpu_module shale_cuda_module;
const gpu_module shale_cuda_module = {SHALE_VERSION, sizeof(kernel), describe, open_gpu};

/* The GPU's device table: opening and closing, memory, transfers, and recordings as CUDA graphs. */
#include "device/cuda/fusion.h"

#include <sched.h>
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

/* The caller's GPU is kept as its driver context, which may be none. To go back by cudaSetDevice would start GPU 0 in
 * every rank that never chose one. */
static void *enter(device *base) {
  auto *gpu = static_cast<cuda_device *>(base);
  void *callers = nullptr;
  gpu->get_context(&callers);
  succeeds(gpu, "choosing the GPU", cudaSetDevice(gpu->number));
  return callers;
}

static void leave(device *base, void *callers) { static_cast<cuda_device *>(base)->set_context(callers); }

/* A pointer to the GPU, which is the thread's current one for as long as this lives. */
class entered {
  cuda_device *gpu;
  void *callers;

public:
  explicit entered(device *base) : gpu(static_cast<cuda_device *>(base)), callers(enter(base)) {}
  entered(const entered &) = delete;
  ~entered() { leave(gpu, callers); }
  cuda_device *operator->() const { return gpu; }
  operator cuda_device *() const { return gpu; }
};

static const char *first_fault(cuda_device *gpu) { return gpu->first_fault[0] ? gpu->first_fault : nullptr; }

static void consult_watcher(cuda_device *gpu) {
  const char *why = gpu->watcher ? gpu->watcher(gpu->watcher_argument, first_fault(gpu)) : nullptr;
  if (why) note_fault(gpu, "messages", why);
}

/* A message whose peer has failed never ends, so with a watcher nothing may block until the work is known to be done.
 */
template <class T> static void poll_until_done(cuda_device *gpu, cudaError_t (*query)(T), T queued) {
  if (!gpu->watcher) return;
  for (consult_watcher(gpu); query(queued) == cudaErrorNotReady; consult_watcher(gpu)) sched_yield();
}

static bool drain(cuda_device *gpu) {
  poll_until_done(gpu, cudaStreamQuery, gpu->stream);
  if (succeeds(gpu, "queued work", cudaStreamSynchronize(gpu->stream))) return true;
  consult_watcher(gpu); /* the peers must hear of it */
  return false;
}

static const char *finish(device *base) {
  entered gpu(base);
  drain(gpu);
  return first_fault(gpu);
}

/* A lack of room is the caller's to report, and no fault of the GPU. */
template <cudaError_t (*allocator)(void **, size_t)> static void *allocate(device *base, size_t bytes) {
  entered gpu(base);
  void *memory = nullptr;
  if (allocator(&memory, bytes) == cudaSuccess) return memory;
  cudaGetLastError();
  return nullptr;
}

template <cudaError_t (*releaser)(void *)> static void release(device *base, void *memory) {
  if (!memory) return;
  entered gpu(base);
  drain(gpu);
  succeeds(gpu, "releasing memory", releaser(memory));
}

/* Waits only if the GPU is a whole ring of uploads behind. */
static char *take_from_ring(cuda_device *gpu, size_t bytes) {
  if (gpu->filled + bytes > SEGMENT_BYTES) {
    succeeds(gpu, "an upload", cudaEventRecord(gpu->read[gpu->segment], gpu->stream));
    gpu->segment = (gpu->segment + 1) % RING_SEGMENTS;
    gpu->filled = 0;
    poll_until_done(gpu, cudaEventQuery, gpu->read[gpu->segment]);
    succeeds(gpu, "an upload", cudaEventSynchronize(gpu->read[gpu->segment]));
  }
  char *room = gpu->ring + gpu->segment * SEGMENT_BYTES + gpu->filled;
  gpu->filled += (bytes + 63) / 64 * 64;
  return room;
}

static void upload(device *base, void *to, const void *from, size_t bytes) {
  if (bytes == 0) return;
  entered gpu(base);
  bool small = bytes <= SEGMENT_BYTES;
  if (small) from = memcpy(take_from_ring(gpu, bytes), from, bytes);
  if (!small) poll_until_done(gpu, cudaStreamQuery, gpu->stream); /* a copy of pageable memory blocks */
  succeeds(gpu, "an upload", cudaMemcpyAsync(to, from, bytes, cudaMemcpyHostToDevice, gpu->stream));
  if (!small) drain(gpu);
}

static void download(device *base, void *to, const void *from, size_t bytes) {
  entered gpu(base);
  poll_until_done(gpu, cudaStreamQuery, gpu->stream); /* even for nothing: this rank alone may learn of a failure */
  if (bytes == 0) return;
  if (!succeeds(gpu, "a download", cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToHost, gpu->stream)) ||
      !drain(gpu))
    memset(to, 0, bytes);
}

static void run_loop(device *base, const kernel *loop) {
  for (int64_t turn = 0; turn < loop->loop.turns; turn++)
    for (int index = 0, first = 0; index < loop->loop.count; index++) {
      block operands[LOOP_OPERANDS];
      const kernel member = loop_member(loop, index, &first, turn, operands);
      base->run(base, &member, 0, 1);
    }
}

static void run(device *base, const kernel *k, int, int) {
  if (block_entries(k->out[0]) == 0) return;
  entered gpu(base);
  while (k) {
    fusion pending(gpu, k->out[0]);
    shale_dtype dtype = k->out[0].dtype;
    switch (k->kind) {
    case KERNEL_MAP: cuda_map(pending, k); break;
    case KERNEL_RANDOM: cuda_random(gpu, k); break;
    case KERNEL_UPDATE: cuda_update(gpu, &k, 1); break;
    case KERNEL_COPY: cuda_copy(gpu, k); break;
    case KERNEL_REDUCE: cuda_reduce(gpu, k); break;
    case KERNEL_GEMM: cuda_gemm(pending, k); break;
    case KERNEL_SEGMENT: cuda_segment(gpu, k); break;
    case KERNEL_REGION: cuda_region(gpu, k); break;
    case KERNEL_WINDOW: cuda_window(gpu, k); break;
    case KERNEL_CONV:
    case KERNEL_CONV_GRADIENT: cuda_conv(pending, k); break;
    case KERNEL_SCATTER: cuda_scatter(gpu, k); break;
    case KERNEL_LOOP: run_loop(base, k); break;
    case KERNEL_ATTENTION:
    case KERNEL_ATTENTION_GRADIENT: cuda_attention(gpu, k); break;
    case KERNEL_NORM:
    case KERNEL_NORM_GRADIENT: cuda_norm(gpu, k); break;
    default: note_fault(gpu, "a kernel", "its kind is unknown");
    }
    for (k = k->epilogue; k && k->kind == KERNEL_MAP && k->out[0].dtype == dtype; k = k->epilogue) cuda_map(pending, k);
    pending.flush();
  }
}

static void update_together(device *base, const kernel *const *kernels, int count) {
  cuda_update(entered(base), kernels, count);
}

/* Setting its stream makes cuBLAS forget its workspace, without which it would allocate, and might vary its sums. */
static bool use_stream(cuda_device *gpu, cudaStream_t stream) {
  gpu->stream = stream;
  return succeeds(gpu, "setting the stream", cublasSetStream(gpu->blas, stream)) &&
         succeeds(gpu, "setting the stream",
                  cublasSetWorkspace(gpu->blas, gpu->workspace + WORKSPACE_BYTES, BLAS_WORKSPACE_BYTES));
}

static void *current_stream(device *base) { return static_cast<cuda_device *>(base)->stream; }

static void set_stream(device *base, void *stream) {
  entered gpu(base);
  drain(gpu);
  use_stream(gpu, gpu->chosen = (cudaStream_t)stream);
}

/* On a stream of its own, since the caller's may be the default stream, which cannot be captured. */
static bool begin_recording(device *base) {
  entered gpu(base);
  gpu->recording_failed = false;
  if (use_stream(gpu, gpu->recorder) &&
      succeeds(gpu, "recording", cudaStreamBeginCapture(gpu->recorder, cudaStreamCaptureModeThreadLocal)))
    return true;
  use_stream(gpu, gpu->chosen);
  return false;
}

static void *end_recording(device *base) {
  entered gpu(base);
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t recording = nullptr;
  bool made = succeeds(gpu, "recording", cudaStreamEndCapture(gpu->recorder, &graph)) && !gpu->recording_failed &&
              succeeds(gpu, "recording", cudaGraphInstantiateWithFlags(&recording, graph, 0));
  if (graph) cudaGraphDestroy(graph);
  use_stream(gpu, gpu->chosen);
  return made ? recording : nullptr;
}

static void replay(device *base, void *recording) {
  entered gpu(base);
  succeeds(gpu, "a graph launch", cudaGraphLaunch((cudaGraphExec_t)recording, gpu->stream));
}

/* CUDA lets launches that are under way complete. */
static void release_recording(device *base, void *recording) {
  succeeds(entered(base), "releasing a graph", cudaGraphExecDestroy((cudaGraphExec_t)recording));
}

static void identify(device *base, unsigned char *identity) {
  memcpy(identity, &static_cast<cuda_device *>(base)->identity, 16);
}

static int own_number(device *base) { return static_cast<cuda_device *>(base)->number; }

static int current_number(device *) {
  int number = 0;
  cudaGetDevice(&number);
  return number;
}

static int locate(device *base, const void *memory) {
  entered gpu(base);
  cudaPointerAttributes attributes = {};
  if (cudaPointerGetAttributes(&attributes, memory) != cudaSuccess) cudaGetLastError();
  if (attributes.type == cudaMemoryTypeDevice) return attributes.device;
  return attributes.type == cudaMemoryTypeUnregistered && !gpu->reaches_all_host_memory ? LIES_ON_HOST : LIES_IN_COMMON;
}

static void watch(device *base, gpu_watcher *watcher, void *argument) {
  auto *gpu = static_cast<cuda_device *>(base);
  gpu->watcher = watcher;
  gpu->watcher_argument = argument;
}

static void stop(device *base) {
  entered gpu(base);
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
}

static void destroy(device *base) {
  stop(base);
  free(base);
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
  gpu->memory = (double)properties.totalGlobalMem;
  gpu->reaches_all_host_memory = properties.pageableMemoryAccess != 0;
  if (properties.major < 8) note_fault(gpu, properties.name, "a compute capability of 8.0 or more is needed");
  return properties.major >= 8;
}

/* The driver is never linked, so that the module loads on nodes without one. */
template <class F> static bool find_in_driver(cuda_device *gpu, const char *name, F *function) {
#if CUDART_VERSION >= 13000
  cudaError_t error = cudaGetDriverEntryPointByVersion(name, (void **)function, 12000, cudaEnableDefault);
#else
  cudaError_t error = cudaGetDriverEntryPoint(name, (void **)function, cudaEnableDefault);
#endif
  return succeeds(gpu, name, error == cudaSuccess && !*function ? cudaErrorInsufficientDriver : error);
}

/* The GPU's own stream keeps its order with the default stream, where a caller's plain CUDA code works. */
static bool start(device *base, bool tf32) {
  entered gpu(base);
  const char *what = "opening the GPU";
  bool started = !first_fault(gpu) && read_properties(gpu) &&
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

/* C++17 has no designated initialisers. */
static constexpr gpu_table make_table() {
  gpu_table table = {};
  table.number = own_number;
  table.current_number = current_number;
  table.enter = enter;
  table.leave = leave;
  table.locate = locate;
  table.watch = watch;
  table.allocate_pinned = allocate<cudaMallocHost>;
  table.release_pinned = release<cudaFreeHost>;
  table.stream = current_stream;
  table.set_stream = set_stream;
  table.update_together = update_together;
  table.begin_recording = begin_recording;
  table.end_recording = end_recording;
  table.replay = replay;
  table.release_recording = release_recording;
  table.identify = identify;
  return table;
}

static void fill_tables(device *base) {
  static const gpu_table table = make_table();
  base->name = "cuda";
  base->threads = 1;
  base->allocate = allocate<cudaMalloc>;
  base->release = release<cudaFree>;
  base->upload = upload;
  base->download = download;
  base->run = run;
  base->finish = finish;
  base->destroy = destroy;
  base->gpu = &table;
}

static device *open_gpu(int number, int node_rank, bool tf32, char *text, size_t capacity) {
  int count = count_gpus(text, capacity);
  if (count == 0) return nullptr;
  if (number >= count) {
    snprintf(text, capacity, "there is no GPU %d; this process sees %d, numbered from 0", number, count);
    return nullptr;
  }
  auto *gpu = (cuda_device *)calloc(1, sizeof(cuda_device));
  if (!gpu) {
    snprintf(text, capacity, "out of memory");
    return nullptr;
  }
  fill_tables(gpu);
  gpu->number = number;
  if (number == GPU_BY_RANK) gpu->number = node_rank % count;
  if (number == GPU_CURRENT) gpu->number = current_number(gpu);

  bool can_enter = find_in_driver(gpu, "cuCtxGetCurrent", &gpu->get_context) &&
                   find_in_driver(gpu, "cuCtxSetCurrent", &gpu->set_context);
  if (can_enter && start(gpu, tf32)) return gpu;
  snprintf(text, capacity, "%s", gpu->first_fault);
  if (can_enter) stop(gpu);
  free(gpu);
  return nullptr;
}

SHALE_API const gpu_module shale_cuda_module;
const gpu_module shale_cuda_module = {SHALE_VERSION, sizeof(kernel), GPU_TABLES_SIZE, describe, open_gpu};

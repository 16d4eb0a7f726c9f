/* The CUDA runtime's calls: devices, copies, streams, events and graphs. SHALE_EMULATED_GPUS is the number of GPUs. */
#include "emulator.h"

#include <deque>
#include <map>
#include <mutex>
#include <stdlib.h>
#include <vector>

using namespace emulator;

struct emulated_graph {
  std::vector<std::function<void()>> steps;
  bool eager;
};

struct emulated_stream {
  std::deque<std::function<void()>> queued;
  uint64_t done;
  int gpu;
};

struct emulated_event {
  cudaStream_t stream;
  uint64_t after;
};

constexpr size_t QUEUE_LIMIT = 1024, PARAMETER_LIMIT = 4096;

static std::recursive_mutex mutex;
#define LOCK std::lock_guard<std::recursive_mutex> lock(mutex)

static emulated_stream default_stream;
static std::map<char *, size_t> pinned;
static std::map<char *, int> owners; /* the GPU of each allocation */
static counters totals;
static bool stalled;
static thread_local int current = -1; /* none */
static thread_local cudaError_t last_error;
static thread_local struct {
  cudaStream_t stream;
  cudaGraph_t graph;
  bool invalidated;
} capture;

static cudaError_t fail(cudaError_t error) { return last_error = error; }

/* As in CUDA, a thread that has chosen no GPU gets the first. */
static int use_current_gpu() {
  if (current < 0) cudaSetDevice(0);
  return current;
}

/* Waiting and allocating spoil a capture. */
static bool spoils_capture() {
  if (capture.graph) capture.invalidated = true;
  return capture.graph != nullptr;
}

static emulated_stream &resolve(cudaStream_t stream) { return stream ? *stream : default_stream; }

static void run_until(emulated_stream &stream, uint64_t done) {
  if (stalled) misuse("the host would wait for ever");
  if (stream.done >= done) return;
  set_accessible(true);
  for (; stream.done < done; stream.done++, stream.queued.pop_front()) stream.queued.front()();
  set_accessible(false);
}

static void run_all(emulated_stream &stream) { run_until(stream, stream.done + stream.queued.size()); }

bool emulator::is_capturing(cudaStream_t stream) { return capture.graph && capture.stream == stream; }

cudaError_t emulator::queue(cudaStream_t stream, std::function<void()> work) {
  LOCK;
  if (stream && stream->gpu != use_current_gpu()) misuse("work was queued on the stream of a GPU that is not current");
  if (is_capturing(stream)) {
    capture.graph->steps.push_back(std::move(work));
    return capture.invalidated ? fail(cudaErrorStreamCaptureInvalidated) : cudaSuccess;
  }
  if (resolve(stream).queued.size() == QUEUE_LIMIT) run_all(resolve(stream));
  resolve(stream).queued.push_back(std::move(work));
  return cudaSuccess;
}

void emulator::queue_eagerly(cudaStream_t stream, std::function<void()> work) {
  LOCK;
  queue(stream, std::move(work));
  if (is_capturing(stream))
    capture.graph->eager = true;
  else
    run_all(resolve(stream));
}

void emulator::count_launch(cudaStream_t stream) {
  (is_capturing(stream) ? totals.recorded_launches : totals.launches)++;
}

cudaError_t emulator::queue_launch(const launch &l, const void *argument, size_t bytes, cudaStream_t stream) {
  LOCK;
  uint64_t threads = (uint64_t)l.block.x * l.block.y * l.block.z;
  if (threads == 0 || threads > 1024 || l.block.z > 64 || l.grid.x == 0 || l.grid.y == 0 || l.grid.z == 0 ||
      l.grid.x > INT32_MAX || l.grid.y > 65535 || l.grid.z > 65535)
    return fail(cudaErrorInvalidConfiguration);
  if (l.shared_bytes > SHARED_BYTES || bytes > PARAMETER_LIMIT) return fail(cudaErrorInvalidValue);
  if (l.scanned) check_pointers(argument, bytes); /* now, where a debugger shows the caller, and again when it runs */
  count_launch(stream);
  std::vector<char> copy((const char *)argument, (const char *)argument + bytes);
  return queue(stream, [l, copy] {
    if (l.scanned) check_pointers(copy.data(), copy.size());
    run_grid(l, copy.data());
  });
}

void emulator::set_stalled(bool now) { stalled = now; }

counters emulator::count() { return totals; }

cudaError_t cudaGetLastError() {
  cudaError_t error = last_error;
  last_error = cudaSuccess;
  return error;
}

const char *cudaGetErrorString(cudaError_t error) {
  switch (error) {
  case cudaSuccess: return "no error";
  case cudaErrorMemoryAllocation: return "out of memory";
  case cudaErrorInvalidConfiguration: return "invalid configuration argument";
  case cudaErrorNoDevice: return "no CUDA-capable device is detected";
  case cudaErrorStreamCaptureUnsupported:
  case cudaErrorStreamCaptureInvalidated: return "operation not permitted when stream is capturing";
  default: return "invalid argument";
  }
}

static int gpus() {
  const char *text = getenv("SHALE_EMULATED_GPUS");
  return text ? (int)strtol(text, nullptr, 10) : 1;
}

cudaError_t cudaGetDeviceCount(int *count) {
  if (gpus() <= 0) return fail(cudaErrorNoDevice);
  *count = gpus();
  return cudaSuccess;
}

static cudaError_t check_number(int number) {
  return number >= 0 && number < gpus() ? cudaSuccess : fail(cudaErrorInvalidDevice);
}

cudaError_t cudaSetDevice(int number) {
  LOCK;
  if (check_number(number) != cudaSuccess) return cudaErrorInvalidDevice;
  current = number;
  totals.started_gpus |= (uint64_t)1 << number % 64;
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int *number) {
  *number = current < 0 ? 0 : current;
  return cudaSuccess;
}

/* A driver's context is its GPU's number plus one. */
static int get_context(void **context) {
  *context = (void *)(intptr_t)(current + 1);
  return 0;
}

static int set_context(void *context) {
  current = (int)(intptr_t)context - 1;
  return 0;
}

cudaError_t cudaGetDriverEntryPointByVersion(const char *name, void **function, unsigned, unsigned long long) {
  *function = nullptr;
  if (strcmp(name, "cuCtxGetCurrent") == 0) *function = (void *)get_context;
  if (strcmp(name, "cuCtxSetCurrent") == 0) *function = (void *)set_context;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp *properties, int number) {
  *properties = {"emulated GPU", {{(char)number}}, MEMORY_BYTES, 8, 0, 0};
  return check_number(number);
}

cudaError_t cudaMalloc(void **memory, size_t bytes) {
  LOCK;
  if (spoils_capture()) return fail(cudaErrorStreamCaptureUnsupported);
  totals.allocations++;
  *memory = allocate(bytes);
  if (*memory) owners[(char *)*memory] = use_current_gpu();
  return *memory ? cudaSuccess : fail(cudaErrorMemoryAllocation);
}

cudaError_t cudaFree(void *memory) {
  LOCK;
  if (spoils_capture()) return fail(cudaErrorStreamCaptureUnsupported);
  owners.erase((char *)memory);
  return !memory || release(memory) ? cudaSuccess : fail(cudaErrorInvalidValue);
}

cudaError_t cudaMallocHost(void **memory, size_t bytes) {
  LOCK;
  if (spoils_capture()) return fail(cudaErrorStreamCaptureUnsupported);
  totals.allocations++;
  use_current_gpu();
  *memory = bytes <= MEMORY_BYTES ? malloc(bytes) : nullptr;
  if (!*memory) return fail(cudaErrorMemoryAllocation);
  pinned[(char *)*memory] = bytes;
  return cudaSuccess;
}

cudaError_t cudaFreeHost(void *memory) {
  LOCK;
  if (spoils_capture()) return fail(cudaErrorStreamCaptureUnsupported);
  if (!pinned.erase((char *)memory)) return fail(cudaErrorInvalidValue);
  free(memory);
  return cudaSuccess;
}

static bool is_pinned(const void *memory) {
  auto next = pinned.upper_bound((char *)memory);
  return next != pinned.begin() && (--next, memory < next->first + next->second);
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes *attributes, const void *memory) {
  LOCK;
  *attributes = {is_pinned(memory) ? cudaMemoryTypeHost : cudaMemoryTypeUnregistered, -2};
  if (is_device_memory(memory, 1)) *attributes = {cudaMemoryTypeDevice, (--owners.upper_bound((char *)memory))->second};
  return cudaSuccess;
}

/* CUDA may wait for the stream before it copies pageable memory, so that counts as a wait. */
cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, cudaMemcpyKind kind, cudaStream_t stream) {
  LOCK;
  const void *on_device = kind == cudaMemcpyHostToDevice ? to : from,
             *on_host = kind == cudaMemcpyHostToDevice ? from : to;
  if (!is_device_memory(on_device, bytes) || is_device_memory(on_host, 1))
    misuse("a copy has the wrong kind of memory");
  cudaError_t error = queue(stream, [=] { memcpy(to, from, bytes); });
  return error != cudaSuccess || is_pinned(on_host) ? error : cudaStreamSynchronize(stream);
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned) {
  *stream = new emulated_stream();
  (*stream)->gpu = use_current_gpu();
  return cudaSuccess;
}

/* Asking is a way to wait. */
cudaError_t cudaStreamQuery(cudaStream_t stream) { return stalled ? cudaErrorNotReady : cudaStreamSynchronize(stream); }

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  LOCK;
  if (spoils_capture()) return fail(cudaErrorStreamCaptureUnsupported);
  totals.waits++;
  run_all(resolve(stream));
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  LOCK;
  run_all(*stream);
  delete stream;
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned) {
  *event = new emulated_event();
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  LOCK;
  if (is_capturing(stream)) misuse("an event was recorded in a capture");
  *event = {&resolve(stream), resolve(stream).done + resolve(stream).queued.size()};
  return cudaSuccess;
}

cudaError_t cudaEventQuery(cudaEvent_t event) { return stalled ? cudaErrorNotReady : cudaEventSynchronize(event); }

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  LOCK;
  if (spoils_capture()) return fail(cudaErrorStreamCaptureUnsupported);
  if (event->stream) run_until(*event->stream, event->after);
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode) {
  if (!stream || capture.graph) return fail(cudaErrorStreamCaptureUnsupported);
  capture = {stream, new emulated_graph(), false};
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph) {
  if (!is_capturing(stream)) return fail(cudaErrorInvalidValue);
  if (capture.invalidated) misuse("a call that waits or allocates was made during a capture");
  *graph = capture.graph;
  capture = {};
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *runnable, cudaGraph_t graph, unsigned long long) {
  LOCK;
  totals.allocations++;
  *runnable = new emulated_graph(*graph);
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t runnable, cudaStream_t stream) {
  LOCK;
  totals.replays++;
  for (const auto &step : runnable->steps) queue(stream, step);
  if (runnable->eager) run_all(resolve(stream));
  return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t runnable) { return cudaGraphDestroy(runnable); }

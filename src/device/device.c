/* What is the same for every device: pooled memory, and running a kernel on threads. */
#include "device/device.h"

#include "base/text.h"

static void release_memory(void *owner, void *memory) { ((device *)owner)->release(owner, memory); }

void *device_allocate(device *device, pool *pool, int64_t count, size_t size) {
  if (device->host) return pool_reserve(pool, count, size);
  size_t bytes = 0;
  void *memory = __builtin_mul_overflow(count, size, &bytes) ? NULL : device->allocate(device, MAX(bytes, 1));
  if (memory) return pool_defer(pool, release_memory, device, memory) ? memory : NULL;
  pool->status = FAIL(SHALE_ERROR_MEMORY, "out of %s memory: %s more are needed", device->name,
                      text_from_bytes((double)count * (double)size).text);
  return NULL;
}

block device_block(device *device, pool *pool, shale_dtype dtype, int64_t rows, int64_t columns) {
  int64_t entries = 0;
  if (__builtin_mul_overflow(rows, columns, &entries)) entries = INT64_MAX;
  return block_of(device_allocate(device, pool, entries, dtype_size(dtype)), dtype, rows, columns, rows);
}

const void *device_mirror(device *device, pool *pool, const void *array, int64_t count, size_t size) {
  if (device->host || !array) return array;
  void *copy = device_allocate(device, pool, count, size);
  if (copy) device->upload(device, copy, array, (size_t)count * size);
  return copy;
}

typedef struct {
  device *device;
  const kernel *kernel;
} launch;

static void run_share(void *argument, teammate *self) {
  const launch *l = argument;
  l->device->run(l->device, l->kernel, self->thread, self->threads);
}

void device_launch(device *device, const kernel *kernel) {
  int threads = kernel_cost(kernel) < DEVICE_THREADED_COST ? 1 : device->threads;
  team_run(&device->team, threads, kernel_depends_on_threads(kernel), run_share, &(launch){device, kernel});
}

shale_status device_finish(device *device) {
  const char *fault = device->finish(device);
  return fault ? FAIL(SHALE_ERROR_DEVICE, "the GPU failed: %s", fault) : SHALE_OK;
}

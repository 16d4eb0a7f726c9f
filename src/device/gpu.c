/* Loads the CUDA module on demand, so that the library itself starts on nodes without CUDA. */
#include "device/gpu.h"

#include "base/module.h"

#include <stdio.h>

static shale_status load_module(const gpu_module **module) {
  static const module_names names = {.subject = "CUDA",
                                     .file = "libshale-cuda.so",
                                     .folder = "device/cuda",
                                     .variable = "SHALE_CUDA_MODULE",
                                     .symbol = GPU_MODULE_SYMBOL};
  const void *table = NULL;
  TRY(module_load(&names, &table));
  *module = table;
  if ((*module)->kernel_size == sizeof(kernel) && (*module)->tables_size == GPU_TABLES_SIZE) return SHALE_OK;
  return REFUSE("%s is not the CUDA module of this build of Shale " SHALE_VERSION, names.file);
}

shale_status gpu_open(int number, int node_rank, bool tf32, device **result) {
  const gpu_module *module = NULL;
  char reason[256];
  if (load_module(&module) != SHALE_OK) return REFUSE("device cuda is not available: %s", shale_error_message());
  *result = module->open(number, node_rank, tf32, reason, sizeof reason);
  return *result ? SHALE_OK : REFUSE("device cuda is not available: %s", reason);
}

void *gpu_enter(device *device) { return device->gpu ? device->gpu->enter(device) : NULL; }

void gpu_leave(device *device, void *callers) {
  if (device->gpu) device->gpu->leave(device, callers);
}

static void release_pinned(void *owner, void *memory) { ((device *)owner)->gpu->release_pinned(owner, memory); }

void *gpu_allocate_pinned(device *device, pool *pool, size_t bytes) {
  void *memory = device->gpu->allocate_pinned(device, MAX(bytes, 1));
  if (memory) return pool_defer(pool, release_pinned, device, memory) ? memory : NULL;
  pool->status = FAIL(SHALE_ERROR_MEMORY, "out of pinned host memory: %zu more bytes are needed", bytes);
  return NULL;
}

void gpu_describe(char *text, size_t capacity) {
  const gpu_module *module = NULL;
  char line[256];
  if (load_module(&module) != SHALE_OK)
    snprintf(text, capacity, "none (%s)", shale_error_message());
  else if (module->describe(line, sizeof line))
    snprintf(text, capacity, "%s", line);
  else
    snprintf(text, capacity, "none (%s)", line);
}

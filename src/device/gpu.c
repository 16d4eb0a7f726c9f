/* Loads the CUDA module on demand, so that the library itself starts on nodes without CUDA. */
#include "device/gpu.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MODULE_FILE "libshale-cuda.so"

/* From the folder of the file that holds this code: when installed, and for a build tree's library and tests. */
static const char *const places[] = {".", "device/cuda", "../src/device/cuda"};

static shale_status find_module(char *path, size_t capacity) {
  const char *chosen = getenv("SHALE_CUDA_MODULE");
  if (chosen && *chosen) {
    snprintf(path, capacity, "%s", chosen);
    return SHALE_OK;
  }
  Dl_info self;
  char folder[PATH_MAX];
  if ((dladdr(places, &self) && realpath(self.dli_fname, folder)) || realpath("/proc/self/exe", folder)) {
    *strrchr(folder, '/') = '\0';
    for (int i = 0; i < COUNT(places); i++) {
      snprintf(path, capacity, "%s/%s/" MODULE_FILE, folder, places[i]);
      if (access(path, F_OK) == 0) return SHALE_OK;
    }
  }
  return REFUSE("this Shale was built without CUDA: there is no " MODULE_FILE " beside the library");
}

/* The module stays loaded, since the CUDA runtime cannot be started twice. */
static shale_status load_module(const gpu_module **module) {
  char path[PATH_MAX + 64];
  TRY(find_module(path, sizeof path));
  void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
  if (!library) return REFUSE("the CUDA module does not load: %s", dlerror());
  const gpu_module *found = dlsym(library, GPU_MODULE_SYMBOL);
  dlclose(library);
  if (!found || strcmp(found->version, SHALE_VERSION) != 0 || found->kernel_size != sizeof(kernel) ||
      found->tables_size != GPU_TABLES_SIZE)
    return REFUSE("%s is not the CUDA module of this build of Shale " SHALE_VERSION, path);
  *module = found;
  return SHALE_OK;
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

/* The one symbol that the CUDA module exports. The module calls nothing in the library. */
#ifndef DEVICE_GPU_H
#define DEVICE_GPU_H

#include "device/device.h"

#define GPU_MODULE_SYMBOL "shale_cuda_module"

typedef struct {
  /* The module reads the library's private structures, so both must come from one build. */
  const char *version;
  size_t kernel_size;

  /* Both leave a line of text, on success or on failure. */
  bool (*describe)(char *text, size_t capacity);
  device *(*open)(int node_rank, bool tf32, char *text, size_t capacity);
} gpu_module;

#endif

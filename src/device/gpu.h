/* The one symbol that the CUDA module exports. The module calls nothing in the library. */
#ifndef DEVICE_GPU_H
#define DEVICE_GPU_H

#include "device/device.h"

#define GPU_MODULE_SYMBOL "shale_cuda_module"

#define GPU_TABLES_SIZE (sizeof(device) + sizeof(gpu_table))

typedef struct {
  /* The module reads the library's private structures, so both must come from one build. */
  const char *version;
  size_t kernel_size, tables_size;

  /* Both leave a line of text, on success or on failure. */
  bool (*describe)(char *text, size_t capacity);
  device *(*open)(int number, int node_rank, bool tf32, char *text, size_t capacity);
} gpu_module;

#endif

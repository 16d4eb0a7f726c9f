/* The device table: memory, copies, and a way to run kernels. */
#ifndef DEVICE_DEVICE_H
#define DEVICE_DEVICE_H

#include "device/kernel.h"
#include "device/team.h"

typedef enum isa { ISA_BASELINE, ISA_AVX2, ISA_AVX512, ISAS } isa;

typedef struct device device;
struct device {
  const char *name; /* "cpu" or "cuda" */
  bool host;        /* whether host code may touch its memory */
  int threads;      /* that share each kernel; 1 for a GPU */
  enum isa isa;
  double memory;    /* a GPU's bytes */
  int blas_callers; /* the threads that may call the BLAS at once; 0 before cpu_blas_prepare */

  /* NULL if there is no room. */
  void *(*allocate)(device *device, size_t bytes);
  void (*release)(device *device, void *memory);

  /* Both take their turn among the kernels. On return, the host memory is free for reuse, or filled. */
  void (*upload)(device *device, void *to, const void *from_host, size_t bytes);
  void (*download)(device *device, void *to_host, const void *from, size_t bytes);

  /* Does, or queues, this thread's share of a kernel and of its epilogues. It never fails on the spot. */
  void (*run)(device *device, const kernel *kernel, int thread, int threads);

  /* Waits for all that is queued. Returns NULL, or a description of the first fault. */
  const char *(*finish)(device *device);

  void (*destroy)(device *device);

  const struct gpu_table *gpu; /* NULL on the CPU */
  struct team team;
};

/* In place of a GPU's number: the one whose turn it is for this rank of the node, or the calling thread's. */
enum { GPU_BY_RANK = -1, GPU_CURRENT = -2 };

/* Where memory lies that is no one GPU's: out of the GPU's reach, or where both it and the host can use it. */
enum { LIES_ON_HOST = -1, LIES_IN_COMMON = -2 };

/* Called again and again while the host waits for a GPU, with the GPU's first fault or NULL. Returns NULL, or a fault
 * of its own, once it has made sure that the wait will end. */
typedef const char *gpu_watcher(void *argument, const char *gpu_fault);

enum { GPU_UPDATES_TOGETHER = 12 };

/* What only a GPU has. Every function of both tables leaves the calling thread's current GPU as it was. */
typedef struct gpu_table {
  /* CUDA's number for this GPU, and for the calling thread's current one. */
  int (*number)(device *device);
  int (*current_number)(device *device);

  /* Between these two the GPU is the thread's current one. `enter` returns what `leave` must be given. */
  void *(*enter)(device *device);
  void (*leave)(device *device, void *callers);

  /* The number of the GPU that holds the memory, LIES_ON_HOST or LIES_IN_COMMON. */
  int (*locate)(device *device, const void *memory);

  /* `watcher` may be NULL. */
  void (*watch)(device *device, gpu_watcher *watcher, void *argument);

  /* Pinned host memory, which `upload` and `download` move at full speed. NULL if there is no room. */
  void *(*allocate_pinned)(device *device, size_t bytes);
  void (*release_pinned)(device *device, void *memory);

  /* The cudaStream_t that all work is queued on. */
  void *(*stream)(device *device);

  /* Waits for what is queued, and moves to the caller's stream. */
  void (*set_stream)(device *device, void *stream);

  /* Like `run`, for up to GPU_UPDATES_TOGETHER updates of different weights, of one kind and dtype, with no epilogue.
   */
  void (*update_together)(device *device, const kernel *const *kernels, int count);

  /* Between these two, kernels and the stream's messages are only noted, and nothing else may be called. They return
   * false and NULL if no recording can be made; either way, the kernels have not run. */
  bool (*begin_recording)(device *device);
  void *(*end_recording)(device *device);
  void (*replay)(device *device, void *recording);
  void (*release_recording)(device *device, void *recording);

  /* The same 16 bytes for all processes that use one GPU, and for no others. */
  void (*identify)(device *device, unsigned char *identity);
} gpu_table;

/* Uninitialised device memory that `pool` releases. NULL, with the pool's status set, if there is none. */
void *device_allocate(device *device, pool *pool, int64_t count, size_t size);

/* A new contiguous block of such memory. */
block device_block(device *device, pool *pool, shale_dtype dtype, int64_t rows, int64_t columns);

/* The device's view of a host array that lives as long as `pool` and no longer changes: itself, or an uploaded copy. */
const void *device_mirror(device *device, pool *pool, const void *array, int64_t count, size_t size);

/* Runs one kernel now, on as many threads as it is worth. */
void device_launch(device *device, const kernel *kernel);

/* Below this kernel_cost, one thread is faster than several. */
enum { DEVICE_THREADED_COST = 8192 };

/* The CPU. */
isa cpu_best_isa(void);
const char *isa_name(isa isa);
void cpu_device_init(device *device, isa isa, int threads);

/* Comes before a product by the BLAS: finds how many threads it can serve, and fails if not even one. Local. */
shale_status cpu_blas_prepare(device *device);

/* Loads the CUDA module, and opens GPU `number`, GPU_BY_RANK or GPU_CURRENT. `destroy` closes it. Local. */
shale_status gpu_open(int number, int node_rank, bool tf32, device **result);

/* The table's `enter` and `leave`, around other code's work on the device. They do nothing on the CPU. */
void *gpu_enter(device *device);
void gpu_leave(device *device, void *callers);

/* Pinned host memory that `pool` releases. NULL, with the pool's status set, if there is none. */
void *gpu_allocate_pinned(device *device, pool *pool, size_t bytes);

/* One line on this node's GPUs, or "none (why)". */
void gpu_describe(char *text, size_t capacity);

/* Waits for all that is queued on any device, and returns its first fault as a status. */
shale_status device_finish(device *device);

#endif

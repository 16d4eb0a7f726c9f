/* What a context holds. */
#ifndef MATRIX_CONTEXT_H
#define MATRIX_CONTEXT_H

#include "base/options.h"
#include "plan/plan.h"

#include <shale/context.h>

/* What entries pass through between the host and the GPU, a piece at a time. It is made with the GPU. */
enum { CROSSING_BYTES = 8 << 20 };
typedef struct {
  pool pool;
  void *pinned, *on_gpu;
} crossing;

struct shale_context {
  pool pool;
  comm comm;
  device cpu, *gpu; /* the GPU is opened on first use */
  device *device;   /* the default */
  crossing crossing;
  bool tf32;
  int32_t least_threads; /* of any rank */
  bool grid_is_free;     /* `grid: auto` */
  bool is_imagined;      /* a copy that stands for rank 0 of another launch; it owns nothing, and must send nothing */
  registry registry;
  struct registered_layer *layer_types;
  uint64_t serial; /* counts things made on all ranks alike, to tell them apart */
  plan scratch;    /* for calls that record, run and forget */
  arena arenas[2]; /* its memory on the CPU and on the GPU */
  char descriptions[3][512], binding[128], advice[256], gpu_number[16];
};

/* What the key `device` says. */
typedef struct {
  bool gpu;
  int number; /* of the GPU, or GPU_BY_RANK or GPU_CURRENT */
} device_choice;

/* Reads that key. If it is absent, the choice is the kind of device that `fallback` is, or the CPU for NULL. */
device_choice options_device(options *reader, const device *fallback);

/* The CPU, or the GPU, which is opened if need be; a context has one. Collective the first time that the GPU is asked
 * for, and local after that: agree on it. */
shale_status context_device(shale_context *context, device_choice choice, device **device);

/* Changes the process grid, while nothing lies on it. Collective. */
shale_status context_change_grid(shale_context *context, int rows, int columns);

/* Refuses a caller's memory that `device` cannot use, as far as the context's GPU, if it has one, can tell. Local. */
shale_status context_check_memory(const shale_context *context, const device *device, block memory);

/* Begins the scratch plan. */
plan *context_plan(shale_context *context, device *device);

/* Finishes and runs it. A collective plan is agreed on first; any other must have no exchange. */
shale_status context_run(shale_context *context, bool collective);

#endif

/* What a context holds. */
#ifndef MATRIX_CONTEXT_H
#define MATRIX_CONTEXT_H

#include "plan/plan.h"

#include <shale/context.h>

struct shale_context {
  pool pool;
  comm comm;
  device cpu, *gpu; /* the GPU is opened on first use */
  device *device;   /* the default */
  bool tf32;
  registry registry;
  struct registered_layer *layer_types;
  uint64_t serial; /* counts things made on all ranks alike, to tell them apart */
  plan scratch;    /* for calls that record, run and forget */
  arena arenas[2]; /* its memory on the CPU and on the GPU */
  char descriptions[3][512], binding[128], advice[256];
};

/* In the order of context_device's `gpu`, for options_choice. */
#define DEVICE_NAMES "cpu|cuda"

/* The CPU, or the GPU, which is opened if need be. Collective the first time that the GPU is asked for. */
shale_status context_device(shale_context *context, bool gpu, device **device);

/* Begins the scratch plan. */
plan *context_plan(shale_context *context, device *device);

/* Finishes and runs it. A collective plan is agreed on first; any other must have no exchange. */
shale_status context_run(shale_context *context, bool collective);

#endif

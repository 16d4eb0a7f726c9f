/* What every other header needs: statuses, element types and the version.
 *
 * Each function's comment ends with how ranks call it:
 *   Local.       Any rank, on its own.
 *   Uniform.     Every rank makes the same call; no messages are sent.
 *   Collective.  Every rank makes the same call; all return the same status and message.
 *
 * A call refuses NULL for a handle or a result, unless its comment allows it; one that returns no status then does
 * nothing, and gives 0, -1, NaN or NULL. Every call computes in the default floating-point environment, callbacks
 * included, and leaves the caller's traps, rounding and flags as they were.
 *
 * A thread that calls Shale, like each of its OpenMP threads, needs 512 kB of stack.
 *
 * An `options` argument is NULL or text in the job file's syntax, such as "layout: row, dtype: float64". */
#ifndef SHALE_BASE_H
#define SHALE_BASE_H

#include <stdint.h>

#ifdef __cplusplus
#define SHALE_API extern "C" __attribute__((visibility("default")))
#else
#define SHALE_API extern __attribute__((visibility("default")))
#endif

typedef enum shale_status {
  SHALE_OK = 0,
  SHALE_ERROR_INPUT = 1,   /* a bad argument, option or input file */
  SHALE_ERROR_MEMORY = 2,  /* an allocation failed, or would not fit */
  SHALE_ERROR_SYSTEM = 3,  /* a write, or another request to the operating system or to MPI, failed */
  SHALE_ERROR_DEVICE = 4,  /* the GPU failed */
  SHALE_ERROR_NUMERIC = 5, /* a loss, a gradient or a weight is not finite */
  SHALE_STOPPED = 6        /* training stopped on request, and can go on */
} shale_status;

typedef enum shale_dtype { SHALE_F32 = 0, SHALE_F64 = 1, SHALE_I32 = 2, SHALE_I64 = 3 } shale_dtype;

/* One line on the calling thread's latest failure, valid until that thread's next call. Local. */
SHALE_API const char *shale_error_message(void);

/* Makes a copy of `message` the calling thread's, and returns `status`: for failures of the caller's own that go to
 * shale_context_agree. Local. */
SHALE_API shale_status shale_error_set(shale_status status, const char *message);

/* The library's version, as "major.minor.patch". Local. */
SHALE_API const char *shale_version(void);

#endif

/* A context: the ranks of a communicator, arranged as a grid, with their threads and devices. */
#ifndef SHALE_CONTEXT_H
#define SHALE_CONTEXT_H

#include <mpi.h>
#include <shale/base.h>

typedef struct shale_context shale_context;

/* Makes a context on a private duplicate of `communicator`. The caller initialises and finalises MPI, with
 * MPI_THREAD_FUNNELED or more to use threads. Options:
 *   grid: RxC|auto         the process grid (default: the squarest)
 *   grid_order: row|column whether consecutive ranks fill a grid row (default) or a grid column
 *   threads: N             threads a rank (default: OMP_NUM_THREADS, or its fair share of the cores it may use)
 *   device: cpu|cuda       where matrices and models live unless they say otherwise. Ranks take a node's GPUs in turn;
 *                          `cuda:N` names one, which may differ by rank, and `cuda:current` is the calling thread's.
 *                          A context has one GPU, and every call leaves the thread's current GPU as it was
 *   tf32: true|false       whether a GPU may round float32 products to TF32 (default: false)
 * With `grid: auto`, opening a job that has `layout: auto` may change the process grid, so keep no matrix or model on
 * the context meanwhile. Collective. */
SHALE_API shale_status shale_context_create(MPI_Comm communicator, const char *options, shale_context **context);

/* The same, from a Fortran communicator handle. Collective. */
SHALE_API shale_status shale_context_create_fortran(MPI_Fint communicator, const char *options,
                                                    shale_context **context);

/* Destroy what was made on the context first. NULL is allowed. Collective. */
SHALE_API void shale_context_destroy(shale_context *context);

/* Called on every rank with a line on what a call passed over or doubted, such as a key that has no effect. `text`
 * lasts for the call, and is not told again soon. It must not call Shale. */
typedef void shale_warning_handler(void *user, const char *text);

/* Without a handler, or with NULL, warnings are dropped. Local. */
SHALE_API void shale_context_set_warning_handler(shale_context *context, shale_warning_handler *handler, void *user);

/* This rank, the number of ranks, and this rank's threads. Local. */
SHALE_API int shale_context_rank(const shale_context *context);
SHALE_API int shale_context_ranks(const shale_context *context);
SHALE_API int shale_context_threads(const shale_context *context);

/* The grid's extents and this rank's place in it. Any pointer may be NULL. Local. */
SHALE_API void shale_context_grid(const shale_context *context, int *rows, int *columns, int *row, int *column);

/* A fact about the set-up as text that the context owns, or NULL for an unknown key: "mpi", "blas", "isa", "device",
 * "gpus", "binding"; "advice", which is empty unless the launch leaves cores idle; "gpu", the number of this rank's;
 * and "transport", by which GPU messages go: "nccl", "mpi" or "staged". The last two may be "none". Local. */
SHALE_API const char *shale_context_property(shale_context *context, const char *key);

/* A running total for this rank, or NaN for an unknown key: "messages", "bytes" (sent), "peak_memory" (the process's,
 * in bytes), and the seconds spent in "load", "input", "forward", "backward", "exchange", "update", "compute",
 * "evaluate" and "checkpoint". Local. */
SHALE_API double shale_context_counter(const shale_context *context, const char *key);

/* Queues all later GPU work on the caller's cudaStream_t, which must outlive the context. Collective. */
SHALE_API shale_status shale_context_set_stream(shale_context *context, void *stream);

/* Waits for queued GPU work, and reports a fault that any rank met since the last agreement. Collective. */
SHALE_API shale_status shale_context_synchronize(shale_context *context);

/* Turns a status of this rank's own into everyone's: that of the lowest rank that failed, with its message.
 * Collective. */
SHALE_API shale_status shale_context_agree(shale_context *context, shale_status status);

#endif

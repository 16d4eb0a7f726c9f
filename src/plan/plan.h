/* A plan: a list of kernels and exchanges, recorded once and run many times.
 *
 * Recording cannot be seen to fail: the first failure sticks, later calls do nothing, and plan_finish reports it. */
#ifndef PLAN_PLAN_H
#define PLAN_PLAN_H

#include "comm/exchange.h"

typedef enum { STEP_KERNEL, STEP_EXCHANGE, STEP_START, STEP_FINISH, STEP_CALL, STEP_HOLD, STEP_PAUSE } step_kind;

/* Host code in the middle of a plan. `operands` has the blocks, placed. A failure sticks to the context. */
typedef shale_status plan_function(void *argument, const kernel *operands);

typedef struct step {
  step_kind kind;
  phase phase;
  kernel kernel; /* of other kinds, only the operands */
  exchange *exchange;
  plan_function *function;
  void *argument;
  bool threaded;
  void *recording;                  /* a GPU's own, of the series that starts here, */
  const struct step *last_recorded; /* which ends with this, */
  int64_t messages, bytes;          /* and sends these */
  int runs;
  struct step *next;
} step;

/* Device memory for plans' buffers. It only grows, and plans that never run at once may share it. Starts as {0}. */
typedef struct arena {
  device *device;
  void *memory;
  size_t bytes;
  int64_t plans; /* that were finished in it */
} arena;

void arena_release(arena *arena);

typedef struct {
  size_t bytes, offset;
  int first, last; /* the steps over which it lives */
  const kernel *maker, *last_user;
  int alias; /* the buffer whose place it takes over, or 0 */
  int slot;  /* the first buffer of the slot that it takes its turn in, or 0 */
  int next;  /* the next fitted buffer, by offset; or the next vacant slot */
} buffer_record;

typedef struct plan {
  pool pool;  /* for whatever must last as long as the recording */
  comm *comm; /* NULL in a plan without exchanges, which then touches nothing shared */
  device *device;
  const registry *registry;
  arena *arena;
  int threads;
  bool fuse;   /* whether kernels may become epilogues; on unless a test turns it off */
  phase phase; /* that new steps are booked to */
  fault fault;

  step *first, *last;
  buffer_record *buffers; /* from number 1 */
  int buffer_count, buffer_capacity, pauses;
  size_t bytes;   /* of arena that the buffers need */
  uintptr_t base; /* where in memory the steps' blocks now assume the arena, */
  int64_t seen;   /* and its count of plans then */
} plan;

/* Starts a recording in a plan that is {0}, or that held another, whose memory it reuses. */
void plan_begin(plan *plan, comm *comm, device *device, const registry *registry, arena *arena);
void plan_release(plan *plan);

static inline bool plan_failed(const plan *p) { return p->fault.status != SHALE_OK || p->pool.status != SHALE_OK; }

/* Keeps a failure, and returns whether the plan is still sound. */
bool plan_check(plan *plan, shale_status status);

/* A contiguous temporary. It holds its contents from the first step that names it to the last, and no longer. */
block plan_buffer(plan *plan, shale_dtype dtype, int64_t rows, int64_t columns);

/* Each of these copies its description, operand lists included. */
void plan_kernel(plan *plan, kernel kernel);
void plan_exchange(plan *plan, exchange exchange);
void plan_call(plan *plan, plan_function *function, void *argument, kernel operands);

/* An exchange with other steps between its two ends. */
exchange *plan_start_exchange(plan *plan, exchange exchange);
void plan_finish_exchange(plan *plan, exchange *exchange);

/* A LOOP kernel. `record` is asked for two of the turns, and each operand goes on as it does between those. */
void plan_loop(plan *plan, int64_t turns, void (*record)(struct plan *plan, const void *argument, int64_t turn),
               const void *argument);

/* Writes a block's transpose, or adds it. */
void plan_transpose(plan *plan, block from, block to, bool accumulate);

/* Names a buffer without touching it, so that code outside the plan can fill it before here or read it after. */
void plan_hold(plan *plan, block buffer);

/* Where a block of a finished plan's buffer lies now. */
block plan_resolve(const plan *plan, block b);

/* A place at which a run can stop and go on later; buffers keep their contents over it. Returns its number. */
int plan_pause(plan *plan);

/* A map kernel from an expression; `operands` holds READS, WRITES, and any `accumulate` and `map.scalars`. */
void plan_map(plan *plan, const char *expression, kernel operands);
#define PLAN_MAP(plan, expression, ...) plan_map(plan, expression, (kernel){.kind = KERNEL_MAP, __VA_ARGS__})

/* Shorthands for kernels and exchanges that are used everywhere. */
void plan_copy(plan *plan, block from, block to, bool accumulate);
void plan_fill(plan *plan, block to, double value);
void plan_reduce(plan *plan, reduction operation, bool each_row, block from, block to, bool accumulate);
void plan_allreduce(plan *plan, grid_axes over, reduction operation, block data);

/* The block itself if it has the dtype, or else a copy in a buffer. */
block plan_in_dtype(plan *plan, block x, shale_dtype dtype);

/* Fuses kernels and lays out the buffers, which sets `bytes`. Allocates no device memory. Local. */
shale_status plan_compile(plan *plan);

/* Compiles, and makes the arena large enough. Local: agree on the result before running a plan with exchanges. */
shale_status plan_finish(plan *plan);

/* Points the steps at the arena, which a later plan may have moved. */
void plan_follow_arena(plan *plan);

/* Whether a GPU takes a step without the host's waiting. */
bool plan_is_queued(const plan *plan, const step *step);

/* Runs the series of such steps that starts at `first`, at most up to `end`, and returns the last of them. */
step *plan_run_series(plan *plan, step *first, const step *end);

/* A GPU replays kernels as they were, so this must follow any change to a finished plan's steps. */
void plan_forget_recordings(plan *plan);

/* Runs all the steps, or those between pause `from` and pause `to`, where 0 and PLAN_END stand for the two ends. */
enum { PLAN_END = -1 };
void plan_run(plan *plan);
void plan_run_part(plan *plan, int from, int to);

#endif

/* The process grid, agreement on errors, and collectives on host memory. Counts are 64-bit, and go in chunks. */
#ifndef COMM_COMM_H
#define COMM_COMM_H

#include "base/call.h"
#include "base/timer.h"
#include "base/warning.h"
#include "device/device.h"

#include <mpi.h>

/* A set of the grid's axes. As a group, it is the ranks that differ from this one only along those axes: OVER_ROWS is
 * this rank's grid column, numbered by grid row. OVER_ALL is numbered by rank. */
typedef enum { OVER_NONE = 0, OVER_ROWS = 1, OVER_COLUMNS = 2, OVER_ALL = 3 } grid_axes;

typedef struct comm {
  MPI_Comm groups[4], node;
  int rank, ranks, grid_rows, grid_columns, node_rank, node_ranks;
  bool column_major;
  int64_t message_limit; /* bytes in one MPI call */
  int64_t messages, bytes;
  double seconds[PHASES];
  int64_t waits; /* so far; and how often the spin of the next one is halved */
  int spin_halvings;
  fault fault; /* this rank's, until the next agreement */
  warnings warnings;
  bool checking;   /* SHALE_CHECK */
  void *transport; /* what exchanges of device memory need, made on first use */
} comm;

/* Duplicates `parent`; the grid is set later, so that errors in its options can be agreed on. */
shale_status comm_open(comm *comm, MPI_Comm parent);

/* Extents of 0 ask for the squarest grid. */
shale_status comm_set_grid(comm *comm, int rows, int columns, bool column_major);
void comm_close(comm *comm);

static inline int comm_parts(const comm *c, grid_axes over) {
  return (over & OVER_ROWS ? c->grid_rows : 1) * (over & OVER_COLUMNS ? c->grid_columns : 1);
}

/* The number of `rank` in its group. */
static inline int comm_part_of(const comm *c, grid_axes over, int rank) {
  if (over == OVER_ROWS) return c->column_major ? rank % c->grid_rows : rank / c->grid_columns;
  if (over == OVER_COLUMNS) return c->column_major ? rank / c->grid_rows : rank % c->grid_columns;
  return over == OVER_ALL ? rank : 0;
}

static inline int comm_part(const comm *c, grid_axes over) { return comm_part_of(c, over, c->rank); }

/* Books one message. A collective counts as one, of the bytes that this rank gives to it. */
static inline void comm_count(comm *c, int64_t bytes) {
  c->messages += c->ranks > 1;
  c->bytes += c->ranks > 1 ? bytes : 0;
}

/* A warning for the caller, in the words of a message. Uniform. */
#define WARN(comm, ...) warnings_add(&(comm)->warnings, __VA_ARGS__)

MPI_Datatype comm_datatype(shale_dtype dtype);

/* Waits for a request that moves about `bytes`, and soon gives up the core meanwhile. */
void comm_wait(comm *comm, MPI_Request *request, int64_t bytes);

/* Waits likewise until all of a group have come here, so that a blocking call that follows has nobody to wait for. */
void comm_meet(comm *comm, MPI_Comm group);

/* Returns the status and message of the lowest rank that failed, now or in `comm->fault`, which it clears. */
shale_status comm_vote(comm *comm, shale_status status);

/* The same; written so that the analyzer sees that a rank's own failure never turns into success. */
static inline shale_status comm_agree(comm *comm, shale_status status) {
  shale_status agreed = comm_vote(comm, status);
  return agreed != SHALE_OK ? agreed : status;
}

/* Opens every public collective call. Under SHALE_CHECK=1, fails on all ranks unless all describe the same call. */
#define comm_check(comm, ...) ((comm)->checking ? comm_compare_calls(comm, __VA_ARGS__) : SHALE_OK)
shale_status comm_compare_calls(comm *comm, const char *format, ...) PRINTF_LIKE(2, 3);

/* ENTER for a collective call that makes something: it clears the `result`, and fails on all ranks if any has no place
 * for it. The `context` is looked at only once the other arguments have been found to be there. */
#define ENTER_MAKING(result, context, ...)                                                                             \
  if (result) *(result) = NULL;                                                                                        \
  ENTER(__VA_ARGS__);                                                                                                  \
  TRY(comm_check(&(context)->comm, "%s", __func__));                                                                   \
  TRY(comm_agree(&(context)->comm, (result) ? SHALE_OK : call_refuse(__func__, #result, 0)))

/* In place; `operation` is REDUCE_SUM, REDUCE_MAX or REDUCE_MIN. NaN wins. */
void comm_allreduce(comm *comm, grid_axes over, void *data, int64_t count, shale_dtype dtype, reduction operation);

/* The sum of `value` over the lower ranks. */
int64_t comm_sum_before(comm *comm, int64_t value);

void comm_broadcast(comm *comm, int root, void *data, int64_t bytes);

/* `bytes` is small and the same on all ranks: what each gives to all, or to each. */
void comm_allgather(comm *comm, const void *mine, void *all, int bytes);
void comm_alltoall(comm *comm, const void *to_each, void *from_each, int bytes);

/* Items of `size` bytes, ordered by rank on both sides; the counts have an entry for each rank. */
void comm_alltoallv(comm *comm, const void *to_each, const int64_t *to_counts, void *from_each,
                    const int64_t *from_counts, size_t size);

/* Adds up `count` int32 values over the ranks of this node, in place. */
void comm_node_sum(comm *comm, int32_t *values, int count);

/* Whether two grids have the same processes, with the same numbers. Local. */
bool comm_has_same_ranks(const comm *a, const comm *b);

/* Whether MPI lets the process have threads. */
bool comm_allows_threads(void);

MPI_Comm comm_from_fortran(MPI_Fint handle);
void comm_describe_library(char *text, size_t capacity);

#endif

/* The process grid, agreement on errors, and collectives on host memory. */
#include "comm/comm.h"

#include <limits.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { TAG_ALLTOALL = 1, TAG_DOUBLING = 3, PEERS_AT_ONCE = 32, DOUBLING_BYTES = 1024 };

shale_status comm_open(comm *comm, MPI_Comm parent) {
  const char *check = getenv("SHALE_CHECK");
  *comm = (struct comm){.groups = {MPI_COMM_NULL, MPI_COMM_NULL, MPI_COMM_NULL, MPI_COMM_NULL},
                        .node = MPI_COMM_NULL,
                        .message_limit = 1 << 30,
                        .checking = check && *check && strcmp(check, "0") != 0};
  int started = 0, ended = 0;
  MPI_Initialized(&started);
  MPI_Finalized(&ended);
  if (!started || ended) return REFUSE("MPI is not running: make contexts between MPI_Init and MPI_Finalize");
  if (parent == MPI_COMM_NULL) return REFUSE("the communicator is MPI_COMM_NULL");
  comm_meet(comm, parent);
  if (MPI_Comm_dup(parent, &comm->groups[OVER_ALL]) != MPI_SUCCESS)
    return FAIL(SHALE_ERROR_SYSTEM, "MPI could not duplicate the communicator");
  MPI_Comm all = comm->groups[OVER_ALL];
  /* MPI promises nothing after a failed message, so ending the job is the only way not to hang. */
  MPI_Comm_set_errhandler(all, MPI_ERRORS_ARE_FATAL);
  MPI_Comm_rank(all, &comm->rank);
  MPI_Comm_size(all, &comm->ranks);
  MPI_Comm_split_type(all, MPI_COMM_TYPE_SHARED, comm->rank, MPI_INFO_NULL, &comm->node);
  MPI_Comm_rank(comm->node, &comm->node_rank);
  MPI_Comm_size(comm->node, &comm->node_ranks);
  comm->grid_rows = 1;
  comm->grid_columns = comm->ranks;
  return SHALE_OK;
}

shale_status comm_set_grid(comm *comm, int rows, int columns, bool column_major) {
  if (rows == 0) {
    for (int divisor = 1; divisor * divisor <= comm->ranks; divisor++)
      if (comm->ranks % divisor == 0) rows = divisor;
    columns = comm->ranks / MAX(rows, 1);
  }
  if (rows < 1 || columns < 1 || (int64_t)rows * columns != comm->ranks)
    return REFUSE("a %dx%d grid needs %lld ranks, but there are %d", rows, columns, (long long)rows * columns,
                  comm->ranks);
  comm->grid_rows = rows;
  comm->grid_columns = columns;
  comm->column_major = column_major;
  int row = comm_part(comm, OVER_ROWS), column = comm_part(comm, OVER_COLUMNS);
  for (grid_axes over = OVER_ROWS; over <= OVER_COLUMNS; over++)
    if (comm->groups[over] != MPI_COMM_NULL) MPI_Comm_free(&comm->groups[over]);
  MPI_Comm_split(comm->groups[OVER_ALL], column, row, &comm->groups[OVER_ROWS]);
  MPI_Comm_split(comm->groups[OVER_ALL], row, column, &comm->groups[OVER_COLUMNS]);
  return SHALE_OK;
}

void comm_close(comm *comm) {
  int ended = 0;
  MPI_Finalized(&ended);
  if (ended) return;
  for (int i = 0; i < COUNT(comm->groups); i++)
    if (comm->groups[i] != MPI_COMM_NULL) MPI_Comm_free(&comm->groups[i]);
  if (comm->node != MPI_COMM_NULL) MPI_Comm_free(&comm->node);
}

shale_status comm_vote(comm *comm, shale_status status) {
  fault *first = &comm->fault;
  fault_keep(first, status);
  int failed = first->status != SHALE_OK ? comm->rank : INT_MAX;
  comm_allreduce(comm, OVER_ALL, &failed, 1, SHALE_I32, REDUCE_MIN);
  if (failed == INT_MAX) return SHALE_OK;
  comm_broadcast(comm, failed, first, sizeof *first);
  status = fault_report(first);
  first->status = SHALE_OK;
  return status;
}

shale_status comm_compare_calls(comm *comm, const char *format, ...) {
  char mine[4096] = "", first[sizeof mine];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(mine, sizeof mine, format, arguments);
  va_end(arguments);
  memcpy(first, mine, sizeof mine);
  comm_broadcast(comm, 0, first, sizeof first);
  if (strcmp(mine, first) == 0) return comm_vote(comm, SHALE_OK);
  return comm_vote(
      comm, REFUSE("the ranks disagree: rank 0 calls %.450s, but rank %d calls %.450s", first, comm->rank, mine));
}

MPI_Datatype comm_datatype(shale_dtype dtype) {
  const MPI_Datatype types[] = {MPI_FLOAT, MPI_DOUBLE, MPI_INT32_T, MPI_INT64_T};
  return types[dtype];
}

/* Maps reals to integers of the same order, and back. NaN becomes the greatest or the least, as the reduction needs:
 * MPI's own maximum and minimum may drop it. */
#define ORDER_AS_INTEGERS(real, integer, greatest)                                                                     \
  for (int64_t i = 0; i < count; i++) {                                                                                \
    real value;                                                                                                        \
    integer bits;                                                                                                      \
    memcpy(&value, (char *)data + i * sizeof value, sizeof value);                                                     \
    memcpy(&bits, &value, sizeof bits);                                                                                \
    if (bits < 0) bits ^= (greatest);                                                                                  \
    if (encode && isnan(value)) bits = operation == REDUCE_MAX ? (greatest) : -(greatest);                             \
    memcpy((char *)data + i * sizeof bits, &bits, sizeof bits);                                                        \
  }

static void order_as_integers(void *data, int64_t count, shale_dtype dtype, reduction operation, bool encode) {
  if (dtype == SHALE_F32) ORDER_AS_INTEGERS(float, int32_t, INT32_MAX)
  if (dtype == SHALE_F64) ORDER_AS_INTEGERS(double, int64_t, INT64_MAX)
}

/* A few numbers on their way through a reduction. */
typedef struct {
  void *data;
  int count;
  MPI_Datatype type;
  MPI_Comm group;
} parcel;

/* Sends the parcel to one rank, and receives its like from another. Either may be MPI_PROC_NULL. */
static void swap(comm *comm, const parcel *p, int to, void *arriving, int from) {
  MPI_Request sending, receiving;
  MPI_Irecv(arriving, p->count, p->type, from, TAG_DOUBLING, p->group, &receiving);
  MPI_Isend(p->data, p->count, p->type, to, TAG_DOUBLING, p->group, &sending);
  comm_wait(comm, &receiving, 0);
  comm_wait(comm, &sending, 0);
}

/* Every call agrees on its status, and MPI's nonblocking reduction takes several times as long as this: ranks swap with
 * partners 1, 2, 4... apart. Those past the last power of two go through a partner below it. */
static void reduce_by_doubling(comm *comm, grid_axes over, const parcel *p, MPI_Op operation) {
  const int part = comm_part(comm, over), parts = comm_parts(comm, over), core = 1 << (31 - __builtin_clz(parts));
  int64_t arriving[DOUBLING_BYTES / sizeof(int64_t)];
  if (part >= core) {
    swap(comm, p, part - core, arriving, MPI_PROC_NULL);
    swap(comm, &(parcel){arriving, p->count, p->type, p->group}, MPI_PROC_NULL, p->data, part - core);
    return;
  }
  const bool has_guest = part + core < parts;
  if (has_guest) {
    swap(comm, p, MPI_PROC_NULL, arriving, part + core);
    MPI_Reduce_local(arriving, p->data, p->count, p->type, operation);
  }
  for (int distance = 1; distance < core; distance *= 2) {
    swap(comm, p, part ^ distance, arriving, part ^ distance);
    MPI_Reduce_local(arriving, p->data, p->count, p->type, operation);
  }
  if (has_guest) swap(comm, p, part + core, arriving, MPI_PROC_NULL);
}

void comm_allreduce(comm *comm, grid_axes over, void *data, int64_t count, shale_dtype dtype, reduction operation) {
  if (comm_parts(comm, over) == 1) return;
  bool sum = operation == REDUCE_SUM;
  int64_t size = (int64_t)dtype_size(dtype), chunk = MAX(comm->message_limit / size, 1);
  MPI_Datatype type = comm_datatype(sum ? dtype : size == 4 ? SHALE_I32 : SHALE_I64);
  MPI_Op combine = sum ? MPI_SUM : operation == REDUCE_MAX ? MPI_MAX : MPI_MIN;
  if (!sum) order_as_integers(data, count, dtype, operation, true);
  for (int64_t done = 0; done < count; done += chunk) {
    int64_t now = MIN(chunk, count - done);
    const parcel piece = {(char *)data + done * size, (int)now, type, comm->groups[over]};
    MPI_Request request;
    if (now * size <= DOUBLING_BYTES) {
      reduce_by_doubling(comm, over, &piece, combine);
    } else {
      MPI_Iallreduce(MPI_IN_PLACE, piece.data, piece.count, type, combine, piece.group, &request);
      comm_wait(comm, &request, now * size);
    }
    comm_count(comm, now * size);
  }
  if (!sum) order_as_integers(data, count, dtype, operation, false);
}

int64_t comm_sum_before(comm *comm, int64_t value) {
  int64_t through = 0;
  MPI_Request request;
  MPI_Iscan(&value, &through, 1, MPI_INT64_T, MPI_SUM, comm->groups[OVER_ALL], &request);
  comm_wait(comm, &request, sizeof value);
  comm_count(comm, sizeof value);
  return through - value;
}

void comm_broadcast(comm *comm, int root, void *data, int64_t bytes) {
  for (int64_t done = 0; done < bytes; done += comm->message_limit) {
    int64_t now = MIN(comm->message_limit, bytes - done);
    MPI_Request request;
    MPI_Ibcast((char *)data + done, (int)now, MPI_BYTE, root, comm->groups[OVER_ALL], &request);
    comm_wait(comm, &request, now);
    if (comm->rank == root) comm_count(comm, now);
  }
}

void comm_allgather(comm *comm, const void *mine, void *all, int bytes) {
  MPI_Request request;
  MPI_Iallgather(mine, bytes, MPI_BYTE, all, bytes, MPI_BYTE, comm->groups[OVER_ALL], &request);
  comm_wait(comm, &request, (int64_t)bytes * comm->ranks);
  comm_count(comm, bytes);
}

void comm_alltoall(comm *comm, const void *to_each, void *from_each, int bytes) {
  MPI_Request request;
  MPI_Ialltoall(to_each, bytes, MPI_BYTE, from_each, bytes, MPI_BYTE, comm->groups[OVER_ALL], &request);
  comm_wait(comm, &request, (int64_t)bytes * comm->ranks);
  comm_count(comm, (int64_t)bytes * (comm->ranks - 1));
}

/* One side of a message that goes in chunks. */
typedef struct {
  char *data;
  int64_t bytes;
  int peer;
  bool send;
} transfer;

static void complete_transfers(comm *comm, transfer *transfers, int count) {
  MPI_Request requests[2 * PEERS_AT_ONCE];
  for (int pending = 1; pending > 0;) {
    int64_t bytes = 0;
    pending = 0;
    for (transfer *t = transfers; t < transfers + count; t++) {
      int now = (int)MIN(t->bytes, comm->message_limit);
      if (now == 0) continue;
      MPI_Request *request = &requests[pending++];
      if (t->send)
        MPI_Isend(t->data, now, MPI_BYTE, t->peer, TAG_ALLTOALL, comm->groups[OVER_ALL], request);
      else
        MPI_Irecv(t->data, now, MPI_BYTE, t->peer, TAG_ALLTOALL, comm->groups[OVER_ALL], request);
      if (t->send) comm_count(comm, now);
      bytes += now;
      t->data += now;
      t->bytes -= now;
    }
    for (int i = 0; i < pending; i++) comm_wait(comm, &requests[i], bytes);
  }
}

/* At distance d a rank sends to rank + d and hears from rank - d, so any run of distances completes on its own. */
void comm_alltoallv(comm *comm, const void *to_each, const int64_t *to_counts, void *from_each,
                    const int64_t *from_counts, size_t size) {
  int rank = comm->rank, ranks = comm->ranks, count = 0;
  int64_t item = (int64_t)size, to_at = 0, from_at = 0, from_total = 0;
  for (int r = 0; r < ranks; r++) {
    to_at += r < rank ? to_counts[r] * item : 0;
    from_at += r < rank ? from_counts[r] * item : 0;
    from_total += from_counts[r] * item;
  }
  if (to_counts[rank] > 0) memcpy((char *)from_each + from_at, (const char *)to_each + to_at, to_counts[rank] * size);
  to_at += to_counts[rank] * item;
  transfer transfers[2 * PEERS_AT_ONCE];
  for (int distance = 1; distance < ranks; distance++) {
    int to = (rank + distance) % ranks, from = (rank - distance + ranks) % ranks;
    if (to == 0) to_at = 0;
    if (from == ranks - 1) from_at = from_total;
    int64_t sent = to_counts[to] * item, heard = from_counts[from] * item;
    from_at -= heard;
    if (heard > 0) transfers[count++] = (transfer){(char *)from_each + from_at, heard, from, false};
    if (sent > 0) transfers[count++] = (transfer){(char *)to_each + to_at, sent, to, true};
    to_at += sent;
    if (distance % PEERS_AT_ONCE != 0 && distance != ranks - 1) continue;
    complete_transfers(comm, transfers, count);
    count = 0;
  }
}

void comm_node_sum(comm *comm, int32_t *values, int count) {
  MPI_Request request;
  MPI_Iallreduce(MPI_IN_PLACE, values, count, MPI_INT32_T, MPI_SUM, comm->node, &request);
  comm_wait(comm, &request, count * (int64_t)sizeof *values);
}

bool comm_has_same_ranks(const comm *a, const comm *b) {
  int relation = MPI_UNEQUAL;
  MPI_Comm_compare(a->groups[OVER_ALL], b->groups[OVER_ALL], &relation);
  return relation == MPI_IDENT || relation == MPI_CONGRUENT;
}

bool comm_allows_threads(void) {
  int level = MPI_THREAD_SINGLE;
  MPI_Query_thread(&level);
  return level >= MPI_THREAD_FUNNELED;
}

MPI_Comm comm_from_fortran(MPI_Fint handle) {
  int started = 0;
  MPI_Initialized(&started);
  return started ? MPI_Comm_f2c(handle) : MPI_COMM_NULL;
}

void comm_describe_library(char *text, size_t capacity) {
  char version[MPI_MAX_LIBRARY_VERSION_STRING];
  int length = 0;
  MPI_Get_library_version(version, &length);
  snprintf(text, capacity, "%.*s", (int)MIN(strcspn(version, ",\n"), 100), version);
}

/* Exchanges by NCCL, queued on the GPU's stream. NCCL is loaded on demand, and only its stable version 2 interface is
 * used, so the library is built without its headers.
 *
 * An operation whose peer has failed never ends, and NCCL may tell only some of the ranks. So a rank that learns of a
 * failure aborts its groups and sends the others an alarm by MPI, and they abort theirs. */
#include "comm/transport.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { NCCL_BYTE = 1, NCCL_INT32 = 2, NCCL_INT64 = 4, NCCL_FLOAT32 = 7, NCCL_FLOAT64 = 8, NCCL_SUM = 0 };

enum { ALARM_BYTES = 256 };

typedef struct {
  char bytes[128];
} nccl_id;

struct nccl {
  comm *comm;
  device *gpu;
  void *groups[4]; /* by grid_axes; NULL for a group of one, or after an abort */
  int error;       /* the first that a call returned */

  char failure[ALARM_BYTES]; /* empty until the groups are aborted */
  MPI_Comm alarms;           /* MPI_COMM_NULL until NCCL has started on all ranks */
  MPI_Request *sent;         /* by rank */
  int alarms_raised, alarms_heard;

  int (*get_id)(nccl_id *id);
  int (*create)(void **group, int ranks, nccl_id id, int rank);
  int (*destroy)(void *group);
  int (*abort)(void *group);
  int (*get_async_error)(void *group, int *error);
  const char *(*error_text)(int error);
  int (*begin_batch)(void);
  int (*end_batch)(void);
  int (*send)(const void *data, size_t count, int type, int peer, void *group, void *stream);
  int (*receive)(void *data, size_t count, int type, int peer, void *group, void *stream);
  int (*allreduce)(const void *from, void *to, size_t count, int type, int operation, void *group, void *stream);
  int (*reduce_scatter)(const void *from, void *to, size_t count, int type, int operation, void *group, void *stream);
  int (*allgather)(const void *from, void *to, size_t count, int type, void *group, void *stream);
  int (*reduce)(const void *from, void *to, size_t count, int type, int operation, int root, void *group, void *stream);
  int (*broadcast)(const void *from, void *to, size_t count, int type, int root, void *group, void *stream);
};

static bool load(nccl *n) {
  const struct {
    const char *name;
    void *slot;
  } symbols[] = {{"ncclGetUniqueId", &n->get_id},
                 {"ncclCommInitRank", &n->create},
                 {"ncclCommDestroy", &n->destroy},
                 {"ncclCommAbort", &n->abort},
                 {"ncclCommGetAsyncError", &n->get_async_error},
                 {"ncclGetErrorString", &n->error_text},
                 {"ncclGroupStart", &n->begin_batch},
                 {"ncclGroupEnd", &n->end_batch},
                 {"ncclSend", &n->send},
                 {"ncclRecv", &n->receive},
                 {"ncclAllReduce", &n->allreduce},
                 {"ncclReduceScatter", &n->reduce_scatter},
                 {"ncclAllGather", &n->allgather},
                 {"ncclReduce", &n->reduce},
                 {"ncclBroadcast", &n->broadcast}};
  const char *chosen = getenv("SHALE_NCCL_LIBRARY");
  void *library = dlopen(chosen && *chosen ? chosen : "libnccl.so.2", RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
  if (!library) return false;
  bool complete = true;
  for (int i = 0; i < COUNT(symbols); i++) {
    void *address = dlsym(library, symbols[i].name);
    memcpy(symbols[i].slot, &address, sizeof address);
    complete = complete && address;
  }
  dlclose(library);
  return complete;
}

static bool on_all_ranks(comm *comm, bool here) {
  int32_t all = here;
  comm_allreduce(comm, OVER_ALL, &all, 1, SHALE_I32, REDUCE_MIN);
  return here && all;
}

static void end_groups(nccl *n, int (*end)(void *group)) {
  void *callers = gpu_enter(n->gpu);
  for (int over = 0; over < COUNT(n->groups); over++) {
    if (n->groups[over]) end(n->groups[over]);
    n->groups[over] = NULL;
  }
  gpu_leave(n->gpu, callers);
}

static void keep_failure(const nccl *n) { fault_keep(&n->comm->fault, FAIL(SHALE_ERROR_DEVICE, "%s", n->failure)); }

/* A prediction may wait for the GPU on any thread. */
static bool may_call_mpi(void) {
  int ended = 0, level = MPI_THREAD_SINGLE, is_main = 0;
  MPI_Finalized(&ended);
  if (ended) return false;
  MPI_Query_thread(&level);
  MPI_Is_thread_main(&is_main);
  return is_main || level == MPI_THREAD_MULTIPLE;
}

bool nccl_has_failed(const nccl *n) { return n->failure[0]; }

void nccl_fail(nccl *n, const char *what, const char *why) {
  if (n->failure[0]) return;
  snprintf(n->failure, sizeof n->failure, "%s failed on rank %d: %s", what, n->comm->rank, why);
  n->alarms_raised = may_call_mpi();
  for (int rank = 0; rank < n->comm->ranks; rank++) {
    n->sent[rank] = MPI_REQUEST_NULL;
    if (n->alarms_raised && rank != n->comm->rank)
      MPI_Isend(n->failure, ALARM_BYTES, MPI_CHAR, rank, 0, n->alarms, &n->sent[rank]);
  }
  end_groups(n, n->abort);
  keep_failure(n);
}

static void receive_alarm(nccl *n, char *text) {
  MPI_Recv(text, ALARM_BYTES, MPI_CHAR, MPI_ANY_SOURCE, 0, n->alarms, MPI_STATUS_IGNORE);
  n->alarms_heard++;
}

static void listen_for_alarm(nccl *n) {
  int arrived = 0;
  if (!n->failure[0] && may_call_mpi()) MPI_Iprobe(MPI_ANY_SOURCE, 0, n->alarms, &arrived, MPI_STATUS_IGNORE);
  if (!arrived) return;
  receive_alarm(n, n->failure);
  end_groups(n, n->abort);
  keep_failure(n);
}

static void check(nccl *n, int error) {
  if (n->error == 0) n->error = error;
}

static const char *watch(void *argument, const char *gpu_fault) {
  nccl *n = argument;
  if (gpu_fault) nccl_fail(n, "the GPU", gpu_fault);
  for (int over = 0; over < COUNT(n->groups); over++) {
    int error = 0;
    if (n->groups[over]) check(n, n->get_async_error(n->groups[over], &error));
    check(n, error);
  }
  if (n->error != 0) nccl_fail(n, "NCCL", n->error_text(n->error));
  listen_for_alarm(n);
  return n->failure[0] ? n->failure : NULL;
}

/* MPI wants every message received. A group cannot be destroyed in order once any rank has aborted it. */
static void settle_alarms(nccl *n) {
  int32_t raised = n->alarms_raised;
  char text[ALARM_BYTES];
  comm_allreduce(n->comm, OVER_ALL, &raised, 1, SHALE_I32, REDUCE_SUM);
  while (n->alarms_heard < raised - n->alarms_raised) receive_alarm(n, text);
  for (int rank = 0; n->alarms_raised && rank < n->comm->ranks; rank++) MPI_Wait(&n->sent[rank], MPI_STATUS_IGNORE);
  MPI_Comm_free(&n->alarms);
  if (raised > 0) end_groups(n, n->abort);
}

static void close_groups(void *owner, void *unused) {
  nccl *n = owner;
  if (n->alarms != MPI_COMM_NULL) {
    int ended = 0;
    n->gpu->finish(n->gpu);
    n->gpu->gpu->watch(n->gpu, NULL, NULL);
    MPI_Finalized(&ended);
    if (!ended) settle_alarms(n);
  }
  end_groups(n, n->destroy);
}

static bool create_group(comm *comm, nccl *n, grid_axes over) {
  nccl_id id = {{0}};
  int part = comm_part(comm, over), parts = comm_parts(comm, over);
  if (parts == 1) return true;
  if (!on_all_ranks(comm, part != 0 || n->get_id(&id) == 0)) return false;
  MPI_Bcast(&id, sizeof id, MPI_BYTE, 0, comm->groups[over]);
  bool created = n->create(&n->groups[over], parts, id, part) == 0;
  if (!created) n->groups[over] = NULL;
  return on_all_ranks(comm, created);
}

static bool has_gpu_to_itself(comm *comm, device *gpu, unsigned char (*identities)[16]) {
  unsigned char mine[sizeof *identities];
  gpu->gpu->identify(gpu, mine);
  MPI_Allgather(mine, sizeof mine, MPI_BYTE, identities, sizeof mine, MPI_BYTE, comm->node);
  int users = 0;
  for (int rank = 0; rank < comm->node_ranks; rank++) users += memcmp(mine, identities[rank], sizeof mine) == 0;
  return users == 1;
}

/* Returns what stands in the way, or NULL. */
static const char *start(nccl *n, unsigned char (*identities)[16]) {
  comm *comm = n->comm;
  if (!on_all_ranks(comm, has_gpu_to_itself(comm, n->gpu, identities))) return "some ranks share a GPU";
  if (!on_all_ranks(comm, load(n))) return "NCCL's library does not load on every rank";
  for (grid_axes over = OVER_ROWS; over <= OVER_ALL; over++)
    if (!create_group(comm, n, over)) return "NCCL does not start (NCCL_DEBUG=WARN says why)";
  MPI_Comm_dup(comm->groups[OVER_ALL], &n->alarms);
  n->gpu->gpu->watch(n->gpu, watch, n);
  return NULL;
}

shale_status nccl_open(comm *comm, device *gpu, pool *pool, nccl **result, const char **obstacle) {
  unsigned char(*identities)[16] = pool_reserve(pool, comm->node_ranks, sizeof *identities);
  nccl *n = POOL_NEW(pool, nccl, 1);
  if (n) {
    *n = (nccl){.comm = comm, .gpu = gpu, .alarms = MPI_COMM_NULL, .sent = POOL_NEW(pool, MPI_Request, comm->ranks)};
    pool_defer(pool, close_groups, n, NULL);
  }
  TRY(comm_agree(comm, n && identities ? pool->status : SHALE_ERROR_MEMORY));
  *obstacle = start(n, identities);
  *result = *obstacle ? NULL : n;
  return SHALE_OK;
}

static void queue_messages(comm *comm, nccl *n, const exchange *e, void *stream) {
  void *group = n->groups[OVER_ALL];
  for (int k = 0; k < e->inputs; k++) {
    int64_t bytes = block_bytes(e->in[k]);
    if (e->to[k] == comm->rank || bytes == 0) continue;
    check(n, n->send(block_data(e->in[k]), (size_t)bytes, NCCL_BYTE, e->to[k], group, stream));
    comm_count(comm, bytes);
  }
  for (int k = 0; k < e->outputs; k++) {
    int64_t bytes = block_bytes(e->out[k]);
    if (e->from[k] == comm->rank || bytes == 0) continue;
    check(n, n->receive(block_data(e->out[k]), (size_t)bytes, NCCL_BYTE, e->from[k], group, stream));
  }
}

/* NCCL scatters and gathers only equal shares; unequal ones take a reduction or a broadcast each. */
static void queue_collective(comm *comm, nccl *n, const exchange *e, void *stream) {
  static const int types[] = {NCCL_FLOAT32, NCCL_FLOAT64, NCCL_INT32, NCCL_INT64};
  int part = comm_part(comm, e->over), parts = comm_parts(comm, e->over);
  block whole = exchange_whole(e), mine = block_share(whole, part, parts);
  int type = types[whole.dtype];
  void *group = n->groups[e->over], *all = block_data(whole), *out = block_data(e->out[0]);
  bool gathers = e->kind == EXCHANGE_ALLGATHER;
  comm_count(comm, block_bytes(gathers ? mine : whole));
  if (e->kind == EXCHANGE_ALLREDUCE) {
    check(n, n->allreduce(all, all, (size_t)block_entries(whole), type, NCCL_SUM, group, stream));
  } else if (whole.columns % parts == 0) {
    size_t count = (size_t)block_entries(mine);
    check(n, gathers ? n->allgather(block_data(mine), all, count, type, group, stream)
                     : n->reduce_scatter(all, out, count, type, NCCL_SUM, group, stream));
  } else {
    for (int root = 0; root < MIN(parts, whole.columns); root++) {
      block share = block_share(whole, root, parts);
      size_t count = (size_t)block_entries(share);
      void *data = block_data(share);
      check(n, gathers ? n->broadcast(data, data, count, type, root, group, stream)
                       : n->reduce(data, root == part ? out : data, count, type, NCCL_SUM, root, group, stream));
    }
  }
}

void nccl_exchange(nccl *n, const exchange *e) {
  if (n->failure[0]) {
    keep_failure(n);
    return;
  }
  check(n, n->begin_batch());
  (e->kind == EXCHANGE_MESSAGES ? queue_messages : queue_collective)(n->comm, n, e, n->gpu->gpu->stream(n->gpu));
  check(n, n->end_batch());
  if (n->error != 0) nccl_fail(n, "NCCL", n->error_text(n->error));
}

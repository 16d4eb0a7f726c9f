/* Exchanges by NCCL, queued on the GPU's stream. NCCL is loaded on demand, and only its stable version 2 interface is
 * used, so the library is built without its headers. */
#include "comm/transport.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

enum { NCCL_BYTE = 1, NCCL_INT32 = 2, NCCL_INT64 = 4, NCCL_FLOAT32 = 7, NCCL_FLOAT64 = 8, NCCL_SUM = 0 };

typedef struct {
  char bytes[128];
} nccl_id;

struct nccl {
  void *groups[4]; /* by grid_axes; NULL for a group of one */
  int (*get_id)(nccl_id *id);
  int (*create)(void **group, int ranks, nccl_id id, int rank);
  int (*destroy)(void *group);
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

static void destroy_groups(void *owner, void *unused) {
  nccl *n = owner;
  for (int over = 0; over < COUNT(n->groups); over++)
    if (n->groups[over]) n->destroy(n->groups[over]);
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

shale_status nccl_open(comm *comm, device *gpu, pool *pool, nccl **result) {
  unsigned char mine[16], *identities = pool_reserve(pool, comm->node_ranks, sizeof mine);
  nccl *n = POOL_NEW(pool, nccl, 1);
  if (n) pool_defer(pool, destroy_groups, n, NULL);
  TRY(comm_agree(comm, n && identities ? pool->status : SHALE_ERROR_MEMORY));
  gpu->gpu->identify(gpu, mine);
  MPI_Allgather(mine, sizeof mine, MPI_BYTE, identities, sizeof mine, MPI_BYTE, comm->node);
  int users = 0;
  for (int rank = 0; rank < comm->node_ranks; rank++)
    users += memcmp(mine, identities + rank * sizeof mine, sizeof mine) == 0;
  gpu->gpu->stream(gpu); /* NCCL binds to the current GPU */
  bool ready = on_all_ranks(comm, users == 1) && on_all_ranks(comm, load(n));
  for (grid_axes over = OVER_ROWS; over <= OVER_ALL; over++) ready = ready && create_group(comm, n, over);
  *result = ready ? n : NULL;
  return SHALE_OK;
}

static void check(comm *comm, const nccl *n, int error) {
  if (error != 0) fault_keep(&comm->fault, FAIL(SHALE_ERROR_DEVICE, "NCCL failed: %s", n->error_text(error)));
}

static void queue_messages(comm *comm, const nccl *n, const exchange *e, void *stream) {
  void *group = n->groups[OVER_ALL];
  for (int k = 0; k < e->inputs; k++) {
    int64_t bytes = block_bytes(e->in[k]);
    if (e->to[k] == comm->rank || bytes == 0) continue;
    check(comm, n, n->send(block_data(e->in[k]), (size_t)bytes, NCCL_BYTE, e->to[k], group, stream));
    comm_count(comm, bytes);
  }
  for (int k = 0; k < e->outputs; k++) {
    int64_t bytes = block_bytes(e->out[k]);
    if (e->from[k] == comm->rank || bytes == 0) continue;
    check(comm, n, n->receive(block_data(e->out[k]), (size_t)bytes, NCCL_BYTE, e->from[k], group, stream));
  }
}

/* NCCL scatters and gathers only equal shares; unequal ones take a reduction or a broadcast each. */
static void queue_collective(comm *comm, const nccl *n, const exchange *e, void *stream) {
  static const int types[] = {NCCL_FLOAT32, NCCL_FLOAT64, NCCL_INT32, NCCL_INT64};
  int part = comm_part(comm, e->over), parts = comm_parts(comm, e->over);
  block whole = exchange_whole(e), mine = block_share(whole, part, parts);
  int type = types[whole.dtype];
  void *group = n->groups[e->over], *all = block_data(whole), *out = block_data(e->out[0]);
  bool gathers = e->kind == EXCHANGE_ALLGATHER;
  comm_count(comm, block_bytes(gathers ? mine : whole));
  if (e->kind == EXCHANGE_ALLREDUCE) {
    check(comm, n, n->allreduce(all, all, (size_t)block_entries(whole), type, NCCL_SUM, group, stream));
  } else if (whole.columns % parts == 0) {
    size_t count = (size_t)block_entries(mine);
    check(comm, n,
          gathers ? n->allgather(block_data(mine), all, count, type, group, stream)
                  : n->reduce_scatter(all, out, count, type, NCCL_SUM, group, stream));
  } else {
    for (int root = 0; root < MIN(parts, whole.columns); root++) {
      block share = block_share(whole, root, parts);
      size_t count = (size_t)block_entries(share);
      void *data = block_data(share);
      check(comm, n,
            gathers ? n->broadcast(data, data, count, type, root, group, stream)
                    : n->reduce(data, root == part ? out : data, count, type, NCCL_SUM, root, group, stream));
    }
  }
}

void nccl_exchange(comm *comm, const nccl *n, device *gpu, const exchange *e) {
  void *stream = gpu->gpu->stream(gpu);
  check(comm, n, n->begin_batch());
  (e->kind == EXCHANGE_MESSAGES ? queue_messages : queue_collective)(comm, n, e, stream);
  check(comm, n, n->end_batch());
}

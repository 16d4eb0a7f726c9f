/* Exchanges: the choice of a route, copies within a rank, and the staging of a GPU's blocks in host memory. */
#include "comm/transport.h"

#include <stdlib.h>
#include <string.h>

#ifdef OPEN_MPI
#include <mpi-ext.h>
#endif

typedef struct {
  pool pool;
  nccl *nccl;
  bool aware;           /* whether MPI takes device pointers */
  bool recorded;        /* whether NCCL's messages may be part of a CUDA graph */
  const char *obstacle; /* to NCCL, if that was the first choice and is not in use */
} transport;

typedef enum { ROUTE_NONE, ROUTE_MPI, ROUTE_STAGED, ROUTE_NCCL } route;

typedef struct exchange_state {
  route route;
  device *device;
  mpi_exchange *mpi;
  exchange staged; /* the same exchange between copies of its blocks in pinned memory */
} exchange_state;

/* MPICH has Open MPI's query too, but in version 3.4 it fails an assertion. */
static bool mpi_is_cuda_aware(void) {
#if defined(MPIX_GPU_SUPPORT_CUDA)
  int supported = 0;
  return MPIX_GPU_query_support(MPIX_GPU_SUPPORT_CUDA, &supported) == MPI_SUCCESS && supported;
#elif defined(OMPI_HAVE_MPI_EXT_CUDA) && OMPI_HAVE_MPI_EXT_CUDA
  return MPIX_Query_cuda_support() == 1;
#else
  return false;
#endif
}

static shale_status choose_transport(comm *comm, device *gpu) {
  const char *chosen = getenv("SHALE_GPU_TRANSPORT");
  bool any = !chosen || !*chosen;
  enum { NCCL, DEVICE_POINTERS, GRAPHS, CHOICES };
  int32_t allowed[CHOICES] = {[NCCL] = any || strcmp(chosen, "nccl") == 0,
                              [DEVICE_POINTERS] = (any || strcmp(chosen, "mpi") == 0) && mpi_is_cuda_aware(),
                              [GRAPHS] = strcmp(or_empty(getenv("SHALE_NCCL_GRAPHS")), "0") != 0};
  transport *t = comm->transport = pool_create_owner(sizeof *t);
  shale_status status = t ? SHALE_OK : SHALE_ERROR_MEMORY;
  if (!any && !allowed[NCCL] && !allowed[DEVICE_POINTERS] && strcmp(chosen, "staged") != 0)
    status = REFUSE("SHALE_GPU_TRANSPORT is '%s': use nccl, staged, or, if this MPI is CUDA-aware, mpi", chosen);
  TRY(comm_agree(comm, status));
  if (comm->ranks == 1) return SHALE_OK;
  comm_allreduce(comm, OVER_ALL, allowed, CHOICES, SHALE_I32, REDUCE_MIN);
  t->aware = allowed[DEVICE_POINTERS];
  t->recorded = allowed[GRAPHS];
  if (allowed[NCCL]) TRY(nccl_open(comm, gpu, &t->pool, &t->nccl, &t->obstacle));
  bool missing = !any && strcmp(chosen, "nccl") == 0 && !t->nccl;
  return comm_agree(
      comm, missing ? REFUSE("SHALE_GPU_TRANSPORT is 'nccl', but %s", t->obstacle ? t->obstacle : "not on every rank")
                    : SHALE_OK);
}

shale_status exchange_open_transport(comm *comm, device *gpu) {
  void *callers = gpu_enter(gpu); /* NCCL binds to the current GPU */
  shale_status status = choose_transport(comm, gpu);
  gpu_leave(gpu, callers);
  if (status != SHALE_OK) exchange_close_transport(comm);
  exchange_warn_of_fallback(comm);
  return status;
}

const char *exchange_transport_name(const comm *comm) {
  const transport *t = comm->transport;
  if (!t || comm->ranks == 1) return "none";
  if (t->nccl) return "nccl";
  return t->aware ? "mpi" : "staged";
}

bool exchange_uses_nccl(const comm *comm) { return comm->transport && ((const transport *)comm->transport)->nccl; }

bool exchange_is_queued(const comm *comm, const exchange *e) {
  return e->state->route == ROUTE_NONE ||
         (e->state->route == ROUTE_NCCL && ((const transport *)comm->transport)->recorded);
}

void exchange_fail_to_record(comm *comm) {
  if (exchange_uses_nccl(comm))
    nccl_fail(((transport *)comm->transport)->nccl, "a CUDA graph with messages",
              "SHALE_NCCL_GRAPHS=0 does without those");
}

bool exchange_has_failed(const comm *comm) {
  return exchange_uses_nccl(comm) && nccl_has_failed(((const transport *)comm->transport)->nccl);
}

void exchange_warn_of_fallback(comm *comm) {
  const transport *t = comm->transport;
  if (!t || !t->obstacle) return;
  WARN(comm, "GPU messages go %s and not by NCCL, as %s; set SHALE_GPU_TRANSPORT=%s if that is meant",
       t->aware ? "by MPI" : "through host memory", t->obstacle, exchange_transport_name(comm));
}

void exchange_close_transport(comm *comm) {
  transport *t = comm->transport;
  if (t) pool_release(&t->pool);
  comm->transport = NULL;
}

/* NCCL's maximum may drop a NaN, and MPI reduces on the host in any case. */
static route choose_route(const comm *comm, const device *device, const exchange *e) {
  const transport *t = comm->transport;
  bool messages = e->kind == EXCHANGE_MESSAGES, moves = messages || e->kind == EXCHANGE_ALLGATHER;
  if (messages ? comm->ranks == 1 : comm_parts(comm, e->over) == 1 || block_entries(exchange_whole(e)) == 0)
    return ROUTE_NONE;
  if (device->host) return ROUTE_MPI;
  if (t && t->nccl && (moves || e->operation == REDUCE_SUM)) return ROUTE_NCCL;
  return t && t->aware && moves ? ROUTE_MPI : ROUTE_STAGED;
}

static shale_status prepare_staging(device *device, pool *pool, const exchange *e, exchange *staged) {
  int count = e->inputs + e->outputs;
  block *blocks = POOL_NEW(pool, block, count);
  if (!blocks) return pool->status;
  size_t bytes = 0;
  for (int k = 0; k < count; k++) {
    block b = k < e->inputs ? e->in[k] : e->out[k - e->inputs];
    blocks[k] = block_of(NULL, b.dtype, b.rows, b.columns, b.rows);
    blocks[k].address = bytes;
    bytes += ((size_t)block_bytes(b) + MEMORY_ALIGNMENT - 1) / MEMORY_ALIGNMENT * MEMORY_ALIGNMENT;
  }
  void *memory = gpu_allocate_pinned(device, pool, bytes);
  if (!memory) return pool->status;
  for (int k = 0; k < count; k++) blocks[k].address += (uintptr_t)memory;
  *staged = *e;
  staged->in = blocks;
  staged->out = blocks + e->inputs;
  return SHALE_OK;
}

shale_status exchange_prepare(comm *comm, device *device, pool *pool, exchange *e) {
  exchange_state *s = e->state = POOL_NEW(pool, exchange_state, 1);
  if (!s) return pool->status;
  s->route = choose_route(comm, device, e);
  s->device = device;
  if (s->route == ROUTE_STAGED) TRY(prepare_staging(device, pool, e, &s->staged));
  if (s->route == ROUTE_STAGED || s->route == ROUTE_MPI)
    s->mpi = mpi_exchange_prepare(comm, pool, e, device->host || s->route == ROUTE_STAGED);
  return pool->status;
}

static void copy_within(device *device, block from, block to) {
  int64_t entries = block_entries(to);
  if (entries == 0 || from.address == to.address) return;
  if (device->host) {
    memcpy(block_data(to), block_data(from), (size_t)block_bytes(to));
    return;
  }
  kernel copy = {KERNEL_COPY, READS(block_reshape(from, entries, 1)), WRITES(block_reshape(to, entries, 1)),
                 .copy = {entries, 1}};
  device->run(device, &copy, 0, 1);
}

static void deliver_to_self(const comm *comm, device *device, const exchange *e) {
  if (e->kind == EXCHANGE_REDUCE_SCATTER && comm_parts(comm, e->over) == 1) copy_within(device, e->in[0], e->out[0]);
  for (int sent = 0, heard = 0; e->kind == EXCHANGE_MESSAGES && sent < e->inputs; sent++) {
    if (e->to[sent] != comm->rank || block_entries(e->in[sent]) == 0) continue;
    while (e->from[heard] != comm->rank || block_entries(e->out[heard]) == 0) heard++;
    copy_within(device, e->in[sent], e->out[heard++]);
  }
}

static void download(device *device, block to, block from) {
  device->download(device, block_data(to), block_data(from), (size_t)block_bytes(from));
}

static void stage_inputs(const comm *comm, device *device, const exchange *e, const exchange *staged) {
  if (e->kind == EXCHANGE_MESSAGES) {
    for (int k = 0; k < e->inputs; k++)
      if (e->to[k] != comm->rank) download(device, staged->in[k], e->in[k]);
  } else if (e->kind == EXCHANGE_ALLGATHER) {
    int part = comm_part(comm, e->over), parts = comm_parts(comm, e->over);
    download(device, block_share(staged->out[0], part, parts), block_share(e->out[0], part, parts));
  } else {
    download(device, exchange_whole(staged), exchange_whole(e));
  }
}

/* NCCL, and an MPI that is given device memory, work on the thread's current GPU. */
void exchange_start(comm *comm, device *device, exchange *e, bool overlapped) {
  exchange_state *s = e->state;
  void *callers = gpu_enter(device);
  if (s->route == ROUTE_NCCL) nccl_exchange(((transport *)comm->transport)->nccl, e);
  if (s->route == ROUTE_STAGED) stage_inputs(comm, device, e, &s->staged);
  if (s->route == ROUTE_MPI) fault_keep(&comm->fault, device_finish(device)); /* MPI knows nothing of streams */
  if (s->mpi) mpi_exchange_start(comm, s->mpi, s->route == ROUTE_STAGED ? &s->staged : e, overlapped);
  deliver_to_self(comm, device, e);
  gpu_leave(device, callers);
}

void exchange_poll(exchange *e) {
  if (!e->state->mpi) return;
  void *callers = gpu_enter(e->state->device);
  mpi_exchange_poll(e->state->mpi);
  gpu_leave(e->state->device, callers);
}

void exchange_finish(comm *comm, device *device, exchange *e) {
  exchange_state *s = e->state;
  void *callers = gpu_enter(device);
  if (s->mpi) mpi_exchange_finish(comm, s->mpi, s->route == ROUTE_STAGED ? &s->staged : e);
  for (int k = 0; s->route == ROUTE_STAGED && k < e->outputs; k++)
    if (e->kind != EXCHANGE_MESSAGES || e->from[k] != comm->rank)
      device->upload(device, block_data(e->out[k]), block_data(s->staged.out[k]), (size_t)block_bytes(e->out[k]));
  gpu_leave(device, callers);
}

/* Exchanges by MPI. In a small group, each rank sends straight to each other and sums in rank order, which copies every
 * byte once; MPI's reductions allocate and copy on every call, and only pay in large groups. */
#include "comm/transport.h"

#include <string.h>

enum { TAG_EXCHANGE = 2, SMALL_GROUP = 16, ONE_ROUND_BYTES = 64 << 10, TILE = 512 };

struct mpi_exchange {
  int64_t limit; /* of bytes in a message, when the requests were counted */
  MPI_Request *requests;
  int64_t pending_bytes;
  int pending, part, parts;
  bool by_library;
  bool one_round; /* an all-reduce so small that every rank sums all of it */
  int *counts, *starts;
  char *scratch;
  const char **terms; /* of the sum, by rank */
};

static bool reduces(const exchange *e) { return e->kind == EXCHANGE_ALLREDUCE || e->kind == EXCHANGE_REDUCE_SCATTER; }

/* What rank `part` sums, or gives to a gathering. An all-reduce splits entries, since it may have but one column. */
static block share_of(const mpi_exchange *s, const exchange *e, int part) {
  block whole = exchange_whole(e);
  if (e->kind == EXCHANGE_ALLREDUCE) whole = block_reshape(whole, 1, block_entries(whole));
  return s->one_round ? whole : block_share(whole, part, s->parts);
}

static int64_t count_chunks(const mpi_exchange *s, block b) { return (block_bytes(b) + s->limit - 1) / s->limit; }

/* How an exchange will go, with no memory yet. */
static mpi_exchange outline(const comm *comm, const exchange *e, bool host) {
  mpi_exchange s = {.limit = comm->message_limit, .part = comm_part(comm, e->over), .parts = comm_parts(comm, e->over)};
  if (e->kind == EXCHANGE_MESSAGES) return s;
  int64_t bytes = block_bytes(exchange_whole(e));
  /* Open MPI's nonblocking collectives take no device memory. */
  s.by_library = host && (s.parts > SMALL_GROUP || e->by_library) && bytes <= s.limit &&
                 (e->kind != EXCHANGE_REDUCE_SCATTER || e->operation == REDUCE_SUM);
  s.one_round = e->kind == EXCHANGE_ALLREDUCE && bytes <= ONE_ROUND_BYTES / MAX(s.parts - 1, 1);
  return s;
}

static int64_t scratch_bytes(const mpi_exchange *s, const exchange *e) {
  if (!reduces(e) || s->parts == 1) return 0;
  return (s->by_library ? e->kind == EXCHANGE_REDUCE_SCATTER : s->parts - 1) * block_bytes(share_of(s, e, 0));
}

int64_t exchange_scratch_bytes(const comm *comm, const exchange *e) {
  const mpi_exchange s = outline(comm, e, true);
  return scratch_bytes(&s, e);
}

static void prepare_collective(mpi_exchange *s, pool *pool, const exchange *e) {
  s->requests =
      POOL_NEW(pool, MPI_Request, s->by_library ? 1 : 2 * count_chunks(s, share_of(s, e, 0)) * (s->parts - 1));
  if (reduces(e) && !e->scratch) s->scratch = pool_reserve(pool, scratch_bytes(s, e), 1);
  s->terms = POOL_NEW(pool, const char *, s->parts);
  s->counts = POOL_NEW(pool, int, s->parts);
  s->starts = POOL_NEW(pool, int, s->parts);
  if (!s->by_library || e->kind == EXCHANGE_ALLREDUCE || pool->status != SHALE_OK) return;
  for (int part = 0; part < s->parts; part++) {
    s->counts[part] = (int)block_entries(share_of(s, e, part));
    s->starts[part] = part == 0 ? 0 : s->starts[part - 1] + s->counts[part - 1];
  }
}

mpi_exchange *mpi_exchange_prepare(const comm *comm, pool *pool, const exchange *e, bool host) {
  mpi_exchange *s = POOL_NEW(pool, mpi_exchange, 1);
  if (!s) return NULL;
  *s = outline(comm, e, host);
  if (e->kind != EXCHANGE_MESSAGES) {
    prepare_collective(s, pool, e);
    return s;
  }
  int64_t chunks = 0;
  for (int k = 0; k < e->inputs; k++) chunks += count_chunks(s, e->in[k]);
  for (int k = 0; k < e->outputs; k++) chunks += count_chunks(s, e->out[k]);
  s->requests = POOL_NEW(pool, MPI_Request, chunks);
  return s;
}

typedef enum { RECEIVE, SEND } direction;

static void post(comm *comm, mpi_exchange *s, direction direction, block b, grid_axes over, int peer) {
  for (int64_t done = 0; done < block_bytes(b); done += s->limit) {
    int now = (int)MIN(s->limit, block_bytes(b) - done);
    char *data = (char *)block_data(b) + done;
    MPI_Request *request = &s->requests[s->pending++];
    s->pending_bytes += now;
    if (direction == RECEIVE) {
      MPI_Irecv(data, now, MPI_BYTE, peer, TAG_EXCHANGE, comm->groups[over], request);
    } else {
      MPI_Isend(data, now, MPI_BYTE, peer, TAG_EXCHANGE, comm->groups[over], request);
      comm_count(comm, now);
    }
  }
}

static void wait_for_all(comm *comm, mpi_exchange *s) {
  for (int i = 0; i < s->pending; i++) comm_wait(comm, &s->requests[i], s->pending_bytes);
  s->pending = 0;
  s->pending_bytes = 0;
}

static void post_messages(comm *comm, mpi_exchange *s, const exchange *e) {
  for (int k = 0; k < e->outputs; k++)
    if (e->from[k] != comm->rank) post(comm, s, RECEIVE, e->out[k], OVER_ALL, e->from[k]);
  for (int k = 0; k < e->inputs; k++)
    if (e->to[k] != comm->rank) post(comm, s, SEND, e->in[k], OVER_ALL, e->to[k]);
}

static void post_gathering(comm *comm, mpi_exchange *s, const exchange *e) {
  for (int distance = 1; distance < s->parts; distance++) {
    int from = (s->part + s->parts - distance) % s->parts;
    post(comm, s, RECEIVE, share_of(s, e, from), e->over, from);
    post(comm, s, SEND, share_of(s, e, s->part), e->over, (s->part + distance) % s->parts);
  }
}

/* One term lands in the output itself where that is free, so that two ranks touch no scratch memory. */
static void post_terms(comm *comm, mpi_exchange *s, const exchange *e) {
  block term = share_of(s, e, s->part);
  bool output_is_free = e->kind == EXCHANGE_REDUCE_SCATTER && e->out[0].address != term.address;
  s->terms[s->part] = block_data(term);
  for (int distance = 1; distance < s->parts; distance++) {
    int from = (s->part + s->parts - distance) % s->parts, to = (s->part + distance) % s->parts;
    term.address = distance == 1 && output_is_free ? e->out[0].address
                                                   : (uintptr_t)(s->scratch + (distance - 1) * block_bytes(term));
    s->terms[from] = block_data(term);
    post(comm, s, RECEIVE, term, e->over, from);
    post(comm, s, SEND, share_of(s, e, to), e->over, to);
  }
}

/* `to` may be `a` or `b`. NaN wins. */
#define COMBINE(type)                                                                                                  \
  do {                                                                                                                 \
    const type *x = a, *y = b;                                                                                         \
    if (operation == REDUCE_SUM) {                                                                                     \
      _Pragma("omp simd") for (int64_t i = 0; i < count; i++)((type *)to)[i] = x[i] + y[i];                            \
    } else {                                                                                                           \
      for (int64_t i = 0; i < count; i++)                                                                              \
        ((type *)to)[i] = (operation == REDUCE_MAX ? x[i] >= y[i] : x[i] <= y[i]) || x[i] != x[i] ? x[i] : y[i];       \
    }                                                                                                                  \
  } while (0)

static void combine(reduction operation, shale_dtype dtype, int64_t count, const void *a, const void *b, void *to) {
  switch (dtype) {
  case SHALE_F32: COMBINE(float); break;
  case SHALE_F64: COMBINE(double); break;
  case SHALE_I32: COMBINE(int32_t); break;
  case SHALE_I64: COMBINE(int64_t); break;
  }
}

/* Tile by tile, so that the output is written once, after the term that lies in it has been read. */
static void combine_terms(const mpi_exchange *s, reduction operation, block out) {
  union {
    float f32[TILE];
    double f64[TILE];
    int32_t i32[TILE];
    int64_t i64[TILE];
  } partial;
  int64_t entries = block_entries(out), tile = s->parts == 2 ? entries : TILE;
  for (int64_t first = 0; first < entries; first += tile) {
    size_t at = (size_t)first * dtype_size(out.dtype);
    for (int part = 1; part < s->parts; part++)
      combine(operation, out.dtype, MIN(tile, entries - first), part == 1 ? s->terms[0] + at : (char *)&partial,
              s->terms[part] + at, part == s->parts - 1 ? (char *)block_data(out) + at : (char *)&partial);
  }
}

static void call_library(comm *comm, mpi_exchange *s, const exchange *e, bool overlapped) {
  block whole = exchange_whole(e);
  void *data = block_data(whole);
  MPI_Datatype type = comm_datatype(whole.dtype);
  MPI_Comm group = comm->groups[e->over];
  if (e->kind == EXCHANGE_ALLREDUCE && e->operation != REDUCE_SUM) {
    comm_allreduce(comm, e->over, data, block_entries(whole), whole.dtype, e->operation);
    return;
  }
  comm_count(comm, block_bytes(e->kind == EXCHANGE_ALLGATHER ? share_of(s, e, s->part) : whole));
  s->pending = overlapped;
  s->pending_bytes = block_bytes(whole);
  /* MPI's blocking collectives have the better algorithms, but they spin. */
  if (!overlapped) comm_meet(comm, group);
  if (e->kind == EXCHANGE_ALLREDUCE && overlapped)
    MPI_Iallreduce(MPI_IN_PLACE, data, (int)block_entries(whole), type, MPI_SUM, group, s->requests);
  else if (e->kind == EXCHANGE_ALLREDUCE)
    MPI_Allreduce(MPI_IN_PLACE, data, (int)block_entries(whole), type, MPI_SUM, group);
  else if (e->kind == EXCHANGE_ALLGATHER && overlapped)
    MPI_Iallgatherv(MPI_IN_PLACE, 0, type, data, s->counts, s->starts, type, group, s->requests);
  else if (e->kind == EXCHANGE_ALLGATHER)
    MPI_Allgatherv(MPI_IN_PLACE, 0, type, data, s->counts, s->starts, type, group);
  else if (overlapped)
    MPI_Ireduce_scatter(data, s->scratch, s->counts, type, MPI_SUM, group, s->requests);
  else
    MPI_Reduce_scatter(data, s->scratch, s->counts, type, MPI_SUM, group);
}

void mpi_exchange_start(comm *comm, mpi_exchange *s, const exchange *e, bool overlapped) {
  if (e->scratch) s->scratch = block_data(*e->scratch); /* a plan's buffers move with its arena */
  if (e->kind == EXCHANGE_MESSAGES)
    post_messages(comm, s, e);
  else if (s->by_library)
    call_library(comm, s, e, overlapped);
  else if (e->kind == EXCHANGE_ALLGATHER)
    post_gathering(comm, s, e);
  else
    post_terms(comm, s, e);
}

void mpi_exchange_poll(mpi_exchange *s) {
  for (int done = 1; done && s->pending > 0; s->pending -= done)
    MPI_Test(&s->requests[s->pending - 1], &done, MPI_STATUS_IGNORE);
}

void mpi_exchange_finish(comm *comm, mpi_exchange *s, const exchange *e) {
  wait_for_all(comm, s);
  if (!reduces(e)) return;
  block out = e->kind == EXCHANGE_ALLREDUCE ? share_of(s, e, s->part) : e->out[0];
  if (s->by_library) {
    if (e->kind == EXCHANGE_REDUCE_SCATTER && block_bytes(out) > 0)
      memcpy(block_data(out), s->scratch, block_bytes(out));
    return;
  }
  combine_terms(s, e->operation, out);
  if (e->kind != EXCHANGE_ALLREDUCE || s->one_round) return;
  post_gathering(comm, s, e);
  wait_for_all(comm, s);
}

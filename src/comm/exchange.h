/* Exchanges: messages between contiguous blocks in device memory, described once and repeated at every step. */
#ifndef COMM_EXCHANGE_H
#define COMM_EXCHANGE_H

#include "comm/comm.h"

typedef enum {
  EXCHANGE_MESSAGES,       /* in[k] goes to rank to[k], and out[k] comes from rank from[k] */
  EXCHANGE_ALLREDUCE,      /* out[0], in place */
  EXCHANGE_REDUCE_SCATTER, /* out[0] is this rank's columns of the sum of every rank's in[0] */
  EXCHANGE_ALLGATHER       /* out[0], in place, gains the other ranks' columns */
} exchange_kind;

/* REDUCE_SCATTER and ALLGATHER split the columns evenly over the group, the first ranks taking one more. The output
 * of REDUCE_SCATTER may be this rank's own columns of the input. Messages between two ranks match in order. */
typedef struct exchange {
  exchange_kind kind;
  int inputs, outputs;
  block *in, *out;
  const int *to, *from;
  grid_axes over;
  reduction operation;
  const block *scratch;         /* host memory of exchange_scratch_bytes; if NULL, preparing allocates it */
  bool by_library;              /* uses MPI's collectives even in a small group, so that tests reach them */
  struct exchange_state *state; /* set by exchange_prepare */
} exchange;

/* Chooses how a GPU's memory travels, and sets `comm->transport`. Collective. */
shale_status exchange_open_transport(comm *comm, device *gpu);

/* "nccl", "mpi" or "staged"; or "none" with no GPU, or on one rank. */
const char *exchange_transport_name(const comm *comm);

bool exchange_uses_nccl(const comm *comm);

/* Whether starting a prepared exchange does no more than queue it on the GPU's stream, where it may be recorded. */
bool exchange_is_queued(const comm *comm, const exchange *exchange);

/* Fails all ranks' messages, since this one could not record them; and whether they have failed, for any reason. */
void exchange_fail_to_record(comm *comm);
bool exchange_has_failed(const comm *comm);

/* Warns if NCCL was the first choice and is not in use, as opening the transport does. Uniform. */
void exchange_warn_of_fallback(comm *comm);

/* Call it before the GPU is destroyed. Collective. */
void exchange_close_transport(comm *comm);

/* The memory in which the other ranks' terms of a sum of host blocks arrive. Local. */
int64_t exchange_scratch_bytes(const comm *comm, const exchange *exchange);

/* Allocates all that the exchange will need. Local. */
shale_status exchange_prepare(comm *comm, device *device, pool *pool, exchange *exchange);

/* An exchange is started and then finished, by the master thread and in the same order on all ranks. In between, its
 * blocks must be left alone, and exchange_poll helps it along. `overlapped` says whether other work comes between. */
void exchange_start(comm *comm, device *device, exchange *exchange, bool overlapped);
void exchange_poll(exchange *exchange);
void exchange_finish(comm *comm, device *device, exchange *exchange);

#endif

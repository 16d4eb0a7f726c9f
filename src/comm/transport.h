/* The two carriers under exchange.c: MPI, and NCCL. */
#ifndef COMM_TRANSPORT_H
#define COMM_TRANSPORT_H

#include "comm/exchange.h"

static inline int64_t block_bytes(block b) { return block_entries(b) * (int64_t)dtype_size(b.dtype); }

/* The columns that part `part` of `parts` takes. */
static inline block block_share(block whole, int part, int parts) {
  int64_t each = whole.columns / parts, more = whole.columns % parts;
  return block_columns(block_reshape(whole, whole.rows, whole.columns), each * part + MIN(more, part),
                       each + (part < more));
}

/* The block that a collective exchange splits among the group. */
static inline block exchange_whole(const exchange *e) {
  return e->kind == EXCHANGE_REDUCE_SCATTER ? e->in[0] : e->out[0];
}

/* Neither carrier sees a group of one, and both pass over a rank's messages to itself. */

/* Blocks that are not in `host` memory can only be moved, by a CUDA-aware MPI, and not reduced. */
typedef struct mpi_exchange mpi_exchange;
mpi_exchange *mpi_exchange_prepare(const comm *comm, pool *pool, const exchange *exchange, bool host);
void mpi_exchange_start(comm *comm, mpi_exchange *state, const exchange *exchange, bool overlapped);
void mpi_exchange_poll(mpi_exchange *state);
void mpi_exchange_finish(comm *comm, mpi_exchange *state, const exchange *exchange);

/* Sets `*result` if each rank has a GPU of its own, which is current, and NCCL starts; and otherwise `*obstacle`, to
 * the same words on all ranks. Collective, and so is releasing the pool. */
typedef struct nccl nccl;
shale_status nccl_open(comm *comm, device *gpu, pool *pool, nccl **result, const char **obstacle);

/* Queues any exchange but a maximum or minimum on the GPU's stream. A failure on any rank, now or while the host waits
 * for the stream, sticks in `comm->fault`, and so does every later exchange. */
void nccl_exchange(nccl *nccl, const exchange *exchange);

/* Makes such a failure; and tells whether this rank knows of one. */
void nccl_fail(nccl *nccl, const char *what, const char *why);
bool nccl_has_failed(const nccl *nccl);

#endif

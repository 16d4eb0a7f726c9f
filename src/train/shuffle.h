/* The order of an epoch: a place for every sample that depends on its id, and not on the rank that holds it. */
#ifndef TRAIN_SHUFFLE_H
#define TRAIN_SHUFFLE_H

#include "comm/comm.h"

typedef struct {
  int64_t key;   /* from 0 up */
  int64_t index; /* of the sample on its rank */
} keyed;

/* Sorts this rank's samples by key, and replaces each key by its position among all ranks' keys. Collective. */
shale_status shuffle_positions(comm *comm, pool *pool, keyed *samples, int64_t count);

#endif

/* The one shuffle: a place for every item that depends on its id, and not on the rank that holds it. */
#ifndef TRAIN_SHUFFLE_H
#define TRAIN_SHUFFLE_H

#include "model/dataset.h"

/* An order. Unless it is `random`, it is that of the ids. */
typedef struct {
  bool random;
  uint64_t key;
} shuffle;

static inline shuffle shuffle_of_epoch(bool random, uint64_t seed, int64_t epoch) {
  return (shuffle){.random = random, .key = philox_key(seed, PURPOSE_SHUFFLE, (uint64_t)epoch)};
}

/* Items go in the order of their keys, which are 0 or more if their ids are. */
static inline int64_t shuffle_key(shuffle order, int64_t id) {
  return order.random ? (int64_t)(philox_draw(order.key, (uint64_t)id, 0) >> 1) : id;
}

/* Sorts by key, with room for as many more. Local. */
void shuffle_sort(keyed *items, keyed *spare, int64_t count);

/* Sorts this rank's items by key, and replaces each key by its position among all ranks' keys. Collective. */
shale_status shuffle_positions(comm *comm, pool *pool, keyed *items, int64_t count);

#endif

/* Ranks keys over all ranks: each rank sorts one range of keys, and tells their owners the positions. */
#include "train/shuffle.h"

enum { DIGIT_BITS = 11, DIGITS = 1 << DIGIT_BITS };

/* A stable radix sort; an even number of passes leaves the result where it began. */
void shuffle_sort(keyed *items, keyed *spare, int64_t count) {
  for (int shift = 0; shift < 64; shift += DIGIT_BITS) {
    int64_t starts[DIGITS + 1] = {0};
    for (int64_t i = 0; i < count; i++) starts[(items[i].key >> shift) % DIGITS + 1]++;
    for (int digit = 0; digit < DIGITS; digit++) starts[digit + 1] += starts[digit];
    for (int64_t i = 0; i < count; i++) spare[starts[(items[i].key >> shift) % DIGITS]++] = items[i];
    keyed *sorted = spare;
    spare = items;
    items = sorted;
  }
}

shale_status shuffle_positions(comm *comm, pool *pool, keyed *items, int64_t count) {
  keyed *spare = pool_reserve(pool, count, sizeof(keyed));
  int64_t *to = POOL_NEW(pool, int64_t, comm->ranks), *from = POOL_NEW(pool, int64_t, comm->ranks);
  TRY(comm_agree(comm, pool->status));
  shuffle_sort(items, spare, count);
  if (comm->ranks == 1) {
    for (int64_t i = 0; i < count; i++) items[i].key = i;
    return SHALE_OK;
  }

  int64_t largest = count > 0 ? items[count - 1].key : 0, heard = 0;
  comm_allreduce(comm, OVER_ALL, &largest, 1, SHALE_I64, REDUCE_MAX);
  for (int64_t i = 0, range = largest / comm->ranks + 1; i < count; i++) to[items[i].key / range]++;
  comm_alltoall(comm, to, from, sizeof(int64_t));
  for (int rank = 0; rank < comm->ranks; rank++) heard += from[rank];
  keyed *guests = pool_reserve(pool, heard, sizeof(keyed)), *sorted = pool_reserve(pool, heard, 2 * sizeof(keyed));
  TRY(comm_agree(comm, pool->status));
  comm_alltoallv(comm, items, to, guests, from, sizeof(keyed));
  for (int64_t i = 0; i < heard; i++) sorted[i] = (keyed){.key = guests[i].key, .index = i};
  shuffle_sort(sorted, sorted + heard, heard);
  for (int64_t i = 0, first = comm_sum_before(comm, heard); i < heard; i++) guests[sorted[i].index].key = first + i;
  comm_alltoallv(comm, guests, from, items, to, sizeof(keyed));
  return SHALE_OK;
}

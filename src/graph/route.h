/* Host tools for building a graph: sending items to the ranks that they belong to, and numbering ids. */
#ifndef GRAPH_ROUTE_H
#define GRAPH_ROUTE_H

#include "comm/comm.h"

/* Where each of a rank's items goes. Items arrive in the order of their senders, and of their places there. */
typedef struct route {
  comm *comm;
  int64_t count, arrivals;
  int32_t *ranks;                   /* for each item */
  int64_t *to_counts, *from_counts; /* for each rank */
  bool moves;                       /* whether any item of any rank leaves it */
} route;

/* Between these two, the caller fills in `ranks`. Both are collective. */
shale_status route_begin(route *route, pool *pool, comm *comm, int64_t count);
void route_settle(route *route);

/* Replaces `*items`, an array of `pool`, by those that arrive. Collective. */
shale_status route_send(const route *route, pool *pool, void **items, size_t size);

/* Takes an answer for each arrival, and gives one for each item. Collective. */
shale_status route_answer(const route *route, pool *pool, const int64_t *answers, int64_t *to);

/* The items' positions in the order in which they are sent, or NULL if memory ran out. Local. */
int64_t *route_order(const route *route, pool *pool);

/* The part whose range holds an index. */
static inline int range_owner(const int64_t *starts, int parts, int64_t index) {
  int low = 0;
  for (int count = parts; count > 1; count -= count / 2) low += starts[low + count / 2] <= index ? count / 2 : 0;
  return low;
}

/* The ranges in which the ranks hold these counts. Collective. */
void ranges_from_count(comm *comm, int64_t count, int64_t *starts);

/* Numbers distinct ids from 0, in the order in which they are added. Starts as {pool}. */
typedef struct {
  pool *pool;
  int64_t count, *ids;
  int64_t capacity, *slots; /* open addressing; a slot holds a number plus 1 */
} id_table;

static inline uint64_t id_hash(int64_t id) {
  uint64_t mixed = (uint64_t)id * 0x9E3779B97F4A7C15U;
  return mixed ^ mixed >> 32;
}

/* An id's number; -1 if memory ran out, or if it is not there. */
int64_t id_table_add(id_table *table, int64_t id);
int64_t id_table_find(const id_table *table, int64_t id);

/* Numbers the ids anew in rising order. */
void id_table_sort(id_table *table);

void id_table_release(id_table *table);

#endif

/* Routes and tables of ids. */
#include "graph/route.h"

#include <stdlib.h>
#include <string.h>

shale_status route_begin(route *route, pool *pool, comm *comm, int64_t count) {
  *route = (struct route){.comm = comm,
                          .count = count,
                          .ranks = pool_reserve(pool, count, sizeof(int32_t)),
                          .to_counts = POOL_NEW(pool, int64_t, comm->ranks),
                          .from_counts = POOL_NEW(pool, int64_t, comm->ranks)};
  return comm_agree(comm, pool->status);
}

void route_settle(route *route) {
  comm *comm = route->comm;
  for (int64_t i = 0; i < route->count; i++) route->to_counts[route->ranks[i]]++;
  comm_alltoall(comm, route->to_counts, route->from_counts, sizeof(int64_t));
  for (int rank = 0; rank < comm->ranks; rank++) route->arrivals += route->from_counts[rank];
  int64_t leaving = route->count - route->to_counts[comm->rank];
  comm_allreduce(comm, OVER_ALL, &leaving, 1, SHALE_I64, REDUCE_MAX);
  route->moves = leaving > 0;
}

/* Where each rank's items start among those that are sent. */
static int64_t *first_places(const route *route, pool *pool) {
  int64_t *places = POOL_NEW(pool, int64_t, route->comm->ranks);
  for (int rank = 1; places && rank < route->comm->ranks; rank++)
    places[rank] = places[rank - 1] + route->to_counts[rank - 1];
  return places;
}

shale_status route_send(const route *route, pool *pool, void **items, size_t size) {
  if (!route->moves) return SHALE_OK;
  int64_t *places = first_places(route, pool);
  char *packed = pool_reserve(pool, route->count, size);
  for (int64_t i = 0; places && packed && i < route->count; i++)
    memcpy(packed + (size_t)places[route->ranks[i]]++ * size, (const char *)*items + (size_t)i * size, size);
  pool_drop(pool, *items);
  *items = pool_reserve(pool, route->arrivals, size);
  TRY(comm_agree(route->comm, pool->status));
  comm_alltoallv(route->comm, packed, route->to_counts, *items, route->from_counts, size);
  pool_drop(pool, packed);
  return SHALE_OK;
}

shale_status route_answer(const route *route, pool *pool, const int64_t *answers, int64_t *to) {
  int64_t *places = first_places(route, pool), *packed = pool_reserve(pool, route->count, sizeof *packed);
  TRY(comm_agree(route->comm, pool->status));
  comm_alltoallv(route->comm, answers, route->from_counts, packed, route->to_counts, sizeof *packed);
  for (int64_t i = 0; i < route->count; i++) to[i] = packed[places[route->ranks[i]]++];
  pool_drop(pool, packed);
  return SHALE_OK;
}

int64_t *route_order(const route *route, pool *pool) {
  int64_t *places = first_places(route, pool), *order = pool_reserve(pool, route->count, sizeof *order);
  if (!places || !order) return NULL;
  for (int64_t i = 0; i < route->count; i++) order[places[route->ranks[i]]++] = i;
  return order;
}

void ranges_from_count(comm *comm, int64_t count, int64_t *starts) {
  starts[0] = 0;
  comm_allgather(comm, &count, starts + 1, sizeof count);
  for (int rank = 0; rank < comm->ranks; rank++) starts[rank + 1] += starts[rank];
}

static int64_t *find_slot(const id_table *table, int64_t id) {
  uint64_t mask = (uint64_t)table->capacity - 1, at = id_hash(id) & mask;
  while (table->slots[at] && table->ids[table->slots[at] - 1] != id) at = (at + 1) & mask;
  return &table->slots[at];
}

static void fill_slots(id_table *table) {
  memset(table->slots, 0, (size_t)table->capacity * sizeof *table->slots);
  for (int64_t number = 0; number < table->count; number++) *find_slot(table, table->ids[number]) = number + 1;
}

static bool grow(id_table *table) {
  int64_t capacity = MAX(64, 2 * table->capacity);
  int64_t *ids = pool_resize(table->pool, table->ids, capacity / 2, sizeof *ids);
  if (!ids) return false;
  table->ids = ids;
  int64_t *slots = pool_reserve(table->pool, capacity, sizeof *slots);
  if (!slots) return false;
  pool_drop(table->pool, table->slots);
  table->slots = slots;
  table->capacity = capacity;
  fill_slots(table);
  return true;
}

int64_t id_table_add(id_table *table, int64_t id) {
  if (2 * table->count == table->capacity && (table->pool->status != SHALE_OK || !grow(table))) return -1;
  int64_t *slot = find_slot(table, id);
  if (!*slot) {
    table->ids[table->count] = id;
    *slot = ++table->count;
  }
  return *slot - 1;
}

int64_t id_table_find(const id_table *table, int64_t id) { return table->count ? *find_slot(table, id) - 1 : -1; }

static int compare_ids(const void *a, const void *b) {
  int64_t first = *(const int64_t *)a, second = *(const int64_t *)b;
  return (first > second) - (first < second);
}

void id_table_sort(id_table *table) {
  if (table->count == 0) return;
  qsort(table->ids, (size_t)table->count, sizeof *table->ids, compare_ids);
  fill_slots(table);
}

void id_table_release(id_table *table) {
  pool_drop(table->pool, table->ids);
  pool_drop(table->pool, table->slots);
  *table = (id_table){table->pool};
}

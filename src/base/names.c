/* A hash table of names, with linear probing. It lives in a pool, which the C library's tables cannot. */
#include "base/names.h"

#include <string.h>

typedef struct name_slot {
  const char *name;
  void *item;
} name_slot;

/* FNV-1a, with the high half folded into the low bits that choose a slot. */
uint64_t name_hash(const char *name) {
  uint64_t hash = UINT64_C(0xCBF29CE484222325);
  for (; *name; name++) hash = (hash ^ (unsigned char)*name) * UINT64_C(0x100000001B3);
  return hash ^ hash >> 32;
}

/* The name's slot, or the free one that it would take. The capacity is a power of two, and at most half is used. */
static name_slot *slot_of(const name_table *table, const char *name) {
  const uint64_t mask = (uint64_t)table->capacity - 1;
  uint64_t at = name_hash(name) & mask;
  while (table->slots[at].name && strcmp(table->slots[at].name, name) != 0) at = (at + 1) & mask;
  return &table->slots[at];
}

/* The old slots stay in the pool: together they are smaller than the new ones. */
static bool grow(pool *pool, name_table *table) {
  name_table larger = {.count = table->count, .capacity = MAX(2 * table->capacity, 16)};
  larger.slots = POOL_NEW(pool, name_slot, larger.capacity);
  if (!larger.slots) return false;
  for (int64_t i = 0; i < table->capacity; i++)
    if (table->slots[i].name) *slot_of(&larger, table->slots[i].name) = table->slots[i];
  *table = larger;
  return true;
}

void *names_add(pool *pool, name_table *table, const char *name, void *item) {
  if (2 * table->count >= table->capacity && !grow(pool, table)) return NULL;
  name_slot *slot = slot_of(table, name);
  if (!slot->name) {
    *slot = (name_slot){.name = name, .item = item};
    table->count++;
  }
  return slot->item;
}

void *names_find(const name_table *table, const char *name) {
  return table->count > 0 ? slot_of(table, name)->item : NULL;
}

const char *names_at(const name_table *table, int64_t slot) { return table->slots[slot].name; }

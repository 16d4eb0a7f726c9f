/* Device memory: one range of addresses that host code cannot touch. New memory is NaN, and has a guard at each end. */
#include "emulator.h"

#include <algorithm>
#include <map>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

namespace emulator {

constexpr size_t ALIGNMENT = 256, GUARD = 256, PAGE = 1 << 16, POISONED_BYTES = 1 << 20;
constexpr char GUARD_BYTE = (char)0xFE;

static char *base;
static size_t used;
static std::map<char *, size_t> allocations;

void misuse(const char *what) {
  fprintf(stderr, "GPU emulator: %s\n", what);
  abort();
}

static size_t round_up(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }

static void protect(char *from, char *to, bool accessible) {
  size_t start = (size_t)(from - base) / PAGE * PAGE;
  if (mprotect(base + start, round_up((size_t)(to - base), PAGE) - start,
               accessible ? PROT_READ | PROT_WRITE : PROT_NONE))
    misuse("the host has too little memory");
}

void set_accessible(bool accessible) { protect(base, base + used, accessible); }

void *allocate(size_t bytes) {
  if (!base) {
    void *range = mmap(nullptr, MEMORY_BYTES + PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (range == MAP_FAILED) return nullptr;
    base = (char *)round_up((uintptr_t)range, PAGE);
  }
  if (bytes > MEMORY_BYTES) return nullptr;
  char *memory = base + GUARD;
  for (const auto &[start, size] : allocations) {
    if (memory + bytes + 2 * GUARD <= start) break;
    memory = start + round_up(size, ALIGNMENT) + 2 * GUARD;
  }
  if (memory + bytes + GUARD > base + MEMORY_BYTES) return nullptr;
  allocations[memory] = bytes;
  used = std::max(used, (size_t)(memory - base) + bytes + GUARD);
  protect(memory - GUARD, memory + bytes + GUARD, true);
  memset(memory - GUARD, GUARD_BYTE, GUARD);
  memset(memory, 0xFF, std::min(bytes, POISONED_BYTES));
  memset(memory + bytes, GUARD_BYTE, GUARD);
  protect(memory - GUARD, memory + bytes + GUARD, false);
  return memory;
}

bool release(void *memory) {
  auto found = allocations.find((char *)memory);
  if (found == allocations.end()) return false;
  char *before = found->first - GUARD, *after = found->first + found->second;
  protect(before, after + GUARD, true);
  if (std::count(before, before + GUARD, GUARD_BYTE) + std::count(after, after + GUARD, GUARD_BYTE) != 2 * GUARD)
    misuse("a kernel wrote outside an allocation");
  protect(before, after + GUARD, false);
  /* Pages that are given back cost nothing to protect. */
  char *first_page = (char *)round_up((uintptr_t)before, PAGE);
  if (after > first_page + PAGE) madvise(first_page, (size_t)(after - first_page) / PAGE * PAGE, MADV_DONTNEED);
  allocations.erase(found);
  return true;
}

bool is_device_memory(const void *memory, size_t bytes) {
  auto next = allocations.upper_bound((char *)memory);
  if (next == allocations.begin()) return false;
  --next;
  return (const char *)memory + bytes <= next->first + next->second;
}

/* Kernels here could read host memory, so any word of a parameter that is the address of a mapped page is refused. */
void check_pointers(const void *argument, size_t bytes) {
  for (size_t at = 0; at + sizeof(char *) <= bytes; at += sizeof(char *)) {
    char *word = nullptr;
    memcpy(&word, (const char *)argument + at, sizeof word);
    if ((uintptr_t)word >> 44 == 0 || (uintptr_t)word >> 48 != 0 || is_device_memory(word, 0)) continue;
    if (word >= base && word < base + MEMORY_BYTES) misuse("a kernel was given memory that is not allocated");
    if (msync((void *)((uintptr_t)word / 4096 * 4096), 1, MS_ASYNC) == 0) misuse("a kernel was given host memory");
  }
}

} // namespace emulator

/* Runs a grid. One fiber runs thread after thread; only when a thread has to wait does another fiber take over. */
#include "emulator.h"

#include <deque>
#include <sys/mman.h>
#include <ucontext.h>
#include <vector>

dim3 threadIdx, blockIdx, blockDim, gridDim;
__shared__ int4 shared_memory[emulator::SHARED_BYTES / sizeof(int4)];

namespace emulator {

constexpr unsigned WARP = 32, THREAD_LIMIT = 1024;
constexpr size_t STACK_BYTES = 64 << 10;

/* Threads that wait for each other: a block at a barrier, or a warp at a shuffle. */
struct meeting {
  std::vector<ucontext_t *> waiting;
  unsigned rounds;
};

static const launch *current;
static const void *parameter;
static unsigned threads, next_thread, unfinished;
static uint64_t blocks, next_block;
static ucontext_t host, *running;
static std::vector<ucontext_t *> idle;
static std::deque<ucontext_t *> ready;
static meeting barrier, warps[THREAD_LIMIT / WARP];
static uint64_t offered[2][THREAD_LIMIT];

static dim3 place_of(uint64_t number, dim3 extents) {
  return dim3((unsigned)(number % extents.x), (unsigned)(number / extents.x % extents.y),
              (unsigned)(number / extents.x / extents.y));
}

static void switch_to(ucontext_t *next) {
  ucontext_t *self = running;
  running = next;
  if (next != self) swapcontext(self, next);
}

static void start_block() {
  blockIdx = place_of(next_block++, gridDim);
  next_thread = 0;
  unfinished = threads;
  memset(shared_memory, 0xFF, current->shared_bytes);
  if (current->shared_bytes < SHARED_BYTES) ((char *)shared_memory)[current->shared_bytes] = 0x5A;
}

static void end_block() {
  if (current->shared_bytes < SHARED_BYTES && ((char *)shared_memory)[current->shared_bytes] != 0x5A)
    misuse("a kernel wrote past its shared memory");
  if (next_block < blocks) start_block();
}

static ucontext_t *take_ready() {
  if (ready.empty()) misuse("some threads wait at a barrier or a shuffle that others never reach");
  ucontext_t *next = ready.front();
  ready.pop_front();
  return next;
}

static void work() {
  for (;;) {
    while (next_thread < threads) {
      unsigned number = next_thread++;
      threadIdx = dim3(number % blockDim.x, number / blockDim.x % blockDim.y, number / blockDim.x / blockDim.y);
      current->call(current->kernel, parameter);
      if (--unfinished == 0) end_block();
    }
    idle.push_back(running);
    switch_to(unfinished == 0 ? &host : take_ready());
  }
}

__attribute__((noinline)) static void start_fiber(ucontext_t *fiber, void *stack) {
  getcontext(fiber);
  fiber->uc_stack.ss_sp = stack;
  fiber->uc_stack.ss_size = STACK_BYTES - 2 * sizeof *fiber;
  makecontext(fiber, work, 0);
}

static ucontext_t *take_idle() {
  if (idle.empty()) {
    void *stack = mmap(nullptr, STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (stack == MAP_FAILED) misuse("the host has too little memory");
    idle.push_back((ucontext_t *)((char *)stack + STACK_BYTES) - 1);
    start_fiber(idle.back(), stack);
  }
  ucontext_t *fiber = idle.back();
  idle.pop_back();
  return fiber;
}

/* The last to arrive goes on, and the others follow when it next waits or ends. */
static void meet(meeting &place, unsigned members) {
  if (place.waiting.size() + 1 == members) {
    ready.insert(ready.end(), place.waiting.begin(), place.waiting.end());
    place.waiting.clear();
    place.rounds++;
    return;
  }
  const dim3 self = threadIdx;
  place.waiting.push_back(running);
  switch_to(ready.empty() && next_thread < threads ? take_idle() : take_ready());
  threadIdx = self;
}

/* Two rows of offers suffice, since no lane can be more than one shuffle ahead of another. */
uint64_t shuffle_down(unsigned mask, uint64_t bits, unsigned distance) {
  if (mask != ~0U) misuse("only whole warps may shuffle");
  unsigned self = threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
  uint64_t *offers = offered[warps[self / WARP].rounds % 2];
  offers[self] = bits;
  meet(warps[self / WARP], WARP);
  return self % WARP + distance < WARP ? offers[self + distance] : bits;
}

void run_grid(const launch &launch, const void *argument) {
  current = &launch;
  parameter = argument;
  gridDim = launch.grid;
  blockDim = launch.block;
  threads = blockDim.x * blockDim.y * blockDim.z;
  blocks = (uint64_t)gridDim.x * gridDim.y * gridDim.z;
  next_block = 0;
  start_block();
  running = &host;
  switch_to(take_idle());
}

} // namespace emulator

void __syncthreads() { emulator::meet(emulator::barrier, emulator::threads); }

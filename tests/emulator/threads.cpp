/* Runs a grid. One fiber runs thread after thread; only when a thread has to wait does another fiber take over. */
#include "emulator.h"

#include <deque>
#include <setjmp.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <utility>
#include <vector>

dim3 threadIdx, blockIdx, blockDim, gridDim;
__shared__ int4 shared_memory[emulator::SHARED_BYTES / sizeof(int4)];

namespace emulator {

constexpr unsigned WARP = 32, THREAD_LIMIT = 1024;
constexpr size_t STACK_BYTES = 64 << 10;

struct fiber {
  jmp_buf place;
  void *new_stack; /* until it first runs */
};

/* Threads that wait for each other: a block at a barrier, or a warp at a shuffle. */
struct meeting {
  std::vector<fiber *> waiting;
  unsigned rounds;
};

static const launch *current;
static const void *parameter;
static unsigned threads, next_thread, unfinished;
static uint64_t blocks, next_block;
static fiber host, *running;
static std::vector<fiber *> idle;
static std::deque<fiber *> ready;
static meeting barrier, warps[THREAD_LIMIT / WARP];
static uint64_t offered[2][THREAD_LIMIT];

static dim3 place_of(uint64_t number, dim3 extents) {
  return dim3((unsigned)(number % extents.x), (unsigned)(number / extents.x % extents.y),
              (unsigned)(number / extents.x / extents.y));
}

static void work();

__attribute__((noinline)) static void start_on(void *stack) {
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = stack;
  context.uc_stack.ss_size = STACK_BYTES;
  makecontext(&context, work, 0);
  setcontext(&context);
}

/* Unlike swapcontext, _longjmp makes no system call. */
__attribute__((noinline)) static void switch_to(fiber *next) {
  if (_setjmp(std::exchange(running, next)->place) != 0) return;
  if (running->new_stack) start_on(std::exchange(running->new_stack, nullptr));
  _longjmp(running->place, 1);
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

static fiber *take_ready() {
  if (ready.empty()) misuse("some threads wait at a barrier or a shuffle that others never reach");
  fiber *next = ready.front();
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

static fiber *take_idle() {
  if (idle.empty()) {
    void *stack = mmap(nullptr, STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (stack == MAP_FAILED) misuse("the host has too little memory");
    return new fiber{{}, stack};
  }
  fiber *taken = idle.back();
  idle.pop_back();
  return taken;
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

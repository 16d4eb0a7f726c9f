/* Turns a recording into something to run: fuses kernels, and finds when each buffer lives. */
#include "base/text.h"
#include "plan/place.h"

/* Each kernel of a chain is compared with all those before it, and by this length the saving is made. */
enum { LONGEST_CHAIN = 32 };

static uintptr_t block_end(block b) {
  return b.address + (uintptr_t)((b.columns - 1) * b.stride + b.rows) * dtype_size(b.dtype);
}

static bool spans_meet(block a, block b) {
  return a.buffer == b.buffer && block_entries(a) > 0 && block_entries(b) > 0 && a.address < block_end(b) &&
         b.address < block_end(a);
}

static bool same_shape(block a, block b) { return a.rows == b.rows && a.columns == b.columns; }

static bool same_place(block a, block b) {
  return a.buffer == b.buffer && a.address == b.address && (a.stride == b.stride || a.columns == 1) && same_shape(a, b);
}

/* Whether a kernel touches this operand only within the tile of the output that it is working on. */
static bool follows_tile(const kernel *k, int i) {
  return (kernel_is_entrywise(k) || i >= k->inputs) && same_shape(*operand(k, i), k->out[0]);
}

/* `next` can run tile by tile behind a chain if it uses the chain's results, and all that they share follows the tile.
 */
static bool can_follow(const kernel *head, const kernel *next) {
  if (!kernel_takes_epilogue(head) || !kernel_is_entrywise(next) || !same_shape(head->out[0], next->out[0]))
    return false;
  bool connected = block_entries(next->out[0]) == 1; /* a GPU then does a step's accounts in one launch */
  for (const kernel *k = head; k; k = k->epilogue)
    for (int i = 0; i < operand_count(k); i++)
      for (int j = 0; j < operand_count(next); j++) {
        block a = *operand(k, i), b = *operand(next, j);
        if ((i < k->inputs && j < next->inputs) || !spans_meet(a, b)) continue;
        if (!follows_tile(k, i) || !same_place(a, b)) return false;
        connected = true;
      }
  return connected;
}

static void fuse_kernels(plan *plan) {
  for (step *s = plan->first; s; s = s->next) {
    kernel *tail = &s->kernel;
    for (int length = 1; length < LONGEST_CHAIN && s->kind == STEP_KERNEL && s->next; length++) {
      if (s->next->kind != STEP_KERNEL || !can_follow(&s->kernel, &s->next->kernel)) break;
      tail->epilogue = &s->next->kernel;
      tail = &s->next->kernel;
      s->next = s->next->next;
    }
  }
}

static void find_lifetimes(plan *plan) {
  int time = 0;
  for (const step *s = plan->first; s; s = s->next, time++)
    for (const kernel *k = &s->kernel; k; k = k->epilogue)
      for (int i = 0; i < operand_count(k); i++) {
        if (operand(k, i)->buffer == 0) continue;
        buffer_record *b = &plan->buffers[operand(k, i)->buffer];
        if (!b->maker) b->first = time;
        if (!b->maker) b->maker = k;
        b->last = time;
        b->last_user = k;
      }
}

static bool is_whole_buffer(const plan *plan, block b) {
  return b.buffer && b.address == 0 && (size_t)block_entries(b) * dtype_size(b.dtype) == plan->buffers[b.buffer].bytes;
}

/* Whether kernel `k` of a chain may overwrite its input `in` with the output `out`. */
static bool can_overwrite(const plan *plan, const kernel *head, const kernel *k, block in, block out) {
  if (!is_whole_buffer(plan, in) || in.dtype != out.dtype || !same_shape(in, out)) return false;
  int root = root_of(plan, in.buffer);
  if (plan->buffers[in.buffer].last_user != k || plan->buffers[root].last_user != k) return false;
  for (const kernel *member = head; member; member = member->epilogue)
    for (int i = 0; i < operand_count(member); i++) {
      block other = *operand(member, i);
      bool shared = other.buffer && root_of(plan, other.buffer) == root;
      if (shared && (!follows_tile(member, i) || (member == k && i >= k->inputs))) return false;
    }
  return true;
}

static void work_in_place(plan *plan, const kernel *head, const kernel *k) {
  for (const block *out = k->out; out < k->out + k->outputs; out++) {
    if (!is_whole_buffer(plan, *out) || plan->buffers[out->buffer].maker != k) continue;
    buffer_record *made = &plan->buffers[out->buffer];
    for (const block *in = k->in; in < k->in + k->inputs && !made->alias; in++) {
      if (!can_overwrite(plan, head, k, *in, *out)) continue;
      made->alias = root_of(plan, in->buffer);
      plan->buffers[made->alias].last = made->last;
      plan->buffers[made->alias].last_user = made->last_user;
    }
  }
}

/* Adds `shift` to the address of every operand in a buffer, and the buffer's offset as well if it is `new`. */
static void move_operands(plan *plan, uintptr_t shift, bool new) {
  for (step *s = plan->first; s; s = s->next)
    for (const kernel *k = &s->kernel; k; k = k->epilogue)
      for (int i = 0; i < operand_count(k); i++) {
        block *b = operand(k, i);
        if (b->buffer) b->address += shift + (new ? plan->buffers[b->buffer].offset : 0);
      }
}

shale_status plan_compile(plan *plan) {
  if (!plan_check(plan, SHALE_OK)) return fault_report(&plan->fault);
  if (plan->fuse) fuse_kernels(plan);
  find_lifetimes(plan);
  for (step *s = plan->first; s; s = s->next) {
    double cost = 0;
    for (const kernel *k = &s->kernel; k && s->kind == STEP_KERNEL; k = k->epilogue) {
      cost += kernel_cost(k);
      if (plan->fuse && kernel_is_entrywise(k)) work_in_place(plan, &s->kernel, k);
    }
    s->threaded = cost >= DEVICE_THREADED_COST;
  }
  place_buffers(plan);
  move_operands(plan, 0, true);
  return SHALE_OK;
}

/* A new plan may move the arena on some ranks only, but all must forget their recordings together. */
void plan_follow_arena(plan *plan) {
  uintptr_t base = (uintptr_t)plan->arena->memory;
  if (base != plan->base || plan->seen != plan->arena->plans) plan_forget_recordings(plan);
  plan->seen = plan->arena->plans;
  if (base == plan->base) return;
  move_operands(plan, base - plan->base, false);
  plan->base = base;
}

block plan_resolve(const plan *plan, block b) {
  if (b.buffer) b.address += (uintptr_t)plan->arena->memory + plan->buffers[b.buffer].offset;
  b.buffer = 0;
  return b;
}

void arena_release(arena *arena) {
  if (arena->memory) arena->device->release(arena->device, arena->memory);
  *arena = (struct arena){0};
}

shale_status plan_finish(plan *plan) {
  TRY(plan_compile(plan));
  arena *arena = plan->arena;
  const int64_t plans = ++arena->plans;
  if (plan->bytes > arena->bytes) {
    /* The other plans of the arena stay usable if this one does not fit. */
    void *memory = plan->device->allocate(plan->device, plan->bytes);
    if (!memory)
      return FAIL(SHALE_ERROR_MEMORY, "out of %s memory: %s are needed for intermediate results", plan->device->name,
                  text_from_bytes((double)plan->bytes).text);
    arena_release(arena);
    *arena = (struct arena){.device = plan->device, .memory = memory, .bytes = plan->bytes, .plans = plans};
  }
  plan_follow_arena(plan);
  for (step *s = plan->first; s; s = s->next)
    if (s->kind == STEP_EXCHANGE || s->kind == STEP_START)
      TRY(exchange_prepare(plan->comm, plan->device, &plan->pool, s->exchange));
  return SHALE_OK;
}

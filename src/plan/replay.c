/* On a GPU, a series of steps that is run again and again is recorded once, and then launched as a whole.
 *
 * NCCL wants all ranks to replay a message, or none. So a series with messages is recorded whatever its length, at a
 * run that is the same on all ranks. */
#include "plan/plan.h"

/* Shorter series are as quick to launch one by one. A series is first run plainly, since many never come again. */
enum { SHORTEST_SERIES = 3, PLAIN_RUNS = 2 };

bool plan_is_queued(const plan *plan, const step *s) {
  return plan->device->gpu && s->kind != STEP_CALL && (!s->exchange || exchange_is_queued(plan->comm, s->exchange));
}

static bool is_plain_update(const step *s) {
  return s->kind == STEP_KERNEL && s->kernel.kind == KERNEL_UPDATE && !s->kernel.epilogue;
}

/* Those of one plan have one rule and dtype, and each its own weight. Returns the last that it launched. */
static const step *launch_updates(device *gpu, const step *s) {
  const kernel *kernels[GPU_UPDATES_TOGETHER] = {&s->kernel};
  int count = 1;
  for (; count < GPU_UPDATES_TOGETHER && s->next && is_plain_update(s->next); s = s->next)
    kernels[count++] = &s->next->kernel;
  gpu->gpu->update_together(gpu, kernels, count);
  return s;
}

static void launch_each(plan *plan, const step *first, const step *last) {
  for (const step *s = first; s != last->next; s = s->next) {
    if (is_plain_update(s))
      s = launch_updates(plan->device, s);
    else if (s->kind == STEP_KERNEL)
      plan->device->run(plan->device, &s->kernel, 0, 1);
    else if (s->kind == STEP_EXCHANGE || s->kind == STEP_START)
      exchange_start(plan->comm, plan->device, s->exchange, false);
  }
}

/* Messages are counted when they are replayed. */
static void record(plan *plan, step *first, const step *last, bool has_messages) {
  device *gpu = plan->device;
  comm *comm = has_messages ? plan->comm : &(struct comm){0};
  const int64_t messages = comm->messages, bytes = comm->bytes;
  if (gpu->gpu->begin_recording(gpu)) {
    launch_each(plan, first, last);
    first->recording = gpu->gpu->end_recording(gpu);
  }
  first->last_recorded = last;
  first->messages = comm->messages - messages;
  first->bytes = comm->bytes - bytes;
  comm->messages = messages;
  comm->bytes = bytes;
  if (has_messages && !first->recording) exchange_fail_to_record(comm);
}

step *plan_run_series(plan *plan, step *first, const step *end) {
  step *last = first;
  int kernels = 0;
  bool has_messages = false;
  for (step *s = first; s != end && plan_is_queued(plan, s); s = s->next) {
    kernels += s->kind == STEP_KERNEL;
    has_messages |= s->exchange && plan->comm->ranks > 1;
    last = s;
  }
  if (first->runs == PLAIN_RUNS && (kernels >= SHORTEST_SERIES || has_messages))
    record(plan, first, last, has_messages);
  first->runs += first->runs <= PLAIN_RUNS;

  if (!first->recording || first->last_recorded != last || (has_messages && exchange_has_failed(plan->comm))) {
    launch_each(plan, first, last);
    return last;
  }
  plan->device->gpu->replay(plan->device, first->recording);
  if (!has_messages) return last;
  plan->comm->messages += first->messages;
  plan->comm->bytes += first->bytes;
  return last;
}

void plan_forget_recordings(plan *plan) {
  for (step *s = plan->first; s; s = s->next) {
    if (s->recording) plan->device->gpu->release_recording(plan->device, s->recording);
    s->recording = NULL;
    s->runs = 0;
  }
}

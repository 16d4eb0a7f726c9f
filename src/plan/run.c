/* The executor. It owns the parallel region, the barriers and the timers; the master thread alone calls MPI. */
#include "plan/plan.h"

typedef struct {
  plan *plan;
  step *first, *end;
} stretch;

enum { POLLED_LIMIT = 8 };

/* What only the master thread keeps. */
typedef struct {
  phase phase;
  double since;
  exchange *polled[POLLED_LIMIT];
} master;

static void book_time(plan *plan, master *m, phase next) {
  double now = timer_now();
  plan->comm->seconds[m->phase] += now - m->since;
  m->since = now;
  m->phase = next;
}

static void replace_polled(master *m, const exchange *old, exchange *new) {
  for (int i = 0; i < POLLED_LIMIT; i++)
    if (m->polled[i] == old) {
      m->polled[i] = new;
      return;
    }
}

static void run_on_master(plan *plan, master *m, const step *s) {
  switch (s->kind) {
  case STEP_KERNEL: plan->device->run(plan->device, &s->kernel, 0, 1); break;
  case STEP_EXCHANGE:
    exchange_start(plan->comm, plan->device, s->exchange, false);
    exchange_finish(plan->comm, plan->device, s->exchange);
    break;
  case STEP_START:
    exchange_start(plan->comm, plan->device, s->exchange, true);
    replace_polled(m, NULL, s->exchange);
    break;
  case STEP_FINISH:
    exchange_finish(plan->comm, plan->device, s->exchange);
    replace_polled(m, s->exchange, NULL);
    break;
  case STEP_CALL:
    fault_keep(plan->comm ? &plan->comm->fault : &plan->fault, s->function(s->argument, &s->kernel));
    break;
  case STEP_HOLD:
  case STEP_PAUSE: break;
  }
}

static void run_stretch(void *argument, teammate *self) {
  const stretch *part = argument;
  const int thread = self->thread;
  plan *plan = part->plan;
  bool timed = thread == 0 && plan->comm, after_threaded = false;
  master m = {.phase = part->first->phase, .since = timed ? timer_now() : 0};
  for (step *s = part->first; s != part->end; s = s->next) {
    /* A run of small steps on the master needs no barrier within it. */
    if (s != part->first && (s->threaded || after_threaded)) team_barrier(self);
    after_threaded = s->threaded;
    if (timed && s->phase != m.phase) book_time(plan, &m, s->phase);
    if (plan->device->gpu && plan_is_queued(plan, s))
      s = plan_run_series(plan, s, part->end);
    else if (s->threaded)
      plan->device->run(plan->device, &s->kernel, thread, self->threads);
    else if (thread == 0)
      run_on_master(plan, &m, s);
    for (int i = 0; i < POLLED_LIMIT; i++)
      if (m.polled[i]) exchange_poll(m.polled[i]);
  }
  if (timed) book_time(plan, &m, m.phase);
}

/* The step after a pause. */
static step *after_pause(const plan *plan, int pause) {
  step *s = plan->first;
  for (; s && pause != 0; s = s->next) pause -= s->kind == STEP_PAUSE;
  return s;
}

void plan_run_part(plan *plan, int from, int to) {
  stretch part = {plan, after_pause(plan, from), to == PLAN_END ? NULL : after_pause(plan, to)};
  if (part.first == part.end) return;
  plan_follow_arena(plan);
  int threads = 1;
  bool all = false;
  for (const step *s = part.first; s != part.end; s = s->next) {
    if (s->threaded) threads = plan->threads;
    all = all || (s->threaded && kernel_depends_on_threads(&s->kernel));
  }
  void *callers = gpu_enter(plan->device); /* for layers of the caller's own */
  team_run(&plan->device->team, threads, all, run_stretch, &part);
  gpu_leave(plan->device, callers);
}

void plan_run(plan *plan) { plan_run_part(plan, 0, PLAN_END); }

/* Parallel regions that stay quick when something else wants the cores.
 *
 * Threads meet at a barrier of Shale's own, which soon gives up the core. But OpenMP spins for milliseconds at a
 * region's start and end, and only the host may change that. So the team measures what it loses to threads that have no
 * core, and for a while leaves out as many. */
#include "device/team.h"

#include "base/call.h"
#include "base/timer.h"
#include "base/wait.h"

#include <omp.h>
#include <stdatomic.h>

/* All in seconds. A delay under STALL may be no more than a sleeping thread's waking. */
static const double STALL = 500e-6, WINDOW = 100e-3, LEAST_LOSS = 6e-3, FIRST_BENCH = 40e-3;

typedef struct {
  double spin;      /* seconds, at a barrier */
  double tolerance; /* the share of its time that the team may lose */
} policy;

/* Bound threads do not share a core with each other, and cannot move to a free one. So an offer of the core would go to
 * a stranger, and leaving out the last threads may not free the others: they hold on for longer. */
static policy present_policy(void) {
  if (omp_get_proc_bind() == omp_proc_bind_false) return (policy){.spin = 30e-6, .tolerance = 1.0 / 3};
  return (policy){.spin = 400e-6, .tolerance = 0.75};
}

enum { LEAST_STALLS = 3, MOST_DOUBLINGS = 5 };

/* Up to this many threads watch the count of arrivals itself. More would slow each other's arrival. */
enum { SMALL_TEAM = 4 };

typedef struct region {
  _Alignas(64) atomic_uint arrivals; /* at all the barriers so far */
  _Alignas(64) atomic_uint passed;   /* that count, when the latest barrier was full */
  _Alignas(64) atomic_int stalled;   /* threads */
  _Atomic double lost;               /* the most that any of them did */
  double end;                        /* of the master's part */
  _Alignas(64) double start;         /* from here on, all is only read */
  policy policy;
  team_work *work;
  void *argument;
} region;

void team_barrier(teammate *self) {
  if (self->threads == 1) return;
  region *r = self->region;
  const unsigned full = self->arrivals += (unsigned)self->threads;
  const bool small = self->threads <= SMALL_TEAM;
  if (atomic_fetch_add_explicit(&r->arrivals, 1, memory_order_acq_rel) + 1 == full) {
    if (!small) atomic_store_explicit(&r->passed, full, memory_order_release);
    return;
  }
  waiter waiter = {.spin = r->policy.spin, .may_sleep = true};
  while ((int)(atomic_load_explicit(small ? &r->arrivals : &r->passed, memory_order_acquire) - full) < 0)
    waiter_pause(&waiter);
  self->lost += waiter.lost;
}

static void take_part(region *r) {
  GUARD_ARITHMETIC();
  teammate self = {.thread = omp_get_thread_num(), .threads = omp_get_num_threads(), .region = r};
  const double delay = timer_now() - r->start;
  if (delay > STALL) self.lost = delay;
  r->work(r->argument, &self);
  team_barrier(&self);
  if (self.thread == 0) r->end = timer_now();
  if (self.lost <= STALL) return;
  atomic_fetch_add(&r->stalled, 1);
  for (double most = r->lost; most < self.lost && !atomic_compare_exchange_weak(&r->lost, &most, self.lost);) continue;
}

/* Threads that share a core both stall, so half of those that did are left out. */
static void bench(team *team, int threads, int stalled, double now) {
  if (team->benched == 0) team->relapses++;
  team->benched = MIN(team->benched + MAX(stalled / 2, 1), threads - 1);
  team->benched_until = now + FIRST_BENCH * (1 << MIN(team->relapses - 1, MOST_DOUBLINGS));
}

static void take_stock(team *team, int threads, const region *r) {
  const double now = timer_now(), lost = r->lost + (now - r->end > STALL ? now - r->end : 0);
  team->seconds += now - r->start;
  team->lost += lost;
  team->stalls += lost > 0;
  const bool losing = team->lost > r->policy.tolerance * team->seconds;
  const bool crowded = losing && team->stalls >= LEAST_STALLS && team->lost > LEAST_LOSS;
  if (!crowded && (losing || team->seconds < WINDOW)) return;
  if (crowded)
    bench(team, threads, r->stalled, now);
  else if (team->benched == 0)
    team->relapses = 0;
  team->seconds = team->lost = 0;
  team->stalls = 0;
}

void team_run(team *team, int threads, bool all, team_work *work, void *argument) {
  const double now = threads > 1 ? timer_now() : 0;
  if (threads > 1 && now >= team->benched_until) team->benched = 0;
  const int present = threads == 1 || all ? threads : MAX(threads - team->benched, 1);
  if (present == 1) {
    work(argument, &(teammate){.threads = 1});
    return;
  }
  region r = {.start = now, .policy = present_policy(), .work = work, .argument = argument};
#pragma omp parallel num_threads(present)
  take_part(&r);
  if (!all) take_stock(team, threads, &r);
}

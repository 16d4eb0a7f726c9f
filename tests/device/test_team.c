/* The team of threads: its barrier, and what it does when a thread has no core. */
#include "base/error.h"
#include "device/team.h"
#include "support/test.h"

#include <stdatomic.h>

enum { THREADS = 5, ROUNDS = 200 };

static void count_in_step(void *argument, teammate *self) {
  atomic_int *count = argument;
  for (int round = 1; round <= ROUNDS; round++) {
    atomic_fetch_add(count, 1);
    team_barrier(self);
    CHECK(*count == round * self->threads);
    team_barrier(self);
  }
}

TEST(team_barrier_holds_every_thread) {
  for (int threads = 2; threads <= THREADS; threads += 3) {
    atomic_int count = 0;
    team_run(&(team){0}, threads, true, count_in_step, &count);
    CHECK(count == threads * ROUNDS);
  }
}

/* The last thread reports that it has been without a core for a second. */
static void stall(void *threads, teammate *self) {
  if (self->thread == 0) *(int *)threads = self->threads;
  if (self->thread == self->threads - 1) self->lost += 1;
}

TEST(team_leaves_out_threads_that_stall_and_takes_them_back) {
  team team = {0};
  int threads = 0;
  for (int region = 0; region < 3; region++) {
    team_run(&team, 2, false, stall, &threads);
    CHECK(threads == 2);
  }
  CHECK(team.benched == 1);
  team.benched_until += 1000;
  team_run(&team, 2, false, stall, &threads);
  CHECK(threads == 1);
  team_run(&team, 2, true, stall, &threads);
  CHECK(threads == 2);
  team.benched_until = 0;
  team_run(&team, 2, false, stall, &threads);
  CHECK(threads == 2);
}

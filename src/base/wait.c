/* Spins, yields and sleeps. */
#include "base/wait.h"

#include "base/error.h"
#include "base/timer.h"

#include <sched.h>

static const double SLEEP_AFTER = 10e-3, LONGEST_SLEEP = 1e-3;

/* A yield that nobody takes up is over long before this. */
static const double TAKEN_YIELD = 50e-6;

static void relax(void) {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("yield");
#endif
}

void waiter_pause(waiter *waiter) {
  const double now = timer_now();
  if (waiter->start == 0) waiter->start = now;
  waiter->waited = now - waiter->start;
  if (waiter->waited < waiter->spin) {
    relax();
  } else if (waiter->waited < SLEEP_AFTER || !waiter->may_sleep) {
    sched_yield();
    const double away = timer_now() - now;
    if (away > TAKEN_YIELD) waiter->lost += away;
  } else {
    /* So short that it adds little to the wait. */
    nanosleep(&(struct timespec){.tv_nsec = (long)(1e9 * MIN(waiter->waited / 100, LONGEST_SLEEP))}, NULL);
  }
}

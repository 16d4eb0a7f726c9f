/* The clock, and the phases that time is booked to. */
#ifndef BASE_TIMER_H
#define BASE_TIMER_H

#include <time.h>

typedef enum {
  PHASE_COMPUTE, /* matrix calls outside a model */
  PHASE_LOAD,
  PHASE_INPUT,
  PHASE_FORWARD,
  PHASE_BACKWARD,
  PHASE_EXCHANGE,
  PHASE_UPDATE,
  PHASE_EVALUATE,
  PHASE_CHECKPOINT,
  PHASES
} phase;

static inline const char *phase_name(phase phase) {
  static const char *const names[] = {"compute",  "load",   "input",    "forward",   "backward",
                                      "exchange", "update", "evaluate", "checkpoint"};
  return names[phase];
}

static inline double timer_now(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

#endif

/* A rank's OpenMP threads: running work on them, their barrier, and making do with fewer while cores are taken. */
#ifndef DEVICE_TEAM_H
#define DEVICE_TEAM_H

#include <stdbool.h>

/* Starts as {0}. */
typedef struct team {
  int benched;          /* threads that are left out for now */
  double benched_until; /* on the timer */
  int relapses;         /* times in a row that the full team has stalled */
  double seconds, lost; /* spent in regions lately, and the part of that in which a thread had no core */
  int stalls;           /* the regions with such a part */
} team;

/* One thread at work. */
typedef struct {
  int thread, threads;
  struct region *region;
  unsigned arrivals; /* of all threads, at the barriers that it has passed */
  double lost;
} teammate;

typedef void team_work(void *argument, teammate *self);

/* Calls `work` on up to `threads` threads, each in the default floating-point environment. With `all` it takes them
 * however crowded the cores are, for work whose result depends on their number. One thread does not touch the team. */
void team_run(team *team, int threads, bool all, team_work *work, void *argument);

/* Waits until all the threads have come here. */
void team_barrier(teammate *self);

#endif

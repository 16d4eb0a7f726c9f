/* Waiting for another thread or rank, without keeping a core from it or from anyone else. */
#ifndef BASE_WAIT_H
#define BASE_WAIT_H

#include <stdbool.h>

/* One wait. It spins at first, since most waits are over in less time than the system takes to switch; then it offers
 * the core to others between polls; and at last it sleeps between them. Start it with the first two fields. */
typedef struct {
  double spin;    /* seconds */
  bool may_sleep; /* false if polling is what moves the awaited data */
  double start, waited;
  double lost; /* the seconds for which others took the core that was offered */
} waiter;

/* Call it after each poll that finds the wait not over. */
void waiter_pause(waiter *waiter);

#endif

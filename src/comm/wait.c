/* How a rank waits for messages. MPI's own waits spin, and so keep the core from a rank that may need it to answer.
 *
 * Spinning is wasted if the awaited rank shares this core. But if a stranger does, an offer of the core loses it for a
 * whole time slice. So the spin follows what has worked: it is halved when it runs out, and is whole again once one of
 * the occasional long ones has been answered. */
#include "base/wait.h"
#include "comm/comm.h"

static const double LONGEST_SPIN = 400e-6; /* seconds */

enum { MOST_HALVINGS = 7, LONG_SPIN_EVERY = 32 };

/* Larger messages travel in pieces, each of which needs a poll. */
enum { SLEEPING_BYTES = 32 << 10 };

void comm_wait(comm *comm, MPI_Request *request, int64_t bytes) {
  int done = 0;
  MPI_Test(request, &done, MPI_STATUS_IGNORE);
  if (done) return;
  const double usual = LONGEST_SPIN / (1 << comm->spin_halvings);
  waiter waiter = {.spin = ++comm->waits % LONG_SPIN_EVERY == 0 ? LONGEST_SPIN : usual,
                   .may_sleep = bytes <= SLEEPING_BYTES};
  while (!done) {
    waiter_pause(&waiter);
    MPI_Test(request, &done, MPI_STATUS_IGNORE);
  }
  if (waiter.waited >= waiter.spin)
    comm->spin_halvings = MIN(comm->spin_halvings + 1, MOST_HALVINGS);
  else if (waiter.waited >= usual / 2)
    comm->spin_halvings = 0;
}

void comm_meet(comm *comm, MPI_Comm group) {
  MPI_Request request;
  MPI_Ibarrier(group, &request);
  comm_wait(comm, &request, 0);
}

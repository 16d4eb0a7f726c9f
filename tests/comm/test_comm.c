/* The grid, agreement on errors, and the collectives on host memory. */
#include "support/test.h"

#include "matrix/context.h"

#include <math.h>
#include <string.h>

TEST(groups_are_numbered_as_the_grid_says) {
  int ranks = context->comm.ranks;
  for (int rows = 1; rows <= ranks; rows++) {
    for (int order = 0; order < 2 && ranks % rows == 0; order++) {
      comm grid;
      CHECK_OK(comm_open(&grid, MPI_COMM_WORLD));
      CHECK_REFUSED(comm_set_grid(&grid, rows, ranks + 1, order), "grid needs");
      CHECK_OK(comm_set_grid(&grid, rows, ranks / rows, order));
      for (grid_axes over = OVER_ROWS; over <= OVER_ALL; over++) {
        int part = -1, parts = -1;
        MPI_Comm_rank(grid.groups[over], &part);
        MPI_Comm_size(grid.groups[over], &parts);
        CHECK(part == comm_part(&grid, over) && parts == comm_parts(&grid, over));
      }
      comm_close(&grid);
    }
  }
}

TEST(the_lowest_failure_reaches_every_rank_once) {
  comm *comm = &context->comm;
  int lowest = comm->ranks / 2;
  if (comm->rank >= lowest) fault_keep(&comm->fault, REFUSE("trouble on rank %d", comm->rank - lowest));
  CHECK_REFUSED(comm_agree(comm, SHALE_OK), "trouble on rank 0");
  CHECK_OK(comm_agree(comm, SHALE_OK));
  comm->checking = true;
  CHECK_OK(comm_check(comm, "call(%d)", 1));
  if (comm->ranks > 1) CHECK_REFUSED(comm_check(comm, "call(%d)", comm->rank), "rank 1 calls call(1)");
}

TEST(host_collectives_go_in_chunks) {
  comm *comm = &context->comm;
  int rank = comm->rank, ranks = comm->ranks;
  comm->message_limit = 7;
  double values[3] = {-1.5 - rank, rank == ranks - 1 ? NAN : 0, rank};
  comm_allreduce(comm, OVER_ALL, values, 3, SHALE_F64, REDUCE_MIN);
  CHECK(values[0] == -0.5 - ranks && isnan(values[1]) && values[2] == 0);
  int32_t counts[3] = {1, rank, -2};
  comm_allreduce(comm, OVER_ALL, counts, 3, SHALE_I32, REDUCE_SUM);
  CHECK(counts[0] == ranks && counts[1] == ranks * (ranks - 1) / 2 && counts[2] == -2 * ranks);
  CHECK(comm_sum_before(comm, INT64_C(1) << 40) == (int64_t)rank << 40);
  char text[] = "a line that is longer than one message";
  if (rank != ranks - 1) memset(text, 0, sizeof text);
  comm_broadcast(comm, ranks - 1, text, sizeof text);
  CHECK(strcmp(text, "a line that is longer than one message") == 0);
}

TEST(uneven_all_to_all) {
  comm *comm = &context->comm;
  int rank = comm->rank, ranks = comm->ranks;
  pool *pool = &context->pool;
  int64_t *to = POOL_NEW(pool, int64_t, ranks), *from = POOL_NEW(pool, int64_t, ranks);
  int *sent = POOL_NEW(pool, int, 4L * ranks), *heard = POOL_NEW(pool, int, 4L * ranks);
  CHECK(to && from && sent && heard);
  comm->message_limit = 7;
  for (int peer = 0, at = 0; peer < ranks; peer++) {
    to[peer] = (rank + 2 * peer + 1) % 4;
    for (int i = 0; i < to[peer]; i++) sent[at++] = 1000 * rank + 10 * peer + i;
  }
  comm_alltoall(comm, to, from, sizeof *to);
  comm_alltoallv(comm, sent, to, heard, from, sizeof *sent);
  for (int peer = 0, at = 0; peer < ranks; peer++) {
    CHECK(from[peer] == (peer + 2 * rank + 1) % 4);
    for (int i = 0; i < from[peer]; i++) CHECK(heard[at++] == 1000 * peer + 10 * rank + i);
  }
}

static double processor_seconds(void) {
  struct timespec used;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
  return (double)used.tv_sec + 1e-9 * (double)used.tv_nsec;
}

/* Other work on the machine can only lower the processor time that is counted here. */
TEST(a_rank_that_waits_long_sleeps) {
  const double before = processor_seconds();
  if (context->comm.rank == 0) nanosleep(&(struct timespec){.tv_nsec = 400000000}, NULL);
  CHECK_OK(comm_agree(&context->comm, SHALE_OK));
  CHECK(processor_seconds() - before < 0.1);
}

/* Contexts as guests: on parts of a communicator, made again and again, and with ranks that disagree. */
#include "matrix/context.h"
#include "support/models.h"

#include <malloc.h>
#include <omp.h>
#include <shale/shale.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

TEST(context_options_are_checked) {
  shale_context *other = NULL;
  CHECK_REFUSED(shale_context_create(MPI_COMM_WORLD, "grid: 3x5", &other), "3x5");
  CHECK_REFUSED(shale_context_create(MPI_COMM_WORLD, "grid: 2 by 2", &other), "expected RxC");
  CHECK_REFUSED(shale_context_create(MPI_COMM_WORLD, shale_context_rank(context) ? NULL : "thread: 1", &other),
                "'threads'");
  CHECK_REFUSED(shale_context_create(MPI_COMM_NULL, NULL, &other), "MPI_COMM_NULL");
  CHECK(!other);
}

/* The halves make different numbers of collective calls. */
TEST(contexts_on_two_halves_run_side_by_side) {
  const int half = shale_context_rank(context) % 2, threads = omp_get_max_threads();
  MPI_Comm part = MPI_COMM_NULL;
  shale_context *own = NULL;
  MPI_Comm_split(MPI_COMM_WORLD, half, 0, &part);
  CHECK_OK(shale_context_create(part, "threads: 3", &own));
  MPI_Comm_free(&part);
  shale_model *model = model_from(own, NULL, 4, LAYERS("type: dense, units: 2"));
  shale_trainer *trainer = trainer_for(model, "loss: mse, batch: 5");
  shale_matrix *x = normal_matrix(own, 4, 10 + 20 * half, 1), *y = normal_matrix(own, 2, 10 + 20 * half, 2);
  CHECK_OK(shale_trainer_fit(trainer, &x, &y));
  CHECK(metric_of(trainer, "steps") == 2 + 4 * half && omp_get_max_threads() == threads);
  shale_trainer_destroy(trainer);
  shale_model_destroy(model);
  DESTROY(x, y);
  shale_context_destroy(own);
}

/* More communicators than MPI has ids for, unless they are freed. One rank is enough, and far quicker. */
TEST(contexts_leave_nothing_behind) {
  size_t before = 0;
  for (int i = 0; i < (shale_context_ranks(context) == 1 ? 40000 : 20); i++) {
    shale_context *other = NULL;
    CHECK_OK(shale_context_create(MPI_COMM_WORLD, NULL, &other));
    shale_context_destroy(other);
    if (i == 10) before = mallinfo2().uordblks;
  }
  CHECK(mallinfo2().uordblks < before + 500000);
}

TEST(checking_reports_ranks_that_make_different_calls) {
  if (shale_context_ranks(context) == 1) return;
  const bool last = shale_context_rank(context) == shale_context_ranks(context) - 1;
  shale_matrix *m = NULL;
  context->comm.checking = true;
  CHECK_REFUSED(last ? shale_context_synchronize(context) : shale_matrix_create(context, 3, 3, NULL, &m),
                "calls shale_context_synchronize");
  CHECK_REFUSED(shale_matrix_create(context, 3, last ? 4 : 3, NULL, &m), "the ranks disagree");
}

/* The descriptor as the first release declares it, and as a later one might. */
typedef struct {
  size_t size;
  const char *name;
  int arity;
  struct {
    const char *text;
    unsigned reads;
    shale_loop *loops[3][2];
  } parts[3];
  const void *cuda;
} first_descriptor;

typedef struct {
  shale_operator known;
  char added[40];
} later_descriptor;

SHALE_UNARY(twice, x + x, none, g + g)

TEST(operators_of_older_and_newer_headers_are_accepted) {
  static first_descriptor older;
  static later_descriptor newer;
  memcpy(&older, &twice_operator, sizeof older);
  older.size = sizeof older;
  older.name = "older";
  newer.known = twice_operator;
  newer.known.size = sizeof newer;
  newer.known.name = "newer";
  memset(newer.added, 0xFF, sizeof newer.added);
  CHECK_OK(shale_operator_register(context, (const shale_operator *)&older));
  CHECK_OK(shale_operator_register(context, &newer.known));

  shale_matrix *x = NULL;
  double value = 0;
  CHECK_OK(shale_matrix_create(context, 2, 2, "device: cpu", &x));
  CHECK_OK(shale_matrix_apply("older(newer(a + 3))", &x, 1, x));
  CHECK_OK(shale_matrix_get(x, 1, 1, &value));
  CHECK(value == 12);
  shale_matrix_destroy(x);
}

#ifdef SHALE_METIS

static void on_signal(int number, siginfo_t *details, void *machine) {}

TEST(metis_leaves_signal_handlers_and_rand_as_they_were) {
  enum { NODES = 300 };
  static const int signals[] = {SIGABRT, SIGTERM};
  struct sigaction own = {.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO | SA_ONSTACK}, earlier[2], found;
  sigaddset(&own.sa_mask, SIGUSR1);
  for (int i = 0; i < 2; i++) CHECK(sigaction(signals[i], &own, &earlier[i]) == 0);
  // NOLINTBEGIN(cert-msc30-c,cert-msc32-c,cert-msc50-cpp,cert-msc51-cpp): a host's own use of rand
  srand(7);
  const int first = rand(), second = rand();
  srand(7);
  CHECK(rand() == first);

  int64_t sources[NODES], targets[NODES];
  for (int i = 0; i < NODES; i++) {
    sources[i] = i;
    targets[i] = (i + 7) % NODES;
  }
  shale_graph *graph = NULL;
  CHECK_OK(shale_graph_create(context, NODES, NODES, sources, targets, "partition: metis", &graph));
  shale_graph_destroy(graph);

  CHECK(rand() == second);
  // NOLINTEND(cert-msc30-c,cert-msc32-c,cert-msc50-cpp,cert-msc51-cpp)
  for (int i = 0; i < 2; i++) {
    CHECK(sigaction(signals[i], &earlier[i], &found) == 0);
    CHECK(found.sa_sigaction == on_signal && sigismember(&found.sa_mask, SIGUSR1));
    CHECK((found.sa_flags & (SA_SIGINFO | SA_ONSTACK | SA_RESETHAND | SA_RESTART)) == (SA_SIGINFO | SA_ONSTACK));
  }
}

#endif

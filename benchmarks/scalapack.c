/* Times Shale beside ScaLAPACK on the same float32 matrices, one thread a rank, and prints JSON:
 *   mpirun -np 2 build/benchmarks/scalapack [SIZE [REPEATS]]
 * ScaLAPACK picks its fastest block size, on a grid of one row or of one column; then the two take turns there.
 * Redistribution goes from either of those grids to the other. */
#include "../tests/scalapack/scalapack.h"

#include <shale/matrix.h>

#include <dlfcn.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

typedef enum { REDISTRIBUTE, TRANSPOSE, MATMUL, TASKS } task;
enum { A, B, THEIRS, OURS, MATRICES, REPEAT_LIMIT = 1000 };

typedef struct {
  shale_context *context;
  int blacs;
  char name[32];
} grid;

typedef struct {
  task task;
  int size, descriptors[MATRICES][9];
  float *data[MATRICES];
  shale_matrix *matrices[MATRICES];
} problem;

_Noreturn static void stop(const char *message) {
  (void)fprintf(stderr, "scalapack: %s\n", message);
  MPI_Abort(MPI_COMM_WORLD, 1);
  abort();
}

static void check(shale_status status) {
  if (status != SHALE_OK) stop(shale_error_message());
}

static grid grid_open(int rows, int columns) {
  grid g = {0};
  char options[64];
  (void)snprintf(g.name, sizeof g.name, "%dx%d", rows, columns);
  (void)snprintf(options, sizeof options, "grid: %s, threads: 1", g.name);
  check(shale_context_create(MPI_COMM_WORLD, options, &g.context));
  Cblacs_get(0, 0, &g.blacs);
  Cblacs_gridinit(&g.blacs, "R", rows, columns);
  return g;
}

static problem problem_open(task task, int size, int block, const grid grids[2], int which) {
  problem p = {task, size};
  for (int k = 0; k < MATRICES; k++) {
    const grid *g = &grids[task == REDISTRIBUTE && k >= THEIRS ? !which : which];
    const int fields[] = {1, g->blacs, size, size, block, block};
    for (int i = 0; i < 6; i++) p.descriptors[k][i] = fields[i];
    p.data[k] = malloc(scalapack_complete(p.descriptors[k], 0) * sizeof(float));
    check(shale_matrix_wrap_scalapack(g->context, SHALE_F32, p.descriptors[k], p.data[k], NULL, &p.matrices[k]));
    check(shale_matrix_fill_uniform(p.matrices[k], -1, 1, k));
  }
  return p;
}

static void problem_close(problem *p) {
  for (int k = 0; k < MATRICES; k++) {
    shale_matrix_destroy(p->matrices[k]);
    free(p->data[k]);
  }
}

static void run_theirs(const problem *p) {
  const int one = 1, *n = &p->size, *from = p->descriptors[A], *to = p->descriptors[THEIRS];
  const float alpha = 1, beta = 0, *a = p->data[A];
  float *c = p->data[THEIRS];
  if (p->task == REDISTRIBUTE) psgemr2d_(n, n, a, &one, &one, from, c, &one, &one, to, &from[1]);
  if (p->task == TRANSPOSE) pstran_(n, n, &alpha, a, &one, &one, from, &beta, c, &one, &one, to);
  if (p->task == MATMUL)
    psgemm_("N", "N", n, n, n, &alpha, a, &one, &one, from, p->data[B], &one, &one, from, &beta, c, &one, &one, to);
}

static void run_ours(const problem *p) {
  if (p->task == REDISTRIBUTE) check(shale_matrix_copy(p->matrices[A], p->matrices[OURS]));
  if (p->task == TRANSPOSE) check(shale_matrix_transpose(p->matrices[A], p->matrices[OURS]));
  if (p->task == MATMUL) check(shale_matrix_gemm(1, p->matrices[A], p->matrices[B], 0, p->matrices[OURS], NULL));
}

/* The slowest rank's time. */
static double time_once(void (*run)(const problem *), const problem *p) {
  MPI_Barrier(MPI_COMM_WORLD);
  double start = MPI_Wtime();
  run(p);
  double seconds = MPI_Wtime() - start;
  MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
  return seconds;
}

static int compare_times(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(double *times, int count) {
  qsort(times, (size_t)count, sizeof *times, compare_times);
  return (times[(count - 1) / 2] + times[count / 2]) / 2;
}

typedef struct {
  int block, which;
  double seconds;
} setting;

static setting find_their_best(task task, int size, const grid grids[2]) {
  static const int blocks[] = {32, 64, 128, 256, 512, 2048};
  setting best = {blocks[0], 0, INFINITY};
  for (int trial = 0; trial < 2 * (int)(sizeof blocks / sizeof *blocks); trial++) {
    setting s = {blocks[trial / 2], trial % 2, INFINITY};
    problem p = problem_open(task, size, s.block, grids, s.which);
    for (int i = 0; i < (task == MATMUL ? 1 : 4); i++) s.seconds = fmin(s.seconds, time_once(run_theirs, &p));
    if (s.seconds < best.seconds) best = s;
    problem_close(&p);
  }
  return best;
}

static void compare(task task, int size, int repeats, const grid grids[2]) {
  static const char *const names[TASKS][2] = {
      {"redistribute", "psgemr2d"}, {"transpose", "pstran"}, {"matmul", "psgemm"}};
  setting best = find_their_best(task, size, grids);
  problem p = problem_open(task, size, best.block, grids, best.which);
  double theirs[REPEAT_LIMIT], ours[REPEAT_LIMIT], difference = 0;
  run_ours(&p);
  for (int i = 0; i < repeats; i++) {
    theirs[i] = time_once(run_theirs, &p);
    ours[i] = time_once(run_ours, &p);
  }
  check(shale_matrix_axpy(-1, p.matrices[THEIRS], p.matrices[OURS]));
  check(shale_matrix_reduce(p.matrices[OURS], SHALE_NORM_MAX, &difference));
  if (!(difference <= (task == MATMUL ? 0x1p-22 * size : 0))) stop("the two results differ");
  double their_time = median(theirs, repeats), our_time = median(ours, repeats);
  if (shale_context_rank(grids[0].context) == 0)
    printf(
        "%s\n  {\"case\": \"%s\", \"peer\": \"%s\", \"size\": %d, \"grid\": \"%s\", \"block\": %d, \"seconds\": %.6g, "
        "\"peer_seconds\": %.6g, \"ratio\": %.3f}%s",
        task == 0 ? "[" : ",", names[task][0], names[task][1], size, grids[best.which].name, best.block, our_time,
        their_time, their_time / our_time, task == TASKS - 1 ? "\n]\n" : "");
  problem_close(&p);
}

/* ScaLAPACK brings its own BLAS, which may be OpenBLAS. */
static void use_one_blas_thread(void) {
  void (*set_threads)(int) = NULL;
  *(void **)&set_threads = dlsym(RTLD_DEFAULT, "openblas_set_num_threads");
  if (set_threads) set_threads(1);
}

int main(int count, char **arguments) {
  int provided = 0, ranks = 0;
  MPI_Init_thread(&count, &arguments, MPI_THREAD_FUNNELED, &provided);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  long size = count > 1 ? strtol(arguments[1], NULL, 10) : 4096,
       repeats = count > 2 ? strtol(arguments[2], NULL, 10) : 7;
  if (size < 1 || size > 32768 || repeats < 1 || repeats > REPEAT_LIMIT)
    stop("expected a size from 1 to 32768, and from 1 to 1000 repeats");
  use_one_blas_thread();
  const grid grids[2] = {grid_open(1, ranks), grid_open(ranks, 1)};
  for (int t = 0; t < TASKS; t++) compare((task)t, (int)size, (int)repeats, grids);
  for (int g = 0; g < 2; g++) {
    Cblacs_gridexit(grids[g].blacs);
    shale_context_destroy(grids[g].context);
  }
  MPI_Finalize();
  return 0;
}

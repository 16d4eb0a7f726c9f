// Applies an operator of its own to a ScaLAPACK matrix, in place and without a copy.
//   cmake -B build -DCMAKE_BUILD_TYPE=Release && cmake --build build && mpirun -np 4 build/threshold
#include <algorithm>
#include <cstdio>
#include <shale/shale.h>
#include <string>
#include <vector>

extern "C" {
void Cblacs_get(int context, int what, int *value);
void Cblacs_gridinit(int *context, const char *order, int rows, int columns);
void Cblacs_gridinfo(int context, int *rows, int *columns, int *row, int *column);
void Cblacs_gridexit(int context);
int numroc_(const int *n, const int *block, const int *process, const int *first, const int *processes);
void pdelset_(double *a, const int *i, const int *j, const int *descriptor, const double *value);
double pdlange_(const char *norm, const int *m, const int *n, const double *a, const int *i, const int *j,
                const int *descriptor, double *work, size_t norm_length);
}

// Soft thresholding: moves x towards 0 by a half.
SHALE_UNARY(shrink, x > real(0.5) ? x - real(0.5) : x < real(-0.5) ? x + real(0.5) : 0, y, y == 0 ? 0 : g)

static void check(shale_status status) {
  if (status == SHALE_OK) return;
  std::fprintf(stderr, "threshold: %s\n", shale_error_message());
  MPI_Abort(MPI_COMM_WORLD, 1);
}

int main(int argc, char **argv) {
  int provided = 0, ranks = 0, shape[2] = {0, 0}, blacs = 0, row = 0, column = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  MPI_Dims_create(ranks, 2, shape);
  Cblacs_get(0, 0, &blacs);
  Cblacs_gridinit(&blacs, "Row", shape[0], shape[1]);
  Cblacs_gridinfo(blacs, &shape[0], &shape[1], &row, &column);

  const int m = 300, n = 200, block = 32, zero = 0, one = 1;
  const int stride = std::max(1, numroc_(&m, &block, &row, &zero, &shape[0]));
  const int descriptor[9] = {1, blacs, m, n, block, block, 0, 0, stride};
  std::vector<double> local(size_t(stride) * numroc_(&n, &block, &column, &zero, &shape[1]));
  for (int j = 1; j <= n; j++) {
    for (int i = 1; i <= m; i++) {
      const double value = std::sin(i * j);
      pdelset_(local.data(), &i, &j, descriptor, &value);
    }
  }

  shale_context *context = nullptr;
  shale_matrix *a = nullptr;
  const std::string grid = "grid: " + std::to_string(shape[0]) + "x" + std::to_string(shape[1]);
  check(shale_context_create(MPI_COMM_WORLD, grid.c_str(), &context));
  check(shale_operator_register(context, &shrink_operator));
  check(shale_matrix_wrap_scalapack(context, SHALE_F64, descriptor, local.data(), nullptr, &a));
  check(shale_matrix_apply("tanh(2 * shrink(a))", &a, 1, a));

  double norm = 0;
  check(shale_matrix_reduce(a, SHALE_NORM_2, &norm));
  const double theirs = pdlange_("F", &m, &n, local.data(), &one, &one, descriptor, nullptr, 1);
  if (shale_context_rank(context) == 0) std::printf("norm %.10f by Shale, %.10f by ScaLAPACK\n", norm, theirs);

  shale_matrix_destroy(a);
  shale_context_destroy(context);
  Cblacs_gridexit(blacs);
  MPI_Finalize();
}

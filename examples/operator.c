/* Two operators of your own, defined outside the library: each is one line, and gets vector code.
 *   mpicc -O2 operator.c $(pkg-config --cflags --libs shale) -lm && mpirun -np 2 ./a.out */
#include <shale/matrix.h>
#include <shale/operator.h>

#include <stdio.h>
#include <stdlib.h>

/* The name, the value, and for each operand what its gradient needs kept, then that gradient. */
// clang-format off
SHALE_UNARY(gaussian, shale_exp(-x * x), xy, -2 * g * x * y)
SHALE_BINARY(log_add_exp, a + shale_softplus(b - a), ay, g * shale_exp(a - y), by, g * shale_exp(b - y))
// clang-format on

static void check(shale_status status) {
  if (status == SHALE_OK) return;
  (void)fprintf(stderr, "%s\n", shale_error_message());
  MPI_Abort(MPI_COMM_WORLD, 1);
}

int main(int argc, char **argv) {
  int provided = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
  shale_context *context = NULL;
  check(shale_context_create(MPI_COMM_WORLD, NULL, &context));

  check(shale_operator_register(context, &gaussian_operator));
  check(shale_operator_register(context, &log_add_exp_operator));
  check(shale_operator_check(context, "gaussian", NULL));
  check(shale_operator_check(context, "log_add_exp", "low: -10, high: 10"));

  /* From here on they are like any other operator, in expressions and as a layer's type or activation. */
  shale_matrix *x = NULL;
  double mean = 0;
  check(shale_matrix_create(context, 500, 400, NULL, &x));
  check(shale_matrix_fill_normal(x, 0, 1, 1));
  check(shale_matrix_apply("gaussian(a) + log_add_exp(a, a) - a", &x, 1, x));
  check(shale_matrix_reduce(x, SHALE_MEAN, &mean));

  double expected = 1 / sqrt(3) + log(2);
  if (shale_context_rank(context) == 0) printf("gradients agree; mean %.4f, expected about %.4f\n", mean, expected);

  shale_matrix_destroy(x);
  shale_context_destroy(context);
  MPI_Finalize();
  return fabs(mean - expected) < 0.01 ? EXIT_SUCCESS : EXIT_FAILURE;
}

/* inference SAMPLES: times 16-64-64-4 with tanh on that many samples at once, and on one. Prints seconds as JSON. */
#include <math.h>
#include <shale/model.h>
#include <stdio.h>
#include <stdlib.h>

enum { REPEATS = 5, CALLS = 20000 };

static void check(shale_status status) {
  if (status == SHALE_OK) return;
  (void)fprintf(stderr, "inference: %s\n", shale_error_message());
  MPI_Abort(MPI_COMM_WORLD, 1);
}

static int by_size(const void *a, const void *b) {
  return (*(double *)a > *(double *)b) - (*(double *)a < *(double *)b);
}

static double median(double *times) {
  qsort(times, REPEATS, sizeof *times, by_size);
  return times[REPEATS / 2];
}

int main(int argc, char **argv) {
  int provided = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
  const int64_t samples = argc > 1 ? strtoll(argv[1], NULL, 10) : 1000000;
  shale_context *context = NULL;
  shale_model *model = NULL;
  shale_workspace *workspace = NULL;
  shale_matrix *x = NULL, *y = NULL;
  check(shale_context_create(MPI_COMM_SELF, NULL, &context));
  check(shale_model_create(context, NULL, &model));
  shale_tensor *t = shale_input(model, 1, (int64_t[]){16}, NULL);
  shale_dense(shale_dense(shale_dense(t, 64, "activation: tanh"), 64, "activation: tanh"), 4, NULL);
  check(shale_matrix_create(context, 16, samples, NULL, &x));
  check(shale_matrix_create(context, 4, samples, NULL, &y));
  check(shale_matrix_fill_normal(x, 0, 1, 0));
  check(shale_model_predict(model, NULL, &x, &y));
  check(shale_workspace_create(model, NULL, &workspace));

  double all[REPEATS], one[REPEATS];
  const void *input = shale_matrix_data(x);
  void *output = shale_matrix_data(y);
  for (int repeat = 0; repeat < REPEATS; repeat++) {
    double start = MPI_Wtime();
    check(shale_model_predict(model, NULL, &x, &y));
    all[repeat] = MPI_Wtime() - start;
    start = MPI_Wtime();
    for (int call = 0; call < CALLS; call++) check(shale_workspace_predict(workspace, 1, &input, &output));
    one[repeat] = (MPI_Wtime() - start) / CALLS;
  }
  printf("{\"all\": %g, \"one\": %g}\n", median(all), median(one));
  shale_workspace_destroy(workspace);
  shale_model_destroy(model);
  shale_matrix_destroy(x);
  shale_matrix_destroy(y);
  shale_context_destroy(context);
  MPI_Finalize();
  return 0;
}

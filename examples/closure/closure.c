/* A diffusion solver on uneven subdomains that learns its flux law as it runs, on its own arrays.
 *   mpicc -O2 closure.c $(pkg-config --cflags --libs shale) -o closure && mpirun -np 3 ./closure
 * `./closure 0 60` stops after step 60, and `./closure 61 100` goes on from there. */
#include <math.h>
#include <shale/shale.h>
#include <stdio.h>
#include <stdlib.h>

enum { CELLS = 1024, STEPS = 100 };

/* A rank's cells, 1 to count, between two halo cells. The face to the right of each is a sample. */
typedef struct {
  int first, count;
  double u[CELLS + 2], features[CELLS][2], flux[CELLS];
  shale_matrix *inputs, *targets;
} field;

static int rank, ranks;

static void check(shale_status status) {
  if (status == SHALE_OK) return;
  if (rank == 0) fprintf(stderr, "closure: %s\n", shale_error_message()); /* all ranks have the same message */
  MPI_Finalize();
  exit(1);
}

/* Stands in for the costly physics that the network is to replace. */
static double true_flux(double u, double slope) {
  return -(0.05 + 0.1 * u * u) * slope / sqrt(1 + 100 * slope * slope);
}

static void update_fluxes(field *f) {
  int left = (rank + ranks - 1) % ranks, right = (rank + 1) % ranks;
  MPI_Sendrecv(&f->u[1], 1, MPI_DOUBLE, left, 0, &f->u[f->count + 1], 1, MPI_DOUBLE, right, 0, MPI_COMM_WORLD,
               MPI_STATUS_IGNORE);
  MPI_Sendrecv(&f->u[f->count], 1, MPI_DOUBLE, right, 1, &f->u[0], 1, MPI_DOUBLE, left, 1, MPI_COMM_WORLD,
               MPI_STATUS_IGNORE);
  for (int i = 0; i < f->count; i++) {
    f->features[i][0] = (f->u[i + 1] + f->u[i + 2]) / 2;
    f->features[i][1] = f->u[i + 2] - f->u[i + 1];
    f->flux[i] = true_flux(f->features[i][0], f->features[i][1]);
  }
}

static void advance(field *f) {
  double inflow = true_flux((f->u[0] + f->u[1]) / 2, f->u[1] - f->u[0]);
  for (int i = 0; i < f->count; i++) {
    f->u[i + 1] += inflow - f->flux[i];
    inflow = f->flux[i];
  }
  update_fluxes(f);
}

/* Later ranks get more cells. */
static int first_cell(int of_rank) { return (int)(CELLS * of_rank * (1.0 * ranks + of_rank) / (2.0 * ranks * ranks)); }

static void start(shale_context *context, field *f, int long_waves, int short_waves) {
  f->first = first_cell(rank);
  f->count = first_cell(rank + 1) - f->first;
  for (int i = 0; i < f->count; i++) {
    double angle = 2 * acos(-1) * (f->first + i) / CELLS;
    f->u[i + 1] = sin(long_waves * angle) + 0.4 * sin(short_waves * angle);
  }
  update_fluxes(f);
  check(shale_matrix_wrap_columns(context, SHALE_F64, 2, f->count, f->features, 2, NULL, &f->inputs));
  check(shale_matrix_wrap_columns(context, SHALE_F64, 1, f->count, f->flux, 1, NULL, &f->targets));
}

int main(int argc, char **argv) {
  int provided = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);

  shale_context *context = NULL;
  check(shale_context_create(MPI_COMM_WORLD, NULL, &context));
  static field live, held_out;
  start(context, &live, 3, 23);
  start(context, &held_out, 4, 11);

  shale_model *model = NULL;
  check(shale_model_create(context, "dtype: float64, seed: 1", &model));
  shale_tensor *t = shale_input(model, 1, (int64_t[]){2}, NULL);
  t = shale_dense(t, 32, "activation: tanh");
  shale_dense(t, 1, NULL);
  check(shale_model_fit_normalization(model, "input", live.inputs, NULL));
  check(shale_model_fit_normalization(model, "output", live.targets, NULL));

  shale_trainer *trainer = NULL;
  check(shale_trainer_create(model, "loss: mse, optimizer: {type: adam, lr: 0.003}, reproducible: true", &trainer));
  const long first = argc > 2 ? strtol(argv[1], NULL, 10) : 0, last = argc > 2 ? strtol(argv[2], NULL, 10) : STEPS;
  for (long step = 0; step < first; step++) advance(&live); /* stands in for the solver's own restart file */
  if (first > 0) check(shale_trainer_load(trainer, "restart.safetensors"));
  for (long step = first; step <= last; step++) {
    if (step % 25 == 0) {
      double error = 0;
      check(shale_trainer_evaluate(trainer, NULL, &held_out.inputs, &held_out.targets));
      check(shale_trainer_metric(trainer, "rmse", &error));
      if (rank == 0) printf("step %3ld  held-out error %.16e\n", step, error);
    }
    advance(&live);
    check(shale_trainer_fit(trainer, &live.inputs, &live.targets));
  }
  check(shale_trainer_save(trainer, "restart.safetensors"));
  check(shale_model_save(model, "closure.safetensors"));

  shale_trainer_destroy(trainer);
  shale_model_destroy(model);
  shale_matrix *matrices[] = {live.inputs, live.targets, held_out.inputs, held_out.targets};
  for (int i = 0; i < 4; i++) shale_matrix_destroy(matrices[i]);
  shale_context_destroy(context);
  MPI_Finalize();
  return 0;
}

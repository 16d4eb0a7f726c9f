/* The C tests' harness. */
#include "support/test.h"

#include <ftw.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static struct {
  const char *name;
  void (*body)(shale_context *);
} tests[256];
static int test_count, rank;
static const char *running = "start", *device = "cpu";
static char folder[256], warnings[8192];

void test_register(const char *name, void (*body)(shale_context *)) {
  tests[test_count].name = name;
  tests[test_count++].body = body;
}

void test_fail(const char *file, int line, const char *format, ...) {
  char text[2048];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  fprintf(stderr, "%s:%d: %s failed on rank %d: %s\n", file, line, running, rank, text);
  MPI_Abort(MPI_COMM_WORLD, 1);
  abort();
}

void test_near(const char *file, int line, const char *what, long double got, long double want, double tolerance) {
  if (got != want && !(fabsl(got - want) <= tolerance * fmaxl(1, fabsl(want)) && isfinite(want)))
    test_fail(file, line, "%s is %.17Lg, expected %.17Lg", what, got, want);
}

void test_refused(const char *file, int line, shale_status status, const char *words) {
  if (status != SHALE_ERROR_INPUT || !strstr(shale_error_message(), words))
    test_fail(file, line, "status %d and \"%s\", expected a refusal with \"%s\"", status, shale_error_message(), words);
}

static void keep_warning(void *user, const char *text) {
  size_t length = strlen(warnings);
  snprintf(warnings + length, sizeof warnings - length, "%s\n", text);
}

void test_warned(const char *file, int line, const char *words) {
  if (words ? !strstr(warnings, words) : warnings[0] != '\0')
    test_fail(file, line, "the warnings are \"%s\", expected \"%s\"", warnings, words ? words : "");
  warnings[0] = '\0';
}

const char *test_device(void) { return device; }

const char *test_path(const char *name) {
  static char paths[8][512];
  static int next;
  char *path = paths[next++ % 8];
  snprintf(path, sizeof paths[0], "%s/%s", folder, name);
  return path;
}

double test_uniform(uint64_t *state) {
  uint64_t z = *state += 0x9E3779B97F4A7C15U; /* SplitMix64 */
  z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9U;
  z = (z ^ (z >> 27)) * 0x94D049BB133111EBU;
  return (double)((z ^ (z >> 31)) >> 11) * 0x1p-53;
}

int64_t test_below(uint64_t *state, int64_t bound) { return (int64_t)(test_uniform(state) * (double)bound); }

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place) {
  return remove(path);
}

int main(int argc, char **argv) {
  int provided = 0, ran = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  const char *only = "", *temporary = getenv("TMPDIR");
  for (int i = 1; i < argc; i++) {
    if (strcmp(argv[i], "--device") == 0 && i + 1 < argc)
      device = argv[++i];
    else
      only = argv[i];
  }
  snprintf(folder, sizeof folder, "%s/shale-test-XXXXXX", temporary ? temporary : "/tmp");
  if (rank == 0) CHECK(mkdtemp(folder));
  MPI_Bcast(folder, sizeof folder, MPI_CHAR, 0, MPI_COMM_WORLD);

  char options[64];
  snprintf(options, sizeof options, "threads: 2, device: %s", device);
  for (int i = 0; i < test_count; i++) {
    if (strncmp(tests[i].name, only, strlen(only)) != 0) continue;
    running = tests[i].name;
    shale_context *context = NULL;
    CHECK_OK(shale_context_create(MPI_COMM_WORLD, options, &context));
    warnings[0] = '\0';
    shale_context_set_warning_handler(context, keep_warning, NULL);
    double start = MPI_Wtime();
    tests[i].body(context);
    CHECK_OK(shale_context_synchronize(context));
    shale_context_destroy(context);
    if (rank == 0) printf("ok %s (%.2f s)\n", running, MPI_Wtime() - start);
    ran++;
  }
  CHECK(ran > 0);
  if (rank == 0) nftw(folder, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
  MPI_Finalize();
  return 0;
}

/* Atomic output, and the helpers of the other tests. */
#include "files.h"
#include "io/file.h"

#include <glob.h>
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

const char *save(shale_context *context, const char *name, const void *data, int64_t bytes) {
  const char *path = test_path(name);
  MPI_Barrier(context->comm.groups[OVER_ALL]);
  if (context->comm.rank == 0) {
    FILE *file = fopen(path, "wb");
    CHECK(file && fwrite(data, 1, (size_t)bytes, file) == (size_t)bytes && fclose(file) == 0);
  }
  MPI_Barrier(context->comm.groups[OVER_ALL]);
  return path;
}

const char *save_text(shale_context *context, const char *name, const char *text) {
  return save(context, name, text, (int64_t)strlen(text));
}

buffer load(pool *pool, shale_context *context, const char *path) {
  buffer content = {pool};
  CHECK_OK(file_read(pool, &context->comm, path, INT64_MAX, &content.data, &content.size));
  return content;
}

static void destroy_matrix(void *owner, void *handle) { shale_matrix_destroy(handle); }

matrix *random_matrix(pool *pool, shale_context *context, int64_t rows, int64_t columns, const char *layout,
                      shale_dtype dtype) {
  matrix *real = NULL, *result = NULL;
  const char *options = pool_format(pool, "layout: '%s', dtype: %s", layout, dtype_name(dtype));
  CHECK_OK(shale_matrix_create(context, rows, columns, options, &result));
  CHECK_OK(shale_matrix_create_like(result, "dtype: float64", &real));
  CHECK_OK(shale_matrix_fill_uniform(real, -1000, 1000, rows + columns));
  CHECK_OK(shale_matrix_copy(real, result));
  shale_matrix_destroy(real);
  CHECK(pool_defer(pool, destroy_matrix, NULL, result));
  return result;
}

double *entries_of(pool *pool, const matrix *from) {
  int64_t count = matrix_rows(from) * matrix_columns(from);
  double *all = POOL_NEW(pool, double, count);
  CHECK_OK(shale_matrix_gather(from, 0, SHALE_F64, all, MAX(matrix_rows(from), 1)));
  comm_broadcast(&from->context->comm, 0, all, count * (int64_t)sizeof *all);
  return all;
}

void check_reads(shale_context *context, const char *path, const char *options, int64_t rows, int64_t columns,
                 const double *values) {
  pool pool = {0};
  matrix *got = NULL;
  CHECK_OK(shale_matrix_read(context, path, options, &got));
  CHECK(matrix_rows(got) == rows && matrix_columns(got) == columns);
  const double *all = entries_of(&pool, got);
  for (int64_t i = 0; i < rows * columns; i++) {
    double value = all[i / columns + i % columns * rows];
    CHECK(value == values[i] || (isnan(value) && isnan(values[i])));
  }
  shale_matrix_destroy(got);
  pool_release(&pool);
}

void check_refuses(shale_context *context, const char *path, const char *options, const char *words) {
  matrix *got = NULL;
  CHECK_REFUSED(shale_matrix_read(context, path, options, &got), words);
  CHECK(!got);
}

static size_t count_temporaries(shale_context *context) {
  glob_t found = {0};
  MPI_Barrier(context->comm.groups[OVER_ALL]);
  size_t count = glob(test_path(".*partial*"), 0, NULL, &found) == 0 ? found.gl_pathc : 0;
  globfree(&found);
  MPI_Barrier(context->comm.groups[OVER_ALL]);
  return count;
}

TEST(output_appears_only_when_committed) {
  pool scope = {0}, pool = {0};
  const char *path = pool_format(&pool, "%s", save_text(context, "atomic.txt", "old"));
  for (int commit = 0; commit < 2; commit++) {
    output *file = NULL;
    CHECK_OK(output_open(&scope, &context->comm, path, &file));
    output_write(file, context->comm.rank, "x", 1);
    CHECK(count_temporaries(context) == 1);
    CHECK(strcmp(load(&pool, context, path).data, "old") == 0);
    if (commit) CHECK_OK(output_commit(file, test_path("atomic.previous")));
    pool_release(&scope);
    CHECK(count_temporaries(context) == 0);
  }
  CHECK((int)strspn(load(&pool, context, path).data, "x") == context->comm.ranks);
  CHECK(strcmp(load(&pool, context, test_path("atomic.previous")).data, "old") == 0);
  pool_release(&pool);
}

/* A limit on the size of files stands in for a full disk, on the last rank alone. */
TEST(a_failed_write_keeps_the_earlier_file) {
  static const char *const names[] = {"full.npy", "full.csv", "full.safetensors"};
  pool pool = {0};
  const matrix *values = random_matrix(&pool, context, 40, 40, "column", SHALE_F64);
  struct rlimit usual;
  CHECK(getrlimit(RLIMIT_FSIZE, &usual) == 0);
  signal(SIGXFSZ, SIG_IGN);
  for (int i = 0; i < COUNT(names); i++) {
    const char *path = save_text(context, names[i], "old");
    if (context->comm.rank == context->comm.ranks - 1) setrlimit(RLIMIT_FSIZE, &(struct rlimit){4000, usual.rlim_max});
    shale_status status = shale_matrix_write(values, path, "transpose: true");
    setrlimit(RLIMIT_FSIZE, &usual);
    CHECK(status == SHALE_ERROR_SYSTEM && strstr(shale_error_message(), "cannot write"));
    CHECK(strcmp(load(&pool, context, path).data, "old") == 0);
    CHECK(count_temporaries(context) == 0);
  }
  pool_release(&pool);
}

TEST(bad_paths_are_refused) {
  comm *comm = &context->comm;
  CHECK_REFUSED(file_check_writable(comm, test_path("absent/out.npy")), "folder does not exist");
  CHECK_REFUSED(file_write(comm, test_path("."), "x", 1), "this is a folder");
  CHECK_OK(file_check_writable(comm, test_path("probe.npy")));
  check_refuses(context, test_path("probe.npy"), NULL, "probe.npy: cannot open");
  check_refuses(context, test_path("."), NULL, "this is a folder");
  if (comm->rank == 0) CHECK(mkfifo(test_path("pipe"), 0600) == 0);
  CHECK(count_temporaries(context) == 0);
  check_refuses(context, test_path("pipe"), NULL, "save it to a file");
  CHECK_REFUSED(file_write(comm, test_path("pipe"), "x", 1), "pipe or device");
  pool pool = {0};
  buffer text;
  CHECK_REFUSED(file_read(&pool, comm, save_text(context, "long", "12345"), 4, &text.data, &text.size), "the limit is");
  pool_release(&pool);
}

TEST(one_rank_without_the_file_fails_all) {
  const char *path = save_text(context, "here.csv", "1,2\n"), *other = save_text(context, "other.csv", "1,2\n3,4\n");
  bool last = context->comm.rank == context->comm.ranks - 1;
  pool pool = {0};
  source *file = NULL;
  CHECK_REFUSED(source_open(&pool, context, last ? test_path("gone.csv") : path, NULL, &file), "gone.csv");
  if (context->comm.ranks > 1)
    CHECK_REFUSED(source_open(&pool, context, last ? other : path, NULL, &file), "different files");
  pool_release(&pool);
}

TEST(links_are_followed_and_leftovers_removed) {
  pool pool = {0};
  save_text(context, ".real.txt.partial-1-2", "");
  const char *real = save_text(context, "real.txt", "old"), *link = test_path("link.txt");
  if (context->comm.rank == 0) CHECK(symlink(real, link) == 0);
  CHECK_OK(file_write(&context->comm, link, "new", 3));
  CHECK(strcmp(load(&pool, context, real).data, "new") == 0);
  CHECK(count_temporaries(context) == 1);
  file_remove_leftovers(real);
  CHECK(count_temporaries(context) == 0);
  pool_release(&pool);
}

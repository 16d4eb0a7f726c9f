/* Files and locks when each rank is a node of its own, with stand-ins for what a network file system does. */
#include "support/test.h"

#include "io/file.h"
#include "job/folder.h"
#include "matrix/context.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <mntent.h>
#include <shale/io.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

static struct {
  int64_t bytes, bytes_without_dsync;
  const char *stale_folder; /* no file is found in it, until it is itself opened */
  const char *mount_table;
  bool lacks_record_locks;
} client;

// NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names
int __real_open64(const char *path, int flags, ...);
int __real_fcntl64(int file, int command, ...);
ssize_t __real_pwrite64(int file, const void *data, size_t bytes, off_t offset);
FILE *__real_setmntent(const char *path, const char *mode);

int __wrap_open64(const char *path, int flags, mode_t mode) {
  if (client.stale_folder && strcmp(path, client.stale_folder) == 0) client.stale_folder = NULL;
  if (!client.stale_folder || strncmp(path, client.stale_folder, strlen(client.stale_folder)) != 0)
    return __real_open64(path, flags, mode);
  errno = ENOENT;
  return -1;
}

int __wrap___open64_2(const char *path, int flags) { return __wrap_open64(path, flags, 0); }

ssize_t __wrap_pwrite64(int file, const void *data, size_t bytes, off_t offset) {
  client.bytes += (int64_t)bytes;
  if ((__real_fcntl64(file, F_GETFL) & O_DSYNC) == 0) client.bytes_without_dsync += (int64_t)bytes;
  return __real_pwrite64(file, data, bytes, offset);
}

int __wrap_fcntl64(int file, int command, void *argument) {
  if (!client.lacks_record_locks || command != F_OFD_SETLK) return __real_fcntl64(file, command, argument);
  errno = ENOSYS;
  return -1;
}

FILE *__wrap_setmntent(const char *path, const char *mode) {
  return __real_setmntent(client.mount_table ? client.mount_table : path, mode);
}
// NOLINTEND(bugprone-reserved-identifier)

static void give_each_rank_a_node(shale_context *context) {
  context->comm.node_rank = 0;
  context->comm.node_ranks = 1;
}

/* Rows of 28 bytes, so that no rank's range ends with a page. Returns the bytes written without O_DSYNC. */
static int64_t write_and_check(shale_context *context, const char *name) {
  shale_matrix *written = NULL, *read = NULL;
  const char *path = test_path(name);
  CHECK_OK(shale_matrix_create(context, 1001, 7, "layout: row", &written));
  CHECK_OK(shale_matrix_fill_normal(written, 0, 1, 1));
  client.bytes = client.bytes_without_dsync = 0;
  CHECK_OK(shale_matrix_write(written, path, NULL));
  CHECK(client.bytes > 0);
  int64_t totals[] = {client.bytes, client.bytes_without_dsync};
  comm_allreduce(&context->comm, OVER_ALL, totals, 2, SHALE_I64, REDUCE_SUM);
  struct stat file;
  CHECK(stat(path, &file) == 0 && file.st_size == totals[0]); /* each byte has one writer */

  double largest = 1;
  CHECK_OK(shale_matrix_read(context, path, "layout: row, dtype: float32", &read));
  CHECK_OK(shale_matrix_apply("abs(a - b)", (shale_matrix *[]){written, read}, 2, read));
  CHECK_OK(shale_matrix_reduce(read, SHALE_MAX, &largest));
  CHECK(largest == 0);
  shale_matrix_destroy(written);
  shale_matrix_destroy(read);
  return totals[1];
}

TEST(only_ranks_that_span_nodes_write_synchronously) {
  CHECK(write_and_check(context, "one_node.npy") > 0);
  if (context->comm.ranks == 1) return;
  give_each_rank_a_node(context);
  static const char *const names[] = {"spread.npy", "spread.csv", "spread.csv.gz"};
  for (int i = 0; i < COUNT(names); i++) CHECK(write_and_check(context, names[i]) == 0);
}

TEST(other_nodes_find_the_temporary_and_the_finished_file) {
  give_each_rank_a_node(context);
  const char *path = test_path("result"), *stale = context->comm.rank > 0 ? test_path("") : NULL;
  pool pool = {0};
  output *file = NULL;
  client.stale_folder = stale;
  CHECK_OK(output_open(&pool, &context->comm, path, &file));
  output_write(file, context->comm.rank, "x", 1);
  client.stale_folder = stale;
  CHECK_OK(output_commit(file, NULL));
  int finished = open(path, O_RDONLY);
  CHECK(finished >= 0 && lseek(finished, 0, SEEK_END) == context->comm.ranks && close(finished) == 0);
  pool_release(&pool);

  client.stale_folder = stale;
  CHECK_OK(file_write(&context->comm, path, "small", 5));
  CHECK(!client.stale_folder);
}

static bool takes_flock(int file) { return flock(file, LOCK_EX | LOCK_NB) == 0; }

/* As a job on another node of GPFS does, whose flock this node never hears of. */
static bool takes_record_lock(int file) { return fcntl(file, F_SETLK, &(struct flock){.l_type = F_WRLCK}) == 0; }

TEST(a_folder_heeds_and_holds_both_kinds_of_lock) {
  comm *comm = &context->comm;
  const char *path = test_path("run"), *lock_path = test_path("run/.lock");
  bool (*const kinds[])(int) = {takes_flock, takes_record_lock};
  for (int i = 0; i < COUNT(kinds); i++) {
    pool first = {0}, second = {0};
    folder *held = NULL, *refused = NULL;
    CHECK_OK(folder_open(&first, comm, path, &held));
    CHECK(!held->unguarded);
    CHECK_REFUSED(folder_open(&second, comm, path, &refused), "another job");
    pool_release(&second);
    int file = comm->rank == 0 ? open(lock_path, O_RDWR) : -1;
    CHECK(comm->rank != 0 || (file >= 0 && !kinds[i](file) && close(file) == 0));
    pool_release(&first);

    if (comm->rank == 0) {
      CHECK(mkdir(path, 0777) == 0 || errno == EEXIST);
      file = open(lock_path, O_RDWR | O_CREAT, 0666);
      CHECK(file >= 0 && kinds[i](file));
    }
    CHECK_REFUSED(folder_open(&second, comm, path, &refused), "another job");
    pool_release(&second);
    if (file >= 0) close(file);
  }
}

TEST(a_folder_with_flock_alone_is_unguarded) {
  pool pool = {0};
  folder *opened = NULL;
  client.lacks_record_locks = true;
  CHECK_OK(folder_open(&pool, &context->comm, test_path("flock_alone"), &opened));
  client.lacks_record_locks = false;
  CHECK(opened->unguarded);
  pool_release(&pool);
}

TEST(a_mount_with_local_locks_gets_a_warning) {
  static const struct {
    const char *mount_point, *options;
    bool warns;
  } mounts[] = {{"a", "lustre rw,localflock,lazystatfs", true},
                {"b", "lustre rw,flock,lazystatfs", false},
                {"c", "nfs rw,vers=3,nolock", true},
                {"c/deeper", "nfs4 rw,local_lock=none", false},
                {"cc", "nfs4 rw,local_lock=flock", false},
                {"d", "nfs4 rw,local_lock=posix", true}};
  char root[PATH_MAX], table_path[PATH_MAX];
  CHECK(realpath(test_path(""), root));
  snprintf(table_path, sizeof table_path, "%s%d", test_path("mounts"), context->comm.rank);
  FILE *table = fopen(table_path, "w");
  CHECK(table);
  for (int i = COUNT(mounts) - 1; i >= 0; i--)
    fprintf(table, "server:/ %s/%s %s 0 0\n", root, mounts[i].mount_point, mounts[i].options);
  CHECK(fputs("/dev/root / ext4 rw 0 0\n", table) >= 0 && fclose(table) == 0);

  client.mount_table = table_path;
  for (int i = 0; i < COUNT(mounts); i++) {
    pool pool = {0};
    folder *opened = NULL;
    CHECK_OK(folder_open(&pool, &context->comm, test_path(mounts[i].mount_point), &opened));
    if (mounts[i].warns) CHECK_WARNED("locks that other nodes do not see");
    CHECK_QUIET();
    pool_release(&pool);
  }
  client.mount_table = NULL;
}

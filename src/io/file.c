/* Files that appear whole or not at all, and small files that rank 0 handles for everyone. */
#include "io/file.h"

#include "base/text.h"
#include "io/input.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

/* A temporary file is ".NAME.partial-" and a number. A long NAME is cut, to stay within a file name's limit. */
#define TEMPORARY_START ".%.200s.partial-"
enum { NAME_TRIES = 100 };

typedef struct {
  char folder[PATH_MAX];
  const char *name;
} split_path;

static split_path split(const char *path) {
  const char *slash = strrchr(path, '/');
  split_path parts = {"./", slash ? slash + 1 : path};
  if (slash) snprintf(parts.folder, sizeof parts.folder, "%.*s", (int)(parts.name - path), path);
  return parts;
}

static shale_status cannot_write(const output *self, shale_status status) {
  return FAIL(status, "%s: cannot write: %s", self->name, strerror(errno));
}

/* A bad path is the user's to mend; anything else is the system's failure. */
static shale_status cannot_create(const output *self) {
  if (errno == ENOENT) return REFUSE("%s: cannot write: its folder does not exist", self->name);
  bool path = errno == EACCES || errno == EPERM || errno == EROFS || errno == ENOTDIR || errno == ENAMETOOLONG;
  return cannot_write(self, path ? SHALE_ERROR_INPUT : SHALE_ERROR_SYSTEM);
}

static void discard(void *owner, void *resource) {
  const output *self = resource;
  if (self->descriptor >= 0) close(self->descriptor);
  if (!self->committed && self->temporary[0]) unlink(self->temporary);
}

/* Only rank 0 looks the target up: another node would remember that it is missing. */
static shale_status output_create(pool *pool, comm *comm, const char *path, output **result) {
  char resolved[PATH_MAX];
  output made = {.comm = comm,
                 .name = pool_format(pool, "%s", path),
                 .target = pool_format(pool, "%s", comm->rank == 0 && realpath(path, resolved) ? resolved : path),
                 .temporary = POOL_NEW(pool, char, PATH_MAX),
                 .descriptor = -1};
  *result = made.name && made.target && made.temporary ? pool_copy(pool, &made, 1, sizeof made) : NULL;
  return *result && pool_defer(pool, discard, NULL, *result) ? SHALE_OK : SHALE_ERROR_MEMORY;
}

static bool spans_nodes(const comm *comm) { return comm->node_ranks < comm->ranks; }

/* Linux's NFS client extends a write to its whole page, over bytes that another node may have written, unless the file
 * is open with O_DSYNC. Ranks of one node share their pages. */
static int shared_flags(const comm *comm) { return spans_nodes(comm) ? O_DSYNC : 0; }

/* An NFS client trusts what it remembers of a folder, missing names included, until the folder is opened. */
static void refresh_folder(const char *path) {
  int folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (folder >= 0) close(folder);
}

static void refresh_folders_above(const char *path) {
  char folder[PATH_MAX];
  for (const char *slash = strchr(path, '/'); slash; slash = strchr(slash + 1, '/')) {
    snprintf(folder, sizeof folder, "%.*s", (int)(slash + 1 - path), path);
    refresh_folder(folder);
  }
}

static shale_status create_temporary(output *self, int flags) {
  struct stat old;
  bool replacing = stat(self->target, &old) == 0;
  split_path parts = split(self->target);
  if ((replacing && !S_ISREG(old.st_mode)) || !*parts.name)
    return REFUSE("%s: cannot write: this is a folder, pipe or device; expected a file's name", self->name);
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  errno = EEXIST;
  for (int try = 0; try < NAME_TRIES && self->descriptor < 0 && errno == EEXIST; try++) {
    int length = snprintf(self->temporary, PATH_MAX, "%s" TEMPORARY_START "%x-%lx", parts.folder, parts.name,
                          (unsigned)getpid(), (unsigned long)now.tv_nsec + (unsigned long)try);
    errno = ENAMETOOLONG;
    if (length < PATH_MAX)
      self->descriptor = open(self->temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC | flags, 0666);
  }
  if (self->descriptor < 0) {
    self->temporary[0] = '\0';
    return cannot_create(self);
  }
  /* A file that was private stays so. */
  if (replacing) fchmod(self->descriptor, (old.st_mode & 0777) | S_IWUSR);
  return SHALE_OK;
}

static shale_status join_temporary(output *self) {
  const int flags = O_WRONLY | O_CLOEXEC | shared_flags(self->comm);
  self->descriptor = open(self->temporary, flags);
  if (self->descriptor < 0 && (errno == ENOENT || errno == ESTALE)) {
    refresh_folder(".");
    refresh_folders_above(self->temporary);
    self->descriptor = open(self->temporary, flags);
  }
  if (self->descriptor >= 0) return SHALE_OK;
  return REFUSE("%s: rank %d cannot write there: %s; all ranks must share the folder", self->name, self->comm->rank,
                strerror(errno));
}

static shale_status open_on_root(pool *pool, comm *comm, const char *path, int flags, output **result) {
  shale_status status = output_create(pool, comm, path, result);
  return comm_agree(comm, status == SHALE_OK && comm->rank == 0 ? create_temporary(*result, flags) : status);
}

shale_status output_open(pool *pool, comm *comm, const char *path, output **result) {
  TRY(open_on_root(pool, comm, path, shared_flags(comm), result));
  comm_broadcast(comm, 0, (*result)->temporary, PATH_MAX);
  return comm_agree(comm, comm->rank == 0 ? SHALE_OK : join_temporary(*result));
}

void output_write(output *output, int64_t offset, const void *data, int64_t bytes) {
  for (int64_t done = 0; done < bytes && output->fault.status == SHALE_OK;) {
    ssize_t count = pwrite(output->descriptor, (const char *)data + done, (size_t)(bytes - done), offset + done);
    if (count == 0) errno = ENOSPC;
    if (count <= 0 && errno != EINTR) fault_keep(&output->fault, cannot_write(output, SHALE_ERROR_SYSTEM));
    done += MAX(count, 0);
  }
}

/* Network file systems report a full disk only now. Some others cannot sync at all. */
static shale_status flush(output *self) {
  TRY(fault_report(&self->fault));
  int descriptor = self->descriptor;
  if (descriptor < 0) return SHALE_OK;
  if (fsync(descriptor) != 0 && errno != EINVAL && errno != ENOTSUP) return cannot_write(self, SHALE_ERROR_SYSTEM);
  /* This node's copy of a page may lack what other nodes wrote to it, and must not serve a later read. */
  if (spans_nodes(self->comm)) posix_fadvise(descriptor, 0, 0, POSIX_FADV_DONTNEED);
  self->descriptor = -1;
  return close(descriptor) == 0 || errno == EINTR ? SHALE_OK : cannot_write(self, SHALE_ERROR_SYSTEM);
}

static shale_status publish(output *self, const char *previous) {
  if (previous && rename(self->target, previous) != 0 && errno != ENOENT) return cannot_write(self, SHALE_ERROR_SYSTEM);
  if (rename(self->temporary, self->target) != 0) return cannot_write(self, SHALE_ERROR_SYSTEM);
  int folder = open(split(self->target).folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (folder >= 0) {
    fsync(folder);
    close(folder);
  }
  return SHALE_OK;
}

/* Otherwise another node could go on finding no file under the name, or the one that was replaced. */
static shale_status show_to_all_nodes(const output *self) {
  char resolved[PATH_MAX];
  if (self->comm->rank != 0 && self->comm->node_rank == 0) {
    refresh_folder(split(self->name).folder);
    if (realpath(self->name, resolved)) refresh_folder(split(resolved).folder); /* if the name is a link */
  }
  return comm_agree(self->comm, SHALE_OK); /* so that the node's other ranks wait */
}

shale_status output_commit(output *output, const char *previous) {
  TRY(comm_agree(output->comm, flush(output)));
  TRY(comm_agree(output->comm, output->comm->rank == 0 ? publish(output, previous) : SHALE_OK));
  output->committed = true;
  return spans_nodes(output->comm) ? show_to_all_nodes(output) : SHALE_OK;
}

shale_status file_write(comm *comm, const char *path, const void *data, int64_t bytes) {
  pool pool = {0};
  output *file = NULL;
  shale_status status = open_on_root(&pool, comm, path, 0, &file);
  if (status == SHALE_OK) {
    if (comm->rank == 0) output_write(file, 0, data, bytes);
    status = output_commit(file, NULL);
  }
  pool_release(&pool);
  return status;
}

shale_status file_check_writable(comm *comm, const char *path) {
  pool pool = {0};
  output *file = NULL;
  shale_status status = output_open(&pool, comm, path, &file);
  if (status == SHALE_OK) {
    if (comm->rank == 0) output_write(file, 0, "", 1);
    status = comm_agree(comm, flush(file));
  }
  pool_release(&pool);
  return status;
}

void file_remove_leftovers(const char *path) {
  char resolved[PATH_MAX], start[NAME_MAX];
  split_path parts = split(realpath(path, resolved) ? resolved : path);
  size_t length = (size_t)snprintf(start, sizeof start, TEMPORARY_START, parts.name);
  DIR *folder = opendir(parts.folder);
  if (!folder) return;
  for (const struct dirent *entry; (entry = readdir(folder));)
    if (strncmp(entry->d_name, start, length) == 0) unlinkat(dirfd(folder), entry->d_name, 0);
  closedir(folder);
}

static shale_status open_small(pool *pool, const char *path, int64_t limit, input **file) {
  TRY(input_open(pool, path, file));
  if ((*file)->size <= limit) return SHALE_OK;
  return REFUSE("%s: the file has %s; the limit is %s", path, text_from_bytes((double)(*file)->size).text,
                text_from_bytes((double)limit).text);
}

static shale_status read_for_all(pool *scratch, pool *keeper, comm *comm, const char *path, int64_t limit, char **data,
                                 int64_t *bytes) {
  input *file = NULL;
  TRY(comm_agree(comm, comm->rank == 0 ? open_small(scratch, path, limit, &file) : SHALE_OK));
  *bytes = file ? file->size : 0;
  comm_broadcast(comm, 0, bytes, sizeof *bytes);
  *data = POOL_NEW(keeper, char, *bytes + 1);
  TRY(comm_agree(comm, !*data ? SHALE_ERROR_MEMORY : file ? input_read(file, 0, *data, *bytes) : SHALE_OK));
  comm_broadcast(comm, 0, *data, *bytes);
  return SHALE_OK;
}

shale_status file_read(pool *keeper, comm *comm, const char *path, int64_t limit, char **data, int64_t *bytes) {
  pool scratch = {0};
  shale_status status = read_for_all(&scratch, keeper, comm, path, limit, data, bytes);
  pool_release(&scratch);
  return status;
}

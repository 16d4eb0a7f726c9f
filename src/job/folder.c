/* Makes, locks and tidies a run's output folder. */
#include "job/folder.h"

#include "io/file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <mntent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

static const char *const file_names[RUN_FILES] = {[FILE_SUMMARY] = "summary.json",
                                                  [FILE_DAMAGED] = "checkpoint.damaged.safetensors",
                                                  [FILE_PREVIOUS] = "checkpoint.previous.safetensors",
                                                  [FILE_CHECKPOINT] = "checkpoint.safetensors",
                                                  [FILE_MODEL] = "model.safetensors",
                                                  [FILE_REPORT] = "report.html",
                                                  [FILE_METRICS] = "metrics.jsonl"};

static void close_folder(void *owner, void *resource) {
  const folder *self = resource;
  if (self->metrics >= 0) close(self->metrics);
  if (self->lock >= 0) {
    unlink(self->lock_path);
    close(self->lock);
  }
  if (self->made) rmdir(self->name);
}

static shale_status create(pool *pool, comm *comm, const char *path, folder **result) {
  const char *slash = path[strlen(path) - 1] == '/' ? "" : "/";
  folder made = {comm, pool_format(pool, "%s", path), pool_format(pool, "%s%s.lock", path, slash), .lock = -1,
                 .metrics = -1};
  for (int i = 0; i < RUN_FILES; i++) made.paths[i] = pool_format(pool, "%s%s%s", path, slash, file_names[i]);
  *result = pool->status == SHALE_OK ? pool_copy(pool, &made, 1, sizeof made) : NULL;
  return *result && pool_defer(pool, close_folder, NULL, *result) ? SHALE_OK : SHALE_ERROR_MEMORY;
}

static shale_status cannot_use(const folder *self) {
  return FAIL(errno == ENOSPC || errno == EDQUOT || errno == EIO ? SHALE_ERROR_SYSTEM : SHALE_ERROR_INPUT,
              "%s: cannot write in this folder: %s", self->name, strerror(errno));
}

static shale_status make_folders(pool *pool, folder *self) {
  char *path = pool_format(pool, "%s", self->lock_path);
  if (!path) return SHALE_ERROR_MEMORY;
  for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
    *slash = '\0';
    bool missing = access(path, F_OK) != 0;
    self->made = missing && mkdir(path, 0777) == 0;
    if (missing && !self->made && errno != EEXIST) return cannot_use(self);
    *slash = '/';
  }
  return SHALE_OK;
}

typedef enum { LOCK_HELD, LOCK_TAKEN_BY_ANOTHER, LOCK_UNSUPPORTED } lock_result;

/* The lock belongs to the open file and not to the process, so two jobs of one process exclude each other. */
static lock_result lock_across_nodes(int file) {
  if (fcntl(file, F_OFD_SETLK, &(struct flock){.l_type = F_WRLCK, .l_whence = SEEK_SET}) == 0) return LOCK_HELD;
  return errno == EAGAIN || errno == EACCES ? LOCK_TAKEN_BY_ANOTHER : LOCK_UNSUPPORTED;
}

/* flock reaches only this node on GPFS, but it is the one lock that jobs of Shale 0.1 take and see. */
static lock_result lock_file(int file) {
  if (flock(file, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) return LOCK_TAKEN_BY_ANOTHER;
  lock_result result = lock_across_nodes(file);
  if (result != LOCK_TAKEN_BY_ANOTHER) return result;
  flock(file, LOCK_UN); /* where a server keeps both kinds as one, this job may be in its own way */
  return lock_across_nodes(file);
}

static bool is_within(const char *path, const char *folder) {
  size_t length = strcmp(folder, "/") == 0 ? 0 : strlen(folder);
  return strncmp(path, folder, length) == 0 && (path[length] == '/' || path[length] == '\0');
}

/* Whether the mount, of Lustre or NFS, grants locks without telling other nodes. */
static bool has_local_locks(const char *path) {
  static const char *const local_options[] = {"localflock", "nolock", "local_lock=all", "local_lock=posix"};
  char resolved[PATH_MAX], line[2 * PATH_MAX];
  FILE *mounts = realpath(path, resolved) ? setmntent("/proc/self/mounts", "r") : NULL;
  if (!mounts) return false;

  bool local = false;
  size_t deepest = 0;
  for (struct mntent mount; getmntent_r(mounts, &mount, line, sizeof line);) {
    if (!is_within(resolved, mount.mnt_dir) || strlen(mount.mnt_dir) < deepest) continue;
    deepest = strlen(mount.mnt_dir);
    local = false;
    for (int i = 0; i < COUNT(local_options); i++) local = local || hasmntopt(&mount, local_options[i]);
  }
  endmntent(mounts);
  return local;
}

/* The kernel drops the lock with the process. A holder removes the file before it lets go, so a lock counts only if
 * its file still has the name. */
static shale_status take_lock(folder *self) {
  for (;;) {
    int file = open(self->lock_path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (file < 0) return cannot_use(self);
    lock_result result = lock_file(file);
    if (result == LOCK_TAKEN_BY_ANOTHER) {
      close(file);
      return REFUSE("%s: another job is writing in this folder; wait for it to end, or choose another", self->name);
    }
    self->unguarded = result == LOCK_UNSUPPORTED;
    struct stat held, named;
    if (fstat(file, &held) != 0 || (stat(self->lock_path, &named) == 0 && held.st_ino == named.st_ino)) {
      self->lock = file;
      return SHALE_OK;
    }
    close(file);
  }
}

static shale_status enter(pool *pool, folder *self) {
  TRY(make_folders(pool, self));
  TRY(take_lock(self));
  self->locked_locally = !self->unguarded && has_local_locks(self->name);
  for (int i = 0; i < RUN_FILES; i++) {
    file_remove_leftovers(self->paths[i]);
    self->present[i] = access(self->paths[i], F_OK) == 0;
  }
  return SHALE_OK;
}

shale_status folder_open(pool *pool, comm *comm, const char *path, folder **result) {
  if (!path || !*path) return REFUSE("the name of the output folder is missing");
  shale_status status = create(pool, comm, path, result);
  TRY(comm_agree(comm, status == SHALE_OK && comm->rank == 0 ? enter(pool, *result) : status));
  folder *self = *result;
  comm_broadcast(comm, 0, self->present, sizeof self->present);
  comm_broadcast(comm, 0, &self->unguarded, sizeof self->unguarded);
  comm_broadcast(comm, 0, &self->locked_locally, sizeof self->locked_locally);
  if (self->locked_locally)
    WARN(comm, "%s: the file system is mounted with locks that other nodes do not see: give the folder to no other job",
         path);
  return file_check_writable(comm, self->paths[FILE_MODEL]);
}

static shale_status failed(const char *path, const char *action) {
  return FAIL(SHALE_ERROR_SYSTEM, "%s: cannot %s: %s", path, action, strerror(errno));
}

shale_status folder_remove(folder *folder, run_file first, run_file last) {
  shale_status status = SHALE_OK;
  for (run_file i = first; i <= last && folder->comm->rank == 0 && status == SHALE_OK; i++)
    if (unlink(folder->paths[i]) != 0 && errno != ENOENT) status = failed(folder->paths[i], "remove");
  return comm_agree(folder->comm, status);
}

shale_status folder_rename(folder *folder, run_file from, run_file to) {
  bool done = folder->comm->rank != 0 || rename(folder->paths[from], folder->paths[to]) == 0;
  return comm_agree(folder->comm, done ? SHALE_OK : failed(folder->paths[from], "rename"));
}

shale_status folder_start_metrics(folder *folder, const char *text, int64_t bytes) {
  const char *path = folder->paths[FILE_METRICS];
  TRY(file_write(folder->comm, path, text, bytes));
  if (folder->metrics >= 0) close(folder->metrics);
  if (folder->comm->rank == 0) folder->metrics = open(path, O_WRONLY | O_APPEND | O_CLOEXEC);
  return comm_agree(folder->comm, folder->comm->rank != 0 || folder->metrics >= 0 ? SHALE_OK : failed(path, "write"));
}

/* One write, which a kill does not split; the part of a line that a full disk leaves is taken back. */
static shale_status append(const folder *self, const char *text, int64_t bytes) {
  ssize_t written = write(self->metrics, text, (size_t)bytes);
  if (written == bytes) return SHALE_OK;
  if (written >= 0 && ftruncate(self->metrics, lseek(self->metrics, 0, SEEK_END) - written) == 0) errno = ENOSPC;
  return failed(self->paths[FILE_METRICS], "write");
}

shale_status folder_add_metrics(folder *folder, const char *text, int64_t bytes) {
  return comm_agree(folder->comm, folder->comm->rank == 0 ? append(folder, text, bytes) : SHALE_OK);
}

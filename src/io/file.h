/* Files that appear whole or not at all, and small files that rank 0 handles for everyone. */
#ifndef IO_FILE_H
#define IO_FILE_H

#include "comm/comm.h"

/* A temporary file beside its target, open on every rank. Releasing the pool removes it, unless it was committed. */
typedef struct {
  comm *comm;
  const char *name, *target; /* as typed; on rank 0, with links followed */
  char *temporary;
  int descriptor;
  bool committed;
  fault fault;
} output;

/* Collective. */
shale_status output_open(pool *pool, comm *comm, const char *path, output **result);

/* A failure waits in `output->fault` for output_commit. Local. */
void output_write(output *output, int64_t offset, const void *data, int64_t bytes);

/* Syncs, agrees, and renames. If `previous` is not NULL, a file already at the target gets that path first.
 * On return, every node sees the new file. Collective. */
shale_status output_commit(output *output, const char *previous);

/* All of that for a small file, whose content only rank 0 needs to have. Collective. */
shale_status file_write(comm *comm, const char *path, const void *data, int64_t bytes);

/* Rank 0 reads a file of at most `limit` bytes, and all get its content, with a 0 after it, in `keeper`. Collective. */
shale_status file_read(pool *keeper, comm *comm, const char *path, int64_t limit, char **data, int64_t *bytes);

/* Whether all ranks can write a file at `path`; nothing is left there. Collective. */
shale_status file_check_writable(comm *comm, const char *path);

/* Removes the temporary files that killed writers of `path` left. For a folder that no other job writes to. Local. */
void file_remove_leftovers(const char *path);

#endif

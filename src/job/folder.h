/* A run's output folder. Rank 0 alone looks at it and changes it, and holds its lock. */
#ifndef JOB_FOLDER_H
#define JOB_FOLDER_H

#include "comm/comm.h"

/* A run is cleared in this order, so that a kill in between leaves nothing that --resume would take for finished, and
 * never an older checkpoint as the latest. */
typedef enum {
  FILE_SUMMARY,
  FILE_DAMAGED,
  FILE_PREVIOUS,
  FILE_CHECKPOINT,
  FILE_MODEL,
  FILE_REPORT,
  FILE_METRICS,
  RUN_FILES
} run_file;

typedef struct {
  comm *comm;
  const char *name, *lock_path, *paths[RUN_FILES];
  bool present[RUN_FILES]; /* when it was opened */
  bool unguarded;          /* its file system has no locks */
  bool locked_locally;     /* it has, but each node keeps its own */
  bool made;
  int lock, metrics; /* rank 0's descriptors */
} folder;

/* Makes the folder if need be, locks it, checks that all ranks can write there, and removes what killed writers left.
 * Releasing the pool unlocks it, and removes it if it is new and empty. All these functions are collective. */
shale_status folder_open(pool *pool, comm *comm, const char *path, folder **result);

/* Removes the files from `first` to `last`. */
shale_status folder_remove(folder *folder, run_file first, run_file last);

shale_status folder_rename(folder *folder, run_file from, run_file to);

/* Replaces metrics.jsonl, and adds whole lines to it. Only rank 0's text counts. */
shale_status folder_start_metrics(folder *folder, const char *text, int64_t bytes);
shale_status folder_add_metrics(folder *folder, const char *text, int64_t bytes);

#endif

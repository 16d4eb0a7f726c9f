/* One call of shale_job_train: its state, its checkpoints, and its record. */
#ifndef JOB_RUN_H
#define JOB_RUN_H

#include "io/buffer.h"
#include "job/folder.h"
#include "job/job.h"

typedef struct {
  pool pool, scratch; /* the second is rewound by each use */
  shale_job *job;
  comm *comm;
  folder *folder;

  /* What a checkpoint adds to the trainer's state. The best epoch follows from the history. */
  epoch_record *history;
  int64_t epochs, capacity;
  double epoch_seconds; /* spent so far on the present epoch */
  matrix *best;         /* the weights of the best epoch, by index, if they are kept */
  int64_t best_epoch, evaluations_since_best;

  /* Of this launch alone. */
  booking launch;
  stored_model checkpoint; /* to resume from; it lies in `scratch` */
  const char *damage;      /* if that is the one before the latest: what is wrong with the latest, or "" */
  int64_t first_step;
  int64_t saved_step, saved_epochs; /* of the latest checkpoint; the step is -1 while there is none */
  int64_t messages, bytes;          /* before it began */
  double saved_at;
  bool stop_wanted;
  bool finished;      /* earlier, and its checkpoints are gone */
  int64_t kept_epoch; /* whose weights the model file has */
  epoch_record kept;
  part shown; /* in the report; for a series, the trainer has its scores */
} run;

/* Tells the observer, and notes its wish to stop. Local. */
void run_tell(run *run, shale_event event, const char *text);

/* Whether an evaluated epoch beats the best so far. Local. */
bool run_improves(const run *run, const epoch_record *epoch);

/* Makes room in the history for this many epochs. Collective. */
shale_status run_reserve(run *run, int64_t epochs);

/* Adds an epoch to the history, which has room for it. Local. */
void run_remember(run *run, const epoch_record *epoch, bool evaluated);

/* Writes a checkpoint. Collective. */
shale_status run_save(run *run);

/* Finds the folder's latest sound checkpoint, before the data are loaded; and restores it, after. Collective. */
shale_status run_find_checkpoint(run *run);
shale_status run_resume(run *run);

/* Writes the epochs from `first`, counted from 0, to metrics.jsonl; from 0 it replaces the file. Collective. */
shale_status run_write_metrics(run *run, int64_t first);

/* Writes report.html and then summary.json, whose presence says that the run is finished. Collective. */
shale_status run_write_summary(run *run);

#endif

/* What a trainer holds. */
#ifndef TRAIN_MEMBERS_H
#define TRAIN_MEMBERS_H

#include "model/runner.h"
#include "train/optimizer.h"
#include "train/trainer.h"

/* How far a step in parts has come. */
typedef enum { OPEN_FORWARD_DONE, OPEN_BACKWARD_DONE, OPEN_UPDATE_DONE } open_stage;

struct shale_trainer {
  pool pool;
  shale_model *model;
  trainer_settings settings;
  int64_t *target_rows;
  optimizer optimizer;
  progress progress;
  struct scoresheet *sheet;

  const shale_matrix *ids, *sample_weights;
  shale_trainer_observer *observer;
  void *user;
  bool stop_wanted, stop_agreed;

  runner runner;
  const snapshot_list *snapshots; /* of the present call, or NULL */
  struct ledger *ledger;          /* in device memory */
  int unsettled;                  /* steps since the host last read the ledger */
  bool stocked;                   /* whether each of the runner's recordings has memory for a step's */
  block *pending;                 /* by weight: what a statistic will be, if the present step is sound */

  recording *open; /* between forward and update */
  open_stage open_stage;
  int64_t passes;         /* backward, since the last update */
  block earlier[BUCKETS]; /* if it accumulates: room for a copy of the optimizer's */
  matrix *input_handles;  /* of the inputs' gradients */
};

/* The samples of a public call, with the ids and the weights that were set. */
dataset trainer_dataset(const shale_trainer *trainer, const shale_graph *graph, shale_matrix *const *inputs,
                        shale_matrix *const *targets);

/* Checks a call's samples, and makes them the runner's. */
shale_status trainer_take(shale_trainer *trainer, const char *call, const dataset *samples);

/* Makes one of those samples' snapshots the runner's. Collective. */
shale_status trainer_take_snapshot(shale_trainer *trainer, int64_t index);

/* model_describe, for as many steps as the targets have. A rollout's output has the means of all steps side by side,
 * and then any variances. */
value **trainer_describe_model(const shale_trainer *trainer, tape *tape, value **streams, value *const *weights,
                               silencing silencing);

/* describe_normalized or describe_denormalized, for each step of an output's means or targets. */
value *trainer_describe_scaled(const shale_trainer *trainer, tape *tape, int output, value *x,
                               value *scale(struct tape *, value *, const normalization *));

/* The last state of the first input, once for each step of the targets. */
value *trainer_describe_persistence(const shale_trainer *trainer, tape *tape, value **streams);

/* A term for each output, with its targets and weights. NULL after a failure. */
loss_term *trainer_describe_targets(const shale_trainer *trainer, tape *tape, value **streams);

void trainer_record_step(shale_trainer *trainer, recording *recording, tape *tape, value **streams);
void trainer_record_comparison(shale_trainer *trainer, recording *recording, tape *tape, value **streams);
void trainer_record_evaluation(shale_trainer *trainer, tape *tape, value **streams);

/* Gives the scoresheet its memory; a failure is left in the trainer's pool. Local. */
void trainer_allocate_scoresheet(shale_trainer *trainer);

/* Forgets the place in the epoch, and its sums. */
void trainer_restart_epoch(shale_trainer *trainer);

/* Tells the device of a `progress` that was changed, as by loading a checkpoint. */
void trainer_resume(shale_trainer *trainer);

#endif

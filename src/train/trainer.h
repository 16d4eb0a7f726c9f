/* What a trainer holds. */
#ifndef TRAIN_TRAINER_H
#define TRAIN_TRAINER_H

#include "layers/runner.h"
#include "train/loss.h"
#include "train/optimizer.h"

#include <shale/trainer.h>

/* With the weights and the moments, all that a checkpoint must hold. It is up to date after trainer_settle. */
typedef struct {
  int64_t steps, epochs;
  int64_t batches, samples;     /* done in the present epoch, and all that it has, or 0 if that is not known */
  double loss_sum, weight_sum;  /* over the present epoch */
  double train_loss, step_loss; /* of the latest whole epoch, and of the latest step */
  double learning_rate;         /* before the schedule */
} progress;

/* How far a step in parts has come. */
typedef enum { OPEN_FORWARD_DONE, OPEN_BACKWARD_DONE, OPEN_UPDATE_DONE } open_stage;

/* The scores of one evaluation, or of several sets of samples that count alike, added up. */
typedef struct {
  int64_t sets;
  double loss, accuracy;
  double *errors, *spreads; /* for each feature of a regression's first output: the root of the sum of mean squares */
  double *sums;             /* of the present set, on the host, and */
  block device_sums;        /* where its chunks add to them */
} scoresheet;

struct shale_trainer {
  pool pool;
  shale_model *model;
  loss *losses; /* one for each output */
  optimizer optimizer;
  int64_t batch;
  bool shuffle, input_gradients, accumulates;
  progress progress;
  scores scores; /* of the latest evaluation */

  const shale_matrix *ids, *sample_weights;
  shale_trainer_observer *observer;
  void *user;
  bool stop_wanted, stop_agreed;

  runner runner;
  struct ledger *ledger; /* in device memory */
  recording *open;       /* between forward and update */
  open_stage open_stage;
  int64_t passes;        /* backward, since the last update */
  block earlier[4];      /* if it accumulates: room for a copy of the optimizer's buckets */
  matrix *input_handles; /* of the inputs' gradients */
  int64_t *target_rows;
  int unsettled; /* steps since the host last read the ledger */
  bool stocked;  /* whether each of the runner's recordings has memory for a step's */
  scoresheet sheet;
};

/* Reads a trainer's keys from a reader that the caller closes. The model need only be sealed; nothing large is
 * allocated until trainer_allocate. Local. */
shale_status trainer_configure(shale_model *model, options *reader, shale_trainer **trainer);

/* Builds the model and gives the trainer its memory. Collective. */
shale_status trainer_allocate(shale_trainer *trainer);

/* The bytes that this rank needs to train on batches of `samples`, or on a graph, without allocating them. It sends no
 * message, so it also serves with a context whose `comm` describes ranks that do not exist. */
typedef struct {
  double weights, gradients, moments, activations;
} footprint;
shale_status trainer_footprint(shale_trainer *trainer, const shale_graph *graph, int64_t samples, footprint *result);

/* Lets a classifier start from a regression's weights, by dropping the scaling of targets that came with them. */
void trainer_suit_outputs(const shale_trainer *trainer);

/* Checks a call's matrices, and notes them in the runner. */
shale_status trainer_take(shale_trainer *trainer, const char *call, const shale_graph *graph,
                          shale_matrix *const *inputs, shale_matrix *const *targets);

/* Records the model and its losses, with a column of `totals` for each output; returns the terms, or NULL. */
loss_term *trainer_record_losses(shale_trainer *trainer, tape *tape, value **streams, block totals);

void trainer_record_step(shale_trainer *trainer, recording *recording, tape *tape, value **streams);
void trainer_record_evaluation(shale_trainer *trainer, tape *tape, value **streams);

/* Gives the scoresheet its memory; a failure is left in the trainer's pool. Local. */
void trainer_allocate_scoresheet(shale_trainer *trainer);

/* shale_trainer_evaluate; with `further`, the scores are the means over this set of samples and those before it. */
shale_status trainer_evaluate(shale_trainer *trainer, const shale_graph *graph, shale_matrix *const *inputs,
                              shale_matrix *const *targets, bool further);

/* Forgets the place in the epoch, and its sums. */
void trainer_restart_epoch(shale_trainer *trainer);

/* Takes a step on a recording that has been fed. */
shale_status trainer_run_step(shale_trainer *trainer, recording *recording);

/* Waits for the device and brings `progress` up to date; reports a step that was refused. Uniform. */
shale_status trainer_settle(shale_trainer *trainer);

/* Tells the device of a `progress` that was changed, as by loading a checkpoint. */
void trainer_resume(shale_trainer *trainer);

#endif

/* What the rest of Shale can do with a trainer, beyond the public API, without seeing its members. */
#ifndef TRAIN_TRAINER_H
#define TRAIN_TRAINER_H

#include "model/model.h"
#include "train/loss.h"
#include "train/schedule.h"

#include <shale/trainer.h>

typedef struct {
  loss *losses; /* one for each output */
  const char *optimizer;
  schedule schedule;
  int64_t batch, micro_batch; /* the second is 0 for none */
  int rollout, most_steps;    /* the steps of a rollout in training, and at most in an evaluation; 0 for none */
  bool shuffle, input_gradients, accumulates;
  sums_kind sums;
} trainer_settings;

/* With the weights and the moments, all that a checkpoint must hold. It is up to date after trainer_settle. */
typedef struct {
  int64_t steps, epochs;
  int64_t batches, samples;     /* done in the present epoch, and all that it has, or 0 if that is not known */
  double loss_sum, weight_sum;  /* over the present epoch */
  double train_loss, step_loss; /* of the latest whole epoch, and of the latest step */
  double learning_rate;         /* before the schedule */
  plateau plateau;
} progress;

/* What does not apply is NaN. */
typedef struct {
  double loss, accuracy, rmse, r2;
} scores;

#define NO_SCORES ((scores){.loss = NAN, .accuracy = NAN, .rmse = NAN, .r2 = NAN})

/* Reads a trainer's keys from a reader that the caller closes. The model need only be sealed; nothing large is
 * allocated until trainer_allocate. Local. */
shale_status trainer_configure(shale_model *model, options *reader, shale_trainer **trainer);

/* Reads the key `loss` alone, for each output of a sealed model. Local. */
shale_status trainer_read_losses(pool *pool, const shale_model *model, const option *node, loss *losses);

/* Has the model's output fed back to its first input for so many steps, which the targets then have side by side. Call
 * it before trainer_allocate. Local, and every rank fails alike. */
enum { ROLLOUT_LIMIT = 10000 };
shale_status trainer_set_rollout(shale_trainer *trainer, int steps, int most_steps);

/* Builds the model and gives the trainer its memory: with `trains`, that for gradients and moments too. Collective. */
shale_status trainer_allocate(shale_trainer *trainer, bool trains);

/* The bytes that this rank needs to train on batches of `samples`, or on a graph, without allocating them. It sends no
 * message, so it also serves with a context whose `comm` describes ranks that do not exist. */
typedef struct {
  double weights, gradients, moments, activations;
} footprint;
shale_status trainer_footprint(shale_trainer *trainer, const shale_graph *graph, int64_t samples, footprint *result);

/* Lets a classifier start from a regression's weights, by dropping the scaling of targets that came with them. */
void trainer_suit_outputs(const shale_trainer *trainer);

const trainer_settings *trainer_settings_of(const shale_trainer *trainer);
const progress *trainer_progress(const shale_trainer *trainer);

/* The scheduled rate of a step in an epoch, both counted from 0. */
double trainer_rate(const shale_trainer *trainer, int64_t epoch, int64_t step);

/* shale_trainer_fit, also on a graph: there each snapshot is a step. Collective. */
shale_status trainer_fit(shale_trainer *trainer, const dataset *samples);

/* shale_trainer_evaluate; over snapshots, each counts alike. Collective. */
shale_status trainer_evaluate(shale_trainer *trainer, const dataset *samples);

/* A regression's predictions for some samples, beside their targets: on the host, in the targets' units, and with a row
 * for each channel at each step. A column whose weight is 0 has anything. */
typedef struct {
  matrix predicted, targets, weights;
} comparison;

/* Visits those of an output for at most `most` chunks or snapshots, from all over the samples. Collective. */
typedef struct {
  int output, most;
  shale_status (*visit)(void *argument, const comparison *some, int index, int count);
  void *argument;
} comparison_walk;
shale_status trainer_compare(shale_trainer *trainer, const dataset *samples, const comparison_walk *walk);

/* Of the latest evaluation: the sum of the losses, with the first output's other scores; one output's; and those of one
 * of a regression's features, which has no loss. */
scores trainer_scores(const shale_trainer *trainer);
scores trainer_output_scores(const shale_trainer *trainer, int output);
scores trainer_feature_scores(const shale_trainer *trainer, int output, int64_t feature);

/* Of the latest evaluation of a rollout: its steps, and the RMSE at one of them, of the model or of `persistence`,
 * which is to keep the last state of the input. A step or a channel of -1 stands for all. */
int trainer_scored_steps(const shale_trainer *trainer);
double trainer_step_error(const shale_trainer *trainer, int step, int64_t channel, bool persistence);

/* The score that a key such as "r2", "stress.r2.3" or "step.2.persistence.0" names; false if it names none. */
bool trainer_find_score(const shale_trainer *trainer, const char *key, double *value);

/* Waits for the device and brings the progress up to date; reports a step that was refused. Uniform. */
shale_status trainer_settle(shale_trainer *trainer);

#endif

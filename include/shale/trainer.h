/* Training a model on the caller's matrices.
 *
 * `inputs` and `targets` have a matrix for each of the model's inputs and outputs, with a column for each sample, in
 * any layout, dtype and device. Class ids are one row. For fields, see shale_input. `graph` is NULL for a model without
 * graph layers. */
#ifndef SHALE_TRAINER_H
#define SHALE_TRAINER_H

#include <shale/model.h>

typedef struct shale_trainer shale_trainer;

/* Options are the job file's loss (a list gives one for each output), optimizer, schedule, clip_norm, epochs (which
 * only the cosine schedule needs), batch, micro_batch, shuffle and reproducible; `input_gradients: true`, to keep those
 * too; and `accumulate: true`, for shale_trainer_backward to add to the gradients until the next update.
 * With `rollout: R` the one output is fed back as the last channels of the first input, whose others move up, and the
 * targets have the channels of R steps; such a trainer takes no step in parts. Collective. */
SHALE_API shale_status shale_trainer_create(shale_model *model, const char *options, shale_trainer **trainer);

/* NULL is allowed. Uniform. */
SHALE_API void shale_trainer_destroy(shale_trainer *trainer);

/* Gives the samples of later calls global ids: one row of distinct integers from 0 up. Shuffles and dropout, and with
 * `reproducible` all results, then do not depend on which rank holds a sample. The matrix is borrowed; NULL goes back
 * to positions in rank order. Uniform. */
SHALE_API void shale_trainer_set_sample_ids(shale_trainer *trainer, const shale_matrix *ids);

/* Likewise one row of weights, or a row for each output. The loss is the weighted mean. A sample of weight 0 needs no
 * target, and unless it is a graph's node, no finite features. Uniform. */
SHALE_API void shale_trainer_set_sample_weights(shale_trainer *trainer, const shale_matrix *weights);

/* Sets the rate that the schedule scales. Uniform. */
SHALE_API shale_status shale_trainer_set_learning_rate(shale_trainer *trainer, double rate);

/* Tells the schedule `plateau` the validation loss, once an epoch; other schedules ignore it. Collective. */
SHALE_API shale_status shale_trainer_report_loss(shale_trainer *trainer, double loss);

/* One update from all the samples, in micro-batches if the trainer has those. A loss or a gradient that is not finite
 * fails the call, and changes nothing. A GPU is not waited for, so there a later call reports it, and the steps in
 * between change nothing either. Collective. */
SHALE_API shale_status shale_trainer_step(shale_trainer *trainer, const shale_graph *graph, shale_matrix *const *inputs,
                                          shale_matrix *const *targets);

/* One epoch: a pass over the samples in shuffled mini-batches. After SHALE_STOPPED, the next call with the same samples
 * goes on from where it was, if only to close the epoch. After a failure the steps that were taken stay, and the next
 * call starts the epoch again. Collective. */
SHALE_API shale_status shale_trainer_fit(shale_trainer *trainer, shale_matrix *const *inputs,
                                         shale_matrix *const *targets);

/* Called on every rank after each step of a fit, with the samples done so far in the epoch. If it returns non-zero on
 * any rank, the fit soon returns SHALE_STOPPED on all. It must make no collective call on the trainer's context. */
typedef int shale_trainer_observer(void *user, int64_t done, int64_t total);

/* NULL removes it. Local. */
SHALE_API void shale_trainer_set_observer(shale_trainer *trainer, shale_trainer_observer *observer, void *user);

/* For callers who take their own steps: closes the epoch's mean loss and advances the schedule. Collective. */
SHALE_API shale_status shale_trainer_end_epoch(shale_trainer *trainer);

/* Measures the model in inference mode; shale_trainer_metric has the results. Collective. */
SHALE_API shale_status shale_trainer_evaluate(shale_trainer *trainer, const shale_graph *graph,
                                              shale_matrix *const *inputs, shale_matrix *const *targets);

/* "step_loss" of the latest step, "train_loss" of the latest whole epoch, "steps", "epochs" and "learning_rate"; and
 * from the latest evaluation "loss", and the first output's "accuracy" (0 to 1), "rmse" and "r2". Any output has those
 * four as "<name>.loss" and so on, and one feature of a regression "<name>.rmse.<number>" and "<name>.r2.<number>".
 * A rollout has "step.<K>.rmse", and for keeping the last state "step.<K>.persistence" and "persistence", likewise.
 * What does not apply is NaN. Collective. */
SHALE_API shale_status shale_trainer_metric(shale_trainer *trainer, const char *key, double *value);

/* A step in three parts, with no other step, fit or evaluation between them; the graph and any constant inputs must
 * last until backward.
 * Forward runs in training mode, and fills `outputs` unless that is NULL. With `targets` it also takes the loss.
 * Backward starts from that loss, or, if forward had no targets, from the caller's gradients of the outputs.
 * It replaces the weights' gradients, and every forward until the next update draws the same dropout masks; but a
 * trainer that accumulates adds to them, and draws new masks after each backward.
 * Update clips the gradients and applies the optimizer, unless one is not finite. All are Collective. */
SHALE_API shale_status shale_trainer_forward(shale_trainer *trainer, const shale_graph *graph,
                                             shale_matrix *const *inputs, shale_matrix *const *targets,
                                             shale_matrix *const *outputs);
SHALE_API shale_status shale_trainer_backward(shale_trainer *trainer, shale_matrix *const *output_gradients);
SHALE_API shale_status shale_trainer_update(shale_trainer *trainer);

/* After backward: the gradient of the named weight, which may be changed before update, or of the named input. The
 * trainer owns the matrix; an input's lasts until the next forward, step, fit or evaluation. Uniform. */
SHALE_API shale_status shale_trainer_gradient(shale_trainer *trainer, const char *name, shale_matrix **gradient);

/* A checkpoint: the weights, the optimizer's state and the place in the epoch. It loads on any number of ranks, in any
 * layout, into a trainer of the same model. The file appears whole or not at all. A load that fails changes nothing, so
 * it needs memory for a second copy of the weights and the state. Collective. */
SHALE_API shale_status shale_trainer_save(shale_trainer *trainer, const char *path);
SHALE_API shale_status shale_trainer_load(shale_trainer *trainer, const char *path);

#endif

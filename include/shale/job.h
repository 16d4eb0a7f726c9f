/* Jobs: a YAML file that names data, a model and how to train it. docs/jobs.md lists the keys. */
#ifndef SHALE_JOB_H
#define SHALE_JOB_H

#include <shale/context.h>

typedef struct shale_job shale_job;

/* Reads a job file; its keys are checked when it is first used. An .onnx file stands for a job with that model and
 * nothing else. There are no options yet. The caller destroys the job before the context. Collective. */
SHALE_API shale_status shale_job_load(shale_context *context, const char *path, const char *options, shale_job **job);

/* NULL is allowed. Uniform. */
SHALE_API void shale_job_destroy(shale_job *job);

/* Overrides a key, such as "optimizer.lr" or "model.0.units", with YAML text. Both are copied. Collective. */
SHALE_API shale_status shale_job_set(shale_job *job, const char *key, const char *value);

typedef enum shale_event {
  SHALE_EVENT_START = 0,  /* the data are loaded, and any checkpoint too */
  SHALE_EVENT_STEP = 1,   /* within an epoch */
  SHALE_EVENT_EPOCH = 2,  /* after one, and after its evaluation */
  SHALE_EVENT_NOTE = 3,   /* `text` says what happened */
  SHALE_EVENT_WARNING = 4 /* `text` says what went wrong, and what is done about it */
} shale_event;

/* Called on every rank while a job trains; `text` lasts for the call. If it returns non-zero on any rank, training
 * soon stops at a checkpoint. It must make no collective call, and should ignore events that it does not know. It hears
 * the training's warnings in place of the context's handler. */
typedef int shale_job_observer(void *user, shale_event event, const char *text);

/* NULL removes it. Local. */
SHALE_API void shale_job_set_observer(shale_job *job, shale_job_observer *observer, void *user);

/* Trains, and writes the model, checkpoints and the run's record in `folder`, which is made if need be. Returns
 * SHALE_STOPPED, with a checkpoint written, if the observer asked. Options:
 *   weights: FILE   start from this safetensors state_dict, or from a model that Shale saved, with its normalisation
 *   resume: true    go on from the folder's checkpoint, if it has one
 *   force: true     replace an earlier run in the folder
 * Collective. */
SHALE_API shale_status shale_job_train(shale_job *job, const char *folder, const char *options);

/* Scores a model on the job's data. `model` is a file that Shale wrote, which brings its own layers, normalisation and
 * seed, an .onnx file, or a state_dict for the job's layers. The option `part` is train, valid or test (default: the
 * last of these that the job has). The text is a table of the scores, which the caller frees with shale_text_destroy;
 * shale_job_metric has them as numbers. Collective. */
SHALE_API shale_status shale_job_evaluate(shale_job *job, const char *model, const char *options, char **text);

/* One pass over the training data that writes nothing, for timing. The first call loads the data, and each goes on from
 * the one before. The option `mode` is train (default), predict, or load, which makes no pass. Collective. */
SHALE_API shale_status shale_job_rehearse(shale_job *job, const char *options);

/* A figure of the latest training or rehearsal, or NaN if there is none:
 *   "planned_epochs", "steps_per_epoch", "samples" (for training), "parameters", "samples_done" (in the present epoch)
 *   the fields of the latest line of metrics.jsonl, such as "epoch" and "train_loss"
 *   "test_loss", "test_accuracy", "test_rmse" and "test_r2"
 *   "output_norm", the 2-norm of what a rehearsal predicted
 * After shale_job_evaluate it has the scores of shale_trainer_metric instead, such as "r2" and "stress.rmse.0".
 * Local. */
SHALE_API double shale_job_metric(const shale_job *job, const char *key);

/* Says in lines of text what the layers, shapes and layouts are, and how much memory a rank needs, without allocating
 * it. The options `ranks: P` or `grid: RxC` ask about another launch than the context's. The caller frees the text with
 * shale_text_destroy. Collective. */
SHALE_API shale_status shale_job_describe(shale_job *job, const char *options, char **text);

/* Partitions a graph job's nodes for `parts` ranks, and writes a file for its `partition` key. Options:
 *   method: metis|balanced   default: the job's own, if it names one, and otherwise METIS if the build has it
 * Collective. */
SHALE_API shale_status shale_job_partition(shale_job *job, int parts, const char *path, const char *options);

/* Runs a model on the rows of the file `features`, a few at a time, and writes a row of `output` for each. `model` is a
 * path as for shale_model_load, whose options apply. Further options:
 *   edges: FILE, edge_features: FILE   for a model with graph layers
 *   id: COLUMN                         a table's column to carry along (default: the one named in training)
 *   verbatim: true                     no apostrophe before an id or a name such as =x, as for shale_matrix_write
 *   probabilities: true                a classifier's, in place of its logits; softmax or sigmoid names the function
 *   inputs: {NAME: FILE}               files for some of several inputs; `features`, or NULL, serves the others
 *   outputs: {NAME: FILE}              likewise; `output` serves the one that is left, and with NULL those are dropped
 *   steps: N                           feeds the output back to the first input, and writes [samples, N, ...]
 *   variables: [U, V]                  those of `features` that are the channels (default: as in training)
 *   mask                               a file with a weight for each cell; see shale_model_set_mask
 *   lengths                            a file with the length of each sequence; see shale_model_set_lengths
 *   separator, decimal, header, skip   as for shale_matrix_read
 * Collective. */
SHALE_API shale_status shale_predict_file(shale_context *context, const char *model, const char *features,
                                          const char *output, const char *options);

#endif

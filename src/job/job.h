/* What a job holds, and the stages from its file to a trainer with data. */
#ifndef JOB_JOB_H
#define JOB_JOB_H

#include "data/data.h"
#include "io/archive.h"
#include "io/buffer.h"
#include "model/onnx/onnx.h"

#include <shale/job.h>

/* A line of metrics.jsonl. Checkpoints hold these in this order, so new fields go last. */
enum {
  FIELD_EPOCH,
  FIELD_TRAIN_LOSS,
  FIELD_VALID_LOSS,
  FIELD_VALID_ACCURACY,
  FIELD_VALID_RMSE,
  FIELD_VALID_R2,
  FIELD_LEARNING_RATE,
  FIELD_SECONDS,
  FIELD_SAMPLES_PER_SECOND,
  FIELDS
};
extern const char *const field_names[FIELDS];

typedef struct {
  double field[FIELDS]; /* NaN for what was not measured */
} epoch_record;

typedef struct {
  int64_t epochs, evaluate_every, patience, checkpoint_every; /* the last two are 0 for never */
  double checkpoint_seconds;
  bool keep_best, by_accuracy;
} job_settings;

struct shale_job {
  pool pool;
  shale_context *context;
  const char *path, *folder; /* the folder has its slash, or is "" */
  option *root;
  shale_job_observer *observer;
  void *user;

  /* What the stages below make. Data live in `stage`. */
  pool stage;
  const option *keys;   /* `root`, with what an ONNX file says in place of `model: FILE` */
  onnx_model *imported; /* that file, or NULL */
  shape sample_hint;    /* for the sizes that it leaves open: a sample to predict from, or {0} */
  job_settings settings;
  data data;
  shale_model *model;
  shale_trainer *trainer;
  bool loaded, evaluated; /* for training; or for one evaluation, whose scores the trainer has */
  bool only_scores;       /* while it opens for that */

  /* For shale_job_metric. */
  epoch_record latest;
  scores test;
  int64_t samples_done;
  double output_norm;
};

/* Books all the time from its beginning to its end to one phase, whatever the plans in between would book it to. */
typedef struct {
  double start, before[PHASES];
} booking;

booking booking_begin(const comm *comm);
void booking_end(comm *comm, const booking *booking, phase phase);

/* Whether a path names a job file rather than a model file. */
bool job_is_named(const char *path);

/* Whether any of its layers names edge_input. Local. */
bool job_reads_edge_features(const shale_job *job);

/* Checks the keys at the top, and reads job->settings. Local, and every rank fails alike. */
shale_status job_check(shale_job *job);

/* Makes the keys of a job that is nothing but the ONNX file at its path. Local. */
shale_status job_stand_for_model(shale_job *job);

/* Whether its key `model` names an ONNX file. Local. */
bool job_imports_model(const shale_job *job);

/* Sets job->keys and job->imported. Collective. */
shale_status job_import_model(shale_job *job);

/* Makes and seals job->model on `context`, with an input for each of the data's. Collective. */
shale_status job_build_model(shale_job *job, shale_context *context);

/* What the files to predict from say of a model's inputs. Zeros say nothing. */
typedef struct {
  int64_t widths[DOMAIN_KINDS];
  shape sample;
} input_hints;

/* The first stage for a job that has been checked, and whose data are not wanted. The width of its input comes from
 * `inputs`, or else from the weights and their record, which may be NULL, or else from the hints. Collective.
 */
shale_status job_open_model(shale_job *job, shale_context *context, const archive *weights, const json_t *record,
                            const input_hints *hints);

/* shale_model_load from a reader, which it closes. After a failure the caller destroys any model. Collective. */
shale_status model_open(pool *pool, shale_context *context, const char *path, options *reader, const input_hints *hints,
                        shale_model **model);

/* Starts job->data from the keys that all kinds share, and leaves `reader` open on the rest. Collective. */
shale_status job_begin_data(shale_job *job, int ranks, options *reader);

/* Gives the model the data's notes. Collective. */
shale_status job_annotate_model(shale_job *job);

/* Trains to the end of the present epoch, and closes it; or returns SHALE_STOPPED before that, if the trainer's
 * observer asks on any rank. The next call then goes on from there, also after a checkpoint. Collective. */
shale_status job_fit(shale_job *job);

/* Leaves a part's scores in the trainer. Collective. */
shale_status job_score(shale_job *job, part part);

/* Prints those under the name of their part. Local. */
void job_print_scores(buffer *text, const shale_job *job, const char *part, int64_t samples);

/* The first stage: checks every key, opens the data, and configures a model and a trainer on `launch`, which is the
 * job's context or describes another. It ends any earlier stage, and allocates nothing large. Collective. */
shale_status job_open(shale_job *job, shale_context *launch);

/* A checkpoint or a model file that has been opened and found sound. */
typedef struct {
  archive *file;
  json_t *record;
} stored_model;

/* The second: checks that all will fit, makes the weights, and loads the data. The weights may come from a file. The
 * data then mean what they did to its model, or else to that of a checkpoint, which the caller goes on to restore.
 * Either may be NULL. Collective. */
shale_status job_load_data(shale_job *job, const char *weights, const stored_model *checkpoint);

/* Gives the sealed model its weights and the normalisation that needs no samples. Collective. */
shale_status job_take_weights(shale_job *job, const char *weights);

/* These warn: of keys without a value; once the job is open, of keys that have no effect; and once its weights are
 * known, of a doubtful model. Uniform. */
void job_advise_on_blanks(const shale_job *job);
void job_advise_on_keys(const shale_job *job);
void job_advise_on_model(const shale_job *job);

/* Gives the caller a copy of some text, for shale_text_destroy; after a failure, NULL. Collective. */
shale_status job_hand_over(const shale_job *job, buffer *text, char **result);

/* Releases what the stages made. Uniform. */
void job_close(shale_job *job);

/* A rank's memory in bytes, once the job is open. Data that would not fit are from then on streamed, if they can be.
 * Collective. */
typedef struct {
  footprint training;
  double best, data, process, host, device; /* the last two are the totals */
} job_memory;
shale_status job_measure(shale_job *job, job_memory *memory);
shale_status job_check_memory(shale_job *job);

#endif

/* Trains a job: the loop over epochs, with its evaluations, checkpoints and stops. */
#include "job/run.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

void run_tell(run *run, shale_event event, const char *text) {
  const shale_job *job = run->job;
  if (job->observer && job->observer(job->user, event, text)) run->stop_wanted = true;
}

#define NOTE(run, ...) (error_set(__VA_ARGS__), run_tell(run, SHALE_EVENT_NOTE, shale_error_message()))

static double score(const run *run, const epoch_record *epoch) {
  return run->job->settings.by_accuracy ? epoch->field[FIELD_VALID_ACCURACY] : -epoch->field[FIELD_VALID_LOSS];
}

bool run_improves(const run *run, const epoch_record *epoch) {
  if (!isfinite(epoch->field[FIELD_VALID_LOSS])) return false;
  return score(run, epoch) > (run->best_epoch ? score(run, &run->history[run->best_epoch - 1]) : -INFINITY);
}

shale_status run_reserve(run *run, int64_t epochs) {
  if (run->history && epochs <= run->capacity) return SHALE_OK;
  epoch_record *larger = pool_resize(&run->pool, run->history, 2 * epochs + 64, sizeof *larger);
  if (larger) run->history = larger, run->capacity = 2 * epochs + 64;
  return comm_agree(run->comm, larger ? SHALE_OK : SHALE_ERROR_MEMORY);
}

void run_remember(run *run, const epoch_record *epoch, bool evaluated) {
  run->job->latest = *epoch;
  run->history[run->epochs++] = run->job->latest;
  if (run_improves(run, epoch)) {
    run->best_epoch = run->epochs;
    run->evaluations_since_best = 0;
  } else if (evaluated) {
    run->evaluations_since_best++;
  }
}

static bool lost_patience(const run *run) {
  return run->job->settings.patience && run->evaluations_since_best >= run->job->settings.patience;
}

static bool is_done(const run *run) { return run->epochs >= run->job->settings.epochs || lost_patience(run); }

static bool checkpoint_is_due(const run *run) {
  return timer_now() - run->saved_at >= run->job->settings.checkpoint_seconds;
}

static int observe_step(void *user, int64_t done, int64_t total) {
  run *run = user;
  /* A step on a graph counts all its nodes, of which the job counts only those for training. */
  run->job->samples_done = MIN(done, run->job->data.samples[PART_TRAIN]);
  run_tell(run, SHALE_EVENT_STEP, "");
  return run->stop_wanted || checkpoint_is_due(run);
}

static shale_status copy_best(run *run, bool back) {
  shale_model *model = run->job->model;
  for (const weight *w = model_facts_of(model).weights; w; w = w->next)
    TRY(back ? matrix_move(&run->best[w->index], &w->value, 0) : matrix_move(&w->value, &run->best[w->index], 0));
  if (back) model_note_new_weights(model);
  return SHALE_OK;
}

static shale_status validate(run *run, epoch_record *epoch) {
  if (run->job->data.samples[PART_VALID] == 0) return SHALE_OK;
  TRY(job_score(run->job, PART_VALID));
  const scores found = trainer_scores(run->job->trainer);
  epoch->field[FIELD_VALID_LOSS] = found.loss;
  epoch->field[FIELD_VALID_ACCURACY] = found.accuracy;
  epoch->field[FIELD_VALID_RMSE] = found.rmse;
  epoch->field[FIELD_VALID_R2] = found.r2;
  return SHALE_OK;
}

static shale_status close_epoch(run *run) {
  shale_job *job = run->job;
  const progress *progress = trainer_progress(job->trainer);
  epoch_record epoch;
  for (int i = 0; i < FIELDS; i++) epoch.field[i] = NAN;
  epoch.field[FIELD_EPOCH] = (double)progress->epochs;
  epoch.field[FIELD_TRAIN_LOSS] = progress->train_loss;
  epoch.field[FIELD_LEARNING_RATE] =
      trainer_rate(job->trainer, run->epochs, progress->steps - 1); /* of its last step */
  epoch.field[FIELD_SECONDS] = run->epoch_seconds;
  epoch.field[FIELD_SAMPLES_PER_SECOND] = (double)job->data.samples[PART_TRAIN] / run->epoch_seconds;
  run->epoch_seconds = 0;
  job->samples_done = 0;
  const bool evaluates = job->data.samples[PART_VALID] > 0 && progress->epochs % job->settings.evaluate_every == 0;
  if (evaluates) {
    TRY(validate(run, &epoch));
    TRY(shale_trainer_report_loss(job->trainer, epoch.field[FIELD_VALID_LOSS]));
  }
  TRY(run_reserve(run, run->epochs + 1));
  run_remember(run, &epoch, evaluates);
  if (run->best && run->best_epoch == run->epochs) TRY(copy_best(run, false));
  TRY(run_write_metrics(run, run->epochs - 1));
  run_tell(run, SHALE_EVENT_EPOCH, "");
  return SHALE_OK;
}

/* Trains to the end of an epoch, or until some rank wants a checkpoint. */
static shale_status advance(run *run) {
  shale_job *job = run->job;
  double start = timer_now();
  shale_status status = job_fit(job);
  if (status != SHALE_STOPPED) TRY(status);
  TRY(trainer_settle(job->trainer));
  double shared[] = {timer_now() - start, run->stop_wanted, checkpoint_is_due(run)};
  comm_allreduce(run->comm, OVER_ALL, shared, COUNT(shared), SHALE_F64, REDUCE_MAX);
  run->epoch_seconds += shared[0];
  bool stop = shared[1] != 0, save = stop || shared[2] != 0;
  if (trainer_progress(job->trainer)->epochs > run->epochs) {
    TRY(close_epoch(run));
    save |= job->settings.checkpoint_every && run->epochs % job->settings.checkpoint_every == 0;
  }
  if (save) TRY(run_save(run));
  if (!stop || is_done(run)) return SHALE_OK;
  return FAIL(SHALE_STOPPED, "stopped after step %" PRId64 ", with a checkpoint in %s", run->saved_step,
              run->folder->name);
}

/* Nothing here is in the checkpoint, so a run that is given more epochs goes on as if it had never ended. */
static shale_status conclude(run *run) {
  shale_job *job = run->job;
  run->kept = job->latest;
  run->kept_epoch = run->epochs;
  if (isnan(run->kept.field[FIELD_VALID_LOSS])) TRY(validate(run, &run->kept));
  if (lost_patience(run))
    NOTE(run, "stopping early: no better in the %" PRId64 " evaluations since epoch %" PRId64, job->settings.patience,
         run->best_epoch);
  if (run->best && run->best_epoch > 0 && !run_improves(run, &run->kept)) {
    TRY(copy_best(run, true));
    run->kept = run->history[run->best_epoch - 1];
    run->kept_epoch = run->best_epoch;
  }
  if (run->best) NOTE(run, "keeping the weights of epoch %" PRId64, run->kept_epoch);
  TRY(shale_model_save(job->model, run->folder->paths[FILE_MODEL]));

  const int64_t *samples = job->data.samples;
  const bool is_series = trainer_settings_of(job->trainer)->rollout > 0;
  run->shown = samples[PART_TEST] ? PART_TEST : samples[PART_VALID] ? PART_VALID : PART_TRAIN;
  if (run->shown == PART_TEST || is_series) TRY(job_score(job, run->shown));
  if (run->shown == PART_TEST) job->test = trainer_scores(job->trainer);
  if (is_series) {
    const int steps = trainer_scored_steps(job->trainer);
    NOTE(run, "%s: over %d step%s the rmse is %s, against %s for persistence", part_name(run->shown), steps,
         plural(steps), text_from_rounded(trainer_step_error(job->trainer, -1, -1, false), 4).text,
         text_from_rounded(trainer_step_error(job->trainer, -1, -1, true), 4).text);
  }
  return run_write_summary(run);
}

static shale_status allocate_best(run *run) {
  const model_facts model = model_facts_of(run->job->model);
  run->best = POOL_NEW(&run->pool, matrix, model.weight_count);
  for (const weight *w = model.weights; w && run->best; w = w->next)
    run->best[w->index] =
        matrix_allocate(&run->pool, model.context, model.device, w->value.local.dtype, w->value.layout);
  return comm_agree(run->comm, run->pool.status);
}

typedef struct {
  const char *weights;
  bool resume, force;
} request;

static shale_status read_request(pool *pool, const char *text, request *result) {
  options reader;
  TRY(options_open_text(&reader, pool, text));
  result->weights = options_text(&reader, "weights", NULL);
  result->resume = options_flag(&reader, "resume", false);
  result->force = options_flag(&reader, "force", false);
  TRY(options_close(&reader));
  return result->resume && result->force ? REFUSE("resume and force exclude each other; expected one at most")
                                         : SHALE_OK;
}

/* All that can be refused is, before an earlier run's files are touched. */
static shale_status prepare(run *run, const char *path, const char *options) {
  shale_job *job = run->job;
  request asked = {0};
  TRY(comm_agree(run->comm, read_request(&run->pool, options, &asked)));
  TRY(job_open(job, job->context));
  TRY(folder_open(&run->pool, run->comm, path, &run->folder));
  const folder *folder = run->folder;
  for (int i = 0; i < RUN_FILES; i++)
    if (folder->present[i] && !asked.resume && !asked.force)
      return REFUSE("%s: holds an earlier run; --resume goes on with it, and --force replaces it", path);
  if (folder->unguarded)
    run_tell(run, SHALE_EVENT_WARNING, "the output folder cannot be locked: give it to no other job");
  bool resumes = asked.resume && (folder->present[FILE_CHECKPOINT] || folder->present[FILE_PREVIOUS]);
  booking finding = booking_begin(run->comm);
  if (resumes) TRY(run_find_checkpoint(run));
  booking_end(run->comm, &finding, PHASE_CHECKPOINT);
  TRY(job_load_data(job, resumes ? NULL : asked.weights, resumes ? &run->checkpoint : NULL));
  if (job->settings.keep_best) TRY(allocate_best(run));
  TRY(run_reserve(run, 0));
  run->finished = asked.resume && !resumes && folder->present[FILE_SUMMARY] && folder->present[FILE_MODEL];
  if (run->finished) return SHALE_OK;
  if (!resumes) return folder_remove(run->folder, 0, RUN_FILES - 1);
  booking loading = booking_begin(run->comm);
  TRY(run_resume(run));
  booking_end(run->comm, &loading, PHASE_CHECKPOINT);
  return SHALE_OK;
}

static shale_status train(run *run) {
  shale_job *job = run->job;
  const bool *present = run->folder->present;
  run->first_step = trainer_progress(job->trainer)->steps;
  if (run->finished) {
    NOTE(run, "the run in %s is finished, and has no checkpoint to go on from; --force starts it again",
         run->folder->name);
    return SHALE_OK;
  }
  if (run->saved_step >= 0 && is_done(run) && present[FILE_SUMMARY] && present[FILE_MODEL]) {
    NOTE(run, "the run in %s is finished already", run->folder->name);
    return SHALE_OK;
  }
  TRY(folder_remove(run->folder, FILE_SUMMARY, FILE_SUMMARY));
  TRY(run_write_metrics(run, 0));
  run_tell(run, SHALE_EVENT_START, "");
  if (run->saved_step >= 0) NOTE(run, "resuming after step %" PRId64, run->saved_step);
  run->saved_at = timer_now();
  shale_trainer_set_observer(job->trainer, observe_step, run);
  while (!is_done(run)) TRY(advance(run));
  TRY(run_save(run));
  return conclude(run);
}

static void pass_on_warning(void *run, const char *text) { run_tell(run, SHALE_EVENT_WARNING, text); }

/* If the step that directly follows a checkpoint is refused, its weights are at fault, and no rate can mend those. */
static void advise_after_refusal(const run *run) {
  if (run->saved_step < 0) return;
  error_set("%s; the checkpoint of step %" PRId64 " is kept, %s", shale_error_message(), run->saved_step,
            run->saved_step == trainer_progress(run->job->trainer)->steps
                ? "but it fails in the same way at any lower rate: start again with --force"
                : "and if it fails at a lower rate too, start again with --force");
}

shale_status shale_job_train(shale_job *job, const char *folder, const char *options) {
  ENTER(job);
  comm *comm = &job->context->comm;
  TRY(comm_check(comm, "shale_job_train(%s, %s)", or_empty(folder), or_empty(options)));
  run run = {.job = job,
             .comm = comm,
             .launch = booking_begin(comm),
             .saved_step = -1,
             .messages = comm->messages,
             .bytes = comm->bytes};
  const warnings callers = comm->warnings;
  const bool observed = job->observer != NULL;
  if (observed) comm->warnings = (warnings){.handler = pass_on_warning, .user = &run};
  shale_status status = prepare(&run, folder, options);
  if (status == SHALE_OK) status = train(&run);
  if (status == SHALE_ERROR_NUMERIC) advise_after_refusal(&run);
  if (observed) comm->warnings = callers;
  if (job->trainer) shale_trainer_set_observer(job->trainer, NULL, NULL);
  pool_release(&run.scratch);
  pool_release(&run.pool);
  return status;
}

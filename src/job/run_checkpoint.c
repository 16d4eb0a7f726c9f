/* A job's checkpoints: the trainer's, with the history, the best weights and the data's fingerprint. */
#include "job/run.h"
#include "train/checkpoint.h"

#include <inttypes.h>
#include <math.h>

/* The history is in the checkpoint, so that metrics.jsonl can always be made to agree with it. */
static void add_history(store *list, const run *run, epoch_record *history, int64_t epochs) {
  shale_context *context = run->job->context;
  matrix values =
      matrix_describe(context, &context->cpu, SHALE_F64, (distribution){rule_whole(FIELDS), rule_whole(epochs)});
  values.local.address = (uintptr_t)history;
  store_add(list, "run/history", (shape){.dimensions = 2, .extents = {epochs, FIELDS}}, values, true);
}

static void add_best(store *list, const run *run) {
  for (const weight *w = model_facts_of(run->job->model).weights; w && run->best && run->best_epoch > 0; w = w->next)
    store_add(list, pool_format(list->pool, "best/%s", w->name), w->shape, run->best[w->index], false);
}

shale_status run_save(run *run) {
  shale_job *job = run->job;
  pool *pool = &run->scratch;
  if (run->saved_step == trainer_progress(job->trainer)->steps && run->saved_epochs == run->epochs) return SHALE_OK;
  booking saving = booking_begin(run->comm);
  store file;
  pool_rewind(pool);
  TRY(checkpoint_begin(pool, job->trainer, &file));
  json_t *state = json_put(pool, file.record, "run", json_object());
  json_put(pool, state, "fingerprint", json_incref(job->data.fingerprint));
  json_put(pool, state, "epoch_seconds", json_real(run->epoch_seconds));
  json_put(pool, state, "best_epoch", json_integer(run->best ? run->best_epoch : 0));
  json_put(pool, state, "leading_epoch", json_integer(run->best_epoch));
  json_put(pool, state, "evaluations_since_best", json_integer(run->evaluations_since_best));
  add_history(&file, run, run->history, run->epochs);
  add_best(&file, run);
  TRY(store_write(&file, job->context, run->folder->paths[FILE_CHECKPOINT], true, run->folder->paths[FILE_PREVIOUS]));
  booking_end(run->comm, &saving, PHASE_CHECKPOINT);
  run->saved_step = trainer_progress(job->trainer)->steps;
  run->saved_epochs = run->epochs;
  run->saved_at = timer_now();
  return SHALE_OK;
}

static shale_status restore_history(run *run, const archive *file, const json_t *state) {
  int64_t epochs = trainer_progress(run->job->trainer)->epochs;
  store history = {.pool = &run->scratch}, best = history;
  TRY(store_check_tensor(file, "run/history", (shape){.dimensions = 2, .extents = {epochs, FIELDS}}));
  TRY(run_reserve(run, epochs));
  add_history(&history, run, run->history, epochs);
  TRY(store_read_items(&history, file));
  for (int64_t i = 0; i < epochs; i++)
    run_remember(run, &run->history[i], !isnan(run->history[i].field[FIELD_VALID_LOSS]));
  /* The history cannot tell an evaluation that gave NaN from none. */
  const int64_t count = json_integer_value(json_object_get(state, "evaluations_since_best"));
  if (run->best_epoch == json_integer_value(json_object_get(state, "leading_epoch")))
    run->evaluations_since_best = MAX(run->evaluations_since_best, count);
  run->epoch_seconds = json_number_value(json_object_get(state, "epoch_seconds"));
  if (run->best && run->best_epoch != json_integer_value(json_object_get(state, "best_epoch")))
    return REFUSE("%s: the checkpoint lacks the weights of the best epoch, %" PRId64
                  "; expected the `evaluate` keys that it was made with",
                  file->name, run->best_epoch);
  add_best(&best, run);
  return store_read_items(&best, file);
}

static shale_status restore(run *run) {
  shale_job *job = run->job;
  shale_trainer *trainer = job->trainer;
  pool *pool = &run->scratch;
  const archive *file = run->checkpoint.file;
  const json_t *state = json_object_get(run->checkpoint.record, "run");
  const double rate = trainer_progress(trainer)->learning_rate;
  TRY(comm_agree(run->comm, checkpoint_compare(pool, file, "other data", json_object_get(state, "fingerprint"),
                                               job->data.fingerprint)));
  TRY(checkpoint_restore(&(store){.pool = pool}, trainer, file, run->checkpoint.record));
  TRY(shale_trainer_set_learning_rate(trainer, rate)); /* the job's, which may have been lowered after a NaN */
  int64_t begun = trainer_progress(trainer)->epochs + (trainer_progress(trainer)->batches > 0);
  if (begun > job->settings.epochs)
    return REFUSE("%s: the checkpoint has reached epoch %" PRId64 ", but the job has only %" PRId64 " epochs",
                  file->name, begun, job->settings.epochs);
  TRY(restore_history(run, file, state));
  run->saved_step = trainer_progress(trainer)->steps;
  run->saved_epochs = run->epochs;
  return SHALE_OK;
}

static shale_status open_sound_one(run *run) {
  const folder *folder = run->folder;
  shale_context *context = run->job->context;
  archive **file = &run->checkpoint.file;
  run->damage = "";
  if (folder->present[FILE_CHECKPOINT]) {
    /* One that a rank cannot open may be sound. */
    TRY(comm_agree(run->comm, input_open(&run->scratch, folder->paths[FILE_CHECKPOINT], &(input *){NULL})));
    shale_status status = archive_open(&run->scratch, context, folder->paths[FILE_CHECKPOINT], true, file);
    if (status != SHALE_ERROR_INPUT) {
      run->damage = NULL;
      return status;
    }
    if (!folder->present[FILE_PREVIOUS]) return REFUSE("%s; there is no earlier checkpoint", shale_error_message());
    run->damage = pool_format(&run->scratch, "%s; using the checkpoint before it", shale_error_message());
    TRY(comm_agree(run->comm, run->scratch.status));
  }
  shale_status status = archive_open(&run->scratch, context, folder->paths[FILE_PREVIOUS], true, file);
  return status == SHALE_ERROR_INPUT ? REFUSE("%s; no sound checkpoint is left", shale_error_message()) : status;
}

shale_status run_find_checkpoint(run *run) {
  stored_model *found = &run->checkpoint;
  TRY(open_sound_one(run));
  TRY(store_read_record(&run->scratch, found->file, &found->record));
  TRY(checkpoint_check(&run->scratch, run->job->trainer, found->file, found->record));
  if (json_object_get(found->record, "run")) return SHALE_OK;
  return REFUSE("%s: is a trainer's checkpoint; expected a job's", found->file->name);
}

shale_status run_resume(run *run) {
  folder *folder = run->folder;
  TRY(restore(run));
  if (!run->damage) return SHALE_OK;
  /* The sound one becomes the latest, so that the next save does not put the damaged one in its place. */
  TRY(folder_remove(folder, FILE_SUMMARY, FILE_SUMMARY));
  folder->present[FILE_SUMMARY] = false;
  if (*run->damage) {
    WARN(run->comm, "%s", run->damage);
    TRY(folder_rename(folder, FILE_CHECKPOINT, FILE_DAMAGED));
  }
  return folder_rename(folder, FILE_PREVIOUS, FILE_CHECKPOINT);
}

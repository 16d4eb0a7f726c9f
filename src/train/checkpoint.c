/* Saves and restores a trainer, in a form that does not depend on the ranks or the layout. */
#include "train/checkpoint.h"

#include "base/difference.h"

#include <inttypes.h>

/* The batch and the shuffle matter only to a place within an epoch. */
static json_t *describe_training(pool *pool, const shale_trainer *trainer, bool within_epoch) {
  json_t *description = json_own(pool, json_object());
  json_t *optimizer = json_put(pool, description, "optimizer", json_object());
  json_put(pool, optimizer, "type", json_string(trainer->optimizer.name));
  json_t *state = json_put(pool, optimizer, "state", json_array());
  for (int i = 0; i < trainer->optimizer.moment_count; i++)
    json_put(pool, state, NULL, json_string(trainer->optimizer.moment_names[i]));
  json_t *losses = json_put(pool, description, "loss", json_array());
  for (const loss *l = trainer->losses; l < trainer->losses + trainer->model->output_count; l++) {
    json_t *entry = json_put(pool, losses, NULL, json_object());
    json_put(pool, entry, "type", json_string(l->name ? l->name : "none"));
    if (l->delta > 0) json_put(pool, entry, "delta", json_real(l->delta));
  }
  if (within_epoch) {
    json_put(pool, description, "batch", json_integer(trainer->batch));
    json_put(pool, description, "shuffle", json_boolean(trainer->shuffle));
  }
  return description;
}

/* Moves the progress to a JSON object or, with no pool, from it. */
static void exchange_progress(pool *pool, json_t *object, progress *p) {
  static const char *const count_keys[] = {"steps", "epochs", "batches", "samples"};
  static const char *const real_keys[] = {"loss_sum", "weight_sum", "train_loss", "step_loss", "learning_rate"};
  int64_t *counts[] = {&p->steps, &p->epochs, &p->batches, &p->samples};
  double *reals[] = {&p->loss_sum, &p->weight_sum, &p->train_loss, &p->step_loss, &p->learning_rate};
  for (int i = 0; i < COUNT(counts); i++) {
    if (pool)
      json_put(pool, object, count_keys[i], json_integer(*counts[i]));
    else
      *counts[i] = MAX(json_integer_value(json_object_get(object, count_keys[i])), 0);
  }
  for (int i = 0; i < COUNT(reals); i++) {
    if (pool)
      json_put(pool, object, real_keys[i], json_from_real(*reals[i]));
    else
      *reals[i] = json_to_real(json_object_get(object, real_keys[i]));
  }
}

/* The moments as tensors to write or read, after those that `list` has. */
static void add_moments(store *list, const optimizer *optimizer) {
  for (const parameter *p = optimizer->parameters; p < optimizer->parameters + optimizer->parameter_count; p++)
    for (int i = 0; p->weight && i < optimizer->moment_count; i++)
      store_add(list, pool_format(list->pool, "%s/%s", optimizer->moment_names[i], p->weight->name), p->weight->shape,
                p->moments[i], false);
}

shale_status checkpoint_begin(pool *pool, shale_trainer *trainer, store *file) {
  TRY(trainer_settle(trainer));
  const weight *spoilt = NULL;
  TRY(store_find_spoilt_weight(trainer->model, true, &spoilt));
  if (spoilt)
    return FAIL(SHALE_ERROR_NUMERIC, "the weight '%s' is not finite after step %" PRId64, spoilt->name,
                trainer->progress.steps);
  *file = store_begin(pool, trainer->model, "checkpoint");
  json_put(pool, file->record, "training",
           json_incref(describe_training(pool, trainer, trainer->progress.batches > 0)));
  exchange_progress(pool, json_put(pool, file->record, "progress", json_object()), &trainer->progress);
  add_moments(file, &trainer->optimizer);
  return SHALE_OK;
}

shale_status checkpoint_compare(pool *pool, const archive *file, const char *subject, json_t *stored, json_t *present) {
  TRY(pool->status);
  const char *difference = json_difference(pool, stored, present);
  return difference ? REFUSE("%s: the checkpoint is of %s: %s", file->name, subject, difference) : pool->status;
}

static shale_status check_record(pool *pool, const shale_trainer *trainer, const archive *file, const json_t *record) {
  json_t *training = json_object_get(record, "training");
  if (!training) return REFUSE("%s: is a model; expected a checkpoint", file->name);
  TRY(checkpoint_compare(pool, file, "another model", json_object_get(record, "model"),
                         store_describe_model(pool, trainer->model)));
  return checkpoint_compare(pool, file, "other training", training,
                            describe_training(pool, trainer, json_object_get(training, "batch") != NULL));
}

shale_status checkpoint_check(pool *pool, const shale_trainer *trainer, const archive *file, const json_t *record) {
  return comm_agree(&file->context->comm, check_record(pool, trainer, file, record));
}

shale_status checkpoint_restore(store *list, shale_trainer *trainer, const archive *file, json_t *record) {
  add_moments(list, &trainer->optimizer);
  TRY(store_restore(list, trainer->model, file, record));
  exchange_progress(NULL, json_object_get(record, "progress"), &trainer->progress);
  trainer->open = NULL;
  trainer->passes = 0;
  trainer_resume(trainer);
  return SHALE_OK;
}

shale_status shale_trainer_save(shale_trainer *trainer, const char *path) {
  ENTER(trainer);
  shale_context *context = trainer->model->context;
  TRY(comm_check(&context->comm, "shale_trainer_save(%s)", or_empty(path)));
  if (!path) return REFUSE("the path of the checkpoint is missing");
  pool pool = {0};
  store file;
  shale_status status = checkpoint_begin(&pool, trainer, &file);
  if (status == SHALE_OK) status = store_write(&file, context, path, true, NULL);
  pool_release(&pool);
  return status;
}

static shale_status load(pool *pool, shale_trainer *trainer, const char *path) {
  archive *file = NULL;
  json_t *record = NULL;
  TRY(archive_open(pool, trainer->model->context, path, true, &file));
  TRY(store_read_record(pool, file, &record));
  TRY(checkpoint_check(pool, trainer, file, record));
  const option *notes = NULL;
  TRY(store_read_notes(trainer->model, record, &notes));
  TRY(checkpoint_restore(&(store){.pool = pool, .cautious = true}, trainer, file, record));
  if (notes) trainer->model->metadata = notes;
  return SHALE_OK;
}

shale_status shale_trainer_load(shale_trainer *trainer, const char *path) {
  ENTER(trainer);
  TRY(comm_check(&trainer->model->context->comm, "shale_trainer_load(%s)", or_empty(path)));
  if (!path) return REFUSE("the path of the checkpoint is missing");
  pool pool = {0};
  shale_status status = load(&pool, trainer, path);
  pool_release(&pool);
  return status;
}

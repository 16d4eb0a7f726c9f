/* Saves and restores a trainer, in a form that does not depend on the ranks or the layout. */
#include "train/checkpoint.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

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
  static const char *const count_keys[] = {"steps", "epochs", "batches"};
  static const char *const real_keys[] = {"loss_sum", "weight_sum", "train_loss", "step_loss", "learning_rate"};
  int64_t *counts[] = {&p->steps, &p->epochs, &p->batches};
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

static shale_status check_finite(const shale_trainer *trainer) {
  for (const weight *w = trainer->model->weights; w; w = w->next) {
    double largest = 0;
    if (dtype_is_real(w->value.local.dtype)) TRY(shale_matrix_reduce(&w->value, SHALE_NORM_MAX, &largest));
    if (!isfinite(largest))
      return FAIL(SHALE_ERROR_NUMERIC, "the weight '%s' is not finite after step %" PRId64, w->name,
                  trainer->progress.steps);
  }
  return SHALE_OK;
}

shale_status checkpoint_begin(pool *pool, shale_trainer *trainer, store *file) {
  TRY(trainer_settle(trainer));
  TRY(check_finite(trainer));
  *file = store_begin(pool, trainer->model, "checkpoint");
  json_put(pool, file->record, "training",
           json_incref(describe_training(pool, trainer, trainer->progress.batches > 0)));
  exchange_progress(pool, json_put(pool, file->record, "progress", json_object()), &trainer->progress);
  add_moments(file, &trainer->optimizer);
  return SHALE_OK;
}

typedef struct {
  char place[256]; /* as --set would name it */
  const json_t *stored, *present;
} difference;

static bool differs(json_t *stored, json_t *present, difference *found);

static bool differs_at(const char *key, json_t *stored, json_t *present, difference *found) {
  size_t length = strlen(found->place);
  snprintf(found->place + length, sizeof found->place - length, "%s%s", length ? "." : "", key);
  if (differs(stored, present, found)) return true;
  found->place[length] = '\0';
  return false;
}

static bool differs(json_t *stored, json_t *present, difference *found) {
  if (json_is_object(stored) && json_is_object(present)) {
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach(stored, key, value) {
      if (differs_at(key, value, json_object_get(present, key), found)) return true;
    }
    json_object_foreach(present, key, value) {
      if (!json_object_get(stored, key)) return differs_at(key, NULL, value, found);
    }
    return false;
  }
  if (json_is_object(json_array_get(stored, 0)) && json_is_array(present)) {
    for (size_t i = 0; i < MAX(json_array_size(stored), json_array_size(present)); i++)
      if (differs_at(text_from_real((double)i).text, json_array_get(stored, i), json_array_get(present, i), found))
        return true;
    return false;
  }
  found->stored = stored;
  found->present = present;
  return !json_equal(stored, present) && !(json_to_real(stored) == json_to_real(present));
}

static const char *quote(pool *pool, const json_t *value) {
  const char *text = json_is_string(value) ? json_string_value(value)
                     : value               ? json_format(pool, value, JSON_REAL_PRECISION(15))
                                           : NULL;
  return text ? text : "absent";
}

shale_status checkpoint_compare(pool *pool, const archive *file, const char *subject, json_t *stored, json_t *present) {
  difference found = {0};
  TRY(pool->status);
  if (!differs(stored, present, &found)) return SHALE_OK;
  return REFUSE("%s: the checkpoint is of %s: %s is %s there, but %s here", file->name, subject, found.place,
                quote(pool, found.stored), quote(pool, found.present));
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

shale_status checkpoint_restore(pool *pool, shale_trainer *trainer, const archive *file, json_t *record) {
  store moments = {.pool = pool};
  add_moments(&moments, &trainer->optimizer);
  TRY(store_read_items(&moments, file));
  TRY(store_restore(pool, trainer->model, file, record));
  exchange_progress(NULL, json_object_get(record, "progress"), &trainer->progress);
  trainer_resume(trainer);
  return SHALE_OK;
}

shale_status shale_trainer_save(shale_trainer *trainer, const char *path) {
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
  return checkpoint_restore(pool, trainer, file, record);
}

shale_status shale_trainer_load(shale_trainer *trainer, const char *path) {
  TRY(comm_check(&trainer->model->context->comm, "shale_trainer_load(%s)", or_empty(path)));
  if (!path) return REFUSE("the path of the checkpoint is missing");
  pool pool = {0};
  shale_status status = load(&pool, trainer, path);
  pool_release(&pool);
  return status;
}

/* Saves and restores a trainer, in a form that does not depend on the ranks or the layout. */
#include "train/checkpoint.h"

#include "base/difference.h"
#include "train/members.h"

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
  for (const loss *l = trainer->settings.losses; l < trainer->settings.losses + trainer->model->output_count; l++) {
    json_t *entry = json_put(pool, losses, NULL, json_object());
    json_put(pool, entry, "type", json_string(l->name ? l->name : "none"));
    if (l->delta > 0) json_put(pool, entry, "delta", json_real(l->delta));
    if (l->epsilon > 0) json_put(pool, entry, "eps", json_real(l->epsilon));
    if (l->smoothing > 0) json_put(pool, entry, "label_smoothing", json_real(l->smoothing));
    json_t *weights = l->class_weights ? json_put(pool, entry, "class_weights", json_array()) : NULL;
    for (int64_t i = 0; weights && i < l->classes; i++) json_put(pool, weights, NULL, json_real(l->class_weights[i]));
  }
  if (within_epoch) {
    json_put(pool, description, "batch", json_integer(trainer->settings.batch));
    json_put(pool, description, "shuffle", json_boolean(trainer->settings.shuffle));
  }
  return description;
}

/* The members of `progress` under their keys. What a file lacks is 0 or NaN. */
#define COUNT_FIELD(key, member)                                                                                       \
  { key, offsetof(progress, member), true }
#define REAL_FIELD(key, member)                                                                                        \
  { key, offsetof(progress, member), false }
static const struct {
  const char *key;
  size_t offset;
  bool is_count;
} fields[] = {COUNT_FIELD("steps", steps),
              COUNT_FIELD("epochs", epochs),
              COUNT_FIELD("batches", batches),
              COUNT_FIELD("samples", samples),
              REAL_FIELD("loss_sum", loss_sum),
              REAL_FIELD("weight_sum", weight_sum),
              REAL_FIELD("train_loss", train_loss),
              REAL_FIELD("step_loss", step_loss),
              REAL_FIELD("learning_rate", learning_rate),
              REAL_FIELD("plateau_best", plateau.best),
              COUNT_FIELD("plateau_stalls", plateau.stalls),
              COUNT_FIELD("plateau_cuts", plateau.cuts)};

static void write_progress(pool *pool, json_t *object, const progress *p) {
  for (int i = 0; i < COUNT(fields); i++) {
    const void *member = (const char *)p + fields[i].offset;
    json_put(pool, object, fields[i].key,
             fields[i].is_count ? json_integer(*(const int64_t *)member) : json_from_real(*(const double *)member));
  }
}

static void read_progress(const json_t *object, progress *p) {
  for (int i = 0; i < COUNT(fields); i++) {
    const json_t *stored = json_object_get(object, fields[i].key);
    void *member = (char *)p + fields[i].offset;
    if (fields[i].is_count)
      *(int64_t *)member = MAX(json_integer_value(stored), 0);
    else
      *(double *)member = json_to_real(stored);
  }
  if (isnan(p->plateau.best)) p->plateau.best = INFINITY;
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
  write_progress(pool, json_put(pool, file->record, "progress", json_object()), &trainer->progress);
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
  read_progress(json_object_get(record, "progress"), &trainer->progress);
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

/* Scores a stored model on one part of a job's data. */
#include "io/buffer.h"
#include "job/job.h"
#include "model/store.h"

#include <limits.h>
#include <stdlib.h>

typedef struct {
  shale_job *job;
  stored_model stored;  /* its record is NULL for a state_dict that Shale did not write */
  const char *imported; /* the path of an ONNX file that is the model instead, or NULL */
  int wanted;           /* the part that was asked for, or -1 */
  part named, loaded;   /* the part as the job has it, and as it is loaded */
} evaluation;

/* The stored model's word replaces the job's, which may have been overridden in training. */
static shale_status take_stored_keys(pool *pool, option *root, const json_t *record) {
  static const struct {
    const char *of_job, *stored;
  } keys[] = {{"dtype", "dtype"}, {"seed", "seed"}, {"model", "layers"}, {"outputs", "outputs"}};
  const json_t *description = json_object_get(record, "model");
  for (int i = 0; i < COUNT(keys); i++) {
    json_t *value = json_object_get(description, keys[i].stored);
    if (value) option_replace(root, keys[i].of_job, json_to_option(pool, value));
  }
  json_t *shapes = json_own(pool, json_object()), *input = NULL;
  size_t index = 0;
  json_array_foreach(json_object_get(description, "inputs"), index, input) {
    json_t *shape = json_object_get(input, "shape");
    json_t *field = json_object_get(input, "field");
    json_put(pool, shapes, or_empty(json_string_value(json_object_get(input, "name"))),
             field                    ? json_pack("{sOsO*}", "field", field, "shape", shape)
             : json_array_size(shape) ? json_incref(shape)
                                      : json_integer(1));
  }
  TRY(pool->status);
  option_replace(root, "inputs", json_to_option(pool, shapes));
  option *data = option_find(root, "data");
  for (role role = 0; data && data->kind == OPTION_MAP && role < ROLES; role++)
    option_replace(data, data_scaling_key(role), NULL);
  return pool->status;
}

/* Files that are only for scoring need no training part beside them: the part takes that one's place. */
static void stand_in_for_training(evaluation *e, option *data) {
  if (!data || option_find(data, "train")) return;
  const part only = e->wanted >= 0 ? (part)e->wanted : option_find(data, "test") ? PART_TEST : PART_VALID;
  option *files = option_find(data, part_name(only));
  if (!files || option_find(files, "fraction")) return;
  option_replace(data, "valid", NULL);
  option_replace(data, "test", NULL);
  option_replace(data, "train", files);
  e->named = only;
  e->loaded = PART_TRAIN;
}

/* Its path is not relative to the job file. Keys about the job's own layers go with those. */
static shale_status take_imported_model(evaluation *e, option *root) {
  char whole[PATH_MAX];
  if (!realpath(".", whole)) return REFUSE("%s: the working folder is gone", e->imported);
  pool *pool = &e->job->pool;
  const bool relative = *e->job->folder && *e->imported != '/';
  const option path = {.kind = OPTION_SCALAR,
                       .text = pool_format(pool, "%s%s%s", relative ? whole : "", relative ? "/" : "", e->imported)};
  if (!job_imports_model(e->job)) {
    option_replace(root, "inputs", NULL);
    option_replace(root, "outputs", NULL);
  }
  option_replace(root, "model", pool_copy(pool, &path, 1, sizeof path));
  if (!data_needs_samples(option_find(root, "data"), false)) stand_in_for_training(e, option_find(root, "data"));
  return pool->status;
}

/* What only training reads would be refused or remarked on, to no purpose. */
static shale_status suit_keys(evaluation *e, option *root) {
  static const char *const of_training[] = {"optimizer", "schedule",    "evaluate", "checkpoint",   "epochs",
                                            "batch",     "micro_batch", "shuffle",  "reproducible", "frozen"};
  for (int i = 0; i < COUNT(of_training); i++) option_replace(root, of_training[i], NULL);
  if (e->imported) return take_imported_model(e, root);
  if (!e->stored.record) return SHALE_OK;
  stand_in_for_training(e, option_find(root, "data"));
  return take_stored_keys(&e->job->pool, root, e->stored.record);
}

/* By default, the last that the job has. */
static shale_status choose_part(evaluation *e) {
  const int64_t *samples = e->job->data.samples;
  if (e->loaded != PARTS) return SHALE_OK;
  const part usual = samples[PART_TEST] ? PART_TEST : samples[PART_VALID] ? PART_VALID : PART_TRAIN;
  e->named = e->loaded = e->wanted >= 0 ? (part)e->wanted : usual;
  if (samples[e->loaded] > 0) return SHALE_OK;
  return REFUSE("%s: has no %s data; its last part is %s", e->job->path, part_name(e->named), part_name(usual));
}

/* A state_dict has no normalisation, which may then need the training part. */
static shale_status load(const evaluation *e, pool *pool, const char *path) {
  shale_job *job = e->job;
  data *data = &job->data;
  const stored_model *stored = &e->stored;
  for (part part = 0; part < PARTS; part++) data->unwanted[part] = part != e->loaded;
  if (data_needs_samples(data->node, false)) data->unwanted[PART_TRAIN] = false;
  if (stored->record) {
    TRY(store_restore_model(pool, job->model, stored->file, stored->record));
    TRY(data_adopt_notes(data, path));
  } else {
    TRY(job_take_weights(job, e->imported ? NULL : path));
  }
  if (data->can_stream) TRY(job_measure(job, &(job_memory){0}));
  TRY(trainer_allocate(job->trainer, false));
  return data->kind->load(data);
}

static shale_status score(evaluation *e, pool *pool, const char *path, const char *text) {
  shale_job *job = e->job;
  comm *comm = &job->context->comm;
  options reader;
  TRY(comm_agree(comm, options_open_text(&reader, pool, text)));
  e->wanted = options_choice(&reader, "part", -1, "train|valid|test");
  TRY(options_close(&reader));
  if (job_is_named(path)) return REFUSE("%s: is a job file; expected the model first, and then the job", path);
  e->imported = onnx_is_named(path) ? path : NULL;
  if (!e->imported) TRY(store_open_state_dict(pool, job->context, path, &e->stored.file));
  if (!e->imported) TRY(store_read_any_record(pool, e->stored.file, &e->stored.record));

  job->pool.status = SHALE_OK; /* an earlier call's failure has been reported */
  option *root = option_copy(&job->pool, job->root);
  TRY(comm_agree(comm, root ? suit_keys(e, root) : SHALE_ERROR_MEMORY));
  job->root = root;
  job->only_scores = true;
  const shale_status opened = job_open(job, job->context);
  job->only_scores = false;
  TRY(opened);
  TRY(choose_part(e));
  TRY(load(e, pool, path));
  return job_score(job, e->loaded);
}

shale_status shale_job_evaluate(shale_job *job, const char *model, const char *options, char **text) {
  ENTER_MAKING(text, job->context, job);
  comm *comm = &job->context->comm;
  TRY(comm_check(comm, "shale_job_evaluate(%s, %s)", or_empty(model), or_empty(options)));
  if (!model) return REFUSE("the path of the model is missing");
  job_close(job);
  pool pool = {0};
  option *own_keys = job->root;
  evaluation e = {.job = job, .loaded = PARTS};
  shale_status status = score(&e, &pool, model, options);
  job->root = own_keys;
  if (status == SHALE_OK) {
    buffer table = {.pool = &pool};
    job_print_scores(&table, job, part_name(e.named), job->data.samples[e.loaded]);
    status = job_hand_over(job, &table, text);
  }
  pool_release(&pool);
  job->evaluated = status == SHALE_OK;
  return status;
}

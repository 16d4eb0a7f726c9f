/* Reads a job file, and takes it through its stages to a trainer with data. */
#include "job/job.h"

#include "io/file.h"
#include "model/store.h"

#include <math.h>
#include <string.h>
#include <strings.h>

enum { JOB_FILE_LIMIT = 16 << 20 };

const char *const field_names[FIELDS] = {"epoch",    "train_loss",    "valid_loss", "valid_accuracy",    "valid_rmse",
                                         "valid_r2", "learning_rate", "seconds",    "samples_per_second"};

booking booking_begin(const comm *comm) {
  booking result = {.start = timer_now()};
  memcpy(result.before, comm->seconds, sizeof result.before);
  return result;
}

void booking_end(comm *comm, const booking *booking, phase phase) {
  memcpy(comm->seconds, booking->before, sizeof booking->before);
  comm->seconds[phase] += timer_now() - booking->start;
}

bool job_is_named(const char *path) {
  const char *suffix = strrchr(path, '.');
  return suffix &&
         (strcasecmp(suffix, ".yaml") == 0 || strcasecmp(suffix, ".yml") == 0 || strcasecmp(suffix, ".json") == 0);
}

/* libyaml's words do not name what editors and web pages put in a file unseen. */
static shale_status explain_syntax(const char *text, shale_status status) {
  static const char *const causes[][2] = {{"\n\t", "the file is indented with tabs, and YAML needs spaces"},
                                          {"\xC2\xA0", "the file has no-break spaces, and YAML needs plain ones"},
                                          {"```", "the file has a Markdown fence, ```"}};
  for (int i = 0; i < COUNT(causes) && status == SHALE_ERROR_INPUT; i++)
    if (strstr(shale_error_message(), "not valid YAML") && strstr(text, causes[i][0]))
      return REFUSE("%s; %s", shale_error_message(), causes[i][1]);
  return status;
}

static shale_status read_job(shale_job *job, const char *path) {
  comm *comm = &job->context->comm;
  const char *slash = strrchr(path, '/');
  job->path = pool_format(&job->pool, "%s", path);
  job->folder = pool_format(&job->pool, "%.*s", slash ? (int)(slash + 1 - path) : 0, path);
  TRY(comm_agree(comm, job->pool.status));
  if (onnx_is_named(path)) return comm_agree(comm, job_stand_for_model(job));
  const char *suffix = strrchr(path, '.');
  if (suffix && strcasecmp(suffix, ".safetensors") == 0)
    return REFUSE("%s: is a model; expected a job file here", path);
  char *text = NULL;
  int64_t bytes = 0;
  TRY(file_read(&job->pool, comm, path, JOB_FILE_LIMIT, &text, &bytes));
  /* libyaml knows UTF-16 by its byte order mark, and takes CRLF. */
  TRY(comm_agree(comm,
                 explain_syntax(text, options_parse_document(&job->pool, text, (size_t)bytes, path, &job->root))));
  if (job->root->kind == OPTION_MAP) return SHALE_OK;
  return OPTION_REFUSE(job->root, "not a job; expected keys such as data, model and loss");
}

static void forget_figures(shale_job *job) {
  for (int i = 0; i < FIELDS; i++) job->latest.field[i] = NAN;
  job->test = NO_SCORES;
  job->output_norm = NAN;
  job->samples_done = 0;
}

shale_status shale_job_load(shale_context *context, const char *path, const char *text, shale_job **result) {
  ENTER_MAKING(result, context, context);
  TRY(comm_check(&context->comm, "shale_job_load(%s)", or_empty(path)));
  if (!path) return REFUSE("the path of the job file is missing");
  shale_job *job = pool_create_owner(sizeof *job);
  option *map = NULL;
  shale_status status = comm_agree(&context->comm, job ? options_parse(&job->pool, text, &map) : SHALE_ERROR_MEMORY);
  if (status == SHALE_OK && map->first) status = REFUSE("unknown key '%s'; a job takes no options", map->first->key);
  if (status == SHALE_OK) {
    job->context = context;
    forget_figures(job);
    status = read_job(job, path);
  }
  if (status == SHALE_OK)
    *result = job;
  else
    shale_job_destroy(job);
  return status;
}

void job_close(shale_job *job) {
  shale_trainer_destroy(job->trainer);
  shale_model_destroy(job->model);
  pool_release(&job->stage);
  job->trainer = NULL;
  job->model = NULL;
  job->data = (data){0};
  job->loaded = job->evaluated = false;
  forget_figures(job);
}

void shale_job_destroy(shale_job *job) {
  if (!job) return;
  job_close(job);
  pool_release(&job->pool);
}

shale_status shale_job_set(shale_job *job, const char *key, const char *value) {
  ENTER(job);
  TRY(comm_check(&job->context->comm, "shale_job_set(%s, %s)", or_empty(key), or_empty(value)));
  if (!key || !value) return REFUSE("the key or the value to set is missing");
  job->pool.status = SHALE_OK;                          /* an earlier call's failure has been reported */
  option *changed = option_copy(&job->pool, job->root); /* so that a failure leaves the job as it was */
  TRY(comm_agree(&job->context->comm, changed ? options_set(&job->pool, changed, key, value) : SHALE_ERROR_MEMORY));
  job_close(job);
  job->root = changed;
  return SHALE_OK;
}

void shale_job_set_observer(shale_job *job, shale_job_observer *observer, void *user) {
  if (!job) return;
  job->observer = observer;
  job->user = user;
}

static shale_status read_evaluation(job_settings *settings, const option *node) {
  options reader;
  options_open(&reader, node);
  settings->evaluate_every = options_integer(&reader, "every", 1, 1, INT64_MAX);
  settings->keep_best = options_choice(&reader, "keep", 0, "last|best");
  settings->by_accuracy = options_choice(&reader, "metric", 0, "loss|accuracy");
  settings->patience = options_integer(&reader, "patience", 0, 1, INT64_MAX);
  return options_close(&reader);
}

static shale_status read_checkpoint(job_settings *settings, const option *node) {
  options reader;
  options_open(&reader, node);
  settings->checkpoint_every = options_integer(&reader, "every", 0, 1, INT64_MAX);
  double minutes = options_real(&reader, "minutes", settings->checkpoint_every ? INFINITY : 10, 0, 1e9);
  settings->checkpoint_seconds = 60 * minutes;
  return options_close(&reader);
}

shale_status job_check(shale_job *job) {
  /* The model and the trainer read most of these later; but a misspelt key must be named before one that it leaves
   * missing. */
  static const char *const keys[] = {"seed",        "dtype",        "data",  "inputs",      "outputs",
                                     "micro_batch", "model",        "loss",  "optimizer",   "schedule",
                                     "clip_norm",   "overlap",      "batch", "shuffle",     "layout",
                                     "device",      "reproducible", "split", "rank_memory", "frozen"};
  job_advise_on_blanks(job);
  options reader;
  options_open(&reader, job->root);
  for (int i = 0; i < COUNT(keys); i++) options_node(&reader, keys[i]);
  options_require(&reader, "model");
  job->settings.epochs = options_integer(&reader, "epochs", 1, 0, INT64_MAX);
  const option *evaluation = options_node(&reader, "evaluate"), *checkpoint = options_node(&reader, "checkpoint");
  TRY(options_close(&reader));
  TRY(read_evaluation(&job->settings, evaluation));
  return read_checkpoint(&job->settings, checkpoint);
}

shale_status job_begin_data(shale_job *job, int ranks, options *reader) {
  TRY(job_import_model(job));
  job->data = (data){.pool = &job->stage,
                     .context = job->context,
                     .node = option_find(job->root, "data"),
                     .folder = job->folder,
                     .reads_edge_features = job_reads_edge_features(job),
                     .ranks = ranks};
  return comm_agree(&job->context->comm, data_begin(&job->data, option_find(job->keys, "inputs"),
                                                    option_find(job->keys, "outputs"), reader));
}

shale_status job_annotate_model(shale_job *job) {
  TRY(comm_agree(&job->context->comm, job->stage.status));
  return model_set_notes(job->model, job->data.notes);
}

static shale_status configure_trainer(shale_job *job) {
  options reader;
  options_open(&reader, job->root);
  options_require(&reader, "loss");
  TRY(fault_report(&reader.fault));
  TRY(trainer_configure(job->model, &reader, &job->trainer));
  TRY(fault_report(&reader.fault));
  const job_settings *settings = &job->settings;
  const option *evaluation = option_find(job->root, "evaluate");
  if ((settings->keep_best || settings->patience) && job->data.samples[PART_VALID] == 0)
    return OPTION_REFUSE(evaluation, "'keep: best' and 'patience' need validation data, and the job has none");
  const trainer_settings *training = trainer_settings_of(job->trainer);
  if (settings->by_accuracy && loss_is_regression(&training->losses[0]))
    return OPTION_REFUSE(evaluation, "the loss %s has no accuracy; expected metric: loss", training->losses[0].name);
  if (schedule_watches_loss(&training->schedule) && job->data.samples[PART_VALID] == 0)
    return OPTION_REFUSE(option_find(job->root, "schedule"),
                         "the schedule goes by the validation loss, and the job has no validation data; `valid: "
                         "{fraction: 0.1}` under data holds some out");
  return SHALE_OK;
}

shale_status job_open(shale_job *job, shale_context *launch) {
  comm *comm = &job->context->comm;
  data *data = &job->data;
  options reader;
  job_close(job);
  TRY(job_check(job));
  if (!option_find(job->root, "data")) return OPTION_REFUSE(job->root, "the key 'data' is missing");
  booking loading = booking_begin(comm);
  TRY(job_begin_data(job, launch->comm.ranks, &reader));
  TRY(data->kind->open(data, &reader));
  booking_end(comm, &loading, PHASE_LOAD);
  TRY(job_build_model(job, launch));
  if (model_input_on(job->model, DOMAIN_EDGES).layer && data->edges->width == 0)
    return OPTION_REFUSE(option_find(job->root, "inputs"), "inputs has edge_input, but the data have no edge features");
  TRY(comm_agree(comm, configure_trainer(job)));
  const trainer_settings *training = trainer_settings_of(job->trainer);
  TRY(comm_agree(comm, data_bind(data, job->model, job->trainer, training->losses)));
  if (data->kind->bind) TRY(data->kind->bind(data));
  if (data->steps == 0) data->steps = (data->samples[PART_TRAIN] - 1) / training->batch + 1;
  job_advise_on_keys(job);
  return SHALE_OK;
}

shale_status job_take_weights(shale_job *job, const char *weights) {
  TRY(shale_model_build(job->model));
  if (job->imported) TRY(onnx_give_weights(job->imported, job->model));
  TRY(data_give_scalings(&job->data));
  if (weights) TRY(model_load_other_weights(job->model, weights));
  if (weights) TRY(data_adopt_notes(&job->data, weights));
  if (job->trainer) trainer_suit_outputs(job->trainer);
  return data_adopt_layer_notes(&job->data);
}

/* The run may have begun with another model's weights, and with that one's columns and normalisation. */
static shale_status take_meaning(shale_job *job, const stored_model *checkpoint) {
  TRY(model_set_notes(job->model, json_object_get(checkpoint->record, "data")));
  TRY(data_adopt_notes(&job->data, checkpoint->file->name));
  return store_take_scalings(&job->stage, job->model, checkpoint->file, checkpoint->record);
}

shale_status job_load_data(shale_job *job, const char *weights, const stored_model *checkpoint) {
  comm *comm = &job->context->comm;
  TRY(job_check_memory(job));
  TRY(trainer_allocate(job->trainer, true));
  booking loading = booking_begin(comm);
  job->data.resumes = checkpoint != NULL;
  TRY(job_take_weights(job, weights));
  if (checkpoint) TRY(take_meaning(job, checkpoint));
  TRY(job->data.kind->load(&job->data));
  booking_end(comm, &loading, PHASE_LOAD);
  TRY(job_annotate_model(job));
  job_advise_on_model(job);
  job->loaded = true;
  return SHALE_OK;
}

shale_status job_fit(shale_job *job) {
  const dataset samples = job->data.kind->samples(&job->data, PART_TRAIN);
  const shale_status status = trainer_fit(job->trainer, &samples);
  const bool all_done = status == SHALE_STOPPED && trainer_progress(job->trainer)->batches == job->data.steps;
  return all_done ? shale_trainer_end_epoch(job->trainer) : status;
}

shale_status job_score(shale_job *job, part part) {
  const dataset samples = job->data.kind->samples(&job->data, part);
  return trainer_evaluate(job->trainer, &samples);
}

shale_status job_hand_over(const shale_job *job, buffer *text, char **result) {
  char *copy = text->pool->status == SHALE_OK ? memory_allocate((size_t)text->size + 1) : NULL;
  if (copy) memcpy(copy, buffer_text(text), (size_t)text->size + 1);
  const shale_status status = comm_agree(&job->context->comm, copy ? SHALE_OK : SHALE_ERROR_MEMORY);
  if (status != SHALE_OK) memory_release(copy);
  *result = status == SHALE_OK ? copy : NULL;
  return status;
}

enum { MODE_TRAIN, MODE_PREDICT, MODE_LOAD };

static shale_status read_mode(const char *text, int *mode) {
  pool pool = {0};
  options reader;
  shale_status status = options_open_text(&reader, &pool, text);
  if (status == SHALE_OK) {
    *mode = options_choice(&reader, "mode", MODE_TRAIN, "train|predict|load");
    status = options_close(&reader);
  }
  pool_release(&pool);
  return status;
}

shale_status shale_job_rehearse(shale_job *job, const char *options) {
  ENTER(job);
  comm *comm = &job->context->comm;
  int mode = MODE_TRAIN;
  TRY(comm_check(comm, "shale_job_rehearse(%s)", or_empty(options)));
  TRY(comm_agree(comm, read_mode(options, &mode)));
  job->stage.status = SHALE_OK; /* an earlier call's failure has been reported */
  if (!job->loaded) {
    TRY(job_open(job, job->context));
    TRY(job_load_data(job, NULL, NULL));
  }
  if (mode == MODE_LOAD) return SHALE_OK;
  if (mode == MODE_PREDICT) return job->data.kind->infer(&job->data, &job->output_norm);
  TRY(job_fit(job));
  TRY(trainer_settle(job->trainer));
  job->latest.field[FIELD_EPOCH] = (double)trainer_progress(job->trainer)->epochs;
  job->latest.field[FIELD_TRAIN_LOSS] = trainer_progress(job->trainer)->train_loss;
  return SHALE_OK;
}

double shale_job_metric(const shale_job *job, const char *key) {
  GUARD_ARITHMETIC();
  if (!job || !key) return NAN;
  double score = NAN;
  if (job->evaluated) return trainer_find_score(job->trainer, key, &score) ? score : NAN;
  if (!job->loaded) return NAN;
  const struct {
    const char *key;
    double value;
  } figures[] = {{"planned_epochs", (double)job->settings.epochs},
                 {"samples", (double)job->data.samples[PART_TRAIN]},
                 {"steps_per_epoch", (double)job->data.steps},
                 {"samples_done", (double)job->samples_done},
                 {"test_loss", job->test.loss},
                 {"test_accuracy", job->test.accuracy},
                 {"test_rmse", job->test.rmse},
                 {"test_r2", job->test.r2},
                 {"output_norm", job->output_norm},
                 {"parameters", (double)model_facts_of(job->model).parameters}};
  for (int i = 0; i < COUNT(figures); i++)
    if (strcmp(key, figures[i].key) == 0) return figures[i].value;
  for (int i = 0; i < FIELDS; i++)
    if (strcmp(key, field_names[i]) == 0) return job->latest.field[i];
  return NAN;
}

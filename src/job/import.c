/* A job whose `model` is an ONNX file, which then also gives its inputs, its outputs and its dtype. */
#include "job/job.h"

shale_status job_stand_for_model(shale_job *job) {
  option model = {.kind = OPTION_SCALAR, .key = "model", .text = job->path + strlen(job->folder), .quoted = true};
  job->root =
      option_copy(&job->pool, &(option){.kind = OPTION_MAP, .file = job->path, .line = 1, .count = 1, .first = &model});
  return job->root ? SHALE_OK : SHALE_ERROR_MEMORY;
}

bool job_imports_model(const shale_job *job) {
  const option *model = option_find(job->root, "model");
  return model && model->kind == OPTION_SCALAR && onnx_is_named(model->text);
}

/* The job's own dtype and outputs win. */
static shale_status merge_keys(shale_job *job) {
  option *keys = option_copy(&job->stage, job->root);
  if (!keys) return SHALE_ERROR_MEMORY;
  for (option *given = job->imported->keys->first, *next = NULL; given; given = next) {
    next = given->next;
    const bool of_layers = strcmp(given->key, "model") == 0 || strcmp(given->key, "inputs") == 0;
    if (of_layers || !option_find(keys, given->key)) option_replace(keys, given->key, given);
  }
  job->keys = keys;
  return SHALE_OK;
}

/* "encoder" stands for "encoder.0" too. */
static bool is_within(const char *name, const char *module) {
  const size_t length = strlen(module);
  return strncmp(name, module, length) == 0 && (name[length] == '\0' || name[length] == '.');
}

static shale_status freeze_module(shale_job *job, const option *module) {
  suggestion nearest = {.typed = or_empty(module->text)};
  bool found = false;
  for (option *layer = option_find(job->imported->keys, "model")->first; layer; layer = layer->next) {
    const char *name = option_find(layer, "name")->text;
    suggestion_offer(&nearest, name);
    if (!is_within(name, nearest.typed) || option_find(layer, "share")) continue;
    TRY(options_set(&job->stage, layer, "frozen", "true"));
    found = true;
  }
  if (found) return SHALE_OK;
  return OPTION_REFUSE(module, "frozen: %s has no layer '%s' with weights of its own%s", job->imported->path,
                       nearest.typed, suggestion_phrase(&nearest).text);
}

static shale_status freeze_modules(shale_job *job) {
  const option *listed = option_find(job->root, "frozen");
  if (!listed) return SHALE_OK;
  if (listed->kind != OPTION_LIST) return freeze_module(job, listed);
  for (const option *module = listed->first; module; module = module->next) TRY(freeze_module(job, module));
  return SHALE_OK;
}

static shale_status describe_hint(shale_job *job, option **inputs) {
  const shape sample = job->sample_hint;
  const char *text = pool_format(&job->stage, "input: %s", shape_phrase(sample.dimensions, sample.extents).text);
  return text ? options_parse(&job->stage, text, inputs) : SHALE_ERROR_MEMORY;
}

shale_status job_import_model(shale_job *job) {
  comm *comm = &job->context->comm;
  job->keys = job->root;
  job->imported = NULL;
  if (!job_imports_model(job)) {
    const option *frozen = option_find(job->root, "frozen");
    return frozen ? OPTION_REFUSE(frozen, "frozen lists layers of an ONNX file; give other layers `frozen: true`")
                  : SHALE_OK;
  }

  const char *path = NULL;
  TRY(comm_agree(
      comm, data_path(&(data){.pool = &job->stage, .folder = job->folder}, option_find(job->root, "model"), &path)));
  const option *own = option_find(job->root, "inputs");
  option *hinted = NULL;
  if (!own && job->sample_hint.dimensions > 0) TRY(comm_agree(comm, describe_hint(job, &hinted)));
  TRY(onnx_open(&job->stage, job->context, path, own ? own : hinted, &job->imported));
  if (own && !job->imported->heeds_caller)
    WARN(comm, "%s: inputs has no effect, since %s says what they are", job->path, path);
  TRY(comm_agree(comm, freeze_modules(job)));
  return comm_agree(comm, merge_keys(job));
}

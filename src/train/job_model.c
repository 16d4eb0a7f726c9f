/* Builds a job's model: for training, or on its own, from a job file and a PyTorch state_dict. */
#include "layers/store.h"
#include "train/job.h"

#include <inttypes.h>
#include <string.h>

static const char *const input_names[KINDS] = {"input", "edge_input"};

static bool mentions(const option *node, const char *name) {
  for (const option *child = node ? node->first : NULL; child; child = child->next)
    if (child->kind == OPTION_SCALAR ? strcmp(child->text, name) == 0 : mentions(child, name)) return true;
  return false;
}

bool job_reads_edge_features(const shale_job *job) {
  return mentions(option_find(job->root, "model"), input_names[KIND_EDGE]);
}

static shale_status read_shape(const option *node, shape *result, int64_t *width) {
  bool list = node->kind == OPTION_LIST;
  *result = (shape){list ? node->count : 1};
  if (result->dimensions < 1 || result->dimensions > SHAPE_LIMIT)
    return OPTION_REFUSE(node, "%s has %d extents; expected 1 to %d", node->key, node->count, SHAPE_LIMIT);
  const option *extent = list ? node->first : node;
  *width = 1;
  for (int i = 0; i < result->dimensions; i++, extent = extent->next) {
    TRY(option_to_integer(extent, 1, INT64_MAX, &result->extents[i]));
    if (__builtin_mul_overflow(*width, result->extents[i], width))
      return OPTION_REFUSE(node, "%s is too large", node->key);
  }
  return SHALE_OK;
}

static shale_status add_input(shale_job *job, tensor_kind kind, const option *given, int64_t known_width) {
  shape sample = {1, {known_width}};
  int64_t width = known_width;
  if (given) TRY(read_shape(given, &sample, &width));
  if (known_width && width != known_width)
    return OPTION_REFUSE(given, "%s has %" PRId64 " features here, but %" PRId64 " in the data", given->key, width,
                         known_width);
  if (width == 0 && kind == KIND_EDGE) return SHALE_OK;
  if (width == 0) return OPTION_REFUSE(job->root, "the width of the input is unknown; add inputs: {input: WIDTH}");
  option *keys = NULL;
  TRY(options_parse(&job->stage, kind == KIND_EDGE ? "kind: edge" : NULL, &keys));
  model_add_input(job->model, sample, keys);
  return SHALE_OK;
}

static shale_status add_layer(shale_job *job, const option *given) {
  option *keys = option_copy(&job->stage, given);
  if (!keys) return SHALE_ERROR_MEMORY;
  option *file = option_find(keys, "weights");
  if (file) TRY(data_path(&job->data, file, &file->text));
  model_add_layer(job->model, NULL, NULL, 0, keys);
  return SHALE_OK;
}

static shale_status add_layers(shale_job *job, const int64_t widths[KINDS]) {
  options inputs;
  options_open(&inputs, option_find(job->root, "inputs"));
  const option *given[KINDS] = {options_node(&inputs, input_names[0]), options_node(&inputs, input_names[1])};
  TRY(options_close(&inputs));
  for (int kind = 0; kind < KINDS; kind++) TRY(add_input(job, kind, given[kind], widths[kind]));
  const option *layers = option_find(job->root, "model");
  if (layers->kind != OPTION_LIST || layers->count == 0)
    return OPTION_REFUSE(layers, "model has no layers; expected a list, such as [{type: dense, units: 10}]");
  for (const option *layer = layers->first; layer; layer = layer->next) TRY(add_layer(job, layer));
  return model_seal(job->model);
}

shale_status job_build_model(shale_job *job, shale_context *context, const int64_t widths[KINDS]) {
  comm *comm = &job->context->comm;
  options reader;
  options_open(&reader, job->root);
  TRY(comm_agree(comm, model_create(context, &reader, &job->model)));
  TRY(fault_report(&reader.fault));
  return comm_agree(comm, add_layers(job, widths));
}

/* The input's width, if the first layer with a weight matrix has it; else 0. Layers before that one must have no key
 * that could change the width or the flow. */
static int64_t width_from_weights(pool *pool, const option *layers, const archive *weights) {
  static const char *const matrices[] = {"weight", "lin.weight", "lin_l.weight"};
  static const char *const changes[] = {"inputs", "start", "stop", "units"};
  int position = 0;
  for (const option *layer = layers->first; layer; layer = layer->next, position++) {
    const option *name = option_find(layer, "name"), *inputs = option_find(layer, "inputs");
    bool direct = !inputs || (position == 0 && inputs->count <= 1);
    for (int i = 0; direct && i < COUNT(matrices); i++) {
      const char *key = name && name->text ? pool_format(pool, "%s.%s", name->text, matrices[i])
                                           : pool_format(pool, "%d.%s", position, matrices[i]);
      const archive_tensor *tensor = key ? archive_find(weights, key) : NULL;
      if (tensor && tensor->axes > 0) return tensor->shape[tensor->axes - 1];
    }
    for (int i = 0; i < COUNT(changes); i++)
      if (option_find(layer, changes[i])) return 0;
  }
  return 0;
}

/* That of the first input of a model that Shale saved, or 0. */
static int64_t width_from_record(const json_t *record) {
  const json_t *inputs = json_object_get(json_object_get(record, "model"), "inputs");
  const json_t *extents = json_object_get(json_array_get(inputs, 0), "shape");
  int64_t width = extents != NULL;
  for (size_t i = 0; i < json_array_size(extents); i++)
    if (__builtin_mul_overflow(width, json_integer_value(json_array_get(extents, i)), &width)) return 0;
  return MAX(width, 0);
}

/* Where `inputs` is silent, the weights speak first, since a table may have more columns than the features. */
static shale_status find_widths(shale_job *job, const archive *weights, const json_t *record, int64_t widths[KINDS]) {
  const option *inputs = option_find(job->root, "inputs");
  if (weights) {
    int64_t width = width_from_weights(&job->stage, option_find(job->root, "model"), weights);
    if (!width) width = width_from_record(record);
    TRY(comm_agree(&job->context->comm, job->stage.status));
    if (width) widths[KIND_SAMPLE] = width;
  }
  for (int kind = 0; kind < KINDS; kind++)
    if (option_find(inputs, input_names[kind])) widths[kind] = 0;
  return SHALE_OK;
}

/* Without weights a model would answer at random, and nobody would be told. */
static shale_status check_weighted(const shale_job *job) {
  for (const weight *w = job->model->weights; w; w = w->next)
    if (!w->layer->weights_file)
      return REFUSE("%s: a job file has no weights of its own; name a state_dict with them, or use the "
                    "model.safetensors that training wrote",
                    job->path);
  return SHALE_OK;
}

shale_status job_open_model(shale_job *job, shale_context *context, const archive *weights, const json_t *record,
                            const int64_t known[KINDS]) {
  int64_t widths[KINDS] = {known[KIND_SAMPLE], known[KIND_EDGE]};
  options unread;
  TRY(job_begin_data(job, context->comm.ranks, &unread));
  data_note_keys(&job->data, (const char *[]){"target", "columns", "ignore", "weights"}, 4); /* no table is opened */
  TRY(find_widths(job, weights, record, widths));
  TRY(job_build_model(job, context, widths));
  job->data.model = job->model;
  return comm_agree(&job->context->comm, data_note_classes(&job->data));
}

/* A job's own figures are in the order of its table, which may not be that of the stored columns. Only the table can
 * tell; once it is gone, they are taken to be in the stored order. */
static shale_status open_without_samples(shale_job *job, const archive *weights, const json_t *record,
                                         const int64_t widths[KINDS]) {
  const bool order_matters = json_object_get(record, "data") && data_gives_figures(option_find(job->root, "data"));
  if (order_matters && job_open(job, job->context) == SHALE_OK) return SHALE_OK;
  job_close(job);
  return job_open_model(job, job->context, weights, record, widths);
}

static shale_status build_alone(shale_job *job, pool *pool, const char *weights, const int64_t widths[KINDS]) {
  archive *file = NULL;
  json_t *record = NULL;
  TRY(job_check(job));
  if (weights) TRY(store_open_state_dict(pool, job->context, weights, &file));
  if (weights) TRY(store_read_any_record(pool, file, &record));
  const bool needs_data = data_needs_samples(option_find(job->root, "data"), record != NULL);
  TRY(needs_data ? job_open(job, job->context) : open_without_samples(job, file, record, widths));
  if (!weights) TRY(check_weighted(job));
  TRY(needs_data ? job_load_data(job, weights, NULL) : job_take_weights(job, weights));
  /* The job's own inputs stayed the same from call to call, but the caller's need not. */
  for (int i = 0; i < job->model->input_count; i++) job->model->inputs[i]->constant = false;
  if (needs_data) return SHALE_OK;
  for (role role = 0; role < ROLES; role++) TRY(data_normalize(&job->data, role, (role_samples){0}));
  return job_annotate_model(job);
}

static shale_status load_from_job(shale_job *job, pool *pool, options *reader, const int64_t widths[KINDS],
                                  shale_model **model) {
  static const char *const overrides[] = {"dtype", "seed", "layout", "device"};
  const char *weights = options_text(reader, "weights", NULL);
  for (int i = 0; i < COUNT(overrides); i++) {
    const char *value = options_text(reader, overrides[i], NULL);
    if (value) TRY(shale_job_set(job, overrides[i], value));
  }
  TRY(options_close(reader));
  TRY(build_alone(job, pool, weights, widths));
  *model = job->model;
  job->model = NULL;
  return SHALE_OK;
}

shale_status model_open(pool *pool, shale_context *context, const char *path, options *reader,
                        const int64_t widths[KINDS], shale_model **model) {
  if (!job_is_named(path)) {
    const char *weights = options_text(reader, "weights", NULL);
    TRY(store_load_model(pool, context, path, reader, model));
    return weights ? model_load_other_weights(*model, weights) : SHALE_OK;
  }
  shale_job *job = NULL;
  TRY(shale_job_load(context, path, NULL, &job));
  shale_status status = load_from_job(job, pool, reader, widths, model);
  shale_job_destroy(job);
  return status;
}

shale_status shale_model_load(shale_context *context, const char *path, const char *text, shale_model **model) {
  ENTER_MAKING(model, context, context);
  TRY(comm_check(&context->comm, "shale_model_load(%s, %s)", or_empty(path), or_empty(text)));
  if (!path) return REFUSE("the path of the model is missing");
  pool pool = {0};
  option *map = NULL;
  shale_status status = comm_agree(&context->comm, options_parse(&pool, text, &map));
  if (status == SHALE_OK) {
    options reader;
    options_open(&reader, map);
    status = model_open(&pool, context, path, &reader, (int64_t[KINDS]){0}, model);
  }
  if (status != SHALE_OK) {
    shale_model_destroy(*model);
    *model = NULL;
  }
  pool_release(&pool);
  return status;
}

/* Builds a job's model: for training, or on its own, from a job file and a PyTorch state_dict. */
#include "io/format.h"
#include "job/job.h"
#include "model/store.h"

#include <inttypes.h>
#include <string.h>
#include <strings.h>

static bool mentions(const option *node, const char *name) {
  for (const option *child = node ? node->first : NULL; child; child = child->next)
    if (child->kind == OPTION_SCALAR ? strcmp(child->text, name) == 0 : mentions(child, name)) return true;
  return false;
}

bool job_reads_edge_features(const shale_job *job) { return mentions(option_find(job->root, "model"), "edge_input"); }

static shale_status read_shape(const option *node, shape *result, int64_t *width) {
  bool list = node->kind == OPTION_LIST;
  *result = (shape){.dimensions = list ? node->count : 1};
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

/* The key `inputs` gives an input a shape, or a mapping with that and its kind of field. */
static shale_status read_declaration(const option *node, const option **shape, const option **field) {
  *shape = node;
  *field = NULL;
  if (!node || node->kind != OPTION_MAP) return SHALE_OK;
  options reader;
  options_open(&reader, node);
  *shape = options_node(&reader, "shape");
  *field = options_node(&reader, "field");
  return options_close(&reader);
}

/* Flat rows make only a scalar field of one axis. */
static shale_status check_field_shape(const port *input, const option *field, shape sample) {
  const bool scalar = strcasecmp(or_empty(field->text), "scalar") == 0;
  if (input->width > 0 && (sample.dimensions > 1 || scalar)) return SHALE_OK;
  return OPTION_REFUSE(field,
                       "the shape of the field '%s' is unknown%s; add it, as in inputs: {%s: {field: channels_first, "
                       "shape: [3, 64, 64]}}",
                       input->name, input->width > 0 ? ", since its file has flat rows" : "", input->name);
}

static shale_status add_input(shale_job *job, const port *input) {
  const option *given = NULL, *field = NULL;
  TRY(read_declaration(option_find(option_find(job->keys, "inputs"), input->name), &given, &field));
  const bool stands_in = given && job->imported && job->imported->any_grid; /* for a size that the data know */
  if (stands_in && field && input->shape.dimensions == given->count) given = NULL;
  const bool of_edges = input->role == ROLE_EDGE_FEATURES;
  shape sample = {.dimensions = 1, .extents = {input->width}};
  int64_t width = input->width;
  if (field && input->shape.dimensions > 0) sample = input->shape;
  if (field && !given) TRY(check_field_shape(input, field, sample));
  if (given) TRY(read_shape(given, &sample, &width));
  const columns *file = input->files[PART_TRAIN];
  if (input->width && width != input->width &&
      input->shape.dimensions == 0) /* an array may have a grid of another size */

    return OPTION_REFUSE(given, "the model's %s has %" PRId64 " features, but %" PRId64 " in %s", input->name, width,
                         input->width, file && file->source ? file->source->name : "the data");
  if (width == 0 && of_edges) return SHALE_OK;
  if (width == 0)
    return OPTION_REFUSE(job->root, "the width of the input is unknown; add inputs: {%s: WIDTH}", input->name);
  option order = field ? *field : (option){0};
  order.next = NULL;
  if (input->gains_channels && !given) order.text = field_order_name(ORDER_CHANNELS_FIRST);
  option kind = {
      .kind = OPTION_SCALAR, .key = "kind", .text = of_edges ? "edge" : "sample", .next = field ? &order : NULL};
  option name = {.kind = OPTION_SCALAR, .key = "name", .text = input->name, .quoted = true, .next = &kind};
  model_add_input(job->model, sample, &(option){.kind = OPTION_MAP, .count = field ? 3 : 2, .first = &name});
  return SHALE_OK;
}

/* A layer's files of weights are relative to the job file, within blocks too. */
static shale_status resolve_paths(const data *data, const option *keys) {
  option *file = option_find(keys, "weights");
  const option *layers = option_find(keys, "layers");
  if (file && file->kind == OPTION_SCALAR) TRY(data_path(data, file, &file->text));
  for (option *array = file && file->kind == OPTION_MAP ? file->first : NULL; array; array = array->next) {
    option *path = array->kind == OPTION_MAP ? option_find(array, "file") : array;
    if (path && !option_is_null(path)) TRY(data_path(data, path, &path->text));
  }
  for (const option *inner = layers ? layers->first : NULL; inner; inner = inner->next) TRY(resolve_paths(data, inner));
  return SHALE_OK;
}

/* At the place where the job gives the name. */
static void add_output(shale_job *job, const port *output) {
  const option *training = option_find(job->data.node, "train"), *place = option_find(job->keys, "outputs");
  if (!place)
    place = option_find(training, option_names_ports(option_find(training, "targets")) ? "targets" : "target");
  model_add_output(job->model,
                   &(option){.kind = OPTION_SCALAR, .text = output->name, .file = place->file, .line = place->line});
}

static shale_status add_layers(shale_job *job) {
  const data *data = &job->data;
  for (int i = 0; i < data->input_count; i++) TRY(add_input(job, &data->inputs[i]));
  TRY(add_input(job, data->edges));
  const option *layers = option_copy(&job->stage, option_find(job->keys, "model"));
  if (!layers) return SHALE_ERROR_MEMORY;
  if (layers->kind != OPTION_LIST || layers->count == 0)
    return OPTION_REFUSE(layers,
                         "model has no layers; expected a list, such as [{type: dense, units: 10}], or an .onnx file");
  for (const option *keys = layers->first; keys; keys = keys->next) {
    TRY(resolve_paths(data, keys));
    model_add_layer(job->model, NULL, NULL, 0, keys);
  }
  for (int i = 0; i < data->output_count; i++)
    if (data->outputs[i].name) add_output(job, &data->outputs[i]);
  return SHALE_OK;
}

static shale_status choose_process_grid(shale_job *job, shale_context *context) {
  int rows = 0, columns = 0;
  model_expect_samples(job->model, job->only_scores ? 0 : job->data.samples[PART_TRAIN]);
  if (!context->grid_is_free) return SHALE_OK;
  TRY(comm_agree(&job->context->comm, model_find_process_grid(job->model, &rows, &columns)));
  return context_change_grid(context, rows, columns);
}

shale_status job_build_model(shale_job *job, shale_context *context) {
  comm *comm = &job->context->comm;
  options reader;
  options_open(&reader, job->keys);
  TRY(comm_agree(comm, model_create(context, &reader, &job->model)));
  TRY(fault_report(&reader.fault));
  shale_status status = comm_agree(comm, add_layers(job));
  if (status == SHALE_OK) status = choose_process_grid(job, context);
  if (status == SHALE_OK) status = comm_agree(comm, model_seal(job->model));
  if (status != SHALE_ERROR_INPUT || !job->imported) return status;
  return REFUSE("%s: %s%s", job->imported->path, shale_error_message(),
                job->imported->any_grid ? " (if it computes with an open size, give the job `inputs: {input: SHAPE}`)"
                                        : "");
}

enum { WIDTH_UNKNOWABLE = -1 };

static int64_t width_of_matrix(pool *pool, const char *module, const archive *weights) {
  static const char *const matrices[] = {"weight", "lin.weight", "lin_l.weight"};
  for (int i = 0; i < COUNT(matrices); i++) {
    const char *key = pool_format(pool, "%s.%s", module, matrices[i]);
    const archive_tensor *tensor = key ? archive_find(weights, key) : NULL;
    if (tensor && tensor->axes > 0) return tensor->shape[tensor->axes - 1];
  }
  return 0;
}

static bool names_one_input_of_samples(const option *inputs) {
  const option *only = inputs->first ? inputs->first : inputs;
  return inputs->count <= 1 && strcmp(or_empty(only->text), "edge_input") != 0;
}

/* The input's width, if the first layer with a weight matrix has it; 0 if these layers have none. Layers before that
 * one must have no key that could change the width or the flow. */
static int64_t width_from_weights(pool *pool, const char *prefix, const option *layers, const archive *weights) {
  static const char *const changes[] = {"inputs", "start", "stop", "units", "outputs"};
  int position = 0;
  for (const option *layer = layers->first; layer; layer = layer->next, position++) {
    const option *name = option_find(layer, "name"), *inputs = option_find(layer, "inputs"),
                 *inner = option_find(layer, "layers");
    const char *module = name && name->text ? pool_format(pool, "%s%s", prefix, name->text)
                                            : pool_format(pool, "%s%d", prefix, position);
    if (!module || (inputs && (position > 0 || !names_one_input_of_samples(inputs)))) return WIDTH_UNKNOWABLE;
    int64_t width = width_of_matrix(pool, module, weights);
    if (inner) {
      options keys;
      options_open(&keys, layer);
      const bool numbered = option_find(layer, "times") && !options_flag(&keys, "shared", false);
      const char *within = pool_format(pool, "%s.%s", module, numbered ? "0." : "");
      width = within ? width_from_weights(pool, within, inner, weights) : WIDTH_UNKNOWABLE;
    }
    if (width != 0) return width;
    for (int i = 0; i < COUNT(changes); i++)
      if (option_find(layer, changes[i])) return WIDTH_UNKNOWABLE;
  }
  return 0;
}

/* That of an input of a model that Shale saved; without one it has no dimension. */
static shape shape_from_record(const json_t *record, int index) {
  const json_t *inputs = json_object_get(json_object_get(record, "model"), "inputs");
  const json_t *extents = json_object_get(json_array_get(inputs, (size_t)index), "shape");
  shape result = {.dimensions = extents ? (int)MIN(MAX(json_array_size(extents), 1), SHAPE_LIMIT) : 0, .extents = {1}};
  for (size_t i = 0; i < MIN(json_array_size(extents), SHAPE_LIMIT); i++)
    result.extents[i] = json_integer_value(json_array_get(extents, i));
  return result;
}

static int64_t width_of(shape sample) {
  return sample.dimensions > 0 ? MAX(shape_count(sample.dimensions, sample.extents), 0) : 0;
}

/* The width that a first dense layer takes, if it names an array for its weight; otherwise `width` stays. */
static shale_status find_width_of_array(shale_job *job, int64_t *width) {
  const option *layers = option_find(job->keys, "model"), *first = layers ? layers->first : NULL;
  const option *type = option_find(first, "type"), *units = option_find(first, "units");
  const option *array = option_find(option_find(first, "weights"), "weight");
  int64_t outputs = 0;
  if (!array || !type || strcasecmp(or_empty(type->text), "dense") != 0 || !units ||
      option_to_integer(units, 1, INT64_MAX, &outputs) != SHALE_OK)
    return SHALE_OK;

  source *file = NULL;
  TRY(store_open_array(&job->stage, job->context, job->folder, array, &file));
  if (file->rows * file->columns % outputs == 0) *width = file->rows * file->columns / outputs;
  return SHALE_OK;
}

/* Where `inputs` is silent, the weights speak first, since a table may have more columns than the features. Of several
 * inputs, only a record tells the widths. */
static shale_status find_widths(shale_job *job, const archive *weights, const json_t *record,
                                const input_hints *hints) {
  data *data = &job->data;
  for (int i = 0; i < data->input_count; i++) {
    port *input = &data->inputs[i];
    const shape stored = shape_from_record(record, i);
    if (input->is_field) {
      input->shape = stored.dimensions > 0 || input->has_peers ? stored : hints->sample;
      input->width = width_of(input->shape);
      continue;
    }

    if (weights && !input->has_peers)
      input->width = MAX(width_from_weights(&job->stage, "", option_find(job->root, "model"), weights), 0);
    if (input->width == 0) input->width = width_of(stored);
    if (input->width == 0 && !input->has_peers) TRY(find_width_of_array(job, &input->width));
    if (input->width == 0 && !input->has_peers) input->width = hints->widths[DOMAIN_SAMPLES];
  }
  data->edges->width = hints->widths[DOMAIN_EDGES];
  for (port *p = data->ports; p < data->ports + data->port_count; p++)
    if (p->role != ROLE_TARGETS && !p->is_field && option_find(option_find(job->keys, "inputs"), p->name)) p->width = 0;
  return comm_agree(&job->context->comm, job->stage.status);
}

/* Without weights a model would answer at random, and nobody would be told. */
static shale_status check_weighted(const shale_job *job) {
  for (const weight *w = model_facts_of(job->model).weights; w; w = w->next)
    if (!w->file)
      return REFUSE("%s: a job file has no weights of its own; name a state_dict with them, or use the "
                    "model.safetensors that training wrote",
                    job->path);
  return SHALE_OK;
}

/* Without training, a loss only says what the outputs mean, and one that is at fault is passed over. */
static shale_status bind_without_trainer(shale_job *job) {
  const option *node = option_find(job->root, "loss");
  loss *losses = POOL_NEW(&job->stage, loss, job->data.output_count);
  const bool known = losses && node && trainer_read_losses(&job->stage, job->model, node, losses) == SHALE_OK;
  return data_bind(&job->data, job->model, NULL, known ? losses : NULL);
}

shale_status job_open_model(shale_job *job, shale_context *context, const archive *weights, const json_t *record,
                            const input_hints *hints) {
  options unread;
  TRY(job_begin_data(job, context->comm.ranks, &unread));
  data_note_keys(&job->data, (const char *[]){"target", "columns", "ignore", "weights"}, 4); /* no table is opened */
  TRY(find_widths(job, weights, record, hints));
  TRY(job_build_model(job, context));
  return comm_agree(&job->context->comm, bind_without_trainer(job));
}

/* A job's own figures are in the order of its table, which may not be that of the stored columns. Only the table can
 * tell; once it is gone, they are taken to be in the stored order. */
static shale_status open_without_samples(shale_job *job, const archive *weights, const json_t *record,
                                         const input_hints *hints) {
  const bool order_matters = json_object_get(record, "data") && data_gives_figures(option_find(job->root, "data"));
  if (order_matters && job_open(job, job->context) == SHALE_OK) return SHALE_OK;
  job_close(job);
  return job_open_model(job, job->context, weights, record, hints);
}

static shale_status build_alone(shale_job *job, pool *pool, const char *weights, const input_hints *hints) {
  archive *file = NULL;
  json_t *record = NULL;
  TRY(job_check(job));
  if (weights) TRY(store_open_state_dict(pool, job->context, weights, &file));
  if (weights) TRY(store_read_any_record(pool, file, &record));
  const bool needs_data = data_needs_samples(option_find(job->root, "data"), record != NULL);
  TRY(needs_data ? job_open(job, job->context) : open_without_samples(job, file, record, hints));
  if (!weights && !job->imported) TRY(check_weighted(job));
  TRY(needs_data ? job_load_data(job, weights, NULL) : job_take_weights(job, weights));
  /* The job's own inputs stayed the same from call to call, but the caller's need not. */
  for (domain_kind kind = 0; kind < DOMAIN_KINDS; kind++) model_set_constant(job->model, kind, false);
  if (needs_data) return SHALE_OK;
  for (int i = 0; i < job->data.port_count; i++)
    TRY(data_normalize(&job->data, &job->data.ports[i], (port_samples){0}));
  return job_annotate_model(job);
}

static shale_status load_from_job(shale_job *job, pool *pool, options *reader, const input_hints *hints,
                                  shale_model **model) {
  static const char *const overrides[] = {"dtype", "seed", "layout", "device"};
  const char *weights = options_text(reader, "weights", NULL);
  for (int i = 0; i < COUNT(overrides); i++) {
    const char *value = options_text(reader, overrides[i], NULL);
    if (value) TRY(shale_job_set(job, overrides[i], value));
  }
  const option *split = options_node(reader, "split");
  const char *parts = split ? json_format(pool, json_own(pool, option_to_json(split)), JSON_ENCODE_ANY) : NULL;
  TRY(comm_agree(&job->context->comm, pool->status));
  if (parts) TRY(shale_job_set(job, "split", parts));
  TRY(options_close(reader));
  TRY(build_alone(job, pool, weights, hints));
  *model = job->model;
  job->model = NULL;
  return SHALE_OK;
}

shale_status model_open(pool *pool, shale_context *context, const char *path, options *reader, const input_hints *hints,
                        shale_model **model) {
  if (!job_is_named(path) && !onnx_is_named(path)) {
    const char *weights = options_text(reader, "weights", NULL);
    TRY(store_load_model(pool, context, path, reader, model));
    return weights ? model_load_other_weights(*model, weights) : SHALE_OK;
  }
  shale_job *job = NULL;
  TRY(shale_job_load(context, path, NULL, &job));
  job->sample_hint = hints->sample;
  shale_status status = load_from_job(job, pool, reader, hints, model);
  shale_job_destroy(job);
  return status;
}

shale_status shale_model_load(shale_context *context, const char *path, const char *text, shale_model **model) {
  ENTER_MAKING(model, context, context);
  TRY(comm_check(&context->comm, "shale_model_load(%s, %s)", or_empty(path), or_empty(text)));
  if (!path) return REFUSE("the path of the model is missing");
  pool pool = {0};
  options reader;
  shale_status status = comm_agree(&context->comm, options_open_text(&reader, &pool, text));
  if (status == SHALE_OK) status = model_open(&pool, context, path, &reader, &(input_hints){0}, model);
  if (status != SHALE_OK) {
    shale_model_destroy(*model);
    *model = NULL;
  }
  pool_release(&pool);
  return status;
}

/* Adds inputs, layers and their weights to a model. */
#include "base/text.h"
#include "layers/layer.h"

#include <math.h>
#include <string.h>

layer *model_find_layer(const shale_model *model, const char *name) { return names_find(&model->layer_names, name); }

weight *model_find_weight(const shale_model *model, const char *name) { return names_find(&model->weight_names, name); }

/* Makes room for one more in a list of pointers, which doubles whenever its count is a power of two. */
static void *with_room(pool *pool, void *list, int count) {
  return (count & (count - 1)) == 0 ? pool_resize(pool, list, MAX(2 * count, 1), sizeof(void *)) : list;
}

int64_t layer_parameters(const layer *layer) {
  int64_t count = 0;
  const weight *w = layer->weights;
  for (int i = 0; i < layer->weight_count; i++, w = w->next)
    if (w->trained) count += matrix_rows(&w->value) * matrix_columns(&w->value);
  return count;
}

void layer_set_width(layer *layer, int64_t width) {
  layer->shape = (shape){1, {width}};
  layer->width = width;
}

weight *layer_add_weight(layer *layer, const char *key, int64_t rows, int64_t columns, initializer usual) {
  shale_model *model = layer->tensor.model;
  const comm *comm = &model->context->comm;
  options *reader = layer->reader;
  const option *init = options_node(reader, "init");
  if (init && (columns > 0 || strcmp(key, "weight") == 0))
    fault_keep(&reader->fault, initializer_read(init, MAX(columns, 1), rows, &usual));
  layer->weight_decay = options_real(reader, "weight_decay", NAN, 0, INFINITY);
  if (options_text(reader, "weights", NULL)) layer->weights_file = options_node(reader, "weights");

  distribution layout = {rule_whole(rows), rule_whole(MAX(columns, 1))};
  if (layer->element) layout.rows = rule_cyclic(comm, OVER_ROWS, rows, 1);
  if (layer->element && columns > 0) layout.columns = rule_cyclic(comm, OVER_COLUMNS, columns, 1);
  weight fresh = {.name = pool_format(&model->pool, "%s.%s", layer->name, key),
                  .layer = layer,
                  .index = model->weight_count,
                  .shape = {columns > 0 ? 2 : 1, {rows, columns}},
                  .value = matrix_describe(model->context, model->device, model->dtype, layout),
                  .initializer = usual,
                  .trained = !options_flag(reader, "frozen", false)};
  weight *made = fresh.name ? pool_copy(&model->pool, &fresh, 1, sizeof fresh) : NULL;
  const weight *named = made ? names_add(&model->pool, &model->weight_names, made->name, made) : NULL;
  weight **list = named ? with_room(&model->pool, model->weight_at, model->weight_count) : NULL;
  fault_keep(&reader->fault, model->pool.status);
  if (!list) return NULL;
  if (named != made)
    fault_keep(&reader->fault, OPTION_REFUSE(layer->options, "two weights are called '%s'", made->name));
  *(model->weight_count > 0 ? &list[model->weight_count - 1]->next : &model->weights) = made;
  list[model->weight_count++] = made;
  model->weight_at = list;
  if (layer->weight_count++ == 0) layer->weights = made;
  return made;
}

static shale_status find_input(const shale_model *model, const option *name, layer **found) {
  if (name->kind != OPTION_SCALAR) return OPTION_REFUSE(name, "inputs must be names of earlier layers");
  *found = model_find_layer(model, name->text);
  if (*found) return SHALE_OK;
  suggestion nearest = {.typed = name->text};
  for (const layer *l = model->first; l; l = l->next) suggestion_offer(&nearest, l->name);
  return OPTION_REFUSE(name, "no earlier layer or input is called '%s'%s", name->text,
                       suggestion_phrase(&nearest).text);
}

/* Its inputs are the tensors given, or else those that its options name, or else the layer before. */
static shale_status connect(layer *layer, shale_tensor *const *tensors, int count, const option *names) {
  shale_model *model = layer->tensor.model;
  layer->input_count = count > 0 ? count : names && names->kind != OPTION_SCALAR ? names->count : 1;
  layer->inputs = POOL_NEW(&model->pool, struct shale_layer *, layer->input_count);
  if (!layer->inputs) return SHALE_ERROR_MEMORY;
  const option *name = names && names->kind != OPTION_SCALAR ? names->first : names;
  for (int i = 0; i < layer->input_count; i++) {
    if (count > 0) {
      if (!tensors[i] || tensors[i]->model != model)
        return REFUSE("layer '%s': an input is not this model's", layer->name);
      layer->inputs[i] = tensors[i]->layer;
    } else if (name) {
      TRY(find_input(model, name, &layer->inputs[i]));
      name = name->next;
    } else {
      layer->inputs[i] = model->last_layer ? model->last_layer : model->first;
    }
    if (!layer->inputs[i]) return OPTION_REFUSE(layer->options, "layer '%s' has no input before it", layer->name);
  }
  return SHALE_OK;
}

static shale_status check_inputs(const layer *layer) {
  const layer_type *type = layer->type;
  bool few = layer->input_count < type->least_inputs;
  if (few || layer->input_count > type->most_inputs)
    return OPTION_REFUSE(layer->options, "layer '%s' has %d inputs, but %s takes at %s %d", layer->name,
                         layer->input_count, layer->type_name, few ? "least" : "most",
                         few ? type->least_inputs : type->most_inputs);
  for (int i = 1; i < layer->input_count && !type->mixes_kinds; i++)
    if (layer->inputs[i]->kind != layer->inputs[0]->kind)
      return OPTION_REFUSE(layer->options,
                           "layer '%s' mixes node and edge tensors ('%s' and '%s'); use gather or scatter", layer->name,
                           layer->inputs[0]->name, layer->inputs[i]->name);
  return SHALE_OK;
}

static shale_status configure_layer(layer *layer, options *reader, shale_tensor *const *inputs, int count) {
  shale_model *model = layer->tensor.model;
  const char *type = options_text(reader, "type", NULL);
  if (!layer->type_name) layer->type_name = type;
  if (!layer->type_name) return OPTION_REFUSE(layer->options, "a layer needs a type, as in {type: dense, units: 10}");
  TRY(option_locate(layer->options, layer_type_find(model->context, layer->type_name, &layer->type)));
  layer->name = options_text(reader, "name", pool_format(&model->pool, "%d", layer->index));
  layer->settings = pool_allocate(&model->pool, 1, layer->type->settings_size);
  TRY(model->pool.status);
  const option *names = options_node(reader, "inputs");
  if (names && count > 0)
    WARN(&model->context->comm, "layer '%s': the key inputs has no effect, since it is given tensors", layer->name);
  TRY(connect(layer, inputs, count, names));
  TRY(check_inputs(layer));
  /* On one rank the two layouts are the same thing. */
  layer->element = options_choice(reader, "layout", model->element, "column|element") && !layer->type->uses_graph &&
                   !layer->type->calls_host && model->context->comm.ranks > 1;
  layer->shape = layer->inputs[0]->shape;
  layer->width = layer->inputs[0]->width;
  layer->kind = layer->inputs[0]->kind;
  model->uses_graph = model->uses_graph || layer->type->uses_graph;
  model->calls_host = model->calls_host || layer->type->calls_host;
  layer->reader = reader;
  shale_status status = layer->type->configure ? layer->type->configure(layer, reader) : SHALE_OK;
  layer->reader = NULL;
  return status;
}

/* Checks what layers and inputs have in common, and makes it the model's last. */
static shale_status append(layer *layer) {
  shale_model *model = layer->tensor.model;
  TRY(model->pool.status);
  if (model->layer_count == LAYER_LIMIT)
    return OPTION_REFUSE(layer->options, "past the limit of %d layers", LAYER_LIMIT);
  if (model_find_layer(model, layer->name))
    return OPTION_REFUSE(layer->options, "two layers or inputs are called '%s'", layer->name);
  double width = 1;
  for (int i = 0; i < layer->shape.dimensions; i++) width *= (double)MAX(layer->shape.extents[i], 0);
  if (width < 1 || width > WIDTH_LIMIT)
    return OPTION_REFUSE(layer->options, "'%s' has %.0f features; expected 1 to %d", layer->name, width, WIDTH_LIMIT);
  layer->width = (int64_t)width;
  if (!names_add(&model->pool, &model->layer_names, layer->name, layer)) return SHALE_ERROR_MEMORY;
  *(model->last ? &model->last->next : &model->first) = layer;
  model->last = layer;
  if (layer->type) model->last_layer = layer;
  model->layer_count++;
  model->input_count += !layer->type;
  return SHALE_OK;
}

/* A late call harms nothing that was built. */
static bool is_open(const shale_model *model) {
  if (model->sealed) error_set("the model is already built, and takes no more layers or outputs");
  return !model->sealed && model->fault.status == SHALE_OK;
}

static void spoil(shale_model *model, shale_status status) {
  if (!model->sealed) fault_keep(&model->fault, status);
}

/* A blank layer with its own copy of the options, or NULL if the model takes no more. */
static layer *begin(shale_model *model, const option *given, options *reader) {
  if (!is_open(model)) return NULL;
  layer *made = POOL_NEW(&model->pool, layer, 1);
  const option *copy = option_copy(&model->pool, given ? given : &(option){.kind = OPTION_MAP});
  fault_keep(&model->fault, model->pool.status);
  if (!made || !copy) return NULL;
  *made = (layer){.tensor = {model, made}, .name = "", .options = copy, .weight_decay = NAN};
  options_open(reader, copy);
  return made;
}

static shale_tensor *end(layer *layer, options *reader, shale_status status) {
  shale_model *model = layer->tensor.model;
  if (status == SHALE_OK) status = options_close(reader);
  if (status == SHALE_OK) status = append(layer);
  fault_keep(&model->fault, status);
  return status == SHALE_OK ? &layer->tensor : &model->poison;
}

shale_tensor *model_add_input(shale_model *model, shape shape, const option *options) {
  struct options reader;
  layer *input = begin(model, options, &reader);
  if (!input) return &model->poison;
  input->index = model->input_count;
  input->shape = shape;
  input->kind = (tensor_kind)options_choice(&reader, "kind", KIND_SAMPLE, "sample|edge");
  input->name = options_text(&reader, "name", input->kind == KIND_EDGE ? "edge_input" : "input");
  input->constant = options_flag(&reader, "constant", false);
  model->uses_graph = model->uses_graph || input->kind == KIND_EDGE;
  return end(input, &reader, SHALE_OK);
}

shale_tensor *model_add_layer(shale_model *model, const char *type, shale_tensor *const *inputs, int count,
                              const option *options) {
  struct options reader;
  layer *layer = begin(model, options, &reader);
  if (!layer) return &model->poison;
  layer->index = model->layer_count - model->input_count;
  layer->type_name = type ? pool_format(&model->pool, "%s", type) : NULL;
  shale_status status = model->pool.status;
  return end(layer, &reader, status != SHALE_OK ? status : configure_layer(layer, &reader, inputs, count));
}

/* Parses a builder's options into the model's pool, and keeps any failure. */
static option *parse(shale_model *model, const char *text) {
  option *map = NULL;
  spoil(model, options_parse(&model->pool, text, &map));
  return model->fault.status == SHALE_OK ? map : NULL;
}

shale_tensor *shale_input(shale_model *model, int dimensions, const int64_t *extents, const char *options) {
  GUARD_ARITHMETIC();
  if (!model) return NULL;
  shape shape = {0};
  if (dimensions < 0 || dimensions > SHAPE_LIMIT || (dimensions > 0 && !extents))
    spoil(model, REFUSE("an input has %d dimensions; expected 0 to %d", dimensions, SHAPE_LIMIT));
  else
    for (; shape.dimensions < dimensions; shape.dimensions++)
      shape.extents[shape.dimensions] = extents[shape.dimensions];
  return model_add_input(model, shape, parse(model, options));
}

shale_tensor *shale_layer_add(shale_model *model, const char *type, shale_tensor *const *inputs, int count,
                              const char *options) {
  GUARD_ARITHMETIC();
  return model ? model_add_layer(model, type, inputs, inputs ? count : 0, parse(model, options)) : NULL;
}

shale_tensor *shale_dense(shale_tensor *input, int64_t units, const char *options) {
  GUARD_ARITHMETIC();
  if (!input) return NULL;
  shale_model *model = input->model;
  option *map = parse(model, options);
  const char *text = pool_format(&model->pool, "%lld", (long long)units);
  if (map && text) spoil(model, options_set(&model->pool, map, "units", text));
  return model_add_layer(model, "dense", &input, 1, map);
}

shale_tensor *shale_output(shale_tensor *tensor) {
  if (!tensor || !tensor->layer) return tensor;
  shale_model *model = tensor->model;
  if (!is_open(model)) return &model->poison;
  layer **outputs = with_room(&model->pool, model->outputs, model->output_count);
  fault_keep(&model->fault, model->pool.status);
  if (!outputs) return &model->poison;
  model->outputs = outputs;
  outputs[model->output_count++] = tensor->layer;
  return tensor;
}

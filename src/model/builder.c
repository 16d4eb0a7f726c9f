/* Adds inputs and layers to a model, and gives each layer its module. */
#include "model/builder.h"

#include "base/text.h"
#include "model/store.h"

#include <math.h>
#include <string.h>

layer *model_find_layer(const shale_model *model, const char *name) { return names_find(&model->top.names, name); }

weight *model_find_weight(const shale_model *model, const char *name) {
  return names_find(&model->weights.names, name);
}

shale_status scope_find(const scope *scope, const option *name, layer **found) {
  if (name->kind != OPTION_SCALAR)
    return OPTION_REFUSE(name, "%s must be names of earlier layers", name->key ? name->key : "inputs and outputs");
  suggestion nearest = {.typed = name->text};
  for (const struct scope *s = scope; s; s = s->outer) {
    *found = names_find(&s->names, name->text);
    if (*found) return SHALE_OK;
  }
  for (const struct scope *s = scope; s; s = s->outer)
    for (int64_t i = 0; i < s->names.capacity; i++)
      if (names_at(&s->names, i)) suggestion_offer(&nearest, names_at(&s->names, i));
  return OPTION_REFUSE(name, "no earlier layer or input is called '%s'%s", name->text,
                       suggestion_phrase(&nearest).text);
}

/* Its inputs are the tensors given, or else those that its options name, or else the layer before. */
static shale_status connect(draft *d, shale_tensor *const *tensors, int count) {
  layer *layer = d->layer;
  const option *names = options_node(&d->reader, "inputs");
  if (names && count > 0)
    WARN(&d->model->context->comm, "layer '%s': the key inputs has no effect, since it is given tensors", layer->name);
  const bool listed = names && names->kind != OPTION_SCALAR;
  layer->input_count = count > 0 ? count : listed ? names->count : 1;
  layer->inputs = POOL_NEW(&d->model->pool, struct shale_layer *, layer->input_count);
  if (!layer->inputs) return SHALE_ERROR_MEMORY;

  const option *name = listed ? names->first : names;
  for (int i = 0; i < layer->input_count; i++) {
    if (count > 0) {
      if (!tensors[i] || tensors[i]->model != d->model)
        return REFUSE("layer '%s': an input is not this model's", layer->name);
      layer->inputs[i] = tensors[i]->layer;
    } else if (name) {
      TRY(scope_find(d->scope, name, &layer->inputs[i]));
      name = name->next;
    } else {
      layer->inputs[i] = d->scope->previous;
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
  if (type->needs_field && !layer_is_field(layer->inputs[0]))
    return OPTION_REFUSE(layer->options,
                         "layer '%s': %s needs a field, but '%s' is a plain sample of shape %s; an input becomes one "
                         "with `inputs: {input: {field: channels_first}}`, and any other with a layer of type field",
                         layer->name, layer->type_name, layer->inputs[0]->name,
                         shape_phrase(layer->inputs[0]->shape.dimensions, layer->inputs[0]->shape.extents).text);
  for (int i = 1; i < layer->input_count && !type->mixes_kinds; i++)
    if (layer->inputs[i]->kind != layer->inputs[0]->kind)
      return OPTION_REFUSE(layer->options,
                           "layer '%s' mixes node and edge tensors ('%s' and '%s'); use gather or scatter", layer->name,
                           layer->inputs[0]->name, layer->inputs[i]->name);
  return SHALE_OK;
}

static shale_status add_module(draft *d, const char *name) {
  shale_model *model = d->model;
  const module fresh = {.name = name, .type_name = d->layer->type_name, .layout = d->layer->layout};
  module *made = d->layer->module = pool_copy(&model->pool, &fresh, 1, sizeof fresh);
  if (!made || !names_add(&model->pool, &model->module_names, name, made)) return SHALE_ERROR_MEMORY;
  *(model->last_module ? &model->last_module->next : &model->modules) = made;
  model->last_module = made;
  return SHALE_OK;
}

/* The key `share`. To a layer of the caller's own, a number there is an option like any other. */
static const option *shared_name(draft *d) {
  const option *node = option_find(d->layer->options, "share");
  if (node && d->layer->type->calls_host && option_to_real(node, -INFINITY, INFINITY, &(double){0}) == SHALE_OK)
    return NULL;
  return options_node(&d->reader, "share");
}

/* A module of its own; or that of the layer that it names; or that of its counterpart, in a block that shares. */
static shale_status choose_module(draft *d) {
  layer *layer = d->layer, *owner = NULL;
  const char *name = pool_format(&d->model->pool, "%s%s", d->scope->module_prefix, d->local_name);
  const option *shared = shared_name(d);
  if (!name) return SHALE_ERROR_MEMORY;
  if (!shared && !d->scope->borrows) return add_module(d, name);

  if (shared) TRY(scope_find(d->scope, shared, &owner));
  while (owner && owner->place.is_alias) owner = owner->inputs[0];
  layer->module = owner ? owner->module : names_find(&d->model->module_names, name);
  if (!layer->module || strcmp(layer->module->type_name, layer->type_name) != 0)
    return OPTION_REFUSE(shared ? shared : layer->options,
                         "layer '%s' cannot share the weights of '%s', which is no %s layer", layer->name,
                         owner ? owner->name : name, layer->type_name);
  if (owner && owner->module->weight_count == 0)
    return OPTION_REFUSE(shared, "layer '%s' cannot share the weights of '%s', which has none", layer->name,
                         owner->name);
  layer->borrows = true;
  layer->layout = layer->module->layout; /* a layer runs where its weights lie */
  d->model->format_version = MAX(d->model->format_version, STORE_VERSION_BLOCKS);
  return SHALE_OK;
}

static layout_kind choose_layout(draft *d) {
  const layer_type *type = d->layer->type;
  layout_kind wanted = (layout_kind)options_choice(&d->reader, "layout", (int)d->scope->layout, LAYOUT_NAMES);
  d->model->splits_grids |= wanted == LAYOUT_DOMAIN;
  if (wanted == LAYOUT_DOMAIN) wanted = LAYOUT_COLUMN;
  if (type == &block_layer) return wanted; /* for its layers */

  const bool on_cells = type->regrid || layer_field_input(d->layer);
  d->layer->suits_element = !type->uses_graph && !type->calls_host && !on_cells;
  d->layer->asks_for_element = wanted == LAYOUT_ELEMENT && d->layer->suits_element;
  d->layer->follows_search = wanted == LAYOUT_AUTO;
  /* On one rank the two layouts are the same thing. */
  return d->layer->asks_for_element && d->model->context->comm.ranks > 1 ? LAYOUT_ELEMENT : LAYOUT_COLUMN;
}

static void follow_input(layer *layer) {
  layer->shape = layer->inputs[0]->shape;
  layer->width = layer->inputs[0]->width;
  layer->kind = layer->inputs[0]->kind;
  for (int i = 0; i < layer->input_count; i++)
    layer->derivatives = MAX(layer->derivatives, layer->inputs[i]->derivatives);
  const struct shale_layer *field = layer_field_input(layer);
  if (!field) return;
  layer->grid = field->grid;
  layer->order = field->order;
}

static shale_status configure(draft *d, bool has_tensors) {
  layer *layer = d->layer;
  layer->reader = &d->reader;
  shale_status status = SHALE_OK;
  if (layer->type == &block_layer) status = block_expand(d, has_tensors);
  if (status == SHALE_OK) follow_input(layer);
  if (status == SHALE_OK && layer->type->configure) status = layer->type->configure(layer, &d->reader);
  layer->reader = NULL;
  TRY(status);
  TRY(options_close(&d->reader));
  TRY(option_locate(layer->options, layer_find_grid(layer, NULL, &layer->grid)));
  if (!layer->borrows || layer->type == &block_layer || layer->weights_taken == layer->module->weight_count)
    return SHALE_OK;
  return OPTION_REFUSE(layer->options, "layer '%s' lacks '%s', so it cannot share the weights of '%s'", layer->name,
                       d->model->weights.at[layer->module->weights->index + layer->weights_taken]->key,
                       layer->module->name);
}

/* Checks what layers and inputs have in common, and makes it the model's last. */
static shale_status append(const draft *d) {
  shale_model *model = d->model;
  layer *layer = d->layer;
  TRY(model->pool.status);
  if (model->layer_count == LAYER_LIMIT)
    return OPTION_REFUSE(layer->options, "past the limit of %d layers", LAYER_LIMIT);
  if (names_find(&d->scope->names, d->local_name))
    return OPTION_REFUSE(layer->options, "two layers or inputs are called '%s'", layer->name);
  double width = 1;
  for (int i = 0; i < layer->shape.dimensions; i++) width *= (double)MAX(layer->shape.extents[i], 0);
  if (width < 1 || width > WIDTH_LIMIT)
    return OPTION_REFUSE(layer->options, "'%s' has %.0f features; expected 1 to %d", layer->name, width, WIDTH_LIMIT);
  layer->width = (int64_t)width;
  if (layer_is_field(layer)) {
    layer_set_width(layer, layer->width);
    model->has_fields = true;
    model->format_version = MAX(model->format_version, STORE_VERSION_BLOCKS);
  }
  if (!names_add(&model->pool, &d->scope->names, d->local_name, layer)) return SHALE_ERROR_MEMORY;

  layer->index = layer->type ? model->layer_count - model->input_count : model->input_count++;
  *(model->last ? &model->last->next : &model->first) = layer;
  model->last = layer;
  layer->position = model->layer_count++;
  if (!layer->type) return SHALE_OK;
  model->uses_graph |= layer->type->uses_graph;
  model->calls_host |= layer->type->calls_host;
  model->depends_on_boxes |= layer->type->depends_on_boxes;
  model->mixes_samples |= layer->type->mixes_samples;
  model->format_version = MAX(model->format_version, layer->type->format_version);
  return SHALE_OK;
}

static shale_status begin(draft *d, const option *keys) {
  layer *made = d->layer = POOL_NEW(&d->model->pool, layer, 1);
  if (!made || !keys) return SHALE_ERROR_MEMORY;
  *made = (layer){.tensor = {.model = d->model, .layer = made},
                  .weights = &d->model->weights,
                  .name = "",
                  .options = keys,
                  .place = d->scope->place,
                  .frozen = d->scope->frozen};
  options_open(&d->reader, keys);
  return SHALE_OK;
}

static shale_status give_name(draft *d, const char *local_name) {
  d->local_name = local_name;
  d->layer->name = local_name ? pool_format(&d->model->pool, "%s%s", d->scope->prefix, local_name) : NULL;
  return d->layer->name ? SHALE_OK : SHALE_ERROR_MEMORY;
}

shale_status builder_add(shale_model *model, scope *scope, const char *type, shale_tensor *const *inputs, int count,
                         const option *keys, layer **result) {
  draft d = {.model = model, .scope = scope};
  TRY(begin(&d, keys));
  layer *layer = *result = d.layer;
  const char *own_type = options_text(&d.reader, "type", NULL);
  layer->type_name = type ? type : own_type;
  if (!layer->type_name) return OPTION_REFUSE(keys, "a layer needs a type, as in {type: dense, units: 10}");
  TRY(option_locate(keys, layer_type_find(model->context, layer->type_name, &layer->type)));
  TRY(give_name(&d, options_text(&d.reader, "name", pool_format(&model->pool, "%d", scope->position))));
  layer->settings = pool_allocate(&model->pool, 1, layer->type->settings_size);
  TRY(model->pool.status);

  TRY(connect(&d, inputs, count));
  TRY(check_inputs(layer));
  layer->layout = choose_layout(&d);
  TRY(choose_module(&d));
  TRY(configure(&d, count > 0));
  TRY(append(&d));
  scope->previous = layer;
  scope->position++;
  return SHALE_OK;
}

shale_status builder_add_alias(shale_model *model, scope *scope, const char *local_name, layer *target,
                               const option *keys) {
  draft d = {.model = model, .scope = scope};
  TRY(begin(&d, keys));
  TRY(give_name(&d, local_name));
  layer *alias = d.layer;
  alias->type = &block_layer;
  alias->type_name = block_layer.name;
  alias->place.is_alias = true;
  alias->inputs = pool_copy(&model->pool, &target, 1, sizeof(layer *));
  alias->input_count = 1;
  if (!alias->inputs) return SHALE_ERROR_MEMORY;
  follow_input(alias);
  return append(&d);
}

/* The shape is a whole sample's, as a file has it. */
static shale_status make_field(layer *input, const option *key) {
  const shape given = input->shape;
  int64_t channels = 0;
  if (field_read_extents(input->order, given.dimensions, given.extents, &channels, &input->grid) != SHALE_OK)
    return OPTION_REFUSE(key, "the input '%s' has samples of the shape %s, but %s", input->name,
                         shape_phrase(given.dimensions, given.extents).text, shale_error_message());
  layer_set_width(input, channels);
  return SHALE_OK;
}

static shale_status add_input(shale_model *model, shape shape, const option *keys, layer **result) {
  draft d = {.model = model, .scope = &model->top};
  TRY(begin(&d, keys));
  layer *input = *result = d.layer;
  input->shape = shape;
  input->kind = (domain_kind)options_choice(&d.reader, "kind", DOMAIN_SAMPLES, "sample|edge");
  input->constant = options_flag(&d.reader, "constant", false);
  TRY(give_name(&d, options_text(&d.reader, "name", input->kind == DOMAIN_EDGES ? "edge_input" : "input")));
  input->order = (field_order)options_choice(&d.reader, "field", ORDER_SCALAR, FIELD_ORDERS);
  TRY(options_close(&d.reader));
  if (option_find(keys, "field")) TRY(make_field(input, option_find(keys, "field")));
  TRY(append(&d));
  model->uses_graph |= input->kind == DOMAIN_EDGES;
  if (!model->top.previous) model->top.previous = input;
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

static const option *keep_options(shale_model *model, const option *given) {
  return option_copy(&model->pool, given ? given : &(option){.kind = OPTION_MAP});
}

shale_tensor *model_add_input(shale_model *model, shape shape, const option *options) {
  layer *made = NULL;
  if (is_open(model)) spoil(model, add_input(model, shape, keep_options(model, options), &made));
  return made && model->fault.status == SHALE_OK ? &made->tensor : &model->poison;
}

shale_tensor *model_add_layer(shale_model *model, const char *type, shale_tensor *const *inputs, int count,
                              const option *options) {
  layer *made = NULL;
  if (!is_open(model)) return &model->poison;
  const char *kept_type = type ? pool_format(&model->pool, "%s", type) : NULL;
  const option *keys = keep_options(model, options);
  spoil(model, model->pool.status != SHALE_OK ? model->pool.status
                                              : builder_add(model, &model->top, kept_type, inputs, count, keys, &made));
  return made && model->fault.status == SHALE_OK ? &made->tensor : &model->poison;
}

/* Keeps a failure to find it. */
static shale_tensor *find_tensor(shale_model *model, const option *name) {
  layer *found = NULL;
  if (model->fault.status == SHALE_OK) spoil(model, scope_find(&model->top, name, &found));
  return found ? &found->tensor : &model->poison;
}

void model_add_output(shale_model *model, const option *name) { shale_output(find_tensor(model, name)); }

shale_tensor *shale_model_tensor(shale_model *model, const char *name) {
  return model ? find_tensor(model, &(option){.kind = OPTION_SCALAR, .text = or_empty(name)}) : NULL;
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
  layer **outputs = pool_make_room(&model->pool, model->outputs, model->output_count, sizeof(layer *));
  fault_keep(&model->fault, model->pool.status);
  if (!outputs) return &model->poison;
  model->outputs = outputs;
  outputs[model->output_count++] = tensor->layer;
  return tensor;
}

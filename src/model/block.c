/* Expands a block into layers: a round of them for each of its `times`, each round in a scope of its own. */
#include "model/builder.h"

#include <string.h>

typedef struct {
  draft *draft;
  const option *layers, *outputs; /* the second may be NULL */
  int64_t times;
  bool numbered; /* its rounds are, in names */
  bool shared, recompute, frozen;
  const char **input_names; /* NULL if it follows the layer before */
  layer **inputs;           /* of the next round */
  layer **results;          /* of the latest */
  int result_count;
} expansion;

static int item_count(const option *node) { return node->kind == OPTION_SCALAR ? 1 : node->count; }

static const option *first_item(const option *node) { return node->kind == OPTION_SCALAR ? node : node->first; }

/* The layers that an entry becomes, from its keys alone. What is wrong with those is found later. */
static double count_layers(const shale_context *context, const option *keys, const char *type_name) {
  const option *type = option_find(keys, "type"), *layers = option_find(keys, "layers");
  const option *times = option_find(keys, "times"), *outputs = option_find(keys, "outputs");
  const layer_type *found = NULL;
  if (!type_name) type_name = type ? type->text : NULL;
  if (!layers || !type_name || layer_type_find(context, type_name, &found) != SHALE_OK || found != &block_layer)
    return 1;
  int64_t rounds = 1;
  if (times && option_to_integer(times, 1, INT64_MAX, &rounds) != SHALE_OK) rounds = 1;
  double each = 0;
  for (const option *inner = layers->first; inner; inner = inner->next) each += count_layers(context, inner, NULL);
  return 1 + (outputs ? item_count(outputs) : 0) + (double)rounds * each;
}

static shale_status read_keys(expansion *e) {
  draft *d = e->draft;
  options *reader = &d->reader;
  layer *block = d->layer;
  options_require(reader, "layers");
  e->layers = options_node(reader, "layers");
  e->outputs = options_node(reader, "outputs");
  e->numbered = options_node(reader, "times") != NULL;
  e->times = options_integer(reader, "times", 1, 1, INT64_MAX);
  e->shared = options_flag(reader, "shared", false);
  e->recompute = options_flag(reader, "recompute", false);
  e->frozen = options_flag(reader, "frozen", block->frozen);
  layer_read_files(block, reader);
  layer_read_activation(block, reader);
  TRY(options_close(reader));

  if (e->layers->kind != OPTION_LIST || e->layers->count == 0)
    return OPTION_REFUSE(e->layers, "block '%s' has no layers; expected a list, such as [{type: dense, units: 10}]",
                         block->name);
  if (e->outputs && (e->outputs->kind == OPTION_MAP || item_count(e->outputs) == 0))
    return OPTION_REFUSE(e->outputs, "block '%s' has no outputs; expected a list of its layers' names", block->name);
  const double count = block->place.depth == 0 ? count_layers(d->model->context, block->options, block->type_name) : 0;
  if (d->model->layer_count + count > LAYER_LIMIT)
    return OPTION_REFUSE(block->options, "block '%s' would make %.6g layers, past the limit of %d in a model",
                         block->name, count, LAYER_LIMIT);
  return SHALE_OK;
}

/* The names under which the rounds know the block's inputs. */
static shale_status name_inputs(expansion *e, bool has_tensors) {
  const layer *block = e->draft->layer;
  const option *names = option_find(block->options, "inputs");
  if (!has_tensors && !names) return SHALE_OK;
  e->input_names = POOL_NEW(&e->draft->model->pool, const char *, block->input_count);
  if (!e->input_names) return SHALE_ERROR_MEMORY;
  const option *name = has_tensors ? NULL : first_item(names);
  for (int i = 0; i < block->input_count; i++) {
    e->input_names[i] = name ? name->text : block->inputs[i]->name;
    if (name) name = name->next;
  }
  return SHALE_OK;
}

static shale_status open_round(const expansion *e, int64_t round, scope *bindings, scope *inner) {
  const draft *d = e->draft;
  const layer *block = d->layer;
  pool *pool = &d->model->pool;
  *bindings = (scope){.outer = d->scope};
  names_add(pool, &bindings->names, "input", e->inputs[0]);
  for (int i = 0; e->input_names && i < block->input_count; i++)
    names_add(pool, &bindings->names, e->input_names[i], e->inputs[i]);

  const char *number = e->numbered ? pool_format(pool, "%lld.", (long long)round) : "";
  if (!number) return SHALE_ERROR_MEMORY;
  *inner = (scope){.outer = bindings,
                   .prefix = pool_format(pool, "%s.%s", block->name, number),
                   .module_prefix = pool_format(pool, "%s.%s", block->module->name, e->shared ? "" : number),
                   .borrows = block->borrows || (e->shared && round > 0),
                   .layout = block->layout,
                   .frozen = e->frozen,
                   .place = block->place,
                   .previous = e->inputs[0]};
  inner->place.depth++;
  inner->place.later_round |= round > 0;
  if (e->recompute)
    inner->place.recomputation =
        pool_copy(pool, &(recomputation){.outer = block->place.recomputation}, 1, sizeof(recomputation));
  return pool->status;
}

static shale_status add_round(expansion *e, int64_t round) {
  const layer *block = e->draft->layer;
  scope bindings, inner;
  TRY(open_round(e, round, &bindings, &inner));
  for (const option *keys = e->layers->first; keys; keys = keys->next)
    TRY(builder_add(e->draft->model, &inner, NULL, NULL, 0, keys, &(layer *){NULL}));

  e->results[0] = inner.previous;
  const option *name = e->outputs ? first_item(e->outputs) : NULL;
  for (int i = 0; name && i < e->result_count; i++, name = name->next) TRY(scope_find(&inner, name, &e->results[i]));
  for (int i = 0; i < MIN(e->result_count, block->input_count); i++) e->inputs[i] = e->results[i];
  return SHALE_OK;
}

static shale_status name_outputs(const expansion *e) {
  const draft *d = e->draft;
  const option *name = e->outputs ? first_item(e->outputs) : NULL;
  for (int i = 0; name && i < e->result_count; i++, name = name->next) {
    const char *outer_name = pool_format(&d->model->pool, "%s.%s", d->local_name, name->text);
    TRY(builder_add_alias(d->model, d->scope, outer_name, e->results[i], name));
  }
  return SHALE_OK;
}

/* The block's module is that of all the weights that its layers have added. */
static void cover_weights(module *module, const weight_list *list, int first) {
  module->weights = first < list->count ? list->at[first] : NULL;
  module->weight_count = list->count - first;
  for (weight *w = module->weights; w; w = w->next)
    if (!w->file) w->file = module->file;
}

shale_status block_expand(draft *block, bool has_tensors) {
  shale_model *model = block->model;
  layer *own = block->layer, *before = model->last;
  const int first_weight = model->weights.count;
  expansion e = {.draft = block};
  TRY(read_keys(&e));
  TRY(name_inputs(&e, has_tensors));
  e.result_count = e.outputs ? item_count(e.outputs) : 1;
  e.results = POOL_NEW(&model->pool, layer *, e.result_count);
  e.inputs = pool_copy(&model->pool, own->inputs, own->input_count, sizeof(layer *));
  block_settings *settings = own->settings = POOL_NEW(&model->pool, block_settings, 1);
  if (!e.results || !e.inputs || !settings) return SHALE_ERROR_MEMORY;

  for (int64_t round = 0; round < e.times; round++) TRY(add_round(&e, round));
  TRY(name_outputs(&e));
  if (!own->borrows) cover_weights(own->module, &model->weights, first_weight);
  *settings = (block_settings){.first_inner = before->next,
                               .named_inputs = own->inputs,
                               .named_input_count = e.input_names ? own->input_count : 0};
  own->inputs = e.results;
  own->input_count = 1;
  own->layout = e.results[0]->layout;
  return SHALE_OK;
}

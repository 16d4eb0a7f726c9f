/* What a model tells the rest of Shale about itself. */
#include "base/json.h"
#include "model/members.h"

model_facts model_facts_of(const shale_model *model) {
  const module all = {.weights = model->weights.first, .weight_count = model->weights.count};
  return (model_facts){.context = model->context,
                       .device = model->device,
                       .dtype = model->dtype,
                       .seed = model->seed,
                       .layout =
                           model->splits_grids && model->top.layout != LAYOUT_AUTO ? LAYOUT_DOMAIN : model->top.layout,
                       .forecasts = model->forecasts,
                       .uses_graph = model->uses_graph,
                       .has_fields = model->has_fields,
                       .grid = &model->grid,
                       .parameters = module_parameters(&all),
                       .weights = model->weights.first,
                       .weight_count = model->weights.count,
                       .notes = model->metadata};
}

const char *layout_name(layout_kind layout) {
  static const char *const names[] = {
      [LAYOUT_COLUMN] = "column", [LAYOUT_ELEMENT] = "element", [LAYOUT_DOMAIN] = "domain", [LAYOUT_AUTO] = "auto"};
  return names[layout];
}

shale_status model_find_output_grids(const shale_model *model, pool *pool, grid_shape *ends) {
  grid_shape *shapes = POOL_NEW(pool, grid_shape, model->layer_count);
  if (!shapes) return SHALE_ERROR_MEMORY;
  for (int i = 0; i < model->input_count; i++) shapes[model->inputs[i]->position] = ends[i];
  TRY(model_find_grids(model, shapes));
  for (int i = model->input_count; i < model_end_count(model); i++) ends[i] = shapes[model_end(model, i)->position];
  return SHALE_OK;
}

static layer_facts facts_of(const layer *l) {
  return (layer_facts){.name = l->name,
                       .type = l->type ? l->type_name : "",
                       .shape = layer_sample_shape(l, l->grid),
                       .layout = layer_is_field(l) && l->tensor.model->splits_grids ? LAYOUT_DOMAIN : l->layout,
                       .depth = l->place.depth,
                       .parameters = l->module && !l->borrows ? module_parameters(l->module) : 0};
}

/* In the model a block comes after its layers, and in the table before them. */
static void list_between(const layer *first, const layer *end, int depth, layer_facts *lines, int *count) {
  for (const layer *l = first; l != end; l = l->next) {
    if (l->place.depth != depth || l->place.later_round || l->place.is_alias) continue;
    lines[(*count)++] = facts_of(l);
    if (l->type == &block_layer)
      list_between(((const block_settings *)l->settings)->first_inner, l, depth + 1, lines, count);
  }
}

int model_list_layers(const shale_model *model, pool *pool, layer_facts **lines) {
  int count = 0;
  *lines = POOL_NEW(pool, layer_facts, model->layer_count);
  if (*lines) list_between(model->first, NULL, 0, *lines, &count);
  return count;
}

shale_status model_set_notes(shale_model *model, const json_t *notes) {
  const option *copy = json_is_object(notes) ? json_to_option(&model->pool, (json_t *)notes) : NULL;
  const shale_status status = model->pool.status;
  model->pool.status = SHALE_OK; /* a failure here leaves the model usable */
  TRY(comm_agree(&model->context->comm, status));
  model->metadata = copy;
  return SHALE_OK;
}

void model_note_new_weights(shale_model *model) { model->version++; }

void model_keep_same_bits(shale_model *model) {
  if (model->same_bits || !model->depends_on_boxes) return;
  model->same_bits = true;
  model->version++;
}

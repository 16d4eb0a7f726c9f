/* A model's life: made, sealed, given its weights, and destroyed. */
#include "model/members.h"

#include "base/text.h"

shale_status model_create(shale_context *context, options *reader, shale_model **model) {
  shale_model settings = {.context = context};
  *model = NULL;
  settings.dtype = (shale_dtype)options_choice(reader, "dtype", SHALE_F32, "float32|float64");
  settings.seed = (uint64_t)options_integer(reader, "seed", 0, INT64_MIN, INT64_MAX);
  const layout_kind layout = (layout_kind)options_choice(reader, "layout", LAYOUT_COLUMN, LAYOUT_NAMES "|auto");
  settings.splits_grids = layout == LAYOUT_DOMAIN;
  settings.top = (scope){.prefix = "", .module_prefix = "", .layout = settings.splits_grids ? LAYOUT_COLUMN : layout};
  fault_keep(&reader->fault, grid_read_split(options_node(reader, "split"), &settings.split));
  TRY(context_device(context, options_device(reader, context->device), &settings.device));
  if (layout == LAYOUT_AUTO) settings.workload = model_read_workload(context, settings.device, reader);
  shale_model *made = pool_create_owner(sizeof *made);
  if (!made) return SHALE_ERROR_MEMORY;
  settings.pool = made->pool;
  settings.poison.model = made;
  settings.weights =
      (weight_list){.pool = &made->pool, .context = context, .device = settings.device, .dtype = settings.dtype};
  *made = settings;
  *model = made;
  return SHALE_OK;
}

static shale_status create(shale_context *context, pool *scratch, const char *text, shale_model **model) {
  option *map = NULL;
  options reader;
  TRY(comm_check(&context->comm, "shale_model_create(%s)", or_empty(text)));
  TRY(comm_agree(&context->comm, options_parse(scratch, text, &map)));
  options_open(&reader, map);
  shale_status status = model_create(context, &reader, model);
  return comm_agree(&context->comm, status != SHALE_OK ? status : options_close(&reader));
}

shale_status shale_model_create(shale_context *context, const char *options, shale_model **model) {
  ENTER_MAKING(model, context, context);
  pool scratch = {0};
  shale_status status = create(context, &scratch, options, model);
  pool_release(&scratch);
  if (status == SHALE_OK) return status;
  shale_model_destroy(*model);
  *model = NULL;
  return status;
}

void shale_model_destroy(shale_model *model) {
  if (model) pool_release(&model->pool);
}

/* Inputs come before the layers that read them, so one walk from the last layer finds all that the outputs need. */
static void mark_needed(shale_model *model) {
  pool scratch = {0};
  layer **order = POOL_NEW(&scratch, layer *, model->layer_count);
  int count = 0;
  for (layer *l = model->first; order && l; l = l->next) order[count++] = l;
  for (int i = 0; i < model->output_count; i++) model->outputs[i]->needed = true;
  while (count-- > 0)
    for (int i = 0; order[count]->needed && i < order[count]->input_count; i++) order[count]->inputs[i]->needed = true;
  if (!order) model->pool.status = scratch.status;
  pool_release(&scratch);
}

shale_status model_split_grid(const shale_model *model, pool *pool, grid_shape shape, grid *result) {
  const comm *comm = &model->context->comm;
  *result = grid_unsplit(model->context, comm->ranks, comm->rank);
  return model->splits_grids ? grid_split_evenly(pool, model->context, shape, model->split, result) : SHALE_OK;
}

static shale_status choose_grid(shale_model *model) {
  const layer *first = model->first;
  while (first && !layer_is_field(first)) first = first->next;
  model->grid = grid_unsplit(model->context, model->context->comm.ranks, model->context->comm.rank);
  if (!first) return SHALE_OK;
  if (model->uses_graph) return REFUSE("'%s' is a field, which cannot be in one model with graph layers", first->name);
  return model_split_grid(model, &model->pool, first->grid, &model->grid);
}

shale_status model_find_grids(const shale_model *model, grid_shape *shapes) {
  for (const layer *l = model->first; l; l = l->next)
    if (l->type) TRY(layer_find_grid(l, shapes, &shapes[l->position]));
  return SHALE_OK;
}

static shale_status seal(shale_model *model) {
  TRY(model->pool.status);
  if (model->layer_count == model->input_count) return REFUSE("the model has no layers");
  if (model->output_count == 0) shale_output(&model->top.previous->tensor);
  model->inputs = POOL_NEW(&model->pool, layer *, model->input_count);
  if (!model->inputs) return SHALE_ERROR_MEMORY;
  for (layer *l = model->first; l; l = l->next)
    if (!l->type) model->inputs[l->index] = l;
  mark_needed(model);
  if (model->top.layout == LAYOUT_AUTO) TRY(model_choose_layouts(model));
  TRY(choose_grid(model));
  return model->pool.status;
}

shale_status model_seal(shale_model *model) {
  if (!model->sealed && model->fault.status == SHALE_OK) fault_keep(&model->fault, seal(model));
  model->sealed = true;
  return fault_report(&model->fault);
}

static shale_status allocate_weights(shale_model *model) {
  TRY(model_seal(model));
  for (weight *w = model->weights.first; w; w = w->next) {
    w->value = matrix_allocate(&model->pool, model->context, model->device, w->value.local.dtype, w->value.layout);
    if (model->pool.status != SHALE_OK) return FAIL(model->pool.status, "%s, for '%s'", shale_error_message(), w->name);
  }
  return SHALE_OK;
}

static shale_status check_same_options(comm *comm, const layer *l, const option *node) {
  TRY(comm_check(comm, "shale_model_build, where '%s' has %s: %s (%d entries)", l->name,
                 node->key ? node->key : "options", node->text ? node->text : "...", node->count));
  for (const option *child = node->first; child; child = child->next) TRY(check_same_options(comm, l, child));
  return SHALE_OK;
}

/* Only for a model that is sound on all ranks: one rank's failure in a builder is no disagreement. */
static shale_status check_same_layers(comm *comm, const shale_model *model) {
  TRY(comm_check(comm, "shale_model_build with %d layers and %d outputs", model->layer_count, model->output_count));
  for (const layer *l = model->first; l; l = l->next) {
    TRY(comm_check(comm, "shale_model_build, where '%s' is %s of width %lld", l->name,
                   l->type ? l->type_name : "an input", (long long)l->width));
    if (l->place.depth == 0) TRY(check_same_options(comm, l, l->options));
  }
  return SHALE_OK;
}

static shale_status build(shale_model *model) {
  comm *comm = &model->context->comm;
  TRY(comm_check(comm, "shale_model_build"));
  TRY(comm_agree(comm, allocate_weights(model)));
  if (comm->checking) TRY(check_same_layers(comm, model));
  model_advise(model);
  plan *plan = context_plan(model->context, model->device);
  for (const weight *w = model->weights.first; w; w = w->next) {
    initializer_record(plan, w->initializer, philox_key(model->seed, PURPOSE_WEIGHT, (uint64_t)w->index), &w->value);
    if (w->zero_row > 0) plan_fill(plan, block_part(w->value.local, w->zero_row - 1, 1, 0, w->value.local.columns), 0);
  }
  TRY(context_run(model->context, true));
  model->built = true;
  return model_load_module_files(model);
}

shale_status shale_model_build(shale_model *model) {
  ENTER(model);
  if (model->built) return fault_report(&model->fault);
  shale_status status = build(model);
  /* From here on every rank holds the same failure, whichever met it. */
  model->fault.status = SHALE_OK;
  fault_keep(&model->fault, status);
  model->built = model->sealed = true;
  return status;
}

void shale_model_set_mask(shale_model *model, const shale_matrix *mask) {
  if (model) model->mask = mask;
}

void shale_model_set_lengths(shale_model *model, const shale_matrix *lengths) {
  if (model) model->lengths = lengths;
}

shale_dtype shale_model_dtype(const shale_model *model) { return model ? model->dtype : SHALE_F32; }

int shale_model_input_count(const shale_model *model) { return model ? model->input_count : 0; }

int shale_model_output_count(const shale_model *model) { return model ? model->output_count : 0; }

int shale_model_weight_count(const shale_model *model) { return model ? model->weights.count : 0; }

int64_t shale_model_input_width(const shale_model *model, int index) {
  if (!model) return 0;
  return model->inputs && index >= 0 && index < model->input_count ? layer_sample_entries(model->inputs[index]) : 0;
}

int64_t shale_model_output_width(const shale_model *model, int index) {
  if (!model) return 0;
  return index >= 0 && index < model->output_count ? layer_sample_entries(model->outputs[index]) : 0;
}

const char *shale_model_weight_name(const shale_model *model, int index) {
  if (!model) return NULL;
  return index >= 0 && index < model->weights.count ? model->weights.at[index]->name : NULL;
}

shale_status shale_model_weight(shale_model *model, const char *name, shale_matrix **result) {
  if (result) *result = NULL;
  ENTER(model, name, result);
  TRY(shale_model_build(model));
  weight *found = model_find_weight(model, name);
  if (found) {
    *result = &found->value;
    return SHALE_OK;
  }
  suggestion nearest = {.typed = name};
  for (const weight *w = model->weights.first; w; w = w->next) suggestion_offer(&nearest, w->name);
  return REFUSE("the model has no weight '%s'%s", name, suggestion_phrase(&nearest).text);
}

/* Inference by one thread, in tiles of samples that stay in its cache through all the layers. */
#include "model/workspace.h"

/* A plan for one count of samples. Recording another reuses its memory. */
typedef struct {
  plan plan;
  int64_t count;
  int version;
  matrix *ends; /* the inputs' buffers, then the outputs' */
} tiling;

struct shale_workspace {
  pool pool;
  const shale_model *model;
  shale_dtype dtype;
  int64_t tile;
  grid unsplit;
  arena arena;
  tiling whole, rest;
  block *blocks;
};

bool workspace_suits(const shale_model *model) {
  for (const layer *l = model->first; l; l = l->next)
    if (l->layout != LAYOUT_COLUMN) return false;
  return model->device->host && !model->uses_graph;
}

int64_t workspace_tile(const shale_workspace *workspace) { return workspace->tile; }

static shale_status record(shale_workspace *workspace, tiling *t, int64_t count) {
  const shale_model *model = workspace->model;
  plan *plan = &t->plan;
  t->count = 0;
  plan_begin(plan, NULL, model->device, &model->context->registry, &workspace->arena);
  domain domains[DOMAIN_KINDS] = {[DOMAIN_SAMPLES] = domain_of_samples(rule_whole(count))};
  domains[DOMAIN_SAMPLES].grid = &workspace->unsplit;
  tape tape;
  model_begin_tape(&tape, model, plan, NULL, domains);
  value **inputs = POOL_NEW(&plan->pool, value *, model->input_count);
  t->ends = POOL_NEW(&plan->pool, matrix, model->input_count + model->output_count);
  if (!inputs || !t->ends) return SHALE_ERROR_MEMORY;
  for (int i = 0; i < model->input_count; i++) {
    const layer *input = model->inputs[i];
    form given = form_on(&tape, &domains[DOMAIN_SAMPLES], layer_sample_entries(input));
    given.dtype = end_dtype(input);
    inputs[i] = tape_buffer(&tape, given);
    t->ends[i] = value_matrix(&tape, inputs[i]);
    plan_hold(plan, t->ends[i].local);
  }
  model_record_prediction(&tape, model, inputs, (silencing){0}, true, t->ends + model->input_count);
  TRY(plan_finish(plan));
  t->count = count;
  t->version = model->version;
  return SHALE_OK;
}

static void copy(device *device, block from, block to) { device->run(device, &COPY_KERNEL(from, to, false), 0, 1); }

shale_status workspace_run(shale_workspace *workspace, const block *blocks, int64_t first, int64_t end, int threads) {
  const shale_model *model = workspace->model;
  for (; first < end; first += workspace->tile) {
    int64_t count = MIN(workspace->tile, end - first);
    tiling *t = count == workspace->tile ? &workspace->whole : &workspace->rest;
    if (t->count != count || t->version != model->version) TRY(record(workspace, t, count));
    for (int i = 0; i < model->input_count; i++)
      copy(model->device, block_columns(blocks[i], first, count), plan_resolve(&t->plan, t->ends[i].local));
    t->plan.threads = threads;
    plan_run(&t->plan);
    if (plan_failed(&t->plan)) {
      t->count = 0;
      return fault_report(&t->plan.fault);
    }
    for (int i = model->input_count; i < model->input_count + model->output_count; i++)
      copy(model->device, plan_resolve(&t->plan, t->ends[i].local), block_columns(blocks[i], first, count));
  }
  return SHALE_OK;
}

/* A small model's tile stays near the level 1 cache. A large one's is wider, so that its weights are fetched seldom.
 * A field's cells do that already. */
static int64_t choose_tile(const shale_model *model) {
  int64_t entries = 0;
  for (const weight *w = model->weights.first; w; w = w->next) entries += block_entries(w->value.local);
  int64_t tile = entries * (int64_t)dtype_size(model->dtype) <= 128 << 10 ? 96 : 264;
  for (const layer *l = model->first; l; l = l->next)
    if (layer_is_field(l)) tile = MIN(tile, MAX((1 << 17) / layer_sample_entries(l), 1));
  return tile;
}

static shale_status set_up(shale_workspace *workspace, const shale_model *model, const char *text) {
  options reader;
  TRY(options_open_text(&reader, &workspace->pool, text));
  workspace->dtype = (shale_dtype)options_choice(&reader, "dtype", (int)model->dtype, "float32|float64");
  TRY(options_close(&reader));
  workspace->model = model;
  workspace->tile = choose_tile(model);
  workspace->unsplit = grid_unsplit(model->context, 1, 0);
  workspace->blocks = POOL_NEW(&workspace->pool, block, model->input_count + model->output_count);
  TRY(workspace->pool.status);
  /* Both are recorded now, at the largest size, so that no later call allocates. */
  TRY(record(workspace, &workspace->whole, workspace->tile));
  return record(workspace, &workspace->rest, workspace->tile);
}

shale_status shale_workspace_create(const shale_model *model, const char *options, shale_workspace **workspace) {
  if (workspace) *workspace = NULL;
  ENTER(model, workspace);
  if (!model->built) return REFUSE("a workspace needs a model that is built: call shale_model_build first");
  TRY(fault_report(&model->fault));
  if (!workspace_suits(model)) return REFUSE("a workspace needs a CPU model in column layout, without graph layers");
  shale_workspace *made = pool_create_owner(sizeof *made);
  shale_status status = made ? set_up(made, model, options) : SHALE_ERROR_MEMORY;
  if (status == SHALE_OK)
    *workspace = made;
  else
    shale_workspace_destroy(made);
  return status;
}

void shale_workspace_destroy(shale_workspace *workspace) {
  if (!workspace) return;
  plan_release(&workspace->whole.plan);
  plan_release(&workspace->rest.plan);
  arena_release(&workspace->arena);
  pool_release(&workspace->pool);
}

const shale_model *shale_workspace_model(const shale_workspace *workspace) {
  return workspace ? workspace->model : NULL;
}

shale_dtype shale_workspace_dtype(const shale_workspace *workspace) { return workspace ? workspace->dtype : SHALE_F32; }

shale_status shale_workspace_predict(shale_workspace *workspace, int64_t count, const void *const *inputs,
                                     void *const *outputs) {
  ENTER(workspace);
  const shale_model *model = workspace->model;
  if (count < 0) return REFUSE("the count of samples is %lld; expected 0 or more", (long long)count);
  if (count == 0) return SHALE_OK;
  if (!inputs || !outputs) return REFUSE("the list of inputs or of outputs is NULL");
  for (int i = 0; i < model->input_count + model->output_count; i++) {
    int output = i - model->input_count;
    const void *data = output < 0 ? inputs[i] : outputs[output];
    int64_t width = layer_sample_entries(model_end(model, i));
    if (!data) return REFUSE("%s %d is NULL", output < 0 ? "input" : "output", output < 0 ? i : output);
    workspace->blocks[i] = block_of(data, workspace->dtype, width, count, width);
  }
  return workspace_run(workspace, workspace->blocks, 0, count, 1);
}

/* Prediction on distributed matrices: by each thread on its own where that can be, else by all ranks together. */
#include "model/tiles.h"
#include "model/workspace.h"

/* The samples that repay a thread of their own, and the weights that repay a barrier after each layer. */
enum { LEAST_SHARE = 24, SHARED_WEIGHT_ENTRIES = 1 << 17 };

typedef struct predictor {
  pool pool;
  runner runner;
  matrix *outputs; /* the caller's, or stand-ins that are aligned with the samples */
  block *blocks;
  shale_workspace **workspaces; /* for each thread */
  fault *faults;
  int64_t weight_entries;
} predictor;

static void record(void *owner, recording *recording, tape *tape, value **streams) {
  const runner *runner = owner;
  const shale_model *model = runner->model;
  tiles_record(runner, recording, tape, streams);
  if (!recording->tiles)
    model_record_prediction(tape, model, streams, silencing_of(model, streams), false, recording->outputs);
}

/* The cells of a field give the threads enough to share. */
static bool suits_threads(const shale_model *model) { return workspace_suits(model) && !model->has_fields; }

static void release_workspace(void *owner, void *workspace) { shale_workspace_destroy(workspace); }

static void release_predictor(void *owner, void *resource) { pool_release(&((predictor *)resource)->pool); }

static shale_status set_up(predictor *p, shale_model *model) {
  int threads = model->context->cpu.threads;
  p->runner.record = record;
  p->runner.owner = &p->runner;
  p->outputs = POOL_NEW(&p->pool, matrix, model->output_count);
  p->blocks = POOL_NEW(&p->pool, block, model->input_count + model->output_count);
  p->workspaces = POOL_NEW(&p->pool, shale_workspace *, threads);
  p->faults = POOL_NEW(&p->pool, fault, threads);
  for (const weight *w = model->weights.first; w; w = w->next) p->weight_entries += block_entries(w->value.local);
  TRY(runner_init(&p->runner, &p->pool, model));
  for (int i = 0; suits_threads(model) && i < threads; i++) {
    TRY(shale_workspace_create(model, NULL, &p->workspaces[i]));
    if (!pool_defer(&p->pool, release_workspace, NULL, p->workspaces[i])) return SHALE_ERROR_MEMORY;
  }
  return SHALE_OK;
}

static shale_status find_predictor(shale_model *model) {
  if (model->predictor) return SHALE_OK;
  predictor *made = pool_create_owner(sizeof *made);
  bool kept = made && pool_defer(&model->pool, release_predictor, NULL, made);
  model->pool.status = SHALE_OK;
  TRY(comm_agree(&model->context->comm, kept ? set_up(made, model) : SHALE_ERROR_MEMORY));
  model->predictor = made;
  return SHALE_OK;
}

static void run_share(void *argument, teammate *self) {
  const int thread = self->thread, threads = self->threads;
  predictor *p = argument;
  int64_t count = p->blocks[0].columns, tile = workspace_tile(p->workspaces[0]);
  int64_t share = (count + threads - 1) / threads;
  if (share > 4 * tile) share = (share + tile - 1) / tile * tile;
  p->faults[thread].status = SHALE_OK;
  fault_keep(&p->faults[thread],
             workspace_run(p->workspaces[thread], p->blocks, thread * share, MIN(count, (thread + 1) * share), 1));
}

static shale_status predict_in_threads(predictor *p, shale_model *model) {
  comm *comm = &model->context->comm;
  for (int i = 0; i < model->input_count; i++) p->blocks[i] = p->runner.all.streams[i].local;
  for (int i = 0; i < model->output_count; i++) p->blocks[model->input_count + i] = p->outputs[i].local;
  const int64_t count = p->blocks[0].columns;
  const int threads = (int)MIN(model->device->threads, 1 + count / LEAST_SHARE);
  const double start = timer_now();
  /* With too few samples to go round, the threads of a large model share each layer instead. */
  if (threads < model->device->threads && p->weight_entries >= SHARED_WEIGHT_ENTRIES)
    fault_keep(&comm->fault, workspace_run(p->workspaces[0], p->blocks, 0, count, model->device->threads));
  else
    team_run(&model->device->team, threads, false, run_share, p);
  comm->seconds[PHASE_FORWARD] += timer_now() - start;
  for (int thread = 0; thread < threads; thread++) {
    fault_keep(&comm->fault, fault_report(&p->faults[thread]));
    p->faults[thread].status = SHALE_OK;
  }
  return SHALE_OK;
}

static shale_status predict_in_chunks(predictor *p, const shale_model *model) {
  runner *runner = &p->runner;
  const chunking chunking = runner_usual_chunking(runner);
  for (int64_t index = 0, count = runner_count_chunks(runner, chunking); index < count; index++) {
    recording *r = NULL;
    runner_select_chunk(runner, chunking, index);
    TRY(runner_feed(runner, FOR_PREDICTION, &runner->chunk, 0, &r));
    if (r->tiles)
      tiles_run(runner, r);
    else
      plan_run(&r->plan);
    for (int i = 0; i < model->output_count; i++) {
      matrix from = recording_resolve(r, r->outputs[i]);
      matrix to = runner_chunk_of(runner, p->outputs[i], stream_of_target(model, i));
      TRY(runner_transfer(&from, &to));
    }
  }
  return SHALE_OK;
}

/* Samples go through in tiles, so only the very same entries can be both read and written. */
static shale_status check_apart(const runner *runner, shale_matrix *const *outputs) {
  for (int i = 0; i < runner->model->input_count; i++)
    for (int k = 0; k < runner->model->output_count; k++) {
      const block in = runner->all.streams[i].local, out = outputs[k]->local;
      if (runner->all.streams[i].context && block_overlaps(in, out) && !block_is_same(in, out))
        return REFUSE("output %d overlaps input %d in memory; expected separate matrices, or the same one", k, i);
    }
  return SHALE_OK;
}

static bool is_aligned(const batch *all, const layer *end, const matrix *output) {
  if (!batch_is_divisible(all)) return true;
  const distribution layout = batch_layout(all, end->kind, end->width);
  return output->device == all->streams[0].device &&
         (layer_is_field(end) ? output->grid != NULL
                              : distribution_equal(&output->context->comm, &output->layout, &layout));
}

/* Where a rank's failure can be only its own, the ranks must vote. A solver's fields are spared that, so that in its
 * time loop a rank hears only from its neighbours: they are no views, and so cannot overlap in part. */
static bool needs_vote(const predictor *p, const shale_model *model) {
  for (int i = 0; i < model_end_count(model); i++)
    if (!(i < model->input_count ? p->runner.all.streams[i] : p->outputs[i - model->input_count]).grid) return true;
  return model->calls_host || !model->has_fields;
}

/* Chooses where each output is computed: in the caller's matrix if that holds the samples as the inputs do. */
static shale_status take_outputs(predictor *p, shale_model *model, shale_matrix *const *outputs, bool *direct) {
  runner *runner = &p->runner;
  comm *comm = &model->context->comm;
  *direct = true;
  for (int i = 0; i < model->output_count; i++) {
    const layer *l = model->outputs[i];
    TRY(runner_check(runner, outputs ? outputs[i] : NULL, "output", i, l->width, l));
    p->outputs[i] = *outputs[i];
    if (!model->has_fields) p->outputs[i].grid = NULL;
    *direct = *direct && is_aligned(&runner->all, l, outputs[i]);
  }
  if (*direct) return needs_vote(p, model) ? comm_agree(comm, check_apart(runner, outputs)) : SHALE_OK;

  device *device = runner->all.streams[0].device;
  for (int i = 0; i < model->output_count; i++) {
    const layer *l = model->outputs[i];
    p->outputs[i] = matrix_with_memory(
        &runner->call, batch_describe_end(&runner->all, &runner->call, l, device, end_dtype(l), l->width));
  }
  return comm_agree(comm, runner->call.status);
}

shale_status shale_model_predict(shale_model *model, const shale_graph *graph, shale_matrix *const *inputs,
                                 shale_matrix *const *outputs) {
  ENTER(model);
  TRY(shale_model_build(model));
  comm *comm = &model->context->comm;
  TRY(comm_check(comm, "shale_model_predict(%lld samples)",
                 (long long)(inputs && inputs[0] ? matrix_columns(inputs[0]) : 0)));
  TRY(find_predictor(model));
  predictor *p = model->predictor;
  bool direct = false;
  TRY(runner_take(&p->runner, &(dataset){.graph = graph, .inputs = inputs, .outputs = outputs}, NULL));
  TRY(take_outputs(p, model, outputs, &direct));
  TRY(runner_align(&p->runner));
  bool alone = batch_is_divisible(&p->runner.all) && suits_threads(model) && p->runner.all.streams[0].device->host;
  TRY(alone ? predict_in_threads(p, model) : predict_in_chunks(p, model));
  for (int i = 0; !direct && i < model->output_count; i++)
    TRY(runner_transfer_end(&p->runner, model->outputs[i], &p->outputs[i], outputs[i]));
  return needs_vote(p, model) ? comm_agree(comm, SHALE_OK) : fault_report(&comm->fault);
}

/* Keeps a recording of the model for each recent shape of batch, and feeds batches to it. */
#include "model/runner.h"

#include <string.h>

static void release(void *owner, void *unused) {
  runner *runner = owner;
  for (int i = 0; i < RUNNER_RECORDINGS; i++) {
    plan_release(&runner->recordings[i].once);
    plan_release(&runner->recordings[i].plan);
  }
  arena_release(&runner->arena);
  arena_release(&runner->once_arena);
  pool_release(&runner->call);
}

static batch blank_batch(pool *pool, const shale_model *model) {
  return (batch){.streams = POOL_NEW(pool, matrix, stream_count(model)),
                 .starts = POOL_NEW(pool, int64_t, model->context->comm.ranks + 1),
                 .grid = grid_resized(&model->grid, (grid_shape){0}),
                 .shapes = POOL_NEW(pool, grid_shape, model->has_fields ? model->layer_count : 0)};
}

shale_status runner_init(runner *runner, pool *pool, shale_model *model) {
  runner->model = model;
  runner->all = blank_batch(pool, model);
  runner->chunk = blank_batch(pool, model);
  const int64_t streams = model->has_fields ? stream_count(model) : 0;
  runner->cell_starts = POOL_NEW(pool, int64_t, streams * (model->context->comm.ranks + 1));
  pool_defer(pool, release, runner, NULL);
  return pool->status;
}

/* Scores compare with the targets as they were given, and not as the model would round them. */
static shale_dtype dtype_of_stream(const shale_model *model, recording_purpose purpose, int stream) {
  if (stream < model->input_count) return end_dtype(model->inputs[stream]);
  if (stream == stream_of_ids(model)) return SHALE_I64;
  if (stream >= stream_of_weights(model)) return model->dtype;
  return purpose == FOR_EVALUATION ? SHALE_F64 : end_dtype(model->outputs[stream - model->input_count]);
}

/* A constant input is read where it lies, if that suits; otherwise it is copied, once. */
static matrix constant_feed(const shale_model *model, recording *r, const matrix *given, shale_dtype dtype,
                            distribution layout) {
  if (given->device == model->device && given->local.dtype == dtype &&
      distribution_equal(&model->context->comm, &given->layout, &layout))
    return (matrix){.context = model->context, .device = model->device, .layout = layout, .local = given->local};
  return matrix_allocate(&r->plan.pool, model->context, model->device, dtype, layout);
}

/* Gives every stream that is present a feed, and a leaf for it. */
static value **record_feeds(tape *tape, const shale_model *model, recording *r, const batch *batch) {
  value **leaves = POOL_NEW(&r->plan.pool, value *, stream_count(model));
  for (int i = 0; leaves && i < stream_count(model); i++) {
    const matrix *given = &batch->streams[i];
    if (!given->context) continue;
    const domain *domain =
        given->grid ? tape_cells(tape, given->grid->shape) : tape->given_domains[stream_kind(model, i)];
    const distribution layout = {rule_whole(matrix_rows(given)), domain->given};
    const shale_dtype dtype = dtype_of_stream(model, r->purpose, i);
    const bool constant = batch_is_constant(batch, model, i);
    if (constant) r->constants[i] = given->local.address;
    r->feeds[i] = constant ? constant_feed(model, r, given, dtype, layout)
                           : matrix_buffer(&r->plan, model->context, dtype, layout);
    if (given->grid) r->feeds[i].grid = domain->grid;
    plan_hold(&r->plan, r->feeds[i].local);
    leaves[i] = tape_leaf(tape, r->feeds[i], domain);
    leaves[i]->constant = constant;
  }
  return leaves;
}

static shale_status begin_recording(runner *runner, recording_purpose purpose, const batch *batch, recording *r) {
  shale_model *model = runner->model;
  shale_context *context = model->context;
  pool *pool = &r->plan.pool;
  plan_begin(&r->once, &context->comm, model->device, &context->registry, &runner->once_arena);
  plan_begin(&r->plan, &context->comm, model->device, &context->registry, &runner->arena);
  r->plan.fuse = !model->unfused;
  r->plan.phase = PHASE_FORWARD;
  r->last_use = 0;
  r->primed = false;
  r->tiles = NULL;
  r->purpose = purpose;
  r->version = model->version;
  r->identity = batch->domains[DOMAIN_SAMPLES].identity;
  r->starts = pool_copy(pool, batch->starts, context->comm.ranks + 1, sizeof(int64_t));
  r->grid = grid_copy(pool, &batch->grid);
  r->feeds = POOL_NEW(pool, matrix, stream_count(model));
  r->outputs = POOL_NEW(pool, matrix, 3 * (int64_t)model->output_count);
  r->output_gradients = r->outputs ? r->outputs + model->output_count : NULL;
  r->input_gradients = POOL_NEW(pool, matrix, model->input_count);
  r->constants = POOL_NEW(pool, uintptr_t, model->input_count);
  return pool->status;
}

/* The batch's own ranges will change. On the tape, all of a group's ranks share the work on its plain samples. */
static domain samples_of(recording *r) {
  const comm *comm = &r->grid->context->comm;
  domain samples = domain_of_samples(rule_ranges(comm, OVER_ALL, r->starts));
  int64_t *spread = r->grid->parts > 1 ? POOL_NEW(&r->plan.pool, int64_t, comm->ranks + 1) : NULL;
  if (spread) samples.columns = rule_within_groups(r->grid, &samples.given, spread);
  samples.grid = r->grid;
  return samples;
}

static shale_status record(runner *runner, recording_purpose purpose, const batch *batch, recording *r) {
  const shale_model *model = runner->model;
  TRY(begin_recording(runner, purpose, batch, r));
  domain domains[DOMAIN_KINDS];
  memcpy(domains, batch->domains, sizeof domains);
  if (batch_is_divisible(batch)) domains[DOMAIN_SAMPLES] = samples_of(r);

  tape tape;
  model_begin_tape(&tape, model, &r->plan, r->identity ? &r->once : NULL, domains);
  value **streams = record_feeds(&tape, model, r, batch);
  if (streams) tape.sample_ids = streams[stream_of_ids(model)];
  if (tape_is_sound(&tape)) runner->record(runner->owner, r, &tape, streams);
  return SHALE_OK;
}

shale_status runner_draft(runner *runner, recording_purpose purpose, const batch *batch, recording *recording) {
  TRY(record(runner, purpose, batch, recording));
  return plan_compile(&recording->plan);
}

static bool fits(const runner *runner, const recording *r, recording_purpose purpose, const batch *batch) {
  const shale_model *model = runner->model;
  if (r->last_use == 0 || r->purpose != purpose || r->version != model->version ||
      r->identity != batch->domains[DOMAIN_SAMPLES].identity || !grids_are_alike(r->grid, &batch->grid) ||
      memcmp(r->starts, batch->starts, (size_t)(model->context->comm.ranks + 1) * sizeof(int64_t)) != 0)
    return false;
  for (int i = 0; i < stream_count(model); i++) {
    const matrix *given = &batch->streams[i], *feed = &r->feeds[i];
    if (!given->context != !feed->context) return false;
    if (given->context && matrix_rows(given) != matrix_rows(feed)) return false;
    if (given->grid && !grid_shapes_equal(given->grid->shape, feed->grid->shape)) return false;
    if (given->context && batch_is_constant(batch, model, i) != (feed->local.buffer == 0)) return false;
  }
  return true;
}

/* Whether any rank brings a constant input in other memory than the recording reads. */
static bool constants_moved(const runner *runner, const recording *r, const batch *batch) {
  int32_t moved = 0;
  if (!r->identity) return false;
  for (int i = 0; i < runner->model->input_count; i++)
    moved |= batch_is_constant(batch, runner->model, i) && r->constants[i] != batch->streams[i].local.address;
  comm_allreduce(&runner->model->context->comm, OVER_ALL, &moved, 1, SHALE_I32, REDUCE_MAX);
  return moved;
}

shale_status runner_prepare(runner *runner, recording_purpose purpose, const batch *batch, recording **result) {
  recording *chosen = runner->recordings;
  bool found = false;
  for (recording *r = runner->recordings; r < runner->recordings + RUNNER_RECORDINGS && !found; r++) {
    found = fits(runner, r, purpose, batch);
    if (found || r->last_use < chosen->last_use) chosen = r;
  }
  if (!found || constants_moved(runner, chosen, batch)) {
    shale_status status = record(runner, purpose, batch, chosen);
    if (status == SHALE_OK) status = plan_finish(&chosen->plan);
    if (status == SHALE_OK) status = plan_finish(&chosen->once);
    TRY(comm_agree(&runner->model->context->comm, status));
  }
  chosen->last_use = ++runner->clock;
  *result = chosen;
  return SHALE_OK;
}

matrix recording_resolve(const recording *recording, matrix buffer) {
  buffer.local = plan_resolve(&recording->plan, buffer.local);
  return buffer;
}

/* Fields cross to a GPU without a vote, so that a solver's rank still hears only from its neighbours. */
shale_status runner_transfer(const matrix *from, const matrix *to) {
  const bool crosses = from->device != to->device;
  if ((crosses && !(from->grid && to->grid)) || !distribution_equal(&to->context->comm, &from->layout, &to->layout))
    return matrix_move(from, to, 0);
  if (crosses)
    matrix_cross(from, to);
  else if (block_entries(to->local) > 0 && !block_is_same(from->local, to->local))
    device_launch(to->device, &COPY_KERNEL(from->local, to->local, false));
  return SHALE_OK;
}

shale_status runner_transfer_end(runner *runner, const layer *end, const matrix *from, const matrix *to) {
  const bool unfolds = layer_is_field(end) && !(from->grid && to->grid);
  return unfolds ? field_move(&runner->call, from, to, end->order) : runner_transfer(from, to);
}

shale_status runner_feed(runner *runner, recording_purpose purpose, const batch *batch, int first_stream,
                         recording **result) {
  TRY(runner_prepare(runner, purpose, batch, result));
  recording *r = *result;
  for (int i = first_stream; i < stream_count(runner->model); i++) {
    if (!r->feeds[i].context || (r->primed && batch_is_constant(batch, runner->model, i))) continue;
    matrix feed = recording_resolve(r, r->feeds[i]);
    TRY(runner_transfer(&batch->streams[i], &feed));
  }
  if (!r->primed) plan_run(&r->once);
  r->primed = true;
  return SHALE_OK;
}

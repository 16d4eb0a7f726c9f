/* Keeps a recording of the model for each recent shape of batch, and feeds samples to it. */
#include "layers/runner.h"

#include "graph/graph.h"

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

static samples blank_samples(pool *pool, const shale_model *model) {
  return (samples){.streams = POOL_NEW(pool, matrix, stream_count(model)),
                   .starts = POOL_NEW(pool, int64_t, model->context->comm.ranks + 1)};
}

shale_status runner_init(runner *runner, pool *pool, shale_model *model) {
  runner->model = model;
  runner->samples = blank_samples(pool, model);
  runner->chunk = blank_samples(pool, model);
  pool_defer(pool, release, runner, NULL);
  return pool->status;
}

static tensor_kind kind_of_stream(const shale_model *model, int stream) {
  if (stream < model->input_count) return model->inputs[stream]->kind;
  if (stream == stream_of_ids(model)) return KIND_SAMPLE;
  return model->outputs[stream == stream_of_weights(model) ? 0 : stream - model->input_count]->kind;
}

static bool is_constant(const shale_model *model, const samples *samples, int stream) {
  return samples->graph && stream < model->input_count && model->inputs[stream]->constant;
}

/* Scores compare with the targets as they were given, and not as the model would round them. */
static shale_dtype dtype_of_stream(const shale_model *model, recording_purpose purpose, int stream) {
  if (stream < model->input_count) return layer_outer_dtype(model->inputs[stream]);
  if (stream == stream_of_ids(model)) return SHALE_I64;
  if (stream == stream_of_weights(model)) return model->dtype;
  return purpose == FOR_EVALUATION ? SHALE_F64 : layer_outer_dtype(model->outputs[stream - model->input_count]);
}

/* A constant input is read where it lies, if that suits; otherwise it is copied, once. */
static matrix constant_feed(const shale_model *model, recording *r, const matrix *given, shale_dtype dtype,
                            distribution layout) {
  if (given->device == model->device && given->local.dtype == dtype &&
      distribution_equal(&model->context->comm, &given->layout, &layout))
    return (matrix){model->context, model->device, layout, given->local};
  return matrix_allocate(&r->plan.pool, model->context, model->device, dtype, layout);
}

/* Gives every stream that is present a feed, and a value for it. */
static value **record_feeds(tape *tape, recording *r, const samples *samples) {
  const shale_model *model = tape->model;
  const struct samples recorded = {samples->graph, NULL, r->starts};
  value **values = POOL_NEW(&r->plan.pool, value *, stream_count(model));
  for (int i = 0; values && i < stream_count(model); i++) {
    const matrix *given = &samples->streams[i];
    if (!given->context) continue;
    bool constant = is_constant(model, samples, i);
    distribution layout =
        samples_layout(&recorded, &model->context->comm, kind_of_stream(model, i), matrix_rows(given));
    if (constant) r->constants[i] = given->local.address;
    const shale_dtype dtype = dtype_of_stream(model, r->purpose, i);
    r->feeds[i] = constant ? constant_feed(model, r, given, dtype, layout)
                           : matrix_buffer(&r->plan, model->context, dtype, layout);
    plan_hold(&r->plan, r->feeds[i].local);
    values[i] = tape_value(tape, r->feeds[i]);
    values[i]->constant = constant;
  }
  return values;
}

static shale_status record(runner *runner, recording_purpose purpose, const samples *samples, recording *r) {
  shale_model *model = runner->model;
  shale_context *context = model->context;
  comm *comm = &context->comm;
  plan_begin(&r->once, comm, model->device, &context->registry, &runner->once_arena);
  plan_begin(&r->plan, comm, model->device, &context->registry, &runner->arena);
  r->plan.fuse = !model->unfused;
  r->plan.phase = r->once.phase = PHASE_FORWARD;
  r->last_use = 0;
  r->primed = false;
  r->purpose = purpose;
  r->version = model->version;
  r->graph = samples->graph ? samples->graph->serial : 0;
  r->starts = pool_copy(&r->plan.pool, samples->starts, comm->ranks + 1, sizeof(int64_t));
  r->feeds = POOL_NEW(&r->plan.pool, matrix, stream_count(model));
  r->outputs = POOL_NEW(&r->plan.pool, matrix, model->output_count);
  r->output_gradients = POOL_NEW(&r->plan.pool, matrix, model->output_count);
  r->input_gradients = POOL_NEW(&r->plan.pool, matrix, model->input_count);
  r->constants = POOL_NEW(&r->plan.pool, uintptr_t, model->input_count);
  TRY(r->plan.pool.status);

  tape tape = {.plan = &r->plan, .once = &r->once, .model = model, .graph = samples->graph};
  tape.domains[KIND_SAMPLE].columns = rule_ranges(comm, OVER_ALL, r->starts);
  if (samples->graph) {
    tape.domains[KIND_SAMPLE] = (domain){graph_columns(samples->graph, false), samples->graph->own_ids};
    tape.domains[KIND_EDGE].columns = graph_columns(samples->graph, true);
    /* Constants have memory from the start, and a sketch must take none. */
    if (samples->graph->sketch) tape.once = NULL;
  }
  value **streams = record_feeds(&tape, r, samples);
  if (!samples->graph) tape.domains[KIND_SAMPLE].ids = r->feeds[stream_of_ids(model)].local;
  if (plan_check(&r->plan, SHALE_OK)) runner->record(runner->owner, r, &tape, streams);
  return SHALE_OK;
}

shale_status runner_draft(runner *runner, recording_purpose purpose, const samples *samples, recording *recording) {
  TRY(record(runner, purpose, samples, recording));
  return plan_compile(&recording->plan);
}

static bool fits(const runner *runner, const recording *r, recording_purpose purpose, const samples *samples) {
  const shale_model *model = runner->model;
  if (r->last_use == 0 || r->purpose != purpose || r->version != model->version ||
      r->graph != (samples->graph ? samples->graph->serial : 0) ||
      memcmp(r->starts, samples->starts, (size_t)(model->context->comm.ranks + 1) * sizeof(int64_t)) != 0)
    return false;
  for (int i = 0; i < stream_count(model); i++) {
    const matrix *given = &samples->streams[i], *feed = &r->feeds[i];
    if (!given->context != !feed->context) return false;
    if (given->context && is_constant(model, samples, i) != (feed->local.buffer == 0)) return false;
  }
  return true;
}

/* Whether any rank brings a constant input in other memory than the recording reads. */
static bool constants_moved(const runner *runner, const recording *r, const samples *samples) {
  int32_t moved = 0;
  if (!samples->graph) return false;
  for (int i = 0; i < runner->model->input_count; i++)
    moved |= is_constant(runner->model, samples, i) && r->constants[i] != samples->streams[i].local.address;
  comm_allreduce(&runner->model->context->comm, OVER_ALL, &moved, 1, SHALE_I32, REDUCE_MAX);
  return moved;
}

shale_status runner_prepare(runner *runner, recording_purpose purpose, const samples *samples, recording **result) {
  recording *chosen = runner->recordings;
  bool found = false;
  for (recording *r = runner->recordings; r < runner->recordings + RUNNER_RECORDINGS && !found; r++) {
    found = fits(runner, r, purpose, samples);
    if (found || r->last_use < chosen->last_use) chosen = r;
  }
  if (!found || constants_moved(runner, chosen, samples)) {
    shale_status status = record(runner, purpose, samples, chosen);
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

shale_status runner_transfer(const matrix *from, const matrix *to) {
  if (from->device != to->device || !distribution_equal(&to->context->comm, &from->layout, &to->layout))
    return matrix_move(from, to, 0);
  if (block_entries(to->local) > 0 && !block_is_same(from->local, to->local))
    device_launch(to->device, &COPY_KERNEL(from->local, to->local, false));
  return SHALE_OK;
}

shale_status runner_feed(const runner *runner, recording *recording, const samples *samples) {
  for (int i = 0; i < stream_count(runner->model); i++) {
    if (!recording->feeds[i].context || (recording->primed && is_constant(runner->model, samples, i))) continue;
    matrix feed = recording_resolve(recording, recording->feeds[i]);
    TRY(runner_transfer(&samples->streams[i], &feed));
  }
  if (!recording->primed) plan_run(&recording->once);
  recording->primed = true;
  return SHALE_OK;
}

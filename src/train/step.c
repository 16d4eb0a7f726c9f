/* Runs a training step: whole, in micro-batches, or in three parts for the caller. */
#include "train/batches.h"
#include "train/ledger.h"

/* A GPU runs ahead of the host by at most this many steps. */
enum { UNSETTLED_STEPS = 32 };

/* Runs a part of a step that writes in the ledger. The host reads that at once where waiting is free, or where the
 * caller's code may have failed. */
static shale_status run_part(shale_trainer *trainer, recording *r, int from, int to) {
  const shale_model *model = trainer->model;
  plan_run_part(&r->plan, from, to);
  trainer->progress.steps += to == PLAN_END; /* settling takes it back if it was refused */
  trainer->unsettled++;
  const bool settles = model->device->host || model->calls_host || trainer->unsettled >= UNSETTLED_STEPS;
  return settles ? trainer_settle(trainer) : SHALE_OK;
}

static shale_status run_backward(shale_trainer *trainer, recording *r, int from) {
  plan_run_part(&r->plan, from, r->pauses.before_update);
  return trainer->model->calls_host ? comm_agree(&trainer->model->context->comm, SHALE_OK) : SHALE_OK;
}

/* A step with fewer samples is recorded afresh, in any of the runner's places, and must find its memory there. */
static shale_status stock_recordings(shale_trainer *trainer, const recording *like) {
  const int leader = grid_rank(like->grid, like->grid->group, 0);
  if (trainer->stocked || like->identity || like->starts[leader + 1] == like->starts[leader]) return SHALE_OK;
  for (recording *r = trainer->runner.recordings; r < trainer->runner.recordings + RUNNER_RECORDINGS; r++)
    if (r != like) TRY(pool_stock(&r->plan.pool, &like->plan.pool));
  trainer->stocked = true;
  return SHALE_OK;
}

static shale_status feed(batch_source *source, int64_t micro_batch, recording_purpose purpose, int first_stream,
                         recording **r) {
  shale_trainer *trainer = source->trainer;
  TRY(batches_feed(source, micro_batch, purpose, first_stream, r));
  if (!source->dealer) fault_keep(&trainer->model->context->comm.fault, stock_recordings(trainer, *r));
  return SHALE_OK;
}

static shale_status run_whole(batch_source *source) {
  shale_trainer *trainer = source->trainer;
  recording *r = NULL;
  TRY(feed(source, 0, FOR_STEP, 0, &r));
  ledger_write_orders(trainer);
  if (!trainer->model->calls_host) return run_part(trainer, r, 0, PLAN_END);
  TRY(run_part(trainer, r, 0, r->pauses.after_loss));
  TRY(run_backward(trainer, r, r->pauses.after_loss));
  return run_part(trainer, r, r->pauses.before_update, PLAN_END);
}

/* What passes from one stretch to another is in the trainer's own memory, so each may be of another recording. */
static shale_status run_micro_batches(batch_source *source) {
  shale_trainer *trainer = source->trainer;
  recording *r = NULL;
  int64_t index = 0;
  do {
    TRY(feed(source, index, FOR_MICRO_BATCH, stream_of_target(trainer->model, 0), &r));
    plan_run_part(&r->plan, index == 0 ? 0 : r->pauses.before_weighing, r->pauses.after_weighing);
  } while (++index < source->micro_batches);
  plan_run_part(&r->plan, r->pauses.after_weighing, r->pauses.before_forward);

  ledger_write_orders(trainer);
  for (index = 0; index < source->micro_batches; index++) {
    TRY(feed(source, index, FOR_MICRO_BATCH, 0, &r));
    TRY(run_backward(trainer, r, r->pauses.before_forward));
  }
  return run_part(trainer, r, r->pauses.before_update, PLAN_END);
}

shale_status trainer_run_step(batch_source *source) {
  shale_trainer *trainer = source->trainer;
  if (trainer->settings.accumulates && trainer->passes > 0)
    WARN(&trainer->model->context->comm, "a whole step drops the gradients that were accumulated; update before it");
  trainer->passes = 0;
  return source->micro_batches > 1 ? run_micro_batches(source) : run_whole(source);
}

shale_status shale_trainer_step(shale_trainer *trainer, const shale_graph *graph, shale_matrix *const *inputs,
                                shale_matrix *const *targets) {
  ENTER(trainer);
  const dataset samples = trainer_dataset(trainer, graph, inputs, targets);
  batch_source source;
  TRY(trainer_take(trainer, "step", &samples));
  TRY(batches_open_step(&source, trainer));
  return trainer_run_step(&source);
}

/* ---- A step in parts ---- */

/* Checks the caller's matrices, one for each output, or none. */
static shale_status check_outputs(const shale_trainer *trainer, shale_matrix *const *given, const char *role) {
  const shale_model *model = trainer->model;
  for (int i = 0; given && i < model->output_count; i++)
    TRY(runner_check(&trainer->runner, given[i], role, i, model->outputs[i]->width, model->outputs[i]));
  return SHALE_OK;
}

shale_status shale_trainer_forward(shale_trainer *trainer, const shale_graph *graph, shale_matrix *const *inputs,
                                   shale_matrix *const *targets, shale_matrix *const *outputs) {
  ENTER(trainer);
  const shale_model *model = trainer->model;
  recording *r = NULL;
  dataset samples = trainer_dataset(trainer, graph, inputs, targets);
  samples.outputs = outputs;
  TRY(trainer_take(trainer, "forward", &samples));
  if (trainer->settings.micro_batch)
    WARN(&model->context->comm, "micro_batch has no effect on a step in parts, which can accumulate instead");
  TRY(check_outputs(trainer, outputs, "output"));
  batch_source source = {.trainer = trainer, .micro_batches = 1};
  TRY(feed(&source, 0, targets ? FOR_OPEN_STEP : FOR_OPEN_MODEL, 0, &r));
  ledger_write_orders(trainer);
  if (model->calls_host) TRY(run_part(trainer, r, 0, r->pauses.after_loss));
  TRY(run_part(trainer, r, model->calls_host ? r->pauses.after_loss : 0, r->pauses.after_forward));
  for (int i = 0; outputs && i < model->output_count; i++) {
    matrix own = recording_resolve(r, r->outputs[i]);
    TRY(runner_transfer_end(&trainer->runner, model->outputs[i], &own, outputs[i]));
  }
  trainer->open = r;
  trainer->open_stage = OPEN_FORWARD_DONE;
  return SHALE_OK;
}

static void copy_buckets(const shale_trainer *trainer, const block *from, const block *to, bool accumulate) {
  for (int i = 0; i < BUCKETS; i++)
    if (to[i].rows > 0) device_launch(trainer->model->device, &COPY_KERNEL(from[i], to[i], accumulate));
}

shale_status shale_trainer_backward(shale_trainer *trainer, shale_matrix *const *output_gradients) {
  ENTER(trainer);
  recording *r = trainer->open;
  TRY(comm_check(&trainer->model->context->comm, "shale_trainer_backward"));
  if (!r || trainer->open_stage != OPEN_FORWARD_DONE)
    return REFUSE("backward must directly follow shale_trainer_forward");
  if ((r->purpose == FOR_OPEN_MODEL) != (output_gradients != NULL))
    return REFUSE("backward takes the outputs' gradients if, and only if, forward had no targets");
  TRY(check_outputs(trainer, output_gradients, "output gradient"));
  for (int i = 0; output_gradients && i < trainer->model->output_count; i++) {
    matrix own = recording_resolve(r, r->output_gradients[i]);
    TRY(runner_transfer_end(&trainer->runner, trainer->model->outputs[i], output_gradients[i], &own));
  }

  const block *buckets = trainer->optimizer.buckets;
  const bool adds = trainer->settings.accumulates && trainer->passes > 0;
  if (adds) copy_buckets(trainer, buckets, trainer->earlier, false);
  shale_status status = run_backward(trainer, r, r->pauses.after_forward);
  if (adds) copy_buckets(trainer, trainer->earlier, buckets, status == SHALE_OK);
  trainer->open = status == SHALE_OK ? r : NULL;
  trainer->open_stage = OPEN_BACKWARD_DONE;
  trainer->passes += status == SHALE_OK;
  return status;
}

shale_status shale_trainer_update(shale_trainer *trainer) {
  ENTER(trainer);
  comm *comm = &trainer->model->context->comm;
  TRY(comm_check(comm, "shale_trainer_update"));
  if (!trainer->open || trainer->open_stage != OPEN_BACKWARD_DONE)
    return REFUSE("update must follow shale_trainer_backward");
  if (trainer->passes > 1 && !trainer->settings.accumulates)
    WARN(comm, "an update applies only the latest of several backward passes; to add them up, give the trainer the "
               "option \"accumulate: true\"");
  trainer->passes = 0;
  ledger_write_orders(trainer); /* the rate may have changed since forward */
  TRY(run_part(trainer, trainer->open, trainer->open->pauses.before_update, PLAN_END));
  trainer->open_stage = OPEN_UPDATE_DONE;
  return SHALE_OK;
}

shale_status shale_trainer_gradient(shale_trainer *trainer, const char *name, shale_matrix **gradient) {
  if (gradient) *gradient = NULL;
  ENTER(trainer, name, gradient);
  const shale_model *model = trainer->model;
  const weight *w = model_find_weight(model, name);
  const layer *input = model_find_layer(model, name);
  if (!trainer->open || trainer->open_stage == OPEN_FORWARD_DONE)
    return REFUSE("gradients follow shale_trainer_backward");
  if (w && !w->trained) return REFUSE("'%s' is not trained, so it has no gradient", name);
  if (w) {
    *gradient = &trainer->optimizer.parameters[w->index].gradient;
    return SHALE_OK;
  }
  if (!input || input->type) return REFUSE("the model has no weight or input '%s'", name);
  matrix held = trainer->open->input_gradients[input->index];
  if (!held.context) return REFUSE("the gradient of '%s' needs the trainer's option \"input_gradients: true\"", name);
  *gradient = &trainer->input_handles[input->index];
  **gradient = recording_resolve(trainer->open, held);
  return SHALE_OK;
}

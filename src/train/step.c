/* Runs a training step, whole or in three parts. */
#include "train/ledger.h"

#include <math.h>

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
  plan_run_part(&r->plan, from, r->before_update);
  return trainer->model->calls_host ? comm_agree(&trainer->model->context->comm, SHALE_OK) : SHALE_OK;
}

shale_status trainer_run_step(shale_trainer *trainer, recording *recording) {
  if (trainer->accumulates && trainer->passes > 0)
    WARN(&trainer->model->context->comm, "a whole step drops the gradients that were accumulated; update before it");
  trainer->passes = 0;
  ledger_write_orders(trainer);
  if (!trainer->model->calls_host) return run_part(trainer, recording, 0, PLAN_END);
  TRY(run_part(trainer, recording, 0, recording->after_loss));
  TRY(run_backward(trainer, recording, recording->after_loss));
  return run_part(trainer, recording, recording->before_update, PLAN_END);
}

/* A step with fewer samples is recorded afresh, in any of the runner's places, and must find its memory there. */
static shale_status stock_recordings(shale_trainer *trainer, const recording *like) {
  const int rank = trainer->model->context->comm.rank;
  if (trainer->stocked || like->graph || like->starts[rank + 1] == like->starts[rank]) return SHALE_OK;
  for (recording *r = trainer->runner.recordings; r < trainer->runner.recordings + RUNNER_RECORDINGS; r++)
    if (r != like) TRY(pool_stock(&r->plan.pool, &like->plan.pool));
  trainer->stocked = true;
  return SHALE_OK;
}

static shale_status prepare(shale_trainer *trainer, recording_purpose purpose, recording **r) {
  runner *runner = &trainer->runner;
  TRY(runner_prepare(runner, purpose, &runner->samples, r));
  fault_keep(&trainer->model->context->comm.fault, stock_recordings(trainer, *r));
  return runner_feed(runner, *r, &runner->samples);
}

shale_status shale_trainer_step(shale_trainer *trainer, const shale_graph *graph, shale_matrix *const *inputs,
                                shale_matrix *const *targets) {
  ENTER(trainer);
  recording *r = NULL;
  TRY(trainer_take(trainer, "step", graph, inputs, targets));
  TRY(prepare(trainer, FOR_STEP, &r));
  return trainer_run_step(trainer, r);
}

void trainer_restart_epoch(shale_trainer *trainer) {
  progress *p = &trainer->progress;
  p->loss_sum = p->weight_sum = 0;
  p->batches = p->samples = 0;
  trainer_resume(trainer);
}

shale_status shale_trainer_end_epoch(shale_trainer *trainer) {
  ENTER(trainer);
  TRY(comm_check(&trainer->model->context->comm, "shale_trainer_end_epoch"));
  TRY(trainer_settle(trainer));
  progress *p = &trainer->progress;
  p->train_loss = p->weight_sum != 0 ? p->loss_sum / p->weight_sum : NAN;
  p->epochs++;
  trainer_restart_epoch(trainer);
  return SHALE_OK;
}

/* ---- A step in parts ---- */

/* Checks the caller's matrices, one for each output, or none. */
static shale_status check_outputs(const shale_trainer *trainer, shale_matrix *const *given, const char *role) {
  const shale_model *model = trainer->model;
  for (int i = 0; given && i < model->output_count; i++)
    TRY(runner_check(&trainer->runner, given[i], role, i, model->outputs[i]->width, model->outputs[i]->kind));
  return SHALE_OK;
}

shale_status shale_trainer_forward(shale_trainer *trainer, const shale_graph *graph, shale_matrix *const *inputs,
                                   shale_matrix *const *targets, shale_matrix *const *outputs) {
  ENTER(trainer);
  const shale_model *model = trainer->model;
  recording *r = NULL;
  TRY(trainer_take(trainer, "forward", graph, inputs, targets));
  TRY(check_outputs(trainer, outputs, "output"));
  TRY(prepare(trainer, targets ? FOR_OPEN_STEP : FOR_OPEN_MODEL, &r));
  ledger_write_orders(trainer);
  if (model->calls_host) TRY(run_part(trainer, r, 0, r->after_loss));
  TRY(run_part(trainer, r, model->calls_host ? r->after_loss : 0, r->after_forward));
  for (int i = 0; outputs && i < model->output_count; i++) {
    matrix own = recording_resolve(r, r->outputs[i]);
    TRY(runner_transfer(&own, outputs[i]));
  }
  trainer->open = r;
  trainer->open_stage = OPEN_FORWARD_DONE;
  return SHALE_OK;
}

static void copy_buckets(const shale_trainer *trainer, const block *from, const block *to, bool accumulate) {
  for (int i = 0; i < COUNT(trainer->earlier); i++)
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
    TRY(runner_transfer(output_gradients[i], &own));
  }

  const block *buckets = trainer->optimizer.buckets;
  const bool adds = trainer->accumulates && trainer->passes > 0;
  if (adds) copy_buckets(trainer, buckets, trainer->earlier, false);
  shale_status status = run_backward(trainer, r, r->after_forward);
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
  if (trainer->passes > 1 && !trainer->accumulates)
    WARN(comm, "an update applies only the latest of several backward passes; to add them up, give the trainer the "
               "option \"accumulate: true\"");
  trainer->passes = 0;
  ledger_write_orders(trainer); /* the rate may have changed since forward */
  TRY(run_part(trainer, trainer->open, trainer->open->before_update, PLAN_END));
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

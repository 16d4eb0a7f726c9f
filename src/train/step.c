/* A training step: how it is recorded, and how it is run, whole or in three parts. */
#include "train/ledger.h"

#include <math.h>

/* A GPU runs ahead of the host by at most this many steps. */
enum { UNSETTLED_STEPS = 32 };

enum { AFTER_FORWARD, BEFORE_UPDATE };

loss_term *trainer_record_losses(shale_trainer *trainer, tape *tape, value **streams, block totals) {
  const shale_model *model = trainer->model;
  value **outputs = POOL_NEW(&tape->plan->pool, value *, model->output_count);
  loss_term *terms = POOL_NEW(&tape->plan->pool, loss_term, model->output_count);
  if (!outputs || !terms) return NULL;
  model_record(tape, streams, outputs);
  const value *weights = streams[stream_of_weights(model)];
  for (int i = 0; i < model->output_count; i++) {
    terms[i] =
        (loss_term){&trainer->losses[i], outputs[i], .totals = block_part(totals, (int64_t)i * TOTALS, TOTALS, 0, 1)};
    value *targets = streams[stream_of_target(model, i)];
    if (!targets) continue;
    if (model->outputs[i]->normalization.kind == NORMALIZE_AFFINE)
      targets = tape_normalize(tape, targets, &model->outputs[i]->normalization);
    terms[i].targets = targets->matrix.local;
    if (weights) terms[i].weights = weights->matrix.local;
    loss_record(tape, &terms[i], !tape->training);
  }
  return plan_check(tape->plan, SHALE_OK) ? terms : NULL;
}

/* Sums the totals over the ranks, and books them. */
static void record_accounts(shale_trainer *trainer, plan *plan, const loss_term *terms) {
  const int count = trainer->model->output_count;
  const block loss = LEDGER_BLOCK(trainer, accounts.step_loss, 1), bad = LEDGER_BLOCK(trainer, accounts.bad_step, 1);
  const block first_weight = block_part(terms[0].totals, TOTAL_WEIGHT, 1, 0, 1);
  plan_allreduce(plan, OVER_ALL, REDUCE_SUM, LEDGER_BLOCK(trainer, orders.stop, 2 + (int64_t)count * TOTALS));
  for (int i = 0; i < count; i++) {
    const block totals = terms[i].totals;
    PLAN_MAP(plan, "safe_div(a, b)",
             READS(block_part(totals, TOTAL_LOSS, 1, 0, 1), block_part(totals, TOTAL_WEIGHT, 1, 0, 1)), WRITES(loss),
             .accumulate = i > 0);
    plan_copy(plan, block_part(totals, TOTAL_BAD_LABELS, 1, 0, 1), LEDGER_BLOCK(trainer, accounts.bad_labels, 1), true);
  }
  PLAN_MAP(plan, "a * b", READS(loss, first_weight), WRITES(LEDGER_BLOCK(trainer, accounts.loss_sum, 1)),
           .accumulate = 1);
  plan_copy(plan, first_weight, LEDGER_BLOCK(trainer, accounts.weight_sum, 1), true);
  PLAN_MAP(plan, "where((a == 0) * (b - b != 0), c, a)", READS(bad, loss, LEDGER_BLOCK(trainer, orders.number, 1)),
           WRITES(bad));
  plan_copy(plan, LEDGER_BLOCK(trainer, orders.stop, 2), LEDGER_BLOCK(trainer, accounts.stop, 2), false);
}

typedef struct {
  recording *recording;
  value **inputs;
} open_ends;

static void pause_before_update(tape *tape, void *argument) {
  const open_ends *ends = argument;
  const shale_model *model = tape->model;
  matrix *gradients = ends->recording->results + 2 * (ptrdiff_t)model->output_count;
  for (int i = 0; i < model->input_count; i++) {
    value *input = ends->inputs[i];
    if (!input || !input->needs_gradient) continue;
    bool reached = false;
    gradients[i] = input->matrix;
    gradients[i].local = tape_gradient(tape, input, &reached);
    if (!reached) plan_fill(tape->plan, gradients[i].local, 0);
  }
  ends->recording->pauses[BEFORE_UPDATE] = plan_pause(tape->plan);
}

/* Holds the outputs for the caller, and, if there is no loss, buffers for the caller's gradients of them. */
static void record_open_outputs(tape *tape, recording *r, loss_term *terms) {
  const shale_model *model = tape->model;
  const int count = model->output_count;
  for (int i = 0; i < count; i++) {
    value *scaled = tape_denormalize(tape, terms[i].output, &model->outputs[i]->normalization);
    r->results[i] = scaled->matrix;
    if (r->purpose != FOR_OPEN_MODEL) continue;
    terms[i].output = scaled;
    r->results[count + i] = tape_buffer(tape, scaled->matrix.layout)->matrix;
    plan_hold(tape->plan, r->results[count + i].local);
  }
  for (int i = 0; i < count; i++) plan_hold(tape->plan, r->results[i].local);
}

void trainer_record_step(shale_trainer *trainer, recording *recording, tape *tape, value **streams) {
  const shale_model *model = trainer->model;
  const int count = model->output_count;
  const bool open = recording->purpose != FOR_STEP, has_loss = recording->purpose != FOR_OPEN_MODEL;
  plan *plan = tape->plan;
  tape->training = true;
  tape->step = ledger_block(trainer, offsetof(ledger, orders.step), SHALE_I64, 1);
  for (int i = 0; open && trainer->input_gradients && i < model->input_count; i++) {
    if (!streams[i]) continue;
    streams[i]->needs_gradient = true;
    streams[i]->constant = false;
  }
  loss_term *terms =
      trainer_record_losses(trainer, tape, streams, LEDGER_BLOCK(trainer, totals, (int64_t)count * TOTALS));
  if (!terms) return;
  if (has_loss) record_accounts(trainer, plan, terms);
  if (open) record_open_outputs(tape, recording, terms);
  recording->pauses[AFTER_FORWARD] = plan_pause(plan);

  plan->phase = PHASE_BACKWARD;
  for (int i = 0; i < count; i++) {
    if (has_loss) loss_record_gradient(tape, &terms[i]);
    if (has_loss || !terms[i].output->needs_gradient) continue;
    bool accumulate = false;
    block gradient = tape_gradient(tape, terms[i].output, &accumulate);
    plan_copy(plan, recording->results[count + i].local, gradient, accumulate);
  }
  optimizer_record(&trainer->optimizer, tape,
                   ledger_block(trainer, offsetof(ledger, orders.factors), model->dtype, UPDATE_FACTORS),
                   open || model->calls_host ? pause_before_update : NULL, &(open_ends){recording, streams});
  for (int i = 0; i < model->input_count; i++) plan_hold(plan, recording->results[2 * count + i].local);
}

void trainer_resume(shale_trainer *trainer) {
  const progress *p = &trainer->progress;
  device *device = trainer->model->device;
  device->upload(device, trainer->ledger, &(accounts){p->loss_sum, p->weight_sum, p->step_loss}, sizeof(accounts));
  trainer->unsettled = 0;
}

shale_status trainer_settle(shale_trainer *trainer) {
  if (trainer->unsettled == 0) return SHALE_OK;
  device *device = trainer->model->device;
  accounts a = {0};
  device->download(device, &a, trainer->ledger, sizeof a);
  trainer->unsettled = 0;
  shale_status status = SHALE_OK;
  if (!device->host || trainer->model->calls_host || a.fault != 0)
    status = comm_agree(&trainer->model->context->comm, device_finish(device));
  if (status == SHALE_OK && a.bad_labels != 0) status = loss_refuse_labels(a.bad_labels);
  if (status == SHALE_OK && a.bad_step != 0)
    status = FAIL(SHALE_ERROR_NUMERIC,
                  "the loss is NaN or infinite at step %.0f; try a lower learning rate, clip_norm, "
                  "or normalised data",
                  a.bad_step);
  if (status != SHALE_OK) {
    trainer_resume(trainer);
    return status;
  }
  trainer->progress.loss_sum = a.loss_sum;
  trainer->progress.weight_sum = a.weight_sum;
  trainer->progress.step_loss = a.step_loss;
  trainer->stop_agreed = a.stop != 0;
  return SHALE_OK;
}

static void write_orders(void *argument, int thread, int threads) {
  shale_trainer *trainer = argument;
  const shale_model *model = trainer->model;
  const progress *p = &trainer->progress;
  orders o = {p->steps, (double)p->steps + 1, .stop = trainer->stop_wanted,
              .fault = model->context->comm.fault.status != SHALE_OK};
  double factors[UPDATE_FACTORS];
  optimizer_factors(&trainer->optimizer, optimizer_rate(&trainer->optimizer, p->learning_rate, p->epochs), p->steps,
                    factors);
  for (int i = 0; i < UPDATE_FACTORS; i++) {
    if (model->dtype == SHALE_F32)
      o.factors.narrow[i] = (float)factors[i];
    else
      o.factors.wide[i] = factors[i];
  }
  model->device->upload(model->device, (char *)trainer->ledger + offsetof(ledger, orders), &o, sizeof o);
}

/* Where waiting is free, or the caller's code may have failed, the loss is looked at before any weight changes. */
static bool looks_first(const shale_model *model) { return model->device->host || model->calls_host; }

static shale_status run_forward(shale_trainer *trainer, recording *r, bool and_the_rest) {
  device_parallel(1, write_orders, trainer);
  plan_run_part(&r->plan, 0, and_the_rest ? PLAN_END : r->pauses[AFTER_FORWARD]);
  trainer->unsettled++;
  return looks_first(trainer->model) || trainer->unsettled == UNSETTLED_STEPS ? trainer_settle(trainer) : SHALE_OK;
}

static shale_status run_backward(shale_trainer *trainer, recording *r) {
  plan_run_part(&r->plan, r->pauses[AFTER_FORWARD], r->pauses[BEFORE_UPDATE]);
  return trainer->model->calls_host ? comm_agree(&trainer->model->context->comm, SHALE_OK) : SHALE_OK;
}

shale_status trainer_run_step(shale_trainer *trainer, recording *recording) {
  const shale_model *model = trainer->model;
  TRY(run_forward(trainer, recording, !looks_first(model)));
  if (model->calls_host) TRY(run_backward(trainer, recording));
  if (looks_first(model))
    plan_run_part(&recording->plan, recording->pauses[model->calls_host ? BEFORE_UPDATE : AFTER_FORWARD], PLAN_END);
  trainer->progress.steps++;
  return SHALE_OK;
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

static shale_status prepare(shale_trainer *trainer, int purpose, recording **r) {
  runner *runner = &trainer->runner;
  TRY(runner_prepare(runner, purpose, &runner->samples, r));
  fault_keep(&trainer->model->context->comm.fault, stock_recordings(trainer, *r));
  return runner_feed(runner, *r, &runner->samples);
}

shale_status shale_trainer_step(shale_trainer *trainer, const shale_graph *graph, shale_matrix *const *inputs,
                                shale_matrix *const *targets) {
  recording *r = NULL;
  TRY(trainer_take(trainer, "step", graph, inputs, targets));
  TRY(prepare(trainer, FOR_STEP, &r));
  return trainer_run_step(trainer, r);
}

shale_status shale_trainer_end_epoch(shale_trainer *trainer) {
  TRY(comm_check(&trainer->model->context->comm, "shale_trainer_end_epoch"));
  TRY(trainer_settle(trainer));
  progress *p = &trainer->progress;
  p->train_loss = p->weight_sum != 0 ? p->loss_sum / p->weight_sum : NAN;
  p->loss_sum = p->weight_sum = 0;
  p->batches = 0;
  p->epochs++;
  trainer_resume(trainer);
  return SHALE_OK;
}

/* Copies between the caller's matrices, one for each output, and the recording's results from `first` on. */
static shale_status transfer_outputs(shale_trainer *trainer, recording *r, shale_matrix *const *given, int first) {
  const shale_model *model = trainer->model;
  for (int i = 0; i < model->output_count; i++) {
    const layer *l = model->outputs[i];
    TRY(runner_check(&trainer->runner, given[i], first ? "output gradient" : "output", i, l->width, l->kind));
    matrix own = recording_resolve(r, r->results[first + i]);
    TRY(first ? runner_transfer(given[i], &own) : runner_transfer(&own, given[i]));
  }
  return SHALE_OK;
}

shale_status shale_trainer_forward(shale_trainer *trainer, const shale_graph *graph, shale_matrix *const *inputs,
                                   shale_matrix *const *targets, shale_matrix *const *outputs) {
  recording *r = NULL;
  TRY(trainer_take(trainer, "forward", graph, inputs, targets));
  TRY(prepare(trainer, targets ? FOR_OPEN_STEP : FOR_OPEN_MODEL, &r));
  TRY(run_forward(trainer, r, false));
  if (outputs) TRY(transfer_outputs(trainer, r, outputs, 0));
  trainer->open = r;
  trainer->open_part = AFTER_FORWARD;
  return SHALE_OK;
}

shale_status shale_trainer_backward(shale_trainer *trainer, shale_matrix *const *output_gradients) {
  recording *r = trainer->open;
  TRY(comm_check(&trainer->model->context->comm, "shale_trainer_backward"));
  if (!r || trainer->open_part != AFTER_FORWARD) return REFUSE("backward must directly follow shale_trainer_forward");
  if ((r->purpose == FOR_OPEN_MODEL) != (output_gradients != NULL))
    return REFUSE("backward takes the outputs' gradients if, and only if, forward had no targets");
  if (output_gradients) TRY(transfer_outputs(trainer, r, output_gradients, trainer->model->output_count));
  trainer->open = NULL;
  TRY(run_backward(trainer, r));
  trainer->open = r;
  trainer->open_part = BEFORE_UPDATE;
  return SHALE_OK;
}

shale_status shale_trainer_update(shale_trainer *trainer) {
  TRY(comm_check(&trainer->model->context->comm, "shale_trainer_update"));
  if (!trainer->open || trainer->open_part != BEFORE_UPDATE) return REFUSE("update must follow shale_trainer_backward");
  device_parallel(1, write_orders, trainer); /* the rate may have changed since forward */
  plan_run_part(&trainer->open->plan, trainer->open->pauses[BEFORE_UPDATE], PLAN_END);
  trainer->open_part++;
  trainer->progress.steps++;
  return SHALE_OK;
}

shale_status shale_trainer_gradient(shale_trainer *trainer, const char *name, shale_matrix **gradient) {
  const shale_model *model = trainer->model;
  const weight *w = model_find_weight(model, name);
  const layer *input = model_find_layer(model, name);
  *gradient = NULL;
  if (!trainer->open || trainer->open_part < BEFORE_UPDATE) return REFUSE("gradients follow shale_trainer_backward");
  if (w && !w->trained) return REFUSE("'%s' is not trained, so it has no gradient", name);
  if (w) {
    *gradient = &trainer->optimizer.parameters[w->index].gradient;
    return SHALE_OK;
  }
  if (!input || input->type) return REFUSE("the model has no weight or input '%s'", name);
  matrix held = trainer->open->results[2 * model->output_count + input->index];
  if (!held.context) return REFUSE("the gradient of '%s' needs the trainer's option \"input_gradients: true\"", name);
  *gradient = &trainer->input_handles[input->index];
  **gradient = recording_resolve(trainer->open, held);
  return SHALE_OK;
}

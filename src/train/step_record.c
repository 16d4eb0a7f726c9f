/* Records a training step: the model, its losses, their gradients and the update. */
#include "train/ledger.h"

loss_term *trainer_record_losses(shale_trainer *trainer, tape *tape, value **streams, block totals) {
  const shale_model *model = trainer->model;
  value **outputs = POOL_NEW(&tape->plan->pool, value *, model->output_count);
  loss_term *terms = POOL_NEW(&tape->plan->pool, loss_term, model->output_count);
  if (!outputs || !terms) return NULL;
  const value *weights = streams[stream_of_weights(model)];
  /* A node of weight 0 still speaks to its neighbours. */
  if (weights && tape->training && !tape->graph) tape->sample_weights = weights->matrix.local;
  model_record(tape, streams, outputs);
  for (int i = 0; i < model->output_count; i++) {
    terms[i] = (loss_term){.loss = &trainer->losses[i],
                           .output = outputs[i],
                           .totals = block_part(totals, (int64_t)i * TOTALS, TOTALS, 0, 1)};
    value *targets = streams[stream_of_target(model, i)];
    if (!targets) continue;
    if (model->outputs[i]->normalization.kind == NORMALIZE_AFFINE)
      targets = tape_normalize(tape, targets, &model->outputs[i]->normalization);
    terms[i].targets = tape_cast(tape, targets, model->dtype)->matrix.local;
    if (weights) terms[i].weights = weights->matrix.local;
    loss_record(tape, &terms[i], !tape->training);
  }
  return plan_check(tape->plan, SHALE_OK) ? terms : NULL;
}

/* All that a sound step changes, but for the trained weights. */
static void record_commit(const shale_trainer *trainer, const recording *r, tape *tape) {
  if (r->purpose != FOR_OPEN_MODEL) ledger_record_booking(trainer, tape->plan);
  if (tape->changes) tape_record_changes(tape, ledger_record_refusal(trainer, tape->plan));
}

/* Holds the outputs for the caller, and, if there is no loss, buffers for the caller's gradients of them. */
static void record_open_outputs(tape *tape, recording *r, loss_term *terms) {
  const shale_model *model = tape->model;
  for (int i = 0; i < model->output_count; i++) {
    value *scaled = tape_denormalize(tape, terms[i].output, &model->outputs[i]->normalization);
    r->outputs[i] = scaled->matrix;
    if (r->purpose != FOR_OPEN_MODEL) continue;
    terms[i].output = scaled;
    r->output_gradients[i] = tape_buffer(tape, scaled->matrix.local.dtype, scaled->matrix.layout)->matrix;
    plan_hold(tape->plan, r->output_gradients[i].local);
  }
  for (int i = 0; i < model->output_count; i++) plan_hold(tape->plan, r->outputs[i].local);
}

static void record_output_gradients(tape *tape, const recording *r, const loss_term *terms) {
  for (int i = 0; i < tape->model->output_count; i++) {
    if (r->purpose != FOR_OPEN_MODEL) {
      loss_record_gradient(tape, &terms[i]);
    } else if (terms[i].output->needs_gradient) {
      bool accumulate = false;
      block gradient = tape_gradient(tape, terms[i].output, &accumulate);
      plan_copy(tape->plan, r->output_gradients[i].local, gradient, accumulate);
    }
  }
}

static void record_input_gradients(tape *tape, recording *r, value **inputs) {
  for (int i = 0; i < tape->model->input_count; i++) {
    if (!inputs[i] || !inputs[i]->needs_gradient) continue;
    bool reached = false;
    const block gradient = tape_gradient(tape, inputs[i], &reached);
    if (!reached) plan_fill(tape->plan, gradient, 0);
    r->input_gradients[i] = inputs[i]->matrix;
    r->input_gradients[i].local = gradient;
    if (gradient.dtype == tape->model->dtype) continue;
    r->input_gradients[i].local = plan_buffer(tape->plan, tape->model->dtype, gradient.rows, gradient.columns);
    plan_copy(tape->plan, gradient, r->input_gradients[i].local, false);
  }
}

static void record_update(const shale_trainer *trainer, plan *plan, const updates *updates) {
  const block factors = ledger_block(trainer, offsetof(ledger, orders.factors), trainer->model->dtype, UPDATE_FACTORS);
  plan->phase = PHASE_UPDATE;
  ledger_record_gradient(trainer, plan, optimizer_record_clipping(updates, factors));
  plan_copy(plan, LEDGER_BLOCK(trainer, accounts.refused_step, 1), block_part(factors, FACTOR_REFUSED, 1, 0, 1), false);
  optimizer_record_update(updates, factors);
}

void trainer_record_step(shale_trainer *trainer, recording *recording, tape *tape, value **streams) {
  const shale_model *model = trainer->model;
  const bool open = recording->purpose != FOR_STEP;
  plan *plan = tape->plan;
  tape->training = true;
  tape->shows_outputs = open;
  tape->step = ledger_block(trainer, offsetof(ledger, orders.draw), SHALE_I64, 1);
  for (int i = 0; open && trainer->input_gradients && i < model->input_count; i++) {
    if (!streams[i]) continue;
    streams[i]->needs_gradient = true;
    streams[i]->constant = false;
  }

  loss_term *terms = trainer_record_losses(trainer, tape, streams,
                                           LEDGER_BLOCK(trainer, totals, (int64_t)model->output_count * TOTALS));
  if (!terms) return;
  if (recording->purpose != FOR_OPEN_MODEL) ledger_record_loss(trainer, plan);
  recording->after_loss = plan_pause(plan);
  /* An open step may never be updated, so what its forward part changes cannot wait for the gradients. */
  if (open) {
    record_commit(trainer, recording, tape);
    record_open_outputs(tape, recording, terms);
    recording->after_forward = plan_pause(plan);
  }

  plan->phase = PHASE_BACKWARD;
  record_output_gradients(tape, recording, terms);
  const updates *updates = optimizer_record_gradients(&trainer->optimizer, tape, open);
  if (!updates) return;
  record_input_gradients(tape, recording, streams);
  recording->before_update = plan_pause(plan);

  record_update(trainer, plan, updates);
  if (!open) record_commit(trainer, recording, tape);
  for (int i = 0; open && i < model->input_count; i++) plan_hold(plan, recording->input_gradients[i].local);
}

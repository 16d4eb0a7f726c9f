/* Records a training step: the model, its losses, their gradients and the update.
 *
 * A whole step runs straight through. An open one pauses for the caller. That of a micro-batch has stretches that are
 * run once for the batch, and two that are run for each micro-batch: one finds the weight that divides the loss, and
 * the other adds to the gradients. */
#include "train/ledger.h"

typedef struct {
  shale_trainer *trainer;
  recording *recording;
  tape *tape;
  value **streams, **weights, **outputs;
  value **output_gradients; /* the caller's, for a model without a loss */
  loss_term *terms;
  updates *updates;
} step_description;

static bool is_open(const recording *r) { return r->purpose == FOR_OPEN_STEP || r->purpose == FOR_OPEN_MODEL; }

loss_term *trainer_describe_targets(const shale_trainer *trainer, tape *tape, value **streams) {
  const shale_model *model = trainer->model;
  loss_term *terms = POOL_NEW(&tape->plan->pool, loss_term, model->output_count);
  for (int i = 0; terms && i < model->output_count; i++) {
    const normalization *own = &model->outputs[i]->normalization;
    value *targets = streams[stream_of_target(model, i)];
    /* An output that is also an input may have l1, which is not for targets. */
    targets = own->kind == NORMALIZE_AFFINE ? trainer_describe_scaled(trainer, tape, i, targets, describe_normalized)
                                            : tape_cast(tape, targets, tape->dtype);
    silencing by = silencing_of(model, streams);
    by.weights = streams[stream_of_weights(model)];
    if (by.weights && by.weights->form.channels > 1) by.weights = tape_slice(tape, by.weights, i, 1);
    value *weights = describe_weights_of(tape, targets, by);
    terms[i] = (loss_term){.loss = &trainer->settings.losses[i], .targets = targets, .given_weights = weights};
  }
  return terms;
}

/* ---- Steps on the trainer's own memory ---- */

static void record_opening(plan *plan, void *argument) {
  const step_description *s = argument;
  const shale_trainer *trainer = s->trainer;
  ledger_record_opening(trainer, plan);
  for (const weight *w = trainer->model->weights.first; w; w = w->next)
    if (w->statistic) plan_copy(plan, w->value.local, trainer->pending[w->index], false);
  if (s->recording->purpose == FOR_MICRO_BATCH) optimizer_record_zeroing(&trainer->optimizer, plan);
}

static void record_batch_weights(plan *plan, void *trainer) { ledger_record_batch_weights(trainer, plan); }

static void record_verdict(plan *plan, void *trainer) { ledger_record_loss(trainer, plan); }

/* All that a sound step changes, but for the trained weights. */
static void record_commit(plan *plan, void *argument) {
  const step_description *s = argument;
  const shale_trainer *trainer = s->trainer;
  if (s->recording->purpose != FOR_OPEN_MODEL) ledger_record_booking(trainer, plan);
  block refusals[SHALE_I64 + 1] = {0}; /* by dtype */
  for (const weight *w = trainer->model->weights.first; w; w = w->next) {
    const block held = w->value.local;
    if (!w->statistic) continue;
    if (!block_is_given(refusals[held.dtype])) refusals[held.dtype] = ledger_record_refusal(trainer, plan, held.dtype);
    PLAN_MAP(plan, "where(a, b, c)", READS(refusals[held.dtype], held, trainer->pending[w->index]), WRITES(held));
  }
}

static void record_update(step_description *s, plan *plan) {
  const shale_trainer *trainer = s->trainer;
  const block factors = ledger_block(trainer, offsetof(ledger, orders.factors), trainer->model->dtype, UPDATE_FACTORS);
  plan->phase = PHASE_UPDATE;
  ledger_record_gradient(trainer, plan, optimizer_record_clipping(s->updates, factors));
  if (!is_open(s->recording)) record_commit(plan, s);
  plan_copy(plan, LEDGER_BLOCK(trainer, accounts.refused_step, 1), block_part(factors, FACTOR_REFUSED, 1, 0, 1), false);
  optimizer_record_update(s->updates, factors);
}

/* ---- The tape ---- */

/* The feeds are filled again before the next stretch, so this one has leaves of its own, whose moves no other reuses.
 */
static void describe_weighing(const step_description *s) {
  step_pauses *pauses = &s->recording->pauses;
  pool *pool = &s->tape->plan->pool;
  value **streams = POOL_NEW(pool, value *, stream_count(s->trainer->model));
  for (int i = 0; streams && i < stream_count(s->trainer->model); i++)
    if (s->streams[i]) streams[i] = pool_copy(pool, s->streams[i], 1, sizeof(value));
  if (!tape_is_sound(s->tape)) return;

  tape_pause(s->tape, &pauses->before_weighing);
  loss_term *terms = trainer_describe_targets(s->trainer, s->tape, streams);
  for (int i = 0; terms && i < s->trainer->model->output_count; i++)
    loss_describe_weights(s->tape, &terms[i], ledger_batch_tally(s->trainer, i));
  tape_pause(s->tape, &pauses->after_weighing);
  tape_steps(s->tape, record_batch_weights, s->trainer);
  tape_pause(s->tape, &pauses->before_forward);
}

static void describe_model(step_description *s) {
  const shale_trainer *trainer = s->trainer;
  const shale_model *model = trainer->model;
  tape *tape = s->tape;
  s->weights = model_describe_weights(tape, model);
  if (!s->weights) return;
  for (const weight *w = model->weights.first; w; w = w->next)
    if (w->statistic) s->weights[w->index]->local = trainer->pending[w->index];
  const bool open = is_open(s->recording);
  s->updates = optimizer_prepare_weights(&trainer->optimizer, tape, s->weights,
                                         open                                       ? GRADIENTS_FOR_CALLER
                                         : s->recording->purpose == FOR_MICRO_BATCH ? GRADIENTS_ADDED_UP
                                                                                    : GRADIENTS_FOR_UPDATE);
  for (int i = 0; i < model->input_count; i++) {
    if (!open || !trainer->settings.input_gradients || !s->streams[i]) continue;
    s->streams[i]->needs_gradient = true;
    s->streams[i]->constant = false;
  }

  silencing silencing = silencing_of(model, s->streams);
  value *weights = s->streams[stream_of_weights(model)];
  silencing.shows_outputs = open;
  /* A node of weight 0 still speaks to its neighbours. */
  if (weights && tape->domains[DOMAIN_SAMPLES]->type->divisible)
    silencing.weights =
        weights->form.channels > 1 ? tape_reduce_channels(tape, weights, REDUCE_MAX, tape->dtype) : weights;
  s->outputs = trainer_describe_model(trainer, tape, s->streams, s->weights, silencing);
}

static void describe_losses(step_description *s) {
  s->terms = trainer_describe_targets(s->trainer, s->tape, s->streams);
  for (int i = 0; s->terms && i < s->trainer->model->output_count; i++) {
    s->terms[i].output = s->outputs[i];
    loss_describe(s->tape, &s->terms[i], ledger_tally(s->trainer, i));
  }
  if (s->recording->purpose != FOR_MICRO_BATCH) tape_steps(s->tape, record_verdict, s->trainer);
}

/* Holds the outputs for the caller, and, if there is no loss, buffers for the caller's gradients of them. */
static void describe_open_outputs(step_description *s) {
  const shale_model *model = s->trainer->model;
  const int count = model->output_count;
  value **held = POOL_NEW(&s->tape->plan->pool, value *, 2 * (int64_t)count);
  if (!held) return;
  s->output_gradients = held + count;
  for (int i = 0; i < count; i++) {
    held[i] = s->outputs[i] =
        describe_prediction(s->tape, model->outputs[i], s->outputs[i], s->streams[stream_of_lengths(model)]);
    if (!s->terms) s->output_gradients[i] = tape_buffer(s->tape, held[i]->form);
  }
  tape_deliver(s->tape, held, 2 * count, s->recording->outputs);
}

static void describe_input_gradients(const step_description *s) {
  const shale_model *model = s->trainer->model;
  tape *tape = s->tape;
  value **gradients = POOL_NEW(&tape->plan->pool, value *, model->input_count);
  if (!gradients) return;
  for (int i = 0; i < model->input_count; i++) {
    const value *input = s->streams[i];
    if (!wants_gradient(input)) continue;
    /* Each gets memory of its own, which the caller may write to. */
    value *found = input->gradient ? tape_concat(tape, &input->gradient, 1) : tape_fill(tape, 0, input->form);
    gradients[i] = tape_cast(tape, found, tape->dtype);
  }
  tape_deliver(tape, gradients, model->input_count, s->recording->input_gradients);
}

static void describe_gradients(const step_description *s) {
  const bool micro = s->recording->purpose == FOR_MICRO_BATCH;
  s->tape->setting.phase = PHASE_BACKWARD;
  for (int i = 0; i < s->trainer->model->output_count; i++) {
    const block total = block_part(ledger_totals(s->trainer, i), TOTAL_WEIGHT, 1, 0, 1);
    if (s->terms)
      loss_describe_gradient(s->tape, &s->terms[i], micro ? ledger_batch_weight(s->trainer, i) : total);
    else
      tape_add_gradient(s->tape, s->outputs[i], s->output_gradients[i]);
  }
  tape_differentiate(s->tape);
  optimizer_describe_sums(s->updates, s->tape, s->weights);
  if (is_open(s->recording)) describe_input_gradients(s);
}

static bool has_weights(const step_description *s) {
  for (int i = 0; i < s->trainer->model->output_count; i++)
    if (s->trainer->settings.losses[i].class_weights) return true;
  return s->streams[stream_of_weights(s->trainer->model)] || s->streams[stream_of_mask(s->trainer->model)];
}

static void describe(step_description *s) {
  recording *r = s->recording;
  tape *tape = s->tape;
  tape->training = true;
  tape->sums = s->trainer->settings.sums;
  tape->weighted = has_weights(s);
  tape->step = ledger_block(s->trainer, offsetof(ledger, orders.draw), SHALE_I64, 1);
  tape_steps(tape, record_opening, s);
  if (r->purpose == FOR_MICRO_BATCH) describe_weighing(s);
  describe_model(s);
  if (!s->outputs || !s->updates) return;
  if (r->purpose != FOR_OPEN_MODEL) describe_losses(s);
  tape_pause(tape, &r->pauses.after_loss);

  /* An open step may never be updated, so what its forward part changes cannot wait for the gradients. */
  if (is_open(r)) {
    tape_steps(tape, record_commit, s);
    describe_open_outputs(s);
    tape_pause(tape, &r->pauses.after_forward);
  }
  if (tape_is_sound(tape)) describe_gradients(s);
}

void trainer_record_step(shale_trainer *trainer, recording *recording, tape *tape, value **streams) {
  step_description s = {.trainer = trainer, .recording = recording, .tape = tape, .streams = streams};
  plan *plan = tape->plan;
  describe(&s);
  tape_lower(tape);
  if (!tape_is_sound(tape)) return;

  plan->phase = PHASE_BACKWARD;
  if (recording->purpose == FOR_MICRO_BATCH) {
    recording->pauses.before_update = plan_pause(plan);
    ledger_record_loss(trainer, plan);
    optimizer_record_sums(s.updates);
  } else {
    optimizer_record_sums(s.updates);
    recording->pauses.before_update = plan_pause(plan);
  }
  record_update(&s, plan);
  for (int i = 0; is_open(recording) && i < trainer->model->input_count; i++)
    plan_hold(plan, recording->input_gradients[i].local);
}

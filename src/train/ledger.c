/* Keeps the ledger: the steps that write in it, and the host's reading of it. */
#include "train/ledger.h"

#include "plan/sums.h"

#include <math.h>

/* The passes that accumulate one step's gradient draw this far apart, and so unlike any other step. */
#define PASS_STRIDE (INT64_C(1) << 40)

#define ENTRY(member) LEDGER_BLOCK(trainer, member, 1)

static int64_t count_totals(const shale_model *model) { return (int64_t)model->output_count * (STEP_TOTALS + 1); }

/* The step's tally has `stop` and `fault` after the totals. */
enum { FLAGS = 2 };

static int64_t step_rows(const shale_model *model) { return (int64_t)model->output_count * STEP_TOTALS + FLAGS; }

static int64_t count_tally_entries(const shale_model *model, int64_t rows) {
  return block_entries(tally_describe(model->device, model->dtype, rows));
}

size_t ledger_size(const shale_model *model) {
  const int64_t entries = count_totals(model) + count_tally_entries(model, step_rows(model) + model->output_count);
  return sizeof(ledger) + (size_t)entries * sizeof(double);
}

/* One with these rows, which lies after a tally of `rows_before`. */
static block tally_at(const shale_trainer *trainer, int64_t rows_before, int64_t rows) {
  const shale_model *model = trainer->model;
  block tally = tally_describe(model->device, model->dtype, rows);
  tally.address =
      block_part(ENTRY(totals), count_totals(model) + count_tally_entries(model, rows_before), 0, 0, 1).address;
  return tally;
}

static block step_tally(const shale_trainer *trainer) { return tally_at(trainer, 0, step_rows(trainer->model)); }

static block batch_tally(const shale_trainer *trainer) {
  return tally_at(trainer, step_rows(trainer->model), trainer->model->output_count);
}

block ledger_tally(const shale_trainer *trainer, int output) {
  return tally_rows(step_tally(trainer), (int64_t)output * STEP_TOTALS, STEP_TOTALS);
}

block ledger_batch_tally(const shale_trainer *trainer, int output) {
  return tally_rows(batch_tally(trainer), output, 1);
}

block ledger_totals(const shale_trainer *trainer, int output) {
  return block_part(ENTRY(totals), (int64_t)output * STEP_TOTALS, STEP_TOTALS, 0, 1);
}

block ledger_batch_weight(const shale_trainer *trainer, int output) {
  return block_part(ENTRY(totals), (int64_t)trainer->model->output_count * STEP_TOTALS + output, 1, 0, 1);
}

static block total_of(const shale_trainer *trainer, int output, int total) {
  return block_part(ledger_totals(trainer, output), total, 1, 0, 1);
}

void ledger_record_opening(const shale_trainer *trainer, plan *plan) {
  const block first = step_tally(trainer);
  plan_fill(plan, block_reshape(first, block_entries(first) + block_entries(batch_tally(trainer)), 1), 0);
}

void ledger_record_batch_weights(const shale_trainer *trainer, plan *plan) {
  const block weights = block_reshape(ledger_batch_weight(trainer, 0), trainer->model->output_count, 1);
  plan_allreduce(plan, OVER_ALL, REDUCE_SUM, batch_tally(trainer));
  plan_tally_read(plan, batch_tally(trainer), weights, false);
}

void ledger_record_loss(const shale_trainer *trainer, plan *plan) {
  const int outputs = trainer->model->output_count;
  const block tally = step_tally(trainer), flags = tally_rows(tally, tally.rows - FLAGS, FLAGS);
  plan_tally_add(plan, REDUCE_SUM, LEDGER_BLOCK(trainer, orders.stop, FLAGS), flags);
  plan_allreduce(plan, OVER_ALL, REDUCE_SUM, tally);
  plan_tally_read(plan, flags, LEDGER_BLOCK(trainer, accounts.stop, FLAGS), false);
  plan_tally_read(plan, tally_rows(tally, 0, tally.rows - FLAGS), LEDGER_BLOCK(trainer, totals, tally.rows - FLAGS),
                  false);
  for (int i = 0; i < outputs; i++) {
    PLAN_MAP(plan, "safe_div(a, b)", READS(total_of(trainer, i, TOTAL_LOSS), total_of(trainer, i, TOTAL_WEIGHT)),
             WRITES(ENTRY(loss)), .accumulate = i > 0);
    if (loss_takes_classes(&trainer->settings.losses[i]))
      plan_copy(plan, total_of(trainer, i, TOTAL_BAD_LABELS), ENTRY(accounts.bad_labels), true);
  }
  PLAN_MAP(plan, "where((a == 0) * (b - b + c + d != 0), e, a)",
           READS(ENTRY(accounts.refused_step), ENTRY(loss), ENTRY(accounts.bad_labels), ENTRY(accounts.fault),
                 ENTRY(orders.number)),
           WRITES(ENTRY(accounts.refused_step)));
}

void ledger_record_gradient(const shale_trainer *trainer, plan *plan, block largest) {
  const block refused = ENTRY(accounts.refused_step), bad = ENTRY(accounts.bad_gradient);
  PLAN_MAP(plan, "where(a == 0, 1 - (b <= c), d)", READS(refused, largest, ENTRY(orders.gradient_limit), bad),
           WRITES(bad));
  PLAN_MAP(plan, "where(a == 0, b * c, a)", READS(refused, bad, ENTRY(orders.number)), WRITES(refused));
}

void ledger_record_booking(const shale_trainer *trainer, plan *plan) {
  const block refused = ENTRY(accounts.refused_step), weight = total_of(trainer, 0, TOTAL_WEIGHT);
  PLAN_MAP(plan, "where(a == 0, b * c, 0)", READS(refused, ENTRY(loss), weight), WRITES(ENTRY(accounts.loss_sum)),
           .accumulate = 1);
  PLAN_MAP(plan, "where(a == 0, b, 0)", READS(refused, weight), WRITES(ENTRY(accounts.weight_sum)), .accumulate = 1);
  PLAN_MAP(plan, "where(a == 0, b, c)", READS(refused, ENTRY(loss), ENTRY(accounts.step_loss)),
           WRITES(ENTRY(accounts.step_loss)));
}

block ledger_record_refusal(const shale_trainer *trainer, plan *plan, shale_dtype dtype) {
  const block refusal = plan_buffer(plan, dtype, 1, 1);
  plan_copy(plan, ENTRY(accounts.refused_step), refusal, false);
  return refusal;
}

void ledger_write_orders(const shale_trainer *trainer) {
  const shale_model *model = trainer->model;
  const progress *p = &trainer->progress;
  const double rate = trainer_rate(trainer, p->epochs, p->steps);
  orders next = {.draw = p->steps + (trainer->settings.accumulates ? trainer->passes * PASS_STRIDE : 0),
                 .number = (double)p->steps + 1,
                 .gradient_limit = optimizer_gradient_limit(&trainer->optimizer, model->dtype, rate),
                 .stop = trainer->stop_wanted,
                 .fault = model->context->comm.fault.status != SHALE_OK};
  double factors[UPDATE_FACTORS];
  optimizer_factors(&trainer->optimizer, rate, p->steps, factors);
  for (int i = 0; i < UPDATE_FACTORS; i++) {
    if (model->dtype == SHALE_F32)
      next.factors.narrow[i] = (float)factors[i];
    else
      next.factors.wide[i] = factors[i];
  }
  model->device->upload(model->device, (char *)trainer->ledger + offsetof(ledger, orders), &next, sizeof next);
}

void trainer_resume(shale_trainer *trainer) {
  const progress *p = &trainer->progress;
  const accounts opening = {.loss_sum = p->loss_sum, .weight_sum = p->weight_sum, .step_loss = p->step_loss};
  trainer->model->device->upload(trainer->model->device, trainer->ledger, &opening, sizeof opening);
  trainer->unsettled = 0;
}

static shale_status explain_refusal(const accounts *a) {
  if (a->bad_labels != 0) return loss_refuse_labels(a->bad_labels);
  if (a->bad_gradient != 0)
    return FAIL(SHALE_ERROR_NUMERIC,
                "a gradient is NaN, infinite or too large at step %.0f; look for an infinite input or an operator at "
                "the edge of its domain, or try a lower learning rate, clip_norm, or normalised data",
                a->refused_step);
  return FAIL(SHALE_ERROR_NUMERIC,
              "the loss is NaN or infinite at step %.0f; try a lower learning rate, clip_norm, or normalised data",
              a->refused_step);
}

shale_status trainer_settle(shale_trainer *trainer) {
  if (trainer->unsettled == 0) return SHALE_OK;
  device *device = trainer->model->device;
  progress *p = &trainer->progress;
  accounts read = {.loss_sum = p->loss_sum, .weight_sum = p->weight_sum, .step_loss = p->step_loss};
  device->download(device, &read, trainer->ledger, sizeof read);
  trainer->unsettled = 0;
  shale_status status = SHALE_OK;
  if (!device->host || trainer->model->calls_host || read.fault != 0)
    status = comm_agree(&trainer->model->context->comm, device_finish(device));
  if (status == SHALE_OK && read.refused_step != 0) status = explain_refusal(&read);

  if (status != SHALE_ERROR_DEVICE) {
    p->loss_sum = read.loss_sum;
    p->weight_sum = read.weight_sum;
    p->step_loss = read.step_loss;
    if (read.refused_step != 0) p->steps = (int64_t)read.refused_step - 1;
  }
  trainer->stop_agreed = status == SHALE_OK && read.stop != 0;
  if (status != SHALE_OK) trainer_resume(trainer);
  return status;
}

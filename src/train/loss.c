/* Losses. A sample's loss is the mean over its entries; a batch's is the weighted mean over all ranks' samples. */
#include "train/loss.h"

#include <math.h>

#define LOSS_NAMES "cross_entropy|bce_with_logits|mse|l1|huber"

/* $0 is huber's delta. */
static const loss losses[] = {
    {"cross_entropy"},
    {"bce_with_logits", "bce_with_logits(a, b)", "sigmoid(a) - b"},
    {"mse", "square(a - b)", "2 * (a - b)", true},
    {"l1", "abs(a - b)", "sign(a - b)", true},
    {"huber", "where(abs(a - b) < $0, 0.5 * square(a - b), $0 * (abs(a - b) - 0.5 * $0))",
     "minimum(maximum(a - b, -$0), $0)", true, 1},
};

shale_status loss_read(const option *node, loss *loss) {
  options reader;
  options_open(&reader, node);
  options_require(&reader, "type");
  *loss = losses[options_choice(&reader, "type", 0, LOSS_NAMES)];
  if (loss->delta > 0) loss->delta = options_real(&reader, "delta", loss->delta, 0, INFINITY);
  return options_close(&reader);
}

shale_status loss_refuse_labels(double count) {
  return REFUSE("%.0f of the labels are no class ids; expected whole numbers from 0, below the output's width", count);
}

static block row_like(plan *plan, block b) { return plan_buffer(plan, b.dtype, 1, b.columns); }

static block buffer_like(plan *plan, block b) { return plan_buffer(plan, b.dtype, b.rows, b.columns); }

static block reduce_columns(plan *plan, reduction operation, block b) {
  block result = plan_buffer(plan, operation == REDUCE_ARGMAX ? SHALE_I64 : b.dtype, 1, b.columns);
  plan_reduce(plan, operation, false, b, result, false);
  return result;
}

/* The column 0, 1, 2... */
static block class_ids(plan *plan, shale_dtype dtype, int64_t count) {
  void *ids = pool_reserve(&plan->pool, count, dtype_size(dtype));
  for (int64_t i = 0; ids && i < count; i++) {
    if (dtype == SHALE_F32)
      ((float *)ids)[i] = (float)i;
    else
      ((double *)ids)[i] = (double)i;
  }
  return block_of(device_mirror(plan->device, &plan->pool, ids, count, dtype_size(dtype)), dtype, count, 1, count);
}

/* A column is summed by vectors, or by a warp, and a row by one thread. */
static void add_total(plan *plan, const loss_term *term, int total, block row) {
  plan_reduce(plan, REDUCE_SUM, false, block_reshape(row, row.columns, 1), block_part(term->totals, total, 1, 0, 1),
              false);
}

/* log(sum(e^(z - m))) - (z[label] - m), where m is the largest logit: nothing overflows, and nothing large cancels. */
static void record_classes(plan *plan, loss_term *term, block weighted, bool scoring) {
  const block logits = term->output->matrix.local, labels = term->targets;
  block largest = reduce_columns(plan, REDUCE_MAX, logits), chosen = buffer_like(plan, logits);
  term->classes = class_ids(plan, logits.dtype, logits.rows);
  term->exponentials = buffer_like(plan, logits);
  PLAN_MAP(plan, "exp(a - b)", READS(logits, largest), WRITES(term->exponentials));
  PLAN_MAP(plan, "where(a == b, c, 0)", READS(term->classes, labels, logits), WRITES(chosen));
  term->sums = reduce_columns(plan, REDUCE_SUM, term->exponentials);
  block picked = reduce_columns(plan, REDUCE_SUM, chosen), bad = row_like(plan, labels);
  PLAN_MAP(plan, "where(d == 0, 0, d * (log(a) - (b - c)))", READS(term->sums, picked, largest, term->weights),
           WRITES(weighted));
  PLAN_MAP(plan, "(b != 0) * (1 - (a >= 0) * (a < $0) * (a == floor(a)))", READS(labels, term->weights), WRITES(bad),
           .map.scalars = {(double)logits.rows});
  add_total(plan, term, TOTAL_BAD_LABELS, bad);
  if (!scoring) return;
  /* NaN is the largest logit to the search, but is never right. */
  block right = row_like(plan, labels);
  plan_copy(plan, reduce_columns(plan, REDUCE_ARGMAX, logits), right, false);
  PLAN_MAP(plan, "(a == b) * (d == d) * c", READS(right, labels, term->weights, largest), WRITES(right));
  add_total(plan, term, TOTAL_CORRECT, right);
}

/* Each sample's weight times the mean of an expression over its entries. */
static void weighted_mean(plan *plan, const loss_term *term, const char *expression, block result) {
  const block output = term->output->matrix.local, entries = buffer_like(plan, output);
  PLAN_MAP(plan, expression, READS(output, term->targets), WRITES(entries), .map.scalars = {term->loss->delta});
  PLAN_MAP(plan, "where(b == 0, 0, b * a / $0)", READS(reduce_columns(plan, REDUCE_SUM, entries), term->weights),
           WRITES(result), .map.scalars = {(double)output.rows});
}

void loss_record(tape *tape, loss_term *term, bool scoring) {
  plan *plan = tape->plan;
  const block given = term->weights, weighted = row_like(plan, term->targets);
  const bool classes = loss_takes_classes(term->loss);
  term->weights = row_like(plan, term->targets);
  if (given.rows == 0)
    plan_fill(plan, term->weights, 1);
  else
    plan_copy(plan, given, term->weights, false);
  /* As in PyTorch, the label -100 stands for none. */
  if (classes) PLAN_MAP(plan, "where(a == -100, 0, b)", READS(term->targets, term->weights), WRITES(term->weights));
  plan_fill(plan, term->totals, 0);
  if (classes)
    record_classes(plan, term, weighted, scoring);
  else
    weighted_mean(plan, term, term->loss->value, weighted);
  add_total(plan, term, TOTAL_LOSS, weighted);
  add_total(plan, term, TOTAL_WEIGHT, term->weights);
  if (!scoring || classes || term->loss->regression) return;
  weighted_mean(plan, term, "(a > 0) * (b > 0.5) + (a <= 0) * (b <= 0.5)", weighted);
  add_total(plan, term, TOTAL_CORRECT, weighted);
}

void loss_record_gradient(tape *tape, const loss_term *term) {
  plan *plan = tape->plan;
  if (!term->output->needs_gradient) return;
  const block output = term->output->matrix.local, total = plan_buffer(plan, output.dtype, 1, 1);
  const block share = row_like(plan, output);
  const bool classes = loss_takes_classes(term->loss);
  plan_copy(plan, block_part(term->totals, TOTAL_WEIGHT, 1, 0, 1), total, false);
  PLAN_MAP(plan, "safe_div(a, b * $0)", READS(term->weights, total), WRITES(share),
           .map.scalars = {classes ? 1 : (double)output.rows});
  bool accumulate = false;
  block gradient = tape_gradient(tape, term->output, &accumulate);
  if (classes) {
    PLAN_MAP(plan, "where(c == 0, 0, c * (a / b - (d == e)))",
             READS(term->exponentials, term->sums, share, term->classes, term->targets), WRITES(gradient),
             .accumulate = accumulate);
  } else {
    const char *expression = pool_format(&plan->pool, "where(c == 0, 0, c * (%s))", term->loss->gradient);
    PLAN_MAP(plan, expression, READS(output, term->targets, share), WRITES(gradient), .accumulate = accumulate,
             .map.scalars = {term->loss->delta});
  }
}

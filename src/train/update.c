/* Records the way from gradients to new weights: sums over ranks, clipping, and the optimizer's kernels.
 *
 * A large weight that every rank holds is sharded: the ranks reduce-scatter its gradient, update their own columns, and
 * gather the rest. Small ones are summed together and updated by all. Unless something must see every gradient first, a
 * weight is updated as soon as its gradient exists, while that is in cache. */
#include "train/optimizer.h"

#include <math.h>

typedef struct {
  block summed; /* the part of the true gradient that this rank applies */
  exchange *pending;
  bool reached, updated;
} stage;

typedef struct {
  const optimizer *optimizer;
  plan *plan;
  block factors;
  bool whole, deferred;
  stage *stages;
} updates;

static block own_columns(const plan *plan, const parameter *p, block whole) {
  if (!p->sharded) return whole;
  rule columns = rule_even(plan->comm, OVER_ALL, whole.columns);
  int64_t count = rule_count(&columns, plan->comm->rank);
  return block_columns(whole, count > 0 ? rule_global(&columns, plan->comm->rank, 0) : 0, count);
}

static void update(const updates *u, const parameter *p, stage *s) {
  plan *plan = u->plan;
  const phase before = plan->phase;
  const block weight = p->weight->value.local;
  update_rule rule = u->optimizer->rule;
  if (!isnan(p->weight->layer->weight_decay)) rule.weight_decay = p->weight->layer->weight_decay;
  block out[] = {own_columns(plan, p, weight), p->moments[0].local, p->moments[1].local};
  plan->phase = PHASE_UPDATE;
  plan_kernel(plan, (kernel){KERNEL_UPDATE, READS(s->summed, u->factors), .outputs = 1 + u->optimizer->moment_count,
                             .out = out, .update = rule});
  if (p->sharded) plan_exchange(plan, (exchange){EXCHANGE_ALLGATHER, WRITES(weight), .over = OVER_ALL});
  plan->phase = before;
  s->updated = true;
}

static void gradient_done(void *argument, value *weight) {
  const updates *u = argument;
  plan *plan = u->plan;
  const parameter *p = &u->optimizer->parameters[weight->weight->index];
  stage *s = &u->stages[weight->weight->index];
  const block gradient = p->gradient.local;
  s->reached = true;
  s->summed = own_columns(plan, p, gradient);
  if (p->sharded && u->whole) {
    plan_allreduce(plan, OVER_ALL, REDUCE_SUM, gradient);
  } else if (p->sharded) {
    s->summed = plan_buffer(plan, gradient.dtype, gradient.rows, s->summed.columns);
    exchange sum = {EXCHANGE_REDUCE_SCATTER, READS(gradient), WRITES(s->summed), .over = OVER_ALL};
    if (u->optimizer->overlap)
      s->pending = plan_start_exchange(plan, sum);
    else
      plan_exchange(plan, sum);
  }
  bool complete = p->sharded ? !s->pending : comm_parts(plan->comm, distribution_copies(&p->gradient.layout)) == 1;
  if (complete && !u->deferred) update(u, p, s);
}

/* Scales all gradients by min(1, limit / their joint norm). */
static void record_clipping(const updates *u) {
  plan *plan = u->plan;
  block squares = plan_buffer(plan, SHALE_F64, 1, 1);
  plan_fill(plan, squares, 0);
  for (int i = 0; i < u->optimizer->parameter_count; i++) {
    const parameter *p = &u->optimizer->parameters[i];
    /* Of the ranks that hold copies, the first speaks for all. */
    if (!u->stages[i].reached || (!p->sharded && comm_part(plan->comm, distribution_copies(&p->gradient.layout)) != 0))
      continue;
    block columns = plan_buffer(plan, SHALE_F64, 1, u->stages[i].summed.columns);
    plan_reduce(plan, REDUCE_SUM_SQUARES, false, u->stages[i].summed, columns, false);
    plan_reduce(plan, REDUCE_SUM, true, columns, squares, true);
  }
  plan_allreduce(plan, OVER_ALL, REDUCE_SUM, squares);
  PLAN_MAP(plan, "minimum(1, $0 / (sqrt(a) + 1e-6))", READS(squares), WRITES(squares),
           .map.scalars = {u->optimizer->clip_norm});
  plan_copy(plan, squares, block_part(u->factors, FACTOR_GRADIENT, 1, 0, 1), false);
}

void optimizer_record(optimizer *optimizer, tape *tape, block factors, void (*before_update)(struct tape *, void *),
                      void *argument) {
  plan *plan = tape->plan;
  const int count = optimizer->parameter_count;
  updates u = {optimizer,
               plan,
               factors,
               before_update != NULL,
               before_update || optimizer->clip_norm > 0,
               POOL_NEW(&plan->pool, stage, count)};
  if (!plan_check(plan, SHALE_OK) || !u.stages) return;
  for (int i = 0; i < count; i++) tape->weights[i]->gradient = optimizer->parameters[i].gradient.local;
  tape->gradient_done = gradient_done;
  tape->argument = &u;
  tape_backward(tape);
  tape->argument = NULL;

  for (grid_axes over = OVER_ROWS; over <= OVER_ALL; over++)
    plan_allreduce(plan, over, REDUCE_SUM, optimizer->buckets[over]);
  for (int i = count; i-- > 0;) plan_finish_exchange(plan, u.stages[i].pending);
  if (before_update) before_update(tape, argument);
  plan->phase = PHASE_UPDATE;
  if (optimizer->clip_norm > 0) record_clipping(&u);
  for (int i = count; i-- > 0;)
    if (u.stages[i].reached && !u.stages[i].updated) update(&u, &optimizer->parameters[i], &u.stages[i]);
}

/* Records the way from gradients to new weights: sums over ranks, clipping, and the optimizer's kernels.
 *
 * A large weight that every rank holds is sharded: the ranks reduce-scatter its gradient, update their own columns, and
 * gather the rest. Small ones are summed together and updated by all. No weight changes until every gradient has been
 * looked at, so that a step is taken whole or not at all. */
#include "train/optimizer.h"

#include "plan/sums.h"

#include <math.h>

/* A run of entries is searched as columns of this length, which threads can share. A GPU cuts it up itself. */
enum { FOLD = 2048 };

/* A gradient of this size is searched on its own, so that each thread gets the part that it has made and will use. */
enum { SEARCHED_APART = 16384 };

/* One weight's way. */
typedef struct {
  const updates *all;
  const parameter *parameter;
  bool reached; /* by the backward pass */
  exchange *pending;
} stage;

struct updates {
  const optimizer *optimizer;
  plan *plan;
  gradient_use use;
  bool summed; /* whether the backward pass leaves sums over the ranks, and not each rank's terms */
  bool alike;  /* whether all ranks end with the same gradients */
  stage *stages;
};

/* The part of a weight, or of its gradient, that this rank updates. */
static block own_columns(const plan *plan, const parameter *p, block whole) {
  if (!p->sharded) return whole;
  rule columns = rule_even(plan->comm, OVER_ALL, whole.columns);
  int64_t count = rule_count(&columns, plan->comm->rank);
  return block_columns(whole, count > 0 ? rule_global(&columns, plan->comm->rank, 0) : 0, count);
}

static value *home_of(const updates *u, tape *tape, const parameter *p) {
  matrix gradient = p->gradient;
  if (!u->summed) return tape_make_partial(tape, tape_leaf(tape, gradient, NULL));
  if (p->sharded && u->use != GRADIENTS_FOR_CALLER) {
    gradient.layout = sharded_layout(u->plan->comm, gradient.local.rows, gradient.local.columns);
    gradient.local = own_columns(u->plan, p, gradient.local);
  }
  return tape_leaf(tape, gradient, NULL);
}

updates *optimizer_prepare_weights(const optimizer *optimizer, tape *tape, value *const *weights, gradient_use use) {
  updates *u = POOL_NEW(&tape->plan->pool, updates, 1);
  stage *stages = POOL_NEW(&tape->plan->pool, stage, optimizer->parameter_count);
  if (!u || !stages) return NULL;
  /* The caller may change the gradients, and not alike on all ranks. */
  *u = (updates){.optimizer = optimizer,
                 .plan = tape->plan,
                 .use = use,
                 .summed = tape->sums != SUMS_ORDINARY,
                 .alike = use != GRADIENTS_FOR_CALLER,
                 .stages = stages};
  for (int i = 0; i < optimizer->parameter_count; i++) {
    const parameter *p = &optimizer->parameters[i];
    stages[i] = (stage){.all = u, .parameter = p};
    if (!p->weight) continue;
    weights[i]->needs_gradient = true;
    weights[i]->home = home_of(u, tape, p);
    weights[i]->home->filled = use == GRADIENTS_ADDED_UP;
  }
  return tape_is_sound(tape) ? u : NULL;
}

void optimizer_record_zeroing(const optimizer *optimizer, plan *plan) {
  for (int i = 0; i < BUCKETS; i++) plan_fill(plan, optimizer->buckets[i], 0);
}

static void record_sharded_sum(plan *plan, void *argument) {
  stage *s = argument;
  const block gradient = s->parameter->gradient.local;
  const exchange sum = {.kind = EXCHANGE_REDUCE_SCATTER,
                        READS(gradient),
                        WRITES(own_columns(plan, s->parameter, gradient)),
                        .over = OVER_ALL};
  if (s->all->use == GRADIENTS_FOR_CALLER)
    plan_allreduce(plan, OVER_ALL, REDUCE_SUM, gradient);
  else if (s->all->optimizer->overlap)
    s->pending = plan_start_exchange(plan, sum);
  else
    plan_exchange(plan, sum);
}

void optimizer_describe_sums(updates *updates, tape *tape, value *const *weights) {
  for (int i = 0; i < updates->optimizer->parameter_count && tape_is_sound(tape); i++) {
    stage *s = &updates->stages[i];
    const parameter *p = s->parameter;
    s->reached = p->weight && weights[i]->home->last_store;
    if (!s->reached) continue;
    if (p->sharded || distribution_copies(&p->gradient.layout) != OVER_ALL) updates->alike = false;
    if (!p->sharded || updates->summed || updates->use == GRADIENTS_ADDED_UP) continue;
    tape->cursor = weights[i]->home->last_store->next;
    tape_steps(tape, record_sharded_sum, s);
    tape->cursor = NULL;
  }
}

void optimizer_record_sums(const updates *updates) {
  if (updates->summed) return;
  plan *plan = updates->plan;
  stage *first = updates->stages, *end = first + updates->optimizer->parameter_count;
  for (stage *s = first; s < end; s++)
    if (updates->use == GRADIENTS_ADDED_UP && s->reached && s->parameter->sharded) record_sharded_sum(plan, s);
  for (grid_axes over = OVER_ROWS; over <= OVER_ALL; over++)
    plan_allreduce(plan, over, REDUCE_SUM, updates->optimizer->buckets[over]);
  for (const stage *s = end; s-- > first;) plan_finish_exchange(plan, s->pending);
}

typedef struct {
  plan *plan;
  block peaks; /* a row, of which `found` entries are taken */
  int64_t found;
} search;

static void search_columns(search *s, block columns) {
  if (block_entries(columns) == 0) return;
  plan_reduce(s->plan, REDUCE_MAX_ABS, false, columns, block_columns(s->peaks, s->found, columns.columns), false);
  s->found += columns.columns;
}

static void search_run(search *s, block run) {
  const int64_t entries = block_entries(run), body = s->plan->device->host ? entries / FOLD : 0;
  search_columns(s, block_reshape(run, FOLD, body));
  search_columns(s, block_part(block_reshape(run, entries, 1), body * FOLD, entries - body * FOLD, 0, 1));
}

/* A bucket has its gradients in the order of their weights. */
static void search_bucket(search *s, const optimizer *optimizer, block bucket) {
  for (int i = 0; i < optimizer->parameter_count && s->plan->device->host; i++) {
    const parameter *p = &optimizer->parameters[i];
    const block gradient = p->gradient.local;
    if (!p->weight || block_entries(gradient) < SEARCHED_APART || !block_overlaps(gradient, bucket)) continue;
    const int64_t before = (int64_t)((gradient.address - bucket.address) / dtype_size(bucket.dtype));
    const int64_t end = before + block_entries(gradient);
    search_run(s, block_part(bucket, 0, before, 0, 1));
    search_run(s, own_columns(s->plan, p, gradient)); /* other ranks answer for the rest */
    bucket = block_part(bucket, end, bucket.rows - end, 0, 1);
  }
  search_run(s, bucket);
}

/* The largest magnitude in any gradient; NaN wins. */
static block record_largest(const updates *u) {
  plan *plan = u->plan;
  const block *buckets = u->optimizer->buckets, largest = plan_buffer(plan, SHALE_F64, 1, 1);
  int64_t room = 2 * (int64_t)u->optimizer->parameter_count + BUCKETS; /* for the runs' ends */
  for (int i = 0; i < BUCKETS; i++) room += buckets[i].rows / FOLD;
  search s = {.plan = plan, .peaks = plan_buffer(plan, SHALE_F64, 1, room)};
  for (int i = 0; i < BUCKETS; i++) search_bucket(&s, u->optimizer, buckets[i]);
  if (s.found == 1)
    plan_copy(plan, block_columns(s.peaks, 0, 1), largest, false);
  else
    plan_reduce(plan, REDUCE_MAX_ABS, false, block_reshape(s.peaks, s.found, 1), largest, false);
  if (!u->alike) plan_allreduce(plan, OVER_ALL, REDUCE_MAX, largest);
  return largest;
}

/* The 2-norm of all the gradients together. Squares are summed in double, which only float64 entries can overflow;
 * vast ones of those are first scaled by a power of two. */
static block record_norm(const updates *u, block largest) {
  plan *plan = u->plan;
  const block norm = plan_buffer(plan, SHALE_F64, 1, 1), scale = plan_buffer(plan, SHALE_F64, 1, 1);
  const block tally = plan_tally(plan, SHALE_F64, 1);
  PLAN_MAP(plan, "where(a > 1e100, $0, 1)", READS(largest), WRITES(scale), .map.scalars = {0x1p-600});
  for (int i = 0; i < u->optimizer->parameter_count; i++) {
    const parameter *p = &u->optimizer->parameters[i];
    /* Of the ranks that hold copies, the first speaks for all. */
    if (!u->stages[i].reached || (!p->sharded && comm_part(plan->comm, distribution_copies(&p->gradient.layout)) != 0))
      continue;
    const block own = own_columns(plan, p, p->gradient.local);
    const int64_t width = own.dtype == SHALE_F64 ? MAX((1 << 16) / MAX(own.rows, 1), 1) : own.columns;
    const block squares = plan_buffer(plan, SHALE_F64, 1, own.columns);
    for (int64_t first = 0; first < own.columns; first += width) {
      block part = block_columns(own, first, MIN(width, own.columns - first));
      if (own.dtype == SHALE_F64) {
        const block scaled = plan_buffer(plan, SHALE_F64, part.rows, part.columns);
        PLAN_MAP(plan, "a * b", READS(part, scale), WRITES(scaled));
        part = scaled;
      }
      plan_reduce(plan, REDUCE_SUM_SQUARES, false, part, block_columns(squares, first, part.columns), false);
    }
    plan_tally_add(plan, REDUCE_SUM, squares, tally);
  }
  plan_allreduce(plan, OVER_ALL, REDUCE_SUM, tally);
  plan_tally_read(plan, tally, norm, false);
  PLAN_MAP(plan, "sqrt(a) / b", READS(norm, scale), WRITES(norm));
  return norm;
}

block optimizer_record_clipping(const updates *updates, block factors) {
  plan *plan = updates->plan;
  const block largest = record_largest(updates);
  if (updates->optimizer->clip_norm == 0) return largest;
  const block factor = record_norm(updates, largest);
  PLAN_MAP(plan, "minimum(1, $0 / (a + 1e-6))", READS(factor), WRITES(factor),
           .map.scalars = {updates->optimizer->clip_norm});
  plan_copy(plan, factor, block_part(factors, FACTOR_GRADIENT, 1, 0, 1), false);
  PLAN_MAP(plan, "a * b", READS(largest, factor), WRITES(largest));
  return largest;
}

static void update(const updates *u, const parameter *p, block factors) {
  plan *plan = u->plan;
  const block weight = p->weight->value.local;
  update_rule rule = u->optimizer->rule;
  if (!isnan(p->weight->decay)) rule.weight_decay = p->weight->decay;
  block out[] = {own_columns(plan, p, weight), p->moments[0].local, p->moments[1].local};
  plan_kernel(plan, (kernel){.kind = KERNEL_UPDATE,
                             READS(own_columns(plan, p, p->gradient.local), factors),
                             .outputs = 1 + u->optimizer->moment_count,
                             .out = out,
                             .update = rule});
  if (p->sharded) plan_exchange(plan, (exchange){.kind = EXCHANGE_ALLGATHER, WRITES(weight), .over = OVER_ALL});
}

/* The first layer's gradient was the last to be made, and so is the likeliest to be in the cache. */
void optimizer_record_update(const updates *updates, block factors) {
  for (int i = 0; i < updates->optimizer->parameter_count; i++)
    if (updates->stages[i].reached) update(updates, &updates->optimizer->parameters[i], factors);
}

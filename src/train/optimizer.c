/* Optimizers: their settings, and the state that they keep. */
#include "train/optimizer.h"

#include <float.h>
#include <math.h>

static void read_sgd(optimizer *o, options *reader) {
  o->rule.first_decay = options_real(reader, "momentum", 0, 0, INFINITY);
  o->dampening = options_real(reader, "dampening", 0, 0, 1);
  o->rule.nesterov = options_flag(reader, "nesterov", false);
  if (o->rule.nesterov && (o->rule.first_decay == 0 || o->dampening != 0))
    fault_keep(&reader->fault, OPTION_REFUSE(reader->map, "nesterov needs a momentum, and no dampening"));
  if (o->rule.first_decay == 0) return;
  o->rule.kind = UPDATE_MOMENTUM;
  o->moment_count = 1;
}

static void read_adam(optimizer *o, options *reader) {
  const option *betas = options_node(reader, "betas");
  o->rule.epsilon = options_real(reader, "eps", 1e-8, 0, INFINITY);
  if (betas && (betas->kind != OPTION_LIST || betas->count != 2)) {
    fault_keep(&reader->fault, OPTION_REFUSE(betas, "betas must be a list of two numbers, such as [0.9, 0.999]"));
  } else if (betas) {
    fault_keep(&reader->fault, option_to_real(betas->first, 0, 1 - 1e-9, &o->rule.first_decay));
    fault_keep(&reader->fault, option_to_real(betas->first->next, 0, 1 - 1e-9, &o->rule.second_decay));
  }
}

static void read_rmsprop(optimizer *o, options *reader) {
  o->rule.first_decay = options_real(reader, "momentum", 0, 0, INFINITY);
  o->rule.second_decay = options_real(reader, "alpha", 0.99, 0, 1);
  o->rule.epsilon = options_real(reader, "eps", 1e-8, 0, INFINITY);
  if (o->rule.first_decay == 0) return;
  o->rule.kind = UPDATE_RMSPROP_MOMENTUM;
  o->moment_count = 2;
}

static void read_adagrad(optimizer *o, options *reader) {
  o->rate_decay = options_real(reader, "lr_decay", 0, 0, INFINITY);
  o->rule.epsilon = options_real(reader, "eps", 1e-10, 0, INFINITY);
}

typedef struct {
  const char *name;
  update_rule rule;
  double learning_rate;
  int moment_count; /* unless its keys ask for more */
  const char *moment_names[2];
  void (*read)(optimizer *optimizer, options *reader);
} optimizer_type;

static const optimizer_type types[] = {
    {.name = "sgd",
     .rule = {.kind = UPDATE_SGD},
     .learning_rate = 1e-3,
     .moment_names = {"momentum_buffer"},
     .read = read_sgd},
    {.name = "adam",
     .rule = {.kind = UPDATE_ADAM, .first_decay = 0.9, .second_decay = 0.999},
     .learning_rate = 1e-3,
     .moment_count = 2,
     .moment_names = {"exp_avg", "exp_avg_sq"},
     .read = read_adam},
    {.name = "adamw",
     .rule = {.kind = UPDATE_ADAM, .decoupled = true, .weight_decay = 0.01, .first_decay = 0.9, .second_decay = 0.999},
     .learning_rate = 1e-3,
     .moment_count = 2,
     .moment_names = {"exp_avg", "exp_avg_sq"},
     .read = read_adam},
    {.name = "rmsprop",
     .rule = {.kind = UPDATE_RMSPROP},
     .learning_rate = 1e-2,
     .moment_count = 1,
     .moment_names = {"square_avg", "momentum_buffer"},
     .read = read_rmsprop},
    {.name = "adagrad",
     .rule = {.kind = UPDATE_ADAGRAD},
     .learning_rate = 1e-2,
     .moment_count = 1,
     .moment_names = {"sum"},
     .read = read_adagrad},
};

static shale_status read_optimizer(optimizer *o, const option *node) {
  options reader;
  options_open(&reader, node);
  const optimizer_type *type = OPTIONS_ROW(&reader, "type", "adam", types);
  *o = (optimizer){.name = type->name,
                   .rule = type->rule,
                   .moment_count = type->moment_count,
                   .moment_names = {type->moment_names[0], type->moment_names[1]}};
  o->learning_rate = options_real(&reader, "lr", type->learning_rate, 0, INFINITY);
  o->rule.weight_decay = options_real(&reader, "weight_decay", o->rule.weight_decay, 0, INFINITY);
  type->read(o, &reader);
  return options_close(&reader);
}

static parameter describe(const optimizer *o, weight *w) {
  const matrix *value = &w->value;
  const comm *comm = &value->context->comm;
  parameter p = {.weight = w,
                 .gradient = matrix_describe(value->context, value->device, value->local.dtype, value->layout)};
  const int64_t rows = matrix_rows(value), columns = matrix_columns(value);
  p.sharded = distribution_copies(&value->layout) == OVER_ALL && gradient_is_sharded(comm, rows, columns);
  const distribution layout = p.sharded ? sharded_layout(comm, rows, columns) : value->layout;
  for (int i = 0; i < o->moment_count; i++)
    p.moments[i] = matrix_describe(value->context, value->device, value->local.dtype, layout);
  return p;
}

static void advise(const optimizer *o, comm *comm, const option *keys) {
  if (o->dampening != 0 && o->rule.kind == UPDATE_SGD) WARN(comm, "dampening has no effect without a momentum");
  if (o->clip_norm == 0 && option_find(keys, "clip_norm"))
    WARN(comm, "a clip_norm of 0 has no effect: it clips nothing");
}

shale_status optimizer_configure(optimizer *optimizer, pool *pool, shale_model *model, options *reader) {
  fault_keep(&reader->fault, read_optimizer(optimizer, options_node(reader, "optimizer")));
  optimizer->clip_norm = options_real(reader, "clip_norm", 0, 0, INFINITY);
  optimizer->overlap = options_flag(reader, "overlap", false);
  advise(optimizer, &model->context->comm, reader->map);
  optimizer->parameter_count = model->weights.count;
  optimizer->parameters = POOL_NEW(pool, parameter, model->weights.count);
  if (!optimizer->parameters) return SHALE_ERROR_MEMORY;
  for (weight *w = model->weights.first; w; w = w->next)
    if (w->trained) optimizer->parameters[w->index] = describe(optimizer, w);
  return SHALE_OK;
}

/* The bucket that a gradient lies in: 0 for those that are never summed with others. */
static grid_axes bucket_of(const parameter *p) {
  return p->sharded ? OVER_NONE : distribution_copies(&p->gradient.layout);
}

shale_status optimizer_allocate(optimizer *optimizer, pool *pool, shale_model *model) {
  parameter *first = optimizer->parameters, *end = first + optimizer->parameter_count;
  int64_t entries[COUNT(optimizer->buckets)] = {0};
  for (const parameter *p = first; p < end; p++)
    if (p->weight) entries[bucket_of(p)] += block_entries(p->gradient.local);
  plan *plan = context_plan(model->context, model->device);
  for (int i = 0; i < COUNT(entries); i++) {
    optimizer->buckets[i] = device_block(model->device, pool, model->dtype, entries[i], 1);
    plan_fill(plan, optimizer->buckets[i], 0);
  }
  for (parameter *p = end; p-- > first;) {
    if (!p->weight) continue;
    block *gradient = &p->gradient.local;
    entries[bucket_of(p)] -= block_entries(*gradient);
    gradient->address = block_part(optimizer->buckets[bucket_of(p)], entries[bucket_of(p)], 0, 0, 0).address;
    for (int i = 0; i < optimizer->moment_count; i++) {
      p->moments[i] = matrix_allocate(pool, model->context, model->device, model->dtype, p->moments[i].layout);
      plan_fill(plan, p->moments[i].local, 0);
    }
  }
  if (pool->status != SHALE_OK) return FAIL(pool->status, "%s, for the optimizer", shale_error_message());
  return context_run(model->context, false);
}

void optimizer_factors(const optimizer *optimizer, double rate, int64_t step, double factors[UPDATE_FACTORS]) {
  const update_rule *rule = &optimizer->rule;
  factors[FACTOR_GRADIENT] = 1;
  factors[FACTOR_REFUSED] = 0;
  factors[FACTOR_RATE] = rate;
  factors[FACTOR_STEP] = rate / (1 + (double)step * optimizer->rate_decay);
  factors[FACTOR_CORRECTION] = step == 0 ? 1 : 1 - optimizer->dampening;
  if (rule->kind != UPDATE_ADAM) return;
  factors[FACTOR_STEP] = rate / (1 - pow(rule->first_decay, (double)step + 1));
  factors[FACTOR_CORRECTION] = 1 / sqrt(1 - pow(rule->second_decay, (double)step + 1));
}

double optimizer_gradient_limit(const optimizer *optimizer, shale_dtype dtype, double rate) {
  const update_rule *rule = &optimizer->rule;
  const double largest = dtype == SHALE_F32 ? FLT_MAX : DBL_MAX;
  if (rule->kind == UPDATE_SGD || rule->kind == UPDATE_MOMENTUM) return largest / fmax(rate, 1);
  return fmin(sqrt(largest) / sqrt(1 - rule->second_decay), largest); /* the others keep a share of its square */
}

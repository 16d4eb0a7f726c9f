/* `layout: auto`: searches the layers' layouts, the split of a sample's grid and the process grid, for the least time
 * within a rank's memory. */
#include "model/layout_cost.h"

#include "base/capacity.h"

#include <math.h>
#include <string.h>
#include <strings.h>

enum { USUAL_BATCH = 128, DIVISOR_LIMIT = 2048, PRICES = 8 };

/* The cost model is rough, so another choice must promise this much of the time of the plainer one before it. */
static const double GAIN = 0.97;

workload model_read_workload(shale_context *context, const device *device, options *reader) {
  const bool precise = strcasecmp(options_text(reader, "reproducible", ""), "precise") == 0;
  double memory = device->host ? memory_of_rank(context->comm.node_ranks) : 0.9 * device->memory;
  if (!context->is_imagined) comm_allreduce(&context->comm, OVER_ALL, &memory, 1, SHALE_F64, REDUCE_MIN);
  workload w = {.reproducible = precise || options_flag(reader, "reproducible", false)};
  w.batch = options_integer(reader, "batch", USUAL_BATCH, 1, INT64_MAX);
  w.micro_batch = options_integer(reader, "micro_batch", 0, 1, INT64_MAX);
  w.memory = options_real(reader, "rank_memory", memory, 1, INFINITY);
  return w;
}

void model_expect_samples(shale_model *model, int64_t samples) {
  model->workload.batch = MIN(model->workload.batch, samples);
}

typedef struct {
  arrangement ranks;
  bool *in_element; /* by position */
  cost cost;
} choice;

typedef struct {
  shale_model *model;
  const layer **layers; /* by position */
  int *owners;          /* the position of the first layer with each one's module */
  bool *is_free;        /* it may have either layout */
  bool (*came_from)[2]; /* for each layout of a layer, the best of the one before */
  bool tries_element;
  const layer *field; /* the first, or NULL */
  int divisors[DIVISOR_LIMIT], divisor_count;
  choice trial, best;
} search;

static bool can_be_element(const shale_model *model, const layer *l) {
  return l->follows_search && l->suits_element && !model->uses_graph && !model->workload.reproducible;
}

/* Layers that share weights lie alike, so those are free only if all of them are. */
static shale_status begin(pool *pool, shale_model *model, search *s) {
  const int count = model->layer_count, ranks = model->context->comm.ranks;
  *s = (search){.model = model,
                .layers = POOL_NEW(pool, const layer *, count),
                .owners = POOL_NEW(pool, int, count),
                .is_free = POOL_NEW(pool, bool, count),
                .came_from = pool_allocate(pool, count, sizeof *s->came_from),
                .trial = {.in_element = POOL_NEW(pool, bool, count)},
                .best = {.in_element = POOL_NEW(pool, bool, count)}};
  if (!s->layers || !s->owners || !s->is_free || !s->came_from || !s->trial.in_element || !s->best.in_element)
    return SHALE_ERROR_MEMORY;

  for (const layer *l = model->first; l; l = l->next) {
    int owner = l->borrows ? 0 : l->position;
    s->layers[l->position] = l;
    while (owner < l->position && s->layers[owner]->module != l->module) owner++;
    s->owners[l->position] = owner;
    s->is_free[l->position] = true;
    s->is_free[owner] &= can_be_element(model, l) && ranks > 1;
    if (!s->field && layer_is_field(l)) s->field = l;
  }
  for (int divisor = 1; divisor <= ranks; divisor++)
    if (ranks % divisor == 0) s->divisors[s->divisor_count++] = divisor;
  return SHALE_OK;
}

static cost cost_of(const search *s, int position, bool in_element) {
  return layer_cost(s->model, s->layers[position], in_element ? LAYOUT_ELEMENT : LAYOUT_COLUMN, &s->trial.ranks);
}

/* Makes the trial's layouts agree with the model's own keys, and adds up its cost. */
static void settle(search *s) {
  bool *in_element = s->trial.in_element;
  cost total = {0};
  for (const layer *l = s->model->first; l; l = l->next) {
    const int at = l->position, owner = s->owners[at];
    if (l->type == &block_layer)
      in_element[at] = in_element[l->inputs[0]->position];
    else
      in_element[at] = s->is_free[owner] ? in_element[owner] : l->layout == LAYOUT_ELEMENT;
    total = cost_plus(total, cost_of(s, at, in_element[at]));
    for (int i = 0; i < l->input_count; i++)
      if (in_element[l->inputs[i]->position] != in_element[at])
        total = cost_plus(total, change_cost(s->model, l->inputs[i], &s->trial.ranks));
  }
  const layer *last = s->model->last;
  s->trial.cost = in_element[last->position] ? cost_plus(total, change_cost(s->model, last, &s->trial.ranks)) : total;
}

static bool fits(const search *s, cost c) { return cost_memory(c) <= s->model->workload.memory; }

/* Of choices that do not fit, the smallest comes nearest. */
static void keep_if_better(search *s) {
  const cost own = s->trial.cost, best = s->best.cost;
  if (isfinite(best.bytes) && fits(s, best) ? !fits(s, own) || own.seconds >= GAIN * best.seconds
                                            : cost_memory(own) >= cost_memory(best))
    return;
  bool *spare = s->best.in_element;
  s->best = s->trial;
  s->trial.in_element = spare;
}

static void try_all_as(search *s, bool in_element) {
  for (int at = 0; at < s->model->layer_count; at++) s->trial.in_element[at] = in_element;
  settle(s);
}

/* The cheapest way along the layers in their order, where a byte costs `price` seconds. */
static void try_path(search *s, double price) {
  const int count = s->model->layer_count;
  double totals[2] = {0, INFINITY};
  for (int at = 0; at <= count; at++) {
    const cost change = at > 0 ? change_cost(s->model, s->layers[at - 1], &s->trial.ranks) : (cost){0};
    const double before[2] = {totals[0], totals[1]}, toll = change.seconds + price * change.bytes;
    if (at == count) {
      s->trial.in_element[count - 1] = before[1] + toll < before[0];
      break;
    }

    const layer *l = s->layers[at];
    for (int own = 0; own < 2; own++) {
      const bool allowed = l->type == &block_layer || s->is_free[s->owners[at]] || own == (l->layout == LAYOUT_ELEMENT);
      const cost spent = allowed ? cost_of(s, at, own) : (cost){.seconds = INFINITY};
      s->came_from[at][own] = before[!own] + toll < before[own] ? !own : own;
      totals[own] = fmin(before[own], before[!own] + toll) + spent.seconds + price * cost_memory(spent);
    }
  }
  for (int at = count - 1; at > 0; at--) s->trial.in_element[at - 1] = s->came_from[at][s->trial.in_element[at]];
  settle(s);
}

/* Memory gets dearer until the choice fits. */
static void try_layouts(search *s) {
  try_all_as(s, false);
  const double start = s->trial.cost.seconds / fmax(s->trial.cost.bytes, 1) / 64;
  keep_if_better(s);
  for (int round = 0; round < PRICES && s->tries_element; round++) {
    try_path(s, round > 0 ? start * pow(8, round - 1) : 0);
    const bool done = fits(s, s->trial.cost);
    keep_if_better(s);
    if (done) return;
  }
}

/* The best way to cut a sample into so many parts; false if there is none. Among equals the first axes are cut. */
static bool cut_into(search *s, int parts) {
  const grid_shape shape = s->field ? s->field->grid : (grid_shape){.size = {1, 1, 1}};
  const grid_split given = s->field ? s->model->split : (grid_split){0};
  arrangement best = s->trial.ranks;
  double least = INFINITY;
  for (const int *last = s->divisors; last < s->divisors + s->divisor_count && *last <= shape.size[2]; last++)
    for (const int *middle = s->divisors; middle < s->divisors + s->divisor_count && *middle <= shape.size[1];
         middle++) {
      const int64_t own[GRID_AXES] = {parts / ((int64_t)*last * *middle), *middle, *last};
      bool suits = own[0] * own[1] * own[2] == parts && own[0] <= shape.size[0];
      for (int axis = 0; given.axes > 0 && axis < shape.axes; axis++)
        suits &= own[grid_first_axis(shape) + axis] == (axis < given.axes ? given.parts[axis] : 1);
      if (!suits) continue;

      memcpy(s->trial.ranks.parts, own, sizeof own);
      double seconds = 0;
      for (const layer *l = s->field; l; l = l->next)
        seconds += layer_is_field(l) ? cost_of(s, l->position, false).seconds : 0;
      if (seconds < least) best = s->trial.ranks;
      least = fmin(least, seconds);
    }
  s->trial.ranks = best;
  return least < INFINITY;
}

static arrangement unsplit(int rows, int columns) {
  return (arrangement){.rows = rows, .columns = columns, .parts = {1, 1, 1}};
}

/* The context's process grid is tried first, and so wins a near tie. */
static void try_arrangements(search *s, bool any_process_grid) {
  const comm *comm = &s->model->context->comm;
  s->trial.ranks = s->best.ranks = unsplit(comm->grid_rows, comm->grid_columns);
  s->best.cost = (cost){.seconds = INFINITY, .bytes = INFINITY};
  for (int i = 0; i < s->divisor_count; i++) {
    s->trial.ranks = unsplit(comm->grid_rows, comm->grid_columns);
    const bool wants_all = s->model->splits_grids && s->model->split.axes == 0; /* a layer has `layout: domain` */
    if ((wants_all && s->divisors[i] < comm->ranks) || !cut_into(s, s->divisors[i])) continue;
    try_layouts(s);
    for (int k = 0; any_process_grid && k < s->divisor_count; k++) {
      s->trial.ranks.rows = s->divisors[k];
      s->trial.ranks.columns = comm->ranks / s->divisors[k];
      try_layouts(s);
    }
  }
  if (isfinite(s->best.cost.seconds)) return;
  s->trial.ranks = s->best.ranks; /* no cut is the one that the model names */
  try_layouts(s);
}

/* Predictions have the same bits on any launch unless they are in `element` layout, so they take it only for room. */
static void run(search *s, bool any_process_grid) {
  s->tries_element = s->model->workload.batch > 0;
  try_arrangements(s, any_process_grid);
  if (s->tries_element || fits(s, s->best.cost)) return;
  s->tries_element = true;
  try_arrangements(s, any_process_grid);
}

shale_status model_find_process_grid(shale_model *model, int *rows, int *columns) {
  *rows = model->context->comm.grid_rows;
  *columns = model->context->comm.grid_columns;
  TRY(fault_report(&model->fault));
  if (model->top.layout != LAYOUT_AUTO) return SHALE_OK;
  pool scratch = {0};
  search s;
  const shale_status status = begin(&scratch, model, &s);
  if (status == SHALE_OK) {
    run(&s, true);
    *rows = s.best.ranks.rows;
    *columns = s.best.ranks.columns;
  }
  pool_release(&scratch);
  return status;
}

static layout_forecast forecast_of(const search *s, cost c) {
  return (layout_forecast){.seconds = c.seconds, .bytes = cost_memory(c), .fits = fits(s, c)};
}

static void forecast_plain_layouts(search *s) {
  const comm *comm = &s->model->context->comm;
  layout_forecast *forecasts = s->model->forecasts;
  s->trial.ranks = unsplit(comm->grid_rows, comm->grid_columns);
  try_all_as(s, false);
  forecasts[LAYOUT_COLUMN] = forecast_of(s, s->trial.cost);
  try_all_as(s, true);
  for (int at = 0; at < s->model->layer_count; at++)
    if (s->trial.in_element[at]) forecasts[LAYOUT_ELEMENT] = forecast_of(s, s->trial.cost);
  if (comm->ranks == 1 || !cut_into(s, comm->ranks)) return;
  try_all_as(s, false);
  forecasts[LAYOUT_DOMAIN] = forecast_of(s, s->trial.cost);
}

/* A split that the model names stays, and is checked as in `domain` layout. */
static void adopt(shale_model *model, const search *s) {
  const choice *best = &s->best;
  for (layer *l = model->first; l; l = l->next) {
    l->layout = best->in_element[l->position] ? LAYOUT_ELEMENT : LAYOUT_COLUMN;
    if (!l->type || l->type == &block_layer || l->borrows) continue;
    l->asks_for_element |= l->layout == LAYOUT_ELEMENT;
    l->module->layout = l->layout;
    weight *w = l->module->weights;
    for (int i = 0; i < l->module->weight_count; i++, w = w->next) weight_lay_out(w, l->layout);
  }

  const int64_t *parts = best->ranks.parts;
  const bool is_given = model->split.axes > 0 || model->splits_grids;
  model->splits_grids = is_given;
  if (!s->field || is_given || parts[0] * parts[1] * parts[2] == 1) return;
  model->splits_grids = true;
  model->split.axes = s->field->grid.axes;
  for (int axis = 0; axis < model->split.axes; axis++)
    model->split.parts[axis] = parts[grid_first_axis(s->field->grid) + axis];
}

shale_status model_choose_layouts(shale_model *model) {
  pool scratch = {0};
  search s;
  const shale_status status = begin(&scratch, model, &s);
  if (status == SHALE_OK) {
    run(&s, false);
    if (!model->uses_graph) model->forecasts[LAYOUT_AUTO] = forecast_of(&s, s.best.cost);
    if (!model->uses_graph) forecast_plain_layouts(&s);
    adopt(model, &s);
  }
  pool_release(&scratch);
  return status;
}

/* Between fields and their plain samples. Where a group has several parts, what is said of each sample is small beside
 * its cells, and all ranks come to hold it for all samples. */
#include <math.h>

#include "plan/sums.h"
#include "tape/operations.h"

/* Where a rank's samples are in such a list: those whose cells it has, and those that it has as plain ones. */
typedef struct {
  bool shared;
  int64_t listed, first_of_cells, first_plain;
} sample_list;

static sample_list list_samples(const tape *tape) {
  const domain *samples = tape->domains[DOMAIN_SAMPLES];
  const grid *g = samples->grid;
  const sample_range own = group_samples(g, &samples->given, g->group);
  if (g->parts == 1) return (sample_list){.listed = own.count};
  return (sample_list){.shared = true,
                       .listed = samples->given.length,
                       .first_of_cells = own.first,
                       .first_plain = samples->columns.starts[grid_rank(g, g->group, g->part)]};
}

static form form_like(const tape *tape, const domain *domain, int64_t channels, shale_dtype dtype) {
  form result = form_on(tape, domain, channels);
  result.dtype = dtype;
  return result;
}

/* ---- Spreading ---- */

static void spread_array(plan *plan, cell_array from, const value *to, bool adds) {
  const domain *cells = to->form.domain;
  const int64_t *count = cells->box.count;
  const int64_t counts[] = {count[0], count[1],
                            count[2], [AXIS_SAMPLE] = cells->samples, [AXIS_CHANNEL] = to->form.channels};
  plan_region(plan, counts, from, array_of_cells(to->local, cells->box), adds);
}

static void place_spread(tape *tape, node *node) {
  value *x = node->inputs[0], *result = node->outputs[0];
  const distribution whole = {.rows = rule_whole(x->form.channels), .columns = rule_whole(x->form.columns)};
  node->inputs[0] = list_samples(tape).shared ? tape_move(tape, x, whole) : tape_move_to_usual(tape, x, LAYOUT_COLUMN);
  result->layout = tape_usual_layout(tape, result->form, LAYOUT_COLUMN);
}

static void lower_spread(plan *plan, const node *node) {
  const block x = node->inputs[0]->local;
  const cell_array samples = {.memory = x,
                              .first = ((const sample_list *)node->attributes)->first_of_cells * x.stride,
                              .steps = {[AXIS_SAMPLE] = x.stride, [AXIS_CHANNEL] = 1}};
  spread_array(plan, samples, node->outputs[0], node->outputs[0]->adds);
}

static void spread_adjoint(tape *tape, const node *node) {
  value *gradient = node->outputs[0]->gradient;
  tape_add_gradient(tape, node->inputs[0], tape_reduce_cells(tape, gradient, REDUCE_SUM, gradient->form.dtype));
}

static const operation spread_operation = {.name = "spread",
                                           .attributes_size = sizeof(sample_list),
                                           .accumulates = true,
                                           .adjoint = spread_adjoint,
                                           .tangent = tangent_of_linear,
                                           .place = place_spread,
                                           .lower = lower_spread};

value *tape_spread(tape *tape, value *x, const domain *cells) {
  const sample_list list = list_samples(tape);
  return tape_apply(tape, &spread_operation, &x, 1, form_like(tape, cells, x->form.channels, x->form.dtype), &list);
}

/* ---- Reducing ---- */

typedef struct {
  reduction operation;
  bool exact;
  sample_list list;
} reduce_attributes;

static void reduce_exactly(plan *plan, const reduce_attributes *r, const value *x, block result) {
  const int64_t width = tally_columns(x->form.dtype), samples = x->form.domain->samples;
  const block tallies = plan_buffer(plan, SHALE_I64, result.rows, width * r->list.listed);
  plan_fill(plan, tallies, 0);
  plan_kernel(plan, (kernel){.kind = KERNEL_EXACT,
                             READS(x->local),
                             WRITES(block_columns(tallies, width * r->list.first_of_cells, width * samples)),
                             .exact = {.operation = r->operation == REDUCE_SUM ? EXACT_ADD : EXACT_ADD_SQUARES,
                                       .pieces = (int)samples}});
  if (r->list.shared) plan_allreduce(plan, OVER_ALL, REDUCE_SUM, tallies);
  plan_tally_read(plan, block_columns(tallies, width * r->list.first_plain, width * result.columns), result, false);
}

/* Only the CPU's kernel takes all the samples as pieces of one. */
static void reduce_plainly(plan *plan, const reduce_attributes *r, const value *x, block result) {
  const int64_t samples = x->form.domain->samples, cells = box_cells(x->form.domain->box);
  const int64_t at_once = plan->device->host ? samples : 1;
  const bool maximum = r->operation == REDUCE_MAX;
  const block all = plan_buffer(plan, SHALE_F64, result.rows, r->list.listed);
  if (r->list.shared) plan_fill(plan, all, maximum ? -INFINITY : 0);
  for (int64_t first = 0; first < samples; first += at_once)
    plan_kernel(plan, (kernel){.kind = KERNEL_REDUCE,
                               READS(block_columns(x->local, first * cells, at_once * cells)),
                               WRITES(block_columns(all, r->list.first_of_cells + first, at_once)),
                               .reduce = {.operation = r->operation, .each_row = true, .pieces = (int)at_once}});
  if (r->list.shared) plan_allreduce(plan, OVER_ALL, maximum ? REDUCE_MAX : REDUCE_SUM, all);
  plan_copy(plan, block_columns(all, r->list.first_plain, result.columns), result, false);
}

static void lower_reduce(plan *plan, const node *node) {
  const reduce_attributes *r = node->attributes;
  (r->exact ? reduce_exactly : reduce_plainly)(plan, r, node->inputs[0], node->outputs[0]->local);
}

/* Those that tie for a maximum share its gradient evenly. */
static void reduce_adjoint(tape *tape, const node *node) {
  const reduction operation = ((const reduce_attributes *)node->attributes)->operation;
  value *x = node->inputs[0], *result = node->outputs[0], *factor = x;
  value *gradient = tape_cast(tape, result->gradient, x->form.dtype);
  const domain *cells = x->form.domain;
  if (operation == REDUCE_MAX) {
    factor = tape_map(tape, "a == b", VALUES(x, tape_spread(tape, result, cells)), NULL);
    gradient = tape_map(tape, "safe_div(a, b)",
                        VALUES(gradient, tape_reduce_cells(tape, factor, REDUCE_SUM, x->form.dtype)), NULL);
  }

  value *term = tape_spread(tape, gradient, cells);
  if (operation != REDUCE_SUM)
    term = tape_map(tape, operation == REDUCE_MAX ? "a * b" : "2 * a * b", VALUES(factor, term), NULL);
  tape_add_gradient(tape, x, term);
}

static const operation reduce_operation = {.name = "reduce cells",
                                           .attributes_size = sizeof(reduce_attributes),
                                           .adjoint = reduce_adjoint,
                                           .lower = lower_reduce};

value *tape_reduce_cells(tape *tape, value *x, reduction operation, shale_dtype dtype) {
  const reduce_attributes r = {
      .operation = operation, .exact = operation != REDUCE_MAX && tape_sums_exactly(tape), .list = list_samples(tape)};
  return tape_apply(tape, &reduce_operation, &x, 1,
                    form_like(tape, tape->domains[DOMAIN_SAMPLES], x->form.channels, dtype), &r);
}

/* ---- Groups of channels, in what a reduction has made ---- */

static void groups_adjoint(tape *tape, const node *node) {
  tape_add_gradient(tape, node->inputs[0],
                    tape_sum_groups(tape, node->outputs[0]->gradient, *(const int64_t *)node->attributes));
}

static void lower_groups(plan *plan, const node *node) {
  const int64_t groups = *(const int64_t *)node->attributes;
  const block x = node->inputs[0]->local, runs = block_reshape(x, x.rows / groups, groups * x.columns);
  const block sums = plan_buffer(plan, x.dtype, 1, runs.columns);
  plan_reduce(plan, REDUCE_SUM, false, runs, sums, false);
  PLAN_MAP(plan, "a", READS(sums), WRITES(block_reshape(node->outputs[0]->local, runs.rows, runs.columns)));
}

static const operation groups_operation = {
    .name = "sum groups", .attributes_size = sizeof(int64_t), .adjoint = groups_adjoint, .lower = lower_groups};

value *tape_sum_groups(tape *tape, value *x, int64_t groups) {
  return groups == x->form.channels ? x : tape_apply(tape, &groups_operation, &x, 1, x->form, &groups);
}

/* ---- Whole samples ---- */

static void unfold_adjoint(tape *tape, const node *node) {
  const field_order order = *(const field_order *)node->attributes;
  value *x = node->inputs[0], *gradient = node->outputs[0]->gradient;
  tape_add_gradient(tape, x,
                    domain_has_cells(x->form.domain) ? tape_unfold(tape, gradient, x->form.domain, order)
                                                     : tape_flatten(tape, gradient, order));
}

static void lower_unfold(plan *plan, const node *node) {
  const bool back = domain_has_cells(node->inputs[0]->form.domain);
  const value *field = back ? node->inputs[0] : node->outputs[0], *plain = back ? node->outputs[0] : node->inputs[0];
  /* Its own layout may be an equal one that is written in another way. */
  const matrix samples = {.layout = {rule_whole(plain->form.channels), plain->form.domain->columns},
                          .local = plain->local};
  plan_unfold(plan, field->form.domain->grid, *(const field_order *)node->attributes, &samples, field->local, back);
}

static const operation unfold_operation = {
    .name = "unfold", .attributes_size = sizeof(field_order), .adjoint = unfold_adjoint, .lower = lower_unfold};

value *tape_unfold(tape *tape, value *x, const domain *cells, field_order order) {
  if (!tape_is_sound(tape)) return &tape->failed;
  const int64_t channels = x->form.channels / grid_cells(cells->grid->shape);
  return tape_apply(tape, &unfold_operation, &x, 1, form_like(tape, cells, channels, x->form.dtype), &order);
}

value *tape_flatten(tape *tape, value *x, field_order order) {
  if (!tape_is_sound(tape)) return &tape->failed;
  const int64_t entries = x->form.channels * grid_cells(x->form.domain->grid->shape);
  return tape_apply(tape, &unfold_operation, &x, 1,
                    form_like(tape, tape->domains[DOMAIN_SAMPLES], entries, x->form.dtype), &order);
}

static void regroup_adjoint(tape *tape, const node *node) {
  tape_add_gradient(tape, node->inputs[0],
                    tape_regroup(tape, node->outputs[0]->gradient, node->inputs[0]->form.domain));
}

/* The cells of whole samples lie in memory as plain samples with their channels last do. */
static void lower_regroup(plan *plan, const node *node) {
  const bool back = node->inputs[0]->form.domain->grid->parts > 1;
  const value *split = back ? node->inputs[0] : node->outputs[0], *whole = back ? node->outputs[0] : node->inputs[0];
  const grid *g = split->form.domain->grid;
  const matrix samples = {
      .layout = {.columns = *(const rule *)node->attributes},
      .local = block_reshape(whole->local, whole->local.rows * grid_cells(g->shape), whole->form.domain->samples)};
  plan_unfold(plan, g, ORDER_CHANNELS_LAST, &samples, split->local, back);
}

static const operation regroup_operation = {
    .name = "regroup", .attributes_size = sizeof(rule), .adjoint = regroup_adjoint, .lower = lower_regroup};

value *tape_regroup(tape *tape, value *x, const domain *to) {
  if (!tape_is_sound(tape) || x->form.domain->grid->parts == to->grid->parts) return x;
  return tape_apply(tape, &regroup_operation, &x, 1, form_like(tape, to, x->form.channels, x->form.dtype),
                    &tape->domains[DOMAIN_SAMPLES]->columns);
}

value *tape_gather_samples(tape *tape, value *x) {
  return tape_is_sound(tape) ? tape_regroup(tape, x, tape_whole_cells(tape, x->form.domain->grid->shape)) : x;
}

/* ---- Ids ---- */

/* Adds `pitch` times the place along one axis, which starts at `first`. */
static void add_places(plan *plan, const value *ids, int axis, int64_t first, int64_t count, int64_t pitch) {
  int64_t *table = POOL_NEW(&plan->pool, int64_t, count);
  if (!table) return;
  for (int64_t i = 0; i < count; i++) table[i] = (first + i) * pitch;
  cell_array places = {.memory = block_of(device_mirror(plan->device, &plan->pool, table, count, sizeof *table),
                                          SHALE_I64, count, 1, count)};
  places.steps[axis] = 1;
  spread_array(plan, places, ids, true);
}

/* The input has each cell's sample's id, if the samples have any. */
static void lower_ids(plan *plan, const node *node) {
  const value *ids = node->outputs[0];
  const domain *cells = ids->form.domain;
  const int64_t *size = cells->grid->shape.size, each = grid_cells(cells->grid->shape);
  if (node->inputs[0]) {
    plan_copy(plan, node->inputs[0]->local, ids->local, false);
  } else {
    plan_fill(plan, ids->local, 0);
    add_places(plan, ids, AXIS_SAMPLE, group_samples(cells->grid, &cells->columns, cells->grid->group).first / each,
               cells->samples, 1);
  }
  for (int64_t axis = GRID_AXES - 1, pitch = (INT64_C(1) << 62) / each; axis >= 0; pitch *= size[axis--])
    if (size[axis] > 1) add_places(plan, ids, (int)axis, cells->box.first[axis], cells->box.count[axis], pitch);
}

static const operation ids_operation = {.name = "cell ids", .lower = lower_ids};

value *tape_cell_ids(tape *tape, const domain *cells) {
  value *of_samples = tape->sample_ids ? tape_spread(tape, tape->sample_ids, cells) : NULL;
  return tape_apply(tape, &ids_operation, &of_samples, 1, form_like(tape, cells, 1, SHALE_I64), NULL);
}

static void lower_places(plan *plan, const node *node) {
  const value *places = node->outputs[0];
  const box own = places->form.domain->box;
  plan_fill(plan, places->local, 0);
  add_places(plan, places, GRID_AXES - 1, own.first[GRID_AXES - 1], own.count[GRID_AXES - 1], 1);
}

static const operation places_operation = {.name = "cell places", .lower = lower_places};

value *tape_cell_places(tape *tape, const domain *cells) {
  return tape_cast(tape, tape_apply(tape, &places_operation, NULL, 0, form_like(tape, cells, 1, SHALE_I64), NULL),
                   tape->dtype);
}

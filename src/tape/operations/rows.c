/* The operations that only move entries: casts, slices, joins, permutations, and a domain's change of order. */
#include "tape/passes.h"

static void cast_adjoint(tape *tape, const node *node) {
  value *x = node->inputs[0];
  tape_add_gradient(tape, x, tape_cast(tape, node->outputs[0]->gradient, x->form.dtype));
}

static void lower_cast(plan *plan, const node *node) {
  plan_copy(plan, node->inputs[0]->local, node->outputs[0]->local, node_accumulation(node));
}

static const operation cast_operation = {.name = "cast",
                                         .may_be_constant = true,
                                         .accumulates = true,
                                         .adjoint = cast_adjoint,
                                         .tangent = tangent_of_linear,
                                         .lower = lower_cast};

value *tape_cast(tape *tape, value *x, shale_dtype dtype) {
  if (x->form.dtype == dtype) return x;
  form result = x->form;
  result.dtype = dtype;
  return tape_apply(tape, &cast_operation, &x, 1, result, NULL);
}

typedef struct {
  const tape *tape;
  int64_t first; /* channel of the wider value */
} rows_attributes;

static matrix rows_of(const tape *tape, const value *x, int64_t first, int64_t count) {
  const matrix whole = value_matrix(tape, x);
  return matrix_view(&whole, first, count, 0, x->form.columns);
}

/* Between two layouts that keep columns whole, nothing leaves the rank. */
static void move_rows(plan *plan, matrix from, matrix to, bool adds) {
  if (from.layout.rows.over == OVER_NONE && to.layout.rows.over == OVER_NONE)
    plan_copy(plan, from.local, to.local, adds);
  else
    plan_redistribute(plan, &from, &to, adds ? MOVE_ACCUMULATE : 0);
}

/* The adjoint of a slice: a value among rows of zeros. */
static void lower_padding(plan *plan, const node *node) {
  const rows_attributes *rows = node->attributes;
  const value *x = node->inputs[0], *result = node->outputs[0];
  if (!result->adds) plan_fill(plan, result->local, 0);
  move_rows(plan, value_matrix(rows->tape, x), rows_of(rows->tape, result, rows->first, x->form.channels), true);
}

static const operation padding_operation = {
    .name = "padding", .attributes_size = sizeof(rows_attributes), .accumulates = true, .lower = lower_padding};

static void slice_adjoint(tape *tape, const node *node) {
  value *x = node->inputs[0], *gradient = node->outputs[0]->gradient;
  tape_add_gradient(tape, x, tape_apply(tape, &padding_operation, &gradient, 1, x->form, node->attributes));
}

static void lower_slice(plan *plan, const node *node) {
  const rows_attributes *rows = node->attributes;
  const value *result = node->outputs[0];
  move_rows(plan, rows_of(rows->tape, node->inputs[0], rows->first, result->form.channels),
            value_matrix(rows->tape, result), result->adds);
}

static const operation slice_operation = {.name = "slice",
                                          .attributes_size = sizeof(rows_attributes),
                                          .accumulates = true,
                                          .adjoint = slice_adjoint,
                                          .tangent = tangent_of_linear,
                                          .lower = lower_slice};

value *tape_slice(tape *tape, value *x, int64_t first, int64_t channels) {
  if (channels == x->form.channels) return x;
  return tape_apply(tape, &slice_operation, &x, 1, form_with_channels(x->form, channels),
                    &(rows_attributes){.tape = tape, .first = first});
}

static void concat_adjoint(tape *tape, const node *node) {
  int64_t first = 0;
  for (int i = 0; i < node->input_count; i++) {
    value *x = node->inputs[i];
    if (wants_gradient(x))
      tape_add_gradient(tape, x, tape_slice(tape, node->outputs[0]->gradient, first, x->form.channels));
    first += x->form.channels;
  }
}

static value *concat_tangent(tape *tape, const node *node, value *const *tangents) {
  value **parts = POOL_NEW(&tape->plan->pool, value *, node->input_count);
  for (int i = 0; parts && i < node->input_count; i++)
    parts[i] = tangents[i] ? tangents[i] : tape_fill(tape, 0, node->inputs[i]->form);
  return parts ? tape_concat(tape, parts, node->input_count) : NULL;
}

static void lower_concat(plan *plan, const node *node) {
  const tape *tape = ((const rows_attributes *)node->attributes)->tape;
  int64_t first = 0;
  for (int i = 0; i < node->input_count; i++) {
    const value *x = node->inputs[i];
    move_rows(plan, value_matrix(tape, x), rows_of(tape, node->outputs[0], first, x->form.channels), false);
    first += x->form.channels;
  }
}

static const operation concat_operation = {.name = "concat",
                                           .attributes_size = sizeof(rows_attributes),
                                           .adjoint = concat_adjoint,
                                           .tangent = concat_tangent,
                                           .lower = lower_concat};

bool node_is_concat(const node *node) { return node->operation == &concat_operation; }

value *tape_concat(tape *tape, value *const *inputs, int count) {
  int64_t channels = 0;
  for (int i = 0; i < count; i++) channels += inputs[i]->form.channels;
  return tape_apply(tape, &concat_operation, inputs, count, form_with_channels(inputs[0]->form, channels),
                    &(rows_attributes){.tape = tape});
}

typedef struct {
  const int64_t *sources;
  bool back;
} permutation;

static void permute_adjoint(tape *tape, const node *node) {
  const permutation *forth = node->attributes;
  value *x = node->inputs[0];
  tape_add_gradient(tape, x,
                    tape_apply(tape, node->operation, &node->outputs[0]->gradient, 1, x->form,
                               &(permutation){.sources = forth->sources, .back = !forth->back}));
}

static void place_permute(tape *tape, node *node) {
  node->inputs[0] = tape_move_to_usual(tape, node->inputs[0], LAYOUT_COLUMN);
  node->outputs[0]->layout = node->inputs[0]->layout;
}

static void lower_permute(plan *plan, const node *node) {
  const permutation *own = node->attributes;
  const block from = node->inputs[0]->local, to = node->outputs[0]->local;
  const selector listed =
      selector_of_list(device_mirror(plan->device, &plan->pool, own->sources, to.rows, sizeof(int64_t)), to.rows);
  kernel copy = COPY_KERNEL(from, to, false);
  *(own->back ? &copy.copy.to_rows : &copy.copy.from_rows) = listed;
  plan_kernel(plan, copy);
}

static const operation permute_operation = {.name = "permute",
                                            .attributes_size = sizeof(permutation),
                                            .adjoint = permute_adjoint,
                                            .tangent = tangent_of_linear,
                                            .place = place_permute,
                                            .lower = lower_permute};

value *tape_permute(tape *tape, value *x, const int64_t *sources) {
  return tape_apply(tape, &permute_operation, &x, 1, x->form, &(permutation){.sources = sources});
}

typedef struct {
  const domain *domain;
  domain_kind kind;
  bool back;
} reordering;

static void reorder_adjoint(tape *tape, const node *node) {
  const reordering *r = node->attributes;
  tape_add_gradient(tape, node->inputs[0], tape_reorder(tape, node->outputs[0]->gradient, r->kind, !r->back));
}

static void lower_reorder(plan *plan, const node *node) {
  const reordering *r = node->attributes;
  r->domain->type->reorder(plan, r->domain, r->back, node->inputs[0]->local, node->outputs[0]->local);
}

static const operation reorder_operation = {.name = "reorder",
                                            .attributes_size = sizeof(reordering),
                                            .may_be_constant = true,
                                            .adjoint = reorder_adjoint,
                                            .tangent = tangent_of_linear,
                                            .lower = lower_reorder};

value *tape_reorder(tape *tape, value *x, domain_kind kind, bool back) {
  const domain *own = tape->domains[kind];
  if (!own->reorders) return x;
  form result = x->form;
  result.domain = back ? tape->given_domains[kind] : own;
  return tape_apply(tape, &reorder_operation, &x, 1, result, &(reordering){.domain = own, .kind = kind, .back = back});
}

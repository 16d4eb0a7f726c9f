/* Placing: gives each value its layout, and puts a move before each node that needs an input in another.
 *
 * A sum over what ranks share out leaves each with a term, and its result is *partial*. The terms are added only when a
 * reader needs the value itself, so a weight's gradient reaches the optimizer without a message. */
#include "tape/passes.h"

grid_axes tape_live_axes(const tape *tape, grid_axes axes) {
  const comm *comm = &tape->context->comm;
  return (grid_axes)(axes & ((comm->grid_rows > 1 ? OVER_ROWS : 0) | (comm->grid_columns > 1 ? OVER_COLUMNS : 0)));
}

distribution matrix_weight_layout(const comm *comm, int64_t rows, int64_t columns, layout_kind kind) {
  if (kind == LAYOUT_COLUMN) return (distribution){rule_whole(rows), rule_whole(columns)};
  return (distribution){rule_cyclic(comm, OVER_ROWS, rows, 1), rule_cyclic(comm, OVER_COLUMNS, columns, 1)};
}

/* Below this many entries, one sum of many gradients is faster than sharing out each one's update. */
enum { SHARDED_ENTRIES = 16384 };

bool gradient_is_sharded(const comm *comm, int64_t rows, int64_t columns) {
  return comm->ranks > 1 && columns > 1 && rows * columns >= SHARDED_ENTRIES;
}

distribution sharded_layout(const comm *comm, int64_t rows, int64_t columns) {
  return (distribution){rule_whole(rows), rule_even(comm, OVER_ALL, columns)};
}

distribution tape_usual_layout(const tape *tape, form form, layout_kind kind) {
  const comm *comm = &tape->context->comm;
  distribution layout = {rule_whole(form.channels), form.domain ? form.domain->columns : rule_whole(form.columns)};
  if (kind == LAYOUT_COLUMN) return layout;
  /* All of a grid column hold a single channel, which may have to be repeated. */
  if (form.channels > 1) layout.rows = rule_cyclic(comm, OVER_ROWS, form.channels, 1);
  if (form.domain) layout.columns = rule_cyclic(comm, OVER_COLUMNS, form.columns, 1);
  return layout;
}

typedef struct {
  const tape *tape;
} move_attributes;

static void lower_move(plan *plan, const node *node) {
  const tape *tape = ((const move_attributes *)node->attributes)->tape;
  const matrix from = value_matrix(tape, node->inputs[0]), to = value_matrix(tape, node->outputs[0]);
  plan_redistribute(plan, &from, &to,
                    (node->inputs[0]->partial ? MOVE_SUM : 0) | (node_accumulation(node) ? MOVE_ACCUMULATE : 0));
}

static void lower_total(plan *plan, const node *node) {
  plan_copy(plan, node->inputs[0]->local, node->outputs[0]->local, false);
  plan_allreduce(plan, node->inputs[0]->partial, REDUCE_SUM, node->outputs[0]->local);
}

static const operation move_operation = {
    .name = "move", .attributes_size = sizeof(move_attributes), .accumulates = true, .lower = lower_move};
static const operation total_operation = {.name = "total", .lower = lower_total};

static value *add_move(tape *tape, const operation *operation, value *x, distribution layout) {
  value *moved = tape_apply(tape, operation, &x, 1, x->form, &(move_attributes){tape});
  if (!tape_is_sound(tape)) return moved;
  moved->layout = layout;
  moved->next_move = x->next_move;
  return x->next_move = moved;
}

/* Adds up a partial value's terms: on the way to its usual layout, if it is not there and all its copies are terms. */
static value *add_up(tape *tape, value *x) {
  if (x->next_move) return x->next_move;
  const distribution usual = tape_usual_layout(tape, x->form, x->producer->setting.layout);
  if (x->partial == tape_live_axes(tape, distribution_copies(&x->layout)) &&
      !distribution_equal(&tape->context->comm, &x->layout, &usual))
    return add_move(tape, &move_operation, x, usual);
  return add_move(tape, &total_operation, x, x->layout);
}

value *tape_move(tape *tape, value *x, distribution layout) {
  if (!x || !tape_is_sound(tape)) return x;
  value *whole = x->partial ? add_up(tape, x) : x, *moved = whole;
  do {
    if (distribution_equal(&tape->context->comm, &moved->layout, &layout)) return moved;
    moved = moved->next_move;
  } while (moved);
  return add_move(tape, &move_operation, whole, layout);
}

value *tape_move_to_usual(tape *tape, value *x, layout_kind kind) {
  return x ? tape_move(tape, x, tape_usual_layout(tape, x->form, kind)) : NULL;
}

static void place_as_usual(tape *tape, node *n) {
  for (int i = 0; i < n->input_count; i++) n->inputs[i] = tape_move_to_usual(tape, n->inputs[i], n->setting.layout);
  for (int i = 0; i < n->output_count; i++)
    n->outputs[i]->layout = tape_usual_layout(tape, n->outputs[i]->form, n->setting.layout);
}

/* A move happens at every step, and so must whatever reads its result. */
static void update_constancy(const node *n) {
  bool constant = true;
  for (int i = 0; i < n->input_count; i++) constant &= !n->inputs[i] || n->inputs[i]->constant;
  for (int i = 0; i < n->output_count; i++) n->outputs[i]->constant &= constant;
}

void tape_place(tape *tape) {
  for (node *n = tape->first; n && tape_is_sound(tape); n = n->next) {
    tape->cursor = n;
    tape->setting = n->setting;
    (n->operation->place ? n->operation->place : place_as_usual)(tape, n);
    update_constancy(n);
  }
  tape->cursor = NULL;
}

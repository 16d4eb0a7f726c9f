/* The product with values that were joined: W [a; b] = W_a a + W_b b, which needs no copy of them. A part that was
 * gathered from the nodes is multiplied there, since they are fewer than the edges. */
#include "tape/passes.h"

/* Narrower products are inefficient. An entry's way to or from memory takes as long as so many multiply-adds. */
enum { LEAST_CHANNELS = 64, PRODUCTS_PER_PASS = 32 };

/* The adjoint of some columns: they lie among zeros, and stay the terms of a sum if they are those. */
static void place_widening(tape *tape, node *node) {
  value *x = node->inputs[0], *result = node->outputs[0];
  if (!x->partial) x = node->inputs[0] = tape_move_to_usual(tape, x, LAYOUT_COLUMN);
  result->layout = tape_usual_layout(tape, result->form, LAYOUT_COLUMN);
  result->partial = x->partial;
}

static void lower_widening(plan *plan, const node *node) {
  const block part = node->inputs[0]->local, whole = node->outputs[0]->local;
  if (!node->outputs[0]->adds) plan_fill(plan, whole, 0);
  plan_copy(plan, part, block_columns(whole, *(const int64_t *)node->attributes, part.columns), true);
}

static const operation widening_operation = {.name = "widening",
                                             .attributes_size = sizeof(int64_t),
                                             .accumulates = true,
                                             .place = place_widening,
                                             .lower = lower_widening};

static void columns_adjoint(tape *tape, const node *node) {
  value *weights = node->inputs[0];
  tape_add_gradient(
      tape, weights,
      tape_apply(tape, &widening_operation, &node->outputs[0]->gradient, 1, weights->form, node->attributes));
}

/* They are used where they lie. */
static void lower_columns(plan *plan, const node *node) {
  value *result = node->outputs[0];
  result->local = block_columns(node->inputs[0]->local, *(const int64_t *)node->attributes, result->form.columns);
}

static const operation columns_operation = {
    .name = "columns", .attributes_size = sizeof(int64_t), .adjoint = columns_adjoint, .lower = lower_columns};

static value *columns_of(tape *tape, value *weights, int64_t first, int64_t count) {
  form result = weights->form;
  result.columns = count;
  return count == weights->form.columns ? weights : tape_apply(tape, &columns_operation, &weights, 1, result, &first);
}

/* The nodes' values that a part was gathered from, or NULL if there is no gain in multiplying those. */
static value *origin_of(const value *part) {
  value *nodes = part->producer && node_is_gather(part->producer) ? part->producer->inputs[0] : NULL;
  return nodes && nodes->form.columns < part->form.columns ? nodes : NULL;
}

/* In passes over a column's entries: the join and some products are spared, and each further part's result is added. */
static bool pays(const value *weights, value *const *parts, int count) {
  const double outputs = (double)weights->form.channels;
  double gain = count > 1 ? (double)weights->form.columns - (count - 1) * outputs : 0;
  for (int i = 0; i < count; i++) {
    const value *nodes = origin_of(parts[i]);
    if (!nodes) continue;
    const double spared = 1 - (double)nodes->form.columns / (double)parts[i]->form.columns;
    gain += (double)nodes->form.channels * (1 + spared * outputs / PRODUCTS_PER_PASS) - outputs;
  }
  return weights->form.columns >= LEAST_CHANNELS && gain > 0;
}

static value *plus(tape *tape, value *term, value *sum) {
  return sum ? tape_map(tape, "a + b", VALUES(term, sum), NULL) : term;
}

value *tape_linear_by_parts(tape *tape, value *weights, value *x, value *bias) {
  const node *join = x->producer && node_is_concat(x->producer) ? x->producer : NULL;
  value *const *parts = join ? join->inputs : &x;
  const int count = join ? join->input_count : 1;
  if (tape->setting.layout != LAYOUT_COLUMN || !pays(weights, parts, count)) return tape_linear(tape, weights, x, bias);

  /* The gathered parts come first, so that their sum and the activation are the epilogue of a product. */
  value *sum = NULL;
  for (int gathered = 1; gathered >= 0; gathered--)
    for (int64_t i = 0, first = 0; i < count; first += parts[i++]->form.channels) {
      value *nodes = origin_of(parts[i]);
      if ((nodes != NULL) != gathered) continue;
      value *own = columns_of(tape, weights, first, parts[i]->form.channels);
      value *term = tape_linear(tape, own, nodes ? nodes : parts[i], sum ? NULL : bias);
      sum = plus(tape, nodes ? tape_gather_like(tape, parts[i]->producer, term) : term, sum);
    }
  return sum;
}

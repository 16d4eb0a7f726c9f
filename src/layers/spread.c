/* The tape's operations that move entries or sum them over ranks: changes of layout, slices, joins and sums. */
#include "layers/tape.h"

static matrix gradient_matrix(const value *v, block gradient) {
  matrix result = v->matrix;
  result.local = gradient;
  return result;
}

static matrix rows_of(const matrix *whole, int64_t first, int64_t count) {
  return matrix_view(whole, first, count, 0, matrix_columns(whole));
}

/* Between two layouts that keep columns whole, nothing leaves the rank. */
static void move(tape *tape, matrix from, matrix to, unsigned flags) {
  if (from.layout.rows.over == OVER_NONE && to.layout.rows.over == OVER_NONE &&
      rule_equal(&from.context->comm, &from.layout.columns, &to.layout.columns))
    plan_copy(tape->plan, from.local, to.local, flags & MOVE_ACCUMULATE);
  else
    plan_redistribute(tape->plan, &from, &to, flags);
}

/* Summing over the source's copies and delivering to all of the destination's is its own adjoint. */
static void concat_backward(tape *tape, const node *node) {
  matrix from = gradient_matrix(node->result, node->result->gradient);
  int64_t first = 0;
  for (int i = 0; i < node->input_count; first += matrix_rows(&node->inputs[i++]->matrix)) {
    value *input = node->inputs[i];
    if (!input->needs_gradient) continue;
    bool accumulate = false;
    matrix to = gradient_matrix(input, tape_gradient(tape, input, &accumulate));
    move(tape, rows_of(&from, first, matrix_rows(&to)), to, MOVE_SUM | (accumulate ? MOVE_ACCUMULATE : 0));
  }
}

value *tape_concat(tape *tape, value *const *inputs, int count, distribution layout) {
  node *node = NULL;
  value *result = tape_result(tape, layout, inputs, count, false, 0, &node);
  if (!node) return result;
  node->backward = concat_backward;
  int64_t first = 0;
  for (int i = 0; i < count; first += matrix_rows(&inputs[i++]->matrix))
    move(tape, inputs[i]->matrix, rows_of(&result->matrix, first, matrix_rows(&inputs[i]->matrix)), MOVE_SUM);
  return result;
}

value *tape_spread(tape *tape, value *x, distribution layout) { return tape_concat(tape, &x, 1, layout); }

static void slice_backward(tape *tape, const node *node) {
  bool accumulate = false;
  matrix from = gradient_matrix(node->result, node->result->gradient);
  matrix to = gradient_matrix(node->inputs[0], tape_gradient(tape, node->inputs[0], &accumulate));
  if (!accumulate) plan_fill(tape->plan, to.local, 0);
  move(tape, from, rows_of(&to, *(int64_t *)node->state, matrix_rows(&from)), MOVE_ACCUMULATE);
}

value *tape_slice(tape *tape, value *x, int64_t first, distribution layout) {
  node *node = NULL;
  value *result = tape_result(tape, layout, &x, 1, false, sizeof first, &node);
  if (!node) return result;
  *(int64_t *)node->state = first;
  node->backward = slice_backward;
  move(tape, rows_of(&x->matrix, first, layout.rows.length), result->matrix, 0);
  return result;
}

static distribution reduced_layout(const value *x, bool each_row) {
  distribution layout = x->matrix.layout;
  *(each_row ? &layout.columns : &layout.rows) = rule_whole(1);
  return layout;
}

static grid_axes reduced_over(const value *x, bool each_row) {
  return each_row ? x->matrix.layout.columns.over : x->matrix.layout.rows.over;
}

static void reduce(tape *tape, reduction operation, bool each_row, const value *x, const value *result) {
  plan_reduce(tape_plan(tape, result), operation, each_row, x->matrix.local, result->matrix.local, false);
  plan_allreduce(tape_plan(tape, result), reduced_over(x, each_row), operation, result->matrix.local);
}

static void sum_backward(tape *tape, const node *node) {
  bool accumulate = false;
  block gradient = tape_gradient(tape, node->inputs[0], &accumulate);
  plan_allreduce(tape->plan, reduced_over(node->inputs[0], *(bool *)node->state), REDUCE_SUM, node->result->gradient);
  PLAN_MAP(tape->plan, "a", READS(node->result->gradient), WRITES(gradient), .accumulate = accumulate);
}

value *tape_sum(tape *tape, value *x, bool each_row) {
  node *node = NULL;
  value *result = tape_result(tape, reduced_layout(x, each_row), &x, 1, true, sizeof each_row, &node);
  if (!node) return result;
  *(bool *)node->state = each_row;
  node->backward = sum_backward;
  reduce(tape, REDUCE_SUM, each_row, x, result);
  return result;
}

value *tape_column_maximum(tape *tape, value *x) {
  value *result = tape_buffer(tape, reduced_layout(x, false));
  reduce(tape, REDUCE_MAX, false, x, result);
  return result;
}

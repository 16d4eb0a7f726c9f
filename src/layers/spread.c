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

static double terms_of(const value *x, bool each_row) {
  return (double)MAX(each_row ? matrix_columns(&x->matrix) : matrix_rows(&x->matrix), 1);
}

/* The gradient is -g r^3 x / n. Taken in this order, the factors overflow only if the product does. */
static void inverse_root_backward(tape *tape, const node *node) {
  value *x = node->inputs[0];
  const bool each_row = *(bool *)node->state;
  const block root = node->result->matrix.local, slope = node->result->gradient;
  plan_allreduce(tape->plan, reduced_over(x, each_row), REDUCE_SUM, slope);
  PLAN_MAP(tape->plan, "a * b * $0 * b", READS(slope, root), WRITES(slope),
           .map.scalars = {-1 / terms_of(x, each_row)});
  bool accumulate = false;
  block gradient = tape_gradient(tape, x, &accumulate);
  PLAN_MAP(tape->plan, "a * b * c", READS(x->matrix.local, root, slope), WRITES(gradient), .accumulate = accumulate);
}

value *tape_inverse_root(tape *tape, value *x, bool each_row, double epsilon, block *mean_square) {
  node *node = NULL;
  value *result = tape_result(tape, reduced_layout(x, each_row), &x, 1, !mean_square, sizeof each_row, &node);
  if (!node) return result;
  *(bool *)node->state = each_row;
  node->backward = inverse_root_backward;
  plan *plan = tape_plan(tape, result);
  const block to = result->matrix.local, squares = plan_buffer(plan, SHALE_F64, to.rows, to.columns);
  const block root = plan_buffer(plan, SHALE_F64, to.rows, to.columns);
  plan_reduce(plan, REDUCE_SUM_SQUARES, each_row, x->matrix.local, squares, false);
  plan_allreduce(plan, reduced_over(x, each_row), REDUCE_SUM, squares);
  PLAN_MAP(plan, "a / $0", READS(squares), WRITES(squares), .map.scalars = {terms_of(x, each_row)});
  /* Squares that overflow even so give NaN, and not a root of 0 that would pass for a result. */
  PLAN_MAP(plan, "rsqrt(a + $0) + (a - a)", READS(squares), WRITES(root), .map.scalars = {epsilon});
  plan_copy(plan, root, to, false);
  if (mean_square) *mean_square = squares;
  return result;
}

value *tape_column_maximum(tape *tape, value *x) {
  value *result = tape_buffer(tape, tape->model->dtype, reduced_layout(x, false));
  reduce(tape, REDUCE_MAX, false, x, result);
  return result;
}

/* The mean and the inverse root mean square, which the norms are made of. */
#include "tape/operations.h"

static double terms_of(const value *x, bool over_columns) {
  return (double)MAX(over_columns ? x->form.columns : x->form.channels, 1);
}

static value *sum_along(tape *tape, value *x, bool over_columns, reduction operation, shale_dtype dtype) {
  return over_columns ? tape_sum_columns(tape, x, operation, dtype) : tape_reduce_channels(tape, x, operation, dtype);
}

value *tape_mean(tape *tape, value *x, bool over_columns) {
  value *sum = sum_along(tape, x, over_columns, REDUCE_SUM, x->form.dtype);
  return tape_map(tape, "a / $0", &sum, 1, SCALARS(terms_of(x, over_columns)));
}

/* The node only rounds a root that was found in float64. It is there to lead the gradient straight back to x. */
enum { WIDE_ROOT, INPUT };

/* The gradient is -g r^3 x / n. Taken in this order, the factors overflow only if the product does. */
static void adjoint(tape *tape, const node *node) {
  value *x = node->inputs[INPUT], *root = node->outputs[0];
  const double terms = *(const double *)node->attributes;
  value *slope = tape_map(tape, "a * b * $0 * b", VALUES(root->gradient, root), SCALARS(-1 / terms));
  tape_add_gradient(tape, x, tape_map(tape, "a * b * c", VALUES(x, root, slope), NULL));
}

/* With a column for its result, it is a statistic of the batch. */
static value *tangent(tape *tape, const node *node, value *const *tangents) {
  value *root = node->outputs[0];
  if (!root->form.domain) return NULL;
  value *sum =
      tape_sum_channels(tape, tape_map(tape, "a * b * c", VALUES(node->inputs[INPUT], root, tangents[INPUT]), NULL));
  return tape_map(tape, "a * b * $0 * b", VALUES(sum, root), SCALARS(-1 / *(const double *)node->attributes));
}

static void lower(plan *plan, const node *node) {
  plan_copy(plan, node->inputs[WIDE_ROOT]->local, node->outputs[0]->local, false);
}

static const operation inverse_root_operation = {.name = "inverse_root",
                                                 .attributes_size = sizeof(double),
                                                 .may_be_constant = true,
                                                 .adjoint = adjoint,
                                                 .tangent = tangent,
                                                 .lower = lower};

value *tape_inverse_root(tape *tape, value *x, bool over_columns, double epsilon, value **mean_square) {
  const double terms = terms_of(x, over_columns);
  value *squares = sum_along(tape, x, over_columns, REDUCE_SUM_SQUARES, SHALE_F64);
  value *mean = tape_map(tape, "a / $0", &squares, 1, SCALARS(terms));
  if (mean_square) *mean_square = mean;
  /* Squares that overflow even so give NaN, and not a root of 0 that would pass for a result. */
  value *root = tape_map(tape, "rsqrt(a + $0) + (a - a)", &mean, 1, SCALARS(epsilon));
  form result = root->form;
  result.dtype = x->form.dtype;
  return tape_apply(tape, &inverse_root_operation, VALUES(root, x), result, &terms);
}

/* Describes the normalisation of inputs and targets, and its undoing. */
#include "layers/scaling.h"

#include "tape/operations.h"

enum { MEAN, DEVIATION };

static value *figures_of(tape *tape, const normalization *n, int which, const value *x) {
  value *figures = tape_replicated(tape, block_part(n->figures, 0, x->form.channels, which, 1));
  figures->constant = true;
  return figures;
}

static value *affine(tape *tape, const char *expression, value *x, const normalization *n) {
  value *mean = figures_of(tape, n, MEAN, x), *deviation = figures_of(tape, n, DEVIATION, x);
  return tape_map(tape, expression, VALUES(tape_cast(tape, x, n->figures.dtype), mean, deviation), NULL);
}

/* Whether a sparse value's entries alone can be normalised, in their own dtype. */
static bool keeps_zeros(const normalization *n, const value *x) {
  for (int64_t i = 0; i < x->form.channels; i++)
    if (n->mean[i] != 0) return false;
  return n->figures.dtype == x->form.dtype;
}

value *describe_normalized(tape *tape, value *x, const normalization *normalization) {
  if (normalization->kind == NORMALIZE_NONE) return tape_cast(tape, x, tape->dtype);
  if (normalization->kind == NORMALIZE_L1) {
    if (x->form.sparse) return tape_divide_sparse(tape, x, NULL);
    value *sums = tape_sum_channels(tape, tape_map(tape, "abs(a)", &x, 1, NULL));
    return tape_map(tape, "safe_div(a, b)", VALUES(x, sums), NULL);
  }
  if (x->form.sparse && keeps_zeros(normalization, x))
    return tape_divide_sparse(tape, x, figures_of(tape, normalization, DEVIATION, x));
  return tape_cast(tape, affine(tape, "(a - b) / c", tape_densify(tape, x), normalization), tape->dtype);
}

value *describe_denormalized(tape *tape, value *x, const normalization *normalization) {
  return normalization->kind == NORMALIZE_AFFINE ? affine(tape, "a * c + b", x, normalization) : x;
}

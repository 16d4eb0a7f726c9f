/* The end of batch_norm. Its gradient in closed form takes three passes over the columns, where that of its parts would
 * take seven. */
#include "tape/operations.h"
#include "tape/passes.h"

enum { CENTRED, SCALE, WEIGHT, BIAS };

/* x is no input, so that centring may overwrite it. */
static void adjoint(tape *tape, const node *node) {
  value *x = ((const standardization *)node->attributes)->x, *const *in = node->inputs;
  value *gradient = node->outputs[0]->gradient;
  const shale_dtype dtype = gradient->form.dtype;
  value *sum = tape_sum_columns(tape, gradient, REDUCE_SUM, dtype);
  value *dot = tape_sum_dots(tape, gradient, in[CENTRED], SHALE_F64);
  dot = tape_cast(tape, tape_map(tape, "a * b", VALUES(dot, tape_cast(tape, in[SCALE], SHALE_F64)), NULL), dtype);
  tape_add_gradient(tape, in[BIAS], sum);
  tape_add_gradient(tape, in[WEIGHT], dot);

  const double *share = SCALARS(1 / (double)MAX(x->form.columns, 1));
  value *mean = tape_map(tape, "a * $0", &sum, 1, share);
  value *slope = tape_map(tape, "a * $0 * b", VALUES(dot, in[SCALE]), share);
  value *factor = tape_map(tape, "a * b", VALUES(in[SCALE], in[WEIGHT]), NULL);
  tape_add_gradient(tape, x,
                    tape_map(tape, "(a - b - c * d) * e", VALUES(gradient, mean, in[CENTRED], slope, factor), NULL));
}

static value *tangent(tape *tape, const node *node, value *const *tangents) {
  return tape_map(tape, "a * b * c", VALUES(tangents[CENTRED], node->inputs[SCALE], node->inputs[WEIGHT]), NULL);
}

static void lower(plan *plan, const node *node) {
  value *const *in = node->inputs;
  const block centred = in[CENTRED]->local, scale = in[SCALE]->local, weight = in[WEIGHT]->local;
  const block result = node->outputs[0]->local;
  if (in[BIAS])
    PLAN_MAP(plan, "a * b * c + d", READS(centred, scale, weight, in[BIAS]->local), WRITES(result));
  else
    PLAN_MAP(plan, "a * b * c", READS(centred, scale, weight), WRITES(result));
}

static const operation standardize_operation = {.name = "standardize",
                                                .attributes_size = sizeof(standardization),
                                                .adjoint = adjoint,
                                                .tangent = tangent,
                                                .lower = lower};

value *tape_standardize(tape *tape, standardization s) {
  return tape_apply(tape, &standardize_operation,
                    VALUES([CENTRED] = s.centred, [SCALE] = s.scale, [WEIGHT] = s.weight, [BIAS] = s.bias),
                    s.centred->form, &s);
}

/* ---- Folding it into the next product ---- */

enum { FOLD_WEIGHTS, FOLD_BIAS, FOLD_FACTORS, FOLD_OFFSETS };

/* A column with each entry so many times over. */
static block repeat_entries(plan *plan, block column, int64_t times) {
  const block repeated = plan_buffer(plan, column.dtype, column.rows * times, 1);
  plan_region(plan, (int64_t[REGION_AXES]){times, column.rows, 1, 1, 1},
              (cell_array){.memory = column, .steps = {0, 1}}, (cell_array){.memory = repeated, .steps = {1, times}},
              false);
  return repeated;
}

static void lower_fold(plan *plan, const node *node) {
  value *const *in = node->inputs;
  const block weights = in[FOLD_WEIGHTS]->local;
  const int64_t taps = weights.columns / in[FOLD_FACTORS]->form.channels;
  const block factors = block_reshape(repeat_entries(plan, in[FOLD_FACTORS]->local, taps), 1, weights.columns);
  PLAN_MAP(plan, "a * b", READS(weights, factors), WRITES(node->outputs[FOLD_WEIGHTS]->local));

  block operands[] = {weights, repeat_entries(plan, in[FOLD_OFFSETS]->local, taps), local_of(in[FOLD_BIAS])};
  plan_kernel(plan, (kernel){.kind = KERNEL_GEMM,
                             .inputs = in[FOLD_BIAS] ? 3 : 2,
                             .in = operands,
                             WRITES(node->outputs[FOLD_BIAS]->local)});
}

static const operation fold_operation = {.name = "fold", .lower = lower_fold};

/* A mean of many deviations would cancel in the product, and cost digits. It is taken off first, as such a channel has
 * next to no zeros. */
product_operands tape_keep_zeros(tape *tape, product_operands given) {
  const node *last = given.x->producer;
  if (!last || last->operation != &standardize_operation) return given;
  const standardization s = *(const standardization *)last->attributes;
  if (!s.x->producer || !node_is_relu(s.x->producer)) return given;

  value *shift = tape_map(tape, "where(abs(a * b) > 4, a, 0)", VALUES(s.mean, s.scale), NULL);
  value *factors = tape_map(tape, "a * b", VALUES(s.scale, s.weight), NULL);
  value *offsets = tape_map(tape, "(a - b) * c", VALUES(shift, s.mean, factors), NULL);
  if (s.bias) offsets = tape_map(tape, "a + b", VALUES(offsets, s.bias), NULL);

  const form weights = given.weights->form;
  const form forms[] = {
      [FOLD_WEIGHTS] = weights, [FOLD_BIAS] = {.channels = weights.channels, .columns = 1, .dtype = weights.dtype}};
  const node *made = tape_add_node(tape, &fold_operation,
                                   VALUES([FOLD_WEIGHTS] = given.weights, [FOLD_BIAS] = given.bias,
                                          [FOLD_FACTORS] = factors, [FOLD_OFFSETS] = offsets),
                                   forms, COUNT(forms), NULL);
  if (!made) return given;
  return (product_operands){.weights = made->outputs[FOLD_WEIGHTS],
                            .x = tape_map(tape, "a - b", VALUES(s.x, shift), NULL),
                            .bias = made->outputs[FOLD_BIAS]};
}

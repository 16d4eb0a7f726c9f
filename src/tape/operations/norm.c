/* A layer norm. Where each rank has whole columns it is one kernel, and so is its input's gradient. */
#include "tape/operations.h"

typedef struct {
  value *centred, *scale;
} standard_parts;

static standard_parts describe_parts(tape *tape, value *x, double epsilon) {
  value *centred = tape_map(tape, "a - b", VALUES(x, tape_mean(tape, x, false)), NULL);
  return (standard_parts){.centred = centred, .scale = tape_inverse_root(tape, centred, false, epsilon, NULL)};
}

static void record(plan *plan, const node *node, kernel_kind kind, norm_work work) {
  block in[NORM_GRADIENT_INPUTS], out[NORM_OUTPUTS];
  for (int i = 0; i < node->input_count; i++) in[i] = local_of(node->inputs[i]);
  for (int i = 0; i < node->output_count; i++) out[i] = node->outputs[i]->local;
  plan_kernel(plan, (kernel){.kind = kind,
                             .inputs = node->input_count,
                             .outputs = node->output_count,
                             .in = in,
                             .out = out,
                             .accumulate = node_accumulation(node),
                             .norm = work});
}

static void lower_gradient(plan *plan, const node *node) { record(plan, node, KERNEL_NORM_GRADIENT, (norm_work){0}); }

static const operation gradient_operation = {.name = "norm back", .accumulates = true, .lower = lower_gradient};

static void adjoint(tape *tape, const node *node) {
  value *x = node->inputs[NORM_INPUT], *weight = node->inputs[NORM_WEIGHT], *bias = node->inputs[NORM_BIAS];
  value *gradient = node->outputs[NORM_RESULT]->gradient, *standard = node->outputs[NORM_STANDARD];
  const shale_dtype dtype = gradient->form.dtype;
  if (wants_gradient(bias)) tape_add_gradient(tape, bias, tape_sum_columns(tape, gradient, REDUCE_SUM, dtype));
  if (wants_gradient(weight)) tape_add_gradient(tape, weight, tape_sum_dots(tape, gradient, standard, dtype));
  if (!wants_gradient(x)) return;

  value *read[] = {[NORM_INPUT] = gradient,
                   [NORM_WEIGHT] = weight,
                   [NORM_KEPT_STANDARD] = standard,
                   [NORM_KEPT_SCALES] = node->outputs[NORM_SCALES]};
  tape_add_gradient(tape, x, tape_apply(tape, &gradient_operation, read, COUNT(read), x->form, NULL));
}

/* By way of the parts, each of which can be differentiated again. */
static value *tangent(tape *tape, const node *node, value *const *tangents) {
  const standard_parts x =
      describe_parts(tape, node->inputs[NORM_INPUT], ((const norm_work *)node->attributes)->epsilon);
  value *given = tangents[NORM_INPUT], *standard = tape_map(tape, "a * b", VALUES(x.centred, x.scale), NULL);
  value *slope = tape_mean(tape, tape_map(tape, "a * b", VALUES(standard, given), NULL), false);
  return tape_map(tape, "(a - b - c * d) * e * f",
                  VALUES(given, tape_mean(tape, given, false), standard, slope, x.scale, node->inputs[NORM_WEIGHT]),
                  NULL);
}

static void lower(plan *plan, const node *node) {
  record(plan, node, KERNEL_NORM, *(const norm_work *)node->attributes);
}

static const operation norm_operation = {
    .name = "norm", .attributes_size = sizeof(norm_work), .adjoint = adjoint, .tangent = tangent, .lower = lower};

value *tape_norm(tape *tape, value *x, value *weight, value *bias, double epsilon) {
  if (tape->setting.layout != LAYOUT_COLUMN) {
    const standard_parts parts = describe_parts(tape, x, epsilon);
    return tape_scale_and_shift(tape, parts.centred, parts.scale, weight, bias);
  }

  const bool keeps = wants_gradient(x) || wants_gradient(weight) || wants_gradient(bias);
  const form forms[] = {
      [NORM_RESULT] = x->form, [NORM_STANDARD] = x->form, [NORM_SCALES] = form_with_channels(x->form, 1)};
  const node *made =
      tape_add_node(tape, &norm_operation, VALUES([NORM_INPUT] = x, [NORM_WEIGHT] = weight, [NORM_BIAS] = bias), forms,
                    keeps ? NORM_OUTPUTS : 1, &(norm_work){.epsilon = epsilon});
  return made ? made->outputs[NORM_RESULT] : &tape->failed;
}

value *tape_scale_and_shift(tape *tape, value *centred, value *scale, value *weight, value *bias) {
  value *operands[] = {centred, scale, weight, bias};
  return tape_map(tape, bias ? "a * b * c + d" : "a * b * c", operands, bias ? 4 : 3, NULL);
}

/* Entrywise expressions on the tape. */
#include "layers/tape.h"

static bool is_repeated(const rule *r) { return r->over == OVER_NONE && r->length == 1; }

/* Of two rules for one axis, the one that the other is repeated along. */
static rule wider(rule a, rule b) { return is_repeated(&a) || (a.length == 1 && !is_repeated(&b)) ? b : a; }

/* Adds a gradient of the result's shape to that of an input, summed along the axes that the input was repeated on. */
static void fold_gradient(tape *tape, value *input, block part) {
  plan *plan = tape->plan;
  bool accumulate = false;
  block gradient = tape_gradient(tape, input, &accumulate);
  if (gradient.rows != part.rows && gradient.columns != part.columns) {
    block row = plan_buffer(plan, part.dtype, 1, part.columns);
    plan_reduce(plan, REDUCE_SUM, false, part, row, false);
    part = row;
  }
  if (gradient.rows == part.rows && gradient.columns == part.columns)
    plan_copy(plan, part, gradient, accumulate);
  else
    plan_reduce(plan, REDUCE_SUM, gradient.columns != part.columns, part, gradient, accumulate);
}

static void backward(tape *tape, const node *node) {
  plan *plan = tape->plan;
  const block result = node->result->matrix.local;
  block in[PROGRAM_INPUT_LIMIT + 2], out[PROGRAM_INPUT_LIMIT];
  value *folded[PROGRAM_INPUT_LIMIT] = {0};
  kernel k = {KERNEL_MAP, .inputs = node->input_count + 2, .in = in, .out = out, .map = *(map_work *)node->state};
  uint32_t wanted = 0;
  for (int i = 0; i < node->input_count; i++) {
    value *input = node->inputs[i];
    in[i] = input->matrix.local;
    if (!input->needs_gradient) continue;
    bool direct = in[i].rows == result.rows && in[i].columns == result.columns, accumulate = false;
    for (int before = 0; before < i; before++) direct = direct && node->inputs[before] != input;
    out[k.outputs] =
        direct ? tape_gradient(tape, input, &accumulate) : plan_buffer(plan, result.dtype, result.rows, result.columns);
    folded[k.outputs] = direct ? NULL : input;
    k.accumulate |= (uint32_t)accumulate << k.outputs++;
    wanted |= 1U << i;
  }
  in[node->input_count] = result;
  in[node->input_count + 1] = node->result->gradient;
  if (!wanted || !plan_check(plan, program_differentiate(&plan->pool, k.map.program, wanted, &k.map.program))) return;
  plan_kernel(plan, k);
  for (int i = 0; i < k.outputs; i++)
    if (folded[i]) fold_gradient(tape, folded[i], out[i]);
}

value *tape_map(tape *tape, const char *expression, value *const *inputs, int count, const double *scalars) {
  distribution layout = inputs[0]->matrix.layout;
  for (int i = 1; i < count; i++) {
    layout.rows = wider(layout.rows, inputs[i]->matrix.layout.rows);
    layout.columns = wider(layout.columns, inputs[i]->matrix.layout.columns);
  }
  value *operands[PROGRAM_INPUT_LIMIT];
  block in[PROGRAM_INPUT_LIMIT];
  for (int i = 0; i < count; i++) {
    /* A tensor of one feature in `element` layout lies on one grid row, and all of them need it. */
    distribution own = inputs[i]->matrix.layout;
    bool narrow = own.rows.length == 1 && layout.rows.length != 1 && own.rows.over != OVER_NONE;
    operands[i] = narrow ? tape_spread(tape, inputs[i], (distribution){rule_whole(1), own.columns}) : inputs[i];
    in[i] = operands[i]->matrix.local;
  }
  node *node = NULL;
  value *result = tape_result(tape, layout, operands, count, true, sizeof(map_work), &node);
  if (!node) return result;
  map_work *work = node->state;
  for (int i = 0; scalars && i < PROGRAM_SCALARS; i++) work->scalars[i] = scalars[i];
  plan *plan = tape->plan;
  if (!plan_check(plan, program_compile(&plan->pool, plan->registry, expression, count, &work->program))) return result;
  plan_kernel(tape_plan(tape, result),
              (kernel){KERNEL_MAP, .inputs = count, .in = in, WRITES(result->matrix.local), .map = *work});
  node->backward = backward;
  node->entrywise = true;
  result->rectified = count == 1 && program_is(work->program, OPERATOR_relu, 0);
  return result;
}

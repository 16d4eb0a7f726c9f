/* Entrywise expressions. The adjoint of one is another, with an output for each input that wants a gradient. */
#include "tape/passes.h"

enum { OPERAND_LIMIT = PROGRAM_INPUT_LIMIT + 2 };

static const operation map_operation;

/* Inputs that the program does not read are left out, so that they keep nothing alive. */
static node *add_map(tape *tape, map_work work, value *const *inputs, form result) {
  value *read[OPERAND_LIMIT];
  form forms[PROGRAM_INPUT_LIMIT];
  for (int i = 0; i < work.program->inputs; i++) read[i] = work.program->used >> i & 1 ? inputs[i] : NULL;
  for (int i = 0; i < work.program->outputs; i++) forms[i] = result;
  return tape_add_node(tape, &map_operation, read, work.program->inputs, forms, work.program->outputs, &work);
}

static value *map_to(tape *tape, const char *expression, value *const *inputs, int count, const double *scalars,
                     form result) {
  plan *plan = tape->plan;
  map_work work = {0};
  for (int i = 0; scalars && i < PROGRAM_SCALARS; i++) work.scalars[i] = scalars[i];
  if (!tape_is_sound(tape)) return &tape->failed;
  if (!plan_check(plan, program_compile(&plan->pool, plan->registry, expression, count, &work.program)))
    return &tape->failed;
  const node *made = add_map(tape, work, inputs, result);
  return made ? made->outputs[0] : &tape->failed;
}

value *tape_map(tape *tape, const char *expression, value *const *inputs, int count, const double *scalars) {
  form result = inputs[0]->form;
  for (int i = 1; i < count; i++) {
    const form other = inputs[i]->form;
    result.channels = MAX(result.channels, other.channels);
    if (result.domain || (!other.domain && other.columns == 1)) continue;
    result.domain = other.domain;
    result.columns = other.columns;
  }
  return map_to(tape, expression, inputs, count, scalars, result);
}

value *tape_repeat(tape *tape, value *x, form form) { return map_to(tape, "a", &x, 1, NULL, form); }

value *tape_fill(tape *tape, double number, form form) {
  value *filled = map_to(tape, "$0", NULL, 0, SCALARS(number), form);
  filled->constant = false; /* which would take memory for good, to save next to nothing */
  return filled;
}

bool node_is_relu(const node *node) {
  return node->operation == &map_operation && node->input_count == 1 &&
         program_is(((const map_work *)node->attributes)->program, OPERATOR_relu, 0);
}

/* Sums a term of the result's form along the axes that the input was repeated on. */
static void add_folded(tape *tape, value *input, value *term) {
  if (input->form.channels != term->form.channels) term = tape_sum_channels(tape, term);
  if (!input->form.domain && (term->form.domain || input->form.columns != term->form.columns))
    term = tape_sum_columns(tape, term, REDUCE_SUM, term->form.dtype);
  tape_add_gradient(tape, input, term);
}

/* Whether an output of a gradient's program is just its last input, the result's gradient. */
static bool passes_on(const program *p, int output) {
  for (const instruction *step = p->instructions; step < p->instructions + p->instruction_count; step++)
    if (step->result == p->inputs + output)
      return step->number == OPERATOR_identity && step->part == 0 && step->operands[0] == p->inputs - 1;
  return false;
}

static const program *differentiate(plan *plan, const program *forward, uint32_t wanted) {
  const program *result = NULL;
  return wanted && plan_check(plan, program_differentiate(&plan->pool, forward, wanted, &result)) ? result : NULL;
}

static void adjoint(tape *tape, const node *node) {
  value *result = node->outputs[0], *operands[OPERAND_LIMIT] = {0};
  map_work work = *(const map_work *)node->attributes;
  const program *forward = work.program;
  uint32_t wanted = 0, computed = 0;
  for (int i = 0; i < node->input_count; i++) {
    operands[i] = node->inputs[i];
    wanted |= (uint32_t)wants_gradient(node->inputs[i]) << i;
  }
  operands[node->input_count] = result;
  operands[node->input_count + 1] = result->gradient;
  work.program = differentiate(tape->plan, forward, wanted);
  if (!work.program) return;

  /* A sum's terms get the result's gradient itself, and no copy of it. */
  for (int i = 0, output = 0; i < node->input_count; i++) {
    if (!(wanted >> i & 1)) continue;
    if (passes_on(work.program, output++))
      add_folded(tape, node->inputs[i], result->gradient);
    else
      computed |= 1U << i;
  }
  if (computed != wanted) work.program = differentiate(tape->plan, forward, computed);
  const struct node *terms = work.program ? add_map(tape, work, operands, result->form) : NULL;
  for (int i = 0, output = 0; terms && i < node->input_count; i++)
    if (computed >> i & 1) add_folded(tape, node->inputs[i], terms->outputs[output++]);
}

/* The number of a value in a list, to which it is added if it is new. */
static int number_of(value *x, value **list, int *count) {
  int number = 0;
  while (number < *count && list[number] != x) number++;
  if (number == *count) list[(*count)++] = x;
  return number;
}

static value *tangent(tape *tape, const node *node, value *const *tangents) {
  map_work work = *(const map_work *)node->attributes;
  value *all[2 * PROGRAM_INPUT_LIMIT + 1], *read[PROGRAM_INPUT_LIMIT], *result = node->outputs[0];
  tangent_operands operands = {0};
  operands.result = number_of(result, all, &operands.count);
  for (int i = 0; i < node->input_count; i++) {
    operands.values[i] = number_of(node->inputs[i], all, &operands.count);
    operands.tangents[i] = tangents[i] ? number_of(tangents[i], all, &operands.count) : -1;
  }
  if (!plan_check(tape->plan, program_tangent(&tape->plan->pool, work.program, &operands, &work.program)) ||
      !work.program)
    return NULL;

  for (int i = 0; i < work.program->inputs; i++) read[i] = all[operands.kept[i]];
  const struct node *made = add_map(tape, work, read, result->form);
  return made ? made->outputs[0] : NULL;
}

static void lower(plan *plan, const node *node) {
  block in[OPERAND_LIMIT], out[PROGRAM_INPUT_LIMIT] = {0};
  for (int i = 0; i < node->input_count; i++) in[i] = local_of(node->inputs[i]);
  for (int i = 0; i < node->output_count; i++) out[i] = node->outputs[i]->local;
  plan_kernel(plan, (kernel){.kind = KERNEL_MAP,
                             .inputs = node->input_count,
                             .outputs = node->output_count,
                             .in = in,
                             .out = out,
                             .accumulate = node_accumulation(node),
                             .map = *(const map_work *)node->attributes});
}

static const operation map_operation = {.name = "map",
                                        .attributes_size = sizeof(map_work),
                                        .may_be_constant = true,
                                        .accumulates = true,
                                        .adjoint = adjoint,
                                        .tangent = tangent,
                                        .lower = lower};

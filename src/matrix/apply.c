/* Entrywise expressions on matrices. */
#include "matrix/matrix.h"

static bool is_repeated(const matrix *input, const matrix *output) {
  int64_t rows = matrix_rows(input), columns = matrix_columns(input);
  bool same_rows = rows == matrix_rows(output), same_columns = columns == matrix_columns(output);
  return !(same_rows && same_columns) && (same_rows || rows == 1) && (same_columns || columns == 1);
}

static shale_status check_input(const matrix *input, int number, const matrix *output) {
  char name[] = "input a";
  name[sizeof name - 2] = (char)('a' + number);
  if (!input) return REFUSE("%s is NULL; expected a matrix", name);
  return (is_repeated(input, output) ? matrix_require_same_kind : matrix_require_aligned)(input, name, output,
                                                                                          "the output");
}

/* A repeated input is copied to where the output needs it, so it may even be a part of the output. */
static block operand_for(plan *plan, const matrix *input, const matrix *output) {
  if (!is_repeated(input, output)) {
    if (block_overlaps(input->local, output->local) && !block_is_same(input->local, output->local))
      plan_check(plan, REFUSE("an input and the output overlap in memory; expected the same matrix or separate ones"));
    return input->local;
  }
  distribution layout = output->layout;
  if (matrix_rows(input) != matrix_rows(output)) layout.rows = rule_whole(1);
  if (matrix_columns(input) != matrix_columns(output)) layout.columns = rule_whole(1);
  matrix spread = matrix_buffer(plan, output->context, output->local.dtype, layout);
  plan_redistribute(plan, input, &spread, 0);
  return spread.local;
}

shale_status shale_matrix_apply(const char *expression, shale_matrix *const *inputs, int count, shale_matrix *output) {
  ENTER(output);
  shale_context *context = output->context;
  TRY(comm_check(&context->comm, "apply '%s' to %d inputs, into %s", or_empty(expression), count,
                 matrix_phrase(output).text));
  if (!expression) return REFUSE("the expression is NULL");
  if (count < 0 || count > PROGRAM_INPUT_LIMIT)
    return REFUSE("%d inputs were given; expected from 0 to %d", count, PROGRAM_INPUT_LIMIT);
  TRY(matrix_check_same(&context->comm, "input", (const matrix *const *)inputs, count));
  for (int i = 0; i < count; i++) TRY(check_input(inputs ? inputs[i] : NULL, i, output));

  plan *plan = context_plan(context, output->device);
  block operands[PROGRAM_INPUT_LIMIT];
  kernel map = {KERNEL_MAP, .in = operands, .inputs = count, WRITES(output->local)};
  if (plan_check(plan, program_compile_public(&plan->pool, plan->registry, expression, count, &map.map.program)) &&
      plan_check(plan, program_check_dtype(map.map.program, output->local.dtype))) {
    for (int i = 0; i < count; i++) operands[i] = operand_for(plan, inputs[i], output);
    plan_kernel(plan, map);
  }
  return context_run(context, true);
}

shale_status shale_matrix_axpy(double alpha, const shale_matrix *x, shale_matrix *y) {
  ENTER(x, y);
  TRY(comm_check(&y->context->comm, "add %a times %s to %s", alpha, matrix_phrase(x).text, matrix_phrase(y).text));
  TRY(matrix_require_real(y, "add to"));
  TRY(matrix_require_aligned(x, "x", y, "y"));
  plan *plan = context_plan(y->context, y->device);
  block scaled = operand_for(plan, x, y);
  PLAN_MAP(plan, "$0 * a + b", READS(scaled, y->local), WRITES(y->local), .map.scalars = {alpha});
  return context_run(y->context, true);
}

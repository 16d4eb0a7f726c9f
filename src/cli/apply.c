/* shale apply: an entrywise expression on matrices in files. */
#include "cli/operands.h"

/* Widens an extent of 1 to another input's; returns false if the two cannot agree. */
static bool broadcast(int64_t *extent, int64_t other) {
  if (*extent == 1) *extent = other;
  return *extent == other || other == 1;
}

/* The result overwrites an input of its shape, where there is one, which halves the memory. */
static shale_status compute(invocation *call, shale_matrix **inputs, int count, shale_matrix **result) {
  int64_t rows = 1, columns = 1;
  for (int i = 0; i < count; i++) {
    long long own_rows = shale_matrix_rows(inputs[i]), own_columns = shale_matrix_columns(inputs[i]);
    long long rows_before = rows, columns_before = columns;
    if (!broadcast(&rows, own_rows) || !broadcast(&columns, own_columns))
      return cli_refuse(call,
                        "%s: it is %lld x %lld, but the inputs before it are %lld x %lld; expected one shape, or a "
                        "single row or column of it",
                        call->operands[i + 1], own_rows, own_columns, rows_before, columns_before);
  }
  for (int i = 0; i < count && !*result; i++)
    if (shale_matrix_rows(inputs[i]) == rows && shale_matrix_columns(inputs[i]) == columns) *result = inputs[i];
  shale_status status = *result ? SHALE_OK : operands_make_result(call, inputs[0], rows, columns, result);
  return status == SHALE_OK ? shale_matrix_apply(call->operands[0], inputs, count, *result) : status;
}

static shale_status run(invocation *call) { return operands_run(call, 1, compute); }

const command apply_command = {
    .name = "apply",
    .operands = "EXPR A [B ...]",
    .summary = "Evaluate an expression on every entry of matrices in files",
    .details = "The inputs are called a, b, c... and have one dtype; a single row or column is repeated.",
    .example = "shale apply 'tanh(a * b + 1)' x.npy y.npy --out z.npy",
    .least_operands = 2,
    .most_operands = 1 + OPERAND_LIMIT,
    .flags = operand_flags,
    .run = run,
};

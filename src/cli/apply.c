/* shale apply: an entrywise expression on matrices in files. */
#include "cli/operands.h"

#include <ctype.h>
#include <string.h>

/* Widens an extent of 1 to another input's; returns false if the two cannot agree. */
static bool broadcast(int64_t *extent, int64_t other) {
  if (*extent == 1) *extent = other;
  return *extent == other || other == 1;
}

static bool is_in_word(char c) { return isalnum((unsigned char)c) || c == '_' || c == '.'; }

static bool has_variable(const char *expression, char name) {
  for (const char *at = expression; (at = strchr(at, name)); at++)
    if ((at == expression || !is_in_word(at[-1])) && !is_in_word(at[1])) return true;
  return false;
}

static void warn_of_unused(const invocation *call, int count) {
  const char *expression = call->operands[0];
  for (int i = 0; i < count; i++)
    if (!has_variable(expression, (char)('a' + i)))
      cli_warn(call, "%s: its values have no effect, since the expression has no %c", call->operands[i + 1], 'a' + i);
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
  warn_of_unused(call, count);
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

/* Reads the matrices of apply and matmul, and writes their result. */
#include "cli/operands.h"

#include <shale/io.h>

#include <stddef.h>

const flag operand_flags[] = {
    {"out", "FILE", "the result: .npy, .safetensors, .nc, .mtx, .csv, .tsv, .txt or .dat", .required = true},
    {"layout", "L", "element, column, row (default), block, cyclic:MBxNB, replicated or root"},
    {"read", "OPTIONS", "how to read the inputs, such as 'header: false, skip: 2' or 'dtype: float32'"},
    {0},
};

/* Files hold rows, so in this layout a rank reads and writes its own. */
static void add_layout(option_text *options, const invocation *call) {
  const char *layout = cli_flag(call, "layout");
  cli_option(options, "layout", layout ? layout : "row");
}

shale_status operands_make_result(invocation *call, const shale_matrix *like, int64_t rows, int64_t columns,
                                  shale_matrix **result) {
  static const char *const dtypes[] = {"float32", "float64", "int32", "int64"};
  option_text options = {0};
  add_layout(&options, call);
  cli_option(&options, "dtype", dtypes[shale_matrix_dtype(like)]);
  return shale_matrix_create(call->context, rows, columns, options.text, result);
}

static shale_status read_operand(invocation *call, const char *path, shale_matrix **matrix) {
  option_text options = {0};
  add_layout(&options, call);
  shale_status status = cli_pass_read(&options, call);
  return status == SHALE_OK ? shale_matrix_read(call->context, path, options.text, matrix) : status;
}

shale_status operands_run(invocation *call, int first, operand_function *compute) {
  shale_matrix *inputs[OPERAND_LIMIT] = {0}, *result = NULL;
  int count = call->operand_count - first;
  shale_status status = SHALE_OK;
  for (int i = 0; i < count && status == SHALE_OK; i++)
    status = read_operand(call, call->operands[first + i], &inputs[i]);
  if (status == SHALE_OK) status = compute(call, inputs, count, &result);
  for (int i = 0; i < count; i++)
    if (inputs[i] != result) shale_matrix_destroy(inputs[i]);
  if (status == SHALE_OK) status = shale_matrix_write(result, cli_flag(call, "out"), NULL);
  shale_matrix_destroy(result);
  return status;
}

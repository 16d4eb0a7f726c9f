/* shale matmul: the product of two matrices in files. */
#include "cli/operands.h"

static shale_status compute(invocation *call, shale_matrix **inputs, int count, shale_matrix **result) {
  long long rows = shale_matrix_rows(inputs[0]), inner = shale_matrix_columns(inputs[0]);
  long long other_inner = shale_matrix_rows(inputs[1]), columns = shale_matrix_columns(inputs[1]);
  if (inner != other_inner)
    return cli_refuse(call, "%s is %lld x %lld and %s is %lld x %lld; expected %lld rows in the second",
                      call->operands[0], rows, inner, call->operands[1], other_inner, columns, inner);
  shale_status status = operands_make_result(call, inputs[0], rows, columns, result);
  return status == SHALE_OK ? shale_matrix_gemm(1, inputs[0], inputs[1], 0, *result, NULL) : status;
}

static shale_status run(invocation *call) { return operands_run(call, 0, compute); }

const command matmul_command = {
    .name = "matmul",
    .operands = "A B",
    .summary = "Multiply two matrices in files",
    .example = "mpirun -np 4 shale matmul a.npy b.npy --layout block --out c.npy",
    .least_operands = 2,
    .most_operands = 2,
    .flags = operand_flags,
    .run = run,
};

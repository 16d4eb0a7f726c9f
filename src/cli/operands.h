/* What apply and matmul share: matrices from files in, one file out. */
#ifndef CLI_OPERANDS_H
#define CLI_OPERANDS_H

#include "cli/cli.h"

#include <shale/matrix.h>

enum { OPERAND_LIMIT = 26 };

extern const flag operand_flags[];

/* Makes a result of its own, or sets `result` to one of the inputs. */
typedef shale_status operand_function(invocation *call, shale_matrix **inputs, int count, shale_matrix **result);

/* Reads the files that the operands from `first` on name, and writes what `compute` makes of them. */
shale_status operands_run(invocation *call, int first, operand_function *compute);

/* A matrix of this shape with the dtype of `like`, in the layout that was asked for. */
shale_status operands_make_result(invocation *call, const shale_matrix *like, int64_t rows, int64_t columns,
                                  shale_matrix **result);

#endif

/* A weight's gradient in fixed point, which has the same bits however its columns are dealt out. */
#ifndef TAPE_OPERATIONS_FIXED_POINT_H
#define TAPE_OPERATIONS_FIXED_POINT_H

#include "tape/tape.h"

/* Records the sum over all ranks' columns j of a(:, j) b(:, j)^T. The result is on all ranks, or in sharded_layout. b
 * may be sparse. With `precise`, float32 operands are worked on in float64. */
void lower_fixed_point(plan *plan, const value *a, const value *b, bool precise, const value *result);

/* The whole number that stands for the largest term, in a sum of so many over all ranks. */
double fixed_point_unit(shale_dtype dtype, double terms);

#endif

/* What a convolution shares with its weights' gradient. */
#ifndef TAPE_OPERATIONS_CONV_H
#define TAPE_OPERATIONS_CONV_H

#include "tape/operations.h"

/* A field before a convolution: as it is, and with the halo that the taps read. */
typedef struct {
  value *own, *haloed;
} conv_source;

/* The kernel's description of a stencil from a haloed source to a field. */
conv_work conv_work_of(stencil how, const value *haloed, const value *to);

/* The gradient of `weights`: for each tap, the sum over all cells of the factors times what the tap reads. If the
 * stencil is transposed, the factors are on the fine grid, and the strides must be 1. */
value *tape_sum_taps(tape *tape, stencil how, value *factors, conv_source source, form weights);

#endif

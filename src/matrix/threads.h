/* How many threads a rank should have. */
#ifndef MATRIX_THREADS_H
#define MATRIX_THREADS_H

#include "matrix/context.h"

/* This rank's fair share of the cores that it may use. Fills the context's `binding` and `advice`. Collective. */
int threads_fair_share(shale_context *context);

#endif

/* Random matrices for the tests, each with a plain copy that every rank holds. */
#ifndef TESTS_MATRIX_SAMPLE_H
#define TESTS_MATRIX_SAMPLE_H

#include "matrix/matrix.h"
#include "support/test.h"

/* `view` lies somewhere within `parent`, whose other entries are SAMPLE_GUARD. */
typedef struct {
  shale_matrix *parent, *view;
  int64_t rows, columns, first_row, first_column;
  double *values; /* what the view should hold, column-major */
} sample;

enum { SAMPLE_GUARD = -7777 };

/* Small whole numbers, which every dtype holds and sums exactly, in a random layout and on a random device of those
 * under test if `any_device`. */
sample sample_create(shale_context *context, uint64_t *state, int64_t rows, int64_t columns, shale_dtype dtype,
                     bool any_device);

/* Checks every copy of every entry of the parent, by the index maps alone. */
void sample_check(const sample *s);
void sample_destroy(sample *s);

/* Mostly small, and often 0 or 1. */
int64_t sample_extent(uint64_t *state, int64_t most);

/* A float64 matrix with these column-major values. */
shale_matrix *matrix_of(shale_context *context, int64_t rows, int64_t columns, const char *layout,
                        const double *values);

double entry_of(const shale_matrix *m, int64_t row, int64_t column);

/* A context on the same ranks, with a random grid and order. */
shale_context *context_with_any_grid(shale_context *like, uint64_t *state);

#endif

/* The range, mean and deviation of each feature of some samples. */
#ifndef MODEL_SURVEY_H
#define MODEL_SURVEY_H

#include "matrix/matrix.h"

/* Arrays have an entry for each feature, and are the same on all ranks. */
typedef struct {
  int64_t width;
  double weight; /* of all the samples; if it is 0, nothing below is set */
  double *least, *most;
  double *mean;      /* NaN if the feature is not finite in every sample */
  double *deviation; /* the population's; 0 if the feature is constant, or for a scaling differs only by rounding */
} survey;

/* For ranges alone, the means and deviations are 0 unless they are NaN. */
typedef enum { SURVEY_FOR_RANGES, SURVEY_FOR_SCALING, SURVEY_FOR_SCORES } survey_use;

/* `weights` is one row, or NULL. A sample of weight 0 is not read; for a scaling, the others count alike.
 * No finite values make a figure cancel, overflow or underflow. The result is in `pool`. Collective. */
shale_status survey_samples(pool *pool, const matrix *samples, const matrix *weights, survey_use use, survey *result);

/* Samples that come a piece at a time. `get` makes one in a pool, with weights that may be {0}, and is collective. */
typedef struct {
  shale_context *context;
  int64_t count, width;
  shale_status (*get)(const void *owner, pool *pool, int64_t index, matrix *values, matrix *weights);
  const void *owner;
} sample_pieces;

/* The one piece of a matrix, which may be NULL, and its weights, likewise. They are read when it is. */
typedef struct {
  const matrix *values, *weights;
} whole_samples;
sample_pieces pieces_of_whole(const whole_samples *whole);

/* The same result, from two passes over the pieces. */
shale_status survey_pieces(pool *memory, const sample_pieces *pieces, survey_use use, survey *result);

/* The power of two that brings a magnitude near 1, and so can scale without rounding; 1 for 0, NaN and infinity. */
double survey_scale(double magnitude);

#endif

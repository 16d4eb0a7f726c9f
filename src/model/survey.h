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

/* The power of two that brings a magnitude near 1, and so can scale without rounding; 1 for 0, NaN and infinity. */
double survey_scale(double magnitude);

#endif

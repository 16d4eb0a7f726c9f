/* The scaling of a model's inputs and targets. */
#ifndef LAYERS_NORMALIZATION_H
#define LAYERS_NORMALIZATION_H

#include "layers/model.h"

typedef enum { METHOD_NONE, METHOD_STANDARD, METHOD_MAX, METHOD_L1 } normalization_method;
#define NORMALIZATION_METHODS "none|standard|max|l1"

static inline bool method_needs_samples(normalization_method m) { return m == METHOD_STANDARD || m == METHOD_MAX; }

/* `mean` and `deviation` have an entry for each feature, and are read only for NORMALIZE_AFFINE. Local. */
shale_status normalization_set(layer *layer, normalization_kind kind, const double *mean, const double *deviation);

/* Takes the figures from the samples whose weight is not 0. `weights` is one row or NULL, and `samples` may be NULL for
 * a method that needs none. Collective. */
shale_status normalization_fit(layer *layer, normalization_method method, const matrix *samples, const matrix *weights);

#endif

/* The scaling of a model's inputs and targets. */
#ifndef MODEL_NORMALIZATION_H
#define MODEL_NORMALIZATION_H

#include "layers/scaling.h"
#include "model/survey.h"

#include <shale/layer.h>

typedef enum { METHOD_NONE, METHOD_STANDARD, METHOD_MAX, METHOD_L1 } normalization_method;
#define NORMALIZATION_METHODS "none|standard|max|l1"

static inline bool method_needs_samples(normalization_method m) { return m == METHOD_STANDARD || m == METHOD_MAX; }

/* A normalisation to be. The arrays have an entry for each feature, and are read only for NORMALIZE_AFFINE. */
typedef struct {
  normalization_kind kind;
  const double *mean, *deviation;
  chooser chooser;
  bool borrowed;
  bool rounds_first; /* its model was trained on values that were rounded to float32, whatever that cost */
} scaling;

/* Extends the figures of `width` means to as many variances after them, which scale by the square. Local. */
shale_status scaling_add_variances(pool *pool, scaling *scaling, int64_t width);

/* Gives a layer a normalisation. A float32 model applies it in float64 if the figures call for that. Collective. */
shale_status normalization_set(shale_layer *layer, const scaling *wanted);

/* The same in two local steps: one that can fail and changes nothing, and one that cannot fail. */
shale_status normalization_prepare(shale_layer *layer, const scaling *wanted);
void normalization_apply(shale_layer *layer, const scaling *wanted);

/* Keeps stored weights from bringing one. */
void normalization_claim(shale_layer *layer);

/* Whether a layer has just this normalisation. */
bool normalization_is(const shale_layer *layer, const scaling *other);

static inline survey_use method_survey_use(normalization_method m) {
  return m == METHOD_MAX ? SURVEY_FOR_RANGES : SURVEY_FOR_SCALING;
}

/* Takes the figures from such a survey, which may be NULL for a method that needs none. The layer has its features
 * `repeats` times over, or with `variances` a mean for each and then a variance. Collective. */
shale_status normalization_fit(shale_layer *layer, normalization_method method, const survey *found, int repeats,
                               bool variances);

#endif

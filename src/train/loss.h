/* Losses, and the totals that a step or an evaluation keeps of them. */
#ifndef TRAIN_LOSS_H
#define TRAIN_LOSS_H

#include "base/options.h"
#include "tape/tape.h"

/* What a target holds. */
typedef enum { TARGET_CLASS_ID, TARGET_PROBABILITIES, TARGET_REALS } target_kind;

/* One output's loss. It is {0} for a trainer that has none. */
typedef struct loss {
  const struct loss_type *type;
  const char *name;
  target_kind targets;
  int64_t target_rows;
  bool variances; /* the output has one for each target, after the means */

  double delta, epsilon, smoothing;
  const double *class_weights; /* NULL, or one for each class */
  int64_t classes;
} loss;

static inline bool loss_takes_classes(const loss *l) { return l->targets == TARGET_CLASS_ID; }
static inline bool loss_is_regression(const loss *l) { return l->targets == TARGET_REALS; }

/* Reads a name, or a mapping such as {type: huber, delta: 2}, for the output of this name and width. */
shale_status loss_read(pool *pool, const option *node, const char *output, int64_t width, loss *loss);

/* Sums over samples. A step keeps those before STEP_TOTALS. */
enum {
  TOTAL_LOSS,       /* weighted */
  TOTAL_WEIGHT,     /* that divides it: the samples' weights, times those of their classes */
  TOTAL_BAD_LABELS, /* a count */
  STEP_TOTALS,
  TOTAL_CORRECT = STEP_TOTALS, /* by the samples' weights, */
  TOTAL_COUNTED,               /* whose sum this is */
  TOTALS
};

shale_status loss_refuse_labels(double count);

/* One output's loss on one tape. Each value but the first two has one channel. */
typedef struct {
  const loss *loss;
  value *output, *targets; /* normalised, and in the model's dtype */
  value *given_weights;    /* the caller's, or NULL */
  value *weights;          /* of the samples; 0 for one without a label */
  value *losses;           /* of each sample, before its weight */
} loss_term;

/* Sets `weights`, and adds this rank's TOTAL_WEIGHT to a tally of one row. The output may be NULL. */
void loss_describe_weights(tape *tape, loss_term *term, block total);

/* Sets `weights` and `losses`, and adds this rank's share to a tally of STEP_TOTALS or TOTALS rows. */
void loss_describe(tape *tape, loss_term *term, block totals);

/* Starts the gradient of the weighted mean, whose divisor the float64 `total` holds by now. */
void loss_describe_gradient(tape *tape, const loss_term *term, block total);

#endif

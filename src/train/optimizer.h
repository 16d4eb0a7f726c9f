/* Optimizers: their settings, their state, and the steps from gradients to new weights. */
#ifndef TRAIN_OPTIMIZER_H
#define TRAIN_OPTIMIZER_H

#include "model/members.h"

/* What the optimizer keeps for one trained weight. */
typedef struct {
  weight *weight;
  matrix gradient;
  matrix moments[2]; /* of the weight's shape; `moment_count` of them */
  bool sharded;      /* each rank updates some columns of a weight that all hold, and keeps their moments only */
} parameter;

enum { BUCKETS = OVER_ALL + 1 };

typedef struct {
  const char *name; /* as in the job file */
  update_rule rule;
  double learning_rate, dampening, rate_decay, clip_norm;
  bool overlap;

  int moment_count;
  const char *moment_names[2]; /* PyTorch's */
  parameter *parameters;       /* by the weight's index; `weight` is NULL for one that is not trained */
  int parameter_count;
  /* All the gradients, side by side. Bucket `over` has those that are summed whole over that group of copies, and
   * OVER_NONE the rest. */
  block buckets[BUCKETS];
} optimizer;

/* Reads the keys optimizer, clip_norm and overlap, and describes the parameters. */
shale_status optimizer_configure(optimizer *optimizer, pool *pool, shale_model *model, options *reader);

/* Gives the gradients and the moments zeroed memory. Local. */
shale_status optimizer_allocate(optimizer *optimizer, pool *pool, shale_model *model);

/* The factors of a step, counted from 0. */
void optimizer_factors(const optimizer *optimizer, double rate, int64_t step, double factors[UPDATE_FACTORS]);

/* The largest entry of a gradient, after clipping, that overflows nothing in a step at this rate. */
double optimizer_gradient_limit(const optimizer *optimizer, shale_dtype dtype, double rate);

/* The way from gradients to new weights, in one recording. */
typedef struct updates updates;

typedef enum {
  GRADIENTS_FOR_UPDATE, /* a rank gets the sums of what it applies */
  GRADIENTS_FOR_CALLER, /* every rank gets all of each */
  GRADIENTS_ADDED_UP    /* as for an update, but over several runs of the backward pass, before any is sent */
} gradient_use;

/* Has the tape write the gradients of the trained weights, whose leaves these are. NULL after a failure. */
updates *optimizer_prepare_weights(const optimizer *optimizer, tape *tape, value *const *weights, gradient_use use);

/* Sets all the gradients to 0, before they are added up. */
void optimizer_record_zeroing(const optimizer *optimizer, plan *plan);

/* The sums over ranks: on a differentiated tape, those that can start within the backward pass; and once that is
 * lowered, the rest. */
void optimizer_describe_sums(updates *updates, tape *tape, value *const *weights);
void optimizer_record_sums(const updates *updates);

/* Records the clipping, which sets its factor. Returns a float64 that is the same on all ranks: the largest magnitude
 * in any gradient once it is clipped, or NaN. */
block optimizer_record_clipping(const updates *updates, block factors);

void optimizer_record_update(const updates *updates, block factors);

#endif

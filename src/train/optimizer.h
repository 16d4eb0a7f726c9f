/* Optimizers and schedules: their settings, their state, and the steps from gradients to new weights. */
#ifndef TRAIN_OPTIMIZER_H
#define TRAIN_OPTIMIZER_H

#include "layers/tape.h"

/* What the optimizer keeps for one trained weight. */
typedef struct {
  weight *weight;
  matrix gradient;
  matrix moments[2]; /* of the weight's shape; `moment_count` of them */
  bool sharded;      /* each rank updates some columns of a weight that all hold, and keeps their moments only */
} parameter;

typedef struct {
  const char *name; /* as in the job file */
  update_rule rule;
  double learning_rate, dampening, rate_decay, clip_norm;
  enum { SCHEDULE_CONSTANT, SCHEDULE_STEP, SCHEDULE_COSINE } schedule;
  int64_t period;
  double gamma, least_rate;
  bool overlap;

  int moment_count;
  const char *moment_names[2]; /* PyTorch's */
  parameter *parameters;       /* by the weight's index; `weight` is NULL for one that is not trained */
  int parameter_count;
  /* All the gradients, side by side. Bucket `over` has those that are summed whole over that group of copies, and
   * OVER_NONE the rest. */
  block buckets[4];
} optimizer;

/* Reads the keys optimizer, schedule, epochs, clip_norm and overlap, and describes the parameters. */
shale_status optimizer_configure(optimizer *optimizer, pool *pool, shale_model *model, options *reader);

/* Gives the gradients and the moments zeroed memory. Local. */
shale_status optimizer_allocate(optimizer *optimizer, pool *pool, shale_model *model);

/* The scheduled rate in an epoch, and the factors of a step, both counted from 0. */
double optimizer_rate(const optimizer *optimizer, double base_rate, int64_t epoch);
void optimizer_factors(const optimizer *optimizer, double rate, int64_t step, double factors[UPDATE_FACTORS]);

/* The largest entry of a gradient, after clipping, that overflows nothing in a step at this rate. */
double optimizer_gradient_limit(const optimizer *optimizer, shale_dtype dtype, double rate);

/* The way from gradients to new weights, in one recording. */
typedef struct updates updates;

/* Records the backward pass and the sums over ranks. With `whole`, every rank gets all of each gradient, and not only
 * the part that it applies. NULL after a failure. */
updates *optimizer_record_gradients(const optimizer *optimizer, tape *tape, bool whole);

/* Records the clipping, which sets its factor. Returns a float64 that is the same on all ranks: the largest magnitude
 * in any gradient once it is clipped, or NaN. */
block optimizer_record_clipping(const updates *updates, block factors);

void optimizer_record_update(const updates *updates, block factors);

#endif

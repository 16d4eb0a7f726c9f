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
  block buckets[4]; /* the gradients that are summed whole, side by side, for each group of copies */
} optimizer;

/* Reads the keys optimizer, schedule, epochs, clip_norm and overlap, and describes the parameters. */
shale_status optimizer_configure(optimizer *optimizer, pool *pool, shale_model *model, options *reader);

/* Gives the gradients and the moments zeroed memory. Local. */
shale_status optimizer_allocate(optimizer *optimizer, pool *pool, shale_model *model);

/* The scheduled rate in an epoch, and the factors of a step, both counted from 0. */
double optimizer_rate(const optimizer *optimizer, double base_rate, int64_t epoch);
void optimizer_factors(const optimizer *optimizer, double rate, int64_t step, double factors[UPDATE_FACTORS]);

/* Records the backward pass, the sums over ranks, and the update. With `before_update`, every gradient is whole, and no
 * weight changed, at the place in the plan where that is called. */
void optimizer_record(optimizer *optimizer, tape *tape, block factors, void (*before_update)(struct tape *, void *),
                      void *argument);

#endif

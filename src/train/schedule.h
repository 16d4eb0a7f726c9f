/* Schedules: the learning rate in each epoch and step. */
#ifndef TRAIN_SCHEDULE_H
#define TRAIN_SCHEDULE_H

#include "base/options.h"

typedef struct {
  const struct schedule_type *type;
  int64_t warmup; /* steps */
  int64_t period, *milestones, milestone_count;
  double gamma, least_rate;
  int64_t patience;
  double threshold;
} schedule;

/* What `plateau` remembers of the validation losses. */
typedef struct {
  double best;    /* infinity at first */
  int64_t stalls; /* losses in a row that were no better */
  int64_t cuts;   /* of the rate, so far */
} plateau;

/* How far training has come, counted from 0. */
typedef struct {
  int64_t epoch, step, cuts;
} moment;

/* `node` may be NULL. `epochs` is that of the whole training, or -1 if it is not known. */
shale_status schedule_read(pool *pool, const option *node, int64_t epochs, schedule *schedule);

double schedule_rate(const schedule *schedule, double base_rate, moment now);

/* Whether it needs the count of epochs; whether it goes by the validation loss; and whether it would first change the
 * rate only after this many epochs. */
bool schedule_reads_epochs(const schedule *schedule);
bool schedule_watches_loss(const schedule *schedule);
bool schedule_comes_late(const schedule *schedule, int64_t epochs);

/* Takes note of a validation loss, if it watches those. */
void schedule_observe(const schedule *schedule, plateau *state, double loss);

#endif

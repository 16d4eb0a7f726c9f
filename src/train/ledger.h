/* The ledger: the few numbers that pass between the host and a step. It lies in device memory, so that a step can be
 * replayed and need not be waited for. */
#ifndef TRAIN_LEDGER_H
#define TRAIN_LEDGER_H

#include "train/members.h"

/* What the host writes before each step. */
typedef struct {
  int64_t draw;          /* keys the step's random numbers */
  double number;         /* the step's, from 1 */
  double gradient_limit; /* the largest entry that the optimizer can take */
  union {
    float narrow[UPDATE_FACTORS];
    double wide[UPDATE_FACTORS];
  } factors;
  double stop, fault; /* this rank's; they ride on the sum of the totals */
} orders;

/* What the steps keep, and the host reads now and then. Once a step is refused, so is every later one, until the host
 * has heard of it. A refused step changes no weight, moment, statistic or sum. */
typedef struct {
  double loss_sum, weight_sum, step_loss;
  double refused_step; /* the first, or 0 */
  double bad_labels, bad_gradient, stop, fault;
} accounts;

typedef struct ledger {
  accounts accounts;
  double loss; /* of the present step */
  orders orders;
  /* STEP_TOTALS for each output, and then for each the weight of all micro-batches together. After them come the two
   * tallies in which those are summed. */
  double totals[];
} ledger;

/* A column of the ledger's doubles, from the named member on. */
#define LEDGER_BLOCK(trainer, member, count) ledger_block(trainer, offsetof(ledger, member), SHALE_F64, count)

static inline block ledger_block(const shale_trainer *trainer, size_t offset, shale_dtype dtype, int64_t count) {
  return (block){
      .address = (uintptr_t)trainer->ledger + offset, .rows = count, .columns = 1, .stride = count, .dtype = dtype};
}

/* The bytes of a model's ledger; and an output's two parts of its `totals`. */
size_t ledger_size(const shale_model *model);
block ledger_totals(const shale_trainer *trainer, int output);
block ledger_batch_weight(const shale_trainer *trainer, int output);

/* This rank's terms of the same. */
block ledger_tally(const shale_trainer *trainer, int output);
block ledger_batch_tally(const shale_trainer *trainer, int output);

/* Zeroes both tallies; and sums the second over the ranks. */
void ledger_record_opening(const shale_trainer *trainer, plan *plan);
void ledger_record_batch_weights(const shale_trainer *trainer, plan *plan);

/* Sums the totals over the ranks, and refuses the step if its loss is not finite, a label is bad or a rank has failed.
 */
void ledger_record_loss(const shale_trainer *trainer, plan *plan);

/* Refuses the step unless the optimizer can take a gradient whose largest entry is `largest`, a float64. */
void ledger_record_gradient(const shale_trainer *trainer, plan *plan, block largest);

/* Adds the loss to the epoch's, unless the step is refused. */
void ledger_record_booking(const shale_trainer *trainer, plan *plan);

/* A 1 x 1 buffer, which is 0 unless the step is refused. */
block ledger_record_refusal(const shale_trainer *trainer, plan *plan, shale_dtype dtype);

/* Tells the device what the next step needs to know. */
void ledger_write_orders(const shale_trainer *trainer);

#endif

/* The ledger: the few numbers that pass between the host and a step. It lies in device memory, so that a step can be
 * replayed and need not be waited for. */
#ifndef TRAIN_LEDGER_H
#define TRAIN_LEDGER_H

#include "train/trainer.h"

/* What the host writes before each step. */
typedef struct {
  int64_t step;
  double number; /* the step's, from 1 */
  union {
    float narrow[UPDATE_FACTORS];
    double wide[UPDATE_FACTORS];
  } factors;
  double stop, fault; /* this rank's; they ride on the sum of the totals, which follow them in memory */
} orders;

/* What the steps keep, and the host reads now and then. */
typedef struct {
  double loss_sum, weight_sum, step_loss;
  double bad_step; /* the first whose loss was not finite, or 0 */
  double bad_labels, stop, fault;
} accounts;

typedef struct ledger {
  accounts accounts;
  orders orders;
  double totals[]; /* TOTALS for each output */
} ledger;

/* A column of the ledger's doubles, from the named member on. */
#define LEDGER_BLOCK(trainer, member, count) ledger_block(trainer, offsetof(ledger, member), SHALE_F64, count)

static inline block ledger_block(const shale_trainer *trainer, size_t offset, shale_dtype dtype, int64_t count) {
  return (block){(uintptr_t)trainer->ledger + offset, count, 1, count, dtype, 0};
}

#endif

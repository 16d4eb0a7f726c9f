/* Losses, and the scores of an evaluation. */
#ifndef TRAIN_LOSS_H
#define TRAIN_LOSS_H

#include "layers/layer.h"

typedef struct {
  const char *name;
  const char *value, *gradient; /* of an entry a with target b; NULL for cross_entropy, whose targets are class ids */
  bool regression;
  double delta;
} loss;

typedef struct {
  double loss, accuracy, rmse, r2;
} scores;

/* Reads a name, or a mapping such as {type: huber, delta: 2}. */
shale_status loss_read(const option *node, loss *loss);

static inline bool loss_takes_classes(const loss *l) { return !l->value; }

/* Sums over this rank's samples, each weighted but the last. */
enum { TOTAL_LOSS, TOTAL_WEIGHT, TOTAL_CORRECT, TOTAL_BAD_LABELS, TOTALS };

shale_status loss_refuse_labels(double count);

/* One output's loss in one recording. */
typedef struct {
  const loss *loss;
  value *output;
  block targets, weights; /* the weights may be left out */
  block totals;           /* float64, TOTALS x 1 */
  block classes, exponentials, sums;
} loss_term;

/* Records the totals; TOTAL_CORRECT only when `scoring`. */
void loss_record(tape *tape, loss_term *term, bool scoring);

/* Records the gradient of the mean, once the totals are sums over all ranks. */
void loss_record_gradient(tape *tape, const loss_term *term);

#endif

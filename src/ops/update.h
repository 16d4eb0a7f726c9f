/* What an optimizer's step on one weight is made of. update_formula.h has the arithmetic. */
#ifndef OPS_UPDATE_H
#define OPS_UPDATE_H

#include <stdbool.h>

/* Each device has a loop for each kind. */
#define UPDATE_KINDS(KIND)                                                                                             \
  KIND(UPDATE_SGD)                                                                                                     \
  KIND(UPDATE_MOMENTUM) KIND(UPDATE_ADAM) KIND(UPDATE_RMSPROP) KIND(UPDATE_ADAGRAD) KIND(UPDATE_RMSPROP_MOMENTUM)

#define UPDATE_ENUMERATOR(kind) kind,
typedef enum { UPDATE_KINDS(UPDATE_ENUMERATOR) } update_kind;

/* What stays the same from step to step. */
typedef struct {
  update_kind kind;
  bool nesterov, decoupled;
  double weight_decay, first_decay, second_decay, epsilon;
} update_rule;

/* What does not; it lies in device memory, so that a step can be replayed. */
enum {
  FACTOR_GRADIENT,   /* scales the gradient, for clipping */
  FACTOR_RATE,       /* the learning rate */
  FACTOR_STEP,       /* the learning rate with the rule's own correction or decay */
  FACTOR_CORRECTION, /* Adam: 1 / sqrt(1 - beta2^t). Momentum: 1 - dampening, but 1 in the first step */
  FACTOR_REFUSED,    /* if not 0, the step changes nothing */
  UPDATE_FACTORS
};

#endif

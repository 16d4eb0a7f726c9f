/* Describes a whole model on a tape. */
#ifndef MODEL_DESCRIBE_H
#define MODEL_DESCRIBE_H

#include "model/members.h"

/* Starts a tape for the model, on domains that outlast it. `once` may be NULL. */
void model_begin_tape(tape *tape, const shale_model *model, plan *plan, struct plan *once,
                      const domain domains[DOMAIN_KINDS]);

/* A leaf for each weight, by index; NULL after a failure. */
value **model_describe_weights(tape *tape, const shale_model *model);

/* How the inputs of samples and cells with the weight 0 are kept from spoiling a gradient. */
typedef struct silencing {
  value *weights;     /* one channel; NULL if nothing need be done */
  value *mask;        /* likewise, on cells */
  value *lengths;     /* likewise, of sequences */
  bool shows_outputs; /* of every sample, whatever its weight */
} silencing;

/* The layers, with the inputs' normalisation. Inputs and outputs are in the caller's order, and the outputs are still
 * normalised. An input that is NULL stands for sparse features. Returns the outputs, or NULL after a failure. */
value **model_describe(tape *tape, const shale_model *model, value *const *inputs, value *const *weights,
                       silencing silencing);

/* Records a prediction in the tape's plan: the outputs are scaled back and held, and `results` says where they are. If
 * the inputs are all plain, `whole` gives and takes fields as whole samples. */
void model_record_prediction(tape *tape, const shale_model *model, value **inputs, silencing silencing, bool whole,
                             matrix *results);

/* An output in the caller's units. The lengths may be NULL. */
value *describe_prediction(tape *tape, const layer *output, value *x, value *lengths);

/* The weight of each of a value's columns; NULL if nothing applies. */
value *describe_weights_of(tape *tape, const value *x, silencing by);

#endif

/* A sealed model's inputs and outputs, as those who give it data see them. */
#ifndef MODEL_ENDS_H
#define MODEL_ENDS_H

#include "model/normalization.h"

#include <shale/model.h>

/* {0} stands for an end that the model lacks. */
typedef struct {
  shale_layer *layer; /* for the functions of normalization.h */
  const char *name;
  domain_kind kind;
  int64_t width;   /* of a field, its channels */
  grid_shape grid; /* of a field, as the model was built */
  field_order order;
  int64_t id_count; /* if not 0, an input holds ids below this */
  const option *options;
  const normalization *normalization; /* as it is at any time */
} end_facts;

end_facts model_input_facts(const shale_model *model, int index);
end_facts model_output_facts(const shale_model *model, int index);

/* The first input on a kind of domain. */
end_facts model_input_on(const shale_model *model, domain_kind kind);

/* The dtype in which an input is taken, or an output is given: the model's, unless that is too narrow for ids,
 * or for values that are not normalised. */
shale_dtype end_dtype(const shale_layer *end);

/* "softmax" or "sigmoid", if that is the last thing done to an output; otherwise NULL. */
const char *end_squashing(const shale_layer *output);

/* The index of an input that an output is the sum of with something else, or -1. */
int end_added_input(const shale_layer *output);

/* Says whether the inputs on a kind of domain come with the same matrix in every call. */
void model_set_constant(shale_model *model, domain_kind kind, bool constant);

#endif

/* The scaling that a model applies to an input before its layers, and undoes on an output after them. */
#ifndef LAYERS_SCALING_H
#define LAYERS_SCALING_H

#include "tape/tape.h"

typedef enum { NORMALIZE_NONE, NORMALIZE_AFFINE, NORMALIZE_L1 } normalization_kind;

/* Who chose a normalisation. One that a caller gave or asked for is not replaced by one that comes with weights. */
typedef enum { CHOSEN_BY_NOBODY, CHOSEN_BY_CALLER, CHOSEN_BY_FILE } chooser;

/* AFFINE is (x - mean) / deviation. Whoever changes it adds 1 to the model's `version`. */
typedef struct {
  normalization_kind kind;
  double *mean, *deviation; /* on the host */
  block figures;            /* the two as columns on the model's device, in the dtype that they are applied in */
  chooser chooser;
  bool borrowed; /* it came with another model's weights */
} normalization;

/* The first gives the model's dtype. A value with fewer channels than there are figures takes the first of those. */
value *describe_normalized(tape *tape, value *x, const normalization *normalization);
value *describe_denormalized(tape *tape, value *x, const normalization *normalization);

#endif

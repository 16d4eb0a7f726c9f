/* What a layer type provides, and what it is written with. */
#ifndef LAYERS_LAYER_H
#define LAYERS_LAYER_H

#include "layers/tape.h"

struct layer_type {
  const char *name;
  int least_inputs, most_inputs;
  size_t settings_size;
  bool uses_graph;   /* and so runs in `column` layout */
  bool calls_host;   /* the caller's own code, and so likewise */
  bool takes_sparse; /* or else a sparse input is made dense for it */
  bool mixes_kinds;  /* or else all its inputs must be of one kind */

  /* Reads its keys from the reader, checks its inputs, sets its shape (at first that of the first input) and kind, and
   * adds its weights. A bad key's failure can be left in the reader. */
  shale_status (*configure)(layer *layer, options *reader);

  /* Records it. The inputs arrive in the layer's layout. */
  value *(*record)(tape *tape, const layer *layer, value *const *inputs);
};

/* The built-in or registered type that a name stands for, or a refusal that suggests one. */
shale_status layer_type_find(const shale_context *context, const char *name, const layer_type **type);

/* A type that the caller registered. */
typedef struct registered_layer {
  layer_type type;
  shale_layer_setup *setup;
  shale_layer_forward *forward;
  shale_layer_backward *backward;
  void *user;
  struct registered_layer *next;
} registered_layer;

/* For configure. The first makes the output flat, and the second reads the key `activation`. */
void layer_set_width(layer *layer, int64_t width);
void layer_read_activation(layer *layer, options *reader);

/* For a layer whose width is its key `units`: does both, and returns the width. */
int64_t layer_read_units(layer *layer, options *reader);

/* A weight that the keys `init`, `frozen`, `weight_decay` and `weights` apply to. `columns` is 0 for a vector, which
 * keeps its usual start, unless its key is "weight". The result's shape, dtype and `trained` may be adjusted; it
 * is NULL after a failure, which is kept. */
weight *layer_add_weight(layer *layer, const char *key, int64_t rows, int64_t columns, initializer usual);

/* For record: the layer's weight with this key, or NULL; and the layout of its output. */
value *layer_weight(tape *tape, const layer *layer, const char *key);
distribution layer_layout(const tape *tape, const layer *layer);

/* Records a whole model, its inputs' normalisation included. Inputs and outputs are in `column` layout, and the outputs
 * are still normalised. */
void model_record(tape *tape, value *const *inputs, value **outputs);

/* The same for a prediction: the outputs are scaled back and held, and `results` says where they are. */
void model_record_prediction(tape *tape, value *const *inputs, matrix *results);

/* Applies a normalisation to a value in `column` layout, or undoes it. */
value *tape_normalize(tape *tape, value *x, const normalization *normalization);
value *tape_denormalize(tape *tape, value *x, const normalization *normalization);

#endif

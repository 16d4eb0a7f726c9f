/* What a model holds: its layers in order, and their weights. */
#ifndef LAYERS_MODEL_H
#define LAYERS_MODEL_H

#include "base/names.h"
#include "base/options.h"
#include "layers/initializer.h"
#include "matrix/matrix.h"

#include <shale/layer.h>
#include <shale/model.h>

enum { LAYER_LIMIT = 4096, SHAPE_LIMIT = 8, WIDTH_LIMIT = INT32_MAX };

typedef struct shale_layer layer;
typedef struct layer_type layer_type;

/* Nodes are samples: a model without graph layers is one whose graph has no edges. */
typedef enum { KIND_SAMPLE, KIND_EDGE, KINDS } tensor_kind;

typedef struct {
  int dimensions;
  int64_t extents[SHAPE_LIMIT];
} shape;

typedef struct weight {
  const char *name; /* "<layer>.<PyTorch's key>" */
  const layer *layer;
  int index;
  shape shape;  /* in files, where the entries are those of `value`, row after row */
  matrix value; /* without memory until the model is built */
  initializer initializer;
  bool trained; /* false if frozen, or a statistic */
  struct weight *next;
} weight;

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

struct shale_tensor {
  shale_model *model;
  layer *layer; /* NULL if poisoned */
};

/* An input is a layer too, of no type. */
struct shale_layer {
  shale_tensor tensor;
  const layer_type *type;
  const char *type_name, *name;
  const option *options; /* as given; the keys type, name and inputs may be absent, and the fields here are right */
  int index;             /* among the inputs, or among the other layers */
  int input_count;
  layer **inputs;
  bool element; /* its layout */
  bool constant;
  bool needed; /* by an output; set by sealing */

  shape shape; /* of one sample of its output */
  int64_t width;
  tensor_kind kind;
  const char *activation; /* an expression in a, or NULL */
  void *settings;         /* the type's own */
  options *reader;        /* while it is configured */

  weight *weights; /* the first of `weight_count` in the model's list */
  int weight_count;
  double weight_decay;        /* NaN for the optimizer's */
  const option *weights_file; /* its `weights` key, or NULL */

  normalization normalization;
  layer *next;
};

struct shale_model {
  pool pool;
  shale_context *context;
  device *device;
  shale_dtype dtype;
  uint64_t seed;
  bool element; /* the layers' default layout */

  layer *first, *last, **inputs, **outputs;
  layer *last_layer;            /* that is no input */
  weight *weights, **weight_at; /* as a list, and by index */
  name_table layer_names, weight_names;
  int layer_count, input_count, output_count, weight_count; /* layer_count includes the inputs */
  bool sealed, built, uses_graph, calls_host;
  bool mixes_samples; /* in training, as batch_norm does */
  bool unfused;       /* for tests: every kernel a step of its own */
  int version;

  const option *metadata; /* what a job stores with the model, such as column and class names; a map in `pool` */
  fault fault;
  shale_tensor poison;
  struct predictor *predictor;
};

/* The ends of a sealed model are its inputs and then its outputs. */
static inline int model_end_count(const shale_model *m) { return m->input_count + m->output_count; }
static inline layer *model_end(const shale_model *m, int i) {
  return i < m->input_count ? m->inputs[i] : m->outputs[i - m->input_count];
}

/* A sealed model's first input of a kind, or NULL. */
layer *model_input_of(const shale_model *model, tensor_kind kind);

/* The dtype in which an input is taken, or an output is given: the model's, unless that is too narrow for values that
 * are not normalised. */
static inline shale_dtype layer_outer_dtype(const layer *end) {
  return end->normalization.kind == NORMALIZE_AFFINE ? end->normalization.figures.dtype : end->tensor.model->dtype;
}

/* shale_model_create, from a reader that the caller closes. Collective only if it opens the GPU. */
shale_status model_create(shale_context *context, options *reader, shale_model **model);

/* The builders, from option trees, which they copy. With a NULL type, that and the inputs come from the options, as in
 * a job file. A failure is kept in model->fault. */
shale_tensor *model_add_input(shale_model *model, shape shape, const option *options);
shale_tensor *model_add_layer(shale_model *model, const char *type, shale_tensor *const *inputs, int count,
                              const option *options);

/* Ends the building and reports any failure in it, but gives the weights no memory. Local. */
shale_status model_seal(shale_model *model);

/* NULL if there is none of that name. */
layer *model_find_layer(const shale_model *model, const char *name);
weight *model_find_weight(const shale_model *model, const char *name);

/* The entries of its trained weights. */
int64_t layer_parameters(const layer *layer);

/* Warns of what a sealed model was given to no effect. Uniform. */
void model_advise(const shale_model *model);

/* Builds the model, and fills from a state_dict the layers that name no file of their own. A file that Shale wrote
 * also gives its normalisation and metadata. After a failure the model may be partly filled. Collective. */
shale_status model_load_other_weights(shale_model *model, const char *path);

/* Loads the weights of every layer that names a file of its own; building calls it. Collective. */
shale_status model_load_layer_files(shale_model *model);

#endif

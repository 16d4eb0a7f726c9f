/* Weights, and the modules that own them. A layer is a call of a module, and several layers may call the same one. */
#ifndef LAYERS_WEIGHT_H
#define LAYERS_WEIGHT_H

#include "base/names.h"
#include "layers/initializer.h"
#include "tape/tape.h"

enum { SHAPE_LIMIT = 8, WIDTH_LIMIT = INT32_MAX };

typedef struct {
  int dimensions;
  int64_t extents[SHAPE_LIMIT];
} shape;

typedef struct weight {
  const char *name; /* "<module>.<key>" */
  const char *key;  /* PyTorch's */
  int index;
  shape shape;  /* in files, where the entries are those of `value`, row after row */
  matrix value; /* without memory until the model is built */
  bool is_vector;
  initializer initializer;
  int64_t zero_row;   /* if not 0, the row before this one starts as zeros */
  bool trained;       /* false if it is frozen, or a statistic */
  bool statistic;     /* its layer stores to it in training */
  const option *file; /* the key `weights` of its layer, or else of a block around that, or NULL */
  double decay;       /* NaN for the optimizer's */
  struct weight *next;
} weight;

/* A block's module covers the weights of all those within it. */
typedef struct module {
  const char *name, *type_name;
  layout_kind layout;
  weight *weights; /* the first of `weight_count` in the model's list */
  int weight_count;
  const option *file; /* its key `weights`: a path, a mapping of arrays, or NULL */
  struct module *next;
} module;

/* All of a model's weights, and what they are made with. */
typedef struct {
  pool *pool;
  shale_context *context;
  device *device;
  shale_dtype dtype;
  weight *first, **at;
  int count;
  name_table names;
} weight_list;

/* Gives a weight that has no memory yet the layout that goes with a layer's. */
void weight_lay_out(weight *weight, layout_kind kind);

/* The entries of a module's trained weights. */
int64_t module_parameters(const module *module);

#endif

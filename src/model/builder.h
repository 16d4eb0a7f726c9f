/* What the builder and the expansion of blocks share. */
#ifndef MODEL_BUILDER_H
#define MODEL_BUILDER_H

#include "model/members.h"

/* A layer that is being added. */
typedef struct {
  shale_model *model;
  scope *scope;
  layer *layer;
  const char *local_name; /* in the scope */
  options reader;
} draft;

/* Adds the layer that `keys` describe, which are the model's own already. */
shale_status builder_add(shale_model *model, scope *scope, const char *type, shale_tensor *const *inputs, int count,
                         const option *keys, layer **result);

/* Adds a layer that is only a further name for another. */
shale_status builder_add_alias(shale_model *model, scope *scope, const char *local_name, layer *target,
                               const option *keys);

/* The layer that a scalar names: in the scope, or else in the nearest around it. */
shale_status scope_find(const scope *scope, const option *name, layer **found);

/* Adds a block's inner layers, and leaves its own with the result as its one input. */
shale_status block_expand(draft *block, bool has_tensors);

#endif

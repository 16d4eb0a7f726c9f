/* ONNX files, as the keys of a job with ordinary layers, and values for those layers' weights. */
#ifndef MODEL_ONNX_ONNX_H
#define MODEL_ONNX_ONNX_H

#include "base/options.h"

#include <shale/model.h>
#include <string.h>
#include <strings.h>

typedef struct {
  const char *path;
  option *keys;      /* dtype, inputs, model and, if there are several, outputs */
  bool any_grid;     /* the file leaves the size of a grid open, so `inputs` has a stand-in */
  bool heeds_caller; /* it took a size or an order from the caller */
  struct onnx_weights *weights;
} onnx_model;

static inline bool onnx_is_named(const char *path) {
  const char *suffix = strrchr(path, '.');
  return suffix && strcasecmp(suffix, ".onnx") == 0;
}

/* `sizes` is like a job's key `inputs`, or NULL; it gives the sizes that the file leaves open, and which axes are a
 * grid. The result lives in the pool. Collective. */
shale_status onnx_open(pool *pool, shale_context *context, const char *path, const option *sizes, onnx_model **result);

/* Fills the weights of a built model that has those keys, and releases the file's content. Collective. */
shale_status onnx_give_weights(onnx_model *imported, shale_model *model);

#endif

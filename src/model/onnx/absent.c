/* Stands for the importer in a build without protobuf-c. */
#include "model/onnx/onnx.h"

shale_status onnx_open(pool *pool, shale_context *context, const char *path, const option *sizes, onnx_model **result) {
  return REFUSE("%s: this Shale was built without ONNX; install protobuf-c, and configure with -Donnx=enabled", path);
}

shale_status onnx_give_weights(onnx_model *imported, shale_model *model) { return SHALE_OK; }

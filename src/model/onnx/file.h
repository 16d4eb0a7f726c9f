/* An ONNX file in memory, with the side files that it names. All of it is local. */
#ifndef MODEL_ONNX_FILE_H
#define MODEL_ONNX_FILE_H

#include "base/names.h"
#include "model/onnx/constant.h"

#include "model/onnx/schema.pb-c.h"

enum { FIRST_OPSET = 11, LAST_OPSET = 29 };

typedef struct {
  pool *pool;
  const char *path; /* NULL if the bytes came from no file, and then there are no side files */
  const Wire__Graph *graph;
  int opset;
  int64_t bytes; /* with those of the side files that have been read */
  name_table side_files;

  /* Unpacking takes memory from chunks, up to an allowance. */
  int64_t allowance, room;
  char *chunk;
} onnx_file;

/* These fill in a file that has its pool and path. The bytes are not needed afterwards. */
shale_status onnx_file_read(onnx_file *file);
shale_status onnx_file_unpack(onnx_file *file, const void *bytes, int64_t size);

/* The graph that an attribute holds. */
shale_status onnx_file_branch(onnx_file *file, const Wire__Attribute *attribute, const Wire__Graph **graph);

shale_status onnx_file_constant(onnx_file *file, const Wire__Tensor *tensor, constant *result);

#endif

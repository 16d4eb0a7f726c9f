/* The ONNX importer as a function of arbitrary bytes. It needs protobuf-c, and so is not among the other targets. */
#ifndef TESTS_FUZZ_ONNX_H
#define TESTS_FUZZ_ONNX_H

#include "model/onnx/lowering.h"
#include "targets.h"

/* What is accepted is YAML, and both ends of each of its weights can be read. */
static inline shale_status fuzz_onnx(pool *pool, const char *data, size_t size) {
  enum { MOST = 64 };
  onnx_file file = {.pool = pool};
  lowered_graph lowered;
  TRY(onnx_file_unpack(&file, data, (int64_t)size));
  TRY(onnx_lower(&file, NULL, &lowered));
  fuzz_require(options_parse_document(pool, lowered.keys, strlen(lowered.keys), NULL, &(option *){NULL}) == SHALE_OK);

  for (const sketch *s = lowered.first; s; s = s->next)
    for (int i = 0; s->readers > 0 && i < s->weight_count; i++) {
      const int64_t entries = tensor_entries(s->weights[i].values.shape), count = MIN(entries, MOST);
      float values[MOST];
      sketch_read_weight(&s->weights[i], 0, count, SHALE_F32, values);
      sketch_read_weight(&s->weights[i], entries - count, count, SHALE_F32, values);
    }
  return SHALE_OK;
}

#endif

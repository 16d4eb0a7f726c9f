/* libFuzzer's entry point; scripts/fuzz names the target. */
#include "targets.h"

#ifdef FUZZ_WITH_ONNX
#include "onnx.h"
#endif

#ifndef FUZZ_TARGET
#define FUZZ_TARGET fuzz_file
#endif

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  fuzz_run(FUZZ_TARGET, (const char *)data, size);
  return 0;
}

/* Asking for a GPU that is not there. */
#include "support/test.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

TEST(gpu_without_a_module_is_refused) {
  const char *chosen = getenv("SHALE_CUDA_MODULE");
  char kept[4096];
  snprintf(kept, sizeof kept, "%s", chosen ? chosen : "");
  /* One rank's lack is everyone's. */
  bool last = shale_context_rank(context) == shale_context_ranks(context) - 1;
  if (last || strcmp(test_device(), "cpu") == 0) setenv("SHALE_CUDA_MODULE", test_path("missing.so"), 1);
  shale_context *other = NULL;
  CHECK_REFUSED(shale_context_create(MPI_COMM_WORLD, "device: cuda", &other), "device cuda is not available");
  CHECK(!other && strstr(shale_error_message(), "missing.so"));
  if (last) CHECK(strncmp(shale_context_property(context, "gpus"), "none (", 6) == 0);
  setenv("SHALE_CUDA_MODULE", "libm.so.6", 1);
  CHECK_REFUSED(shale_context_create(MPI_COMM_WORLD, "device: cuda", &other), "is not the CUDA module");
  setenv("SHALE_CUDA_MODULE", kept, 1);
}

/* Built when Meson is set up, to learn whether nvcc can compile the module and link it with cuBLAS. */
#include "device/cuda/module.h"

__global__ void clear(float *entry) { *entry = 0; }

SHALE_API bool trial(cublasHandle_t *blas, float *entry) {
  return cublasCreate(blas) == CUBLAS_STATUS_SUCCESS &&
         shale_cuda::launch(clear, line_of(1), nullptr, entry) == cudaSuccess;
}

/* The part of cuBLAS that Shale uses. */
#ifndef EMULATOR_CUBLAS_V2_H
#define EMULATOR_CUBLAS_V2_H

#include <cuda_runtime.h>

#pragma GCC visibility push(default)

enum cublasStatus_t { CUBLAS_STATUS_SUCCESS = 0, CUBLAS_STATUS_INVALID_VALUE = 7, CUBLAS_STATUS_EXECUTION_FAILED = 13 };
enum cublasOperation_t { CUBLAS_OP_N, CUBLAS_OP_T };
enum cublasMath_t { CUBLAS_DEFAULT_MATH = 0, CUBLAS_TF32_TENSOR_OP_MATH = 3 };

typedef struct emulated_blas *cublasHandle_t;

const char *cublasGetStatusString(cublasStatus_t status);
cublasStatus_t cublasCreate(cublasHandle_t *handle);
cublasStatus_t cublasDestroy(cublasHandle_t handle);
cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode);
cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream);
cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void *workspace, size_t bytes);

template <class T>
using cublas_gemm = cublasStatus_t(cublasHandle_t handle, cublasOperation_t on_a, cublasOperation_t on_b, int64_t m,
                                   int64_t n, int64_t k, const T *alpha, const T *a, int64_t lda, const T *b,
                                   int64_t ldb, const T *beta, T *c, int64_t ldc);
extern cublas_gemm<float> *const cublasSgemm_64;
extern cublas_gemm<double> *const cublasDgemm_64;

template <class T>
using cublas_batches = cublasStatus_t(cublasHandle_t handle, cublasOperation_t on_a, cublasOperation_t on_b, int64_t m,
                                      int64_t n, int64_t k, const T *alpha, const T *a, int64_t lda, long long a_step,
                                      const T *b, int64_t ldb, long long b_step, const T *beta, T *c, int64_t ldc,
                                      long long c_step, int64_t count);
extern cublas_batches<float> *const cublasSgemmStridedBatched_64;
extern cublas_batches<double> *const cublasDgemmStridedBatched_64;

#pragma GCC visibility pop

#endif

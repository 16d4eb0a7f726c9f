/* cuBLAS's product, with its checks of the arguments, and with TF32's rounding when that is allowed. */
#include "emulator.h"

#include <algorithm>
#include <cublas_v2.h>
#include <vector>

using namespace emulator;

struct emulated_blas {
  cudaStream_t stream;
  bool has_workspace, tf32;
};

const char *cublasGetStatusString(cublasStatus_t status) {
  return status == CUBLAS_STATUS_INVALID_VALUE ? "an unsupported value or parameter was passed to the function"
                                               : "the GPU program failed to execute";
}

cublasStatus_t cublasCreate(cublasHandle_t *handle) {
  *handle = new emulated_blas();
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
  delete handle;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode) {
  handle->tf32 = mode == CUBLAS_TF32_TENSOR_OP_MATH;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  handle->has_workspace = false;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void *workspace, size_t bytes) {
  handle->has_workspace = (uintptr_t)workspace % 256 == 0 && is_device_memory(workspace, bytes);
  return handle->has_workspace ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_INVALID_VALUE;
}

template <class T> struct operand {
  const T *data;
  int64_t rows, columns, stride; /* the extents are those after the operation */
  bool transposed;

  int64_t stored_rows() const { return transposed ? columns : rows; }
  bool has_valid_stride() const { return rows >= 0 && columns >= 0 && stride >= std::max<int64_t>(stored_rows(), 1); }

  void check_memory() const {
    int64_t entries = ((transposed ? rows : columns) - 1) * stride + stored_rows();
    if (rows * columns > 0 && !is_device_memory(data, entries * sizeof(T)))
      misuse("a product's operand is not in device memory");
  }

  std::vector<T> packed(bool tf32) const {
    check_memory();
    std::vector<T> result(rows * columns);
    for (int64_t j = 0; j < columns; j++)
      for (int64_t i = 0; i < rows; i++) result[i + j * rows] = data[transposed ? j + i * stride : i + j * stride];
    for (int64_t at = 0; tf32 && sizeof(T) == 4 && at < rows * columns; at++) {
      uint32_t bits = 0;
      memcpy(&bits, &result[at], sizeof bits);
      bits &= ~0x1FFFU;
      memcpy(&result[at], &bits, sizeof bits);
    }
    return result;
  }
};

template <class T> static void multiply(T alpha, operand<T> a, operand<T> b, T beta, operand<T> c, bool tf32) {
  const std::vector<T> left = a.packed(tf32), right = b.packed(tf32);
  c.check_memory();
  std::vector<T> sums(c.rows);
  for (int64_t j = 0; j < c.columns; j++) {
    std::fill(sums.begin(), sums.end(), 0);
    for (int64_t turn = 0; turn < a.columns; turn++) {
      const int64_t k = (turn + c.rows + c.columns) % a.columns; /* as in cuBLAS, the order depends on the shape */
      const T factor = right[k + j * b.rows];
      for (int64_t i = 0; i < c.rows; i++) sums[i] += left[i + k * c.rows] * factor;
    }
    T *column = const_cast<T *>(c.data) + j * c.stride;
    for (int64_t i = 0; i < c.rows; i++) column[i] = alpha * sums[i] + (beta == 0 ? 0 : beta * column[i]);
  }
}

template <class T>
static cublasStatus_t gemm(cublasHandle_t handle, cublasOperation_t on_a, cublasOperation_t on_b, int64_t m, int64_t n,
                           int64_t k, const T *alpha, const T *a, int64_t lda, const T *b, int64_t ldb, const T *beta,
                           T *c, int64_t ldc) {
  const operand<T> left = {a, m, k, lda, on_a == CUBLAS_OP_T}, right = {b, k, n, ldb, on_b == CUBLAS_OP_T};
  const operand<T> out = {c, m, n, ldc, false};
  if (!left.has_valid_stride() || !right.has_valid_stride() || !out.has_valid_stride())
    return CUBLAS_STATUS_INVALID_VALUE;
  if (is_capturing(handle->stream) && !handle->has_workspace) misuse("cuBLAS would allocate during a capture");
  auto work = [=, times = *alpha, kept = *beta, tf32 = handle->tf32] { multiply(times, left, right, kept, out, tf32); };
  count_launch(handle->stream);
  return queue(handle->stream, work) == cudaSuccess ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_EXECUTION_FAILED;
}

cublas_gemm<float> *const cublasSgemm_64 = gemm<float>;
cublas_gemm<double> *const cublasDgemm_64 = gemm<double>;

template <class T>
static cublasStatus_t batches(cublasHandle_t handle, cublasOperation_t on_a, cublasOperation_t on_b, int64_t m,
                              int64_t n, int64_t k, const T *alpha, const T *a, int64_t lda, long long a_step,
                              const T *b, int64_t ldb, long long b_step, const T *beta, T *c, int64_t ldc,
                              long long c_step, int64_t count) {
  cublasStatus_t status = CUBLAS_STATUS_SUCCESS;
  for (int64_t i = 0; i < count && status == CUBLAS_STATUS_SUCCESS; i++)
    status =
        gemm(handle, on_a, on_b, m, n, k, alpha, a + i * a_step, lda, b + i * b_step, ldb, beta, c + i * c_step, ldc);
  return status;
}

cublas_batches<float> *const cublasSgemmStridedBatched_64 = batches<float>;
cublas_batches<double> *const cublasDgemmStridedBatched_64 = batches<double>;

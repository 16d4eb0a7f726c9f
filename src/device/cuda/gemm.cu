/* Matrix products, by cuBLAS. The bias is left for the epilogue's launch to add. */
#include "device/cuda/fusion.h"

/* The stride of a single column may be anything, but cuBLAS checks it. */
static int64_t leading(block b) { return b.columns > 1 ? b.stride : b.rows; }

template <class T, class F> static void multiply(cuda_device *gpu, F gemm, const kernel *k, T alpha, T beta) {
  block a = k->in[0], b = k->in[1], c = k->out[0];
  auto operation = [](bool transposed) { return transposed ? CUBLAS_OP_T : CUBLAS_OP_N; };
  succeeds(gpu, "a matrix product",
           gemm(gpu->blas, operation(k->gemm.transpose_a), operation(k->gemm.transpose_b), c.rows, c.columns,
                k->gemm.transpose_a ? a.rows : a.columns, &alpha, (const T *)a.address, leading(a),
                (const T *)b.address, leading(b), &beta, (T *)c.address, leading(c)));
}

template <class T, class F> static void multiply_batches(cuda_device *gpu, F gemm, const kernel *k, T beta) {
  const block a = k->in[0], b = k->in[1], c = k->out[0];
  const T alpha = 1;
  succeeds(gpu, "a matrix product",
           gemm(gpu->blas, CUBLAS_OP_N, CUBLAS_OP_N, c.rows, b.columns, b.rows, &alpha, (const T *)a.address,
                leading(a), b.rows * a.stride, (const T *)b.address, leading(b), 0, &beta, (T *)c.address, leading(c),
                b.columns * c.stride, k->gemm.batches));
}

void cuda_gemm(fusion &pending, const kernel *k) {
  block out = k->out[0];
  double alpha = k->gemm.blas ? k->gemm.alpha : 1, beta = k->gemm.blas ? k->gemm.beta : k->accumulate & 1;
  pending.flush();
  if (block_entries(k->in[0]) == 0) {
    int factor = pending.constant(beta, 0);
    pending.store(beta == 0 ? factor : pending.combine(OPERATOR_mul, factor, pending.load(out)), out, false);
  } else if (k->gemm.batches > 0 && out.dtype == SHALE_F32) {
    multiply_batches(pending.gpu, cublasSgemmStridedBatched_64, k, (float)beta);
  } else if (k->gemm.batches > 0) {
    multiply_batches(pending.gpu, cublasDgemmStridedBatched_64, k, beta);
  } else if (out.dtype == SHALE_F32) {
    multiply(pending.gpu, cublasSgemm_64, k, (float)alpha, (float)beta);
  } else {
    multiply(pending.gpu, cublasDgemm_64, k, alpha, beta);
  }
  if (k->inputs == 3 && block_is_given(k->in[2])) pending.store(pending.load(k->in[2]), out, true);
}

/* General products by the BLAS. Each of our threads calls it on a share of the output, and it starts none of its own.
 */
#include "device/cpu/cpu.h"

#include <cblas.h>
#include <limits.h>
#include <omp.h>
#include <stdio.h>

#ifdef SHALE_OPENBLAS

void cpu_blas_describe(char *text, size_t capacity) {
  char version[32] = "";
  (void)sscanf(openblas_get_config(), "OpenBLAS %31s", version);
  (void)snprintf(text, capacity, "OpenBLAS %s (%s)", version, openblas_get_corename());
}

/* A serial build may lack the locks that calls from several threads need. */
static bool blas_is_thread_safe(void) { return openblas_get_parallel() != OPENBLAS_SEQUENTIAL; }

/* The pthread build has one setting for the whole process: the first caller lowers it, and the last restores it. */
static void count_caller(int change) {
  static int callers, saved;
  if (openblas_get_parallel() != OPENBLAS_THREAD) return;
#pragma omp critical(shale_blas_threads)
  {
    if (callers == 0) saved = openblas_get_num_threads();
    callers += change;
    if (saved > 1) openblas_set_num_threads(callers > 0 ? 1 : saved);
  }
}

#else

void cpu_blas_describe(char *text, size_t capacity) { (void)snprintf(text, capacity, "CBLAS"); }

static bool blas_is_thread_safe(void) { return true; }

static void count_caller(int change) {}

#endif

/* The rows [row, row + rows) and columns [column, column + columns) of op(b). */
static block operand_part(block b, bool transposed, window w) {
  return transposed ? block_part(b, w.column, w.columns, w.row, w.rows)
                    : block_part(b, w.row, w.rows, w.column, w.columns);
}

static int leading(block b) { return (int)MAX(1, b.columns <= 1 || b.rows == 0 ? b.rows : b.stride); }

static void call_blas(gemm_work work, block a, block b, block c) {
  int m = (int)c.rows, n = (int)c.columns, k = (int)(work.transpose_a ? a.rows : a.columns);
  const enum CBLAS_TRANSPOSE turn_a = work.transpose_a ? CblasTrans : CblasNoTrans;
  const enum CBLAS_TRANSPOSE turn_b = work.transpose_b ? CblasTrans : CblasNoTrans;
  if (c.dtype == SHALE_F32)
    cblas_sgemm(CblasColMajor, turn_a, turn_b, m, n, k, (float)work.alpha, block_data(a), leading(a), block_data(b),
                leading(b), (float)work.beta, block_data(c), leading(c));
  else
    cblas_dgemm(CblasColMajor, turn_a, turn_b, m, n, k, work.alpha, block_data(a), leading(a), block_data(b),
                leading(b), work.beta, block_data(c), leading(c));
}

/* The BLAS counts in int: longer extents go in pieces, and an operand with a longer stride column by column. */
static void multiply_window(const kernel *kernel, window w) {
  enum { PIECE = 1 << 30 };
  const block a = kernel->in[0], b = kernel->in[1], c = kernel->out[0];
  const bool turn_a = kernel->gemm.transpose_a, turn_b = kernel->gemm.transpose_b;
  int64_t inner = turn_a ? a.rows : a.columns, height = PIECE, width = PIECE, depth = PIECE;
  if (a.stride > INT_MAX) *(turn_a ? &height : &depth) = 1;
  if (b.stride > INT_MAX) *(turn_b ? &depth : &width) = 1;
  if (c.stride > INT_MAX) width = 1;
  for (int64_t j = w.column; j < w.column + w.columns; j += width)
    for (int64_t i = w.row; i < w.row + w.rows; i += height)
      for (int64_t k = 0; k == 0 || k < inner; k += depth) {
        int64_t rows = MIN(height, w.row + w.rows - i), columns = MIN(width, w.column + w.columns - j);
        int64_t terms = MIN(depth, inner - k);
        gemm_work work = kernel->gemm;
        if (k > 0) work.beta = 1;
        call_blas(work, operand_part(a, turn_a, (window){i, rows, k, terms}),
                  operand_part(b, turn_b, (window){k, terms, j, columns}), block_part(c, i, rows, j, columns));
      }
}

void cpu_blas_gemm(const device *device, const kernel *kernel, int thread, int threads) {
  if (!blas_is_thread_safe()) threads = 1;
  if (thread >= threads) return;
  window w = {0, kernel->out[0].rows, 0, kernel->out[0].columns};
  int64_t *first = w.columns >= w.rows ? &w.column : &w.row, *count = w.columns >= w.rows ? &w.columns : &w.rows;
  *first = share_start(*count, thread, threads);
  *count = share_start(*count, thread + 1, threads) - *first;

  /* An OpenMP build of the BLAS follows this setting, which belongs to the calling thread alone. */
  int saved = omp_get_max_threads();
  omp_set_num_threads(1);
  count_caller(1);
  multiply_window(kernel, w);
  count_caller(-1);
  omp_set_num_threads(saved);
}

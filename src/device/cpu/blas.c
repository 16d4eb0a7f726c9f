/* General products by the BLAS. Each of our threads calls it on a share of the output, and it starts none of its own.
 */
#include "device/cpu/cpu.h"

#include <cblas.h>
#include <dlfcn.h>
#include <limits.h>
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

/* OpenBLAS also stands behind names such as libblas, so its own functions are sought when the program runs. */
// NOLINTBEGIN(readability-redundant-declaration): only OpenBLAS's cblas.h has some of them
char *openblas_get_config(void), *openblas_get_corename(void);
int openblas_get_parallel(void), openblas_get_num_threads(void);
void openblas_set_num_threads(int threads);
// NOLINTEND(readability-redundant-declaration)

#ifdef SHALE_OPENBLAS
static bool is_openblas(void) { return true; }
#else
#pragma weak openblas_get_config
#pragma weak openblas_get_corename
#pragma weak openblas_get_parallel
#pragma weak openblas_get_num_threads
#pragma weak openblas_set_num_threads
static bool is_openblas(void) { return openblas_get_config != NULL; }
#endif

enum { BUILT_SERIAL = 0, BUILT_WITH_PTHREADS = 1 };

/* What OpenBLAS maps for each caller on x86-64, with a megabyte to spare, and the most callers that Shale makes. */
enum { BUFFER_BYTES = 129 << 20, CALLER_LIMIT = 512 };

void cpu_blas_describe(char *text, size_t capacity) {
  char version[32] = "";
  if (!is_openblas()) {
    (void)snprintf(text, capacity, "CBLAS");
    return;
  }
  (void)sscanf(openblas_get_config(), "OpenBLAS %31s", version);
  (void)snprintf(text, capacity, "OpenBLAS %s (%s)", version, openblas_get_corename());
}

/* OpenBLAS's table of buffers is sized by its MAX_THREADS. A serial build may lack the locks that two callers need. */
static int callers_allowed(void) {
  static const char key[] = "MAX_THREADS=";
  const char *limit = strstr(openblas_get_config(), key);
  if (openblas_get_parallel() == BUILT_SERIAL || !limit) return 1;
  return (int)MIN(strtol(limit + strlen(key), NULL, 10), CALLER_LIMIT);
}

static bool has_room(size_t bytes) {
  void *range = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return range != MAP_FAILED && munmap(range, bytes) == 0;
}

/* OpenBLAS tries for ever to map a buffer, and keeps those that it has. So it is made to map them now, one by one,
 * each when there is room. Any but the first leaves as much again for the rest of the work. Its allocator is in no
 * header; where a program hides it, there must be room for all the buffers together. */
static int map_buffers(int wanted) {
  void *(*take)(int position) = (void *(*)(int))dlsym(RTLD_DEFAULT, "blas_memory_alloc");
  void (*give_back)(void *buffer) = (void (*)(void *))dlsym(RTLD_DEFAULT, "blas_memory_free");
  void *buffers[CALLER_LIMIT];
  int count = 0, taken = 0;
  for (; count < wanted && has_room((size_t)(count - taken + (count == 0 ? 1 : 2)) * BUFFER_BYTES); count++)
    if (take && give_back) buffers[taken++] = take(0);
  while (taken > 0) give_back(buffers[--taken]);
  return count;
}

shale_status cpu_blas_prepare(device *device) {
  if (device->blas_callers > 0) return SHALE_OK;
  device->blas_callers = is_openblas() ? map_buffers(MIN(device->threads, callers_allowed())) : device->threads;
  if (device->blas_callers > 0) return SHALE_OK;
  return FAIL(SHALE_ERROR_MEMORY, "out of memory: OpenBLAS needs %d MiB more of address space; see `ulimit -v`",
              BUFFER_BYTES >> 20);
}

/* The pthread build has one setting for the whole process: the first caller lowers it, and the last restores it. */
static void count_caller(int change) {
  static int callers, saved;
  if (!is_openblas() || openblas_get_parallel() != BUILT_WITH_PTHREADS) return;
#pragma omp critical(shale_blas_threads)
  {
    if (callers == 0) saved = openblas_get_num_threads();
    callers += change;
    if (saved > 1) openblas_set_num_threads(callers > 0 ? 1 : saved);
  }
}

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
  threads = MIN(threads, MAX(device->blas_callers, 1));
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

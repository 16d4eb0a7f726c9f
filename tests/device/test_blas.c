/* What the BLAS product must take care of on the CPU: the process's settings, and 32-bit integers. */
#include "operands.h"

#include <cblas.h>
#include <omp.h>
#include <sys/mman.h>

TEST(blas_settings_are_left_as_they_were) {
  enum { SIDE = 128 };
  pool pool = {0};
  uint64_t state = 1;
  const double *values = operand_values(&pool, &state, (int64_t)SIDE * SIDE);
  block a = block_of(values, SHALE_F64, SIDE, SIDE, SIDE),
        c = device_block(&context->cpu, &pool, SHALE_F64, SIDE, SIDE);
  double want = 0;
  for (int64_t k = 0; k < SIDE; k++) want += values[k * SIDE] * values[k];
  for (int threads = 1; threads <= 2; threads++) {
    device cpu;
    cpu_device_init(&cpu, context->cpu.isa, threads);
    CHECK_OK(cpu_blas_prepare(&cpu));
    CHECK(cpu.blas_callers >= 1 && cpu.blas_callers <= threads);
    int openmp_threads = omp_get_max_threads();
#ifdef SHALE_OPENBLAS
    int blas_threads = openblas_get_num_threads();
#endif
    device_launch(&cpu, &(kernel){KERNEL_GEMM, READS(a, a), WRITES(c), .gemm = {.blas = true, .alpha = threads}});
    CHECK(*(double *)block_data(c) == threads * want);
    CHECK(omp_get_max_threads() == openmp_threads);
#ifdef SHALE_OPENBLAS
    CHECK(openblas_get_num_threads() == blas_threads);
#endif
  }
  pool_release(&pool);
}

/* Three 2 x 2 matrices share two columns, of which only two pages are ever mapped for use. */
TEST(blas_takes_strides_beyond_32_bits) {
  const int64_t stride = INT64_C(1) << 31;
  const size_t page = 1 << 16, bytes = (size_t)stride * sizeof(float) + page;
  float *first = mmap(NULL, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  CHECK(first != MAP_FAILED);
  float *second = first + stride;
  CHECK(mprotect(first, page, PROT_READ | PROT_WRITE) == 0 && mprotect(second, page, PROT_READ | PROT_WRITE) == 0);
  for (int i = 0; i < 4; i++) {
    first[i] = (float)(1 + i);
    second[i] = (float)(5 + i);
  }
  static const float products[2][4] = {{23, 30, 47, 62}, {17, 57, 20, 68}};
  for (int turned = 0; turned < 2; turned++) {
    block a = block_of(first, SHALE_F32, 2, 2, stride), b = block_of(first + 2, SHALE_F32, 2, 2, stride);
    block c = block_of(first + 4, SHALE_F32, 2, 2, stride);
    device_launch(&context->cpu, &(kernel){KERNEL_GEMM, READS(a, b), WRITES(c), .gemm = {turned, turned, true, 1, 0}});
    for (int i = 0; i < 4; i++) CHECK((i < 2 ? first : second)[4 + i % 2] == products[turned][i]);
  }
  CHECK(munmap(first, bytes) == 0);
}

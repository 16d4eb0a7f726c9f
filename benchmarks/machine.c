/* Measures the machine's limits: float32 multiply-adds in registers, and the bandwidth of memcpy. Prints JSON. */
#include <math.h>
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { CHAINS = 12, TURNS = 20000000, COPY_BYTES = 128 << 20 };

/* Defines a function that runs independent chains, enough to fill the pipelines, and returns the operations done. */
#define MULTIPLY_ADDS(name, bytes, multiply_add, target)                                                               \
  target static double name(void) {                                                                                    \
    typedef float vector __attribute__((vector_size(bytes)));                                                          \
    volatile float seed = 1e-3F;                                                                                       \
    vector sums[CHAINS], factor = seed + (vector){0};                                                                  \
    for (int i = 0; i < CHAINS; i++) sums[i] = factor + (float)i;                                                      \
    for (int turn = 0; turn < TURNS; turn++)                                                                           \
      _Pragma("GCC unroll 12") for (int i = 0; i < CHAINS; i++) sums[i] = multiply_add(sums[i], factor, factor);       \
    for (int i = 0; i < CHAINS; i++) seed = seed + sums[i][0];                                                         \
    return 2.0 * (bytes) / sizeof(float) * CHAINS * TURNS;                                                             \
  }                                                                                                                    \
  static double name(void)

#define UNFUSED(a, b, c) ((a) * (b) + (c))
MULTIPLY_ADDS(baseline, 16, UNFUSED, );
#ifdef __x86_64__
#include <immintrin.h>
MULTIPLY_ADDS(avx2, 32, _mm256_fmadd_ps, __attribute__((target("avx2,fma"))));
MULTIPLY_ADDS(avx512, 64, _mm512_fmadd_ps, __attribute__((target("avx512f"))));
#endif

int main(void) {
  const char *isa = "baseline";
  double (*work)(void) = baseline, flops = 0, bytes = 0;
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2")) isa = "avx2", work = avx2;
  if (__builtin_cpu_supports("avx512vl")) isa = "avx512", work = avx512;
#endif
  char *memory = malloc(2 * (size_t)COPY_BYTES);
  if (!memory) return 1;
  memset(memory, 1, 2 * (size_t)COPY_BYTES);
  for (int repeat = 0; repeat < 7; repeat++) {
    double start = omp_get_wtime(), done = 0;
#pragma omp parallel reduction(+ : done)
    done += work();
    flops = fmax(flops, done / (omp_get_wtime() - start));
    start = omp_get_wtime();
#pragma omp parallel
    {
      size_t share = COPY_BYTES / omp_get_num_threads(), first = share * omp_get_thread_num();
      memcpy(memory + COPY_BYTES + first, memory + first, share);
    }
    bytes = fmax(bytes, 2.0 * COPY_BYTES / (omp_get_wtime() - start));
  }
  printf("{\"isa\": \"%s\", \"threads\": %d, \"gigaflops\": %.1f, \"gigabytes\": %.1f}\n", isa, omp_get_max_threads(),
         flops / 1e9, bytes / 1e9);
  free(memory);
  return 0;
}

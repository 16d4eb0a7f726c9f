/* The CPU's kernels. None opens a parallel region or allocates: scratch space is on the stack, 512 kB at most.
 *
 * A file named *_tmpl.c is compiled once for each instruction set and real type, with REAL_BITS and VARIANT set. */
#ifndef DEVICE_CPU_CPU_H
#define DEVICE_CPU_CPU_H

#include "device/device.h"

/* A rectangle of a kernel's output. */
typedef struct {
  int64_t row, rows, column, columns;
} window;

/* Where share number `thread` of `count` things starts. */
static inline int64_t share_start(int64_t count, int thread, int threads) {
  return count / threads * thread + MIN(count % threads, thread);
}

/* An entrywise kernel computes one window, and leaves its epilogue to the caller. */
typedef void cpu_entrywise_kernel(const device *device, const kernel *kernel, window window);

/* Any other finds its own share of the work. */
typedef void cpu_shared_kernel(const device *device, const kernel *kernel, int thread, int threads);

cpu_entrywise_kernel cpu_map;
cpu_shared_kernel cpu_copy, cpu_loop, cpu_region, cpu_reduce, cpu_blas_gemm;

/* Runs an entrywise kernel (or NULL) and its epilogues on a window, which should fit in the cache. */
void cpu_run_window(const device *device, const kernel *kernel, window window);

/* The BLAS library and the kernels it chose, such as "OpenBLAS 0.3.21 (Zen)". */
void cpu_blas_describe(char *text, size_t capacity);

/* CPU_VARIANTS(type, name) declares a template's instances, and `name[isa][dtype]`, a table of them. */
#define CPU_PAIR(name, variant) name##_##variant##_32, name##_##variant##_64
#if SHALE_ISA_COUNT == 3
#define CPU_VARIANTS(type, name)                                                                                       \
  type CPU_PAIR(name, baseline), CPU_PAIR(name, avx2), CPU_PAIR(name, avx512);                                         \
  static type *const name[ISAS][2] = {{CPU_PAIR(name, baseline)}, {CPU_PAIR(name, avx2)}, {CPU_PAIR(name, avx512)}}
#elif SHALE_ISA_COUNT == 2
#define CPU_VARIANTS(type, name)                                                                                       \
  type CPU_PAIR(name, baseline), CPU_PAIR(name, avx2);                                                                 \
  static type *const name[ISAS][2] = {{CPU_PAIR(name, baseline)}, {CPU_PAIR(name, avx2)}}
#else
#define CPU_VARIANTS(type, name)                                                                                       \
  type CPU_PAIR(name, baseline);                                                                                       \
  static type *const name[ISAS][2] = {{CPU_PAIR(name, baseline)}}
#endif

#endif

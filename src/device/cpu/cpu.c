/* The CPU's device table: picks each kernel's variant, and shares entrywise work among threads. */
#include "device/cpu/cpu.h"

#include <string.h>

CPU_VARIANTS(cpu_entrywise_kernel, cpu_random);
CPU_VARIANTS(cpu_entrywise_kernel, cpu_update);
CPU_VARIANTS(cpu_shared_kernel, cpu_gemm);
CPU_VARIANTS(cpu_shared_kernel, cpu_segment);
CPU_VARIANTS(cpu_shared_kernel, cpu_exact);
CPU_VARIANTS(cpu_shared_kernel, cpu_window);
CPU_VARIANTS(cpu_shared_kernel, cpu_conv);
CPU_VARIANTS(cpu_shared_kernel, cpu_conv_gradient);
CPU_VARIANTS(cpu_shared_kernel, cpu_scatter);
CPU_VARIANTS(cpu_shared_kernel, cpu_norm);
CPU_VARIANTS(cpu_shared_kernel, cpu_attention);
CPU_VARIANTS(cpu_shared_kernel, cpu_attention_gradient);

/* The entries of a window that a chain of kernels passes over in turn; its operands stay in the level 2 cache. */
enum { WINDOW_ENTRIES = 8192 };

static isa widest_of_cpu(void) {
#ifdef __x86_64__
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") || !__builtin_cpu_supports("bmi"))
    return ISA_BASELINE;
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl") &&
      __builtin_cpu_supports("avx512bw"))
    return ISA_AVX512;
  return ISA_AVX2;
#else
  return ISA_BASELINE;
#endif
}

isa cpu_best_isa(void) { return MIN(widest_of_cpu(), (isa)(SHALE_ISA_COUNT - 1)); }

const char *isa_name(isa isa) {
  static const char *const names[] = {"baseline", "avx2", "avx512"};
  return names[isa];
}

void cpu_run_window(const device *device, const kernel *kernel, window window) {
  if (window.rows <= 0 || window.columns <= 0) return;
  for (; kernel; kernel = kernel->epilogue) {
    shale_dtype dtype = kernel->out[0].dtype;
    if (kernel->kind == KERNEL_MAP) cpu_map(device, kernel, window);
    if (kernel->kind == KERNEL_RANDOM) cpu_random[device->isa][dtype](device, kernel, window);
    if (kernel->kind == KERNEL_UPDATE) cpu_update[device->isa][dtype](device, kernel, window);
  }
}

/* Threads take whole columns, unless there are too few to go round evenly. */
static void run_entrywise(const device *device, const kernel *kernel, int thread, int threads) {
  window share = {0, kernel->out[0].rows, 0, kernel->out[0].columns};
  if (share.columns >= 8 * (int64_t)threads || share.columns >= share.rows) {
    share.column = share_start(share.columns, thread, threads);
    share.columns = share_start(share.columns, thread + 1, threads) - share.column;
  } else {
    int64_t lines = (share.rows + 15) / 16, end = 16 * share_start(lines, thread + 1, threads);
    share.row = 16 * share_start(lines, thread, threads);
    share.rows = MIN(end, share.rows) - share.row;
  }
  if (!kernel->epilogue || share.rows <= 0) {
    cpu_run_window(device, kernel, share);
    return;
  }
  int64_t height = MIN(share.rows, WINDOW_ENTRIES), width = WINDOW_ENTRIES / height;
  for (int64_t j = 0; j < share.columns; j += width)
    for (int64_t i = 0; i < share.rows; i += height)
      cpu_run_window(
          device, kernel,
          (window){share.row + i, MIN(height, share.rows - i), share.column + j, MIN(width, share.columns - j)});
}

/* Kernels between reals and integers come in the variant of their reals. */
static shale_dtype real_dtype(const kernel *k) { return (dtype_is_real(k->out[0].dtype) ? k->out : k->in)->dtype; }

static void run(device *device, const kernel *kernel, int thread, int threads) {
  switch (kernel->kind) {
  case KERNEL_COPY: cpu_copy(device, kernel, thread, threads); break;
  case KERNEL_REDUCE: cpu_reduce(device, kernel, thread, threads); break;
  case KERNEL_GEMM:
    (kernel->gemm.blas ? cpu_blas_gemm : cpu_gemm[device->isa][real_dtype(kernel)])(device, kernel, thread, threads);
    break;
  case KERNEL_SEGMENT: cpu_segment[device->isa][real_dtype(kernel)](device, kernel, thread, threads); break;
  case KERNEL_EXACT: cpu_exact[device->isa][real_dtype(kernel)](device, kernel, thread, threads); break;
  case KERNEL_REGION: cpu_region(device, kernel, thread, threads); break;
  case KERNEL_WINDOW: cpu_window[device->isa][real_dtype(kernel)](device, kernel, thread, threads); break;
  case KERNEL_CONV: cpu_conv[device->isa][real_dtype(kernel)](device, kernel, thread, threads); break;
  case KERNEL_CONV_GRADIENT: cpu_conv_gradient[device->isa][real_dtype(kernel)](device, kernel, thread, threads); break;
  case KERNEL_SCATTER: cpu_scatter[device->isa][real_dtype(kernel)](device, kernel, thread, threads); break;
  case KERNEL_LOOP: cpu_loop(device, kernel, thread, threads); break;
  case KERNEL_ATTENTION: cpu_attention[device->isa][real_dtype(kernel)](device, kernel, thread, threads); break;
  case KERNEL_ATTENTION_GRADIENT:
    cpu_attention_gradient[device->isa][real_dtype(kernel)](device, kernel, thread, threads);
    break;
  case KERNEL_NORM:
  case KERNEL_NORM_GRADIENT: cpu_norm[device->isa][real_dtype(kernel)](device, kernel, thread, threads); break;
  default: run_entrywise(device, kernel, thread, threads);
  }
}

static void *allocate(device *device, size_t bytes) { return memory_allocate(bytes); }

static void release(device *device, void *memory) { memory_release(memory); }

static void transfer(device *device, void *to, const void *from, size_t bytes) {
  if (bytes > 0) memcpy(to, from, bytes);
}

static const char *finish(device *device) { return NULL; }

static void destroy(device *device) {}

void cpu_device_init(device *device, isa isa, int threads) {
  *device = (struct device){.name = "cpu",
                            .host = true,
                            .threads = threads,
                            .isa = isa,
                            .allocate = allocate,
                            .release = release,
                            .upload = transfer,
                            .download = transfer,
                            .run = run,
                            .finish = finish,
                            .destroy = destroy};
}

/* What a caller's own CUDA code does, for tests that are written in C. */
#ifndef TESTS_GPU_CALLER_H
#define TESTS_GPU_CALLER_H

#include <shale/operator.h>

typedef struct {
  int64_t allocations, waits, launches, recorded_launches, replays;
  uint64_t started_gpus;
} caller_counts;

/* cube(x), and norm(a, b), which is sqrt(a * a + b * b). */
SHALE_API const shale_operator *caller_operator(int index);

SHALE_API void caller_choose_gpu(int number);
SHALE_API int caller_current_gpu(void);

SHALE_API void *caller_create_stream(void);
SHALE_API void caller_destroy_stream(void *stream);
SHALE_API float *caller_allocate(int64_t count);
SHALE_API void caller_release(float *memory);

/* Queues memory[i] = i. */
SHALE_API int caller_count_up(float *memory, int64_t count, void *stream);
SHALE_API int caller_fetch(float *to, const float *memory, int64_t count, void *stream);

/* The emulator's running totals. Returns 0 on a real GPU. */
SHALE_API int caller_count(caller_counts *counts);

#endif

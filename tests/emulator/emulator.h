/* A GPU emulator for tests: stricter than a GPU where it can be, and of no use for timing.
 *
 * Queued work runs only when the host waits for it, so a missing wait shows. Only then is device memory accessible. */
#ifndef EMULATOR_EMULATOR_H
#define EMULATOR_EMULATOR_H

#include <cuda_runtime.h>
#include <functional>

namespace emulator {

constexpr size_t MEMORY_BYTES = (size_t)8 << 30, SHARED_BYTES = 48 << 10;

/* memory.cpp */
void *allocate(size_t bytes);
bool release(void *memory);
bool is_device_memory(const void *memory, size_t bytes);
void set_accessible(bool accessible);
void check_pointers(const void *argument, size_t bytes);

/* threads.cpp */
void run_grid(const launch &launch, const void *argument);

/* runtime.cpp */
cudaError_t queue(cudaStream_t stream, std::function<void()> work);
bool is_capturing(cudaStream_t stream);
void count_launch(cudaStream_t stream);

} // namespace emulator

#endif

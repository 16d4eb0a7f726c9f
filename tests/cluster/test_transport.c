/* Asking MPI whether it takes device memory, with stand-ins for its answer. */
#include "support/test.h"

#include "matrix/context.h"

#include <stdlib.h>
#include <string.h>

#ifdef OPEN_MPI
#include <mpi-ext.h>
#endif

static int answer;

// NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names
#ifdef MPIX_GPU_SUPPORT_CUDA
int __wrap_MPIX_GPU_query_support(int kind, int *supported) {
  *supported = kind == MPIX_GPU_SUPPORT_CUDA && answer;
  return MPI_SUCCESS;
}

int __wrap_MPIX_Query_cuda_support(void) { test_fail(__FILE__, __LINE__, "MPICH 3.4 fails an assertion here"); }
#else
int __wrap_MPIX_Query_cuda_support(void) { return answer; }
#endif
// NOLINTEND(bugprone-reserved-identifier)

#if defined(MPIX_GPU_SUPPORT_CUDA) || (defined(OMPI_HAVE_MPI_EXT_CUDA) && OMPI_HAVE_MPI_EXT_CUDA)

/* Only NCCL would touch the device, so the CPU can stand for it. */
TEST(mpi_is_given_device_memory_only_if_it_says_so) {
  comm *comm = &context->comm;
  setenv("SHALE_GPU_TRANSPORT", "mpi", 1);
  answer = comm->rank != comm->ranks - 1;
  CHECK_REFUSED(exchange_open_transport(comm, &context->cpu), "if this MPI is CUDA-aware");
  answer = 1;
  CHECK_OK(exchange_open_transport(comm, &context->cpu));
  CHECK(strcmp(shale_context_property(context, "transport"), comm->ranks > 1 ? "mpi" : "none") == 0);
  CHECK_QUIET();
  unsetenv("SHALE_GPU_TRANSPORT");
}

#endif

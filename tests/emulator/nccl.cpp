/* A stand-in for NCCL over MPI, for contexts on MPI_COMM_WORLD. A batch is carried out when it ends.
 *
 * With SHALE_EMULATED_NCCL_FAULT set, a sum stalls the GPU until its group is aborted. Only the rank whose value is
 * not "silent" is told: "call" fails the call itself, and "later" gives an asynchronous error. */
#include <cuda_runtime.h>

#define OMPI_SKIP_MPICXX
#define MPICH_SKIP_MPICXX
#include <deque>
#include <mpi.h>
#include <stdlib.h>
#include <vector>

namespace {

struct delivery {
  std::vector<char> data;
  void *to;
  cudaStream_t stream;
  MPI_Request request;
};

constexpr int REMOTE_ERROR = 6;

bool in_batch;
int asynchronous_error;
std::deque<delivery> deliveries;

MPI_Datatype datatype(int type) {
  switch (type) {
  case 1: return MPI_UINT8_T;
  case 2: return MPI_INT32_T;
  case 4: return MPI_INT64_T;
  case 7: return MPI_FLOAT;
  case 8: return MPI_DOUBLE;
  default: emulator::misuse("NCCL was given an unknown type");
  }
}

MPI_Op reduction(int operation) {
  if (operation != 0) emulator::misuse("NCCL was asked for another reduction than a sum");
  return MPI_SUM;
}

size_t bytes_of(size_t count, int type) {
  int size = 0;
  MPI_Type_size(datatype(type), &size);
  return count * size;
}

/* Host room for `bytes`, filled from `from` unless that is NULL, that goes to `to` when the batch ends. */
delivery &stage(const void *from, void *to, size_t bytes, cudaStream_t stream) {
  if (!in_batch) emulator::misuse("NCCL was called outside a batch");
  deliveries.push_back({std::vector<char>(bytes), to, stream, MPI_REQUEST_NULL});
  if (from) cudaMemcpyAsync(deliveries.back().data.data(), from, bytes, cudaMemcpyDeviceToHost, stream);
  return deliveries.back();
}

int ask(int (*question)(MPI_Comm, int *), const MPI_Comm *group) {
  int answer = 0;
  question(*group, &answer);
  return answer;
}

} // namespace

#pragma GCC visibility push(default)
struct ncclUniqueId {
  char bytes[128];
};

extern "C" {

const char *ncclGetErrorString(int error) {
  return error == REMOTE_ERROR ? "remote process exited or there was a network error" : "an MPI call failed";
}

int ncclGetUniqueId(ncclUniqueId *id) { return MPI_Comm_rank(MPI_COMM_WORLD, (int *)id->bytes); }

int ncclCommInitRank(MPI_Comm **group, int ranks, ncclUniqueId id, int rank) {
  int maker = 0;
  memcpy(&maker, id.bytes, sizeof maker);
  MPI_Comm_split(MPI_COMM_WORLD, maker, rank, *group = new MPI_Comm);
  return ask(MPI_Comm_size, *group) != ranks || ask(MPI_Comm_rank, *group) != rank;
}

int ncclCommDestroy(MPI_Comm *group) {
  int error = MPI_Comm_free(group);
  delete group;
  return error;
}

int ncclCommAbort(MPI_Comm *group) {
  emulator::set_stalled(false);
  asynchronous_error = 0;
  return ncclCommDestroy(group);
}

int ncclCommGetAsyncError(MPI_Comm *, int *error) {
  *error = asynchronous_error;
  return 0;
}

int ncclGroupStart() {
  in_batch = true;
  return 0;
}

int ncclGroupEnd() {
  for (delivery &d : deliveries) {
    MPI_Wait(&d.request, MPI_STATUS_IGNORE);
    if (d.to) cudaMemcpyAsync(d.to, d.data.data(), d.data.size(), cudaMemcpyHostToDevice, d.stream);
  }
  deliveries.clear();
  in_batch = false;
  return 0;
}

int ncclSend(const void *from, size_t count, int type, int peer, MPI_Comm *group, cudaStream_t stream) {
  delivery &d = stage(from, nullptr, bytes_of(count, type), stream);
  return MPI_Isend(d.data.data(), (int)count, datatype(type), peer, 0, *group, &d.request);
}

int ncclRecv(void *to, size_t count, int type, int peer, MPI_Comm *group, cudaStream_t stream) {
  delivery &d = stage(nullptr, to, bytes_of(count, type), stream);
  return MPI_Irecv(d.data.data(), (int)count, datatype(type), peer, 0, *group, &d.request);
}

int ncclAllReduce(const void *from, void *to, size_t count, int type, int operation, MPI_Comm *group,
                  cudaStream_t stream) {
  if (const char *fault = getenv("SHALE_EMULATED_NCCL_FAULT")) {
    emulator::set_stalled(true);
    if (strcmp(fault, "later") == 0) asynchronous_error = REMOTE_ERROR;
    return strcmp(fault, "call") == 0 ? REMOTE_ERROR : 0;
  }
  char *data = stage(from, to, bytes_of(count, type), stream).data.data();
  return MPI_Allreduce(MPI_IN_PLACE, data, (int)count, datatype(type), reduction(operation), *group);
}

int ncclReduceScatter(const void *from, void *to, size_t count, int type, int operation, MPI_Comm *group,
                      cudaStream_t stream) {
  char *all = stage(from, nullptr, bytes_of(count, type) * ask(MPI_Comm_size, group), stream).data.data();
  char *mine = stage(nullptr, to, bytes_of(count, type), stream).data.data();
  return MPI_Reduce_scatter_block(all, mine, (int)count, datatype(type), reduction(operation), *group);
}

int ncclAllGather(const void *from, void *to, size_t count, int type, MPI_Comm *group, cudaStream_t stream) {
  char *mine = stage(from, nullptr, bytes_of(count, type), stream).data.data();
  char *all = stage(nullptr, to, bytes_of(count, type) * ask(MPI_Comm_size, group), stream).data.data();
  return MPI_Allgather(mine, (int)count, datatype(type), all, (int)count, datatype(type), *group);
}

int ncclReduce(const void *from, void *to, size_t count, int type, int operation, int root, MPI_Comm *group,
               cudaStream_t stream) {
  bool is_root = ask(MPI_Comm_rank, group) == root;
  void *data = stage(from, is_root ? to : nullptr, bytes_of(count, type), stream).data.data();
  return MPI_Reduce(is_root ? MPI_IN_PLACE : data, data, (int)count, datatype(type), reduction(operation), root,
                    *group);
}

int ncclBroadcast(const void *from, void *to, size_t count, int type, int root, MPI_Comm *group, cudaStream_t stream) {
  char *data = stage(ask(MPI_Comm_rank, group) == root ? from : nullptr, to, bytes_of(count, type), stream).data.data();
  return MPI_Bcast(data, (int)count, datatype(type), root, *group);
}
}
#pragma GCC visibility pop

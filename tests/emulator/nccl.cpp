/* A stand-in for NCCL over MPI, for contexts on MPI_COMM_WORLD. A batch is carried out when it ends, or when
 * the graph that recorded it is launched.
 *
 * With SHALE_EMULATED_NCCL_FAULT set, a sum stalls the GPU until its group is aborted. Only the rank whose value is
 * not "silent" is told: "call" fails the call itself, and "later" gives an asynchronous error. */
#include <cuda_runtime.h>

#define OMPI_SKIP_MPICXX
#define MPICH_SKIP_MPICXX
#include <mpi.h>
#include <stdlib.h>
#include <vector>

namespace {

/* A call goes through the host: `start` is given copies of its input and room for its output. */
struct call {
  const void *from;
  size_t from_bytes;
  void *to;
  size_t to_bytes;
  std::function<void(char *input, char *output, MPI_Request *request)> start;
};

constexpr int REMOTE_ERROR = 6;

bool in_batch;
int asynchronous_error;
std::vector<call> batch;
cudaStream_t batch_stream;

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

int add(cudaStream_t stream, call made) {
  if (!in_batch) emulator::misuse("NCCL was called outside a batch");
  batch_stream = stream;
  batch.push_back(std::move(made));
  return 0;
}

void carry_out(const std::vector<call> &calls) {
  std::vector<std::vector<char>> inputs, outputs;
  std::vector<MPI_Request> requests(calls.size());
  for (size_t i = 0; i < calls.size(); i++) {
    inputs.emplace_back((const char *)calls[i].from, (const char *)calls[i].from + calls[i].from_bytes);
    outputs.emplace_back(calls[i].to_bytes);
    calls[i].start(inputs[i].data(), outputs[i].data(), &requests[i]);
  }
  for (size_t i = 0; i < calls.size(); i++) {
    MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
    std::copy(outputs[i].begin(), outputs[i].end(), (char *)calls[i].to);
  }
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
  if (!batch.empty()) emulator::queue_eagerly(batch_stream, [calls = batch] { carry_out(calls); });
  batch.clear();
  in_batch = false;
  return 0;
}

int ncclSend(const void *from, size_t count, int type, int peer, MPI_Comm *group, cudaStream_t stream) {
  return add(stream, {from, bytes_of(count, type), nullptr, 0, [=](char *input, char *, MPI_Request *request) {
                        MPI_Isend(input, (int)count, datatype(type), peer, 0, *group, request);
                      }});
}

int ncclRecv(void *to, size_t count, int type, int peer, MPI_Comm *group, cudaStream_t stream) {
  return add(stream, {nullptr, 0, to, bytes_of(count, type), [=](char *, char *output, MPI_Request *request) {
                        MPI_Irecv(output, (int)count, datatype(type), peer, 0, *group, request);
                      }});
}

int ncclAllReduce(const void *from, void *to, size_t count, int type, int operation, MPI_Comm *group,
                  cudaStream_t stream) {
  if (const char *fault = getenv("SHALE_EMULATED_NCCL_FAULT")) {
    emulator::set_stalled(true);
    if (strcmp(fault, "later") == 0) asynchronous_error = REMOTE_ERROR;
    return strcmp(fault, "call") == 0 ? REMOTE_ERROR : 0;
  }
  const size_t bytes = bytes_of(count, type);
  return add(stream, {from, bytes, to, bytes, [=](char *input, char *output, MPI_Request *request) {
                        MPI_Iallreduce(input, output, (int)count, datatype(type), reduction(operation), *group,
                                       request);
                      }});
}

int ncclReduceScatter(const void *from, void *to, size_t count, int type, int operation, MPI_Comm *group,
                      cudaStream_t stream) {
  const size_t bytes = bytes_of(count, type);
  return add(stream,
             {from, bytes * ask(MPI_Comm_size, group), to, bytes, [=](char *input, char *output, MPI_Request *request) {
                MPI_Ireduce_scatter_block(input, output, (int)count, datatype(type), reduction(operation), *group,
                                          request);
              }});
}

int ncclAllGather(const void *from, void *to, size_t count, int type, MPI_Comm *group, cudaStream_t stream) {
  const size_t bytes = bytes_of(count, type);
  return add(stream,
             {from, bytes, to, bytes * ask(MPI_Comm_size, group), [=](char *input, char *output, MPI_Request *request) {
                MPI_Iallgather(input, (int)count, datatype(type), output, (int)count, datatype(type), *group, request);
              }});
}

int ncclReduce(const void *from, void *to, size_t count, int type, int operation, int root, MPI_Comm *group,
               cudaStream_t stream) {
  const size_t bytes = bytes_of(count, type), kept = ask(MPI_Comm_rank, group) == root ? bytes : 0;
  return add(stream, {from, bytes, to, kept, [=](char *input, char *output, MPI_Request *request) {
                        MPI_Ireduce(input, output, (int)count, datatype(type), reduction(operation), root, *group,
                                    request);
                      }});
}

int ncclBroadcast(const void *from, void *to, size_t count, int type, int root, MPI_Comm *group, cudaStream_t stream) {
  const size_t bytes = bytes_of(count, type), given = ask(MPI_Comm_rank, group) == root ? bytes : 0;
  return add(stream, {from, given, to, bytes, [=](char *input, char *output, MPI_Request *request) {
                        std::copy(input, input + given, output);
                        MPI_Ibcast(output, (int)count, datatype(type), root, *group, request);
                      }});
}
}
#pragma GCC visibility pop

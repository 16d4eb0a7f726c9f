/* How much memory a job needs on a rank, and whether the machine has it. */
#include "base/capacity.h"
#include "job/job.h"

/* What files' slabs, redistributions' panels, MPI and the threads take, beyond the process as it starts. */
static const double WORKING_BYTES = 16 << 20;

static shale_status measure(shale_job *job, job_memory *memory) {
  *memory = (job_memory){0};
  TRY(job->data.kind->measure(&job->data, &memory->training, &memory->data));
  const footprint *training = &memory->training;
  memory->best = job->settings.keep_best ? training->weights : 0;
  memory->process = shale_context_counter(job->context, "peak_memory") + WORKING_BYTES;
  double model = training->weights + training->gradients + training->moments + training->activations + memory->best;
  memory->device = job->data.device->host ? 0 : model;
  memory->host = model - memory->device + memory->data + memory->process;
  return SHALE_OK;
}

shale_status job_measure(shale_job *job, job_memory *memory) {
  data *data = &job->data;
  TRY(measure(job, memory));
  if (!data->can_stream || data->streams) return SHALE_OK;
  int32_t streams = memory->host > memory_of_rank(job->context->comm.node_ranks) && memory->data > 0.1 * memory->host;
  comm_allreduce(&job->context->comm, OVER_ALL, &streams, 1, SHALE_I32, REDUCE_MAX);
  data->streams = streams;
  return streams ? measure(job, memory) : SHALE_OK;
}

static shale_status check_fit(const shale_job *job, const job_memory *memory) {
  static const char *const advice = "; use more nodes, or micro_batch, or the layout element for a large model or "
                                    "domain for a large grid (shale info shows the parts)";
  int sharing = job->context->comm.node_ranks;
  double needed = memory->host - memory->process, node = memory_of_node(true); /* the process's peak may be long past */
  if (needed * sharing > node)
    return FAIL(SHALE_ERROR_MEMORY, "%s: the job needs %s of memory a rank, %s on this node, which has %s%s", job->path,
                text_from_bytes(needed).text, text_from_bytes(needed * sharing).text, text_from_bytes(node).text,
                advice);
  if (needed > memory_of_process())
    return FAIL(SHALE_ERROR_MEMORY, "%s: the job needs %s of memory a rank, but a process is limited to %s%s",
                job->path, text_from_bytes(needed).text, text_from_bytes(memory_of_process()).text, advice);
  return SHALE_OK;
}

shale_status job_check_memory(shale_job *job) {
  job_memory memory;
  TRY(job_measure(job, &memory));
  return comm_agree(&job->context->comm, check_fit(job, &memory));
}

/* How much memory a job needs on a rank, and whether the machine has it. */
#include "job/job.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/sysinfo.h>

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

/* The number in a control file, or infinity if it holds none. */
static double read_limit(const char *path) {
  char text[32] = "";
  FILE *file = fopen(path, "re");
  if (!file) return INFINITY;
  double limit = fgets(text, sizeof text, file) ? text_to_real(text, NULL) : 0;
  (void)fclose(file);
  return limit > 0 ? limit : INFINITY;
}

/* Batch systems and containers set limits on the process's control group or on one above it. */
static double control_group_limit(void) {
  char line[1024], path[1100];
  double limit = INFINITY;
  FILE *groups = fopen("/proc/self/cgroup", "re");
  while (groups && fgets(line, sizeof line, groups)) {
    const char *old = strstr(line, ":memory:");
    char *group = strchr(line, '/');
    if (!group || (!old && strncmp(line, "0::", 3) != 0)) continue;
    for (char *end = group + strcspn(group, "\n"); end; end = strrchr(group, '/')) {
      *end = '\0';
      snprintf(path, sizeof path, old ? "/sys/fs/cgroup/memory%s/memory.limit_in_bytes" : "/sys/fs/cgroup%s/memory.max",
               group);
      limit = fmin(limit, read_limit(path));
    }
  }
  if (groups) (void)fclose(groups);
  return limit;
}

/* Memory that other jobs hold now is counted as free: only a job that can never fit is refused. */
static double node_limit(bool with_swap) {
  struct sysinfo system;
  if (sysinfo(&system) != 0) return INFINITY;
  return fmin((double)system.totalram * system.mem_unit, control_group_limit()) +
         (with_swap ? (double)system.totalswap * system.mem_unit : 0);
}

static double address_limit(void) {
  struct rlimit own;
  return getrlimit(RLIMIT_AS, &own) == 0 && own.rlim_cur != RLIM_INFINITY ? (double)own.rlim_cur : INFINITY;
}

/* Libraries and threads take much of a process's addresses, though little of its memory. */
static bool fits_well(const shale_job *job, const job_memory *memory) {
  return memory->host * job->context->comm.node_ranks <= 0.9 * node_limit(false) &&
         memory->host <= 0.5 * address_limit();
}

shale_status job_measure(shale_job *job, job_memory *memory) {
  data *data = &job->data;
  TRY(measure(job, memory));
  if (!data->can_stream || data->streams) return SHALE_OK;
  int32_t streams = !fits_well(job, memory) && memory->data > 0.1 * memory->host;
  comm_allreduce(&job->context->comm, OVER_ALL, &streams, 1, SHALE_I32, REDUCE_MAX);
  data->streams = streams;
  return streams ? measure(job, memory) : SHALE_OK;
}

static shale_status check_fit(const shale_job *job, const job_memory *memory) {
  static const char *const advice = "; use more nodes, or micro_batch, or the layout element for a large model or "
                                    "domain for a large grid (shale info shows the parts)";
  int sharing = job->context->comm.node_ranks;
  double needed = memory->host - memory->process, node = node_limit(true); /* the process's peak may be long past */
  if (needed * sharing > node)
    return FAIL(SHALE_ERROR_MEMORY, "%s: the job needs %s of memory a rank, %s on this node, which has %s%s", job->path,
                text_from_bytes(needed).text, text_from_bytes(needed * sharing).text, text_from_bytes(node).text,
                advice);
  if (needed > address_limit())
    return FAIL(SHALE_ERROR_MEMORY, "%s: the job needs %s of memory a rank, but a process is limited to %s%s",
                job->path, text_from_bytes(needed).text, text_from_bytes(address_limit()).text, advice);
  return SHALE_OK;
}

shale_status job_check_memory(shale_job *job) {
  job_memory memory;
  TRY(job_measure(job, &memory));
  return comm_agree(&job->context->comm, check_fit(job, &memory));
}

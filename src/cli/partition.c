/* shale partition: splits a graph job's nodes among ranks, once for many runs. */
#include "cli/job.h"

#include <limits.h>

static shale_status run(invocation *call) {
  int64_t parts = 1;
  shale_job *job = NULL;
  option_text options = {0};
  cli_pass_flag(&options, call, "method");
  shale_status status = cli_integer(call, "parts", 1, INT_MAX - 1, &parts);
  if (status == SHALE_OK) status = cli_load_job(call, call->operands[0], &job);
  if (status == SHALE_OK) status = shale_job_partition(job, (int)parts, cli_flag(call, "out"), options.text);
  shale_job_destroy(job);
  return status;
}

static const flag flags[] = {
    {"parts", "P", "the number of ranks that will train", .required = true},
    {"out", "FILE", "gets the owner of each node, for the job's `partition` key", .required = true},
    {"method", "M", "metis or balanced (default: the job's, else METIS if the build has it)"},
    CLI_SET_FLAG,
    {0},
};

const command partition_command = {
    .name = "partition",
    .operands = "JOB.yaml",
    .summary = "Split a graph job's nodes among ranks",
    .example = "shale partition job.yaml --parts 8 --out owners.txt",
    .least_operands = 1,
    .most_operands = 1,
    .flags = flags,
    .run = run,
};

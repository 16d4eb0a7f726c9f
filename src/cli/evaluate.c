/* shale evaluate: a model's scores on a job's data. */
#include "cli/job.h"

#include <shale/io.h>

static const flag flags[] = {
    {"part", "PART", "train, valid or test (default: the last of these that the job has)"},
    CLI_SET_FLAG,
    {0},
};

static shale_status run(invocation *call) {
  option_text options = {0};
  shale_job *job = NULL;
  char *text = NULL;
  cli_pass_flag(&options, call, "part");
  shale_status status = cli_load_job(call, call->operands[1], &job);
  if (status == SHALE_OK) status = shale_job_evaluate(job, call->operands[0], options.text, &text);
  if (status == SHALE_OK) cli_print(call, "%s", text);
  shale_text_destroy(text);
  shale_job_destroy(job);
  return status;
}

const command evaluate_command = {
    .name = "evaluate",
    .operands = "MODEL JOB.yaml",
    .summary = "Print a model's scores on a job's data",
    .details = "MODEL is the model.safetensors that train wrote, an .onnx file, or a state_dict for the job's layers.",
    .example = "shale evaluate run/model.safetensors job.yaml --part test",
    .least_operands = 2,
    .most_operands = 2,
    .flags = flags,
    .run = run,
};

/* shale info: the set-up, a file's content, or a job's plan. */
#include "cli/job.h"

#include <shale/io.h>
#include <string.h>
#include <strings.h>

static void print_setup(const invocation *call) {
  static const char *const facts[][2] = {{"MPI", "mpi"},   {"BLAS", "blas"},     {"vectors", "isa"},
                                         {"GPUs", "gpus"}, {"device", "device"}, {"binding", "binding"}};
  int rows = 0, columns = 0;
  shale_context_grid(call->context, &rows, &columns, NULL, NULL);
  cli_print(call, "%-9s%s\n", "version", shale_version());
  for (size_t i = 0; call->speaks && i < sizeof facts / sizeof facts[0]; i++)
    cli_print(call, "%-9s%s\n", facts[i][0], shale_context_property(call->context, facts[i][1]));
  if (strcmp(shale_context_property(call->context, "device"), "cuda") == 0)
    cli_print(call, "%-9s%s on rank 0, with transport %s\n", "GPU", shale_context_property(call->context, "gpu"),
              shale_context_property(call->context, "transport"));
  cli_print(call, "%-9s%d, as a %dx%d grid\n", "ranks", shale_context_ranks(call->context), rows, columns);
  cli_print(call, "%-9s%d a rank\n", "threads", shale_context_threads(call->context));
}

/* An ONNX file is described as the job that has it for its model. */
static bool names_job(const char *path) {
  const char *suffix = strrchr(path, '.');
  return suffix && (strcasecmp(suffix, ".yaml") == 0 || strcasecmp(suffix, ".yml") == 0 ||
                    strcasecmp(suffix, ".json") == 0 || strcasecmp(suffix, ".onnx") == 0);
}

static shale_status describe_job(invocation *call, char **text) {
  option_text options = {0};
  cli_pass_flag(&options, call, "ranks");
  cli_pass_flag(&options, call, "grid");
  shale_job *job = NULL;
  shale_status status = cli_load_job(call, call->operands[0], &job);
  if (status == SHALE_OK) status = shale_job_describe(job, options.text, text);
  shale_job_destroy(job);
  return status;
}

static shale_status run(invocation *call) {
  bool job = call->operand_count > 0 && names_job(call->operands[0]);
  if (!job && (cli_flag(call, "set") || cli_flag(call, "ranks")))
    return cli_refuse(call, "--set and --ranks apply only to a job file");
  if (cli_flag(call, "read") && (job || call->operand_count == 0))
    cli_warn(call, "--read has no effect, since it applies only to a data file");
  if (call->operand_count == 0) {
    print_setup(call);
    return SHALE_OK;
  }
  char *text = NULL;
  shale_status status = job ? describe_job(call, &text)
                            : shale_file_describe(call->context, call->operands[0], cli_flag(call, "read"), &text);
  if (status == SHALE_OK) cli_print(call, "%s", text);
  shale_text_destroy(text);
  return status;
}

static const flag flags[] = {
    {"ranks", "P", "describe the job on this many ranks, without starting them; --grid does so too"},
    CLI_SET_FLAG,
    CLI_READ_FLAG,
    {0},
};

const command info_command = {
    .name = "info",
    .operands = "[FILE | JOB.yaml]",
    .summary = "Describe this build and launch, a data or model file, or a job",
    .example = "shale info examples/generated.yaml --ranks 4 --set layout=element",
    .most_operands = 1,
    .flags = flags,
    .asks_grid = true,
    .run = run,
};

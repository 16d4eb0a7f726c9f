/* shale info: the set-up, a file's content, or a job's plan. */
#include "cli/cli.h"

#include <shale/io.h>

static void print_setup(const invocation *call) {
  static const char *const facts[][2] = {{"MPI", "mpi"},   {"BLAS", "blas"},     {"vectors", "isa"},
                                         {"GPUs", "gpus"}, {"device", "device"}, {"binding", "binding"}};
  int rows = 0, columns = 0;
  shale_context_grid(call->context, &rows, &columns, NULL, NULL);
  cli_print(call, "%-9s%s\n", "version", shale_version());
  for (size_t i = 0; call->speaks && i < sizeof facts / sizeof facts[0]; i++)
    cli_print(call, "%-9s%s\n", facts[i][0], shale_context_property(call->context, facts[i][1]));
  cli_print(call, "%-9s%d, as a %dx%d grid\n", "ranks", shale_context_ranks(call->context), rows, columns);
  cli_print(call, "%-9s%d a rank\n", "threads", shale_context_threads(call->context));
}

static shale_status run(invocation *call) {
  if (call->operand_count == 0) {
    print_setup(call);
    return SHALE_OK;
  }
  char *text = NULL;
  shale_status status = shale_file_describe(call->context, call->operands[0], NULL, &text);
  if (status == SHALE_OK) cli_print(call, "%s", text);
  shale_text_destroy(text);
  return status;
}

const command info_command = {
    .name = "info",
    .operands = "[FILE | JOB.yaml]",
    .summary = "Describe this build and launch, a data or model file, or a job",
    .example = "shale info examples/fashion-mnist.yaml",
    .most_operands = 1,
    .run = run,
};

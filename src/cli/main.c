/* The program: starts MPI, runs one command, and turns its status into one line and an exit code. */
#include "cli/address_space.h"
#include "cli/cli.h"
#include "cli/launcher.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const command *const commands[] = {
    &train_command,     &evaluate_command, &predict_command, &apply_command, &matmul_command,
    &partition_command, &bench_command,    &info_command,    NULL,
};

enum { EXIT_BAD_INPUT = 2, EXIT_STOPPED = 75 };

static void print_commands(const invocation *call) {
  cli_print(call, "usage: [mpirun -np RANKS] shale COMMAND [arguments]\n\ncommands:\n");
  for (const command *const *known = commands; *known; known++)
    cli_print(call, "  %-11s%s\n", (*known)->name, (*known)->summary);
  cli_print(call, "\n'shale COMMAND --help' lists a command's flags.\n\nexample:\n"
                  "  mpirun -np 2 shale train examples/generated.yaml --out run\n");
}

static shale_status find_command(invocation *call, const char *name) {
  for (const command *const *known = commands; name && *known; known++)
    if (strcmp((*known)->name, name) == 0) call->command = *known;
  if (call->command) return SHALE_OK;
  if (name)
    cli_set_message(call, "unknown command '%s'; expected", name);
  else
    cli_set_message(call, "a command is missing; expected");
  for (const command *const *known = commands; *known; known++)
    cli_set_message(call, "%s %s,", call->message, (*known)->name);
  return cli_refuse(call, "%s or --help", call->message);
}

static void print_warning(void *call, const char *text) { cli_warn(call, "%s", text); }

static shale_status run_command(invocation *call) {
  option_text options = {0};
  const bool is_own = !call->command->asks_grid || call->operand_count == 0;
  cli_option(&options, "grid", is_own && cli_flag(call, "grid") ? cli_flag(call, "grid") : "auto");
  cli_pass_flag(&options, call, "threads");
  cli_pass_flag(&options, call, "device");
  shale_status status = shale_context_create(MPI_COMM_WORLD, options.text, &call->context);
  if (status != SHALE_OK) return status;
  status = launcher_check(call->context);
  if (status != SHALE_OK) return status;
  shale_context_set_warning_handler(call->context, print_warning, call);
  const char *advice = shale_context_property(call->context, "advice");
  if (advice && *advice) cli_warn(call, "%s", advice);
  cli_warn_of_repeats(call);
  return call->command->run(call);
}

static shale_status dispatch(invocation *call, int count, char **arguments) {
  const char *first = count > 0 ? arguments[0] : NULL;
  if (first && strcmp(first, "--version") == 0) {
    cli_print(call, "shale %s\n", shale_version());
    return SHALE_OK;
  }
  bool help = first && (strcmp(first, "--help") == 0 || strcmp(first, "-h") == 0 || strcmp(first, "help") == 0);
  if (help && count == 1) {
    print_commands(call);
    return SHALE_OK;
  }
  shale_status status = find_command(call, help ? arguments[1] : first);
  if (status == SHALE_OK && !help) status = cli_parse(call, count - 1, arguments + 1);
  if (status != SHALE_OK) return status;
  if (!help && !call->help) return run_command(call);
  if (call->speaks) cli_print_help(call->command);
  return SHALE_OK;
}

static void print_failure(invocation *call) {
  if (!call->message[0]) cli_set_message(call, "%s", shale_error_message());
  for (char *at = call->message; *at; at++)
    if ((unsigned char)*at < ' ') *at = ' ';
  fprintf(stderr, "shale: %s\n", call->message);
}

static int exit_code(shale_status status) {
  if (status == SHALE_ERROR_INPUT) return EXIT_BAD_INPUT;
  if (status == SHALE_STOPPED) return EXIT_STOPPED;
  return status == SHALE_OK ? EXIT_SUCCESS : EXIT_FAILURE;
}

int main(int count, char **arguments) {
  address_space_check();
  signal(SIGXFSZ, SIG_IGN); /* a file over the size limit is a failed write like any other */
  launcher_hasten_lone_start();
  int provided = 0, rank = 0;
  MPI_Init_thread(&count, &arguments, MPI_THREAD_FUNNELED, &provided);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);

  invocation call = {.speaks = rank == 0};
  shale_status status = dispatch(&call, count - 1, arguments + 1);
  if ((fflush(stdout) != 0 || ferror(stdout)) && status == SHALE_OK)
    status = cli_fail(&call, SHALE_ERROR_SYSTEM, "cannot write to standard output");
  if (status != SHALE_OK && status != SHALE_STOPPED && call.speaks) print_failure(&call);
  shale_context_destroy(call.context);
  cli_release(&call);
  MPI_Finalize();

  return address_space_note_exit(exit_code(status));
}

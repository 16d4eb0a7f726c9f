/* What a command is, and what it is written with. The program uses only the library's public API. */
#ifndef CLI_CLI_H
#define CLI_CLI_H

#include <shale/context.h>
#include <stdbool.h>
#include <stddef.h>

#define CLI_PRINTF_LIKE __attribute__((format(printf, 2, 3)))

typedef struct {
  const char *name;  /* without the dashes */
  const char *value; /* its placeholder, such as "FILE"; NULL for a switch */
  const char *help;
  bool required, repeats;
  const char *substitute; /* a flag that will do in place of a required one, or NULL */
} flag;

typedef struct invocation invocation;

typedef struct {
  const char *name, *operands, *summary;
  const char *details; /* further lines for --help, or NULL */
  const char *example;
  int least_operands, most_operands;
  const flag *flags; /* ends with one of no name */
  bool asks_grid;    /* with an operand, --grid is a question about another launch, and not the context's */

  /* Runs on every rank, and returns the same status on all. The message of a failure is that of cli_fail, if it was
   * called, and otherwise the library's. */
  shale_status (*run)(invocation *call);
} command;

typedef struct {
  const flag *flag;
  const char *value;
} given_flag;

struct invocation {
  const command *command;
  shale_context *context;
  const char **operands;
  given_flag *flags;
  int operand_count, flag_count;
  bool help, speaks; /* only rank 0 speaks */
  char message[1024];
};

/* Sorts a command's arguments into operands and flags; release with cli_release. */
shale_status cli_parse(invocation *call, int count, char **arguments);
void cli_release(invocation *call);

/* Of a flag that is given twice, the last use wins. */
void cli_warn_of_repeats(const invocation *call);
void cli_print_help(const command *command);

/* A flag's value, "" for a switch, or NULL if it was not given; and the same for each use of a flag that repeats. */
const char *cli_flag(const invocation *call, const char *name);
const char *cli_flag_at(const invocation *call, const char *name, int index);

/* Leaves `value` alone if the flag was not given. */
shale_status cli_integer(invocation *call, const char *name, int64_t least, int64_t most, int64_t *value);

/* Sets the message of a failure that the program itself found, and returns its status. */
void cli_set_message(invocation *call, const char *format, ...) CLI_PRINTF_LIKE;
#define cli_fail(call, status, ...) (cli_set_message(call, __VA_ARGS__), (status))
#define cli_refuse(call, ...) cli_fail(call, SHALE_ERROR_INPUT, __VA_ARGS__)

/* Rank 0 prints: a result; a remark, which --quiet drops; a warning, as one line on standard error. */
void cli_print(const invocation *call, const char *format, ...) CLI_PRINTF_LIKE;
void cli_remark(const invocation *call, const char *format, ...) CLI_PRINTF_LIKE;
void cli_warn(const invocation *call, const char *format, ...) CLI_PRINTF_LIKE;

/* Seconds on a clock that never goes back. */
double cli_now(void);

/* An options string for the library. It starts as {0}. */
typedef struct {
  char text[16384];
  size_t length;
} option_text;

/* Adds a key with its value quoted, unless the value is NULL. */
void cli_option(option_text *options, const char *key, const char *value);

/* The same for a flag's value, under its name with underscores for dashes; a switch gives true. */
void cli_pass_flag(option_text *options, const invocation *call, const char *name);

/* Adds a mapping under `key` from each use of a flag that takes NAME=VALUE. */
shale_status cli_pass_pairs(option_text *options, invocation *call, const char *name, const char *key);

#define CLI_READ_FLAG                                                                                                  \
  { "read", "OPTIONS", "how to read a text table, such as 'header: false, skip: 2'" }

/* Adds that flag's options. */
shale_status cli_pass_read(option_text *options, invocation *call);

extern const command train_command, evaluate_command, predict_command, apply_command, matmul_command, partition_command,
    bench_command, info_command;

#endif

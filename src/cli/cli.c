/* Parses a command's arguments, and prints for rank 0. */
#include "cli/cli.h"

#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static const flag common_flags[] = {
    {"grid", "RxC", "the process grid (default: the squarest, or what layout: auto chooses)"},
    {"threads", "N", "threads a rank (default: its share of the cores)"},
    {"device", "cpu|cuda", "where to compute (default: cpu); cuda:N names the GPU"},
    {"quiet", NULL, "print only results, warnings and errors"},
    {0},
};

void cli_set_message(invocation *call, const char *format, ...) {
  char message[sizeof call->message]; /* the arguments may include the present message */
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
  memcpy(call->message, message, sizeof message);
}

/* An expression may begin with minus signs, as in "-a" or "--a + b": a flag is two of them and a word. */
static bool is_flag(const char *argument) {
  if (strncmp(argument, "--", 2) != 0) return false;
  size_t length = strspn(argument + 2, "abcdefghijklmnopqrstuvwxyz-_");
  return length > 1 && argument[3] != '-' && (argument[2 + length] == '\0' || argument[2 + length] == '=');
}

static const flag *find_flag(const flag *flags, const char *name, size_t length) {
  for (; flags && flags->name; flags++)
    if (strlen(flags->name) == length && strncmp(flags->name, name, length) == 0) return flags;
  return NULL;
}

static shale_status refuse_unknown_flag(invocation *call, const char *argument) {
  cli_set_message(call, "%s has no flag '%s'; expected one of", call->command->name, argument);
  const flag *lists[] = {call->command->flags, common_flags};
  for (int i = 0; i < 2; i++)
    for (const flag *known = lists[i]; known && known->name; known++)
      cli_set_message(call, "%s --%s", call->message, known->name);
  return SHALE_ERROR_INPUT;
}

/* Takes "--name", "--name=value" or "--name value"; `*used_next` tells which. */
static shale_status take_flag(invocation *call, const char *argument, const char *next, bool *used_next) {
  const char *name = argument + 2;
  size_t length = strcspn(name, "=");
  const char *value = name[length] ? name + length + 1 : NULL;
  const flag *known = find_flag(call->command->flags, name, length);
  if (!known) known = find_flag(common_flags, name, length);
  if (!known) return refuse_unknown_flag(call, argument);
  if (!known->value && value) return cli_refuse(call, "--%s takes no value, but has '%s'", known->name, value);
  *used_next = known->value && !value && next && !is_flag(next);
  if (*used_next) value = next;
  if (known->value && (!value || !*value))
    return cli_refuse(call, "--%s has no value; expected --%s %s", known->name, known->name, known->value);
  call->flags[call->flag_count++] = (given_flag){known, value ? value : ""};
  return SHALE_OK;
}

static shale_status check_complete(invocation *call) {
  const command *command = call->command;
  if (call->operand_count < command->least_operands)
    return cli_refuse(call, "too few arguments; expected shale %s %s", command->name, command->operands);
  if (call->operand_count > command->most_operands)
    return cli_refuse(call, "'%s' is one argument too many; expected shale %s %s",
                      call->operands[command->most_operands], command->name, command->operands);
  for (const flag *known = command->flags; known && known->name; known++)
    if (known->required && !cli_flag(call, known->name) && !(known->substitute && cli_flag(call, known->substitute)))
      return cli_refuse(call, "%s needs --%s %s", command->name, known->name, known->value);
  return SHALE_OK;
}

shale_status cli_parse(invocation *call, int count, char **arguments) {
  call->operands = (const char **)calloc((size_t)count + 1, sizeof *call->operands);
  call->flags = calloc((size_t)count + 1, sizeof *call->flags);
  if (!call->operands || !call->flags) return cli_fail(call, SHALE_ERROR_MEMORY, "out of memory");
  bool flags_ended = false;
  for (int i = 0; i < count; i++) {
    const char *argument = arguments[i];
    bool used_next = false;
    if (!flags_ended && (strcmp(argument, "--help") == 0 || (strcmp(argument, "-h") == 0 && i == count - 1))) {
      call->help = true;
      return SHALE_OK;
    }
    if (!flags_ended && strcmp(argument, "--") == 0)
      flags_ended = true;
    else if (flags_ended || !is_flag(argument))
      call->operands[call->operand_count++] = argument;
    else if (take_flag(call, argument, i + 1 < count ? arguments[i + 1] : NULL, &used_next) != SHALE_OK)
      return SHALE_ERROR_INPUT;
    i += used_next;
  }
  return check_complete(call);
}

void cli_warn_of_repeats(const invocation *call) {
  for (int i = 0; i < call->flag_count; i++) {
    const given_flag *given = &call->flags[i];
    if (!given->flag->repeats && strcmp(given->value, cli_flag(call, given->flag->name)) != 0)
      cli_warn(call, "--%s %s has no effect, since the flag is given again", given->flag->name, given->value);
  }
}

void cli_release(invocation *call) {
  free((void *)call->operands);
  free(call->flags);
}

static void print_flags(const char *title, const flag *flags) {
  if (flags && flags->name) printf("\n%s:\n", title);
  for (; flags && flags->name; flags++) {
    int width = printf("  --%s %s", flags->name, flags->value ? flags->value : "");
    printf("%*s %s%s\n", width < 26 ? 26 - width : 0, "", flags->help, flags->repeats ? "; may be repeated" : "");
  }
}

void cli_print_help(const command *command) {
  printf("usage: shale %s %s", command->name, command->operands);
  for (const flag *known = command->flags; known && known->name; known++)
    if (known->required) printf(" --%s %s", known->name, known->value);
  printf(" [flags]\n\n%s.\n", command->summary);
  if (command->details) printf("%s\n", command->details);
  print_flags("flags", command->flags);
  print_flags("flags of every command", common_flags);
  printf("\nexample:\n  %s\n", command->example);
}

const char *cli_flag_at(const invocation *call, const char *name, int index) {
  for (int i = 0; i < call->flag_count; i++)
    if (strcmp(call->flags[i].flag->name, name) == 0 && index-- == 0) return call->flags[i].value;
  return NULL;
}

const char *cli_flag(const invocation *call, const char *name) {
  for (int i = call->flag_count - 1; i >= 0; i--) /* the last use wins */
    if (strcmp(call->flags[i].flag->name, name) == 0) return call->flags[i].value;
  return NULL;
}

shale_status cli_integer(invocation *call, const char *name, int64_t least, int64_t most, int64_t *value) {
  const char *text = cli_flag(call, name);
  if (!text) return SHALE_OK;
  char *end = NULL;
  errno = 0;
  int64_t parsed = strtoll(text, &end, 10);
  if (errno || *end || end == text || parsed < least || parsed > most)
    return cli_refuse(call, "--%s is '%s'; expected a whole number from %" PRId64 " to %" PRId64, name, text, least,
                      most);
  *value = parsed;
  return SHALE_OK;
}

void cli_print(const invocation *call, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  if (call->speaks) vprintf(format, arguments);
  va_end(arguments);
}

void cli_remark(const invocation *call, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  if (call->speaks && !cli_flag(call, "quiet")) vprintf(format, arguments);
  va_end(arguments);
  fflush(stdout);
}

void cli_warn(const invocation *call, const char *format, ...) {
  char text[sizeof call->message];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  if (call->speaks) fprintf(stderr, "shale: warning: %s\n", text);
}

double cli_now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

/* Text that does not fit loses its closing quote, which the library then refuses. */
static void append(option_text *options, const char *text, size_t length) {
  if (options->length + length >= sizeof options->text) length = sizeof options->text - 1 - options->length;
  memcpy(options->text + options->length, text, length);
  options->length += length;
  options->text[options->length] = '\0';
}

static void append_key(option_text *options, const char *key) {
  if (options->length) append(options, ", ", 2);
  for (; *key; key++) append(options, *key == '-' ? "_" : key, 1);
  append(options, ": ", 2);
}

static void append_quoted(option_text *options, const char *text, size_t length) {
  append(options, "'", 1);
  for (const char *at = text; at < text + length; at++) append(options, *at == '\'' ? "''" : at, *at == '\'' ? 2 : 1);
  append(options, "'", 1);
}

void cli_option(option_text *options, const char *key, const char *value) {
  if (!value) return;
  append_key(options, key);
  append_quoted(options, value, strlen(value));
}

shale_status cli_pass_pairs(option_text *options, invocation *call, const char *name, const char *key) {
  if (!cli_flag(call, name)) return SHALE_OK;
  append_key(options, key);
  for (int i = 0; cli_flag_at(call, name, i); i++) {
    const char *pair = cli_flag_at(call, name, i), *sign = strchr(pair, '=');
    if (!sign || sign == pair || !sign[1]) return cli_refuse(call, "--%s has '%s'; expected NAME=FILE", name, pair);
    append(options, i == 0 ? "{" : ",", 1);
    append_quoted(options, pair, (size_t)(sign - pair));
    append(options, ": ", 2);
    append_quoted(options, sign + 1, strlen(sign + 1));
  }
  append(options, "}", 1);
  return SHALE_OK;
}

void cli_pass_flag(option_text *options, const invocation *call, const char *name) {
  const char *value = cli_flag(call, name);
  cli_option(options, name, value && !*value ? "true" : value);
}

shale_status cli_pass_read(option_text *options, invocation *call) {
  const char *more = cli_flag(call, "read");
  size_t room = sizeof options->text - options->length;
  if (!more ||
      (size_t)snprintf(options->text + options->length, room, "%s%s", options->length ? ", " : "", more) < room)
    return SHALE_OK;
  return cli_refuse(call, "--read is %zu characters long; expected a few options", strlen(more));
}

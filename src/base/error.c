/* Failures: a status to return, and a message kept for the calling thread. */
#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local char latest[ERROR_CAPACITY];

const char *shale_error_message(void) { return latest; }

shale_status shale_error_set(shale_status status, const char *message) { return FAIL(status, "%s", or_empty(message)); }

const char *shale_version(void) { return SHALE_VERSION; }

void error_blank_controls(char *line) {
  for (; *line; line++)
    if ((unsigned char)*line < ' ' || *line == 0x7f) *line = ' ';
}

void error_set(const char *format, ...) {
  char line[ERROR_CAPACITY];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(line, sizeof line, format, arguments);
  va_end(arguments);
  error_blank_controls(line);
  memcpy(latest, line, strlen(line) + 1);
}

void fault_keep(fault *fault, shale_status status) {
  if (fault->status != SHALE_OK || status == SHALE_OK) return;
  fault->status = status;
  memcpy(fault->message, latest, sizeof latest);
}

shale_status fault_report(const fault *fault) {
  if (fault->status != SHALE_OK) memcpy(latest, fault->message, sizeof latest);
  return fault->status;
}

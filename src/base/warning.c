/* Hands warnings to the caller, each once. */
#include "base/warning.h"

#include "base/names.h"

#include <stdarg.h>
#include <stdio.h>

void warnings_add(warnings *warnings, const char *format, ...) {
  if (!warnings->handler) return;
  char line[ERROR_CAPACITY];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(line, sizeof line, format, arguments);
  va_end(arguments);
  error_blank_controls(line);

  const uint64_t hash = name_hash(line);
  for (int i = 0; i < MIN(warnings->count, WARNINGS_REMEMBERED); i++)
    if (warnings->told[i] == hash) return;
  warnings->told[warnings->count++ % WARNINGS_REMEMBERED] = hash;
  warnings->handler(warnings->user, line);
}

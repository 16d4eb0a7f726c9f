/* Warnings: what a call passed over or doubted, though it went on. The library prints none; the caller hears them. */
#ifndef BASE_WARNING_H
#define BASE_WARNING_H

#include "base/error.h"

enum { WARNINGS_REMEMBERED = 64 };

/* Starts as {0}, or with a handler. */
typedef struct {
  void (*handler)(void *user, const char *text);
  void *user;
  uint64_t told[WARNINGS_REMEMBERED]; /* the hashes of the latest texts */
  int64_t count;
} warnings;

/* Gives the handler one line, unless it has heard the same one lately. The program prints rank 0's, so every rank must
 * make the same call. It allocates nothing, and leaves the error message alone. */
void warnings_add(warnings *warnings, const char *format, ...) PRINTF_LIKE(2, 3);

#endif

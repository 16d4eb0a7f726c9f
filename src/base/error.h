/* Failures: a status to return, and a message kept for the calling thread. */
#ifndef BASE_ERROR_H
#define BASE_ERROR_H

#include <shale/base.h>
#include <stddef.h>

enum { ERROR_CAPACITY = 1024 };

#define PRINTF_LIKE(text, first) __attribute__((format(printf, text, first)))
#define COUNT(array) ((int)(sizeof(array) / sizeof((array)[0])))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

/* Returns a failure to the caller. Use it only where nothing but a pool holds resources. */
#define TRY(call)                                                                                                      \
  do {                                                                                                                 \
    shale_status tried = (call);                                                                                       \
    if (tried != SHALE_OK) return tried;                                                                               \
  } while (0)

/* Sets the message, as one line; the arguments may include the present message. */
void error_set(const char *format, ...) PRINTF_LIKE(1, 2);

/* Messages quote users' files, whose control characters must not reach a terminal or break the line. */
void error_blank_controls(char *line);

#define FAIL(status, ...) (error_set(__VA_ARGS__), (status))
#define REFUSE(...) FAIL(SHALE_ERROR_INPUT, __VA_ARGS__)

/* A failure put by until someone asks. The first one stays. */
typedef struct {
  shale_status status;
  char message[ERROR_CAPACITY];
} fault;

/* Keeps `status` and the present message, unless it is SHALE_OK or an earlier failure is held. */
void fault_keep(fault *fault, shale_status status);

/* Returns the kept status and makes its message the present one. */
shale_status fault_report(const fault *fault);

/* For printing an argument that may be NULL. */
static inline const char *or_empty(const char *text) { return text ? text : ""; }

#endif

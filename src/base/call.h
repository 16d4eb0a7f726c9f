/* The way into the library. */
#ifndef BASE_CALL_H
#define BASE_CALL_H

#include "base/error.h"

#include <fenv.h>

/* What fegetenv would keep; but that and fesetenv take longer than a small call. */
typedef struct {
  femode_t modes;
  int flags;
} environment;

/* Opens a public call: until it returns, the thread has the default floating-point environment. A host may trap on the
 * NaNs and overflows that Shale meets on purpose, round another way, or flush denormals; and it finds its own flags
 * as it left them. */
#define GUARD_ARITHMETIC()                                                                                             \
  __attribute__((cleanup(call_leave))) environment callers_environment;                                                \
  call_enter(&callers_environment)

/* The same for a call that returns a status, and refuses NULL for any of the arguments named. */
#define ENTER(...)                                                                                                     \
  GUARD_ARITHMETIC();                                                                                                  \
  TRY(call_require(__func__, #__VA_ARGS__, (const void *[]){__VA_ARGS__}, COUNT(((const void *[]){__VA_ARGS__}))))

static inline void call_enter(environment *callers) {
  fegetmode(&callers->modes);
  callers->flags = fetestexcept(FE_ALL_EXCEPT);
  fesetmode(FE_DFL_MODE);
}

static inline void call_leave(const environment *callers) {
  const int raised = fetestexcept(FE_ALL_EXCEPT) & ~callers->flags;
  if (raised) feclearexcept(raised);
  fesetmode(&callers->modes);
}

/* Sets the message for argument number `missing` among the `names`, which have commas between them. */
void call_blame(const char *function, const char *names, int missing);

static inline shale_status call_refuse(const char *function, const char *names, int missing) {
  call_blame(function, names, missing);
  return SHALE_ERROR_INPUT;
}

static inline shale_status call_require(const char *function, const char *names, const void *const *arguments,
                                        int count) {
  for (int i = 0; i < count; i++)
    if (!arguments[i]) return call_refuse(function, names, i);
  return SHALE_OK;
}

#endif

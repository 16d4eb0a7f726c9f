/* Refuses the NULL arguments of a public call. */
#include "base/call.h"

#include <string.h>

shale_status call_require(const char *function, const char *names, const void *const *arguments, int count) {
  int missing = 0;
  while (missing < count && arguments[missing]) missing++;
  if (missing == count) return SHALE_OK;
  for (int i = 0; i < missing; i++) names += strcspn(names, ",") + strlen(", ");
  return REFUSE("the argument '%.*s' of %s is NULL", (int)strcspn(names, ","), names, function);
}

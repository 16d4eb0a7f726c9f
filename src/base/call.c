/* Refuses the NULL arguments of a public call. */
#include "base/call.h"

#include <string.h>

void call_blame(const char *function, const char *names, int missing) {
  for (int i = 0; i < missing; i++) names += strcspn(names, ",") + strlen(", ");
  error_set("the argument '%.*s' of %s is NULL", (int)strcspn(names, ","), names, function);
}

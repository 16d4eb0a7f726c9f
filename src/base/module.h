/* Modules: parts of Shale with heavy libraries behind them, which are loaded on first use. */
#ifndef BASE_MODULE_H
#define BASE_MODULE_H

#include "base/error.h"

typedef struct {
  const char *subject;  /* what Shale was built without, if the module is missing */
  const char *file;     /* its name, */
  const char *folder;   /* its place below src in a build tree, */
  const char *variable; /* and the environment's variable that may give its path instead */
  const char *symbol;   /* of its table, which starts with Shale's version */
} module_names;

/* The module stays loaded. Local. */
shale_status module_load(const module_names *names, const void **table);

#endif

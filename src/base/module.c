/* Finds a module beside the library, and loads it. */
#include "base/module.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static shale_status find_module(const module_names *names, char *path, size_t capacity) {
  const char *chosen = getenv(names->variable);
  if (chosen && *chosen) {
    snprintf(path, capacity, "%s", chosen);
    return SHALE_OK;
  }

  /* From the folder of the file that holds this code: when installed, and for a build tree's library and tests. */
  static const char *const above[] = {NULL, ".", "../src"};
  Dl_info self;
  char folder[PATH_MAX];
  if ((dladdr(above, &self) && realpath(self.dli_fname, folder)) || realpath("/proc/self/exe", folder)) {
    *strrchr(folder, '/') = '\0';
    for (int i = 0; i < COUNT(above); i++) {
      snprintf(path, capacity, "%s/%s/%s/%s", folder, above[i] ? above[i] : ".", above[i] ? names->folder : ".",
               names->file);
      if (access(path, F_OK) == 0) return SHALE_OK;
    }
  }
  return REFUSE("this Shale was built without %s: there is no %s beside the library", names->subject, names->file);
}

/* Neither the CUDA runtime nor HDF5 can be started twice. */
shale_status module_load(const module_names *names, const void **table) {
  char path[PATH_MAX + 128];
  TRY(find_module(names, path, sizeof path));
  void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
  if (!library) return REFUSE("the %s module does not load: %s", names->subject, dlerror());
  const char *const *found = dlsym(library, names->symbol);
  dlclose(library);
  if (!found || strcmp(*found, SHALE_VERSION) != 0)
    return REFUSE("%s is not the %s module of this build of Shale " SHALE_VERSION, path, names->subject);
  *table = found;
  return SHALE_OK;
}

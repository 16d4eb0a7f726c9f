/* For AddressSanitizer, which can tell the leaks of MPI from ours only while its plug-ins stay loaded. */
#include <dlfcn.h>

int dlclose(void *handle) { return 0; }

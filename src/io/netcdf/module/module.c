/* The module's table, and the choice between its two libraries. */
#include "io/netcdf/module/parts.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { CACHE_LIMIT = 128 << 20 };

/* Neither library may be entered by two threads, and both have one state for the process. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

visit visit_begin(void) {
  visit begun = {0};
  pthread_mutex_lock(&lock);
  H5Eget_auto2(H5E_DEFAULT, &begun.printer, &begun.argument);
  H5Eset_auto2(H5E_DEFAULT, NULL, NULL);
  return begun;
}

void visit_end(const visit *ended) {
  H5Eset_auto2(H5E_DEFAULT, ended->printer, ended->argument);
  pthread_mutex_unlock(&lock);
}

bool complain(complaint *why, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(why->text, sizeof why->text, format, arguments);
  va_end(arguments);
  return false;
}

/* Without a filter, HDF5 reads just the part that is wanted of a chunk that is too large for the cache. */
size_t cache_bytes_for(const variable_facts *facts) {
  double chunk = facts->type.size, row = 1;
  for (int axis = 0; axis < facts->axes; axis++) {
    const int64_t length = MAX(facts->chunk[axis], 1), chunks = (facts->shape[axis] + length - 1) / length;
    chunk *= (double)length;
    if (axis > 0) row *= (double)chunks;
  }
  return (size_t)MAX(MIN(chunk * row, CACHE_LIMIT), facts->filtered ? chunk : 0);
}

#ifdef SHALE_NETCDF
#define NETCDF_ONLY(thing) thing
#else
#define NETCDF_ONLY(thing) NULL
#endif

/* Files from before 2016 have no mark, but their name. */
static bool is_netcdf4(const char *path) {
  VISIT();
  const char *suffix = strrchr(path, '.');
  const hid_t file = hdf5_open_file(path);
  if (file < 0) return false;
  const bool marked = H5Aexists(file, "_NCProperties") > 0 || H5Aexists(file, "_nc3_strict") > 0;
  H5Fclose(file);
  return marked || (suffix && (strcmp(suffix, ".nc") == 0 || strcmp(suffix, ".nc4") == 0));
}

static const library *library_for(const char *path, bool starts_as_hdf5, const char **kind) {
  const library *netcdf = NETCDF_ONLY(&netcdf_library);
  const bool plain = starts_as_hdf5 && !(netcdf && is_netcdf4(path));
  *kind = plain ? "HDF5" : starts_as_hdf5 ? "NetCDF-4" : "NetCDF";
  return plain ? &hdf5_library : netcdf;
}

__attribute__((visibility("default"))) const netcdf_module shale_netcdf_module = {
    .version = SHALE_VERSION, .library_for = library_for, .create = NETCDF_ONLY(netcdf_create)};

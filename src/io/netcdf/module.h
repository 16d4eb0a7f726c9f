/* What the module that links libnetcdf and libhdf5 offers. It is loaded on demand, so that a program which reads no
 * such file never meets those libraries. It sees nothing of Shale but this. */
#ifndef IO_NETCDF_MODULE_H
#define IO_NETCDF_MODULE_H

#include "io/element.h"

#define NETCDF_MODULE_SYMBOL "shale_netcdf_module"

enum { NETCDF_AXIS_LIMIT = 8, NETCDF_NAME_BYTES = 257 };

/* Why a call failed. */
typedef struct {
  char text[512];
} complaint;

/* Unless it is `numeric` and within the limit of axes, a variable can only be listed. */
typedef struct {
  bool numeric;
  element type; /* in which it is read */
  int axes;
  int64_t shape[NETCDF_AXIS_LIMIT];
  int64_t chunk[NETCDF_AXIS_LIMIT];                      /* zeros if it has no chunks */
  char dimensions[NETCDF_AXIS_LIMIT][NETCDF_NAME_BYTES]; /* "" for one without a name */
  bool filtered, has_default_fill;
  int missing_filter; /* its number, or 0 */
} variable_facts;

/* One library's way to read. A variable's name has those of its groups before it, with slashes between. */
typedef struct {
  void *(*open)(const char *path, complaint *why);
  void (*close)(void *file);
  bool (*list)(void *file, void (*add)(void *user, const char *name), void *user, complaint *why);

  /* NULL if there is none of that name. */
  void *(*open_variable)(void *file, const char *name, variable_facts *facts);
  void (*close_variable)(void *variable);

  /* Attributes. The first returns how many numbers it gave, and their type's size; the second gives "" for none. */
  int (*numbers)(void *variable, const char *attribute, double *values, int most, int *size);
  void (*text)(void *variable, const char *attribute, char *text, size_t capacity);

  /* A box of values, in C order. */
  bool (*read)(void *variable, const int64_t *first, const int64_t *count, void *to, complaint *why);
} library;

/* A dimension of a new file. If it is `inherited`, so are its coordinates, less the first `skipped`; the origins say
 * that for the first dimension. */
typedef struct {
  const char *name;
  int64_t length, skipped;
  bool inherited, numbered; /* the second gets the coordinates 1, 2... */
} new_dimension;

typedef struct {
  const char *name, *units; /* the second may be NULL */
  int axes, dimensions[NETCDF_AXIS_LIMIT];
  int64_t offset; /* of its values in the file, once that is made */
} new_variable;

/* A file that has `count` places of the first dimension, after its first `skipped`. */
typedef struct {
  const char *path;
  int64_t skipped, count;
} new_origin;

typedef struct {
  shale_dtype dtype;
  new_dimension *dimensions;
  new_variable *variables;
  int dimension_count, variable_count;
  bool has_rows; /* the first dimension is one of samples or runs */

  /* Coordinates are those of the variable `like` in these files, which are joined along the first dimension. */
  new_origin *origins;
  const char *like;
  int origin_count;
} new_file;

typedef struct {
  const char *version;

  /* For a file that starts as HDF5 does, or else as classic NetCDF; NULL if it was built without that library. */
  const library *(*library_for)(const char *path, bool starts_as_hdf5, const char **kind);

  /* Makes a NetCDF-4 file with all but the variables' values, which lie in C order from their offsets. It leaves a
   * warning in `why` if it succeeds with one. NULL without libnetcdf. */
  bool (*create)(const char *path, new_file *file, complaint *why);
} netcdf_module;

#endif

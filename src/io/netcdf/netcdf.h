/* What the files of the formats NetCDF and HDF5 share. All is local. */
#ifndef IO_NETCDF_NETCDF_H
#define IO_NETCDF_NETCDF_H

#include "io/format.h"
#include "io/netcdf/module.h"

_Static_assert((int)NETCDF_AXIS_LIMIT == (int)SOURCE_AXIS_LIMIT, "a variable's axes are a source's");

/* A failure names the file that needs it. */
shale_status netcdf_load_module(const char *path, const netcdf_module **module);

/* The path by which a library is to open a file: it is absolute, so that it cannot pass for a URL. */
shale_status netcdf_resolve(pool *pool, const char *path, const char **resolved);

/* CF's packing: a stored value is missing, or is scaled and then shifted. */
enum { MISSING_LIMIT = 16 };
typedef struct {
  double scale, offset, missing[MISSING_LIMIT];
  int missing_count;
  bool scaled, narrow; /* the second: it is unpacked in float32 */
} packing;

/* Reads a variable's attributes, which may also make its type unsigned. */
packing packing_read(const library *library, void *variable, variable_facts *facts);

static inline bool packing_applies(const packing *p) { return p->scaled || p->missing_count > 0; }

/* Like element_convert, without a check for finite values. */
int64_t packing_convert(const packing *packing, element type, const char *from, int64_t count, shale_dtype dtype,
                        char *to, int64_t step);

shale_status netcdf_write_frame(pool *pool, output *file, const sink_options *options, int64_t *offsets);

#endif

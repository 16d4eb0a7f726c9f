/* What the parts of the module share. */
#ifndef IO_NETCDF_MODULE_PARTS_H
#define IO_NETCDF_MODULE_PARTS_H

#include "base/error.h"
#include "io/netcdf/module.h"

#include <hdf5.h>

extern const library netcdf_library, hdf5_library;

/* Until the end of the block, this thread alone is in the libraries, and HDF5 prints no errors. */
typedef struct {
  H5E_auto2_t printer;
  void *argument;
} visit;
visit visit_begin(void);
void visit_end(const visit *ended);
#define VISIT() __attribute__((cleanup(visit_end), unused)) const visit visiting = visit_begin()

/* Returns false. */
bool complain(complaint *why, const char *format, ...) PRINTF_LIKE(2, 3);

/* Room for the chunks that hold some rows, within a limit. */
size_t cache_bytes_for(const variable_facts *facts);
enum { CACHE_SLOTS = 4133 };

/* Both are for use within a visit. */
hid_t hdf5_open_file(const char *path);
bool hdf5_has_filter(unsigned filter);

/* ---- With libnetcdf. All but netcdf_create are for use within a visit ---- */

/* Passes on an error of the library. */
#define CHECK(call)                                                                                                    \
  do {                                                                                                                 \
    const int checked = (call);                                                                                        \
    if (checked != 0) return checked;                                                                                  \
  } while (0)

bool netcdf_create(const char *path, new_file *file, complaint *why);

typedef struct {
  int group, id;
} netcdf_variable;

bool netcdf_find(int file, const char *name, netcdf_variable *found);
void netcdf_text(netcdf_variable variable, const char *attribute, char *text, size_t capacity);

/* Copies the coordinates that a new file inherits, and names them in its variables, whose ids are 0, 1... Like the
 * library's own functions, it returns 0 or an error. */
int netcdf_inherit_coordinates(int made, const new_file *file, complaint *warning);

#endif

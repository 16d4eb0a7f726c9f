/* Makes a NetCDF-4 file whose variables lie in one piece each, so that every rank can write its own values there. */
#include "io/netcdf/module/parts.h"

#include <math.h>
#include <netcdf.h>
#include <string.h>

static bool is_empty(const new_file *file, const new_variable *variable) {
  for (int axis = 0; axis < variable->axes; axis++)
    if (file->dimensions[variable->dimensions[axis]].length == 0) return true;
  return false;
}

static int define_variable(int made, const new_file *file, const new_variable *variable) {
  const nc_type type = file->dtype == SHALE_F32   ? NC_FLOAT
                       : file->dtype == SHALE_F64 ? NC_DOUBLE
                       : file->dtype == SHALE_I32 ? NC_INT
                                                  : NC_INT64;
  int id = 0;
  CHECK(nc_def_var(made, variable->name, type, variable->axes, variable->dimensions, &id));
  if (variable->units) CHECK(nc_put_att_text(made, id, "units", strlen(variable->units), variable->units));
  if (is_empty(file, variable)) return NC_NOERR;
  CHECK(nc_def_var_chunking(made, id, NC_CONTIGUOUS, NULL));
  CHECK(nc_def_var_fill(made, id, NC_NOFILL, NULL));
  if (type != NC_FLOAT && type != NC_DOUBLE) return NC_NOERR;
  return nc_put_att_double(made, id, "_FillValue", type, 1, &(double){NAN});
}

static int number_dimension(int made, const new_dimension *dimension, int dimension_id) {
  int id = 0;
  CHECK(nc_def_var(made, dimension->name, NC_INT, 1, &dimension_id, &id));
  for (int64_t i = 0; i < dimension->length; i++)
    CHECK(nc_put_var1_int(made, id, &(size_t){(size_t)i}, &(int){(int)i + 1}));
  return NC_NOERR;
}

/* A variable gets its room when a value is first written. Dimensions and variables get the ids 0, 1... */
static int define_all(int made, const new_file *file, const char **subject, complaint *warning) {
  static const char source[] = "Shale " SHALE_VERSION;
  CHECK(nc_put_att_text(made, NC_GLOBAL, "source", strlen(source), source));
  for (int i = 0; i < file->dimension_count; i++) {
    *subject = file->dimensions[i].name;
    CHECK(nc_def_dim(made, *subject, (size_t)file->dimensions[i].length, &(int){0}));
  }
  for (int i = 0; i < file->variable_count; i++) {
    *subject = file->variables[i].name;
    CHECK(define_variable(made, file, &file->variables[i]));
  }

  *subject = "the coordinates";
  for (int i = 0; i < file->dimension_count; i++)
    if (file->dimensions[i].numbered) CHECK(number_dimension(made, &file->dimensions[i], i));
  if (file->origin_count > 0) CHECK(netcdf_inherit_coordinates(made, file, warning));
  for (int i = 0; i < file->variable_count; i++) {
    *subject = file->variables[i].name;
    if (!is_empty(file, &file->variables[i]))
      CHECK(nc_put_var1_int(made, i, (size_t[NETCDF_AXIS_LIMIT]){0}, &(int){0}));
  }
  return NC_NOERR;
}

/* The library may have given a name another Unicode form, so it is asked for its own. */
static bool find_offsets(const char *path, new_file *file) {
  int made = 0;
  if (nc_open(path, NC_NOWRITE, &made) != NC_NOERR) return false;
  const hid_t stored = H5Fopen(path, H5F_ACC_RDONLY, H5P_DEFAULT);
  bool found = stored >= 0;
  for (new_variable *v = file->variables; found && v < file->variables + file->variable_count; v++) {
    char name[NC_MAX_NAME + 1] = "";
    nc_inq_varname(made, (int)(v - file->variables), name);
    const hid_t set = H5Dopen2(stored, name, H5P_DEFAULT);
    const haddr_t offset = H5Dget_offset(set);
    found = offset != HADDR_UNDEF || is_empty(file, v);
    v->offset = (int64_t)offset;
    H5Dclose(set);
  }
  H5Fclose(stored);
  nc_close(made);
  return found;
}

bool netcdf_create(const char *path, new_file *file, complaint *why) {
  VISIT();
  const char *subject = "the file";
  int made = 0, error = nc_create(path, NC_NETCDF4 | NC_CLOBBER, &made);
  if (error == NC_NOERR) {
    error = define_all(made, file, &subject, why);
    const int closing = nc_close(made);
    if (error == NC_NOERR) error = closing;
  }
  if (error != NC_NOERR) return complain(why, "%s: %s", subject, nc_strerror(error));
  return find_offsets(path, file) || complain(why, "the file: what libnetcdf made cannot be read again");
}

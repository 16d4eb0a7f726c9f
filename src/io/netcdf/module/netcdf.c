/* Reads the variables of a NetCDF file, classic or not. */
#include "io/netcdf/module/parts.h"

#include <limits.h>
#include <netcdf.h>
#include <netcdf_filter.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum { FILTER_LIMIT = 32 };

static double padded(double bytes) { return 4 * (double)(int64_t)((bytes + 3) / 4); }

static double bytes_of_type(int file, nc_type type) {
  size_t size = 0;
  nc_inq_type(file, type, NULL, &size);
  return (double)size;
}

/* What a list of attributes takes in a classic header, whose counts have this size. */
static double bytes_of_attributes(int file, int variable, double count_size) {
  int count = 0;
  double bytes = 4 + count_size;
  nc_inq_varnatts(file, variable, &count);
  for (int i = 0; i < count; i++) {
    char name[NC_MAX_NAME + 1] = "";
    nc_type type = NC_CHAR;
    size_t length = 0;
    nc_inq_attname(file, variable, i, name);
    nc_inq_att(file, variable, name, &type, &length);
    bytes += 4 + 2 * count_size + padded((double)strlen(name)) + padded((double)length * bytes_of_type(file, type));
  }
  return bytes;
}

/* The library reads zeros past the end of a classic file, and does not say where its values lie. So this adds up the
 * least that its header and they can take. */
static double least_classic_size(int file, int format) {
  const double count_size = format == NC_FORMAT_64BIT_DATA ? 8 : 4, offset_size = format == NC_FORMAT_CLASSIC ? 4 : 8;
  char name[NC_MAX_NAME + 1] = "";
  int dimensions = 0, variables = 0;
  nc_inq(file, &dimensions, &variables, NULL, NULL);
  double bytes = 12 + 3 * count_size + bytes_of_attributes(file, NC_GLOBAL, count_size);
  for (int i = 0; i < dimensions; i++)
    if (nc_inq_dimname(file, i, name) == NC_NOERR) bytes += 2 * count_size + padded((double)strlen(name));

  for (int i = 0; i < variables; i++) {
    int axes = 0, ids[NC_MAX_VAR_DIMS];
    nc_type type = NC_CHAR;
    if (nc_inq_varndims(file, i, &axes) != NC_NOERR || axes > NC_MAX_VAR_DIMS) continue;
    nc_inq_var(file, i, name, &type, NULL, ids, NULL);
    double values = bytes_of_type(file, type);
    for (int axis = 0; axis < axes; axis++) {
      size_t length = 0;
      nc_inq_dimlen(file, ids[axis], &length);
      values *= (double)length;
    }
    bytes += values + (3 + axes) * count_size + 4 + offset_size + padded((double)strlen(name)) +
             bytes_of_attributes(file, i, count_size);
  }
  return bytes;
}

static bool check_whole(int file, const char *path, complaint *why) {
  struct stat about;
  int format = 0;
  nc_inq_format(file, &format);
  if (format == NC_FORMAT_NETCDF4 || format == NC_FORMAT_NETCDF4_CLASSIC || stat(path, &about) != 0) return true;
  const double least = least_classic_size(file, format);
  return least <= (double)about.st_size ||
         complain(why, "the file is truncated: its variables need %.0f bytes, and it has %.0f", least,
                  (double)about.st_size);
}

static void *open_file(const char *path, complaint *why) {
  VISIT();
  int *file = malloc(sizeof *file);
  const int error = file ? nc_open(path, NC_NOWRITE, file) : NC_ENOMEM;
  if (error == NC_NOERR && check_whole(*file, path, why)) return file;
  if (error == NC_NOERR)
    nc_close(*file);
  else
    complain(why, "%s", nc_strerror(error));
  free(file);
  return NULL;
}

static void close_file(void *file) {
  VISIT();
  nc_close(*(int *)file);
  free(file);
}

static int list_group(int group, const char *prefix, void (*add)(void *user, const char *name), void *user) {
  char name[NC_MAX_NAME + 1], path[PATH_MAX];
  int variables = 0, count = 0, error = nc_inq_nvars(group, &variables);
  for (int i = 0; i < variables && error == NC_NOERR; i++) {
    error = nc_inq_varname(group, i, name);
    if (error == NC_NOERR && snprintf(path, sizeof path, "%s%s", prefix, name) < PATH_MAX) add(user, path);
  }

  nc_inq_grps(group, &count, NULL);
  int *groups = calloc((size_t)count + 1, sizeof *groups);
  if (error == NC_NOERR) error = groups ? nc_inq_grps(group, NULL, groups) : NC_ENOMEM;
  for (int i = 0; i < count && error == NC_NOERR; i++) {
    error = nc_inq_grpname(groups[i], name);
    if (error == NC_NOERR && snprintf(path, sizeof path, "%s%s/", prefix, name) < PATH_MAX)
      error = list_group(groups[i], path, add, user);
  }
  free(groups);
  return error;
}

static bool list(void *file, void (*add)(void *user, const char *name), void *user, complaint *why) {
  VISIT();
  const int error = list_group(*(int *)file, "", add, user);
  return error == NC_NOERR || complain(why, "%s", nc_strerror(error));
}

bool netcdf_find(int file, const char *name, netcdf_variable *found) {
  found->group = file;
  for (const char *slash = strchr(name, '/'); slash; name = slash + 1, slash = strchr(name, '/')) {
    char group[NC_MAX_NAME + 1];
    snprintf(group, sizeof group, "%.*s", (int)(slash - name), name);
    if (*group && nc_inq_grp_ncid(found->group, group, &found->group) != NC_NOERR) return false;
  }
  return nc_inq_varid(found->group, name, &found->id) == NC_NOERR;
}

static void find_type(netcdf_variable v, variable_facts *facts) {
  nc_type type = NC_CHAR;
  int class = 0;
  nc_inq_vartype(v.group, v.id, &type);
  nc_type base = type;
  if (type > NC_MAX_ATOMIC_TYPE && nc_inq_user_type(v.group, type, NULL, NULL, &base, NULL, &class) == NC_NOERR &&
      class == NC_ENUM)
    type = base;

  const bool real = type == NC_FLOAT || type == NC_DOUBLE;
  const bool has_sign = type == NC_BYTE || type == NC_SHORT || type == NC_INT || type == NC_INT64;
  facts->numeric = type != NC_CHAR && type < NC_STRING;
  facts->has_default_fill = real;
  facts->type.kind = real ? ELEMENT_FLOAT : has_sign ? ELEMENT_SIGNED : ELEMENT_UNSIGNED;
  facts->type.size = (int)bytes_of_type(v.group, type);
}

static void find_extents(netcdf_variable v, variable_facts *facts) {
  int ids[NETCDF_AXIS_LIMIT] = {0}, storage = NC_CONTIGUOUS;
  size_t chunk[NETCDF_AXIS_LIMIT] = {0};
  nc_inq_vardimid(v.group, v.id, ids);
  nc_inq_var_chunking(v.group, v.id, &storage, chunk);
  for (int axis = 0; axis < facts->axes; axis++) {
    size_t length = 0;
    nc_inq_dim(v.group, ids[axis], facts->dimensions[axis], &length);
    facts->shape[axis] = (int64_t)length;
    facts->chunk[axis] = storage == NC_CHUNKED ? (int64_t)chunk[axis] : 0;
  }
  if (storage != NC_CHUNKED) return;

  unsigned filters[FILTER_LIMIT];
  size_t count = 0;
  if (nc_inq_var_filter_ids(v.group, v.id, &count, NULL) != NC_NOERR || count > FILTER_LIMIT) count = 0;
  if (count > 0) nc_inq_var_filter_ids(v.group, v.id, &count, filters);
  for (size_t i = 0; i < count; i++)
    if (!hdf5_has_filter(filters[i])) facts->missing_filter = (int)filters[i];
  facts->filtered = count > 0;
  nc_set_var_chunk_cache(v.group, v.id, cache_bytes_for(facts), CACHE_SLOTS, 0);
}

static void *open_variable(void *file, const char *name, variable_facts *facts) {
  VISIT();
  netcdf_variable found;
  netcdf_variable *variable = netcdf_find(*(int *)file, name, &found) ? malloc(sizeof *variable) : NULL;
  if (!variable) return NULL;
  *variable = found;
  find_type(found, facts);
  nc_inq_varndims(found.group, found.id, &facts->axes);
  if (facts->axes <= NETCDF_AXIS_LIMIT) find_extents(found, facts);
  return variable;
}

static int numbers(void *variable, const char *attribute, double *values, int most, int *size) {
  VISIT();
  const netcdf_variable *v = variable;
  nc_type type = NC_CHAR;
  size_t count = 0;
  if (nc_inq_att(v->group, v->id, attribute, &type, &count) != NC_NOERR || count > (size_t)most) return 0;
  *size = (int)bytes_of_type(v->group, type);
  return nc_get_att_double(v->group, v->id, attribute, values) == NC_NOERR ? (int)count : 0;
}

void netcdf_text(netcdf_variable v, const char *attribute, char *text, size_t capacity) {
  nc_type type = NC_NAT;
  size_t count = 0;
  char *own = NULL;
  memset(text, 0, capacity);
  nc_inq_att(v.group, v.id, attribute, &type, &count);
  if (type == NC_CHAR && count < capacity) nc_get_att_text(v.group, v.id, attribute, text);
  if (type == NC_STRING && count == 1 && nc_get_att_string(v.group, v.id, attribute, &own) == NC_NOERR) {
    snprintf(text, capacity, "%s", or_empty(own));
    nc_free_string(1, &own);
  }
}

static void text(void *variable, const char *attribute, char *to, size_t capacity) {
  VISIT();
  netcdf_text(*(netcdf_variable *)variable, attribute, to, capacity);
}

static bool read_box(void *variable, const int64_t *first, const int64_t *count, void *to, complaint *why) {
  VISIT();
  const netcdf_variable *v = variable;
  size_t starts[NETCDF_AXIS_LIMIT], counts[NETCDF_AXIS_LIMIT];
  for (int axis = 0; axis < NETCDF_AXIS_LIMIT; axis++) {
    starts[axis] = (size_t)first[axis];
    counts[axis] = (size_t)count[axis];
  }
  const int error = nc_get_vara(v->group, v->id, starts, counts, to);
  return error == NC_NOERR || complain(why, "%s", nc_strerror(error));
}

const library netcdf_library = {.open = open_file,
                                .close = close_file,
                                .list = list,
                                .open_variable = open_variable,
                                .close_variable = free,
                                .numbers = numbers,
                                .text = text,
                                .read = read_box};

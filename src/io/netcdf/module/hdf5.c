/* Reads the data sets of an HDF5 file. */
#include "io/netcdf/module/parts.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
  hid_t id;
} file_handle;

typedef struct {
  hid_t id, memory_type;
  int axes;
} data_set;

/* The innermost error says most. */
static herr_t keep_first(unsigned position, const H5E_error2_t *error, void *why) {
  if (position == 0 && error->desc) complain(why, "%s", error->desc);
  return 0;
}

static bool explain(complaint *why) {
  complain(why, "the file is damaged");
  H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, keep_first, why);
  return false;
}

/* Many parallel file systems have no locks. Closing the list would erase an error, so that is put back. */
hid_t hdf5_open_file(const char *path) {
  const hid_t access = H5Pcreate(H5P_FILE_ACCESS);
  H5Pset_file_locking(access, true, true);
  const hid_t file = H5Fopen(path, H5F_ACC_RDONLY, access), errors = H5Eget_current_stack();
  H5Pclose(access);
  H5Eset_current_stack(errors);
  return file;
}

bool hdf5_has_filter(unsigned filter) { return H5Zfilter_avail((H5Z_filter_t)filter) > 0; }

static void *open_file(const char *path, complaint *why) {
  VISIT();
  file_handle *file = malloc(sizeof *file);
  if (file) file->id = hdf5_open_file(path);
  if (file && file->id >= 0) return file;
  explain(why);
  free(file);
  return NULL;
}

static void close_file(void *file) {
  VISIT();
  H5Fclose(((file_handle *)file)->id);
  free(file);
}

typedef struct {
  void (*add)(void *user, const char *name);
  void *user;
} listing;

static herr_t list_link(hid_t group, const char *name, const H5L_info_t *link, void *argument) {
  const listing *to = argument;
  const hid_t object = H5Oopen(group, name, H5P_DEFAULT);
  if (object < 0) return 0;
  if (H5Iget_type(object) == H5I_DATASET) to->add(to->user, name);
  H5Oclose(object);
  return 0;
}

static bool list(void *file, void (*add)(void *user, const char *name), void *user, complaint *why) {
  VISIT();
  listing to = {.add = add, .user = user};
  return H5Lvisit(((file_handle *)file)->id, H5_INDEX_NAME, H5_ITER_INC, list_link, &to) >= 0 || explain(why);
}

/* h5py stores booleans as an enumeration. Reals of any other size than 8 are read as float32 or, if wider, float64. */
static hid_t find_memory_type(hid_t set, variable_facts *facts) {
  const hid_t stored = H5Dget_type(set);
  const H5T_class_t class = H5Tget_class(stored);
  const size_t size = H5Tget_size(stored);
  hid_t type = H5I_INVALID_HID;
  if (class == H5T_FLOAT) type = H5Tcopy(size > 4 ? H5T_NATIVE_DOUBLE : H5T_NATIVE_FLOAT);
  if ((class == H5T_INTEGER || class == H5T_ENUM) && size <= 8) type = H5Tget_native_type(stored, H5T_DIR_ASCEND);
  H5Tclose(stored);

  facts->numeric = type >= 0;
  if (!facts->numeric) return type;
  facts->type.size = (int)H5Tget_size(type);
  facts->type.kind = class == H5T_FLOAT                  ? ELEMENT_FLOAT
                     : H5Tget_sign(type) == H5T_SGN_NONE ? ELEMENT_UNSIGNED
                                                         : ELEMENT_SIGNED;
  return type;
}

static void find_extents(hid_t set, variable_facts *facts) {
  hsize_t shape[H5S_MAX_RANK] = {0}, chunk[H5S_MAX_RANK] = {0};
  const hid_t space = H5Dget_space(set), creation = H5Dget_create_plist(set);
  facts->axes = MAX(H5Sget_simple_extent_dims(space, shape, NULL), 0);
  facts->numeric &= H5Sget_simple_extent_type(space) != H5S_NULL;
  if (H5Pget_layout(creation) == H5D_CHUNKED) H5Pget_chunk(creation, H5S_MAX_RANK, chunk);
  for (int axis = 0; axis < MIN(facts->axes, NETCDF_AXIS_LIMIT); axis++) {
    facts->shape[axis] = (int64_t)shape[axis];
    facts->chunk[axis] = (int64_t)chunk[axis];
  }

  for (int i = 0; i < H5Pget_nfilters(creation); i++) {
    const H5Z_filter_t filter = H5Pget_filter2(creation, (unsigned)i, NULL, &(size_t){0}, NULL, 0, NULL, NULL);
    facts->filtered = true;
    if (!hdf5_has_filter((unsigned)filter)) facts->missing_filter = filter;
  }
  H5Pclose(creation);
  H5Sclose(space);
}

/* A data set gets its cache as it is opened, so it is opened twice. */
static void *open_variable(void *file, const char *name, variable_facts *facts) {
  VISIT();
  const hid_t root = ((file_handle *)file)->id, first = H5Dopen2(root, name, H5P_DEFAULT);
  if (first < 0) return NULL;
  data_set *set = malloc(sizeof *set);
  if (set) set->memory_type = find_memory_type(first, facts);
  find_extents(first, facts);
  H5Dclose(first);
  if (!set) return NULL;

  const hid_t access = H5Pcreate(H5P_DATASET_ACCESS);
  if (facts->axes <= NETCDF_AXIS_LIMIT) H5Pset_chunk_cache(access, CACHE_SLOTS, cache_bytes_for(facts), 0);
  set->id = H5Dopen2(root, name, access);
  set->axes = facts->axes;
  H5Pclose(access);
  return set;
}

static void close_variable(void *variable) {
  VISIT();
  const data_set *set = variable;
  if (set->memory_type >= 0) H5Tclose(set->memory_type);
  H5Dclose(set->id);
  free(variable);
}

/* An attribute that is open, unless its id is negative. */
typedef struct {
  hid_t id, type;
  hssize_t count;
} attribute;

static attribute open_attribute(const data_set *set, const char *name) {
  attribute found = {.id = H5Aexists(set->id, name) > 0 ? H5Aopen(set->id, name, H5P_DEFAULT) : H5I_INVALID_HID};
  if (found.id < 0) return found;
  const hid_t space = H5Aget_space(found.id);
  found.type = H5Aget_type(found.id);
  found.count = H5Sget_simple_extent_npoints(space);
  H5Sclose(space);
  return found;
}

static void close_attribute(attribute found) {
  H5Tclose(found.type);
  H5Aclose(found.id);
}

static int numbers(void *variable, const char *name, double *values, int most, int *size) {
  VISIT();
  const attribute found = open_attribute(variable, name);
  if (found.id < 0) return 0;
  const bool read = found.count > 0 && found.count <= most && H5Aread(found.id, H5T_NATIVE_DOUBLE, values) >= 0;
  *size = (int)H5Tget_size(found.type);
  close_attribute(found);
  return read ? (int)found.count : 0;
}

static void text(void *variable, const char *name, char *to, size_t capacity) {
  VISIT();
  const attribute found = open_attribute(variable, name);
  memset(to, 0, capacity);
  if (found.id < 0) return;

  char *own = NULL;
  if (found.count == 1 && H5Tget_class(found.type) == H5T_STRING) {
    if (H5Tis_variable_str(found.type) > 0 && H5Aread(found.id, found.type, &own) >= 0 && own)
      snprintf(to, capacity, "%s", own);
    if (H5Tis_variable_str(found.type) == 0 && H5Tget_size(found.type) < capacity) H5Aread(found.id, found.type, to);
  }
  H5free_memory(own);
  close_attribute(found);
}

static bool read_box(void *variable, const int64_t *first, const int64_t *count, void *to, complaint *why) {
  VISIT();
  const data_set *set = variable;
  hsize_t starts[NETCDF_AXIS_LIMIT] = {0}, counts[NETCDF_AXIS_LIMIT] = {0};
  for (int axis = 0; axis < set->axes; axis++) {
    starts[axis] = (hsize_t)first[axis];
    counts[axis] = (hsize_t)count[axis];
  }

  const hid_t stored = H5Dget_space(set->id), memory = H5Screate_simple(set->axes, counts, NULL);
  if (set->axes > 0) H5Sselect_hyperslab(stored, H5S_SELECT_SET, starts, NULL, counts, NULL);
  const bool done = H5Dread(set->id, set->memory_type, memory, stored, H5P_DEFAULT, to) >= 0 || explain(why);
  H5Sclose(memory);
  H5Sclose(stored);
  return done;
}

const library hdf5_library = {.open = open_file,
                              .close = close_file,
                              .list = list,
                              .open_variable = open_variable,
                              .close_variable = close_variable,
                              .numbers = numbers,
                              .text = text,
                              .read = read_box};

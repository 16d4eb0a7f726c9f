/* Lays out a new NetCDF file: the dimensions of its variables, and which of those are the input's. */
#include "base/names.h"
#include "io/collection.h"
#include "io/netcdf/netcdf.h"

#include <string.h>

/* More than the header of any likely file. */
enum { FRAME_BYTES = 1 << 16 };

typedef struct {
  pool *pool;
  const sink_options *options;
  new_file file;
  name_table taken; /* by variables */
} layout;

/* A name in a group, or of a table's column, may have slashes. */
static const char *plain_name(pool *pool, const char *name) {
  char *copy = pool_format(pool, "%s", name);
  for (char *c = copy; c && *c; c++)
    if (*c == '/') *c = '_';
  return or_empty(copy);
}

/* Finds or adds a dimension. If its name is a variable's, or that of another length, it gets a longer one. */
static int add_dimension(layout *l, new_dimension wanted) {
  new_file *file = &l->file;
  for (int i = 0; l->pool->status == SHALE_OK;) {
    const bool same_name = i < file->dimension_count && strcmp(file->dimensions[i].name, wanted.name) == 0;
    if (same_name && file->dimensions[i].length == wanted.length && !file->dimensions[i].numbered) return i;
    if (same_name || (i == 0 && names_find(&l->taken, wanted.name))) {
      wanted.name = or_empty(pool_format(l->pool, "%s_%" PRId64, wanted.name, wanted.length));
      wanted.inherited = false;
      i = 0;
    } else if (++i >= file->dimension_count) {
      file->dimensions[file->dimension_count] = wanted;
      return file->dimension_count++;
    }
  }
  return 0;
}

static bool has_equal_runs(const collection *origin) {
  for (int i = 1; i < origin->file_count; i++)
    if (origin->run_lengths[i] != origin->run_lengths[0]) return false;
  return true;
}

/* The dimensions that all variables start with. Files of one sample each are joined along a new one. */
static int add_leading_dimensions(layout *l, int *ids) {
  const sink_options *options = l->options;
  const collection *origin = options->origin ? options->origin->collection : NULL;
  const int64_t rows = options->shape[0];
  int count = 0;
  if (origin && origin->leading_axes == 2 && has_equal_runs(origin) && rows > 0) {
    const char *const *names = origin->leading_names;
    const int64_t length = origin->run_lengths[0] - options->skipped;
    ids[count++] = add_dimension(
        l, (new_dimension){.name = names[0] ? names[0] : "run", .length = rows / length, .inherited = names[0]});
    ids[count++] = add_dimension(l, (new_dimension){.name = names[1] ? names[1] : "time",
                                                    .length = length,
                                                    .skipped = options->skipped,
                                                    .inherited = names[1]});
  } else if (!origin || origin->leading_axes > 0 || rows != 1) {
    const char *name = origin && origin->leading_axes == 1 && options->origin->rows == rows + options->skipped
                           ? origin->leading_names[0]
                           : NULL;
    ids[count++] = add_dimension(
        l, (new_dimension){
               .name = name ? name : "sample", .length = rows, .skipped = options->skipped, .inherited = name});
  }

  const bool joins = count > 0 && l->file.dimensions[0].inherited;
  if (origin && !joins) l->file.origin_count = MIN(l->file.origin_count, 1);
  if (options->steps > 0)
    ids[count++] = add_dimension(l, (new_dimension){.name = "step", .length = options->steps, .numbered = true});
  return count;
}

static bool is_in_origin(const source *origin, const char *name, int64_t length) {
  const collection *facts = origin ? origin->collection : NULL;
  for (int i = 0; facts && i < facts->member_count; i++)
    for (int axis = 0; axis < facts->members[i].axes; axis++)
      if (facts->members[i].shape[axis] == length && strcmp(or_empty(facts->members[i].dimensions[axis]), name) == 0)
        return true;
  return false;
}

static void add_sample_dimensions(layout *l, const sink_variable *given, new_variable *made) {
  static const char *const usual[] = {"x", "y", "z"};
  int unnamed = 0;
  for (int axis = 0; axis < given->axes; axis++) unnamed += !given->dimensions[axis];
  for (int axis = 0; axis < given->axes; axis++) {
    const char *name = given->dimensions[axis] ? given->dimensions[axis] : usual[--unnamed % COUNT(usual)];
    made->dimensions[made->axes++] =
        add_dimension(l, (new_dimension){.name = name,
                                         .length = given->shape[axis],
                                         .inherited = is_in_origin(l->options->origin, name, given->shape[axis])});
  }
}

static shale_status list_origins(layout *l) {
  const source *origin = l->options->origin;
  const collection *facts = origin ? origin->collection : NULL;
  if (!facts || !facts->has_variables) return SHALE_OK;
  bool named = facts->leading_names[0] != NULL;
  for (int axis = 0; axis < facts->members->axes; axis++) named |= facts->members->dimensions[axis] != NULL;
  if (!named) return SHALE_OK;

  const char **paths = POOL_NEW(l->pool, const char *, facts->file_count);
  if (!paths) return SHALE_ERROR_MEMORY;
  for (int i = 0; i < facts->file_count; i++) TRY(netcdf_resolve(l->pool, facts->files[i], &paths[i]));
  l->file.origins = paths;
  l->file.origin_count = facts->file_count;
  l->file.like = origin->member;
  return SHALE_OK;
}

static shale_status lay_out(layout *l, const char *path) {
  const sink_options *options = l->options;
  new_file *file = &l->file;
  *file = (new_file){.dtype = options->dtype,
                     .variables = POOL_NEW(l->pool, new_variable, options->variable_count),
                     .variable_count = options->variable_count,
                     .dimensions =
                         POOL_NEW(l->pool, new_dimension, ((int64_t)options->variable_count + 1) * NETCDF_AXIS_LIMIT)};
  if (!file->variables || !file->dimensions) return SHALE_ERROR_MEMORY;
  TRY(list_origins(l));
  for (int i = 0; i < file->variable_count; i++) {
    file->variables[i].name = plain_name(l->pool, options->variables[i].name);
    file->variables[i].units = options->variables[i].units;
    names_add(l->pool, &l->taken, file->variables[i].name, file);
  }

  int leading[NETCDF_AXIS_LIMIT];
  const int count = add_leading_dimensions(l, leading);
  for (int i = 0; i < file->variable_count; i++) {
    new_variable *made = &file->variables[i];
    if (count + options->variables[i].axes > NETCDF_AXIS_LIMIT)
      return REFUSE("%s: '%s' would have more than %d dimensions", path, made->name, NETCDF_AXIS_LIMIT);
    memcpy(made->dimensions, leading, (size_t)count * sizeof *leading);
    made->axes = count;
    add_sample_dimensions(l, &options->variables[i], made);
  }
  return l->pool->status;
}

/* HDF5 does not recover from a failure to write, so the file is first shown to have room. */
static shale_status try_room(output *file, const sink_options *options) {
  static const char zeros[FRAME_BYTES] = {0};
  output_write(file, 0, zeros, sizeof zeros);
  output_write(file, FRAME_BYTES + shape_count(options->axes, options->shape) * (int64_t)dtype_size(options->dtype),
               zeros, 1);
  return fault_report(&file->fault);
}

shale_status netcdf_write_frame(pool *pool, output *file, const sink_options *options, int64_t *offsets) {
  const netcdf_module *module = NULL;
  const char *path = NULL;
  layout l = {.pool = pool, .options = options};
  TRY(netcdf_load_module(file->name, &module));
  if (!module->create) return REFUSE("%s: this Shale was built without NetCDF, and only reads HDF5", file->name);
  TRY(lay_out(&l, file->name));
  TRY(netcdf_resolve(pool, file->temporary, &path));
  TRY(try_room(file, options));

  complaint why = {""};
  if (!module->create(path, &l.file, &why)) return REFUSE("%s: cannot write %s", file->name, why.text);
  if (*why.text) WARN(file->comm, "%s: %s", file->name, why.text);
  for (int i = 0; i < l.file.variable_count; i++) offsets[i] = l.file.variables[i].offset;
  return SHALE_OK;
}

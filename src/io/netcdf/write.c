/* Lays out a new NetCDF file: the dimensions of its variables, and which of those are the input's. */
#include "base/names.h"
#include "io/collection.h"
#include "io/netcdf/netcdf.h"

#include <string.h>
#include <sys/stat.h>

/* More than the header of any likely file. */
enum { FRAME_BYTES = 1 << 16 };

typedef struct {
  pool *pool;
  const sink_options *options;
  new_file file;
  name_table taken; /* by variables */
  int first_shared; /* of the dimensions; those before it lead, and serve once in a variable */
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
    if (same_name && file->dimensions[i].length == wanted.length && i >= l->first_shared) return i;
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

/* Says which places of the first dimension each file has; false if the rows are not the origin's. Each file loses its
 * first rows if it is a run, and otherwise they lose them together. */
static bool share_rows(layout *l, const collection *origin, int64_t rows_of_place, int64_t skipped) {
  const int64_t lost = origin->starts[origin->file_count] / rows_of_place - l->file.dimensions->length;
  const bool by_file = lost != skipped;
  if (by_file && lost != skipped * origin->file_count) return false;
  for (int i = 0; i < l->file.origin_count; i++) {
    const int64_t places = (origin->starts[i + 1] - origin->starts[i]) / rows_of_place;
    l->file.origins[i].skipped = by_file ? skipped : MIN(MAX(skipped - origin->starts[i], 0), places);
    l->file.origins[i].count = places - l->file.origins[i].skipped;
  }
  return true;
}

static void add_runs_and_times(layout *l, const collection *origin) {
  const char *const *names = origin->leading_names;
  const int64_t skipped = l->options->skipped, length = origin->run_lengths[0] - skipped;
  add_dimension(l, (new_dimension){.name = names[0] ? names[0] : "run",
                                   .length = l->options->shape[0] / length,
                                   .inherited = names[0]});
  add_dimension(l,
                (new_dimension){
                    .name = names[1] ? names[1] : "time", .length = length, .skipped = skipped, .inherited = names[1]});
  share_rows(l, origin, origin->run_lengths[0], 0);
}

/* Files of one sample each are joined along a new dimension. */
static void add_rows(layout *l, const collection *origin) {
  new_dimension rows = {.name = "sample", .length = l->options->shape[0]};
  *l->file.dimensions = rows;
  const bool shared = origin && origin->leading_axes < 2 && share_rows(l, origin, 1, l->options->skipped);
  rows.inherited = shared && origin->leading_names[0];
  if (rows.inherited) rows.name = origin->leading_names[0];
  if (!shared) l->file.origin_count = MIN(l->file.origin_count, 1);
  add_dimension(l, rows);
}

/* Those that all variables start with. */
static void add_leading_dimensions(layout *l) {
  const sink_options *options = l->options;
  const collection *origin = options->origin ? options->origin->collection : NULL;
  const int64_t rows = options->shape[0];
  if (origin && origin->leading_axes == 2 && has_equal_runs(origin) && rows > 0)
    add_runs_and_times(l, origin);
  else if (!origin || origin->leading_axes > 0 || origin->file_count > 1)
    add_rows(l, origin);
  l->file.has_rows = l->file.dimension_count > 0;
  if (options->steps > 0) add_dimension(l, (new_dimension){.name = "step", .length = options->steps, .numbered = true});
}

static void add_sample_dimensions(layout *l, const sink_variable *given, new_variable *made) {
  static const char *const usual[] = {"x", "y", "z"};
  int unnamed = 0;
  for (int axis = 0; axis < given->axes; axis++) unnamed += !given->dimensions[axis];
  for (int axis = 0; axis < given->axes; axis++) {
    const char *name = given->dimensions[axis] ? given->dimensions[axis] : usual[--unnamed % COUNT(usual)];
    made->dimensions[made->axes++] = add_dimension(
        l, (new_dimension){.name = name, .length = given->shape[axis], .inherited = given->dimensions[axis]});
  }
}

/* Any of the files may be NULL. */
static bool is_among(const char *path, const char *const *files, int64_t count) {
  struct stat own, other;
  if (stat(path, &own) != 0) return false;
  for (int64_t i = 0; i < count; i++)
    if (files[i] && stat(files[i], &other) == 0 && own.st_dev == other.st_dev && own.st_ino == other.st_ino)
      return true;
  return false;
}

static shale_status list_origins(layout *l, const char *path) {
  const source *origin = l->options->origin;
  const collection *facts = origin ? origin->collection : NULL;
  if (!facts || !facts->has_variables) return SHALE_OK;
  if (is_among(path, facts->files, facts->file_count) ||
      (facts->partners && is_among(path, facts->partners, (int64_t)facts->file_count * facts->member_count)))
    return REFUSE("%s: is an input too, and all that it has would be lost; write another file", path);

  bool named = facts->leading_names[0] != NULL;
  for (int axis = 0; axis < facts->members->axes; axis++) named |= facts->members->dimensions[axis] != NULL;
  if (!named) return SHALE_OK;

  l->file.origins = POOL_NEW(l->pool, new_origin, facts->file_count);
  if (!l->file.origins) return SHALE_ERROR_MEMORY;
  for (int i = 0; i < facts->file_count; i++) TRY(netcdf_resolve(l->pool, facts->files[i], &l->file.origins[i].path));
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
  TRY(list_origins(l, path));
  for (int i = 0; i < file->variable_count; i++) {
    file->variables[i].name = plain_name(l->pool, options->variables[i].name);
    file->variables[i].units = options->variables[i].units;
    names_add(l->pool, &l->taken, file->variables[i].name, file);
  }

  l->first_shared = NETCDF_AXIS_LIMIT;
  add_leading_dimensions(l);
  const int count = l->first_shared = file->dimension_count;
  for (int i = 0; i < file->variable_count; i++) {
    new_variable *made = &file->variables[i];
    if (count + options->variables[i].axes > NETCDF_AXIS_LIMIT)
      return REFUSE("%s: '%s' would have more than %d dimensions", path, made->name, NETCDF_AXIS_LIMIT);
    for (made->axes = 0; made->axes < count; made->axes++) made->dimensions[made->axes] = made->axes;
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

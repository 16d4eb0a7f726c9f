/* Copies coordinates to a new file: those of its inherited dimensions, and those that CF's attributes name. */
#include "io/netcdf/module/parts.h"

#include <math.h>
#include <netcdf.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { PIECE_BYTES = 4 << 20, LIST_BYTES = 4096 };

typedef struct {
  int made;
  const new_file *file;
  netcdf_variable like; /* in the first origin */
  complaint *warning;
} copying;

/* A variable of an origin, and where its values go. */
typedef struct {
  netcdf_variable from;
  nc_type type;
  int axes, ids[NETCDF_AXIS_LIMIT]; /* of the new file's dimensions */
  size_t lengths[NETCDF_AXIS_LIMIT];
} coordinate;

/* A name means the nearest one from a variable's group upwards. */
static bool find_near(netcdf_variable like, const char *name, netcdf_variable *found) {
  for (int group = like.group;;) {
    if (netcdf_find(group, name, found)) return true;
    if (nc_inq_grp_parent(group, &group) != NC_NOERR) return false;
  }
}

static int find_inherited(const new_file *file, const char *name) {
  for (int i = 0; i < file->dimension_count; i++)
    if (file->dimensions[i].inherited && strcmp(file->dimensions[i].name, name) == 0) return i;
  return -1;
}

static bool is_joined(const copying *c, int dimension) { return dimension == 0 && c->file->has_rows; }

/* False unless it has a plain type, and all its dimensions are inherited, and long enough but for the joined one. */
static bool describe(const copying *c, netcdf_variable like, const char *name, coordinate *found) {
  if (!find_near(like, name, &found->from)) return false;
  const int group = found->from.group;
  nc_inq_varndims(group, found->from.id, &found->axes);
  if (found->axes > NETCDF_AXIS_LIMIT) return false;

  nc_inq_var(group, found->from.id, NULL, &found->type, NULL, found->ids, NULL);
  for (int axis = 0; axis < found->axes; axis++) {
    char dimension[NC_MAX_NAME + 1] = "";
    nc_inq_dim(group, found->ids[axis], dimension, &found->lengths[axis]);
    const int id = found->ids[axis] = find_inherited(c->file, dimension);
    if (id < 0 || (is_joined(c, id) && axis > 0)) return false;
    const new_dimension *own = &c->file->dimensions[id];
    if (!is_joined(c, id) && (int64_t)found->lengths[axis] != own->skipped + own->length) return false;
  }
  return found->type <= NC_MAX_ATOMIC_TYPE;
}

/* `before` counts the places that earlier origins have. */
static int copy_values(const copying *c, const coordinate *v, int id, const new_origin *origin, int64_t before) {
  size_t from[NETCDF_AXIS_LIMIT] = {0}, to[NETCDF_AXIS_LIMIT] = {(size_t)before}, counts[NETCDF_AXIS_LIMIT] = {1};
  size_t size = 0, row = 1;
  nc_inq_type(v->from.group, v->type, NULL, &size);
  for (int axis = 0; axis < v->axes; axis++) {
    from[axis] = (size_t)(is_joined(c, v->ids[axis]) ? origin->skipped : c->file->dimensions[v->ids[axis]].skipped);
    counts[axis] = v->lengths[axis] - MIN(from[axis], v->lengths[axis]);
    if (axis > 0) row *= counts[axis];
  }

  const size_t rows = MAX(PIECE_BYTES / MAX(row * size, 1), 1);
  void *values = malloc(MAX(MIN(rows, counts[0]) * row * size, 1));
  int error = values ? NC_NOERR : NC_ENOMEM;
  for (size_t left = counts[0]; left > 0 && error == NC_NOERR; left -= counts[0]) {
    counts[0] = MIN(rows, left);
    error = nc_get_vara(v->from.group, v->from.id, from, counts, values);
    if (error != NC_NOERR) break;
    error = nc_put_vara(c->made, id, to, counts, values);
    if (v->type == NC_STRING) nc_free_string(counts[0] * row, values);
    from[0] += counts[0];
    to[0] += counts[0];
  }
  free(values);
  return error;
}

static bool mean_the_same(netcdf_variable a, netcdf_variable b) {
  static const char *const texts[] = {"units", "calendar"}, *const numbers[] = {"scale_factor", "add_offset"};
  for (int i = 0; i < COUNT(texts); i++) {
    char first[LIST_BYTES], second[LIST_BYTES];
    netcdf_text(a, texts[i], first, sizeof first);
    netcdf_text(b, texts[i], second, sizeof second);
    if (strcmp(first, second) != 0 || nc_inq_attid(b.group, b.id, numbers[i], &(int){0}) == NC_NOERR) return false;
  }
  return true;
}

/* What is done with each origin's part of a coordinate. */
typedef struct {
  const char *name;
  coordinate first;
  int id;      /* of the variable that it is copied to; with -1 it is only checked */
  bool varies; /* a single number is not the same in all */
} joining;

static double number_of(const coordinate *scalar) {
  double value = 0;
  nc_get_var_double(scalar->from.group, scalar->from.id, &value);
  return value;
}

/* A single number stands at all of its origin's places. */
static int join_part(const copying *c, joining *j, int file, const new_origin *origin, int64_t before) {
  netcdf_variable like;
  coordinate part = {0};
  if (!netcdf_find(file, c->file->like, &like) || !describe(c, like, j->name, &part) || part.type != j->first.type ||
      part.axes != j->first.axes || memcmp(part.ids, j->first.ids, (size_t)part.axes * sizeof *part.ids) != 0 ||
      (origin > c->file->origins && !mean_the_same(j->first.from, part.from)))
    return NC_EINVAL;

  if (part.axes == 0) j->varies |= islessgreater(number_of(&part), number_of(&j->first));
  for (int64_t i = 0; j->id >= 0 && i < (part.axes == 0 ? origin->count : 1); i++)
    CHECK(copy_values(c, &part, j->id, origin, before + i));
  return NC_NOERR;
}

static int join_parts(const copying *c, joining *j) {
  int64_t before = 0;
  for (const new_origin *origin = c->file->origins; origin < c->file->origins + c->file->origin_count; origin++) {
    int file = 0;
    CHECK(nc_open(origin->path, NC_NOWRITE, &file));
    const int error = join_part(c, j, file, origin, before);
    nc_close(file);
    CHECK(error);
    before += origin->count;
  }
  return NC_NOERR;
}

/* Those that name a variable which is not copied would mislead. */
static int copy_attributes(const copying *c, netcdf_variable from, int id) {
  static const char *const left_out[] = {"bounds", "climatology", "formula_terms", "coordinates", "actual_range"};
  int count = 0;
  CHECK(nc_inq_varnatts(from.group, from.id, &count));
  for (int i = 0; i < count; i++) {
    char name[NC_MAX_NAME + 1] = "";
    nc_type type = NC_NAT;
    CHECK(nc_inq_attname(from.group, from.id, i, name));
    CHECK(nc_inq_atttype(from.group, from.id, name, &type));
    bool wanted = type <= NC_MAX_ATOMIC_TYPE;
    for (int k = 0; k < COUNT(left_out); k++) wanted &= strcmp(name, left_out[k]) != 0;
    if (wanted) (void)nc_copy_att(from.group, from.id, name, c->made, id); /* one that is at fault does no harm */
  }
  return NC_NOERR;
}

static int copy_coordinate(const copying *c, netcdf_variable like, const char *name) {
  joining j = {.name = name, .id = -1};
  const coordinate *first = &j.first;
  if (nc_inq_varid(c->made, name, &(int){0}) == NC_NOERR || strchr(name, '/') || !describe(c, like, name, &j.first))
    return NC_NOERR;
  const bool is_long = first->axes > 0 && is_joined(c, first->ids[0]);
  if (c->file->origin_count > 1 && (is_long || first->axes == 0) && join_parts(c, &j) != NC_NOERR) {
    complain(c->warning, "the coordinate '%s' is left out, since the files do not all have it in one type and unit",
             name);
    return NC_NOERR;
  }

  CHECK(nc_def_var(c->made, name, first->type, j.varies ? 1 : first->axes, first->ids, &j.id));
  CHECK(copy_attributes(c, first->from, j.id));
  return is_long || j.varies ? join_parts(c, &j) : copy_values(c, first, j.id, c->file->origins, 0);
}

/* Whether the new file has a coordinate, and a variable has all of its dimensions. */
static bool suits(const copying *c, const char *name, const new_variable *variable) {
  int id = 0, axes = 0, ids[NETCDF_AXIS_LIMIT], found = 0;
  if (nc_inq_varid(c->made, name, &id) != NC_NOERR || id < c->file->variable_count) return false;
  nc_inq_var(c->made, id, NULL, NULL, &axes, ids, NULL);
  for (int axis = 0; axis < axes; axis++)
    for (int k = 0; k < variable->axes; k++) found += ids[axis] == variable->dimensions[k];
  return found >= axes;
}

/* Copies the variables that an attribute lists, and gives a new one the list of those that suit it. The attribute is
 * that of its namesake, if there is one that has it. */
static int copy_listed(const copying *c, int id, const char *attribute) {
  char listed[LIST_BYTES], kept[LIST_BYTES] = "", *rest = NULL;
  size_t length = 0;
  netcdf_variable like;
  if (!find_near(c->like, c->file->variables[id].name, &like) ||
      nc_inq_attid(like.group, like.id, attribute, &(int){0}) != NC_NOERR)
    like = c->like;
  netcdf_text(like, attribute, listed, sizeof listed);
  for (const char *name = strtok_r(listed, " ", &rest); name; name = strtok_r(NULL, " ", &rest)) {
    CHECK(copy_coordinate(c, like, name));
    if (suits(c, name, &c->file->variables[id]))
      length += (size_t)snprintf(kept + length, sizeof kept - length, "%s%s", length ? " " : "", name);
  }
  return length > 0 ? nc_put_att_text(c->made, id, attribute, length, kept) : NC_NOERR;
}

static int copy_all(const copying *c) {
  for (const new_dimension *d = c->file->dimensions; d < c->file->dimensions + c->file->dimension_count; d++)
    if (d->inherited) CHECK(copy_coordinate(c, c->like, d->name));
  for (int id = 0; id < c->file->variable_count; id++) {
    CHECK(copy_listed(c, id, "coordinates"));
    CHECK(copy_listed(c, id, "grid_mapping"));
  }
  return NC_NOERR;
}

int netcdf_inherit_coordinates(int made, const new_file *file, complaint *warning) {
  copying c = {.made = made, .file = file, .warning = warning};
  int origin = 0;
  CHECK(nc_open(file->origins->path, NC_NOWRITE, &origin));
  const int error = netcdf_find(origin, file->like, &c.like) ? copy_all(&c) : NC_ENOTVAR;
  nc_close(origin);
  return error;
}

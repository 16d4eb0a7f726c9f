/* Copies coordinates to a new file: those of its inherited dimensions, and those that CF's attributes name. */
#include "io/netcdf/module/parts.h"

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

/* False unless it has a plain type, and all its dimensions are inherited, and long enough but for the first. */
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
    if (id < 0 || (id == 0 && axis > 0)) return false;
    const new_dimension *own = &c->file->dimensions[id];
    if (id > 0 && (int64_t)found->lengths[axis] != own->skipped + own->length) return false;
  }
  return found->type <= NC_MAX_ATOMIC_TYPE;
}

/* `before` counts the rows of earlier origins. */
static int copy_values(const copying *c, const coordinate *v, int id, int64_t before) {
  size_t from[NETCDF_AXIS_LIMIT] = {0}, to[NETCDF_AXIS_LIMIT] = {0}, counts[NETCDF_AXIS_LIMIT] = {1}, size = 0, row = 1;
  nc_inq_type(v->from.group, v->type, NULL, &size);
  for (int axis = 0; axis < v->axes; axis++) {
    const int64_t shift = (axis == 0 ? before : 0) - c->file->dimensions[v->ids[axis]].skipped;
    from[axis] = (size_t)MAX(-shift, 0);
    to[axis] = (size_t)MAX(shift, 0);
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

/* Goes through the later origins' parts of a coordinate: to copy them to a variable, or for the id -1 to check them. */
static int visit_later(const copying *c, const char *name, const coordinate *first, int id) {
  int error = NC_NOERR;
  int64_t before = (int64_t)first->lengths[0];
  for (int i = 1; i < c->file->origin_count && error == NC_NOERR; i++) {
    int origin = 0;
    netcdf_variable like;
    coordinate part = {0};
    CHECK(nc_open(c->file->origins[i], NC_NOWRITE, &origin));
    if (!netcdf_find(origin, c->file->like, &like) || !describe(c, like, name, &part) || part.type != first->type ||
        part.axes != first->axes || memcmp(part.ids, first->ids, (size_t)part.axes * sizeof *part.ids) != 0 ||
        !mean_the_same(first->from, part.from))
      error = NC_EINVAL;
    else if (id >= 0)
      error = copy_values(c, &part, id, before);
    before += (int64_t)part.lengths[0];
    nc_close(origin);
  }
  return error;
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

/* Sets `copied` if the new file now has the coordinate. */
static int copy_coordinate(const copying *c, const char *name, bool *copied) {
  coordinate found = {0};
  int id = 0;
  *copied = nc_inq_varid(c->made, name, &id) == NC_NOERR && id >= c->file->variable_count;
  if (nc_inq_varid(c->made, name, &id) == NC_NOERR || strchr(name, '/') || !describe(c, c->like, name, &found))
    return NC_NOERR;
  const bool joined = found.axes > 0 && found.ids[0] == 0;
  if (joined && visit_later(c, name, &found, -1) != NC_NOERR) {
    complain(c->warning, "the coordinate '%s' is left out, since the files do not all have it in the same units", name);
    return NC_NOERR;
  }

  CHECK(nc_def_var(c->made, name, found.type, found.axes, found.ids, &id));
  CHECK(copy_attributes(c, found.from, id));
  CHECK(copy_values(c, &found, id, 0));
  *copied = true;
  return joined ? visit_later(c, name, &found, id) : NC_NOERR;
}

/* Copies the variables that an attribute lists, and gives the new ones the list of those that could be. */
static int copy_listed(const copying *c, const char *attribute) {
  char listed[LIST_BYTES], kept[LIST_BYTES] = "", *rest = NULL;
  size_t length = 0;
  netcdf_text(c->like, attribute, listed, sizeof listed);
  for (const char *name = strtok_r(listed, " ", &rest); name; name = strtok_r(NULL, " ", &rest)) {
    bool copied = false;
    CHECK(copy_coordinate(c, name, &copied));
    if (copied) length += (size_t)snprintf(kept + length, sizeof kept - length, "%s%s", length ? " " : "", name);
  }
  for (int i = 0; length > 0 && i < c->file->variable_count; i++)
    CHECK(nc_put_att_text(c->made, i, attribute, length, kept));
  return NC_NOERR;
}

static int copy_all(const copying *c) {
  for (const new_dimension *d = c->file->dimensions; d < c->file->dimensions + c->file->dimension_count; d++)
    if (d->inherited) CHECK(copy_coordinate(c, d->name, &(bool){false}));
  CHECK(copy_listed(c, "coordinates"));
  return copy_listed(c, "grid_mapping");
}

int netcdf_inherit_coordinates(int made, const new_file *file, complaint *warning) {
  copying c = {.made = made, .file = file, .warning = warning};
  int origin = 0;
  CHECK(nc_open(file->origins[0], NC_NOWRITE, &origin));
  const int error = netcdf_find(origin, file->like, &c.like) ? copy_all(&c) : NC_ENOTVAR;
  nc_close(origin);
  return error;
}

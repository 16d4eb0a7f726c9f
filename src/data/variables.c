/* What a model remembers of the variables that it was trained on. */
#include "data/data.h"

#include "base/names.h"
#include "io/format.h"

static const char *key_of(role role, bool listed) {
  if (role == ROLE_TARGETS) return listed ? "target_variables" : "target_variable";
  return listed ? "feature_variables" : "feature_variable";
}

static void note_member(pool *pool, json_t *list, const collection_member *m) {
  json_t *note = json_put(pool, list, NULL, json_object());
  json_put(pool, note, "name", json_from_text(m->name));
  if (m->units) json_put(pool, note, "units", json_from_text(m->units));
  json_t *shape = json_put(pool, note, "shape", json_array()),
         *dimensions = json_put(pool, note, "dimensions", json_array());
  for (int axis = 0; axis < m->axes; axis++) {
    json_put(pool, shape, NULL, json_integer(m->shape[axis]));
    json_put(pool, dimensions, NULL, json_from_text(or_empty(m->dimensions[axis])));
  }
  if (m->channel_axis >= 0) json_put(pool, note, "channel_axis", json_integer(m->channel_axis));
}

/* An array of a NumPy archive has a name too, but seldom the same in another. */
void port_note_variables(pool *pool, port *port, const source *file) {
  const collection *facts = file->collection;
  if (!facts || !(facts->listed || facts->has_variables)) return;
  json_t *list = json_put(pool, port->notes, key_of(port->role, facts->listed), json_array());
  for (int i = 0; i < facts->member_count; i++) note_member(pool, list, &facts->members[i]);
}

const json_t *variables_in(const json_t *notes, role role, bool *listed) {
  *listed = json_object_get(notes, key_of(role, true)) != NULL;
  const json_t *list = json_object_get(notes, key_of(role, *listed));
  return json_array_size(list) > 0 && json_array_size(list) <= COLLECTION_VARIABLE_LIMIT ? list : NULL;
}

static const char *text_or_null(const json_t *value) {
  return json_string_length(value) > 0 ? json_string_value(value) : NULL;
}

collection_member variable_from_note(const json_t *note) {
  const json_t *shape = json_object_get(note, "shape"), *channel_axis = json_object_get(note, "channel_axis");
  collection_member m = {.name = or_empty(json_string_value(json_object_get(note, "name"))),
                         .units = text_or_null(json_object_get(note, "units")),
                         .axes = (int)MIN(json_array_size(shape), SOURCE_AXIS_LIMIT - 1),
                         .channel_axis = -1};
  for (int axis = 0; axis < m.axes; axis++) {
    m.shape[axis] = MAX(json_integer_value(json_array_get(shape, (size_t)axis)), 0);
    m.dimensions[axis] = text_or_null(json_array_get(json_object_get(note, "dimensions"), (size_t)axis));
    if (channel_axis && json_integer_value(channel_axis) == axis) m.channel_axis = axis;
  }
  return m;
}

static const char *name_at(const json_t *list, size_t index) {
  return variable_from_note(json_array_get(list, index)).name;
}

/* Variables of the notes, which can be found by name. */
typedef struct {
  const json_t *list;
  int count;
  const char **names;
  name_table places;
} known_variables;

static shale_status know(pool *pool, const json_t *list, known_variables *known) {
  *known = (known_variables){.list = list, .count = (int)json_array_size(list)};
  known->names = POOL_NEW(pool, const char *, known->count);
  for (int i = 0; known->names && i < known->count; i++)
    names_add(pool, &known->places, known->names[i] = name_at(list, (size_t)i), &known->names[i]);
  return pool->status;
}

/* A variable of another name stands for the one in its place. */
static int place_of(const known_variables *known, const char *name, int own_place) {
  const char **found = names_find(&known->places, or_empty(name));
  return found ? (int)(found - known->names) : own_place;
}

static shale_status check_place(const known_variables *known, const char *path, const char *whose, const char *name,
                                int place) {
  if (place_of(known, name, place) == place) return SHALE_OK;
  return REFUSE("%s: %s has '%s' in another place; list the variables as [%s]", path, whose, name,
                names_phrase(known->names, known->count).text);
}

/* Variables of one column each are put in order by their names, as a table's are. */
shale_status variables_adopt(const data *data, port *port, const json_t *stored, const char *path) {
  bool listed = false;
  const json_t *theirs = variables_in(stored, port->role, &listed),
               *own = variables_in(port->notes, port->role, &(bool){false});
  if (!theirs) return SHALE_OK;
  if (!data->state) json_put(data->pool, port->notes, key_of(port->role, listed), json_incref((json_t *)theirs));
  if (!own || port_column_names(port)) return SHALE_OK;

  known_variables known;
  TRY(know(data->pool, theirs, &known));
  for (size_t i = 0; i < json_array_size(own); i++)
    TRY(check_place(&known, path, "its model", name_at(own, i), (int)i));
  return SHALE_OK;
}

/* `doubted` becomes a variable that has other units, if there is one. */
static shale_status compare(pool *pool, const json_t *notes, role role, const source *file, bool by_place,
                            collection_member doubted[2]) {
  const collection *facts = file->collection;
  bool listed = false;
  const json_t *list = variables_in(notes, role, &listed);
  if (!facts || !list || listed != facts->listed) return SHALE_OK;

  known_variables known;
  TRY(know(pool, list, &known));
  for (int i = 0; i < facts->member_count && known.count == facts->member_count; i++) {
    const collection_member *own = &facts->members[i];
    if (!by_place && !file->names) TRY(check_place(&known, file->name, "training", own->name, i));
    const collection_member other =
        variable_from_note(json_array_get(list, (size_t)(by_place ? i : place_of(&known, own->name, i))));
    TRY(collection_check_member(pool, *facts->files, facts, i, "training", &other));
    if (!collection_units_differ(own, &other)) continue;
    doubted[0] = *own;
    doubted[1] = other;
  }
  return SHALE_OK;
}

shale_status variables_check(pool *pool, const json_t *notes, role role, const source *file, bool by_place) {
  collection_member doubted[2] = {0};
  TRY(comm_agree(&file->context->comm, compare(pool, notes, role, file, by_place, doubted)));
  if (doubted->units)
    SOURCE_WARN(file, "%s: '%s' has the units '%s', but training had '%s'; nothing is converted", file->name,
                doubted->name, doubted->units, doubted[1].units);
  return SHALE_OK;
}

shale_status variables_recall(pool *pool, const json_t *notes, const end_facts *input, const char *const *path,
                              collection_request *request) {
  bool listed = false;
  const json_t *list = variables_in(notes, ROLE_FEATURES, &listed);
  *request = (collection_request){.paths = path, .path_count = 1, .remembered = true};
  if (!list) return SHALE_OK;

  const collection_member first = variable_from_note(json_array_get(list, 0));
  request->knows_sample_axes = true;
  request->sample_axes = first.axes;
  request->member = listed ? NULL : first.name;
  if (!listed) return SHALE_OK;

  const char **names = POOL_NEW(pool, const char *, (int64_t)json_array_size(list));
  if (!names) return SHALE_ERROR_MEMORY;
  for (size_t i = 0; i < json_array_size(list); i++) names[i] = name_at(list, i);
  request->variables = names;
  request->variable_count = (int)json_array_size(list);
  request->flat = input->grid.axes == 0;
  request->grid_axes = input->grid.axes;
  request->channels_last = first.channel_axis < 0 ? input->order == ORDER_CHANNELS_LAST : first.channel_axis > 0;
  return SHALE_OK;
}

/* Returns the channels of the variable that has one, which becomes a number among those; or 0. */
static int64_t find_variable(const port *output, int64_t *index, collection_member *found) {
  bool listed = false;
  const json_t *list = variables_in(output->notes, ROLE_TARGETS, &listed);
  const bool on_cells = output->end.grid.axes > 0 || json_object_get(output->notes, "snapshots");
  for (size_t i = 0; i < json_array_size(list); i++) {
    *found = variable_from_note(json_array_get(list, i));
    int64_t count = found->channel_axis < 0 ? 1 : found->shape[found->channel_axis];
    if (!on_cells) count = shape_count(found->axes, found->shape);
    if (!listed) count = output->loss->target_rows;
    if (*index < count) return count;
    *index -= count;
  }
  return 0;
}

const char *port_channel_name(pool *pool, const port *output, int64_t index) {
  const char *name = json_string_value(json_array_get(port_column_names(output), (size_t)index));
  if (name) return name;

  collection_member variable;
  int64_t within = index;
  const int64_t count = find_variable(output, &within, &variable);
  if (count == 1) return variable.name;
  return or_empty(count > 1 ? pool_format(pool, "%s[%" PRId64 "]", variable.name, within)
                            : pool_format(pool, "%" PRId64, index));
}

const char *port_channel_units(const port *output, int64_t index) {
  collection_member variable;
  return find_variable(output, &index, &variable) > 0 ? variable.units : NULL;
}

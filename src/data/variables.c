/* What a model remembers of the variables that it was trained on. */
#include "data/data.h"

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
  for (size_t i = 0; i < json_array_size(list); i++) names[i] = variable_from_note(json_array_get(list, i)).name;
  request->variables = names;
  request->variable_count = (int)json_array_size(list);
  request->flat = input->grid.axes == 0;
  request->grid_axes = input->grid.axes;
  request->channels_last = first.channel_axis < 0 ? input->order == ORDER_CHANNELS_LAST : first.channel_axis > 0;
  return SHALE_OK;
}

const char *port_channel_name(pool *pool, const port *output, int64_t index) {
  const char *name = json_string_value(json_array_get(port_column_names(output), (size_t)index));
  if (name) return name;

  bool listed = false;
  const json_t *list = variables_in(output->notes, ROLE_TARGETS, &listed);
  const bool on_cells = output->end.grid.axes > 0 || json_object_get(output->notes, "snapshots");
  for (int64_t i = 0, within = index; i < (int64_t)json_array_size(list); i++) {
    const collection_member m = variable_from_note(json_array_get(list, (size_t)i));
    const int64_t count = !listed              ? output->loss->target_rows
                          : !on_cells          ? shape_count(m.axes, m.shape)
                          : m.channel_axis < 0 ? 1
                                               : m.shape[m.channel_axis];
    if (within < count) return count == 1 ? m.name : or_empty(pool_format(pool, "%s[%" PRId64 "]", m.name, within));
    within -= count;
  }
  return or_empty(pool_format(pool, "%" PRId64, index));
}

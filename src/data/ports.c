/* Finds a job's ports from the names in its keys, and binds them to a model. */
#include "data/data.h"

#include <stdio.h>
#include <string.h>

static const char edge_name[] = "edge_input";

bool option_names_ports(const option *node) {
  static const char *const of_a_file[] = {"file", "variables", "separator", "decimal", "header", "skip"};
  if (!node || node->kind != OPTION_MAP || node->count == 0) return false;
  for (const option *child = node->first; child; child = child->next)
    for (int i = 0; i < COUNT(of_a_file); i++)
      if (strcmp(child->key, of_a_file[i]) == 0) return false;
  return true;
}

const option *port_value(const port *port, const option *node) {
  return option_names_ports(node) ? option_find(node, or_empty(port->name)) : node;
}

const char *port_key(pool *pool, const port *port, const char *key) {
  return key && port->has_peers ? pool_format(pool, "%s.%s", key, port->name) : key;
}

phrase port_phrase(const port *output) {
  phrase result = {"the last layer"};
  if (output->name) snprintf(result.text, sizeof result.text, "the output '%s'", output->name);
  return result;
}

shale_status data_check_names(const data *data, role role, const option *node) {
  if (!node || !option_names_ports(node)) return SHALE_OK;
  for (const option *child = node->first; child; child = child->next) {
    suggestion nearest = {.typed = child->key};
    bool known = false;
    for (const port *p = data->ports; p < data->ports + data->port_count; p++) {
      if (!p->name || (p->role == ROLE_TARGETS) != (role == ROLE_TARGETS)) continue;
      known |= strcmp(p->name, child->key) == 0;
      suggestion_offer(&nearest, p->name);
    }
    if (!known)
      return OPTION_REFUSE(child, "%s has '%s', which is none of the job's %s%s", node->key, child->key,
                           port_notes_key(role), suggestion_phrase(&nearest).text);
  }
  return SHALE_OK;
}

/* The first of two keys of the training part that names ports, or NULL. */
static const option *naming_key(const data *data, const char *files, const char *columns) {
  const option *training = option_find(data->node, "train");
  if (option_names_ports(option_find(training, files))) return option_find(training, files);
  return option_names_ports(option_find(training, columns)) ? option_find(training, columns) : NULL;
}

/* `names` is a mapping whose keys are the names, or a list of them, or one; without any, there is one port even so. */
static shale_status add_ports(data *data, role role, const option *names, const char *usual_name) {
  port *first = data->ports + data->port_count;
  const option *item = names && names->kind != OPTION_SCALAR ? names->first : names;
  for (; item; item = item == names ? NULL : item->next) {
    const char *name = names->kind == OPTION_MAP ? item->key : item->text;
    if (!name) return OPTION_REFUSE(item, "%s must be names of layers", names->key);
    if (option_is_null(item) || (role == ROLE_FEATURES && strcmp(name, edge_name) == 0)) continue;
    for (const port *p = first; p < data->ports + data->port_count; p++)
      if (strcmp(p->name, name) == 0) return OPTION_REFUSE(item, "%s has '%s' twice", names->key, name);
    data->ports[data->port_count++] = (port){.role = role, .name = name};
  }
  if (first == data->ports + data->port_count)
    data->ports[data->port_count++] = (port){.role = role, .name = usual_name};

  const bool has_peers = data->ports + data->port_count - first > 1;
  json_t *group = has_peers ? json_put(data->pool, data->notes, port_notes_key(role), json_object()) : NULL;
  for (port *p = first; p < data->ports + data->port_count; p++) {
    p->has_peers = has_peers;
    p->notes = has_peers ? json_put(data->pool, group, p->name, json_object()) : data->notes;
  }
  return data->pool->status;
}

/* The model checks these keys. */
static void read_declaration(port *input, const option *node) {
  options reader;
  const option *shape = option_find(node, "shape");
  input->is_field = option_find(node, "field") != NULL;
  if (!input->is_field) return;
  options_open(&reader, node);
  input->order = options_choice(&reader, "field", ORDER_CHANNELS_FIRST, FIELD_ORDERS);
  if (shape) input->grid_axes = MAX(shape->count, 1) - (input->order != ORDER_SCALAR);
}

shale_status data_find_ports(data *data, const option *inputs, const option *outputs) {
  if (inputs && inputs->kind != OPTION_MAP)
    return OPTION_REFUSE(inputs, "inputs is no mapping; expected widths or shapes by name, as in {input: 784}");
  const option *of_features = naming_key(data, "features", "columns");
  const option *names[] = {of_features ? of_features : inputs,
                           outputs ? outputs : naming_key(data, "targets", "target")};
  int room = ROLES;
  for (int i = 0; i < COUNT(names); i++) {
    if (names[i] && names[i]->count > PORT_LIMIT)
      return OPTION_REFUSE(names[i], "%s has %d names, past the limit of %d", names[i]->key, names[i]->count,
                           PORT_LIMIT);
    room += names[i] ? names[i]->count : 0;
  }
  if (outputs && outputs->kind == OPTION_MAP)
    return OPTION_REFUSE(outputs, "outputs is a mapping; expected a list of layers' names");
  data->ports = POOL_NEW(data->pool, port, room);
  if (!data->ports) return SHALE_ERROR_MEMORY;

  TRY(add_ports(data, ROLE_FEATURES, names[0], "input"));
  data->input_count = data->port_count;
  for (port *p = data->ports; p < data->ports + data->input_count; p++)
    read_declaration(p, option_find(inputs, p->name));
  TRY(add_ports(data, ROLE_TARGETS, names[1], NULL));
  data->output_count = data->port_count - data->input_count;
  TRY(add_ports(data, ROLE_EDGE_FEATURES, NULL, edge_name));
  data->inputs = data->ports;
  data->outputs = data->inputs + data->input_count;
  data->edges = data->outputs + data->output_count;
  return data_check_names(data, ROLE_FEATURES, inputs);
}

shale_status data_require_single_ports(const data *data, const char *subject) {
  if (data->input_count == 1 && data->output_count == 1) return SHALE_OK;
  return OPTION_REFUSE(data->node, "the job names %d %s, but %s give one", MAX(data->input_count, data->output_count),
                       data->input_count > data->output_count ? "inputs" : "outputs", subject);
}

shale_status data_bind(data *data, shale_model *model, shale_trainer *trainer, const loss *losses) {
  const model_facts facts = model_facts_of(model);
  data->model = model;
  data->trainer = trainer;
  data->dtype = facts.dtype;
  data->device = facts.device;
  for (int i = 0; i < data->input_count; i++) data->inputs[i].end = model_input_facts(model, i);
  data->edges->end = model_input_on(model, DOMAIN_EDGES);
  for (int i = 0; i < data->output_count; i++) {
    port *output = &data->outputs[i];
    output->end = model_output_facts(model, i);
    output->loss = losses ? &losses[i] : NULL;
    if (losses) json_put(data->pool, output->notes, "loss", json_string(losses[i].name));
    TRY(data_note_classes(data, output));
  }
  return data->pool->status;
}

/* The files that a job names. */
#include "base/names.h"
#include "data/data.h"
#include "io/field_file.h"

#include <string.h>

static shale_status check_scalar(const option *node, const char *expected) {
  if (node->kind == OPTION_SCALAR) return SHALE_OK;
  return OPTION_REFUSE(node, "%s is a %s; expected %s", node->key ? node->key : "an item",
                       node->kind == OPTION_LIST ? "list" : "mapping", expected);
}

shale_status data_path(const data *data, const option *node, const char **path) {
  TRY(check_scalar(node, "a file's path"));
  *path = pool_format(data->pool, "%s%s", node->text[0] == '/' || strstr(node->text, "://") ? "" : data->folder,
                      node->text);
  return *path ? SHALE_OK : SHALE_ERROR_MEMORY;
}

/* A list, or one alone. */
static shale_status list_texts(pool *pool, const option *node, const char *expected, const char *const **result,
                               int *count) {
  const bool is_list = node->kind == OPTION_LIST;
  *count = is_list ? node->count : 1;
  if (*count == 0) return OPTION_REFUSE(node, "%s is empty; expected %s", node->key ? node->key : "a list", expected);
  const char **texts = POOL_NEW(pool, const char *, *count);
  if (!texts) return SHALE_ERROR_MEMORY;

  const option *item = is_list ? node->first : node;
  for (int i = 0; i < *count; i++, item = item->next) {
    TRY(check_scalar(item, expected));
    texts[i] = item->text;
  }
  *result = texts;
  return SHALE_OK;
}

static shale_status list_variables(pool *pool, const option *node, collection_request *file) {
  name_table seen = {0};
  if (node->count > COLLECTION_VARIABLE_LIMIT)
    return OPTION_REFUSE(node, "variables lists %d, past the limit of %d", node->count, COLLECTION_VARIABLE_LIMIT);
  TRY(list_texts(pool, node, "a variable's name", &file->variables, &file->variable_count));
  for (int i = 0; i < file->variable_count; i++) {
    if (names_find(&seen, file->variables[i]))
      return OPTION_REFUSE(node, "variables has '%s' twice", file->variables[i]);
    names_add(pool, &seen, file->variables[i], file);
  }
  return pool->status;
}

static shale_status read_file_keys(const data *data, const option *node, collection_request *file) {
  *file = (collection_request){.folder = data->folder};
  if (node->kind == OPTION_MAP) {
    options reader;
    options_open(&reader, node);
    options_require(&reader, "file");
    const option *variables = options_node(&reader, "variables");
    file->text = source_options_from(&reader);
    TRY(options_close(&reader));
    if (variables) TRY(list_variables(data->pool, variables, file));
    node = option_find(node, "file");
  }
  return list_texts(data->pool, node, "a file's path", &file->paths, &file->path_count);
}

static shale_status name_file(const data *data, const option *node, collection_request *file) {
  return comm_agree(&data->context->comm, read_file_keys(data, node, file));
}

shale_status data_name_single_file(const data *data, const option *node, named_file *file) {
  collection_request request;
  TRY(name_file(data, node, &request));
  if (request.variables) return OPTION_REFUSE(node, "%s takes no variables; name one as FILE:NAME", node->key);
  file->text = request.text;
  return comm_agree(&data->context->comm,
                    data_path(data, node->kind == OPTION_MAP ? option_find(node, "file") : node, &file->path));
}

shale_status data_arrange_file(const data *data, const option *node, collection_request *file) {
  collection_request own;
  TRY(name_file(data, node, &own));
  file->folder = own.folder;
  file->paths = own.paths;
  file->path_count = own.path_count;
  file->variables = own.variables;
  file->variable_count = own.variable_count;
  if (own.text.separator) file->text.separator = own.text.separator;
  if (own.text.decimal) file->text.decimal = own.text.decimal;
  if (own.text.header) file->text.header = own.text.header;
  if (own.text.skip) file->text.skip = own.text.skip;
  return SHALE_OK;
}

shale_status data_open_source(data *data, const option *node, const collection_request *like, source **result) {
  collection_request file = like ? *like : (collection_request){.flat = true};
  TRY(data_arrange_file(data, node, &file));
  return collection_open(data->pool, data->context, &file, result);
}

/* The model is not built yet, so an output is taken to be like the first input that is a field. */
collection_request data_arrangement_of(const data *data, const port *port) {
  const bool is_output = port->role == ROLE_TARGETS;
  for (int i = data->input_count - 1; is_output && i >= 0; i--)
    if (data->inputs[i].is_field) port = &data->inputs[i];
  const bool has_channel_axis = port->order != ORDER_SCALAR || port->gains_channels;
  return (collection_request){.flat = !port->is_field,
                              .channels_last = port->order == ORDER_CHANNELS_LAST,
                              .grid_axes = port->shape.dimensions > 0 ? port->shape.dimensions - has_channel_axis
                                                                      : port->grid_axes};
}

void port_take_shape(port *input, const source *file, int64_t times) {
  const field_order stored = source_order(file, input->order);
  const int axes = MAX(file->axes - 1, 0);
  int64_t channels = 0;
  grid_shape grid;
  input->width = file->columns * times;
  input->shape.dimensions = axes;
  memcpy(input->shape.extents, file->shape + 1, (size_t)axes * sizeof *file->shape);
  if (field_read_extents(stored, axes, file->shape + 1, &channels, &grid) != SHALE_OK) return; /* the model says why */

  input->gains_channels = input->order == ORDER_SCALAR && channels * times > 1;
  input->shape.dimensions = field_list_extents(input->order, channels * times, grid, input->shape.extents);
}

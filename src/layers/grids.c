/* A layer's grid, and its keys that have a value for each axis. */
#include "layers/grids.h"

const layer *layer_field_input(const layer *l) {
  for (int i = 0; i < l->input_count; i++)
    if (layer_is_field(l->inputs[i])) return l->inputs[i];
  return NULL;
}

static grid_shape grid_of(const layer *l, const grid_shape *known) { return known ? known[l->position] : l->grid; }

shale_status layer_find_grid(const layer *l, const grid_shape *known, grid_shape *result) {
  const layer *first = layer_field_input(l);
  grid_shape shape = first ? grid_of(first, known) : (grid_shape){0};
  for (int i = 0; first && i < l->input_count; i++) {
    const grid_shape other = grid_of(l->inputs[i], known);
    if (other.axes > 0 && !grid_shapes_equal(shape, other))
      return REFUSE("layer '%s' needs inputs on one grid, but '%s' is on %s cells and '%s' on %s", l->name, first->name,
                    grid_phrase(shape).text, l->inputs[i]->name, grid_phrase(other).text);
  }

  shale_status status = l->type->regrid ? l->type->regrid(l, &shape) : SHALE_OK;
  if (status == SHALE_OK && shape.axes > 0) status = grid_check_shape(shape.axes, shape.size + grid_first_axis(shape));
  *result = shape;
  return status == SHALE_OK ? status : FAIL(status, "layer '%s': %s", l->name, shale_error_message());
}

shape layer_sample_shape(const layer *l, grid_shape grid) {
  shape result = l->shape;
  if (grid.axes > 0) result.dimensions = field_list_extents(l->order, l->width, grid, result.extents);
  return result;
}

int64_t layer_sample_entries(const layer *l) {
  int64_t entries = l->width;
  return layer_is_field(l) && __builtin_mul_overflow(l->width, grid_cells(l->grid), &entries) ? INT64_MAX : entries;
}

const option *layer_axis_option(const layer *layer, options *reader, const char *key, int axis) {
  const option *node = options_node(reader, key);
  const int position = axis - grid_first_axis(layer->grid);
  if (!node || position < 0) return NULL;
  if (node->kind == OPTION_SCALAR) return node;
  if (node->kind == OPTION_MAP || node->count != layer->grid.axes) {
    fault_keep(&reader->fault,
               OPTION_REFUSE(node, "layer '%s': %s has %d values, but its input's grid, %s, has %d ax%ss", layer->name,
                             key, node->count, grid_phrase(layer->grid).text, layer->grid.axes,
                             layer->grid.axes == 1 ? "i" : "e"));
    return NULL;
  }

  const option *item = node->first;
  for (int i = 0; i < position; i++) item = item->next;
  return item;
}

void layer_read_axes(const layer *layer, options *reader, const char *key, int64_t least, int64_t values[GRID_AXES]) {
  for (int axis = 0; axis < GRID_AXES; axis++) {
    const option *node = layer_axis_option(layer, reader, key, axis);
    if (!node) continue;
    option named = *node;
    named.key = key;
    int64_t value = 0;
    const shale_status status = option_to_integer(&named, least, TAPS_LIMIT, &value);
    if (status == SHALE_OK) values[axis] = value;
    fault_keep(&reader->fault, status);
  }
}

grid_shape layer_read_kernel(const layer *layer, options *reader) {
  const grid_shape point = {.axes = layer->grid.axes, .size = {1, 1, 1}};
  grid_shape kernel = point;
  options_require(reader, "kernel");
  layer_read_axes(layer, reader, "kernel", 1, kernel.size);
  if ((double)kernel.size[0] * (double)(kernel.size[1] * kernel.size[2]) <= TAPS_LIMIT) return kernel;
  fault_keep(&reader->fault,
             OPTION_REFUSE(options_node(reader, "kernel"), "layer '%s': a kernel of %s is past the limit of %d taps",
                           layer->name, grid_phrase(kernel).text, TAPS_LIMIT));
  return point;
}

shale_status refuse_kernel(grid_shape grid, const int64_t spans[GRID_AXES]) {
  const grid_shape kernel = grid_shape_of(grid.axes, spans + grid_first_axis(grid));
  return REFUSE("its kernel spans %s cells, which do not fit its input's %s with the padding", grid_phrase(kernel).text,
                grid_phrase(grid).text);
}

shale_status require_own_grid(const layer *layer, grid_shape given) {
  const grid_shape own = layer->inputs[0]->grid;
  if (grid_shapes_equal(given, own)) return SHALE_OK;
  return REFUSE("its input is on %s cells, but %s takes only the %s that the model was built for",
                grid_phrase(given).text, layer->type_name, grid_phrase(own).text);
}

value *call_count_cells(tape *tape, const layer_call *call) {
  value *lengths = call->lengths.of_samples;
  if (lengths) return tape_cast(tape, tape_map(tape, "maximum(a, 1)", &lengths, 1, NULL), SHALE_F64);
  const double cells = (double)grid_cells(call->inputs[0]->form.domain->grid->shape);
  return tape_fill(tape, cells, (form){.channels = 1, .columns = 1, .dtype = SHALE_F64});
}

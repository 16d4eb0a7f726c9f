/* spectral: a Fourier layer, which mixes the channels of each of the lowest modes, and drops the others. */
#include <inttypes.h>

#include "layers/grids.h"

/* The settings are the modes, as the shape of a small grid. */
static shale_status configure(layer *layer, options *reader) {
  grid_shape *modes = layer->settings;
  *modes = (grid_shape){.axes = layer->grid.axes, .size = {1, 1, 1}};
  options_require(reader, "channels");
  options_require(reader, "modes");
  layer_read_axes(layer, reader, "modes", 1, modes->size);
  layer_set_width(layer, options_integer(reader, "channels", 1, 1, WIDTH_LIMIT));
  layer_read_activation(layer, reader);

  const int64_t inputs = layer->inputs[0]->width;
  shape extents = {.dimensions = 2, .extents = {inputs, layer->width}};
  double count = 2;
  for (int axis = grid_first_axis(*modes); axis < GRID_AXES; axis++)
    count *= (double)(extents.extents[extents.dimensions++] = modes->size[axis] * (axis < GRID_AXES - 1 ? 2 : 1));
  extents.extents[extents.dimensions++] = 2;
  if (count * (double)MAX(inputs, layer->width) > WIDTH_LIMIT)
    return OPTION_REFUSE(layer->options, "layer '%s': %s modes times its channels are past the limit of %d",
                         layer->name, grid_phrase(*modes).text, WIDTH_LIMIT);

  const initializer usual = {.kind = INITIAL_UNIFORM, .second = 1 / ((double)inputs * (double)layer->width)};
  weight *made = layer_add_weight(layer, "weight", inputs, layer->width * (int64_t)count, usual);
  if (made) made->shape = extents;
  return SHALE_OK;
}

static shale_status regrid(const layer *layer, grid_shape *shape) {
  const grid_shape modes = *(const grid_shape *)layer->settings;
  grid_shape most = *shape;
  bool fit = true;
  for (int axis = grid_first_axis(modes); axis < GRID_AXES; axis++) {
    most.size[axis] = shape->size[axis] / 2 + (axis == GRID_AXES - 1);
    fit &= modes.size[axis] <= most.size[axis];
  }
  return fit ? SHALE_OK
             : REFUSE("it keeps %s modes, but its input's %s cells have only %s", grid_phrase(modes).text,
                      grid_phrase(*shape).text, grid_phrase(most).text);
}

static value *describe(tape *tape, const layer_call *call) {
  return tape_filter(tape, call_weight(call, "weight"), call->inputs[0],
                     ((const grid_shape *)call->layer->settings)->size);
}

const layer_type spectral_layer = {.name = "spectral",
                                   .least_inputs = 1,
                                   .most_inputs = 1,
                                   .settings_size = sizeof(grid_shape),
                                   .needs_field = true,
                                   .needs_all_cells = true,
                                   .depends_on_boxes = true,
                                   .format_version = 3,
                                   .configure = configure,
                                   .regrid = regrid,
                                   .describe = describe};

/* flatten and field: from a field to a plain sample with the same entries, and back. fix_grid: one size of grid only.
 */
#include "io/source.h"
#include "layers/grids.h"

static shale_status configure_flatten(layer *layer, options *reader) {
  layer_set_width(layer, layer_sample_entries(layer->inputs[0]));
  return SHALE_OK;
}

static shale_status regrid_flatten(const layer *layer, grid_shape *shape) {
  const grid_shape given = *shape;
  *shape = (grid_shape){0};
  return require_own_grid(layer, given);
}

static value *describe_flatten(tape *tape, const layer_call *call) {
  return tape_flatten(tape, call->inputs[0], call->layer->inputs[0]->order);
}

/* The settings are the grid that a plain input becomes. */
static shale_status configure_field(layer *layer, options *reader) {
  options_require(reader, "order");
  layer->order = (field_order)options_choice(reader, "order", ORDER_SCALAR, FIELD_ORDERS);
  if (layer_is_field(layer) || reader->fault.status != SHALE_OK) return SHALE_OK;

  const shape given = layer->shape;
  int64_t channels = 0;
  if (field_read_extents(layer->order, given.dimensions, given.extents, &channels, layer->settings) != SHALE_OK)
    return OPTION_REFUSE(layer->options, "layer '%s': its input has the shape %s, but %s; reshape it first",
                         layer->name, shape_phrase(given.dimensions, given.extents).text, shale_error_message());
  layer_set_width(layer, channels);
  return SHALE_OK;
}

static shale_status regrid_field(const layer *layer, grid_shape *shape) {
  if (shape->axes == 0) *shape = *(const grid_shape *)layer->settings;
  return SHALE_OK;
}

static value *describe_field(tape *tape, const layer_call *call) {
  if (layer_is_field(call->layer->inputs[0])) return call->inputs[0];
  return tape_unfold(tape, call->inputs[0], call->cells, call->layer->order);
}

static shale_status regrid_fixed(const layer *layer, grid_shape *shape) { return require_own_grid(layer, *shape); }

const layer_type flatten_layer = {.name = "flatten",
                                  .least_inputs = 1,
                                  .most_inputs = 1,
                                  .needs_field = true,
                                  .needs_all_cells = true,
                                  .format_version = 3,
                                  .configure = configure_flatten,
                                  .regrid = regrid_flatten,
                                  .describe = describe_flatten};

const layer_type field_layer = {.name = "field",
                                .least_inputs = 1,
                                .most_inputs = 1,
                                .settings_size = sizeof(grid_shape),
                                .format_version = 3,
                                .configure = configure_field,
                                .regrid = regrid_field,
                                .describe = describe_field};

const layer_type fix_grid_layer = {.name = "fix_grid",
                                   .least_inputs = 1,
                                   .most_inputs = 1,
                                   .needs_field = true,
                                   .needs_all_cells = true,
                                   .format_version = 3,
                                   .regrid = regrid_fixed,
                                   .describe = describe_field};

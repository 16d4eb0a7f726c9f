/* constant: a plain sample that is the layer's weight, whatever its input holds. */
#include "layers/layer.h"

static shale_status configure(layer *layer, options *reader) {
  layer_add_weight(layer, "weight", layer_read_units(layer, reader), 0, initializer_constant(0));
  return SHALE_OK;
}

static shale_status regrid(const layer *layer, grid_shape *shape) {
  *shape = (grid_shape){0};
  return SHALE_OK;
}

/* It reads no cell, so it is no obstacle to tiles. */
static axis_reach reach(const layer *layer, int axis) { return (axis_reach){.down = 1, .up = 1}; }

static value *describe(tape *tape, const layer_call *call) {
  const layer *layer = call->layer;
  return tape_repeat(tape, call_weight(call, "weight"), form_on(tape, tape->domains[layer->kind], layer->width));
}

const layer_type constant_layer = {.name = "constant",
                                   .least_inputs = 1,
                                   .most_inputs = 1,
                                   .takes_sparse = true,
                                   .format_version = 3,
                                   .configure = configure,
                                   .regrid = regrid,
                                   .reach = reach,
                                   .describe = describe};

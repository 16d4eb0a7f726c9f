/* conv and conv_transpose: PyTorch's Conv1d to Conv3d, and their transposes. */
#include <inttypes.h>
#include <math.h>
#include <strings.h>

#include "layers/grids.h"

typedef struct {
  grid_shape kernel;
  int64_t strides[GRID_AXES], dilations[GRID_AXES], spans[GRID_AXES];
  padding paddings[GRID_AXES];
  int64_t further[GRID_AXES]; /* the key output_padding */
  int64_t groups;
  bool transposed;
} settings;

static shale_status read_padding(layer *layer, options *reader, settings *own) {
  const option *node = options_node(reader, "padding");
  const char *word = node && node->kind == OPTION_SCALAR ? node->text : "";
  const bool same = strcasecmp(word, "same") == 0;
  int64_t widths[GRID_AXES] = {0};
  if (!same && strcasecmp(word, "valid") != 0) layer_read_axes(layer, reader, "padding", 0, widths);

  for (int axis = 0; axis < GRID_AXES; axis++) {
    if (same && (own->strides[axis] > 1 || own->transposed))
      return OPTION_REFUSE(node, "layer '%s': padding same does not go with %s; give its width, as in padding: 1",
                           layer->name, own->transposed ? "conv_transpose" : "strides");
    own->paddings[axis].before = same ? (own->spans[axis] - 1) / 2 : widths[axis];
    own->paddings[axis].after = same ? own->spans[axis] / 2 : widths[axis];
  }
  return SHALE_OK;
}

static shale_status add_weights(layer *layer, options *reader, const settings *own) {
  const int64_t inputs = layer->inputs[0]->width, outputs = layer->width;
  if (inputs % own->groups != 0 || outputs % own->groups != 0)
    return OPTION_REFUSE(layer->options,
                         "layer '%s': %" PRId64 " groups must divide both its input's %" PRId64
                         " channels and its own %" PRId64,
                         layer->name, own->groups, inputs, outputs);

  const int64_t fine = (own->transposed ? outputs : inputs) / own->groups, fan_in = fine * grid_cells(own->kernel);
  if (fan_in > WIDTH_LIMIT)
    return OPTION_REFUSE(layer->options,
                         "layer '%s': %" PRId64 " channels times a kernel of %s are past the limit of %d", layer->name,
                         fine, grid_phrase(own->kernel).text, WIDTH_LIMIT);
  const initializer usual = initializer_within(1 / sqrt((double)fan_in));
  layer_add_kernel(layer, own->transposed ? inputs : outputs, fine, own->kernel, usual);
  if (options_flag(reader, "bias", true)) layer_add_weight(layer, "bias", outputs, 0, usual);
  return SHALE_OK;
}

static shale_status configure_either(layer *layer, options *reader, bool transposed) {
  settings *own = layer->settings;
  *own = (settings){.kernel = layer_read_kernel(layer, reader),
                    .strides = {1, 1, 1},
                    .dilations = {1, 1, 1},
                    .groups = options_integer(reader, "groups", 1, 1, WIDTH_LIMIT),
                    .transposed = transposed};
  options_require(reader, "channels");
  layer_set_width(layer, options_integer(reader, "channels", own->groups, 1, WIDTH_LIMIT));
  layer_read_activation(layer, reader);
  layer_read_axes(layer, reader, "stride", 1, own->strides);
  layer_read_axes(layer, reader, "dilation", 1, own->dilations);
  for (int axis = 0; axis < GRID_AXES; axis++)
    own->spans[axis] = own->dilations[axis] * (own->kernel.size[axis] - 1) + 1;

  TRY(read_padding(layer, reader, own));
  return add_weights(layer, reader, own);
}

static shale_status configure_conv(layer *layer, options *reader) {
  TRY(configure_either(layer, reader, false));
  padding *paddings = ((settings *)layer->settings)->paddings;
  layer_read_pad_modes(layer, reader, "padding_mode", paddings);
  if (options_node(reader, "padding_mode") && !options_node(reader, "padding"))
    WARN(&layer->weights->context->comm, "layer '%s': padding_mode has no effect without a padding, such as same",
         layer->name);
  return SHALE_OK;
}

static shale_status configure_transpose(layer *layer, options *reader) {
  settings *own = layer->settings;
  TRY(configure_either(layer, reader, true));
  layer_read_axes(layer, reader, "output_padding", 0, own->further);
  for (int axis = 0; axis < GRID_AXES; axis++)
    if (own->further[axis] >= MAX(own->strides[axis], own->dilations[axis]))
      return OPTION_REFUSE(layer->options, "layer '%s': output_padding must be less than the stride or the dilation",
                           layer->name);
  return SHALE_OK;
}

static shale_status regrid_conv(const layer *layer, grid_shape *shape) {
  const settings *own = layer->settings;
  const grid_shape given = *shape;
  TRY(padding_regrid(own->paddings, shape));
  for (int axis = 0; axis < GRID_AXES; axis++) {
    if (shape->size[axis] < own->spans[axis]) return refuse_kernel(given, own->spans);
    shape->size[axis] = (shape->size[axis] - own->spans[axis]) / own->strides[axis] + 1;
  }
  return SHALE_OK;
}

static shale_status regrid_transpose(const layer *layer, grid_shape *shape) {
  const settings *own = layer->settings;
  const grid_shape given = *shape;
  for (int axis = 0; axis < GRID_AXES; axis++)
    shape->size[axis] = (given.size[axis] - 1) * own->strides[axis] + own->spans[axis] -
                        2 * own->paddings[axis].before + own->further[axis];
  if (shape->size[0] > 0 && shape->size[1] > 0 && shape->size[2] > 0) return SHALE_OK;
  return REFUSE("its padding would leave %s cells of its input's %s", grid_phrase(*shape).text,
                grid_phrase(given).text);
}

static axis_reach reach(const layer *layer, int axis) {
  const settings *own = layer->settings;
  if (!own->transposed) return padding_reach(own->paddings[axis], own->strides[axis]);
  const int64_t overlap = own->spans[axis] - own->strides[axis] - own->paddings[axis].before;
  return (axis_reach){
      .down = 1, .up = own->strides[axis], .edges = {MAX(overlap, 0), MAX(overlap + own->further[axis], 0)}};
}

/* The halo gives zeros, and a wrap that the result's grid shares. Any other padding is written out first. */
static value *describe(tape *tape, const layer_call *call) {
  const settings *own = call->layer->settings;
  const int64_t *inputs = call->inputs[0]->form.domain->grid->shape.size, *outputs = call->cells->grid->shape.size;
  stencil how = {.groups = own->groups, .transposed = own->transposed};
  padding written[GRID_AXES] = {0};
  for (int axis = 0; axis < GRID_AXES; axis++) {
    const padding p = own->paddings[axis];
    const bool wraps = p.mode == PAD_CIRCULAR && outputs[axis] * own->strides[axis] == inputs[axis];
    if (!wraps && p.mode != PAD_ZEROS) written[axis] = p;
    how.pads_with_zeros |= p.mode == PAD_ZEROS && p.before + p.after > 0;
    how.axes[axis] = (stencil_axis){.taps = own->kernel.size[axis],
                                    .stride = own->strides[axis],
                                    .dilation = own->dilations[axis],
                                    .before = p.before - written[axis].before,
                                    .wraps = wraps};
  }

  return tape_convolve(tape, how, call_weight(call, "weight"), describe_padded(tape, call->inputs[0], written),
                       call_weight(call, "bias"), call->cells);
}

const layer_type conv_layer = {.name = "conv",
                               .least_inputs = 1,
                               .most_inputs = 1,
                               .settings_size = sizeof(settings),
                               .needs_field = true,
                               .format_version = 3,
                               .configure = configure_conv,
                               .regrid = regrid_conv,
                               .reach = reach,
                               .describe = describe};

const layer_type conv_transpose_layer = {.name = "conv_transpose",
                                         .least_inputs = 1,
                                         .most_inputs = 1,
                                         .settings_size = sizeof(settings),
                                         .needs_field = true,
                                         .format_version = 3,
                                         .configure = configure_transpose,
                                         .regrid = regrid_transpose,
                                         .reach = reach,
                                         .describe = describe};

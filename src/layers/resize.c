/* resize: PyTorch's F.interpolate, nearest or linear. */
#include <math.h>

#include "layers/grids.h"

typedef enum { RESIZE_NEAREST, RESIZE_LINEAR, RESIZE_BETWEEN_CORNERS } resize_mode;

/* Along each axis, the scale or else the size. */
typedef struct {
  double scales[GRID_AXES];
  int64_t sizes[GRID_AXES];
  resize_mode mode;
} settings;

static shale_status configure(layer *layer, options *reader) {
  settings *own = layer->settings;
  *own = (settings){.sizes = {1, 1, 1},
                    .mode = (resize_mode)options_choice(reader, "mode", RESIZE_NEAREST, "nearest|linear")};
  layer_read_axes(layer, reader, "size", 1, own->sizes);
  for (int axis = 0; axis < GRID_AXES; axis++) {
    const option *scale = layer_axis_option(layer, reader, "scale", axis);
    if (scale) TRY(option_to_real(scale, 1.0 / TAPS_LIMIT, TAPS_LIMIT, &own->scales[axis]));
  }

  if (!options_node(reader, "size") == !options_node(reader, "scale"))
    fault_keep(&reader->fault, OPTION_REFUSE(layer->options, "layer '%s' needs either a scale or a size", layer->name));
  if (!options_flag(reader, "align_corners", false)) return SHALE_OK;
  if (own->mode == RESIZE_NEAREST)
    return OPTION_REFUSE(layer->options, "layer '%s': align_corners needs mode: linear", layer->name);
  own->mode = RESIZE_BETWEEN_CORNERS;
  return SHALE_OK;
}

static shale_status regrid(const layer *layer, grid_shape *shape) {
  const settings *own = layer->settings;
  const grid_shape given = *shape;
  for (int axis = 0; axis < GRID_AXES; axis++)
    shape->size[axis] =
        own->scales[axis] > 0 ? (int64_t)((double)given.size[axis] * own->scales[axis]) : own->sizes[axis];
  if (shape->size[0] > 0 && shape->size[1] > 0 && shape->size[2] > 0) return SHALE_OK;
  return REFUSE("its scale would leave %s cells of its input's %s", grid_phrase(*shape).text, grid_phrase(given).text);
}

/* Only with a power of two do the weights repeat to the last bit. */
static axis_reach reach(const layer *layer, int axis) {
  const settings *own = layer->settings;
  const double scale = own->scales[axis];
  if (frexp(scale, &(int){0}) != 0.5 || own->mode == RESIZE_BETWEEN_CORNERS) return (axis_reach){0};
  const int64_t up = MAX((int64_t)scale, 1), edge = own->mode == RESIZE_LINEAR ? up / 2 : 0;
  return (axis_reach){.down = MAX((int64_t)(1 / scale), 1), .up = up, .edges = {edge, edge}, .echoes = true};
}

/* PyTorch finds the nearest cell in float32, which decides the close cases; on a long axis that would miss by cells. */
static int64_t list_nearest(const window_rule *rule, int64_t output, window_tap *tap) {
  const double place = MAX(rule->inputs, rule->outputs) <= 1 << 20 ? (double)((float)output * (float)rule->scale)
                                                                   : (double)output * rule->scale;
  *tap = (window_tap){.input = MIN((int64_t)place, rule->inputs - 1), .weight = 1};
  return 1;
}

static int64_t list_linear(const window_rule *rule, int64_t output, window_tap *taps) {
  const double place =
      rule->mode == RESIZE_LINEAR ? fmax(((double)output + 0.5) * rule->scale - 0.5, 0) : (double)output * rule->scale;
  const int64_t first = MIN((int64_t)place, rule->inputs - 1);
  const bool at_end = first == rule->inputs - 1;
  taps[1] = (window_tap){.input = first + 1, .weight = at_end ? 0 : place - (double)first};
  taps[0] = (window_tap){.input = first, .weight = 1 - taps[1].weight};
  return at_end ? 1 : 2;
}

static value *describe(tape *tape, const layer_call *call) {
  const settings *own = call->layer->settings;
  window_rule rules[GRID_AXES];
  for (int axis = 0; axis < GRID_AXES; axis++) {
    const int64_t inputs = call->inputs[0]->form.domain->grid->shape.size[axis],
                  outputs = call->cells->grid->shape.size[axis];
    rules[axis] = (window_rule){.inputs = inputs, .outputs = outputs, .most_taps = 2, .mode = (int)own->mode};
    if (inputs == outputs) continue;

    rules[axis].list = own->mode == RESIZE_NEAREST ? list_nearest : list_linear;
    rules[axis].scale = own->scales[axis] > 0 ? 1 / own->scales[axis] : (double)inputs / (double)outputs;
    if (own->mode == RESIZE_BETWEEN_CORNERS) rules[axis].scale = (double)(inputs - 1) / (double)MAX(outputs - 1, 1);
  }
  return tape_window(tape, WINDOW_SUM, rules, call->inputs[0], call->cells);
}

const layer_type resize_layer = {.name = "resize",
                                 .least_inputs = 1,
                                 .most_inputs = 1,
                                 .settings_size = sizeof(settings),
                                 .needs_field = true,
                                 .format_version = 3,
                                 .configure = configure,
                                 .regrid = regrid,
                                 .reach = reach,
                                 .describe = describe};

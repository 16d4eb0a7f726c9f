/* derivative: of every channel of one layer by one feature of a model's input, sample by sample. */
#include "layers/layer.h"

enum { ORDER_LIMIT = 4 };
enum { FUNCTION, VARIABLE };

typedef struct {
  int64_t feature, order;
} settings;

static shale_status configure(layer *layer, options *reader) {
  settings *own = layer->settings;
  const struct shale_layer *function = layer->inputs[FUNCTION], *variable = layer_origin(layer->inputs[VARIABLE]);
  if (variable->type)
    return OPTION_REFUSE(
        layer->options,
        "layer '%s': a derivative is by an input of the model, and '%s' is none; expected inputs: [u, input]",
        layer->name, variable->name);
  if (variable->width > 1) options_require(reader, "feature");
  own->feature = options_integer(reader, "feature", 0, 0, variable->width - 1);
  own->order = options_integer(reader, "order", 1, 1, ORDER_LIMIT);

  layer->derivatives = function->derivatives + (int)own->order;
  if (layer->derivatives <= ORDER_LIMIT) return SHALE_OK;
  return OPTION_REFUSE(layer->options, "layer '%s' would be a derivative of order %d; the limit is %d", layer->name,
                       layer->derivatives, ORDER_LIMIT);
}

/* The input is taken as it was given, and an output is scaled back as its prediction is. */
static value *describe(tape *tape, const layer_call *call) {
  const settings *own = call->layer->settings;
  const layer *function = call->layer->inputs[FUNCTION];
  value *y = call->inputs[FUNCTION], *x = call->given[layer_origin(call->layer->inputs[VARIABLE])->index];
  if (!x) plan_check(tape->plan, REFUSE("a derivative cannot be by sparse features"));
  if (!function->type || !function->type->in_callers_units)
    y = describe_denormalized(tape, y, &function->normalization);

  for (int64_t order = 0; x && order < own->order; order++) y = tape_derive(tape, y, x, own->feature);
  return tape_cast(tape, y, tape->dtype);
}

const layer_type derivative_layer = {.name = "derivative",
                                     .least_inputs = 2,
                                     .most_inputs = 2,
                                     .settings_size = sizeof(settings),
                                     .in_callers_units = true,
                                     .format_version = 3,
                                     .configure = configure,
                                     .describe = describe};

/* sage: PyG's SAGEConv, y = W_l (the mean or maximum of the neighbours) + b + W_r x. */
#include "layers/layer.h"

#include <math.h>

static shale_status configure(layer *layer, options *reader) {
  int64_t units = layer_read_units(layer, reader), features = layer->inputs[0]->width;
  initializer usual = initializer_within(1 / sqrt((double)features));
  *(bool *)layer->settings = options_choice(reader, "reduce", 0, "mean|max");
  layer_add_weight(layer, "lin_l.weight", units, features, usual);
  if (options_flag(reader, "bias", true)) layer_add_weight(layer, "lin_l.bias", units, 0, usual);
  layer_add_weight(layer, "lin_r.weight", units, features, usual);
  return layer_require_kind(layer, DOMAIN_SAMPLES);
}

static value *describe(tape *tape, const layer_call *call) {
  bool maximum = *(bool *)call->layer->settings;
  flow over_neighbours = {
      .maximum = maximum, .target_scale = maximum ? SCALE_NONE : SCALE_MEAN, .bias = call_weight(call, "lin_l.bias")};
  value *neighbours = tape_aggregate_product(tape, call_weight(call, "lin_l.weight"), call->inputs[0], over_neighbours);
  value *own = tape_linear(tape, call_weight(call, "lin_r.weight"), call->inputs[0], NULL);
  return tape_map(tape, "a + b", VALUES(neighbours, own), NULL);
}

const layer_type sage_layer = {.name = "sage",
                               .least_inputs = 1,
                               .most_inputs = 1,
                               .settings_size = sizeof(bool),
                               .uses_graph = true,
                               .takes_sparse = true,
                               .configure = configure,
                               .describe = describe};

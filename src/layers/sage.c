/* sage: PyG's SAGEConv, y = W_l (the mean or maximum of the neighbours) + b + W_r x. */
#include "layers/messages.h"

static shale_status configure(layer *layer, options *reader) {
  int64_t units = layer_read_units(layer, reader), features = layer->inputs[0]->width;
  initializer usual = initializer_within(1 / sqrt((double)features));
  *(bool *)layer->settings = options_choice(reader, "reduce", 0, "mean|max");
  layer_add_weight(layer, "lin_l.weight", units, features, usual);
  if (options_flag(reader, "bias", true)) layer_add_weight(layer, "lin_l.bias", units, 0, usual);
  layer_add_weight(layer, "lin_r.weight", units, features, usual);
  return layer_require_kind(layer, KIND_SAMPLE);
}

static value *record(tape *tape, const layer *layer, value *const *inputs) {
  bool maximum = *(bool *)layer->settings;
  flow over_neighbours = {.maximum = maximum,
                          .target_scale = maximum ? SCALE_NONE : SCALE_MEAN,
                          .bias = layer_weight(tape, layer, "lin_l.bias")};
  value *neighbours =
      tape_aggregate_product(tape, layer_weight(tape, layer, "lin_l.weight"), inputs[0], over_neighbours);
  value *own = tape_linear(tape, layer_weight(tape, layer, "lin_r.weight"), inputs[0], NULL);
  return tape_map(tape, "a + b", VALUES(neighbours, own), NULL);
}

const layer_type sage_layer = {
    "sage", 1, 1, sizeof(bool), .uses_graph = true, .takes_sparse = true, .configure = configure, .record = record};

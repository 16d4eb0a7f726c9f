/* gcn: PyG's GCNConv, y = W x A + b. A has one loop at each node, and weighs an edge by 1 / sqrt(both in-degrees). */
#include "layers/messages.h"

static shale_status configure(layer *layer, options *reader) {
  int64_t units = layer_read_units(layer, reader), features = layer->inputs[0]->width;
  layer_add_weight(layer, "lin.weight", units, features, initializer_glorot(features, units));
  if (options_flag(reader, "bias", true)) layer_add_weight(layer, "bias", units, 0, initializer_constant(0));
  return layer_require_kind(layer, KIND_SAMPLE);
}

static value *record(tape *tape, const layer *layer, value *const *inputs) {
  flow normalized = {.looped = true,
                     .source_scale = SCALE_ROOT,
                     .target_scale = SCALE_ROOT,
                     .bias = layer_weight(tape, layer, "bias")};
  return tape_aggregate_product(tape, layer_weight(tape, layer, "lin.weight"), inputs[0], normalized);
}

const layer_type gcn_layer = {"gcn",           1, 1, .uses_graph = true, .takes_sparse = true, .configure = configure,
                              .record = record};

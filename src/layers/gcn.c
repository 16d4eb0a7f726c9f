/* gcn: PyG's GCNConv, y = W x A + b. A has one loop at each node, and weighs an edge by 1 / sqrt(both in-degrees).
 * With edge weights, those multiply that, and a degree is the sum of them. */
#include "layers/layer.h"

static shale_status configure(layer *layer, options *reader) {
  int64_t units = layer_read_units(layer, reader), features = layer->inputs[0]->width;
  layer_add_weight(layer, "lin.weight", units, features, initializer_glorot(features, units));
  if (options_flag(reader, "bias", true)) layer_add_weight(layer, "bias", units, 0, initializer_constant(0));
  return layer_require_weighted_nodes(layer);
}

/* A loop that is there keeps its weight, and one that is added has the weight 1. */
static value *propagate_weighted(tape *tape, value *x, value *given) {
  const domain *nodes = tape->domains[DOMAIN_SAMPLES];
  block kept, missing;
  graph_loop_marks(tape->plan, nodes->graph, tape->dtype, &kept, &missing);
  value *weights = tape_map(tape, "a * b", VALUES(given, tape_row(tape, kept, tape->domains[DOMAIN_EDGES])), NULL);
  value *added = tape_row(tape, missing, nodes);
  value *degrees = tape_map(tape, "a + b", VALUES(tape_scatter(tape, weights, (flow){0}), added), NULL);
  value *scales = tape_map(tape, "(a != 0) * rsqrt(a + (a == 0))", &degrees, 1, NULL);
  value *scaled = tape_map(tape, "a * b", VALUES(x, scales), NULL);
  value *sums = tape_aggregate(tape, scaled, (flow){.weights = weights});
  return tape_map(tape, "(a + b * c) * d", VALUES(sums, scaled, added, scales), NULL);
}

static value *describe(tape *tape, const layer_call *call) {
  value *weight = call_weight(call, "lin.weight"), *bias = call_weight(call, "bias"), *x = call->inputs[0];
  if (call->layer->input_count == 1) {
    flow normalized = {.looped = true, .source_scale = SCALE_ROOT, .target_scale = SCALE_ROOT, .bias = bias};
    return tape_aggregate_product(tape, weight, x, normalized);
  }
  if (!x->form.sparse && x->form.channels < call->layer->width)
    return tape_linear(tape, weight, propagate_weighted(tape, x, call->inputs[1]), bias);
  value *y = propagate_weighted(tape, tape_linear(tape, weight, x, NULL), call->inputs[1]);
  return bias ? tape_map(tape, "a + b", VALUES(y, bias), NULL) : y;
}

const layer_type gcn_layer = {.name = "gcn",
                              .least_inputs = 1,
                              .most_inputs = 2,
                              .uses_graph = true,
                              .takes_sparse = true,
                              .mixes_kinds = true,
                              .configure = configure,
                              .describe = describe};

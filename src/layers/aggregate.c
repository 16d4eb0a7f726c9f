/* The graph layers without weights: aggregate, degree_norm, gather and scatter. */
#include "layers/layer.h"

shale_status layer_require_kind(const layer *layer, domain_kind kind) {
  if (layer->inputs[0]->kind == kind) return SHALE_OK;
  return OPTION_REFUSE(layer->options, "layer '%s': %s takes %s tensor, but '%s' is %s; use %s first", layer->name,
                       layer->type_name, kind == DOMAIN_EDGES ? "an edge" : "a node", layer->inputs[0]->name,
                       kind == DOMAIN_EDGES ? "a node tensor" : "an edge tensor",
                       kind == DOMAIN_EDGES ? "gather" : "scatter");
}

shale_status layer_require_weighted_nodes(const layer *layer) {
  TRY(layer_require_kind(layer, DOMAIN_SAMPLES));
  const struct shale_layer *weights = layer->input_count > 1 ? layer->inputs[1] : NULL;
  if (!weights || (weights->kind == DOMAIN_EDGES && weights->width == 1)) return SHALE_OK;
  return OPTION_REFUSE(
      layer->options, "layer '%s': its second input is one weight for each edge, but '%s' has %lld for each %s",
      layer->name, weights->name, (long long)weights->width, weights->kind == DOMAIN_EDGES ? "edge" : "node");
}

static value *node_scales(tape *tape, scale_kind kind) {
  const domain *nodes = tape->domains[DOMAIN_SAMPLES];
  return tape_row(tape, graph_scales(tape->plan, nodes->graph, false, kind, tape->dtype), nodes);
}

static void read_reduction(layer *layer, options *reader) {
  static const struct {
    const char *name;
    flow flow;
  } reductions[] = {
      {"sum", {.target_scale = SCALE_NONE}}, {"mean", {.target_scale = SCALE_MEAN}}, {"max", {.maximum = true}}};
  *(flow *)layer->settings = OPTIONS_ROW(reader, "reduce", "sum", reductions)->flow;
}

static shale_status configure_aggregate(layer *layer, options *reader) {
  read_reduction(layer, reader);
  return layer_require_weighted_nodes(layer);
}

static value *describe_aggregate(tape *tape, const layer_call *call) {
  const flow plain = *(flow *)call->layer->settings;
  if (call->layer->input_count == 1) return tape_aggregate(tape, call->inputs[0], plain);
  if (plain.maximum) {
    value *messages =
        tape_map(tape, "a * b", VALUES(tape_gather(tape, call->inputs[0], false, false), call->inputs[1]), NULL);
    return tape_scatter(tape, messages, plain);
  }
  value *sums = tape_aggregate(tape, call->inputs[0], (flow){.weights = call->inputs[1]});
  if (plain.target_scale == SCALE_NONE) return sums;
  return tape_map(tape, "a * b", VALUES(sums, node_scales(tape, plain.target_scale)), NULL);
}

static shale_status configure_degree_norm(layer *layer, options *reader) {
  return layer_require_kind(layer, DOMAIN_SAMPLES);
}

static value *describe_degree_norm(tape *tape, const layer_call *call) {
  return tape_map(tape, "a * b", VALUES(call->inputs[0], node_scales(tape, SCALE_ROOT)), NULL);
}

static shale_status configure_gather(layer *layer, options *reader) {
  *(bool *)layer->settings = options_choice(reader, "end", 0, "source|target");
  layer->kind = DOMAIN_EDGES;
  return layer_require_kind(layer, DOMAIN_SAMPLES);
}

static value *describe_gather(tape *tape, const layer_call *call) {
  return tape_gather(tape, call->inputs[0], false, *(bool *)call->layer->settings);
}

static shale_status configure_scatter(layer *layer, options *reader) {
  read_reduction(layer, reader);
  layer->kind = DOMAIN_SAMPLES;
  return layer_require_kind(layer, DOMAIN_EDGES);
}

static value *describe_scatter(tape *tape, const layer_call *call) {
  return tape_scatter(tape, call->inputs[0], *(flow *)call->layer->settings);
}

const layer_type aggregate_layer = {.name = "aggregate",
                                    .least_inputs = 1,
                                    .most_inputs = 2,
                                    .settings_size = sizeof(flow),
                                    .uses_graph = true,
                                    .mixes_kinds = true,
                                    .configure = configure_aggregate,
                                    .describe = describe_aggregate};
const layer_type degree_norm_layer = {.name = "degree_norm",
                                      .least_inputs = 1,
                                      .most_inputs = 1,
                                      .uses_graph = true,
                                      .configure = configure_degree_norm,
                                      .describe = describe_degree_norm};
const layer_type gather_layer = {.name = "gather",
                                 .least_inputs = 1,
                                 .most_inputs = 1,
                                 .settings_size = sizeof(bool),
                                 .uses_graph = true,
                                 .configure = configure_gather,
                                 .describe = describe_gather};
const layer_type scatter_layer = {.name = "scatter",
                                  .least_inputs = 1,
                                  .most_inputs = 1,
                                  .settings_size = sizeof(flow),
                                  .uses_graph = true,
                                  .configure = configure_scatter,
                                  .describe = describe_scatter};

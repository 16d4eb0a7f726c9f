/* The graph layers without weights: aggregate, degree_norm, gather and scatter. */
#include "layers/messages.h"

shale_status layer_require_kind(const layer *layer, tensor_kind kind) {
  if (layer->inputs[0]->kind == kind) return SHALE_OK;
  return OPTION_REFUSE(layer->options, "layer '%s': %s takes %s tensor, but '%s' is %s; use %s first", layer->name,
                       layer->type_name, kind == KIND_EDGE ? "an edge" : "a node", layer->inputs[0]->name,
                       kind == KIND_EDGE ? "a node tensor" : "an edge tensor",
                       kind == KIND_EDGE ? "gather" : "scatter");
}

shale_status layer_require_weighted_nodes(const layer *layer) {
  TRY(layer_require_kind(layer, KIND_SAMPLE));
  const struct shale_layer *weights = layer->input_count > 1 ? layer->inputs[1] : NULL;
  if (!weights || (weights->kind == KIND_EDGE && weights->width == 1)) return SHALE_OK;
  return OPTION_REFUSE(
      layer->options, "layer '%s': its second input is one weight for each edge, but '%s' has %lld for each %s",
      layer->name, weights->name, (long long)weights->width, weights->kind == KIND_EDGE ? "edge" : "node");
}

static value *node_scales(tape *tape, scale_kind kind) {
  return tape_graph_row(tape, KIND_SAMPLE, graph_scales(tape->plan, tape->graph, false, kind, tape->model->dtype));
}

static void read_reduction(layer *layer, options *reader) {
  enum { SUM, MEAN, MAXIMUM };
  int reduce = options_choice(reader, "reduce", SUM, "sum|mean|max");
  *(flow *)layer->settings =
      (flow){.maximum = reduce == MAXIMUM, .target_scale = reduce == MEAN ? SCALE_MEAN : SCALE_NONE};
}

static shale_status configure_aggregate(layer *layer, options *reader) {
  read_reduction(layer, reader);
  return layer_require_weighted_nodes(layer);
}

static value *record_aggregate(tape *tape, const layer *layer, value *const *inputs) {
  const flow plain = *(flow *)layer->settings;
  if (layer->input_count == 1) return tape_aggregate(tape, inputs[0], plain);
  if (plain.maximum) {
    value *messages = tape_map(tape, "a * b", VALUES(tape_gather(tape, inputs[0], false, false), inputs[1]), NULL);
    return tape_scatter(tape, messages, plain);
  }
  value *sums = tape_aggregate(tape, inputs[0], (flow){.weights = inputs[1]});
  if (plain.target_scale == SCALE_NONE) return sums;
  return tape_map(tape, "a * b", VALUES(sums, node_scales(tape, plain.target_scale)), NULL);
}

static shale_status configure_degree_norm(layer *layer, options *reader) {
  return layer_require_kind(layer, KIND_SAMPLE);
}

static value *record_degree_norm(tape *tape, const layer *layer, value *const *inputs) {
  return tape_map(tape, "a * b", VALUES(inputs[0], node_scales(tape, SCALE_ROOT)), NULL);
}

static shale_status configure_gather(layer *layer, options *reader) {
  *(bool *)layer->settings = options_choice(reader, "end", 0, "source|target");
  layer->kind = KIND_EDGE;
  return layer_require_kind(layer, KIND_SAMPLE);
}

static value *record_gather(tape *tape, const layer *layer, value *const *inputs) {
  return tape_gather(tape, inputs[0], false, *(bool *)layer->settings);
}

static shale_status configure_scatter(layer *layer, options *reader) {
  read_reduction(layer, reader);
  layer->kind = KIND_SAMPLE;
  return layer_require_kind(layer, KIND_EDGE);
}

static value *record_scatter(tape *tape, const layer *layer, value *const *inputs) {
  return tape_scatter(tape, inputs[0], *(flow *)layer->settings);
}

const layer_type aggregate_layer = {"aggregate",
                                    1,
                                    2,
                                    sizeof(flow),
                                    .uses_graph = true,
                                    .mixes_kinds = true,
                                    .configure = configure_aggregate,
                                    .record = record_aggregate};
const layer_type degree_norm_layer = {
    "degree_norm", 1, 1, .uses_graph = true, .configure = configure_degree_norm, .record = record_degree_norm};
const layer_type gather_layer = {
    "gather", 1, 1, sizeof(bool), .uses_graph = true, .configure = configure_gather, .record = record_gather};
const layer_type scatter_layer = {
    "scatter", 1, 1, sizeof(flow), .uses_graph = true, .configure = configure_scatter, .record = record_scatter};

/* gat: PyG's GATConv. Each head weighs a node's edges, one loop among them, by the softmax of
 * leaky_relu(att_src . W x_source + att_dst . W x_target). Only these weights have a column for each edge. */
#include "layers/layer.h"

typedef struct {
  int64_t heads, units;
  bool concat;
  double dropout, slope;
} attention;

static void add_attention_weight(layer *layer, const char *key, const attention *a) {
  weight *w = layer_add_weight(layer, key, 1, a->heads * a->units, initializer_glorot(a->heads, a->units));
  if (w) w->shape = (shape){.dimensions = 3, .extents = {1, a->heads, a->units}};
}

static shale_status configure(layer *layer, options *reader) {
  attention *a = layer->settings;
  a->units = layer_read_units(layer, reader);
  a->heads = options_integer(reader, "heads", 1, 1, WIDTH_LIMIT / a->units);
  a->concat = options_flag(reader, "concat", true);
  a->dropout = options_real(reader, "dropout", 0, 0, 1);
  a->slope = options_real(reader, "negative_slope", 0.2, 0, 1);
  int64_t features = layer->inputs[0]->width, all = a->heads * a->units;
  if (a->concat) layer_set_width(layer, all);
  add_attention_weight(layer, "att_src", a);
  add_attention_weight(layer, "att_dst", a);
  if (options_flag(reader, "bias", true)) layer_add_weight(layer, "bias", layer->width, 0, initializer_constant(0));
  layer_add_weight(layer, "lin.weight", all, features, initializer_glorot(features, all));
  return layer_require_kind(layer, DOMAIN_SAMPLES);
}

/* The matrix that sums each head's units, or else averages each unit over the heads. */
static value *pooling(tape *tape, const attention *a, bool within_heads) {
  const int64_t all = a->heads * a->units;
  value *rows = tape_table(tape, NULL, within_heads ? a->heads : a->units);
  value *columns = tape_replicated(tape, block_reshape(tape_table(tape, NULL, all)->local, 1, all));
  rows->constant = columns->constant = true;
  return tape_map(tape, within_heads ? "(b >= a * $0) * (b < (a + 1) * $0)" : "(fmod(b, $0) == a) / $1",
                  VALUES(rows, columns), SCALARS((double)a->units, (double)a->heads));
}

/* Each edge's term from one of its ends, with a row for each head. */
static value *score(tape *tape, value *sums, value *vector, value *projected, bool targets) {
  value *by_head = tape_map(tape, "a * b", VALUES(sums, vector), NULL);
  return tape_gather(tape, tape_linear(tape, by_head, projected, NULL), true, targets);
}

/* Over each edge's target: the sum or the maximum of the edges that lead there. */
static value *among_rivals(tape *tape, value *x, bool maximum) {
  return tape_gather(tape, tape_scatter(tape, x, (flow){.looped = true, .maximum = maximum}), true, true);
}

static value *edge_weights(tape *tape, const layer_call *call, value *projected) {
  const attention *a = call->layer->settings;
  value *sums = pooling(tape, a, true);
  value *from = score(tape, sums, call_weight(call, "att_src"), projected, false);
  value *to = score(tape, sums, call_weight(call, "att_dst"), projected, true);
  value *logits = tape_map(tape, "leaky_relu(a + b, $0)", VALUES(from, to), SCALARS(a->slope));
  /* The shift cancels, so no gradient need follow it. */
  value *shift = tape_stop_gradient(among_rivals(tape, logits, true));
  value *powers = tape_map(tape, "exp(a - b)", VALUES(logits, shift), NULL);
  value *totals = among_rivals(tape, powers, false);
  value *softmax = tape_map(tape, "a / b", VALUES(powers, totals), NULL);
  if (!tape->training || a->dropout == 0) return softmax;
  return tape_dropout(tape, softmax, a->dropout, call->layer->index);
}

static value *describe(tape *tape, const layer_call *call) {
  const attention *a = call->layer->settings;
  const bool averaged = !a->concat && a->heads > 1;
  value *projected = tape_linear(tape, call_weight(call, "lin.weight"), call->inputs[0], NULL);
  value *bias = call_weight(call, "bias");
  flow attended = {.looped = true, .weights = edge_weights(tape, call, projected), .bias = averaged ? NULL : bias};
  value *heads = tape_aggregate(tape, projected, attended);
  return averaged ? tape_linear(tape, pooling(tape, a, false), heads, bias) : heads;
}

const layer_type gat_layer = {.name = "gat",
                              .least_inputs = 1,
                              .most_inputs = 1,
                              .settings_size = sizeof(attention),
                              .uses_graph = true,
                              .takes_sparse = true,
                              .configure = configure,
                              .describe = describe};

/* gat: PyG's GATConv. Each head weighs a node's edges, one loop among them, by the softmax of
 * leaky_relu(att_src . W x_source + att_dst . W x_target). Only these weights have a column for each edge. */
#include "layers/messages.h"

typedef struct {
  int64_t heads, units;
  bool concat;
  double dropout, slope;
} attention;

static void add_attention_weight(layer *layer, const char *key, const attention *a) {
  weight *w = layer_add_weight(layer, key, 1, a->heads * a->units, initializer_glorot(a->heads, a->units));
  if (w) w->shape = (shape){3, {1, a->heads, a->units}};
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
  return layer_require_kind(layer, KIND_SAMPLE);
}

/* The matrix that sums each head's units, or else averages each unit over the heads. */
static value *pooling(tape *tape, const attention *a, bool within_heads) {
  const shale_model *model = tape->model;
  distribution layout = {rule_whole(within_heads ? a->heads : a->units), rule_whole(a->heads * a->units)};
  value *result =
      tape_value(tape, matrix_allocate(&tape->plan->pool, model->context, model->device, model->dtype, layout));
  result->constant = tape->once;
  plan *plan = tape_plan(tape, result);
  plan_fill(plan, result->matrix.local, 0);
  for (int64_t head = 0; head < a->heads; head++) {
    block ones = block_part(result->matrix.local, within_heads ? head : 0, 1, head * a->units, a->units);
    ones.stride += !within_heads;
    plan_fill(plan, ones, within_heads ? 1 : 1 / (double)a->heads);
  }
  return result;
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

static value *edge_weights(tape *tape, const layer *layer, value *projected) {
  const attention *a = layer->settings;
  value *sums = pooling(tape, a, true);
  value *from = score(tape, sums, layer_weight(tape, layer, "att_src"), projected, false);
  value *to = score(tape, sums, layer_weight(tape, layer, "att_dst"), projected, true);
  value *logits = tape_map(tape, "leaky_relu(a + b, $0)", VALUES(from, to), SCALARS(a->slope));
  /* The shift cancels, so no gradient need follow it. */
  value *shift = among_rivals(tape, tape_value(tape, logits->matrix), true);
  value *powers = tape_map(tape, "exp(a - b)", VALUES(logits, shift), NULL);
  value *totals = among_rivals(tape, powers, false);
  value *softmax = tape_map(tape, "a / b", VALUES(powers, totals), NULL);
  if (!tape->training || a->dropout == 0) return softmax;
  domain edges = {softmax->matrix.layout.columns, graph_edge_ids(tape->plan, tape->graph, true)};
  return tape_dropout(tape, softmax, &edges, a->dropout, layer->index);
}

static value *record(tape *tape, const layer *layer, value *const *inputs) {
  const attention *a = layer->settings;
  const bool averaged = !a->concat && a->heads > 1;
  value *projected = tape_linear(tape, layer_weight(tape, layer, "lin.weight"), inputs[0], NULL);
  value *bias = layer_weight(tape, layer, "bias");
  flow attended = {.looped = true, .weights = edge_weights(tape, layer, projected), .bias = averaged ? NULL : bias};
  value *heads = tape_aggregate(tape, projected, attended);
  return averaged ? tape_linear(tape, pooling(tape, a, false), heads, bias) : heads;
}

const layer_type gat_layer = {
    "gat", 1, 1, sizeof(attention), .uses_graph = true, .takes_sparse = true, .configure = configure, .record = record};

/* gcn and aggregate with a weight for each edge, against sums over the edges in long double. */
#include "../graph/example.h"

#include <math.h>

typedef enum { SUM, MEAN, MAXIMUM, GCN } rule_of_layer;

/* PyG's gcn_norm: a node's last loop keeps its weight, its others go, and a node without one gains one of weight 1. */
static void normalize(const edge_list *list, const double *given, long double *weights, long double *loops) {
  long double degrees[NODES];
  for (int node = 0; node < NODES; node++) loops[node] = 1;
  for (int e = 0; e < EDGES; e++)
    if (list->sources[e] == list->targets[e]) loops[list->targets[e]] = given[e];
  for (int node = 0; node < NODES; node++) degrees[node] = loops[node];
  for (int e = 0; e < EDGES; e++) {
    weights[e] = list->sources[e] == list->targets[e] ? 0 : given[e];
    degrees[list->targets[e]] += weights[e];
  }
  for (int e = 0; e < EDGES; e++) weights[e] /= sqrtl(degrees[list->sources[e]] * degrees[list->targets[e]]);
  for (int node = 0; node < NODES; node++) loops[node] /= degrees[node];
}

static long double expected(rule_of_layer rule, const double *x, const double *given, int node) {
  const edge_list list = example_edges();
  long double weights[EDGES], loops[NODES] = {0}, sum = 0, largest = -INFINITY;
  int count = 0;
  for (int e = 0; e < EDGES; e++) weights[e] = given[e];
  if (rule == GCN) normalize(&list, given, weights, loops);
  for (int e = 0; e < EDGES; e++) {
    if (list.targets[e] != node) continue;
    sum += weights[e] * x[list.sources[e]];
    largest = fmaxl(largest, weights[e] * x[list.sources[e]]);
    count++;
  }
  if (rule == GCN) return sum + loops[node] * x[node];
  return count == 0 ? 0 : rule == MEAN ? sum / count : rule == MAXIMUM ? largest : sum;
}

TEST(edge_weights_match_their_formulas) {
  const char *const layers[] = {[SUM] = "type: aggregate, inputs: [input, w]",
                                [MEAN] = "type: aggregate, reduce: mean, inputs: [input, w]",
                                [MAXIMUM] = "type: aggregate, reduce: max, inputs: [input, w]",
                                [GCN] = "type: gcn, units: 1, init: ones, inputs: [input, w]",
                                "type: gcn, units: 2, init: ones, inputs: [input, w]"};
  shale_matrix *inputs[] = {whole_matrix(context, 1, NODES, 1), whole_matrix(context, EDGE_FEATURES, EDGES, 0)};
  CHECK_OK(shale_matrix_fill_uniform(inputs[1], 0.1, 3, 2));
  double given[EDGES];
  for (int64_t e = 0; e < EDGES; e++) given[e] = entries_of(inputs[1])[e * EDGE_FEATURES];
  for (scheme scheme = 0; scheme < SCHEMES; scheme++) {
    shale_graph *graph = example_graph(context, scheme, NULL);
    for (int i = 0; i < COUNT(layers); i++) {
      shale_model *model =
          example_model(context, 1, NULL, true, LAYERS("type: slice, stop: 1, inputs: edge_input, name: w", layers[i]));
      const int64_t width = shale_model_output_width(model, 0);
      shale_matrix *y = whole_matrix(context, width, NODES, 0);
      CHECK_OK(shale_model_predict(model, graph, inputs, &y));
      for (int node = 0; node < NODES; node++)
        CHECK_NEAR(entries_of(y)[node * width],
                   expected((rule_of_layer)MIN(i, GCN), entries_of(inputs[0]), given, node), 1e-14);
      shale_matrix_destroy(y);
      shale_model_destroy(model);
    }
    shale_graph_destroy(graph);
  }
  CHECK_QUIET();
  shale_matrix_destroy(inputs[0]);
  shale_matrix_destroy(inputs[1]);
}

TEST(edge_weights_must_be_one_for_each_edge_and_be_read) {
  shale_model *model = NULL;
  CHECK_OK(shale_model_create(context, NULL, &model));
  shale_input(model, 1, (int64_t[]){1}, NULL);
  shale_input(model, 1, (int64_t[]){2}, "kind: edge");
  shale_layer_add(model, "gcn", NULL, 0, "units: 2, inputs: [input, edge_input]");
  CHECK_REFUSED(shale_model_build(model), "'edge_input' has 2 for each edge");
  shale_model_destroy(model);
  shale_model_destroy(example_model(context, 1, NULL, true, LAYERS("type: gcn, units: 2")));
  CHECK_WARNED("the edge features have no effect");
}

/* What graph layers compute: against dense formulas in long double, and on the cases that other systems got wrong. */
#include "../graph/example.h"

#include <math.h>

enum { WIDEST = 16 };

typedef struct {
  long double at[NODES][WIDEST];
} table;

/* How many edges lead from a source to a target. */
typedef struct {
  int at[NODES][NODES]; /* [target][source] */
} counts;

static counts count_edges(bool undirected, bool looped) {
  edge_list list = example_edges();
  counts a = {0};
  for (int e = 0; e < EDGES; e++) {
    a.at[list.targets[e]][list.sources[e]]++;
    if (undirected) a.at[list.targets[e]][list.sources[e]] = a.at[list.sources[e]][list.targets[e]] = 1;
  }
  for (int node = 0; looped && node < NODES; node++) a.at[node][node] = 1;
  return a;
}

static long double degree(const counts *a, int node) {
  int sum = 0;
  for (int source = 0; source < NODES; source++) sum += a->at[node][source];
  return sum;
}

/* Gives a weight random values, of which the caller gets a copy. */
static void draw_weight(shale_context *context, shale_model *model, const char *name, double *values) {
  shale_matrix *weight = NULL;
  CHECK_OK(shale_model_weight(model, name, &weight));
  int64_t rows = shale_matrix_rows(weight), columns = shale_matrix_columns(weight);
  int seed = 0;
  for (const char *letter = name; *letter; letter++) seed += *letter;
  shale_matrix *drawn = whole_matrix(context, rows, columns, seed);
  CHECK_OK(matrix_move(drawn, weight, 0));
  memcpy(values, entries_of(drawn), (size_t)(rows * columns) * sizeof *values);
  shale_matrix_destroy(drawn);
}

static table product(shale_context *context, shale_model *model, const char *name, int units, const table *x) {
  double w[WIDEST * FEATURES];
  draw_weight(context, model, name, w);
  table y = {0};
  for (int node = 0; node < NODES; node++)
    for (int i = 0; i < units * FEATURES; i++) y.at[node][i % units] += w[i] * x->at[node][i / units];
  return y;
}

static void add_bias(shale_context *context, shale_model *model, const char *name, int units, table *y) {
  double bias[WIDEST];
  draw_weight(context, model, name, bias);
  for (int i = 0; i < NODES * units; i++) y->at[i / units][i % units] += bias[i % units];
}

typedef table formula(shale_context *context, shale_model *model, bool undirected, const table *x);

static int width_of(const shale_model *model) { return (int)shale_model_output_width(model, 0); }

static table gcn(shale_context *context, shale_model *model, bool undirected, const table *x) {
  const counts a = count_edges(undirected, true);
  table h = product(context, model, "0.lin.weight", width_of(model), x), y = {0};
  for (int target = 0; target < NODES; target++)
    for (int source = 0; source < NODES; source++)
      for (int i = 0; a.at[target][source] && i < WIDEST; i++)
        y.at[target][i] += a.at[target][source] * h.at[source][i] / sqrtl(degree(&a, source) * degree(&a, target));
  add_bias(context, model, "0.bias", width_of(model), &y);
  return y;
}

static table sage(shale_context *context, shale_model *model, bool undirected, const table *x, bool maximum) {
  const counts a = count_edges(undirected, false);
  table around = {0};
  for (int target = 0; target < NODES; target++)
    for (int i = 0; degree(&a, target) > 0 && i < FEATURES; i++) {
      long double sum = 0, largest = -INFINITY;
      for (int source = 0; source < NODES; source++) {
        sum += a.at[target][source] * x->at[source][i];
        if (a.at[target][source]) largest = fmaxl(largest, x->at[source][i]);
      }
      around.at[target][i] = maximum ? largest : sum / degree(&a, target);
    }
  table y = product(context, model, "0.lin_l.weight", width_of(model), &around);
  table own = product(context, model, "0.lin_r.weight", width_of(model), x);
  for (int i = 0; i < NODES * WIDEST; i++) y.at[i / WIDEST][i % WIDEST] += own.at[i / WIDEST][i % WIDEST];
  add_bias(context, model, "0.lin_l.bias", width_of(model), &y);
  return y;
}

static table sage_mean(shale_context *c, shale_model *m, bool undirected, const table *x) {
  return sage(c, m, undirected, x, false);
}
static table sage_max(shale_context *c, shale_model *m, bool undirected, const table *x) {
  return sage(c, m, undirected, x, true);
}

static table gat(shale_context *context, shale_model *model, bool undirected, const table *x) {
  enum { HEADS = 3, UNITS = 4 };
  const counts a = count_edges(undirected, true);
  const int width = width_of(model);
  table h = product(context, model, "0.lin.weight", HEADS * UNITS, x), y = {0};
  double from[HEADS * UNITS], to[HEADS * UNITS];
  draw_weight(context, model, "0.att_src", from);
  draw_weight(context, model, "0.att_dst", to);
  for (int target = 0; target < NODES; target++)
    for (int first = 0; first < HEADS * UNITS; first += UNITS) {
      long double powers[NODES], total = 0;
      for (int source = 0; source < NODES; source++) {
        long double score = 0;
        for (int i = first; i < first + UNITS; i++) score += from[i] * h.at[source][i] + to[i] * h.at[target][i];
        total += powers[source] =
            a.at[target][source] ? a.at[target][source] * expl(score > 0 ? score : 0.2L * score) : 0;
      }
      for (int source = 0; source < NODES; source++)
        for (int i = first; i < first + UNITS; i++)
          y.at[target][i % width] += powers[source] / total * h.at[source][i] * width / (HEADS * UNITS);
    }
  add_bias(context, model, "0.bias", width, &y);
  return y;
}

static void compare(shale_context *context, shale_graph *graph, const char *input, const char *layer,
                    formula *formula) {
  shale_model *model = example_model(context, FEATURES, input, false, LAYERS(layer));
  const int width = width_of(model);
  shale_matrix *x = whole_matrix(context, FEATURES, NODES, 1), *y = whole_matrix(context, width, NODES, 0);
  table given = {0};
  for (int i = 0; i < NODES * FEATURES; i++) given.at[i / FEATURES][i % FEATURES] = entries_of(x)[i];
  table expected = formula(context, model, graph->undirected, &given);
  CHECK_OK(shale_model_predict(model, graph, &x, &y));
  for (int i = 0; i < NODES * width; i++) CHECK_NEAR(entries_of(y)[i], expected.at[i / width][i % width], 1e-13);
  shale_matrix_destroy(x);
  shale_matrix_destroy(y);
  shale_model_destroy(model);
}

TEST(graph_layers_match_their_formulas) {
  for (scheme s = 0; s < SCHEMES; s++) {
    shale_graph *graph = example_graph(context, s, s == CALLERS ? "undirected: true" : NULL);
    compare(context, graph, NULL, "type: gcn, units: 3", gcn);
    compare(context, graph, "constant: true", "type: gcn, units: 11", gcn);
    compare(context, graph, NULL, s == SCATTERED ? "type: sage, units: 2" : "type: sage, units: 9", sage_mean);
    compare(context, graph, NULL, "type: sage, units: 2, reduce: max", sage_max);
    compare(context, graph, NULL,
            s == SCATTERED ? "type: gat, units: 4, heads: 3, concat: false" : "type: gat, units: 4, heads: 3", gat);
    shale_graph_destroy(graph);
  }
}

/* One layer of one feature: its outputs, and the gradient of their sum unless that is NULL. */
static void check_case(shale_context *context, const char *layer, int64_t nodes, const double *inputs, int64_t edges,
                       const int64_t *sources, const int64_t *targets, const double *outputs, const double *gradient) {
  shale_graph *graph = NULL;
  CHECK_OK(shale_graph_create(context, nodes, context->comm.rank ? 0 : edges, sources, targets, NULL, &graph));
  shale_model *model = example_model(context, 1, NULL, false, LAYERS(layer));
  shale_matrix *x = whole_matrix(context, 1, nodes, 0), *y = whole_matrix(context, 1, nodes, 0), *found = NULL;
  memcpy(entries_of(x), inputs, (size_t)nodes * sizeof *inputs);
  CHECK_OK(shale_model_predict(model, graph, &x, &y));
  for (int64_t i = 0; i < nodes; i++) CHECK_NEAR(entries_of(y)[i], outputs[i], 1e-6);
  if (gradient) {
    shale_trainer *trainer = NULL;
    CHECK_OK(shale_trainer_create(model, "loss: mse, input_gradients: true", &trainer));
    CHECK_OK(shale_trainer_forward(trainer, graph, &x, NULL, NULL));
    CHECK_OK(shale_matrix_fill(y, 1));
    CHECK_OK(shale_trainer_backward(trainer, &y));
    CHECK_OK(shale_trainer_gradient(trainer, "input", &found));
    CHECK_OK(matrix_move(found, x, 0));
    for (int64_t i = 0; i < nodes; i++) CHECK_NEAR(entries_of(x)[i], gradient[i], 1e-6);
    shale_trainer_destroy(trainer);
  }
  shale_matrix_destroy(x);
  shale_matrix_destroy(y);
  shale_model_destroy(model);
  shale_graph_destroy(graph);
}

#define REALS(...) ((const double[]){__VA_ARGS__})
#define ENDS(...) ((const int64_t[]){__VA_ARGS__})
static const char plain_gcn[] = "type: gcn, units: 1, init: ones";

TEST(graph_nodes_without_incoming_edges_give_zero) {
  check_case(context, "type: aggregate, reduce: max", 2, REALS(-2, 5), 1, ENDS(0), ENDS(1), REALS(0, -2), NULL);
  check_case(context, "type: aggregate, reduce: mean", 2, REALS(-2, 5), 1, ENDS(0), ENDS(1), REALS(0, -2), NULL);
  check_case(context, "type: degree_norm", 2, REALS(-2, 6), 4, ENDS(0, 0, 0, 1), ENDS(1, 1, 1, 1), REALS(0, 3), NULL);
}

TEST(graph_loops_are_not_added_twice) {
  check_case(context, plain_gcn, 2, REALS(1, 3), 3, ENDS(0, 1, 0), ENDS(1, 0, 0), REALS(2, 2), NULL);
}

TEST(graph_degrees_are_incoming_and_backward_is_transposed) {
  check_case(context, plain_gcn, 2, REALS(1, 3), 1, ENDS(0), ENDS(1), REALS(1, 2.207107), REALS(1.707107, 0.5));
}

TEST(graph_nodes_past_the_last_edge_count) {
  check_case(context, plain_gcn, 3, REALS(1, 3, 5), 2, ENDS(0, 1), ENDS(1, 0), REALS(2, 2, 5), NULL);
}

TEST(graph_hub_with_tied_maxima_shares_the_gradient) {
  check_case(context, "type: aggregate, reduce: max", 3, REALS(1, 4, 4), 3, ENDS(0, 1, 2), ENDS(0, 0, 0),
             REALS(4, 0, 0), REALS(0, 0.5, 0.5));
}

TEST(graph_tensors_of_the_wrong_kind_are_refused) {
  const char *const *const models[] = {LAYERS("type: scatter"), LAYERS("type: gather", "type: gcn, units: 1"),
                                       LAYERS("type: gather", "type: add, inputs: [input, 0]")};
  const char *const words[] = {"takes an edge tensor", "takes a node tensor", "mixes node and edge"};
  for (int i = 0; i < COUNT(models); i++) {
    shale_model *model = NULL;
    CHECK_OK(shale_model_create(context, NULL, &model));
    shale_input(model, 0, NULL, NULL);
    for (const char *const *layer = models[i]; *layer; layer++) shale_layer_add(model, NULL, NULL, 0, *layer);
    CHECK_REFUSED(shale_model_build(model), words[i]);
    shale_model_destroy(model);
  }
}

TEST(graph_edge_outputs_are_in_the_callers_order) {
  const edge_list list = example_edges();
  shale_model *model = example_model(context, 1, NULL, false, LAYERS("type: gather, end: source"));
  shale_matrix *x = whole_matrix(context, 1, NODES, 1), *y = whole_matrix(context, 1, EDGES, 0);
  for (scheme s = 0; s < SCHEMES; s++) {
    shale_graph *graph = example_graph(context, s, NULL);
    CHECK_OK(shale_model_predict(model, graph, &x, &y));
    for (int e = 0; e < EDGES; e++) CHECK(entries_of(y)[e] == entries_of(x)[list.sources[e]]);
    shale_graph_destroy(graph);
  }
  shale_graph *merged = example_graph(context, BALANCED, "undirected: true");
  CHECK_REFUSED(shale_model_predict(model, merged, &x, &y), "have no order");
  CHECK_REFUSED(shale_model_predict(model, NULL, &x, &y), "needs a graph");
  shale_graph_destroy(merged);
  shale_matrix_destroy(x);
  shale_matrix_destroy(y);
  shale_model_destroy(model);
}

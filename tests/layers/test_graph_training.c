/* Training on graphs: gradients against finite differences, and the same results on any partition, sparse or dense. */
#include "../graph/example.h"

typedef struct {
  const char *options;
  bool edge_input;
  const char *layers[10];
} recipe;

/* Each ends in three outputs. */
static const recipe recipes[] = {
    {NULL, false, {"type: dropout", "type: gcn, units: 9, activation: relu", "type: dropout", "type: gcn, units: 3"}},
    {"undirected: true",
     false,
     {"type: sage, units: 9, activation: tanh", "type: gcn, units: 6", "type: sage, units: 3"}},
    {NULL,
     false,
     {"type: dropout, p: 0.2", "type: sage, units: 4, reduce: max", "type: degree_norm", "type: aggregate",
      "type: aggregate, reduce: max", "type: dense, units: 3"}},
    {NULL, false, {"type: gat, units: 2, heads: 3, dropout: 0.3", "type: gat, units: 3, heads: 2, concat: false"}},
    {NULL,
     true,
     {"type: dense, units: 3, name: h", "type: gather, name: from", "type: gather, end: target, inputs: h, name: to",
      "type: concat, inputs: [from, to, edge_input]", "type: dense, units: 3, activation: tanh",
      "type: dropout, name: messages, p: 0.2", "type: scatter, reduce: mean, name: mean",
      "type: scatter, reduce: max, inputs: messages, name: max", "type: add, inputs: [h, mean, max]"}},
    {NULL,
     true,
     {"type: dense, units: 33, name: h", "type: gather, name: from", "type: gather, end: target, inputs: h, name: to",
      "type: concat, inputs: [from, edge_input, to]", "type: dense, units: 35, activation: tanh", "type: layer_norm",
      "type: scatter, reduce: mean, name: mean", "type: concat, inputs: [h, mean]", "type: dense, units: 3"}},
    {NULL,
     true,
     {"type: dense, units: 1, inputs: edge_input, activation: sigmoid, name: w",
      "type: gcn, units: 6, inputs: [input, w], name: wide",
      "type: aggregate, reduce: mean, inputs: [wide, w], name: mean",
      "type: aggregate, reduce: max, inputs: [mean, w], name: max", "type: gcn, units: 3, inputs: [max, w]"}},
};

typedef struct {
  shale_context *context;
  shale_graph *graph;
  shale_model *model;
  shale_trainer *trainer;
  shale_matrix *inputs[2], *targets, *outputs;
} session;

static session open_session(shale_context *context, const recipe *r, scheme scheme, const char *input) {
  session s = {context};
  s.graph = example_graph(context, scheme, r->options);
  s.model = example_model(context, FEATURES, input, r->edge_input, r->layers);
  s.inputs[0] = whole_matrix(context, FEATURES, NODES, 1);
  s.inputs[1] = whole_matrix(context, EDGE_FEATURES, EDGES, 2);
  s.targets = whole_matrix(context, 3, NODES, 3);
  s.outputs = whole_matrix(context, 3, NODES, 0);
  CHECK_OK(
      shale_trainer_create(s.model, "loss: mse, optimizer: {type: sgd, lr: 0.1}, input_gradients: true", &s.trainer));
  return s;
}

static void close_session(session *s) {
  shale_trainer_destroy(s->trainer);
  shale_model_destroy(s->model);
  shale_graph_destroy(s->graph);
  shale_matrix *matrices[] = {s->inputs[0], s->inputs[1], s->targets, s->outputs};
  for (int i = 0; i < COUNT(matrices); i++) shale_matrix_destroy(matrices[i]);
}

/* The outputs' product with the targets, whose gradient the targets are. */
static double objective(session *s) {
  CHECK_OK(shale_trainer_forward(s->trainer, s->graph, s->inputs, NULL, &s->outputs));
  double sum = 0;
  for (int i = 0; i < 3 * NODES; i++) sum += entries_of(s->outputs)[i] * entries_of(s->targets)[i];
  return sum;
}

static void check_direction(session *s, const char *name, shale_matrix *values) {
  const double step = 1e-6;
  shale_matrix *direction = NULL, *gradient = NULL, *copy = NULL;
  CHECK_OK(shale_matrix_create_like(values, NULL, &direction));
  CHECK_OK(shale_matrix_create_like(values, NULL, &copy));
  CHECK_OK(shale_matrix_fill_uniform(direction, -1, 1, 9));
  double around[2], slope = 0;
  for (int side = 0; side < 2; side++) {
    CHECK_OK(shale_matrix_axpy(side ? -2 * step : step, direction, values));
    around[side] = objective(s);
  }
  CHECK_OK(shale_matrix_axpy(step, direction, values));
  objective(s);
  CHECK_OK(shale_trainer_backward(s->trainer, &s->targets));
  CHECK_OK(shale_trainer_gradient(s->trainer, name, &gradient));
  CHECK_OK(matrix_move(gradient, copy, 0));
  CHECK_OK(shale_matrix_dot(copy, direction, &slope));
  CHECK_NEAR(slope, (around[0] - around[1]) / (2 * step), 1e-7);
  shale_matrix_destroy(direction);
  shale_matrix_destroy(copy);
}

TEST(graph_gradients_match_finite_differences) {
  for (int i = 0; i < COUNT(recipes); i++) {
    session s = open_session(context, &recipes[i], i % 2 ? BALANCED : SCATTERED, NULL);
    shale_matrix *weights[8];
    const int count = shale_model_weight_count(s.model);
    /* A bias of zero would put a node whose inputs are all dropped on the kink of a relu. */
    for (int w = 0; w < count; w++) {
      CHECK_OK(shale_model_weight(s.model, shale_model_weight_name(s.model, w), &weights[w]));
      CHECK_OK(shale_matrix_fill_uniform(weights[w], -0.7, 0.7, w + 1));
    }
    check_direction(&s, "input", s.inputs[0]);
    if (recipes[i].edge_input) check_direction(&s, "edge_input", s.inputs[1]);
    for (int w = 0; w < count; w++) check_direction(&s, shale_model_weight_name(s.model, w), weights[w]);
    close_session(&s);
  }
}

static void train_and_predict(session *s, shale_matrix *features) {
  shale_matrix *inputs[] = {features, s->inputs[1]};
  for (int step = 0; step < 2; step++) CHECK_OK(shale_trainer_step(s->trainer, s->graph, inputs, &s->targets));
  CHECK_OK(shale_model_predict(s->model, s->graph, inputs, &s->outputs));
}

static void check_alike(session *a, session *b) {
  for (int i = 0; i < 3 * NODES; i++) CHECK_NEAR(entries_of(a->outputs)[i], entries_of(b->outputs)[i], 1e-12);
  close_session(a);
  close_session(b);
}

TEST(graph_training_with_dropout_does_not_depend_on_the_partition) {
  shale_context *alone = NULL;
  CHECK_OK(shale_context_create(MPI_COMM_SELF, "threads: 1", &alone));
  for (int i = 0; i < COUNT(recipes); i++)
    for (scheme scheme = 0; scheme < SCHEMES; scheme++) {
      session spread = open_session(context, &recipes[i], scheme, "constant: true");
      session whole = open_session(alone, &recipes[i], scheme == CALLERS ? CALLERS : BALANCED, NULL);
      train_and_predict(&spread, spread.inputs[0]);
      train_and_predict(&whole, whole.inputs[0]);
      check_alike(&spread, &whole);
    }
  shale_context_destroy(alone);
}

/* Zeroes most of the features, and gives the rest to the graph, from the last feature to the first. */
static void thin_out(session *s) {
  int64_t starts[NODES + 1] = {0}, indices[NODES * FEATURES], count = 0;
  double values[NODES * FEATURES], *dense = entries_of(s->inputs[0]);
  for (int node = 0; node < NODES; starts[++node] = count)
    for (int i = FEATURES - 1; i >= 0; i--) {
      double *entry = &dense[node * FEATURES + i];
      if (*entry * *entry < 0.4) *entry = 0;
      indices[count] = i;
      values[count] = *entry;
      count += *entry != 0;
    }
  int64_t first = uneven_start(s->context, NODES, 0), own = uneven_start(s->context, NODES, 1) - first;
  CHECK_OK(shale_graph_set_features(s->graph, FEATURES, own, starts + first, indices, values));
}

TEST(graph_sparse_features_train_as_dense_ones_do) {
  const char *const normalizations[] = {"type: l1",       "type: max", "type: none", "type: l1",
                                        "type: standard", "type: max", "type: max"};
  for (int i = 0; i < COUNT(recipes); i++) {
    session both[2];
    for (int sparse = 0; sparse < 2; sparse++) {
      session *s = &both[sparse];
      *s = open_session(context, &recipes[i], (scheme)((i + 1) % SCHEMES), NULL);
      thin_out(s);
      CHECK_OK(shale_model_fit_normalization(s->model, "input", s->inputs[0], normalizations[i]));
      train_and_predict(s, sparse ? NULL : s->inputs[0]);
    }
    check_alike(&both[0], &both[1]);
  }
}

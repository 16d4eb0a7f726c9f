/* `reproducible`: samples and graphs that are dealt out at random train to the bytes of one rank with one thread. */
#include "support/models.h"

#include <shale/graph.h>
#include <shale/layer.h>
#include <string.h>

enum { MOST_ITEMS = 700, WIDTH = 130, CLASSES = 3, EDGES = 500, RESULT_ROOM = 40000 };

static bool on_gpu(void) { return strcmp(test_device(), "cpu") != 0; }

/* Which items a rank holds, in what order. */
typedef struct {
  shale_context *context;
  int64_t count, items[MOST_ITEMS];
} hand;

/* Shuffles the items, and cuts them at random places, so that ranks often get none. */
static void deal(hand *h, uint64_t *state, int64_t total) {
  int64_t order[MOST_ITEMS], first = 0;
  for (int64_t i = 0; i < total; i++) {
    const int64_t other = test_below(state, i + 1);
    order[i] = i;
    order[i] = order[other];
    order[other] = i;
  }
  const int ranks = shale_context_ranks(h->context);
  for (int rank = 0; rank < ranks; rank++) {
    const int64_t count = rank == ranks - 1           ? total - first
                          : test_below(state, 4) == 0 ? 0
                                                      : test_below(state, total - first + 1);
    if (rank == shale_context_rank(h->context))
      memcpy(h->items, order + first, (size_t)(h->count = count) * sizeof *order);
    first += count;
  }
}

typedef enum { REALS, LABELS, IDS } content;

/* An item's entries follow from its id alone. */
static shale_matrix *matrix_of(const hand *h, content content, int64_t rows, uint64_t seed) {
  static double values[MOST_ITEMS * WIDTH];
  for (int64_t j = 0; j < h->count; j++) {
    uint64_t state = seed * MOST_ITEMS + (uint64_t)h->items[j];
    for (int64_t i = 0; i < rows; i++)
      values[i + j * rows] = content == IDS      ? (double)h->items[j]
                             : content == LABELS ? (double)test_below(&state, CLASSES)
                                                 : 4 * test_uniform(&state) - 1;
  }
  shale_matrix *wrapped = NULL, *copy = NULL;
  CHECK_OK(shale_matrix_wrap_columns(h->context, SHALE_F64, rows, h->count, values, rows, NULL, &wrapped));
  CHECK_OK(shale_matrix_create_like(wrapped, NULL, &copy));
  CHECK_OK(shale_matrix_copy(wrapped, copy));
  shale_matrix_destroy(wrapped);
  return copy;
}

typedef struct {
  int64_t count;
  double figures[RESULT_ROOM];
} result;

static void finish(shale_model *model, shale_trainer *trainer, const char *score, result *r) {
  r->count = gather_weights(model, r->figures);
  r->figures[r->count++] = metric_of(trainer, "step_loss");
  r->figures[r->count++] = metric_of(trainer, "loss");
  r->figures[r->count++] = metric_of(trainer, score);
  for (int64_t i = 0; i < r->count; i++) CHECK(isfinite(r->figures[i]));
  shale_trainer_destroy(trainer);
  shale_model_destroy(model);
}

/* `variant` has a bit for each choice. The first layer is large enough for its update to be sharded. */
static void train_on_samples(shale_context *context, int variant, uint64_t *dealing, result *r) {
  const bool wide = variant & 1, micro = variant & 2, regression = variant & 4;
  char options[200];
  hand h = {.context = context};
  deal(&h, dealing, variant == 0 ? MOST_ITEMS : 5 + 17 * variant);
  shale_matrix *x = matrix_of(&h, REALS, WIDTH, 1), *ids = matrix_of(&h, IDS, 1, 0),
               *weights = matrix_of(&h, LABELS, 1, 3);
  shale_matrix *y = regression ? matrix_of(&h, REALS, CLASSES, 2) : matrix_of(&h, LABELS, 1, 2);
  shale_model *model =
      model_from(context, wide ? "dtype: float64" : NULL, WIDTH,
                 LAYERS("type: dense, units: 130, activation: relu", "type: dropout, p: 0.2",
                        "type: dense, units: 130, share: 0", "type: add, inputs: [1, 2]", "type: batch_norm",
                        "type: dense, units: 9, activation: gelu", "type: layer_norm", "type: dense, units: 3"));
  CHECK_OK(shale_model_fit_normalization(model, "input", x, NULL));
  snprintf(options, sizeof options, "loss: %s, batch: 60, clip_norm: 0.1, micro_batch: %s, reproducible: %s",
           regression ? "mse" : "cross_entropy", micro ? "16" : "null", variant == 4 ? "precise" : "true");
  shale_trainer *trainer = trainer_for(model, options);
  shale_trainer_set_sample_ids(trainer, ids);
  shale_trainer_set_sample_weights(trainer, weights);
  CHECK_OK(shale_trainer_fit(trainer, &x, &y));
  CHECK_OK(shale_trainer_step(trainer, NULL, &x, &y));
  if (!micro) {
    CHECK_OK(shale_trainer_forward(trainer, NULL, &x, &y, NULL));
    CHECK_OK(shale_trainer_backward(trainer, NULL));
    CHECK_OK(shale_trainer_update(trainer));
  }
  CHECK_OK(shale_trainer_evaluate(trainer, NULL, &x, &y));
  finish(model, trainer, regression ? "r2" : "accuracy", r);
  DESTROY(x, y, ids, weights);
}

/* Every third feature of a node is there. */
static void set_sparse_features(shale_graph *graph, const hand *h) {
  static int64_t starts[MOST_ITEMS + 1], features[MOST_ITEMS * WIDTH];
  static double values[MOST_ITEMS * WIDTH];
  int64_t count = 0;
  for (int64_t j = 0; j < h->count; starts[++j] = count) {
    uint64_t state = (uint64_t)h->items[j];
    for (int64_t i = h->items[j] % 3; i < WIDTH; i += 3) {
      features[count] = i;
      values[count++] = test_uniform(&state) - 0.3;
    }
  }
  CHECK_OK(shale_graph_set_features(graph, WIDTH, h->count, starts, features, values));
}

static void train_on_graph(shale_context *context, int variant, uint64_t *dealing, result *r) {
  enum { NODES = 61 };
  const bool wide = variant & 1, sparse = variant & 2;
  hand nodes = {.context = context}, edges = {.context = context};
  deal(&nodes, dealing, NODES);
  deal(&edges, dealing, EDGES);
  int64_t sources[EDGES], targets[EDGES];
  for (int64_t e = 0; e < edges.count; e++) {
    const int64_t pair = edges.items[e] * 1009 % ((int64_t)NODES * NODES); /* no two are alike */
    sources[e] = pair / NODES;
    targets[e] = pair % NODES;
  }
  shale_graph *graph = NULL;
  CHECK_OK(
      shale_graph_create_partitioned(context, nodes.count, nodes.items, edges.count, sources, targets, NULL, &graph));
  if (sparse) set_sparse_features(graph, &nodes);
  shale_matrix *y = matrix_of(&nodes, LABELS, 1, 2);
  shale_matrix *inputs[] = {sparse ? NULL : matrix_of(&nodes, REALS, WIDTH, 1), matrix_of(&edges, REALS, 2, 4)};

  shale_model *model =
      model_from(context, wide ? "dtype: float64" : NULL, WIDTH, LAYERS("type: gcn, units: 130, activation: relu"));
  shale_input(model, 1, (int64_t[]){2}, "kind: edge");
  const char *const *layers =
      LAYERS("type: gat, units: 3, heads: 2, dropout: 0.2", "type: sage, units: 5, reduce: max, name: h",
             "type: dense, units: 1, activation: sigmoid, inputs: [edge_input], name: w",
             "type: gcn, units: 4, inputs: [h, w]", "type: aggregate, reduce: mean", "type: gather, name: from",
             "type: concat, inputs: [from, edge_input]", "type: dense, units: 3, activation: tanh", "type: scatter");
  for (; *layers; layers++) shale_layer_add(model, NULL, NULL, 0, *layers);
  shale_trainer *trainer = trainer_for(model, "loss: cross_entropy, reproducible: true");
  for (int step = 0; step < 2; step++) CHECK_OK(shale_trainer_step(trainer, graph, inputs, &y));
  CHECK_OK(shale_trainer_evaluate(trainer, graph, inputs, &y));
  finish(model, trainer, "accuracy", r);
  DESTROY(y, inputs[1], inputs[0]);
  shale_graph_destroy(graph);
}

static void check_same_bytes(void (*train)(shale_context *, int, uint64_t *, result *), int variants) {
  static result want, got;
  uint64_t state = 5, other = 6;
  for (int variant = 0; variant < variants && !on_gpu(); variant++) {
    shale_context *alone = context_alone(), *all = NULL;
    char options[32];
    snprintf(options, sizeof options, "threads: %d", 1 + (int)test_below(&state, 3));
    CHECK_OK(shale_context_create(MPI_COMM_WORLD, options, &all));
    train(alone, variant, &other, &want);
    train(all, variant, &state, &got);
    CHECK(got.count == want.count && memcmp(got.figures, want.figures, (size_t)want.count * sizeof(double)) == 0);
    shale_context_destroy(alone);
    shale_context_destroy(all);
  }
}

TEST(reproducible_on_samples_dealt_at_random) { check_same_bytes(train_on_samples, 8); }

TEST(reproducible_on_a_graph_dealt_at_random) { check_same_bytes(train_on_graph, 4); }

/* The gradient of y = w x + b, given that of y: the sum of g x, as the weight's, and of g. */
static shale_status gradients_of(shale_context *context, const char *dtype, const char *key, shale_matrix *x,
                                 shale_matrix *g, double found[2]) {
  shale_model *model = model_from(context, dtype, 1, LAYERS("type: dense, units: 1"));
  shale_trainer *trainer = trainer_for(model, key);
  CHECK_OK(shale_trainer_forward(trainer, NULL, &x, NULL, NULL));
  CHECK_OK(shale_trainer_backward(trainer, &g));
  found[0] = entry_of(gradient_of(trainer, "0.weight"), 0, 0);
  found[1] = entry_of(gradient_of(trainer, "0.bias"), 0, 0);
  const shale_status status = shale_trainer_update(trainer);
  shale_trainer_destroy(trainer);
  shale_model_destroy(model);
  return status;
}

/* All terms are the largest, and there are more than int32 holds of float32's units, or int64 of float64's. */
TEST(reproducible_sums_do_not_overflow) {
  const int64_t counts[] = {32767, 32769, 300000};
  for (int i = 0; i < 3 && !on_gpu(); i++) {
    double found[2];
    shale_matrix *x = normal_matrix(context, 1, counts[i], 0);
    CHECK_OK(shale_matrix_fill(x, -3));
    for (int wide = 0; wide < 2; wide++) {
      CHECK_OK(gradients_of(context, wide ? "dtype: float64" : NULL, "reproducible: true", x, x, found));
      CHECK_NEAR(found[0], 9 * counts[i], wide ? 1e-15 : 3e-7);
      CHECK(found[1] == -3 * (double)counts[i]);
    }
    shale_matrix_destroy(x);
  }
}

TEST(reproducible_with_zeros_denormals_infinities_and_nan) {
  const struct {
    double x[3], g[3], want;
  } cases[] = {{{0, 0, 0}, {1, 2, 3}, 0},
               {{0x1p-140, 0x1p-141, 0}, {0x1p50, 0x1p50, 5}, 0x3p-91},
               {{0x1p100, 0x1p100, 5}, {0x1p-140, 0x1p-141, 0}, 0x3p-41},
               {{0x1p100, 0x1.4p99, 0}, {0x1p-147, 0x1p-147, 0}, 0xDp-50},
               {{1, INFINITY, 2}, {1, 1, 1}, NAN},
               {{0, 0, 0}, {1, NAN, 1}, NAN}};
  for (size_t i = 0; i < sizeof cases / sizeof *cases && !on_gpu(); i++) {
    double found[2];
    shale_matrix *x = matrix_from(context, 1, 3, cases[i].x), *g = matrix_from(context, 1, 3, cases[i].g);
    const shale_status status = gradients_of(context, NULL, "reproducible: true", x, g, found);
    CHECK(status == (isnan(cases[i].want) ? SHALE_ERROR_NUMERIC : SHALE_OK));
    CHECK(isnan(cases[i].want) ? !isfinite(found[0]) : fabs(found[0] - cases[i].want) <= 2e-5 * cases[i].want);
    DESTROY(x, g);
  }
}

/* One large sample hides the others from 16 bits. */
TEST(precise_keeps_what_float32_would) {
  double found[2];
  if (on_gpu()) return;
  shale_matrix *x = matrix_from(context, 1, 3, (double[]){1000, 1, 0}),
               *g = matrix_from(context, 1, 3, (double[]){0, 1, 1000});
  CHECK_OK(gradients_of(context, NULL, "reproducible: true", x, g, found));
  CHECK(found[0] == 0);
  CHECK_OK(gradients_of(context, NULL, "reproducible: precise", x, g, found));
  CHECK_NEAR(found[0], 1, 6e-8);
  DESTROY(x, g);
}

TEST(reproducible_is_not_blinded_by_a_fill_value_of_weight_0) {
  if (on_gpu()) return;
  shale_matrix *x = matrix_from(context, 1, 3, (double[]){0.01, -9999, 0.02}),
               *y = matrix_from(context, 1, 3, (double[]){1, 0, 2});
  shale_matrix *weights = matrix_from(context, 1, 3, (double[]){1, 0, 1});
  shale_model *model = model_from(context, NULL, 1, LAYERS("type: dense, units: 1, bias: false, init: zeros"));
  shale_trainer *trainer = trainer_for(model, "loss: mse, reproducible: true, optimizer: {type: sgd, lr: 20}");
  shale_trainer_set_sample_weights(trainer, weights);
  CHECK_OK(shale_trainer_step(trainer, NULL, &x, &y));
  CHECK_NEAR(entry_of(weight_of(model, "0.weight"), 0, 0), 1, 2e-5);
  shale_trainer_destroy(trainer);
  shale_model_destroy(model);
  DESTROY(x, y, weights);
}

static shale_status one_weight(shale_layer *layer, void *user) {
  shale_layer_add_weight(layer, "weight", 1, 1, NULL);
  return SHALE_OK;
}

static shale_status never_run(const shale_layer *layer, void *user, int64_t count, const void *const *inputs,
                              const void *const *weights, void *output) {
  return SHALE_ERROR_SYSTEM;
}

TEST(what_cannot_be_reproducible_is_refused) {
  const char *const layers[] = {"type: dense, units: 2, name: wide, layout: element", "type: own, name: mine"};
  const char *const words[] = {"layer 'wide' has element layout", "layer 'mine': the custom type own"};
  CHECK_OK(shale_layer_register(context, "own", one_weight, never_run, NULL, NULL));
  for (int i = 0; i < 2; i++) {
    shale_trainer *trainer = NULL;
    shale_model *model = model_from(context, NULL, 2, LAYERS(layers[i]));
    CHECK_REFUSED(shale_trainer_create(model, "reproducible: true", &trainer), on_gpu() ? "GPU" : words[i]);
    shale_model_destroy(model);
  }
}

/* Without the key. */
static void measure(shale_context *context, int variant, uint64_t *dealing, result *r) {
  hand h = {.context = context};
  deal(&h, dealing, MOST_ITEMS);
  shale_matrix *x = matrix_of(&h, REALS, 5, 1), *y = matrix_of(&h, REALS, 5, 2);
  shale_model *model = model_from(context, "dtype: float64", 5, LAYERS("type: batch_norm, frozen: true"));
  CHECK_OK(shale_model_fit_normalization(model, "output", y, NULL));
  shale_trainer *trainer = trainer_for(model, "loss: mse");
  CHECK_OK(shale_trainer_step(trainer, NULL, &x, &y));
  CHECK_OK(shale_trainer_evaluate(trainer, NULL, &x, &y));
  finish(model, trainer, "r2", r);
  DESTROY(x, y);
}

TEST(statistics_losses_and_scores_never_depend_on_order) { check_same_bytes(measure, 2); }

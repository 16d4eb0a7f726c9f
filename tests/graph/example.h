/* A small directed graph with duplicates, loops and lone nodes, in each kind of partition; and models on it. */
#ifndef TESTS_GRAPH_EXAMPLE_H
#define TESTS_GRAPH_EXAMPLE_H

#include "../support/test.h"
#include "graph/build.h"

#include <shale/trainer.h>
#include <stdio.h>

enum { NODES = 37, EDGES = 120, FEATURES = 5, EDGE_FEATURES = 2 };

typedef enum { BALANCED, SCATTERED, CALLERS, SCHEMES } scheme;

typedef struct {
  int64_t sources[EDGES], targets[EDGES];
} edge_list;

/* Most edges are short, so that ranks have interior nodes too. */
static inline edge_list example_edges(void) {
  edge_list list;
  uint64_t state = 6;
  for (int e = 0; e < EDGES; e++) {
    list.targets[e] = test_below(&state, NODES - 3);
    list.sources[e] = (list.targets[e] + test_below(&state, e % 8 ? 3 : NODES)) % (NODES - 2);
  }
  return list;
}

/* Where a rank's part starts when the parts are uneven, and rank 0's is empty. */
static inline int64_t uneven_start(const shale_context *context, int64_t count, int shift) {
  int64_t rank = shale_context_rank(context) + shift, ranks = shale_context_ranks(context);
  return ranks == 1 ? rank * count : count * rank * (rank - 1) / (ranks * (ranks - 1));
}

static inline int64_t example_id(int64_t node) { return (node * 11 % NODES) * 1000000007 + 5; }

static inline shale_graph *scattered_graph(shale_context *context, const int64_t *sources, const int64_t *targets,
                                           int64_t count, const char *options) {
  pool pool = {0};
  graph_draft draft;
  CHECK_OK(graph_draft_parse(&draft, &pool, context, options, true));
  rule even = rule_even(&context->comm, OVER_ALL, draft.nodes = NODES);
  draft.edges = POOL_NEW(&pool, edge, draft.edge_count = count);
  draft.owners = POOL_NEW(&pool, int32_t, NODES);
  for (int64_t e = 0; e < count; e++) draft.edges[e] = (edge){sources[e], targets[e]};
  for (int64_t i = 0; i < rule_count(&even, context->comm.rank); i++)
    draft.owners[i] = (int32_t)(id_hash(rule_global(&even, context->comm.rank, i)) % (uint64_t)context->comm.ranks);
  shale_graph *graph = NULL;
  CHECK_OK(graph_build(&draft, &graph));
  pool_release(&pool);
  return graph;
}

static inline shale_graph *example_graph(shale_context *context, scheme scheme, const char *options) {
  edge_list list = example_edges();
  int64_t first = uneven_start(context, EDGES, 0), count = uneven_start(context, EDGES, 1) - first;
  int64_t *sources = list.sources + first, *targets = list.targets + first, ids[NODES];
  if (scheme == SCATTERED) return scattered_graph(context, sources, targets, count, options);
  shale_graph *graph = NULL;
  if (scheme == BALANCED) {
    CHECK_OK(shale_graph_create(context, NODES, count, sources, targets, options, &graph));
    return graph;
  }
  for (int64_t node = 0; node < NODES; node++) ids[node] = example_id(node);
  for (int64_t e = 0; e < count; e++) {
    sources[e] = ids[sources[e]];
    targets[e] = ids[targets[e]];
  }
  int64_t start = uneven_start(context, NODES, 0), own = uneven_start(context, NODES, 1) - start;
  CHECK_OK(shale_graph_create_partitioned(context, own, ids + start, count, sources, targets, options, &graph));
  return graph;
}

/* Whole on every rank and on the host, so that a test can read all of it. A seed of 0 leaves it zero. */
static inline shale_matrix *whole_matrix(shale_context *context, int64_t rows, int64_t columns, int seed) {
  shale_matrix *m = NULL;
  CHECK_OK(shale_matrix_create(context, rows, columns, "layout: replicated, dtype: float64, device: cpu", &m));
  if (seed) CHECK_OK(shale_matrix_fill_uniform(m, -1, 1, seed));
  return m;
}

static inline double *entries_of(const shale_matrix *m) { return shale_matrix_data(m); }

/* The layers are options with a type, and end in NULL. With `edge_input` the model has that input too. */
static inline shale_model *example_model(shale_context *context, int64_t features, const char *input, bool edge_input,
                                         const char *const *layers) {
  shale_model *model = NULL;
  CHECK_OK(shale_model_create(context, "dtype: float64, seed: 3", &model));
  shale_input(model, 1, &features, input);
  if (edge_input) shale_input(model, 1, (int64_t[]){EDGE_FEATURES}, "kind: edge");
  for (; *layers; layers++) shale_layer_add(model, NULL, NULL, 0, *layers);
  CHECK_OK(shale_model_build(model));
  return model;
}
#define LAYERS(...) ((const char *const[]){__VA_ARGS__, NULL})

#endif

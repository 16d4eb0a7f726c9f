/* Building graphs: partitions, halos, and what is refused. */
#include "example.h"

enum { RING = 600 };

/* Rank 0 gives all of a ring, whose node `step * i` follows `step * (i - 1)`. */
static shale_graph *ring(shale_context *context, int64_t step, const char *options) {
  int64_t sources[RING], targets[RING];
  for (int64_t i = 0; i < RING; i++) {
    sources[i] = i * step % RING;
    targets[i] = (i + 1) * step % RING;
  }
  shale_graph *graph = NULL;
  CHECK_OK(shale_graph_create(context, RING, context->comm.rank ? 0 : RING, sources, targets, options, &graph));
  return graph;
}

TEST(the_halo_is_the_cut) {
  shale_graph *graph = ring(context, 1, "undirected: true");
  const int ranks = context->comm.ranks;
  CHECK(shale_graph_nodes(graph) == RING && shale_graph_edges(graph) == 2 * (int64_t)RING);
  CHECK(graph->own == RING / ranks && graph->halo == (ranks > 1 ? 2 : 0) && graph->sent_count == graph->halo);
  shale_graph_destroy(graph);
}

TEST(metis_finds_a_hidden_ring) {
#ifdef SHALE_METIS
  shale_graph *graph = ring(context, 77, "undirected: true, partition: metis");
  CHECK(graph->halo <= 8 && graph->own > RING / context->comm.ranks * 3 / 4);
  shale_graph_destroy(graph);
#else
  shale_graph *graph = NULL;
  if (context->comm.ranks > 1)
    CHECK_REFUSED(shale_graph_create(context, RING, 0, NULL, NULL, "partition: metis", &graph), "no METIS");
#endif
}

TEST(three_nodes_round_a_hub_are_shared_by_any_number_of_ranks) {
#ifdef SHALE_METIS
  const char *const partitions[] = {"partition: balanced", "partition: metis"};
#else
  const char *const partitions[] = {"partition: balanced"};
#endif
  for (int i = 0; i < COUNT(partitions); i++) {
    shale_graph *graph = NULL;
    CHECK_OK(shale_graph_create(context, 3, context->comm.rank ? 0 : 2, (int64_t[]){1, 2}, (int64_t[]){0, 0},
                                partitions[i], &graph));
    CHECK(shale_graph_nodes(graph) == 3 && shale_graph_edges(graph) == 2);
    shale_graph_destroy(graph);
  }
}

TEST(a_hub_gets_few_other_nodes) {
  enum { SPOKES = 20000, COUNT = 500 };
  static int64_t sources[SPOKES], targets[SPOKES];
  shale_graph *graph = NULL;
  CHECK_OK(shale_graph_create(context, COUNT, context->comm.rank ? 0 : SPOKES, sources, targets, NULL, &graph));
  int64_t edges = graph->plain.starts[graph->own];
  CHECK(edges == 0 || (edges == SPOKES && graph->own == (context->comm.ranks > 1 ? 1 : COUNT)));
  shale_graph_destroy(graph);
}

TEST(undirected_merges_duplicates) {
  edge_list list = example_edges();
  bool joined[NODES][NODES] = {0};
  int64_t expected = 0;
  for (int e = 0; e < EDGES; e++)
    joined[list.sources[e]][list.targets[e]] = joined[list.targets[e]][list.sources[e]] = true;
  for (int i = 0; i < NODES * NODES; i++) expected += joined[i / NODES][i % NODES];
  for (scheme s = 0; s < SCHEMES; s++) {
    shale_graph *merged = example_graph(context, s, "undirected: true"), *kept = example_graph(context, s, NULL);
    CHECK(shale_graph_edges(merged) == expected && shale_graph_edges(kept) == EDGES);
    shale_graph_destroy(merged);
    shale_graph_destroy(kept);
  }
}

TEST(one_ranks_bad_edges_or_ids_are_refused_on_all) {
  const int64_t last = context->comm.rank == context->comm.ranks - 1, ids[] = {7, 9, 7};
  shale_graph *graph = NULL;
  CHECK_REFUSED(shale_graph_create(context, 9, last, ids, ids + 1, NULL, &graph), "there is no node 9");
  CHECK_REFUSED(shale_graph_create(context, 9, last, ids, ids + 1, "first_node: 8", &graph), "there is no node 7");
  CHECK_REFUSED(shale_graph_create(context, 9, last, NULL, ids, NULL, &graph), "NULL");
  CHECK_REFUSED(shale_graph_create(context, 9, 0, NULL, NULL, "partition: metsi", &graph), "metsi");
  CHECK_REFUSED(shale_graph_create(context, 9, 0, NULL, NULL, "undireced: true", &graph), "undirected");
  CHECK_REFUSED(shale_graph_create_partitioned(context, 3 * last, ids, 0, NULL, NULL, NULL, &graph),
                "7 is given twice");
  CHECK_REFUSED(shale_graph_create_partitioned(context, last, ids, last, ids, ids + 1, NULL, &graph),
                "9, which no rank");
  CHECK(graph == NULL);
}

TEST(bad_sparse_features_are_refused) {
  const int64_t last = context->comm.rank == context->comm.ranks - 1, indices[] = {0, 4};
  const double values[] = {1, 2};
  shale_graph *graph = NULL;
  CHECK_OK(shale_graph_create(context, 2, 0, NULL, NULL, NULL, &graph));
  CHECK_REFUSED(shale_graph_set_features(graph, 4, 2 * last, (int64_t[]){0, 1, 2}, indices, values), "feature 4");
  CHECK_REFUSED(shale_graph_set_features(graph, 5, 2 * last, (int64_t[]){0, 2, 1}, indices, values), "fall at node 1");
  CHECK_REFUSED(shale_graph_set_features(graph, 5, last, (int64_t[]){0, 1}, indices, values), "graph has 2");
  CHECK_OK(shale_graph_set_features(graph, 5, 2 * last, (int64_t[]){0, 1, 2}, indices, values));
  CHECK_REFUSED(shale_graph_set_features(graph, 5, 2 * last, (int64_t[]){0, 1, 2}, indices, values), "already");
  shale_graph_destroy(graph);
}

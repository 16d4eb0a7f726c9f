/* Making a graph from edges that lie anywhere. */
#ifndef GRAPH_BUILD_H
#define GRAPH_BUILD_H

#include "base/options.h"
#include "graph/graph.h"

#include <string.h>

typedef struct {
  int64_t source, target;
} edge;

/* What a graph is made from. The arrays belong to `pool`, and building uses them up. */
typedef struct {
  pool *pool;
  shale_context *context;
  device *device;
  bool undirected;
  int64_t first_node;    /* for whoever fills in the edges, whose ends count from 0 here */
  const char *partition; /* "balanced", "metis", or a file that the caller reads into `owners` */

  int64_t nodes;
  edge *edges; /* this rank's share */
  int64_t edge_count;
  bool any_order;  /* of the edges, unlike a file's, which every launch reads alike */
  int32_t *owners; /* of the nodes that rule_even gives this rank, or NULL */
  int64_t *ids;    /* in place of `nodes`: this rank's own, by which the edges then name their ends */
  int64_t id_count;
} graph_draft;

/* Starts a draft from the keys undirected, first_node and partition. Local. */
void graph_draft_begin(graph_draft *draft, pool *pool, shale_context *context, options *reader);

/* The same from an options argument, which may also name the device. The first two keys are for a graph on `numbered`
 * nodes only. Collective. */
shale_status graph_draft_parse(graph_draft *draft, pool *pool, shale_context *context, const char *options,
                               bool numbered);

/* Takes an end of an edge as the caller numbers it, or refuses it. Local. */
shale_status graph_draft_node(const graph_draft *draft, int64_t given, int64_t *node);

static inline bool partition_is_file(const char *partition) {
  return strcmp(partition, "balanced") != 0 && strcmp(partition, "metis") != 0;
}

/* Sets `draft->owners` for this many parts, by one of the two methods. The result is the same on any ranks.
 * Collective. */
shale_status graph_partition(graph_draft *draft, int parts);

/* The `parts` + 1 bounds of ranges of nodes with equal work. Collective. */
shale_status graph_balance(const graph_draft *draft, int parts, int64_t *starts);

/* Collective. */
shale_status graph_build(graph_draft *draft, shale_graph **graph);

/* Renumbers the sources of a rank's own edges locally, and works out what the ranks need of one another. `sent` gets
 * the host's copy of graph->sent. Collective. */
shale_status graph_find_halo(shale_graph *graph, graph_draft *draft, int64_t **sent);

/* Sorts edges by target, keeping their order; their sources are below `source_count`. With `merge` it drops duplicates,
 * and otherwise notes where each edge went. Local. */
shale_status adjacency_sort(adjacency *result, pool *pool, const edge *edges, int64_t count, int64_t targets,
                            int64_t source_count, bool merge);

/* Sorts each node's edges by the ids of their sources, so that no sum depends on the order that they came in. Local. */
shale_status graph_order_edges(shale_graph *graph);

/* Makes `a->transpose`; a failure is left in the graph's pool. Local. */
void adjacency_transpose(shale_graph *graph, adjacency *a);

/* Puts each edge's reverse after it. Local. */
shale_status edges_add_reverses(pool *pool, edge **edges, int64_t *count);

/* A feature of a node, which is numbered in the caller's order. */
typedef struct {
  int64_t node, feature;
  double value;
} feature_entry;

/* Sets graph->features from entries that lie anywhere, in an array of `pool` that it uses up. Duplicates are added.
 * Collective. */
shale_status graph_set_entries(shale_graph *graph, pool *pool, int64_t width, feature_entry *entries, int64_t count);

#endif

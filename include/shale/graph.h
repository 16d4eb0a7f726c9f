/* Graphs, spread over the ranks: each rank owns some nodes and the edges that lead to them.
 *
 * A graph is an argument of a step or a prediction, so one model serves many. The matrices that come with it have a
 * column for each node or edge, in the order in which the caller gave those, whatever the partition. Messages flow from
 * an edge's source to its target. Any rank may give, or own, nothing; none may own 2^31 nodes or edges.
 *
 * Functions that make a graph give it to the caller, who destroys it before its context. They keep none of their
 * arguments, and all take these options:
 *   undirected: true|false   add the reverse edges and merge duplicates (default: false); such a graph's edges have
 *                            no order, so a model's inputs and outputs cannot have a column for each
 *   device: cpu|cuda         that of the models that it will be used with (default: the context's) */
#ifndef SHALE_GRAPH_H
#define SHALE_GRAPH_H

#include <shale/model.h>

/* A graph on numbered nodes, from each rank's share of the edges, taken in rank order. Further options:
 *   first_node: N            the number of the first node (default: 0)
 *   partition: balanced|metis  ranges of nodes with equal work (default), or parts with few edges between them
 * Collective. */
SHALE_API shale_status shale_graph_create(shale_context *context, int64_t nodes, int64_t local_edges,
                                          const int64_t *sources, const int64_t *targets, const char *options,
                                          shale_graph **graph);

/* A graph in the caller's own partition. Each rank names the nodes that it owns by any distinct ids from 0 up, and the
 * edges' ends by those ids. Nodes stay where they are, as do edges that are given by the owner of their target.
 * Collective. */
SHALE_API shale_status shale_graph_create_partitioned(shale_context *context, int64_t local_nodes, const int64_t *ids,
                                                      int64_t local_edges, const int64_t *sources,
                                                      const int64_t *targets, const char *options, shale_graph **graph);

/* Reads an edge list, a Matrix Market file, an edge index of 2 x E or E x 2 or a ROC .lux file. The options are those
 * of shale_graph_create, and `partition` may also name a file with the owner of each node. Collective. */
SHALE_API shale_status shale_graph_read(shale_context *context, const char *path, int64_t nodes, const char *options,
                                        shale_graph **graph);

/* NULL is allowed. Uniform. */
SHALE_API void shale_graph_destroy(shale_graph *graph);

/* The counts over all ranks; that of the edges is taken after `undirected`. Local. */
SHALE_API int64_t shale_graph_nodes(const shale_graph *graph);
SHALE_API int64_t shale_graph_edges(const shale_graph *graph);

/* Gives the nodes sparse features, which a call with this graph uses in place of an input that is NULL. Each rank gives
 * those of `local_nodes` nodes, in rank order: node j has the features numbered indices[k], each once, with values[k],
 * for k from starts[j] up to starts[j + 1]. They are copied, and can be set once. Collective. */
SHALE_API shale_status shale_graph_set_features(shale_graph *graph, int64_t width, int64_t local_nodes,
                                                const int64_t *starts, const int64_t *indices, const double *values);

#endif

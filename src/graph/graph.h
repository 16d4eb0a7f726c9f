/* The distributed graph.
 *
 * Nodes and edges have two orders: the caller's, and the graph's own, which goes rank by rank. On a rank, a node's
 * local number is its place among the rank's own nodes, or, after those, in the halo: the other ranks' nodes that have
 * an edge to one of them. */
#ifndef GRAPH_GRAPH_H
#define GRAPH_GRAPH_H

#include "graph/route.h"
#include "matrix/matrix.h"

#include <shale/graph.h>

/* Lists for the segment kernel, in the device's memory. */
typedef struct lists {
  block starts, indices, positions;
  int64_t count, entries;
  int64_t own_entries;      /* where there are lists for the halo too: the entries before those */
  block interior, boundary; /* where the entries reach into the halo: the lists that do not and that do, if worth it */
  int64_t interior_entries;
  int64_t longest; /* of the lists, or 0 if that is not known */
} lists;

int64_t lists_longest(const int64_t *starts, int64_t count);

typedef enum {
  LISTS_IN_NEIGHBOURS,  /* for each own node, the sources of its edges; `positions` are the edges */
  LISTS_OUT_NEIGHBOURS, /* the transposed graph: for each own and halo node, the targets; likewise */
  LISTS_IN_EDGES,       /* the same two, listing the edges themselves */
  LISTS_OUT_EDGES,
  LISTS_SOURCES, /* for each edge, its one source, or target */
  LISTS_TARGETS,
  LISTS_KINDS
} lists_kind;

/* What a node is scaled by: 1 / its in-degree, or the root of that; 0 if it has no edge. */
typedef enum { SCALE_NONE, SCALE_MEAN, SCALE_ROOT, SCALE_KINDS } scale_kind;

/* The transposed graph with each list whole on one rank, and by the ids of its targets. An edge to another rank's node
 * is *outward*. That rank knows it as *cut*, and sends a column for it, which is numbered after the own nodes or edges.
 */
typedef struct {
  lists lists;                     /* for each own node, its edges' targets; `positions` are the edges */
  selector cut_targets, cut_edges; /* of the cut edges, rank by rank */
} transpose;

typedef struct {
  int64_t source, target_id; /* an own node's number, and the caller's id */
} outward_edge;

typedef struct {
  int64_t *counts, *cut_counts; /* for each rank */
  int64_t count, cut_count;
  outward_edge *edges; /* rank by rank; NULL until graph_find_outward */
} outward_edges;

/* A rank's edges, by target, on the host. The rest is made from that when a plan first asks for it. */
typedef struct {
  int64_t *starts;
  int32_t *sources;
  int32_t *edges;   /* the number of each entry's edge; NULL if that is the entry's own */
  int32_t *degrees; /* of own and halo nodes */
  lists lists[LISTS_KINDS];
  block scales[SCALE_KINDS][2], loop_marks[2], ids;
  transpose transpose;
} adjacency;

static inline int64_t edge_of(const adjacency *a, int64_t entry) { return a->edges ? a->edges[entry] : entry; }

/* The nodes or the edges. */
typedef struct {
  int64_t *starts;       /* the ranks' ranges in the graph's order */
  int64_t *given_starts; /* ranges in the caller's order, from which `route` leads to the graph's */
  route route;
} ownership;

/* Features that are mostly zero. Their entries lie node by node, and by rising feature. */
typedef struct sparse_features {
  int64_t width;
  lists by_node, by_feature; /* the entries' features, and their nodes */
  block values, nodes, ids;  /* a row with a column for each entry: float64, and its node's number and id */
  const int64_t *starts;     /* on the host */
  const int32_t *features;
  const double *host_values;
} sparse_features;

struct shale_graph {
  pool pool;
  shale_context *context;
  device *device;
  uint64_t serial;
  bool undirected;
  bool sketch;   /* it has counts alone: enough to size a plan, but not to run one */
  bool arranged; /* the matrices that come with it are in its own order already */

  ownership nodes, edges;
  int64_t own, halo; /* counts of nodes */
  int64_t *ids;      /* of own and halo nodes: the caller's, which do not depend on the partition */
  block own_ids;

  int64_t *sent_counts, *halo_counts; /* for each rank: the nodes that it needs from here, and that it gives */
  selector sent;                      /* the former, rank by rank */
  int64_t sent_count;

  adjacency plain, looped; /* the second has exactly one loop at each node */
  outward_edges outward;
  const sparse_features *features;
};

/* A sketch in `pool` of a graph that is spread evenly, or NULL if memory ran out. Local. */
shale_graph *graph_sketch(pool *pool, shale_context *context, device *device, int64_t nodes, int64_t edges);

/* The ranges of nodes or edges that the ranks own, and those in which they take the matrices of a call. */
rule graph_columns(const shale_graph *graph, bool edges);
rule graph_given_columns(const shale_graph *graph, bool edges);

/* Whether the matrices of a call need plan_graph_move. */
static inline bool graph_reorders(const shale_graph *g, bool edges) {
  return !g->arranged && (edges ? &g->edges : &g->nodes)->route.moves;
}

/* Records a move of contiguous columns from graph_given_columns to graph_columns, or `back`. */
void plan_graph_move(plan *plan, const shale_graph *graph, bool edges, bool back, block from, block to);

/* These give what the graph keeps for plans, and fail the plan if there is no memory to make it. All are local. */
lists graph_lists(plan *plan, const shale_graph *graph, bool looped, lists_kind kind);

/* For a graph on the host, after graph_find_outward, which is collective, and does its work once. */
transpose graph_transpose(plan *plan, const shale_graph *graph, bool looped);
shale_status graph_find_outward(const shale_graph *graph);

/* One row, for own and halo nodes; left out for SCALE_NONE. */
block graph_scales(plan *plan, const shale_graph *graph, bool looped, scale_kind kind, shale_dtype dtype);

/* What gives the plain graph exactly one loop at each node, as two rows of 0 and 1: the edges that stay, which are all
 * but a node's loops before its last; and the own nodes that have no loop. */
void graph_loop_marks(plan *plan, const shale_graph *graph, shale_dtype dtype, block *kept, block *missing);

/* For dropout: a number for each edge, made from the ids of its ends. */
block graph_edge_ids(plan *plan, const shale_graph *graph, bool looped);

/* Lists of `count` entries by their `keys`, all below `key_count`: the transpose of the lists that `starts` bounds. Its
 * indices are the numbers of those lists, and its positions those of the entries, or their `numbers` if not NULL. */
lists lists_transpose(device *device, pool *pool, const int64_t *starts, int64_t count, const int32_t *keys,
                      int64_t key_count, const int32_t *numbers);

/* The device's view of a host array of the pool, as one row. */
static inline block row_mirror(device *device, pool *pool, const void *array, shale_dtype dtype, int64_t count) {
  return array ? block_of(device_mirror(device, pool, array, count, dtype_size(dtype)), dtype, 1, count, 1)
               : (block){0};
}

#endif

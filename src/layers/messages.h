/* The tape's operations on a graph. All take and give `column` layout. */
#ifndef LAYERS_MESSAGES_H
#define LAYERS_MESSAGES_H

#include "graph/graph.h"
#include "layers/layer.h"

#include <math.h>

/* How columns travel along the edges, and are combined where they arrive. Zeros ask for a plain sum. */
typedef struct {
  bool looped; /* on the graph with one loop at each node, whose edge tensors are a rank's own affair */
  bool maximum;
  scale_kind source_scale, target_scale;
  value *weights; /* an edge tensor with a row for each head; not together with scales */
  value *bias;
} flow;

/* From nodes to nodes, and from edges to their targets. */
value *tape_aggregate(tape *tape, value *x, flow flow);
value *tape_scatter(tape *tape, value *x, flow flow);

/* From each edge's source or target to the edge. */
value *tape_gather(tape *tape, value *x, bool looped, bool targets);

/* The aggregate of `weights` x, with the two in whichever order costs less. A maximum is taken before the product. */
value *tape_aggregate_product(tape *tape, value *weights, value *x, flow flow);

/* A constant value for a row that the graph keeps, with a column for each node or edge. */
value *tape_graph_row(tape *tape, tensor_kind kind, block row);

/* From the order of the matrices of a call to the graph's own, or `back`. */
value *tape_reorder(tape *tape, value *x, tensor_kind kind, bool back);

/* A value for the graph's sparse features, and a new one with the entries of `x`. */
value *tape_sparse_input(tape *tape);
value *tape_sparse_like(tape *tape, const value *x, bool constant);

/* What can be done with a sparse value, besides dropout. The first may have to make it dense. */
value *tape_sparse_normalize(tape *tape, value *x, const normalization *normalization);
value *tape_sparse_linear(tape *tape, value *weights, value *x, value *bias);

/* `x` itself, unless it is sparse. */
value *tape_densify(tape *tape, value *x);

static inline initializer initializer_glorot(int64_t fan_in, int64_t fan_out) {
  return initializer_within(sqrt(6 / (double)(fan_in + fan_out)));
}

/* For configure: refuses an input of another kind. */
shale_status layer_require_kind(const layer *layer, tensor_kind kind);

/* The same for a layer of nodes, whose second input, if it has one, is a weight for each edge. */
shale_status layer_require_weighted_nodes(const layer *layer);

#endif

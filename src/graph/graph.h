/* The distributed graph. */
#ifndef GRAPH_GRAPH_H
#define GRAPH_GRAPH_H

#include "matrix/matrix.h"

#include <shale/graph.h>

/* The ranges of the nodes or edges that the ranks own. */
rule graph_columns(const shale_graph *graph, bool edges);

/* For dropout: an id for each node or edge of this rank that does not depend on the partition. */
block graph_ids(const shale_graph *graph, bool edges);

device *graph_device(const shale_graph *graph);

/* A number that no other graph of the context has. */
uint64_t graph_serial(const shale_graph *graph);

#endif

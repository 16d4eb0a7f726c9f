/* Records segment kernels, with the messages that they need on a distributed graph. */
#ifndef GRAPH_STEPS_H
#define GRAPH_STEPS_H

#include "graph/graph.h"

/* A segment kernel but for its lists; device/kernel.h has the meanings. */
typedef struct {
  segment_operation operation;
  block source, halo, weights, source_scales, target_scales, bias, own, keys;
  block output;
  bool accumulate;
} segment;

/* On this rank's data alone. */
void plan_segment(plan *plan, lists lists, segment work);

/* For lists whose entries are own and halo nodes: fetches the source's halo, which it returns, and meanwhile does the
 * lists that do not need it. Uniform. */
block plan_pull(plan *plan, const shale_graph *graph, lists lists, segment work);

/* For lists of own and halo nodes: the results for the halo are added to their owners' output, and travel while the
 * rest is computed. `own_halo` continues `work.own`. Uniform. */
void plan_push(plan *plan, const shale_graph *graph, lists lists, segment work, block own_halo);

/* The same result with the same bits on any partition: the owners get a column for each outward edge, and sum all in
 * one order. The source has a column for each own node, or with `of_edges` for each edge. Uniform. */
void plan_pull_back(plan *plan, const shale_graph *graph, bool looped, bool of_edges, segment work);

#endif

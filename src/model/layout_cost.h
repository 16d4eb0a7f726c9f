/* The cost model of `layout: auto`: what one layer takes of the busiest rank's time and memory in a step. */
#ifndef MODEL_LAYOUT_COST_H
#define MODEL_LAYOUT_COST_H

#include "model/members.h"

typedef struct {
  double seconds, bytes;
  double scratch; /* further bytes, which layers take in turn */
} cost;

static inline cost cost_plus(cost a, cost b) {
  return (cost){.seconds = a.seconds + b.seconds, .bytes = a.bytes + b.bytes, .scratch = MAX(a.scratch, b.scratch)};
}

static inline double cost_memory(cost c) { return c.bytes + c.scratch; }

/* How the ranks are arranged: as a process grid, and as the parts of each sample's grid. */
typedef struct {
  int rows, columns;
  int64_t parts[GRID_AXES];
} arrangement;

cost layer_cost(const shale_model *model, const layer *l, layout_kind layout, const arrangement *ranks);

/* Of taking a plain layer's result from `column` to `element` layout or the other way, and its gradient back. */
cost change_cost(const shale_model *model, const layer *l, const arrangement *ranks);

#endif

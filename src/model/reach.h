/* How far a model looks along each axis of its grid, and so whether a part of the grid can stand in for the whole. */
#ifndef MODEL_REACH_H
#define MODEL_REACH_H

#include "model/members.h"

/* On an axis that is cut short by whole steps, the model gives what it would on the whole, but for a margin at a cut.
 * If it `wraps`, the true ends count as cuts too, and the input may run on past them. */
typedef struct {
  bool can_be_cut, wraps;
  int64_t inputs, outputs;         /* cells of the whole axis */
  int64_t input_step, output_step; /* in those */
  int64_t margins[2];              /* of outputs */
} model_axis;

typedef struct {
  grid_shape input, output;
  model_axis axes[GRID_AXES];
  double entries; /* of the largest layer, for each cell of the output */
} model_reach;

/* For the layers' grids by position. False unless all fields among the inputs share a grid, as all outputs do, and no
 * layer needs the whole of it; and if the pool fails. Local. */
bool model_find_reach(const shale_model *model, pool *pool, const grid_shape *shapes, model_reach *result);

#endif

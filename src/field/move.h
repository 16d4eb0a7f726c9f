/* The one movement of cells, for halos, padding, and the way between fields and whole samples. */
#ifndef FIELD_MOVE_H
#define FIELD_MOVE_H

#include "matrix/grid.h"

/* An array of samples, channels and cells. Steps count entries. */
enum { AXIS_SAMPLE = GRID_AXES, AXIS_CHANNEL };
typedef struct {
  block memory;
  int64_t first, steps[REGION_AXES];
} cell_array;

/* The array in a block with a column for each cell of a box; and in one with a column for each whole sample. */
cell_array array_of_cells(block cells, box held);
cell_array array_of_samples(block samples, grid_shape shape, bool channels_last);

/* Copies so many along each axis. `operands` has room for two. Without memory, `from` gives zeros. */
kernel region_kernel(const int64_t counts[REGION_AXES], cell_array from, cell_array to, block *operands);
void plan_region(plan *plan, const int64_t counts[REGION_AXES], cell_array from, cell_array to, bool accumulate);

/* What one part has, or wants: a box of some of its group's samples. */
typedef struct {
  box box;
  int64_t first_sample, samples;
} holding;

/* One side of a move: each part's holding, and the array that this rank's is in. */
typedef struct {
  const holding *holdings;
  cell_array array;
} move_side;

/* Records a move within each group. The source's holdings do not overlap. Outside the grid the destination gets the
 * periodic image along the axes that `wrap`, and zeros along the others. Two ranks exchange one message at most, and
 * only if their holdings meet. Uniform. */
void plan_move_cells(plan *plan, const grid *g, int64_t channels, move_side from, move_side to,
                     const bool wraps[GRID_AXES]);

/* Each part's own box of so many samples, in the plan's pool; NULL if that fails. */
holding *plan_own_boxes(plan *plan, const grid *g, int64_t samples);

#endif

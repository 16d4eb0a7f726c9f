/* Grids: the cells of a sample, and how the ranks share them out.
 *
 * The ranks form *groups* of equal size, in rank order. A group has whole samples, and each of its *parts* has one box
 * of each. With one part in a group, that is `column` layout. */
#ifndef MATRIX_GRID_H
#define MATRIX_GRID_H

#include <shale/field.h>

#include "matrix/matrix.h"

#define GRID_SIZE_LIMIT INT64_C(2147483647)

/* There are always three sizes: a grid with fewer axes starts with sizes of 1. {0} stands for no grid. */
typedef struct {
  int axes;
  int64_t size[GRID_AXES];
} grid_shape;

/* It may reach outside its grid, as a halo does. */
typedef struct {
  int64_t first[GRID_AXES], count[GRID_AXES];
} box;

/* A plain value. The boxes were given on a grid of the size `base`, and those of any other size follow by scaling, so
 * a stride or a pool moves next to nothing. */
struct shale_grid {
  shale_context *context;
  grid_shape shape;
  int groups, parts;
  int group, part; /* this rank's */
  int64_t base[GRID_AXES];
  const box *boxes;     /* by part */
  uint64_t fingerprint; /* of the base and the boxes */
  pool *owned;          /* by a caller's handle */
};
typedef struct shale_grid grid;

static inline int64_t grid_cells(grid_shape s) { return s.size[0] * s.size[1] * s.size[2]; }
static inline int64_t box_cells(box b) { return b.count[0] * b.count[1] * b.count[2]; }
static inline box box_of_all(grid_shape s) { return (box){.count = {s.size[0], s.size[1], s.size[2]}}; }

/* The place among the three of a grid's first axis. */
static inline int grid_first_axis(grid_shape s) { return GRID_AXES - s.axes; }

grid_shape grid_shape_of(int axes, const int64_t *sizes);
bool grid_shapes_equal(grid_shape a, grid_shape b);

/* Refuses axes, sizes or a count of cells past the limits. */
shale_status grid_check_shape(int axes, const int64_t *sizes);

/* Such as "10 x 7". */
phrase grid_phrase(grid_shape shape);

/* Such as "[3, 0]", for the cell with a number in C order. */
phrase grid_cell_phrase(grid_shape shape, int64_t cell);

box box_intersection(box a, box b);
bool box_contains(box outer, box inner);

/* Each of so many groups is one rank, which has whole samples. */
grid grid_unsplit(shale_context *context, int groups, int group);

/* Even boxes: so many along each of the `split`'s axes, which are the first ones, or with none all the ranks' with the
 * least halo. Local, and every rank fails alike but for memory. */
typedef struct {
  int axes;
  int64_t parts[GRID_AXES];
} grid_split;
shale_status grid_read_split(const option *node, grid_split *split);
shale_status grid_split_evenly(pool *pool, shale_context *context, grid_shape shape, grid_split split, grid *result);

/* Sets the fingerprint, once the boxes are in place. */
void grid_seal(grid *g);

static inline grid grid_resized(const grid *g, grid_shape shape) {
  grid result = *g;
  result.shape = shape;
  result.owned = NULL;
  return result;
}

/* A copy with boxes of its own, or NULL if the pool fails. */
grid *grid_copy(pool *pool, const grid *g);

box grid_box(const grid *g, int part);
static inline box grid_own_box(const grid *g) { return grid_box(g, g->part); }
static inline int grid_rank(const grid *g, int group, int part) { return group * g->parts + part; }

/* Whether two have the same boxes at any size; and whether they have the same size too. */
bool grids_are_alike(const grid *a, const grid *b);
bool grids_equal(const grid *a, const grid *b);

#endif

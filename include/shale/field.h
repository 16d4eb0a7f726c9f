/* Fields on a solver's own grid: each rank has a box of cells, and Shale works on them where they lie.
 *
 * Axes are in C order, so the last varies fastest in memory, and indices count from 0. */
#ifndef SHALE_FIELD_H
#define SHALE_FIELD_H

#include <shale/matrix.h>

typedef struct shale_grid shale_grid;

/* A grid of 1 to 3 axes with these sizes, of which this rank has `count` cells from `first` along each. A rank may
 * have none. Boxes that overlap or leave a gap are refused. With NULL for both, Shale chooses even boxes. Collective.
 */
SHALE_API shale_status shale_grid_create(shale_context *context, int axes, const int64_t *sizes, const int64_t *first,
                                         const int64_t *count, shale_grid **grid);

/* The grid with other sizes, on which a model's strides, pools and crops leave their results. A boundary at cell b of
 * N comes to lie at b M / N of M, rounded up. Collective. */
SHALE_API shale_status shale_grid_resize(const shale_grid *grid, const int64_t *sizes, shale_grid **resized);

/* Its fields may outlive it. NULL is allowed. Local. */
SHALE_API void shale_grid_destroy(shale_grid *grid);

/* What it was made with. Local. */
SHALE_API shale_context *shale_grid_context(const shale_grid *grid);

/* Its axes; and along one of them its size, and this rank's box. An axis out of range gives 0. Local. */
SHALE_API int shale_grid_axes(const shale_grid *grid);
SHALE_API int64_t shale_grid_size(const shale_grid *grid, int axis);
SHALE_API int64_t shale_grid_first(const shale_grid *grid, int axis);
SHALE_API int64_t shale_grid_count(const shale_grid *grid, int axis);

/* Zeros for so many samples on a grid. It is a matrix, which serves as a model's input, output or target: it has a row
 * for each channel, and on each rank a column for each cell of its box, sample after sample. Options: dtype, and
 * device, which is the CPU unless they say `device: cuda`. Collective. */
SHALE_API shale_status shale_field_create(const shale_grid *grid, int64_t channels, int64_t samples,
                                          const char *options, shale_matrix **field);

/* The grid of a field, which owns it; NULL for any other matrix. Local. */
SHALE_API const shale_grid *shale_field_grid(const shale_matrix *field);

/* Copies the caller's array of this rank's box into one channel of one sample, or back, and casts. The array is on the
 * field's device. Along each axis it has `ghosts` more cells on both sides, which are neither read nor written, and
 * `strides` entries between neighbours. NULL stands for no ghosts, and for a contiguous array. Allocates nothing.
 * Local. */
SHALE_API shale_status shale_field_put(shale_matrix *field, int64_t sample, int64_t channel, shale_dtype dtype,
                                       const void *array, const int64_t *ghosts, const int64_t *strides);
SHALE_API shale_status shale_field_get(const shale_matrix *field, int64_t sample, int64_t channel, shale_dtype dtype,
                                       void *array, const int64_t *ghosts, const int64_t *strides);

#endif

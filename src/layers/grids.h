/* What the layers on grids are written with. Their lists have an entry for each of the three axes. */
#ifndef LAYERS_GRIDS_H
#define LAYERS_GRIDS_H

#include "layers/layer.h"

enum {
  TAPS_LIMIT = 1 << 24, /* of a kernel, and of a stride or a padding along one axis */
  WRAP_LIMIT = 16       /* times that a circular padding may go round */
};

/* The node that a key has for an axis of the layer's grid, from a list or from one value for all. NULL if the key is
 * absent or the grid lacks the axis, and after a failure, which the reader keeps. */
const option *layer_axis_option(const layer *layer, options *reader, const char *key, int axis);

/* Whole numbers from `least` to TAPS_LIMIT. An axis without one keeps what it has. */
void layer_read_axes(const layer *layer, options *reader, const char *key, int64_t least, int64_t values[GRID_AXES]);

/* The key `kernel`, as the shape of a small grid. */
grid_shape layer_read_kernel(const layer *layer, options *reader);

/* Refuses a grid for a kernel that spans these cells. */
shale_status refuse_kernel(grid_shape grid, const int64_t spans[GRID_AXES]);

/* The cells of each sample of its input, in float64; or 1 for an empty sequence. */
value *call_count_cells(tape *tape, const layer_call *call);

/* Refuses an input on any other grid than the model was built for. */
shale_status require_own_grid(const layer *layer, grid_shape given);

/* ---- pad.c ---- */

typedef enum { PAD_ZEROS, PAD_CIRCULAR, PAD_REFLECT, PAD_REPLICATE } pad_mode;

/* A negative width crops. */
typedef struct {
  int64_t before, after;
  pad_mode mode;
} padding;

void layer_read_pad_modes(const layer *layer, options *reader, const char *key, padding axes[GRID_AXES]);

/* As a type's `regrid`; and as its `reach`, if it takes these strides over the padded axis. */
shale_status padding_regrid(const padding axes[GRID_AXES], grid_shape *shape);
axis_reach padding_reach(padding p, int64_t stride);

value *describe_padded(tape *tape, value *x, const padding axes[GRID_AXES]);

#endif

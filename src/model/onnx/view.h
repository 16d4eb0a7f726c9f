/* Views: where the entries of a computed ONNX tensor lie in a sketch's result.
 *
 * A layer gives channels at the cells of samples, and an ONNX tensor has any axes in any order. So each axis is held as
 * a product of *factors*. Reshaping and transposing only regroup those, and a layer that moves entries is added only
 * when an operator needs them elsewhere. An extent of 1 has no factor, and nor has an axis along which entries repeat.
 */
#ifndef MODEL_ONNX_VIEW_H
#define MODEL_ONNX_VIEW_H

#include "model/onnx/sketch.h"

typedef enum { FACTOR_SAMPLES = 1, FACTOR_CELLS = 2, FACTOR_CHANNELS = 4, FACTOR_ENTRIES = 6 } factor_kind;

typedef struct {
  factor_kind kind;
  int axis;
  int64_t size;
  int64_t step; /* from channel to channel; or for cells, the axis of the grid */
} factor;

enum { FACTOR_LIMIT = 40 }; /* each at least doubles the entries */

typedef struct {
  sketch *layer;
  tensor_shape shape;
  int count;
  factor factors[FACTOR_LIMIT]; /* by axis, and within one from the slowest */
} view;

/* A set of axes has a bit for each. */
typedef unsigned axis_set;
static inline axis_set axis_bit(int axis) { return 1U << axis; }
static inline axis_set axes_from(int first, int end) { return axis_bit(end) - axis_bit(first); }

/* A list of axes. Among those of a grid, NO_AXIS stands for one of a single cell that the tensor lacks. */
enum { NO_AXIS = -1 };
typedef struct {
  int count, at[AXIS_LIMIT];
} axis_list;
axis_list axes_listed(axis_set set);

/* ---- Bookkeeping, which adds no layer ---- */

/* The axes with a factor of any of these kinds; and those along which entries repeat. */
axis_set view_axes(const view *x, unsigned kinds);
axis_set view_repeats(const view *x);

/* The axis that each of the grid's is. False if one is only part of an axis. */
bool view_find_cells(const view *x, axis_list *cells);

/* Whether those are the axes wanted. */
bool view_has_cells(const view *x, axis_list wanted);

/* Makes an axis one factor. */
void view_set_axis(view *x, int axis, factor_kind kind, int64_t size, int64_t step);

/* Makes some axes all of the layer's channels, in C order; and likewise its cells. */
void view_set_channels(view *x, axis_list axes);
void view_set_cells(view *x, axis_list axes);

/* The first adds an extent of 1, and the second forgets the axes' factors. */
void view_insert_axis(view *x, int axis);
void view_remove_axes(view *x, axis_set axes);
void view_transpose(view *x, const int *order);

/* To a shape that its own broadcasts to. */
void view_repeat(view *x, tensor_shape shape);

/* Whether each entry lies in the same channel and cell of both. */
bool views_agree(const view *a, const view *b);

/* ---- arrange.c: these add layers where they must. Only the first takes a view with repeats. ---- */

/* Stores the entries that repeat along these axes, as further channels. */
shale_status view_fill(sketch_list *list, view *x, axis_set axes);

/* Makes the cells channels of a plain sample. */
void view_flatten(sketch_list *list, view *x, bool channels_last);

/* Puts the channels in C order of these axes, and then of the others. */
shale_status view_order(sketch_list *list, view *x, axis_list first);

/* Makes a field whose grid is `cells`, or with none a plain sample, and then orders the channels. */
shale_status view_arrange(sketch_list *list, view *x, axis_list cells, axis_list first);

/* Makes these axes the channels, in C order, and so all others cells or samples. */
shale_status view_focus(sketch_list *list, view *x, axis_set axes);

/* Makes one axis the slowest among the channels. */
shale_status view_lead(sketch_list *list, view *x, int axis);

/* Makes each of these axes one of the grid's, all of which `cells` then lists. */
shale_status view_spread(sketch_list *list, view *x, axis_set axes, axis_list *cells);

shale_status view_reshape(sketch_list *list, view *x, tensor_shape shape);

/* Gives views of one rank the same cells and order of channels, for one layer to read. Where entries repeat, a view may
 * stay plain, or with `narrow` keep one channel. The layer's result lies as `*result` does.
 */
shale_status views_align(sketch_list *list, view *views, int count, axis_list first, bool narrow, const view **result);

#endif

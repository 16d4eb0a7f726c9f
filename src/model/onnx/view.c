/* The bookkeeping of views' axes and factors. */
#include "model/onnx/view.h"

axis_list axes_listed(axis_set set) {
  axis_list list = {0};
  for (int axis = 0; axis < AXIS_LIMIT; axis++)
    if (set & axis_bit(axis)) list.at[list.count++] = axis;
  return list;
}

axis_set view_axes(const view *x, unsigned kinds) {
  axis_set axes = 0;
  for (int i = 0; i < x->count; i++)
    if (x->factors[i].kind & kinds) axes |= axis_bit(x->factors[i].axis);
  return axes;
}

axis_set view_repeats(const view *x) {
  axis_set axes = 0;
  for (int axis = 0; axis < x->shape.axes; axis++)
    if (x->shape.extents[axis] > 1) axes |= axis_bit(axis);
  return axes & ~view_axes(x, FACTOR_SAMPLES | FACTOR_ENTRIES);
}

bool view_find_cells(const view *x, axis_list *cells) {
  *cells = (axis_list){.count = x->layer->grid.axes, .at = {NO_AXIS, NO_AXIS, NO_AXIS}};
  for (const factor *f = x->factors; f < x->factors + x->count; f++) {
    if (f->kind != FACTOR_CELLS) continue;
    if (f->size != x->shape.extents[f->axis]) return false;
    cells->at[f->step] = f->axis;
  }
  return true;
}

bool view_has_cells(const view *x, axis_list wanted) {
  axis_list own;
  if (!view_find_cells(x, &own) || own.count != wanted.count) return false;
  for (int i = 0; i < own.count; i++) {
    const bool single = wanted.at[i] == NO_AXIS || x->shape.extents[wanted.at[i]] == 1;
    if (own.at[i] != (single ? NO_AXIS : wanted.at[i])) return false;
  }
  return true;
}

static void forget_factors(view *x, axis_set axes) {
  int kept = 0;
  for (int i = 0; i < x->count; i++)
    if (!(axes & axis_bit(x->factors[i].axis))) x->factors[kept++] = x->factors[i];
  x->count = kept;
}

void view_set_axis(view *x, int axis, factor_kind kind, int64_t size, int64_t step) {
  forget_factors(x, axis_bit(axis));
  x->shape.extents[axis] = size;
  if (size <= 1 || x->count == FACTOR_LIMIT) return; /* then the shape is past its own limit, and is refused */
  int place = x->count++;
  for (; place > 0 && x->factors[place - 1].axis > axis; place--) x->factors[place] = x->factors[place - 1];
  x->factors[place] = (factor){.kind = kind, .axis = axis, .size = size, .step = step};
}

void view_set_channels(view *x, axis_list axes) {
  int64_t step = 1;
  for (int i = axes.count - 1; i >= 0; step *= x->shape.extents[axes.at[i--]])
    view_set_axis(x, axes.at[i], FACTOR_CHANNELS, x->shape.extents[axes.at[i]], step);
}

void view_set_cells(view *x, axis_list axes) {
  for (int i = 0; i < axes.count; i++)
    if (axes.at[i] != NO_AXIS) view_set_axis(x, axes.at[i], FACTOR_CELLS, x->layer->grid.extents[i], i);
}

void view_insert_axis(view *x, int axis) {
  for (int later = x->shape.axes++; later > axis; later--) x->shape.extents[later] = x->shape.extents[later - 1];
  x->shape.extents[axis] = 1;
  for (int i = 0; i < x->count; i++) x->factors[i].axis += x->factors[i].axis >= axis;
}

void view_remove_axes(view *x, axis_set axes) {
  forget_factors(x, axes);
  for (int i = 0; i < x->count; i++) x->factors[i].axis -= __builtin_popcount(axes & axes_from(0, x->factors[i].axis));
  const tensor_shape before = x->shape;
  x->shape.axes = 0;
  for (int axis = 0; axis < before.axes; axis++)
    if (!(axes & axis_bit(axis))) x->shape.extents[x->shape.axes++] = before.extents[axis];
}

void view_repeat(view *x, tensor_shape shape) {
  while (x->shape.axes < shape.axes) view_insert_axis(x, 0);
  x->shape = shape;
}

void view_transpose(view *x, const int *order) {
  const view before = *x;
  x->count = 0;
  for (int axis = 0; axis < x->shape.axes; axis++) {
    x->shape.extents[axis] = before.shape.extents[order[axis]];
    for (int i = 0; i < before.count; i++) {
      if (before.factors[i].axis != order[axis]) continue;
      x->factors[x->count] = before.factors[i];
      x->factors[x->count++].axis = axis;
    }
  }
}

bool views_agree(const view *a, const view *b) {
  if (a->count != b->count || !tensor_shapes_equal(a->layer->grid, b->layer->grid)) return false;
  for (const factor *f = a->factors, *g = b->factors; f < a->factors + a->count; f++, g++)
    if (f->kind != g->kind || f->axis != g->axis || f->size != g->size || f->step != g->step) return false;
  return true;
}

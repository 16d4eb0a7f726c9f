/* Adds the layers that bring a view's entries to where an operator needs them. */
#include "model/onnx/view.h"

#include <inttypes.h>

static shale_status refuse_mixing(void) {
  return REFUSE("it would mix the samples, which are the first axis of the model's input");
}

static shale_status require_narrow(const view *x) {
  return x->layer->width <= EXTENT_LIMIT ? SHALE_OK : REFUSE("past the limit of %d features", EXTENT_LIMIT);
}

shale_status view_fill(sketch_list *list, view *x, axis_set axes) {
  const axis_list repeated = axes_listed(axes & view_repeats(x));
  for (int i = repeated.count - 1; i >= 0; i--) {
    const int64_t times = x->shape.extents[repeated.at[i]];
    if (times > MODEL_LAYER_LIMIT)
      return REFUSE("it repeats entries %" PRId64 " times, past the limit of %d", times, MODEL_LAYER_LIMIT);
    sketch **copies = POOL_NEW(list->pool, sketch *, times);
    if (!copies) return SHALE_ERROR_MEMORY;
    for (int64_t k = 0; k < times; k++) copies[k] = x->layer;
    view_set_axis(x, repeated.at[i], FACTOR_CHANNELS, times, x->layer->width);
    x->layer = sketch_concat(list, copies, (int)times);
    TRY(require_narrow(x));
  }
  return SHALE_OK;
}

void view_flatten(sketch_list *list, view *x, bool channels_last) {
  sketch *field = x->layer;
  if (!sketch_is_field(field)) return;
  const tensor_shape grid = field->grid;
  const int64_t width = field->width, cells = tensor_entries(grid);
  if (width > 1 && cells > 1 && (field->order == SAMPLE_CHANNELS_LAST) != channels_last) {
    const sample_order order = channels_last ? SAMPLE_CHANNELS_LAST : SAMPLE_CHANNELS_FIRST;
    field = sketch_add(list, "field", field, "order: %s", sample_order_name(order));
    field->order = order;
  }
  x->layer = sketch_join(list, "flatten", &field, 1);
  x->layer->width = width * cells;
  x->layer->grid = (tensor_shape){0};
  x->layer->open = 0;
  x->layer->shaped = false;

  for (factor *f = x->factors; f < x->factors + x->count; f++) {
    if (f->kind == FACTOR_CHANNELS && !channels_last) f->step *= cells;
    if (f->kind != FACTOR_CELLS) continue;
    int64_t step = channels_last ? width : 1;
    for (int64_t later = f->step + 1; later < grid.axes; later++) step *= grid.extents[later];
    f->kind = FACTOR_CHANNELS;
    f->step = step;
  }
}

/* Joins neighbours that are one run of channels, and returns the new count. */
static int merge_runs(factor *factors, int count, bool across_axes) {
  int kept = 0;
  for (const factor *f = factors; f < factors + count; f++) {
    factor *last = kept > 0 ? &factors[kept - 1] : NULL;
    if (last && last->kind == FACTOR_CHANNELS && f->kind == FACTOR_CHANNELS && last->step == f->step * f->size &&
        (across_axes || last->axis == f->axis)) {
      last->size *= f->size;
      last->step = f->step;
    } else {
      factors[kept++] = *f;
    }
  }
  return kept;
}

static shale_status permute(sketch_list *list, view *x, const factor *runs, int count) {
  if (count > AXIS_LIMIT) return REFUSE("it reorders more than %d axes at once", AXIS_LIMIT);
  tensor_shape stored = {.axes = count}, places = {.axes = count};
  for (int i = 0; i < count; i++) {
    for (int other = 0; other < count; other++) places.extents[i] += runs[other].step > runs[i].step;
    stored.extents[places.extents[i]] = runs[i].size;
  }
  x->layer = sketch_add(list, "permute", x->layer, "shape: %s, axes: %s", tensor_phrase(stored).text,
                        tensor_phrase(places).text);
  x->layer->shaped = false;
  return SHALE_OK;
}

static axis_set axes_among(axis_list list) {
  axis_set set = 0;
  for (int i = 0; i < list.count; i++)
    if (list.at[i] != NO_AXIS) set |= axis_bit(list.at[i]);
  return set;
}

static axis_list axes_followed_by(axis_list first, axis_list more) {
  for (int i = 0; i < more.count; i++)
    if (more.at[i] != NO_AXIS && !(axes_among(first) & axis_bit(more.at[i]))) first.at[first.count++] = more.at[i];
  return first;
}

shale_status view_order(sketch_list *list, view *x, axis_list first) {
  const axis_list order = axes_followed_by(first, axes_listed(axes_from(0, x->shape.axes)));
  factor runs[FACTOR_LIMIT];
  int64_t step = x->layer->width;
  int count = 0;
  TRY(require_narrow(x));
  for (int i = 0; i < order.count; i++)
    for (factor *f = x->factors; f < x->factors + x->count; f++) {
      if (f->axis != order.at[i] || f->kind != FACTOR_CHANNELS) continue;
      runs[count++] = *f;
      f->step = step /= f->size;
    }

  x->count = merge_runs(x->factors, x->count, false);
  count = merge_runs(runs, count, true);
  return count > 1 ? permute(list, x, runs, count) : SHALE_OK;
}

/* Whether, among these axes' factors, the fastest is the fastest of the plain sample. */
static bool runs_fastest(const view *x, axis_set axes) {
  for (const factor *f = x->factors; f < x->factors + x->count; f++)
    if (f->kind == FACTOR_CHANNELS && f->step == 1) return axes & axis_bit(f->axis);
  return false;
}

static bool ends_with_channels(const view *x) {
  int last = x->count - 1;
  while (last >= 0 && x->factors[last].kind == FACTOR_SAMPLES) last--;
  return last >= 0 && x->factors[last].kind == FACTOR_CHANNELS;
}

static shale_status unfold(sketch_list *list, view *x, axis_list cells, axis_list first) {
  const axis_set of_channels = view_axes(x, FACTOR_ENTRIES) & ~axes_among(cells);
  const axis_list channels = axes_followed_by(first, axes_listed(of_channels));
  const bool last = runs_fastest(x, of_channels);
  TRY(view_order(list, x,
                 last ? axes_followed_by(axes_followed_by((axis_list){0}, cells), channels)
                      : axes_followed_by(channels, cells)));

  tensor_shape grid = {.axes = cells.count}, sample = {.axes = cells.count + 1};
  for (int i = 0; i < cells.count; i++)
    sample.extents[i + !last] = grid.extents[i] = cells.at[i] == NO_AXIS ? 1 : x->shape.extents[cells.at[i]];
  const int64_t width = sample.extents[last ? cells.count : 0] = x->layer->width / tensor_entries(grid);
  const sample_order order = last ? SAMPLE_CHANNELS_LAST : SAMPLE_CHANNELS_FIRST;
  sketch *shaped = sketch_add(list, "reshape", x->layer, "shape: %s", tensor_phrase(sample).text);
  x->layer = sketch_add(list, "field", shaped, "order: %s", sample_order_name(order));
  x->layer->width = width;
  x->layer->grid = grid;
  x->layer->order = order;

  for (factor *f = x->factors; f < x->factors + x->count && !last; f++)
    if (f->kind == FACTOR_CHANNELS) f->step /= tensor_entries(grid);
  view_set_cells(x, cells);
  return SHALE_OK;
}

shale_status view_arrange(sketch_list *list, view *x, axis_list cells, axis_list first) {
  if (view_axes(x, FACTOR_SAMPLES) & (axes_among(cells) | axes_among(first))) return refuse_mixing();
  if (cells.count > CELL_AXES)
    return REFUSE("it needs a grid of %d axes, past the limit of %d", cells.count, CELL_AXES);
  if (view_has_cells(x, cells)) return view_order(list, x, first);
  view_flatten(list, x, ends_with_channels(x));
  return cells.count > 0 ? unfold(list, x, cells, first) : view_order(list, x, first);
}

shale_status view_focus(sketch_list *list, view *x, axis_set axes) {
  if (view_axes(x, FACTOR_SAMPLES) & axes) return refuse_mixing();
  if (!(view_axes(x, FACTOR_CELLS) & axes) && !(view_axes(x, FACTOR_CHANNELS) & ~axes))
    return view_order(list, x, axes_listed(axes));

  /* An axis that has the samples and more is taken apart meanwhile. */
  const axis_set others = view_axes(x, FACTOR_ENTRIES) & ~axes, mixed = others & view_axes(x, FACTOR_SAMPLES);
  if (!mixed) return view_arrange(list, x, axes_listed(others), axes_listed(axes));
  if (mixed != axis_bit(0) || x->factors[0].kind != FACTOR_SAMPLES || x->shape.axes == AXIS_LIMIT)
    return refuse_mixing();
  const tensor_shape whole = x->shape;
  view_insert_axis(x, 0);
  x->factors[0].axis = 0;
  x->shape.extents[0] = x->factors[0].size;
  x->shape.extents[1] /= x->factors[0].size;
  TRY(view_arrange(list, x, axes_listed(others << 1), axes_listed(axes << 1)));
  return view_reshape(list, x, whole);
}

shale_status view_lead(sketch_list *list, view *x, int axis) {
  if (view_axes(x, FACTOR_SAMPLES) & axis_bit(axis)) return refuse_mixing();
  if (view_axes(x, FACTOR_CELLS) & axis_bit(axis)) view_flatten(list, x, x->layer->order == SAMPLE_CHANNELS_LAST);
  return view_order(list, x, axes_listed(axis_bit(axis)));
}

shale_status view_spread(sketch_list *list, view *x, axis_set axes, axis_list *cells) {
  *cells = axes_listed(axes_from(MIN(2, x->shape.axes), x->shape.axes));
  if (!(axes & ~axes_among(*cells)) && view_has_cells(x, *cells)) return SHALE_OK;
  if (view_find_cells(x, cells) && !(axes & ~axes_among(*cells))) return SHALE_OK;

  /* The axes after the first two are most often those of the grid that later nodes want. */
  const axis_set usual = axes_from(MIN(2, x->shape.axes), x->shape.axes);
  *cells = axes_listed(!(axes & ~usual) && __builtin_popcount(usual) <= CELL_AXES ? usual : axes);
  return view_arrange(list, x, *cells, (axis_list){0});
}

/* Deals the factors out to other axes. Only one of channels can be split between two. */
static bool regroup(view *x, tensor_shape shape) {
  view from = *x, to = {.layer = x->layer, .shape = shape};
  from.count = merge_runs(from.factors, from.count, true);
  factor *next = from.factors;
  for (int axis = 0; axis < shape.axes; axis++)
    for (int64_t left = shape.extents[axis]; left > 1;) {
      if (next == from.factors + from.count || to.count == FACTOR_LIMIT) return false;
      factor taken = *next;
      if (left % next->size == 0) {
        next++;
      } else if (next->kind == FACTOR_CHANNELS && next->size % left == 0) {
        next->size /= left;
        taken.size = left;
        taken.step *= next->size;
      } else {
        return false;
      }
      taken.axis = axis;
      to.factors[to.count++] = taken;
      left /= taken.size;
    }
  *x = to;
  return true;
}

shale_status view_reshape(sketch_list *list, view *x, tensor_shape shape) {
  if (regroup(x, shape)) return SHALE_OK;
  view_flatten(list, x, ends_with_channels(x));
  TRY(view_order(list, x, (axis_list){0}));
  return regroup(x, shape) ? SHALE_OK : refuse_mixing();
}

/* The one with the most entries of its own; a field before a plain sample, and a constant last. */
static view *choose_lead(view *views, int count) {
  view *lead = views;
  double best = 0;
  for (view *x = views; x < views + count; x++) {
    const double cells = (double)tensor_entries(x->layer->grid);
    const double score = x->layer->is_constant ? 0 : (cells > 1 ? 0x1p41 : 0) + cells * (double)x->layer->width;
    if (score > best) lead = x;
    best = MAX(best, score);
  }
  return lead;
}

static shale_status follow_lead(sketch_list *list, view *x, const view *lead, axis_list first, bool narrow) {
  const axis_set of_cells = view_axes(lead, FACTOR_CELLS), own = view_axes(x, FACTOR_ENTRIES);
  const axis_set of_channels = (view_axes(lead, FACTOR_CHANNELS) | axes_among(first)) & ~view_axes(x, FACTOR_SAMPLES);
  axis_list cells = {0};
  if (own & of_cells) {
    view_find_cells(lead, &cells);
    TRY(view_fill(list, x, of_cells));
  }
  if (!narrow || own & of_channels) TRY(view_fill(list, x, of_channels));
  return view_arrange(list, x, cells, first);
}

shale_status views_align(sketch_list *list, view *views, int count, axis_list first, bool narrow, const view **result) {
  view *lead = choose_lead(views, count);
  const axis_set samples = view_axes(lead, FACTOR_SAMPLES);
  axis_set wanted = 0;
  bool agree = first.count == 0;
  *result = lead;
  for (const view *x = views; x < views + count; x++) {
    if (!x->layer->is_constant && view_axes(x, FACTOR_SAMPLES) != samples) return refuse_mixing();
    agree &= x->layer->is_constant ? x->count == 0 && narrow : views_agree(x, lead);
    if (x != lead) wanted |= view_axes(x, FACTOR_ENTRIES);
  }
  if (agree) return SHALE_OK;
  if (wanted & samples) return refuse_mixing();

  /* Others can follow the lead only where each of its axes is of one kind. */
  TRY(view_fill(list, lead, narrow ? wanted : ~samples));
  axis_list cells;
  const axis_set of_cells = view_axes(lead, FACTOR_CELLS);
  const bool mixed = !view_find_cells(lead, &cells) && (of_cells & wanted || !narrow);
  if (mixed || of_cells & axes_among(first)) view_flatten(list, lead, ends_with_channels(lead));
  if (view_axes(lead, FACTOR_CHANNELS) & samples && (wanted || !narrow))
    TRY(view_focus(list, lead, ~samples & axes_from(0, lead->shape.axes)));
  TRY(view_order(list, lead, first));
  for (view *x = views; x < views + count; x++)
    if (x != lead) TRY(follow_lead(list, x, lead, first, narrow));
  return SHALE_OK;
}

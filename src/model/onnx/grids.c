/* Pad and Resize. */
#include "model/onnx/lowering.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

/* The axes that an input or an attribute lists, or else all. */
static shale_status read_axes(graph_node *node, int input, const char *attribute, int rank, axis_list *axes) {
  integer_list given;
  TRY(node_integers(node, input, attribute, &given));
  *axes = axes_listed(axes_from(0, rank));
  return given.given ? resolve_axes(&given, rank, axes, &(axis_set){0}) : SHALE_OK;
}

static const char *padding_mode(const graph_node *node) {
  static const char *const modes[][2] = {{"reflect", "reflect"}, {"edge", "replicate"}, {"wrap", "circular"}};
  for (int i = 0; i < COUNT(modes); i++)
    if (node_says(node, "mode", "constant", modes[i][0])) return modes[i][1];
  return NULL;
}

static shale_status check_widths(sketch_padding p, int64_t size) {
  enum { WRAP_LIMIT = 16 };
  const int64_t widest = MAX(p.before, p.after), least = MIN(p.before, p.after);
  bool suits = widest <= STEP_LIMIT && least > -size && size + MIN(p.before, 0) + MIN(p.after, 0) > 0;
  if (p.mode) suits &= least >= 0 || widest <= 0;
  if (p.mode && strcmp(p.mode, "reflect") == 0) suits &= widest < size;
  if (p.mode && strcmp(p.mode, "circular") == 0) suits &= widest <= WRAP_LIMIT * size;
  if (suits) return SHALE_OK;
  return REFUSE("its pads of %" PRId64 " and %" PRId64 " are not covered on an axis of %" PRId64 ", in this mode",
                p.before, p.after, size);
}

/* The layer pads with zeros, so another value goes where a padded field of ones has none. */
static sketch *pad_with_value(sketch_list *list, sketch *field, const sketch_padding *paddings, constant value) {
  sketch *padded = sketch_pad(list, field, paddings);
  if (!value.data || constant_at(&value, 0) == 0) return padded;
  sketch *channel = sketch_slice(list, field, 0, 1);
  sketch *inside = sketch_pad(list, sketch_formula(list, "logical_or(A, 1)", &channel, 1), paddings);
  return sketch_formula(list, "where(B, A, C)", (sketch *[]){padded, inside, sketch_constant(list, value)}, 3);
}

shale_status lower_pad(graph_node *node) {
  view x;
  integer_list pads;
  axis_list axes, cells;
  constant value = {0};
  TRY(node_view(node, 0, &x));
  TRY(node_integers(node, 1, NULL, &pads));
  TRY(read_axes(node, 3, NULL, x.shape.axes, &axes));
  if (pads.count != 2 * axes.count) return REFUSE("it has %d pads for %d axes", pads.count, axes.count);
  if (node_input(node, 2) && !padding_mode(node)) TRY(node_weight(node, 2, NULL, &value));
  if (tensor_entries(value.shape) != 1) return REFUSE("it needs one value");

  sketch_padding by_axis[AXIS_LIMIT] = {0}, paddings[CELL_AXES] = {0};
  axis_set padded = 0;
  for (int i = 0; i < axes.count; i++) {
    if (pads.at[i] == 0 && pads.at[axes.count + i] == 0) continue;
    by_axis[axes.at[i]] =
        (sketch_padding){.before = pads.at[i], .after = pads.at[axes.count + i], .mode = padding_mode(node)};
    TRY(check_widths(by_axis[axes.at[i]], x.shape.extents[axes.at[i]]));
    padded |= axis_bit(axes.at[i]);
  }
  if (!padded) {
    node_give_view(node, x);
    node->outputs[0].doubt = pads.origin;
    return SHALE_OK;
  }

  TRY(lowering_settle(node->lowering, pads.origin));
  TRY(view_spread(node->sketches, &x, padded, &cells));
  for (int i = 0; i < cells.count; i++)
    if (cells.at[i] != NO_AXIS) paddings[i] = by_axis[cells.at[i]];
  x.layer = pad_with_value(node->sketches, x.layer, paddings, value);
  view_set_cells(&x, cells);
  return node_give_view(node, x);
}

/* What a Resize asks for, along each axis of its input. */
typedef struct {
  double scales[AXIS_LIMIT];
  tensor_shape shape;
  bool by_size;
  unsigned origin;
  axis_set changed;
} resizing;

static bool has_entries(const operand *x) { return x && tensor_entries(shape_of(x)) > 0; }

static shale_status read_resizing(graph_node *node, tensor_shape given, resizing *r) {
  enum { SCALES = 2, SIZES };
  axis_list axes;
  constant asked;
  *r = (resizing){.shape = given, .by_size = has_entries(node_input(node, SIZES))};
  if (r->by_size == has_entries(node_input(node, SCALES))) return REFUSE("it needs either scales or sizes");
  TRY(read_axes(node, -1, "axes", given.axes, &axes));
  TRY(node_constant(node, r->by_size ? SIZES : SCALES, &asked));
  if (tensor_entries(asked.shape) != axes.count)
    return REFUSE("it needs a scale or a size for each of %d axes", axes.count);

  for (int axis = 0; axis < given.axes; axis++) r->scales[axis] = 1;
  for (int i = 0; i < axes.count; i++) {
    const int axis = axes.at[i];
    const double value = constant_at(&asked, i), size = (double)given.extents[axis];
    const double wanted = floor(r->by_size ? value : value * size);
    r->scales[axis] = r->by_size ? wanted / size : value;
    if (!(wanted >= 1 && wanted <= STEP_LIMIT) && r->scales[axis] != 1)
      return REFUSE("it would give an axis %g cells; expected 1 to %d", wanted, STEP_LIMIT);
    if (r->scales[axis] == 1) continue;
    if (wanted == size) return REFUSE("a scale of %g that leaves the size as it is is not covered", value);
    r->shape.extents[axis] = (int64_t)wanted;
    r->changed |= axis_bit(axis);
    r->origin |= constant_origin_at(&asked, i);
  }
  return tensor_check(r->shape);
}

/* The layer's keys for the node's modes, where they give the same result. */
static shale_status choose_mode(const graph_node *node, tensor_shape given, const resizing *r, const char **keys) {
  static const char key[] = "coordinate_transformation_mode", usual[] = "half_pixel";
  bool whole_scales = true, whole_sizes = true, single = false;
  for (int axis = 0; axis < given.axes; axis++) {
    whole_scales &= r->scales[axis] == floor(r->scales[axis]);
    whole_sizes &= r->by_size || r->scales[axis] * (double)given.extents[axis] == (double)r->shape.extents[axis];
    single |= r->changed & axis_bit(axis) && r->shape.extents[axis] == 1;
  }

  const bool centred =
      node_says(node, key, usual, usual) || (node_says(node, key, usual, "pytorch_half_pixel") && !single);
  const bool floors = node_says(node, "nearest_mode", "round_prefer_floor", "floor");
  *keys = NULL;
  if (node_says(node, "mode", "nearest", "nearest")) {
    if (floors ? node_says(node, key, usual, "asymmetric") : centred && whole_scales) *keys = "mode: nearest";
  } else if (centred) {
    *keys = "mode: linear";
  } else if (node_says(node, key, usual, "align_corners") && whole_sizes) {
    *keys = "mode: linear, align_corners: true";
  }
  return *keys ? SHALE_OK : REFUSE("its %s and nearest_mode are not covered in this mode, at these scales", key);
}

/* Sizes that are a whole multiple of the input's, and are those of an earlier layer, lead back to that layer's grid. */
static bool returns_to_grid(const sketch_list *list, const sketch *field, tensor_shape grid) {
  enum { FURTHEST = 2048 };
  for (int axis = 0; axis < grid.axes; axis++)
    if (grid.extents[axis] % field->grid.extents[axis] != 0 || field->grid.extents[axis] == 1) return false;
  const sketch *s = list->last;
  for (int steps = 0; s && steps < FURTHEST; s = s->previous, steps++)
    if (tensor_shapes_equal(s->grid, grid)) return true;
  return false;
}

shale_status lower_resize(graph_node *node) {
  view x;
  resizing r;
  axis_list cells;
  const char *mode = NULL, *scales = "";
  TRY(node_view(node, 0, &x));
  TRY(read_resizing(node, x.shape, &r));
  if (!r.changed) return node_give_view(node, x);
  TRY(choose_mode(node, x.shape, &r, &mode));
  TRY(view_spread(node->sketches, &x, r.changed, &cells));

  tensor_shape grid = x.layer->grid;
  bool keeps_an_axis = false;
  for (int i = 0; i < cells.count; i++) {
    const double scale = cells.at[i] == NO_AXIS ? 1 : r.scales[cells.at[i]];
    if (scale != 1) grid.extents[i] = r.shape.extents[cells.at[i]];
    keeps_an_axis |= scale == 1 && x.layer->open >> i & 1;
    scales = or_empty(pool_format(node->lowering->pool, "%s%s%s", scales, i ? ", " : "", text_from_real(scale).text));
  }

  /* With an open grid, constant sizes are meant as they are. */
  const bool follows = r.by_size && (r.origin || !x.layer->open) && returns_to_grid(node->sketches, x.layer, grid);
  if (!follows) TRY(lowering_settle(node->lowering, r.origin | (r.by_size && keeps_an_axis ? FROM_OPEN_GRID : 0)));
  if (r.by_size && !follows) {
    x.layer = sketch_add(node->sketches, "resize", x.layer, "size: %s, %s", tensor_phrase(grid).text, mode);
    x.layer->open = 0;
  } else {
    x.layer = sketch_add(node->sketches, "resize", x.layer, "scale: [%s], %s", scales, mode);
  }
  x.layer->grid = grid;
  view_set_cells(&x, cells);
  return node_give_view(node, x);
}

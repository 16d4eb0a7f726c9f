/* The operators that take parts of a tensor, or join several. */
#include "model/onnx/lowering.h"

#include <inttypes.h>

enum { RUN_LIMIT = 1024 };

/* Entries along one axis, and how the file spells their ends. */
typedef struct {
  int64_t start, step, count;
  bool starts_from_end, stops_from_end;
} selection_range;

/* The place of an axis among the grid's, if it is just that; else -1. */
static int grid_axis_of(const view *x, int axis) {
  for (const factor *f = x->factors; f < x->factors + x->count; f++)
    if (f->axis == axis && f->kind == FACTOR_CELLS && f->size == x->shape.extents[axis]) return (int)f->step;
  return -1;
}

/* An exporter that knows a size writes "the last 2" as "from 10 on". So a start in the second half may mean either. */
static bool may_count_from_end(int64_t start, int64_t size) { return 2 * start >= size; }

/* A crop counts from both ends. Anything else that the file says is right on a grid of this size alone. */
static void cut_cells(sketch_list *list, view *x, int axis, selection_range r) {
  const int place = grid_axis_of(x, axis);
  const int64_t size = x->shape.extents[axis];
  const bool first = r.start == 0 && !r.starts_from_end && !r.stops_from_end, last = r.start == size - 1;
  if (r.count == 1 && x->layer->grid.axes == 1 && (first || last)) {
    x->layer = sketch_pool(list, last && !r.starts_from_end ? sketch_fix_grid(list, x->layer) : x->layer,
                           last ? "last" : "first");
    view_set_axis(x, axis, FACTOR_CELLS, 1, 0);
    return;
  }

  sketch_padding crop[CELL_AXES] = {0};
  crop[place] = (sketch_padding){.before = -r.start, .after = r.start + (r.count - 1) * r.step + 1 - size};
  const bool from_start = !r.starts_from_end && (x->layer->open || !may_count_from_end(r.start, size));
  const bool any_size = from_start && r.stops_from_end && (r.step == 1 || r.start + r.count * r.step >= size);
  if (any_size && r.step > 1) crop[place].after = 0;
  x->layer = sketch_pad(list, any_size ? x->layer : sketch_fix_grid(list, x->layer), crop);
  if (r.step > 1) {
    tensor_shape strides = {.axes = x->layer->grid.axes, .extents = {1, 1, 1}};
    strides.extents[place] = r.step;
    x->layer = sketch_add(list, "avg_pool", x->layer, "kernel: 1, stride: %s", tensor_phrase(strides).text);
    x->layer->grid.extents[place] = r.count;
  }
  view_set_axis(x, axis, FACTOR_CELLS, r.count, place);
}

static shale_status refuse_scattered(void) {
  return REFUSE("it picks scattered entries, in more runs than the limit of %d", RUN_LIMIT);
}

/* Each run of indices that rise by 1 is a slice. */
static shale_status pick_channels(sketch_list *list, view *x, int axis, const int64_t *indices, int64_t count) {
  TRY(view_lead(list, x, axis));
  const int64_t inner = x->layer->width / x->shape.extents[axis];
  sketch *runs[RUN_LIMIT];
  int run_count = 0;
  for (int64_t first = 0, end = 1; first < count; first = end++) {
    if (run_count == RUN_LIMIT) return refuse_scattered();
    while (end < count && indices[end] == indices[end - 1] + 1) end++;
    runs[run_count++] = sketch_slice(list, x->layer, indices[first] * inner, (end - first) * inner);
  }
  x->layer = sketch_concat(list, runs, run_count);
  view_set_axis(x, axis, FACTOR_CHANNELS, count, inner);
  return SHALE_OK;
}

static shale_status cut_view(sketch_list *list, view *x, int axis, selection_range r) {
  const bool on_cells = grid_axis_of(x, axis) >= 0 && r.step > 0 && r.step <= STEP_LIMIT;
  if (r.count == 0) return REFUSE("its result has no entries");
  if (r.count == x->shape.extents[axis] && r.step == 1 && (!on_cells || (r.stops_from_end && !r.starts_from_end)))
    return SHALE_OK;
  if (on_cells) {
    cut_cells(list, x, axis, r);
    return SHALE_OK;
  }
  if (r.step == 1) {
    TRY(view_lead(list, x, axis));
    const int64_t inner = x->layer->width / x->shape.extents[axis];
    x->layer = sketch_slice(list, x->layer, r.start * inner, r.count * inner);
    view_set_axis(x, axis, FACTOR_CHANNELS, r.count, inner);
    return SHALE_OK;
  }

  int64_t indices[RUN_LIMIT];
  if (r.count > RUN_LIMIT) return refuse_scattered();
  for (int64_t i = 0; i < r.count; i++) indices[i] = r.start + i * r.step;
  return pick_channels(list, x, axis, indices, r.count);
}

static shale_status cut_operand(sketch_list *list, const operand *whole, int axis, selection_range r, operand *part) {
  *part = (operand){.state = whole->state, .type = whole->type, .constant = whole->constant, .view = whole->view};
  if (is_constant(whole)) {
    part->constant = constant_slice(whole->constant, axis, r.start, r.step, r.count);
    return SHALE_OK;
  }
  if (r.step == 1)
    part->cut =
        (operand_cut){.whole = whole, .axis = axis, .start = r.start, .count = r.count, .from_end = r.starts_from_end};
  return cut_view(list, &part->view, axis, r);
}

shale_status operand_take_run(sketch_list *list, const operand *whole, int axis, int64_t start, int64_t count,
                              operand *part) {
  return cut_operand(list, whole, axis, (selection_range){.start = start, .step = 1, .count = count}, part);
}

static int64_t clamp(int64_t value, int64_t least, int64_t most) { return MAX(MIN(value, most), least); }

/* An end far past any size is how exporters say "to the end". So is the size itself, unless that is left open. */
static selection_range resolve_range(int64_t start, int64_t stop, int64_t step, int64_t size, bool open) {
  selection_range r = {.step = clamp(step, -EXTENT_LIMIT, EXTENT_LIMIT),
                       .starts_from_end = start < 0,
                       .stops_from_end = stop < 0 || stop >= (open ? EXTENT_LIMIT : size)};
  const bool uneven = r.step > 1 && stop < 0;
  const int64_t last = step > 0 ? size : size - 1;
  r.start = clamp(start < 0 ? start + size : start, 0, last);
  stop = clamp(stop < 0 ? stop + size : stop, step > 0 ? 0 : -1, last);
  r.count = size == 0 ? 0 : MAX((stop - r.start + r.step + (step > 0 ? -1 : 1)) / r.step, 0);
  r.stops_from_end &= !uneven;
  return r;
}

shale_status lower_slice(graph_node *node) {
  enum { STARTS = 1, ENDS, AXES, STEPS };
  integer_list lists[STEPS + 1];
  unsigned origin = 0;
  for (int i = STARTS; i <= STEPS; i++) {
    integer_list *list = &lists[i];
    TRY(node_integers(node, i, NULL, list));
    for (; !list->given && list->count < lists[STARTS].count; list->count++)
      list->at[list->count] = i == AXES ? list->count : 1;
    if (list->count != lists[STARTS].count) return REFUSE("its lists differ in length");
    origin |= list->origin;
  }

  axis_list axes;
  const operand *whole = node->inputs[0];
  operand *parts = POOL_NEW(node->lowering->pool, operand, lists[AXES].count);
  if (!parts) return SHALE_ERROR_MEMORY;
  TRY(resolve_axes(&lists[AXES], shape_of(whole).axes, &axes, &(axis_set){0}));
  for (int i = 0; i < axes.count; whole = &parts[i++]) {
    if (lists[STEPS].at[i] == 0) return REFUSE("it has a step of 0");
    const selection_range r =
        resolve_range(lists[STARTS].at[i], lists[ENDS].at[i], lists[STEPS].at[i], shape_of(whole).extents[axes.at[i]],
                      !is_constant(whole) && whole->view.layer->open);
    TRY(cut_operand(node->sketches, whole, axes.at[i], r, &parts[i]));
  }

  node->outputs[0] = *whole;
  node->outputs[0].constant.origin |= origin;
  return is_constant(whole) ? SHALE_OK : lowering_settle(node->lowering, origin);
}

shale_status lower_split(graph_node *node) {
  const tensor_shape shape = shape_of(node->inputs[0]);
  const Wire__Attribute *listed = node_attribute(node, "split");
  const tensor_shape one_each = {.axes = 1, .extents = {node->output_count}};
  constant sizes = constant_on(TYPE_INT64, one_each, type_element(TYPE_INT64), listed ? listed->integers : NULL);
  int axis = 0;
  TRY(resolve_axis(node_integer(node, "axis", 0), shape.axes, &axis));
  if (node_input(node, 1)) TRY(node_weight(node, 1, &one_each, &sizes));
  if ((listed ? (int64_t)listed->n_integers : node_integer(node, "num_outputs", node->output_count)) !=
      node->output_count)
    return REFUSE("its parts are not as many as its outputs");

  const int64_t size = shape.extents[axis], usual = (size + node->output_count - 1) / node->output_count;
  selection_range r = {.step = 1};
  for (int i = 0; i < node->output_count; i++, r.start += r.count) {
    const double count = sizes.data ? constant_at(&sizes, i) : (double)MIN(usual, size - r.start);
    if (!(count >= 0 && count <= (double)(size - r.start)))
      return REFUSE("its parts do not fit an axis of %" PRId64, size);
    if (node->sketches->count > SKETCH_LIMIT) return REFUSE("past the limit of %d layers", MODEL_LAYER_LIMIT);
    r.count = (int64_t)count;
    TRY(cut_operand(node->sketches, node->inputs[0], axis, r, &node->outputs[i]));
  }
  return r.start == size ? SHALE_OK : REFUSE("its parts do not fill an axis of %" PRId64, size);
}

/* All entries in their order, be they several samples', are how an exporter spells a change of strides. */
static shale_status gather_from_view(graph_node *node, int axis, tensor_shape shape) {
  view x = node->inputs[0]->view;
  constant given = node->inputs[1]->constant;
  const int64_t count = tensor_entries(given.shape), size = x.shape.extents[axis];
  TRY(lowering_charge(node->lowering, count));
  int64_t *indices = POOL_NEW(node->lowering->pool, int64_t, count);
  if (!indices) return SHALE_ERROR_MEMORY;
  bool takes_all = count == size && count > 1 && !(view_axes(&x, FACTOR_CELLS) & axis_bit(axis));
  for (int64_t i = 0; i < count; i++) {
    TRY(resolve_index(constant_at(&given, i), size, &indices[i]));
    takes_all &= indices[i] == i;
  }

  if (takes_all) {
    const unsigned excused = view_axes(&x, FACTOR_SAMPLES) & axis_bit(axis) ? FROM_BATCH : 0;
    TRY(lowering_settle(node->lowering, constant_origin(&given) & ~excused));
  } else {
    TRY(node_weight(node, 1, NULL, &given));
    const selection_range one = {
        .start = indices[0], .step = 1, .count = 1, .starts_from_end = constant_at(&given, 0) < 0};
    if (count == 1 && given.shape.axes == 1)
      return cut_operand(node->sketches, node->inputs[0], axis, one, node->outputs);
    TRY(count == 1 ? cut_view(node->sketches, &x, axis, one) : pick_channels(node->sketches, &x, axis, indices, count));
  }
  TRY(view_reshape(node->sketches, &x, shape));
  return node_give_view(node, x);
}

shale_status lower_gather(graph_node *node) {
  const tensor_shape data = shape_of(node->inputs[0]), indices = shape_of(node->inputs[1]);
  int axis = 0;
  TRY(resolve_axis(node_integer(node, "axis", 0), data.axes, &axis));
  if (type_is_real(node->inputs[1]->type)) return REFUSE("its indices are not integers");
  if (data.axes + indices.axes - 1 > AXIS_LIMIT) return REFUSE("past the limit of %d axes", AXIS_LIMIT);
  if (!is_constant(node->inputs[1])) return lower_embedding(node);

  tensor_shape shape = {0};
  for (int i = 0; i < data.axes; i++)
    for (int k = 0; k < (i == axis ? indices.axes : 1); k++)
      shape.extents[shape.axes++] = i == axis ? indices.extents[k] : data.extents[i];
  TRY(tensor_check(shape));
  return is_constant(node->inputs[0]) ? fold_gather(node, axis, shape) : gather_from_view(node, axis, shape);
}

/* Each row of indices as one number, in C order of the first axes of `data`. */
static shale_status number_rows(lowering *lowering, const constant *rows, tensor_shape data, constant *numbers) {
  tensor_shape shape = rows->shape;
  const int64_t depth = shape.extents[--shape.axes];
  fresh_constant result;
  TRY(fold_begin(lowering, TYPE_INT64, shape, false, &result));
  for (int64_t i = 0; i < result.constant.stored; i++)
    for (int axis = 0; axis < depth; axis++) {
      int64_t index = 0;
      TRY(resolve_index(constant_at(rows, i * depth + axis), data.extents[axis], &index));
      result.values[i] = result.values[i] * (double)data.extents[axis] + (double)index;
    }
  result.constant.origin = constant_origin(rows);
  *numbers = result.constant;
  return SHALE_OK;
}

/* GatherND is a Gather along the first axis, once the axes that its constant indices name are joined into that one. */
shale_status lower_gather_rows(graph_node *node) {
  operand data = *node->inputs[0], indices = {.state = OPERAND_CONSTANT, .type = node->inputs[1]->type};
  const tensor_shape given = shape_of(&data);
  TRY(node_constant(node, 1, &indices.constant));
  const constant rows = indices.constant;
  const int64_t depth = rows.shape.axes > 0 ? rows.shape.extents[rows.shape.axes - 1] : 0;
  if (depth < 1 || depth > given.axes)
    return REFUSE("its indices of %s do not suit a tensor of %s", tensor_phrase(rows.shape).text,
                  tensor_phrase(given).text);

  indices.constant.shape.axes--;
  if (depth > 1) {
    tensor_shape joined = {.axes = 1, .extents = {1}};
    for (int axis = 0; axis < given.axes; axis++) {
      if (axis < depth)
        joined.extents[0] *= given.extents[axis];
      else
        joined.extents[joined.axes++] = given.extents[axis];
    }
    TRY(number_rows(node->lowering, &rows, given, &indices.constant));
    TRY(operand_reshape(node->lowering, &data, joined));
  }
  graph_node same = *node;
  same.inputs = (operand *[]){depth > 1 ? &data : node->inputs[0], &indices};
  return lower_gather(&same);
}

static operand_cut cut_along(const operand *x, int axis) {
  if (x->cut.whole && x->cut.axis == axis) return x->cut;
  return (operand_cut){.whole = x, .axis = axis, .count = shape_of(x).extents[axis]};
}

static bool same_operand(const operand *a, const operand *b) {
  return !is_constant(a) && !is_constant(b) && a->view.layer == b->view.layer && views_agree(&a->view, &b->view) &&
         tensor_shapes_equal(a->view.shape, b->view.shape);
}

/* The whole may itself be a part of something else. */
static operand_cut cut_of(const operand *x, const operand *whole, int axis) {
  return same_operand(x, whole) ? (operand_cut){.whole = whole, .count = shape_of(x).extents[axis]}
                                : cut_along(x, axis);
}

/* Parts of one tensor that follow each other round an axis of its grid: a circular padding, or a roll. */
static bool join_round(graph_node *node, int axis, int64_t length, view *result) {
  const operand *head = cut_along(node->inputs[0], axis).whole,
                *tail = cut_along(node->inputs[node->input_count - 1], axis).whole;
  const operand *whole = same_operand(tail, node->inputs[0]) ? tail : head;
  if (is_constant(whole) || grid_axis_of(&whole->view, axis) < 0 || view_repeats(&whole->view)) return false;

  const int64_t size = whole->view.shape.extents[axis];
  const operand_cut first = cut_of(node->inputs[0], whole, axis);
  int64_t position = first.start;
  int wholes = 0;
  for (int i = 0; i < node->input_count; i++) {
    const operand_cut cut = cut_of(node->inputs[i], whole, axis);
    if (!same_operand(cut.whole, whole) || cut.start != position || node->inputs[i]->doubt) return false;
    position = (position + cut.count) % size;
    wholes += cut.count == size;
  }

  const bool pads = wholes == 1, rolls = length == size && node->input_count == 2;
  if (!pads && !rolls) return false;
  const int place = grid_axis_of(&whole->view, axis);
  const int64_t before = first.start > 0 && (pads || first.from_end) ? size - first.start : -first.start;
  const int64_t after = length - size - before;
  sketch_padding wrap[CELL_AXES] = {0}, crop[CELL_AXES] = {0};
  wrap[place] = (sketch_padding){.before = MAX(before, 0), .after = MAX(after, 0), .mode = "circular"};
  crop[place] = (sketch_padding){.before = MIN(before, 0), .after = MIN(after, 0)};
  *result = whole->view;
  if (!pads && !first.from_end && !result->layer->open && may_count_from_end(first.start, size))
    result->layer = sketch_fix_grid(node->sketches, result->layer);
  result->layer = sketch_pad(node->sketches, sketch_pad(node->sketches, result->layer, wrap), crop);
  view_set_axis(result, axis, FACTOR_CELLS, length, place);
  return true;
}

static shale_status join_channels(graph_node *node, int axis, int64_t length, view *result) {
  pool *pool = node->lowering->pool;
  operand **parts = POOL_NEW(pool, operand *, node->input_count);
  view *views = POOL_NEW(pool, view, node->input_count);
  sketch **layers = POOL_NEW(pool, sketch *, node->input_count);
  int count = 0;
  if (!parts || !views || !layers) return SHALE_ERROR_MEMORY;
  for (int i = 0; i < node->input_count; i++)
    if (shape_of(node->inputs[i]).extents[axis] > 0) parts[count++] = node->inputs[i];

  const view *lead = NULL;
  TRY(operands_view(node->lowering, parts, count, NULL, views));
  TRY(views_align(node->sketches, views, count, axes_listed(axis_bit(axis)), false, &lead));
  for (int i = 0; i < count; i++) {
    layers[i] = views[i].layer;
    if (layers[i] != parts[i]->view.layer || !sketch_is_field(layers[i]))
      TRY(lowering_settle(node->lowering, parts[i]->doubt));
  }
  *result = *lead;
  view_set_axis(result, axis, FACTOR_CHANNELS, length, lead->layer->width / lead->shape.extents[axis]);
  result->layer = sketch_concat(node->sketches, layers, count);
  return SHALE_OK;
}

shale_status node_join(graph_node *node, int axis) {
  tensor_shape shape = shape_of(node->inputs[0]);
  int64_t length = 0;
  bool all_constant = true;
  for (int i = 0; i < node->input_count; i++) {
    tensor_shape other = shape_of(node->inputs[i]);
    length += other.extents[axis];
    other.extents[axis] = shape.extents[axis];
    all_constant &= is_constant(node->inputs[i]);
    if (!tensor_shapes_equal(shape, other))
      return REFUSE("the shapes %s and %s do not go together", tensor_phrase(shape).text,
                    tensor_phrase(shape_of(node->inputs[i])).text);
    if (view_axes(&node->inputs[i]->view, FACTOR_SAMPLES) & axis_bit(axis))
      return REFUSE("it joins tensors along the samples");
  }
  shape.extents[axis] = length;
  TRY(tensor_check(shape));
  if (all_constant) return fold_concat(node, axis, shape);

  view result;
  if (!join_round(node, axis, length, &result)) TRY(join_channels(node, axis, length, &result));
  return node_give_view(node, result);
}

shale_status lower_concat(graph_node *node) {
  int axis = 0;
  TRY(resolve_axis(node_integer(node, "axis", INT64_MAX), shape_of(node->inputs[0]).axes, &axis));
  return node_join(node, axis);
}

/* ScatterND and ScatterElements with constant indices, which is how exporters write an assignment to a slice. The
 * result is joined from runs of the data and of the updates. */
#include "model/onnx/lowering.h"

#include <inttypes.h>

enum { KEPT = -1, RUN_LIMIT = 1024 };

/* For each place along each axis, the place in the updates that it comes from, or KEPT. An axis that is assigned whole
 * and in order has NULL. */
typedef struct {
  graph_node *node;
  tensor_shape shape;
  int64_t *sources[AXIS_LIMIT];
  unsigned excused; /* origins that the indices have only from others beside them */
} assignment;

/* `indices` lists the places along an axis that the updates go to. */
static shale_status find_sources(assignment *a, int axis, constant indices) {
  lowering *lowering = a->node->lowering;
  const int64_t size = a->shape.extents[axis], count = tensor_entries(indices.shape);
  TRY(lowering_charge(lowering, size + count));
  int64_t *sources = POOL_NEW(lowering->pool, int64_t, size);
  if (!sources) return SHALE_ERROR_MEMORY;
  for (int64_t place = 0; place < size; place++) sources[place] = KEPT;

  bool whole = count == size;
  for (int64_t i = 0; i < count; i++) {
    int64_t place = 0;
    TRY(resolve_index(constant_at(&indices, i), size, &place));
    sources[place] = i;
    whole &= place == i;
  }
  if (whole) return SHALE_OK;
  a->sources[axis] = sources;
  return lowering_settle(lowering, constant_origin(&indices) & ~a->excused);
}

static int64_t run_end(const int64_t *sources, int64_t first, int64_t size) {
  int64_t end = first + 1;
  while (end < size && sources[end] == (sources[first] == KEPT ? KEPT : sources[end - 1] + 1)) end++;
  return end;
}

/* Both operands have been cut along the axes before this one. */
static shale_status assign(const assignment *a, int axis, const operand *data, const operand *updates,
                           operand *result) {
  while (axis < a->shape.axes && !a->sources[axis]) axis++;
  *result = *updates;
  if (axis == a->shape.axes) return SHALE_OK;

  const int64_t *sources = a->sources[axis], size = a->shape.extents[axis];
  lowering *lowering = a->node->lowering;
  operand **runs = NULL;
  int count = 0;
  for (int64_t first = 0, end = 0; first < size; first = end) {
    if (count == RUN_LIMIT) return REFUSE("it assigns single entries, past the limit of %d", RUN_LIMIT);
    if (lowering->sketches.count > SKETCH_LIMIT) return REFUSE("past the limit of %d layers", MODEL_LAYER_LIMIT);
    TRY(lowering_charge(lowering, sizeof(operand)));
    enum { OLD, NEW, RESULT, STAGES };
    operand *run = POOL_NEW(lowering->pool, operand, STAGES);
    runs = pool_make_room(lowering->pool, runs, count, sizeof *runs);
    if (!run || !runs) return SHALE_ERROR_MEMORY;

    end = run_end(sources, first, size);
    TRY(operand_take_run(&lowering->sketches, data, axis, first, end - first, &run[OLD]));
    runs[count++] = &run[sources[first] == KEPT ? OLD : RESULT];
    if (sources[first] == KEPT) continue;
    TRY(operand_take_run(&lowering->sketches, updates, axis, sources[first], end - first, &run[NEW]));
    TRY(assign(a, axis + 1, &run[OLD], &run[NEW], &run[RESULT]));
  }

  graph_node joining = *a->node;
  joining.inputs = runs;
  joining.input_count = count;
  joining.outputs = result;
  return node_join(&joining, axis);
}

static shale_status give_assigned(const assignment *a, tensor_shape of_updates) {
  graph_node *node = a->node;
  operand updates = *node->inputs[2];
  updates.cut = (operand_cut){0};
  if (tensor_entries(shape_of(&updates)) != tensor_entries(of_updates))
    return REFUSE("its updates have the shape %s; expected %s", tensor_phrase(shape_of(&updates)).text,
                  tensor_phrase(of_updates).text);
  TRY(is_constant(&updates) ? fold_reshape(node->lowering, &updates.constant, of_updates)
                            : view_reshape(node->sketches, &updates.view, of_updates));
  return assign(a, 0, node->inputs[0], &updates, &node->outputs[0]);
}

static shale_status read_indices(const graph_node *node, constant *indices) {
  TRY(node_constant(node, 1, indices));
  if (type_is_real(indices->type)) return REFUSE("its indices are not integers");
  const bool empty = tensor_entries(indices->shape) == 0 || tensor_entries(shape_of(node->inputs[0])) == 0;
  return empty ? REFUSE("it assigns no entries") : SHALE_OK;
}

/* The line of indices along an axis, which must be the same everywhere. */
static shale_status take_line(lowering *lowering, constant *indices, int axis) {
  for (int other = 0; other < indices->shape.axes; other++) {
    bool level = other == axis;
    if (!level) TRY(fold_is_level(lowering, indices, other, &level));
    if (!level) return REFUSE("its indices are not those of a slice");
    if (other != axis) *indices = constant_slice(*indices, other, 0, 1, 1);
  }
  return SHALE_OK;
}

shale_status lower_scatter_elements(graph_node *node) {
  assignment a = {.node = node, .shape = shape_of(node->inputs[0])};
  constant indices;
  int axis = 0;
  TRY(read_indices(node, &indices));
  TRY(resolve_axis(node_integer(node, "axis", 0), a.shape.axes, &axis));
  tensor_shape of_updates = a.shape;
  of_updates.extents[axis] = indices.shape.extents[axis];
  if (!tensor_shapes_equal(indices.shape, of_updates)) return REFUSE("its indices are not those of a slice");

  TRY(take_line(node->lowering, &indices, axis));
  TRY(find_sources(&a, axis, indices));
  return give_assigned(&a, of_updates);
}

/* How many rows, `step` apart, agree with the first in the columns before this one. */
static int64_t count_agreeing(const constant *rows, int64_t step, int column) {
  const int64_t width = rows->shape.extents[1];
  int64_t count = 1;
  for (; count * step < rows->shape.extents[0]; count++)
    for (int before = 0; before < column; before++)
      if (constant_at(rows, count * step * width + before) != constant_at(rows, before)) return count;
  return count;
}

/* Each row of the indices has a place along the first few axes. A slice has all combinations of some, in C order. */
shale_status lower_scatter_rows(graph_node *node) {
  assignment a = {.node = node, .shape = shape_of(node->inputs[0])};
  constant rows;
  TRY(read_indices(node, &rows));
  const int64_t width = rows.shape.axes > 0 ? rows.shape.extents[rows.shape.axes - 1] : 0;
  if (width < 1 || width > a.shape.axes) return REFUSE("its indices do not suit %d axes", a.shape.axes);
  const int64_t count = tensor_entries(rows.shape) / width;
  TRY(lowering_charge(node->lowering, count * width));
  TRY(fold_reshape(node->lowering, &rows, (tensor_shape){.axes = 2, .extents = {count, width}}));

  tensor_shape of_updates = a.shape, listed = {.axes = (int)width};
  int64_t step = 1;
  for (int axis = listed.axes - 1; axis >= 0; step *= listed.extents[axis--])
    of_updates.extents[axis] = listed.extents[axis] = count_agreeing(&rows, step, axis);
  if (step != count) return REFUSE("its indices are not those of a slice");
  TRY(tensor_check(of_updates));

  for (int axis = 0; axis < listed.axes; axis++) {
    constant line = constant_slice(rows, 1, axis, 1, 1);
    TRY(fold_reshape(node->lowering, &line, listed));
    TRY(take_line(node->lowering, &line, axis));
    TRY(find_sources(&a, axis, line));
    if (!a.sources[0]) a.excused = FROM_BATCH; /* the first column numbers the samples */
  }
  return give_assigned(&a, of_updates);
}

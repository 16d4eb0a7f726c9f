/* A Fourier layer. It keeps few modes, so its transform is a small product along each axis, and a sum over the boxes.
 *
 * A *spectrum* is a field of whole samples with two cells, the imaginary and the real part. Its rows are the channels,
 * mode after mode. Mixing them is then a convolution with a group for each mode. */
#include <math.h>

#include "tape/operations.h"

enum { IMAGINARY, REAL, PARTS };
enum { LAST = GRID_AXES - 1 };

typedef struct {
  int64_t modes[GRID_AXES];
  bool inverse;  /* from a spectrum to cells */
  bool weighted; /* by 1 / the cells, and twice that for a mode that stands for its conjugate too */
} transform;

static int64_t kept_along(const transform *t, grid_shape shape, int axis) {
  return axis < grid_first_axis(shape) ? 1 : axis == LAST ? t->modes[axis] : 2 * t->modes[axis];
}

/* What a part of a cell gives to a part of a mode, along one axis. */
static double factor_of(const transform *t, grid_shape shape, int axis, int64_t cell, int64_t mode, int from, int to) {
  const int64_t size = shape.size[axis], frequency = mode < t->modes[axis] ? mode : mode - 2 * t->modes[axis];
  const double angle = 2 * M_PI * (double)(frequency * cell % size) / (double)size;
  const double weight =
      !t->weighted || axis != LAST ? 1 : (mode == 0 || 2 * mode == size ? 1 : 2) / (double)grid_cells(shape);
  if (2 * frequency * cell % size == 0 && from != to) return 0;
  return weight * (from == to ? cos(angle) : to == REAL ? sin(angle) : -sin(angle));
}

/* On the cells' side the parts of a cell lie together, though the last axis has only the real one. On the modes' side a
 * part has all its modes together, so that the parts lie next to the following axis. */
static block make_table(plan *plan, const transform *t, const domain *cells, int axis, shale_dtype dtype) {
  const grid_shape shape = cells->grid->shape;
  const int64_t parts = axis == LAST ? 1 : PARTS, kept = kept_along(t, shape, axis);
  const int64_t of_cells = parts * cells->box.count[axis], of_modes = PARTS * kept,
                rows = t->inverse ? of_modes : of_cells;
  void *room = pool_reserve(&plan->pool, of_cells * of_modes, dtype_size(dtype));
  block table = block_of(room, dtype, rows, t->inverse ? of_cells : of_modes, rows);
  for (int64_t i = 0; room && i < of_cells; i++)
    for (int64_t j = 0; j < of_modes; j++)
      block_set(table, t->inverse ? j : i, t->inverse ? i : j,
                factor_of(t, shape, axis, cells->box.first[axis] + i / parts, j % kept,
                          parts == 1 ? REAL : (int)(i % PARTS), (int)(j / kept)));
  if (room)
    table.address = (uintptr_t)device_mirror(plan->device, &plan->pool, room, block_entries(table), dtype_size(dtype));
  return table;
}

/* Between this rank's box of some samples and their spectra. */
static void record_products(plan *plan, const transform *t, const domain *cells, int64_t channels, block from,
                            block to) {
  const grid_shape shape = cells->grid->shape;
  for (int turn = 0; turn < shape.axes; turn++) {
    const int axis = t->inverse ? grid_first_axis(shape) + turn : LAST - turn;
    int64_t rows = channels, batches = cells->samples;
    for (int other = 0; other < axis; other++) batches *= cells->box.count[other];
    for (int other = axis + 1; other < GRID_AXES; other++) rows *= kept_along(t, shape, other);

    const block table = make_table(plan, t, cells, axis, from.dtype);
    const block made = turn == shape.axes - 1 ? block_reshape(to, rows, table.columns * batches)
                                              : plan_buffer(plan, from.dtype, rows, table.columns * batches);
    plan_kernel(plan, (kernel){.kind = KERNEL_GEMM,
                               READS(block_reshape(from, rows, table.rows * batches), table),
                               WRITES(made),
                               .gemm = {.batches = batches}});
    from = made;
  }
}

static block own_samples(block spectra, const domain *cells) {
  const int64_t first =
      group_samples(cells->grid, &cells->columns, cells->grid->group).first / grid_cells(cells->grid->shape);
  return block_columns(spectra, PARTS * first, PARTS * cells->samples);
}

/* Where a sample is split, all ranks come to hold every spectrum. */
static void lower(plan *plan, const node *node) {
  const transform *t = node->attributes;
  const value *x = node->inputs[0], *result = node->outputs[0], *field = t->inverse ? result : x;
  const domain *cells = field->form.domain;
  const bool split = cells->grid->parts > 1;
  if (t->inverse || !split) {
    record_products(plan, t, cells, field->form.channels, split ? own_samples(x->local, cells) : x->local,
                    result->local);
    return;
  }

  const block all = plan_buffer(plan, result->form.dtype, result->form.channels, result->form.columns);
  plan_fill(plan, all, 0);
  record_products(plan, t, cells, field->form.channels, x->local, own_samples(all, cells));
  plan_allreduce(plan, OVER_ALL, REDUCE_SUM, all);
  plan_copy(plan, block_columns(all, result->layout.columns.starts[plan->comm->rank], result->local.columns),
            result->local, false);
}

static void place(tape *tape, node *node) {
  value *x = node->inputs[0], *result = node->outputs[0];
  if (result->form.domain->grid->parts > 1)
    node->inputs[0] = tape_move(tape, x, (distribution){rule_whole(x->form.channels), rule_whole(x->form.columns)});
  result->layout = tape_usual_layout(tape, result->form, LAYOUT_COLUMN);
}

static const operation transform_operation;

static void adjoint(tape *tape, const node *node) {
  transform back = *(const transform *)node->attributes;
  back.inverse = !back.inverse;
  tape_add_gradient(
      tape, node->inputs[0],
      tape_apply(tape, &transform_operation, &node->outputs[0]->gradient, 1, node->inputs[0]->form, &back));
}

static const operation transform_operation = {.name = "Fourier transform",
                                              .attributes_size = sizeof(transform),
                                              .adjoint = adjoint,
                                              .place = place,
                                              .lower = lower};

/* ---- The weights, in the convolution's order ---- */

static const operation rearrange_operation;

static void rearrange_adjoint(tape *tape, const node *node) {
  const region_work *forth = node->attributes;
  region_work back = *forth;
  back.from = forth->to;
  back.to = forth->from;
  tape_add_gradient(
      tape, node->inputs[0],
      tape_apply(tape, &rearrange_operation, &node->outputs[0]->gradient, 1, node->inputs[0]->form, &back));
}

/* The ranks' terms of a gradient stay terms. */
static void place_rearrange(tape *tape, node *node) {
  node->outputs[0]->layout = tape_usual_layout(tape, node->outputs[0]->form, LAYOUT_COLUMN);
  node->outputs[0]->partial = node->inputs[0]->partial;
}

static void lower_rearrange(plan *plan, const node *node) {
  plan_kernel(plan, (kernel){.kind = KERNEL_REGION,
                             READS(node->inputs[0]->local),
                             WRITES(node->outputs[0]->local),
                             .accumulate = node->outputs[0]->adds,
                             .region = *(const region_work *)node->attributes});
}

static const operation rearrange_operation = {.name = "rearrange",
                                              .attributes_size = sizeof(region_work),
                                              .accumulates = true,
                                              .adjoint = rearrange_adjoint,
                                              .place = place_rearrange,
                                              .lower = lower_rearrange};

/* It goes mode by mode, so that what it touches stays in cache. */
static value *group_by_mode(tape *tape, value *weights, int64_t modes, int64_t outputs) {
  const int64_t inputs = weights->form.channels, rows = modes * outputs;
  const region_work order = {.counts = {outputs, PARTS, inputs, modes, 1},
                             .from = {.steps = {inputs * PARTS * modes, inputs, 1, inputs * PARTS}},
                             .to = {.steps = {1, rows, rows * PARTS, outputs}}};
  return tape_apply(tape, &rearrange_operation, &weights, 1,
                    (form){.channels = rows, .columns = PARTS * inputs, .dtype = tape->dtype}, &order);
}

/* A third cell is minus the imaginary part. Two taps, of the weight's real and imaginary part, then multiply by it. */
static int64_t list_part(const window_rule *rule, int64_t output, window_tap *tap) {
  *tap = (window_tap){.input = output % PARTS, .weight = output < PARTS ? 1 : -1};
  return 1;
}

static value *mix(tape *tape, value *weights, value *spectrum, int64_t modes) {
  const window_rule same = {.inputs = 1, .outputs = 1};
  const window_rule rules[] = {
      same, same, {.list = list_part, .inputs = PARTS, .outputs = PARTS + 1, .most_taps = 1, .irregular = {0, 1}}};
  value *extended =
      tape_window(tape, WINDOW_SUM, rules, spectrum, tape_whole_cells(tape, grid_shape_of(1, &rules[LAST].outputs)));

  const stencil_axis point = {.taps = 1, .stride = 1, .dilation = 1};
  const stencil how = {.axes = {point, point, {.taps = PARTS, .stride = 1, .dilation = 1}}, .groups = modes};
  return tape_convolve(tape, how, weights, extended, NULL, spectrum->form.domain);
}

value *tape_filter(tape *tape, value *weights, value *x, const int64_t modes[GRID_AXES]) {
  if (!tape_is_sound(tape)) return &tape->failed;
  const domain *cells = x->form.domain, *parts = tape_whole_cells(tape, grid_shape_of(1, &(int64_t){PARTS}));
  transform t = {.modes = {modes[0], modes[1], modes[2]}};
  const int64_t count = kept_along(&t, cells->grid->shape, 0) * kept_along(&t, cells->grid->shape, 1) * modes[LAST];
  const int64_t outputs = weights->form.columns / count / PARTS;
  if (tape->same_bits) x = tape_gather_samples(tape, x);

  value *spectrum = tape_apply(tape, &transform_operation, &x, 1, form_on(tape, parts, x->form.channels * count), &t);
  spectrum = mix(tape, group_by_mode(tape, weights, count, outputs), spectrum, count);
  t.inverse = t.weighted = true;
  return tape_regroup(
      tape, tape_apply(tape, &transform_operation, &spectrum, 1, form_on(tape, x->form.domain, outputs), &t), cells);
}

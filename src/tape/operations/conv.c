/* Convolutions and their transposes. Each is the other's adjoint. */
#include "tape/operations/conv.h"

enum { WEIGHTS, HALOED, BIAS };

/* The gradients are those of these operands. The node's inputs may be others that have the same product. */
typedef struct {
  stencil how;
  value *weights, *bias;
  conv_source x;
} conv_attributes;

/* A multiple of these lets the kernel skip zeros. */
enum { SKIPPING_CHANNELS = 64 };

/* A gradient up to this size may be found transposed, and turned afterwards. */
enum { TURNED_ENTRIES = 1 << 18 };

static const operation conv_operation;

/* The cells that the taps of a box read. */
static box reach_of(stencil how, box outputs) {
  box read = {0};
  if (box_cells(outputs) == 0) return read;
  for (int axis = 0; axis < GRID_AXES; axis++) {
    const stencil_axis a = how.axes[axis];
    const int64_t first = outputs.first[axis], last = first + outputs.count[axis] - 1, span = a.dilation * (a.taps - 1);
    const int64_t end = how.transposed ? divide_down(last + a.before, a.stride) : last * a.stride + span - a.before;
    read.first[axis] = how.transposed ? -divide_down(span - first - a.before, a.stride) : first * a.stride - a.before;
    read.count[axis] = MAX(end + 1 - read.first[axis], 0);
  }
  return read;
}

static conv_source with_halo(tape *tape, stencil how, value *x, const domain *to) {
  box *wanted = tape_is_sound(tape) ? POOL_NEW(&tape->plan->pool, box, to->grid->parts) : NULL;
  for (int part = 0; wanted && part < to->grid->parts; part++) wanted[part] = reach_of(how, grid_box(to->grid, part));
  const bool wraps[] = {how.axes[0].wraps, how.axes[1].wraps, how.axes[2].wraps};
  return (conv_source){.own = x, .haloed = tape_halo(tape, x, wanted, wraps)};
}

conv_work conv_work_of(stencil how, const value *haloed, const value *to) {
  const box in = haloed->form.domain->box, out = to->form.domain->box;
  conv_work work = {.groups = how.groups, .transposed = how.transposed};
  for (int axis = 0; axis < GRID_AXES; axis++) {
    const stencil_axis a = how.axes[axis];
    work.axes[axis] = (conv_axis){.outputs = out.count[axis],
                                  .inputs = in.count[axis],
                                  .taps = a.taps,
                                  .stride = a.stride,
                                  .dilation = a.dilation,
                                  .start = how.transposed ? out.first[axis] + a.before - in.first[axis] * a.stride
                                                          : out.first[axis] * a.stride - a.before - in.first[axis]};
  }
  return work;
}

static value *convolve(tape *tape, const conv_attributes *c, const domain *to) {
  const stencil how = c->how;
  const int64_t taps = how.axes[0].taps * how.axes[1].taps * how.axes[2].taps;
  const int64_t channels = how.transposed ? c->weights->form.columns / taps * how.groups : c->weights->form.channels;

  product_operands o = {.weights = c->weights, .x = c->x.own, .bias = c->bias};
  if (!how.pads_with_zeros && !how.transposed && how.groups == 1 && channels % SKIPPING_CHANNELS == 0)
    o = tape_keep_zeros(tape, o);
  value *haloed = o.x == c->x.own ? c->x.haloed : with_halo(tape, how, o.x, to).haloed;
  value *result = tape_apply(tape, &conv_operation, VALUES([WEIGHTS] = o.weights, [HALOED] = haloed, [BIAS] = o.bias),
                             form_on(tape, to, channels), c);
  if (tape_is_sound(tape)) result->needs_gradient |= wants_gradient(c->x.own);
  return result;
}

value *tape_convolve(tape *tape, stencil how, value *weights, value *x, value *bias, const domain *to) {
  return convolve(
      tape, &(conv_attributes){.how = how, .weights = weights, .bias = bias, .x = with_halo(tape, how, x, to)}, to);
}

/* The factors' channels fill the vectors, and a single vector keeps the multipliers waiting for loads. */
static int64_t cost_of_sums(int64_t factors, int64_t others) { return MAX((factors + 15) / 16 * 16, 24) * others; }

/* Whether the factors of the weights' gradient are the input, and not the result's gradient. With strides of 1 they can
 * be either. The taps then read the halo that the input's gradient needs anyway, and the input's own is not kept. */
static bool input_is_factor(const conv_attributes *c, const value *result) {
  const value *x = c->x.own, *weights = c->weights;
  const stencil how = c->how;
  for (int axis = 0; axis < GRID_AXES; axis++)
    if (how.axes[axis].stride > 1) return how.transposed;
  if (weights->form.channels * weights->form.columns > TURNED_ENTRIES) return how.transposed;

  const int64_t inputs = x->form.channels / how.groups, outputs = result->form.channels / how.groups;
  return cost_of_sums(inputs, outputs) < cost_of_sums(outputs, inputs) + wants_gradient(x);
}

/* The input's gradient comes last, so that its activation's can follow as an epilogue. */
static void adjoint(tape *tape, const node *node) {
  const conv_attributes *c = node->attributes;
  value *weights = c->weights, *x = c->x.own, *gradient = node->outputs[0]->gradient;
  conv_attributes back = {.how = c->how, .weights = weights};
  back.how.transposed = !c->how.transposed;

  if (wants_gradient(c->bias))
    tape_add_gradient(tape, c->bias, tape_sum_columns(tape, gradient, REDUCE_SUM, gradient->form.dtype));

  back.x = with_halo(tape, back.how, gradient, x->form.domain);
  if (wants_gradient(weights))
    tape_add_gradient(tape, weights,
                      input_is_factor(c, node->outputs[0])
                          ? tape_sum_taps(tape, back.how, x, back.x, weights->form)
                          : tape_sum_taps(tape, c->how, gradient, c->x, weights->form));
  if (wants_gradient(x)) tape_add_gradient(tape, x, convolve(tape, &back, x->form.domain));
}

static void lower(plan *plan, const node *node) {
  value *const *in = node->inputs, *result = node->outputs[0];
  plan_kernel(plan,
              (kernel){.kind = KERNEL_CONV,
                       READS([CONV_WEIGHTS] = in[WEIGHTS]->local, [CONV_FIELD] = in[HALOED]->local,
                             [CONV_BIAS] = local_of(in[BIAS])),
                       WRITES(result->local),
                       .accumulate = result->adds,
                       .conv = conv_work_of(((const conv_attributes *)node->attributes)->how, in[HALOED], result)});
}

static const operation conv_operation = {.name = "convolution",
                                         .attributes_size = sizeof(conv_attributes),
                                         .accumulates = true,
                                         .adjoint = adjoint,
                                         .lower = lower};

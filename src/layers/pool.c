/* max_pool and avg_pool, as PyTorch's; and global_pool, from a field to a plain sample. */
#include <math.h>
#include <string.h>

#include "layers/grids.h"

typedef enum { POOL_MAX, POOL_MEAN, POOL_MEAN_WITH_PADDING } pool_mode;

typedef struct {
  grid_shape kernel;
  int64_t strides[GRID_AXES], paddings[GRID_AXES];
  bool rounds_up;
  pool_mode mode;
} settings;

static shale_status configure_max(layer *layer, options *reader) {
  settings *own = layer->settings;
  own->kernel = layer_read_kernel(layer, reader);
  memcpy(own->strides, own->kernel.size, sizeof own->strides);
  layer_read_axes(layer, reader, "stride", 1, own->strides);
  layer_read_axes(layer, reader, "padding", 0, own->paddings);
  own->rounds_up = options_flag(reader, "ceil_mode", false);
  for (int axis = 0; axis < GRID_AXES; axis++)
    if (2 * own->paddings[axis] > own->kernel.size[axis])
      fault_keep(&reader->fault,
                 OPTION_REFUSE(layer->options, "layer '%s': its padding must be at most half its kernel of %s",
                               layer->name, grid_phrase(own->kernel).text));
  return SHALE_OK;
}

static shale_status configure_average(layer *layer, options *reader) {
  ((settings *)layer->settings)->mode =
      options_flag(reader, "count_include_pad", true) ? POOL_MEAN_WITH_PADDING : POOL_MEAN;
  return configure_max(layer, reader);
}

/* A last window may hang over the end, but must not start in the padding. */
static shale_status regrid(const layer *layer, grid_shape *shape) {
  const settings *own = layer->settings;
  const grid_shape given = *shape;
  for (int axis = 0; axis < GRID_AXES; axis++) {
    const int64_t size = given.size[axis], stride = own->strides[axis], padding = own->paddings[axis];
    int64_t last = divide_down(size + 2 * padding - own->kernel.size[axis] + (own->rounds_up ? stride - 1 : 0), stride);
    if (last * stride >= size + padding) last--;
    if (last < 0) return refuse_kernel(given, own->kernel.size);
    shape->size[axis] = last + 1;
  }
  return SHALE_OK;
}

static axis_reach reach(const layer *layer, int axis) {
  const settings *own = layer->settings;
  const int64_t width = own->paddings[axis], stride = own->strides[axis];
  return padding_reach((padding){.before = width, .after = width + (own->rounds_up ? stride - 1 : 0)}, stride);
}

/* A maximum's weights add up to the tap's number within the whole kernel. */
static int64_t list_taps(const window_rule *rule, int64_t output, window_tap *taps) {
  const int64_t start = output * rule->stride - rule->before,
                stop = MIN(start + rule->most_taps, rule->inputs + rule->before);
  const int64_t first = MAX(start, 0), end = MIN(stop, rule->inputs);
  const double share = 1 / (double)(rule->mode == POOL_MEAN ? end - first : stop - start);
  for (int64_t input = first; input < end; input++)
    taps[input - first] =
        (window_tap){.input = input, .weight = rule->mode == POOL_MAX ? (double)(input - start) * rule->scale : share};
  return end - first;
}

static value *describe(tape *tape, const layer_call *call) {
  const settings *own = call->layer->settings;
  window_rule rules[GRID_AXES];
  for (int64_t axis = GRID_AXES - 1, pitch = 1; axis >= 0; pitch *= own->kernel.size[axis--])
    rules[axis] = (window_rule){.list = list_taps,
                                .inputs = call->inputs[0]->form.domain->grid->shape.size[axis],
                                .outputs = call->cells->grid->shape.size[axis],
                                .most_taps = own->kernel.size[axis],
                                .stride = own->strides[axis],
                                .before = own->paddings[axis],
                                .scale = (double)pitch,
                                .mode = (int)own->mode};
  value *x = call->inputs[0], *valid = call->lengths.valid;
  if (own->mode == POOL_MAX)
    return tape_window(tape, WINDOW_MAX, rules, call_within_lengths(tape, call, x, -INFINITY), call->cells);

  value *means = tape_window(tape, WINDOW_SUM, rules, x, call->cells);
  if (!valid || own->mode == POOL_MEAN_WITH_PADDING) return means;
  return tape_map(tape, "safe_div(a, b)", VALUES(means, tape_window(tape, WINDOW_SUM, rules, valid, call->cells)),
                  NULL);
}

typedef enum { GLOBAL_MEAN, GLOBAL_SUM, GLOBAL_MAX, GLOBAL_LAST, GLOBAL_FIRST } global_mode;

static shale_status configure_global(layer *layer, options *reader) {
  *(global_mode *)layer->settings =
      (global_mode)options_choice(reader, "reduce", GLOBAL_MEAN, "mean|sum|max|last|first");
  return SHALE_OK;
}

static shale_status regrid_global(const layer *layer, grid_shape *shape) {
  *shape = (grid_shape){0};
  return SHALE_OK;
}

static value *describe_end(tape *tape, const layer_call *call, bool first) {
  value *x = call->inputs[0], *lengths = call->lengths.of_samples;
  const domain *cells = x->form.domain;
  if (lengths) {
    value *end = tape_map(tape, first ? "where(b == 0, a, 0)" : "where(b + 1 == c, a, 0)",
                          VALUES(x, tape_cell_places(tape, cells), tape_spread(tape, lengths, cells)), NULL);
    return tape_reduce_cells(tape, end, REDUCE_SUM, tape->dtype);
  }
  const int64_t *size = cells->grid->shape.size;
  padding crop[GRID_AXES] = {0};
  for (int axis = 0; axis < GRID_AXES; axis++) *(first ? &crop[axis].after : &crop[axis].before) = 1 - size[axis];
  return tape_flatten(tape, describe_padded(tape, x, crop), ORDER_CHANNELS_LAST);
}

static value *describe_global(tape *tape, const layer_call *call) {
  const global_mode mode = *(const global_mode *)call->layer->settings;
  value *x = call->inputs[0];
  if (mode == GLOBAL_LAST || mode == GLOBAL_FIRST) return describe_end(tape, call, mode == GLOBAL_FIRST);
  if (mode == GLOBAL_SUM) return tape_reduce_cells(tape, x, REDUCE_SUM, tape->dtype);
  if (mode == GLOBAL_MAX)
    return tape_reduce_cells(tape, call_within_lengths(tape, call, x, -INFINITY), REDUCE_MAX, tape->dtype);

  value *sums = tape_reduce_cells(tape, x, REDUCE_SUM, SHALE_F64);
  return tape_cast(tape, tape_map(tape, "a / b", VALUES(sums, call_count_cells(tape, call)), NULL), tape->dtype);
}

const layer_type max_pool_layer = {.name = "max_pool",
                                   .least_inputs = 1,
                                   .most_inputs = 1,
                                   .settings_size = sizeof(settings),
                                   .needs_field = true,
                                   .format_version = 3,
                                   .configure = configure_max,
                                   .regrid = regrid,
                                   .reach = reach,
                                   .describe = describe};

const layer_type avg_pool_layer = {.name = "avg_pool",
                                   .least_inputs = 1,
                                   .most_inputs = 1,
                                   .settings_size = sizeof(settings),
                                   .needs_field = true,
                                   .format_version = 3,
                                   .configure = configure_average,
                                   .regrid = regrid,
                                   .reach = reach,
                                   .describe = describe};

const layer_type global_pool_layer = {.name = "global_pool",
                                      .least_inputs = 1,
                                      .most_inputs = 1,
                                      .settings_size = sizeof(global_mode),
                                      .needs_field = true,
                                      .format_version = 3,
                                      .configure = configure_global,
                                      .regrid = regrid_global,
                                      .describe = describe_global};

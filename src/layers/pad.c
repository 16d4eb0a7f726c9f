/* pad: PyTorch's F.pad, with a mode for each axis. */
#include <inttypes.h>

#include "layers/grids.h"

void layer_read_pad_modes(const layer *layer, options *reader, const char *key, padding axes[GRID_AXES]) {
  for (int axis = 0; axis < GRID_AXES; axis++) {
    const option *node = layer_axis_option(layer, reader, key, axis);
    if (!node) continue;
    option named = *node;
    named.key = key;
    named.next = NULL;
    options one;
    options_open(&one, &(option){.kind = OPTION_MAP, .count = 1, .first = &named});
    axes[axis].mode = (pad_mode)options_choice(&one, key, PAD_ZEROS, "zeros|circular|reflect|replicate");
    fault_keep(&reader->fault, options_close(&one));
  }
}

/* The cells that a crop leaves. */
static int64_t cells_kept(int64_t size, int64_t before, int64_t after) { return size + MIN(before, 0) + MIN(after, 0); }

shale_status padding_regrid(const padding axes[GRID_AXES], grid_shape *shape) {
  const phrase given = grid_phrase(*shape);
  for (int axis = 0; axis < GRID_AXES; axis++) {
    const padding p = axes[axis];
    const int64_t size = shape->size[axis], kept = cells_kept(size, p.before, p.after), widest = MAX(p.before, p.after);
    const char *reason = NULL;
    if (kept < 1) reason = "they leave no cell";
    if (kept >= 1 && p.mode == PAD_REFLECT && widest >= size) reason = "a reflection must be narrower than its axis";
    if (kept >= 1 && p.mode == PAD_CIRCULAR && widest > WRAP_LIMIT * kept)
      reason = "they would wrap more than 16 times";
    if (reason)
      return REFUSE("the widths [%" PRId64 ", %" PRId64 "] of its padding do not suit its input's %s cells: %s",
                    p.before, p.after, given.text, reason);
    shape->size[axis] += p.before + p.after;
  }
  return SHALE_OK;
}

axis_reach padding_reach(padding p, int64_t stride) {
  const bool wraps = p.mode == PAD_CIRCULAR;
  if (wraps && MIN(p.before, p.after) < 0) return (axis_reach){0};
  return (axis_reach){.down = stride,
                      .up = 1,
                      .edges = {MAX(p.before, 0), MAX(p.after, 0)},
                      .wraps = wraps,
                      .echoes = p.mode != PAD_ZEROS && !wraps};
}

static int64_t list_tap(const window_rule *rule, int64_t output, window_tap *tap) {
  const int64_t last = rule->inputs - 1;
  int64_t input = output - rule->before;
  if (rule->mode == PAD_ZEROS && (input < 0 || input > last)) return 0;

  if (rule->mode == PAD_CIRCULAR) {
    const int64_t kept = cells_kept(rule->inputs, rule->before, rule->after);
    input -= divide_down(input + MIN(rule->before, 0), kept) * kept;
  }
  if (rule->mode == PAD_REFLECT) input = input < 0 ? -input : MIN(input, 2 * last - input);
  *tap = (window_tap){.input = MIN(MAX(input, 0), last), .weight = 1};
  return 1;
}

value *describe_padded(tape *tape, value *x, const padding axes[GRID_AXES]) {
  if (!tape_is_sound(tape)) return &tape->failed;
  grid_shape shape = x->form.domain->grid->shape;
  window_rule rules[GRID_AXES];
  bool changes = false;
  for (int axis = 0; axis < GRID_AXES; axis++) {
    const padding p = axes[axis];
    rules[axis] = (window_rule){.list = list_tap,
                                .inputs = shape.size[axis],
                                .outputs = shape.size[axis] + p.before + p.after,
                                .most_taps = 1,
                                .irregular = {MAX(p.before, 0), MAX(p.after, 0)},
                                .wraps = p.mode == PAD_CIRCULAR,
                                .before = p.before,
                                .after = p.after,
                                .mode = (int)p.mode};
    shape.size[axis] = rules[axis].outputs;
    changes |= p.before != 0 || p.after != 0;
  }
  return changes ? tape_window(tape, WINDOW_SUM, rules, x, tape_cells(tape, shape)) : x;
}

/* One number serves all ends. A flat list is refused: it could be one pair, as in PyTorch, or a width for each axis. */
static shale_status configure(layer *layer, options *reader) {
  padding *axes = layer->settings;
  options_require(reader, "widths");
  layer_read_pad_modes(layer, reader, "mode", axes);

  const option *widths = options_node(reader, "widths");
  for (const option *pair = widths ? widths->first : NULL; pair; pair = pair->next)
    if (pair->kind != OPTION_LIST || pair->count != 2)
      return OPTION_REFUSE(pair, "layer '%s': widths needs [before, after] for each axis, as in [[1, 0], [2, 2]]",
                           layer->name);

  for (int axis = 0; axis < GRID_AXES; axis++) {
    const option *pair = layer_axis_option(layer, reader, "widths", axis);
    if (!pair) continue;
    TRY(option_to_integer(pair->first ? pair->first : pair, -GRID_SIZE_LIMIT, TAPS_LIMIT, &axes[axis].before));
    TRY(option_to_integer(pair->first ? pair->first->next : pair, -GRID_SIZE_LIMIT, TAPS_LIMIT, &axes[axis].after));
  }
  return SHALE_OK;
}

static shale_status regrid(const layer *layer, grid_shape *shape) { return padding_regrid(layer->settings, shape); }

static axis_reach reach(const layer *layer, int axis) {
  return padding_reach(((const padding *)layer->settings)[axis], 1);
}

static value *describe(tape *tape, const layer_call *call) {
  return describe_padded(tape, call->inputs[0], call->layer->settings);
}

const layer_type pad_layer = {.name = "pad",
                              .least_inputs = 1,
                              .most_inputs = 1,
                              .settings_size = GRID_AXES * sizeof(padding),
                              .needs_field = true,
                              .format_version = 3,
                              .configure = configure,
                              .regrid = regrid,
                              .reach = reach,
                              .describe = describe};

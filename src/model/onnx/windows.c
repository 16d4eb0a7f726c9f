/* The operators that slide a window over a grid: convolutions, pools, and the shuffles between channels and cells. */
#include "model/onnx/lowering.h"

#include <inttypes.h>
#include <string.h>

typedef struct {
  view x;
  tensor_shape kernel, strides, dilations;
  sketch_padding paddings[CELL_AXES];
  int frames; /* 1 if the grid's first axis is none of the node's, else 0 */
  bool same;  /* the padding is to keep the size, over the stride */
} window;

static const int swap_frames[AXIS_LIMIT] = {0, 2, 1, 3, 4};

static int64_t span_of(const window *w, int axis) {
  return w->dilations.extents[axis] * (w->kernel.extents[axis] - 1) + 1;
}

static axis_list grid_axes(const view *x) { return axes_listed(axes_from(2, x->shape.axes)); }

/* Its input is [samples, channels, *grid]. Where the first axis also has a sample's frames, as when a network is
 * applied to each step of a sequence, those become a further axis of the grid, on which the window has one cell. */
static shale_status take_field(graph_node *node, window *w) {
  view *x = &w->x;
  TRY(node_view(node, 0, x));
  w->frames = view_axes(x, FACTOR_ENTRIES) & axis_bit(0);
  if (x->shape.axes < 3 || x->shape.axes + w->frames > 2 + CELL_AXES)
    return REFUSE("its input has the shape %s; expected samples, channels and 1 to %d axes",
                  tensor_phrase(x->shape).text, CELL_AXES - w->frames);
  if (w->frames) {
    view apart = {.shape = x->shape};
    view_insert_axis(&apart, 0);
    apart.shape.extents[0] = view_axes(x, FACTOR_SAMPLES) & axis_bit(0) ? node->lowering->batch : 1;
    apart.shape.extents[1] /= apart.shape.extents[0];
    TRY(view_reshape(node->sketches, x, apart.shape));
    view_transpose(x, swap_frames);
  }
  return view_arrange(node->sketches, x, grid_axes(x), axes_listed(axis_bit(1)));
}

/* An odd cell goes at the end, unless the mode is SAME_LOWER. */
static void share_padding(const graph_node *node, int64_t total, sketch_padding *p) {
  p->before = node_says(node, "auto_pad", "NOTSET", "SAME_UPPER") ? total / 2 : total - total / 2;
  p->after = total - p->before;
}

/* `kernel` is NULL unless the weights give it. */
static shale_status read_window(graph_node *node, const int64_t *kernel, window *w) {
  const int axes = w->x.shape.axes - 2 - w->frames;
  const size_t bytes = (size_t)axes * sizeof *kernel;
  int64_t pads[2 * CELL_AXES] = {0}, *taps = w->kernel.extents + w->frames;
  w->kernel = w->strides = w->dilations = (tensor_shape){.axes = axes + w->frames, .extents = {1, 1, 1}};
  if (kernel) memcpy(taps, kernel, bytes);
  TRY(node_steps(node, "kernel_shape", axes, 1, taps));
  TRY(node_steps(node, "strides", axes, 1, w->strides.extents + w->frames));
  TRY(node_steps(node, "dilations", axes, 1, w->dilations.extents + w->frames));
  TRY(node_steps(node, "pads", 2 * axes, 0, pads));
  if (kernel ? memcmp(taps, kernel, bytes) != 0 : !node_attribute(node, "kernel_shape"))
    return REFUSE("its kernel_shape is missing, or is not that of its weights");

  const bool automatic = !node_says(node, "auto_pad", "NOTSET", "NOTSET");
  w->same = automatic && !node_says(node, "auto_pad", "NOTSET", "VALID");
  for (int i = 0, axis = w->frames; i < axes; i++, axis++) {
    w->paddings[axis] = (sketch_padding){.before = pads[i], .after = pads[axes + i]};
    if (automatic && pads[i] + pads[axes + i] > 0) return REFUSE("it has both pads and an auto_pad");
    if (span_of(w, axis) > EXTENT_LIMIT) return REFUSE("its kernel spans more than %d cells", EXTENT_LIMIT);
  }
  return SHALE_OK;
}

/* With strides, the widths suit only some sizes of the grid. */
static void pad_to_same(graph_node *node, window *w) {
  for (int axis = 0; axis < w->kernel.axes; axis++) {
    const int64_t size = w->x.layer->grid.extents[axis], stride = w->strides.extents[axis];
    share_padding(node, MAX((size - 1) / stride * stride + span_of(w, axis) - size, 0), &w->paddings[axis]);
    if (stride > 1 && span_of(w, axis) > 1 && !sketch_is(w->x.layer, "fix_grid"))
      w->x.layer = sketch_fix_grid(node->sketches, w->x.layer);
  }
}

static shale_status count_windows(const window *w, bool rounds_up, tensor_shape *grid) {
  *grid = w->x.layer->grid;
  for (int axis = 0; axis < grid->axes; axis++) {
    const sketch_padding p = w->paddings[axis];
    const int64_t size = grid->extents[axis], stride = w->strides.extents[axis];
    const int64_t room = size + p.before + p.after - span_of(w, axis) + (rounds_up ? stride - 1 : 0);
    if (room < 0) return REFUSE("its kernel does not fit its input of %s", tensor_phrase(w->x.shape).text);
    grid->extents[axis] = room / stride + 1 - (rounds_up && room / stride * stride >= size + p.before);
  }
  return SHALE_OK;
}

static bool is_symmetric(const window *w) {
  bool symmetric = true;
  for (int axis = 0; axis < w->kernel.axes; axis++) symmetric &= w->paddings[axis].before == w->paddings[axis].after;
  return symmetric;
}

static tensor_shape widths_of(const window *w) {
  tensor_shape widths = {.axes = w->kernel.axes};
  for (int axis = 0; axis < widths.axes; axis++) widths.extents[axis] = w->paddings[axis].before;
  return widths;
}

/* Leaves the padding to a layer of its own. */
static void pad_first(sketch_list *list, window *w, const char *mode) {
  for (int axis = 0; axis < w->kernel.axes; axis++) w->paddings[axis].mode = mode;
  w->x.layer = sketch_pad(list, w->x.layer, w->paddings);
  memset(w->paddings, 0, sizeof w->paddings);
}

/* Whether a convolution's own key can say these paddings: as widths, or else as `same`. */
static bool keeps_size(const window *w) {
  bool keeps = true;
  for (int axis = 0; axis < w->kernel.axes; axis++)
    keeps &= w->strides.extents[axis] == 1 && w->paddings[axis].before == (span_of(w, axis) - 1) / 2 &&
             w->paddings[axis].after == span_of(w, axis) / 2;
  return keeps;
}

/* Takes over the `pad` layers before it, each along axes that nothing after it pads. */
static void absorb_padding(window *w) {
  window wider = *w;
  for (int step = 0; step < CELL_AXES && wider.x.layer->padding; step++) {
    for (int axis = 0; axis < w->kernel.axes; axis++) {
      const sketch_padding earlier = wider.x.layer->padding[axis];
      sketch_padding *own = &wider.paddings[axis];
      if (earlier.before == 0 && earlier.after == 0) continue;
      if (own->before > 0 || own->after > 0 || MIN(earlier.before, earlier.after) < 0) return;
      *own = earlier;
    }
    wider.x.layer = wider.x.layer->inputs[0];
    if (is_symmetric(&wider) || keeps_size(&wider)) *w = wider;
  }
}

static const char *padding_keys(pool *pool, const window *w) {
  const char *modes = "";
  bool special = false;
  for (int axis = 0; axis < w->kernel.axes; axis++) {
    const char *mode = w->paddings[axis].mode;
    modes = or_empty(pool_format(pool, "%s%s%s", modes, axis ? ", " : "", mode ? mode : "zeros"));
    special |= mode != NULL;
  }
  return or_empty(pool_format(pool, "padding: %s%s%s%s", is_symmetric(w) ? tensor_phrase(widths_of(w)).text : "same",
                              special ? ", padding_mode: [" : "", special ? modes : "", special ? "]" : ""));
}

static shale_status give_field(graph_node *node, const window *w, sketch *s) {
  view x = w->x;
  x.layer = s;
  view_set_axis(&x, 1, FACTOR_CHANNELS, s->width, 1);
  view_set_cells(&x, grid_axes(&x));
  if (!w->frames) return node_give_view(node, x);

  TRY(tensor_check(x.shape));
  view_transpose(&x, swap_frames);
  view joined = {.shape = x.shape};
  joined.shape.extents[1] *= joined.shape.extents[0];
  view_remove_axes(&joined, axis_bit(0));
  TRY(view_reshape(node->sketches, &x, joined.shape));
  return node_give_view(node, x);
}

typedef struct {
  window window;
  constant weights, bias;
  int64_t groups, channels;
} convolution;

static shale_status read_convolution(graph_node *node, bool transposed, convolution *c) {
  *c = (convolution){.groups = node_integer(node, "group", 1)};
  view *x = &c->window.x;
  TRY(take_field(node, &c->window));
  TRY(node_weight(node, 1, NULL, &c->weights));
  const int64_t *extents = c->weights.shape.extents, inputs = x->shape.extents[1];
  if (c->weights.shape.axes + c->window.frames != x->shape.axes || c->groups < 1 || extents[0] % c->groups != 0 ||
      inputs != (transposed ? extents[0] : extents[1] * c->groups))
    return REFUSE("its weights of %s and its %" PRId64 " groups do not suit its input of %s",
                  tensor_phrase(c->weights.shape).text, c->groups, tensor_phrase(x->shape).text);
  c->channels = transposed ? extents[1] * c->groups : extents[0];
  if (node_input(node, 2)) TRY(node_weight(node, 2, &(tensor_shape){.axes = 1, .extents = {c->channels}}, &c->bias));
  return read_window(node, extents + 2, &c->window);
}

static sketch *add_convolution(sketch_list *list, const char *type, const convolution *c, const char *keys,
                               tensor_shape grid) {
  const window *w = &c->window;
  sketch *s = sketch_add(list, type, w->x.layer,
                         "channels: %" PRId64 ", kernel: %s, stride: %s, dilation: %s, groups: %" PRId64 ", %s",
                         c->channels, tensor_phrase(w->kernel).text, tensor_phrase(w->strides).text,
                         tensor_phrase(w->dilations).text, c->groups, keys);
  s->width = c->channels;
  s->grid = grid;
  s->activates = true;
  sketch_add_weight(list, s, (sketch_weight){.key = "weight", .values = c->weights});
  if (c->bias.data) sketch_add_weight(list, s, (sketch_weight){.key = "bias", .values = c->bias});
  return s;
}

shale_status lower_conv(graph_node *node) {
  convolution c;
  window *w = &c.window;
  tensor_shape grid;
  TRY(read_convolution(node, false, &c));
  if (w->same) pad_to_same(node, w);
  TRY(count_windows(w, false, &grid));
  if (!is_symmetric(w) && !keeps_size(w)) pad_first(node->sketches, w, NULL);
  absorb_padding(w);
  return give_field(node, w, add_convolution(node->sketches, "conv", &c, padding_keys(node->lowering->pool, w), grid));
}

/* The layer takes the same off both ends, and can give some back at the far one. A crop does the rest. */
shale_status lower_conv_transpose(graph_node *node) {
  convolution c;
  window *w = &c.window;
  TRY(read_convolution(node, true, &c));
  tensor_shape grid = w->x.layer->grid, wanted = grid, further = {.axes = grid.axes}, widths = further;
  TRY(node_steps(node, "output_padding", grid.axes - w->frames, 0, further.extents + w->frames));
  TRY(node_steps(node, "output_shape", grid.axes - w->frames, 1, wanted.extents + w->frames));
  const bool sized = node_attribute(node, "output_shape");
  if (sized) w->x.layer = sketch_fix_grid(node->sketches, w->x.layer);

  sketch_padding crop[CELL_AXES] = {0};
  for (int axis = 0; axis < grid.axes; axis++) {
    const int64_t stride = w->strides.extents[axis], size = grid.extents[axis],
                  full = (size - 1) * stride + span_of(w, axis);
    const int64_t total = full + further.extents[axis] - (sized ? wanted.extents[axis] : size * stride);
    sketch_padding p = w->paddings[axis];
    if (sized || w->same) share_padding(node, MAX(total, 0), &p);
    if (sized && total < 0) p.after = total;
    if (!sized && w->same && total < 0) return REFUSE("its auto_pad needs a kernel that spans its stride");
    p.after -= further.extents[axis];

    widths.extents[axis] = MAX(MIN(p.before, p.after), 0);
    if (p.before - p.after > 0 && p.before - p.after < MAX(stride, w->dilations.extents[axis]))
      widths.extents[axis] = p.before;
    further.extents[axis] = MAX(widths.extents[axis] - p.after, 0);
    if (further.extents[axis] >= MAX(stride, w->dilations.extents[axis]) || full - p.before - p.after < 1)
      return REFUSE("its padding does not suit its stride and its input of %s", tensor_phrase(w->x.shape).text);
    crop[axis] =
        (sketch_padding){.before = widths.extents[axis] - p.before, .after = MIN(widths.extents[axis] - p.after, 0)};
    grid.extents[axis] = full - 2 * widths.extents[axis] + further.extents[axis];
  }

  const char *keys = pool_format(node->lowering->pool, "padding: %s, output_padding: %s", tensor_phrase(widths).text,
                                 tensor_phrase(further).text);
  return give_field(
      node, w,
      sketch_pad(node->sketches, add_convolution(node->sketches, "conv_transpose", &c, or_empty(keys), grid), crop));
}

/* That is how a global pool may be exported, and on a larger grid it would miss cells. */
static bool spans_grid(const window *w) {
  enum { USUAL_KERNEL = 2 };
  bool large = false;
  for (int axis = w->frames; axis < w->kernel.axes; axis++) {
    if (w->kernel.extents[axis] != w->x.layer->grid.extents[axis] || w->paddings[axis].before > 0) return false;
    large |= w->kernel.extents[axis] > USUAL_KERNEL;
  }
  return large && !w->x.layer->open;
}

/* The layers pad both ends alike, and by at most half a kernel. A maximum is the same over copies of the edge. */
shale_status lower_pool(graph_node *node) {
  const bool maximum = strcmp(node->row->reduce, "max") == 0,
             counts_padding = node_integer(node, "count_include_pad", 0);
  window w = {0};
  tensor_shape grid;
  TRY(take_field(node, &w));
  TRY(read_window(node, NULL, &w));
  const bool rounds_up = node_integer(node, "ceil_mode", 0) && node_says(node, "auto_pad", "NOTSET", "NOTSET");
  if (w.same) pad_to_same(node, &w);
  if (spans_grid(&w)) w.x.layer = sketch_fix_grid(node->sketches, w.x.layer);
  TRY(count_windows(&w, rounds_up, &grid));

  bool fits = is_symmetric(&w);
  for (int axis = 0; axis < grid.axes; axis++) {
    fits &= 2 * w.paddings[axis].before <= w.kernel.extents[axis];
    if (MAX(w.paddings[axis].before, w.paddings[axis].after) >= w.kernel.extents[axis])
      return REFUSE("its pads are as wide as its kernel");
  }
  if (!fits && (rounds_up || (!maximum && !counts_padding)))
    return REFUSE("pads that are uneven, or over half the kernel, are not covered with %s",
                  rounds_up ? "ceil_mode 1" : "count_include_pad 0");
  if (!fits) pad_first(node->sketches, &w, maximum ? "replicate" : NULL);

  sketch *s = sketch_add(
      node->sketches, maximum ? "max_pool" : "avg_pool", w.x.layer, "kernel: %s, stride: %s, padding: %s%s%s",
      tensor_phrase(w.kernel).text, tensor_phrase(w.strides).text, tensor_phrase(widths_of(&w)).text,
      rounds_up ? ", ceil_mode: true" : "", maximum || counts_padding ? "" : ", count_include_pad: false");
  s->grid = grid;
  return give_field(node, &w, s);
}

/* A shuffle is a convolution whose weights are fixed at 0 and 1, with a group for each channel of the fine grid. */
static shale_status read_shuffle(graph_node *node, convolution *c) {
  enum { BLOCK_LIMIT = 64 };
  const int64_t block = node_integer(node, "blocksize", 0),
                taps = block > 0 && block <= BLOCK_LIMIT ? block * block : 0;
  const tensor_shape square = {.axes = 2, .extents = {block, block}};
  *c = (convolution){.window = {.kernel = square, .strides = square, .dilations = {.axes = 2, .extents = {1, 1}}}};
  TRY(take_field(node, &c->window));
  const int64_t *extents = c->window.x.shape.extents;
  const bool refines = node->row->lower == lower_depth_to_space;
  if (taps == 0 || c->window.x.shape.axes != 4 || c->window.frames ||
      (refines ? extents[1] % taps : extents[2] % block + extents[3] % block))
    return REFUSE("its blocksize, %" PRId64 ", does not suit its input of %s", block,
                  tensor_phrase(c->window.x.shape).text);
  c->groups = refines ? extents[1] / taps : extents[1];
  c->channels = refines ? c->groups : c->groups * taps;

  fresh_constant ones;
  TRY(fold_begin(node->lowering, TYPE_FLOAT32, (tensor_shape){.axes = 2, .extents = {c->groups * taps, taps}}, false,
                 &ones));
  for (int64_t row = 0; row < c->groups * taps; row++) ones.values[row * taps + row % taps] = 1;
  c->weights = ones.constant;
  return SHALE_OK;
}

/* In the mode DCR, the channels of the coarse grid are [taps, groups], and not [groups, taps]. */
static sketch *swap_channels(graph_node *node, sketch *s, int64_t slow) {
  if (node_says(node, "mode", "DCR", "CRD") || slow == 1 || slow == s->width) return s;
  return sketch_add(node->sketches, "permute", s, "shape: [%" PRId64 ", %" PRId64 "], axes: [1, 0]", slow,
                    s->width / slow);
}

shale_status lower_depth_to_space(graph_node *node) {
  convolution c;
  TRY(read_shuffle(node, &c));
  view *x = &c.window.x;
  tensor_shape grid = x->layer->grid;
  for (int axis = 0; axis < grid.axes; axis++) grid.extents[axis] *= c.window.strides.extents[axis];
  x->layer = swap_channels(node, x->layer, x->layer->width / c.groups);
  sketch *s = add_convolution(node->sketches, "conv_transpose", &c, "padding: 0", grid);
  s->frozen = true;
  return give_field(node, &c.window, s);
}

shale_status lower_space_to_depth(graph_node *node) {
  convolution c;
  tensor_shape grid;
  TRY(read_shuffle(node, &c));
  TRY(count_windows(&c.window, false, &grid));
  sketch *s = add_convolution(node->sketches, "conv", &c, "padding: 0", grid);
  s->frozen = true;
  return give_field(node, &c.window, swap_channels(node, s, c.groups));
}

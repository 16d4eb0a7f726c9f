/* Layers that only rearrange features: concat, slice and reshape; and the result of a block, which is as it came. */
#include "layers/layer.h"

static shale_status configure_concat(layer *layer, options *reader) {
  int64_t width = 0;
  for (int i = 0; i < layer->input_count; i++) width += layer->inputs[i]->width;
  layer_set_width(layer, width);
  return SHALE_OK;
}

static value *describe_concat(tape *tape, const layer_call *call) {
  return tape_concat(tape, call->inputs, call->layer->input_count);
}

static shale_status configure_slice(layer *layer, options *reader) {
  int64_t width = layer->inputs[0]->width, start = options_integer(reader, "start", 0, 0, width - 1);
  layer_set_width(layer, options_integer(reader, "stop", width, start + 1, width) - start);
  *(int64_t *)layer->settings = start;
  return SHALE_OK;
}

static value *describe_slice(tape *tape, const layer_call *call) {
  return tape_slice(tape, call->inputs[0], *(const int64_t *)call->layer->settings, call->layer->width);
}

/* One extent may be -1, for whatever is left. */
static shale_status configure_reshape(layer *layer, options *reader) {
  options_require(reader, "shape");
  const option *node = options_node(reader, "shape");
  if (!node) return SHALE_OK;
  if (layer_is_field(layer))
    return OPTION_REFUSE(node, "layer '%s': its input is a field of %s cells; flatten it first", layer->name,
                         grid_phrase(layer->grid).text);
  shape shape = {.dimensions = node->kind == OPTION_SCALAR ? 1 : node->count};
  if (node->kind == OPTION_MAP || shape.dimensions > SHAPE_LIMIT)
    return OPTION_REFUSE(node, "shape must be a list of at most %d extents", SHAPE_LIMIT);
  int64_t width = layer->inputs[0]->width, *open = NULL;
  double known = 1;
  const option *item = node->kind == OPTION_SCALAR ? node : node->first;
  for (int64_t *extent = shape.extents; extent < shape.extents + shape.dimensions; extent++, item = item->next) {
    TRY(option_to_integer(item, open ? 1 : -1, WIDTH_LIMIT, extent));
    if (*extent < 0)
      open = extent;
    else
      known *= (double)*extent;
  }
  if (open && known > 0 && known <= (double)width) {
    *open = width / (int64_t)known;
    known *= (double)*open;
  }
  if (known != (double)width)
    return OPTION_REFUSE(node, "layer '%s': the shape holds %.0f features, but its input has %lld", layer->name, known,
                         (long long)width);
  layer->shape = shape;
  return SHALE_OK;
}

static value *describe_unchanged(tape *tape, const layer_call *call) { return call->inputs[0]; }

const layer_type concat_layer = {.name = "concat",
                                 .least_inputs = 1,
                                 .most_inputs = LAYER_LIMIT,
                                 .configure = configure_concat,
                                 .describe = describe_concat};
const layer_type slice_layer = {.name = "slice",
                                .least_inputs = 1,
                                .most_inputs = 1,
                                .settings_size = sizeof(int64_t),
                                .configure = configure_slice,
                                .describe = describe_slice};
const layer_type reshape_layer = {.name = "reshape",
                                  .least_inputs = 1,
                                  .most_inputs = 1,
                                  .configure = configure_reshape,
                                  .describe = describe_unchanged};
const layer_type block_layer = {.name = "block",
                                .least_inputs = 1,
                                .most_inputs = LAYER_LIMIT,
                                .takes_sparse = true,
                                .mixes_kinds = true,
                                .format_version = 3,
                                .describe = describe_unchanged};

/* Layers across the features of a sample, or the channels of a cell: permute reorders them, and reduce makes them one.
 */
#include "layers/layer.h"

typedef struct {
  shape given;
  int64_t axes[SHAPE_LIMIT];
} permutation;

static shale_status read_list(const layer *layer, const option *list, int64_t least, int64_t most, int64_t *values) {
  if (list->kind != OPTION_LIST || list->count < 1 || list->count > SHAPE_LIMIT)
    return OPTION_REFUSE(list, "layer '%s': %s must be a list of 1 to %d numbers", layer->name, list->key, SHAPE_LIMIT);
  for (const option *item = list->first; item; item = item->next) TRY(option_to_integer(item, least, most, values++));
  return SHALE_OK;
}

static shale_status configure_permute(layer *layer, options *reader) {
  permutation *own = layer->settings;
  options_require(reader, "shape");
  options_require(reader, "axes");
  const option *extents = options_node(reader, "shape"), *axes = options_node(reader, "axes");
  if (!extents || !axes) return SHALE_OK;
  TRY(read_list(layer, extents, 1, WIDTH_LIMIT, own->given.extents));
  TRY(read_list(layer, axes, 0, extents->count - 1, own->axes));
  own->given.dimensions = extents->count;

  double features = 1;
  unsigned named = 0;
  for (int i = 0; i < extents->count; i++) features *= (double)own->given.extents[i];
  for (int i = 0; i < axes->count; i++) named |= 1U << own->axes[i];
  if (features != (double)layer->width)
    return OPTION_REFUSE(extents, "layer '%s': the shape holds %.0f features, but its input has %lld", layer->name,
                         features, (long long)layer->width);
  if (axes->count != extents->count || named != (1U << extents->count) - 1)
    return OPTION_REFUSE(axes, "layer '%s': axes must name each axis of the shape once", layer->name);
  layer_set_width(layer, layer->width);
  return SHALE_OK;
}

static value *describe_permute(tape *tape, const layer_call *call) {
  const permutation *own = call->layer->settings;
  int64_t *sources = POOL_NEW(&tape->plan->pool, int64_t, call->layer->width), pitches[SHAPE_LIMIT] = {0};
  if (!sources) return &tape->failed;
  for (int64_t axis = own->given.dimensions - 1, pitch = 1; axis >= 0; pitch *= own->given.extents[axis--])
    pitches[axis] = pitch;

  for (int64_t feature = 0; feature < call->layer->width; feature++)
    for (int64_t i = own->given.dimensions - 1, left = feature; i >= 0; i--) {
      const int64_t axis = own->axes[i];
      sources[feature] += left % own->given.extents[axis] * pitches[axis];
      left /= own->given.extents[axis];
    }
  return tape_permute(tape, call->inputs[0], sources);
}

typedef enum { FEATURES_MEAN, FEATURES_SUM, FEATURES_MAX } reduce_mode;

static shale_status configure_reduce(layer *layer, options *reader) {
  *(reduce_mode *)layer->settings = (reduce_mode)options_choice(reader, "reduce", FEATURES_MEAN, "mean|sum|max");
  layer_set_width(layer, 1);
  return SHALE_OK;
}

/* The maximum itself has no gradient or derivative. Terms that are 0 carry one, which ties share evenly. */
static value *describe_largest(tape *tape, value *x) {
  value *largest = tape_reduce_channels(tape, x, REDUCE_MAX, tape->dtype);
  value *ties = tape_sum_channels(tape, tape_map(tape, "a == b", VALUES(x, largest), NULL));
  value *zero = tape_sum_channels(tape, tape_map(tape, "where(a - b == 0, a - b, 0)", VALUES(x, largest), NULL));
  return tape_map(tape, "a + b / maximum(c, 1)", VALUES(largest, zero, ties), NULL);
}

static value *describe_reduce(tape *tape, const layer_call *call) {
  const reduce_mode mode = *(const reduce_mode *)call->layer->settings;
  value *x = call->inputs[0];
  if (mode == FEATURES_MAX) return describe_largest(tape, x);
  return mode == FEATURES_SUM ? tape_sum_channels(tape, x) : tape_mean(tape, x, false);
}

const layer_type permute_layer = {.name = "permute",
                                  .least_inputs = 1,
                                  .most_inputs = 1,
                                  .settings_size = sizeof(permutation),
                                  .format_version = 3,
                                  .configure = configure_permute,
                                  .describe = describe_permute};

const layer_type reduce_layer = {.name = "reduce",
                                 .least_inputs = 1,
                                 .most_inputs = 1,
                                 .settings_size = sizeof(reduce_mode),
                                 .format_version = 3,
                                 .configure = configure_reduce,
                                 .describe = describe_reduce};

/* group_norm and instance_norm: each sample is standardised over its cells, and over a group of its channels. */
#include <inttypes.h>
#include <math.h>

#include "layers/grids.h"

typedef struct {
  int64_t groups;
  double epsilon;
} settings;

static void configure_either(layer *layer, options *reader, int64_t groups, bool affine) {
  *(settings *)layer->settings =
      (settings){.groups = groups, .epsilon = options_real(reader, "eps", 1e-5, 0, INFINITY)};
  layer_read_activation(layer, reader);
  if (!options_flag(reader, "affine", affine)) return;
  layer_add_weight(layer, "weight", layer->width, 0, initializer_constant(1));
  layer_add_weight(layer, "bias", layer->width, 0, initializer_constant(0));
}

static shale_status configure_groups(layer *layer, options *reader) {
  options_require(reader, "groups");
  const int64_t groups = options_integer(reader, "groups", 1, 1, WIDTH_LIMIT);
  configure_either(layer, reader, groups, true);
  if (layer->width % groups == 0) return SHALE_OK;
  return OPTION_REFUSE(layer->options, "layer '%s': %" PRId64 " groups must divide its input's %" PRId64 " channels",
                       layer->name, groups, layer->width);
}

static shale_status configure_instances(layer *layer, options *reader) {
  configure_either(layer, reader, layer->width, false);
  return SHALE_OK;
}

/* An expression of a group's sum, in float64, at each of its cells. b $0 is the count of terms, and $1 epsilon. */
static value *statistic(tape *tape, const layer_call *call, value *x, reduction operation, const char *expression) {
  const settings *own = call->layer->settings;
  const int64_t channels = call->layer->width / own->groups;
  value *sums = tape_sum_groups(tape, tape_reduce_cells(tape, x, operation, SHALE_F64), own->groups);
  value *result =
      tape_map(tape, expression, VALUES(sums, call_count_cells(tape, call)), SCALARS((double)channels, own->epsilon));
  return tape_spread(tape, tape_cast(tape, result, tape->dtype), call->cells);
}

/* Squares that overflow give NaN, and not a root of 0 that would pass for a result. */
static value *describe(tape *tape, const layer_call *call) {
  value *x = call->inputs[0], *weight = call_weight(call, "weight");
  value *centred = tape_map(tape, "a - b", VALUES(x, statistic(tape, call, x, REDUCE_SUM, "a / (b * $0)")), NULL);
  centred = call_within_lengths(tape, call, centred, 0);
  value *scale = statistic(tape, call, centred, REDUCE_SUM_SQUARES, "rsqrt(a / (b * $0) + $1) + 0 * a");
  if (!weight) return tape_map(tape, "a * b", VALUES(centred, scale), NULL);
  return tape_map(tape, "a * b * c + d", VALUES(centred, scale, weight, call_weight(call, "bias")), NULL);
}

const layer_type group_norm_layer = {.name = "group_norm",
                                     .least_inputs = 1,
                                     .most_inputs = 1,
                                     .settings_size = sizeof(settings),
                                     .needs_field = true,
                                     .format_version = 3,
                                     .configure = configure_groups,
                                     .describe = describe};

const layer_type instance_norm_layer = {.name = "instance_norm",
                                        .least_inputs = 1,
                                        .most_inputs = 1,
                                        .settings_size = sizeof(settings),
                                        .needs_field = true,
                                        .format_version = 3,
                                        .configure = configure_instances,
                                        .describe = describe};

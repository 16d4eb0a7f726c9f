/* layer_norm and batch_norm: the same standardisation, along a sample's features or along the global batch. */
#include "layers/layer.h"

#include <math.h>

typedef struct {
  double epsilon, momentum;
} settings;

static shale_status configure_layer_norm(layer *layer, options *reader) {
  ((settings *)layer->settings)->epsilon = options_real(reader, "eps", 1e-5, 0, INFINITY);
  layer_read_activation(layer, reader);
  layer_add_weight(layer, "weight", layer->width, 0, initializer_constant(1));
  if (options_flag(reader, "bias", true)) layer_add_weight(layer, "bias", layer->width, 0, initializer_constant(0));
  return SHALE_OK;
}

static weight *add_statistic(layer *layer, const char *key, int64_t rows, double start) {
  weight *statistic = layer_add_weight(layer, key, rows, 0, initializer_constant(start));
  if (!statistic) return NULL;
  statistic->trained = false;
  statistic->statistic = true;
  return statistic;
}

static shale_status configure_batch_norm(layer *layer, options *reader) {
  TRY(configure_layer_norm(layer, reader));
  ((settings *)layer->settings)->momentum = options_real(reader, "momentum", 0.1, 0, 1);
  add_statistic(layer, "running_mean", layer->width, 0);
  add_statistic(layer, "running_var", layer->width, 1);
  weight *counter = add_statistic(layer, "num_batches_tracked", 1, 0);
  if (!counter) return SHALE_OK;
  counter->shape.dimensions = 0;
  counter->value.local.dtype = SHALE_I64;
  return SHALE_OK;
}

static value *describe_layer_norm(tape *tape, const layer_call *call) {
  const settings *own = call->layer->settings;
  return tape_norm(tape, call->inputs[0], call_weight(call, "weight"), call_weight(call, "bias"), own->epsilon);
}

/* A step without a loss is never refused, so a variance that is not finite must be kept out here. So is that of a
 * single sample, for which the correction of the bias is infinite. */
static void track(tape *tape, const layer_call *call, value *mean, value *variance, value *count) {
  static const char *const blend = "where(c - c == 0, a * $0 + b * $1, a)";
  const double momentum = ((const settings *)call->layer->settings)->momentum,
               *shares = SCALARS(1 - momentum, momentum);
  value *means = call_weight(call, "running_mean"), *variances = call_weight(call, "running_var");
  value *counter = call_weight(call, "num_batches_tracked");
  value *unbiased =
      tape_cast(tape, tape_map(tape, "a * (b / maximum(b - 1, 0))", VALUES(variance, count), NULL), tape->dtype);
  tape_store(tape, means, tape_map(tape, blend, VALUES(means, mean, unbiased), shares), false);
  tape_store(tape, variances, tape_map(tape, blend, VALUES(variances, unbiased, unbiased), shares), false);
  tape_store(tape, counter, tape_map(tape, "a > 1", &count, 1, NULL), true);
}

/* The cells past the lengths are zeros, so a factor makes means over all cells into those over the valid ones. */
static value *describe_over_lengths(tape *tape, const layer_call *call) {
  value *x = call->inputs[0], *variance = NULL;
  value *count = tape_sum_columns(tape, call->lengths.valid, REDUCE_SUM, SHALE_F64);
  value *factor =
      tape_cast(tape, tape_map(tape, "$0 / maximum(a, 1)", &count, 1, SCALARS((double)x->form.columns)), tape->dtype);
  value *mean = tape_map(tape, "a * b", VALUES(tape_mean(tape, x, true), factor), NULL);
  value *centred = call_within_lengths(tape, call, tape_map(tape, "a - b", VALUES(x, mean), NULL), 0);
  value *scale = tape_inverse_root(tape, tape_map(tape, "a * sqrt(b)", VALUES(centred, factor), NULL), true,
                                   ((const settings *)call->layer->settings)->epsilon, &variance);
  track(tape, call, mean, variance, count);
  return tape_scale_and_shift(tape, centred, scale, call_weight(call, "weight"), call_weight(call, "bias"));
}

static value *describe_batch_norm(tape *tape, const layer_call *call) {
  const settings *own = call->layer->settings;
  if (tape->training && call->lengths.valid && call->cells) return describe_over_lengths(tape, call);

  standardization s = {.x = call->inputs[0], .weight = call_weight(call, "weight"), .bias = call_weight(call, "bias")};
  value *variance = call_weight(call, "running_var");
  s.mean = tape->training ? tape_mean(tape, s.x, true) : call_weight(call, "running_mean");
  s.centred = tape_map(tape, "a - b", VALUES(s.x, s.mean), NULL);
  s.scale = tape->training ? tape_inverse_root(tape, s.centred, true, own->epsilon, &variance)
                           : tape_map(tape, "rsqrt(a + $0)", &variance, 1, SCALARS(own->epsilon));
  if (tape->training)
    track(tape, call, s.mean, variance,
          tape_fill(tape, (double)s.x->form.columns, form_with_channels(variance->form, 1)));
  return tape_standardize(tape, s);
}

const layer_type layer_norm_layer = {.name = "layer_norm",
                                     .least_inputs = 1,
                                     .most_inputs = 1,
                                     .settings_size = sizeof(settings),
                                     .configure = configure_layer_norm,
                                     .describe = describe_layer_norm};
const layer_type batch_norm_layer = {.name = "batch_norm",
                                     .least_inputs = 1,
                                     .most_inputs = 1,
                                     .settings_size = sizeof(settings),
                                     .mixes_samples = true,
                                     .configure = configure_batch_norm,
                                     .describe = describe_batch_norm};

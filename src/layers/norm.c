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
  value *x = call->inputs[0], *bias = call_weight(call, "bias");
  value *centred = tape_map(tape, "a - b", VALUES(x, tape_mean(tape, x, false)), NULL);
  value *operands[] = {centred, tape_inverse_root(tape, centred, false, own->epsilon, NULL),
                       call_weight(call, "weight"), bias};
  return tape_map(tape, bias ? "a * b * c + d" : "a * b * c", operands, bias ? 4 : 3, NULL);
}

/* A step without a loss is never refused, so a variance that is not finite must be kept out here. */
static void track(tape *tape, const layer_call *call, value *mean, value *variance, double count) {
  static const char *const blend = "where(c - c == 0, a * $0 + b * $1, a)";
  const double momentum = ((const settings *)call->layer->settings)->momentum;
  value *means = call_weight(call, "running_mean"), *variances = call_weight(call, "running_var");
  value *counter = call_weight(call, "num_batches_tracked");
  tape_store(tape, means, tape_map(tape, blend, VALUES(means, mean, variance), SCALARS(1 - momentum, momentum)), false);
  const double *unbiased = SCALARS(1 - momentum, momentum * (count / (count - 1)));
  tape_store(tape, variances, tape_map(tape, blend, VALUES(variances, variance, variance), unbiased), false);
  tape_store(tape, counter, tape_fill(tape, 1, form_with_channels(mean->form, 1)), true);
}

static value *describe_batch_norm(tape *tape, const layer_call *call) {
  const settings *own = call->layer->settings;
  standardization s = {.x = call->inputs[0], .weight = call_weight(call, "weight"), .bias = call_weight(call, "bias")};
  value *variance = call_weight(call, "running_var");
  s.mean = tape->training ? tape_mean(tape, s.x, true) : call_weight(call, "running_mean");
  s.centred = tape_map(tape, "a - b", VALUES(s.x, s.mean), NULL);
  s.scale = tape->training ? tape_inverse_root(tape, s.centred, true, own->epsilon, &variance)
                           : tape_map(tape, "rsqrt(a + $0)", &variance, 1, SCALARS(own->epsilon));
  if (tape->training && s.x->form.columns > 1) /* one sample has no variance */
    track(tape, call, s.mean, tape_cast(tape, variance, tape->dtype), (double)s.x->form.columns);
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

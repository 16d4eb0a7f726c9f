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
  if (statistic) statistic->trained = false;
  return statistic;
}

static shale_status configure_batch_norm(layer *layer, options *reader) {
  TRY(configure_layer_norm(layer, reader));
  layer->tensor.model->mixes_samples = true;
  ((settings *)layer->settings)->momentum = options_real(reader, "momentum", 0.1, 0, 1);
  add_statistic(layer, "running_mean", layer->width, 0);
  add_statistic(layer, "running_var", layer->width, 1);
  weight *counter = add_statistic(layer, "num_batches_tracked", 1, 0);
  if (!counter) return SHALE_OK;
  counter->shape.dimensions = 0;
  counter->value.local.dtype = SHALE_I64;
  return SHALE_OK;
}

static value *mean_of(tape *tape, value *x, bool each_row) {
  const int64_t count = each_row ? matrix_columns(&x->matrix) : matrix_rows(&x->matrix);
  value *sum = tape_sum(tape, x, each_row);
  return tape_map(tape, "a / $0", &sum, 1, SCALARS((double)MAX(count, 1)));
}

static value *rescale(tape *tape, const layer *layer, value *centred, value *scale) {
  value *operands[] = {centred, scale, layer_weight(tape, layer, "weight"), layer_weight(tape, layer, "bias")};
  return tape_map(tape, operands[3] ? "a * b * c + d" : "a * b * c", operands, operands[3] ? 4 : 3, NULL);
}

static value *record_layer_norm(tape *tape, const layer *layer, value *const *inputs) {
  const settings *own = layer->settings;
  value *centred = tape_map(tape, "a - b", VALUES(inputs[0], mean_of(tape, inputs[0], false)), NULL);
  return rescale(tape, layer, centred, tape_inverse_root(tape, centred, false, own->epsilon, NULL));
}

typedef struct {
  const layer *layer;
  block mean, variance; /* the second is float64 */
  double count;
} batch_statistics;

/* A step without a loss is never refused, so a variance that is not finite must be kept out here. */
static void track(tape *tape, const void *state, block refusal) {
  static const char *const blend = "where((d == 0) * (c - c == 0), a * $0 + b * $1, a)";
  plan *plan = tape->plan;
  const batch_statistics *batch = state;
  const double momentum = ((const settings *)batch->layer->settings)->momentum;
  const block mean = layer_weight(tape, batch->layer, "running_mean")->matrix.local;
  const block variance = layer_weight(tape, batch->layer, "running_var")->matrix.local;
  const block latest = plan_buffer(plan, variance.dtype, variance.rows, 1);
  plan_copy(plan, batch->variance, latest, false);
  PLAN_MAP(plan, blend, READS(mean, batch->mean, latest, refusal), WRITES(mean),
           .map.scalars = {1 - momentum, momentum});
  PLAN_MAP(plan, blend, READS(variance, latest, latest, refusal), WRITES(variance),
           .map.scalars = {1 - momentum, momentum * (batch->count / (batch->count - 1))});

  const block counter = layer_weight(tape, batch->layer, "num_batches_tracked")->matrix.local;
  const block taken = plan_buffer(plan, refusal.dtype, counter.rows, counter.columns);
  PLAN_MAP(plan, "a == 0", READS(refusal), WRITES(taken));
  plan_copy(plan, taken, counter, true);
}

static value *record_batch_norm(tape *tape, const layer *layer, value *const *inputs) {
  const settings *own = layer->settings;
  value *mean = tape->training ? mean_of(tape, inputs[0], true) : layer_weight(tape, layer, "running_mean");
  value *centred = tape_map(tape, "a - b", VALUES(inputs[0], mean), NULL);
  if (!tape->training) {
    value *variance = layer_weight(tape, layer, "running_var");
    return rescale(tape, layer, centred, tape_map(tape, "rsqrt(a + $0)", &variance, 1, SCALARS(own->epsilon)));
  }
  batch_statistics batch = {
      .layer = layer, .mean = mean->matrix.local, .count = (double)matrix_columns(&centred->matrix)};
  value *scale = tape_inverse_root(tape, centred, true, own->epsilon, &batch.variance);
  if (batch.count > 1) tape_defer_change(tape, track, &batch, sizeof batch); /* one sample has no variance */
  return rescale(tape, layer, centred, scale);
}

const layer_type layer_norm_layer = {
    "layer_norm", 1, 1, sizeof(settings), .configure = configure_layer_norm, .record = record_layer_norm};
const layer_type batch_norm_layer = {
    "batch_norm", 1, 1, sizeof(settings), .configure = configure_batch_norm, .record = record_batch_norm};

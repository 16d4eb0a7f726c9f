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
  ((settings *)layer->settings)->momentum = options_real(reader, "momentum", 0.1, 0, 1);
  add_statistic(layer, "running_mean", layer->width, 0);
  add_statistic(layer, "running_var", layer->width, 1);
  weight *counter = add_statistic(layer, "num_batches_tracked", 1, 0);
  if (!counter) return SHALE_OK;
  counter->shape.dimensions = 0;
  counter->value.local.dtype = SHALE_I64;
  return SHALE_OK;
}

typedef struct {
  value *mean, *centred, *variance;
  double count;
} moments;

static moments moments_of(tape *tape, value *x, bool each_row) {
  moments m = {.count = (double)(each_row ? matrix_columns(&x->matrix) : matrix_rows(&x->matrix))};
  const double *count = SCALARS(fmax(m.count, 1));
  value *sum = tape_sum(tape, x, each_row);
  m.mean = tape_map(tape, "a / $0", &sum, 1, count);
  m.centred = tape_map(tape, "a - b", VALUES(x, m.mean), NULL);
  value *squares = tape_sum(tape, tape_map(tape, "square(a)", &m.centred, 1, NULL), each_row);
  m.variance = tape_map(tape, "a / $0", &squares, 1, count);
  return m;
}

static value *rescale(tape *tape, const layer *layer, value *centred, value *variance) {
  value *scale = tape_map(tape, "rsqrt(a + $0)", &variance, 1, SCALARS(((settings *)layer->settings)->epsilon));
  value *operands[] = {centred, scale, layer_weight(tape, layer, "weight"), layer_weight(tape, layer, "bias")};
  return tape_map(tape, operands[3] ? "a * b * c + d" : "a * b * c", operands, operands[3] ? 4 : 3, NULL);
}

static value *record_layer_norm(tape *tape, const layer *layer, value *const *inputs) {
  moments m = moments_of(tape, inputs[0], false);
  return rescale(tape, layer, m.centred, m.variance);
}

/* A batch whose variance is not finite fails its step, and must not spoil the model. */
static void track(tape *tape, const value *running, const value *latest, const value *variance, double momentum,
                  double factor) {
  PLAN_MAP(tape->plan, "where(c - c == 0, a * $0 + b * $1, a)",
           READS(running->matrix.local, latest->matrix.local, variance->matrix.local), WRITES(running->matrix.local),
           .map.scalars = {1 - momentum, momentum * factor});
}

static value *record_batch_norm(tape *tape, const layer *layer, value *const *inputs) {
  value *mean = layer_weight(tape, layer, "running_mean"), *variance = layer_weight(tape, layer, "running_var");
  if (!tape->training) return rescale(tape, layer, tape_map(tape, "a - b", VALUES(inputs[0], mean), NULL), variance);
  moments m = moments_of(tape, inputs[0], true);
  if (m.count > 1) { /* one sample says nothing of the variance */
    double momentum = ((settings *)layer->settings)->momentum;
    track(tape, mean, m.mean, m.variance, momentum, 1);
    track(tape, variance, m.variance, m.variance, momentum, m.count / (m.count - 1));
    block counter = layer_weight(tape, layer, "num_batches_tracked")->matrix.local;
    block one = plan_buffer(tape->plan, SHALE_I64, counter.rows, counter.columns);
    plan_fill(tape->plan, one, 1);
    plan_copy(tape->plan, one, counter, true);
  }
  return rescale(tape, layer, m.centred, m.variance);
}

const layer_type layer_norm_layer = {
    "layer_norm", 1, 1, sizeof(settings), .configure = configure_layer_norm, .record = record_layer_norm};
const layer_type batch_norm_layer = {
    "batch_norm", 1, 1, sizeof(settings), .configure = configure_batch_norm, .record = record_batch_norm};

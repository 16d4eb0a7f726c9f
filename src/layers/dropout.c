/* The layers that are random in training, and otherwise the identity: dropout and noise. */
#include "layers/layer.h"

#include <math.h>

static shale_status configure_dropout(layer *layer, options *reader) {
  *(double *)layer->settings = options_real(reader, "p", 0.5, 0, 1);
  return SHALE_OK;
}

static value *describe_dropout(tape *tape, const layer_call *call) {
  const double probability = *(const double *)call->layer->settings;
  if (!tape->training || probability == 0) return call->inputs[0];
  return tape_dropout(tape, call->inputs[0], probability, call->layer->index);
}

static shale_status configure_noise(layer *layer, options *reader) {
  options_require(reader, "std");
  *(double *)layer->settings = options_real(reader, "std", 0, 0, INFINITY);
  return SHALE_OK;
}

static value *describe_noise(tape *tape, const layer_call *call) {
  const double deviation = *(const double *)call->layer->settings;
  value *x = call->inputs[0];
  if (!tape->training || deviation == 0) return x;
  return tape_map(tape, "a + b", VALUES(x, tape_normal(tape, x->form, deviation, call->layer->index)), NULL);
}

const layer_type dropout_layer = {.name = "dropout",
                                  .least_inputs = 1,
                                  .most_inputs = 1,
                                  .settings_size = sizeof(double),
                                  .takes_sparse = true,
                                  .configure = configure_dropout,
                                  .describe = describe_dropout};
const layer_type noise_layer = {.name = "noise",
                                .least_inputs = 1,
                                .most_inputs = 1,
                                .settings_size = sizeof(double),
                                .format_version = 3,
                                .configure = configure_noise,
                                .describe = describe_noise};

/* softmax and log_softmax, over the features. The largest is subtracted first, so that nothing overflows. */
#include "layers/layer.h"

static value *describe_softmax(tape *tape, const layer_call *call) {
  value *largest = tape_reduce_channels(tape, call->inputs[0], REDUCE_MAX, tape->dtype);
  value *powers = tape_map(tape, "exp(a - b)", VALUES(call->inputs[0], largest), NULL);
  value *sum = tape_sum_channels(tape, powers);
  return tape_map(tape, "a / b", VALUES(powers, sum), NULL);
}

static value *describe_log_softmax(tape *tape, const layer_call *call) {
  value *largest = tape_reduce_channels(tape, call->inputs[0], REDUCE_MAX, tape->dtype);
  value *shifted = tape_map(tape, "a - b", VALUES(call->inputs[0], largest), NULL);
  value *sum = tape_sum_channels(tape, tape_map(tape, "exp(a)", &shifted, 1, NULL));
  value *logarithm = tape_map(tape, "log(a)", &sum, 1, NULL);
  return tape_map(tape, "a - b", VALUES(shifted, logarithm), NULL);
}

const layer_type softmax_layer = {.name = "softmax", .least_inputs = 1, .most_inputs = 1, .describe = describe_softmax};
const layer_type log_softmax_layer = {
    .name = "log_softmax", .least_inputs = 1, .most_inputs = 1, .describe = describe_log_softmax};

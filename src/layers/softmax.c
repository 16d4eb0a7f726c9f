/* softmax and log_softmax, over the features. The largest is subtracted first, so that nothing overflows. */
#include "layers/layer.h"

static value *record_softmax(tape *tape, const layer *layer, value *const *inputs) {
  value *largest = tape_column_maximum(tape, inputs[0]);
  value *powers = tape_map(tape, "exp(a - b)", VALUES(inputs[0], largest), NULL);
  value *sum = tape_sum(tape, powers, false);
  return tape_map(tape, "a / b", VALUES(powers, sum), NULL);
}

static value *record_log_softmax(tape *tape, const layer *layer, value *const *inputs) {
  value *largest = tape_column_maximum(tape, inputs[0]);
  value *shifted = tape_map(tape, "a - b", VALUES(inputs[0], largest), NULL);
  value *sum = tape_sum(tape, tape_map(tape, "exp(a)", &shifted, 1, NULL), false);
  value *logarithm = tape_map(tape, "log(a)", &sum, 1, NULL);
  return tape_map(tape, "a - b", VALUES(shifted, logarithm), NULL);
}

const layer_type softmax_layer = {"softmax", 1, 1, .record = record_softmax};
const layer_type log_softmax_layer = {"log_softmax", 1, 1, .record = record_log_softmax};

/* dense: PyTorch's Linear, over all the features of a sample. */
#include "layers/layer.h"

#include <math.h>

int64_t layer_read_units(layer *layer, options *reader) {
  options_require(reader, "units");
  layer_set_width(layer, options_integer(reader, "units", 1, 1, WIDTH_LIMIT));
  layer_read_activation(layer, reader);
  return layer->width;
}

static shale_status configure(layer *layer, options *reader) {
  int64_t units = layer_read_units(layer, reader), features = layer->inputs[0]->width;
  initializer usual = initializer_within(1 / sqrt((double)features));
  layer_add_weight(layer, "weight", units, features, usual);
  if (options_flag(reader, "bias", true)) layer_add_weight(layer, "bias", units, 0, usual);
  return SHALE_OK;
}

static value *record(tape *tape, const layer *layer, value *const *inputs) {
  return tape_linear(tape, layer_weight(tape, layer, "weight"), inputs[0], layer_weight(tape, layer, "bias"));
}

const layer_type dense_layer = {"dense", 1, 1, .takes_sparse = true, .configure = configure, .record = record};

/* dense: PyTorch's Linear, over all the features of a sample. */
#include "layers/layer.h"

#include <math.h>

static shale_status configure(layer *layer, options *reader) {
  int64_t units = layer_read_units(layer, reader), features = layer->inputs[0]->width;
  initializer usual = initializer_within(1 / sqrt((double)features));
  layer_add_weight(layer, "weight", units, features, usual);
  if (options_flag(reader, "bias", true)) layer_add_weight(layer, "bias", units, 0, usual);
  return SHALE_OK;
}

static value *describe(tape *tape, const layer_call *call) {
  return tape_linear_by_parts(tape, call_weight(call, "weight"), call->inputs[0], call_weight(call, "bias"));
}

const layer_type dense_layer = {.name = "dense",
                                .least_inputs = 1,
                                .most_inputs = 1,
                                .takes_sparse = true,
                                .configure = configure,
                                .describe = describe};

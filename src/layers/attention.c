/* attention: PyTorch's MultiheadAttention among the cells of a sample, in C order. */
#include <inttypes.h>
#include <math.h>

#include "layers/layer.h"

typedef struct {
  int64_t heads;
  bool causal;
  double dropout;
} settings;

static shale_status configure(layer *layer, options *reader) {
  settings *own = layer->settings;
  const int64_t width = layer->width;
  *own = (settings){.heads = options_integer(reader, "heads", 1, 1, WIDTH_LIMIT),
                    .causal = options_flag(reader, "causal", false),
                    .dropout = options_real(reader, "dropout", 0, 0, 1)};
  const bool biased = options_flag(reader, "bias", true);
  layer_read_activation(layer, reader);
  layer_add_weight(layer, "in_proj_weight", 3 * width, width, initializer_glorot(width, 3 * width));
  if (biased) layer_add_weight(layer, "in_proj_bias", 3 * width, 0, initializer_constant(0));
  layer_add_weight(layer, "out_proj.weight", width, width, initializer_within(1 / sqrt((double)width)));
  if (biased) layer_add_weight(layer, "out_proj.bias", width, 0, initializer_constant(0));

  if (width % own->heads == 0) return SHALE_OK;
  return OPTION_REFUSE(layer->options, "layer '%s': %" PRId64 " heads must divide its input's %" PRId64 " channels",
                       layer->name, own->heads, width);
}

static value *describe(tape *tape, const layer_call *call) {
  const settings *own = call->layer->settings;
  value *x = tape_gather_samples(tape, call->inputs[0]);
  x = tape_linear(tape, call_weight(call, "in_proj_weight"), x, call_weight(call, "in_proj_bias"));
  x = tape_attend(tape, x, call->lengths.of_samples, own->heads, own->causal, tape->training ? own->dropout : 0,
                  call->layer->index);
  return tape_linear(tape, call_weight(call, "out_proj.weight"), tape_regroup(tape, x, call->cells),
                     call_weight(call, "out_proj.bias"));
}

const layer_type attention_layer = {.name = "attention",
                                    .least_inputs = 1,
                                    .most_inputs = 1,
                                    .settings_size = sizeof(settings),
                                    .needs_field = true,
                                    .needs_whole_samples = true,
                                    .format_version = 3,
                                    .configure = configure,
                                    .describe = describe};

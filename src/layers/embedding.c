/* The layers that learn a vector for each of some things: embedding for each id, and position for each cell. */
#include <inttypes.h>

#include "layers/grids.h"

static shale_status configure_embedding(layer *layer, options *reader) {
  struct shale_layer *source = layer_origin(layer->inputs[0]);
  options_require(reader, "count");
  options_require(reader, "channels");
  const int64_t count = options_integer(reader, "count", 1, 1, WIDTH_LIMIT - 1);
  const int64_t idle = options_integer(reader, "padding_idx", count, -count, count - 1);
  *(int64_t *)layer->settings = idle == count ? -1 : (idle + count) % count;
  layer_set_width(layer, options_integer(reader, "channels", 1, 1, WIDTH_LIMIT));
  layer->order = ORDER_CHANNELS_LAST;

  weight *table =
      layer_add_weight(layer, "weight", count, layer->width, (initializer){.kind = INITIAL_NORMAL, .second = 1});
  if (table && idle != count) table->zero_row = 1 + *(int64_t *)layer->settings;
  if (source->width != 1)
    return OPTION_REFUSE(layer->options,
                         "layer '%s': embedding needs one id in each cell, but '%s' has %" PRId64
                         " channels; expected field: scalar",
                         layer->name, source->name, source->width);
  if (source->type && layer->weights->dtype == SHALE_F32 && count > 1 << 24)
    return OPTION_REFUSE(layer->options,
                         "layer '%s': float32 cannot hold %" PRId64 " ids; take them straight from an input",
                         layer->name, count);
  if (!source->type) source->id_count = source->id_count > 0 ? MIN(source->id_count, count) : count;
  return SHALE_OK;
}

static value *describe_embedding(tape *tape, const layer_call *call) {
  return tape_look_up(tape, call_weight(call, "weight"), call->inputs[0], *(const int64_t *)call->layer->settings);
}

/* The weight is one plain sample, with its channels last. */
static shale_status configure_position(layer *layer, options *reader) {
  if (layer_sample_entries(layer) > WIDTH_LIMIT)
    return OPTION_REFUSE(layer->options,
                         "layer '%s': %" PRId64 " channels on %s cells are past the limit of %d weights", layer->name,
                         layer->width, grid_phrase(layer->grid).text, WIDTH_LIMIT);
  weight *made = layer_add_weight(layer, "weight", layer_sample_entries(layer), 0,
                                  (initializer){.kind = INITIAL_NORMAL, .second = 0.02});
  if (made)
    made->shape.dimensions = field_list_extents(ORDER_CHANNELS_LAST, layer->width, layer->grid, made->shape.extents);
  return SHALE_OK;
}

static shale_status regrid_position(const layer *layer, grid_shape *shape) { return require_own_grid(layer, *shape); }

static value *describe_position(tape *tape, const layer_call *call) {
  value *weight = call_weight(call, "weight");
  value *samples = tape_repeat(tape, weight, form_on(tape, tape->domains[DOMAIN_SAMPLES], weight->form.channels));
  return tape_map(tape, "a + b", VALUES(call->inputs[0], tape_unfold(tape, samples, call->cells, ORDER_CHANNELS_LAST)),
                  NULL);
}

const layer_type embedding_layer = {.name = "embedding",
                                    .least_inputs = 1,
                                    .most_inputs = 1,
                                    .settings_size = sizeof(int64_t),
                                    .needs_field = true,
                                    .takes_ids = true,
                                    .format_version = 3,
                                    .configure = configure_embedding,
                                    .describe = describe_embedding};

const layer_type position_layer = {.name = "position",
                                   .least_inputs = 1,
                                   .most_inputs = 1,
                                   .needs_field = true,
                                   .format_version = 3,
                                   .configure = configure_position,
                                   .regrid = regrid_position,
                                   .describe = describe_position};

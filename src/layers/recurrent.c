/* lstm, gru and rnn: PyTorch's, along a sample's cells in C order. Further inputs are the first state and cell. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "layers/layer.h"

enum { MOST_LAYERS = 64 };

typedef struct {
  recurrence_kind kind;
  int layers, directions;
  int64_t units;
} settings;

static phrase key_of(const char *name, int level, int direction) {
  phrase key;
  (void)snprintf(key.text, sizeof key.text, "%s_l%d%s", name, level, direction ? "_reverse" : "");
  return key;
}

static shale_status check_first_states(const layer *layer, int64_t width) {
  for (int i = 1; i < layer->input_count; i++) {
    const struct shale_layer *first = layer->inputs[i];
    if (layer_is_field(first) || first->width != width)
      return OPTION_REFUSE(layer->options,
                           "layer '%s': its first state '%s' is a %s of width %" PRId64
                           "; expected a plain sample of %" PRId64 ", for the units of each level and direction",
                           layer->name, first->name, layer_is_field(first) ? "field" : "plain sample", first->width,
                           width);
  }
  return SHALE_OK;
}

static shale_status configure(layer *layer, options *reader, recurrence_kind kind, int gates_each) {
  settings *own = layer->settings;
  *own = (settings){.kind = kind,
                    .layers = (int)options_integer(reader, "layers", 1, 1, MOST_LAYERS),
                    .directions = options_flag(reader, "bidirectional", false) ? 2 : 1};
  own->units = layer_read_units(layer, reader);
  const int64_t units = own->units, gates = units * gates_each, states = units * own->directions;
  const bool biased = options_flag(reader, "bias", true);
  layer_set_width(layer, kind == RECURRENCE_LSTM_AND_CELL ? 2 * states : states);

  const initializer usual = initializer_within(1 / sqrt((double)units));
  for (int level = 0; level < own->layers; level++)
    for (int direction = 0; direction < own->directions; direction++) {
      layer_add_weight(layer, key_of("weight_ih", level, direction).text, gates,
                       level == 0 ? layer->inputs[0]->width : states, usual);
      layer_add_weight(layer, key_of("weight_hh", level, direction).text, gates, units, usual);
      if (!biased) continue;
      layer_add_weight(layer, key_of("bias_ih", level, direction).text, gates, 0, usual);
      layer_add_weight(layer, key_of("bias_hh", level, direction).text, gates, 0, usual);
    }
  return reader->fault.status == SHALE_OK ? check_first_states(layer, own->layers * states) : SHALE_OK;
}

static shale_status configure_lstm(layer *layer, options *reader) {
  const bool shows_cells = options_flag(reader, "cell_states", false);
  return configure(layer, reader, shows_cells ? RECURRENCE_LSTM_AND_CELL : RECURRENCE_LSTM, 4);
}

static shale_status configure_gru(layer *layer, options *reader) { return configure(layer, reader, RECURRENCE_GRU, 3); }

static shale_status configure_rnn(layer *layer, options *reader) {
  const bool rectifies = options_choice(reader, "nonlinearity", 0, "tanh|relu");
  return configure(layer, reader, rectifies ? RECURRENCE_RELU : RECURRENCE_TANH, 1);
}

/* But for a GRU's, the two biases do the same, so they are added once, and share one gradient. */
static value *describe_direction(tape *tape, const layer_call *call, int level, int direction, value *x, value *valid) {
  const settings *own = call->layer->settings;
  value *of_input = call_weight(call, key_of("bias_ih", level, direction).text);
  value *of_state = call_weight(call, key_of("bias_hh", level, direction).text);
  if (of_state && own->kind != RECURRENCE_GRU) {
    of_input = tape_map(tape, "a + b", VALUES(of_input, of_state), NULL);
    of_state = NULL;
  }
  recurrence_inputs in = {
      .gates = tape_linear(tape, call_weight(call, key_of("weight_ih", level, direction).text), x, of_input),
      .weights = call_weight(call, key_of("weight_hh", level, direction).text),
      .bias = of_state,
      .valid = valid};

  const int64_t units = own->units, start = (level * own->directions + direction) * units;
  for (int i = 1; i < call->layer->input_count; i++)
    in.first[i - 1] = tape_gather_samples(tape, tape_slice(tape, call->inputs[i], start, units));
  const bool hides_cell = own->kind == RECURRENCE_LSTM_AND_CELL && level < own->layers - 1;
  return tape_recur(tape, hides_cell ? RECURRENCE_LSTM : own->kind, direction == 1, in);
}

/* The states of both directions come before any cells. */
static value *join_directions(tape *tape, value *forth, value *back, int64_t units) {
  if (forth->form.channels != 2 * units) return tape_concat(tape, VALUES(forth, back));
  return tape_concat(tape, VALUES(tape_slice(tape, forth, 0, units), tape_slice(tape, back, 0, units),
                                  tape_slice(tape, forth, units, units), tape_slice(tape, back, units, units)));
}

static value *describe(tape *tape, const layer_call *call) {
  const settings *own = call->layer->settings;
  value *x = tape_gather_samples(tape, call->inputs[0]);
  value *valid = call->lengths.valid ? tape_gather_samples(tape, call->lengths.valid) : NULL;
  for (int level = 0; level < own->layers; level++) {
    value *forth = describe_direction(tape, call, level, 0, x, valid);
    x = own->directions == 1
            ? forth
            : join_directions(tape, forth, describe_direction(tape, call, level, 1, x, valid), own->units);
  }
  return tape_regroup(tape, x, call->cells);
}

const layer_type lstm_layer = {.name = "lstm",
                               .least_inputs = 1,
                               .most_inputs = 3,
                               .settings_size = sizeof(settings),
                               .needs_field = true,
                               .needs_whole_samples = true,
                               .format_version = 3,
                               .configure = configure_lstm,
                               .describe = describe};

const layer_type gru_layer = {.name = "gru",
                              .least_inputs = 1,
                              .most_inputs = 2,
                              .settings_size = sizeof(settings),
                              .needs_field = true,
                              .needs_whole_samples = true,
                              .format_version = 3,
                              .configure = configure_gru,
                              .describe = describe};

const layer_type rnn_layer = {.name = "rnn",
                              .least_inputs = 1,
                              .most_inputs = 2,
                              .settings_size = sizeof(settings),
                              .needs_field = true,
                              .needs_whole_samples = true,
                              .format_version = 3,
                              .configure = configure_rnn,
                              .describe = describe};

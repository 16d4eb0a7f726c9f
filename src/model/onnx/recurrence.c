/* LSTM, GRU and RNN. */
#include "model/onnx/lowering.h"

#include <inttypes.h>
#include <string.h>

enum { INPUT, WEIGHTS, STATE_WEIGHTS, BIASES, LENGTHS, FIRST_STATE, FIRST_CELL, PEEPHOLES };
enum { LAST_STATES = 1, LAST_CELLS };

static const int swap_samples[] = {1, 0, 2};

typedef struct {
  const char *name, *type;
  int gates, gate_order[4]; /* where each of PyTorch's gates is among ONNX's */
  int activation_count;     /* of one direction: a sigmoid if there are several, and then tanh */
} cell_kind;

static const cell_kind kinds[] = {
    {.name = "LSTM", .type = "lstm", .gates = 4, .gate_order = {0, 2, 3, 1}, .activation_count = 3},
    {.name = "GRU", .type = "gru", .gates = 3, .gate_order = {1, 0, 2}, .activation_count = 2},
    {.name = "RNN", .type = "rnn", .gates = 1, .activation_count = 1}};

static shale_status read_activations(const graph_node *node, const cell_kind *kind, int directions, bool *rectifies) {
  const Wire__Attribute *listed = node_attribute(node, "activations");
  if (!listed) return SHALE_OK;
  if (listed->n_texts < (size_t)kind->activation_count * directions) return REFUSE("it has too few activations");
  *rectifies = strcmp(listed->texts[0], "Relu") == 0;
  for (int i = 0; i < kind->activation_count * directions; i++) {
    const bool gate = kind->activation_count > 1 && i % kind->activation_count == 0;
    const char *wanted = gate ? "Sigmoid" : *rectifies ? "Relu" : "Tanh";
    if (strcmp(listed->texts[i], wanted) != 0)
      return REFUSE("its activation %d is %s; expected %s", i + 1, listed->texts[i], wanted);
  }
  return SHALE_OK;
}

static shale_status is_zeros(const graph_node *node, int input, bool *zeros) {
  const operand *given = node_input(node, input);
  *zeros = !given;
  return given && is_constant(given) ? fold_is_all(node->lowering, &given->constant, 0, zeros) : SHALE_OK;
}

static shale_status check_covered(const graph_node *node, const cell_kind *kind) {
  if (strcmp(kind->name, "GRU") == 0 && !node_attribute(node, "linear_before_reset"))
    return REFUSE("its linear_before_reset is '0'; expected 1");
  if (node_input(node, LENGTHS))
    return REFUSE("sequence_lens is not covered; export without it, and give a job's lengths");
  bool zeros = false;
  TRY(is_zeros(node, PEEPHOLES, &zeros));
  return zeros ? SHALE_OK : REFUSE("peepholes are not covered");
}

/* `shape` is [directions, samples, units], which the file has with the first two swapped if `samples_first`. */
static shale_status take_first_state(graph_node *node, int input, tensor_shape shape, bool samples_first,
                                     sketch **layer) {
  static const double zero = 0;
  const constant zeros = constant_on(TYPE_FLOAT32, (tensor_shape){0}, type_element(TYPE_FLOAT64), &zero);
  operand state = {.state = OPERAND_CONSTANT, .constant = constant_repeat(zeros, shape)};
  if (node_input(node, input)) {
    state = *node->inputs[input];
    if (samples_first && shape_of(&state).axes == 3) {
      state.constant = constant_transpose(state.constant, swap_samples);
      view_transpose(&state.view, swap_samples);
    }
  }
  if (!tensor_shapes_equal(shape_of(&state), shape))
    return REFUSE("its first state has the shape %s; expected %s", tensor_phrase(shape_of(&state)).text,
                  tensor_phrase(shape).text);

  if (is_constant(&state)) {
    bool level = false;
    TRY(lowering_settle(node->lowering, constant_origin(&state.constant)));
    TRY(fold_is_level(node->lowering, &state.constant, 1, &level));
    *layer = sketch_constant(node->sketches, constant_slice(state.constant, 1, 0, 1, 1));
    return level ? SHALE_OK : REFUSE("its first state is a constant that differs from sample to sample");
  }
  if (view_axes(&state.view, FACTOR_ENTRIES) & axis_bit(1))
    return REFUSE("its first states are not those of the samples");
  TRY(view_arrange(node->sketches, &state.view, (axis_list){0}, axes_listed(axis_bit(0) | axis_bit(2))));
  *layer = state.view.layer;
  return SHALE_OK;
}

/* Adds the first states to a layer's inputs, but for zeros at the end. */
static shale_status list_first_states(graph_node *node, tensor_shape shape, bool samples_first, sketch **inputs,
                                      int *count) {
  int last = FIRST_CELL;
  for (bool zeros = true; last >= FIRST_STATE; last--) {
    TRY(is_zeros(node, last, &zeros));
    if (!zeros) break;
  }
  for (int input = FIRST_STATE; input <= last; input++)
    TRY(take_first_state(node, input, shape, samples_first, &inputs[(*count)++]));
  return SHALE_OK;
}

static shale_status add_weights(graph_node *node, const cell_kind *kind, sketch *s, int directions, int64_t units) {
  static const char *const keys[][4] = {
      {"weight_ih_l0", "weight_hh_l0", "bias_ih_l0", "bias_hh_l0"},
      {"weight_ih_l0_reverse", "weight_hh_l0_reverse", "bias_ih_l0_reverse", "bias_hh_l0_reverse"}};
  const int64_t features = s->inputs[0]->width, rows = kind->gates * units;
  constant all[4] = {0};
  TRY(node_weight(node, WEIGHTS, &(tensor_shape){.axes = 3, .extents = {directions, rows, features}}, &all[0]));
  TRY(node_weight(node, STATE_WEIGHTS, &(tensor_shape){.axes = 3, .extents = {directions, rows, units}}, &all[1]));
  if (node_input(node, BIASES)) {
    TRY(node_weight(node, BIASES, &(tensor_shape){.axes = 2, .extents = {directions, 2 * rows}}, &all[2]));
    all[3] = constant_slice(all[2], 1, rows, 1, rows);
    all[2] = constant_slice(all[2], 1, 0, 1, rows);
  }

  for (int direction = 0; direction < directions; direction++)
    for (int i = 0; i < (node_input(node, BIASES) ? 4 : 2); i++)
      sketch_add_weight(node->sketches, s,
                        (sketch_weight){.key = keys[direction][i],
                                        .values = constant_slice(all[i], 0, direction, 1, 1),
                                        .gates = kind->gates,
                                        .gate_order = kind->gate_order});
  return SHALE_OK;
}

/* Those in the channels from `start` on. The reverse direction ends at the first step. */
static sketch *last_states(sketch_list *list, sketch *steps, int64_t start, int directions, int64_t units) {
  sketch *ends[2];
  for (int direction = 0; direction < directions; direction++)
    ends[direction] =
        sketch_pool(list, sketch_slice(list, steps, start + direction * units, units), direction ? "first" : "last");
  return sketch_concat(list, ends, directions);
}

shale_status lower_recurrence(graph_node *node) {
  const cell_kind *kind = kinds;
  while (strcmp(kind->name, node->row->name) != 0) kind++;
  const int directions = node_says(node, "direction", "forward", "forward") ? 1 : 2;
  const bool samples_first = node_integer(node, "layout", 0);
  bool rectifies = false;
  view x;
  constant of_state;
  TRY(read_activations(node, kind, directions, &rectifies));
  TRY(check_covered(node, kind));
  TRY(node_view(node, INPUT, &x));
  TRY(node_weight(node, STATE_WEIGHTS, NULL, &of_state));
  if (x.shape.axes != 3 || of_state.shape.axes != 3) return REFUSE("its input and its weights need three axes");
  const int64_t units = of_state.shape.extents[2];
  if (node_integer(node, "hidden_size", units) != units) return REFUSE("its hidden_size is not that of its weights");

  if (samples_first) view_transpose(&x, swap_samples);
  if (view_axes(&x, FACTOR_SAMPLES) & axis_bit(0) || view_axes(&x, FACTOR_ENTRIES) & axis_bit(1))
    return REFUSE(
        "its sequences are not the samples, which are the first axis of the model's input, as with batch_first=True");
  TRY(view_arrange(node->sketches, &x, axes_listed(axis_bit(0)), axes_listed(axis_bit(2))));

  sketch *inputs[3] = {x.layer};
  int count = 1;
  const tensor_shape of_states = {.axes = 3, .extents = {directions, x.shape.extents[1], units}};
  TRY(list_first_states(node, of_states, samples_first, inputs, &count));
  const char *keys = or_empty(pool_format(
      node->lowering->pool, "units: %" PRId64 "%s%s%s", units, directions == 2 ? ", bidirectional: true" : "",
      node_input(node, BIASES) ? "" : ", bias: false", rectifies ? ", nonlinearity: relu" : ""));

  /* Exporters name an LSTM's last cells whether or not anything reads them, so it is sketched both ways. */
  sketch *with_cells = NULL;
  if (strcmp(kind->name, "LSTM") == 0 && node->output_count > LAST_CELLS) {
    with_cells = sketch_join(node->sketches, kind->type, inputs, count);
    with_cells->keys = or_empty(pool_format(node->lowering->pool, "%s, cell_states: true", keys));
    with_cells->width = 2 * units * directions;
    TRY(add_weights(node, kind, with_cells, directions, units));
  }
  sketch *s = sketch_join(node->sketches, kind->type, inputs, count);
  s->keys = keys;
  s->width = units * directions;
  s->activates = true;
  s->wider = with_cells;
  TRY(add_weights(node, kind, s, directions, units));

  /* The steps are [time, directions, samples, units], and the last states lack the first of those. */
  x.layer = s;
  view_insert_axis(&x, 1);
  x.shape.extents[1] = directions;
  x.shape.extents[3] = units;
  view_set_channels(&x, axes_listed(axis_bit(1) | axis_bit(3)));
  view last = x;
  last.layer = last_states(node->sketches, s, 0, directions, units);
  view_remove_axes(&last, axis_bit(0));
  if (samples_first) {
    view_transpose(&x, (const int[]){2, 0, 1, 3});
    view_transpose(&last, swap_samples);
  }
  operand ends = {.state = OPERAND_COMPUTED, .type = node->inputs[INPUT]->type, .view = last};
  if (node->output_count > LAST_STATES) node->outputs[LAST_STATES] = ends;
  if (with_cells) {
    ends.view.layer = last_states(node->sketches, with_cells, s->width, directions, units);
    node->outputs[LAST_CELLS] = ends;
  }
  return node_give_view(node, x);
}

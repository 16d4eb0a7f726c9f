/* Recurrences. A step is a product with the state, and one map for the gates; its adjoint is one map and a product. */
#include <math.h>

#include "tape/operations.h"

enum { MOST_GATES = 4 };

/* The expressions of a step. Each has several results, in the order in which its operands are listed here. */
typedef struct {
  int gates, states;         /* an LSTM's second state is its cell */
  bool shows_cell;           /* the output has both */
  int kept;                  /* values of a step that its adjoint needs */
  double closed[MOST_GATES]; /* the gates' inputs that keep a state of zeros */

  /* From the input's gates, the state's gates and the states: the states, and the output; and for training the
   * kept gates and the states before. */
  const char *forward, *training;
  /* From the kept gates, the last of the states before, the output's gradient and the states' gradients: the gates'
   * gradient, but for an LSTM also that of the state's gates, and the last state's gradient. */
  const char *backward;
} cell_type;

#define LSTM_CELL "(sigmoid(b + f) * j + sigmoid(a + e) * tanh(c + g))"
#define LSTM_STATE "sigmoid(d + h) * tanh" LSTM_CELL
#define LSTM_BOTH LSTM_STATE ";" LSTM_CELL
#define LSTM_KEPT "sigmoid(a + e); sigmoid(b + f); tanh(c + g); sigmoid(d + h); i; j"
#define LSTM_SQUASHED "tanh(b * e + a * c)"

/* From the gradients of the state and of the cell. */
// clang-format off
#define LSTM_SLOPE(state, cell) "(" cell " + " state " * d * (1 - square(" LSTM_SQUASHED ")))"
#define LSTM_BACKWARD(state, cell)                                                                                     \
  LSTM_SLOPE(state, cell) " * a * c * (1 - a);"                                                                        \
  LSTM_SLOPE(state, cell) " * b * e * (1 - b);"                                                                        \
  LSTM_SLOPE(state, cell) " * a * (1 - c * c);"                                                                        \
  state " * d * " LSTM_SQUASHED " * (1 - d);"                                                                          \
  LSTM_SLOPE(state, cell) " * b"
// clang-format on

#define GRU_NEW "tanh(c + sigmoid(a + d) * f)"
#define GRU_STATE "(" GRU_NEW " + sigmoid(b + e) * (g - " GRU_NEW "))"
#define GRU_STEP GRU_STATE ";" GRU_STATE
#define GRU_OF_NEW "((f + g) * (1 - b) * (1 - c * c))"
#define GRU_OF_BOTH GRU_OF_NEW " * a * d * (1 - a); (f + g) * b * (e - c) * (1 - b);"

static const cell_type cell_types[] = {
    [RECURRENCE_LSTM] = {.gates = 4,
                         .states = 2,
                         .kept = 4,
                         .closed = {-INFINITY, -INFINITY},
                         .forward = LSTM_BOTH ";" LSTM_STATE,
                         .training = LSTM_BOTH ";" LSTM_STATE ";" LSTM_KEPT,
                         .backward = LSTM_BACKWARD("(f + g)", "h")},
    [RECURRENCE_LSTM_AND_CELL] = {.gates = 4,
                                  .states = 2,
                                  .shows_cell = true,
                                  .kept = 4,
                                  .closed = {-INFINITY, -INFINITY},
                                  .forward = LSTM_BOTH ";" LSTM_BOTH,
                                  .training = LSTM_BOTH ";" LSTM_BOTH ";" LSTM_KEPT,
                                  .backward = LSTM_BACKWARD("(f + h)", "(g + i)")},
    [RECURRENCE_GRU] = {.gates = 3,
                        .states = 1,
                        .kept = 4,
                        .closed = {0, INFINITY},
                        .forward = GRU_STEP,
                        .training = GRU_STEP "; sigmoid(a + d); sigmoid(b + e);" GRU_NEW "; f; g",
                        .backward = GRU_OF_BOTH GRU_OF_NEW ";" GRU_OF_BOTH GRU_OF_NEW " * a; (f + g) * b"},
    [RECURRENCE_TANH] = {.gates = 1,
                         .states = 1,
                         .kept = 1,
                         .forward = "tanh(a + b); tanh(a + b)",
                         .training = "tanh(a + b); tanh(a + b); tanh(a + b); c",
                         .backward = "(c + d) * (1 - a * a); (c + d) * (1 - a * a); 0"},
    [RECURRENCE_RELU] = {.gates = 1,
                         .states = 1,
                         .kept = 1,
                         .forward = "relu(a + b); relu(a + b)",
                         .training = "relu(a + b); relu(a + b); relu(a + b); c",
                         .backward = "where(a <= 0, 0, c + d); where(a <= 0, 0, c + d); 0"}};

typedef struct {
  const cell_type *type;
  bool reversed;
} recurrence;

/* FIRST is for each of the states, which starts from zeros without it. VALID is there only beside one of those. */
enum { GATES, WEIGHTS, BIAS, VALID, FIRST };
enum { OUTPUT_RESULT, OUTPUT_KEPT, OUTPUT_BEFORE /* each of the states */ };

/* Its outputs are the gradients of the gates, and then of the first states that were given. */
enum { BACK_KEPT, BACK_WEIGHTS, BACK_BEFORE, BACK_GRADIENT, BACK_VALID };

static int count_gate_gradients(const cell_type *type) { return type->states == 1 ? 2 : 1; }

/* What the turns of a loop share. */
typedef struct {
  const node *node;
  const cell_type *type;
  int64_t units, steps;
  bool reversed;
  block states[2], product, weights;
} loop;

typedef struct {
  block blocks[LOOP_OPERANDS];
  int count;
} list;

/* One step of every sample. */
static block at_turn(const loop *l, const value *x, int64_t turn) {
  block step = block_columns(x->local, l->reversed ? l->steps - 1 - turn : turn, x->local.columns / l->steps);
  step.stride *= l->steps;
  return step;
}

static void add_parts(const loop *l, list *to, block all) {
  for (int64_t row = 0; row < all.rows; row += l->units)
    to->blocks[to->count++] = block_part(all, row, l->units, 0, all.columns);
}

static void map_lists(plan *plan, const char *expression, list *in, list *out) {
  plan_map(plan, expression,
           (kernel){.inputs = in->count, .outputs = out->count, .in = in->blocks, .out = out->blocks});
}

static loop begin_loop(plan *plan, const node *node, block weights) {
  const recurrence *r = node->attributes;
  const domain *cells = node->outputs[0]->form.domain;
  loop l = {.node = node,
            .type = r->type,
            .units = weights.columns,
            .steps = grid_cells(cells->grid->shape),
            .reversed = r->reversed,
            .weights = weights};
  for (int i = 0; i < r->type->states; i++) {
    l.states[i] = plan_buffer(plan, weights.dtype, l.units, cells->samples);
    plan_fill(plan, l.states[i], 0);
  }
  return l;
}

static void record_step(plan *plan, const void *argument, int64_t turn) {
  const loop *l = argument;
  const node *node = l->node;
  block operands[] = {l->weights, l->states[0], local_of(node->inputs[BIAS])};
  plan_kernel(plan,
              (kernel){.kind = KERNEL_GEMM, .inputs = node->inputs[BIAS] ? 3 : 2, .in = operands, WRITES(l->product)});

  list in = {0}, out = {0};
  add_parts(l, &in, at_turn(l, node->inputs[GATES], turn));
  add_parts(l, &in, l->product);
  for (int i = 0; i < l->type->states; i++) in.blocks[in.count++] = out.blocks[out.count++] = l->states[i];
  for (int i = 0; i < node->output_count; i++) add_parts(l, &out, at_turn(l, node->outputs[i], turn));
  map_lists(plan, node->output_count > 1 ? l->type->training : l->type->forward, &in, &out);

  for (int i = 0; node->inputs[VALID] && i < l->type->states; i++) {
    if (!node->inputs[FIRST + i]) continue;
    plan_map(
        plan, "where(a, b, c)",
        (kernel){READS(at_turn(l, node->inputs[VALID], turn), l->states[i], at_turn(l, node->inputs[FIRST + i], turn)),
                 WRITES(l->states[i])});
  }
}

static void lower(plan *plan, const node *node) {
  loop l = begin_loop(plan, node, node->inputs[WEIGHTS]->local);
  l.product = plan_buffer(plan, l.weights.dtype, l.weights.rows, l.states[0].columns);
  for (int i = 0; i < l.type->states; i++)
    if (node->inputs[FIRST + i]) plan_copy(plan, at_turn(&l, node->inputs[FIRST + i], 0), l.states[i], false);
  plan_loop(plan, l.steps, record_step, &l);
}

/* The states are those of the gradient. A GRU's passes its step both directly and through the product. */
static void record_step_back(plan *plan, const void *argument, int64_t turn) {
  const loop *l = argument;
  const node *node = l->node;
  const int gates = count_gate_gradients(l->type);
  for (int i = 0; node->inputs[BACK_VALID] && gates + i < node->output_count; i++)
    plan_map(plan, "where(a, b, 0); where(a, 0, b)",
             (kernel){READS(at_turn(l, node->inputs[BACK_VALID], turn), l->states[i]),
                      WRITES(l->states[i], at_turn(l, node->outputs[gates + i], turn))});

  list in = {0}, out = {0};
  add_parts(l, &in, at_turn(l, node->inputs[BACK_KEPT], turn));
  add_parts(l, &in, at_turn(l, node->inputs[BACK_BEFORE], turn));
  add_parts(l, &in, at_turn(l, node->inputs[BACK_GRADIENT], turn));
  for (int i = 0; i < l->type->states; i++) add_parts(l, &in, l->states[i]);
  for (int i = 0; i < gates; i++) add_parts(l, &out, at_turn(l, node->outputs[i], turn));
  add_parts(l, &out, l->states[l->type->states - 1]);
  map_lists(plan, l->type->backward, &in, &out);

  plan_kernel(plan, (kernel){.kind = KERNEL_GEMM,
                             READS(l->weights, at_turn(l, node->outputs[gates - 1], turn)),
                             WRITES(l->states[0]),
                             .accumulate = l->type->states == 1});
}

static void lower_back(plan *plan, const node *node) {
  const block weights = node->inputs[BACK_WEIGHTS]->local;
  loop l = begin_loop(plan, node, weights);
  l.reversed = !l.reversed;
  l.weights = plan_buffer(plan, weights.dtype, weights.columns, weights.rows);
  plan_transpose(plan, weights, l.weights, false);

  const int gates = count_gate_gradients(l.type);
  for (int i = gates; i < node->output_count && !node->inputs[BACK_VALID]; i++)
    plan_fill(plan, node->outputs[i]->local, 0);
  plan_loop(plan, l.steps, record_step_back, &l);
  for (int i = gates; i < node->output_count; i++)
    plan_copy(plan, l.states[i - gates], at_turn(&l, node->outputs[i], 0), true);
}

static const operation back_operation = {
    .name = "recurrence's gradient", .attributes_size = sizeof(recurrence), .lower = lower_back};

static void adjoint(tape *tape, const node *node) {
  value *const *in = node->inputs, *const *out = node->outputs;
  const int gates = count_gate_gradients(((const recurrence *)node->attributes)->type),
            firsts = (in[FIRST] != NULL) + (in[FIRST + 1] != NULL);
  form forms[4];
  for (int i = 0; i < gates + firsts; i++) forms[i] = (i < gates ? in[GATES] : out[OUTPUT_BEFORE])->form;
  const struct node *back = tape_add_node(
      tape, &back_operation,
      VALUES([BACK_KEPT] = out[OUTPUT_KEPT], [BACK_WEIGHTS] = in[WEIGHTS], [BACK_BEFORE] = out[node->output_count - 1],
             [BACK_GRADIENT] = out[OUTPUT_RESULT]->gradient, [BACK_VALID] = in[VALID]),
      forms, gates + firsts, node->attributes);
  if (!back) return;

  for (int i = 0; i < firsts; i++) tape_add_gradient(tape, in[FIRST + i], back->outputs[gates + i]);
  value *of_product = back->outputs[gates - 1];
  if (wants_gradient(in[BIAS]))
    tape_add_gradient(tape, in[BIAS], tape_sum_columns(tape, of_product, REDUCE_SUM, tape->dtype));
  if (wants_gradient(in[WEIGHTS]))
    tape_add_gradient(tape, in[WEIGHTS], tape_sum_products(tape, of_product, out[OUTPUT_BEFORE]));
  tape_add_gradient(tape, in[GATES], back->outputs[0]);
}

static const operation recurrence_operation = {
    .name = "recurrence", .attributes_size = sizeof(recurrence), .adjoint = adjoint, .lower = lower};

static value *close_gates(tape *tape, const cell_type *type, value *gates, value *valid) {
  const int64_t rows = gates->form.channels, units = rows / type->gates;
  double *inputs = POOL_NEW(&tape->plan->pool, double, rows);
  if (!inputs) return &tape->failed;
  for (int64_t i = 0; i < rows; i++) inputs[i] = type->closed[i / units];
  return tape_map(tape, "where(b, a, c)", VALUES(gates, valid, tape_table(tape, inputs, rows)), NULL);
}

value *tape_recur(tape *tape, recurrence_kind kind, bool reversed, recurrence_inputs in) {
  const recurrence r = {.type = &cell_types[kind], .reversed = reversed};
  value *gates = in.valid && tape_is_sound(tape) ? close_gates(tape, r.type, in.gates, in.valid) : in.gates;
  const form state = form_with_channels(gates->form, in.weights->form.columns);
  const form forms[] = {[OUTPUT_RESULT] = form_with_channels(state, (r.type->shows_cell ? 2 : 1) * state.channels),
                        [OUTPUT_KEPT] = form_with_channels(state, r.type->kept * state.channels),
                        state,
                        state};
  const node *made = tape_add_node(tape, &recurrence_operation,
                                   VALUES([GATES] = gates, [WEIGHTS] = in.weights, [BIAS] = in.bias,
                                          [VALID] = in.first[0] ? in.valid : NULL, [FIRST] = in.first[0], in.first[1]),
                                   forms, tape->training ? OUTPUT_BEFORE + r.type->states : 1, &r);
  return made ? made->outputs[OUTPUT_RESULT] : &tape->failed;
}

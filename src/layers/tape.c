/* The tape's values and nodes, and the walk back over them. */
#include "layers/tape.h"

distribution tape_layout(const tape *tape, tensor_kind kind, bool element, int64_t width) {
  const comm *comm = &tape->model->context->comm;
  rule columns = tape->domains[kind].columns;
  if (!element) return (distribution){rule_whole(width), columns};
  return (distribution){rule_cyclic(comm, OVER_ROWS, width, 1), rule_cyclic(comm, OVER_COLUMNS, columns.length, 1)};
}

value *tape_value(tape *tape, matrix matrix) {
  value *made = plan_check(tape->plan, SHALE_OK) ? POOL_NEW(&tape->plan->pool, value, 1) : NULL;
  if (!made) made = &tape->failed;
  *made = (value){.matrix = matrix};
  return made;
}

value *tape_buffer(tape *tape, shale_dtype dtype, distribution layout) {
  return tape_value(tape, matrix_buffer(tape->plan, tape->model->context, dtype, layout));
}

static value *result_in(tape *tape, shale_dtype dtype, distribution layout, value *const *inputs, int count,
                        bool may_be_constant, size_t state_size, node **made) {
  const shale_model *model = tape->model;
  pool *pool = &tape->plan->pool;
  bool constant = may_be_constant && tape->once, needs_gradient = false;
  for (int i = 0; i < count; i++) {
    constant = constant && inputs[i]->constant && !inputs[i]->needs_gradient;
    needs_gradient = needs_gradient || inputs[i]->needs_gradient;
  }
  value *result = constant ? tape_value(tape, matrix_allocate(pool, model->context, model->device, dtype, layout))
                           : tape_buffer(tape, dtype, layout);
  node fresh = {.inputs = pool_copy(pool, inputs, count, sizeof(value *)),
                .result = result,
                .input_count = count,
                .state = pool_allocate(pool, 1, state_size),
                .previous = tape->last};
  *made = pool_copy(pool, &fresh, 1, sizeof fresh);
  if (!plan_check(tape->plan, SHALE_OK)) {
    *made = NULL;
    return result;
  }
  for (int i = 0; i < count; i++) inputs[i]->pending = ++inputs[i]->consumers;
  result->constant = constant;
  result->needs_gradient = needs_gradient;
  result->producer = tape->last = *made;
  return result;
}

value *tape_result(tape *tape, distribution layout, value *const *inputs, int count, bool may_be_constant,
                   size_t state_size, node **made) {
  return result_in(tape, inputs[0]->matrix.local.dtype, layout, inputs, count, may_be_constant, state_size, made);
}

static void cast_backward(tape *tape, const node *node) {
  if (!node->inputs[0]->needs_gradient) return;
  bool accumulate = false;
  block gradient = tape_gradient(tape, node->inputs[0], &accumulate);
  plan_copy(tape->plan, node->result->gradient, gradient, accumulate);
}

value *tape_cast(tape *tape, value *x, shale_dtype dtype) {
  if (x->matrix.local.dtype == dtype) return x;
  node *node = NULL;
  value *result = result_in(tape, dtype, x->matrix.layout, &x, 1, true, 0, &node);
  if (!node) return result;
  node->backward = cast_backward;
  plan_copy(tape_plan(tape, result), x->matrix.local, result->matrix.local, false);
  return result;
}

void tape_defer_change(tape *tape, void (*record)(struct tape *, const void *, block), const void *state, size_t size) {
  pool *pool = &tape->plan->pool;
  const change fresh = {.record = record, .state = pool_copy(pool, state, 1, size), .next = tape->changes};
  change *kept = pool_copy(pool, &fresh, 1, sizeof fresh);
  if (plan_check(tape->plan, SHALE_OK)) tape->changes = kept;
}

void tape_record_changes(tape *tape, block refusal) {
  for (const change *c = tape->changes; c; c = c->next) c->record(tape, c->state, refusal);
}

block tape_gradient(tape *tape, value *value, bool *accumulate) {
  block local = value->matrix.local;
  *accumulate = value->has_gradient;
  if (!value->has_gradient && !value->weight)
    value->gradient = plan_buffer(tape->plan, local.dtype, local.rows, local.columns);
  value->has_gradient = true;
  return value->gradient;
}

block tape_gradient_begin(tape *tape, value *value) {
  bool accumulate = false;
  block gradient = tape_gradient(tape, value, &accumulate);
  return accumulate ? plan_buffer(tape->plan, gradient.dtype, gradient.rows, gradient.columns) : gradient;
}

void tape_gradient_end(tape *tape, value *value, block written) {
  if (written.buffer != value->gradient.buffer) plan_copy(tape->plan, written, value->gradient, true);
}

static bool is_reached(const node *n) { return n->result->has_gradient; }

/* Records what a node put off, and reports the weights that it was the last to reach. */
static void close_node(tape *tape, const node *n) {
  if (!n) return;
  if (is_reached(n) && n->backward_weights) n->backward_weights(tape, n);
  for (int i = 0; i < n->input_count; i++) {
    value *input = n->inputs[i];
    if (--input->pending == 0 && input->weight && input->has_gradient && tape->gradient_done)
      tape->gradient_done(tape->argument, input);
  }
}

void tape_backward(tape *tape) {
  const node *open = NULL;
  tape->plan->phase = PHASE_BACKWARD;
  for (const node *n = tape->last; n && plan_check(tape->plan, SHALE_OK); n = n->previous) {
    if (!n->entrywise) {
      close_node(tape, open);
      open = n;
    }
    if (is_reached(n) && n->backward) n->backward(tape, n);
    if (n->entrywise) close_node(tape, n);
  }
  close_node(tape, open);
}

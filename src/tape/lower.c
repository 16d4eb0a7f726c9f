/* Lowering: gives each value its memory, and has each node record its steps. */
#include "tape/passes.h"

static bool is_needed(const node *n) {
  for (int i = 0; i < n->output_count; i++)
    if (n->outputs[i]->readers > 0) return true;
  return n->operation->has_effect;
}

static void drop_unneeded(tape *tape) {
  tape_count_readers(tape);
  for (node *n = tape->last; n; n = n->previous) {
    if (is_needed(n)) continue;
    for (int i = 0; i < n->input_count; i++)
      if (n->inputs[i]) n->inputs[i]->readers--;
    *(n->previous ? &n->previous->next : &tape->first) = n->next;
    *(n->next ? &n->next->previous : &tape->last) = n->previous;
  }
}

/* A term's producer can write it straight to the target if nothing else reads it, and nothing touches the target in
 * between. A sum of terms may also take over the memory of its first, if it is that one's last reader. */
static bool can_write_directly(const tape *tape, const node *write, const value *target, const value *term) {
  const node *producer = term->producer;
  if (!producer || term->constant || term->readers != 1 || term->touched_at != producer->time) return false;
  if (term->form.dtype != target->form.dtype || target->touched_at >= producer->time) return false;
  if (write_adds(write) && !producer->operation->accumulates) return false;
  /* A product rounds otherwise if it adds, and whether it may could depend on a move that only some launches have. */
  if (write->operation == &add_operation && tape->sums != SUMS_ORDINARY) return false;
  if (write->operation == &add_operation) return target->producer && !target->constant && target->readers == 1;
  return write_is_plain(write) && producer->operation != &add_operation;
}

/* `readers` counts down, to those that are still to come. */
static void find_direct_writes(tape *tape) {
  tape_count_readers(tape);
  for (const node *n = tape->first; n; n = n->next) {
    if (n->operation == &add_operation || n->operation == &store_operation) {
      value *target = n->inputs[WRITE_TARGET], *term = n->inputs[WRITE_TERM];
      if (can_write_directly(tape, n, target, term)) {
        term->into = target;
        term->adds = write_adds(n);
      }
    }
    for (int i = 0; i < n->output_count; i++) n->outputs[i]->touched_at = n->time;
    for (int i = 0; i < n->input_count; i++) {
      if (!n->inputs[i]) continue;
      n->inputs[i]->touched_at = n->time;
      n->inputs[i]->readers--;
    }
  }
}

static block memory_for(tape *tape, const value *x) {
  plan *plan = tape->plan;
  if (x->into) return x->into->local;
  block local = matrix_describe(tape->context, plan->device, x->form.dtype, x->layout).local;
  if (x->form.sparse) {
    local.rows = 1;
    local.columns = x->form.sparse->values.columns;
  }
  if (x->constant) return device_block(plan->device, &plan->pool, local.dtype, local.rows, local.columns);
  return plan_buffer(plan, local.dtype, local.rows, local.columns);
}

void tape_lower(tape *tape) {
  if (!tape_is_sound(tape)) return;
  drop_unneeded(tape);
  tape_place(tape);
  if (!tape_is_sound(tape)) return;
  find_direct_writes(tape);

  for (const node *n = tape->first; n; n = n->next) {
    for (int i = 0; i < n->output_count; i++) n->outputs[i]->local = memory_for(tape, n->outputs[i]);
    if (!tape_is_sound(tape)) return;
    plan *plan = n->output_count > 0 && n->outputs[0]->constant ? tape->once : tape->plan;
    plan->phase = n->setting.phase;
    n->operation->lower(plan, n);
  }
}

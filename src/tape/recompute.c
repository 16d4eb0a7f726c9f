/* Recomputation. A value that is made and read only within one is its `owner`'s, and the backward pass gets a copy of
 * it, made just before it is needed. The original then dies with the forward pass of that round. */
#include "tape/passes.h"

static bool lies_within(const recomputation *inner, const recomputation *outer) {
  while (inner && inner != outer) inner = inner->outer;
  return inner == outer;
}

static void find_owners(tape *tape, const node *end) {
  for (const node *n = tape->first; n != end; n = n->next) {
    const recomputation *here = n->setting.recomputation;
    for (int i = 0; i < n->output_count; i++) n->outputs[i]->owner = n->outputs[i]->constant ? NULL : here;
    for (int i = 0; i < n->input_count; i++) {
      value *x = n->inputs[i];
      while (x && !lies_within(here, x->owner)) x->owner = x->owner->outer;
    }
  }
}

/* A copy that was only a step on the way to a later round's input is not kept until its own round's turn. */
static bool has_copy(const value *x, const recomputation *reader) {
  return x->copy && (x->copied_for == reader || lies_within(x->copied_for, x->owner));
}

static value *fetch(tape *tape, value *x, const recomputation *reader);

static void copy_node(tape *tape, const node *original, const recomputation *reader) {
  pool *pool = &tape->plan->pool;
  value **inputs = POOL_NEW(pool, value *, original->input_count);
  form *forms = POOL_NEW(pool, form, original->output_count);
  if (!inputs || !forms) return;
  for (int i = 0; i < original->input_count; i++) inputs[i] = fetch(tape, original->inputs[i], reader);
  for (int i = 0; i < original->output_count; i++) forms[i] = original->outputs[i]->form;

  tape->setting = original->setting;
  tape->setting.phase = PHASE_BACKWARD;
  const node *copy = tape_add_node(tape, original->operation, inputs, original->input_count, forms,
                                   original->output_count, original->attributes);
  for (int i = 0; copy && i < original->output_count; i++) {
    original->outputs[i]->copy = copy->outputs[i];
    original->outputs[i]->copied_for = reader;
  }
}

static value *fetch(tape *tape, value *x, const recomputation *reader) {
  if (!x || !x->owner || !tape_is_sound(tape)) return x;
  if (!has_copy(x, reader)) copy_node(tape, x->producer, reader);
  return x->copy ? x->copy : x;
}

void tape_recompute(tape *tape, const node *last_forward) {
  find_owners(tape, last_forward->next);
  for (node *n = last_forward->next; n; n = n->next) {
    tape->cursor = n;
    for (int i = 0; i < n->input_count; i++) n->inputs[i] = fetch(tape, n->inputs[i], n->setting.recomputation);
  }
  tape->cursor = NULL;
}

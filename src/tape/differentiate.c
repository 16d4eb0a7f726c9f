/* Differentiation: a walk back over the nodes, each of which describes its adjoint as further nodes. */
#include "tape/passes.h"

void tape_add_gradient(tape *tape, value *x, value *term) {
  if (!wants_gradient(x)) return;
  if (x->home) {
    tape_store(tape, x->home, term, x->home->filled);
    x->home->filled = true;
  } else {
    x->gradient = x->gradient ? tape_add_terms(tape, x->gradient, term) : term;
  }
}

/* Only a node's first output can have a gradient. Others are by-products, which its adjoint may read. */
static bool is_reached(const node *n) { return n->output_count > 0 && n->outputs[0]->gradient; }

void tape_differentiate(tape *tape) {
  if (!tape_is_sound(tape)) return;
  const setting before = tape->setting;
  const node *last_forward = tape->last;
  tape_fold_rectifiers(tape);

  for (const node *n = last_forward; n && tape_is_sound(tape); n = n->previous) {
    if (!is_reached(n)) continue;
    tape->setting = n->setting;
    tape->setting.phase = PHASE_BACKWARD;
    if (n->operation->adjoint)
      n->operation->adjoint(tape, n);
    else
      plan_check(tape->plan, REFUSE("the operation '%s' has no gradient", n->operation->name));
  }

  if (last_forward && tape_is_sound(tape)) tape_recompute(tape, last_forward);
  tape->setting = before;
}

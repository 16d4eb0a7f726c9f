/* Derivatives by an input: a walk forward over the nodes, each of which describes its tangent as further nodes. Values
 * remember their tangents, so derivatives of several orders share the lower ones. */
#include "tape/passes.h"

typedef struct {
  const value *x;
  int64_t channel;
} direction;

typedef struct tangent {
  direction direction;
  value *value; /* NULL for 0 */
  struct tangent *next;
} tangent;

static const tangent *find(const value *of, direction d) {
  const tangent *t = of ? of->tangents : NULL;
  while (t && (t->direction.x != d.x || t->direction.channel != d.channel)) t = t->next;
  return t;
}

static value *tangent_or_null(const value *of, direction d) { return find(of, d) ? find(of, d)->value : NULL; }

static void remember(tape *tape, value *of, direction d, value *found) {
  const tangent made = {.direction = d, .value = found, .next = of->tangents};
  of->tangents = pool_copy(&tape->plan->pool, &made, 1, sizeof made);
}

static void seed(tape *tape, value *x, direction d) {
  value *channels = tape_table(tape, NULL, x->form.channels);
  value *unit = tape_map(tape, "a == $0", &channels, 1, SCALARS((double)d.channel));
  remember(tape, x, d, tape_repeat(tape, tape_cast(tape, unit, x->form.dtype), x->form));
}

static void mark(const value *needed, direction d) {
  if (needed && needed->producer && !find(needed, d)) needed->producer->marked = true;
}

static void derive_node(tape *tape, const node *n, direction d) {
  value **tangents = POOL_NEW(&tape->plan->pool, value *, n->input_count), *result = NULL;
  bool varies = false;
  for (int i = 0; tangents && i < n->input_count; i++)
    varies |= (tangents[i] = tangent_or_null(n->inputs[i], d)) != NULL;

  tape->setting = n->setting;
  tape->setting.recomputation = NULL;
  if (varies && n->operation->tangent)
    result = n->operation->tangent(tape, n, tangents);
  else if (varies)
    plan_check(tape->plan, REFUSE("a derivative cannot pass through a %s", n->operation->name));
  remember(tape, n->outputs[0], d, result);
}

value *tape_derive(tape *tape, value *y, value *x, int64_t channel) {
  const direction d = {.x = x, .channel = channel};
  const setting before = tape->setting;
  if (tape_is_sound(tape) && !find(x, d)) seed(tape, x, d);
  if (!tape_is_sound(tape)) return &tape->failed;

  mark(y, d);
  for (const node *n = y->producer; n; n = n->previous)
    for (int i = 0; n->marked && i < n->input_count; i++) mark(n->inputs[i], d);
  for (node *n = tape->first; n && tape_is_sound(tape); n = n->next) {
    if (n->marked) derive_node(tape, n, d);
    n->marked = false;
  }

  tape->setting = before;
  return tangent_or_null(y, d) ? tangent_or_null(y, d) : tape_fill(tape, 0, y->form);
}

value *tangent_of_linear(tape *tape, const node *node, value *const *tangents) {
  value *inputs[] = {tangents[0], node->inputs[node->input_count - 1]};
  return tape_apply(tape, node->operation, inputs, node->input_count, node->outputs[0]->form, node->attributes);
}

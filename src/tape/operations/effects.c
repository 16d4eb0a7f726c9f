/* The operations that write to memory which outlasts them, or hand values to code outside the tape. */
#include "tape/passes.h"

static void lower_add(plan *plan, const node *node) {
  const value *target = node->inputs[WRITE_TARGET], *term = node->inputs[WRITE_TERM];
  if (term->into == target)
    node->outputs[0]->local = target->local;
  else
    PLAN_MAP(plan, "a + b", READS(target->local, term->local), WRITES(node->outputs[0]->local));
}

const operation add_operation = {.name = "add", .lower = lower_add};

value *tape_add_terms(tape *tape, value *a, value *b) {
  return tape_apply(tape, &add_operation, VALUES(a, b), a->form, NULL);
}

typedef struct {
  bool adds;
  grid_axes first_only; /* the leaf is partial along these axes and the value is not, so one rank's term is all of it */
} store_attributes;

bool write_adds(const node *write) {
  return write->operation == &add_operation || ((const store_attributes *)write->attributes)->adds;
}

bool write_is_plain(const node *write) {
  return write->operation == &add_operation || !((const store_attributes *)write->attributes)->first_only;
}

static void place_store(tape *tape, node *node) {
  value *leaf = node->inputs[WRITE_TARGET], *x = node->inputs[WRITE_TERM];
  leaf->next_move = NULL; /* those are now out of date */
  if (x->partial == leaf->partial && distribution_equal(&tape->context->comm, &x->layout, &leaf->layout)) return;
  node->inputs[WRITE_TERM] = tape_move(tape, x, leaf->layout);
  ((store_attributes *)node->attributes)->first_only = leaf->partial;
}

static void lower_store(plan *plan, const node *node) {
  const store_attributes *store = node->attributes;
  const value *leaf = node->inputs[WRITE_TARGET], *x = node->inputs[WRITE_TERM];
  if (x->into == leaf) return;
  if (!store->first_only || comm_part(plan->comm, store->first_only) == 0)
    plan_copy(plan, x->local, leaf->local, store->adds);
  else if (!store->adds)
    plan_fill(plan, leaf->local, 0);
}

const operation store_operation = {.name = "store",
                                   .attributes_size = sizeof(store_attributes),
                                   .has_effect = true,
                                   .place = place_store,
                                   .lower = lower_store};

void tape_store(tape *tape, value *leaf, value *x, bool adds) {
  leaf->last_store = tape_add_node(tape, &store_operation, VALUES(leaf, x), NULL, 0, &(store_attributes){.adds = adds});
}

typedef struct {
  const tape *tape;
  matrix *results;
} delivery;

static void place_delivery(tape *tape, node *node) {
  for (int i = 0; i < node->input_count; i++)
    node->inputs[i] = tape_move_to_usual(tape, node->inputs[i], LAYOUT_COLUMN);
}

static void lower_delivery(plan *plan, const node *node) {
  const delivery *d = node->attributes;
  for (int i = 0; i < node->input_count; i++) {
    if (!node->inputs[i]) continue;
    d->results[i] = value_matrix(d->tape, node->inputs[i]);
    plan_hold(plan, node->inputs[i]->local);
  }
}

static const operation deliver_operation = {.name = "deliver",
                                            .attributes_size = sizeof(delivery),
                                            .has_effect = true,
                                            .place = place_delivery,
                                            .lower = lower_delivery};

void tape_deliver(tape *tape, value *const *values, int count, matrix *results) {
  tape_add_node(tape, &deliver_operation, values, count, NULL, 0, &(delivery){.tape = tape, .results = results});
}

typedef struct {
  void (*record)(plan *plan, void *argument);
  void *argument;
} recorder;

static void lower_steps(plan *plan, const node *node) {
  const recorder *steps = node->attributes;
  steps->record(plan, steps->argument);
}

static const operation steps_operation = {
    .name = "steps", .attributes_size = sizeof(recorder), .has_effect = true, .lower = lower_steps};

void tape_steps(tape *tape, void (*record)(plan *plan, void *argument), void *argument) {
  tape_add_node(tape, &steps_operation, NULL, 0, NULL, 0, &(recorder){.record = record, .argument = argument});
}

static void record_pause(plan *plan, void *number) { *(int *)number = plan_pause(plan); }

void tape_pause(tape *tape, int *number) { tape_steps(tape, record_pause, number); }

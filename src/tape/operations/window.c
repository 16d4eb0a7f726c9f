/* Windows: pools, resizing and padding. Along each axis a rule *links* outputs to inputs. The adjoint follows the same
 * links back, in the order of the outputs, so no bit depends on the boxes. */
#include <string.h>

#include "tape/operations.h"

/* The source as it is, and with its halo; and a maximum's codes likewise. */
enum { INPUT, HALOED, CODES };
enum { OUTPUT_RESULT, OUTPUT_CODES };

typedef struct {
  window_operation operation;
  window_rule rules[GRID_AXES];
  bool back;
} window_attributes;

/* The links along one axis that end in a part's box. They lead from *sources* to *targets*. */
typedef struct {
  const window_rule *rule;
  bool back;
  int64_t first, end;     /* of the targets */
  int64_t period, lowest; /* of the sources, and the first of the images that lie nearest to the part's own */
  window_tap *room;

  int64_t least, most; /* source so far */
  int64_t *places;     /* if set, each target's next in `table` */
  window_tap *table;
} walk;

static int64_t list_taps(const walk *w, int64_t output) {
  if (w->rule->list) return w->rule->list(w->rule, output, w->room);
  w->room[0] = (window_tap){.input = output, .weight = 1};
  return 1;
}

static void follow_link(walk *w, int64_t target, int64_t source, double weight) {
  if (target < w->first || target >= w->end) return;
  if (w->rule->wraps) source -= divide_down(source - w->lowest, w->period) * w->period;
  w->least = MIN(w->least, source);
  w->most = MAX(w->most, source);
  if (w->table) w->table[w->places[target - w->first]] = (window_tap){.input = source, .weight = weight};
  if (w->places) w->places[target - w->first]++;
}

static void follow_outputs(walk *w, int64_t first, int64_t end) {
  for (int64_t output = first; output < end; output++)
    for (const window_tap *tap = w->room, *last = tap + list_taps(w, output); tap < last; tap++)
      follow_link(w, w->back ? tap->input : output, w->back ? output : tap->input, tap->weight);
}

/* The first of some regular outputs whose last tap, or first, is at an input or past it. */
static int64_t search(const walk *w, int64_t low, int64_t high, bool by_last, int64_t input) {
  while (low < high) {
    const int64_t middle = low + (high - low) / 2, count = list_taps(w, middle);
    if (w->room[by_last ? count - 1 : 0].input >= input)
      high = middle;
    else
      low = middle + 1;
  }
  return low;
}

static void follow_all(walk *w) {
  if (!w->back) {
    follow_outputs(w, w->first, w->end);
    return;
  }
  const int64_t outputs = w->rule->outputs, first = MIN(w->rule->irregular[0], outputs);
  const int64_t end = MAX(outputs - w->rule->irregular[1], first);
  follow_outputs(w, 0, first);
  follow_outputs(w, search(w, first, end, true, w->first), search(w, first, end, false, w->end));
  follow_outputs(w, end, outputs);
}

static window_tap *room_for_taps(plan *plan, const window_attributes *window) {
  const window_rule *rules = window->rules;
  return POOL_NEW(&plan->pool, window_tap,
                  MAX(MAX(rules[0].most_taps, rules[1].most_taps), MAX(rules[2].most_taps, 1)));
}

static walk begin_walk(const window_attributes *window, int axis, const grid *from, const grid *to, int part,
                       window_tap *room) {
  const box sources = grid_box(from, part), targets = grid_box(to, part);
  const int64_t period = from->shape.size[axis], first = targets.first[axis];
  return (walk){.rule = &window->rules[axis],
                .back = window->back,
                .first = first,
                .end = box_cells(targets) > 0 ? first + targets.count[axis] : first,
                .period = period,
                .lowest = sources.first[axis] - (period - sources.count[axis]) / 2,
                .room = room,
                .least = INT64_MAX,
                .most = INT64_MIN};
}

static value *with_halo(tape *tape, const window_attributes *window, value *x, const domain *to) {
  if (!x || !tape_is_sound(tape)) return x;
  box *wanted = POOL_NEW(&tape->plan->pool, box, to->grid->parts);
  window_tap *room = room_for_taps(tape->plan, window);
  if (!wanted || !room) return &tape->failed;

  for (int part = 0; part < to->grid->parts; part++)
    for (int axis = 0; axis < GRID_AXES; axis++) {
      walk w = begin_walk(window, axis, x->form.domain->grid, to->grid, part, room);
      follow_all(&w);
      if (w.least > w.most) continue;
      wanted[part].first[axis] = w.least;
      wanted[part].count[axis] = w.most - w.least + 1;
    }
  return tape_halo(tape, x, wanted, (bool[]){window->rules[0].wraps, window->rules[1].wraps, window->rules[2].wraps});
}

/* One walk counts each target's links, and a second puts them in place. */
static window_axis tabulate(plan *plan, walk w, box held, int axis) {
  const int64_t targets = w.end - w.first;
  int64_t *starts = POOL_NEW(&plan->pool, int64_t, targets + 2);
  if (!starts) return (window_axis){0};
  w.places = starts + 2;
  follow_all(&w);
  for (int64_t j = 0; j < targets; j++) starts[j + 2] += starts[j + 1];

  const int64_t links = starts[targets + 1];
  w.places = starts + 1;
  w.table = POOL_NEW(&plan->pool, window_tap, links);
  if (!w.table) return (window_axis){0};
  follow_all(&w);
  for (int64_t link = 0; link < links; link++) w.table[link].input -= held.first[axis];
  return (window_axis){.outputs = targets,
                       .inputs = held.count[axis],
                       .starts = device_mirror(plan->device, &plan->pool, starts, targets + 1, sizeof *starts),
                       .taps = device_mirror(plan->device, &plan->pool, w.table, links, sizeof *w.table)};
}

static void lower(plan *plan, const node *node) {
  const window_attributes *window = node->attributes;
  const value *x = node->inputs[HALOED], *result = node->outputs[OUTPUT_RESULT];
  const domain *from = x->form.domain, *to = result->form.domain;
  window_tap *room = room_for_taps(plan, window);
  if (!room) return;

  window_work work = {.operation = window->operation};
  for (int axis = 0; axis < GRID_AXES; axis++)
    work.axes[axis] =
        tabulate(plan, begin_walk(window, axis, from->grid, to->grid, to->grid->part, room), from->box, axis);
  block in[] = {x->local, local_of(node->inputs[CODES])};
  block out[] = {result->local, node->outputs[node->output_count - 1]->local};
  plan_kernel(plan, (kernel){.kind = KERNEL_WINDOW,
                             .inputs = node->inputs[CODES] ? 2 : 1,
                             .outputs = node->output_count,
                             .in = in,
                             .out = out,
                             .accumulate = result->adds,
                             .window = work});
}

static const operation window_operation_type;

static value *apply(tape *tape, const window_attributes *window, value *x, value *codes, const domain *to) {
  const form result = form_on(tape, to, x->form.channels),
             forms[] = {[OUTPUT_RESULT] = result, [OUTPUT_CODES] = result};
  value *haloed = with_halo(tape, window, x, to), *haloed_codes = with_halo(tape, window, codes, to);
  const node *made =
      tape_add_node(tape, &window_operation_type, VALUES([INPUT] = x, [HALOED] = haloed, [CODES] = haloed_codes), forms,
                    window->operation == WINDOW_MAX ? 2 : 1, window);
  return made ? made->outputs[OUTPUT_RESULT] : &tape->failed;
}

static void adjoint(tape *tape, const node *node) {
  window_attributes window = *(const window_attributes *)node->attributes;
  value *x = node->inputs[INPUT], *codes = window.operation == WINDOW_MAX ? node->outputs[OUTPUT_CODES] : NULL;
  window.back = true;
  if (codes) window.operation = WINDOW_ROUTE;
  tape_add_gradient(tape, x, apply(tape, &window, node->outputs[OUTPUT_RESULT]->gradient, codes, x->form.domain));
}

static const operation window_operation_type = {.name = "window",
                                                .attributes_size = sizeof(window_attributes),
                                                .accumulates = true,
                                                .adjoint = adjoint,
                                                .lower = lower};

value *tape_window(tape *tape, window_operation operation, const window_rule rules[GRID_AXES], value *x,
                   const domain *to) {
  window_attributes window = {.operation = operation};
  memcpy(window.rules, rules, sizeof window.rules);
  return apply(tape, &window, x, NULL, to);
}

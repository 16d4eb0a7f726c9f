/* The tape's values and nodes. */
#include "tape/passes.h"

#include <string.h>

void tape_begin(tape *tape, const domain domains[DOMAIN_KINDS]) {
  for (int kind = 0; kind < DOMAIN_KINDS; kind++) {
    const domain *own = &domains[kind];
    domain *given = own->reorders ? pool_copy(&tape->plan->pool, own, 1, sizeof *own) : NULL;
    if (given) given->columns = own->given;
    tape->domains[kind] = own;
    tape->given_domains[kind] = given ? given : own;
  }
  tape->failed = (value){.form = form_on(tape, &domains[DOMAIN_SAMPLES], 1)};
}

const domain *tape_cells(tape *tape, grid_shape shape) {
  for (const domain *known = tape->cells; known; known = known->next)
    if (grid_shapes_equal(known->grid->shape, shape)) return known;

  const domain *samples = tape->domains[DOMAIN_SAMPLES];
  if ((double)grid_cells(shape) * (double)samples->given.length > (double)MATRIX_EXTENT_LIMIT)
    plan_check(tape->plan, FAIL(SHALE_ERROR_MEMORY, "out of memory: %lld samples of %s cells are needed at once",
                                (long long)samples->given.length, grid_phrase(shape).text));
  domain *made = tape_is_sound(tape) ? domain_of_cells(&tape->plan->pool, samples, shape) : NULL;
  if (!made) return samples;
  made->next = tape->cells;
  return tape->cells = made;
}

const domain *tape_whole_cells(tape *tape, grid_shape shape) {
  domain samples = *tape->domains[DOMAIN_SAMPLES];
  const domain *cells = tape_cells(tape, shape);
  if (!tape_is_sound(tape) || samples.grid->parts == 1) return cells;

  const grid unsplit = grid_unsplit(tape->context, tape->context->comm.ranks, tape->context->comm.rank);
  samples.grid = &unsplit;
  samples.given = samples.columns;
  const domain *made = domain_of_cells(&tape->plan->pool, &samples, shape);
  return made ? made : cells;
}

form form_on(const tape *tape, const domain *domain, int64_t channels) {
  return (form){.channels = channels, .columns = domain->columns.length, .domain = domain, .dtype = tape->dtype};
}

form form_with_channels(form like, int64_t channels) {
  like.channels = channels;
  like.sparse = NULL;
  return like;
}

value *tape_leaf(tape *tape, matrix matrix, const domain *domain) {
  value *made = tape_is_sound(tape) ? POOL_NEW(&tape->plan->pool, value, 1) : NULL;
  if (!made) return &tape->failed;
  made->form = (form){.channels = matrix_rows(&matrix),
                      .columns = matrix_columns(&matrix),
                      .domain = domain,
                      .dtype = matrix.local.dtype};
  made->layout = matrix.layout;
  made->local = matrix.local;
  return made;
}

value *tape_replicated(tape *tape, block whole) {
  return tape_leaf(tape, (matrix){.layout = {rule_whole(whole.rows), rule_whole(whole.columns)}, .local = whole}, NULL);
}

value *tape_row(tape *tape, block row, const domain *domain) {
  matrix m =
      matrix_describe(tape->context, tape->plan->device, row.dtype, (distribution){rule_whole(1), domain->columns});
  m.local = block_columns(row, 0, m.local.columns); /* a graph's rows go on into the halo */
  value *made = tape_leaf(tape, m, domain);
  made->constant = domain->identity != 0;
  return made;
}

value *tape_buffer(tape *tape, form form) {
  const distribution layout = tape_usual_layout(tape, form, LAYOUT_COLUMN);
  return tape_leaf(tape, matrix_buffer(tape->plan, tape->context, form.dtype, layout), form.domain);
}

value *tape_make_partial(tape *tape, value *leaf) {
  leaf->partial = tape_live_axes(tape, distribution_copies(&leaf->layout));
  return leaf;
}

value *tape_table(tape *tape, const double *numbers, int64_t count) {
  plan *plan = tape->plan;
  void *room = pool_reserve(&plan->pool, count, dtype_size(tape->dtype));
  if (!room) return &tape->failed;
  block column = block_of(room, tape->dtype, count, 1, count);
  for (int64_t i = 0; i < count; i++) block_set(column, i, 0, numbers ? numbers[i] : (double)i);
  column.address = (uintptr_t)device_mirror(plan->device, &plan->pool, room, count, dtype_size(tape->dtype));
  return tape_replicated(tape, column);
}

value *tape_stop_gradient(value *x) {
  x->needs_gradient = false;
  return x;
}

matrix value_matrix(const tape *tape, const value *x) {
  return (matrix){.context = tape->context,
                  .device = tape->plan->device,
                  .layout = x->layout,
                  .local = x->local,
                  .grid = domain_has_cells(x->form.domain) ? x->form.domain->grid : NULL};
}

/* A node, its outputs, its two lists and its attributes are one allocation. */
static node *allocate_node(pool *pool, const operation *operation, int input_count, int output_count) {
  const size_t values = (size_t)output_count * sizeof(value);
  const size_t lists = (size_t)(input_count + output_count) * sizeof(value *);
  node *made = pool_allocate(pool, 1, sizeof(node) + values + lists + operation->attributes_size);
  if (!made) return NULL;
  value *outputs = (value *)(made + 1);
  made->operation = operation;
  made->input_count = input_count;
  made->output_count = output_count;
  made->outputs = (value **)(outputs + output_count);
  made->inputs = made->outputs + output_count;
  made->attributes = made->inputs + input_count;
  for (int i = 0; i < output_count; i++) made->outputs[i] = &outputs[i];
  return made;
}

static void link_node(tape *tape, node *n) {
  n->next = tape->cursor;
  n->previous = tape->cursor ? tape->cursor->previous : tape->last;
  *(n->previous ? &n->previous->next : &tape->first) = n;
  *(n->next ? &n->next->previous : &tape->last) = n;
}

node *tape_add_node(tape *tape, const operation *operation, value *const *inputs, int input_count, const form *forms,
                    int output_count, const void *attributes) {
  node *made = tape_is_sound(tape) ? allocate_node(&tape->plan->pool, operation, input_count, output_count) : NULL;
  if (!made) return NULL;
  if (attributes) memcpy(made->attributes, attributes, operation->attributes_size);
  made->setting = tape->setting;

  bool constant = operation->may_be_constant && tape->once, needs_gradient = false;
  for (int i = 0; i < input_count; i++) {
    made->inputs[i] = inputs[i];
    if (inputs[i] && !inputs[i]->constant) constant = false;
    if (wants_gradient(inputs[i])) needs_gradient = true;
  }
  for (int i = 0; i < output_count; i++)
    *made->outputs[i] =
        (value){.form = forms[i], .producer = made, .constant = constant, .needs_gradient = needs_gradient};
  link_node(tape, made);
  return made;
}

value *tape_apply(tape *tape, const operation *operation, value *const *inputs, int count, form form,
                  const void *attributes) {
  const node *made = tape_add_node(tape, operation, inputs, count, &form, 1, attributes);
  return made ? made->outputs[0] : &tape->failed;
}

uint32_t node_accumulation(const node *node) {
  uint32_t bits = 0;
  for (int i = 0; i < node->output_count; i++) bits |= (uint32_t)node->outputs[i]->adds << i;
  return bits;
}

void tape_count_readers(tape *tape) {
  int time = 0;
  for (node *n = tape->first; n; n = n->next) {
    n->time = ++time;
    for (int i = 0; i < n->output_count; i++) n->outputs[i]->readers = 0;
    for (int i = 0; i < n->input_count; i++)
      if (n->inputs[i]) n->inputs[i]->readers++; /* a leaf's count is of no use */
  }
}

/* A graph's inputs and outputs. A file does not say which of an input's axes are a grid, so the graph is lowered for
 * each way in which they could be, and the one that moves the fewest entries about is kept. All give the same result.
 */
#include "model/onnx/lowering.h"

#include <inttypes.h>
#include <string.h>
#include <strings.h>

/* Stand-ins for what a file leaves open. A batch of 1 would hide what mixes samples. */
enum { OPEN_BATCH = 2, OPEN_SIZE = 256 };
#define OPEN_ADVICE "; a job's `inputs: {input: SHAPE}` gives the true ones"

typedef struct {
  const char *name;
  int type;
  tensor_shape shape;
  axis_set open;
  sample_order order; /* that the caller gives, or SAMPLE_PLAIN for any */
} graph_input;

typedef struct {
  sample_order orders[END_LIMIT];
  bool fixed; /* the inputs' grids */
} choice;

typedef struct {
  pool pool;
  lowering lowering;
  choice choice;
  sketch *inputs[END_LIMIT], *outputs[END_LIMIT];
  fault fault;
  int64_t cost;
} attempt;

typedef struct {
  onnx_file *file;
  graph_input inputs[END_LIMIT];
  int input_count, output_count;
  int64_t batch;
  bool any_grid, heeds_caller;
  attempt *best;
} search;

static shale_status read_input(const Wire__End *end, graph_input *input) {
  const Wire__TensorType *tensor = end->type ? end->type->tensor : NULL;
  if (!tensor || type_element(tensor->type).size == 0) return REFUSE("it is no tensor of numbers");
  if (!tensor->shape || tensor->shape->n_axes < 1 || tensor->shape->n_axes > AXIS_LIMIT)
    return REFUSE("it needs a shape of 1 to %d axes, the first for the samples", AXIS_LIMIT);
  input->type = tensor->type;
  input->shape.axes = (int)tensor->shape->n_axes;
  for (int axis = 0; axis < input->shape.axes; axis++) {
    const Wire__Axis *given = tensor->shape->axes[axis];
    const bool open = !given->has_extent || given->extent < 0;
    input->open |= open ? axis_bit(axis) : 0;
    input->shape.extents[axis] = !open ? given->extent : axis == 0 ? OPEN_BATCH : OPEN_SIZE;
  }
  TRY(tensor_check(input->shape));
  return tensor_entries(input->shape) > 0 ? SHALE_OK : REFUSE("it has no entries");
}

static shale_status read_inputs(search *s) {
  const Wire__Graph *graph = s->file->graph;
  name_table stored = {0};
  for (size_t i = 0; i < MIN(graph->n_initializers, NODE_LIMIT); i++)
    if (!names_add(s->file->pool, &stored, or_empty(graph->initializers[i]->name), s)) return SHALE_ERROR_MEMORY;

  for (size_t i = 0; i < graph->n_inputs; i++) {
    if (names_find(&stored, or_empty(graph->inputs[i]->name))) continue;
    if (s->input_count == END_LIMIT) return REFUSE("past the limit of %d inputs", END_LIMIT);
    graph_input *input = &s->inputs[s->input_count++];
    input->name = or_empty(graph->inputs[i]->name);
    if (read_input(graph->inputs[i], input) != SHALE_OK)
      return REFUSE("the input '%.100s': %s", input->name, shale_error_message());
    if (input->open & 1) continue;
    if (s->batch > 0 && s->batch != input->shape.extents[0])
      return REFUSE("the input '%.100s' has a first axis of %" PRId64 ", and an earlier one of %" PRId64
                    "; each must be the samples",
                    input->name, input->shape.extents[0], s->batch);
    s->batch = input->shape.extents[0];
  }
  if (s->batch == 0) s->batch = OPEN_BATCH;
  if (s->input_count == 0 || graph->n_outputs == 0) return REFUSE("it needs an input and an output");
  if (graph->n_outputs > END_LIMIT) return REFUSE("past the limit of %d outputs", END_LIMIT);
  s->output_count = (int)graph->n_outputs;
  return SHALE_OK;
}

/* The axes of a tensor that are its grid in some order; none if it cannot have that order. */
static axis_set cells_in(sample_order order, int axes) {
  const int first = 1 + (order == SAMPLE_CHANNELS_FIRST), end = axes - (order == SAMPLE_CHANNELS_LAST);
  return order != SAMPLE_PLAIN && end > first && end - first <= CELL_AXES ? axes_from(first, end) : 0;
}

static shale_status give_order(graph_input *input, const option *given) {
  for (sample_order order = SAMPLE_CHANNELS_FIRST; order < SAMPLE_ORDERS; order++)
    if (strcasecmp(or_empty(given->text), sample_order_name(order)) == 0 && cells_in(order, input->shape.axes))
      input->order = order;
  if (input->order != SAMPLE_PLAIN) return SHALE_OK;
  return REFUSE("the input '%.100s', of %s, cannot have the order '%.40s'", input->name,
                tensor_phrase(input->shape).text, or_empty(given->text));
}

static shale_status give_sizes(search *s, const option *sizes) {
  for (graph_input *input = s->inputs; input < s->inputs + s->input_count; input++) {
    const option *given = option_find(sizes, s->input_count == 1 ? "input" : input->name);
    const option *order = given && given->kind == OPTION_MAP ? option_find(given, "field") : NULL;
    if (order) TRY(give_order(input, order));
    s->heeds_caller |= order != NULL;
    if (given && given->kind == OPTION_MAP) given = option_find(given, "shape");
    if (given && given->kind == OPTION_LIST && given->count == input->shape.axes - 1 && input->open > 1) {
      int axis = 1;
      for (const option *item = given->first; item; item = item->next, axis++)
        if (input->open & axis_bit(axis)) TRY(option_to_integer(item, 1, EXTENT_LIMIT, &input->shape.extents[axis]));
      TRY(tensor_check(input->shape));
      input->open &= axis_bit(0);
      s->heeds_caller = true;
    }
    s->any_grid |= input->open > 1;
  }
  return SHALE_OK;
}

static bool can_have(const graph_input *input, sample_order order) {
  const axis_set cells = cells_in(order, input->shape.axes);
  if (input->order != SAMPLE_PLAIN && input->order != order) return false;
  return (cells || order == SAMPLE_PLAIN) && !(input->open & ~cells & ~axis_bit(0));
}

static shale_status add_input(const search *s, attempt *a, int index) {
  const graph_input *input = &s->inputs[index];
  const sample_order order = a->choice.orders[index];
  const axis_set of_cells = cells_in(order, input->shape.axes),
                 of_channels = axes_from(1, input->shape.axes) & ~of_cells;
  const axis_list cells = axes_listed(of_cells);
  sketch *layer = a->inputs[index] = sketch_join(&a->lowering.sketches, NULL, NULL, 0);
  operand *x = POOL_NEW(&a->pool, operand, 1);
  if (!x) return SHALE_ERROR_MEMORY;
  layer->order = order;
  layer->shaped = order == SAMPLE_PLAIN && input->shape.axes > 2;
  for (int i = 0; i < cells.count; i++) {
    layer->grid.extents[layer->grid.axes++] = input->shape.extents[cells.at[i]];
    layer->open |= (input->open >> cells.at[i] & 1) << i;
  }
  layer->width = tensor_entries(input->shape) / input->shape.extents[0] / tensor_entries(layer->grid);

  *x = (operand){.state = OPERAND_COMPUTED, .type = input->type, .view = {.layer = layer, .shape = input->shape}};
  view_set_axis(&x->view, 0, FACTOR_SAMPLES, s->batch, 0);
  TRY(tensor_check(x->view.shape));
  view_set_channels(&x->view, axes_listed(of_channels));
  view_set_cells(&x->view, cells);
  if (a->choice.fixed && of_cells && !layer->open) x->view.layer = sketch_fix_grid(&a->lowering.sketches, layer);
  return lowering_define(&a->lowering, input->name, x);
}

/* A field in one of the orders that files have, since only a field's predictions keep their axes; or a plain sample. */
static shale_status shape_output(sketch_list *list, view *x) {
  bool lies_well = false;
  for (sample_order order = SAMPLE_CHANNELS_FIRST; order < SAMPLE_ORDERS; order++)
    lies_well |= cells_in(order, x->shape.axes) && view_has_cells(x, axes_listed(cells_in(order, x->shape.axes)));
  const axis_set usual = cells_in(SAMPLE_CHANNELS_FIRST, x->shape.axes);
  if (!lies_well) TRY(view_arrange(list, x, axes_listed(usual), (axis_list){0}));

  for (sample_order order = SAMPLE_CHANNELS_FIRST; order < SAMPLE_ORDERS; order++) {
    const axis_set cells = cells_in(order, x->shape.axes);
    if (!cells || !view_has_cells(x, axes_listed(cells))) continue;
    TRY(view_order(list, x, (axis_list){0}));
    const bool alike = x->layer->order == SAMPLE_SCALAR && x->layer->width > 1 && order == SAMPLE_CHANNELS_FIRST;
    if (x->layer->order != order && !alike)
      x->layer = sketch_add(list, "field", x->layer, "order: %s", sample_order_name(order));
    return SHALE_OK;
  }

  view_remove_axes(x, axis_bit(0));
  if (x->shape.axes == 0) view_insert_axis(x, 0);
  if (x->shape.axes > 1 || x->layer->shaped)
    x->layer = sketch_add(list, "reshape", x->layer, "shape: %s", tensor_phrase(x->shape).text);
  return SHALE_OK;
}

static shale_status add_output(const search *s, attempt *a, int index) {
  sketch_list *list = &a->lowering.sketches;
  operand *output = NULL;
  list->node = or_empty(s->file->graph->outputs[index]->name);
  TRY(lowering_find(&a->lowering, list->node, &output));
  if (is_constant(output)) return REFUSE("it does not depend on the inputs");
  TRY(lowering_settle(&a->lowering, output->doubt));
  view x = output->view;
  TRY(view_fill(list, &x, ~0U));
  if (s->batch == 1 && x.shape.axes < AXIS_LIMIT && (x.shape.axes == 0 || x.shape.extents[0] > 1))
    view_insert_axis(&x, 0);
  if (view_axes(&x, FACTOR_SAMPLES) > 1 || view_axes(&x, FACTOR_ENTRIES) & 1)
    return REFUSE("its first axis is not the samples");
  TRY(shape_output(list, &x));

  /* One of several has the file's name, which a layer with weights must not take for them. */
  if (!x.layer->type || s->output_count > 1) x.layer = sketch_join(list, "identity", &x.layer, 1);
  x.layer->is_output = true;
  a->outputs[index] = x.layer;
  return SHALE_OK;
}

static shale_status count_moves(attempt *a) {
  for (const sketch *s = a->lowering.sketches.first; s; s = s->next) {
    if (s->readers == 0 || s->is_constant) continue;
    const bool fixes = sketch_is(s, "flatten") || sketch_is(s, "fix_grid");
    if (fixes && s->inputs[0]->open) {
      lowering_settle(&a->lowering, FROM_OPEN_GRID);
      return REFUSE("cannot be imported: node '%.60s': %s", s->node, shale_error_message());
    }
    a->cost +=
        sketch_is(s, "flatten") || sketch_is(s, "permute") || (sketch_is(s, "field") && !sketch_is_field(s->inputs[0]));
  }
  return SHALE_OK;
}

static shale_status run_attempt(const search *s, attempt *a) {
  a->lowering = (lowering){.pool = &a->pool, .file = s->file, .batch = s->batch, .sketches = {.pool = &a->pool}};
  for (int i = 0; i < s->input_count; i++) TRY(add_input(s, a, i));
  TRY(lowering_walk(&a->lowering, s->file->graph));
  for (int i = 0; i < s->output_count; i++) {
    const shale_status status = add_output(s, a, i);
    if (status != SHALE_OK)
      return FAIL(status, "the output '%.100s': %s", a->lowering.sketches.node, shale_error_message());
  }
  TRY(a->pool.status);
  sketch_simplify(&a->lowering.sketches);
  TRY(a->pool.status);
  return count_moves(a);
}

static void release_attempt(void *owner, void *a) {
  if (a) pool_release(&((attempt *)a)->pool);
}

/* Keeps the better attempt. Of those that fail, that is the one with the fewest refusals. */
static shale_status try_choice(search *s, choice wanted) {
  if (s->best && (s->best->cost == 0 || memcmp(wanted.orders, s->best->choice.orders, sizeof wanted.orders) == 0))
    return SHALE_OK;
  attempt *a = pool_create_owner(sizeof *a);
  if (!a) return SHALE_ERROR_MEMORY;
  a->choice = wanted;
  fault_keep(&a->fault, run_attempt(s, a));
  const shale_status status = a->pool.status != SHALE_OK ? a->pool.status : a->fault.status;
  if (status != SHALE_OK) a->cost = (int64_t)INT32_MAX + a->lowering.refused_nodes;

  const bool better = !s->best || a->cost < s->best->cost;
  release_attempt(NULL, better ? s->best : a);
  if (better) s->best = a;
  return status == SHALE_ERROR_INPUT ? SHALE_OK : status;
}

static choice with_order(const search *s, choice given, int first, int end, sample_order order) {
  for (int i = first; i < end; i++)
    if (can_have(&s->inputs[i], order)) given.orders[i] = order;
  return given;
}

/* All inputs alike, and then the first few one by one. */
static shale_status find_best(search *s) {
  enum { SINGLE_TRIALS = 4 };
  static const sample_order rising[] = {SAMPLE_SCALAR, SAMPLE_PLAIN, SAMPLE_CHANNELS_LAST, SAMPLE_CHANNELS_FIRST};
  choice usual = {0};
  for (int i = 0; i < COUNT(rising); i++) usual = with_order(s, usual, 0, s->input_count, rising[i]);
  for (int i = 0; i < s->input_count; i++)
    if (!can_have(&s->inputs[i], usual.orders[i]))
      return REFUSE("the input '%.100s' leaves open the size of an axis that cannot be of a grid" OPEN_ADVICE,
                    s->inputs[i].name);

  for (int i = COUNT(rising) - 1; i >= 0; i--) TRY(try_choice(s, with_order(s, usual, 0, s->input_count, rising[i])));
  for (int input = 0; s->input_count > 1 && input < MIN(s->input_count, SINGLE_TRIALS); input++)
    for (int i = COUNT(rising) - 1; i >= 0; i--)
      TRY(try_choice(s, with_order(s, s->best->choice, input, input + 1, rising[i])));
  if (s->best->fault.status != SHALE_OK || !s->best->lowering.fixes_grids) return SHALE_OK;

  choice fixed = s->best->choice;
  fixed.fixed = true;
  release_attempt(NULL, s->best);
  s->best = NULL;
  return try_choice(s, fixed);
}

/* A single input is called as in any job. */
static shale_status print_ends(const search *s, attempt *a, buffer *text) {
  sketch_list *list = &a->lowering.sketches;
  bool wide = false;
  sketch_claim_name(list, "edge_input");
  buffer_print(text, "inputs: {");
  for (int i = 0; i < s->input_count; i++) {
    view sample = {.shape = s->inputs[i].shape};
    view_remove_axes(&sample, axis_bit(0));
    if (sample.shape.axes == 0) view_insert_axis(&sample, 0);
    sketch *input = a->inputs[i];
    input->name = sketch_claim_name(list, s->input_count == 1 ? "input" : s->inputs[i].name);
    buffer_print(text, "\"%s\": {shape: %s", or_empty(input->name), tensor_phrase(sample.shape).text);
    if (sketch_is_field(input)) buffer_print(text, ", field: %s", sample_order_name(input->order));
    buffer_print(text, "}, ");
    wide |= s->inputs[i].type == TYPE_FLOAT64;
  }
  for (const sketch *layer = list->first; layer; layer = layer->next)
    wide |= layer->readers > 0 && layer->weight_count > 0 && !layer->frozen &&
            layer->weights[0].values.type == TYPE_FLOAT64;
  buffer_print(text, "}\ndtype: %s\n", dtype_name(wide ? SHALE_F64 : SHALE_F32));

  for (int i = 0; s->output_count > 1 && i < s->output_count; i++) {
    a->outputs[i]->name = sketch_claim_name(list, or_empty(s->file->graph->outputs[i]->name));
    buffer_print(text, "%s\"%s\"%s", i ? ", " : "outputs: [", or_empty(a->outputs[i]->name),
                 i + 1 < s->output_count ? "" : "]\n");
  }
  return a->pool.status;
}

shale_status onnx_lower(onnx_file *file, const option *sizes, lowered_graph *result) {
  search s = {.file = file};
  TRY(read_inputs(&s));
  TRY(give_sizes(&s, sizes));
  const shale_status status = find_best(&s);
  if (!pool_defer(file->pool, release_attempt, NULL, s.best)) return SHALE_ERROR_MEMORY;
  TRY(status);
  if (fault_report(&s.best->fault) != SHALE_OK)
    return s.any_grid ? REFUSE("%s (open sizes were taken as %d" OPEN_ADVICE ")", shale_error_message(), OPEN_SIZE)
                      : SHALE_ERROR_INPUT;

  buffer text = {.pool = &s.best->pool};
  TRY(print_ends(&s, s.best, &text));
  TRY(sketch_describe(&s.best->lowering.sketches, &text));
  *result = (lowered_graph){.keys = buffer_text(&text),
                            .first = s.best->lowering.sketches.first,
                            .any_grid = s.any_grid,
                            .heeds_caller = s.heeds_caller};
  return SHALE_OK;
}

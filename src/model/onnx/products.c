/* Products: with constant weights as dense layers, and otherwise as sums. Gather from a constant table is an embedding.
 */
#include "model/onnx/lowering.h"

#include <inttypes.h>
#include <string.h>

static constant transposed(constant matrix) { return constant_transpose(matrix, (const int[]){1, 0}); }

/* Replaces one axis of x by the rows of the weights. */
static shale_status multiply(sketch_list *list, view *x, int axis, constant weights) {
  const int64_t units = weights.shape.extents[0];
  if (weights.shape.extents[1] != x->shape.extents[axis])
    return REFUSE("its weights take %" PRId64 " features, but its input, of %s, has %" PRId64, weights.shape.extents[1],
                  tensor_phrase(x->shape).text, x->shape.extents[axis]);
  TRY(view_focus(list, x, axis_bit(axis)));
  sketch *s = x->layer = sketch_add(list, "dense", x->layer, "units: %" PRId64, units);
  s->width = units;
  s->shaped = false;
  s->activates = s->takes_bias = true;
  sketch_add_weight(list, s, (sketch_weight){.key = "weight", .values = weights});
  view_set_axis(x, axis, FACTOR_CHANNELS, units, 1);
  return SHALE_OK;
}

/* A recurrence that is written out starts from a constant state of zeros. That becomes a layer, so that the first
 * step's weights train with those of the others. */
static shale_status take_first_state(graph_node *node) {
  if (!is_constant(node->inputs[0]) || !is_constant(node->inputs[1])) return SHALE_OK;
  const constant *state = &node->inputs[0]->constant;
  bool zeros = false;
  if (state->shape.axes == 2 && state->shape.extents[0] == node->lowering->batch && state->shape.extents[1] > 0)
    TRY(fold_is_all(node->lowering, state, 0, &zeros));
  if (!zeros) return SHALE_OK;

  operand computed = {.state = OPERAND_COMPUTED, .type = state->type, .view = {.shape = state->shape}};
  TRY(lowering_charge(node->lowering, state->shape.extents[1]));
  computed.view.layer = sketch_constant(node->sketches, constant_slice(*state, 0, 0, 1, 1));
  computed.view.layer->is_constant = false;
  view_set_axis(&computed.view, 0, FACTOR_SAMPLES, node->lowering->batch, 0);
  view_set_channels(&computed.view, axes_listed(axis_bit(1)));
  node->inputs[0] = pool_copy(node->lowering->pool, &computed, 1, sizeof computed);
  return node->inputs[0] ? SHALE_OK : SHALE_ERROR_MEMORY;
}

static shale_status refuse_two_computed(void) {
  return REFUSE("a product of two computed matrices, as in attention, is not covered");
}

static bool has_weights(const graph_node *node) { return is_constant(node->inputs[0]) || is_constant(node->inputs[1]); }

/* Sums the entries' products over some axes, which then go. Unless one is as large as both together, as beside a
 * vector, there would be far more of those products than entries. */
static shale_status sum_products(graph_node *node, view a, view b, axis_set summed, view *result) {
  operand factors[] = {{.state = OPERAND_COMPUTED, .view = a}, {.state = OPERAND_COMPUTED, .view = b}};
  tensor_shape both = a.shape;
  TRY(tensor_broadcast(&both, b.shape));
  if (tensor_entries(both) > MAX(tensor_entries(a.shape), tensor_entries(b.shape))) return refuse_two_computed();
  TRY(operands_combine(node->lowering, "(A * B)", (operand *[]){&factors[0], &factors[1]}, 2, result));
  TRY(view_reduce(node->sketches, result, summed, "sum"));
  view_remove_axes(result, summed);
  return SHALE_OK;
}

static shale_status multiply_computed(graph_node *node) {
  view a = node->inputs[0]->view, b = node->inputs[1]->view, result;
  const int axes = MAX(a.shape.axes, b.shape.axes);
  if (MIN(a.shape.axes, b.shape.axes) < 2 || axes == AXIS_LIMIT ||
      a.shape.extents[a.shape.axes - 1] != b.shape.extents[b.shape.axes - 2])
    return refuse_two_computed();
  view_insert_axis(&a, a.shape.axes);
  view_insert_axis(&b, b.shape.axes - 2);
  TRY(sum_products(node, a, b, axis_bit(axes - 1), &result));
  return node_give_view(node, result);
}

static shale_status find_weights(graph_node *node, bool *on_left, view *x, constant *weights) {
  *on_left = is_constant(node->inputs[0]);
  if (!has_weights(node)) return refuse_two_computed();
  TRY(node_view(node, *on_left, x));
  return node_weight(node, !*on_left, NULL, weights);
}

static const char *scaling(pool *pool, const char *before, double factor, const char *after) {
  return or_empty(pool_format(pool, "%s%s%s", before, number_phrase(factor, TYPE_FLOAT32).text, after));
}

/* The bias is added as by a node of its own, and becomes the layer's when the sketches are simplified. */
shale_status lower_gemm(graph_node *node) {
  operand product = {.state = OPERAND_COMPUTED};
  view *x = &product.view;
  constant weights;
  bool on_left = false;
  TRY(take_first_state(node));
  TRY(find_weights(node, &on_left, x, &weights));
  if (x->shape.axes != 2 || weights.shape.axes != 2) return REFUSE("its inputs are not matrices");
  if (node_integer(node, on_left ? "transB" : "transA", 0)) view_transpose(x, (const int[]){1, 0});
  if (node_integer(node, on_left ? "transA" : "transB", 0) == on_left) weights = transposed(weights);
  TRY(multiply(node->sketches, x, !on_left, weights));

  pool *pool = node->lowering->pool;
  const double alpha = node_real(node, "alpha", 1), beta = node_real(node, "beta", 1);
  if (alpha != 1) view_apply(node->sketches, x, scaling(pool, "(A * ", alpha, ")"));
  if (node_input(node, 2) && beta != 0)
    TRY(operands_combine(node->lowering, beta == 1 ? "(A + B)" : scaling(pool, "(A + B * ", beta, ")"),
                         (operand *[]){&product, node->inputs[2]}, 2, x));
  return node_give_view(node, *x);
}

shale_status lower_matmul(graph_node *node) {
  TRY(take_first_state(node));
  if (is_constant(node->inputs[0]) && is_constant(node->inputs[1])) return fold_product(node);
  if (!has_weights(node)) return multiply_computed(node);
  view x;
  constant weights;
  bool on_left = false;
  TRY(find_weights(node, &on_left, &x, &weights));
  const tensor_shape given = weights.shape;
  if (x.shape.axes == 0 || given.axes == 0) return REFUSE("one of its inputs has no axis");
  const int64_t last = given.extents[given.axes - 1];
  const tensor_shape matrix = {.axes = 2, .extents = {given.axes > 1 ? given.extents[given.axes - 2] : 1, last}};
  if (tensor_entries(matrix) != tensor_entries(given) || (given.axes > 2 && x.shape.axes == 1))
    return REFUSE("its weights have the shape %s; expected one matrix", tensor_phrase(given).text);
  TRY(fold_reshape(node->lowering, &weights, matrix));

  while (given.axes > 2 && x.shape.axes < given.axes) view_insert_axis(&x, 0);
  const int axis = on_left ? MAX(x.shape.axes - 2, 0) : x.shape.axes - 1;
  TRY(multiply(node->sketches, &x, axis, on_left || given.axes == 1 ? weights : transposed(weights)));
  if (given.axes == 1) view_remove_axes(&x, axis_bit(axis));
  return node_give_view(node, x);
}

/* One term of an equation, with a digit for each axis that an ellipsis stands for. */
typedef struct {
  char letters[AXIS_LIMIT + 1];
  int count;
} term;

/* Reads up to `end`, and moves past it. Returns false if there are too many letters, or one comes twice. */
static bool read_term(const char **text, const char *end, int axes, term *result) {
  const char *stop = *end ? strstr(*text, end) : strchr(*text, '\0'), *c = *text;
  int named = 0;
  *result = (term){0};
  for (; stop && c < stop && named <= AXIS_LIMIT; c++) named += *c != ' ' && *c != '.';
  for (c = *text; stop && c < stop; c++) {
    const bool ellipsis = strncmp(c, "...", 3) == 0;
    for (int i = 0; i < (ellipsis ? axes - named : *c != ' '); i++) {
      const char letter = (char)(ellipsis ? '0' + i : *c);
      if (result->count == AXIS_LIMIT || strchr(result->letters, letter)) return false;
      result->letters[result->count++] = letter;
    }
    c += ellipsis ? 2 : 0;
  }
  if (stop) *text = stop + strlen(end);
  return stop && result->count == axes;
}

static const char *equation_of(const graph_node *node) {
  const Wire__Attribute *given = node_attribute(node, "equation");
  return given ? or_empty(given->text) : "";
}

/* Gives x the axes that `wanted` names, in that order; false if it has another. */
static bool arrange_as(view *x, term own, const term *wanted) {
  if (strspn(own.letters, wanted->letters) != (size_t)own.count) return false;
  int order[AXIS_LIMIT];
  for (int axis = 0; axis < wanted->count; axis++) {
    order[axis] = (int)strcspn(own.letters, (char[]){wanted->letters[axis], '\0'});
    if (order[axis] < own.count) continue;
    view_insert_axis(x, own.count);
    own.letters[own.count++] = wanted->letters[axis];
  }
  view_transpose(x, order);
  return true;
}

/* Where one of two computed tensors has all the other's axes. */
static shale_status sum_by_equation(graph_node *node) {
  const char *text = equation_of(node);
  view factors[] = {node->inputs[0]->view, node->inputs[1]->view}, x;
  term own[2], result, kept = {0};
  if (!read_term(&text, ",", factors[0].shape.axes, &own[0]) || !read_term(&text, "->", factors[1].shape.axes, &own[1]))
    return refuse_two_computed();
  const term all = own[own[1].count > own[0].count];
  if (strspn("01234567", own[0].letters) != strspn("01234567", own[1].letters) ||
      !arrange_as(&factors[0], own[0], &all) || !arrange_as(&factors[1], own[1], &all))
    return refuse_two_computed();

  axis_set summed = 0;
  for (int axis = 0; axis < all.count; axis++) {
    const char letter = all.letters[axis];
    if (strchr(text, letter <= '9' ? '.' : letter))
      kept.letters[kept.count++] = letter;
    else
      summed |= axis_bit(axis);
  }
  if (!read_term(&text, "", kept.count, &result)) return refuse_two_computed();
  TRY(sum_products(node, factors[0], factors[1], summed, &x));
  return arrange_as(&x, kept, &result) ? node_give_view(node, x) : refuse_two_computed();
}

/* With weights, those are a matrix that turns one axis into another. */
shale_status lower_einsum(graph_node *node) {
  if (!has_weights(node)) return sum_by_equation(node);
  view x;
  constant weights;
  bool on_left = false;
  TRY(find_weights(node, &on_left, &x, &weights));
  const char *equation = equation_of(node), *text = equation;
  term own, of_weights, result;
  bool covered = weights.shape.axes == 2 &&
                 read_term(&text, ",", on_left ? 2 : x.shape.axes, on_left ? &of_weights : &own) &&
                 read_term(&text, "->", on_left ? x.shape.axes : 2, on_left ? &own : &of_weights) &&
                 read_term(&text, "", x.shape.axes, &result) && !strchr(of_weights.letters, '0');

  const bool turned = covered && strchr(own.letters, of_weights.letters[0]);
  char *summed = covered ? strchr(own.letters, of_weights.letters[!turned]) : NULL;
  covered = summed && !strchr(own.letters, of_weights.letters[turned]);
  if (covered) *summed = of_weights.letters[turned];
  covered = covered && strspn(own.letters, result.letters) == (size_t)own.count;
  if (!covered)
    return REFUSE("its equation is '%.60s'; expected a constant matrix that turns one axis into another", equation);

  TRY(multiply(node->sketches, &x, (int)(summed - own.letters), turned ? transposed(weights) : weights));
  arrange_as(&x, own, &result);
  return node_give_view(node, x);
}

/* A product with a triangle of ones, which does not train. */
shale_status lower_running_sum(graph_node *node) {
  view x;
  integer_list given;
  int axis = 0;
  TRY(node_view(node, 0, &x));
  TRY(node_integers(node, 1, NULL, &given));
  if (given.count != 1) return REFUSE("it needs one axis");
  TRY(resolve_axis(given.at[0], x.shape.axes, &axis));

  const int64_t size = x.shape.extents[axis], direction = node_integer(node, "reverse", 0) ? -1 : 1,
                least = node_integer(node, "exclusive", 0);
  fresh_constant ones;
  TRY(fold_begin(node->lowering, TYPE_FLOAT32, (tensor_shape){.axes = 2, .extents = {size, size}}, false, &ones));
  for (int64_t i = 0; i < size; i++)
    for (int64_t j = 0; j < size; j++) ones.values[i * size + j] = (i - j) * direction >= least;
  TRY(multiply(node->sketches, &x, axis, ones.constant));
  x.layer->frozen = true;
  x.layer->takes_bias = false;
  return node_give_view(node, x);
}

shale_status lower_embedding(graph_node *node) {
  constant table;
  TRY(node_weight(node, 0, NULL, &table));
  if (table.shape.axes != 2 || node_integer(node, "axis", 0) % 2 != 0)
    return REFUSE("with computed indices it is covered only along the rows of a matrix");

  view x = node->inputs[1]->view;
  axis_list cells = axes_listed(view_axes(&x, FACTOR_ENTRIES));
  if (cells.count == 0) cells = (axis_list){.count = 1, .at = {NO_AXIS}};
  if (!sketch_is_field(x.layer) || x.layer->width > 1) TRY(view_arrange(node->sketches, &x, cells, (axis_list){0}));
  const int64_t channels = table.shape.extents[1];
  sketch *s = x.layer = sketch_add(node->sketches, "embedding", x.layer, "count: %" PRId64 ", channels: %" PRId64,
                                   table.shape.extents[0], channels);
  s->width = channels;
  s->order = SAMPLE_CHANNELS_LAST;
  sketch_add_weight(node->sketches, s, (sketch_weight){.key = "weight", .values = table});
  view_insert_axis(&x, x.shape.axes);
  view_set_axis(&x, x.shape.axes - 1, FACTOR_CHANNELS, channels, 1);
  return node_give_view(node, x);
}

/* Merges sketches, so that a model is as one would have typed it: norms and biases that a file spells in several nodes,
 * runs of entrywise nodes, and activations. A sketch takes over the one before it, which is then left without readers.
 */
#include "model/onnx/sketch.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

enum { FORMULA_LENGTH_LIMIT = 240, FORMULA_INPUT_LIMIT = 8 };

static void count_readers(sketch_list *list) {
  for (sketch *s = list->first; s; s = s->next) s->readers = s->is_output;
  for (sketch *s = list->last; s; s = s->previous)
    for (int i = 0; s->readers > 0 && i < s->input_count; i++) s->inputs[i]->readers++;
}

static void take_over(sketch *s, const sketch *earlier) {
  const sketch own = *s;
  *s = *earlier;
  s->readers = own.readers;
  s->is_output = own.is_output;
  s->previous = own.previous;
  s->next = own.next;
}

static bool has_formula(const sketch *s, const char *formula) { return s->formula && strcmp(s->formula, formula) == 0; }

static bool is_number(const sketch *s) { return sketch_is(s, "constant") && s->frozen && s->width == 1; }

static double number_of(const sketch *s) { return constant_at(&s->weights[0].values, 0); }

/* Where the wider one is computed anyway, this one is a slice of it. */
static void cut_from_wider(sketch_list *list, sketch *s) {
  if (!s->wider || s->wider->readers == 0) return;
  s->type = "slice";
  s->keys = or_empty(pool_format(list->pool, "start: 0, stop: %" PRId64, s->width));
  s->inputs[0] = s->wider;
  s->input_count = 1;
  s->weight_count = 0;
  s->activates = false;
}

/* ---- A layer norm: (x - mean(x)) / sqrt(mean((x - mean(x))^2) + epsilon). Each gives the x in it, or NULL. ---- */

static sketch *mean_of(const sketch *s) {
  return s && sketch_is(s, "reduce") && strcmp(s->keys, "reduce: mean") == 0 ? s->inputs[0] : NULL;
}

static sketch *centred_from(const sketch *s) {
  return s && has_formula(s, "(A - B)") && mean_of(s->inputs[1]) == s->inputs[0] ? s->inputs[0] : NULL;
}

static sketch *square_of(const sketch *s) {
  const bool power = s && has_formula(s, "pow(A, B)") && is_number(s->inputs[1]) && number_of(s->inputs[1]) == 2;
  return power || (s && has_formula(s, "(A * B)") && s->inputs[0] == s->inputs[1]) ? s->inputs[0] : NULL;
}

static void find_layer_norm(sketch_list *list, sketch *s) {
  if (!has_formula(s, "(A / B)") || !has_formula(s->inputs[1], "sqrt(A)")) return;
  sketch *x = centred_from(s->inputs[0]);
  const sketch *sum = s->inputs[1]->inputs[0];
  if (!x || !has_formula(sum, "(A + B)") || !is_number(sum->inputs[1])) return;
  const double epsilon = number_of(sum->inputs[1]);
  if (centred_from(square_of(mean_of(sum->inputs[0]))) != x || !(epsilon >= 0 && isfinite(epsilon))) return;

  s->type = "layer_norm";
  s->keys =
      or_empty(pool_format(list->pool, "eps: %s", number_phrase(epsilon, sum->inputs[1]->weights[0].values.type).text));
  s->formula = NULL;
  s->inputs[0] = x;
  s->input_count = 1;
  s->activates = s->takes_scale = s->takes_bias = s->frozen = true;
}

/* ---- Weights that the nodes after a layer apply ---- */

static void absorb_weight(sketch_list *list, sketch *s) {
  const bool scales = has_formula(s, "(A * B)");
  if (!scales && !has_formula(s, "(A + B)")) return;
  const bool swapped = sketch_is(s->inputs[0], "constant");
  const sketch *layer = s->inputs[swapped], *values = s->inputs[!swapped];
  if (!sketch_is(values, "constant") || values->width != layer->width || layer->readers > 1) return;
  if (!(scales ? layer->takes_scale : layer->takes_bias)) return;

  take_over(s, layer);
  s->takes_scale = s->frozen = false;
  s->takes_bias &= scales;
  sketch_add_weight(list, s, (sketch_weight){.key = scales ? "weight" : "bias", .values = values->weights[0].values});
}

/* ---- Formulas ---- */

static bool is_letter(char c) { return c >= 'A' && c <= 'Z'; }

static int count_uses(const sketch *s, const sketch *input) {
  int uses = 0;
  for (const char *c = s->formula; *c; c++) uses += is_letter(*c) && s->inputs[*c - 'A'] == input;
  return uses;
}

typedef struct {
  buffer text;
  sketch *inputs[FORMULA_INPUT_LIMIT * FORMULA_INPUT_LIMIT];
  int count;
} merger;

static int place_of(merger *m, sketch *input) {
  int place = 0;
  while (place < m->count && m->inputs[place] != input) place++;
  if (place == m->count) m->inputs[m->count++] = input;
  return place;
}

/* Not where it would be computed again, for another reader, channel or cell. */
static bool can_stand_within(const sketch *input, const sketch *s) {
  return input->formula && input->readers == 1 && count_uses(s, input) == 1 && input->width == s->width &&
         sketch_is_field(input) == sketch_is_field(s);
}

/* The inputs keep their order, since a layer's result lies as its first input does. */
static void write_formula(merger *m, const sketch *s, bool merges) {
  for (int i = 0; i < s->input_count; i++) {
    sketch *input = s->inputs[i];
    const bool within = merges && can_stand_within(input, s);
    for (int k = 0; within && k < input->input_count; k++) place_of(m, input->inputs[k]);
    if (!within && !is_number(input)) place_of(m, input);
  }

  for (const char *c = s->formula; *c; c++) {
    sketch *input = is_letter(*c) ? s->inputs[*c - 'A'] : NULL;
    if (!input)
      buffer_add(&m->text, c, 1);
    else if (is_number(input))
      buffer_print(&m->text, "%s", number_phrase(number_of(input), input->weights[0].values.type).text);
    else if (merges && can_stand_within(input, s))
      write_formula(m, input, false);
    else
      buffer_print(&m->text, "%c", 'A' + place_of(m, input));
  }
}

/* Numbers need agree only as far as float32 goes. */
static bool is_spelled(const char *formula, const char *spelling) {
  while (*formula && *spelling) {
    char *own_end = (char *)formula + 1, *end = (char *)spelling + 1;
    if (*spelling >= '0' && *spelling <= '9') {
      const double wanted = text_to_real(spelling, &end);
      if (!(fabs(text_to_real(formula, &own_end) - wanted) <= 1e-7 * wanted)) return false;
    } else if (*formula != *spelling) {
      return false;
    }
    formula = own_end;
    spelling = end;
  }
  return *formula == *spelling;
}

#define ERF_TERM "erf((A / 1.4142135623731))"
#define TANH_TERM(cube) "tanh((0.797884560802865 * (A + (0.044715 * " cube "))))"

static const char *shorten(const char *formula) {
  static const char *const spellings[][2] = {{"(A * sigmoid(A))", "silu(A)"},
                                             {"(sigmoid(A) * A)", "silu(A)"},
                                             {"((A * (" ERF_TERM " + 1)) * 0.5)", "gelu(A)"},
                                             {"(A * (0.5 * (" ERF_TERM " + 1)))", "gelu(A)"},
                                             {"((A * 0.5) * (" ERF_TERM " + 1))", "gelu(A)"},
                                             {"(0.5 * (A * (1 + " TANH_TERM("(A * (A * A))") ")))", "gelu_tanh(A)"},
                                             {"(A * (0.5 * (" TANH_TERM("pow(A, 3)") " + 1)))", "gelu_tanh(A)"},
                                             {"(1.05070098735548 * elu(A, 1.67326324235438))", "selu(A)"},
                                             {"log(sigmoid(A))", "log_sigmoid(A)"},
                                             {"maximum(A, 0)", "relu(A)"},
                                             {"pow(A, 2)", "square(A)"}};
  for (int i = 0; i < COUNT(spellings); i++)
    if (is_spelled(formula, spellings[i][0])) return spellings[i][1];
  return formula;
}

static void merge_formula(sketch_list *list, sketch *s) {
  if (!s->formula) return;
  merger m = {.text = {.pool = list->pool}};
  write_formula(&m, s, true);
  if (m.text.size > FORMULA_LENGTH_LIMIT || m.count > FORMULA_INPUT_LIMIT) {
    m = (merger){.text = {.pool = list->pool}};
    write_formula(&m, s, false);
  }
  sketch **inputs = m.count > 0 ? pool_copy(list->pool, m.inputs, m.count, sizeof(sketch *)) : NULL;
  if (!inputs) return;
  s->formula = shorten(buffer_text(&m.text));
  s->inputs = inputs;
  s->input_count = m.count;
}

static void absorb_activation(sketch_list *list, sketch *s) {
  const char *formula = s->formula;
  if (!formula || s->input_count > 1 || !s->inputs[0]->activates || s->inputs[0]->readers > 1) return;
  take_over(s, s->inputs[0]);
  s->activation = formula;
  s->activates = false;
}

void sketch_simplify(sketch_list *list) {
  void (*const passes[])(sketch_list *, sketch *) = {cut_from_wider, find_layer_norm, absorb_weight, merge_formula,
                                                     absorb_activation};
  for (int i = 0; i < COUNT(passes); i++) {
    count_readers(list);
    for (sketch *s = list->first; s && list->pool->status == SHALE_OK; s = s->next)
      if (s->readers > 0) passes[i](list, s);
  }
  count_readers(list);
}

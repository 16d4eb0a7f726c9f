/* Records a whole model on a tape, layer by layer, with changes of layout where they are needed. */
#include "layers/messages.h"

#include <string.h>

value *layer_weight(tape *tape, const layer *layer, const char *key) {
  const weight *w = layer->weights;
  for (int i = 0; i < layer->weight_count; i++, w = w->next)
    if (strcmp(w->name + strlen(layer->name) + 1, key) == 0) return tape->weights[w->index];
  return NULL;
}

distribution layer_layout(const tape *tape, const layer *layer) {
  return tape_layout(tape, layer->kind, layer->element, layer->width);
}

static value *affine(tape *tape, const char *expression, value *x, const normalization *n) {
  value *operands[3] = {tape_cast(tape, x, n->figures.dtype)};
  for (int i = 1; i < 3; i++) {
    operands[i] = tape_value(tape, (matrix){x->matrix.context,
                                            x->matrix.device,
                                            {rule_whole(n->figures.rows), rule_whole(1)},
                                            block_columns(n->figures, i - 1, 1)});
    operands[i]->constant = true;
  }
  return tape_map(tape, expression, operands, 3, NULL);
}

value *tape_normalize(tape *tape, value *x, const normalization *normalization) {
  if (normalization->kind == NORMALIZE_NONE) return x;
  if (x->sparse) return tape_sparse_normalize(tape, x, normalization);
  if (normalization->kind == NORMALIZE_AFFINE)
    return tape_cast(tape, affine(tape, "(a - b) / c", x, normalization), tape->model->dtype);
  value *sums = tape_sum(tape, tape_map(tape, "abs(a)", &x, 1, NULL), false);
  return tape_map(tape, "safe_div(a, b)", VALUES(x, sums), NULL);
}

value *tape_denormalize(tape *tape, value *x, const normalization *normalization) {
  return normalization->kind == NORMALIZE_AFFINE ? affine(tape, "a * c + b", x, normalization) : x;
}

/* A layer's output, in `column` and in `element` layout; each is made when it is first asked for. */
typedef struct {
  value *in_layout[2], *sparse;
} forms;

static forms *forms_of(const tape *tape, forms *all, const layer *l) {
  return &all[l->type ? tape->model->input_count + l->index : l->index];
}

static value *fetch(tape *tape, forms *all, const layer *l, bool element) {
  value **form = forms_of(tape, all, l)->in_layout;
  if (!form[false] && !form[true]) form[false] = tape_densify(tape, forms_of(tape, all, l)->sparse);
  if (!form[element]) form[element] = tape_spread(tape, form[!element], tape_layout(tape, l->kind, element, l->width));
  return form[element];
}

static value *record_layer(tape *tape, forms *all, const layer *l) {
  value **inputs = POOL_NEW(&tape->plan->pool, value *, l->input_count);
  if (!inputs) return NULL;
  for (int i = 0; i < l->input_count; i++) {
    value *sparse = l->type->takes_sparse && !l->element ? forms_of(tape, all, l->inputs[i])->sparse : NULL;
    inputs[i] = sparse ? sparse : fetch(tape, all, l->inputs[i], l->element);
  }
  if (!plan_check(tape->plan, SHALE_OK)) return NULL;
  value *result = l->type->record(tape, l, inputs);
  return l->activation ? tape_map(tape, l->activation, &result, 1, NULL) : result;
}

/* A sample of weight 0 has a gradient of 0, but 0 times its NaN or overflow would still be NaN. So its values that are
 * not finite, or are fill values, become 0.5, where operators such as log and atanh are regular. Where its values can
 * matter, only those that are not finite change, and to 0. */
static value *silence(tape *tape, value *x) {
  matrix weights = x->matrix;
  weights.layout.rows = rule_whole(1);
  weights.local = tape->sample_weights;
  const bool matters = tape->shows_outputs || tape->model->mixes_samples;
  return tape_map(tape, matters ? "where((b == 0) * (a - a != 0), 0, a)" : "where((b != 0) + (abs(a) < 1e9), a, 0.5)",
                  VALUES(x, tape_value(tape, weights)), NULL);
}

/* An input that is left out stands for the graph's sparse features. */
static value *record_input(tape *tape, const layer *l, value *given) {
  value *x = given ? tape_reorder(tape, given, l->kind, false) : tape_sparse_input(tape);
  x = tape_normalize(tape, x, &l->normalization);
  return block_is_given(tape->sample_weights) ? silence(tape, x) : x;
}

static bool add_weights(tape *tape) {
  tape->weights = POOL_NEW(&tape->plan->pool, value *, tape->model->weight_count);
  for (const weight *w = tape->model->weights; w && tape->weights; w = w->next) {
    value *v = tape->weights[w->index] = tape_value(tape, w->value);
    v->weight = w;
    v->needs_gradient = tape->training && w->trained;
  }
  return plan_check(tape->plan, SHALE_OK);
}

void model_record(tape *tape, value *const *inputs, value **outputs) {
  const shale_model *model = tape->model;
  tape->failed.matrix =
      matrix_describe(model->context, model->device, model->dtype, tape_layout(tape, KIND_SAMPLE, false, 1));
  for (int i = 0; i < model->output_count; i++) outputs[i] = &tape->failed;
  forms *all = POOL_NEW(&tape->plan->pool, forms, model->layer_count);
  if (!add_weights(tape) || !all) return;
  for (const layer *l = model->first; l; l = l->next) {
    value *result = l->type ? record_layer(tape, all, l) : record_input(tape, l, inputs[l->index]);
    if (!plan_check(tape->plan, SHALE_OK)) return;
    forms *own = forms_of(tape, all, l);
    *(result->sparse ? &own->sparse : &own->in_layout[l->element]) = result;
  }
  for (int i = 0; i < model->output_count; i++) {
    outputs[i] = tape_reorder(tape, fetch(tape, all, model->outputs[i], false), model->outputs[i]->kind, true);
    outputs[i]->consumers++;
  }
}

void model_record_prediction(tape *tape, value *const *inputs, matrix *results) {
  const shale_model *model = tape->model;
  value **outputs = POOL_NEW(&tape->plan->pool, value *, model->output_count);
  if (!outputs) return;
  model_record(tape, inputs, outputs);
  for (int i = 0; i < model->output_count; i++)
    results[i] = tape_denormalize(tape, outputs[i], &model->outputs[i]->normalization)->matrix;
  for (int i = 0; i < model->output_count; i++) plan_hold(tape->plan, results[i].local);
}

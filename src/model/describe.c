/* Describes a whole model on a tape, layer by layer. */
#include "model/describe.h"

void model_begin_tape(tape *tape, const shale_model *model, plan *plan, struct plan *once,
                      const domain domains[DOMAIN_KINDS]) {
  *tape = (struct tape){.plan = plan,
                        .once = once,
                        .context = model->context,
                        .dtype = model->dtype,
                        .seed = model->seed,
                        .setting = {.phase = PHASE_FORWARD}};
  tape_begin(tape, domains);
}

value **model_describe_weights(tape *tape, const shale_model *model) {
  value **leaves = POOL_NEW(&tape->plan->pool, value *, model->weights.count);
  for (const weight *w = model->weights.first; w && leaves; w = w->next)
    leaves[w->index] = tape_leaf(tape, w->value, NULL);
  return tape_is_sound(tape) ? leaves : NULL;
}

/* A layer's output. A sparse one is made dense when a layer first needs that. */
typedef struct {
  value *as_made, *dense;
} result;

typedef struct {
  tape *tape;
  const shale_model *model;
  value *const *inputs, *const *weights;
  result *results;   /* by position, */
  grid_shape *grids; /* as these are */
} description;

static result *result_of(const description *d, const layer *l) { return &d->results[l->position]; }

static value *dense_result(const description *d, const layer *l) {
  result *own = result_of(d, l);
  const setting reader = d->tape->setting;
  d->tape->setting.layout = LAYOUT_COLUMN;
  if (!own->dense) own->dense = tape_densify(d->tape, own->as_made);
  d->tape->setting = reader;
  return own->dense;
}

/* Beside a field, a plain sample is repeated over the cells. */
static void spread_plain_inputs(tape *tape, const layer *l, value **inputs, const domain *cells) {
  tape->setting.layout = LAYOUT_COLUMN;
  for (int i = 0; i < l->input_count; i++)
    if (!layer_is_field(l->inputs[i])) inputs[i] = tape_spread(tape, inputs[i], cells);
  tape->setting.layout = l->layout;
}

static value *describe_layer(const description *d, const layer *l) {
  tape *tape = d->tape;
  value **inputs = POOL_NEW(&tape->plan->pool, value *, l->input_count);
  if (!inputs) return &tape->failed;
  const bool takes_sparse = l->type->takes_sparse && l->layout == LAYOUT_COLUMN;
  for (int i = 0; i < l->input_count; i++)
    inputs[i] = takes_sparse ? result_of(d, l->inputs[i])->as_made : dense_result(d, l->inputs[i]);
  grid_shape *own = &d->grids[l->position];
  if (!plan_check(tape->plan, layer_find_grid(l, d->grids, own))) return &tape->failed;
  const domain *cells = own->axes > 0 ? tape_cells(tape, *own) : NULL;
  if (cells && l->input_count > 1) spread_plain_inputs(tape, l, inputs, cells);
  if (!tape_is_sound(tape)) return &tape->failed;

  const weight *first = l->module ? l->module->weights : NULL;
  const layer_call call = {.layer = l,
                           .inputs = inputs,
                           .weights = first ? d->weights + first->index : NULL,
                           .given = d->inputs,
                           .cells = cells};
  value *x = l->type->describe(tape, &call);
  return l->activation ? tape_map(tape, l->activation, VALUES(tape_densify(tape, x)), NULL) : x;
}

/* A sample of weight 0 has a gradient of 0, but 0 times its NaN or overflow would still be NaN. So its values that are
 * not finite, or are fill values, become 0.5, where operators such as log and atanh are regular. Where its values can
 * matter, only those that are not finite change, and to 0. On a grid all change, since even a modest
 * fill value would set the scale of a fixed-point sum. */
static value *silence(const description *d, value *x, silencing silencing) {
  const bool matters = silencing.shows_outputs || d->model->mixes_samples;
  const char *expression = matters                ? "where((b == 0) * (a - a != 0), 0, a)"
                           : d->model->has_fields ? "where(b != 0, a, 0.5)"
                                                  : "where((b != 0) + (abs(a) < 1e9), a, 0.5)";
  return tape_map(d->tape, expression, VALUES(x, describe_weights_of(d->tape, x, silencing.weights, NULL)), NULL);
}

value *describe_weights_of(tape *tape, const value *x, value *of_samples, value *mask) {
  if (!domain_has_cells(x->form.domain)) return of_samples;
  value *of_cells = mask && mask->form.domain == x->form.domain ? mask : NULL;
  if (!of_samples) return of_cells;
  value *spread = tape_spread(tape, of_samples, x->form.domain);
  return of_cells ? tape_map(tape, "a * b", VALUES(spread, of_cells), NULL) : spread;
}

static value *describe_input(const description *d, const layer *l, value *given, silencing silencing) {
  if (given && domain_has_cells(given->form.domain)) d->grids[l->position] = given->form.domain->grid->shape;
  value *x = given ? tape_reorder(d->tape, given, l->kind, false) : tape_sparse_features(d->tape);
  x = describe_normalized(d->tape, x, &l->normalization);
  value *mask = describe_weights_of(d->tape, x, NULL, silencing.mask);
  if (mask) x = tape_map(d->tape, "where(b == 0, 0, a)", VALUES(x, mask), NULL);
  return silencing.weights ? silence(d, x, silencing) : x;
}

static value *describe_output(const description *d, const layer *l) {
  value *x = dense_result(d, l);
  if (l->type && l->type->in_callers_units) x = describe_normalized(d->tape, x, &l->normalization);
  return tape_reorder(d->tape, x, l->kind, true);
}

/* Says which layer could not be described. */
static void blame(plan *plan, const layer *l) {
  if (fault_report(&plan->fault) != SHALE_ERROR_INPUT) return;
  plan->fault.status = SHALE_OK;
  plan_check(plan, REFUSE("layer '%s': %s", l->name, shale_error_message()));
}

value **model_describe(tape *tape, const shale_model *model, value *const *inputs, value *const *weights,
                       silencing silencing) {
  pool *pool = &tape->plan->pool;
  const description d = {.tape = tape,
                         .model = model,
                         .inputs = inputs,
                         .weights = weights,
                         .results = POOL_NEW(pool, result, model->layer_count),
                         .grids = POOL_NEW(pool, grid_shape, model->layer_count)};
  value **outputs = POOL_NEW(pool, value *, model->output_count);
  if (!weights || !d.results || !d.grids || !outputs) return NULL;

  const setting outside = tape->setting;
  for (const layer *l = model->first; l; l = l->next) {
    tape->setting.layout = l->layout;
    tape->setting.recomputation = l->place.recomputation;
    result_of(&d, l)->as_made = l->type ? describe_layer(&d, l) : describe_input(&d, l, inputs[l->index], silencing);
    if (tape_is_sound(tape)) continue;
    if (l->type) blame(tape->plan, l);
    return NULL;
  }
  tape->setting = outside;

  for (int i = 0; i < model->output_count; i++) outputs[i] = describe_output(&d, model->outputs[i]);
  return tape_is_sound(tape) ? outputs : NULL;
}

void model_record_prediction(tape *tape, const shale_model *model, value **inputs, value *mask, bool whole,
                             matrix *results) {
  for (int i = 0; whole && i < model->input_count; i++) {
    const layer *input = model->inputs[i];
    if (layer_is_field(input)) inputs[i] = tape_unfold(tape, inputs[i], tape_cells(tape, input->grid), input->order);
  }
  value **outputs = model_describe(tape, model, inputs, model_describe_weights(tape, model), (silencing){.mask = mask});
  if (!outputs) return;

  for (int i = 0; i < model->output_count; i++) {
    const layer *output = model->outputs[i];
    outputs[i] = describe_denormalized(tape, outputs[i], &output->normalization);
    if (whole && layer_is_field(output)) outputs[i] = tape_flatten(tape, outputs[i], output->order);
  }
  tape_deliver(tape, outputs, model->output_count, results);
  tape_lower(tape);
}

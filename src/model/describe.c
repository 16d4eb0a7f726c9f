/* Describes a whole model on a tape, layer by layer. */
#include "model/describe.h"

void model_begin_tape(tape *tape, const shale_model *model, plan *plan, struct plan *once,
                      const domain domains[DOMAIN_KINDS]) {
  *tape = (struct tape){.plan = plan,
                        .once = once,
                        .context = model->context,
                        .dtype = model->dtype,
                        .seed = model->seed,
                        .same_bits = model->same_bits,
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
  value *ids; /* of an input that holds those: in float64 */
} result;

typedef struct {
  tape *tape;
  const shale_model *model;
  value *const *inputs, *const *weights;
  result *results;   /* by position, */
  grid_shape *grids; /* as these are */
  sequence_lengths lengths;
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

/* Every layer's result is 0 past the lengths, and so is its gradient, whatever the layer made of the zeros there. */
static value *cut_to_lengths(const description *d, value *x) {
  value *valid = domain_has_cells(x->form.domain) ? d->lengths.valid : d->lengths.of_samples;
  return valid ? tape_map(d->tape, "where(b, a, 0)", VALUES(x, valid), NULL) : x;
}

static value *describe_layer(const description *d, const layer *l) {
  tape *tape = d->tape;
  value **inputs = POOL_NEW(&tape->plan->pool, value *, l->input_count);
  if (!inputs) return &tape->failed;
  const bool takes_sparse = l->type->takes_sparse && l->layout == LAYOUT_COLUMN;
  for (int i = 0; i < l->input_count; i++)
    inputs[i] = takes_sparse ? result_of(d, l->inputs[i])->as_made : dense_result(d, l->inputs[i]);
  if (l->type->takes_ids && result_of(d, layer_origin(l->inputs[0]))->ids)
    inputs[0] = result_of(d, layer_origin(l->inputs[0]))->ids;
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
                           .cells = cells,
                           .lengths = d->lengths};
  value *x = cut_to_lengths(d, l->type->describe(tape, &call));
  return l->activation ? cut_to_lengths(d, tape_map(tape, l->activation, VALUES(tape_densify(tape, x)), NULL)) : x;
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
  return tape_map(d->tape, expression,
                  VALUES(x, describe_weights_of(d->tape, x, (struct silencing){.weights = silencing.weights})), NULL);
}

static value *times(tape *tape, value *a, value *b) {
  return a && b ? tape_map(tape, "a * b", VALUES(a, b), NULL) : a ? a : b;
}

/* An empty sequence has no plain sample either. */
static value *describe_validity(tape *tape, const domain *on, value *lengths) {
  if (!lengths || !domain_has_cells(on)) return lengths ? tape_map(tape, "a > 0", &lengths, 1, NULL) : NULL;
  return tape_map(tape, "a < b", VALUES(tape_cell_places(tape, on), tape_spread(tape, lengths, on)), NULL);
}

value *describe_weights_of(tape *tape, const value *x, silencing by) {
  const domain *on = x->form.domain;
  value *own = by.weights && domain_has_cells(on) ? tape_spread(tape, by.weights, on) : by.weights;
  own = times(tape, own, by.mask && by.mask->form.domain == on ? by.mask : NULL);
  return times(tape, own, describe_validity(tape, on, by.lengths));
}

static value *zero_unweighted(tape *tape, value *x, silencing by) {
  value *weights = describe_weights_of(tape, x, by);
  return weights ? tape_map(tape, "where(b == 0, 0, a)", VALUES(x, tape_cast(tape, weights, x->form.dtype)), NULL) : x;
}

static value *describe_input(description *d, const layer *l, value *given, silencing silencing) {
  tape *tape = d->tape;
  const struct silencing cells = {.mask = silencing.mask, .lengths = silencing.lengths};
  if (given && domain_has_cells(given->form.domain)) {
    d->grids[l->position] = given->form.domain->grid->shape;
    d->lengths.valid = describe_validity(tape, given->form.domain, silencing.lengths);
  }
  value *x = given ? tape_reorder(tape, given, l->kind, false) : tape_sparse_features(tape);
  if (l->id_count > 0) result_of(d, l)->ids = zero_unweighted(tape, x, cells);
  x = zero_unweighted(tape, describe_normalized(tape, x, &l->normalization), cells);
  return silencing.weights ? silence(d, x, silencing) : x;
}

value *describe_prediction(tape *tape, const layer *output, value *x, value *lengths) {
  value *scaled = describe_denormalized(tape, x, &output->normalization);
  return scaled == x ? x : zero_unweighted(tape, scaled, (silencing){.lengths = lengths});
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
  description d = {.tape = tape,
                   .model = model,
                   .inputs = inputs,
                   .weights = weights,
                   .lengths = {.of_samples = silencing.lengths},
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

void model_record_prediction(tape *tape, const shale_model *model, value **inputs, silencing silencing, bool whole,
                             matrix *results) {
  for (int i = 0; whole && i < model->input_count; i++) {
    const layer *input = model->inputs[i];
    if (layer_is_field(input)) inputs[i] = tape_unfold(tape, inputs[i], tape_cells(tape, input->grid), input->order);
  }
  value **outputs = model_describe(tape, model, inputs, model_describe_weights(tape, model), silencing);
  if (!outputs) return;

  for (int i = 0; i < model->output_count; i++) {
    const layer *output = model->outputs[i];
    outputs[i] = describe_prediction(tape, output, outputs[i], silencing.lengths);
    if (whole && layer_is_field(output)) outputs[i] = tape_flatten(tape, outputs[i], output->order);
  }
  tape_deliver(tape, outputs, model->output_count, results);
  tape_lower(tape);
}

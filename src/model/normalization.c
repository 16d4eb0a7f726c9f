/* Sets the scaling of a model's inputs and targets, from given figures or from samples. */
#include "model/normalization.h"

#include "model/members.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

/* Rounding a value to float32 costs as many of the deviation's 24 bits as the mean is larger; up to 10 may go. */
enum { MEAN_RATIO_LIMIT = 1 << 10 };

static bool needs_float64(const scaling *s, int64_t width) {
  for (int64_t i = 0; i < width; i++)
    if (fabs(s->mean[i]) > MEAN_RATIO_LIMIT * s->deviation[i] || s->deviation[i] < FLT_MIN / FLT_EPSILON ||
        s->deviation[i] > FLT_MAX * FLT_EPSILON)
      return true;
  return false;
}

shale_status normalization_prepare(layer *layer, const scaling *wanted) {
  shale_model *model = layer->tensor.model;
  normalization *own = &layer->normalization;
  if (wanted->kind == NORMALIZE_L1 && layer->type)
    return REFUSE("l1 cannot be undone, so it does not serve for targets; expected standard or max");
  if (wanted->kind != NORMALIZE_AFFINE) return SHALE_OK;
  for (int64_t i = 0; i < layer->width; i++)
    if (!isfinite(wanted->mean[i]) || !isfinite(wanted->deviation[i]) || !(wanted->deviation[i] > 0))
      return REFUSE("feature %" PRId64 " of '%s' has mean %g and deviation %g; expected finite figures, and a "
                    "deviation above 0",
                    i, layer->name, wanted->mean[i], wanted->deviation[i]);
  if (!own->mean) own->mean = POOL_NEW(&model->pool, double, 2 * layer->width);
  if (!block_is_given(own->figures))
    own->figures = device_block(model->device, &model->pool, SHALE_F64, layer->width, 2); /* room for either dtype */
  model->pool.status = SHALE_OK; /* a failure here leaves the model usable */
  return own->mean && block_is_given(own->figures) ? SHALE_OK : SHALE_ERROR_MEMORY;
}

/* In pieces, so as to need no memory. */
static void upload_figures(device *device, const normalization *own) {
  enum { PIECE = 512 };
  double room[PIECE];
  const block piece = block_of(room, own->figures.dtype, PIECE, 1, PIECE);
  for (int64_t first = 0; first < block_entries(own->figures); first += PIECE) {
    const int64_t count = MIN(PIECE, block_entries(own->figures) - first);
    for (int64_t i = 0; i < count; i++) block_set(piece, i, 0, own->mean[first + i]);
    device->upload(device, block_data(block_part(own->figures, first, count, 0, 1)), room,
                   (size_t)count * dtype_size(piece.dtype));
  }
}

void normalization_apply(layer *layer, const scaling *wanted) {
  shale_model *model = layer->tensor.model;
  normalization *own = &layer->normalization;
  own->kind = wanted->kind;
  own->chooser = wanted->chooser;
  own->borrowed = wanted->borrowed;
  model->version++;
  if (wanted->kind != NORMALIZE_AFFINE) return;
  own->deviation = own->mean + layer->width;
  memcpy(own->mean, wanted->mean, (size_t)layer->width * sizeof(double));
  memcpy(own->deviation, wanted->deviation, (size_t)layer->width * sizeof(double));
  own->figures.dtype = !wanted->rounds_first && needs_float64(wanted, layer->width) ? SHALE_F64 : model->dtype;
  upload_figures(model->device, own);
}

shale_status normalization_set(layer *layer, const scaling *wanted) {
  TRY(comm_agree(&layer->tensor.model->context->comm, normalization_prepare(layer, wanted)));
  normalization_apply(layer, wanted);
  return SHALE_OK;
}

void normalization_claim(layer *layer) { layer->normalization.chooser = CHOSEN_BY_CALLER; }

bool normalization_is(const layer *layer, const scaling *other) {
  const normalization *own = &layer->normalization;
  if (own->kind != other->kind) return false;
  for (int64_t i = 0; own->kind == NORMALIZE_AFFINE && i < layer->width; i++)
    if (own->mean[i] != other->mean[i] || own->deviation[i] != other->deviation[i]) return false;
  return true;
}

shale_status scaling_add_variances(pool *pool, scaling *s, int64_t width) {
  double *mean = POOL_NEW(pool, double, 2 * width), *deviation = POOL_NEW(pool, double, 2 * width);
  if (!mean || !deviation) return SHALE_ERROR_MEMORY;
  for (int64_t i = 0; i < width; i++) {
    mean[i] = s->mean[i];
    deviation[i] = s->deviation[i];
    deviation[width + i] = s->deviation[i] * s->deviation[i];
  }
  s->mean = mean;
  s->deviation = deviation;
  return SHALE_OK;
}

static shale_status fit(pool *pool, layer *layer, normalization_method method, const survey *found, int repeats,
                        bool variances) {
  const int64_t width = found->width * repeats;
  if (width * (variances ? 2 : 1) != layer->width)
    return REFUSE("the samples have %" PRId64 " features, but '%s' has %" PRId64 "%s", width, layer->name, layer->width,
                  variances ? " for their means and variances" : "");
  if (found->weight == 0) return REFUSE("there are no samples to normalize '%s' by", layer->name);
  double largest = 0;
  for (int64_t i = 0; i < found->width; i++) {
    if (isnan(found->mean[i]))
      return REFUSE("feature %" PRId64 " of '%s' is not finite in every sample", i, layer->name);
    largest = fmax(largest, fmax(-found->least[i], found->most[i]));
  }

  comm *comm = &layer->tensor.model->context->comm;
  double *mean = POOL_NEW(pool, double, width), *deviation = POOL_NEW(pool, double, width);
  TRY(comm_agree(comm, mean && deviation ? SHALE_OK : SHALE_ERROR_MEMORY));
  for (int64_t i = 0; i < width; i++) {
    mean[i] = method == METHOD_MAX ? 0 : found->mean[i % found->width];
    deviation[i] = method == METHOD_MAX ? largest : found->deviation[i % found->width];
    if (deviation[i] == 0) deviation[i] = 1; /* a constant feature is only centred */
  }
  scaling fitted = {.chooser = CHOSEN_BY_CALLER, .kind = NORMALIZE_AFFINE, .mean = mean, .deviation = deviation};
  if (variances) TRY(comm_agree(comm, scaling_add_variances(pool, &fitted, width)));
  return normalization_set(layer, &fitted);
}

shale_status normalization_fit(layer *layer, normalization_method method, const survey *found, int repeats,
                               bool variances) {
  if (!method_needs_samples(method))
    return normalization_set(
        layer, &(scaling){.chooser = CHOSEN_BY_CALLER, .kind = method == METHOD_L1 ? NORMALIZE_L1 : NORMALIZE_NONE});
  if (!found) return REFUSE("normalizing '%s' needs samples", layer->name);
  pool pool = {0};
  shale_status status = fit(&pool, layer, method, found, repeats, variances);
  pool_release(&pool);
  return status;
}

static shale_status fit_to_samples(pool *pool, layer *end, normalization_method method, const matrix *samples,
                                   const matrix *weights, bool variances) {
  survey found = {.width = samples ? matrix_rows(samples) : 0};
  if (found.width > 0 && method_needs_samples(method))
    TRY(survey_samples(pool, samples, weights, method_survey_use(method), &found));
  return normalization_fit(end, method, samples ? &found : NULL, 1, variances);
}

static shale_status find_end(shale_model *model, const char *name, layer **result) {
  TRY(shale_model_build(model));
  if (!name) return REFUSE("the name of an input or an output is missing");
  for (int i = 0; i < model_end_count(model); i++) {
    *result = model_end(model, i);
    if (strcmp((*result)->name, name) == 0) return SHALE_OK;
  }
  *result = strcmp(name, "input") == 0 ? model->inputs[0] : strcmp(name, "output") == 0 ? model->outputs[0] : NULL;
  return *result ? SHALE_OK : REFUSE("'%s' is neither an input nor an output of the model", name);
}

shale_status shale_model_set_normalization(shale_model *model, const char *name, const double *mean,
                                           const double *deviation) {
  ENTER(model);
  comm *comm = &model->context->comm;
  layer *end = NULL;
  TRY(comm_check(comm, "shale_model_set_normalization(%s)", or_empty(name)));
  TRY(find_end(model, name, &end));
  TRY(comm_agree(comm, mean && deviation ? SHALE_OK : REFUSE("the mean or the deviation is missing")));
  return normalization_set(
      end, &(scaling){.chooser = CHOSEN_BY_CALLER, .kind = NORMALIZE_AFFINE, .mean = mean, .deviation = deviation});
}

/* A field's figures are by channel, so whole samples are unfolded first. */
static shale_status fit_to_field(pool *pool, layer *end, normalization_method method, const matrix *samples,
                                 bool variances) {
  const shale_model *model = end->tensor.model;
  comm *comm = &model->context->comm;
  matrix field = *samples, weights;
  if (!samples->grid) {
    const int64_t channels = end->width / (variances ? 2 : 1);
    if (matrix_rows(samples) != layer_sample_entries(end) / (variances ? 2 : 1))
      return REFUSE("the samples have %" PRId64 " entries, but '%s' has %" PRId64 " channels on %s cells",
                    matrix_rows(samples), end->name, channels, grid_phrase(end->grid).text);
    const grid own = grid_resized(&model->grid, end->grid);
    field = matrix_with_memory(pool, field_describe_evenly(pool, &own, samples->device, samples->local.dtype, channels,
                                                           matrix_columns(samples)));
    TRY(comm_agree(comm, pool->status));
    TRY(field_move(pool, samples, &field, end->order));
  }

  const matrix *mask = model->mask;
  if (mask && !(mask->grid && matrix_rows(mask) == 1 && field_samples(mask) == field_samples(&field)))
    return REFUSE("the mask is %s; expected a field of one channel and %" PRId64 " samples", matrix_phrase(mask).text,
                  field_samples(&field));
  const matrix *lengths = model->lengths;
  if (lengths && !(matrix_rows(lengths) == 1 && matrix_columns(lengths) == field_samples(&field)))
    return REFUSE("the lengths are %s; expected 1 x %" PRId64, matrix_phrase(lengths).text, field_samples(&field));
  TRY(weigh_columns(pool, &field, (weighing){.mask = mask, .lengths = lengths}, &weights));
  return fit_to_samples(pool, end, method, &field, matrix_or_null(&weights), variances);
}

static shale_status read_method(pool *pool, const char *text, normalization_method *method, bool *variances) {
  options reader;
  TRY(options_open_text(&reader, pool, text));
  *method = options_choice(&reader, "type", METHOD_STANDARD, NORMALIZATION_METHODS);
  *variances = options_flag(&reader, "variances", false);
  return options_close(&reader);
}

shale_status shale_model_fit_normalization(shale_model *model, const char *name, const shale_matrix *samples,
                                           const char *options) {
  ENTER(model);
  comm *comm = &model->context->comm;
  layer *end = NULL;
  TRY(comm_check(comm, "shale_model_fit_normalization(%s, %s)", or_empty(name), or_empty(options)));
  TRY(matrix_check_same(comm, "samples", &samples, 1));
  TRY(find_end(model, name, &end));
  if (samples && samples->context != model->context)
    return REFUSE("the samples belong to another context than the model");
  pool pool = {0};
  normalization_method method = METHOD_NONE;
  bool variances = false;
  shale_status status = comm_agree(comm, read_method(&pool, options, &method, &variances));
  if (status == SHALE_OK)
    status = samples && layer_is_field(end) ? fit_to_field(&pool, end, method, samples, variances)
                                            : fit_to_samples(&pool, end, method, samples, NULL, variances);
  pool_release(&pool);
  return status;
}

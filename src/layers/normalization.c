/* Sets the scaling of a model's inputs and targets, from given figures or from samples. */
#include "layers/normalization.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

static shale_status upload_figures(shale_model *model, normalization *scaling, int64_t width) {
  const void *host = scaling->mean;
  float *narrow = NULL;
  if (model->dtype == SHALE_F32) {
    host = narrow = memory_allocate(2 * (size_t)width * sizeof *narrow);
    if (!narrow) return SHALE_ERROR_MEMORY;
    for (int64_t i = 0; i < 2 * width; i++) narrow[i] = (float)scaling->mean[i];
  }
  model->device->upload(model->device, block_data(scaling->figures), host,
                        2 * (size_t)width * dtype_size(model->dtype));
  memory_release(narrow);
  return SHALE_OK;
}

shale_status normalization_set(layer *layer, normalization_kind kind, const double *mean, const double *deviation) {
  shale_model *model = layer->tensor.model;
  normalization *scaling = &layer->normalization;
  int64_t width = layer->width;
  if (kind == NORMALIZE_L1 && layer->type)
    return REFUSE("l1 cannot be undone, so it does not serve for targets; expected standard or max");
  if (kind == NORMALIZE_AFFINE) {
    for (int64_t i = 0; i < width; i++)
      if (!isfinite(mean[i]) || !isfinite(deviation[i]) || !(deviation[i] > 0))
        return REFUSE("feature %" PRId64 " of '%s' has mean %g and deviation %g; expected finite figures, and a "
                      "deviation above 0",
                      i, layer->name, mean[i], deviation[i]);
    if (!scaling->mean) scaling->mean = POOL_NEW(&model->pool, double, 2 * width);
    if (!block_is_given(scaling->figures))
      scaling->figures = device_block(model->device, &model->pool, model->dtype, width, 2);
    if (!scaling->mean || !block_is_given(scaling->figures)) return SHALE_ERROR_MEMORY;
    scaling->deviation = scaling->mean + width;
    memcpy(scaling->mean, mean, (size_t)width * sizeof *mean);
    memcpy(scaling->deviation, deviation, (size_t)width * sizeof *deviation);
    TRY(upload_figures(model, scaling, width));
  }
  scaling->kind = kind;
  model->version++;
  return SHALE_OK;
}

/* The samples that count, as this rank sees them, and figures for each feature. */
typedef struct {
  block samples;
  const double *weights;
  double *sample, *least, *most, *sum, *squares;
} survey;

/* Copies a local sample to survey->sample, unless it does not count. */
static bool fetch(const survey *s, int64_t j) {
  if (s->weights && s->weights[j] == 0) return false;
  const void *column = block_data(block_columns(s->samples, j, 1));
  if (s->samples.dtype == SHALE_F64) {
    memcpy(s->sample, column, (size_t)s->samples.rows * sizeof(double));
    return true;
  }
#pragma omp simd
  for (int64_t i = 0; i < s->samples.rows; i++) s->sample[i] = ((const float *)column)[i];
  return true;
}

/* Brings the samples to the host, each whole and on one rank, unless they are so already. */
static shale_status begin_survey(pool *pool, const matrix *samples, const matrix *weights, survey *s) {
  shale_context *context = samples->context;
  int64_t width = matrix_rows(samples);
  matrix host = *samples, counted = {0};
  bool moves = !host.device->host || !dtype_is_real(host.local.dtype) || host.layout.columns.over != OVER_ALL;
  if (moves)
    host = matrix_allocate(
        pool, context, &context->cpu, host.local.dtype == SHALE_F32 ? SHALE_F32 : SHALE_F64,
        (distribution){rule_whole(width), rule_even(&context->comm, OVER_ALL, matrix_columns(samples))});
  if (weights)
    counted =
        matrix_allocate(pool, context, &context->cpu, SHALE_F64, (distribution){rule_whole(1), host.layout.columns});
  double *figures = POOL_NEW(pool, double, 5 * width);
  TRY(comm_agree(&context->comm, figures ? pool->status : SHALE_ERROR_MEMORY));
  if (moves) TRY(matrix_move(samples, &host, 0));
  if (weights) TRY(matrix_move(weights, &counted, 0));
  *s = (survey){host.local,          block_data(counted.local), figures, figures + width, figures + 2 * width,
                figures + 3 * width, figures + 4 * width};
  return SHALE_OK;
}

/* Finds the range and the sum of each feature, and returns the number of samples. */
static int64_t find_ranges(comm *comm, const survey *s) {
  int64_t width = s->samples.rows, count = 0;
  for (int64_t i = 0; i < width; i++) s->least[i] = INFINITY, s->most[i] = -INFINITY;
  for (int64_t j = 0; j < s->samples.columns; j++) {
    if (!fetch(s, j)) continue;
    count++;
#pragma omp simd
    for (int64_t i = 0; i < width; i++) {
      double x = s->sample[i];
      s->least[i] = MIN(x, s->least[i]);
      s->most[i] = MAX(x, s->most[i]);
      s->sum[i] += x;
    }
  }
  comm_allreduce(comm, OVER_ALL, &count, 1, SHALE_I64, REDUCE_SUM);
  comm_allreduce(comm, OVER_ALL, s->least, width, SHALE_F64, REDUCE_MIN);
  comm_allreduce(comm, OVER_ALL, s->most, width, SHALE_F64, REDUCE_MAX);
  comm_allreduce(comm, OVER_ALL, s->sum, width, SHALE_F64, REDUCE_SUM);
  return count;
}

/* Turns `sum` into means and `squares` into deviations. Two passes lose no digits to a large mean; and a constant
 * feature is known by its range, since its computed deviation need not be 0. */
static void find_deviations(comm *comm, const survey *s, int64_t count) {
  int64_t width = s->samples.rows;
  for (int64_t i = 0; i < width; i++) s->sum[i] = s->least[i] == s->most[i] ? s->most[i] : s->sum[i] / (double)count;
  for (int64_t j = 0; j < s->samples.columns; j++) {
    if (!fetch(s, j)) continue;
#pragma omp simd
    for (int64_t i = 0; i < width; i++) s->squares[i] += (s->sample[i] - s->sum[i]) * (s->sample[i] - s->sum[i]);
  }
  comm_allreduce(comm, OVER_ALL, s->squares, width, SHALE_F64, REDUCE_SUM);
  for (int64_t i = 0; i < width; i++) s->squares[i] = s->squares[i] == 0 ? 1 : sqrt(s->squares[i] / (double)count);
}

/* The same with means of 0, and the largest magnitude of all for every deviation. */
static void find_magnitude(const survey *s) {
  double largest = 0;
  for (int64_t i = 0; i < s->samples.rows; i++) largest = fmax(largest, fmax(-s->least[i], s->most[i]));
  for (int64_t i = 0; i < s->samples.rows; i++) s->sum[i] = 0, s->squares[i] = largest == 0 ? 1 : largest;
}

static shale_status fit(pool *pool, layer *layer, bool standard, const matrix *samples, const matrix *weights) {
  comm *comm = &layer->tensor.model->context->comm;
  if (matrix_rows(samples) != layer->width)
    return REFUSE("the samples have %" PRId64 " features, but '%s' has %" PRId64, matrix_rows(samples), layer->name,
                  layer->width);
  survey s;
  TRY(begin_survey(pool, samples, weights, &s));
  int64_t count = find_ranges(comm, &s);
  if (count == 0) return REFUSE("there are no samples to normalize '%s' by", layer->name);
  for (int64_t i = 0; i < layer->width; i++)
    if (!isfinite(s.sum[i])) return REFUSE("feature %" PRId64 " of '%s' is not finite in every sample", i, layer->name);
  if (standard)
    find_deviations(comm, &s, count);
  else
    find_magnitude(&s);
  return comm_agree(comm, normalization_set(layer, NORMALIZE_AFFINE, s.sum, s.squares));
}

shale_status normalization_fit(layer *layer, normalization_method method, const matrix *samples,
                               const matrix *weights) {
  if (!method_needs_samples(method))
    return normalization_set(layer, method == METHOD_L1 ? NORMALIZE_L1 : NORMALIZE_NONE, NULL, NULL);
  if (!samples) return REFUSE("normalizing '%s' needs samples", layer->name);
  pool pool = {0};
  shale_status status = fit(&pool, layer, method == METHOD_STANDARD, samples, weights);
  pool_release(&pool);
  return status;
}

static shale_status find_end(shale_model *model, const char *name, layer **result) {
  TRY(shale_model_build(model));
  if (!name) return REFUSE("the name of an input or an output is missing");
  for (int i = 0; i < model->input_count + model->output_count; i++) {
    *result = i < model->input_count ? model->inputs[i] : model->outputs[i - model->input_count];
    if (strcmp((*result)->name, name) == 0) return SHALE_OK;
  }
  *result = strcmp(name, "input") == 0 ? model->inputs[0] : strcmp(name, "output") == 0 ? model->outputs[0] : NULL;
  return *result ? SHALE_OK : REFUSE("'%s' is neither an input nor an output of the model", name);
}

shale_status shale_model_set_normalization(shale_model *model, const char *name, const double *mean,
                                           const double *deviation) {
  comm *comm = &model->context->comm;
  layer *end = NULL;
  TRY(comm_check(comm, "shale_model_set_normalization(%s)", or_empty(name)));
  TRY(find_end(model, name, &end));
  return comm_agree(comm, mean && deviation ? normalization_set(end, NORMALIZE_AFFINE, mean, deviation)
                                            : REFUSE("the mean or the deviation is missing"));
}

static shale_status read_method(pool *pool, const char *text, normalization_method *method) {
  options reader;
  TRY(options_open_text(&reader, pool, text));
  *method = options_choice(&reader, "type", METHOD_STANDARD, NORMALIZATION_METHODS);
  return options_close(&reader);
}

shale_status shale_model_fit_normalization(shale_model *model, const char *name, const shale_matrix *samples,
                                           const char *options) {
  comm *comm = &model->context->comm;
  layer *end = NULL;
  TRY(comm_check(comm, "shale_model_fit_normalization(%s, %s)", or_empty(name), or_empty(options)));
  TRY(matrix_check_same(comm, "samples", &samples, 1));
  TRY(find_end(model, name, &end));
  if (samples && samples->context != model->context)
    return REFUSE("the samples belong to another context than the model");
  pool pool = {0};
  normalization_method method = METHOD_NONE;
  shale_status status = comm_agree(comm, read_method(&pool, options, &method));
  pool_release(&pool);
  return status == SHALE_OK ? normalization_fit(end, method, samples, NULL) : status;
}

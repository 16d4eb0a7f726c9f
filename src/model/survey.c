/* Surveys samples in two passes on the host: the first finds ranges and rough means, and the second sums the scaled
 * distances from those, and their squares. */
#include "model/survey.h"

#include <float.h>
#include <math.h>
#include <string.h>

/* Values this many units of rounding apart count as equal in a scaling, which would otherwise magnify that noise. */
enum { CONSTANT_SPREAD = 4 };

/* The first pass sums terms this much smaller, so that the sum of finite ones is finite. */
static const double SHRINK = 0x1p-64;

typedef struct {
  comm *comm;
  block samples; /* this rank's, whole and on the host */
  const double *weights;
  survey_use use;
  double *sample, *scale, *sums, *squares;
} surveyor;

double survey_scale(double magnitude) {
  if (magnitude == 0 || !isfinite(magnitude)) return 1;
  return ldexp(1, -MAX(ilogb(magnitude), DBL_MIN_EXP));
}

/* Returns a local sample's weight, and unless that is 0 copies it to `sample`. */
static double fetch(const surveyor *s, int64_t j) {
  if (s->weights && s->weights[j] == 0) return 0;
  const void *column = block_data(block_columns(s->samples, j, 1));
  if (s->samples.dtype == SHALE_F64) {
    memcpy(s->sample, column, (size_t)s->samples.rows * sizeof(double));
  } else {
#pragma omp simd
    for (int64_t i = 0; i < s->samples.rows; i++) s->sample[i] = ((const float *)column)[i];
  }
  return s->weights && s->use == SURVEY_FOR_SCORES ? s->weights[j] : 1;
}

/* Brings the samples to the host, each whole and on one rank, unless they are so already. */
static shale_status gather(pool *pool, const matrix *samples, const matrix *weights, surveyor *s) {
  shale_context *context = samples->context;
  matrix host = *samples, counted = {0};
  const bool moves = !host.device->host || !dtype_is_real(host.local.dtype) || host.layout.columns.over != OVER_ALL;
  if (moves) {
    distribution layout = {rule_whole(matrix_rows(samples)), rule_even(s->comm, OVER_ALL, matrix_columns(samples))};
    host = matrix_allocate(pool, context, &context->cpu, host.local.dtype == SHALE_F32 ? SHALE_F32 : SHALE_F64, layout);
  }
  if (weights)
    counted =
        matrix_allocate(pool, context, &context->cpu, SHALE_F64, (distribution){rule_whole(1), host.layout.columns});
  TRY(comm_agree(s->comm, pool->status));
  if (moves) TRY(matrix_move(samples, &host, 0));
  if (weights) TRY(matrix_move(weights, &counted, 0));
  s->samples = host.local;
  s->weights = block_data(counted.local);
  return SHALE_OK;
}

static void find_ranges(const surveyor *s, survey *result) {
  const int64_t width = s->samples.rows;
  double *least = result->least, *most = result->most, *mean = result->mean;
  for (int64_t i = 0; i < width; i++) {
    least[i] = INFINITY;
    most[i] = -INFINITY;
  }
  for (int64_t j = 0; j < s->samples.columns; j++) {
    const double weight = fetch(s, j);
    if (weight == 0) continue;
    result->weight += weight;
#pragma omp simd
    for (int64_t i = 0; i < width; i++) {
      least[i] = MIN(s->sample[i], least[i]);
      most[i] = MAX(s->sample[i], most[i]);
      mean[i] += s->sample[i] * SHRINK * weight;
    }
  }
  comm_allreduce(s->comm, OVER_ALL, &result->weight, 1, SHALE_F64, REDUCE_SUM);
  comm_allreduce(s->comm, OVER_ALL, least, width, SHALE_F64, REDUCE_MIN);
  comm_allreduce(s->comm, OVER_ALL, most, width, SHALE_F64, REDUCE_MAX);
  comm_allreduce(s->comm, OVER_ALL, mean, width, SHALE_F64, REDUCE_SUM);
  for (int64_t i = 0; i < width; i++)
    mean[i] = isfinite(mean[i]) ? fmin(fmax(mean[i] / result->weight / SHRINK, least[i]), most[i]) : NAN;
}

static void find_deviations(const surveyor *s, survey *result) {
  const int64_t width = s->samples.rows;
  double *mean = result->mean;
  for (int64_t i = 0; i < width; i++) s->scale[i] = survey_scale(fmax(-result->least[i], result->most[i]));
  for (int64_t j = 0; j < s->samples.columns; j++) {
    const double share = fetch(s, j) / result->weight;
    if (share == 0) continue;
#pragma omp simd
    for (int64_t i = 0; i < width; i++) {
      const double distance = s->sample[i] * s->scale[i] - mean[i] * s->scale[i];
      s->sums[i] += share * distance;
      s->squares[i] += share * distance * distance;
    }
  }
  comm_allreduce(s->comm, OVER_ALL, s->sums, width, SHALE_F64, REDUCE_SUM);
  comm_allreduce(s->comm, OVER_ALL, s->squares, width, SHALE_F64, REDUCE_SUM);

  const double epsilon = s->samples.dtype == SHALE_F32 ? FLT_EPSILON : DBL_EPSILON;
  const double rounding = s->use == SURVEY_FOR_SCORES ? 0 : epsilon;
  for (int64_t i = 0; i < width; i++) {
    const double least = result->least[i], most = result->most[i];
    if (isnan(mean[i])) {
      result->deviation[i] = NAN;
    } else if (most - least <= CONSTANT_SPREAD * rounding * fmax(-least, most)) {
      mean[i] = least + (most - least) / 2; /* which does not depend on the ranks */
    } else {
      mean[i] += s->sums[i] / s->scale[i];
      result->deviation[i] = sqrt(fmax(s->squares[i] - s->sums[i] * s->sums[i], 0)) / s->scale[i];
    }
  }
}

shale_status survey_samples(pool *pool, const matrix *samples, const matrix *weights, survey_use use, survey *result) {
  surveyor s = {.comm = &samples->context->comm, .use = use};
  *result = (survey){.width = matrix_rows(samples)};
  double **arrays[] = {&s.sample,      &s.scale,      &s.sums,       &s.squares,
                       &result->least, &result->most, &result->mean, &result->deviation};
  for (int i = 0; i < COUNT(arrays); i++) *arrays[i] = POOL_NEW(pool, double, matrix_rows(samples));
  TRY(gather(pool, samples, weights, &s));
  find_ranges(&s, result);
  if (result->weight != 0) find_deviations(&s, result);
  return SHALE_OK;
}

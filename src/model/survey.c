/* Surveys samples on the host: first their ranges, then rough means, and last the scaled distances from those, and
 * their squares. The sums are exact, so no figure depends on the ranks. */
#include "model/survey.h"

#include <float.h>
#include <math.h>
#include <string.h>

/* Values this many units of rounding apart count as equal in a scaling, which would otherwise magnify that noise. */
enum { CONSTANT_SPREAD = 4 };

/* The means sum terms this much smaller, so that the sum of finite ones is finite. */
static const double SHRINK = 0x1p-64;

/* The features and the samples whose terms are written out at a time. */
enum { BAND = 256, CHUNK = 128 };

typedef struct {
  comm *comm;
  device *cpu;
  block samples; /* this rank's, whole and on the host */
  const double *weights;
  survey_use use;
  survey *result;
  double *scale, *sums, *squares; /* for each feature */
  double *terms;                  /* for a band and a chunk */
  int64_t *tally;                 /* for a band */
} surveyor;

typedef enum { TERM_WEIGHT, TERM_VALUE, TERM_DISTANCE, TERM_SQUARE } term_kind;

double survey_scale(double magnitude) {
  if (magnitude == 0 || !isfinite(magnitude)) return 1;
  return ldexp(1, -MAX(ilogb(magnitude), DBL_MIN_EXP));
}

static double weight_of(const surveyor *s, int64_t j) {
  if (!s->weights) return 1;
  return s->use == SURVEY_FOR_SCORES ? s->weights[j] : s->weights[j] != 0;
}

static void fetch(const surveyor *s, int64_t j, int64_t first, int64_t count, double *to) {
  const void *features = block_data(block_part(s->samples, first, count, j, 1));
  if (s->samples.dtype == SHALE_F64) {
    memcpy(to, features, (size_t)count * sizeof(double));
    return;
  }
#pragma omp simd
  for (int64_t i = 0; i < count; i++) to[i] = ((const float *)features)[i];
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

/* The means become 0, or NaN for a feature that is not finite. */
static void find_ranges(const surveyor *s) {
  const int64_t width = s->samples.rows;
  double *least = s->result->least, *most = s->result->most, *mean = s->result->mean, *sample = s->sums;
  for (int64_t i = 0; i < width; i++) {
    least[i] = INFINITY;
    most[i] = -INFINITY;
  }
  for (int64_t j = 0; j < s->samples.columns; j++) {
    if (weight_of(s, j) == 0) continue;
    fetch(s, j, 0, width, sample);
#pragma omp simd
    for (int64_t i = 0; i < width; i++) {
      least[i] = MIN(sample[i], least[i]);
      most[i] = MAX(sample[i], most[i]);
      mean[i] += sample[i] * 0;
    }
  }
  comm_allreduce(s->comm, OVER_ALL, least, width, SHALE_F64, REDUCE_MIN);
  comm_allreduce(s->comm, OVER_ALL, most, width, SHALE_F64, REDUCE_MAX);
  comm_allreduce(s->comm, OVER_ALL, mean, width, SHALE_F64, REDUCE_SUM);
}

/* A sample's terms for some features. */
static void write_terms(const surveyor *s, term_kind kind, int64_t j, int64_t first, int64_t count, double *terms) {
  const double weight = weight_of(s, j), *mean = s->result->mean + first, *scale = s->scale + first;
  if (kind == TERM_WEIGHT) {
    terms[0] = weight;
    return;
  }
  fetch(s, j, first, count, terms);
  if (kind == TERM_VALUE) {
#pragma omp simd
    for (int64_t i = 0; i < count; i++) terms[i] = terms[i] * SHRINK * weight;
    return;
  }
  const double share = weight / s->result->weight;
#pragma omp simd
  for (int64_t i = 0; i < count; i++) {
    const double distance = terms[i] * scale[i] - mean[i] * scale[i];
    terms[i] = share * distance * (kind == TERM_SQUARE ? distance : 1);
  }
}

static void run_exact(const surveyor *s, exact_operation operation, block in, block out) {
  s->cpu->run(s->cpu, &(kernel){.kind = KERNEL_EXACT, READS(in), WRITES(out), .exact = {.operation = operation}}, 0, 1);
}

static void add_up(const surveyor *s, term_kind kind, int64_t width, double *totals) {
  for (int64_t first = 0; first < width; first += BAND) {
    const int64_t rows = MIN(BAND, width - first), room = MIN(s->samples.rows, BAND) * CHUNK / rows;
    const block tally = block_of(s->tally, SHALE_I64, rows, tally_columns(SHALE_F64), rows);
    memset(s->tally, 0, (size_t)block_entries(tally) * sizeof(int64_t));
    for (int64_t j = 0; j < s->samples.columns;) {
      int64_t count = 0;
      for (; j < s->samples.columns && count < room; j++)
        if (weight_of(s, j) != 0) write_terms(s, kind, j, first, rows, s->terms + count++ * rows);
      run_exact(s, EXACT_ADD, block_of(s->terms, SHALE_F64, rows, count, rows), tally);
    }
    comm_allreduce(s->comm, OVER_ALL, s->tally, block_entries(tally), SHALE_I64, REDUCE_SUM);
    run_exact(s, EXACT_READ, tally, block_of(totals + first, SHALE_F64, rows, 1, rows));
  }
}

static void find_moments(const surveyor *s) {
  survey *result = s->result;
  const int64_t width = s->samples.rows;
  double *mean = result->mean;
  add_up(s, TERM_VALUE, width, mean);
  for (int64_t i = 0; i < width; i++) {
    const double least = result->least[i], most = result->most[i];
    mean[i] = isfinite(mean[i]) ? fmin(fmax(mean[i] / result->weight / SHRINK, least), most) : NAN;
    s->scale[i] = survey_scale(fmax(-least, most));
  }
  add_up(s, TERM_DISTANCE, width, s->sums);
  add_up(s, TERM_SQUARE, width, s->squares);

  const double epsilon = s->samples.dtype == SHALE_F32 ? FLT_EPSILON : DBL_EPSILON;
  const double rounding = s->use == SURVEY_FOR_SCORES ? 0 : epsilon;
  for (int64_t i = 0; i < width; i++) {
    const double least = result->least[i], most = result->most[i];
    if (isnan(mean[i])) {
      result->deviation[i] = NAN;
    } else if (most - least <= CONSTANT_SPREAD * rounding * fmax(-least, most)) {
      mean[i] = least + (most - least) / 2;
    } else {
      mean[i] += s->sums[i] / s->scale[i];
      result->deviation[i] = sqrt(fmax(s->squares[i] - s->sums[i] * s->sums[i], 0)) / s->scale[i];
    }
  }
}

shale_status survey_samples(pool *pool, const matrix *samples, const matrix *weights, survey_use use, survey *result) {
  shale_context *context = samples->context;
  surveyor s = {.comm = &context->comm, .cpu = &context->cpu, .use = use, .result = result};
  const int64_t width = matrix_rows(samples);
  *result = (survey){.width = width};
  double **arrays[] = {&s.scale, &s.sums, &s.squares, &result->least, &result->most, &result->mean, &result->deviation};
  for (int i = 0; i < COUNT(arrays); i++) *arrays[i] = POOL_NEW(pool, double, width);
  s.terms = pool_reserve(pool, MIN(width, BAND) * CHUNK, sizeof(double));
  s.tally = pool_reserve(pool, MIN(width, BAND) * tally_columns(SHALE_F64), sizeof(int64_t));
  TRY(gather(pool, samples, weights, &s));
  add_up(&s, TERM_WEIGHT, 1, &result->weight);
  find_ranges(&s);
  if (result->weight != 0 && use != SURVEY_FOR_RANGES) find_moments(&s);
  return SHALE_OK;
}

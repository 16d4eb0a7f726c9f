/* Surveys samples on the host: in one pass their ranges and rough means, and in another the scaled distances from
 * those, and their squares. The sums are exact, so no figure depends on the ranks or on the pieces. */
#include "model/survey.h"

#include <float.h>
#include <math.h>
#include <string.h>

/* Values this many units of rounding apart count as equal in a scaling, which would otherwise magnify that noise. */
enum { CONSTANT_SPREAD = 4 };

/* The means sum terms this much smaller, so that the sum of finite ones is finite. */
static const double SHRINK = 0x1p-64;

/* A *band* of features is taken at a time, for a *chunk* of columns. A column has several samples if they are narrow.
 */
enum { BAND = 256, CHUNK = 64, LEAST_LANES = 32 };

/* What each pass sums. */
enum { SUMS = 2, SUM_WEIGHTS = 0, SUM_VALUES = 1, SUM_DISTANCES = 0, SUM_SQUARES = 1 };

typedef struct {
  comm *comm;
  device *cpu;
  survey_use use;
  survey *result;
  int64_t width, folds; /* the second is the samples in a column */
  bool second_pass, keeps_tallies;

  block samples; /* this rank's of the present piece, whole and on the host */
  const double *weights;

  double *scale, *totals[SUMS]; /* for each feature */
  double *terms[SUMS];          /* for a chunk */
  int64_t *tallies;             /* for a band, or for each if they must outlast a piece */
} surveyor;

/* One band's work. Its arrays have an entry for each *lane*: a feature of one of a column's samples. */
typedef struct {
  int64_t first, rows, lanes;
  double least[BAND], most[BAND], spoilt[BAND], centre[BAND], scale[BAND];
  block tallies[SUMS];
} band;

double survey_scale(double magnitude) {
  if (magnitude == 0 || !isfinite(magnitude)) return 1;
  return ldexp(1, -MAX(ilogb(magnitude), DBL_MIN_EXP));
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

static void widen(block from, double *to) {
  const int64_t count = block_entries(from);
  if (from.dtype == SHALE_F64) {
    memcpy(to, block_data(from), (size_t)count * sizeof(double));
    return;
  }
  const float *values = block_data(from);
#pragma omp simd
  for (int64_t i = 0; i < count; i++) to[i] = values[i];
}

/* Fills a column's lanes with the values and the weights of the samples from `j` on. Past the last, weights are 0. */
static void fetch(const surveyor *s, const band *b, int64_t j, double *values, double *weights) {
  const block own = block_part(s->samples, b->first, b->rows, j, MIN(s->folds, s->samples.columns - j));
  if (block_is_contiguous(own)) widen(own, values);
  for (int64_t k = 0; k < own.columns && !block_is_contiguous(own); k++)
    widen(block_columns(own, k, 1), values + k * b->rows);

  const int64_t count = block_entries(own);
  for (int64_t lane = 0; lane < count && !s->weights; lane++) weights[lane] = 1;
  for (int64_t k = 0; k < own.columns && s->weights; k++) {
    const double weight = s->use == SURVEY_FOR_SCORES ? s->weights[j + k] : s->weights[j + k] != 0;
    for (int64_t i = 0; i < b->rows; i++) weights[k * b->rows + i] = weight;
  }
  for (int64_t lane = count; lane < b->lanes; lane++) values[lane] = weights[lane] = 0;
}

/* Both turn a column's weights and values into its two terms, in place. */
// NOLINTNEXTLINE(readability-non-const-parameter): the two have one type
static void write_first_terms(band *b, double *weights, double *values) {
#pragma omp simd
  for (int64_t i = 0; i < b->lanes; i++) {
    const double weight = weights[i], value = weight != 0 ? values[i] : 0;
    b->least[i] = weight != 0 && value < b->least[i] ? value : b->least[i];
    b->most[i] = weight != 0 && value > b->most[i] ? value : b->most[i];
    b->spoilt[i] += value * 0;
    values[i] = value * SHRINK * weight;
  }
}

static void write_second_terms(const band *b, double total_weight, double *weights, double *values) {
#pragma omp simd
  for (int64_t i = 0; i < b->lanes; i++) {
    const double distance = weights[i] != 0 ? values[i] * b->scale[i] - b->centre[i] : 0;
    weights[i] = weights[i] / total_weight * distance;
    values[i] = weights[i] * distance;
  }
}

static void run_exact(const surveyor *s, exact_operation operation, block in, block out) {
  s->cpu->run(s->cpu, &(kernel){.kind = KERNEL_EXACT, READS(in), WRITES(out), .exact = {.operation = operation}}, 0, 1);
}

static void open_band(const surveyor *s, int64_t first, band *b) {
  const int64_t columns = tally_columns(SHALE_F64);
  b->first = first;
  b->rows = MIN(BAND, s->width - first);
  b->lanes = b->rows * s->folds;
  for (int sum = 0; sum < SUMS; sum++)
    b->tallies[sum] = block_of(s->tallies + ((s->keeps_tallies ? SUMS * first : 0) + sum * b->lanes) * columns,
                               SHALE_I64, b->lanes, columns, b->lanes);
  for (int64_t lane = 0; lane < b->lanes; lane++) {
    const int64_t i = first + lane % b->rows;
    b->least[lane] = INFINITY;
    b->most[lane] = -INFINITY;
    b->spoilt[lane] = 0;
    b->scale[lane] = s->scale[i];
    b->centre[lane] = s->result->mean[i] * s->scale[i];
  }
}

/* The means are 0 so far, or NaN for a feature that is not finite. */
static void add_piece(const surveyor *s, band *b) {
  for (int64_t j = 0; j < s->samples.columns;) {
    int64_t count = 0;
    for (; j < s->samples.columns && count < CHUNK; j += s->folds, count++) {
      double *weights = s->terms[0] + count * b->lanes, *values = s->terms[1] + count * b->lanes;
      fetch(s, b, j, values, weights);
      if (s->second_pass)
        write_second_terms(b, s->result->weight, weights, values);
      else
        write_first_terms(b, weights, values);
    }
    for (int sum = 0; sum < SUMS; sum++)
      if (s->second_pass || (sum == SUM_WEIGHTS ? b->first == 0 : s->use != SURVEY_FOR_RANGES))
        run_exact(s, EXACT_ADD, block_of(s->terms[sum], SHALE_F64, b->lanes, count, b->lanes), b->tallies[sum]);
  }

  for (int64_t lane = 0; lane < b->lanes && !s->second_pass; lane++) {
    const int64_t i = b->first + lane % b->rows;
    s->result->least[i] = fmin(s->result->least[i], b->least[lane]);
    s->result->most[i] = fmax(s->result->most[i], b->most[lane]);
    s->result->mean[i] += b->spoilt[lane];
  }
}

/* Reads the tallies, and leaves them at 0. */
static void close_band(const surveyor *s, const band *b) {
  for (int sum = 0; sum < SUMS; sum++) {
    const block tally = b->tallies[sum];
    int64_t *digits = block_data(tally);
    comm_allreduce(s->comm, OVER_ALL, digits, block_entries(tally), SHALE_I64, REDUCE_SUM);
    for (int64_t column = 0; column < tally.columns; column++)
      for (int64_t lane = b->rows; lane < b->lanes; lane++)
        digits[column * b->lanes + lane % b->rows] += digits[column * b->lanes + lane];
    run_exact(s, EXACT_READ, block_part(tally, 0, b->rows, 0, tally.columns),
              block_of(s->totals[sum] + b->first, SHALE_F64, b->rows, 1, b->rows));
    memset(digits, 0, (size_t)block_entries(tally) * sizeof *digits);
  }
}

static shale_status run_pass(pool *scratch, surveyor *s, const sample_pieces *pieces) {
  band b;
  for (int64_t index = 0; index < pieces->count; index++) {
    if (pieces->count > 1 || !s->second_pass) {
      matrix values, weights = {0};
      if (pieces->count > 1) pool_rewind(scratch);
      TRY(pieces->get(pieces->owner, scratch, index, &values, &weights));
      TRY(gather(scratch, &values, matrix_or_null(&weights), s));
    }
    for (int64_t first = 0; first < s->width; first += BAND) {
      open_band(s, first, &b);
      add_piece(s, &b);
      if (index == pieces->count - 1) close_band(s, &b);
    }
  }
  return SHALE_OK;
}

static void find_rough_means(const surveyor *s) {
  survey *result = s->result;
  for (int64_t i = 0; i < s->width; i++) {
    const double least = result->least[i], most = result->most[i], sum = s->totals[SUM_VALUES][i];
    result->mean[i] = isfinite(sum) ? fmin(fmax(sum / result->weight / SHRINK, least), most) : NAN;
    s->scale[i] = survey_scale(fmax(-least, most));
  }
}

static void find_moments(const surveyor *s) {
  survey *result = s->result;
  const double *sums = s->totals[SUM_DISTANCES], *squares = s->totals[SUM_SQUARES];
  const double epsilon = s->samples.dtype == SHALE_F32 ? FLT_EPSILON : DBL_EPSILON;
  const double rounding = s->use == SURVEY_FOR_SCORES ? 0 : epsilon;
  for (int64_t i = 0; i < s->width; i++) {
    const double least = result->least[i], most = result->most[i];
    if (isnan(result->mean[i])) {
      result->deviation[i] = NAN;
    } else if (most - least <= CONSTANT_SPREAD * rounding * fmax(-least, most)) {
      result->mean[i] = least + (most - least) / 2;
    } else {
      result->mean[i] += sums[i] / s->scale[i];
      result->deviation[i] = sqrt(fmax(squares[i] - sums[i] * sums[i], 0)) / s->scale[i];
    }
  }
}

static shale_status run_passes(pool *scratch, surveyor *s, const sample_pieces *pieces) {
  survey *result = s->result;
  for (int64_t i = 0; i < s->width; i++) {
    result->least[i] = INFINITY;
    result->most[i] = -INFINITY;
  }
  TRY(run_pass(scratch, s, pieces));
  result->weight = *s->totals[SUM_WEIGHTS];
  comm_allreduce(s->comm, OVER_ALL, result->least, s->width, SHALE_F64, REDUCE_MIN);
  comm_allreduce(s->comm, OVER_ALL, result->most, s->width, SHALE_F64, REDUCE_MAX);
  comm_allreduce(s->comm, OVER_ALL, result->mean, s->width, SHALE_F64, REDUCE_SUM);
  if (result->weight == 0 || s->use == SURVEY_FOR_RANGES) return SHALE_OK;

  find_rough_means(s);
  s->second_pass = true;
  TRY(run_pass(scratch, s, pieces));
  find_moments(s);
  return SHALE_OK;
}

shale_status survey_pieces(pool *memory, const sample_pieces *pieces, survey_use use, survey *result) {
  const int64_t width = pieces->width;
  surveyor s = {.comm = &pieces->context->comm,
                .cpu = &pieces->context->cpu,
                .use = use,
                .result = result,
                .width = width,
                .folds = (LEAST_LANES - 1) / MAX(width, 1) + 1,
                .keeps_tallies = pieces->count > 1};
  *result = (survey){.width = width};
  double **arrays[] = {&s.scale,      &s.totals[0],  &s.totals[1],      &result->least,
                       &result->most, &result->mean, &result->deviation};
  for (int i = 0; i < COUNT(arrays); i++) *arrays[i] = POOL_NEW(memory, double, width);
  const int64_t lanes = MIN(width, BAND) * s.folds;
  for (int sum = 0; sum < SUMS; sum++) s.terms[sum] = pool_reserve(memory, lanes * CHUNK, sizeof(double));
  s.tallies = POOL_NEW(memory, int64_t, SUMS * (s.keeps_tallies ? width * s.folds : lanes) * tally_columns(SHALE_F64));
  TRY(comm_agree(s.comm, memory->status));

  pool scratch = {0};
  const shale_status status = run_passes(pieces->count > 1 ? &scratch : memory, &s, pieces);
  pool_release(&scratch);
  return status;
}

static shale_status get_whole(const void *owner, pool *pool, int64_t index, matrix *values, matrix *weights) {
  const whole_samples *whole = owner;
  *values = *whole->values;
  if (whole->weights) *weights = *whole->weights;
  return SHALE_OK;
}

sample_pieces pieces_of_whole(const whole_samples *whole) {
  if (!whole->values || !whole->values->context) return (sample_pieces){0};
  return (sample_pieces){.context = whole->values->context,
                         .count = 1,
                         .width = matrix_rows(whole->values),
                         .get = get_whole,
                         .owner = whole};
}

shale_status survey_samples(pool *pool, const matrix *samples, const matrix *weights, survey_use use, survey *result) {
  const whole_samples whole = {.values = samples, .weights = weights};
  const sample_pieces pieces = pieces_of_whole(&whole);
  return survey_pieces(pool, &pieces, use, result);
}

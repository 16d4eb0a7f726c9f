/* NORM and its gradient. A column is read from memory once, and its further passes find it in the cache. */
#include "device/cpu/template.h"

/* The sums that a column is dealt out to: the same number for every instruction set. */
enum { PARTIALS = 16, EPILOGUE_ENTRIES = 4096 };

typedef enum { SUM_OF_VALUES, SUM_OF_SQUARES, SUM_OF_GRADIENTS, SUM_OF_SLOPES } sum_kind;

typedef struct {
  int64_t rows;
  const real *x, *weight, *standard; /* x is the input, or the result's gradient */
  real mean;
} column;

ALWAYS_INLINE double term(sum_kind kind, const column *c, int64_t i) {
  if (kind == SUM_OF_VALUES) return c->x[i];
  if (kind == SUM_OF_SQUARES) return (double)(c->x[i] - c->mean) * (double)(c->x[i] - c->mean);
  return kind == SUM_OF_GRADIENTS ? c->x[i] * c->weight[i] : c->x[i] * c->weight[i] * c->standard[i];
}

ALWAYS_INLINE double mean_of(sum_kind kind, const column *c) {
  const int64_t body = c->rows - c->rows % PARTIALS;
  double partials[PARTIALS] = {0}, total = 0;
  for (int64_t top = 0; top < body; top += PARTIALS) {
#pragma omp simd
    for (int i = 0; i < PARTIALS; i++) partials[i] += term(kind, c, top + i);
  }
  for (int64_t i = body; i < c->rows; i++) total += term(kind, c, i);

  UNROLLED
  for (int half = PARTIALS / 2; half > 0; half /= 2) {
#pragma omp simd
    for (int i = 0; i < half; i++) partials[i] += partials[i + half];
  }
  return (total + partials[0]) / (double)c->rows;
}

static real *column_of(block b, int64_t j) { return (real *)block_data(b) + j * b.stride; }

static void normalize(const kernel *k, int64_t j) {
  column c = {.rows = k->out[0].rows, .x = column_of(k->in[NORM_INPUT], j)};
  c.mean = (real)mean_of(SUM_OF_VALUES, &c);
  const real scale = (real)norm_scale(mean_of(SUM_OF_SQUARES, &c), k->norm.epsilon);
  const bool keeps = k->outputs == NORM_OUTPUTS;
  if (keeps) *column_of(k->out[NORM_SCALES], j) = scale;

  real *result = column_of(k->out[NORM_RESULT], j), *standard = keeps ? column_of(k->out[NORM_STANDARD], j) : result;
  const real *weight = block_data(k->in[NORM_WEIGHT]), *bias = block_data(k->in[NORM_BIAS]);
#pragma omp simd
  for (int64_t i = 0; i < c.rows; i++) standard[i] = (c.x[i] - c.mean) * scale;
  if (bias) {
#pragma omp simd
    for (int64_t i = 0; i < c.rows; i++) result[i] = standard[i] * weight[i] + bias[i];
  } else {
#pragma omp simd
    for (int64_t i = 0; i < c.rows; i++) result[i] = standard[i] * weight[i];
  }
}

static void differentiate(const kernel *k, int64_t j) {
  const column c = {.rows = k->out[0].rows,
                    .x = column_of(k->in[NORM_INPUT], j),
                    .weight = block_data(k->in[NORM_WEIGHT]),
                    .standard = column_of(k->in[NORM_KEPT_STANDARD], j)};
  const real mean = (real)mean_of(SUM_OF_GRADIENTS, &c), slope = (real)mean_of(SUM_OF_SLOPES, &c);
  const real scale = *column_of(k->in[NORM_KEPT_SCALES], j);
  real *result = column_of(k->out[0], j);
  if (k->accumulate) {
#pragma omp simd
    for (int64_t i = 0; i < c.rows; i++) result[i] += (c.x[i] * c.weight[i] - mean - c.standard[i] * slope) * scale;
    return;
  }
#pragma omp simd
  for (int64_t i = 0; i < c.rows; i++) result[i] = (c.x[i] * c.weight[i] - mean - c.standard[i] * slope) * scale;
}

void INSTANCE(cpu_norm)(const device *device, const kernel *kernel, int thread, int threads) {
  const block out = kernel->out[0];
  const int64_t end = share_start(out.columns, thread + 1, threads), batch = MAX(EPILOGUE_ENTRIES / out.rows, 1);
  for (int64_t first = share_start(out.columns, thread, threads); first < end; first += batch) {
    const int64_t count = MIN(batch, end - first);
    for (int64_t j = first; j < first + count; j++)
      (kernel->kind == KERNEL_NORM ? normalize : differentiate)(kernel, j);
    cpu_run_window(device, kernel->epilogue, (window){0, out.rows, first, count});
  }
}

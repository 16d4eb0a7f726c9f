/* The matrix cases of shale bench. Each times one call on random matrices, and checks the result by another route. */
#include "cli/bench.h"

#include <shale/matrix.h>

#include <ctype.h>
#include <math.h>

enum { DEFAULT_EXTENT = 4096, INPUT_LIMIT = 26, MATRIX_LIMIT = 2 * INPUT_LIMIT + 8, SAMPLES = 16 };

/* The first failure sticks, and later calls do nothing. */
typedef struct {
  invocation *call;
  shale_status status;
  int64_t rows, columns;
  const char *layout;
  json_t *report;
  shale_matrix *made[MATRIX_LIMIT], *inputs[INPUT_LIMIT], *output;
  int made_count, input_count;
} trial;

#define ATTEMPT(t, call) ((t)->status = (t)->status == SHALE_OK ? (call) : (t)->status)

static trial trial_open(invocation *call) {
  const char *layout = cli_flag(call, "layout");
  trial t = {call, SHALE_OK, DEFAULT_EXTENT, DEFAULT_EXTENT, layout ? layout : "column", json_object()};
  ATTEMPT(&t, cli_integer(call, "rows", 1, INT64_MAX, &t.rows));
  ATTEMPT(&t, cli_integer(call, "cols", 1, INT64_MAX, &t.columns));
  return t;
}

static shale_matrix *make(trial *t, int64_t rows, int64_t columns, const char *layout) {
  option_text options = {0};
  cli_option(&options, "layout", layout);
  cli_pass_flag(&options, t->call, "dtype");
  ATTEMPT(t, shale_matrix_create(t->call->context, rows, columns, options.text, &t->made[t->made_count]));
  return t->made[t->made_count++];
}

/* The interval lies in the domain of nearly every operator. */
static void add_input(trial *t, int64_t rows, int64_t columns, const char *layout) {
  shale_matrix *input = t->inputs[t->input_count] = make(t, rows, columns, layout);
  ATTEMPT(t, shale_matrix_fill_uniform(input, 0.05, 0.95, t->input_count));
  t->input_count++;
}

static double entry(trial *t, const shale_matrix *m, int64_t row, int64_t column) {
  double value = 0;
  ATTEMPT(t, shale_matrix_get(m, row, column, &value));
  return value;
}

/* Spread over an axis, from its first index to its last; `turn` keeps rows and columns out of step. */
static int64_t sample_index(int sample, int turn, int64_t length) {
  return sample * turn % SAMPLES * (length - 1) / (SAMPLES - 1);
}

static void expect(trial *t, double got, double want, double tolerance) {
  if (got == want || (isnan(got) && isnan(want)) || fabs(got - want) <= tolerance * fabs(want)) return;
  ATTEMPT(t, cli_fail(t->call, SHALE_ERROR_NUMERIC, "the result is wrong: found %.17g, expected %.17g", got, want));
}

/* `work` is what one call does, in the units of `rate` times seconds. */
static shale_status trial_close(trial *t, const char *rate, double work) {
  if (t->status == SHALE_OK) {
    json_object_set_new(t->report, "rows", json_integer(t->rows));
    json_object_set_new(t->report, "cols", json_integer(t->columns));
    json_object_set_new(t->report, "dtype",
                        json_string(shale_matrix_dtype(t->output) == SHALE_F32 ? "float32" : "float64"));
    if (!cli_flag(t->call, "from")) json_object_set_new(t->report, "layout", json_string(t->layout));
    json_object_set_new(t->report, rate, json_real(work / json_real_value(json_object_get(t->report, "seconds"))));
    json_object_set_new(t->report, "checked", json_true());
    t->status = bench_print(t->call, t->report);
  }
  for (int i = 0; i < t->made_count; i++) shale_matrix_destroy(t->made[i]);
  json_decref(t->report);
  return t->status;
}

/* The gigabytes of the inputs and the output. */
static shale_status close_with_bandwidth(trial *t) {
  double size = t->output && shale_matrix_dtype(t->output) == SHALE_F64 ? 8 : 4;
  return trial_close(t, "gigabytes_per_second",
                     (t->input_count + 1) * size * (double)t->rows * (double)t->columns / 1e9);
}

/* Inputs are the letters that stand alone. */
static int count_inputs(const char *expression) {
  int count = 0;
  for (const char *at = expression; *at;) {
    const char *word = at;
    while (isalnum((unsigned char)*at) || *at == '_' || *at == '.') at++;
    if (at == word + 1 && *word >= 'a' + count && *word <= 'z') count = *word - 'a' + 1;
    if (at == word) at++;
  }
  return count;
}

static shale_status apply_step(void *state) {
  trial *t = state;
  return shale_matrix_apply(t->call->operands[1], t->inputs, t->input_count, t->output);
}

/* Entrywise results have the same bits in any shape, so samples are worked out again, one by one. */
static void check_apply(trial *t) {
  shale_matrix *singles[INPUT_LIMIT], *result = make(t, 1, 1, "replicated");
  for (int k = 0; k < t->input_count; k++) singles[k] = make(t, 1, 1, "replicated");
  for (int sample = 0; sample < SAMPLES; sample++) {
    int64_t i = sample_index(sample, 1, t->rows), j = sample_index(sample, 7, t->columns);
    for (int k = 0; k < t->input_count; k++) {
      double value = entry(t, t->inputs[k], i, j);
      ATTEMPT(t, shale_matrix_fill(singles[k], value));
    }
    ATTEMPT(t, shale_matrix_apply(t->call->operands[1], singles, t->input_count, result));
    double want = entry(t, result, 0, 0);
    expect(t, entry(t, t->output, i, j), want, 0);
  }
}

shale_status bench_apply(invocation *call) {
  trial t = trial_open(call);
  for (int k = count_inputs(call->operands[1]); k > 0; k--) add_input(&t, t.rows, t.columns, t.layout);
  t.output = make(&t, t.rows, t.columns, t.layout);
  ATTEMPT(&t, bench_time(call, apply_step, &t, t.report));
  check_apply(&t);
  json_object_set_new(t.report, "expression", json_string(call->operands[1]));
  return close_with_bandwidth(&t);
}

/* The two norms take in every entry, and the samples their places. */
static void check_move(trial *t, bool transposed) {
  for (shale_reduction norm = SHALE_NORM_1; norm <= SHALE_NORM_2; norm++) {
    double got = 0, want = 0;
    ATTEMPT(t, shale_matrix_reduce(t->inputs[0], norm, &want));
    ATTEMPT(t, shale_matrix_reduce(t->output, norm, &got));
    expect(t, got, want, 1e-11);
  }
  for (int sample = 0; sample < SAMPLES; sample++) {
    int64_t i = sample_index(sample, 1, t->rows), j = sample_index(sample, 7, t->columns);
    double want = entry(t, t->inputs[0], i, j);
    expect(t, entry(t, t->output, transposed ? j : i, transposed ? i : j), want, 0);
  }
}

static shale_status redistribute_step(void *state) {
  trial *t = state;
  return shale_matrix_copy(t->inputs[0], t->output);
}

shale_status bench_redistribute(invocation *call) {
  const char *from = cli_flag(call, "from"), *to = cli_flag(call, "to");
  if (!from || !to) return cli_refuse(call, "bench redistribute expects --from LAYOUT and --to LAYOUT");
  trial t = trial_open(call);
  add_input(&t, t.rows, t.columns, from);
  t.output = make(&t, t.rows, t.columns, to);
  ATTEMPT(&t, bench_time(call, redistribute_step, &t, t.report));
  check_move(&t, false);
  json_object_set_new(t.report, "from", json_string(from));
  json_object_set_new(t.report, "to", json_string(to));
  return close_with_bandwidth(&t);
}

static shale_status transpose_step(void *state) {
  trial *t = state;
  return shale_matrix_transpose(t->inputs[0], t->output);
}

shale_status bench_transpose(invocation *call) {
  trial t = trial_open(call);
  add_input(&t, t.rows, t.columns, t.layout);
  t.output = make(&t, t.columns, t.rows, t.layout);
  ATTEMPT(&t, bench_time(call, transpose_step, &t, t.report));
  check_move(&t, true);
  return close_with_bandwidth(&t);
}

static shale_status matmul_step(void *state) {
  trial *t = state;
  return shale_matrix_gemm(1, t->inputs[0], t->inputs[1], 0, t->output, NULL);
}

/* A sample is the dot product of a row and a column, in double. Rounding errors add up as a random walk. */
static void check_matmul(trial *t, int64_t inner) {
  shale_matrix *row = make(t, inner, 1, "row"), *column = make(t, inner, 1, "row");
  for (int sample = 0; sample < SAMPLES && t->status == SHALE_OK; sample++) {
    int64_t i = sample_index(sample, 1, t->rows), j = sample_index(sample, 7, t->columns);
    shale_matrix *left = NULL, *right = NULL;
    double want = 0, rounding = shale_matrix_dtype(t->output) == SHALE_F32 ? 0x1p-23 : 0x1p-52;
    ATTEMPT(t, shale_matrix_view(t->inputs[0], i, 1, 0, inner, &left));
    ATTEMPT(t, shale_matrix_view(t->inputs[1], 0, inner, j, 1, &right));
    ATTEMPT(t, shale_matrix_transpose(left, row));
    ATTEMPT(t, shale_matrix_copy(right, column));
    ATTEMPT(t, shale_matrix_dot(row, column, &want));
    expect(t, entry(t, t->output, i, j), want, 4 * rounding * sqrt((double)inner));
    shale_matrix_destroy(left);
    shale_matrix_destroy(right);
  }
}

shale_status bench_matmul(invocation *call) {
  trial t = trial_open(call);
  int64_t inner = t.rows;
  ATTEMPT(&t, cli_integer(call, "inner", 1, INT64_MAX, &inner));
  add_input(&t, t.rows, inner, t.layout);
  add_input(&t, inner, t.columns, t.layout);
  t.output = make(&t, t.rows, t.columns, t.layout);
  ATTEMPT(&t, bench_time(call, matmul_step, &t, t.report));
  check_matmul(&t, inner);
  json_object_set_new(t.report, "inner", json_integer(inner));
  return trial_close(&t, "gigaflops", 2 * (double)t.rows * (double)t.columns * (double)inner / 1e9);
}

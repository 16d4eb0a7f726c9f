/* Times a step on all ranks, and reports the result. */
#include "cli/bench.h"

#include <shale/matrix.h>

#include <stdlib.h>

enum { DEFAULT_WARMUP = 2, DEFAULT_REPEATS = 10, REPEAT_LIMIT = 1000000 };

/* The phases come first. All but the last are totals, and are reported for one step. */
static const char *const counters[] = {"load",     "input",      "forward", "backward", "exchange", "update",
                                       "evaluate", "checkpoint", "compute", "messages", "bytes",    "peak_memory"};
enum { COUNTERS = sizeof counters / sizeof counters[0], PHASE_COUNTERS = COUNTERS - 3 };

static void add_counters(const shale_context *context, double weight, double *totals) {
  for (int i = 0; i < COUNTERS - 1; i++) totals[i] += weight * shale_context_counter(context, counters[i]);
}

/* Ranks start together, and a step ends when its queued work has. */
static shale_status time_step(shale_context *context, bench_step *step, void *state, double *seconds, double *totals) {
  shale_status status = shale_context_synchronize(context);
  if (status != SHALE_OK) return status;
  add_counters(context, -1, totals);
  double start = cli_now();
  status = step(state);
  add_counters(context, 1, totals);
  if (status == SHALE_OK) status = shale_context_synchronize(context);
  *seconds = cli_now() - start;
  return status;
}

static shale_status over_ranks(shale_context *context, shale_reduction reduction, double *mine, int64_t count,
                               double *result) {
  shale_matrix *all = NULL, *reduced = NULL;
  shale_status status = shale_matrix_wrap_columns(context, SHALE_F64, count, 1, mine, count, NULL, &all);
  if (status == SHALE_OK) status = shale_matrix_create(context, count, 1, "dtype: float64, device: cpu", &reduced);
  if (status == SHALE_OK) status = shale_matrix_reduce_each(all, SHALE_ROWS, reduction, reduced);
  if (status == SHALE_OK) status = shale_matrix_gather(reduced, SHALE_ALL_RANKS, SHALE_F64, result, count);
  shale_matrix_destroy(all);
  shale_matrix_destroy(reduced);
  return status;
}

static int compare_times(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void report_setup(const invocation *call, json_t *report) {
  int rows = 0, columns = 0;
  shale_context_grid(call->context, &rows, &columns, NULL, NULL);
  json_object_set_new(report, "case", json_string(call->operands[0]));
  json_object_set_new(report, "format_version", json_integer(1));
  json_object_set_new(report, "shale_version", json_string(shale_version()));
  json_object_set_new(report, "ranks", json_integer(shale_context_ranks(call->context)));
  json_object_set_new(report, "threads", json_integer(shale_context_threads(call->context)));
  json_object_set_new(report, "grid", json_sprintf("%dx%d", rows, columns));
  static const char *const properties[] = {"device", "isa", "blas", "mpi", "binding"};
  for (size_t i = 0; i < sizeof properties / sizeof properties[0]; i++)
    json_object_set_new(report, properties[i], json_string(shale_context_property(call->context, properties[i])));
}

static void report_times(double *times, int64_t repeats, json_t *report) {
  json_t *list = json_array();
  for (int64_t i = 0; i < repeats; i++) json_array_append_new(list, json_real(times[i]));
  qsort(times, (size_t)repeats, sizeof *times, compare_times);
  json_object_set_new(report, "seconds", json_real((times[(repeats - 1) / 2] + times[repeats / 2]) / 2));
  json_object_set_new(report, "repeats", list);
}

static shale_status report_counters(shale_context *context, double *totals, json_t *report) {
  static const shale_reduction reductions[] = {SHALE_MIN, SHALE_MEAN, SHALE_MAX};
  double spread[3][COUNTERS];
  for (int r = 0; r < 3; r++) {
    shale_status status = over_ranks(context, reductions[r], totals, COUNTERS, spread[r]);
    if (status != SHALE_OK) return status;
  }
  json_t *phases = json_object();
  for (int i = 0; i < COUNTERS; i++)
    json_object_set_new(i < PHASE_COUNTERS ? phases : report, counters[i],
                        json_pack("{sfsfsf}", "min", spread[0][i], "mean", spread[1][i], "max", spread[2][i]));
  json_object_set_new(report, "phases", phases);
  return SHALE_OK;
}

static shale_status measure(invocation *call, bench_step *step, void *state, int64_t warmup, int64_t repeats,
                            double *times, json_t *report) {
  double totals[COUNTERS] = {0};
  shale_status status = SHALE_OK;
  for (int64_t i = 0; i < warmup && status == SHALE_OK; i++) status = step(state);
  for (int64_t i = 0; i < repeats && status == SHALE_OK; i++)
    status = time_step(call->context, step, state, &times[i], totals);
  for (int i = 0; i < COUNTERS - 1; i++) totals[i] /= (double)repeats;
  totals[COUNTERS - 1] = shale_context_counter(call->context, counters[COUNTERS - 1]);
  if (status == SHALE_OK) status = over_ranks(call->context, SHALE_MAX, times, repeats, times);
  if (status != SHALE_OK) return status;
  report_setup(call, report);
  json_object_set_new(report, "warmup", json_integer(warmup));
  report_times(times, repeats, report);
  return report_counters(call->context, totals, report);
}

shale_status bench_time(invocation *call, bench_step *step, void *state, json_t *report) {
  int64_t warmup = DEFAULT_WARMUP, repeats = DEFAULT_REPEATS;
  shale_status status = cli_integer(call, "warmup", 0, REPEAT_LIMIT, &warmup);
  if (status == SHALE_OK) status = cli_integer(call, "repeats", 1, REPEAT_LIMIT, &repeats);
  if (status != SHALE_OK) return status;
  double *times = calloc((size_t)repeats, sizeof *times);
  status = shale_context_agree(call->context, times && report ? SHALE_OK : SHALE_ERROR_MEMORY);
  if (status == SHALE_OK && times)
    status = measure(call, step, state, warmup, repeats, times, report);
  else
    cli_set_message(call, "out of memory for the report");
  free(times);
  return status;
}

static void print_field(const invocation *call, const char *key, const json_t *value) {
  const json_t *most = json_object_get(value, "max");
  if (json_is_string(value)) cli_print(call, "%-22s%s\n", key, json_string_value(value));
  if (json_is_boolean(value)) cli_print(call, "%-22s%s\n", key, json_is_true(value) ? "yes" : "no");
  if (json_is_integer(value)) cli_print(call, "%-22s%lld\n", key, (long long)json_integer_value(value));
  if (json_is_real(value)) cli_print(call, "%-22s%.4g\n", key, json_real_value(value));
  if (json_number_value(most) > 0)
    cli_print(call, "%-22s%.4g a rank, at most %.4g\n", key, json_number_value(json_object_get(value, "mean")),
              json_number_value(most));
}

static void print_fields(const invocation *call, json_t *object) {
  for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at))
    print_field(call, json_object_iter_key(at), json_object_iter_value(at));
}

shale_status bench_print(invocation *call, const json_t *report) {
  if (!cli_flag(call, "json")) {
    print_fields(call, (json_t *)report);
    print_fields(call, json_object_get(report, "phases"));
    return SHALE_OK;
  }
  char *text = json_dumps(report, 0);
  shale_status status = shale_context_agree(call->context, text ? SHALE_OK : SHALE_ERROR_MEMORY);
  if (status == SHALE_OK)
    cli_print(call, "%s\n", text);
  else
    cli_set_message(call, "out of memory for the report");
  free(text);
  return status;
}

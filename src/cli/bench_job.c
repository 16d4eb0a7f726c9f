/* shale bench train and predict: times passes over a job's training data. */
#include "cli/bench.h"
#include "cli/job.h"

#include <math.h>
#include <string.h>

typedef struct {
  shale_job *job;
  const char *options;
} rehearsal;

static shale_status pass(void *state) {
  const rehearsal *r = state;
  return shale_job_rehearse(r->job, r->options);
}

static void divide(json_t *value, double divisor) {
  if (json_is_real(value)) json_real_set(value, json_real_value(value) / divisor);
  for (size_t i = 0; i < json_array_size(value); i++) divide(json_array_get(value, i), divisor);
  for (void *at = json_object_iter(value); at; at = json_object_iter_next(value, at))
    divide(json_object_iter_value(at), divisor);
}

/* Training is timed by the epoch, so that the shuffle counts, and is reported by the step. */
static void report_job(const invocation *call, const shale_job *job, bool trains, json_t *report) {
  static const char *const totals[] = {"seconds", "repeats", "phases", "messages", "bytes"};
  double steps = trains ? shale_job_metric(job, "steps_per_epoch") : 1, samples = shale_job_metric(job, "samples");
  double seconds = json_real_value(json_object_get(report, "seconds"));
  for (size_t i = 0; i < sizeof totals / sizeof totals[0]; i++) divide(json_object_get(report, totals[i]), steps);
  json_object_set_new(report, "job", json_string(call->operands[1]));
  json_object_set_new(report, "parameters", json_integer((json_int_t)shale_job_metric(job, "parameters")));
  json_object_set_new(report, "samples", json_integer((json_int_t)samples));
  json_object_set_new(report, "steps", json_integer((json_int_t)steps));
  json_object_set_new(report, "pass_seconds", json_real(seconds));
  json_object_set_new(report, "samples_per_second", json_real(samples / seconds));
}

static shale_status measure(invocation *call, shale_job *job, json_t *report) {
  static const char *const keys[] = {"layout", "dtype"};
  bool trains = strcmp(call->operands[0], "train") == 0;
  shale_status status = SHALE_OK;
  for (size_t i = 0; i < sizeof keys / sizeof keys[0] && status == SHALE_OK; i++)
    if (cli_flag(call, keys[i])) status = shale_job_set(job, keys[i], cli_flag(call, keys[i]));
  if (status == SHALE_OK) status = shale_job_rehearse(job, "mode: load");
  if (status == SHALE_OK)
    status = bench_time(call, pass, &(rehearsal){job, trains ? "mode: train" : "mode: predict"}, report);
  if (status != SHALE_OK) return status;
  double result = shale_job_metric(job, trains ? "train_loss" : "output_norm");
  if (!isfinite(result)) return cli_fail(call, SHALE_ERROR_NUMERIC, "the result of the job is not finite");
  report_job(call, job, trains, report);
  json_object_set_new(report, trains ? "loss" : "output_norm", json_real(result));
  return bench_print(call, report);
}

shale_status bench_job(invocation *call) {
  shale_job *job = NULL;
  json_t *report = json_object();
  shale_status status = cli_load_job(call, call->operands[1], &job);
  if (status == SHALE_OK) status = measure(call, job, report);
  json_decref(report);
  shale_job_destroy(job);
  return status;
}

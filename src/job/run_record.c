/* The record of a run: metrics.jsonl and summary.json. */
#include "io/file.h"
#include "job/report/report.h"

#include <math.h>

enum { SUMMARY_VERSION = 1 };

static void print_epoch(buffer *lines, const epoch_record *epoch) {
  buffer_print(lines, "{\"%s\": %lld", field_names[FIELD_EPOCH], (long long)epoch->field[FIELD_EPOCH]);
  for (int i = FIELD_EPOCH + 1; i < FIELDS; i++)
    buffer_print(lines, ", \"%s\": %s", field_names[i],
                 isfinite(epoch->field[i]) ? text_from_real(epoch->field[i]).text : "null");
  buffer_print(lines, "}\n");
}

shale_status run_write_metrics(run *run, int64_t first) {
  buffer lines = {&run->scratch};
  pool_rewind(&run->scratch);
  for (int64_t i = first; i < run->epochs && run->comm->rank == 0; i++) print_epoch(&lines, &run->history[i]);
  TRY(comm_agree(run->comm, run->scratch.status));
  return (first == 0 ? folder_start_metrics : folder_add_metrics)(run->folder, buffer_text(&lines), lines.size);
}

/* The job as it ran: with overrides, and with the defaults that shape the result. */
static void add_job(pool *pool, json_t *summary, const shale_job *job) {
  const model_facts model = model_facts_of(job->model);
  const trainer_settings *training = trainer_settings_of(job->trainer);
  json_t *keys = json_put(pool, summary, "job", option_to_json(job->root));
  json_put(pool, keys, "seed", json_integer((json_int_t)model.seed));
  json_put(pool, keys, "dtype", json_string(dtype_name(model.dtype)));
  json_put(pool, keys, "layout", json_string(layout_name(model.layout)));
  json_put(pool, keys, "epochs", json_integer(job->settings.epochs));
  if (!data_is_graph(&job->data)) {
    json_put(pool, keys, "batch", json_integer(training->batch));
    json_put(pool, keys, "shuffle", json_boolean(training->shuffle));
  }
  json_t *optimizer = json_object_get(keys, "optimizer"), *inputs = json_object_get(keys, "inputs");
  if (!json_is_object(optimizer)) optimizer = json_put(pool, keys, "optimizer", json_object());
  json_put(pool, optimizer, "type", json_string(training->optimizer));
  json_put(pool, optimizer, "lr", json_real(trainer_progress(job->trainer)->learning_rate));
  if (!json_is_object(inputs)) inputs = json_put(pool, keys, "inputs", json_object());
  for (int i = 0; i < shale_model_input_count(job->model); i++) {
    const end_facts input = model_input_facts(job->model, i);
    if (!json_object_get(inputs, input.name)) json_put(pool, inputs, input.name, json_integer(input.width));
  }
}

static void add_results(pool *pool, json_t *summary, const run *run) {
  const shale_job *job = run->job;
  json_put(pool, summary, "parameters", json_integer(model_facts_of(job->model).parameters));
  json_t *samples = json_put(pool, summary, "samples", json_object());
  for (part part = 0; part < PARTS; part++)
    json_put(pool, samples, part_name(part), json_integer(job->data.samples[part]));
  json_put(pool, summary, "epochs", json_integer(run->epochs));
  json_put(pool, summary, "steps", json_integer(trainer_progress(job->trainer)->steps));
  json_put(pool, summary, "kept_epoch", json_integer(run->kept_epoch));
  for (int i = FIELD_TRAIN_LOSS; i <= FIELD_VALID_R2; i++)
    json_put(pool, summary, field_names[i], json_from_real(run->kept.field[i]));
  static const char *const tests[] = {"test_loss", "test_accuracy", "test_rmse", "test_r2"};
  for (int i = 0; i < COUNT(tests); i++)
    json_put(pool, summary, tests[i], json_from_real(shale_job_metric(job, tests[i])));
}

static void add_rollout(pool *pool, json_t *summary, const run *run) {
  static const char *const keys[] = {"rmse", "persistence"};
  const shale_trainer *trainer = run->job->trainer;
  const port *output = run->job->data.outputs;
  json_t *rollout = json_put(pool, summary, "rollout", json_object());
  json_put(pool, rollout, "part", json_string(part_name(run->shown)));
  json_t *names = json_put(pool, rollout, "channels", json_array());
  for (int64_t k = 0; k < output->loss->target_rows; k++)
    json_put(pool, names, NULL, json_from_text(port_channel_name(pool, output, k)));

  for (int persistence = 0; persistence < COUNT(keys); persistence++) {
    json_t *steps = json_put(pool, rollout, keys[persistence], json_array());
    for (int step = 0; step < trainer_scored_steps(trainer); step++) {
      json_t *channels = json_put(pool, steps, NULL, json_array());
      for (int64_t k = 0; k < output->loss->target_rows; k++)
        json_put(pool, channels, NULL, json_from_real(trainer_step_error(trainer, step, k, persistence)));
    }
  }
}

/* Collective. */
static void add_spread(pool *pool, json_t *parent, const char *key, comm *comm, double mine) {
  double extremes[] = {-mine, mine}, sum = mine;
  comm_allreduce(comm, OVER_ALL, extremes, COUNT(extremes), SHALE_F64, REDUCE_MAX);
  comm_allreduce(comm, OVER_ALL, &sum, 1, SHALE_F64, REDUCE_SUM);
  json_t *spread = json_put(pool, parent, key, json_object());
  json_put(pool, spread, "min", json_from_real(-extremes[0]));
  json_put(pool, spread, "mean", json_from_real(sum / comm->ranks));
  json_put(pool, spread, "max", json_from_real(extremes[1]));
}

static void add_layouts(pool *pool, json_t *summary, const shale_model *model) {
  const grid *g = model_facts_of(model).grid;
  json_t *split = json_put(pool, summary, "split", json_array());
  for (int axis = grid_first_axis(g->shape); g->parts > 1 && axis < GRID_AXES; axis++)
    json_put(pool, split, NULL, json_integer(g->base[axis]));

  layer_facts *lines = NULL;
  const int count = model_list_layers(model, pool, &lines);
  json_t *names = json_put(pool, summary, "element_layers", json_array());
  for (int i = 0; i < count; i++)
    if (lines[i].layout == LAYOUT_ELEMENT) json_put(pool, names, NULL, json_from_text(lines[i].name));
}

static void add_launch(pool *pool, json_t *summary, const run *run) {
  shale_context *context = run->job->context;
  comm *comm = run->comm;
  double messages = (double)(comm->messages - run->messages), bytes = (double)(comm->bytes - run->bytes);
  json_put(pool, summary, "ranks", json_integer(comm->ranks));
  json_put(pool, summary, "threads", json_integer(shale_context_threads(context)));
  json_put(pool, summary, "grid", json_sprintf("%dx%d", comm->grid_rows, comm->grid_columns));
  add_layouts(pool, summary, run->job->model);
  json_put(pool, summary, "device", json_string(run->job->data.device->name));
  json_put(pool, summary, "isa", json_string(isa_name(context->cpu.isa)));
  json_put(pool, summary, "first_step", json_integer(run->first_step));
  json_put(pool, summary, "seconds", json_real(timer_now() - run->launch.start));
  json_t *phases = json_put(pool, summary, "phases", json_object());
  for (phase p = 0; p < PHASES; p++)
    add_spread(pool, phases, phase_name(p), comm, comm->seconds[p] - run->launch.before[p]);
  add_spread(pool, summary, "messages", comm, messages);
  add_spread(pool, summary, "bytes", comm, bytes);
  add_spread(pool, summary, "peak_memory", comm, shale_context_counter(context, "peak_memory"));
}

shale_status run_write_summary(run *run) {
  pool *pool = &run->scratch;
  pool_rewind(pool);
  glimpse seen;
  TRY(glimpse_take(pool, run->job, run->shown, &seen));

  json_t *summary = json_own(pool, json_object());
  json_put(pool, summary, "format_version", json_integer(SUMMARY_VERSION));
  json_put(pool, summary, "shale_version", json_string(shale_version()));
  add_results(pool, summary, run);
  if (trainer_scored_steps(run->job->trainer) > 0) add_rollout(pool, summary, run);
  add_launch(pool, summary, run);
  add_job(pool, summary, run->job);
  buffer page = {pool}, text = {pool};
  if (run->comm->rank == 0 && pool->status == SHALE_OK) {
    report_print(&page, run, summary, &seen);
    const char *formatted = json_format(pool, summary, JSON_INDENT(2));
    if (formatted) buffer_print(&text, "%s\n", formatted);
  }
  TRY(comm_agree(run->comm, pool->status));
  TRY(file_write(run->comm, run->folder->paths[FILE_REPORT], buffer_text(&page), page.size));
  return file_write(run->comm, run->folder->paths[FILE_SUMMARY], buffer_text(&text), text.size);
}

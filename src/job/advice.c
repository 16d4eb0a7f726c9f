/* Warns of a job's keys that have no effect, and of models that are seldom what was meant. */
#include "job/job.h"

static void no_effect(const shale_job *job, const option *node, const char *reason) {
  if (!node) return;
  if (node->file)
    WARN(&job->context->comm, "%s:%d: %s has no effect, since %s", node->file, node->line, node->key, reason);
  else
    WARN(&job->context->comm, "%s has no effect, since %s", node->key, reason);
}

/* A key with nothing after its colon counts as absent, which `null` says on purpose. */
static void advise_on_blanks(const shale_job *job, const option *node) {
  if (node->key && node->file && option_is_null(node) && node->text[0] == '\0') no_effect(job, node, "it has no value");
  for (const option *child = node->first; child; child = child->next) advise_on_blanks(job, child);
}

void job_advise_on_blanks(const shale_job *job) { advise_on_blanks(job, job->root); }

static void advise_on_graph(const shale_job *job) {
  const option *root = job->root, *data = job->data.node;
  no_effect(job, option_find(root, "batch"), "a step takes the whole graph");
  if (job->data.steps == 1) no_effect(job, option_find(root, "shuffle"), "an epoch is one step");
  if (option_find(data, "generate")) no_effect(job, option_find(data, "first_node"), "the graph is generated");
  if (option_find(data, "snapshots")) no_effect(job, option_find(data, "classes"), "generated snapshots have none");
  if (!model_facts_of(job->model).uses_graph)
    WARN(&job->context->comm, "the graph has no effect, since the model has no graph layer");
}

void job_advise_on_keys(const shale_job *job) {
  const job_settings *settings = &job->settings;
  const option *evaluation = option_find(job->root, "evaluate");
  if (data_is_graph(&job->data)) advise_on_graph(job);
  if (job->data.edges->width == 0)
    no_effect(job, option_find(job->data.node, "normalize_edges"), "the data have no edge features");
  if (job->data.samples[PART_VALID] == 0)
    no_effect(job, evaluation, "the job has no validation data");
  else if (!settings->keep_best && !settings->patience)
    no_effect(job, option_find(evaluation, "metric"), "only 'keep: best' and 'patience' go by it");
  if (job->data.samples[PART_VALID] > 0 && settings->patience >= MAX(settings->epochs, 1))
    no_effect(job, option_find(evaluation, "patience"), "the job ends before it can run out");
  const trainer_settings *training = trainer_settings_of(job->trainer);
  if (schedule_comes_late(&training->schedule, settings->epochs))
    no_effect(job, option_find(job->root, "schedule"), "the job ends before the rate first changes");
  if (!data_is_graph(&job->data) && training->micro_batch >= training->batch)
    no_effect(job, option_find(job->root, "micro_batch"), "it is no smaller than batch");
  if (model_facts_of(job->model).layout != LAYOUT_AUTO)
    no_effect(job, option_find(job->root, "rank_memory"), "only 'layout: auto' goes by it");
  const layout_forecast chosen = model_facts_of(job->model).forecasts[LAYOUT_AUTO];
  if (option_find(job->root, "rank_memory") && chosen.seconds > 0 && !chosen.fits)
    WARN(&job->context->comm, "no layout keeps within rank_memory; the smallest needs about %s",
         text_from_bytes(chosen.bytes).text);
  if (model_facts_of(job->model).parameters == 0)
    no_effect(job, option_find(job->root, "optimizer"), "no weight is trained");
}

void job_advise_on_model(const shale_job *job) {
  const data *data = &job->data;
  model_advise_on_scalings(job->model);
  for (const port *output = data->outputs; output < data->outputs + data->output_count; output++) {
    const int added = end_added_input(output->end.layer);
    if (added < 0 || added >= data->input_count || !loss_is_regression(output->loss)) continue;
    if (data_scales(data, &data->inputs[added]) && !data_scales(data, output))
      WARN(&job->context->comm,
           "layer '%s' adds the normalised '%s' to an output whose targets are in their own units; add "
           "normalize_targets",
           output->end.name, data->inputs[added].name);
  }
}

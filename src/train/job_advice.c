/* Warns of a job's keys that have no effect, and of models that are seldom what was meant. */
#include "train/job.h"

#include <string.h>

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
  if (!job->model->uses_graph) WARN(&job->context->comm, "the graph has no effect, since the model has no graph layer");
}

void job_advise_on_keys(const shale_job *job) {
  const job_settings *settings = &job->settings;
  const option *evaluation = option_find(job->root, "evaluate");
  if (job->data.kind == &graph_data) advise_on_graph(job);
  if (job->data.widths[KIND_EDGE] == 0)
    no_effect(job, option_find(job->data.node, "normalize_edges"), "the data have no edge features");
  if (job->data.samples[PART_VALID] == 0)
    no_effect(job, evaluation, "the job has no validation data");
  else if (!settings->keep_best && !settings->patience)
    no_effect(job, option_find(evaluation, "metric"), "only 'keep: best' and 'patience' go by it");
  if (job->data.samples[PART_VALID] > 0 && settings->patience >= MAX(settings->epochs, 1))
    no_effect(job, option_find(evaluation, "patience"), "the job ends before it can run out");
  const optimizer *optimizer = &job->trainer->optimizer;
  if (optimizer->schedule == SCHEDULE_STEP && optimizer->period >= settings->epochs)
    no_effect(job, option_find(job->root, "schedule"), "the job ends before the rate first changes");
  if (job_parameters(job) == 0) no_effect(job, option_find(job->root, "optimizer"), "no weight is trained");
}

/* Whether an output is an input plus something: by an `add`, or by an expression with a sum in it. */
static const layer *input_added_to(const layer *output) {
  const option *expression = option_find(output->options, "expr");
  const bool adds = expression ? strcmp(output->type_name, "expr") == 0 && strpbrk(expression->text, "+-")
                               : strcmp(output->type_name, "add") == 0;
  for (int i = 0; adds && i < output->input_count; i++)
    if (!output->inputs[i]->type && output->inputs[i]->width == output->width) return output->inputs[i];
  return NULL;
}

static void advise_on_edge_weights(const shale_job *job) {
  const layer *edges = model_input_of(job->model, KIND_EDGE);
  if (!edges) return;
  const normalization *own = &edges->normalization;
  const bool spoils = own->kind == NORMALIZE_L1 || (own->kind == NORMALIZE_AFFINE && own->mean[0] != 0);
  for (const layer *l = job->model->first; spoils && l; l = l->next)
    if (l->input_count == 2 && l->inputs[1] == edges &&
        (strcmp(l->type_name, "gcn") == 0 || strcmp(l->type_name, "aggregate") == 0))
      WARN(&job->context->comm, "layer '%s' takes edge weights, which normalize_edges %s; max keeps their ratios",
           l->name, own->kind == NORMALIZE_L1 ? "makes all 1" : "makes partly negative");
}

void job_advise_on_model(const shale_job *job) {
  advise_on_edge_weights(job);
  const layer *output = job->model->outputs[0], *input = input_added_to(output);
  if (input && data_scales(&job->data, ROLE_FEATURES) && !data_scales(&job->data, ROLE_TARGETS) &&
      job->trainer->losses[0].regression)
    WARN(&job->context->comm,
         "layer '%s' adds the normalised '%s' to an output whose targets are in their own units; add normalize_targets",
         output->name, input->name);
}

/* A trainer's life and its settings. */
#include "base/text.h"
#include "graph/graph.h"
#include "layers/normalization.h"
#include "train/ledger.h"

#include <math.h>
#include <string.h>

static void record(void *owner, recording *recording, tape *tape, value **streams) {
  if (recording->purpose == FOR_EVALUATION)
    trainer_record_evaluation(owner, tape, streams);
  else
    trainer_record_step(owner, recording, tape, streams);
}

/* These losses apply the function themselves. */
static void advise_on_output(const loss *loss, const layer *output) {
  const char *own = loss_takes_classes(loss) ? "softmax" : "sigmoid";
  if (loss->regression || !output->type) return;
  const bool ends_in_it = output->activation
                              ? strcmp(output->activation, "sigmoid(a)") == 0 && !loss_takes_classes(loss)
                              : strcmp(output->type_name, own) == 0;
  if (ends_in_it)
    WARN(&output->tensor.model->context->comm,
         "layer '%s' ends in a %s, but %s takes logits and applies its own; leave the layer's out", output->name, own,
         loss->name);
}

static shale_status read_losses(shale_trainer *trainer, const option *node) {
  const shale_model *model = trainer->model;
  bool list = node && node->kind == OPTION_LIST;
  if (list && node->count != model->output_count)
    return OPTION_REFUSE(node, "loss lists %d, but the model has %d outputs", node->count, model->output_count);
  const option *item = list ? node->first : node;
  for (int i = 0; item && i < model->output_count; i++, item = list ? item->next : item) {
    loss *loss = &trainer->losses[i];
    TRY(loss_read(item, loss));
    advise_on_output(loss, model->outputs[i]);
    trainer->target_rows[i] = loss_takes_classes(loss) ? 1 : model->outputs[i]->width;
    if (loss_takes_classes(loss) && model->outputs[i]->width == 1)
      return OPTION_REFUSE(item,
                           "cross_entropy needs an output for each class, but '%s' has 1; for two classes in one "
                           "output, use bce_with_logits",
                           model->outputs[i]->name);
  }
  return SHALE_OK;
}

shale_status trainer_configure(shale_model *model, options *reader, shale_trainer **trainer) {
  *trainer = NULL;
  TRY(model_seal(model));
  shale_trainer *t = *trainer = pool_create_owner(sizeof *t);
  if (!t) return SHALE_ERROR_MEMORY;
  t->model = model;
  t->losses = POOL_NEW(&t->pool, loss, model->output_count);
  t->target_rows = POOL_NEW(&t->pool, int64_t, model->output_count);
  t->input_handles = POOL_NEW(&t->pool, matrix, model->input_count);
  t->runner.record = record;
  t->runner.owner = t;
  TRY(runner_init(&t->runner, &t->pool, model));
  fault_keep(&reader->fault, read_losses(t, options_node(reader, "loss")));
  t->batch = options_integer(reader, "batch", 128, 1, INT64_MAX);
  t->shuffle = options_flag(reader, "shuffle", true);
  t->input_gradients = options_flag(reader, "input_gradients", false);
  t->accumulates = options_flag(reader, "accumulate", false);
  TRY(optimizer_configure(&t->optimizer, &t->pool, model, reader));
  t->progress = (progress){.train_loss = NAN, .step_loss = NAN, .learning_rate = t->optimizer.learning_rate};
  t->scores = (scores){NAN, NAN, NAN, NAN};
  return SHALE_OK;
}

shale_status trainer_allocate(shale_trainer *trainer) {
  shale_model *model = trainer->model;
  pool *pool = &trainer->pool;
  TRY(shale_model_build(model));
  trainer->ledger =
      device_allocate(model->device, pool, 1, sizeof(ledger) + sizeof(double[TOTALS]) * model->output_count);
  trainer_allocate_scoresheet(trainer);
  shale_status status = pool->status != SHALE_OK ? pool->status : optimizer_allocate(&trainer->optimizer, pool, model);
  for (int i = 0; trainer->accumulates && i < COUNT(trainer->earlier); i++)
    trainer->earlier[i] = device_block(model->device, pool, model->dtype, trainer->optimizer.buckets[i].rows, 1);
  TRY(comm_agree(&model->context->comm, status != SHALE_OK ? status : pool->status));
  trainer_resume(trainer);
  return SHALE_OK;
}

static shale_status configure(shale_model *model, pool *scratch, const char *text, shale_trainer **trainer) {
  options reader;
  TRY(options_open_text(&reader, scratch, text));
  TRY(trainer_configure(model, &reader, trainer));
  if (option_find(reader.map, "epochs") && (*trainer)->optimizer.schedule != SCHEDULE_COSINE)
    WARN(&model->context->comm, "a trainer's epochs has no effect without the cosine schedule: each fit is one epoch");
  return options_close(&reader);
}

shale_status shale_trainer_create(shale_model *model, const char *options, shale_trainer **trainer) {
  ENTER_MAKING(trainer, model->context, model);
  TRY(shale_model_build(model));
  comm *comm = &model->context->comm;
  TRY(comm_check(comm, "shale_trainer_create(%s)", or_empty(options)));
  pool scratch = {0};
  shale_trainer *made = NULL;
  shale_status status = comm_agree(comm, configure(model, &scratch, options, &made));
  pool_release(&scratch);
  if (status == SHALE_OK) status = trainer_allocate(made);
  if (status == SHALE_OK)
    *trainer = made;
  else
    shale_trainer_destroy(made);
  return status;
}

void shale_trainer_destroy(shale_trainer *trainer) {
  if (trainer) pool_release(&trainer->pool);
}

static double bytes_of(const matrix *m) { return (double)block_entries(m->local) * (double)dtype_size(m->local.dtype); }

shale_status trainer_footprint(shale_trainer *trainer, const shale_graph *graph, int64_t samples, footprint *result) {
  const shale_model *model = trainer->model;
  const comm *comm = &model->context->comm;
  *result = (footprint){0};
  for (const weight *w = model->weights; w; w = w->next) {
    const parameter *p = &trainer->optimizer.parameters[w->index];
    result->weights += bytes_of(&w->value);
    result->gradients += bytes_of(&p->gradient);
    result->moments += bytes_of(&p->moments[0]) + bytes_of(&p->moments[1]);
  }
  struct samples *batch = &trainer->runner.chunk;
  rule columns = graph ? graph_given_columns(graph, false) : rule_even(comm, OVER_ALL, samples);
  batch->graph = graph;
  for (int rank = 0; rank < comm->ranks; rank++)
    batch->starts[rank + 1] = batch->starts[rank] + rule_count(&columns, rank);
  memset(batch->streams, 0, (size_t)stream_count(model) * sizeof(matrix));
  for (int i = 0; i < model->input_count + model->output_count; i++) {
    int output = i - model->input_count;
    const layer *l = output < 0 ? model->inputs[i] : model->outputs[output];
    if (output < 0 && samples_have_sparse(batch, l)) continue;
    batch->streams[i] =
        matrix_describe(model->context, model->device, model->dtype,
                        samples_layout(batch, comm, l->kind, output < 0 ? l->width : trainer->target_rows[output]));
  }
  recording draft = {0};
  shale_status status = runner_draft(&trainer->runner, FOR_STEP, batch, &draft);
  result->activations = (double)draft.plan.bytes;
  plan_release(&draft.once);
  plan_release(&draft.plan);
  return status;
}

void trainer_suit_outputs(const shale_trainer *trainer) {
  for (int i = 0; i < trainer->model->output_count; i++) {
    layer *output = trainer->model->outputs[i];
    const normalization *own = &output->normalization;
    if (trainer->losses[i].regression || !own->borrowed || own->kind == NORMALIZE_NONE) continue;
    WARN(&trainer->model->context->comm,
         "'%s' goes without the normalisation that came with its weights, since its loss is %s", output->name,
         trainer->losses[i].name);
    normalization_apply(output, &(scaling){.kind = NORMALIZE_NONE, .chooser = CHOSEN_BY_FILE});
  }
}

shale_status trainer_take(shale_trainer *trainer, const char *call, const shale_graph *graph,
                          shale_matrix *const *inputs, shale_matrix *const *targets) {
  const shale_model *model = trainer->model;
  comm *comm = &model->context->comm;
  TRY(comm_check(comm, "shale_trainer_%s(step %lld, rate %g)", call, (long long)trainer->progress.steps,
                 trainer->progress.learning_rate));
  TRY(matrix_check_same(comm, "input", (const matrix *const *)inputs, model->input_count));
  TRY(matrix_check_same(comm, "target", (const matrix *const *)targets, model->output_count));
  TRY(matrix_check_same(comm, "sample weights or ids", (const matrix *[]){trainer->sample_weights, trainer->ids}, 2));
  if (!targets && strcmp(call, "forward") != 0) return REFUSE("shale_trainer_%s needs targets", call);
  if (targets && !trainer->losses[0].name) return REFUSE("the trainer has no loss; give it one, as in \"loss: mse\"");
  if (targets) trainer_suit_outputs(trainer);
  for (int i = 0; targets && i < model->output_count; i++)
    if (!trainer->losses[i].regression && model->outputs[i]->normalization.kind != NORMALIZE_NONE)
      return REFUSE("the output '%s' is normalised, which is for regression, but its loss is %s",
                    model->outputs[i]->name, trainer->losses[i].name);
  for (int i = 1; trainer->sample_weights && i < model->output_count; i++)
    if (model->outputs[i]->kind != model->outputs[0]->kind)
      return REFUSE("sample weights cannot serve both node and edge outputs");
  /* An evaluation draws nothing, and may have other samples than the ids belong to. */
  const matrix *ids = strcmp(call, "evaluate") == 0 ? NULL : trainer->ids;
  TRY(runner_take(&trainer->runner, graph, inputs, targets, trainer->target_rows, trainer->sample_weights, ids));
  if (graph && ids) WARN(comm, "sample ids have no effect with a graph, whose nodes have ids of their own");
  trainer->open = NULL;
  return SHALE_OK;
}

void shale_trainer_set_sample_ids(shale_trainer *trainer, const shale_matrix *ids) {
  if (trainer) trainer->ids = ids;
}

void shale_trainer_set_sample_weights(shale_trainer *trainer, const shale_matrix *weights) {
  if (!trainer) return;
  trainer->sample_weights = weights;
}

shale_status shale_trainer_set_learning_rate(shale_trainer *trainer, double rate) {
  ENTER(trainer);
  if (!isfinite(rate) || rate < 0) return REFUSE("the learning rate is %g; expected a number of at least 0", rate);
  trainer->progress.learning_rate = rate;
  return SHALE_OK;
}

void shale_trainer_set_observer(shale_trainer *trainer, shale_trainer_observer *observer, void *user) {
  if (!trainer) return;
  trainer->observer = observer;
  trainer->user = user;
}

shale_status shale_trainer_metric(shale_trainer *trainer, const char *key, double *value) {
  ENTER(trainer, value);
  key = or_empty(key);
  TRY(comm_check(&trainer->model->context->comm, "shale_trainer_metric(%s)", key));
  TRY(trainer_settle(trainer));
  const progress *p = &trainer->progress;
  const scores *s = &trainer->scores;
  const struct {
    const char *key;
    double value;
  } metrics[] = {{"step_loss", p->step_loss},
                 {"train_loss", p->train_loss},
                 {"steps", (double)p->steps},
                 {"epochs", (double)p->epochs},
                 {"learning_rate", optimizer_rate(&trainer->optimizer, p->learning_rate, p->epochs)},
                 {"loss", s->loss},
                 {"accuracy", s->accuracy},
                 {"rmse", s->rmse},
                 {"r2", s->r2}};
  suggestion nearest = {.typed = key};
  for (int i = 0; i < COUNT(metrics); i++) {
    suggestion_offer(&nearest, metrics[i].key);
    *value = metrics[i].value;
    if (strcmp(key, metrics[i].key) == 0) return SHALE_OK;
  }
  *value = NAN;
  return REFUSE("unknown metric '%s'%s", key, suggestion_phrase(&nearest).text);
}

/* A trainer's life and its settings. */
#include "base/text.h"
#include "model/normalization.h"
#include "train/ledger.h"

#include <math.h>
#include <string.h>
#include <strings.h>

static void record(void *owner, recording *recording, tape *tape, value **streams) {
  if (recording->purpose == FOR_EVALUATION)
    trainer_record_evaluation(owner, tape, streams);
  else if (recording->purpose == FOR_COMPARISON)
    trainer_record_comparison(owner, recording, tape, streams);
  else
    trainer_record_step(owner, recording, tape, streams);
}

/* These losses apply the function themselves. */
static void advise_on_output(const loss *loss, const layer *output) {
  const char *own = loss_takes_classes(loss) ? "softmax" : "sigmoid";
  if (!loss_is_regression(loss) && strcmp(or_empty(end_squashing(output)), own) == 0)
    WARN(&output->tensor.model->context->comm,
         "layer '%s' ends in a %s, but %s takes logits and applies its own; leave the layer's out", output->name, own,
         loss->name);
}

/* `loss` is one for all the outputs, or a list in their order, or a mapping from their names. */
static shale_status find_loss(const shale_model *model, const option *node, int output, const option **found) {
  const bool by_name = node->kind == OPTION_MAP && model->output_count > 1 && !option_find(node, "type");
  *found = node;
  if (node->kind != OPTION_LIST && !by_name) return SHALE_OK;
  for (int i = 0; by_name && i < model->output_count; i++)
    if (!option_find(node, model->outputs[i]->name))
      return OPTION_REFUSE(node, "loss has no type, and none for the output '%s'", model->outputs[i]->name);
  if (by_name) *found = option_find(node, model->outputs[output]->name);
  if (node->count != model->output_count)
    return OPTION_REFUSE(node, "loss lists %d, but the model has %d outputs", node->count, model->output_count);
  for (int i = 0; !by_name && i <= output; i++) *found = i == 0 ? node->first : (*found)->next;
  return SHALE_OK;
}

shale_status trainer_read_losses(pool *pool, const shale_model *model, const option *node, loss *losses) {
  for (int i = 0; i < model->output_count; i++) {
    const option *item = NULL;
    TRY(find_loss(model, node, i, &item));
    TRY(loss_read(pool, item, model->outputs[i]->name, model->outputs[i]->width, &losses[i]));
  }
  return SHALE_OK;
}

static shale_status read_losses(shale_trainer *trainer, const option *node) {
  const shale_model *model = trainer->model;
  if (!node) return SHALE_OK;
  TRY(trainer_read_losses(&trainer->pool, model, node, trainer->settings.losses));
  for (int i = 0; i < model->output_count; i++) {
    advise_on_output(&trainer->settings.losses[i], model->outputs[i]);
    trainer->target_rows[i] = trainer->settings.losses[i].target_rows;
  }
  return SHALE_OK;
}

static shale_status check_reproducible(const shale_model *model, const option *key) {
  if (!model->device->host)
    return OPTION_REFUSE(key, "reproducible needs the CPU: a GPU's sums depend on its share of the samples");
  for (const layer *l = model->first; l; l = l->next) {
    if (l->asks_for_element)
      return OPTION_REFUSE(
          key, "reproducible needs column layout, but layer '%s' has element layout, whose sums depend on the grid",
          l->name);
    if (l->type && l->type->calls_host && module_parameters(l->module) > 0)
      return OPTION_REFUSE(key,
                           "reproducible cannot train layer '%s': the custom type %s sums its own weights' gradients",
                           l->name, l->type_name);
  }
  return SHALE_OK;
}

/* `reproducible` is a flag, or the word precise. */
static sums_kind read_sums(shale_model *model, options *reader) {
  const bool precise = strcasecmp(options_text(reader, "reproducible", ""), "precise") == 0;
  const option *key = options_node(reader, "reproducible");
  options flag;
  options_open(&flag, reader->map);
  const bool wanted = precise || options_flag(&flag, "reproducible", false);
  if (flag.fault.status != SHALE_OK)
    fault_keep(&reader->fault, OPTION_REFUSE(key, "reproducible must be true, false or precise"));
  if (!wanted) return SUMS_ORDINARY;
  fault_keep(&reader->fault, check_reproducible(model, key));
  model_keep_same_bits(model);
  return precise ? SUMS_PRECISE : SUMS_REPRODUCIBLE;
}

static void read_settings(shale_trainer *trainer, options *reader) {
  trainer_settings *s = &trainer->settings;
  fault_keep(&reader->fault, read_losses(trainer, options_node(reader, "loss")));
  const int64_t epochs = options_integer(reader, "epochs", -1, 0, INT64_MAX);
  fault_keep(&reader->fault, schedule_read(&trainer->pool, options_node(reader, "schedule"), epochs, &s->schedule));
  s->batch = options_integer(reader, "batch", 128, 1, INT64_MAX);
  s->micro_batch = options_integer(reader, "micro_batch", 0, 1, INT64_MAX);
  s->shuffle = options_flag(reader, "shuffle", true);
  s->input_gradients = options_flag(reader, "input_gradients", false);
  s->accumulates = options_flag(reader, "accumulate", false);
  s->sums = read_sums(trainer->model, reader);
  const int rollout = (int)options_integer(reader, "rollout", 0, 1, ROLLOUT_LIMIT);
  if (rollout > 0 && reader->fault.status == SHALE_OK)
    fault_keep(&reader->fault, trainer_set_rollout(trainer, rollout, 0));
}

shale_status trainer_configure(shale_model *model, options *reader, shale_trainer **trainer) {
  *trainer = NULL;
  TRY(model_seal(model));
  shale_trainer *t = *trainer = pool_create_owner(sizeof *t);
  if (!t) return SHALE_ERROR_MEMORY;
  t->model = model;
  t->settings.losses = POOL_NEW(&t->pool, loss, model->output_count);
  t->target_rows = POOL_NEW(&t->pool, int64_t, model->output_count);
  t->input_handles = POOL_NEW(&t->pool, matrix, model->input_count);
  t->pending = POOL_NEW(&t->pool, block, model->weights.count);
  t->runner.record = record;
  t->runner.owner = t;
  TRY(runner_init(&t->runner, &t->pool, model));
  for (const weight *w = model->weights.first; w; w = w->next) t->pending[w->index] = w->value.local; /* the extents */

  read_settings(t, reader);
  TRY(optimizer_configure(&t->optimizer, &t->pool, model, reader));
  if (t->optimizer.overlap && t->settings.sums != SUMS_ORDINARY)
    WARN(&model->context->comm, "overlap has no effect with reproducible, which sums each gradient as it is made");
  t->settings.optimizer = t->optimizer.name;
  t->progress = (progress){
      .train_loss = NAN, .step_loss = NAN, .learning_rate = t->optimizer.learning_rate, .plateau = {.best = INFINITY}};
  return SHALE_OK;
}

static shale_status allocate_for_steps(shale_trainer *trainer) {
  shale_model *model = trainer->model;
  pool *pool = &trainer->pool;
  TRY(optimizer_allocate(&trainer->optimizer, pool, model));
  for (int i = 0; i < BUCKETS; i++)
    if (trainer->settings.accumulates)
      trainer->earlier[i] = device_block(model->device, pool, model->dtype, trainer->optimizer.buckets[i].rows, 1);
  for (const weight *w = model->weights.first; w; w = w->next) {
    const block held = w->value.local;
    if (w->statistic)
      trainer->pending[w->index] = device_block(model->device, pool, held.dtype, held.rows, held.columns);
  }
  return pool->status;
}

shale_status trainer_allocate(shale_trainer *trainer, bool trains) {
  shale_model *model = trainer->model;
  TRY(shale_model_build(model));
  trainer->ledger = device_allocate(model->device, &trainer->pool, 1, ledger_size(model));
  trainer_allocate_scoresheet(trainer);
  shale_status status = trainer->pool.status;
  if (status == SHALE_OK && trains) status = allocate_for_steps(trainer);
  TRY(comm_agree(&model->context->comm, status));
  trainer_resume(trainer);
  return SHALE_OK;
}

const trainer_settings *trainer_settings_of(const shale_trainer *trainer) { return &trainer->settings; }

const progress *trainer_progress(const shale_trainer *trainer) { return &trainer->progress; }

double trainer_rate(const shale_trainer *trainer, int64_t epoch, int64_t step) {
  const progress *p = &trainer->progress;
  return schedule_rate(&trainer->settings.schedule, p->learning_rate,
                       (moment){.epoch = epoch, .step = step, .cuts = p->plateau.cuts});
}

static shale_status configure(shale_model *model, pool *scratch, const char *text, shale_trainer **trainer) {
  options reader;
  TRY(options_open_text(&reader, scratch, text));
  TRY(trainer_configure(model, &reader, trainer));
  if (option_find(reader.map, "epochs") && !schedule_reads_epochs(&(*trainer)->settings.schedule))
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
  if (status == SHALE_OK) status = trainer_allocate(made, true);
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
  *result = (footprint){0};
  for (const weight *w = model->weights.first; w; w = w->next) {
    const parameter *p = &trainer->optimizer.parameters[w->index];
    result->weights += bytes_of(&w->value);
    result->gradients += bytes_of(&p->gradient);
    result->moments += bytes_of(&p->moments[0]) + bytes_of(&p->moments[1]);
  }
  const int64_t micro_batch = trainer->settings.micro_batch;
  const bool in_parts = !graph && micro_batch > 0 && micro_batch < samples;
  batch *batch = &trainer->runner.chunk;
  batch->grid = grid_resized(&model->grid, (grid_shape){0});
  batch_set_domains(batch, graph, rule_by_group(&batch->grid, in_parts ? micro_batch : samples));
  memset(batch->streams, 0, (size_t)stream_count(model) * sizeof(matrix));
  pool scratch = {0};
  for (int i = 0; i < model_end_count(model); i++) {
    const int output = i - model->input_count;
    const layer *l = model_end(model, i);
    if (output < 0 && batch_has_sparse(batch, l)) continue;
    if (layer_is_field(l)) batch->shapes[l->position] = l->grid;
    batch->streams[i] = batch_describe_end(
        batch, &scratch, l, model->device, model->dtype,
        output < 0 ? l->width : trainer->settings.losses[output].target_rows * MAX(trainer->settings.rollout, 1));
  }

  recording draft = {0};
  shale_status status = scratch.status;
  if (status == SHALE_OK) status = runner_draft(&trainer->runner, in_parts ? FOR_MICRO_BATCH : FOR_STEP, batch, &draft);
  pool_release(&scratch);
  result->activations = (double)draft.plan.bytes;
  plan_release(&draft.once);
  plan_release(&draft.plan);
  return status;
}

void trainer_suit_outputs(const shale_trainer *trainer) {
  for (int i = 0; i < trainer->model->output_count; i++) {
    layer *output = trainer->model->outputs[i];
    const normalization *own = &output->normalization;
    if (loss_is_regression(&trainer->settings.losses[i]) || !own->borrowed || own->kind == NORMALIZE_NONE) continue;
    WARN(&trainer->model->context->comm,
         "'%s' goes without the normalisation that came with its weights, since its loss is %s", output->name,
         trainer->settings.losses[i].name);
    normalization_apply(output, &(scaling){.kind = NORMALIZE_NONE, .chooser = CHOSEN_BY_FILE});
  }
}

dataset trainer_dataset(const shale_trainer *trainer, const shale_graph *graph, shale_matrix *const *inputs,
                        shale_matrix *const *targets) {
  return (dataset){
      .graph = graph, .inputs = inputs, .targets = targets, .weights = trainer->sample_weights, .ids = trainer->ids};
}

static shale_status check_losses(const shale_trainer *trainer) {
  const shale_model *model = trainer->model;
  const loss *losses = trainer->settings.losses;
  if (!losses[0].name) return REFUSE("the trainer has no loss; give it one, as in \"loss: mse\"");
  trainer_suit_outputs(trainer);
  for (int i = 0; i < model->output_count; i++)
    if (!loss_is_regression(&losses[i]) && model->outputs[i]->normalization.kind != NORMALIZE_NONE)
      return REFUSE("the output '%s' is normalised, which is for regression, but its loss is %s",
                    model->outputs[i]->name, losses[i].name);
  return SHALE_OK;
}

static shale_status suit_graph(const shale_trainer *trainer) {
  const shale_graph *graph = trainer->runner.all.domains[DOMAIN_SAMPLES].graph;
  return graph && trainer->settings.sums != SUMS_ORDINARY ? graph_find_outward(graph) : SHALE_OK;
}

shale_status trainer_take(shale_trainer *trainer, const char *call, const dataset *samples) {
  const shale_model *model = trainer->model;
  comm *comm = &model->context->comm;
  TRY(comm_check(comm, "shale_trainer_%s(step %lld, rate %g)", call, (long long)trainer->progress.steps,
                 trainer->progress.learning_rate));
  TRY(matrix_check_same(comm, "input", (const matrix *const *)samples->inputs, model->input_count));
  TRY(matrix_check_same(comm, "target", (const matrix *const *)samples->targets, model->output_count));
  TRY(matrix_check_same(comm, "sample weights or ids", (const matrix *[]){samples->weights, samples->ids}, 2));
  if (!samples->targets && strcmp(call, "forward") != 0) return REFUSE("shale_trainer_%s needs targets", call);
  if (samples->targets) TRY(check_losses(trainer));
  for (int i = 1; i < model->output_count; i++)
    if (samples->weights && model->outputs[i]->kind != model->outputs[0]->kind)
      return REFUSE("sample weights cannot serve both node and edge outputs");

  const int rollout = trainer->settings.rollout;
  if (rollout > 1 && strcmp(call, "forward") == 0) return REFUSE("a rollout takes whole steps, and not steps in parts");
  if (rollout)
    trainer->target_rows[0] = trainer->settings.losses->target_rows * (samples->steps ? samples->steps : rollout);
  TRY(runner_take(&trainer->runner, samples, trainer->target_rows));
  trainer->snapshots = samples->snapshots;
  if (samples->ids && !batch_is_divisible(&trainer->runner.all))
    WARN(comm, "sample ids have no effect with a graph, whose nodes have ids of their own");
  if (trainer->settings.micro_batch && !batch_is_divisible(&trainer->runner.all))
    WARN(comm, "micro_batch has no effect, since a step takes the whole graph; a block's recompute saves memory there");
  trainer->open = NULL;
  return suit_graph(trainer);
}

shale_status trainer_take_snapshot(shale_trainer *trainer, int64_t index) {
  if (!trainer->snapshots) return SHALE_OK;
  const dataset snapshot = trainer->snapshots->select(trainer->snapshots, index);
  TRY(runner_take_snapshot(&trainer->runner, &snapshot, trainer->target_rows));
  return suit_graph(trainer);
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

shale_status shale_trainer_report_loss(shale_trainer *trainer, double loss) {
  ENTER(trainer);
  TRY(comm_check(&trainer->model->context->comm, "shale_trainer_report_loss(%.17g)", loss));
  schedule_observe(&trainer->settings.schedule, &trainer->progress.plateau, loss);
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
  if (trainer_find_score(trainer, key, value)) return SHALE_OK;
  const struct {
    const char *key;
    double value;
  } metrics[] = {{"step_loss", p->step_loss},
                 {"train_loss", p->train_loss},
                 {"steps", (double)p->steps},
                 {"epochs", (double)p->epochs},
                 {"learning_rate", trainer_rate(trainer, p->epochs, p->steps)}};
  static const char *const score_keys[] = {"loss", "accuracy", "rmse", "r2"};
  suggestion nearest = {.typed = key};
  for (int i = 0; i < COUNT(metrics); i++) {
    suggestion_offer(&nearest, metrics[i].key);
    if (strcmp(key, metrics[i].key) != 0) continue;
    *value = metrics[i].value;
    return SHALE_OK;
  }
  for (int i = 0; i < COUNT(score_keys); i++) suggestion_offer(&nearest, score_keys[i]);
  return REFUSE("unknown metric '%s'%s", key, suggestion_phrase(&nearest).text);
}

/* Predictions beside their targets, for a look at some of the samples. */
#include "train/members.h"

enum { PREDICTED, TARGETS, WEIGHTS, MATRICES };

void trainer_record_comparison(shale_trainer *trainer, recording *recording, tape *tape, value **streams) {
  const shale_model *model = trainer->model;
  tape->setting.phase = tape->plan->phase = PHASE_EVALUATE;
  value **outputs =
      trainer_describe_model(trainer, tape, streams, model_describe_weights(tape, model), silencing_of(model, streams));
  const loss_term *terms = trainer_describe_targets(trainer, tape, streams);
  value **held = POOL_NEW(&tape->plan->pool, value *, MATRICES * (int64_t)model->output_count);
  if (!outputs || !terms || !held) return;

  for (int i = 0; i < model->output_count; i++) {
    value *targets = streams[stream_of_target(model, i)], **own = held + (ptrdiff_t)MATRICES * i;
    if (!loss_is_regression(terms[i].loss)) continue;
    own[PREDICTED] = trainer_describe_scaled(trainer, tape, i, tape_slice(tape, outputs[i], 0, targets->form.channels),
                                             describe_denormalized);
    own[TARGETS] = targets;
    own[WEIGHTS] =
        terms[i].given_weights ? terms[i].given_weights : tape_fill(tape, 1, form_with_channels(targets->form, 1));
  }
  tape_deliver(tape, held, MATRICES * model->output_count, recording->outputs);
  tape_lower(tape);
}

static shale_status fetch(pool *pool, const recording *r, matrix held, matrix *result) {
  *result = held = recording_resolve(r, held);
  if (held.device->host) return SHALE_OK;
  result->device = &held.context->cpu;
  *result = matrix_with_memory(pool, *result);
  TRY(comm_agree(&held.context->comm, pool->status));
  return matrix_move(&held, result, 0);
}

static shale_status compare_chunk(shale_trainer *trainer, pool *pool, int output, comparison *result) {
  runner *runner = &trainer->runner;
  comm *comm = &trainer->model->context->comm;
  recording *r = NULL;
  if (runner->supply) TRY(comm_agree(comm, runner_supply_chunk(runner, pool)));
  TRY(runner_feed(runner, FOR_COMPARISON, &runner->chunk, 0, &r));
  plan_run(&r->plan);

  const matrix *held = r->outputs + (ptrdiff_t)MATRICES * output;
  TRY(fetch(pool, r, held[PREDICTED], &result->predicted));
  TRY(fetch(pool, r, held[TARGETS], &result->targets));
  TRY(fetch(pool, r, held[WEIGHTS], &result->weights));
  return comm_agree(comm, SHALE_OK);
}

static shale_status compare_chunks(shale_trainer *trainer, pool *pool, const comparison_walk *walk) {
  runner *runner = &trainer->runner;
  const chunking chunking = runner_usual_chunking(runner);
  const int64_t all = trainer->snapshots ? trainer->snapshots->count : runner_count_chunks(runner, chunking);
  const int count = (int)MIN(all, walk->most);
  for (int i = 0; i < count; i++) {
    comparison some;
    pool_rewind(pool);
    TRY(trainer_take_snapshot(trainer, i * all / count));
    runner_select_chunk(runner, chunking, i * all / count);
    TRY(compare_chunk(trainer, pool, walk->output, &some));
    TRY(walk->visit(walk->argument, &some, i, count));
  }
  return SHALE_OK;
}

shale_status trainer_compare(shale_trainer *trainer, const dataset *samples, const comparison_walk *walk) {
  TRY(trainer_take(trainer, "compare", samples));
  TRY(runner_align(&trainer->runner));
  pool scratch = {0};
  const shale_status status = compare_chunks(trainer, &scratch, walk);
  pool_release(&scratch);
  return status;
}

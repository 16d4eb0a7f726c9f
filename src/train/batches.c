/* The batch source. */
#include "train/batches.h"

#include "train/shuffle.h"

static int64_t divide_up(int64_t a, int64_t b) { return a == 0 ? 0 : (a - 1) / b + 1; }

/* The samples' ids on the host. Without any of the caller's, their positions in rank order become the stream. */
static shale_status fetch_ids(runner *runner, const int64_t **result) {
  shale_context *context = runner->model->context;
  batch *all = &runner->all;
  matrix *stream = &all->streams[stream_of_ids(runner->model)];
  matrix host = matrix_allocate(&runner->call, context, &context->cpu, SHALE_I64, batch_layout(all, DOMAIN_SAMPLES, 1));
  TRY(comm_agree(&context->comm, runner->call.status));
  int64_t *ids = block_data(host.local);
  *result = ids;
  if (stream->context) return runner_transfer(stream, &host);

  for (int64_t i = 0; i < host.local.columns; i++) ids[i] = all->starts[context->comm.rank] + i;
  *stream = host;
  stream->device = all->streams[0].device;
  stream->local.address =
      (uintptr_t)device_mirror(stream->device, &runner->call, ids, host.local.columns, sizeof(int64_t));
  return comm_agree(&context->comm, runner->call.status);
}

/* The parts of a group must all know its samples' places, and samples that are worth splitting are few. */
static shale_status fetch_all_ids(runner *runner, const int64_t **result) {
  shale_context *context = runner->model->context;
  const distribution whole = {.rows = rule_whole(1), .columns = rule_whole(batch_size(&runner->all))};
  const matrix host = matrix_allocate(&runner->call, context, &context->cpu, SHALE_I64, whole);
  TRY(comm_agree(&context->comm, runner->call.status));
  *result = block_data(host.local);
  return matrix_move(&runner->all.streams[stream_of_ids(runner->model)], &host, 0);
}

static chunking micro_chunking(const batch_source *source) {
  return (chunking){.all_ranks = source->trainer->settings.micro_batch};
}

static shale_status open_samples(batch_source *source, int64_t batch) {
  shale_trainer *trainer = source->trainer;
  const int64_t micro_batch = trainer->settings.micro_batch, *ids = NULL;
  source->samples = batch_size(&trainer->runner.all);
  source->batch = MIN(batch, source->samples);
  source->steps = divide_up(source->samples, source->batch);
  if (source->steps == 0) return SHALE_OK;
  TRY(runner_align(&trainer->runner));
  TRY(fetch_ids(&trainer->runner, &ids));
  if (trainer->runner.all.grid.parts > 1) TRY(fetch_all_ids(&trainer->runner, &ids));
  return dealer_open(trainer, ids, source->batch, micro_batch ? MIN(micro_batch, source->batch) : source->batch,
                     &source->dealer);
}

shale_status batches_open_step(batch_source *source, shale_trainer *trainer) {
  runner *runner = &trainer->runner;
  const int64_t count = batch_size(&runner->all), micro_batch = trainer->settings.micro_batch;
  *source = (batch_source){.trainer = trainer, .steps = 1, .samples = count, .batch = count, .micro_batches = 1};
  if (micro_batch == 0 || micro_batch >= count || !batch_is_divisible(&runner->all)) return SHALE_OK;
  /* Which samples run together must then not depend on where they lie. */
  if (trainer->settings.sums != SUMS_ORDINARY) {
    TRY(open_samples(source, count));
    return batches_advance(source, 0);
  }
  source->micro_batches = runner_count_chunks(runner, micro_chunking(source));
  TRY(runner_align(runner));
  /* A sample draws its masks by its id, and not by its place in a micro-batch. */
  return fetch_ids(runner, &(const int64_t *){NULL});
}

/* Every rank has all the snapshots, so each orders them by itself. */
static shale_status open_snapshots(batch_source *source) {
  shale_trainer *trainer = source->trainer;
  pool *pool = &trainer->runner.call;
  source->steps = trainer->snapshots ? trainer->snapshots->count : 1;
  source->samples = trainer->snapshots ? trainer->snapshots->nodes : batch_size(&trainer->runner.all);
  source->batch = divide_up(source->samples, source->steps);
  if (source->steps == 1) return SHALE_OK;

  keyed *items = POOL_NEW(pool, keyed, 2 * source->steps);
  source->order = POOL_NEW(pool, int64_t, source->steps);
  TRY(comm_agree(&trainer->model->context->comm, items && source->order ? SHALE_OK : SHALE_ERROR_MEMORY));
  const shuffle order = shuffle_of_epoch(trainer->settings.shuffle, trainer->model->seed, trainer->progress.epochs);
  for (int64_t i = 0; i < source->steps; i++) items[i] = (keyed){.key = shuffle_key(order, i), .index = i};
  shuffle_sort(items, items + source->steps, source->steps);
  for (int64_t i = 0; i < source->steps; i++) source->order[i] = items[i].index;
  return SHALE_OK;
}

shale_status batches_open_epoch(batch_source *source, shale_trainer *trainer) {
  *source = (batch_source){.trainer = trainer, .micro_batches = 1};
  const double start = timer_now();
  TRY(batch_is_divisible(&trainer->runner.all) ? open_samples(source, trainer->settings.batch)
                                               : open_snapshots(source));
  trainer->model->context->comm.seconds[PHASE_INPUT] += timer_now() - start;
  return SHALE_OK;
}

shale_status batches_advance(batch_source *source, int64_t step) {
  const int64_t micro_batch = source->trainer->settings.micro_batch;
  source->step = step;
  if (source->order) TRY(trainer_take_snapshot(source->trainer, source->order[step]));
  if (!source->dealer) return SHALE_OK;
  if (micro_batch)
    source->micro_batches = divide_up(MIN(source->batch, source->samples - step * source->batch), micro_batch);
  return dealer_advance(source->dealer, step);
}

shale_status batches_feed(batch_source *source, int64_t micro_batch, recording_purpose purpose, int first_stream,
                          recording **result) {
  runner *runner = &source->trainer->runner;
  if (source->dealer) return dealer_feed(source->dealer, source->step, micro_batch, purpose, first_stream, result);
  if (source->micro_batches == 1) return runner_feed(runner, purpose, &runner->all, first_stream, result);
  runner_select_chunk(runner, micro_chunking(source), micro_batch);
  return runner_feed(runner, purpose, &runner->chunk, first_stream, result);
}

void batches_close(batch_source *source) {
  if (source->dealer) dealer_close(source->dealer);
}

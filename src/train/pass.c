/* One pass over the samples in mini-batches.
 *
 * Every sample has a position in the epoch. A batch is a run of positions, split evenly over the ranks. Samples travel
 * to the rank that needs them a window of many batches at a time, so a step itself sends none. */
#include "train/shuffle.h"
#include "train/trainer.h"

enum { WINDOW_BYTES = 8 << 20 };

/* Samples grouped by the other rank, each group in order of position. */
typedef struct {
  keyed *items;
  int64_t *next, *end; /* for each rank, within `items` */
} queues;

typedef struct {
  shale_trainer *trainer;
  comm *comm;
  pool *pool;
  samples *samples;
  device *device; /* the samples' */
  int64_t total, batch, share, window_batches;
  queues outgoing, incoming;

  /* The present window: a block for each stream, and the column there of each of this rank's places in a batch. */
  int64_t first_batch;
  block *window;
  int64_t *columns, *device_columns;
  void *staging; /* for one batch of a stream, if the model is on another device */
} pass;

static rule batch_rule(const pass *p, int64_t batch) {
  return rule_even(p->comm, OVER_ALL, MIN(p->batch, p->total - batch * p->batch));
}

/* The samples' ids on the host; without any of the caller's, their positions in rank order become the stream. */
static shale_status fetch_ids(pass *p, int64_t count, int64_t **ids) {
  shale_context *context = p->trainer->model->context;
  matrix *stream = &p->samples->streams[stream_of_ids(p->trainer->model)];
  matrix host =
      matrix_allocate(p->pool, context, &context->cpu, SHALE_I64, samples_layout(p->samples, p->comm, KIND_SAMPLE, 1));
  TRY(comm_agree(p->comm, p->pool->status));
  *ids = block_data(host.local);
  if (stream->context) return runner_transfer(stream, &host);
  for (int64_t i = 0; i < count; i++) (*ids)[i] = p->samples->starts[p->comm->rank] + i;
  *stream = host;
  stream->device = p->device;
  stream->local.address = (uintptr_t)device_mirror(p->device, p->pool, *ids, count, sizeof(int64_t));
  return SHALE_OK;
}

static shale_status order_samples(pass *p, int64_t count, keyed **ordered) {
  const shale_trainer *trainer = p->trainer;
  int64_t *ids = NULL;
  TRY(fetch_ids(p, count, &ids));
  keyed *items = *ordered = pool_reserve(p->pool, count, sizeof(keyed));
  shale_status status = p->pool->status;
  uint64_t key = philox_key(trainer->model->seed, PURPOSE_SHUFFLE, (uint64_t)trainer->progress.epochs);
  for (int64_t i = 0; status == SHALE_OK && i < count; i++) {
    if (ids[i] < 0) status = REFUSE("a sample's id is %lld; expected 0 or more", (long long)ids[i]);
    items[i] = (keyed){trainer->shuffle ? (int64_t)(philox_draw(key, (uint64_t)ids[i], 0) >> 1) : ids[i], i};
  }
  TRY(comm_agree(p->comm, status));
  return shuffle_positions(p->comm, p->pool, items, count);
}

static int owner_of(const pass *p, int64_t position) {
  rule split = batch_rule(p, position / p->batch);
  return rule_owner(&split, position % p->batch);
}

/* Queues of the given lengths, as yet empty. */
static queues make_queues(pass *p, const int64_t *counts) {
  queues q = {.next = POOL_NEW(p->pool, int64_t, p->comm->ranks), .end = POOL_NEW(p->pool, int64_t, p->comm->ranks)};
  int64_t total = 0;
  for (int rank = 0; q.next && q.end && rank < p->comm->ranks; total += counts[rank++])
    q.next[rank] = q.end[rank] = total;
  q.items = pool_reserve(p->pool, total, sizeof(keyed));
  return q;
}

/* Tells every rank, once for the epoch, which positions it will get from this one. */
static shale_status plan_deliveries(pass *p, const keyed *ordered, int64_t count) {
  int64_t *to = POOL_NEW(p->pool, int64_t, p->comm->ranks), *from = POOL_NEW(p->pool, int64_t, p->comm->ranks);
  TRY(comm_agree(p->comm, p->pool->status));
  for (int64_t i = 0; i < count; i++) to[owner_of(p, ordered[i].key)]++;
  comm_alltoall(p->comm, to, from, sizeof(int64_t));
  p->outgoing = make_queues(p, to);
  p->incoming = make_queues(p, from);
  TRY(comm_agree(p->comm, p->pool->status));
  for (int64_t i = 0; i < count; i++) p->outgoing.items[p->outgoing.end[owner_of(p, ordered[i].key)]++] = ordered[i];
  for (int rank = 0; rank < p->comm->ranks; rank++) p->incoming.end[rank] += from[rank];
  comm_alltoallv(p->comm, p->outgoing.items, to, p->incoming.items, from, sizeof(keyed));
  return SHALE_OK;
}

/* Takes from a rank's queue the samples with positions in [first, end). */
static int64_t dequeue(queues *q, int rank, int64_t first, int64_t end, const keyed **taken) {
  int64_t *next = &q->next[rank];
  while (*next < q->end[rank] && q->items[*next].key < first) ++*next;
  *taken = q->items + *next;
  while (*next < q->end[rank] && q->items[*next].key < end) ++*next;
  return q->items + *next - *taken;
}

/* A kernel that fills `to` with the listed columns of `from`. */
#define GATHER(from, to, listed)                                                                                       \
  ((kernel){                                                                                                           \
      .kind = KERNEL_COPY,                                                                                             \
      READS(from),                                                                                                     \
      WRITES(to),                                                                                                      \
      .copy = {.rows = (to).rows, .columns = (to).columns, .from_columns = selector_of_list(listed, (to).columns)}})

/* Records one stream's way into the window. `sent` and `heard` bound each rank's part of `leaving` and of the window.
 */
static void record_delivery(pass *p, plan *plan, int stream, const int64_t *leaving, const int64_t *sent,
                            const int64_t *heard) {
  const int ranks = p->comm->ranks, me = p->comm->rank;
  const block source = p->samples->streams[stream].local, window = p->window[stream];
  block *in = POOL_NEW(&plan->pool, block, ranks), *out = POOL_NEW(&plan->pool, block, ranks);
  int *to = POOL_NEW(&plan->pool, int, ranks), *from = POOL_NEW(&plan->pool, int, ranks);
  if (!plan_check(plan, SHALE_OK)) return;
  exchange messages = {EXCHANGE_MESSAGES, .in = in, .out = out, .to = to, .from = from};
  for (int rank = 0; rank < ranks; rank++) {
    block arriving = block_columns(window, heard[rank], heard[rank + 1] - heard[rank]);
    block packed = rank == me ? arriving : plan_buffer(plan, source.dtype, source.rows, sent[rank + 1] - sent[rank]);
    plan_kernel(plan, GATHER(source, packed, leaving + sent[rank]));
    if (rank != me && packed.columns > 0) {
      in[messages.inputs] = packed;
      to[messages.inputs++] = rank;
    }
    if (rank != me && arriving.columns > 0) {
      out[messages.outputs] = arriving;
      from[messages.outputs++] = rank;
    }
  }
  plan_exchange(plan, messages);
}

/* Lists the columns that leave for the window of positions [first, end), and notes where those that arrive will lie. */
static void list_window(pass *p, int64_t first, int64_t end, int64_t *leaving, int64_t *sent, int64_t *heard) {
  for (int rank = 0; rank < p->comm->ranks; rank++) {
    const keyed *taken = NULL;
    sent[rank + 1] = sent[rank] + dequeue(&p->outgoing, rank, first, end, &taken);
    for (int64_t i = sent[rank]; i < sent[rank + 1]; i++) leaving[i] = taken++->index;
    heard[rank + 1] = heard[rank] + dequeue(&p->incoming, rank, first, end, &taken);
    for (int64_t column = heard[rank]; column < heard[rank + 1]; column++, taken++) {
      int64_t batch = taken->key / p->batch;
      rule split = batch_rule(p, batch);
      p->columns[(batch - p->first_batch) * p->share + rule_before(&split, p->comm->rank, taken->key % p->batch)] =
          column;
    }
  }
}

static shale_status fill_window(pass *p, int64_t first_batch) {
  shale_context *context = p->trainer->model->context;
  const int ranks = p->comm->ranks;
  const int64_t first = first_batch * p->batch, end = first + p->window_batches * p->batch;
  plan *plan = context_plan(context, p->device);
  plan->phase = PHASE_INPUT;
  p->first_batch = first_batch;
  int64_t *sent = POOL_NEW(&plan->pool, int64_t, ranks + 1), *heard = POOL_NEW(&plan->pool, int64_t, ranks + 1);
  int64_t *leaving = pool_reserve(&plan->pool, MIN(end - first, p->samples->streams[0].local.columns), sizeof(int64_t));
  if (sent && heard && leaving) {
    list_window(p, first, end, leaving, sent, heard);
    const int64_t *listed = device_mirror(p->device, &plan->pool, leaving, sent[ranks], sizeof(int64_t));
    for (int i = 0; listed && i < stream_count(p->trainer->model); i++)
      if (p->samples->streams[i].context) record_delivery(p, plan, i, listed, sent, heard);
    p->device->upload(p->device, p->device_columns, p->columns, (size_t)heard[ranks] * sizeof(int64_t));
  }
  return context_run(context, true);
}

/* On one rank nothing travels: the samples themselves are the one window. */
static shale_status prepare(pass *p) {
  const shale_model *model = p->trainer->model;
  const bool alone = p->comm->ranks == 1;
  const int64_t count = p->samples->streams[0].local.columns, batches = (p->total + p->batch - 1) / p->batch;
  keyed *ordered = NULL;
  TRY(order_samples(p, count, &ordered));
  if (!alone) TRY(plan_deliveries(p, ordered, count));

  int64_t sample_bytes = 0;
  for (const matrix *m = p->samples->streams; m < p->samples->streams + stream_count(model); m++)
    sample_bytes += m->local.rows * (int64_t)dtype_size(m->local.dtype);
  const int64_t fitting = WINDOW_BYTES / MAX(sample_bytes, 1) / (p->batch / p->comm->ranks + 1);
  const rule split = batch_rule(p, 0);
  p->share = rule_count(&split, p->comm->rank);
  p->window_batches = alone ? batches : MIN(MAX(fitting, 1), batches);
  const int64_t places = p->window_batches * p->share;
  p->columns = pool_reserve(p->pool, places, sizeof(int64_t));
  p->device_columns = device_allocate(p->device, p->pool, places, sizeof(int64_t));
  p->window = POOL_NEW(p->pool, block, stream_count(model));
  if (p->device != model->device) p->staging = device_allocate(p->device, p->pool, p->share, 2 * (size_t)sample_bytes);
  for (int i = 0; p->window && i < stream_count(model); i++) {
    block own = p->samples->streams[i].local;
    p->window[i] = alone ? own : device_block(p->device, p->pool, own.dtype, own.rows, places);
  }
  TRY(comm_agree(p->comm, p->pool->status));
  for (int64_t i = 0; alone && i < count; i++) p->columns[i] = ordered[i].index;
  if (alone) p->device->upload(p->device, p->device_columns, p->columns, (size_t)count * sizeof(int64_t));
  return SHALE_OK;
}

static void feed(const pass *p, const recording *r, int64_t batch) {
  const shale_model *model = p->trainer->model;
  const int64_t *columns = p->device_columns + (batch - p->first_batch) * p->share;
  for (int i = 0; i < stream_count(model); i++) {
    const block to = plan_resolve(&r->plan, r->feeds[i].local);
    const size_t bytes = (size_t)block_entries(to) * dtype_size(to.dtype);
    if (bytes == 0) continue;
    const block gathered = p->staging ? block_of(p->staging, to.dtype, to.rows, to.columns, to.rows) : to;
    device_launch(p->device, &GATHER(p->window[i], gathered, columns));
    if (p->staging && p->device->host)
      model->device->upload(model->device, block_data(to), p->staging, bytes);
    else if (p->staging)
      p->device->download(p->device, block_data(to), p->staging, bytes);
  }
}

static shale_status take_batch(pass *p, int64_t batch) {
  runner *runner = &p->trainer->runner;
  const rule split = batch_rule(p, batch);
  const samples shape = {NULL, p->samples->streams, runner->chunk.starts};
  for (int rank = 0; rank < p->comm->ranks; rank++)
    shape.starts[rank + 1] = shape.starts[rank] + rule_count(&split, rank);
  recording *r = NULL;
  TRY(runner_prepare(runner, FOR_STEP, &shape, &r));
  double start = timer_now();
  feed(p, r, batch);
  p->comm->seconds[PHASE_INPUT] += timer_now() - start;
  return trainer_run_step(p->trainer, r);
}

/* On the CPU a request to stop rides on the next step's totals. The hosts vote instead where that would be too late:
 * after the last step, and on a GPU, which the host hears from dozens of steps later. */
static shale_status agree_on_stop(shale_trainer *trainer) {
  int32_t wanted = trainer->stop_wanted;
  comm_allreduce(&trainer->model->context->comm, OVER_ALL, &wanted, 1, SHALE_I32, REDUCE_MAX);
  if (wanted) TRY(trainer_settle(trainer));
  trainer->stop_agreed = wanted;
  return SHALE_OK;
}

static shale_status take_batches(pass *p) {
  shale_trainer *trainer = p->trainer;
  int64_t *batch = &trainer->progress.batches;
  for (int64_t refill = *batch; *batch * p->batch < p->total;) {
    if (p->comm->ranks > 1 && *batch == refill) {
      TRY(fill_window(p, *batch));
      refill += p->window_batches;
    }
    TRY(take_batch(p, *batch));
    ++*batch;
    const int64_t done = MIN(*batch * p->batch, p->total);
    if (trainer->observer && trainer->observer(trainer->user, done, p->total)) trainer->stop_wanted = true;
    if (!trainer->model->device->host || done == p->total) TRY(agree_on_stop(trainer));
    if (trainer->stop_agreed)
      return FAIL(SHALE_STOPPED, "stopped on request after step %lld", (long long)trainer->progress.steps);
  }
  return trainer_settle(trainer);
}

/* A place in an epoch means nothing among other samples. A checkpoint may lack their count. */
static shale_status find_place(const pass *p) {
  progress *place = &p->trainer->progress;
  const bool fits = place->samples ? place->samples == p->total : place->batches * p->batch < p->total;
  if (place->batches > 0 && !fits) {
    WARN(p->comm, "the epoch that was stopped had other samples than these %lld, so it starts again",
         (long long)p->total);
    TRY(trainer_settle(p->trainer));
    trainer_restart_epoch(p->trainer);
  }
  place->samples = p->total;
  return SHALE_OK;
}

static shale_status run(pass *p) {
  shale_trainer *trainer = p->trainer;
  double start = timer_now();
  TRY(prepare(p));
  p->comm->seconds[PHASE_INPUT] += timer_now() - start;
  TRY(find_place(p));
  trainer->stop_agreed = false;
  shale_status status = take_batches(p);
  trainer->stop_wanted = false;
  if (status == SHALE_OK || status == SHALE_STOPPED) return status;
  /* The steps that were taken stay, but the epoch is given up. */
  fault first = {0};
  fault_keep(&first, status);
  (void)trainer_settle(trainer);
  trainer_restart_epoch(trainer);
  return fault_report(&first);
}

shale_status shale_trainer_fit(shale_trainer *trainer, shale_matrix *const *inputs, shale_matrix *const *targets) {
  ENTER(trainer);
  runner *runner = &trainer->runner;
  comm *comm = &trainer->model->context->comm;
  if (trainer->model->uses_graph) return REFUSE("a model with graph layers takes whole graphs: use shale_trainer_step");
  TRY(trainer_take(trainer, "fit", NULL, inputs, targets));
  TRY(runner_align(runner));
  const int64_t total = runner->samples.starts[comm->ranks];
  pass p = {.trainer = trainer,
            .comm = comm,
            .pool = &runner->call,
            .samples = &runner->samples,
            .device = runner->samples.streams[0].device,
            .total = total,
            .batch = MIN(trainer->batch, total)};
  if (total > 0) TRY(run(&p));
  return shale_trainer_end_epoch(trainer);
}

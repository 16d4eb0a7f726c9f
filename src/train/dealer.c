/* Deals divisible samples out to the ranks, in mini-batches.
 *
 * Every sample has a position in the epoch. A *hand* is a run of positions that is split evenly over the ranks: a
 * batch, or a micro-batch. Samples travel to the rank that needs them a window of many batches at a time, so a step
 * itself sends none. Where a group of ranks shares each sample, it is the groups that are dealt to, and each part of
 * one exchanges only with the same part of the others.
 *
 * Samples that a supply can make anywhere do not travel, but are read ahead where they are needed. */
#include "train/batches.h"
#include "train/shuffle.h"

enum { WINDOW_BYTES = 8 << 20 };

/* Samples grouped by the other rank, each group in order of position. */
typedef struct {
  keyed *items;
  int64_t *next, *end; /* for each rank, within `items` */
} queues;

typedef struct dealer {
  runner *runner;
  comm *comm;
  pool *pool;
  const grid *grid;
  block *sources; /* by stream, with a column for each of this rank's samples */
  int64_t held;   /* the count of those */
  device *device; /* theirs */
  int64_t total, batch, hand;
  int64_t hands; /* in a batch */
  int64_t share; /* this rank's places in a hand */
  queues outgoing, incoming;

  /* The present window: a block for each stream, and the column there of each of this rank's places. */
  int64_t window_batches, first_batch, end_batch;
  block *window;
  int64_t *columns, *device_columns;
  void *staging; /* for one hand of a stream, if the model is on another device */

  read_ahead *reader; /* or NULL */
} dealer;

static bool is_read_ahead(const dealer *d, int stream) {
  return stream_is_supplied(d->runner, stream) && d->runner->supply->reaches_all;
}

static rule split_of(const dealer *d, int64_t batch, int64_t hand) {
  const int64_t in_batch = MIN(d->batch, d->total - batch * d->batch);
  return rule_by_group(d->grid, MIN(d->hand, in_batch - hand * d->hand));
}

/* Where a hand's places start in the window's list of columns. */
static int64_t first_place(const dealer *d, int64_t batch, int64_t hand) {
  return ((batch - d->first_batch) * d->hands + hand) * d->share;
}

static int owner_of(const dealer *d, int64_t position) {
  const rule split = split_of(d, position / d->batch, position % d->batch / d->hand);
  return grid_rank(d->grid, rule_owner(&split, position % d->batch % d->hand), d->grid->part);
}

/* Of a position that is this rank's. */
static int64_t place_of(const dealer *d, int64_t position) {
  const int64_t batch = position / d->batch, hand = position % d->batch / d->hand;
  const rule split = split_of(d, batch, hand);
  return first_place(d, batch, hand) + rule_before(&split, d->grid->group, position % d->batch % d->hand);
}

/* Orders all the samples on this rank alone, and keeps those of its group. */
static void keep_own(const dealer *d, keyed *items) {
  const sample_range own = batch_own_samples(&d->runner->all);
  shuffle_sort(items, items + d->total, d->total);
  for (int64_t position = 0, kept = 0; position < d->total; position++) {
    const int64_t index = items[position].index - own.first;
    if (index >= 0 && index < own.count) items[kept++] = (keyed){.key = position, .index = index};
  }
}

static shale_status order_samples(dealer *d, shuffle order, const int64_t *ids, keyed **ordered) {
  const bool has_all = d->grid->parts > 1;
  const int64_t count = has_all ? d->total : d->held;
  keyed *items = *ordered = pool_reserve(d->pool, count, (has_all ? 2 : 1) * sizeof(keyed));
  shale_status status = d->pool->status;
  for (int64_t i = 0; status == SHALE_OK && i < count; i++) {
    if (ids[i] < 0) status = REFUSE("a sample's id is %lld; expected 0 or more", (long long)ids[i]);
    items[i] = (keyed){.key = shuffle_key(order, ids[i]), .index = i};
  }
  TRY(comm_agree(d->comm, status));
  if (!has_all) return shuffle_positions(d->comm, d->pool, items, count);
  keep_own(d, items);
  return SHALE_OK;
}

/* Queues of the given lengths, as yet empty. */
static queues make_queues(dealer *d, const int64_t *counts) {
  queues q = {.next = POOL_NEW(d->pool, int64_t, d->comm->ranks), .end = POOL_NEW(d->pool, int64_t, d->comm->ranks)};
  int64_t total = 0;
  for (int rank = 0; q.next && q.end && rank < d->comm->ranks; total += counts[rank++])
    q.next[rank] = q.end[rank] = total;
  q.items = pool_reserve(d->pool, total, sizeof(keyed));
  return q;
}

/* Tells every rank, once for the epoch, which positions it will get from this one. */
static shale_status plan_deliveries(dealer *d, const keyed *ordered, int64_t count) {
  int64_t *to = POOL_NEW(d->pool, int64_t, d->comm->ranks), *from = POOL_NEW(d->pool, int64_t, d->comm->ranks);
  TRY(comm_agree(d->comm, d->pool->status));
  for (int64_t i = 0; i < count; i++) to[owner_of(d, ordered[i].key)]++;
  comm_alltoall(d->comm, to, from, sizeof(int64_t));
  d->outgoing = make_queues(d, to);
  d->incoming = make_queues(d, from);
  TRY(comm_agree(d->comm, d->pool->status));
  for (int64_t i = 0; i < count; i++) d->outgoing.items[d->outgoing.end[owner_of(d, ordered[i].key)]++] = ordered[i];
  for (int rank = 0; rank < d->comm->ranks; rank++) d->incoming.end[rank] += from[rank];
  comm_alltoallv(d->comm, d->outgoing.items, to, d->incoming.items, from, sizeof(keyed));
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

/* A kernel that fills `to` with the listed columns of `from`, or for NULL with the first ones. */
#define GATHER(from, to, listed)                                                                                       \
  ((kernel){                                                                                                           \
      .kind = KERNEL_COPY,                                                                                             \
      READS(from),                                                                                                     \
      WRITES(to),                                                                                                      \
      .copy = {.rows = (to).rows, .columns = (to).columns, .from_columns = selector_of_list(listed, (to).columns)}})

/* A supply's own samples that leave, in that order, in the plan's pool. */
static block supply_leaving(const dealer *d, plan *plan, int stream, const int64_t *leaving, int64_t count) {
  supply *from = d->runner->supply;
  const int64_t first = batch_own_samples(&d->runner->all).first;
  const block made = device_block(d->device, &plan->pool, d->sources[stream].dtype, d->sources[stream].rows, count);
  keyed *wanted = pool_reserve(&plan->pool, count, 2 * sizeof *wanted);
  if (!plan_check(plan, SHALE_OK)) return made;
  for (int64_t j = 0; j < count; j++) wanted[j] = (keyed){.key = first + leaving[j], .index = j};
  shuffle_sort(wanted, wanted + count, count);
  plan_check(plan, from->fill(from, stream_in_supply(d->runner->model, stream), wanted, count, made));
  return made;
}

/* Records one stream's way into the window. `sent` and `heard` bound each rank's part of `leaving` and of the window.
 */
static void record_delivery(dealer *d, plan *plan, int stream, const int64_t *leaving, const int64_t *sent,
                            const int64_t *heard) {
  const int ranks = d->comm->ranks, me = d->comm->rank;
  const bool supplied = stream_is_supplied(d->runner, stream);
  const block source = supplied ? supply_leaving(d, plan, stream, leaving, sent[ranks]) : d->sources[stream];
  const block window = d->window[stream];
  block *in = POOL_NEW(&plan->pool, block, ranks), *out = POOL_NEW(&plan->pool, block, ranks);
  int *to = POOL_NEW(&plan->pool, int, ranks), *from = POOL_NEW(&plan->pool, int, ranks);
  if (!plan_check(plan, SHALE_OK)) return;
  exchange messages = {.kind = EXCHANGE_MESSAGES, .in = in, .out = out, .to = to, .from = from};
  for (int rank = 0; rank < ranks; rank++) {
    block arriving = block_columns(window, heard[rank], heard[rank + 1] - heard[rank]);
    block packed = rank == me ? arriving : plan_buffer(plan, source.dtype, source.rows, sent[rank + 1] - sent[rank]);
    const block from_here = supplied ? block_columns(source, sent[rank], packed.columns) : source;
    plan_kernel(plan, GATHER(from_here, packed, supplied ? NULL : leaving + sent[rank]));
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
static void list_window(dealer *d, int64_t first, int64_t end, int64_t *leaving, int64_t *sent, int64_t *heard) {
  for (int rank = 0; rank < d->comm->ranks; rank++) {
    const keyed *taken = NULL;
    sent[rank + 1] = sent[rank] + dequeue(&d->outgoing, rank, first, end, &taken);
    for (int64_t i = sent[rank]; i < sent[rank + 1]; i++) leaving[i] = taken++->index;
    heard[rank + 1] = heard[rank] + dequeue(&d->incoming, rank, first, end, &taken);
    for (int64_t column = heard[rank]; column < heard[rank + 1]; column++)
      d->columns[place_of(d, taken++->key)] = column;
  }
}

static void upload_columns(const dealer *d) {
  const size_t bytes = (size_t)(d->window_batches * d->hands * d->share) * sizeof(int64_t);
  if (!d->device->host) d->device->upload(d->device, d->device_columns, d->columns, bytes);
}

static shale_status fill_window(dealer *d, int64_t first_batch) {
  shale_context *context = d->runner->model->context;
  const int ranks = d->comm->ranks;
  const int64_t first = first_batch * d->batch, end = first + d->window_batches * d->batch;
  plan *plan = context_plan(context, d->device);
  plan->phase = PHASE_INPUT;
  d->first_batch = first_batch;
  d->end_batch = first_batch + d->window_batches;
  int64_t *sent = POOL_NEW(&plan->pool, int64_t, ranks + 1), *heard = POOL_NEW(&plan->pool, int64_t, ranks + 1);
  int64_t *leaving = pool_reserve(&plan->pool, MIN(end - first, d->held), sizeof(int64_t));
  if (sent && heard && leaving) {
    list_window(d, first, end, leaving, sent, heard);
    const int64_t *listed = device_mirror(d->device, &plan->pool, leaving, sent[ranks], sizeof(int64_t));
    for (int i = 0; listed && i < stream_count(d->runner->model); i++)
      if (d->sources[i].rows > 0 && !is_read_ahead(d, i)) record_delivery(d, plan, i, listed, sent, heard);
    upload_columns(d);
  }
  return context_run(context, true);
}

/* A rank's share of one sample: the same on all ranks, or this one's own. */
static int64_t bytes_of_sample(const dealer *d, bool own) {
  int64_t bytes = 0;
  for (int i = 0; i < stream_count(d->runner->model); i++) {
    const matrix *stream = &d->runner->all.streams[i];
    const int64_t cells = stream->grid ? grid_cells(stream->grid->shape) / d->grid->parts : 1;
    bytes += (own ? d->sources[i].rows : stream->local.rows * cells) * (int64_t)dtype_size(stream->local.dtype);
  }
  return bytes;
}

/* In one group nothing travels: the samples themselves are the one window. */
static shale_status make_window(dealer *d, const keyed *ordered) {
  const shale_model *model = d->runner->model;
  const bool alone = d->grid->groups == 1;
  const int64_t batches = (d->total - 1) / d->batch + 1;
  const int64_t fitting =
      WINDOW_BYTES / MAX(bytes_of_sample(d, false), 1) / (d->hands * (d->hand / d->grid->groups + 1));
  d->window_batches = alone ? batches : MIN(MAX(fitting, 1), batches);

  const int64_t places = d->window_batches * d->hands * d->share;
  d->columns = POOL_NEW(d->pool, int64_t, places);
  d->device_columns = d->device->host ? d->columns : device_allocate(d->device, d->pool, places, sizeof(int64_t));
  d->window = POOL_NEW(d->pool, block, stream_count(model));
  if (d->device != model->device)
    d->staging = device_allocate(d->device, d->pool, d->share, 2 * (size_t)MAX(bytes_of_sample(d, true), 1));
  for (int i = 0; d->window && i < stream_count(model); i++) {
    const block own = d->sources[i];
    d->window[i] = alone || is_read_ahead(d, i) ? own : device_block(d->device, d->pool, own.dtype, own.rows, places);
  }
  TRY(comm_agree(d->comm, d->pool->status));
  if (!alone) return SHALE_OK;

  d->end_batch = batches;
  for (int64_t i = 0; i < d->total; i++)
    d->columns[i / d->batch * d->hands * d->hand + i % d->batch] = ordered[i].index;
  upload_columns(d);
  return SHALE_OK;
}

static shale_status open_reader(dealer *d, const keyed *ordered) {
  epoch_places epoch = {.batches = (d->total - 1) / d->batch + 1,
                        .places = d->hands * d->share,
                        .batch_bytes = bytes_of_sample(d, false) * d->hands * ((d->hand - 1) / d->grid->groups + 1)};
  int64_t *samples = pool_reserve(d->pool, epoch.batches * epoch.places, sizeof *samples);
  epoch.samples = samples;
  d->reader = read_ahead_open(d->runner, d->sources, epoch);
  TRY(comm_agree(d->comm, d->pool->status));

  for (int64_t place = 0; place < epoch.batches * epoch.places; place++) samples[place] = -1;
  for (int64_t i = 0; i < d->total && d->grid->groups == 1; i++) samples[place_of(d, i)] = ordered[i].index;
  for (int group = 0; group < d->grid->groups && d->incoming.next; group++) {
    const int rank = grid_rank(d->grid, group, d->grid->part);
    const int64_t first = d->runner->all.starts[grid_rank(d->grid, group, 0)];
    for (int64_t i = d->incoming.next[rank]; i < d->incoming.end[rank]; i++)
      samples[place_of(d, d->incoming.items[i].key)] = first + d->incoming.items[i].index;
  }
  return SHALE_OK;
}

shale_status dealer_open(shale_trainer *trainer, const int64_t *ids, int64_t batch, int64_t micro_batch,
                         dealer **result) {
  runner *runner = &trainer->runner;
  comm *comm = &trainer->model->context->comm;
  dealer *d = *result = POOL_NEW(&runner->call, dealer, 1);
  block *sources = POOL_NEW(&runner->call, block, stream_count(trainer->model));
  TRY(comm_agree(comm, d && sources ? SHALE_OK : SHALE_ERROR_MEMORY));

  const grid *g = &runner->all.grid;
  const int64_t held = batch_own_samples(&runner->all).count;
  for (int i = 0; i < stream_count(trainer->model); i++) sources[i] = block_by_sample(g, &runner->all.streams[i], held);
  const rule split = rule_by_group(g, micro_batch);
  *d = (dealer){.runner = runner,
                .comm = comm,
                .pool = &runner->call,
                .grid = g,
                .sources = sources,
                .held = held,
                .device = runner->all.streams[0].device,
                .total = batch_size(&runner->all),
                .batch = batch,
                .hand = micro_batch,
                .hands = (batch - 1) / micro_batch + 1,
                .share = rule_count(&split, g->group)};

  const shuffle order = shuffle_of_epoch(trainer->settings.shuffle, trainer->model->seed, trainer->progress.epochs);

  keyed *ordered = NULL;
  TRY(order_samples(d, order, ids, &ordered));
  if (g->groups > 1) TRY(plan_deliveries(d, ordered, held));
  if (runner->supply && runner->supply->reaches_all) TRY(open_reader(d, ordered));
  return make_window(d, ordered);
}

shale_status dealer_advance(dealer *dealer, int64_t step) {
  const double start = timer_now();
  if (dealer->reader) TRY(read_ahead_advance(dealer->reader, step));
  dealer->comm->seconds[PHASE_INPUT] += timer_now() - start;
  return step < dealer->end_batch ? SHALE_OK : fill_window(dealer, step);
}

void dealer_close(dealer *dealer) {
  if (dealer->reader) read_ahead_close(dealer->reader);
}

static void feed_stream(const dealer *d, block from, const int64_t *columns, block to) {
  device *models = d->runner->model->device;
  const size_t bytes = (size_t)block_entries(to) * dtype_size(to.dtype);
  if (bytes == 0) return;
  const block gathered = d->staging ? block_of(d->staging, to.dtype, to.rows, to.columns, to.rows) : to;
  device_launch(d->device, &GATHER(from, gathered, columns));
  if (d->staging && d->device->host)
    models->upload(models, block_data(to), d->staging, bytes);
  else if (d->staging)
    d->device->download(d->device, block_data(to), d->staging, bytes);
}

shale_status dealer_feed(dealer *dealer, int64_t step, int64_t micro_batch, recording_purpose purpose, int first_stream,
                         recording **result) {
  runner *runner = dealer->runner;
  /* Of its streams, a recording asks only which are there, their rows and their grids. */
  batch shape = {.streams = runner->all.streams, .starts = runner->chunk.starts, .grid = *dealer->grid};
  batch_set_domains(&shape, NULL, split_of(dealer, step, micro_batch));
  TRY(runner_prepare(runner, purpose, &shape, result));

  const recording *r = *result;
  const double start = timer_now();
  const int64_t *columns = dealer->device_columns + first_place(dealer, step, micro_batch);
  for (int i = first_stream; i < stream_count(runner->model); i++) {
    const matrix feed = recording_resolve(r, r->feeds[i]);
    const block to = block_by_sample(dealer->grid, &feed, batch_own_samples(&shape).count);
    if (is_read_ahead(dealer, i))
      feed_stream(dealer, read_ahead_samples(dealer->reader, i, step, micro_batch * dealer->share), NULL, to);
    else
      feed_stream(dealer, dealer->window[i], columns, to);
  }
  dealer->comm->seconds[PHASE_INPUT] += timer_now() - start;
  return SHALE_OK;
}

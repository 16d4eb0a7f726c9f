/* Reads a supply's samples a window ahead of the steps, in a thread of its own, which sends no message. */
#include "train/batches.h"
#include "train/shuffle.h"

#include <pthread.h>

typedef struct {
  int64_t first_batch; /* -1 while it has none */
  block *streams;
  fault fault;
} window;

struct read_ahead {
  runner *runner;
  epoch_places epoch;
  int64_t window_batches;
  window present, next;
  keyed *wanted; /* with as much room to spare */
  pthread_t thread;
  bool running;
};

static block *allocate_streams(const read_ahead *self, const block *sources) {
  runner *runner = self->runner;
  block *streams = POOL_NEW(&runner->call, block, stream_count(runner->model));
  for (int i = 0; streams && i < stream_count(runner->model); i++)
    if (stream_is_supplied(runner, i))
      streams[i] = device_block(&runner->model->context->cpu, &runner->call, sources[i].dtype, sources[i].rows,
                                self->window_batches * self->epoch.places);
  return streams;
}

read_ahead *read_ahead_open(runner *runner, const block *sources, epoch_places places) {
  read_ahead *self = POOL_NEW(&runner->call, read_ahead, 1);
  if (!self) return NULL;
  self->runner = runner;
  self->epoch = places;
  self->window_batches = MIN(MAX(runner->supply->window_bytes / MAX(places.batch_bytes, 1), 1), places.batches);
  self->present = (window){.first_batch = -1, .streams = allocate_streams(self, sources)};
  self->next = (window){.first_batch = -1, .streams = allocate_streams(self, sources)};
  self->wanted = pool_reserve(&runner->call, self->window_batches * places.places, 2 * sizeof(keyed));
  return self;
}

/* Samples are read in the files' order. */
static shale_status fill(const read_ahead *self, const window *w) {
  const runner *runner = self->runner;
  const int64_t batches = MIN(self->window_batches, self->epoch.batches - w->first_batch);
  const int64_t *samples = self->epoch.samples + w->first_batch * self->epoch.places;
  int64_t count = 0;
  for (int64_t place = 0; place < batches * self->epoch.places; place++)
    if (samples[place] >= 0) self->wanted[count++] = (keyed){.key = samples[place], .index = place};
  shuffle_sort(self->wanted, self->wanted + count, count);

  for (int i = 0; i < stream_count(runner->model); i++)
    if (w->streams[i].rows > 0)
      TRY(runner->supply->fill(runner->supply, stream_in_supply(runner->model, i), self->wanted, count, w->streams[i]));
  return SHALE_OK;
}

static void *fill_next(void *argument) {
  read_ahead *self = argument;
  fault_keep(&self->next.fault, fill(self, &self->next));
  return NULL;
}

void read_ahead_close(read_ahead *reader) {
  if (reader->running) pthread_join(reader->thread, NULL);
  reader->running = false;
}

/* If no thread can be had, the window is read when it is needed. */
shale_status read_ahead_advance(read_ahead *reader, int64_t batch) {
  if (reader->present.first_batch >= 0 && batch < reader->present.first_batch + reader->window_batches) return SHALE_OK;
  const bool is_read = reader->running;
  read_ahead_close(reader);
  if (!is_read || reader->next.first_batch != batch) {
    reader->next.first_batch = batch;
    fill_next(reader);
  }
  TRY(comm_agree(&reader->runner->model->context->comm, fault_report(&reader->next.fault)));

  const window done = reader->present;
  reader->present = reader->next;
  reader->next = (window){.first_batch = batch + reader->window_batches, .streams = done.streams};
  if (reader->next.first_batch < reader->epoch.batches)
    reader->running = pthread_create(&reader->thread, NULL, fill_next, reader) == 0;
  return SHALE_OK;
}

block read_ahead_samples(const read_ahead *reader, int stream, int64_t batch, int64_t place) {
  const block all = reader->present.streams[stream];
  const int64_t first = (batch - reader->present.first_batch) * reader->epoch.places + place;
  return block_columns(all, first, all.columns - first);
}

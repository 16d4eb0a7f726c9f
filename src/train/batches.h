/* The batch source: where the steps of an epoch, or a caller's own step, get their samples from.
 *
 * It deals out *items*, in the order of the one shuffle. Divisible samples are items each, which the dealer brings to
 * the ranks that need them. On any other domain an item is a whole snapshot, and stays where it lies. */
#ifndef TRAIN_BATCHES_H
#define TRAIN_BATCHES_H

#include "train/members.h"

typedef struct {
  shale_trainer *trainer;
  int64_t steps;
  int64_t samples, batch; /* in all the steps, and in one that is full */

  struct dealer *dealer; /* NULL if the samples stay where they lie */
  int64_t *order;        /* of the snapshots, or NULL */

  int64_t step, micro_batches; /* the present step, and how many it has */
} batch_source;

/* Both are for the samples that the runner has taken, and have their memory from its pool for the call. The first is
 * one step on all of them, and the second the present epoch. Collective. */
shale_status batches_open_step(batch_source *source, shale_trainer *trainer);
shale_status batches_open_epoch(batch_source *source, shale_trainer *trainer);

/* Goes on to a step, which is later than the one before. Collective. */
shale_status batches_advance(batch_source *source, int64_t step);

/* As runner_feed, for one of the present step's micro-batches. */
shale_status batches_feed(batch_source *source, int64_t micro_batch, recording_purpose purpose, int first_stream,
                          recording **result);

/* Ends an epoch's source, which may still be reading ahead. Local. */
void batches_close(batch_source *source);

/* Takes the present step. */
shale_status trainer_run_step(batch_source *source);

/* ---- dealer.c ---- */

/* `ids` has those of this rank's samples on the host, or of all if the grid has several parts. A step takes `batch`
 * samples, `micro_batch` at a time. */
shale_status dealer_open(shale_trainer *trainer, const int64_t *ids, int64_t batch, int64_t micro_batch,
                         struct dealer **result);
shale_status dealer_advance(struct dealer *dealer, int64_t step);
shale_status dealer_feed(struct dealer *dealer, int64_t step, int64_t micro_batch, recording_purpose purpose,
                         int first_stream, recording **result);
void dealer_close(struct dealer *dealer);

/* ---- read_ahead.c: a supply's samples for this rank's places in the epoch, a window of batches at a time ---- */

typedef struct read_ahead read_ahead;

/* Each batch has as many places, and `samples` has the number of each one's sample, or -1. */
typedef struct {
  const int64_t *samples;
  int64_t batches, places;
  int64_t batch_bytes; /* the same on all ranks */
} epoch_places;

/* `sources` has the rows and the dtype of each stream. A failure is left in the runner's pool for the call. Local. */
read_ahead *read_ahead_open(runner *runner, const block *sources, epoch_places places);

/* Waits for the window with a batch, and has the next one read meanwhile. Collective. */
shale_status read_ahead_advance(read_ahead *reader, int64_t batch);

/* A stream's samples from a place of the present batch on. */
block read_ahead_samples(const read_ahead *reader, int stream, int64_t batch, int64_t place);

void read_ahead_close(read_ahead *reader);

#endif

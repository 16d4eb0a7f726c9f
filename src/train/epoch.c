/* The epoch loop, for samples and for graphs, and the one way to stop it. */
#include "train/batches.h"

#include <math.h>

/* On the CPU a request to stop rides on the next step's totals. The hosts vote instead where that would be too late:
 * on a GPU, which the host hears from dozens of steps later, and after the last step of samples, for shale_trainer_fit
 * to report it. A job needs no such last word, since it has a vote of its own between epochs. */
static shale_status agree_on_stop(shale_trainer *trainer) {
  int32_t wanted = trainer->stop_wanted;
  comm_allreduce(&trainer->model->context->comm, OVER_ALL, &wanted, 1, SHALE_I32, REDUCE_MAX);
  if (wanted) TRY(trainer_settle(trainer));
  trainer->stop_agreed = wanted;
  return SHALE_OK;
}

static shale_status take_steps(batch_source *source) {
  shale_trainer *trainer = source->trainer;
  progress *place = &trainer->progress;
  while (place->batches < source->steps) {
    TRY(batches_advance(source, place->batches));
    TRY(trainer_run_step(source));
    place->batches++;

    const int64_t done = MIN(place->batches * source->batch, source->samples);
    if (trainer->observer && trainer->observer(trainer->user, done, source->samples)) trainer->stop_wanted = true;
    if (!trainer->model->device->host || (source->dealer && place->batches == source->steps))
      TRY(agree_on_stop(trainer));
    if (trainer->stop_agreed) return FAIL(SHALE_STOPPED, "stopped on request after step %lld", (long long)place->steps);
  }
  return trainer_settle(trainer);
}

/* A place in an epoch means nothing among other samples. A checkpoint of the first release lacks their count, and had
 * snapshots in another order. */
static shale_status find_place(const batch_source *source) {
  shale_trainer *trainer = source->trainer;
  comm *comm = &trainer->model->context->comm;
  progress *place = &trainer->progress;
  const bool fits = place->samples ? place->samples == source->samples : place->batches < source->steps;
  const bool other_order = !place->samples && source->order && trainer->settings.shuffle;
  if (place->batches > 0 && (!fits || other_order)) {
    if (fits)
      WARN(comm, "the epoch that was stopped had its snapshots in another order, so it starts again");
    else
      WARN(comm, "the epoch that was stopped had other samples than these %lld, so it starts again",
           (long long)source->samples);
    TRY(trainer_settle(trainer));
    trainer_restart_epoch(trainer);
  }
  place->samples = source->samples;
  return SHALE_OK;
}

static shale_status run_epoch(batch_source *source) {
  shale_trainer *trainer = source->trainer;
  TRY(find_place(source));
  trainer->stop_agreed = false;
  shale_status status = take_steps(source);
  trainer->stop_wanted = false;
  if (status == SHALE_OK || status == SHALE_STOPPED) return status;
  /* The steps that were taken stay, but the epoch is given up. */
  fault first = {0};
  fault_keep(&first, status);
  (void)trainer_settle(trainer);
  trainer_restart_epoch(trainer);
  return fault_report(&first);
}

shale_status trainer_fit(shale_trainer *trainer, const dataset *samples) {
  batch_source source;
  TRY(trainer_take(trainer, "fit", samples));
  TRY(batches_open_epoch(&source, trainer));
  const shale_status status = source.steps > 0 ? run_epoch(&source) : SHALE_OK;
  batches_close(&source);
  return status == SHALE_OK ? shale_trainer_end_epoch(trainer) : status;
}

shale_status shale_trainer_fit(shale_trainer *trainer, shale_matrix *const *inputs, shale_matrix *const *targets) {
  ENTER(trainer);
  if (trainer->model->uses_graph) return REFUSE("a model with graph layers takes whole graphs: use shale_trainer_step");
  const dataset samples = trainer_dataset(trainer, NULL, inputs, targets);
  return trainer_fit(trainer, &samples);
}

void trainer_restart_epoch(shale_trainer *trainer) {
  progress *p = &trainer->progress;
  p->loss_sum = p->weight_sum = 0;
  p->batches = p->samples = 0;
  trainer_resume(trainer);
}

shale_status shale_trainer_end_epoch(shale_trainer *trainer) {
  ENTER(trainer);
  TRY(comm_check(&trainer->model->context->comm, "shale_trainer_end_epoch"));
  TRY(trainer_settle(trainer));
  progress *p = &trainer->progress;
  p->train_loss = p->weight_sum != 0 ? p->loss_sum / p->weight_sum : NAN;
  p->epochs++;
  trainer_restart_epoch(trainer);
  return SHALE_OK;
}

/* Evaluation: the loss and the scores of a model on given samples, taken in chunks. */
#include "train/trainer.h"

#include <math.h>
#include <string.h>

/* After each output's totals come, for each feature of a regression's first output, these weighted sums. */
enum { SUM_SQUARED_ERRORS, SUM_TARGETS, SUM_SQUARED_TARGETS, SUMS };

static int64_t totals_count(const shale_trainer *trainer) { return (int64_t)trainer->model->output_count * TOTALS; }

static int64_t scored_width(const shale_trainer *t) {
  return t->losses[0].regression ? t->model->outputs[0]->width : 0;
}

int64_t trainer_score_count(const shale_trainer *trainer) {
  return totals_count(trainer) + SUMS * scored_width(trainer);
}

static block widened(plan *plan, block b) {
  block wide = plan_buffer(plan, SHALE_F64, b.rows, b.columns);
  plan_copy(plan, b, wide, false);
  return wide;
}

void trainer_record_evaluation(shale_trainer *trainer, tape *tape, value **streams) {
  static const char *const sums[SUMS] = {"where(c == 0, 0, c * square(a - b))", "where(c == 0, 0, c * b)",
                                         "where(c == 0, 0, c * square(b))"};
  const shale_model *model = trainer->model;
  plan *plan = tape->plan;
  plan->phase = PHASE_EVALUATE;
  const int64_t count = totals_count(trainer), width = scored_width(trainer);
  const block totals = plan_buffer(plan, SHALE_F64, count, 1);
  const loss_term *terms = trainer_record_losses(trainer, tape, streams, totals);
  plan_copy(plan, totals, block_part(trainer->scored, 0, count, 0, 1), true);
  if (!terms || width == 0) return;
  /* Errors are in the targets' own units. */
  value *output = tape_denormalize(tape, terms[0].output, &model->outputs[0]->normalization);
  block in[] = {widened(plan, output->matrix.local), widened(plan, streams[stream_of_target(model, 0)]->matrix.local),
                widened(plan, terms[0].weights)};
  for (int i = 0; i < SUMS; i++) {
    block entries = plan_buffer(plan, SHALE_F64, width, in[0].columns);
    PLAN_MAP(plan, sums[i], .inputs = 3, .in = in, WRITES(entries));
    plan_reduce(plan, REDUCE_SUM, true, entries, block_part(trainer->scored, count + i * width, width, 0, 1), true);
  }
}

/* R^2 is the mean of the features', as in scikit-learn, where a constant target scores 1 if it is met and else 0. */
static void score_regression(scores *s, const double *sums, int64_t width, double weight) {
  double errors = 0, r2 = 0;
  for (int64_t i = 0; i < width; i++) {
    double error = sums[SUM_SQUARED_ERRORS * width + i], total = sums[SUM_TARGETS * width + i];
    double squares = sums[SUM_SQUARED_TARGETS * width + i], spread = squares - total * total / weight;
    errors += error;
    r2 += spread > 1e-14 * squares ? 1 - error / spread : error == 0;
  }
  s->rmse = sqrt(errors / (weight * (double)width));
  s->r2 = r2 / (double)width;
}

static void score(void *argument, int thread, int threads) {
  shale_trainer *trainer = argument;
  const double *sums = trainer->score_sums;
  scores s = {0, NAN, NAN, NAN};
  for (const double *t = sums; t < sums + totals_count(trainer); t += TOTALS) s.loss += t[TOTAL_LOSS] / t[TOTAL_WEIGHT];
  if (!trainer->losses[0].regression)
    s.accuracy = sums[TOTAL_CORRECT] / sums[TOTAL_WEIGHT];
  else if (sums[TOTAL_WEIGHT] != 0)
    score_regression(&s, sums + totals_count(trainer), scored_width(trainer), sums[TOTAL_WEIGHT]);
  trainer->scores = s;
}

shale_status shale_trainer_evaluate(shale_trainer *trainer, const shale_graph *graph, shale_matrix *const *inputs,
                                    shale_matrix *const *targets) {
  runner *runner = &trainer->runner;
  device *device = trainer->model->device;
  comm *comm = &trainer->model->context->comm;
  const shale_matrix *ids = trainer->ids;
  trainer->ids = NULL; /* nothing is drawn, and these may be other samples than the ids belong to */
  shale_status status = trainer_take(trainer, "evaluate", graph, inputs, targets);
  trainer->ids = ids;
  TRY(status);
  TRY(runner_align(runner));

  double *sums = trainer->score_sums;
  const int64_t count = trainer_score_count(trainer), limit = runner_chunk_limit(runner);
  const size_t bytes = (size_t)count * sizeof(double);
  device->upload(device, block_data(trainer->scored), memset(sums, 0, bytes), bytes);
  for (int64_t first = 0; runner_chunk(runner, first, limit); first += limit) {
    recording *r = NULL;
    TRY(runner_prepare(runner, FOR_EVALUATION, &runner->chunk, &r));
    TRY(runner_feed(runner, r, &runner->chunk));
    plan_run(&r->plan);
  }
  device->download(device, sums, block_data(trainer->scored), bytes);
  TRY(comm_agree(comm, device_finish(device)));
  comm_allreduce(comm, OVER_ALL, sums, count, SHALE_F64, REDUCE_SUM);
  for (int64_t i = TOTAL_BAD_LABELS; i < totals_count(trainer); i += TOTALS)
    if (sums[i] != 0) return loss_refuse_labels(sums[i]);
  device_parallel(1, score, trainer);
  return SHALE_OK;
}

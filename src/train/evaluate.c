/* Evaluation: the loss and the scores of a model on given samples, taken in chunks. */
#include "layers/survey.h"
#include "train/trainer.h"

#include <math.h>
#include <string.h>

/* A set's sums are each output's totals, and then two runs with an entry for each feature of a regression's first
 * output: the weighted sum of its squared errors, and what those errors are first scaled by, so that no square
 * overflows or underflows. */
static int64_t totals_count(const shale_trainer *trainer) { return (int64_t)trainer->model->output_count * TOTALS; }

static int64_t scored_width(const shale_trainer *t) {
  return t->losses[0].regression ? t->model->outputs[0]->width : 0;
}

void trainer_allocate_scoresheet(shale_trainer *trainer) {
  pool *pool = &trainer->pool;
  const int64_t width = scored_width(trainer), count = totals_count(trainer) + 2 * width;
  trainer->sheet = (scoresheet){.errors = POOL_NEW(pool, double, width),
                                .spreads = POOL_NEW(pool, double, width),
                                .sums = POOL_NEW(pool, double, count),
                                .device_sums = device_block(trainer->model->device, pool, SHALE_F64, count, 1)};
}

void trainer_record_evaluation(shale_trainer *trainer, tape *tape, value **streams) {
  const shale_model *model = trainer->model;
  plan *plan = tape->plan;
  plan->phase = PHASE_EVALUATE;
  const int64_t count = totals_count(trainer), width = scored_width(trainer);
  const block sums = trainer->sheet.device_sums, totals = plan_buffer(plan, SHALE_F64, count, 1);
  const loss_term *terms = trainer_record_losses(trainer, tape, streams, totals);
  plan_copy(plan, totals, block_part(sums, 0, count, 0, 1), true);
  if (!terms || width == 0) return;

  /* Errors are in the targets' own units. */
  value *output =
      tape_cast(tape, tape_denormalize(tape, terms[0].output, &model->outputs[0]->normalization), SHALE_F64);
  const block targets = streams[stream_of_target(model, 0)]->matrix.local;
  const block weights = plan_buffer(plan, SHALE_F64, 1, targets.columns);
  const block squares = plan_buffer(plan, SHALE_F64, width, targets.columns);
  plan_copy(plan, terms[0].weights, weights, false);
  PLAN_MAP(plan, "where(c == 0, 0, c * square(a * d - b * d))",
           READS(output->matrix.local, targets, weights, block_part(sums, count + width, width, 0, 1)),
           WRITES(squares));
  plan_reduce(plan, REDUCE_SUM, true, squares, block_part(sums, count, width, 0, 1), true);
}

/* Zeroes the sums, and for a regression surveys the targets and chooses the scales. */
static shale_status begin_set(shale_trainer *trainer, survey *targets) {
  const shale_model *model = trainer->model;
  const matrix *streams = trainer->runner.samples.streams, *weights = &streams[stream_of_weights(model)];
  const scoresheet *sheet = &trainer->sheet;
  const int64_t width = scored_width(trainer);
  const size_t bytes = (size_t)sheet->device_sums.rows * sizeof(double);
  memset(sheet->sums, 0, bytes);
  if (width > 0)
    TRY(survey_samples(&trainer->runner.call, &streams[stream_of_target(model, 0)], weights->context ? weights : NULL,
                       SURVEY_FOR_SCORES, targets));
  double *scales = sheet->sums + totals_count(trainer) + width;
  for (int64_t i = 0; i < width; i++)
    scales[i] = survey_scale(targets->deviation[i] != 0 ? targets->deviation[i] : targets->mean[i]);
  model->device->upload(model->device, block_data(sheet->device_sums), sheet->sums, bytes);
  return SHALE_OK;
}

static shale_status sum_set(shale_trainer *trainer) {
  runner *runner = &trainer->runner;
  device *device = trainer->model->device;
  comm *comm = &trainer->model->context->comm;
  const int64_t limit = runner_chunk_limit(runner), count = totals_count(trainer) + scored_width(trainer);
  for (int64_t first = 0; runner_chunk(runner, first, limit); first += limit) {
    recording *r = NULL;
    TRY(runner_prepare(runner, FOR_EVALUATION, &runner->chunk, &r));
    TRY(runner_feed(runner, r, &runner->chunk));
    plan_run(&r->plan);
  }
  double *sums = trainer->sheet.sums;
  device->download(device, sums, block_data(trainer->sheet.device_sums), (size_t)count * sizeof(double));
  TRY(comm_agree(comm, device_finish(device)));
  comm_allreduce(comm, OVER_ALL, sums, count, SHALE_F64, REDUCE_SUM);
  for (int64_t i = TOTAL_BAD_LABELS; i < totals_count(trainer); i += TOTALS)
    if (sums[i] != 0) return loss_refuse_labels(sums[i]);
  return SHALE_OK;
}

static void add_set(shale_trainer *trainer, const survey *targets, bool further) {
  scoresheet *sheet = &trainer->sheet;
  const int64_t width = targets->width;
  const double *sums = sheet->sums, *squares = sums + totals_count(trainer), *scales = squares + width;
  if (!further) {
    sheet->sets = 0;
    sheet->loss = sheet->accuracy = 0;
    for (int64_t i = 0; i < width; i++) sheet->errors[i] = sheet->spreads[i] = 0;
  }
  sheet->sets++;
  for (const double *t = sums; t < squares; t += TOTALS) sheet->loss += t[TOTAL_LOSS] / t[TOTAL_WEIGHT];
  sheet->accuracy += sums[TOTAL_CORRECT] / sums[TOTAL_WEIGHT];
  for (int64_t i = 0; i < width; i++) {
    sheet->errors[i] = hypot(sheet->errors[i], sqrt(squares[i] / sums[TOTAL_WEIGHT]) / scales[i]);
    sheet->spreads[i] = hypot(sheet->spreads[i], targets->deviation[i]);
  }
}

/* As in scikit-learn, a constant target scores 1 if it is met, and otherwise 0. */
static double determination(double error, double spread) {
  if (spread == 0 && isfinite(error)) return error == 0;
  return 1 - (error / spread) * (error / spread);
}

static scores read_sheet(const shale_trainer *trainer) {
  const scoresheet *sheet = &trainer->sheet;
  const double sets = (double)sheet->sets, width = (double)scored_width(trainer);
  scores result = {.loss = sheet->loss / sets, .accuracy = sheet->accuracy / sets, .rmse = NAN, .r2 = NAN};
  if (!trainer->losses[0].regression) return result;
  result.accuracy = NAN;
  result.rmse = result.r2 = 0;
  for (int64_t i = 0; i < scored_width(trainer); i++) {
    result.rmse = hypot(result.rmse, sheet->errors[i] / sqrt(sets * width));
    result.r2 += determination(sheet->errors[i], sheet->spreads[i]);
  }
  result.r2 /= width;
  return result;
}

shale_status trainer_evaluate(shale_trainer *trainer, const shale_graph *graph, shale_matrix *const *inputs,
                              shale_matrix *const *targets, bool further) {
  survey found = {0};
  TRY(trainer_take(trainer, "evaluate", graph, inputs, targets));
  TRY(runner_align(&trainer->runner));
  TRY(begin_set(trainer, &found));
  TRY(sum_set(trainer));
  add_set(trainer, &found, further);
  trainer->scores = read_sheet(trainer);
  if (!isfinite(trainer->scores.loss) && trainer->sheet.sums[TOTAL_WEIGHT] != 0)
    WARN(&trainer->model->context->comm,
         "the loss of an evaluation is NaN or infinite; an output that is NaN counts as wrong, and such an epoch is "
         "never the best");
  return SHALE_OK;
}

shale_status shale_trainer_evaluate(shale_trainer *trainer, const shale_graph *graph, shale_matrix *const *inputs,
                                    shale_matrix *const *targets) {
  ENTER(trainer);
  return trainer_evaluate(trainer, graph, inputs, targets, false);
}

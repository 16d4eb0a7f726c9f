/* Evaluation: the one accumulator of losses and scores, over outputs, chunks and snapshots. */
#include "model/survey.h"
#include "plan/sums.h"
#include "train/members.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* What is known of one output. A *set* is all the samples, or one snapshot. */
typedef struct {
  int64_t channels;    /* of a regression; 0 for a classifier */
  int64_t width, room; /* its *features*, which are those at each step of a rollout; and the most that it may have */
  int64_t first; /* of its sums among all the regressions'. In a rollout those of persistence follow `room` later */
  double loss, accuracy;    /* added up over the sets */
  double *errors, *spreads; /* for each feature: the root of the sum of the sets' mean squares */
  const double *deviations; /* of the targets in the present set */
} output_sheet;

/* The sums of a set are each output's totals; then for each feature the weighted sum of its squared errors; and then
 * what those errors are first scaled by, so that no square overflows or underflows. */
typedef struct scoresheet {
  int64_t sets;
  output_sheet *outputs;
  int64_t squares_at, scales_at, count;
  double *sums;      /* on the host, and */
  block device_sums; /* on the device */
  block tally;       /* where the chunks add to all but the scales */
} scoresheet;

void trainer_allocate_scoresheet(shale_trainer *trainer) {
  const int outputs = trainer->model->output_count;
  pool *pool = &trainer->pool;
  scoresheet *sheet = POOL_NEW(pool, scoresheet, 1);
  output_sheet *all = POOL_NEW(pool, output_sheet, outputs);
  if (!sheet || !all) return;
  int64_t features = 0;
  for (int i = 0; i < outputs; i++) {
    const loss *loss = &trainer->settings.losses[i];
    const int64_t channels = loss_is_regression(loss) ? loss->target_rows : 0;
    const int64_t room = channels * MAX(trainer->settings.most_steps, 1),
                  sums = trainer->settings.rollout ? 2 * room : room;
    all[i] = (output_sheet){.channels = channels,
                            .room = room,
                            .first = features,
                            .errors = POOL_NEW(pool, double, sums),
                            .spreads = POOL_NEW(pool, double, room)};
    features += sums;
  }
  sheet->outputs = all;
  sheet->squares_at = (int64_t)outputs * TOTALS;
  sheet->scales_at = sheet->squares_at + features;
  sheet->count = sheet->scales_at + features;
  sheet->sums = POOL_NEW(pool, double, sheet->count);
  sheet->device_sums = device_block(trainer->model->device, pool, SHALE_F64, sheet->count, 1);
  const block tally = tally_describe(trainer->model->device, SHALE_F64, sheet->scales_at);
  sheet->tally = device_block(trainer->model->device, pool, tally.dtype, tally.rows, tally.columns);
  trainer->sheet = sheet;
}

static block sums_at(const scoresheet *sheet, int64_t first, int64_t count) {
  return block_part(sheet->device_sums, first, count, 0, 1);
}

/* Errors are in the targets' own units. */
static void describe_errors(const shale_trainer *trainer, tape *tape, int index, const loss_term *term,
                            value **streams) {
  const scoresheet *sheet = trainer->sheet;
  const output_sheet *own = &sheet->outputs[index];
  value *targets = streams[stream_of_target(trainer->model, index)];
  const int64_t width = targets->form.channels;
  value *guesses[] = {
      trainer_describe_scaled(trainer, tape, index, tape_slice(tape, term->output, 0, width), describe_denormalized),
      trainer->settings.rollout ? trainer_describe_persistence(trainer, tape, streams) : NULL};
  value *weights = tape_cast(tape, term->weights, SHALE_F64);
  value *scales = tape_replicated(tape, sums_at(sheet, sheet->scales_at + own->first, width));

  for (int i = 0; i < COUNT(guesses) && guesses[i]; i++)
    tape_tally(tape, tally_rows(sheet->tally, sheet->squares_at + own->first + i * own->room, width),
               tape_map(tape, "where(c == 0, 0, c * square(a * d - b * d))",
                        VALUES(tape_cast(tape, guesses[i], SHALE_F64), targets, weights, scales), NULL));
}

void trainer_record_evaluation(shale_trainer *trainer, tape *tape, value **streams) {
  const shale_model *model = trainer->model;
  tape->setting.phase = tape->plan->phase = PHASE_EVALUATE;
  value **outputs =
      trainer_describe_model(trainer, tape, streams, model_describe_weights(tape, model), silencing_of(model, streams));
  loss_term *terms = trainer_describe_targets(trainer, tape, streams);
  if (!outputs || !terms) return;
  for (int i = 0; i < model->output_count; i++) {
    terms[i].output = outputs[i];
    loss_describe(tape, &terms[i], tally_rows(trainer->sheet->tally, (int64_t)i * TOTALS, TOTALS));
    if (loss_is_regression(terms[i].loss)) describe_errors(trainer, tape, i, &terms[i], streams);
  }
  tape_lower(tape);
}

static shale_status survey_targets(runner *runner, int output, survey *result) {
  const matrix *targets = &runner->all.streams[stream_of_target(runner->model, output)];
  matrix weights;
  if (runner->supply) return runner->supply->survey(runner->supply, output, result);
  TRY(weigh_columns(&runner->call, targets, runner_weighing(runner, output), &weights));
  return survey_samples(&runner->call, targets, matrix_or_null(&weights), SURVEY_FOR_SCORES, result);
}

/* Zeroes the sums, and surveys the regressions' targets to choose the scales. */
static shale_status begin_set(shale_trainer *trainer) {
  const shale_model *model = trainer->model;

  const scoresheet *sheet = trainer->sheet;
  const size_t bytes = (size_t)sheet->count * sizeof(double);
  memset(sheet->sums, 0, bytes);
  for (int i = 0; i < model->output_count; i++) {
    output_sheet *own = &sheet->outputs[i];
    if (own->channels == 0) continue;
    survey targets;
    own->width = trainer->target_rows[i];
    TRY(survey_targets(&trainer->runner, i, &targets));
    own->deviations = targets.deviation;
    double *scales = sheet->sums + sheet->scales_at + own->first;
    for (int64_t k = 0; k < own->width; k++)
      scales[k] = survey_scale(targets.deviation[k] != 0 ? targets.deviation[k] : targets.mean[k]);
  }
  model->device->upload(model->device, block_data(sheet->device_sums), sheet->sums, bytes);
  plan_fill(context_plan(model->context, model->device), sheet->tally, 0);
  return comm_agree(&model->context->comm, context_run(model->context, false));
}

static shale_status sum_set(shale_trainer *trainer, pool *supplied) {
  runner *runner = &trainer->runner;
  const scoresheet *sheet = trainer->sheet;
  device *device = trainer->model->device;
  comm *comm = &trainer->model->context->comm;
  const chunking chunking = runner_usual_chunking(runner);
  for (int64_t index = 0, count = runner_count_chunks(runner, chunking); index < count; index++) {
    recording *r = NULL;
    runner_select_chunk(runner, chunking, index);
    pool_rewind(supplied);
    if (runner->supply) TRY(comm_agree(comm, runner_supply_chunk(runner, supplied)));
    TRY(runner_feed(runner, FOR_EVALUATION, &runner->chunk, 0, &r));
    plan_run(&r->plan);
  }

  plan *plan = context_plan(trainer->model->context, device);
  plan->phase = PHASE_EVALUATE;
  plan_allreduce(plan, OVER_ALL, REDUCE_SUM, sheet->tally);
  plan_tally_read(plan, sheet->tally, sums_at(sheet, 0, sheet->scales_at), false);
  TRY(context_run(trainer->model->context, true));
  device->download(device, sheet->sums, block_data(sheet->device_sums), (size_t)sheet->scales_at * sizeof(double));
  TRY(comm_agree(comm, device_finish(device)));
  for (int64_t i = TOTAL_BAD_LABELS; i < sheet->squares_at; i += TOTALS)
    if (sheet->sums[i] != 0) return loss_refuse_labels(sheet->sums[i]);
  return SHALE_OK;
}

static void add_set(const shale_trainer *trainer, int index, bool first) {
  const scoresheet *sheet = trainer->sheet;
  output_sheet *own = &sheet->outputs[index];
  const double *totals = sheet->sums + (int64_t)index * TOTALS;
  const double *squares = sheet->sums + sheet->squares_at + own->first;
  const double *scales = sheet->sums + sheet->scales_at + own->first;
  own->loss = (first ? 0 : own->loss) + totals[TOTAL_LOSS] / totals[TOTAL_WEIGHT];
  own->accuracy = (first ? 0 : own->accuracy) + totals[TOTAL_CORRECT] / totals[TOTAL_COUNTED];
  for (int64_t k = 0; k < own->width; k++) {
    own->spreads[k] = hypot(first ? 0 : own->spreads[k], own->deviations[k]);
    for (int64_t at = k; at <= k + (trainer->settings.rollout ? own->room : 0); at += own->room)
      own->errors[at] = hypot(first ? 0 : own->errors[at], sqrt(squares[at] / totals[TOTAL_COUNTED]) / scales[k]);
  }
}

static shale_status score_sets(shale_trainer *trainer, pool *supplied) {
  for (int64_t snapshot = 0; snapshot < (trainer->snapshots ? trainer->snapshots->count : 1); snapshot++) {
    if (snapshot > 0) TRY(trainer_take_snapshot(trainer, snapshot));
    if (snapshot > 0)
      pool_rewind(&trainer->runner.call); /* the surveys; only divisible samples are ever copied there */
    TRY(begin_set(trainer));
    TRY(sum_set(trainer, supplied));
    for (int i = 0; i < trainer->model->output_count; i++) add_set(trainer, i, snapshot == 0);
    trainer->sheet->sets = snapshot + 1;
  }
  return SHALE_OK;
}

shale_status trainer_evaluate(shale_trainer *trainer, const dataset *samples) {
  const scoresheet *sheet = trainer->sheet;
  TRY(trainer_take(trainer, "evaluate", samples));
  TRY(runner_align(&trainer->runner));
  pool supplied = {0};
  const shale_status status = score_sets(trainer, &supplied);
  pool_release(&supplied);
  TRY(status);

  if (!isfinite(trainer_scores(trainer).loss) && sheet->sums[TOTAL_WEIGHT] != 0)
    WARN(&trainer->model->context->comm,
         "the loss of an evaluation is NaN or infinite; an output that is NaN counts as wrong, and such an epoch is "
         "never the best");
  return SHALE_OK;
}

shale_status shale_trainer_evaluate(shale_trainer *trainer, const shale_graph *graph, shale_matrix *const *inputs,
                                    shale_matrix *const *targets) {
  ENTER(trainer);
  dataset samples = trainer_dataset(trainer, graph, inputs, targets);
  samples.ids = NULL; /* an evaluation draws nothing, and may have other samples than the ids belong to */
  return trainer_evaluate(trainer, &samples);
}

static bool has_scores(const shale_trainer *trainer) { return trainer->sheet && trainer->sheet->sets > 0; }

/* The root mean square of one of a sheet's lists, over the steps or the channels that are -1. */
static double combine(const output_sheet *own, const double *list, int step, int64_t channel) {
  double root = 0;
  int64_t count = 0;
  for (int64_t at = MAX(step, 0) * own->channels; at < (step < 0 ? own->width : (step + 1) * own->channels);
       at += own->channels)
    for (int64_t k = MAX(channel, 0); k < (channel < 0 ? own->channels : channel + 1); k++, count++)
      root = hypot(root, list[at + k]);
  return root / sqrt((double)count);
}

int trainer_scored_steps(const shale_trainer *trainer) {
  if (!has_scores(trainer) || !trainer->settings.rollout) return 0;
  return (int)(trainer->sheet->outputs->width / trainer->sheet->outputs->channels);
}

double trainer_step_error(const shale_trainer *trainer, int step, int64_t channel, bool persistence) {
  const output_sheet *own = trainer->sheet->outputs;
  return combine(own, own->errors + (persistence ? own->room : 0), step, channel) / sqrt((double)trainer->sheet->sets);
}

scores trainer_feature_scores(const shale_trainer *trainer, int output, int64_t feature) {
  scores result = NO_SCORES;
  if (!has_scores(trainer)) return result;
  const output_sheet *own = &trainer->sheet->outputs[output];
  const double error = combine(own, own->errors, -1, feature), spread = combine(own, own->spreads, -1, feature);
  result.rmse = error / sqrt((double)trainer->sheet->sets);
  /* As in scikit-learn, a constant target scores 1 if it is met, and otherwise 0. */
  result.r2 = spread == 0 && isfinite(error) ? error == 0 : 1 - (error / spread) * (error / spread);
  return result;
}

scores trainer_output_scores(const shale_trainer *trainer, int output) {
  scores result = NO_SCORES;
  if (!has_scores(trainer)) return result;
  const output_sheet *own = &trainer->sheet->outputs[output];
  const double sets = (double)trainer->sheet->sets, width = (double)own->channels;
  result.loss = own->loss / sets;
  if (own->channels == 0) {
    result.accuracy = own->accuracy / sets;
    return result;
  }
  result.rmse = result.r2 = 0;
  for (int64_t k = 0; k < own->channels; k++) {
    const scores of_feature = trainer_feature_scores(trainer, output, k);
    result.rmse = hypot(result.rmse, of_feature.rmse / sqrt(width));
    result.r2 += of_feature.r2;
  }
  result.r2 /= width;
  return result;
}

scores trainer_scores(const shale_trainer *trainer) {
  scores result = trainer_output_scores(trainer, 0);
  for (int i = 1; i < trainer->model->output_count; i++) result.loss += trainer_output_scores(trainer, i).loss;
  return result;
}

/* Picks the score that the start of a key names, and returns the rest of the key; or NULL. */
static const char *pick(scores from, const char *key, double *value) {
  const struct {
    const char *name;
    double value;
  } named[] = {{"loss", from.loss}, {"accuracy", from.accuracy}, {"rmse", from.rmse}, {"r2", from.r2}};
  for (int i = 0; i < COUNT(named); i++) {
    if (strncmp(key, named[i].name, strlen(named[i].name)) != 0) continue;
    *value = named[i].value;
    return key + strlen(named[i].name);
  }
  return NULL;
}

static bool find_output_score(const shale_trainer *trainer, int output, const char *key, double *value) {
  const loss *loss = &trainer->settings.losses[output];
  const char *rest = pick(trainer_output_scores(trainer, output), key, value);
  if (!rest || !*rest) return rest != NULL;
  int64_t feature = 0;
  if (*rest != '.' || !text_to_integer(rest + 1, &feature)) return false;
  if (!loss_is_regression(loss) || feature < 0 || feature >= loss->target_rows) return false;
  return pick(trainer_feature_scores(trainer, output, feature), key, value) != NULL;
}

static const char *after(const char *text, const char *start) {
  return strncmp(text, start, strlen(start)) == 0 ? text + strlen(start) : NULL;
}

/* "persistence", "step.K.rmse" or "step.K.persistence", which a channel's number may follow. Steps count from 1. */
static bool find_step_score(const shale_trainer *trainer, const char *key, double *value) {
  const int steps = trainer_scored_steps(trainer);
  char *end = NULL;
  const long step = after(key, "step.") ? strtol(after(key, "step."), &end, 10) : 0;
  if (steps == 0 || (end && (*end != '.' || step < 1 || step > steps))) return false;

  if (end) key = end + 1;
  const char *rest = after(key, "persistence") ? after(key, "persistence") : after(key, "rmse");
  int64_t channel = -1;
  if (!rest || (*rest && !(*rest == '.' && text_to_integer(rest + 1, &channel) && channel >= 0))) return false;
  if (channel >= trainer->sheet->outputs->channels) return false;
  *value = trainer_step_error(trainer, (int)step - 1, channel, *key == 'p');
  return true;
}

bool trainer_find_score(const shale_trainer *trainer, const char *key, double *value) {
  const char *rest = pick(trainer_scores(trainer), key, value);
  if ((rest && !*rest) || find_step_score(trainer, key, value)) return true;
  for (int i = 0; i < trainer->model->output_count; i++) {
    const char *name = trainer->model->outputs[i]->name;
    const size_t length = strlen(name);
    if (strncmp(key, name, length) == 0 && key[length] == '.' && find_output_score(trainer, i, key + length + 1, value))
      return true;
  }
  *value = NAN;
  return false;
}

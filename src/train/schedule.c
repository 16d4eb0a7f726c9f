/* Schedules, as PyTorch's are when they are stepped once an epoch. A warm-up scales any of them, step by step. */
#include "train/schedule.h"

#include <math.h>

typedef struct schedule_type {
  const char *name;
  shale_status (*read)(pool *pool, schedule *s, options *reader); /* its own keys; `period` has the epochs, or -1 */
  double (*rate)(const schedule *s, double base_rate, moment now);
} schedule_type;

static shale_status read_constant(pool *pool, schedule *s, options *reader) { return SHALE_OK; }

static double constant_rate(const schedule *s, double base_rate, moment now) { return base_rate; }

static shale_status read_step(pool *pool, schedule *s, options *reader) {
  options_require(reader, "every");
  s->period = options_integer(reader, "every", 1, 1, INT64_MAX);
  s->gamma = options_real(reader, "gamma", 0.1, 0, INFINITY);
  return SHALE_OK;
}

static shale_status read_exponential(pool *pool, schedule *s, options *reader) {
  options_require(reader, "gamma");
  s->period = 1;
  s->gamma = options_real(reader, "gamma", 1, 0, INFINITY);
  return SHALE_OK;
}

static double step_rate(const schedule *s, double base_rate, moment now) {
  const int64_t periods = now.epoch / s->period;
  return base_rate * pow(s->gamma, (double)periods);
}

static shale_status read_multi_step(pool *pool, schedule *s, options *reader) {
  options_require(reader, "milestones");
  s->gamma = options_real(reader, "gamma", 0.1, 0, INFINITY);
  const option *list = options_node(reader, "milestones");
  if (!list) return SHALE_OK;
  if (list->kind == OPTION_MAP) return OPTION_REFUSE(list, "milestones must list epochs, such as [30, 80]");
  s->milestone_count = list->kind == OPTION_LIST ? list->count : 1;
  s->milestones = POOL_NEW(pool, int64_t, s->milestone_count);
  if (!s->milestones) return SHALE_ERROR_MEMORY;
  const option *item = list->kind == OPTION_LIST ? list->first : list;
  for (int64_t i = 0; i < s->milestone_count; i++, item = item->next)
    TRY(option_to_integer(item, 0, INT64_MAX, &s->milestones[i]));
  return SHALE_OK;
}

static int64_t milestones_passed(const schedule *s, int64_t epoch) {
  int64_t passed = 0;
  for (int64_t i = 0; i < s->milestone_count; i++) passed += s->milestones[i] <= epoch;
  return passed;
}

static double multi_step_rate(const schedule *s, double base_rate, moment now) {
  return base_rate * pow(s->gamma, (double)milestones_passed(s, now.epoch));
}

static shale_status read_cosine(pool *pool, schedule *s, options *reader) {
  if (s->period < 0) options_require(reader, "epochs");
  s->period = options_integer(reader, "epochs", MAX(s->period, 1), 1, INT64_MAX);
  s->least_rate = options_real(reader, "min_lr", 0, 0, INFINITY);
  return SHALE_OK;
}

static double cosine_rate(const schedule *s, double base_rate, moment now) {
  const double height = (1 + cos(M_PI * (double)now.epoch / (double)s->period)) / 2;
  return s->least_rate + (base_rate - s->least_rate) * height;
}

static shale_status read_plateau(pool *pool, schedule *s, options *reader) {
  s->gamma = options_real(reader, "factor", 0.1, 0, 1);
  s->patience = options_integer(reader, "patience", 10, 0, INT64_MAX);
  s->threshold = options_real(reader, "threshold", 1e-4, 0, 1);
  s->least_rate = options_real(reader, "min_lr", 0, 0, INFINITY);
  return SHALE_OK;
}

static double plateau_rate(const schedule *s, double base_rate, moment now) {
  return fmax(base_rate * pow(s->gamma, (double)now.cuts), fmin(s->least_rate, base_rate));
}

static const schedule_type types[] = {
    {.name = "constant", .read = read_constant, .rate = constant_rate},
    {.name = "step", .read = read_step, .rate = step_rate},
    {.name = "multi_step", .read = read_multi_step, .rate = multi_step_rate},
    {.name = "exponential", .read = read_exponential, .rate = step_rate},
    {.name = "cosine", .read = read_cosine, .rate = cosine_rate},
    {.name = "plateau", .read = read_plateau, .rate = plateau_rate},
};

shale_status schedule_read(pool *pool, const option *node, int64_t epochs, schedule *s) {
  options reader;
  options_open(&reader, node);
  if (node && !option_find(node, "warmup")) options_require(&reader, "type");
  *s = (schedule){.type = OPTIONS_ROW(&reader, "type", "constant", types), .period = epochs};
  s->warmup = options_integer(&reader, "warmup", 0, 0, INT64_MAX);
  fault_keep(&reader.fault, s->type->read(pool, s, &reader));
  return options_close(&reader);
}

double schedule_rate(const schedule *schedule, double base_rate, moment now) {
  const double rate = schedule->type->rate(schedule, base_rate, now);
  return now.step + 1 < schedule->warmup ? rate * (double)(now.step + 1) / (double)schedule->warmup : rate;
}

bool schedule_reads_epochs(const schedule *schedule) { return schedule->type->rate == cosine_rate; }

bool schedule_watches_loss(const schedule *schedule) { return schedule->type->rate == plateau_rate; }

bool schedule_comes_late(const schedule *schedule, int64_t epochs) {
  if (schedule->warmup > 1) return false;
  if (schedule->type->rate == multi_step_rate) return milestones_passed(schedule, epochs - 1) == 0;
  if (schedule_watches_loss(schedule)) return schedule->patience >= epochs - 2;
  return schedule->type->rate == step_rate && schedule->period >= epochs;
}

/* PyTorch multiplies the best by 1 - threshold, which would let a negative loss that stays the same count as better. */
void schedule_observe(const schedule *schedule, plateau *state, double loss) {
  if (!schedule_watches_loss(schedule)) return;
  const double needed = isinf(state->best) ? state->best : state->best - schedule->threshold * fabs(state->best);
  if (loss < needed) {
    state->best = loss;
    state->stalls = 0;
  } else if (++state->stalls > schedule->patience) {
    state->cuts++;
    state->stalls = 0;
  }
}

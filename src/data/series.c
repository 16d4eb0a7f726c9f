/* What all time series share. */
#include "data/series.h"

#include "graph/route.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <strings.h>

enum { HISTORY_LIMIT = 10000 };

series_shape series_read_shape(data *data, options *reader) {
  series_shape shape = {.history = (int)options_integer(reader, "history", 1, 1, HISTORY_LIMIT)};
  const int64_t usual = options_integer(reader, "rollout", 1, 1, ROLLOUT_LIMIT);
  for (part part = 0; part < PARTS; part++) {
    const option *node = option_find(data->node, part_name(part));
    const option *own = option_find(node && node->kind == OPTION_LIST ? node->first : node, "rollout");
    int64_t steps = usual;
    if (own) fault_keep(&reader->fault, option_to_integer(own, 1, ROLLOUT_LIMIT, &steps));
    shape.steps[part] = (int)steps;
  }
  return shape;
}

run_layout series_read_runs(options *reader) {
  options_node(reader, "rollout");
  if (strcasecmp(options_text(reader, "runs", ""), "files") == 0) return RUNS_BY_FILE;
  return options_flag(reader, "runs", true) ? RUNS_ON_AXIS : RUNS_NONE;
}

shale_status series_check_runs(const option *part, const source *states) {
  const char *name = states->collection->leading_axes == 2 ? states->collection->leading_names[0] : NULL;
  if (!name || option_find(part, "runs") || !(strcasestr(name, "time") || strcasecmp(name, "t") == 0)) return SHALE_OK;
  return OPTION_REFUSE(
      part,
      "%s starts with the dimension '%s', and not with one of runs; give `runs: false` for one run, or "
      "`runs: files` for one in each file",
      states->name, name);
}

void series_list_runs(pool *pool, const source *states, bool by_file, int64_t first_row, stretch_list *runs) {
  const collection *facts = states->collection;
  if (facts->leading_axes < 2 && !by_file) {
    stretch_add(pool, runs, first_row, states->rows);
    return;
  }
  for (int file = 0; file < facts->file_count; file++)
    for (int64_t row = facts->starts[file]; row < facts->starts[file + 1]; row += facts->run_lengths[file])
      stretch_add(pool, runs, first_row + row, facts->run_lengths[file]);
}

void series_note(data *data, const series_shape *shape, const source *states, run_layout runs) {
  json_t *note = json_put(data->pool, data->notes, "series", json_object());
  json_put(data->pool, note, "history", json_integer(shape->history));
  json_put(data->pool, note, "axes", json_integer(MAX(states->axes - 1, 0)));
  if (runs == RUNS_BY_FILE) json_put(data->pool, note, "runs", json_string("files"));
  port_note_variables(data->pool, data->inputs, states);
  port_note_variables(data->pool, data->outputs, states);

  const collection *facts = states->collection;
  for (const collection_member *m = facts->members; m < facts->members + facts->member_count; m++)
    if (m->is_constant)
      SOURCE_WARN(states, "%s: '%s' has no axis of time, but is part of the state, so the model must learn to keep it",
                  states->name, m->name);
}

shale_status series_suit_model(data *data, const series_shape *shape, int64_t channels, const char *file) {
  const port *input = data->inputs, *output = data->outputs;
  const char *noun = input->is_field ? "channels" : "features";
  if (input->end.width != channels * shape->history)
    return REFUSE("%s: a state has %" PRId64 " %s, and history is %d; but the model's input has %" PRId64, file,
                  channels, noun, shape->history, input->end.width);
  if (loss_is_regression(output->loss) && output->loss->target_rows != channels)
    return REFUSE("%s: a state has %" PRId64 " %s, but %s has %" PRId64 "; it must give the next state", file, channels,
                  noun, port_phrase(output).text, output->end.width);

  const int most = MAX(shape->steps[PART_VALID], shape->steps[PART_TEST]);
  return option_locate(data->node, trainer_set_rollout(data->trainer, shape->steps[PART_TRAIN], most));
}

static bool can_spare_runs(const data *data, int64_t runs) {
  double left = (double)runs;
  for (part part = PART_VALID; part < PARTS; part++) {
    if (data->fractions[part] > 0 && data->fractions[part] * (double)runs < 1) return false;
    left -= round(data->fractions[part] * (double)runs);
  }
  return left >= 1;
}

static shale_status hold_out_runs(data *data, stretch_list runs[PARTS]) {
  const stretch_list all = runs[PART_TRAIN];
  int64_t counts[PARTS] = {all.count};
  uint8_t *fates = POOL_NEW(data->pool, uint8_t, all.count);
  TRY(comm_agree(&data->context->comm, fates ? hold_out_count(data, "runs", counts) : SHALE_ERROR_MEMORY));
  TRY(hold_out_choose(data, counts, (held_items){.fates = fates, .count = all.count, .replicated = true}));

  runs[PART_TRAIN] = (stretch_list){0};
  for (int64_t i = 0; i < all.count; i++)
    stretch_add(data->pool, &runs[fates[i]], all.stretches[i].first_row, all.stretches[i].count);
  return SHALE_OK;
}

/* A part's windows start from states of the one before, but no state is a target in two. */
static void hold_out_ends(data *data, const series_shape *shape, stretch_list runs[PARTS]) {
  const stretch_list all = runs[PART_TRAIN];
  runs[PART_TRAIN] = (stretch_list){0};
  for (const stretch *run = all.stretches; run < all.stretches + all.count; run++) {
    int64_t left = run->count;
    for (part part = PART_TEST; part > PART_TRAIN; part--) {
      const int64_t targets =
          MAX(llround(data->fractions[part] * (double)(run->count - shape->history)), shape->steps[part]);
      if (data->fractions[part] == 0 || targets + shape->history > left) continue;
      left -= targets;
      stretch_add(data->pool, &runs[part], run->first_row + left - shape->history, targets + shape->history);
    }
    stretch_add(data->pool, &runs[PART_TRAIN], run->first_row, left);
  }
}

static shale_status drop_short_runs(data *data, int span, const char *file, part part, stretch_list *runs) {
  const stretch_list all = *runs;
  int64_t longest = 0;
  *runs = (stretch_list){0};
  for (const stretch *run = all.stretches; run < all.stretches + all.count; run++) {
    longest = MAX(longest, run->count);
    if (run->count >= span) stretch_add(data->pool, runs, run->first_row, run->count);
  }

  if (longest < span)
    return REFUSE("%s: the longest run has %" PRId64 " states for %s%s; history and rollout need %d", file, longest,
                  part_name(part),
                  part == PART_TRAIN && data_holds_out(data) ? ", once the fractions are held out" : "", span);
  if (runs->count < all.count && data->pool->status == SHALE_OK)
    WARN(&data->context->comm, "%s: %" PRId64 " of the runs for %s are left out, since they have fewer than %d states",
         file, all.count - runs->count, part_name(part), span);
  return data->pool->status;
}

/* Windows overlap, so a choice among them would flatter the scores. */
shale_status series_share_runs(data *data, const series_shape *shape, const char *const files[PARTS],
                               stretch_list runs[PARTS]) {
  TRY(comm_agree(&data->context->comm, data->pool->status));
  if (data_holds_out(data) && can_spare_runs(data, runs[PART_TRAIN].count))
    TRY(hold_out_runs(data, runs));
  else if (data_holds_out(data))
    hold_out_ends(data, shape, runs);
  TRY(comm_agree(&data->context->comm, data->pool->status));

  for (part part = 0; part < PARTS; part++) {
    const char *file = files[data->fractions[part] > 0 ? PART_TRAIN : part];
    if (file)
      TRY(comm_agree(&data->context->comm, drop_short_runs(data, series_span(shape, part), file, part, &runs[part])));
  }
  return SHALE_OK;
}

const char *series_place(const source *states, int64_t row) {
  const collection *facts = states->collection;
  const int file = range_owner(facts->starts, facts->file_count, row);
  const int64_t within = row - facts->starts[file], length = facts->run_lengths[file];
  const char *name = facts->file_count > 1 ? facts->files[file] : states->name;
  const char *place = facts->leading_axes == 2 ? pool_format(states->pool, "%s: run %" PRId64 ", time %" PRId64, name,
                                                             within / length, within % length)
                                               : pool_format(states->pool, "%s: time %" PRId64, name, within);
  return place ? place : name;
}

/* What a report shows of a regression: its error by step, its predictions against the truth, and maps of both. */
#include "job/report/report.h"

#include <math.h>

static const char *channel_title(pool *pool, const glimpse *g, int channel) {
  const char *name = port_channel_name(pool, g->output, channel), *units = port_channel_units(g->output, channel);
  const bool is_number = text_to_integer(name, &(int64_t){0});
  if (is_number && g->output->loss->target_rows == 1) return g->output->has_peers ? g->output->end.name : "the output";
  return or_empty(pool_format(pool, "%s%s%s%s",
                              !is_number                     ? ""
                              : g->output->end.grid.axes > 0 ? "channel "
                                                             : "target ",
                              name, units ? ", in " : "", or_empty(units)));
}

static void print_heading(buffer *page, const char *title, const glimpse *g, const char *remark) {
  static const char *const parts[] = {[PART_TRAIN] = "training", [PART_VALID] = "validation", [PART_TEST] = "test"};
  buffer_print(page, "<h3>%s</h3>\n<p>On the %s data%s", title, parts[g->part], remark);
  if (g->output->loss->target_rows > g->channels)
    buffer_print(page, " These are the first %d of %lld channels.", g->channels,
                 (long long)g->output->loss->target_rows);
  buffer_print(page, "</p>\n<div class='row'>\n");
}

/* One channel's figures from a list by step and by channel. */
static const double *by_step(pool *pool, const json_t *steps, int channel) {
  double *values = POOL_NEW(pool, double, (int64_t)json_array_size(steps));
  for (size_t i = 0; values && i < json_array_size(steps); i++)
    values[i] = json_to_real(json_array_get(json_array_get(steps, i), (size_t)channel));
  return values;
}

static void print_single_step(buffer *page, const line_chart *chart) {
  buffer_print(page, "<div class='tile'><small>");
  report_print_text(page, chart->title);
  buffer_print(page, "</small><b>%s</b><small>against %s for persistence</small></div>\n",
               text_from_rounded(*chart->curves[0].values, 4).text,
               text_from_rounded(*chart->curves[1].values, 4).text);
}

static void print_errors(buffer *page, const json_t *rollout, const glimpse *g) {
  const json_t *errors = json_object_get(rollout, "rmse");
  const bool diverges = !isfinite(json_to_real(json_array_get(json_array_get(errors, json_array_size(errors) - 1), 0)));
  print_heading(
      page, "Error by step", g,
      or_empty(pool_format(page->pool, ". Persistence is the forecast that nothing changes.%s",
                           diverges ? " <b>The rollout diverges</b>: errors that are not finite are not drawn." : "")));
  for (int channel = 0; channel < g->channels; channel++) {
    const line_chart chart = {
        .title = or_empty(pool_format(page->pool, "RMSE of %s", channel_title(page->pool, g, channel))),
        .across = "step",
        .count = (int64_t)json_array_size(errors),
        .curves = {{.name = "model", .values = by_step(page->pool, errors, channel)},
                   {.name = "persistence",
                    .values = by_step(page->pool, json_object_get(rollout, "persistence"), channel)}},
        .from_zero = true};
    if (chart.count > 1) chart_print_lines(page, &chart);
    if (chart.count == 1 && chart.curves[0].values && chart.curves[1].values) print_single_step(page, &chart);
  }
  buffer_print(page, "</div>\n");
}

static void print_maps(buffer *page, const glimpse *g, int channel) {
  double *const *sides = g->maps[channel], *errors = POOL_NEW(page->pool, double, g->rows * g->columns), largest = 0;
  value_map map = {.rows = g->rows, .columns = g->columns, .low = INFINITY, .high = -INFINITY};
  for (int64_t i = 0; errors && i < g->rows * g->columns; i++) {
    errors[i] = sides[SIDE_PREDICTION][i] - sides[SIDE_TRUTH][i];
    map.low = fmin(map.low, sides[SIDE_TRUTH][i]);
    map.high = fmax(map.high, sides[SIDE_TRUTH][i]);
    if (isfinite(errors[i])) largest = fmax(largest, fabs(errors[i]));
  }
  if (map.low > map.high) return;

  buffer_print(page, "<section class='wide'><h2>");
  report_print_text(page, channel_title(page->pool, g, channel));
  buffer_print(page, "</h2><div class='maps'>\n");
  for (int side = 0; side < SIDES; side++) {
    map.title = side == SIDE_TRUTH ? "truth" : "prediction";
    map.values = sides[side];
    map_print(page, &map);
  }
  map_print(page, &(value_map){.title = "prediction minus truth",
                               .values = errors,
                               .rows = g->rows,
                               .columns = g->columns,
                               .low = -largest,
                               .high = largest,
                               .diverging = true});
  buffer_print(page, "</div></section>\n");
}

void report_print_predictions(buffer *page, const json_t *summary, const glimpse *glimpse) {
  const json_t *rollout = json_object_get(summary, "rollout");
  if (!glimpse->output) return;
  if (rollout) print_errors(page, rollout, glimpse);

  const char *when = glimpse->step > 1 ? or_empty(pool_format(page->pool, ", at step %d", glimpse->step)) : "";
  if (glimpse->rows > 0) {
    print_heading(page, "Maps", glimpse,
                  or_empty(pool_format(page->pool, ": the first sample%s. The first axis runs upwards.", when)));
    for (int channel = 0; channel < glimpse->channels; channel++) print_maps(page, glimpse, channel);
    buffer_print(page, "</div>\n");
  }
  if (glimpse->points == 0) return;

  print_heading(page, "Prediction against truth", glimpse,
                or_empty(pool_format(page->pool, ": %lld points%s.", (long long)glimpse->points, when)));
  for (int channel = 0; channel < glimpse->channels; channel++)
    chart_print_scatter(page, channel_title(page->pool, glimpse, channel), glimpse->values[channel][SIDE_TRUTH],
                        glimpse->values[channel][SIDE_PREDICTION], glimpse->points);
  buffer_print(page, "</div>\n");
}

/* report.html: one page with no script and no outside resource, whose charts are inline SVG. */
#include "io/archive.h"
#include "job/run.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

static const char *const style =
    ":root{color-scheme:light dark;--page:#f6f6f4;--card:#fff;--ink:#1c2024;--soft:#646b73;--rule:#e4e5e3;"
    "--first:#2a6fc9;--second:#d9692a}\n"
    "@media(prefers-color-scheme:dark){:root{--page:#141618;--card:#1e2124;--ink:#e9ebed;--soft:#9aa1a9;"
    "--rule:#33373c;--first:#62a0ee;--second:#f0915a}}\n"
    "body{margin:0;background:var(--page);color:var(--ink);font:15px/1.5 system-ui,sans-serif}\n"
    "main{max-width:1060px;margin:auto;padding:32px 20px}\n"
    "h1{margin:0;font-size:26px;overflow-wrap:anywhere}h2{margin:0 0 8px;font-size:16px}\n"
    "p,th,small,summary{color:var(--soft)}p{margin:4px 0 8px}small{display:block;font-size:13px}\n"
    ".row{display:flex;flex-wrap:wrap;gap:14px;margin-top:14px}\n"
    ".row>*{flex:1 1 420px;min-width:0;overflow-x:auto;box-sizing:border-box;padding:14px 18px;"
    "background:var(--card);border:1px solid var(--rule);border-radius:10px}\n"
    ".row>.tile{flex-basis:150px}.tile b{font-size:24px;font-weight:600;white-space:nowrap}\n"
    "svg{width:100%;max-height:340px}svg text{fill:var(--soft);font-size:26px}svg "
    "line{stroke:var(--rule);stroke-width:2}\n"
    "polyline{fill:none;stroke:currentColor;stroke-width:4;stroke-linejoin:round}circle{fill:currentColor}\n"
    ".s0{color:var(--first)}.s1{color:var(--second)}h2 span{margin-left:14px;font-size:13px;font-weight:400}\n"
    "table{width:100%;border-collapse:collapse;font-variant-numeric:tabular-nums}\n"
    "td,th{padding:4px 10px 4px 0;text-align:left;border-bottom:1px solid var(--rule)}th{font-weight:400}\n"
    "tr:last-child td{border:0}.n{text-align:right;white-space:nowrap}\n"
    ".bar{height:12px;min-width:1px;border-radius:3px;background:var(--first)}pre{font-size:13px}\n";

/* The plot's frame in a picture of 1000 x 600. Coordinates are integers, which no locale changes. */
enum { LEFT = 110, RIGHT = 960, TOP = 24, BOTTOM = 510, POINT_LIMIT = 600, MARKER_LIMIT = 40, TICKS = 5 };

static void print_text(buffer *page, const char *text) {
  for (; *text; text++) {
    if (strchr("&<>\"'", *text))
      buffer_print(page, "&#%d;", *text);
    else
      buffer_add(page, text, 1);
  }
}

typedef struct {
  const char *title;
  int fields[2]; /* of training and of validation, or -1 */
  double scale;
} chart;

typedef struct {
  double low, high, step;
} axis;

/* Ticks at 1, 2 or 5 times a power of ten, which enclose the range. */
static axis choose_axis(double least, double most) {
  double range = most - least > 1e-6 * fabs(most) ? most - least : fmax(0.1 * fabs(most), 1e-3);
  double power = pow(10, floor(log10(range / TICKS))), ratio = range / TICKS / power;
  double step = power * (ratio <= 1 ? 1 : ratio <= 2 ? 2 : ratio <= 5 ? 5 : 10);
  double low = step * floor(least / step);
  return (axis){low, fmax(step * ceil(most / step), low + step), step};
}

static int place(axis axis, double value, int from, int to) {
  return from + (int)lround((value - axis.low) / (axis.high - axis.low) * (to - from));
}

static double point(const run *run, const chart *chart, int series, int64_t i) {
  double value = chart->fields[series] < 0 ? NAN : chart->scale * run->history[i].field[chart->fields[series]];
  return fabs(value) < 1e300 ? value : NAN;
}

static void print_axes(buffer *page, axis x, axis y) {
  for (int i = 0; i <= lround((y.high - y.low) / y.step); i++) {
    double value = (round(y.low / y.step) + i) * y.step;
    int at = place(y, value, BOTTOM, TOP);
    buffer_print(page, "<line x1='%d' x2='%d' y1='%d' y2='%d'/><text x='%d' y='%d' text-anchor='end'>%s</text>\n", LEFT,
                 RIGHT, at, at, LEFT - 14, at + 9, text_from_rounded(value, 6).text);
  }
  for (int64_t epoch = (int64_t)x.step; epoch <= (int64_t)x.high; epoch += (int64_t)x.step)
    buffer_print(page, "<text x='%d' y='%d' text-anchor='middle'>%" PRId64 "</text>\n",
                 place(x, (double)epoch, LEFT, RIGHT), BOTTOM + 40, epoch);
  buffer_print(page, "<text x='%d' y='%d' text-anchor='middle'>epoch</text>\n", (LEFT + RIGHT) / 2, BOTTOM + 80);
}

static void print_series(buffer *page, const run *run, const chart *chart, int series, int64_t count, axis x, axis y) {
  buffer markers = {page->pool};
  int64_t stride = (count - 1) / POINT_LIMIT + 1, seen = 0;
  buffer_print(page, "<g class='s%d'><polyline points='", series);
  for (int64_t i = 0; i < run->epochs; i++) {
    double value = point(run, chart, series, i);
    if (isnan(value) || (seen++ % stride != 0 && seen < count)) continue;
    int across = place(x, (double)(i + 1), LEFT, RIGHT), down = place(y, value, BOTTOM, TOP);
    buffer_print(page, "%d,%d ", across, down);
    if (count <= MARKER_LIMIT)
      buffer_print(&markers, "<circle cx='%d' cy='%d' r='7'><title>epoch %" PRId64 ": %s</title></circle>", across,
                   down, i + 1, text_from_rounded(value, 5).text);
  }
  buffer_print(page, "'/>%s</g>\n", buffer_text(&markers));
}

/* Returns whether there was anything to draw. */
static bool print_chart(buffer *page, const run *run, const chart *chart) {
  static const char *const names[] = {"training", "validation"};
  double least = INFINITY, most = -INFINITY;
  int64_t counts[2] = {0};
  for (int series = 0; series < 2; series++)
    for (int64_t i = 0; i < run->epochs; i++) {
      double value = point(run, chart, series, i);
      counts[series] += !isnan(value);
      least = fmin(least, value);
      most = fmax(most, value);
    }
  if (least > most) return false;
  axis x = {1, fmax((double)run->epochs, 2), fmax(1, round(choose_axis(0, (double)run->epochs).step))};
  axis y = choose_axis(least, most);
  buffer_print(page, "<section><h2>%s", chart->title);
  for (int series = 0; series < 2; series++)
    if (counts[series]) buffer_print(page, "<span><b class='s%d'>&#9679;</b> %s</span>", series, names[series]);
  buffer_print(page, "</h2>\n<svg viewBox='0 0 1000 600' role='img' aria-label='%s by epoch'>\n", chart->title);
  print_axes(page, x, y);
  for (int series = 0; series < 2; series++)
    if (counts[series]) print_series(page, run, chart, series, counts[series], x, y);
  buffer_print(page, "</svg></section>\n");
  return true;
}

static void print_charts(buffer *page, const run *run) {
  static const chart charts[] = {{"Loss", {FIELD_TRAIN_LOSS, FIELD_VALID_LOSS}, 1},
                                 {"Accuracy, %", {-1, FIELD_VALID_ACCURACY}, 100},
                                 {"RMSE", {-1, FIELD_VALID_RMSE}, 1},
                                 {"Learning rate", {FIELD_LEARNING_RATE, -1}, 1}};
  buffer_print(page, "<div class='row'>\n");
  for (int i = 0, drawn = 0; i < COUNT(charts) && drawn < 2; i++) drawn += print_chart(page, run, &charts[i]);
  buffer_print(page, "</div>\n");
}

static double figure(const json_t *object, const char *key) { return json_to_real(json_object_get(object, key)); }

static void print_tile(buffer *page, const char *label, const char *value, const char *unit) {
  buffer_print(page, "<div class='tile'><small>%s</small><b>%s%s</b></div>\n", label, value, unit);
}

static void print_tiles(buffer *page, const json_t *summary) {
  static const struct {
    const char *key, *label, *unit;
    double scale;
  } scores[] = {{"test_accuracy", "test accuracy", "%", 100},
                {"test_rmse", "test RMSE", "", 1},
                {"test_r2", "test R&sup2;", "", 1},
                {"test_loss", "test loss", "", 1},
                {"valid_accuracy", "validation accuracy", "%", 100},
                {"valid_r2", "validation R&sup2;", "", 1},
                {"valid_loss", "validation loss", "", 1},
                {"train_loss", "training loss", "", 1}};
  buffer_print(page, "<div class='row'>\n");
  for (int i = 0, shown = 0; i < COUNT(scores) && shown < 3; i++) {
    double value = scores[i].scale * figure(summary, scores[i].key);
    if (!isnan(value)) print_tile(page, scores[i].label, text_from_rounded(value, 4).text, scores[i].unit);
    shown += !isnan(value);
  }
  double seconds = figure(summary, "seconds");
  print_tile(page, "time", text_from_rounded(seconds, seconds < 1000 ? 3 : 7).text, " s");
  print_tile(page, "peak memory a rank", text_from_bytes(figure(json_object_get(summary, "peak_memory"), "max")).text,
             "");
  buffer_print(page, "</div>\n");
}

static void print_phases(buffer *page, const json_t *summary) {
  static const char *const statistics[] = {"min", "mean", "max"};
  const json_t *phases = json_object_get(summary, "phases");
  double longest = 0;
  for (phase p = 0; p < PHASES; p++) longest = fmax(longest, figure(json_object_get(phases, phase_name(p)), "mean"));
  buffer_print(page,
               "<section><h2>Where the time went</h2>\n<p>Seconds over the ranks, from step %.0f on. "
               "A rank sent %s in %.0f messages.</p>\n<table><tr><th>phase<th style='width:40%%'>"
               "<th class='n'>min<th class='n'>mean<th class='n'>max\n",
               figure(summary, "first_step"), text_from_bytes(figure(json_object_get(summary, "bytes"), "mean")).text,
               figure(json_object_get(summary, "messages"), "mean"));
  for (phase p = 0; p < PHASES; p++) {
    const json_t *spread = json_object_get(phases, phase_name(p));
    if (!(figure(spread, "max") > 0)) continue;
    buffer_print(page, "<tr><td>%s<td><div class='bar' style='width:%.0f%%'></div>", phase_name(p),
                 100 * figure(spread, "mean") / longest);
    for (int i = 0; i < COUNT(statistics); i++) {
      long long milliseconds = llround(1000 * figure(spread, statistics[i]));
      buffer_print(page, "<td class='n'>%lld.%03lld", milliseconds / 1000, milliseconds % 1000);
    }
    buffer_print(page, "\n");
  }
  buffer_print(page, "</table></section>\n");
}

static void print_layers(buffer *page, const shale_job *job) {
  layer_facts *lines = NULL;
  const int count = model_list_layers(job->model, page->pool, &lines);
  buffer_print(page,
               "<section><h2>Model</h2>\n<p>%" PRId64 " trained parameters, in %s.</p>\n"
               "<table><tr><th>layer<th>type<th>shape<th>layout<th class='n'>parameters\n",
               model_facts_of(job->model).parameters, dtype_name(job->data.dtype));
  for (const layer_facts *l = lines; l < lines + count; l++) {
    buffer_print(page, "<tr><td>");
    for (int level = 0; level < l->depth; level++) buffer_print(page, "&emsp;");
    print_text(page, l->name);
    buffer_print(page, "<td>");
    print_text(page, l->type);
    buffer_print(page, "<td>%s<td>%s<td class='n'>%" PRId64 "\n",
                 shape_phrase(l->shape.dimensions, l->shape.extents).text, layout_name(l->layout), l->parameters);
  }
  buffer_print(page, "</table></section>\n");
}

void report_print(buffer *page, const run *run, const json_t *summary) {
  const shale_job *job = run->job;
  int ranks = run->comm->ranks, threads = shale_context_threads(job->context);
  buffer_print(page, "<!DOCTYPE html>\n<html lang='en'><head><meta charset='utf-8'>"
                     "<meta name='viewport' content='width=device-width,initial-scale=1'>\n<title>");
  print_text(page, job->path);
  buffer_print(page, " - Shale</title>\n<style>\n%s</style></head>\n<body><main><h1>", style);
  print_text(page, job->path);
  buffer_print(page,
               "</h1>\n<p>%" PRId64 " epochs on %" PRId64 " samples, with the weights of epoch %" PRId64
               " kept &middot; %d rank%s of %d thread%s on %s &middot; Shale %s</p>\n",
               run->epochs, job->data.samples[PART_TRAIN], run->kept_epoch, ranks, ranks == 1 ? "" : "s", threads,
               threads == 1 ? "" : "s", job->data.device->name, shale_version());
  print_tiles(page, summary);
  print_charts(page, run);
  buffer_print(page, "<div class='row'>\n");
  print_phases(page, summary);
  print_layers(page, job);
  buffer_print(page, "</div>\n<div class='row'><details><summary>The job as it ran</summary><pre>");
  const char *keys = json_format(page->pool, json_object_get(summary, "job"), JSON_INDENT(2) | JSON_REAL_PRECISION(15));
  print_text(page, or_empty(keys));
  buffer_print(page, "</pre></details></div>\n</main></body></html>\n");
}

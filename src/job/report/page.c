/* The page of a report. */
#include "job/report/report.h"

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
    ".bar{height:12px;min-width:1px;border-radius:3px;background:var(--first)}pre{font-size:13px}\n"
    "h3{margin:28px 0 0;font-size:19px}.row>.wide{flex-basis:100%}.row>.square{flex-basis:240px}\n"
    "path{stroke:currentColor;stroke-width:8;stroke-linecap:round;opacity:.7}svg .ideal{stroke:var(--soft)}\n"
    ".maps{display:flex;gap:14px}figure{flex:1;min-width:0;margin:0}\n"
    "img{display:block;width:100%;min-height:40px;max-height:420px;image-rendering:pixelated}\n"
    ".scale{height:8px;margin-top:6px;border-radius:3px}.ends{display:flex;justify-content:space-between}\n";

void report_print_text(buffer *page, const char *text) {
  for (; *text; text++) {
    if (strchr("&<>\"'", *text))
      buffer_print(page, "&#%d;", *text);
    else
      buffer_add(page, text, 1);
  }
}

static const double *by_epoch(pool *pool, const run *run, int field, double scale) {
  double *values = field < 0 ? NULL : POOL_NEW(pool, double, run->epochs);
  for (int64_t i = 0; values && i < run->epochs; i++) values[i] = scale * run->history[i].field[field];
  return values;
}

static void print_charts(buffer *page, const run *run) {
  static const struct {
    const char *title;
    int training, validation; /* fields, or -1 */
    double scale;
  } charts[] = {{"Loss", FIELD_TRAIN_LOSS, FIELD_VALID_LOSS, 1},
                {"Accuracy, %", -1, FIELD_VALID_ACCURACY, 100},
                {"RMSE", -1, FIELD_VALID_RMSE, 1},
                {"Learning rate", FIELD_LEARNING_RATE, -1, 1}};
  buffer_print(page, "<div class='row'>\n");
  for (int i = 0, drawn = 0; i < COUNT(charts) && drawn < 2; i++) {
    const curve training = {.name = "training",
                            .values = by_epoch(page->pool, run, charts[i].training, charts[i].scale)};
    const curve validation = {.name = "validation",
                              .values = by_epoch(page->pool, run, charts[i].validation, charts[i].scale)};
    drawn += chart_print_lines(
        page, &(line_chart){
                  .title = charts[i].title, .across = "epoch", .count = run->epochs, .curves = {training, validation}});
  }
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
  for (int i = 0; i < count; i++) {
    const layer_facts *l = &lines[i];
    buffer_print(page, "<tr><td>");
    for (int level = 0; level < l->depth; level++) buffer_print(page, "&emsp;");
    report_print_text(page, l->name);
    buffer_print(page, "<td>");
    report_print_text(page, l->type);
    buffer_print(page, "<td>%s<td>%s<td class='n'>%" PRId64 "\n",
                 shape_phrase(l->shape.dimensions, l->shape.extents).text, layout_name(l->layout), l->parameters);
  }
  buffer_print(page, "</table></section>\n");
}

void report_print(buffer *page, const run *run, const json_t *summary, const glimpse *glimpse) {
  const shale_job *job = run->job;
  int ranks = run->comm->ranks, threads = shale_context_threads(job->context);
  buffer_print(page, "<!DOCTYPE html>\n<html lang='en'><head><meta charset='utf-8'>"
                     "<meta name='viewport' content='width=device-width,initial-scale=1'>\n<title>");
  report_print_text(page, job->path);
  buffer_print(page, " - Shale</title>\n<style>\n%s</style></head>\n<body><main><h1>", style);
  report_print_text(page, job->path);
  buffer_print(page,
               "</h1>\n<p>%" PRId64 " epoch%s on %" PRId64 " sample%s, with the weights of epoch %" PRId64
               " kept &middot; %d rank%s of %d thread%s on %s &middot; Shale %s</p>\n",
               run->epochs, plural(run->epochs), job->data.samples[PART_TRAIN], plural(job->data.samples[PART_TRAIN]),
               run->kept_epoch, ranks, plural(ranks), threads, plural(threads), job->data.device->name,
               shale_version());
  print_tiles(page, summary);
  print_charts(page, run);
  report_print_predictions(page, summary, glimpse);
  buffer_print(page, "<h3>The run</h3>\n");
  buffer_print(page, "<div class='row'>\n");
  print_phases(page, summary);
  print_layers(page, job);
  buffer_print(page, "</div>\n<div class='row'><details><summary>The job as it ran</summary><pre>");
  const char *keys = json_format(page->pool, json_object_get(summary, "job"), JSON_INDENT(2) | JSON_REAL_PRECISION(15));
  report_print_text(page, or_empty(keys));
  buffer_print(page, "</pre></details></div>\n</main></body></html>\n");
}

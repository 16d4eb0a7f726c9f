/* Charts, as SVG. Coordinates are integers, which no locale changes. */
#include "job/report/report.h"

#include <inttypes.h>
#include <math.h>

/* A plot's frame in a picture that is 600 high. */
enum { LEFT = 130, TOP = 24, BOTTOM = 510, WIDE = 960, SQUARE = LEFT + 40 + BOTTOM - TOP };
enum { POINT_LIMIT = 600, MARKER_LIMIT = 40, TICKS = 5 };

typedef struct {
  double low, high, step;
} axis;

/* Ticks at 1, 2 or 5 times a power of ten, which enclose the range. */
static axis choose_axis(double least, double most) {
  double range = most - least > 1e-6 * fabs(most) ? most - least : fmax(0.1 * fabs(most), 1e-3);
  double power = pow(10, floor(log10(range / TICKS))), ratio = range / TICKS / power;
  double step = power * (ratio <= 1 ? 1 : ratio <= 2 ? 2 : ratio <= 5 ? 5 : 10);
  double low = step * floor(least / step);
  return (axis){.low = low, .high = fmax(step * ceil(most / step), low + step), .step = step};
}

static int place(axis axis, double value, int from, int to) {
  return from + (int)lround((value - axis.low) / (axis.high - axis.low) * (to - from));
}

static bool is_drawn(double value) { return fabs(value) < 1e300; }

static int count_ticks(axis a) { return (int)lround((a.high - a.low) / a.step) + 1; }

static double tick(axis a, int i) { return (round(a.low / a.step) + i) * a.step; }

static void print_levels(buffer *page, axis y, int left, int right) {
  for (int i = 0; i < count_ticks(y); i++) {
    const int at = place(y, tick(y, i), BOTTOM, TOP);
    buffer_print(page, "<line x1='%d' x2='%d' y1='%d' y2='%d'/><text x='%d' y='%d' text-anchor='end'>%s</text>\n", left,
                 right, at, at, left - 14, at + 9, text_from_rounded(tick(y, i), 7).text);
  }
}

static void print_label(buffer *page, int across, int down, const char *text) {
  buffer_print(page, "<text x='%d' y='%d' text-anchor='middle'>%s</text>\n", across, down, text);
}

static void begin_picture(buffer *page, const char *title, int width) {
  buffer_print(page, "</h2>\n<svg viewBox='0 0 %d 600' role='img' aria-label='", width);
  report_print_text(page, title);
  buffer_print(page, "'>\n");
}

static void print_curve(buffer *page, const line_chart *chart, int index, int64_t count, axis x, axis y) {
  const double *values = chart->curves[index].values;
  buffer markers = {page->pool};
  int64_t stride = (count - 1) / POINT_LIMIT + 1, seen = 0;
  buffer_print(page, "<g class='s%d'><polyline points='", index);
  for (int64_t i = 0; i < chart->count; i++) {
    if (!is_drawn(values[i]) || (seen++ % stride != 0 && seen < count)) continue;
    int across = place(x, (double)(i + 1), LEFT, WIDE), down = place(y, values[i], BOTTOM, TOP);
    buffer_print(page, "%d,%d ", across, down);
    if (count <= MARKER_LIMIT)
      buffer_print(&markers, "<circle cx='%d' cy='%d' r='7'><title>%s %" PRId64 ": %s</title></circle>", across, down,
                   chart->across, i + 1, text_from_rounded(values[i], 5).text);
  }
  buffer_print(page, "'/>%s</g>\n", buffer_text(&markers));
}

bool chart_print_lines(buffer *page, const line_chart *chart) {
  double least = INFINITY, most = -INFINITY;
  int64_t counts[COUNT(chart->curves)] = {0};
  for (int k = 0; k < COUNT(chart->curves); k++)
    for (int64_t i = 0; chart->curves[k].values && i < chart->count; i++) {
      if (!is_drawn(chart->curves[k].values[i])) continue;
      counts[k]++;
      least = fmin(least, chart->curves[k].values[i]);
      most = fmax(most, chart->curves[k].values[i]);
    }
  if (least > most) return false;

  const axis x = {.low = 1,
                  .high = fmax((double)chart->count, 2),
                  .step = fmax(1, round(choose_axis(0, (double)chart->count).step))};
  const axis y = choose_axis(chart->from_zero ? 0 : least, most);
  buffer_print(page, "<section><h2>");
  report_print_text(page, chart->title);
  for (int k = 0; k < COUNT(counts); k++)
    if (counts[k]) buffer_print(page, "<span><b class='s%d'>&#9679;</b> %s</span>", k, chart->curves[k].name);
  begin_picture(page, chart->title, WIDE + 40);

  print_levels(page, y, LEFT, WIDE);
  for (int64_t number = (int64_t)x.step; number <= (int64_t)x.high; number += (int64_t)x.step)
    print_label(page, place(x, (double)number, LEFT, WIDE), BOTTOM + 40, text_from_real((double)number).text);
  print_label(page, (LEFT + WIDE) / 2, BOTTOM + 80, chart->across);
  for (int k = 0; k < COUNT(counts); k++)
    if (counts[k]) print_curve(page, chart, k, counts[k], x, y);
  buffer_print(page, "</svg></section>\n");
  return true;
}

void chart_print_scatter(buffer *page, const char *title, const double *truth, const double *predicted, int64_t count) {
  enum { SIDE = SQUARE - (BOTTOM - TOP) };
  double least = INFINITY, most = -INFINITY;
  for (int64_t i = 0; i < count; i++) {
    if (!is_drawn(truth[i]) || !is_drawn(predicted[i])) continue;
    least = fmin(least, fmin(truth[i], predicted[i]));
    most = fmax(most, fmax(truth[i], predicted[i]));
  }
  if (least > most) return;

  const axis both = choose_axis(least, most);
  buffer_print(page, "<section class='square'><h2>");
  report_print_text(page, title);
  begin_picture(page, title, SQUARE + 60);
  print_levels(page, both, SIDE, SQUARE);
  for (int i = 0; i < count_ticks(both); i += 2)
    print_label(page, place(both, tick(both, i), SIDE, SQUARE), BOTTOM + 40, text_from_rounded(tick(both, i), 7).text);
  print_label(page, (SIDE + SQUARE) / 2, BOTTOM + 80, "truth");
  buffer_print(page, "<text transform='rotate(-90)' x='%d' y='26' text-anchor='middle'>prediction</text>\n",
               -(TOP + BOTTOM) / 2);

  buffer_print(page, "<line class='ideal' x1='%d' y1='%d' x2='%d' y2='%d'/><path class='s0' d='", SIDE, BOTTOM, SQUARE,
               TOP);
  for (int64_t i = 0; i < count; i++)
    if (is_drawn(truth[i]) && is_drawn(predicted[i]))
      buffer_print(page, "M%d %dh0", place(both, truth[i], SIDE, SQUARE), place(both, predicted[i], BOTTOM, TOP));
  buffer_print(page, "'/></svg></section>\n");
}

/* report.html: one page with no script and no outside resource. Its charts are inline SVG, and its maps inline PNG. */
#ifndef JOB_REPORT_REPORT_H
#define JOB_REPORT_REPORT_H

#include "job/run.h"

/* ---- glimpse.c ---- */

enum { GLIMPSE_CHANNELS = 4, GLIMPSE_POINTS = 600, GLIMPSE_PIXELS = 160 };
enum { SIDE_TRUTH, SIDE_PREDICTION, SIDES };

/* A few of a regression's predictions and targets, at the last step of any rollout. It is the same on all ranks. */
typedef struct {
  const port *output; /* NULL if the model has no regression */
  part part;
  int channels, step;

  int64_t points;
  double *values[GLIMPSE_CHANNELS][SIDES]; /* one for each point */

  int64_t rows, columns;                 /* of the first sample's grid as it is thinned out, if that has two axes */
  double *maps[GLIMPSE_CHANNELS][SIDES]; /* in C order, with NaN where a cell does not count */
} glimpse;

/* Collective. */
shale_status glimpse_take(pool *pool, shale_job *job, part part, glimpse *result);

/* ---- The rest is local ---- */

/* Prints the page for a summary. */
void report_print(buffer *page, const run *run, const json_t *summary, const glimpse *glimpse);

/* Prints a user's text so that it stays text. */
void report_print_text(buffer *page, const char *text);

/* The sections on predictions. */
void report_print_predictions(buffer *page, const json_t *summary, const glimpse *glimpse);

/* Values at 1, 2, 3..., with NaN where there is none. */
typedef struct {
  const char *name;
  const double *values; /* or NULL */
} curve;

/* Both print a section. The first returns false instead if there is nothing to draw. */
typedef struct {
  const char *title, *across; /* the second is what the numbers from 1 count */
  int64_t count;
  curve curves[2];
  bool from_zero;
} line_chart;
bool chart_print_lines(buffer *page, const line_chart *chart);
void chart_print_scatter(buffer *page, const char *title, const double *truth, const double *predicted, int64_t count);

/* A figure of values in C order, with the first row at the bottom, and its scale of colours. */
typedef struct {
  const char *title;
  const double *values;
  int64_t rows, columns;
  double low, high;
  bool diverging;
} value_map;
void map_print(buffer *page, const value_map *map);

#endif

/* Portions of arrays: their runs in a file, and the reading of rows by way of them. All is local. */
#ifndef IO_PORTION_H
#define IO_PORTION_H

#include "io/format.h"

/* Entries that are consecutive in an array, from a position there. */
typedef struct {
  int64_t position, count;
  char *values;
  int64_t step; /* between those, in entries */
} portion_run;

typedef struct {
  int axes;
  const int64_t *shape;
  bool column_major;
  shale_status (*visit)(void *argument, portion_run run);
  void *argument;
} run_walk;

/* Visits a portion's runs in the array's order. */
shale_status portion_visit_runs(const portion *portion, const run_walk *walk);

/* The part of a portion that has `count` places along an axis, after `skipped`. */
portion portion_part(const portion *whole, int axis, int64_t skipped, int64_t count);

/* The same with an axis taken out, or with one put in before another that has one place. */
portion portion_without_axis(portion whole, int axis);
portion portion_with_axis(portion whole, int axis, int64_t place);

/* A format's `read`, from its `read_portion`. */
shale_status portion_read_tile(source *source, const tile *tile);

#endif

/* Warnings about files that can be joined, but may not belong together. */
#include "io/collection.h"

#include <math.h>
#include <string.h>
#include <strings.h>

shale_status collection_doubts_begin(pool *pool, const collection *facts, collection_doubts *doubts) {
  *doubts = (collection_doubts){.facts = facts, .clock = POOL_NEW(pool, double, 2 * (int64_t)facts->file_count)};
  if (!doubts->clock) return SHALE_ERROR_MEMORY;
  for (int i = 0; i < 2 * facts->file_count; i++) doubts->clock[i] = -INFINITY;

  for (int axis = 0; axis < facts->members->axes; axis++)
    TRY(collection_read_span(pool, facts->array, facts->members->dimensions[axis], &doubts->grid[axis]));
  return collection_read_span(pool, facts->array, facts->leading_axes == 1 ? *facts->leading_names : NULL,
                              &doubts->time);
}

shale_status collection_doubts_add(pool *pool, collection_doubts *doubts, int file, const collection *own) {
  const collection *first = doubts->facts;
  coordinate_span span;
  for (int i = 0; i < own->member_count; i++)
    if (collection_units_differ(&own->members[i], &first->members[i]))
      doubts->odd[ODD_UNITS] = (int64_t)file * COLLECTION_VARIABLE_LIMIT + i;

  for (int axis = 0; axis < first->members->axes; axis++) {
    if (isnan(doubts->grid[axis].first)) continue;
    TRY(collection_read_span(pool, own->array, first->members->dimensions[axis], &span));
    if (collection_spans_differ(doubts->grid[axis], span))
      doubts->odd[ODD_GRID] = (int64_t)file * SOURCE_AXIS_LIMIT + axis;
  }

  if (isnan(doubts->time.first)) return SHALE_OK;
  TRY(collection_read_span(pool, own->array, *first->leading_names, &span));
  if (isnan(span.first + span.last) || strcmp(span.units, doubts->time.units) != 0) return SHALE_OK;
  doubts->clock[2 * (int64_t)file] = span.first;
  doubts->clock[2 * (int64_t)file + 1] = span.last;
  return SHALE_OK;
}

static void doubt_clock(comm *comm, collection_doubts *doubts) {
  const collection *facts = doubts->facts;
  comm_allreduce(comm, OVER_ALL, doubts->clock, 2 * (int64_t)facts->file_count, SHALE_F64, REDUCE_MAX);
  for (int64_t file = 1; file < facts->file_count; file++) {
    const double end = doubts->clock[2 * file - 1], start = doubts->clock[2 * file];
    if (isinf(start) || start > end) continue;
    WARN(comm, "%s: '%s' starts at %s, but in %s it has reached %s; if each file is a run, give `runs: files`",
         facts->files[file], *facts->leading_names, text_from_real(start).text, facts->files[file - 1],
         text_from_real(end).text);
    return;
  }
}

static bool is_spatial(const char *dimension) {
  static const char *const names[] = {"x", "y", "z", "lat", "lon", "latitude", "longitude", "lev", "level", "depth"};
  for (int i = 0; dimension && i < COUNT(names); i++)
    if (strcasecmp(dimension, names[i]) == 0) return true;
  return false;
}

void collection_doubts_tell(comm *comm, const collection_request *request, collection_doubts *doubts) {
  const collection *facts = doubts->facts;
  comm_allreduce(comm, OVER_ALL, doubts->odd, COUNT(doubts->odd), SHALE_I64, REDUCE_MAX);
  const int64_t units = doubts->odd[ODD_UNITS], grid = doubts->odd[ODD_GRID];
  if (units > 0)
    WARN(comm, "%s: '%s' has other units than in %s, which has '%s'; nothing is converted",
         facts->files[units / COLLECTION_VARIABLE_LIMIT], facts->members[units % COLLECTION_VARIABLE_LIMIT].name,
         *facts->files, facts->members[units % COLLECTION_VARIABLE_LIMIT].units);
  if (grid > 0)
    WARN(comm, "%s: the coordinate '%s' has other values than in %s; cells are matched by their places",
         facts->files[grid / SOURCE_AXIS_LIMIT], facts->members->dimensions[grid % SOURCE_AXIS_LIMIT], *facts->files);
  if (!request->flat && is_spatial(*facts->leading_names))
    WARN(comm, "%s: the files are joined along '%s'; if each is one sample or state, give the input's `shape`",
         *facts->files, *facts->leading_names);
  if (request->is_one_run) doubt_clock(comm, doubts);
}

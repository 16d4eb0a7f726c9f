/* Whether variables agree: in the order of their dimensions, in their channels and units, and in their coordinates. */
#include "io/collection.h"

#include "io/format.h"

#include <math.h>
#include <string.h>

static int find_dimension(const char *const *dimensions, const char *name) {
  for (int axis = 0; name && axis < SOURCE_AXIS_LIMIT; axis++)
    if (dimensions[axis] && strcmp(dimensions[axis], name) == 0) return axis;
  return -1;
}

shale_status dimensions_check_order(const char *subject, const char *const *own, const char *whose,
                                    const char *const *other) {
  for (int axis = 0, latest = -1; axis < SOURCE_AXIS_LIMIT; axis++) {
    const int place = find_dimension(other, own[axis]);
    if (place < 0 || find_dimension(own, own[axis]) < axis) continue;
    if (place < latest)
      return REFUSE("%s: has the dimension '%s' before '%s', but %s has it after; transpose one of them", subject,
                    other[latest], own[axis], whose);
    latest = place;
  }
  return SHALE_OK;
}

shale_status collection_check_order(pool *pool, const char *file, collection_member own, const char *whose,
                                    collection_member other) {
  const char *subject = pool_format(pool, "%s:%s", file, or_empty(own.name));
  if (own.channel_axis >= 0) own.dimensions[own.channel_axis] = NULL;
  return subject ? dimensions_check_order(subject, own.dimensions, whose, other.dimensions) : SHALE_ERROR_MEMORY;
}

static int64_t count_channels(const collection_member *m, bool flat) {
  return flat ? shape_count(m->axes, m->shape) : m->channel_axis < 0 ? 1 : m->shape[m->channel_axis];
}

shale_status collection_check_member(pool *pool, const char *file, const collection *facts, int index,
                                     const char *whose, const collection_member *other) {
  const collection_member *own = &facts->members[index];
  const int64_t given = count_channels(own, facts->flat), expected = count_channels(other, facts->flat);
  if (facts->listed && given != expected)
    return REFUSE("%s: '%s' gives %" PRId64 " %s%s, but in %s '%s' gives %" PRId64, file, own->name, given,
                  facts->flat ? "column" : "channel", plural(given), whose, other->name, expected);
  return collection_check_order(pool, file, *own, whose, *other);
}

bool collection_units_differ(const collection_member *a, const collection_member *b) {
  return a->units && b->units && strcmp(a->units, b->units) != 0;
}

static shale_status read_span(pool *pool, const source *array, const char *dimension, coordinate_span *span) {
  const char *path = pool_format(pool, "%s:%s", array->input->name, dimension);
  source *values = NULL;
  TRY(path ? source_open_array(pool, path, array, &values) : SHALE_ERROR_MEMORY);
  if (values->axes != 1 || values->rows == 0) return SHALE_OK;
  span->units = or_empty(values->units);
  TRY(source_read_local(values, 0, 1, NULL, SHALE_F64, &span->first));
  return source_read_local(values, values->rows - 1, 1, NULL, SHALE_F64, &span->last);
}

shale_status collection_read_span(pool *pool, const source *array, const char *dimension, coordinate_span *span) {
  *span = (coordinate_span){.first = NAN, .last = NAN, .units = ""};
  const shale_status status = dimension ? read_span(pool, array, dimension, span) : SHALE_OK;
  return status == SHALE_ERROR_INPUT ? SHALE_OK : status;
}

/* One file may have them in float32, and another in float64. */
bool collection_spans_differ(coordinate_span a, coordinate_span b) {
  const double tolerance = 1e-6 * fmax(fabs(a.first), fabs(a.last));
  return fabs(a.first - b.first) > tolerance || fabs(a.last - b.last) > tolerance;
}

/* Fields in files. Of a binary array, each rank reads and writes its own box and nothing else. Text has a sample on
 * each line, and goes by way of whole ones. All are collective, and the fields are on the host. */
#ifndef IO_FIELD_FILE_H
#define IO_FIELD_FILE_H

#include "field/field.h"
#include "io/source.h"

bool source_is_array(const source *source);

/* Fills a field with as many samples from `first_row` as it has room for. Values that are not finite are left to
 * field_check_finite. `chosen` may be NULL. */
shale_status source_read_field(source *source, int64_t first_row, const selection *chosen, field_order order,
                               const matrix *field);

/* Gives every sample of a field of one channel the one grid that a file holds. */
shale_status source_read_grid(source *source, const matrix *field);

/* Refuses values that are not finite, except where the row `mask`, which may be NULL, is 0. */
shale_status field_check_finite(const source *source, int64_t first_row, const matrix *field, const matrix *mask);

/* For messages: "FILE: sample 3, cell [2, 5]", for a local column. Local. */
const char *field_place(const source *source, int64_t first_row, const matrix *field, int64_t column);

/* For the writer: calls `visit` for each of this rank's runs of entries that are consecutive in a file of whole
 * samples, in the file's order. `position` counts entries from the field's first. Local. */
typedef struct {
  int64_t position, count;
  char *values;
  int64_t step; /* between those, in entries */
} field_run;
shale_status field_visit_runs(const matrix *field, field_order order,
                              shale_status (*visit)(void *argument, field_run run), void *argument);

#endif

/* Fields in files. Of a binary array, each rank reads and writes its own box and nothing else. Text has a sample on
 * each line, and goes by way of whole ones. All are collective, and the fields are on the host. */
#ifndef IO_FIELD_FILE_H
#define IO_FIELD_FILE_H

#include "field/field.h"
#include "io/source.h"

/* The order in which a source has a field that would otherwise be in this one. Local. */
field_order source_order(const source *source, field_order order);

/* Some samples' cells in this rank's box of a grid: a row for each channel, and the rows of a file that they are. */
typedef struct {
  const grid *grid;
  block cells;
  sample_range rows;
} box_samples;

/* Those as a portion of an array of [samples, ...] in an order; with ORDER_SCALAR and one channel, it has no axis for
 * that. Returns the array's axes, and gives its shape but for the first extent. Local. */
int field_find_portion(box_samples samples, field_order order, portion *result, int64_t *shape);

/* Reads them from an array with all its columns. Local. */
shale_status source_read_box(source *source, field_order order, box_samples samples);

/* Fills a field with as many samples from `first_row` as it has room for. Values that are not finite are left to
 * field_check_finite. `chosen` may be NULL. */
shale_status source_read_field(source *source, int64_t first_row, const selection *chosen, field_order order,
                               const matrix *field);

/* Gives every sample of a field of one channel the one grid that a file holds. */
shale_status source_read_grid(source *source, const matrix *field);

/* The first local column with a value that is not finite, or -1; the mask is as below. Local. */
int64_t field_find_infinite(const matrix *field, const matrix *mask, int64_t *channel);

/* Puts NaN in the cells of a real field where the mask is 0. Local. */
void field_blank_masked(const matrix *field, const matrix *mask);

/* Refuses values that are not finite, except where the row `mask`, which may be NULL, is 0. */
shale_status field_check_finite(const source *source, int64_t first_row, const matrix *field, const matrix *mask);

/* For messages: "FILE: sample 3, cell [2, 5]", for a local column. Local. */
const char *field_place(const source *source, int64_t first_row, const matrix *field, int64_t column);

#endif

/* What training and prediction share for the files of fields: their grids, and the mask. */
#ifndef DATA_FIELDS_H
#define DATA_FIELDS_H

#include "data/data.h"
#include "io/field_file.h"

static inline bool end_is_field(const end_facts *end) { return end->grid.axes > 0; }

/* The entries of a whole sample, on the grid that the model was built for. */
static inline int64_t end_entries(const end_facts *end) {
  return end->width * (end_is_field(end) ? grid_cells(end->grid) : 1);
}

/* The grid of an input's file. An array has its own; flat rows are on the one that the model was built for. Local. */
shale_status field_find_grid(const end_facts *input, const columns *file, grid_shape *grid);

/* Refuses targets that are not so many channels on the output's grid. Local. */
shale_status field_check_targets(const end_facts *output, const columns *file, int64_t channels, grid_shape grid);

/* The end of a message, with how an input's file was understood; empty for a plain one. */
phrase field_reading_phrase(const end_facts *input, grid_shape grid);

/* Which of these grids a mask's file is on. Local. */
shale_status field_find_mask_grid(const source *mask, const grid_shape *grids, int count, grid_shape *grid);

/* The same among the grids of the data's ports, with a warning for those that it does not serve. Uniform. */
shale_status data_find_mask_grid(const data *data, const source *mask, const grid_shape *shapes, grid_shape *grid);

/* Fills a field with the mask, whose weights must be 0 or more, and not all 0. Collective. */
shale_status field_read_mask(source *mask, const matrix *field);

/* These check what was read from a file, from one of its rows on. `ends` has the grids of the model's inputs. The
 * samples' weights excuse no input. Collective. */
shale_status field_check_lengths(pool *pool, const shale_model *model, const grid_shape *ends, const source *file,
                                 int64_t first_row, const matrix *lengths);
shale_status field_check_input(pool *pool, const end_facts *input, const source *file, int64_t first_row,
                               const matrix *values, weighing by);

/* Refuses a mask that has a file's dimensions in another order. Local. */
shale_status field_check_mask_order(const source *mask, const source *file);

#endif

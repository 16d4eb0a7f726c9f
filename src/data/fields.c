/* The grids of fields' files, and the mask. */
#include "data/fields.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

static bool is_flat(const columns *file) { return file->source->axes <= 2; }

static phrase samples_phrase(const columns *file) {
  const int64_t count = columns_count(file);
  return is_flat(file) ? shape_phrase(1, &count) : shape_phrase(file->source->axes - 1, file->source->shape + 1);
}

static phrase field_phrase(field_order order, int64_t channels, grid_shape grid) {
  int64_t extents[GRID_AXES + 1];
  return shape_phrase(field_list_extents(order, channels, grid, extents), extents);
}

/* Whether a file's samples are so many channels on a grid with so many axes. A single channel needs no axis. */
static bool read_grid(const columns *file, field_order order, int64_t channels, int axes, grid_shape *grid) {
  const source *from = file->source;
  const int64_t count = columns_count(file), *extents = is_flat(file) ? &count : from->shape + 1;
  const int given = MAX(from->axes - 1, 1);
  order = given == axes ? ORDER_SCALAR : source_order(from, order);
  if (given != axes && order == ORDER_SCALAR) order = ORDER_CHANNELS_FIRST;
  int64_t found = 0;
  return field_read_extents(order, given, extents, &found, grid) == SHALE_OK && found == channels && grid->axes == axes;
}

shale_status field_find_grid(const end_facts *input, const columns *file, grid_shape *grid) {
  if (read_grid(file, input->order, input->width, input->grid.axes, grid)) return SHALE_OK;
  *grid = input->grid;
  if (is_flat(file) && columns_count(file) == end_entries(input)) return SHALE_OK;
  return REFUSE("%s: has samples of the shape %s; the input '%s' expects %s, or another size of that grid, as %s",
                file->source->name, samples_phrase(file).text, input->name,
                field_phrase(input->order, input->width, input->grid).text, field_order_name(input->order));
}

shale_status field_check_targets(const end_facts *output, const columns *file, int64_t channels, grid_shape grid) {
  grid_shape found;
  if (read_grid(file, output->order, channels, grid.axes, &found) && grid_shapes_equal(found, grid)) return SHALE_OK;
  if (is_flat(file) && columns_count(file) == channels * grid_cells(grid)) return SHALE_OK;
  const field_order order = channels == 1 && output->width > 1 ? ORDER_SCALAR : output->order;
  return REFUSE("%s: has targets of the shape %s, but layer '%s' needs %s", file->source->name,
                samples_phrase(file).text, output->name, field_phrase(order, channels, grid).text);
}

phrase field_reading_phrase(const end_facts *input, grid_shape grid) {
  phrase result = {""};
  if (grid.axes > 0)
    (void)snprintf(result.text, sizeof result.text, "; the input, as %s, has %lld channel%s on %.60s cells",
                   field_order_name(input->order), (long long)input->width, plural(input->width),
                   grid_phrase(grid).text);
  return result;
}

/* Leaves out the extents of 1, and returns how many are left. */
static int squeeze(int count, const int64_t *extents, int64_t *kept) {
  int left = 0;
  for (int i = 0; i < count; i++)
    if (extents[i] != 1) kept[left++] = extents[i];
  return left;
}

shale_status field_find_mask_grid(const source *mask, const grid_shape *grids, int count, grid_shape *grid) {
  const int64_t of_text[] = {mask->rows, mask->columns}, *given = source_is_array(mask) ? mask->shape : of_text;
  const int axes = given == of_text ? 2 : mask->axes;
  int64_t own[SOURCE_AXIS_LIMIT], other[GRID_AXES];
  const int left = squeeze(axes, given, own);
  const grid_shape *first = NULL;
  for (const grid_shape *g = grids; g < grids + count; g++) {
    if (g->axes == 0) continue;
    if (!first) first = g;
    *grid = *g;
    if (squeeze(GRID_AXES, g->size, other) == left && memcmp(own, other, (size_t)left * sizeof *own) == 0)
      return SHALE_OK;
  }

  if (!first) return REFUSE("%s: a mask weighs cells, but no input or output is a field", mask->name);
  return REFUSE("%s: the mask has the shape %s; expected a weight for each cell of the grid, which is %s", mask->name,
                shape_phrase(axes, given).text, grid_phrase(*first).text);
}

shale_status field_check_mask_order(const source *mask, const source *file) {
  return dimensions_check_order(mask->name, mask->dimensions, file->name, file->dimensions);
}

shale_status data_find_mask_grid(const data *data, const source *mask, const grid_shape *shapes, grid_shape *grid) {
  TRY(field_find_mask_grid(mask, shapes, data->input_count + data->output_count, grid));
  for (const port *p = data->ports; p < data->edges; p++)
    if (end_is_field(&p->end) && !grid_shapes_equal(shapes[p - data->ports], *grid))
      WARN(&data->context->comm, "%s: the mask does not apply to '%s', whose grid is %s", mask->name, p->end.name,
           grid_phrase(shapes[p - data->ports]).text);
  return SHALE_OK;
}

static shale_status check_weights(const source *mask, const matrix *field, int64_t *counted) {
  const int64_t cells = MIN(field->local.columns, box_cells(grid_own_box(field->grid)));
  const grid_shape shape = field->grid->shape;
  for (int64_t j = 0; j < cells; j++) {
    const double weight = block_get(field->local, 0, j);
    *counted += weight > 0;
    if (!(weight >= 0 && weight <= DBL_MAX))
      return REFUSE("%s: the cell %s (counting from 0) has the weight %g; expected 0 or more%s", mask->name,
                    grid_cell_phrase(shape, field_cell_id(field, j) % grid_cells(shape)).text, weight,
                    isnan(weight) ? ", and 0 in place of a fill value" : "");
  }
  return SHALE_OK;
}

shale_status field_read_mask(source *mask, const matrix *field) {
  comm *comm = &field->context->comm;
  int64_t counted = 0;
  TRY(source_read_grid(mask, field));
  TRY(comm_agree(comm, check_weights(mask, field, &counted)));
  comm_allreduce(comm, OVER_ALL, &counted, 1, SHALE_I64, REDUCE_SUM);
  return counted > 0 ? SHALE_OK : REFUSE("%s: every weight is 0; expected some above that", mask->name);
}

shale_status field_check_lengths(pool *pool, const shale_model *model, const grid_shape *ends, const source *file,
                                 int64_t first_row, const matrix *lengths) {
  for (int i = 0; i < shale_model_input_count(model); i++)
    if (ends[i].axes > 0) return check_lengths(pool, lengths, grid_cells(ends[i]), file->name, first_row);
  return REFUSE("%s: lengths are those of sequences, but no input is a field", file->name);
}

shale_status field_check_input(pool *pool, const end_facts *input, const source *file, int64_t first_row,
                               const matrix *values, weighing by) {
  matrix weights;
  by.samples = NULL;
  TRY(weigh_columns(pool, values, by, &weights));
  if (input->id_count > 0)
    return check_ids(pool, values, matrix_or_null(&weights), input->id_count, file->name, first_row);
  return field_check_finite(file, first_row, values, matrix_or_null(&weights));
}

/* Passes a rank's box between a field and an array in a file, a run at a time. */
#include "io/field_file.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "io/collection.h"
#include "io/portion.h"

field_order source_order(const source *source, field_order order) {
  return source->collection && source->collection->listed ? ORDER_CHANNELS_FIRST : order;
}

int field_find_portion(box_samples samples, field_order order, portion *result, int64_t *shape) {
  const grid_shape whole = samples.grid->shape;
  const box own = grid_own_box(samples.grid);
  const cell_array held = array_of_cells(samples.cells, own);
  const int axes = 1 + field_list_extents(order, samples.cells.rows, whole, shape + 1);
  const int channel_axis = axes == 1 + whole.axes ? -1 : order == ORDER_CHANNELS_LAST ? axes - 1 : 1;
  /* A box may be empty along an axis that this grid lacks, but the one that was split has. */
  *result = (portion){.first = {samples.rows.first},
                      .count = {box_cells(own) > 0 ? samples.rows.count : 0},
                      .steps = {held.steps[AXIS_SAMPLE]},
                      .dtype = samples.cells.dtype,
                      .values = block_data(samples.cells)};

  for (int axis = 1, along = grid_first_axis(whole); axis < axes; axis++) {
    const bool of_channels = axis == channel_axis;
    result->first[axis] = of_channels ? 0 : own.first[along];
    result->count[axis] = of_channels ? samples.cells.rows : own.count[along];
    result->steps[axis] = held.steps[of_channels ? AXIS_CHANNEL : along++];
  }
  return axes;
}

typedef struct {
  source *source;
  shale_dtype dtype;
} flat_reading;

/* A run of an array that has the entries in C order, but in another shape. */
static shale_status read_flat_run(void *argument, portion_run run) {
  const flat_reading *r = argument;
  const int64_t columns = r->source->columns;
  for (int64_t done = 0, count = 0; done < run.count; done += count) {
    const int64_t position = run.position + done;
    count = MIN(run.count - done, columns - position % columns);
    TRY(r->source->format->read(r->source, &(tile){.first_row = position / columns,
                                                   .rows = 1,
                                                   .first = position % columns,
                                                   .count = count,
                                                   .dtype = r->dtype,
                                                   .to = run.values + done * run.step * (int64_t)dtype_size(r->dtype),
                                                   .column_step = run.step}));
  }
  return SHALE_OK;
}

static bool has_shape(const source *source, int axes, const int64_t *shape) {
  return source->axes == axes && memcmp(source->shape + 1, shape + 1, (size_t)(axes - 1) * sizeof *shape) == 0;
}

shale_status source_read_box(source *source, field_order order, box_samples samples) {
  portion wanted;
  int64_t shape[SOURCE_AXIS_LIMIT] = {source->rows};
  const bool single = samples.cells.rows == 1;
  order = single && source->axes == 1 + samples.grid->shape.axes ? ORDER_SCALAR : source_order(source, order);
  int axes = field_find_portion(samples, order, &wanted, shape);
  if (single && order == ORDER_SCALAR && source->axes == axes + 1)
    axes = field_find_portion(samples, ORDER_CHANNELS_FIRST, &wanted, shape);
  if (has_shape(source, axes, shape)) return source_read_portion(source, &wanted);

  flat_reading reading = {.source = source, .dtype = wanted.dtype};
  return portion_visit_runs(&wanted,
                            &(run_walk){.axes = axes, .shape = shape, .visit = read_flat_run, .argument = &reading});
}

static shale_status read_whole_samples(pool *pool, source *from, int64_t first_row, selection chosen, field_order order,
                                       const matrix *field) {
  shale_context *context = field->context;
  const distribution layout = {.rows = rule_whole(selection_count(from, &chosen)),
                               .columns = rule_even(&context->comm, OVER_ALL, field_samples(field))};
  const matrix samples = matrix_allocate(pool, context, &context->cpu, field->local.dtype, layout);
  TRY(comm_agree(&context->comm, pool->status));
  chosen.finite = false;
  TRY(source_read(from, first_row, &chosen, &samples, true));
  return field_move(pool, &samples, field, source_order(from, order));
}

shale_status source_read_field(source *source, int64_t first_row, const selection *chosen, field_order order,
                               const matrix *field) {
  /* Flat rows are read quickly by the box only where they lie in one piece. */
  const bool is_flat = source->axes <= 2 && (source->sequential || source->format->read == portion_read_tile);
  if (source_is_array(source) && !(chosen && chosen->columns) && !is_flat) {
    box_samples own = {.grid = field->grid, .cells = field->local, .rows = field_own_samples(field)};
    own.rows.first += first_row;
    return comm_agree(&field->context->comm, source_read_box(source, order, own));
  }

  pool scratch = {0};
  const shale_status status =
      read_whole_samples(&scratch, source, first_row, chosen ? *chosen : (selection){0}, order, field);
  pool_release(&scratch);
  return status;
}

static shale_status read_text_grid(pool *pool, source *from, const matrix *field, int64_t samples) {
  shale_context *context = field->context;
  const matrix all = matrix_allocate(pool, context, &context->cpu, field->local.dtype,
                                     (distribution){rule_whole(from->columns), rule_whole(from->rows)});
  TRY(comm_agree(&context->comm, pool->status));
  TRY(source_read(from, 0, NULL, &all, true));

  const box own = grid_own_box(field->grid);
  cell_array cells = array_of_samples(block_reshape(all.local, block_entries(all.local), 1), field->grid->shape, false);
  for (int axis = 0; axis < GRID_AXES; axis++) cells.first += own.first[axis] * cells.steps[axis];
  const int64_t counts[] = {own.count[0], own.count[1], own.count[2], [AXIS_SAMPLE] = samples, [AXIS_CHANNEL] = 1};
  plan_region(context_plan(context, field->device), counts, cells, array_of_cells(field->local, own), false);
  return comm_agree(&context->comm, context_run(context, false));
}

/* The array has the grid's extents, but that either may have further ones of 1. */
static shale_status read_array_grid(source *from, const matrix *field, sample_range samples) {
  portion cells, wanted = {.dtype = field->local.dtype, .values = block_data(field->local)};
  int64_t shape[SOURCE_AXIS_LIMIT];
  const int axes = field_find_portion((box_samples){.grid = field->grid, .cells = field->local, .rows = samples},
                                      ORDER_SCALAR, &cells, shape);
  if (shape_count(axes, cells.count) == 0) return SHALE_OK;

  for (int axis = 0, along = 1; axis < from->axes; axis++) {
    wanted.count[axis] = 1;
    if (from->shape[axis] == 1) continue;
    while (shape[along] == 1) along++;
    wanted.first[axis] = cells.first[along];
    wanted.count[axis] = cells.count[along];
    wanted.steps[axis] = cells.steps[along++];
  }
  return source_read_portion(from, &wanted);
}

shale_status source_read_grid(source *source, const matrix *field) {
  const int64_t samples = field_own_samples(field).count;
  const sample_range first = {.count = MIN(samples, 1)};
  pool scratch = {0};
  const shale_status status = source_is_array(source)
                                  ? comm_agree(&field->context->comm, read_array_grid(source, field, first))
                                  : read_text_grid(&scratch, source, field, first.count);
  pool_release(&scratch);
  TRY(status);

  const block each = block_by_sample(field->grid, field, samples);
  for (int64_t j = 1; j < samples && each.rows > 0; j++)
    memcpy(block_data(block_columns(each, j, 1)), block_data(each), (size_t)each.rows * dtype_size(each.dtype));
  return SHALE_OK;
}

const char *field_place(const source *source, int64_t first_row, const matrix *field, int64_t column) {
  const int64_t id = field_cell_id(field, column), cells = grid_cells(field->grid->shape);
  const char *place = pool_format(source->pool, "%s: sample %" PRId64 ", cell %s (counting from 0)", source->name,
                                  first_row + id / cells, grid_cell_phrase(field->grid->shape, id % cells).text);
  return place ? place : source->name;
}

int64_t field_find_infinite(const matrix *field, const matrix *mask, int64_t *channel) {
  const block values = field->local;
  for (int64_t j = 0; j < values.columns; j++)
    for (int64_t i = 0; i < values.rows; i++) {
      if (isfinite(block_get(values, i, j)) || (mask && block_get(mask->local, 0, j) == 0)) continue;
      *channel = i;
      return j;
    }
  return -1;
}

void field_blank_masked(const matrix *field, const matrix *mask) {
  for (int64_t j = 0; j < field->local.columns; j++) {
    if (block_get(mask->local, 0, j) != 0) continue;
    for (int64_t i = 0; i < field->local.rows; i++) block_set(field->local, i, j, NAN);
  }
}

static shale_status find_infinite(const source *source, int64_t first_row, const matrix *field, const matrix *mask) {
  int64_t channel = 0;
  const int64_t column = field_find_infinite(field, mask, &channel);
  if (column < 0) return SHALE_OK;
  return REFUSE("%s: channel %" PRId64 " is %g in %s; expected a finite number, or a mask that is 0 there",
                field_place(source, first_row, field, column), channel, block_get(field->local, channel, column),
                dtype_name(field->local.dtype));
}

shale_status field_check_finite(const source *source, int64_t first_row, const matrix *field, const matrix *mask) {
  return comm_agree(&field->context->comm, find_infinite(source, first_row, field, mask));
}

/* Passes a rank's box between a field and an array in a file, a run at a time. */
#include "io/field_file.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "io/array.h"

typedef shale_status run_visitor(void *argument, field_run run);

bool source_is_array(const source *source) { return source->format->read == array_read; }

/* Where the entries of whole samples lie in a file of so many, in C or in Fortran order. */
static cell_array array_in_file(const matrix *field, field_order order, int64_t samples, bool column_major) {
  const int64_t *size = field->grid->shape.size, channels = matrix_rows(field);
  const int64_t extents[] = {size[0], size[1], size[2], [AXIS_SAMPLE] = samples, [AXIS_CHANNEL] = channels};
  static const int first[] = {AXIS_SAMPLE, AXIS_CHANNEL, 0, 1, 2}, last[] = {AXIS_SAMPLE, 0, 1, 2, AXIS_CHANNEL};
  cell_array file = {0};
  for (int64_t i = 0, pitch = 1; i < REGION_AXES; i++) {
    const int axis = (order == ORDER_CHANNELS_LAST ? last : first)[column_major ? i : REGION_AXES - 1 - i];
    file.steps[axis] = pitch;
    pitch *= extents[axis];
  }
  return file;
}

static shale_status visit_box(const matrix *field, cell_array file, sample_range samples, run_visitor *visit,
                              void *argument) {
  const box own = grid_own_box(field->grid);
  file.first = samples.first * file.steps[AXIS_SAMPLE];
  for (int axis = 0; axis < GRID_AXES; axis++) file.first += own.first[axis] * file.steps[axis];
  const int64_t counts[] = {own.count[0], own.count[1],
                            own.count[2], [AXIS_SAMPLE] = samples.count, [AXIS_CHANNEL] = matrix_rows(field)};
  const region_work r = region_kernel(counts, array_of_cells(field->local, own), file, (block[2]){0}).region;

  const int64_t length = r.to.steps[0] == 1 ? r.counts[0] : 1, size = (int64_t)dtype_size(field->local.dtype);
  for (int64_t entry = 0; entry < region_entries(&r); entry += length) {
    field_run run = {
        .position = r.to.first, .count = length, .values = block_data(field->local), .step = MAX(r.from.steps[0], 1)};
    for (int64_t axis = 0, rest = entry; axis < REGION_AXES; rest /= r.counts[axis++]) {
      run.position += rest % r.counts[axis] * r.to.steps[axis];
      run.values += rest % r.counts[axis] * r.from.steps[axis] * size;
    }
    TRY(visit(argument, run));
  }
  return SHALE_OK;
}

shale_status field_visit_runs(const matrix *field, field_order order, run_visitor *visit, void *argument) {
  return visit_box(field, array_in_file(field, order, field_samples(field), false), field_own_samples(field), visit,
                   argument);
}

/* The file as a single row of all its entries. */
typedef struct {
  source flat;
  shale_dtype dtype;
} reading;

static shale_status read_run(void *argument, field_run run) {
  reading *r = argument;
  return array_read(&r->flat, &(tile){.rows = 1,
                                      .first = run.position,
                                      .count = run.count,
                                      .dtype = r->dtype,
                                      .to = run.values,
                                      .column_step = run.step});
}

static shale_status read_box(const source *from, cell_array file, sample_range samples, const matrix *field) {
  reading r = {.flat = *from, .dtype = field->local.dtype};
  r.flat.rows = 1;
  r.flat.columns = from->rows * from->columns;
  r.flat.column_major = false;
  return comm_agree(&field->context->comm, visit_box(field, file, samples, read_run, &r));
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
  return field_move(pool, &samples, field, order);
}

shale_status source_read_field(source *source, int64_t first_row, const selection *chosen, field_order order,
                               const matrix *field) {
  /* An array of flat rows in Fortran order has a sample's entries in C order even so. */
  if (source_is_array(source) && !(chosen && chosen->columns) && !(source->column_major && source->axes == 2)) {
    sample_range samples = field_own_samples(field);
    samples.first += first_row;
    return read_box(source, array_in_file(field, order, source->rows, source->column_major), samples, field);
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

shale_status source_read_grid(source *source, const matrix *field) {
  const int64_t samples = field_own_samples(field).count;
  const sample_range first = {.count = MIN(samples, 1)};
  pool scratch = {0};
  const shale_status status =
      source_is_array(source)
          ? read_box(source, array_in_file(field, ORDER_SCALAR, 1, source->column_major), first, field)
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

static shale_status find_infinite(const source *source, int64_t first_row, const matrix *field, const matrix *mask) {
  const block values = field->local;
  for (int64_t j = 0; j < values.columns; j++)
    for (int64_t i = 0; i < values.rows; i++) {
      const double value = block_get(values, i, j);
      if (isfinite(value) || (mask && block_get(mask->local, 0, j) == 0)) continue;
      return REFUSE("%s: channel %" PRId64 " is %g in %s; expected a finite number, or a mask that is 0 there",
                    field_place(source, first_row, field, j), i, value, dtype_name(values.dtype));
    }
  return SHALE_OK;
}

shale_status field_check_finite(const source *source, int64_t first_row, const matrix *field, const matrix *mask) {
  return comm_agree(&field->context->comm, find_infinite(source, first_row, field, mask));
}

/* Which columns count, on the host: by samples' weights, a mask and lengths. And the checks that depend on that. */
#include <inttypes.h>
#include <math.h>

#include "field/field.h"

/* A copy in float64 on the host. */
static shale_status fetch(pool *pool, const matrix *from, rule columns, matrix *copy) {
  shale_context *context = from->context;
  *copy = matrix_allocate(pool, context, &context->cpu, SHALE_F64,
                          (distribution){.rows = rule_whole(matrix_rows(from)), .columns = columns});
  TRY(comm_agree(&context->comm, pool->status));
  return matrix_move(from, copy, 0);
}

static double weight_of(weighing by, block weights, int64_t sample) {
  if (!by.samples) return 1;
  if (weights.rows > 1 && by.output >= 0) return block_get(weights, by.output, sample);
  double largest = block_get(weights, 0, sample);
  for (int64_t i = 1; i < weights.rows; i++) largest = fmax(largest, block_get(weights, i, sample));
  return largest;
}

/* Every part of a group needs the figures of its samples, so beside a field all ranks get all. */
shale_status weigh_columns(pool *pool, const matrix *values, weighing by, matrix *result) {
  shale_context *context = values->context;
  const bool masked = by.mask && values->grid && grids_equal(by.mask->grid, values->grid);
  *result = by.samples ? *by.samples : (matrix){0};
  if (!masked && !by.lengths && (!by.samples || (!values->grid && matrix_rows(by.samples) == 1))) return SHALE_OK;

  const rule samples = values->grid ? rule_whole(field_samples(values)) : values->layout.columns;
  matrix weights = {0}, lengths = {0};
  if (by.samples) TRY(fetch(pool, by.samples, samples, &weights));
  if (by.lengths) TRY(fetch(pool, by.lengths, samples, &lengths));
  *result = matrix_allocate(pool, context, &context->cpu, SHALE_F64,
                            (distribution){.rows = rule_whole(1), .columns = values->layout.columns});
  result->grid = values->grid;
  TRY(comm_agree(&context->comm, pool->status));
  if (masked) TRY(matrix_move(by.mask, result, 0));

  const box own = values->grid ? grid_own_box(values->grid) : (box){.count = {1, 1, 1}};
  const sample_range range = values->grid ? field_own_samples(values) : (sample_range){.count = result->local.columns};
  double *weight = block_data(result->local);
  for (int64_t sample = range.first; sample < range.first + range.count; sample++) {
    const double factor = weight_of(by, weights.local, sample),
                 length = by.lengths ? block_get(lengths.local, 0, sample) : INFINITY;
    for (int64_t cell = 0; cell < box_cells(own); cell++, weight++)
      *weight = (double)(own.first[GRID_AXES - 1] + cell) < length ? factor * (masked ? *weight : 1) : 0;
  }
  return SHALE_OK;
}

static bool is_whole_within(double x, int64_t most) { return x >= 0 && x <= (double)most && x == floor(x); }

shale_status check_lengths(pool *pool, const matrix *lengths, int64_t cells, const char *name, int64_t first_sample) {
  matrix all;
  TRY(fetch(pool, lengths, rule_whole(matrix_columns(lengths)), &all));
  for (int64_t j = 0; j < all.local.columns; j++)
    if (!is_whole_within(block_get(all.local, 0, j), cells))
      return REFUSE("%s: row %" PRId64
                    " (counting from 0) has the length %.17g; expected a whole number from 0 to %" PRId64
                    ", the cells of a sequence",
                    name, first_sample + j, block_get(all.local, 0, j), cells);
  return SHALE_OK;
}

shale_status check_ids(pool *pool, const matrix *ids, const matrix *weights, int64_t count, const char *name,
                       int64_t first_sample) {
  matrix host = *ids;
  if (!ids->device->host || !dtype_is_real(ids->local.dtype)) TRY(fetch(pool, ids, ids->layout.columns, &host));
  shale_status status = SHALE_OK;
  for (int64_t j = 0; j < host.local.columns && status == SHALE_OK; j++) {
    if (is_whole_within(block_get(host.local, 0, j), count - 1) || (weights && block_get(weights->local, 0, j) == 0))
      continue;
    const int64_t cell = field_cell_id(ids, j), cells = grid_cells(ids->grid->shape);
    status =
        REFUSE("%s: sample %" PRId64
               ", cell %s (counting from 0) has the id %.17g; the embedding expects a whole number from 0 to %" PRId64,
               name, first_sample + cell / cells, grid_cell_phrase(ids->grid->shape, cell % cells).text,
               block_get(host.local, 0, j), count - 1);
  }
  return comm_agree(&ids->context->comm, status);
}

/* Matrices as plain values: their local blocks, views, and the checks that operations share. */
#include "matrix/matrix.h"

#include "base/options.h"
#include "matrix/grid.h"

#include <stdio.h>

static int64_t local_before(const shale_context *context, const rule *r, int64_t index) {
  return rule_before(r, comm_part(&context->comm, r->over), index);
}

matrix matrix_describe(shale_context *context, device *device, shale_dtype dtype, distribution layout) {
  int64_t rows = local_before(context, &layout.rows, layout.rows.length);
  int64_t columns = local_before(context, &layout.columns, layout.columns.length);
  return (matrix){context, device, layout, block_of(NULL, dtype, rows, columns, rows), NULL};
}

matrix matrix_with_memory(pool *pool, matrix described) {
  const block local = described.local;
  if (described.context) described.local = device_block(described.device, pool, local.dtype, local.rows, local.columns);
  return described;
}

matrix matrix_allocate(pool *pool, shale_context *context, device *device, shale_dtype dtype, distribution layout) {
  return matrix_with_memory(pool, matrix_describe(context, device, dtype, layout));
}

matrix matrix_buffer(plan *plan, shale_context *context, shale_dtype dtype, distribution layout) {
  matrix m = matrix_describe(context, plan->device, dtype, layout);
  m.local = plan_buffer(plan, dtype, m.local.rows, m.local.columns);
  return m;
}

matrix matrix_view(const matrix *whole, int64_t first_row, int64_t rows, int64_t first_column, int64_t columns) {
  const distribution *d = &whole->layout;
  distribution layout = {rule_view(d->rows, first_row, rows), rule_view(d->columns, first_column, columns)};
  matrix view = matrix_describe(whole->context, whole->device, whole->local.dtype, layout);
  view.local = block_part(whole->local, local_before(whole->context, &d->rows, first_row), view.local.rows,
                          local_before(whole->context, &d->columns, first_column), view.local.columns);
  return view;
}

shale_status matrix_check_same(comm *comm, const char *role, const matrix *const *list, int count) {
  for (int i = 0; comm->checking && i < count; i++)
    TRY(comm_check(comm, "with %s %d as %s", role, i, list && list[i] ? matrix_phrase(list[i]).text : "NULL"));
  return SHALE_OK;
}

shale_status matrix_checked_view(const matrix *whole, int64_t first_row, int64_t rows, int64_t first_column,
                                 int64_t columns, matrix *view) {
  char part[128];
  (void)snprintf(part, sizeof part, "the %lld x %lld part at row %lld, column %lld", (long long)rows,
                 (long long)columns, (long long)first_row, (long long)first_column);
  TRY(comm_check(&whole->context->comm, "%s of %s", part, matrix_phrase(whole).text));
  if (first_row < 0 || rows < 0 || rows > matrix_rows(whole) - first_row || first_column < 0 || columns < 0 ||
      columns > matrix_columns(whole) - first_column)
    return REFUSE("%s lies outside %s", part, matrix_phrase(whole).text);
  *view = matrix_view(whole, first_row, rows, first_column, columns);
  return SHALE_OK;
}

shale_status matrix_read_flags(const char *text, const char *first, const char *second, bool values[2]) {
  if (!text) return SHALE_OK;
  pool scratch = {0};
  option *map = NULL;
  shale_status status = options_parse(&scratch, text, &map);
  if (status == SHALE_OK) {
    options reader;
    options_open(&reader, map);
    values[0] = options_flag(&reader, first, values[0]);
    values[1] = options_flag(&reader, second, values[1]);
    status = options_close(&reader);
  }
  pool_release(&scratch);
  return status;
}

shale_status dtype_check(shale_dtype dtype) {
  if ((unsigned)dtype <= SHALE_I64) return SHALE_OK;
  return REFUSE("unknown dtype %d; expected SHALE_F32, SHALE_F64, SHALE_I32 or SHALE_I64", (int)dtype);
}

shale_status block_adopt(block *b, const void *data, int64_t stride) {
  if (block_entries(*b) > 0) {
    if (!data) return REFUSE("the data of a %lld x %lld block is NULL", (long long)b->rows, (long long)b->columns);
    if ((uintptr_t)data % dtype_size(b->dtype) != 0)
      return REFUSE("the data is not aligned for %s", dtype_name(b->dtype));
    if (stride < b->rows || (double)stride * (double)b->columns > 0x1p59)
      return REFUSE("the stride is %lld; expected the distance between columns, at least the %lld local rows",
                    (long long)stride, (long long)b->rows);
  }
  b->address = (uintptr_t)data;
  b->stride = block_entries(*b) > 0 ? stride : b->rows;
  return SHALE_OK;
}

phrase matrix_phrase(const matrix *m) {
  phrase result;
  (void)snprintf(result.text, sizeof result.text, "a %lld x %lld %s matrix on %s", (long long)matrix_rows(m),
                 (long long)matrix_columns(m), dtype_name(m->local.dtype), m->device->name);
  return result;
}

bool block_is_same(block a, block b) {
  return a.buffer == b.buffer && a.address == b.address && a.dtype == b.dtype && a.rows == b.rows &&
         a.columns == b.columns && (a.stride == b.stride || a.columns <= 1);
}

static uintptr_t bytes_of(block b, int64_t entries) { return (uintptr_t)entries * dtype_size(b.dtype); }

/* Exact for views of one array; blocks that interleave with different strides are taken to overlap. */
bool block_overlaps(block a, block b) {
  if (a.buffer != b.buffer || block_entries(a) == 0 || block_entries(b) == 0) return false;
  block low = a.address <= b.address ? a : b, high = a.address <= b.address ? b : a;
  uintptr_t distance = high.address - low.address, pitch = bytes_of(low, low.stride);
  if (distance >= bytes_of(low, (low.columns - 1) * low.stride + low.rows)) return false;
  if (low.columns == 1 || (high.columns > 1 && pitch != bytes_of(high, high.stride))) return true;
  return distance % pitch < bytes_of(low, low.rows) || distance % pitch + bytes_of(high, high.rows) > pitch;
}

shale_status matrix_require_real(const matrix *m, const char *action) {
  if (dtype_is_real(m->local.dtype)) return SHALE_OK;
  return REFUSE("cannot %s %s: integers are only moved, compared and cast; expected float32 or float64", action,
                matrix_phrase(m).text);
}

shale_status matrix_require_same_kind(const matrix *a, const char *a_name, const matrix *b, const char *b_name) {
  if (a->context != b->context) return REFUSE("%s and %s belong to different contexts; expected one", a_name, b_name);
  if (a->local.dtype == b->local.dtype && a->device == b->device) return SHALE_OK;
  return REFUSE("%s is %s, but %s is %s; expected one dtype and device", a_name, matrix_phrase(a).text, b_name,
                matrix_phrase(b).text);
}

shale_status matrix_require_same_grid(const matrix *a, const char *a_name, const matrix *b, const char *b_name) {
  if (!a->grid || !b->grid || grids_equal(a->grid, b->grid)) return SHALE_OK;
  if (grid_shapes_equal(a->grid->shape, b->grid->shape))
    return REFUSE("%s and %s are fields whose boxes differ; expected one grid", a_name, b_name);
  return REFUSE("%s is a field of %s cells, and %s one of %s; expected one grid", a_name,
                grid_phrase(a->grid->shape).text, b_name, grid_phrase(b->grid->shape).text);
}

shale_status matrix_require_aligned(const matrix *a, const char *a_name, const matrix *b, const char *b_name) {
  TRY(matrix_require_same_kind(a, a_name, b, b_name));
  TRY(matrix_require_same_grid(a, a_name, b, b_name));
  if (matrix_rows(a) != matrix_rows(b) || matrix_columns(a) != matrix_columns(b))
    return REFUSE("%s is %s, but %s is %s; expected one shape", a_name, matrix_phrase(a).text, b_name,
                  matrix_phrase(b).text);
  if (distribution_equal(&a->context->comm, &a->layout, &b->layout)) return SHALE_OK;
  return REFUSE("%s has rows %s and columns %s, but %s has rows %s and columns %s; expected one layout", a_name,
                rule_describe(&a->layout.rows).text, rule_describe(&a->layout.columns).text, b_name,
                rule_describe(&b->layout.rows).text, rule_describe(&b->layout.columns).text);
}

shale_context *shale_matrix_context(const shale_matrix *matrix) { return matrix ? matrix->context : NULL; }
int64_t shale_matrix_rows(const shale_matrix *matrix) { return matrix ? matrix_rows(matrix) : 0; }
int64_t shale_matrix_columns(const shale_matrix *matrix) { return matrix ? matrix_columns(matrix) : 0; }
shale_dtype shale_matrix_dtype(const shale_matrix *matrix) { return matrix ? matrix->local.dtype : SHALE_F32; }
int64_t shale_matrix_local_rows(const shale_matrix *matrix) { return matrix ? matrix->local.rows : 0; }
int64_t shale_matrix_local_columns(const shale_matrix *matrix) { return matrix ? matrix->local.columns : 0; }
int64_t shale_matrix_stride(const shale_matrix *matrix) { return matrix ? MAX(matrix->local.stride, 1) : 0; }
void *shale_matrix_data(const shale_matrix *matrix) { return matrix ? block_data(matrix->local) : NULL; }

static const rule *axis_rule(const matrix *m, shale_axis axis) {
  return axis == SHALE_ROWS ? &m->layout.rows : &m->layout.columns;
}

int64_t shale_matrix_global_index(const shale_matrix *matrix, shale_axis axis, int64_t local) {
  if (!matrix) return -1;
  const rule *r = axis_rule(matrix, axis);
  int part = comm_part(&matrix->context->comm, r->over);
  return local >= 0 && local < rule_count(r, part) ? rule_global(r, part, local) : -1;
}

int64_t shale_matrix_local_index(const shale_matrix *matrix, shale_axis axis, int64_t global) {
  if (!matrix) return -1;
  const rule *r = axis_rule(matrix, axis);
  int part = comm_part(&matrix->context->comm, r->over);
  return global >= 0 && global < r->length && rule_owner(r, global) == part ? rule_before(r, part, global) : -1;
}

/* What a part adds to the number of the lowest rank that holds it. */
static int rank_share(const comm *c, const rule *r, int64_t index) {
  int part = rule_owner(r, index);
  if (r->over == OVER_ROWS && !c->column_major) return part * c->grid_columns;
  if (r->over == OVER_COLUMNS && c->column_major) return part * c->grid_rows;
  return part;
}

int shale_matrix_owner(const shale_matrix *matrix, int64_t row, int64_t column) {
  if (!matrix) return -1;
  if (row < 0 || row >= matrix_rows(matrix) || column < 0 || column >= matrix_columns(matrix)) return -1;
  const comm *c = &matrix->context->comm;
  return rank_share(c, &matrix->layout.rows, row) + rank_share(c, &matrix->layout.columns, column);
}

/* Handles: matrices that a caller creates, wraps around its own memory, views and destroys. */
#include "base/options.h"
#include "matrix/grid.h"

typedef struct {
  pool pool;
  matrix matrix;
  int64_t *rebindable_starts; /* of a wrapped matrix in the caller's ranges */
} handle;

/* What the options say. `layout` is NULL if they name none. */
typedef struct {
  const char *layout;
  shale_dtype dtype;
  device *device;
} settings;

enum { SETS_LAYOUT = 1, SETS_DTYPE = 2 };

static shale_status read_settings(pool *pool, const char *text, unsigned allowed, settings *s, device_choice *choice) {
  option *map = NULL;
  TRY(options_parse(pool, text, &map));
  options reader;
  options_open(&reader, map);
  if (allowed & SETS_LAYOUT) s->layout = options_text(&reader, "layout", s->layout);
  if (allowed & SETS_DTYPE) s->dtype = (shale_dtype)options_choice(&reader, "dtype", (int)s->dtype, DTYPE_NAMES);
  *choice = options_device(&reader, s->device);
  TRY(options_close(&reader));
  return dtype_check(s->dtype);
}

/* Opens every call that makes a handle. `s` comes with the defaults. */
static shale_status handle_open(shale_context *context, const char *text, unsigned allowed, settings *s,
                                handle **made) {
  device_choice choice = {0};
  TRY(comm_check(&context->comm, "make a matrix of dtype %d with options '%s'", (int)s->dtype, or_empty(text)));
  *made = pool_create_owner(sizeof **made);
  TRY(comm_agree(&context->comm,
                 *made ? read_settings(&(*made)->pool, text, allowed, s, &choice) : SHALE_ERROR_MEMORY));
  return comm_agree(&context->comm, context_device(context, choice, &s->device));
}

/* Hands the matrix over, or releases it. */
static shale_status handle_close(handle *made, shale_status status, matrix **result) {
  *result = NULL;
  if (status != SHALE_OK) {
    if (made) pool_release(&made->pool);
    return status;
  }
  made->matrix.owned = &made->pool;
  *result = &made->matrix;
  return SHALE_OK;
}

static shale_status check_extents(int64_t rows, int64_t columns) {
  if (rows >= 0 && columns >= 0 && rows <= MATRIX_EXTENT_LIMIT && columns <= MATRIX_EXTENT_LIMIT &&
      (double)rows * (double)columns <= 0x1p59)
    return SHALE_OK;
  return REFUSE("a matrix cannot be %lld x %lld; expected extents from 0 to 2^44, and at most 2^59 entries",
                (long long)rows, (long long)columns);
}

static shale_status allocate(handle *made, shale_context *context, const settings *s, distribution layout) {
  rule *rules[] = {&layout.rows, &layout.columns};
  for (int i = 0; i < 2; i++)
    if (rules[i]->kind == RULE_RANGES)
      rules[i]->starts = pool_copy(&made->pool, rules[i]->starts, rules[i]->parts + 1, sizeof(int64_t));
  TRY(made->pool.status);
  made->matrix = matrix_allocate(&made->pool, context, s->device, s->dtype, layout);
  return made->pool.status;
}

shale_status matrix_create(shale_context *context, device *device, shale_dtype dtype, distribution layout,
                           matrix **result) {
  handle *made = pool_create_owner(sizeof *made);
  shale_status status = made ? allocate(made, context, &(settings){NULL, dtype, device}, layout) : SHALE_ERROR_MEMORY;
  return handle_close(made, status, result);
}

static shale_status allocate_zeros(handle *made, shale_context *context, const settings *s, distribution layout) {
  TRY(comm_agree(&context->comm, allocate(made, context, s, layout)));
  return shale_matrix_fill(&made->matrix, 0);
}

static shale_status make_named(shale_context *context, const char *options, settings s, distribution layout,
                               handle **made) {
  TRY(handle_open(context, options, SETS_LAYOUT | SETS_DTYPE, &s, made));
  TRY(comm_check(&context->comm, "make a matrix of %lld x %lld", (long long)layout.rows.length,
                 (long long)layout.columns.length));
  TRY(comm_agree(&context->comm, check_extents(layout.rows.length, layout.columns.length)));
  if (s.layout) TRY(distribution_named(&context->comm, s.layout, layout.rows.length, layout.columns.length, &layout));
  return allocate_zeros(*made, context, &s, layout);
}

shale_status shale_matrix_create(shale_context *context, int64_t rows, int64_t columns, const char *options,
                                 shale_matrix **matrix) {
  ENTER_MAKING(matrix, context, context);
  handle *made = NULL;
  shale_status status = make_named(context, options, (settings){"column", SHALE_F32, context->device},
                                   (distribution){rule_whole(rows), rule_whole(columns)}, &made);
  return handle_close(made, status, matrix);
}

shale_status shale_matrix_create_like(const shale_matrix *like, const char *options, shale_matrix **matrix) {
  ENTER_MAKING(matrix, like->context, like);
  handle *made = NULL;
  shale_status status =
      make_named(like->context, options, (settings){NULL, like->local.dtype, like->device}, like->layout, &made);
  if (status == SHALE_OK && like->grid &&
      distribution_equal(&like->context->comm, &like->layout, &made->matrix.layout)) {
    made->matrix.grid = grid_copy(&made->pool, like->grid);
    status = comm_agree(&like->context->comm, made->pool.status);
  }
  return handle_close(made, status, matrix);
}

/* Checks this rank's part of a matrix that is split along an axis into the caller's ranges. `memory` is NULL if the
 * library provides it. */
static shale_status check_part(shale_context *context, const device *device, shale_axis split, block *part,
                               const block *memory) {
  comm *comm = &context->comm;
  shale_status status = check_extents(part->rows, part->columns);
  if (status == SHALE_OK && memory) status = block_adopt(part, block_data(*memory), memory->stride);
  if (status == SHALE_OK && memory) status = context_check_memory(context, device, *part);
  TRY(comm_agree(comm, status));
  int64_t shared = split == SHALE_ROWS ? part->columns : part->rows, bounds[] = {shared, -shared};
  comm_allreduce(comm, OVER_ALL, bounds, 2, SHALE_I64, REDUCE_MAX);
  if (bounds[0] == -bounds[1]) return SHALE_OK;
  return REFUSE("the ranks give from %lld to %lld %s; expected the same number on all", (long long)-bounds[1],
                (long long)bounds[0], split == SHALE_ROWS ? "columns" : "rows");
}

static distribution gather_ranges(comm *comm, shale_axis split, block part, int64_t *starts) {
  comm_allgather(comm, split == SHALE_ROWS ? &part.rows : &part.columns, starts + 1, sizeof *starts);
  for (int rank = 0; rank < comm->ranks; rank++) starts[rank + 1] += starts[rank];
  rule ranges = rule_ranges(comm, OVER_ALL, starts);
  return split == SHALE_ROWS ? (distribution){ranges, rule_whole(part.columns)}
                             : (distribution){rule_whole(part.rows), ranges};
}

static shale_status make_in_ranges(shale_context *context, shale_axis split, block given, bool wraps,
                                   const char *options, handle **made) {
  settings s = {NULL, given.dtype, wraps ? &context->cpu : context->device};
  TRY(handle_open(context, options, wraps ? 0 : SETS_DTYPE, &s, made));
  TRY(comm_check(&context->comm, "%s ranges of %s", wraps ? "wrap" : "make", split == SHALE_ROWS ? "rows" : "columns"));
  int64_t *starts = POOL_NEW(&(*made)->pool, int64_t, context->comm.ranks + 1);
  TRY(comm_agree(&context->comm, starts ? SHALE_OK : SHALE_ERROR_MEMORY));
  block part = block_of(NULL, s.dtype, given.rows, given.columns, given.rows);
  TRY(check_part(context, s.device, split, &part, wraps ? &given : NULL));
  distribution layout = gather_ranges(&context->comm, split, part, starts);
  if (!wraps) return allocate_zeros(*made, context, &s, layout);
  (*made)->matrix = (matrix){context, s.device, layout, part, NULL};
  (*made)->rebindable_starts = starts;
  return SHALE_OK;
}

static shale_status in_ranges(shale_context *context, shale_axis split, block given, bool wraps, const char *options,
                              matrix **result) {
  handle *made = NULL;
  shale_status status = make_in_ranges(context, split, given, wraps, options, &made);
  return handle_close(made, status, result);
}

shale_status shale_matrix_create_columns(shale_context *context, int64_t rows, int64_t local_columns,
                                         const char *options, shale_matrix **matrix) {
  ENTER_MAKING(matrix, context, context);
  return in_ranges(context, SHALE_COLUMNS, block_of(NULL, SHALE_F32, rows, local_columns, 0), false, options, matrix);
}

shale_status shale_matrix_create_rows(shale_context *context, int64_t local_rows, int64_t columns, const char *options,
                                      shale_matrix **matrix) {
  ENTER_MAKING(matrix, context, context);
  return in_ranges(context, SHALE_ROWS, block_of(NULL, SHALE_F32, local_rows, columns, 0), false, options, matrix);
}

shale_status shale_matrix_wrap_columns(shale_context *context, shale_dtype dtype, int64_t rows, int64_t local_columns,
                                       void *data, int64_t stride, const char *options, shale_matrix **matrix) {
  ENTER_MAKING(matrix, context, context);
  return in_ranges(context, SHALE_COLUMNS, block_of(data, dtype, rows, local_columns, stride), true, options, matrix);
}

shale_status shale_matrix_wrap_rows(shale_context *context, shale_dtype dtype, int64_t local_rows, int64_t columns,
                                    void *data, int64_t stride, const char *options, shale_matrix **matrix) {
  ENTER_MAKING(matrix, context, context);
  return in_ranges(context, SHALE_ROWS, block_of(data, dtype, local_rows, columns, stride), true, options, matrix);
}

shale_status shale_matrix_rebind(shale_matrix *matrix, int64_t local_rows, int64_t local_columns, void *data,
                                 int64_t stride) {
  ENTER(matrix);
  comm *comm = &matrix->context->comm;
  TRY(comm_check(comm, "rebind %s", matrix_phrase(matrix).text));
  int64_t *starts = matrix->owned ? ((handle *)matrix->owned)->rebindable_starts : NULL;
  if (!starts) return REFUSE("only a matrix from shale_matrix_wrap_columns or shale_matrix_wrap_rows can be rebound");
  shale_axis split = matrix->layout.rows.kind == RULE_RANGES ? SHALE_ROWS : SHALE_COLUMNS;
  block part = block_of(NULL, matrix->local.dtype, local_rows, local_columns, local_rows);
  TRY(check_part(matrix->context, matrix->device, split, &part,
                 &(block){.address = (uintptr_t)data, .stride = stride}));
  if (split == SHALE_ROWS ? local_columns != matrix_columns(matrix) : local_rows != matrix_rows(matrix))
    return REFUSE("cannot rebind %s to blocks of %lld %s; expected as many as before", matrix_phrase(matrix).text,
                  (long long)(split == SHALE_ROWS ? local_columns : local_rows),
                  split == SHALE_ROWS ? "columns" : "rows");
  matrix->layout = gather_ranges(comm, split, part, starts);
  matrix->local = part;
  return SHALE_OK;
}

/* A first block on part `source` is a view that starts after one imagined block for each lower part. */
static shale_status scalapack_rule(const comm *comm, grid_axes over, int length, int size, int source, rule *result) {
  const char *axis = over == OVER_ROWS ? "row" : "column";
  if (length < 0 || size < 1)
    return REFUSE("the descriptor has %d %ss in blocks of %d; expected at least 0 and 1", length, axis, size);
  if (source < 0 || source >= comm_parts(comm, over))
    return REFUSE("the descriptor's source %s is %d, but the context's grid is %dx%d; expected the BLACS grid", axis,
                  source, comm->grid_rows, comm->grid_columns);
  *result = rule_view(rule_cyclic(comm, over, length, size), (int64_t)source * size, length);
  return SHALE_OK;
}

static shale_status adopt_scalapack(shale_context *context, const settings *s, const int *descriptor, void *data,
                                    matrix *result) {
  enum { TYPE, BLACS_CONTEXT, M, N, MB, NB, RSRC, CSRC, LLD };
  if (!descriptor || descriptor[TYPE] != 1) return REFUSE("expected the descriptor of a dense matrix, of type 1");
  distribution layout;
  TRY(scalapack_rule(&context->comm, OVER_ROWS, descriptor[M], descriptor[MB], descriptor[RSRC], &layout.rows));
  TRY(scalapack_rule(&context->comm, OVER_COLUMNS, descriptor[N], descriptor[NB], descriptor[CSRC], &layout.columns));
  *result = matrix_describe(context, s->device, s->dtype, layout);
  TRY(block_adopt(&result->local, data, descriptor[LLD]));
  return context_check_memory(context, s->device, result->local);
}

shale_status shale_matrix_wrap_scalapack(shale_context *context, shale_dtype dtype, const int *descriptor, void *data,
                                         const char *options, shale_matrix **matrix) {
  ENTER_MAKING(matrix, context, context);
  handle *made = NULL;
  settings s = {NULL, dtype, &context->cpu};
  shale_status status = handle_open(context, options, 0, &s, &made);
  if (status == SHALE_OK)
    status = comm_agree(&context->comm, adopt_scalapack(context, &s, descriptor, data, &made->matrix));
  return handle_close(made, status, matrix);
}

shale_status shale_matrix_view(shale_matrix *matrix, int64_t first_row, int64_t rows, int64_t first_column,
                               int64_t columns, shale_matrix **view) {
  ENTER_MAKING(view, matrix->context, matrix);
  shale_matrix part;
  TRY(matrix_checked_view(matrix, first_row, rows, first_column, columns, &part));
  handle *made = pool_create_owner(sizeof *made);
  if (made) made->matrix = part;
  return handle_close(made, comm_agree(&matrix->context->comm, made ? SHALE_OK : SHALE_ERROR_MEMORY), view);
}

void shale_matrix_destroy(shale_matrix *matrix) {
  if (matrix && matrix->owned) pool_release(matrix->owned);
}

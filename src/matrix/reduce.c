/* Reductions. The device reduces the lines of its block, and the ranks combine those few numbers on the host. */
#include "matrix/matrix.h"

#include <math.h>

/* A contiguous block is reduced as columns of this length, which threads can share. */
enum { FOLD = 8192, SHORTEST_LINE = 64 };

/* Of an int64 matrix, the extremes are integers; all else is a double. */
typedef union {
  double real;
  int64_t integer;
} number;

typedef struct {
  pool pool;
  const matrix *x, *y; /* the second is the first again, unless it is a dot product */
  shale_reduction kind;
  reduction local, across; /* on a block, and on results */
  shale_dtype dtype;       /* of the numbers */
  double scale;            /* if not 0, multiplies the entries first */
  number *values;
  int64_t *positions; /* for ARGMAX */
} tally;

static shale_status tally_open(tally *t, const matrix *x, shale_reduction kind, int64_t terms) {
  static const reduction locals[] = {REDUCE_SUM, REDUCE_SUM,     REDUCE_MIN,         REDUCE_MAX,
                                     REDUCE_MAX, REDUCE_SUM_ABS, REDUCE_SUM_SQUARES, REDUCE_MAX_ABS};
  if ((unsigned)kind > SHALE_NORM_MAX) return REFUSE("unknown reduction %d; expected a shale_reduction", (int)kind);
  reduction local = locals[kind];
  bool compares = local == REDUCE_MIN || local == REDUCE_MAX;
  if (!compares) TRY(matrix_require_real(x, "take sums or norms of"));
  if (terms == 0 && (compares || kind == SHALE_MEAN))
    return REFUSE("cannot take the mean or an extreme of no entries, in %s", matrix_phrase(x).text);
  *t = (tally){.x = x, .y = x, .kind = kind, .local = local};
  t->across = compares ? local : local == REDUCE_MAX_ABS ? REDUCE_MAX : REDUCE_SUM;
  t->dtype = x->local.dtype == SHALE_I64 ? SHALE_I64 : SHALE_F64;
  return SHALE_OK;
}

static void *reduce_on_device(tally *t, reduce_work work, shale_dtype dtype, block x, block y) {
  device *device = t->x->device;
  int64_t count = work.each_row ? x.rows : x.columns;
  block out = device_block(device, &t->pool, dtype, work.each_row ? count : 1, work.each_row ? 1 : count);
  void *host = device->host ? block_data(out) : pool_reserve(&t->pool, count, sizeof(number));
  if (t->pool.status != SHALE_OK || count == 0) return host;
  device_launch(device, &(kernel){KERNEL_REDUCE, .in = (block[]){x, y}, .inputs = work.operation == REDUCE_DOT ? 2 : 1,
                                  WRITES(out), .reduce = work});
  if (!device->host) device->download(device, host, block_data(out), (size_t)count * sizeof(number));
  return host;
}

/* A copy of a float64 block, times the tally's scale. */
static block scaled(tally *t, block x) {
  const block copy = device_block(t->x->device, &t->pool, x.dtype, x.rows, x.columns);
  kernel map = {.kind = KERNEL_MAP, READS(x), WRITES(copy), .map.scalars = {t->scale}};
  if (t->pool.status == SHALE_OK) t->pool.status = program_compile(&t->pool, NULL, "a * $0", 1, &map.map.program);
  if (t->pool.status == SHALE_OK && block_entries(x) > 0) device_launch(t->x->device, &map);
  return copy;
}

static bool reduce_lines(tally *t, bool each_row, block x, block y) {
  if (t->scale != 0) x = y = scaled(t, x);
  t->values = reduce_on_device(t, (reduce_work){t->local, each_row}, t->dtype, x, y);
  if (t->kind == SHALE_ARGMAX)
    t->positions = reduce_on_device(t, (reduce_work){REDUCE_ARGMAX, each_row}, SHALE_I64, x, y);
  return t->pool.status == SHALE_OK;
}

static shale_status tally_agree(tally *t) {
  shale_status status = device_finish(t->x->device);
  return comm_agree(&t->x->context->comm, status != SHALE_OK ? status : t->pool.status);
}

/* An integer in the order of the numbers, in which NaN is largest and the zeros are equal. */
static int64_t order_of(const tally *t, number x) {
  if (t->dtype == SHALE_I64) return x.integer;
  return isnan(x.real) ? INT64_MAX : x.integer < 0 ? INT64_MIN - x.integer : x.integer;
}

/* Combines `count` results over a group, and finishes them. For ARGMAX, the values become the positions, which must be
 * global, or INT64_MAX where this rank has no entry. */
static void combine_ranks(tally *t, grid_axes over, number *values, const int64_t *positions, int64_t count,
                          int64_t terms) {
  comm *comm = &t->x->context->comm;
  if (t->kind != SHALE_ARGMAX) {
    comm_allreduce(comm, over, values, count, t->dtype, t->across);
    for (int64_t i = 0; t->kind == SHALE_MEAN && i < count; i++) values[i].real /= (double)terms;
    for (int64_t i = 0; t->kind == SHALE_NORM_2 && i < count; i++) values[i].real = sqrt(values[i].real);
    return;
  }
  enum { BATCH = 4096 };
  int64_t best[BATCH];
  for (int64_t first = 0; first < count; first += BATCH) {
    int64_t length = MIN(BATCH, count - first);
    for (int64_t i = 0; i < length; i++) best[i] = order_of(t, values[first + i]);
    comm_allreduce(comm, over, best, length, SHALE_I64, REDUCE_MAX);
    for (int64_t i = first; i < first + length; i++)
      values[i].integer = order_of(t, values[i]) == best[i - first] ? positions[i] : INT64_MAX;
  }
  comm_allreduce(comm, over, values, count, SHALE_I64, REDUCE_MIN);
  t->dtype = SHALE_I64;
}

/* ---- The whole matrix ---- */

typedef struct {
  number value;
  int64_t position; /* row + column * rows, in the local block */
} total;

static void total_add(const tally *t, total *sum, number x, int64_t position) {
  if (t->across == REDUCE_SUM) {
    sum->value.real += x.real;
    return;
  }
  int64_t order = order_of(t, x), best = order_of(t, sum->value);
  bool wins = t->across == REDUCE_MAX ? order > best : order < best;
  if (t->dtype == SHALE_F64 && t->across == REDUCE_MIN) wins = !isnan(sum->value.real) && (wins || isnan(x.real));
  if (wins || (order == best && position < sum->position)) *sum = (total){x, position};
}

/* Adds the entries of a piece that starts at `first`, in the order of the local block. */
static void total_add_piece(tally *t, total *sum, block x, block y, int64_t first) {
  bool each_row = x.rows < SHORTEST_LINE && x.columns > x.rows;
  if (block_entries(x) == 0 || !reduce_lines(t, each_row, x, y)) return;
  for (int64_t line = 0; line < (each_row ? x.rows : x.columns); line++) {
    int64_t within = t->positions ? t->positions[line] : 0;
    total_add(t, sum, t->values[line], first + (each_row ? line + within * x.rows : within + line * x.rows));
  }
}

static block folded(block b, int64_t first, int64_t rows, int64_t columns) {
  return block_reshape(block_part(b, first, 0, 0, 0), rows, columns);
}

static total reduce_block(tally *t) {
  total sum = {{0}, INT64_MAX};
  if (t->dtype == SHALE_I64)
    sum.value.integer = t->local == REDUCE_MAX ? INT64_MIN : INT64_MAX;
  else if (t->local == REDUCE_MAX || t->local == REDUCE_MIN)
    sum.value.real = t->local == REDUCE_MAX ? -INFINITY : INFINITY;
  block x = t->x->local, y = t->y->local;
  if (!block_is_contiguous(x) || !block_is_contiguous(y)) {
    total_add_piece(t, &sum, x, y, 0);
    return sum;
  }
  int64_t columns = block_entries(x) / FOLD, rest = block_entries(x) % FOLD, body = columns * FOLD;
  total_add_piece(t, &sum, folded(x, 0, FOLD, columns), folded(y, 0, FOLD, columns), 0);
  total_add_piece(t, &sum, folded(x, body, rest, 1), folded(y, body, rest, 1), body);
  return sum;
}

static shale_status reduce_whole(tally *t, number *result) {
  const matrix *x = t->x;
  total sum = reduce_block(t);
  TRY(tally_agree(t));
  if (sum.position != INT64_MAX)
    sum.position = shale_matrix_global_index(x, SHALE_ROWS, sum.position % x->local.rows) +
                   shale_matrix_global_index(x, SHALE_COLUMNS, sum.position / x->local.rows) * matrix_rows(x);
  combine_ranks(t, (grid_axes)(x->layout.rows.over | x->layout.columns.over), &sum.value, &sum.position, 1,
                matrix_rows(x) * matrix_columns(x));
  *result = sum.value;
  return SHALE_OK;
}

/* ---- Each row or column ---- */

static shale_status reduce_each(tally *t, bool each_row, number **result) {
  const matrix *x = t->x;
  const rule *along = each_row ? &x->layout.columns : &x->layout.rows;
  int64_t count = each_row ? x->local.rows : x->local.columns;
  reduce_lines(t, each_row, x->local, x->local);
  TRY(tally_agree(t));
  for (int64_t i = 0; t->positions && i < count; i++) {
    int64_t global = shale_matrix_global_index(x, each_row ? SHALE_COLUMNS : SHALE_ROWS, t->positions[i]);
    t->positions[i] = global < 0 ? INT64_MAX : global;
  }
  combine_ranks(t, along->over, t->values, t->positions, count, along->length);
  *result = t->values;
  return SHALE_OK;
}

/* ---- Sums that leave the range of a double ---- */

typedef enum { OF_WHOLE, OF_ROWS, OF_COLUMNS } extent;

typedef struct {
  number *values, whole;
  int64_t count;
} results;

static shale_status reduce_once(tally *t, extent extent, results *r) {
  if (extent != OF_WHOLE) {
    r->count = extent == OF_ROWS ? t->x->local.rows : t->x->local.columns;
    return reduce_each(t, extent == OF_ROWS, &r->values);
  }
  *r = (results){.values = &r->whole, .count = 1};
  return reduce_whole(t, &r->whole);
}

/* What the entries must be scaled by if a result is to be right, or 0 if it is right already. `largest` is their
 * largest magnitude, or NaN while that is not known. */
static double rescue_scale(const tally *t, double result, double largest) {
  if (largest == 0 || isinf(largest)) return 0;
  if (!isfinite(result)) return 0x1p-600;
  return t->kind == SHALE_NORM_2 && result < 0x1p-450 ? 0x1p600 : 0;
}

static bool any_rank(const tally *t, extent extent, bool here) {
  int32_t any = here;
  if (extent != OF_WHOLE) comm_allreduce(&t->x->context->comm, OVER_ALL, &any, 1, SHALE_I32, REDUCE_MAX);
  return any;
}

static shale_status reduce_scaled(tally *t, extent extent, double scale, const results *largest, results *r) {
  bool needed = false;
  for (int64_t i = 0; i < r->count; i++) needed |= rescue_scale(t, r->values[i].real, largest->values[i].real) == scale;
  if (!any_rank(t, extent, needed)) return SHALE_OK;
  results again;
  t->scale = scale;
  TRY(reduce_once(t, extent, &again));
  for (int64_t i = 0; i < r->count; i++)
    if (rescue_scale(t, r->values[i].real, largest->values[i].real) == scale)
      r->values[i].real = again.values[i].real / scale;
  return SHALE_OK;
}

/* Only float64 entries can overflow or underflow a sum in double. That is rare, so it is mended afterwards. */
static shale_status rescue(tally *t, extent extent, results *r) {
  const bool sums = t->local == REDUCE_SUM || t->local == REDUCE_SUM_SQUARES;
  if (!sums || t->x->local.dtype != SHALE_F64) return SHALE_OK;
  bool doubtful = false;
  for (int64_t i = 0; i < r->count; i++) doubtful |= rescue_scale(t, r->values[i].real, NAN) != 0;
  if (!any_rank(t, extent, doubtful)) return SHALE_OK;

  tally search;
  results largest;
  TRY(tally_open(&search, t->x, SHALE_NORM_MAX, 0));
  shale_status status = reduce_once(&search, extent, &largest);
  for (int64_t i = 0; status == SHALE_OK && i < largest.count; i++)
    if (isnan(largest.values[i].real)) largest.values[i].real = 0; /* no scale helps */
  if (status == SHALE_OK) status = reduce_scaled(t, extent, 0x1p600, &largest, r);
  if (status == SHALE_OK) status = reduce_scaled(t, extent, 0x1p-600, &largest, r);
  pool_release(&search.pool);
  return status;
}

static shale_status deliver(const tally *t, extent extent, const results *r, double *whole, const matrix *each) {
  if (whole) {
    *whole = t->dtype == SHALE_I64 ? (double)r->whole.integer : r->whole.real;
    return SHALE_OK;
  }
  distribution layout = t->x->layout;
  *(extent == OF_ROWS ? &layout.columns : &layout.rows) = rule_whole(1);
  matrix lines = matrix_describe(t->x->context, &t->x->context->cpu, t->dtype, layout);
  lines.local.address = (uintptr_t)r->values;
  return matrix_move(&lines, each, 0);
}

static shale_status tally_run(tally *t, extent extent, double *whole, const matrix *each) {
  if (extent == OF_WHOLE && !whole) t->pool.status = REFUSE("the pointer for the result is NULL"); /* for all to hear */
  results found;
  shale_status status = reduce_once(t, extent, &found);
  if (status == SHALE_OK) status = rescue(t, extent, &found);
  if (status == SHALE_OK) status = deliver(t, extent, &found, whole, each);
  pool_release(&t->pool);
  return status;
}

shale_status shale_matrix_reduce(const shale_matrix *matrix, shale_reduction reduction, double *result) {
  ENTER(matrix);
  TRY(comm_check(&matrix->context->comm, "reduction %d of %s", (int)reduction, matrix_phrase(matrix).text));
  tally t;
  TRY(tally_open(&t, matrix, reduction, matrix_rows(matrix) * matrix_columns(matrix)));
  return tally_run(&t, OF_WHOLE, result, NULL);
}

shale_status shale_matrix_reduce_each(const shale_matrix *matrix, shale_axis each, shale_reduction reduction,
                                      shale_matrix *result) {
  ENTER(matrix, result);
  TRY(comm_check(&matrix->context->comm, "reduction %d of each line %d of %s", (int)reduction, (int)each,
                 matrix_phrase(matrix).text));
  bool each_row = each == SHALE_ROWS;
  long long rows = each_row ? matrix_rows(matrix) : 1, columns = each_row ? 1 : matrix_columns(matrix);
  if (!each_row && each != SHALE_COLUMNS)
    return REFUSE("unknown axis %d; expected SHALE_ROWS or SHALE_COLUMNS", (int)each);
  if (result->context != matrix->context) return REFUSE("the result belongs to another context; expected one");
  if (matrix_rows(result) != rows || matrix_columns(result) != columns)
    return REFUSE("reducing each %s of %s gives %lld x %lld, but the result is %s", each_row ? "row" : "column",
                  matrix_phrase(matrix).text, rows, columns, matrix_phrase(result).text);
  tally t;
  TRY(tally_open(&t, matrix, reduction, each_row ? matrix_columns(matrix) : matrix_rows(matrix)));
  return tally_run(&t, each_row ? OF_ROWS : OF_COLUMNS, NULL, result);
}

shale_status shale_matrix_dot(const shale_matrix *a, const shale_matrix *b, double *result) {
  ENTER(a, b);
  TRY(comm_check(&a->context->comm, "dot product of %s and %s", matrix_phrase(a).text, matrix_phrase(b).text));
  TRY(matrix_require_aligned(a, "a", b, "b"));
  tally t;
  TRY(tally_open(&t, a, SHALE_SUM, 0));
  t.y = b;
  t.local = REDUCE_DOT;
  return tally_run(&t, OF_WHOLE, result, NULL);
}

/* Distributed products. The largest of the three matrices stays where it is; the others come and go in panels. */
#include "matrix/matrix.h"

/* Panels take this much on a rank, unless that would make them too thin for the BLAS. */
enum { PANEL_BYTES = 16 << 20, THINNEST_PANEL = 16 };

/* A matrix or its transpose. Entries always travel as they are stored, and the BLAS does the turning. */
typedef struct {
  matrix stored;
  bool transposed;
} factor;

static factor turned(factor f) { return (factor){f.stored, !f.transposed}; }

static distribution oriented(distribution d, bool transposed) {
  return transposed ? (distribution){d.columns, d.rows} : d;
}

static distribution layout_of(factor f) { return oriented(f.stored.layout, f.transposed); }

static factor columns_of(factor f, int64_t first, int64_t count) {
  const matrix *m = &f.stored;
  f.stored = f.transposed ? matrix_view(m, first, count, 0, matrix_columns(m))
                          : matrix_view(m, 0, matrix_rows(m), first, count);
  return f;
}

static factor in_layout(plan *plan, factor f, rule rows, rule columns) {
  return (factor){plan_in_layout(plan, &f.stored, oriented((distribution){rows, columns}, f.transposed)), f.transposed};
}

static bool has_layout(factor f, rule rows, rule columns) {
  distribution own = layout_of(f);
  return distribution_equal(&f.stored.context->comm, &own, &(distribution){rows, columns});
}

/* c = alpha a b + beta c on the local blocks. */
static void multiply_blocks(plan *plan, double alpha, factor a, factor b, double beta, factor c) {
  factor left = c.transposed ? turned(b) : a, right = c.transposed ? turned(a) : b;
  if (plan->device->host) plan_check(plan, cpu_blas_prepare(plan->device));
  plan_kernel(plan, (kernel){KERNEL_GEMM, READS(left.stored.local, right.stored.local), WRITES(c.stored.local),
                             .accumulate = beta != 0, .gemm = {left.transposed, right.transposed, true, alpha, beta}});
}

/* The width of equal panels that cover `length`, when each of their columns takes `entries` of workspace. */
static int64_t panel_width(const plan *plan, int64_t length, int64_t entries, shale_dtype dtype) {
  int64_t budget = (plan->device->host ? 1 : 8) * (int64_t)(PANEL_BYTES / dtype_size(dtype));
  int64_t widest = entries == 0 ? length : MAX(THINNEST_PANEL, budget / entries);
  int64_t panels = (length + widest - 1) / widest;
  return (length + panels - 1) / panels;
}

/* Each rank gets the rows of a and the columns of b that its block of c needs. */
static void keep_product(plan *plan, double alpha, factor a, factor b, double beta, factor c) {
  const distribution target = layout_of(c);
  int64_t inner = layout_of(a).columns.length, entries = 0;
  if (!has_layout(a, target.rows, rule_whole(inner))) entries += rule_largest_count(&target.rows);
  if (!has_layout(b, rule_whole(inner), target.columns)) entries += rule_largest_count(&target.columns);
  int64_t width = panel_width(plan, inner, entries, c.stored.local.dtype);
  for (int64_t first = 0; first < inner; first += width) {
    int64_t count = MIN(width, inner - first);
    factor left = in_layout(plan, columns_of(a, first, count), target.rows, rule_whole(count));
    factor right = in_layout(plan, columns_of(turned(b), first, count), target.columns, rule_whole(count));
    multiply_blocks(plan, alpha, left, turned(right), first == 0 ? beta : 1, c);
  }
}

static void scale(plan *plan, double beta, block c) {
  if (beta == 0)
    plan_fill(plan, c, 0);
  else if (beta != 1)
    PLAN_MAP(plan, "$0 * a", READS(c), WRITES(c), .map.scalars = {beta});
}

/* Each rank gets the rows of b that match its columns of a, and the partial products are summed into c. Ranks that
 * hold copies of a share out the columns of b. */
static void keep_left(plan *plan, double alpha, factor a, factor b, double beta, factor c) {
  shale_context *context = c.stored.context;
  const distribution kept = layout_of(a);
  shale_dtype dtype = c.stored.local.dtype;
  int64_t columns = layout_of(c).columns.length;
  int64_t width = panel_width(plan, columns, rule_largest_count(&kept.rows) + rule_largest_count(&kept.columns), dtype);
  if (beta != 0) scale(plan, beta, c.stored.local);
  for (int64_t first = 0; first < columns; first += width) {
    int64_t count = MIN(width, columns - first);
    rule shared = rule_even(&context->comm, distribution_copies(&kept), count);
    factor right = in_layout(plan, columns_of(b, first, count), kept.columns, shared);
    distribution layout = oriented((distribution){kept.rows, shared}, c.transposed);
    factor partial = {matrix_buffer(plan, context, dtype, layout), c.transposed}, part = columns_of(c, first, count);
    multiply_blocks(plan, alpha, a, right, 0, partial);
    plan_redistribute(plan, &partial.stored, &part.stored, MOVE_SUM | (beta != 0 ? MOVE_ACCUMULATE : 0));
  }
}

static shale_status check_factors(factor a, factor b, const matrix *c) {
  TRY(matrix_require_same_kind(&a.stored, "the first factor", &b.stored, "the second"));
  TRY(matrix_require_real(&a.stored, "multiply"));
  TRY(matrix_require_same_kind(&a.stored, "the first factor", c, "the product"));
  long long rows = layout_of(a).rows.length, inner = layout_of(a).columns.length;
  long long other_inner = layout_of(b).rows.length, columns = layout_of(b).columns.length;
  if (inner != other_inner)
    return REFUSE("cannot multiply %lld x %lld by %lld x %lld; expected as many columns in the first as rows in the "
                  "second",
                  rows, inner, other_inner, columns);
  if (rows != matrix_rows(c) || columns != matrix_columns(c))
    return REFUSE("the product is %lld x %lld, but its output is %s", rows, columns, matrix_phrase(c).text);
  return SHALE_OK;
}

shale_status shale_matrix_gemm(double alpha, const shale_matrix *a, const shale_matrix *b, double beta, shale_matrix *c,
                               const char *options) {
  ENTER(a, b, c);
  shale_context *context = c->context;
  bool transposed[2] = {false, false};
  TRY(comm_check(&context->comm, "multiply %s by %s into %s, alpha %a, beta %a, options '%s'", matrix_phrase(a).text,
                 matrix_phrase(b).text, matrix_phrase(c).text, alpha, beta, or_empty(options)));
  TRY(comm_agree(&context->comm, matrix_read_flags(options, "transpose_a", "transpose_b", transposed)));
  factor left = {*a, transposed[0]}, right = {*b, transposed[1]}, product = {*c, false};
  TRY(check_factors(left, right, c));

  plan *plan = context_plan(context, c->device);
  if (block_overlaps(a->local, c->local) || block_overlaps(b->local, c->local))
    plan_check(plan, REFUSE("a factor and the product overlap in memory; expected separate matrices"));
  int64_t rows = matrix_rows(c), columns = matrix_columns(c), inner = layout_of(left).columns.length;
  if (rows == 0 || columns == 0 || inner == 0 || alpha == 0)
    scale(plan, beta, c->local);
  else if (inner <= MIN(rows, columns))
    keep_product(plan, alpha, left, right, beta, product);
  else if (columns <= rows)
    keep_left(plan, alpha, left, right, beta, product);
  else
    keep_left(plan, alpha, turned(right), turned(left), beta, turned(product));
  return context_run(context, true);
}

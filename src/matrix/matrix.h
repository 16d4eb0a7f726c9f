/* The distributed matrix, and the steps that move and fill one. */
#ifndef MATRIX_MATRIX_H
#define MATRIX_MATRIX_H

#include "matrix/context.h"
#include "matrix/distribution.h"

#include <shale/matrix.h>

/* Inside the library it is a plain value, which owns nothing and may be copied. A handle that a caller destroys also
 * has the pool of what it owns. */
struct shale_matrix {
  shale_context *context;
  device *device;
  distribution layout;
  block local;
  pool *owned;
  const struct shale_grid *grid; /* of a field, or NULL; see field/field.h */
};
typedef struct shale_matrix matrix;

#define MATRIX_EXTENT_LIMIT (INT64_C(1) << 44)

/* Where {0} stands for none. */
static inline const matrix *matrix_or_null(const matrix *m) { return m->context ? m : NULL; }

static inline int64_t matrix_rows(const matrix *m) { return m->layout.rows.length; }
static inline int64_t matrix_columns(const matrix *m) { return m->layout.columns.length; }

/* A matrix with this rank's extents worked out, and no memory yet. */
matrix matrix_describe(shale_context *context, device *device, shale_dtype dtype, distribution layout);

/* The same with uninitialised, contiguous memory: from a pool, whose status tells of failure, or a plan's buffer. */
matrix matrix_allocate(pool *pool, shale_context *context, device *device, shale_dtype dtype, distribution layout);
matrix matrix_buffer(plan *plan, shale_context *context, shale_dtype dtype, distribution layout);

/* Gives a matrix that is only described such memory from a pool. {0} stays so. */
matrix matrix_with_memory(pool *pool, matrix described);

/* A handle for shale_matrix_destroy, with uninitialised memory and its own copy of any ranges. Local: agree on it. */
shale_status matrix_create(shale_context *context, device *device, shale_dtype dtype, distribution layout,
                           matrix **result);

matrix matrix_view(const matrix *whole, int64_t first_row, int64_t rows, int64_t first_column, int64_t columns);

/* The same for a caller's indices, which may lie outside. Opens a collective call. */
shale_status matrix_checked_view(const matrix *whole, int64_t first_row, int64_t rows, int64_t first_column,
                                 int64_t columns, matrix *view);

/* Reads options that consist of two flags, whose defaults `values` holds. Local. */
shale_status matrix_read_flags(const char *text, const char *first, const char *second, bool values[2]);

/* Checks a caller's dtype. */
shale_status dtype_check(shale_dtype dtype);

/* Checks a caller's memory, and gives it to a block whose extents are set. Local. */
shale_status block_adopt(block *b, const void *data, int64_t stride);

/* For messages: "a 3 x 4 float32 matrix on cpu". */
phrase matrix_phrase(const matrix *m);

/* Follows comm_check, for a call's further operands. The list and its entries may be NULL. */
shale_status matrix_check_same(comm *comm, const char *role, const matrix *const *list, int count);

/* Whether two blocks are the very same entries, and whether they may share any. */
bool block_is_same(block a, block b);
bool block_overlaps(block a, block b);

/* Refuses an integer matrix, on behalf of the `action`, such as "multiply". Uniform. */
shale_status matrix_require_real(const matrix *m, const char *action);

/* Refuses two matrices that differ in context, dtype or device; or also in shape or layout. Uniform. */
shale_status matrix_require_same_kind(const matrix *a, const char *a_name, const matrix *b, const char *b_name);
shale_status matrix_require_aligned(const matrix *a, const char *a_name, const matrix *b, const char *b_name);

/* Refuses two fields whose columns are not the same cells. Uniform. */
shale_status matrix_require_same_grid(const matrix *a, const char *a_name, const matrix *b, const char *b_name);

/* The global indices of this rank's part of an axis. */
selector plan_global_indices(plan *plan, const comm *comm, const rule *axis);

enum {
  MOVE_TRANSPOSE = 1,
  MOVE_SUM = 2,       /* the source's copies are partial results, added in rank order */
  MOVE_ACCUMULATE = 4 /* add to the destination */
};

/* Records the one redistribution: every copy of `to` receives `from`, cast to its dtype. Both are on the plan's device.
 * It sends only to ranks that need something, in rounds of bounded size, and nothing if the layouts are equal. The two
 * are apart in memory, or the very same matrix. Uniform. */
void plan_redistribute(plan *plan, const matrix *from, const matrix *to, unsigned flags);

/* `from` in another layout: itself if that is its own, or else a copy in a buffer. Uniform. */
matrix plan_in_layout(plan *plan, const matrix *from, distribution layout);

/* A redistribution at once, and between any devices. It uses the scratch plan. Collective. */
shale_status matrix_move(const matrix *from, const matrix *to, unsigned flags);

/* A copy between the host and the GPU, in one layout. A failure sticks to the context. Local. */
void matrix_cross(const matrix *from, const matrix *to);

/* Records a uniform or normal fill that does not depend on the layout. */
void plan_random_fill(plan *plan, const matrix *to, random_kind kind, uint64_t key, double first, double second);

#endif

/* Distributed matrices: making and wrapping them, moving them between layouts, and computing with them.
 *
 * A rank holds a local block, column-major, whose columns start `stride` entries apart. Indices count from 0. Any
 * extent may be 0, and any rank may hold nothing. Integer matrices are stored, moved, compared and cast exactly; other
 * arithmetic on them is refused. An output that shares memory with an input is refused unless a function allows it.
 *
 * Functions that make a matrix give it to the caller, who destroys it before its context. Their options are:
 *   layout: L        column (default), row, element, block, cyclic:MBxNB, replicated or root
 *   dtype: T         float32 (default), float64, int32 or int64
 *   device: cpu|cuda, as for a context (default: the context's)
 * except for those that an argument already settles. */
#ifndef SHALE_MATRIX_H
#define SHALE_MATRIX_H

#include <shale/context.h>

typedef struct shale_matrix shale_matrix;

typedef enum shale_axis { SHALE_ROWS = 0, SHALE_COLUMNS = 1 } shale_axis;

/* ---- Making matrices ---- */

/* A matrix of zeros. Collective. */
SHALE_API shale_status shale_matrix_create(shale_context *context, int64_t rows, int64_t columns, const char *options,
                                           shale_matrix **matrix);

/* Zeros with the shape of `like`, and its layout, dtype and device unless the options name others. Collective. */
SHALE_API shale_status shale_matrix_create_like(const shale_matrix *like, const char *options, shale_matrix **matrix);

/* Zeros in the caller's ranges: each rank holds as many whole columns (rows) as it says, in rank order. Collective. */
SHALE_API shale_status shale_matrix_create_columns(shale_context *context, int64_t rows, int64_t local_columns,
                                                   const char *options, shale_matrix **matrix);
SHALE_API shale_status shale_matrix_create_rows(shale_context *context, int64_t local_rows, int64_t columns,
                                                const char *options, shale_matrix **matrix);

/* The same on the caller's memory, which is not copied and must outlive the matrix. `data` may be NULL on a rank that
 * holds nothing. It is host memory unless the options say `device: cuda`. Collective. */
SHALE_API shale_status shale_matrix_wrap_columns(shale_context *context, shale_dtype dtype, int64_t rows,
                                                 int64_t local_columns, void *data, int64_t stride, const char *options,
                                                 shale_matrix **matrix);
SHALE_API shale_status shale_matrix_wrap_rows(shale_context *context, shale_dtype dtype, int64_t local_rows,
                                              int64_t columns, void *data, int64_t stride, const char *options,
                                              shale_matrix **matrix);

/* Wraps a ScaLAPACK matrix, given its nine-entry descriptor. The context's `grid` and `grid_order` must be those of
 * the BLACS grid. Memory is treated as above. Collective. */
SHALE_API shale_status shale_matrix_wrap_scalapack(shale_context *context, shale_dtype dtype, const int *descriptor,
                                                   void *data, const char *options, shale_matrix **matrix);

/* Points a matrix from shale_matrix_wrap_columns (or _rows) at other memory, with a new count of local columns (rows);
 * the other extent must stay. Allocates nothing. Destroy its views first. A failure leaves it as it was. Collective. */
SHALE_API shale_status shale_matrix_rebind(shale_matrix *matrix, int64_t local_rows, int64_t local_columns, void *data,
                                           int64_t stride);

/* A sub-matrix that shares the memory of `matrix`, which must outlive it. Collective. */
SHALE_API shale_status shale_matrix_view(shale_matrix *matrix, int64_t first_row, int64_t rows, int64_t first_column,
                                         int64_t columns, shale_matrix **view);

/* NULL is allowed. Local. */
SHALE_API void shale_matrix_destroy(shale_matrix *matrix);

/* ---- Looking at one ---- */

/* The context that it was made on. Local. */
SHALE_API shale_context *shale_matrix_context(const shale_matrix *matrix);

/* The global extents, and the type of the entries. Local. */
SHALE_API int64_t shale_matrix_rows(const shale_matrix *matrix);
SHALE_API int64_t shale_matrix_columns(const shale_matrix *matrix);
SHALE_API shale_dtype shale_matrix_dtype(const shale_matrix *matrix);

/* This rank's block, in the memory of the matrix's device, which the matrix keeps. Where ranks hold copies of an entry,
 * a caller that writes must keep them equal. Local. */
SHALE_API int64_t shale_matrix_local_rows(const shale_matrix *matrix);
SHALE_API int64_t shale_matrix_local_columns(const shale_matrix *matrix);
SHALE_API int64_t shale_matrix_stride(const shale_matrix *matrix);
SHALE_API void *shale_matrix_data(const shale_matrix *matrix);

/* The global index of a local row or column, and the reverse; -1 if this rank holds no such one. Local. */
SHALE_API int64_t shale_matrix_global_index(const shale_matrix *matrix, shale_axis axis, int64_t local);
SHALE_API int64_t shale_matrix_local_index(const shale_matrix *matrix, shale_axis axis, int64_t global);

/* The lowest rank that holds an entry, or -1 if it lies outside the matrix. Local. */
SHALE_API int shale_matrix_owner(const shale_matrix *matrix, int64_t row, int64_t column);

/* One entry, through a double; gather or scatter a view for integers beyond 2^53. Collective. */
SHALE_API shale_status shale_matrix_get(const shale_matrix *matrix, int64_t row, int64_t column, double *value);
SHALE_API shale_status shale_matrix_set(shale_matrix *matrix, int64_t row, int64_t column, double value);

/* ---- Moving entries ----
 * A cast to a real type rounds to nearest. A cast to an integer type truncates and saturates, and NaN becomes 0. */

enum { SHALE_ALL_RANKS = -1 };

/* Copies the whole matrix to, or from, the caller's column-major host array of `dtype` on rank `root`; other ranks'
 * `data` and `stride` are ignored. With SHALE_ALL_RANKS every rank has the array. Collective. */
SHALE_API shale_status shale_matrix_gather(const shale_matrix *matrix, int root, shale_dtype dtype, void *data,
                                           int64_t stride);
SHALE_API shale_status shale_matrix_scatter(shale_matrix *matrix, int root, shale_dtype dtype, const void *data,
                                            int64_t stride);

/* Copies a matrix, or its transpose, into one of any layout, dtype and device, with a few megabytes of workspace. The
 * two may belong to different contexts on the same ranks. Collective. */
SHALE_API shale_status shale_matrix_copy(const shale_matrix *from, shale_matrix *to);
SHALE_API shale_status shale_matrix_transpose(const shale_matrix *from, shale_matrix *to);

/* The same copy, planned once and run many times. The matrices must outlive the transfer, which the caller destroys,
 * and not be rebound. Options:
 *   transpose: true|false   (default: false)
 *   accumulate: true|false  whether to add to `to` (default: false)
 * Collective. */
typedef struct shale_transfer shale_transfer;
SHALE_API shale_status shale_transfer_create(const shale_matrix *from, shale_matrix *to, const char *options,
                                             shale_transfer **transfer);

/* Allocates nothing. Collective. */
SHALE_API shale_status shale_transfer_run(shale_transfer *transfer);

/* NULL is allowed. Local. */
SHALE_API void shale_transfer_destroy(shale_transfer *transfer);

/* Copies a field of the caller's into one feature of an array of samples, or back, and casts. Both are host memory.
 * The field has `dimensions` (at most 8) extents, the first varying fastest, and `strides` counts entries between
 * neighbours along each. Its point number n is `feature[n * feature_stride]`. Thread-safe; allocates nothing. Local. */
SHALE_API shale_status shale_pack(shale_dtype field_dtype, const void *field, int dimensions, const int64_t *extents,
                                  const int64_t *strides, shale_dtype feature_dtype, void *feature,
                                  int64_t feature_stride);
SHALE_API shale_status shale_unpack(shale_dtype field_dtype, void *field, int dimensions, const int64_t *extents,
                                    const int64_t *strides, shale_dtype feature_dtype, const void *feature,
                                    int64_t feature_stride);

/* ---- Computing ---- */

/* Sets every entry: to a constant, to a draw from [low, high), or to a normal draw. A draw depends only on the seed and
 * on the entry's place in the matrix, not on the layout or the ranks. Collective. */
SHALE_API shale_status shale_matrix_fill(shale_matrix *matrix, double value);
SHALE_API shale_status shale_matrix_fill_uniform(shale_matrix *matrix, double low, double high, int64_t seed);
SHALE_API shale_status shale_matrix_fill_normal(shale_matrix *matrix, double mean, double deviation, int64_t seed);

/* output = an expression such as "tanh(a * b + 1)" of `count` inputs, called a, b, c... in one pass over memory. Each
 * input has the output's dtype, device, shape and layout, and may be the output itself; or it is a single row, column
 * or entry, in any layout, and is repeated. Collective. */
SHALE_API shale_status shale_matrix_apply(const char *expression, shale_matrix *const *inputs, int count,
                                          shale_matrix *output);

/* y += alpha x, for matrices of one shape, dtype, device and layout; x may be y. Collective. */
SHALE_API shale_status shale_matrix_axpy(double alpha, const shale_matrix *x, shale_matrix *y);

/* c = alpha op(a) op(b) + beta c, in any mix of layouts, with bounded workspace. With a beta of 0, c is not read,
 * nor a and b with an alpha of 0.
 * Options: `transpose_a: true|false` and `transpose_b: true|false` (default: false). Collective. */
SHALE_API shale_status shale_matrix_gemm(double alpha, const shale_matrix *a, const shale_matrix *b, double beta,
                                         shale_matrix *c, const char *options);

/* Sums are taken in double, and NaN wins. Norms are those of the entries as one vector, so NORM_2 is Frobenius's. */
typedef enum shale_reduction {
  SHALE_SUM = 0,
  SHALE_MEAN = 1,
  SHALE_MIN = 2,
  SHALE_MAX = 3,
  SHALE_ARGMAX = 4, /* the first position of the largest; in a whole matrix, row + column * rows */
  SHALE_NORM_1 = 5,
  SHALE_NORM_2 = 6,
  SHALE_NORM_MAX = 7
} shale_reduction;

/* Reduces all the entries to one number, the same on every rank. Collective. */
SHALE_API shale_status shale_matrix_reduce(const shale_matrix *matrix, shale_reduction reduction, double *result);

/* Reduces each of the rows into a `result` of rows x 1, or each of the columns into one of 1 x columns. The result may
 * have any layout, dtype and device. Collective. */
SHALE_API shale_status shale_matrix_reduce_each(const shale_matrix *matrix, shale_axis each, shale_reduction reduction,
                                                shale_matrix *result);

/* The sum of a * b over all entries, for matrices of one shape, dtype, device and layout. Collective. */
SHALE_API shale_status shale_matrix_dot(const shale_matrix *a, const shale_matrix *b, double *result);

#endif

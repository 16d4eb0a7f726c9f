/* Kernels: plain descriptions of work on local blocks, which every device can carry out. */
#ifndef DEVICE_KERNEL_H
#define DEVICE_KERNEL_H

#include "base/dtype.h"
#include "base/philox.h"
#include "device/stencils.h"
#include "ops/program.h"
#include "ops/update.h"

#include <float.h>
#include <math.h>

/* Column-major entries in one device's memory. Either extent may be 0. */
typedef struct {
  uintptr_t address; /* in a plan's buffer, an offset until the plan places that buffer */
  int64_t rows, columns, stride;
  shale_dtype dtype;
  int buffer; /* the number of that buffer, or 0 */
} block;

static inline block block_of(const void *data, shale_dtype dtype, int64_t rows, int64_t columns, int64_t stride) {
  block result = {(uintptr_t)data, rows, columns, stride, dtype, 0};
  return result;
}

HOST_AND_DEVICE void *block_data(block b) { return (void *)b.address; }

/* An optional operand that is left out is (block){0}. */
HOST_AND_DEVICE bool block_is_given(block b) { return b.address != 0 || b.buffer != 0; }

static inline bool block_is_contiguous(block b) { return b.columns <= 1 || b.stride == b.rows; }

static inline int64_t block_entries(block b) { return b.rows * b.columns; }

static inline block block_part(block b, int64_t first_row, int64_t rows, int64_t first_column, int64_t columns) {
  b.address += (uintptr_t)(first_row + first_column * b.stride) * dtype_size(b.dtype);
  b.rows = rows;
  b.columns = columns;
  return b;
}

static inline block block_columns(block b, int64_t first, int64_t count) {
  return block_part(b, 0, b.rows, first, count);
}

/* The entries of a contiguous block in another shape. */
static inline block block_reshape(block b, int64_t rows, int64_t columns) {
  b.rows = b.stride = rows;
  b.columns = columns;
  return b;
}

/* An entry of a real host block. */
static inline void block_set(block b, int64_t row, int64_t column, double value) {
  if (b.dtype == SHALE_F32)
    ((float *)block_data(b))[row + column * b.stride] = (float)value;
  else
    ((double *)block_data(b))[row + column * b.stride] = value;
}

static inline double block_get(block b, int64_t row, int64_t column) {
  int64_t at = row + column * b.stride;
  return b.dtype == SHALE_F32 ? ((float *)block_data(b))[at] : ((double *)block_data(b))[at];
}

/* A sequence of indices. With no period it is first, first + 1...; {0} is the identity. Otherwise a pattern of `period`
 * indices (the table, in device memory, or else 0, 1...) repeats, `advance` further on each time. So one type holds a
 * range, a list, and a block-cyclic set of any length. */
typedef struct {
  const int64_t *table;
  int64_t first, period, advance;
} selector;

HOST_AND_DEVICE int64_t selector_at(selector s, int64_t i) {
  if (s.period == 0) return s.first + i;
  if (s.period == 1 && !s.table) return s.first + i * s.advance; /* a GPU divides slowly */
  int64_t turn = i < s.period ? 0 : i / s.period, within = i - turn * s.period;
  return s.first + turn * s.advance + (s.table ? s.table[within] : within);
}

static inline selector selector_of_list(const int64_t *table, int64_t count) {
  selector result = {table, 0, count, 0};
  return result;
}

/* MAP: out[k] = the program's result k on in[]. All operands have one dtype. An input with one row or one column is
 * repeated to the outputs' shape. An output may be the very same block as an input. */
typedef struct {
  const struct program *program;
  double scalars[PROGRAM_SCALARS];
} map_work;

/* COPY: out[0](to_rows[i], to_columns[j]) = in[0](from_rows[i], from_columns[j]) for i < rows and j < columns, cast to
 * the output's dtype. Transposed, it reads in[0](from_columns[j], from_rows[i]). No output entry is named twice. */
typedef struct {
  int64_t rows, columns;
  selector from_rows, from_columns, to_rows, to_columns;
  bool transposed;
} copy_work;

/* REDUCE: an output of 1 x columns reduces each column of in[0], and one of rows x 1 each row. Sums are taken in
 * double, in an order that depends only on the length of what is summed. The output has the input's dtype or float64,
 * or int64 for ARGMAX, the first position of the largest. NaN wins; nothing reduces to the operation's neutral value.
 * With several `pieces`, which only the CPU takes, each line is cut into as many even runs, and gives a result for
 * each.
 */
typedef enum {
  REDUCE_SUM,
  REDUCE_MAX,
  REDUCE_MIN,
  REDUCE_ARGMAX,
  REDUCE_SUM_ABS,
  REDUCE_SUM_SQUARES,
  REDUCE_MAX_ABS,
  REDUCE_DOT /* the sum of in[0] * in[1] */
} reduction;

typedef struct {
  reduction operation;
  bool each_row;
  int pieces; /* 0 stands for 1 */
} reduce_work;

/* GEMM: out[0] = op(in[0]) op(in[1]), plus the column in[2] if there are three inputs. On the CPU an entry's order of
 * summation follows from the inner extent alone, so its bits do not depend on the other extents or the threads.
 * With several `pieces`, which only the CPU takes, the inner extent is cut into as many even runs, whose products lie
 * side by side in the output. With `blas`, it is instead out[0] = alpha op(in[0]) op(in[1]) + beta out[0], by the BLAS;
 * a beta of 0 does not read the output, and any other must come with the `accumulate` bit.
 * With `batches`, the columns of in[0] and of the output are cut into as many runs, each a product with the same in[1];
 * nothing is then transposed.
 * With `unit`, which only the CPU takes, it is the *fixed-point* product in[0] in[1]^T, in int32 or int64. in[2] has
 * the largest magnitude of each row of in[0], and then of in[1]. A term is rounded to a whole number, where `unit`
 * stands for the product of those two, so no order of summation changes a bit. Rows that are not finite give numbers of
 * no use. */
typedef struct {
  bool transpose_a, transpose_b, blas;
  double alpha, beta, unit;
  int pieces; /* 0 stands for 1 */
  int64_t batches;
} gemm_work;

/* The largest unit of a fixed-point product: a real holds the sum of FIXED_RUN such terms as a whole number. */
enum { FIXED_RUN = 64 };
static inline double fixed_unit_limit(shale_dtype dtype) {
  return (dtype == SHALE_F32 ? 0x1p22 : 0x1p51) / FIXED_RUN - 1;
}

/* EXACT, on the CPU only. A *tally* holds sums with no rounding, so in any order: it is int64, with a row for each sum
 * and tally_columns of digits. It starts as zeros, and two are added entry by entry.
 *   ADD, ADD_SQUARES  adds each row of in[0], or its squares, to the tally out[0].
 *   READ              out[0], a real column, = the tally in[0], to within a unit in the last place.
 *   UNFIX             out[0](i, j) = in[0](i, j) in[1](i) in[2](j) / `unit`: a fixed-point product as reals.
 * Adding in several `pieces` cuts the columns into as many even runs, whose tallies lie side by side. Such tallies are
 * read into as many columns. */
typedef enum { EXACT_ADD, EXACT_ADD_SQUARES, EXACT_READ, EXACT_UNFIX } exact_operation;

typedef struct {
  exact_operation operation;
  int pieces; /* 0 stands for 1 */
  double unit;
} exact_work;

/* For terms that this dtype can hold, and their squares. */
static inline int64_t tally_columns(shale_dtype terms) { return terms == SHALE_F32 ? 18 : 56; }

/* RANDOM: entry (i, j) depends on the key, the step, its global row and its column's id, and on nothing else.
 *   UNIFORM, NORMAL: out[0] = a draw from [first, second), or with mean `first` and deviation `second`.
 *   DROPOUT: out[0] = 0 with probability `first`, else in[RANDOM_INPUT] / (1 - first).
 * Every input may be left out. STEP is one int64; IDS, int64 and 1 x columns, replaces `columns`. With ROWS, int32 and
 * 1 x columns, the block is the single row of a sparse matrix's values, and each has its own global row. */
typedef enum { RANDOM_UNIFORM, RANDOM_NORMAL, RANDOM_DROPOUT } random_kind;
enum { RANDOM_INPUT, RANDOM_STEP, RANDOM_IDS, RANDOM_ROWS, RANDOM_INPUTS };

typedef struct {
  random_kind kind;
  uint64_t key;
  double first, second;
  selector rows, columns;
} random_work;

/* UPDATE: one optimizer step on out[0], the weight, and on out[1] and out[2], its moments, where the rule has them.
 * in[0] is the gradient, and in[1] the UPDATE_FACTORS numbers that change from step to step, in the weight's dtype. */

/* SEGMENT: column c of the output combines a list of the source's columns, in the list's order and in the dtype of the
 * output. Its list is the entries e from STARTS[c] up to STARTS[c + 1], and x(e) is column s = INDICES[e] of SOURCE,
 * or, where s is past the end of SOURCE, column s - SOURCE.columns of HALO.
 *   SUM    out[0](:, c) = TARGET_SCALES[c] * (the sum of w(e) * SOURCE_SCALES[s] * x(e)) + BIAS.
 *          w(e) is column POSITIONS[e] of WEIGHTS, whose rows are heads: each weighs one of as many equal runs of rows.
 *   MAX    out[0](:, c) = the largest x(e). NaN wins, and an empty list gives 0.
 *   TIES   out[0](:, c) = how many x(e) equal OWN(:, c), row by row.
 *   SHARE  out[0](:, c) = the sum of x(e) in those rows where KEYS(:, s) equals OWN(:, c). Only the CPU takes a HALO.
 *   DOT    out[0](h, POSITIONS[e]) = the sum of x(e) * OWN(:, c) over the rows of head h, for each head.
 * There are always SEGMENT_INPUTS inputs, and an operation ignores those that it does not name. What is left out is
 * neutral: without STARTS list c is the one entry c, and without INDICES or POSITIONS they are e itself.
 * STARTS is int64, and the other lists int32. They, the scales and the bias are contiguous vectors.
 * With COLUMNS (int32, 2 x n, contiguous) only the n lists in its first row, which rises, are done, and the rest of the
 * output is left alone; its second row counts the entries of the lists before each, by which threads can share them
 * out. */
typedef enum { SEGMENT_SUM, SEGMENT_MAX, SEGMENT_TIES, SEGMENT_SHARE, SEGMENT_DOT } segment_operation;
enum {
  SEGMENT_SOURCE,
  SEGMENT_HALO,
  SEGMENT_STARTS,
  SEGMENT_INDICES,
  SEGMENT_COLUMNS,
  SEGMENT_WEIGHTS,
  SEGMENT_POSITIONS,
  SEGMENT_SOURCE_SCALES,
  SEGMENT_TARGET_SCALES,
  SEGMENT_BIAS,
  SEGMENT_OWN,
  SEGMENT_KEYS,
  SEGMENT_INPUTS
};

typedef struct {
  segment_operation operation;
  int64_t lists, entries; /* how many of each it does */
  int64_t longest;        /* no list has more entries; 0 if that is not known, which may cost a GPU time */
} segment_work;

/* NORM: out[NORM_RESULT] = standard * WEIGHT + BIAS, where `standard` is each column of the input less its mean, times
 * a scale of 1 / sqrt(its variance + `epsilon`). Both are found in double, in an order that follows from the rows. The
 * bias may be left out. With three outputs it keeps `standard` and the row of scales.
 * NORM_GRADIENT: out[0] = the input's gradient, from the result's in place of the input, the weight, and those two. */
enum { NORM_INPUT, NORM_WEIGHT, NORM_BIAS, NORM_INPUTS };
enum { NORM_RESULT, NORM_STANDARD, NORM_SCALES, NORM_OUTPUTS };
enum { NORM_KEPT_STANDARD = NORM_BIAS, NORM_KEPT_SCALES, NORM_GRADIENT_INPUTS };

typedef struct {
  double epsilon;
} norm_work;

/* Squares that overflow even in double give NaN, and not a scale of 0 that would pass for a result. */
HOST_AND_DEVICE double norm_scale(double variance, double epsilon) {
  return variance <= DBL_MAX ? 1 / sqrt(variance + epsilon) : (double)NAN;
}

/* SCATTER: adds each column of in[0] to that of out[0] which the int32 row in[1] names, in their order. */

/* LOOP: runs some maps and products `turns` times over, for columns that do not depend on one another. The operands of
 * the body's kernels follow one another in `in`, and each moves on by its `advances` bytes in a turn. Every operand has
 * the columns of out[0], which is one of them, but for a product's weights and bias. */
enum { LOOP_OPERANDS = 32 }; /* of one kernel */
typedef struct {
  int64_t turns;
  int count;
  const struct kernel *body;
  const int64_t *advances;
  double cost;
} loop_work;

/* ATTENTION: within each sample's `cells` columns, and each head's rows, out[0] = values softmax(keys^T queries / the
 * root of a head's rows). in[ATTENTION_MIXED] has the queries, the keys and the values, one above the other. out[1] has
 * for each head the logarithm of the softmax's sum.
 * A sample has only its first LENGTHS cells, if that row is given, and the results past those are 0. Dropout is that of
 * RANDOM on the softmax's entries: the row is the query, and the column's id is attention_id. The samples' ids are the
 * int64 row IDS, or else count from `first_sample`.
 * ATTENTION_GRADIENT: out[0] is the gradient of MIXED, from those two results and the first one's gradient.
 * The last output of both is scratch, with a column of attention_scratch_rows for each of the CPU's threads. */
enum {
  ATTENTION_MIXED,
  ATTENTION_LENGTHS,
  ATTENTION_STEP,
  ATTENTION_IDS,
  ATTENTION_RESULT,
  ATTENTION_LOGARITHMS,
  ATTENTION_RESULT_GRADIENT,
  ATTENTION_INPUTS
};
enum { ATTENTION_QUERY_BYTES = 256 }; /* of one row of a block of queries */

typedef struct {
  int64_t cells, heads, first_sample;
  bool causal;
  double probability;
  uint64_t key;
} attention_work;

HOST_AND_DEVICE uint64_t attention_id(const attention_work *w, int64_t sample_id, int64_t head, int64_t key) {
  return philox_draw(w->key, (uint64_t)sample_id, (uint64_t)head) / 4 + (uint64_t)key;
}

static inline int64_t attention_scratch_rows(int64_t head_rows, shale_dtype dtype) {
  return 3 * head_rows * ATTENTION_QUERY_BYTES / (int64_t)dtype_size(dtype);
}

typedef enum {
  KERNEL_MAP,
  KERNEL_RANDOM,
  KERNEL_UPDATE,
  KERNEL_COPY,
  KERNEL_REDUCE,
  KERNEL_GEMM,
  KERNEL_SEGMENT,
  KERNEL_EXACT,
  KERNEL_REGION,
  KERNEL_WINDOW,
  KERNEL_CONV,
  KERNEL_CONV_GRADIENT,
  KERNEL_SCATTER,
  KERNEL_LOOP,
  KERNEL_ATTENTION,
  KERNEL_ATTENTION_GRADIENT,
  KERNEL_NORM,
  KERNEL_NORM_GRADIENT,
  KERNEL_KINDS
} kernel_kind;

typedef struct kernel {
  kernel_kind kind;
  int inputs, outputs;
  block *in, *out;
  uint32_t accumulate; /* a bit for each output that is added to, not overwritten; any kind but RANDOM and UPDATE */
  union {
    map_work map;
    copy_work copy;
    reduce_work reduce;
    gemm_work gemm;
    random_work random;
    segment_work segment;
    exact_work exact;
    update_rule update;
    region_work region;
    window_work window;
    conv_work conv;
    loop_work loop;
    attention_work attention;
    norm_work norm;
  };
  /* An entrywise kernel of this one's output shape, to run after it. A device may do so tile by tile, in cache. */
  const struct kernel *epilogue;
} kernel;

/* Whether each output entry depends only on the inputs at that place. */
static inline bool kernel_is_entrywise(const kernel *k) {
  return k->kind == KERNEL_MAP || k->kind == KERNEL_RANDOM || k->kind == KERNEL_UPDATE;
}

/* Whether it writes all of out[0], and can be given an epilogue. */
static inline bool kernel_takes_epilogue(const kernel *k) {
  if (k->kind == KERNEL_SEGMENT) return k->segment.operation != SEGMENT_DOT && !block_is_given(k->in[SEGMENT_COLUMNS]);
  return kernel_is_entrywise(k) || k->kind == KERNEL_CONV || k->kind == KERNEL_NORM ||
         k->kind == KERNEL_NORM_GRADIENT ||
         (k->kind == KERNEL_GEMM && !k->gemm.blas && k->gemm.unit == 0 && k->gemm.pieces <= 1 && k->gemm.batches == 0);
}

/* Whether its last bits may depend on how many threads share it. */
static inline bool kernel_depends_on_threads(const kernel *k) { return k->kind == KERNEL_GEMM && k->gemm.blas; }

/* Roughly the entries that it touches: enough to tell whether threads would pay. */
static inline double kernel_cost(const kernel *k) {
  double written = (double)block_entries(k->out[0]);
  if (k->kind == KERNEL_COPY) return (double)k->copy.rows * (double)k->copy.columns;
  if (k->kind == KERNEL_LOOP) return k->loop.cost;
  if (k->kind == KERNEL_ATTENTION || k->kind == KERNEL_ATTENTION_GRADIENT)
    return written * (1 + (double)k->attention.cells / 8);
  if (k->kind == KERNEL_REDUCE || k->kind == KERNEL_EXACT || k->kind == KERNEL_SCATTER)
    return (double)block_entries(k->in[0]);
  if (k->kind == KERNEL_SEGMENT)
    return (double)(k->segment.lists + k->segment.entries) * (double)k->in[SEGMENT_SOURCE].rows;
  if (k->kind == KERNEL_REGION) return (double)region_entries(&k->region);
  if (k->kind == KERNEL_WINDOW) return written + (double)block_entries(k->in[0]);
  if (k->kind == KERNEL_CONV) return written + (double)k->out[0].columns * (double)block_entries(k->in[0]) / 16;
  if (k->kind == KERNEL_CONV_GRADIENT) return written * (1 + (double)k->in[0].columns / MAX(k->conv.pieces, 1) / 16);
  if (k->kind != KERNEL_GEMM) return written;
  const double inner = (double)(k->gemm.transpose_a ? k->in[0].rows : k->in[0].columns);
  return written * (1 + inner / (double)MAX(k->gemm.pieces + k->gemm.batches, 1) / 16);
}

/* One of a loop's kernels in one turn, with its operands in `room`. `first` is their place in the loop's, and moves on.
 */
static inline kernel loop_member(const kernel *loop, int index, int *first, int64_t turn, block *room) {
  kernel member = loop->loop.body[index];
  for (int i = 0; i < member.inputs + member.outputs; i++, ++*first) {
    room[i] = loop->in[*first];
    room[i].address += (uintptr_t)(turn * loop->loop.advances[*first]);
  }
  member.in = room;
  member.out = room + member.inputs;
  return member;
}

/* Operand lists for a kernel's initializer: (kernel){KERNEL_COPY, READS(x), WRITES(y), ...}. */
#define READS(...) .in = (block[]){__VA_ARGS__}, .inputs = (int)(sizeof((block[]){__VA_ARGS__}) / sizeof(block))
#define WRITES(...) .out = (block[]){__VA_ARGS__}, .outputs = (int)(sizeof((block[]){__VA_ARGS__}) / sizeof(block))

/* A plain copy of one block into another of its shape. */
#define COPY_KERNEL(from, to, adds)                                                                                    \
  ((kernel){KERNEL_COPY, READS(from), WRITES(to), .accumulate = (adds), .copy = {(to).rows, (to).columns}})

#endif

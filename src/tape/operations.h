/* The operations that layers and losses are described with. Each function is its operation's rule for shapes. */
#ifndef TAPE_OPERATIONS_H
#define TAPE_OPERATIONS_H

#include "tape/tape.h"

/* ---- map.c ---- */

/* An expression in a, b, c..., where $0... are `scalars`, which may be NULL. A value with one channel, or with one
 * column and no domain, is repeated. */
value *tape_map(tape *tape, const char *expression, value *const *inputs, int count, const double *scalars);
#define SCALARS(...) ((const double[PROGRAM_SCALARS]){__VA_ARGS__})

/* A value, or a number, repeated to fill a form. */
value *tape_repeat(tape *tape, value *x, form form);
value *tape_fill(tape *tape, double number, form form);

/* ---- rows.c ---- */

/* The value in a dtype: itself, if that is its own. */
value *tape_cast(tape *tape, value *x, shale_dtype dtype);

/* Some of a value's channels; and values one above the other, in contiguous memory. */
value *tape_slice(tape *tape, value *x, int64_t first, int64_t channels);
value *tape_concat(tape *tape, value *const *inputs, int count);

/* Channel i of the result is channel sources[i], a list that names each once and lasts as long as the plan. */
value *tape_permute(tape *tape, value *x, const int64_t *sources);

/* From the order of the caller's matrices to the domain's own, or `back`. */
value *tape_reorder(tape *tape, value *x, domain_kind kind, bool back);

/* ---- product.c ---- */

/* weights x + bias. The bias may be NULL, and x sparse. */
value *tape_linear(tape *tape, value *weights, value *x, value *bias);

/* ---- joined.c ---- */

/* The same. Where x is a join and it pays, each part is multiplied as it lies, and a gathered one on the nodes. */
value *tape_linear_by_parts(tape *tape, value *weights, value *x, value *bias);

/* ---- sum.c: every sum over columns, and so over ranks ---- */

/* Whether a sum that is described now must have the same bits in any order. */
bool tape_sums_exactly(const tape *tape);

/* Each channel's REDUCE_SUM or REDUCE_SUM_SQUARES, in x's dtype or in float64. The second has no gradient. */
value *tape_sum_columns(tape *tape, value *x, reduction operation, shale_dtype dtype);

/* Each channel's sum of a b, likewise. It has no gradient. */
value *tape_sum_dots(tape *tape, value *a, value *b, shale_dtype dtype);

/* The sum of a(:, j) b(:, j)^T over the columns j: a weight's gradient. b may be sparse. */
value *tape_sum_products(tape *tape, value *a, value *b);

/* Adds each channel's sum over this rank's columns to a tally, which lies outside the tape. */
void tape_tally(tape *tape, block tally, value *x);

/* ---- channels.c ---- */

/* One channel: each column's reduction, in x's dtype or in float64, or in int64 for REDUCE_ARGMAX. Only REDUCE_SUM has
 * a gradient. */
value *tape_reduce_channels(tape *tape, value *x, reduction operation, shale_dtype dtype);
value *tape_sum_channels(tape *tape, value *x);

/* ---- statistics.c: of each column, or with `over_columns` of each channel ---- */

value *tape_mean(tape *tape, value *x, bool over_columns);

/* 1 / sqrt(the mean square + epsilon). The mean square is kept in float64, where that of float32 entries cannot
 * overflow; `mean_square`, if not NULL, gets it. */
value *tape_inverse_root(tape *tape, value *x, bool over_columns, double epsilon, value **mean_square);

/* ---- norm.c: the bias may be NULL ---- */

/* Each column less its mean, over its deviation, times the weight, plus the bias. */
value *tape_norm(tape *tape, value *x, value *weight, value *bias, double epsilon);

/* centred scale weight + bias. */
value *tape_scale_and_shift(tape *tape, value *centred, value *scale, value *weight, value *bias);

/* ---- standardize.c ---- */

/* (x - mean) scale weight + bias, channel by channel; `centred` is x - mean. In training the mean and the scale must be
 * those of x's own columns, by tape_mean and tape_inverse_root. The bias may be NULL. */
typedef struct {
  value *x, *mean, *centred, *scale, *weight, *bias;
} standardization;
value *tape_standardize(tape *tape, standardization s);

/* What a product takes, whose weights have so many columns for each channel of x. */
typedef struct {
  value *weights, *x, *bias;
} product_operands;

/* Where x is a rectifier's result that was then standardised: others with the same product, but whose x
 * still has the rectifier's zeros. Otherwise the same ones. They take no gradient. */
product_operands tape_keep_zeros(tape *tape, product_operands given);

/* ---- random.c: an entry's draw follows from the seed, the step, `call`, its channel and its column's id ---- */

/* x may be sparse. */
value *tape_dropout(tape *tape, value *x, double probability, int call);
value *tape_normal(tape *tape, form form, double deviation, int call);

/* ---- cross_entropy.c ---- */

/* Each column's loss, as PyTorch's before it takes the mean. `class_weights` is a column, or NULL. */
value *tape_cross_entropy(tape *tape, value *logits, value *labels, value *class_weights, double smoothing);

/* ---- messages.c: on a graph, in `column` layout ---- */

/* How columns travel along the edges, and are combined where they arrive. Zeros ask for a plain sum. */
typedef struct {
  bool looped; /* on the graph with one loop at each node */
  bool maximum;
  scale_kind source_scale, target_scale;
  value *weights; /* on the edges, with a channel for each head; not together with scales */
  value *bias;
} flow;

/* From nodes to nodes, and from edges to their targets. */
value *tape_aggregate(tape *tape, value *x, flow flow);
value *tape_scatter(tape *tape, value *x, flow flow);

/* From each edge's source or target to the edge. */
value *tape_gather(tape *tape, value *x, bool looped, bool targets);

/* The aggregate of `weights` x, with the two in whichever order costs less. A maximum is taken before the product. */
value *tape_aggregate_product(tape *tape, value *weights, value *x, flow flow);

/* ---- cells.c: between fields and their plain samples, in `column` layout, as are all operations on fields ---- */

/* A plain sample repeated over its cells. */
value *tape_spread(tape *tape, value *x, const domain *cells);

/* Each channel's REDUCE_SUM, REDUCE_SUM_SQUARES or REDUCE_MAX over a sample's cells, in x's dtype or in float64. */
value *tape_reduce_cells(tape *tape, value *x, reduction operation, shale_dtype dtype);

/* Each channel becomes the sum of its group, one of so many equal runs. */
value *tape_sum_groups(tape *tape, value *x, int64_t groups);

/* A sample's entries as a field, and a field's as a sample. */
value *tape_unfold(tape *tape, value *x, const domain *cells, field_order order);
value *tape_flatten(tape *tape, value *x, field_order order);

/* One int64 row: the id of each cell's sample, plus a large multiple of the cell's number in C order. */
value *tape_cell_ids(tape *tape, const domain *cells);

/* One row: each cell's place along the last axis. */
value *tape_cell_places(tape *tape, const domain *cells);

/* A field moved between tape_cells and tape_whole_cells, either way; the second goes to the latter. */
value *tape_regroup(tape *tape, value *x, const domain *to);
value *tape_gather_samples(tape *tape, value *x);

/* ---- recurrence.c: on whole samples, whose cells are the steps ---- */

typedef enum {
  RECURRENCE_LSTM,
  RECURRENCE_LSTM_AND_CELL,
  RECURRENCE_GRU,
  RECURRENCE_TANH,
  RECURRENCE_RELU
} recurrence_kind;

typedef struct {
  value *gates;          /* the input's share of them, in PyTorch's order */
  value *weights, *bias; /* these give the state's share; the second may be NULL */
  value *first[2];       /* the state, and then an LSTM's cell, repeated over the steps; or NULL for zeros */
  value *valid;          /* NULL, or a row; steps where it is 0 leave the first states as they are */
} recurrence_inputs;

/* The state after each step, and below it the cell if the kind says so. */
value *tape_recur(tape *tape, recurrence_kind kind, bool reversed, recurrence_inputs inputs);

/* ---- attention.c: on whole samples ---- */

/* `mixed` has the queries, the keys and the values. `lengths` is a row of plain samples, or NULL. Dropout is as in
 * random.c. */
value *tape_attend(tape *tape, value *mixed, value *lengths, int64_t heads, bool causal, double probability, int call);

/* ---- lookup.c ---- */

/* The row of a table that each id names, or NaN for what is no id. The row `idle`, unless that is -1, gets no gradient.
 */
value *tape_look_up(tape *tape, value *table, value *ids, int64_t idle);

/* ---- fourier.c ---- */

/* A Fourier layer. Along the last axis it keeps the frequencies below `modes`, and along the others those from -modes.
 * The weights have a row for each input channel, and a column for each output channel, mode, and real and imaginary
 * part. */
value *tape_filter(tape *tape, value *weights, value *x, const int64_t modes[GRID_AXES]);

/* ---- halo.c ---- */

/* A field on a box that includes this rank's of the `wanted`, which has one for each part and lasts as long as the
 * plan. It is the field itself if every part has what it wants. No gradient passes through it. */
value *tape_halo(tape *tape, value *x, const box *wanted, const bool wraps[GRID_AXES]);

/* ---- conv.c ---- */

/* A convolution leads from a *fine* grid to a *coarse* one, and its transpose back. Tap t of the coarse cell j is at
 * the fine cell j stride + t dilation - before. Outside the grid are zeros, unless the axis `wraps`, for which the
 * fine size must be the coarse one times the stride. */
typedef struct {
  int64_t taps, stride, dilation, before;
  bool wraps;
} stencil_axis;

typedef struct {
  stencil_axis axes[GRID_AXES];
  int64_t groups;
  bool transposed;
  bool pads_with_zeros; /* at some size of the grid */
} stencil;

/* The weights have a row for each coarse channel. The bias may be NULL. */
value *tape_convolve(tape *tape, stencil how, value *weights, value *x, value *bias, const domain *to);

/* ---- window.c ---- */

/* Which inputs along one axis each output combines, and with what weights. */
typedef struct window_rule {
  /* Lists an output's taps, at most `most_taps`, and returns their count. NULL stands for the identity. */
  int64_t (*list)(const struct window_rule *rule, int64_t output, window_tap *taps);
  int64_t inputs, outputs, most_taps;
  /* But for so many at each end, every output has taps, which rise and never fall behind the last output's. */
  int64_t irregular[2];
  bool wraps; /* the two ends are neighbours */

  /* For `list`. */
  int64_t stride, before, after;
  double scale;
  int mode;
} window_rule;

/* WINDOW_SUM or WINDOW_MAX, as device/stencils.h has them. */
value *tape_window(tape *tape, window_operation operation, const window_rule rules[GRID_AXES], value *x,
                   const domain *to);

/* ---- sparse.c ---- */

/* The sparse features that come with the samples. */
value *tape_sparse_features(tape *tape);

/* A sparse value with each channel divided by its entry in a column, or with NULL each column by its 1-norm. */
value *tape_divide_sparse(tape *tape, value *x, value *divisors);

/* `x` itself, unless it is sparse. */
value *tape_densify(tape *tape, value *x);

/* ---- effects.c ---- */

/* a + b, for two terms of a gradient. */
value *tape_add_terms(tape *tape, value *a, value *b);

/* Writes a value to a leaf of its extents, in the leaf's dtype, or adds it. Later nodes read the leaf as it then is. */
void tape_store(tape *tape, value *leaf, value *x, bool adds);

/* Keeps values, in `column` layout, for code outside the plan to read or write at this point. Lowering sets a matrix
 * in `results`, which must last until then, for each value that is not NULL. */
void tape_deliver(tape *tape, value *const *values, int count, matrix *results);

/* Has lowering call `record` at this point, for steps that work on memory outside the tape. */
void tape_steps(tape *tape, void (*record)(plan *plan, void *argument), void *argument);

/* A pause of the plan, whose number lowering sets. */
void tape_pause(tape *tape, int *number);

#endif

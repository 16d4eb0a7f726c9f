/* The tape: the few operations that layers are composed of. Each records its forward steps into a plan at once, and
 * leaves a node from which tape_backward later records its gradient.
 *
 * The gradient of a value that ranks hold copies of is partial: the true one is the sum over the copies. So every local
 * operation has a local gradient, and only tape_spread and tape_sum communicate.
 *
 * Nothing here returns NULL. After a failure, which sticks to the plan, results are a harmless empty value. */
#ifndef LAYERS_TAPE_H
#define LAYERS_TAPE_H

#include "layers/model.h"

typedef struct tape tape;
typedef struct node node;

typedef struct value {
  matrix matrix;
  block gradient;      /* given beforehand, or a buffer made by the first to write it */
  bool needs_gradient; /* whether a weight, or an input whose gradient is wanted, lies behind it */
  bool has_gradient;   /* whether any step has written that yet */
  bool constant;       /* the same at every step, so computed once */
  int consumers, pending;
  const node *producer;
  const weight *weight;
  bool rectified;                       /* it is relu of its producer's only input */
  const struct sparse_features *sparse; /* if set, the matrix's block is a row of these entries alone */
} value;

struct node {
  void (*backward)(tape *tape, const node *node);
  /* The part of the gradient that no earlier node waits for. It is recorded a little later, so that an activation's
   * gradient directly follows the product that it is fused with. */
  void (*backward_weights)(tape *tape, const node *node);
  bool entrywise;
  value **inputs, *result;
  int input_count;
  void *state;
  node *previous;
};

/* A change that a training step makes to a weight that is not trained. It waits until the step is known to be sound:
 * `refusal` is 1 x 1, and unless it is 0 the weight must stay as it is. */
typedef struct change {
  void (*record)(tape *tape, const void *state, block refusal);
  const void *state;
  struct change *next;
} change;

/* The columns of one kind of tensor: how `column` layout deals them out, and their global ids (int64, one row), which
 * may be left out for positions. */
typedef struct {
  rule columns;
  block ids;
} domain;

struct tape {
  plan *plan;
  plan *once; /* for constant values, or NULL */
  const shale_model *model;
  const shale_graph *graph;
  domain domains[KINDS];
  bool training;
  block step;           /* the step's number, for dropout */
  block sample_weights; /* if given: the samples of weight 0 must not spoil a gradient */
  bool shows_outputs;   /* of every sample, whatever its weight */

  value **weights; /* by index */
  void (*gradient_done)(void *argument, value *weight);
  void *argument;
  node *last;
  change *changes;
  value failed;
};

/* The layout of a tensor with this many features. */
distribution tape_layout(const tape *tape, tensor_kind kind, bool element, int64_t width);

/* A value for an existing matrix, and one in a new buffer. */
value *tape_value(tape *tape, matrix matrix);
value *tape_buffer(tape *tape, shale_dtype dtype, distribution layout);

/* For writing an operation: its result, in its first input's dtype, and the node that is returned through `made`, with
 * `state_size` zeroed bytes. The caller sets its functions, unless it is NULL, after a failure. An operation that
 * `may_be_constant` records into tape_plan(tape, result). */
value *tape_result(tape *tape, distribution layout, value *const *inputs, int count, bool may_be_constant,
                   size_t state_size, node **made);
static inline plan *tape_plan(const tape *t, const value *result) { return result->constant ? t->once : t->plan; }

/* Where to write the next part of a value's gradient. The first writer overwrites, and later ones must accumulate. */
block tape_gradient(tape *tape, value *value, bool *accumulate);

/* For a kernel that cannot accumulate: where to write, and, once it has, the addition if one is needed. */
block tape_gradient_begin(tape *tape, value *value);
void tape_gradient_end(tape *tape, value *value, block written);

/* Puts off a change, with a copy of its state; and records all that were put off. */
void tape_defer_change(tape *tape, void (*record)(struct tape *, const void *, block), const void *state, size_t size);
void tape_record_changes(tape *tape, block refusal);

/* Records the gradients of everything behind the values that have one. */
void tape_backward(tape *tape);

/* An expression over values, where $0... are `scalars`, which may be NULL. A value of one row or column is repeated. */
value *tape_map(tape *tape, const char *expression, value *const *inputs, int count, const double *scalars);
#define VALUES(...) (value *[]){__VA_ARGS__}, (int)(sizeof((value *[]){__VA_ARGS__}) / sizeof(value *))
#define SCALARS(...) ((const double[PROGRAM_SCALARS]){__VA_ARGS__})

/* The value in a dtype: itself, if that is its own. Only a normalisation works in another than the model's. */
value *tape_cast(tape *tape, value *x, shale_dtype dtype);

/* The value in another layout. The source has no copies, or they are partial results, which are added. */
value *tape_spread(tape *tape, value *x, distribution layout);

/* The sum of each column (one row) or of each row (one column), over all ranks. */
value *tape_sum(tape *tape, value *x, bool each_row);

/* 1 / sqrt(the mean square + epsilon) of each column or row, over all ranks. The mean square is kept in float64, where
 * that of float32 entries cannot overflow; `mean_square`, if not NULL, gets its block. */
value *tape_inverse_root(tape *tape, value *x, bool each_row, double epsilon, block *mean_square);

/* The largest of each column. It has no gradient: it is for shifts that cancel. */
value *tape_column_maximum(tape *tape, value *x);

/* weights x + bias; the bias may be NULL. */
value *tape_linear(tape *tape, value *weights, value *x, value *bias);

/* Records the gradient of a bias, if it needs one, from that of the result that it was added to. */
void tape_bias_gradient(tape *tape, value *bias, block result_gradient);

/* Rows of `x` from `first` on; and values one above the other. */
value *tape_slice(tape *tape, value *x, int64_t first, distribution layout);
value *tape_concat(tape *tape, value *const *inputs, int count, distribution layout);

/* The identity unless training. `stream` tells this mask from the model's others: a layer's index. */
value *tape_dropout(tape *tape, value *x, const domain *domain, double probability, int stream);

#endif

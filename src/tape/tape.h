/* The tape: a computation as a list of nodes, each an operation on values.
 *
 * Layers and losses *describe* it, with the functions of operations.h. tape_differentiate then adds the nodes of its
 * gradient, and tape_lower *places* every value on the ranks and records the nodes as the steps of a plan.
 *
 * Describing never returns NULL. After a failure, which sticks to the plan, results are a harmless empty value. */
#ifndef TAPE_TAPE_H
#define TAPE_TAPE_H

#include "tape/domain.h"

typedef struct tape tape;
typedef struct node node;
typedef struct value value;

/* `domain` is a matter of the grid that the cells lie on, so on the tape it is `column`. `auto` is settled before. */
typedef enum { LAYOUT_COLUMN, LAYOUT_ELEMENT, LAYOUT_DOMAIN, LAYOUT_AUTO } layout_kind;
#define LAYOUT_NAMES "column|element|domain"

/* Whether gradients are summed in an order that depends on the ranks, or in fixed point: in the model's dtype, or in
 * float64. */
typedef enum { SUMS_ORDINARY, SUMS_REPRODUCIBLE, SUMS_PRECISE } sums_kind;

/* Nodes whose results are not kept for the backward pass, but computed again there. Such runs of nodes may nest. */
typedef struct recomputation {
  const struct recomputation *outer;
} recomputation;

/* What a value is, wherever it lies: channels x columns. */
typedef struct {
  int64_t channels, columns;
  const domain *domain; /* NULL for a weight, a statistic and the like, whose columns are its own */
  shale_dtype dtype;
  const sparse_features *sparse; /* if set, its block is one row with these entries alone */
} form;

struct value {
  form form;
  node *producer; /* NULL for a leaf, which lies in memory that it was given */
  bool constant;  /* the same at every step, so computed once */

  bool needs_gradient; /* a trained weight, or an input whose gradient is wanted, lies behind it */
  value *gradient;     /* the sum of the terms so far, or NULL */
  value *home;         /* if set, a leaf that those terms are written to instead */
  node *last_store;    /* of a leaf: the latest node that writes it, or NULL */
  bool filled;         /* of a home: it holds terms already, to which others are added */

  struct tangent *tangents; /* a list of those that are known */

  /* Set by placing. Along the grid's axes in `partial`, the ranks' copies are terms whose sum is the value. */
  distribution layout;
  grid_axes partial;
  value *next_move; /* the same value in another layout */

  /* Set by lowering. */
  block local;
  value *into; /* if set, its producer writes it in this one's memory, */
  bool adds;   /* and, with this, adds to what is there */

  /* What the passes note. */
  int readers, touched_at;
  const recomputation *owner, *copied_for;
  value *copy;
};

/* All that the passes know of an operation. */
typedef struct {
  const char *name;
  size_t attributes_size;
  bool has_effect;      /* it runs even if nothing reads a result */
  bool may_be_constant; /* if its inputs are */
  bool accumulates;     /* it can add to its outputs: see node_accumulation */

  /* Describes the terms of its inputs' gradients, from those of its outputs, and gives them to tape_add_gradient. */
  void (*adjoint)(tape *tape, const node *node);

  /* Describes its first output's derivative in one direction, from those of its inputs, of which some are not NULL.
   * NULL stands for 0. */
  value *(*tangent)(tape *tape, const node *node, value *const *tangents);

  /* Replaces the inputs by tape_move, and sets the outputs' layouts. If NULL, all are in their usual layout. */
  void (*place)(tape *tape, node *node);

  /* Records its steps. Every input and output has its `local` block by now. */
  void (*lower)(plan *plan, const node *node);
} operation;

/* What a node takes over from the layer that it is part of, and its adjoint's nodes from it. */
typedef struct {
  layout_kind layout;
  const recomputation *recomputation;
  phase phase;
} setting;

struct node {
  const operation *operation;
  void *attributes;
  value **inputs, **outputs; /* an input that is left out is NULL */
  int input_count, output_count;
  setting setting;
  int time;    /* its position, once the list is complete */
  bool marked; /* within one pass */
  node *previous, *next;
};

struct tape {
  plan *plan;
  plan *once; /* for constant values, or NULL */
  shale_context *context;
  shale_dtype dtype; /* the model's */
  uint64_t seed;
  bool training;
  sums_kind sums;
  bool same_bits;   /* at any split of a grid, even where that costs messages */
  bool weighted;    /* the columns have weights, which may be 0 */
  block step;       /* one int64, which keys the step's random numbers, */
  int rollout_step; /* as this does */

  /* Each kind of columns in its own order, and in that of the caller's matrices; often the very same. */
  const domain *domains[DOMAIN_KINDS], *given_domains[DOMAIN_KINDS];
  const domain *looped_edges, *cells; /* made on first use; the second is a list */
  value *sample_ids;                  /* one int64 row, or NULL where positions serve */

  setting setting; /* of the next node, */
  node *cursor;    /* which goes before this one, or at the end */
  node *first, *last;
  value failed;
};

/* Starts a tape whose first members are set, on domains that outlast it. */
void tape_begin(tape *tape, const domain domains[DOMAIN_KINDS]);

/* The key of the random numbers that a layer's call draws. */
static inline uint64_t tape_random_key(const tape *tape, purpose purpose, int call) {
  return philox_key(tape->seed, purpose, (uint64_t)call + ((uint64_t)tape->rollout_step << 32));
}

static inline bool tape_is_sound(tape *tape) { return plan_check(tape->plan, SHALE_OK); }

/* ---- Values ---- */

/* The cells of the tape's samples on a grid of this shape. After a failure it is the samples' own domain. */
const domain *tape_cells(tape *tape, grid_shape shape);

/* The same on the ranks that have the plain samples, each sample whole. */
const domain *tape_whole_cells(tape *tape, grid_shape shape);

/* A form with these channels, in the model's dtype. */
form form_on(const tape *tape, const domain *domain, int64_t channels);

/* Another like it, but dense, and with other channels. */
form form_with_channels(form like, int64_t channels);

/* A leaf for a matrix, whose domain may be NULL; for a block that all ranks hold; and for a row of a domain. */
value *tape_leaf(tape *tape, matrix matrix, const domain *domain);
value *tape_replicated(tape *tape, block whole);
value *tape_row(tape *tape, block row, const domain *domain);

/* A leaf in a new buffer, in `column` layout, for code outside the plan to fill. */
value *tape_buffer(tape *tape, form form);

/* Makes a leaf one in which the ranks that hold copies keep terms of a sum, and returns it. */
value *tape_make_partial(tape *tape, value *leaf);

/* A column of these numbers, or of 0, 1, 2... for NULL, in the model's dtype. */
value *tape_table(tape *tape, const double *numbers, int64_t count);

/* No gradient will pass through this value, which is returned. */
value *tape_stop_gradient(value *x);

/* The matrix that a lowered value is. */
matrix value_matrix(const tape *tape, const value *x);

/* ---- For writing an operation ---- */

/* Adds a node with copies of the inputs' list and the attributes, and an output of each form. NULL after a failure. */
node *tape_add_node(tape *tape, const operation *operation, value *const *inputs, int input_count, const form *forms,
                    int output_count, const void *attributes);

/* The same for one output, which is returned. */
value *tape_apply(tape *tape, const operation *operation, value *const *inputs, int count, form form,
                  const void *attributes);
#define VALUES(...) (value *[]){__VA_ARGS__}, (int)(sizeof((value *[]){__VA_ARGS__}) / sizeof(value *))

static inline bool wants_gradient(const value *x) { return x && x->needs_gradient; }

/* Adds a term of its own form to a value's gradient, if it wants one. */
void tape_add_gradient(tape *tape, value *x, value *term);

/* The `tangent` of an operation that is linear in its first input, and has at most one other, which does not vary. */
value *tangent_of_linear(tape *tape, const node *node, value *const *tangents);

/* For `place`. The usual layout of a value; and that of a weight matrix, which is cyclic both ways in `element`. */
distribution tape_usual_layout(const tape *tape, form form, layout_kind kind);
distribution matrix_weight_layout(const comm *comm, int64_t rows, int64_t columns, layout_kind kind);

/* Whether the gradient of a weight that all ranks hold is large enough for each to take some of its columns; and the
 * layout in which they do so. */
bool gradient_is_sharded(const comm *comm, int64_t rows, int64_t columns);
distribution sharded_layout(const comm *comm, int64_t rows, int64_t columns);

/* The value in a layout, and no longer partial: itself, an earlier move of it, or a new one. */
value *tape_move(tape *tape, value *x, distribution layout);
value *tape_move_to_usual(tape *tape, value *x, layout_kind kind);

/* Those of the grid's axes that have more than one rank. */
grid_axes tape_live_axes(const tape *tape, grid_axes axes);

/* For `lower`: the block of a value that may be left out, and a bit for each output that must be added to. */
static inline block local_of(const value *x) { return x ? x->local : (block){0}; }
uint32_t node_accumulation(const node *node);

/* ---- Passes ---- */

/* Describes the derivative of y by one channel of x, column by column. The result can be differentiated either way. */
value *tape_derive(tape *tape, value *y, value *x, int64_t channel);

/* Adds the nodes of the gradients of everything behind the values that have been given one. */
void tape_differentiate(tape *tape);

/* Drops the nodes that no effect depends on, places the rest, and records them in the plan. */
void tape_lower(tape *tape);

#endif

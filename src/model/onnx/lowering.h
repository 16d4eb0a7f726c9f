/* Lowering: a walk over a graph's nodes that folds those of constants, and turns the others into sketches. */
#ifndef MODEL_ONNX_LOWERING_H
#define MODEL_ONNX_LOWERING_H

#include "base/options.h"
#include "model/onnx/file.h"
#include "model/onnx/view.h"

enum { NODE_LIMIT = 1 << 15, BRANCH_DEPTH_LIMIT = 8, END_LIMIT = 32, STEP_LIMIT = 1 << 24, REASON_LIMIT = 16 };

/* A run of a tensor along one axis. Exporters spell circular padding with these. */
typedef struct {
  const struct operand *whole;
  int axis;
  int64_t start, count;
  bool from_end;
} operand_cut;

/* A tensor of the graph. */
typedef struct operand {
  enum { OPERAND_UNCOVERED, OPERAND_FAILED, OPERAND_CONSTANT, OPERAND_COMPUTED } state;
  int type;
  constant constant;
  view view;
  const char *maker; /* the operator */

  operand_cut cut; /* {0} unless it is one */
  unsigned doubt;  /* the origins of a padding of no width, which only a Concat may read without settling them */
} operand;

static inline bool is_constant(const operand *x) { return x->state == OPERAND_CONSTANT; }
static inline tensor_shape shape_of(const operand *x) { return is_constant(x) ? x->constant.shape : x->view.shape; }

/* Nodes that were refused for one reason. */
typedef struct {
  const char *node, *kind, *text;
  int count;
} reason;

typedef struct {
  pool *pool;
  onnx_file *file;
  sketch_list sketches;
  name_table operands;
  int64_t batch;    /* the extent of the samples' axis */
  int64_t work;     /* constants' entries that have been computed or compared */
  int64_t mentions; /* of tensors */
  int nodes, depth;
  bool fixes_grids; /* a number came from a grid's size, so no other size is right */
  reason reasons[REASON_LIMIT];
  int reason_count, refused_nodes;
} lowering;

typedef struct graph_node graph_node;

typedef struct {
  const char *name;
  shale_status (*lower)(graph_node *node);
  int least_inputs, most_inputs;
  /* Such as "axis:i mode:s=edge|wrap": names, types as in attribute_types, and perhaps the only values covered. */
  const char *attributes;
  const char *formula;                 /* what it does to each entry; #0 and #1 stand for its first attributes, */
  double usual[2];                     /* whose defaults these are */
  double (*fold)(double a, double b);  /* the same for constants, or NULL */
  const char *before, *reduce, *after; /* of a reduction */
  bool gives_truth;
  bool exact;         /* it is right for integers too */
  bool takes_repeats; /* or else its inputs' repeated entries are stored first */
} operator_row;

struct graph_node {
  lowering *lowering;
  sketch_list *sketches;
  const Wire__Node *wire;
  const operator_row *row;
  operand **inputs; /* NULL where one is left out */
  operand *outputs; /* those that it does not set are not covered */
  int input_count, output_count;
};

/* ---- walk.c ---- */

/* Lowers every node that it can, and then refuses all the others in one message. */
shale_status lowering_walk(lowering *lowering, const Wire__Graph *graph);

shale_status lowering_define(lowering *lowering, const char *name, operand *x);
shale_status lowering_find(lowering *lowering, const char *name, operand **x);

/* Counts work on constants against its limit. */
shale_status lowering_charge(lowering *lowering, int64_t entries);

/* Allows the use of a number with these origins, or refuses it. */
shale_status lowering_settle(lowering *lowering, unsigned origin);

/* ---- node.c: for writing an operator ---- */

/* Refuses an attribute that its row lacks, or has in another type or with other values. */
shale_status node_check_attributes(const graph_node *node);

const Wire__Attribute *node_attribute(const graph_node *node, const char *name);
int64_t node_integer(const graph_node *node, const char *name, int64_t usual);
double node_real(const graph_node *node, const char *name, double usual);
bool node_says(const graph_node *node, const char *name, const char *usual, const char *text);

/* An attribute with `count` numbers from `least` to STEP_LIMIT. Without it they stay as they are. */
shale_status node_steps(const graph_node *node, const char *name, int count, int64_t least, int64_t *values);

static inline operand *node_input(const graph_node *node, int i) {
  return i < node->input_count ? node->inputs[i] : NULL;
}

/* These refuse an input that is missing or of the other kind. A weight is a constant with no more entries than a layer
 * may have, and with a `shape` it must have that. */
shale_status node_view(const graph_node *node, int i, view *x);
shale_status node_constant(const graph_node *node, int i, constant *c);
shale_status node_weight(const graph_node *node, int i, const tensor_shape *shape, constant *c);

typedef struct {
  bool given;
  int count;
  int64_t at[2 * AXIS_LIMIT];
  unsigned origin;
} integer_list;

/* From an input, or else from an attribute, which may be NULL. They are cut to 2^62. */
shale_status node_integers(const graph_node *node, int input, const char *attribute, integer_list *list);

/* An input that lists extents, which are not checked. */
shale_status node_shape(const graph_node *node, int input, tensor_shape *shape);

/* Indices and axes may count from the end. */
shale_status resolve_index(double given, int64_t size, int64_t *index);
shale_status resolve_axis(int64_t given, int axes, int *axis);
shale_status resolve_axes(const integer_list *given, int axes, axis_list *list, axis_set *set);

/* These set the first output. That of a view has the first input's type. */
shale_status node_give_view(graph_node *node, view x);
shale_status node_give_constant(graph_node *node, constant c);

/* ---- fold.c ---- */

/* A constant of zeros whose values and marks the caller then sets, in C order. */
typedef struct {
  constant constant;
  double *values;
  uint8_t *marks; /* NULL unless they were asked for */
} fresh_constant;
shale_status fold_begin(lowering *lowering, int type, tensor_shape shape, bool marked, fresh_constant *result);

shale_status fold_reshape(lowering *lowering, constant *c, tensor_shape shape);
shale_status fold_entrywise(graph_node *node, tensor_shape shape, int type);
shale_status fold_reduce(graph_node *node, axis_set axes, tensor_shape shape);
shale_status fold_product(graph_node *node);
shale_status fold_concat(graph_node *node, int axis, tensor_shape shape);
shale_status fold_gather(graph_node *node, int axis, tensor_shape shape);

/* Whether its entries stay the same along an axis; and whether all are one value. */
shale_status fold_is_level(lowering *lowering, const constant *c, int axis, bool *level);
shale_status fold_is_all(lowering *lowering, const constant *c, double value, bool *all);

/* ---- entrywise.c ---- */

/* Views of operands with one rank, for views_align. Constants become layers, and with `repeated` all get that shape. */
shale_status operands_view(lowering *lowering, operand *const *operands, int count, const tensor_shape *repeated,
                           view *views);

/* A formula of operands that are repeated to one shape, of which some are computed; and of one view. */
shale_status operands_combine(lowering *lowering, const char *formula, operand *const *operands, int count,
                              view *result);
void view_apply(sketch_list *list, view *x, const char *formula);

/* ---- shapes.c ---- */

shale_status operand_reshape(lowering *lowering, operand *x, tensor_shape shape);

/* ---- parts.c ---- */

shale_status operand_take_run(sketch_list *list, const operand *whole, int axis, int64_t start, int64_t count,
                              operand *part);

/* Gives a node's inputs, joined along an axis. */
shale_status node_join(graph_node *node, int axis);

/* ---- The operators, which operators.c lists ---- */

const operator_row *operator_find(const char *name);

typedef shale_status operator_function(graph_node *node);
operator_function lower_if, lower_constant, lower_constant_of_shape, lower_shape, lower_size, lower_range;
operator_function lower_entrywise, lower_cast, lower_clip, lower_gelu, lower_mod, lower_dropout;
operator_function lower_identity, lower_reshape, lower_flatten, lower_squeeze, lower_unsqueeze, lower_transpose;
operator_function lower_expand, lower_tile, lower_slice, lower_split, lower_gather, lower_gather_rows, lower_concat;
operator_function lower_scatter_elements, lower_scatter_rows;
operator_function lower_gemm, lower_matmul, lower_einsum, lower_running_sum, lower_recurrence;
operator_function lower_conv, lower_conv_transpose, lower_pool, lower_depth_to_space, lower_space_to_depth;
operator_function lower_pad, lower_resize;
operator_function lower_reduce, lower_global_pool, lower_softmax, lower_lp_norm, lower_log_sum_exp, lower_arg_extreme;
operator_function lower_batch_norm, lower_layer_norm, lower_rms_norm, lower_instance_norm, lower_group_norm;

/* Gather with computed indices. */
shale_status lower_embedding(graph_node *node);

/* The mean, sum or max over some axes, which keep an extent of 1. */
shale_status view_reduce(sketch_list *list, view *x, axis_set axes, const char *reduce);

/* ---- ends.c ---- */

/* A graph as layers. */
typedef struct {
  const char *keys;    /* of a job, as YAML */
  const sketch *first; /* of a list, in which those with readers are the layers */
  bool any_grid;       /* the file leaves the size of a grid open */
  bool heeds_caller;   /* it took a size or an order from `sizes` */
} lowered_graph;

/* `sizes` is as for onnx_open. The result lives in the file's pool. Local. */
shale_status onnx_lower(onnx_file *file, const option *sizes, lowered_graph *result);

#endif

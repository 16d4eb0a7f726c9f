/* What a layer type provides, and what it is written with. */
#ifndef LAYERS_LAYER_H
#define LAYERS_LAYER_H

#include "layers/scaling.h"
#include "layers/weight.h"
#include "tape/operations.h"

#include <shale/layer.h>
#include <shale/model.h>

enum { LAYER_LIMIT = 4096 };

typedef struct shale_layer layer;

/* Both are NULL unless the samples are sequences with lengths. A layer's input is 0 past those, and its result will be.
 */
typedef struct {
  value *of_samples;
  value *valid; /* a row of cells: 1 within the length, and 0 past it */
} sequence_lengths;

/* What a layer is described from. */
typedef struct {
  const layer *layer;
  value *const *inputs;
  value *const *weights; /* its module's, in order; see call_weight */
  value *const *given;   /* the model's inputs, before any normalisation */
  const domain *cells;   /* of its result, if that is a field */
  sequence_lengths lengths;
} layer_call;

/* How a layer that does the same all over a grid treats one axis; {0} if it does not. Moving its input by `down` cells
 * moves its result by `up`. If so many cells at an end of its input are wrong, or with none if that end is a cut, then
 * of its result at most (so many times `up`, plus that end's `edge`) / `down` are, rounded up. */
typedef struct {
  int64_t down, up, edges[2];
  bool wraps;  /* beyond each end it reads the other */
  bool echoes; /* or its own cells near that end */
} axis_reach;

typedef struct {
  const char *name;
  int least_inputs, most_inputs;
  size_t settings_size;     /* of the zeroed room at layer->settings */
  bool uses_graph;          /* and so runs in `column` layout */
  bool calls_host;          /* the caller's own code, and so likewise */
  bool takes_sparse;        /* or else a sparse input is made dense for it */
  bool needs_field;         /* as its input */
  bool needs_all_cells;     /* and so refuses lengths */
  bool needs_whole_samples; /* on one rank each, whatever the split */
  bool depends_on_boxes;    /* in its last bits, unless the tape asks for the same */
  bool takes_ids;           /* from an input exactly, in float64 */
  bool mixes_kinds;         /* or else all its inputs must be on one kind of domain */
  bool mixes_samples;       /* in training, as batch_norm does */
  bool in_callers_units;    /* its result is, so as an output it is normalised, like its targets */
  int format_version;       /* of the first model files that could hold it; 0 stands for 1 */

  /* Reads its keys, checks its inputs, sets its shape and kind (at first those of the first input), and adds its
   * weights. A bad key's failure can be left in the reader. May be NULL. */
  shale_status (*configure)(layer *layer, options *reader);

  /* Turns the shape of its input's grid into its result's, or says why it cannot. NULL leaves it as it is. */
  shale_status (*regrid)(const layer *layer, grid_shape *shape);

  /* Lets a prediction go tile by tile. A type that needs a field and has none rules that out. */
  axis_reach (*reach)(const layer *layer, int axis);

  /* Its result, in terms of the tape's operations. Beside a field, a plain input comes repeated over the cells. */
  value *(*describe)(tape *tape, const layer_call *call);
} layer_type;

struct shale_tensor {
  shale_model *model;
  layer *layer; /* NULL if poisoned */
};

/* Where a layer stands among a model's blocks. */
typedef struct {
  int depth;        /* 0 outside all blocks */
  bool later_round; /* of any block around it */
  bool is_alias;    /* a further name of a block's output */
  const recomputation *recomputation;
} layer_place;

/* An input is a layer too, of no type. A block is its inner layers, round by round, and then one for its result. */
struct shale_layer {
  shale_tensor tensor;
  weight_list *weights; /* the model's */
  const layer_type *type;
  const char *type_name, *name;
  const option *options; /* as given; the keys type, name and inputs may be absent, and the fields here are right */
  int index;             /* among the inputs, or among the other layers; it keys the layer's random numbers */
  int input_count;
  layer **inputs;
  layout_kind layout;
  bool asks_for_element;              /* even if it has `column` layout, on one rank */
  bool suits_element, follows_search; /* the second: it has `layout: auto` */
  layer_place place;
  bool constant; /* an input that always comes with the same matrix */
  bool needed;   /* by an output; set by sealing */

  int position;    /* among all, the inputs too */
  int derivatives; /* the highest order that it is, or follows */

  shape shape; /* of one sample of its output, or of one cell */
  int64_t width;
  domain_kind kind;
  grid_shape grid; /* of a field, as the model was built; a call may bring another size */
  field_order order;
  int64_t id_count;       /* of an input that holds ids: they are below this */
  const char *activation; /* an expression in a, or NULL */
  void *settings;         /* the type's own */

  module *module;
  bool borrows; /* its module is an earlier layer's */

  /* While it is configured. */
  options *reader;
  int weights_taken;
  bool frozen; /* unless its own key says otherwise */

  normalization normalization; /* of an input or an output */
  layer *next;
};

static inline bool layer_is_field(const layer *l) { return l->grid.axes > 0; }

/* The layer that computes a result, which blocks may only have given further names. */
layer *layer_origin(layer *l);

/* The first of its inputs that is a field, or NULL. */
const layer *layer_field_input(const layer *l);

/* The shape of its result's grid. `known` has those of earlier layers by position, or is NULL for the model's own. */
shale_status layer_find_grid(const layer *l, const grid_shape *known, grid_shape *result);

/* One sample of its output on such a grid, as a file has it; and that shape's entries. */
shape layer_sample_shape(const layer *l, grid_shape grid);
int64_t layer_sample_entries(const layer *l);

/* The built-in or registered type that a name stands for, or a refusal that suggests one. */
shale_status layer_type_find(const shale_context *context, const char *name, const layer_type **type);

/* The type of a block's result. The builder expands the rest. */
extern const layer_type block_layer;

/* A type that the caller registered. */
typedef struct registered_layer {
  layer_type type;
  shale_layer_setup *setup;
  shale_layer_forward *forward;
  shale_layer_backward *backward;
  void *user;
  struct registered_layer *next;
} registered_layer;

/* ---- For `configure` ---- */

/* The first makes the output flat, and the second reads the key `activation`. */
void layer_set_width(layer *layer, int64_t width);
void layer_read_activation(layer *layer, options *reader);

/* For a layer whose width is its key `units`: does both, and returns the width. */
int64_t layer_read_units(layer *layer, options *reader);

/* A weight that the keys `init`, `frozen`, `weight_decay`, `weights` and `share` apply to. `columns` is 0 for a vector,
 * which keeps its usual start, unless its key is "weight". Returns the weight if it is new, so that its shape and the
 * like can be adjusted; NULL if it is an earlier layer's, and after a failure, which the reader keeps. */
weight *layer_add_weight(layer *layer, const char *key, int64_t rows, int64_t columns, initializer usual);

/* The same for the "weight" of a convolution, whose columns are channels times the taps of a kernel. */
void layer_add_kernel(layer *layer, int64_t rows, int64_t channels, grid_shape kernel, initializer usual);

/* Reads the key `weights`, as adding a weight does. */
void layer_read_files(layer *layer, options *reader);

/* Refuses a first input on another kind of domain. */
shale_status layer_require_kind(const layer *layer, domain_kind kind);

/* The same for a layer of nodes, whose second input, if it has one, is a weight for each edge. */
shale_status layer_require_weighted_nodes(const layer *layer);

/* ---- For `describe` ---- */

/* x, with `filler` past the lengths. */
value *call_within_lengths(tape *tape, const layer_call *call, value *x, double filler);

/* The layer's weight with this key, or NULL. */
value *call_weight(const layer_call *call, const char *key);

#endif

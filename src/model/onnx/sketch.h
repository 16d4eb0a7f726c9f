/* Sketches: the layers that a graph becomes, while they can still be merged and dropped. */
#ifndef MODEL_ONNX_SKETCH_H
#define MODEL_ONNX_SKETCH_H

#include "base/names.h"
#include "io/buffer.h"
#include "model/onnx/constant.h"

enum { CELL_AXES = 3, SKETCH_WEIGHTS = 8, SKETCH_LIMIT = 1 << 16, MODEL_LAYER_LIMIT = 4096 };

/* How a sample lies in a file. */
typedef enum { SAMPLE_PLAIN, SAMPLE_CHANNELS_FIRST, SAMPLE_CHANNELS_LAST, SAMPLE_SCALAR, SAMPLE_ORDERS } sample_order;
const char *sample_order_name(sample_order order);

typedef struct {
  const char *key;
  constant values;
  int gates;             /* if not 0, the values are so many equal runs, */
  const int *gate_order; /* and run i of the weight is run gate_order[i] of those */
} sketch_weight;

typedef struct sketch_padding {
  int64_t before, after;
  const char *mode;
} sketch_padding;

typedef struct sketch {
  const char *type;          /* NULL for an input */
  const char *keys;          /* its other options, as text */
  const char *node, *scopes; /* the name of the node that made it, and an exporter's note on its module; or "" */
  struct sketch **inputs;
  int input_count;
  const char *formula;                  /* of an `expr`: in A, B..., and closed, so that it can stand within another */
  const struct sketch_padding *padding; /* of a `pad`, for each axis */
  struct sketch *wider;                 /* NULL, or an earlier sketch whose first channels are this one's */

  int64_t width;
  tensor_shape grid; /* with no axes for a plain sample */
  unsigned open;     /* a bit for each axis of the grid whose size the file leaves open */
  sample_order order;
  bool shaped;      /* a plain sample that may have several axes */
  bool is_constant; /* no input of the model has a part in it */

  sketch_weight *weights;
  int weight_count;
  bool frozen;
  bool activates;               /* its type has the key `activation` */
  bool takes_scale, takes_bias; /* the file applies those in the nodes that follow */

  /* Set once all are known. */
  int readers; /* 0 if no output needs it */
  bool is_output;
  const char *activation, *name;
  const struct sketch *shares;
  struct sketch *previous, *next;
} sketch;

/* After a failure, which sticks, a new sketch is a harmless spare. */
typedef struct {
  pool *pool;
  sketch *first, *last, spare;
  int count;
  const char *node, *scopes; /* for the next ones */
  name_table names;
} sketch_list;

static inline bool sketch_is_field(const sketch *s) { return s->grid.axes > 0; }
bool sketch_is(const sketch *s, const char *type);

/* It starts with the width of its first input, and the grid of the first that is a field. */
sketch *sketch_join(sketch_list *list, const char *type, sketch *const *inputs, int count);
sketch *sketch_add(sketch_list *list, const char *type, sketch *input, const char *keys, ...) PRINTF_LIKE(4, 5);
sketch *sketch_formula(sketch_list *list, const char *formula, sketch *const *inputs, int count);

/* A plain sample with these entries, in C order, which do not train. */
sketch *sketch_constant(sketch_list *list, constant values);

/* Some channels. Where those are all of an earlier sketch, it is that one. */
sketch *sketch_slice(sketch_list *list, sketch *input, int64_t start, int64_t count);
sketch *sketch_concat(sketch_list *list, sketch *const *inputs, int count);

/* One channel from all. */
sketch *sketch_reduce(sketch_list *list, sketch *input, const char *reduce);

/* Of a field: `global_pool`; and a layer that refuses any other size of grid. */
sketch *sketch_pool(sketch_list *list, sketch *input, const char *reduce);
sketch *sketch_fix_grid(sketch_list *list, sketch *input);

/* The input itself if all widths are 0. */
sketch *sketch_pad(sketch_list *list, sketch *input, const sketch_padding *axes);

void sketch_add_weight(sketch_list *list, sketch *s, sketch_weight weight);
void sketch_read_weight(const sketch_weight *weight, int64_t first, int64_t count, shale_dtype dtype, void *to);

/* A number as a formula has it: the shortest that gives the same value in its type. */
phrase number_phrase(double value, int type);

/* ---- simplify.c ---- */

/* Merges what the file spells in several nodes, and counts the readers of what is left. */
void sketch_simplify(sketch_list *list);

/* ---- describe.c ---- */

/* Names the sketches that have readers and no name yet, and prints them as a job's key `model`. */
shale_status sketch_describe(sketch_list *list, buffer *text);

/* A name like `wanted` that is safe in any key, table or file, and that nothing else has. NULL if memory ran out. */
const char *sketch_claim_name(sketch_list *list, const char *wanted);

#endif

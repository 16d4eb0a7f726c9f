/* What a model holds: its layers in order, and their weights. */
#ifndef MODEL_MEMBERS_H
#define MODEL_MEMBERS_H

#include "layers/layer.h"
#include "model/ends.h"
#include "model/model.h"

/* Where layers are being added: the model itself, or one round of a block. */
typedef struct scope {
  const struct scope *outer;
  name_table names;
  const char *prefix, *module_prefix; /* of the full names of its layers, and of their modules */
  bool borrows;                       /* its modules exist already */
  layout_kind layout;                 /* its layers' defaults */
  bool frozen;
  layer_place place;
  layer *previous; /* what a layer follows that names no input */
  int position;    /* the next layer's */
} scope;

/* The settings of a block's last layer. */
typedef struct {
  layer *first_inner;
  layer **named_inputs; /* those that the block was given by name; none if it followed the layer before */
  int named_input_count;
} block_settings;

/* What layouts are chosen for. */
typedef struct {
  int64_t batch, micro_batch; /* a batch of 0 stands for prediction, and a micro-batch of 0 for the batch */
  bool reproducible;
  double memory; /* the least that a rank has */
} workload;

struct shale_model {
  pool pool;
  shale_context *context;
  device *device;
  shale_dtype dtype;
  uint64_t seed;

  layer *first, *last, **inputs, **outputs;
  int layer_count, input_count, output_count; /* layer_count includes the inputs */
  scope top;
  weight_list weights;
  module *modules, *last_module; /* a block's before those within it */
  name_table module_names;

  workload workload;                          /* for `layout: auto`, */
  layout_forecast forecasts[LAYOUT_AUTO + 1]; /* which leaves these, by layout */
  bool splits_grids;                          /* `layout: domain` */
  grid_split split;
  grid grid;                    /* on which samples lie that do not come as fields; set by sealing */
  const matrix *mask, *lengths; /* the caller's, or NULL */

  bool sealed, built, uses_graph, has_fields, calls_host, mixes_samples;
  bool depends_on_boxes; /* some layer does, */
  bool same_bits;        /* and must not, since it was trained reproducibly */
  bool unfused;          /* for tests: every kernel a step of its own */
  int64_t tile_entries;  /* for tests: if not 0, tiles are this small, whatever that wastes */
  int64_t tiled_runs;    /* so far, which tells them that there were tiles */
  int format_version;    /* that its layers need */
  int version;           /* recordings of an earlier one are out of date */

  const option *metadata; /* the notes, in `pool` */
  fault fault;
  shale_tensor poison;
  struct predictor *predictor;
};

/* The ends of a sealed model are its inputs and then its outputs. */
static inline int model_end_count(const shale_model *m) { return m->input_count + m->output_count; }
static inline layer *model_end(const shale_model *m, int i) {
  return i < m->input_count ? m->inputs[i] : m->outputs[i - m->input_count];
}

/* NULL if there is none of that name. A block's inner layers have no name outside it. */
layer *model_find_layer(const shale_model *model, const char *name);
weight *model_find_weight(const shale_model *model, const char *name);

/* Fills in the shape of every layer's grid, by position, from those of the inputs. Local. */
shale_status model_find_grids(const shale_model *model, grid_shape *shapes);

/* Refuses a model that cannot take lengths on those grids. If it can, all its fields have the same cells. Local. */
shale_status model_check_sequences(const shale_model *model, const grid_shape *shapes);
int64_t model_sequence_cells(const shale_model *model, const grid_shape *shapes);

/* Reads the keys that `layout: auto` goes by. Collective. */
workload model_read_workload(shale_context *context, const device *device, options *reader);

/* Settles `layout: auto`, on the context's process grid. Local, and every rank chooses alike. */
shale_status model_choose_layouts(shale_model *model);

/* Loads the weights of every module that names a file of its own; building calls it. Collective. */
shale_status model_load_module_files(shale_model *model);

/* The same for one module whose key `weights` is a mapping. */
shale_status model_load_module_arrays(shale_model *model, const module *module);

#endif

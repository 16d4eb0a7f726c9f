/* What the rest of Shale can do with a model, beyond the public API, without seeing its members. */
#ifndef MODEL_MODEL_H
#define MODEL_MODEL_H

#include "layers/weight.h"
#include "model/dataset.h"

#include <shale/model.h>

/* ---- Building ---- */

/* shale_model_create, from a reader that the caller closes. Collective if it opens the GPU, or for `layout: auto`. */
shale_status model_create(shale_context *context, options *reader, shale_model **model);

/* The builders, from option trees, which they copy. With a NULL type, that and the inputs come from the options, as in
 * a job file. A failure is kept for model_seal. */
shale_tensor *model_add_input(shale_model *model, shape shape, const option *options);
shale_tensor *model_add_layer(shale_model *model, const char *type, shale_tensor *const *inputs, int count,
                              const option *options);

/* Makes the layer that a scalar names the next output. */
void model_add_output(shale_model *model, const option *name);

/* For `layout: auto`, before sealing. The first says how many samples there are to train on, or with 0 that the model
 * only predicts. The second finds the best process grid; it leaves the context's if there is no choice. Local. */
void model_expect_samples(shale_model *model, int64_t samples);
shale_status model_find_process_grid(shale_model *model, int *rows, int *columns);

/* Ends the building and reports any failure in it, but gives the weights no memory. Local. */
shale_status model_seal(shale_model *model);

/* Warns of what a sealed model was given to no effect. Uniform. */
void model_advise(const shale_model *model);

/* Warns of a normalisation that spoils an input for the layers that read it. Uniform. */
void model_advise_on_scalings(const shale_model *model);

/* Builds the model, and fills from a state_dict the weights for which no layer names a file. A file that Shale wrote
 * also gives its normalisation and notes. After a failure the model may be partly filled. Collective. */
shale_status model_load_other_weights(shale_model *model, const char *path);

/* ---- What a sealed model is ---- */

/* What `layout: auto` expects of a step on the busiest rank; zeros for a layout that does not apply. */
typedef struct {
  double seconds, bytes;
  bool fits;
} layout_forecast;

typedef struct {
  shale_context *context;
  device *device;
  shale_dtype dtype;
  uint64_t seed;
  layout_kind layout;               /* the layers' default */
  const layout_forecast *forecasts; /* by layout */
  bool uses_graph, has_fields;
  const grid *grid;   /* on which samples lie that do not come as fields */
  int64_t parameters; /* the trained entries */
  const weight *weights;
  int weight_count;
  const option *notes; /* what a job stores with it, such as column and class names; a map, or NULL */
} model_facts;

model_facts model_facts_of(const shale_model *model);

const char *layout_name(layout_kind layout);

/* How the model's layout and split share out a grid of this shape. Local, and every rank fails alike but for memory. */
shale_status model_split_grid(const shale_model *model, pool *pool, grid_shape shape, grid *result);

/* Fills in the grids of the outputs, after those of the inputs; a plain sample's is {0}. Local, likewise. */
shale_status model_find_output_grids(const shale_model *model, pool *pool, grid_shape *ends);

/* One line of a table of the layers, inputs first. A block is followed by the layers of its first round. */
typedef struct {
  const char *name, *type; /* the type is "" for an input */
  shape shape;
  layout_kind layout;
  int depth;
  int64_t parameters; /* a block's are those of all its rounds, and a layer that shares another's has none */
} layer_facts;

/* Returns the count of lines, which lie in the pool; 0 if that fails. */
int model_list_layers(const shale_model *model, pool *pool, layer_facts **lines);

/* ---- Changing it ---- */

/* Copies the notes from a JSON object. Collective. */
shale_status model_set_notes(shale_model *model, const struct json_t *notes);

/* From now on, and once it is stored, its results have the same bits at any split. */
void model_keep_same_bits(shale_model *model);

/* Says that the weights' values were replaced, so that nothing computed from them is kept. */
void model_note_new_weights(shale_model *model);

#endif

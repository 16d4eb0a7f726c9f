/* Models: acyclic graphs of layers. In their matrices a sample is a column. */
#ifndef SHALE_MODEL_H
#define SHALE_MODEL_H

#include <shale/field.h>

typedef struct shale_model shale_model;
typedef struct shale_tensor shale_tensor; /* a layer's output; its model owns it */
typedef struct shale_graph shale_graph;

/* Options: dtype (float32, float64), seed, layout (column, element, domain or auto: the layers' default), split (the
 * parts along each axis of a grid in `domain` layout), device. `auto` chooses for the options batch, micro_batch and
 * reproducible, which are the trainer's, within rank_memory (in bytes; default: what there is). Collective. */
SHALE_API shale_status shale_model_create(shale_context *context, const char *options, shale_model **model);

/* Opens a model that Shale saved, an .onnx file, or a job file with the option `weights: FILE`, a PyTorch state_dict.
 * The options dtype, layout, split and device override the file's. A saved model with `layout: auto` is laid out for
 * prediction, unless the option batch is given. Collective. */
SHALE_API shale_status shale_model_load(shale_context *context, const char *path, const char *options,
                                        shale_model **model);

/* Destroy its trainers and workspaces first. NULL is allowed. Uniform. */
SHALE_API void shale_model_destroy(shale_model *model);

/* The builders never return NULL for a model that exists. After a failure they return a poisoned tensor, and the
 * model's first use says what went wrong. On a model that is already built they do nothing but return one. */

/* An input whose samples have this shape. Options: name (default: "input", or "edge_input"), kind (sample, or edge
 * for a column per edge of a graph), constant (true if a graph always comes with the same matrix, unchanged), field
 * (channels_first, channels_last or scalar, for a shape that is channels on a grid). Uniform.
 *
 * Where a model takes or gives a field, a call may bring one from shale_field_create, of any size that the layers
 * allow; all of a call's must have the same boxes, or those of shale_grid_resize. It may instead bring a plain matrix,
 * in which each column is a whole sample of the size that the model was built for, in the field's order. */
SHALE_API shale_tensor *shale_input(shale_model *model, int dimensions, const int64_t *extents, const char *options);

/* A layer of any type that a job file can name, with that type's keys as options. Uniform. */
SHALE_API shale_tensor *shale_layer_add(shale_model *model, const char *type, shale_tensor *const *inputs, int count,
                                        const char *options);

/* Short for a layer of type "dense". Uniform. */
SHALE_API shale_tensor *shale_dense(shale_tensor *input, int64_t units, const char *options);

/* The input or layer of this name, or a block's output as "<block>.<layer>". Another name poisons the model. Uniform.
 */
SHALE_API shale_tensor *shale_model_tensor(shale_model *model, const char *name);

/* Makes a tensor the next output. A model with none named has its last layer as the output. Uniform. */
SHALE_API shale_tensor *shale_output(shale_tensor *tensor);

/* Ends the building and makes the initial weights. Any other use of the model does so too. Collective. */
SHALE_API shale_status shale_model_build(shale_model *model);

/* What a built model takes and gives. A width counts the entries of a whole sample. An index out of range has width 0
 * and no name. Local. */
SHALE_API shale_dtype shale_model_dtype(const shale_model *model);
SHALE_API int shale_model_input_count(const shale_model *model);
SHALE_API int shale_model_output_count(const shale_model *model);
SHALE_API int shale_model_weight_count(const shale_model *model);
SHALE_API int64_t shale_model_input_width(const shale_model *model, int index);
SHALE_API int64_t shale_model_output_width(const shale_model *model, int index);
SHALE_API const char *shale_model_weight_name(const shale_model *model, int index);

/* A weight such as "0.weight", to read or write; the model owns it. It has PyTorch's shape, a vector being n x 1.
 * Collective. */
SHALE_API shale_status shale_model_weight(shale_model *model, const char *name, shale_matrix **result);

/* Takes every weight from a safetensors state_dict. A misshapen tensor is an error, and so is a missing or unexpected
 * one unless the options say `strict: false`. A file that Shale saved also brings its normalisation, unless the caller
 * has set one or says `normalization: false`. A failure changes nothing, so the weights need their memory twice over.
 * Collective. */
SHALE_API shale_status shale_model_load_weights(shale_model *model, const char *path, const char *options);

/* Writes the weights, with the layers and the normalisation as metadata. The file appears whole or not at all,
 * and not if a weight is NaN. Collective. */
SHALE_API shale_status shale_model_save(shale_model *model, const char *path);

/* From now on the named input is read as (x - mean) / deviation. Named an output, targets are read so, and predictions
 * are scaled back. The name may be "input" or "output" for the first of each. Both arrays have an entry for each
 * feature, and are copied. Collective. */
SHALE_API shale_status shale_model_set_normalization(shale_model *model, const char *name, const double *mean,
                                                     const double *deviation);

/* The same with figures taken from `samples`. Options: type (standard, the default, max, l1 or none); and
 * `variances: true` for an output under gaussian_nll, which is twice as wide as its targets. Collective. */
SHALE_API shale_status shale_model_fit_normalization(shale_model *model, const char *name, const shale_matrix *samples,
                                                     const char *options);

/* Weighs the cells in later predictions, steps, evaluations and fits of a normalisation: a field of one channel, with
 * the samples of those calls. It applies to every input and output on its grid. A cell of weight 0 may hold NaN: it is
 * read as 0, after any normalisation, and needs no target. The field is borrowed; NULL removes it. Uniform. */
SHALE_API void shale_model_set_mask(shale_model *model, const shale_matrix *mask);

/* Gives the sequences of later calls, likewise, their lengths: one row of whole numbers, with a column for each sample.
 * A sample then gives what it would alone, cut to its length, and 0 past that. The matrix is borrowed; NULL removes it.
 * Uniform. */
SHALE_API void shale_model_set_lengths(shale_model *model, const shale_matrix *lengths);

/* Fills the caller's output matrices from the inputs, in inference mode. They may have any layout, dtype and device;
 * columns that a rank holds whole, alike in all of them, do not move. An output may be an input. `graph` is NULL for a
 * model without graph layers. Collective. */
SHALE_API shale_status shale_model_predict(shale_model *model, const shale_graph *graph, shale_matrix *const *inputs,
                                           shale_matrix *const *outputs);

/* A workspace lets one thread run a CPU model in `column` layout, without graph layers, on arrays of its own. */
typedef struct shale_workspace shale_workspace;

/* The model must be built. Options: dtype, that of the caller's arrays (default: the model's). Local. */
SHALE_API shale_status shale_workspace_create(const shale_model *model, const char *options,
                                              shale_workspace **workspace);

/* NULL is allowed. Local. */
SHALE_API void shale_workspace_destroy(shale_workspace *workspace);

/* What it was made with. Local. */
SHALE_API const shale_model *shale_workspace_model(const shale_workspace *workspace);
SHALE_API shale_dtype shale_workspace_dtype(const shale_workspace *workspace);

/* Predicts `count` samples; each array holds one input's or output's samples one after another. It starts no
 * threads, and may run beside other workspaces while nothing changes the model. It allocates nothing, unless the model
 * has gained a normalisation since the workspace was made. Local. */
SHALE_API shale_status shale_workspace_predict(shale_workspace *workspace, int64_t count, const void *const *inputs,
                                               void *const *outputs);

#endif

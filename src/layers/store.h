/* Models in safetensors files: the weights as PyTorch names them, and all else as JSON in the metadata. */
#ifndef LAYERS_STORE_H
#define LAYERS_STORE_H

#include "base/json.h"
#include "io/archive.h"
#include "layers/model.h"

/* The version of the model and checkpoint formats. A reader takes its own and all earlier ones. */
enum { STORE_VERSION = 1 };

/* A file in the making. Failures stick in the pool's status. */
typedef struct {
  pool *pool;
  archive_item *items;
  int item_count, item_capacity;
  json_t *record; /* becomes the note "shale" */
} store;

/* Starts with the weights of a built model, and a record of its layers, normalisation and metadata. Local. */
store store_begin(pool *pool, const shale_model *model, const char *content);

/* Adds a tensor. Local. */
void store_add(store *store, const char *name, shape shape, matrix values, bool transposed);

/* With `checksum` and `previous` as for archive_write. Collective. */
shale_status store_write(store *store, shale_context *context, const char *path, bool checksum, const char *previous);

/* What makes a model the model that it is: dtype, seed, inputs, layers and outputs. It belongs to the pool. Local. */
json_t *store_describe_model(pool *pool, const shale_model *model);

/* The record of a file that Shale wrote, if its version is known. It belongs to the pool. Collective. */
shale_status store_read_record(pool *pool, const archive *archive, json_t **record);

/* Refuses a file that lacks a tensor of this name and shape. Local. */
shale_status store_check_tensor(const archive *archive, const char *name, shape shape);

/* Fills the matrices of a list from the tensors of their names, once it has checked them all. Collective. */
shale_status store_read_items(const store *list, const archive *archive);

/* Gives a built model the file's weights and normalisation. Collective. */
shale_status store_restore(pool *pool, shale_model *model, const archive *archive, json_t *record);

/* Makes the model that a file describes; `reader` has the options that override the file's, and is closed. Collective.
 */
shale_status store_load_model(pool *pool, shale_context *context, const char *path, options *reader,
                              shale_model **model);

#endif

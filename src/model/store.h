/* Models in safetensors files: the weights as PyTorch names them, and all else as JSON in the metadata. */
#ifndef MODEL_STORE_H
#define MODEL_STORE_H

#include "base/json.h"
#include "io/archive.h"
#include "model/model.h"
#include "model/normalization.h"

/* The versions of the model and checkpoint formats. A reader takes its own and all earlier ones, and a writer names the
 * earliest that can hold the content, so that older readers refuse only what they would misread. */
enum { STORE_FIRST_VERSION = 1, STORE_VERSION_WIDE_SCALING = 2, STORE_VERSION_BLOCKS = 3, STORE_VERSION = 3 };

/* A file in the making, or the tensors to read from one. Failures stick in the pool's status. */
typedef struct {
  pool *pool;
  archive_item *items;
  int item_count, item_capacity;
  json_t *record; /* becomes the note "shale" */
  bool cautious;  /* all is read into spare memory first, so that a failure changes no matrix */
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

/* Opens the array that one entry of a layer's `weights` names, with a path relative to `folder`. Collective. */
shale_status store_open_array(pool *pool, shale_context *context, const char *folder, const option *entry,
                              source **file);

/* Refuses a file that lacks a tensor of this name and shape. Local. */
shale_status store_check_tensor(const archive *archive, const char *name, shape shape);

/* Fills the matrices of a list from the tensors of their names, once it has checked them all. Collective. */
shale_status store_read_items(const store *list, const archive *archive);

/* Gives a built model the file's weights and normalisation, and fills what `list` has already. Collective. */
shale_status store_restore(store *list, shale_model *model, const archive *archive, json_t *record);

/* Puts the model's normalisation in a record, and returns the format version that it needs. Local. */
int store_describe_scalings(pool *pool, json_t *record, const shale_model *model);

/* What a record says of each end of a model, ready to apply. An end that the stored model lacks, or has in another
 * width, is CHOSEN_BY_NOBODY, and applying leaves it alone. The first is collective, and the second local. */
shale_status store_read_scalings(pool *pool, shale_model *model, const archive *archive, const json_t *record,
                                 scaling **result);
void store_apply_scalings(shale_model *model, const scaling *scalings);

/* A record's column and class names and the like, in the model's pool; NULL if it has none. Collective. */
shale_status store_read_notes(shale_model *model, const json_t *record, const option **notes);

/* The first weight that is NaN, or with `infinities` not finite, or NULL. Collective. */
shale_status store_find_spoilt_weight(const shale_model *model, bool infinities, const weight **found);

/* Opens a PyTorch state_dict, whose tensors can also be found without the prefix that DistributedDataParallel or
 * torch.compile gave them all. Collective. */
shale_status store_open_state_dict(pool *pool, shale_context *context, const char *path, archive **result);

/* The same as store_read_record, but NULL for a file that Shale did not write. */
shale_status store_read_any_record(pool *pool, const archive *archive, json_t **record);

/* Builds a sealed model that has a file's layers, and gives it the weights, normalisation and notes. Collective. */
shale_status store_restore_model(pool *pool, shale_model *model, const archive *archive, json_t *record);

/* Gives a built model a record's normalisation, whatever it had. It warns where that replaces other figures.
 * Collective. */
shale_status store_take_scalings(pool *pool, shale_model *model, const archive *archive, const json_t *record);

/* Makes the model that a file describes; `reader` has the options that override the file's, and is closed. Collective.
 */
shale_status store_load_model(pool *pool, shale_context *context, const char *path, options *reader,
                              shale_model **model);

#endif

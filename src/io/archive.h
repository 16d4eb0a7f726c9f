/* safetensors files of many tensors, with text metadata: models and checkpoints. */
#ifndef IO_ARCHIVE_H
#define IO_ARCHIVE_H

#include "base/names.h"
#include "io/source.h"

typedef struct {
  const char *key, *value;
} archive_note;

typedef struct {
  const char *name, *type; /* the type as the file spells it, such as "BF16" */
  int axes;
  int64_t shape[SOURCE_AXIS_LIMIT];
  int64_t count;         /* of values */
  int64_t offset, bytes; /* in the file */
} archive_tensor;

/* It lives in the pool given to archive_open, and is the same on all ranks. */
typedef struct {
  const char *name;
  archive_tensor *tensors; /* in the order of their data */
  name_table tensor_names;
  archive_note *notes;
  int tensor_count, note_count;
  shale_context *context;
  input *input;
} archive;

/* With `verify`, a file whose checksum is missing or wrong is refused as bad input. Collective. */
shale_status archive_open(pool *pool, shale_context *context, const char *path, bool verify, archive **result);

/* NULL if there is none. Local. */
const archive_tensor *archive_find(const archive *archive, const char *name);
const char *archive_metadata(const archive *archive, const char *key);

/* Fills `to`, which must have as many entries, with a tensor's values: row after row, or with `transposed` column after
 * column. So an [out, in] tensor fills an out x in matrix, or transposed an in x out one. The caller checks the shape.
 * Collective. */
shale_status archive_read(const archive *archive, const archive_tensor *tensor, const matrix *to, bool transposed);

/* A matrix to write, in its own dtype; the order of its values is as for archive_read. */
typedef struct {
  const char *name;
  matrix values;
  bool transposed;
  int axes;
  int64_t shape[SOURCE_AXIS_LIMIT];
} archive_item;

typedef struct {
  const archive_item *items;
  const archive_note *notes;
  int item_count, note_count;
  bool checksum;        /* adds the note "checksum", over header and data */
  const char *previous; /* as for output_commit */
} archive_content;

/* Writes the file atomically. Equal contents give equal bytes, at any rank count and layout. Collective. */
shale_status archive_write(shale_context *context, const char *path, const archive_content *content);

#endif

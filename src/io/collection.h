/* Collections: one array of samples, out of several files, several variables, or several leading axes. */
#ifndef IO_COLLECTION_H
#define IO_COLLECTION_H

#include "io/source.h"

enum { COLLECTION_LEADING_LIMIT = 2, COLLECTION_VARIABLE_LIMIT = 4096 };

/* All that it points to must outlast the source. Zeros ask for one file as it is. */
typedef struct {
  const char *folder;       /* that relative paths start from, with its slash; or NULL */
  const char *const *paths; /* each may be a pattern, and may end in ":NAME" */
  int path_count;
  source_options text;

  /* What a model remembers, and so applies only to a file with members whose path names none: these variables, or else
   * this one as the whole array. */
  bool remembered;
  const char *member;

  /* These become channels, or with `flat` columns. Their grid has the axes that all of them have. A further one is
   * channels too, as is the first or the last if they all have one more than `grid_axes`, which may be 0. */
  const char *const *variables;
  int variable_count;
  bool flat, channels_last;
  int grid_axes;

  /* Samples lie along the first axis; or along the first two; or along all but those that a sample has. */
  bool has_runs, knows_sample_axes;
  int sample_axes; /* of the first variable */
} collection_request;

/* A variable, and what a sample has of it. */
typedef struct {
  const char *name, *units; /* either may be NULL */
  int axes;
  int64_t shape[SOURCE_AXIS_LIMIT];
  const char *dimensions[SOURCE_AXIS_LIMIT];
  int channel_axis; /* among those, or -1 */
} collection_member;

/* What a collection's source was made of. If its variables are `listed`, its channels come first. */
typedef struct collection {
  int file_count;
  const char **files;   /* without any member's name */
  int64_t *starts;      /* of the files' rows, and their end */
  int64_t *run_lengths; /* in each file: the last of the leading extents */

  int leading_axes;
  const char *leading_names[COLLECTION_LEADING_LIMIT]; /* NULL where the files have none */

  bool listed, has_variables; /* the second: its files are NetCDF or HDF5 */
  int member_count;
  collection_member *members;
} collection;

/* The source has the leading axes as one. Collective. */
shale_status collection_open(pool *pool, shale_context *context, const collection_request *request, source **result);

/* ---- For collection.c; all are local ---- */

/* Lists the paths that a request stands for. */
shale_status collection_list_paths(pool *pool, comm *comm, const collection_request *request, const char ***paths,
                                   int *count);

/* Makes a file's source out of the request's variables, or out of the one array that the path names. It describes them
 * in `facts`, but for the files. */
shale_status collection_open_file(pool *pool, const collection_request *request, const char *path, collection *facts,
                                  source **result);

/* Describes a source that has one leading axis, and is the one member. */
shale_status collection_describe_single(const source *source, collection *facts);

#endif

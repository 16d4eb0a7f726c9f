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
  bool is_one_run; /* each file goes on in time from the one before */
} collection_request;

/* A variable, and what a sample has of it. */
typedef struct {
  const char *name, *units; /* either may be NULL */
  int axes;
  int64_t shape[SOURCE_AXIS_LIMIT];
  const char *dimensions[SOURCE_AXIS_LIMIT];
  int channel_axis; /* among those, or -1 */
  bool is_constant; /* all samples have the same */
} collection_member;

/* What a collection's source was made of. If its variables are `listed`, its channels come first. */
typedef struct collection {
  int file_count;
  const char **files;    /* without any member's name */
  int64_t *starts;       /* of the files' rows, and their end */
  int64_t *run_lengths;  /* in each file: the last of the leading extents */
  const char **partners; /* NULL; or by file and then member, the other file that has it, or NULL */

  int leading_axes;
  const char *leading_names[COLLECTION_LEADING_LIMIT]; /* NULL where the files have none */

  bool listed, flat;   /* the second: those are a plain sample's columns */
  bool has_variables;  /* its files are NetCDF or HDF5 */
  const source *array; /* the first variable, as the first file has it */
  int member_count;
  collection_member *members;
} collection;

/* The source has the leading axes as one. Collective. */
shale_status collection_open(pool *pool, shale_context *context, const collection_request *request, source **result);

/* ---- Comparisons; all are local. `whose` names what the other belongs to ---- */

/* Refuses dimensions that the other has in another order. Both have SOURCE_AXIS_LIMIT names, any of which may be NULL.
 */
shale_status dimensions_check_order(const char *subject, const char *const *own, const char *whose,
                                    const char *const *other);

/* The same for a file's variable, whose channels may lie anywhere. */
shale_status collection_check_order(pool *pool, const char *file, collection_member own, const char *whose,
                                    collection_member other);

/* Refuses one of a collection's variables for that, or if it gives more or fewer channels than the other. */
shale_status collection_check_member(pool *pool, const char *file, const collection *facts, int index,
                                     const char *whose, const collection_member *other);

bool collection_units_differ(const collection_member *a, const collection_member *b);

/* The ends of a dimension's coordinate, which are NaN if the file has none. */
typedef struct {
  double first, last;
  const char *units;
} coordinate_span;

/* In the file of a variable. */
shale_status collection_read_span(pool *pool, const source *array, const char *dimension, coordinate_span *span);
bool collection_spans_differ(coordinate_span a, coordinate_span b);

/* ---- For collection.c; local unless they say otherwise ---- */

/* Lists the paths that a request stands for. */
shale_status collection_list_paths(pool *pool, comm *comm, const collection_request *request, const char ***paths,
                                   int *count);

/* If the variables lie in different files, it keeps only the first one's in `paths`, and gives those partners. The
 * second is for when the members are known. Collective. */
shale_status collection_find_partners(pool *pool, comm *comm, const collection_request *request, const char **paths,
                                      collection *facts);
shale_status collection_check_partners(comm *comm, const collection *facts);

/* The name may be NULL, and so may `sibling`, which is open in the same file. */
shale_status collection_open_member(pool *pool, const char *path, const char *name, const source *sibling,
                                    source **result);

/* Makes a file's source out of the request's variables, or out of the one array that the path names. It describes them
 * in `facts`, but for the files. `partners` are this file's, or NULL. */
shale_status collection_open_file(pool *pool, const collection_request *request, const char *path,
                                  const char *const *partners, collection *facts, source **result);

/* Describes a source that has one leading axis, and is the one member. */
shale_status collection_describe_single(const source *source, collection *facts);

/* What a rank has seen in its share of the files. */
enum { ODD_UNITS, ODD_GRID, ODDITIES };
typedef struct {
  const collection *facts;
  coordinate_span time, grid[SOURCE_AXIS_LIMIT]; /* of the first file */
  int64_t odd[ODDITIES];                         /* a file and its variable or axis, as one number; or 0 */
  double *clock;                                 /* each file's first and last time, or -INFINITY */
} collection_doubts;

shale_status collection_doubts_begin(pool *pool, const collection *facts, collection_doubts *doubts);
shale_status collection_doubts_add(pool *pool, collection_doubts *doubts, int file, const collection *own);
/* Collective. */
void collection_doubts_tell(comm *comm, const collection_request *request, collection_doubts *doubts);

#endif

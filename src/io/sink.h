/* The one writer: rows go in order to a file whose name gives the format. */
#ifndef IO_SINK_H
#define IO_SINK_H

#include "field/field.h"
#include "io/source.h"

/* One of a NetCDF file's variables: some of a field's channels, or of a plain sample's columns. */
typedef struct {
  const char *name, *units; /* the second may be NULL */
  int64_t first, count;
  field_order order; /* of a field */
  int axes;          /* of a sample, at one step */
  int64_t shape[SOURCE_AXIS_LIMIT];
  const char *dimensions[SOURCE_AXIS_LIMIT]; /* NULL where any name will do */
} sink_variable;

/* What it points to must last until sink_finish. */
typedef struct {
  shale_dtype dtype;
  int axes;
  int64_t shape[SOURCE_AXIS_LIMIT]; /* of the whole file: rows, then a sample's shape, which text flattens */
  const char *tensor;               /* its name in a safetensors file, or NULL */
  int64_t steps;                    /* if not 0, a sample's first axis is so many of these */

  /* Only for NetCDF. The rows are those of `origin`, a collection
   * or NULL, less the first `skipped` of each run, and its dimensions' coordinates are copied. */
  const sink_variable *variables;
  int variable_count;
  const source *origin;
  int64_t skipped;

  /* Only for tables; other formats leave these out. A table with any of them has a header, in which columns without
   * `names` are output_0, output_1... */
  const char *const *names;
  source *ids; /* a first column, copied as text from the same rows of this source's `id_column` */
  int64_t id_column;
  const vocabulary *classes; /* a column "class" with the word for the row's largest value; for a row of one value, the
                                second word if it is above `threshold`, and else the first */
  double threshold;
  bool verbatim;    /* a word that a spreadsheet would run gets no apostrophe before it */
  int64_t *guarded; /* the sink's own: counts the words that got one, or is NULL if none may */
} sink_options;

typedef struct sink sink;

/* A variable for some of a field's channels or, if the grid is {0}, of a plain sample's columns. A single one has no
 * axis with ORDER_SCALAR. Local. */
sink_variable sink_variable_of(const char *name, int64_t first, int64_t count, field_order order, grid_shape grid);

/* The sink lives in `pool`; releasing that before sink_finish leaves no file. Collective. */
shale_status sink_open(pool *pool, shale_context *context, const char *path, const sink_options *options,
                       sink **result);

/* Adds the rows of `from`, or with `transposed` its columns, from any layout, dtype and device. Collective. */
shale_status sink_append(sink *sink, const matrix *from, bool transposed);

/* Adds the samples of a field on the host, in an order. With steps it adds the next one of the same samples, until they
 * have all. Collective. */
shale_status sink_append_field(sink *sink, const matrix *field, field_order order);

/* Gives the file its name, once it has all its rows. Collective. */
shale_status sink_finish(sink *sink);

const struct format *sink_format(const sink *sink);

/* Whether the path names a text table, which can hold ids and class names. Local. */
bool sink_is_table(const char *path);

#endif

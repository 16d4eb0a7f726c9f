/* The one writer: rows go in order to a file whose name gives the format. */
#ifndef IO_SINK_H
#define IO_SINK_H

#include "field/field.h"
#include "io/source.h"

/* What it points to must last until sink_finish. */
typedef struct {
  shale_dtype dtype;
  int axes;
  int64_t shape[SOURCE_AXIS_LIMIT]; /* of the whole file: rows, then a sample's shape, which text flattens */
  const char *tensor;               /* its name in a safetensors file, or NULL */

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

/* The sink lives in `pool`; releasing that before sink_finish leaves no file. Collective. */
shale_status sink_open(pool *pool, shale_context *context, const char *path, const sink_options *options,
                       sink **result);

/* Adds the rows of `from`, or with `transposed` its columns, from any layout, dtype and device. Collective. */
shale_status sink_append(sink *sink, const matrix *from, bool transposed);

/* Adds the samples of a field on the host, in an order. Collective. */
shale_status sink_append_field(sink *sink, const matrix *field, field_order order);

/* Gives the file its name, once it has all its rows. Collective. */
shale_status sink_finish(sink *sink);

const struct format *sink_format(const sink *sink);

/* Whether the path names a text table, which can hold ids and class names. Local. */
bool sink_is_table(const char *path);

#endif

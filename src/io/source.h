/* The one reader: a file of any format, seen as rows of numbers. A row is a sample. */
#ifndef IO_SOURCE_H
#define IO_SOURCE_H

#include "base/options.h"
#include "base/text.h"
#include "io/input.h"
#include "io/vocabulary.h"
#include "matrix/matrix.h"

enum { SOURCE_AXIS_LIMIT = 8 };

/* The unnamed column of row labels that pandas and R write. It is not among a source's columns, but can be read as
 * text, and is found under the name "index". */
enum { SOURCE_INDEX_COLUMN = -1 };

typedef enum { HEADER_DETECT, HEADER_PRESENT, HEADER_ABSENT } header_choice;

/* What overrides detection in a text table. Zeros ask for detection. */
typedef struct {
  char separator, decimal; /* a separator of ' ' is any run of blanks */
  header_choice header;
  int64_t skip;           /* lines before the table */
  int64_t expected_rows;  /* if known: settles whether the first of a column of words is a header. It is not enforced */
  vocabulary known_names; /* of an earlier table: a first line that has them in order is a header, even of numbers */
} source_options;

/* Takes the keys separator, decimal, header and skip from an open reader. */
source_options source_options_from(options *reader);

/* Everything lives in the pool given to source_open, and the file closes with it. The same on all ranks. */
typedef struct source {
  const char *name;      /* as typed */
  int64_t rows, columns; /* the first extent, and the product of the others */
  int axes;              /* of the array in the file; a text table has 2 */
  int64_t shape[SOURCE_AXIS_LIMIT];
  shale_dtype dtype;     /* the narrowest that holds the file's type; float64 for text */
  const char **names;    /* of the columns, or NULL if there is no header */
  bool table, has_index; /* a text table, whose cells may be words; one with a SOURCE_INDEX_COLUMN */
  bool sparse;           /* a Matrix Market coordinate file */
  bool mirrored;         /* a symmetric one, whose entries stand for two */
  bool pattern;          /* one whose entries have no values */
  int64_t entries;       /* that a Matrix Market file lists */
  bool sequential;       /* an array that is slow to read in any order but the file's */
  int64_t chunk_rows;    /* that are compressed together, or 0 */
  const char *units, *dimensions[SOURCE_AXIS_LIMIT]; /* NULL where the file has none */
  const struct collection *collection;               /* see collection.h; or NULL */

  /* For the formats. */
  pool *pool;
  shale_context *context; /* NULL when one process reads from memory */
  const struct format *format;
  source_options options;
  input *input;
  const char *member, *detail;  /* the NAME of "FILE:NAME"; a phrase on the type or dialect */
  const char **commented_names; /* a last comment that has a word for each column, as NumPy writes its header */
  const struct source *sibling; /* another member of the file, whose handles it may share; or NULL */
  struct column_index *column_index;
  bool column_major;
  bool lacks_member; /* that is why it did not open */
  void *state;
} source;

/* A warning about a file. Uniform. */
#define SOURCE_WARN(source, ...) ((source)->context ? WARN(&(source)->context->comm, __VA_ARGS__) : (void)0)

/* Warns that these options, if any are given, do nothing for a file of some format. Uniform. */
void source_warn_of_options(comm *comm, const char *path, const char *format, const source_options *options);

/* `options` may be NULL. Collective. */
shale_status source_open(pool *pool, shale_context *context, const char *path, const source_options *options,
                         source **result);

/* An array, for this rank alone. `sibling` may be NULL. Local. */
shale_status source_open_array(pool *pool, const char *path, const source *sibling, source **result);

/* Gives such a source a context, once all ranks have found the same. Collective. */
shale_status source_share(source *source, shale_context *context);

/* A file of nothing but `rows` rows of little-endian values; its size gives the width. Collective. */
shale_status source_open_raw(pool *pool, shale_context *context, const char *path, shale_dtype dtype, int64_t rows,
                             source **result);

/* A file's bytes, which must outlive the pool. Only the local functions work on such a source. Local. */
shale_status source_open_memory(pool *pool, const void *bytes, int64_t size, const char *member, source **result);

/* The column with a header name, or else a number from 0 (from the end, if negative). Local. */
shale_status source_find_column(const source *source, const char *name, int64_t *column);

/* How many columns have the name, and one of them. The same bytes win over the same letters in another Unicode form,
 * and those over another letter case. Local. */
shale_status source_match_name(const source *source, const char *name, int64_t *column, int64_t *matches);

/* The names that columns can be found by, or NULL. */
static inline const char *const *source_names(const source *s) { return s->names ? s->names : s->commented_names; }

/* What to take from each row. Zeros ask for every column as it is. A value that an integer dtype cannot hold exactly
 * is always refused, and so is an empty cell. */
typedef struct {
  const int64_t *columns;  /* in the order wanted, or NULL for all */
  int64_t count;           /* of those */
  bool finite;             /* refuse NaN and infinities, naming their place */
  const vocabulary *words; /* each cell is one of these and is read as its position; NaN in an array stays */
} selection;

/* Fills `to`, of any layout, dtype and device, with as many rows from `first_row` as it has room for. With
 * `transposed` they become its columns, which in `column` layout needs no message. Ranges are fastest in rising order.
 * `chosen` may be NULL. Collective. */
shale_status source_read(source *source, int64_t first_row, const selection *chosen, const matrix *to, bool transposed);

/* The same for one rank on its own, into host memory, row after row. Not for Matrix Market. Local. */
shale_status source_read_local(source *source, int64_t first_row, int64_t rows, const selection *chosen,
                               shale_dtype dtype, void *to);

/* The same into the columns of a block. Local. */
shale_status source_read_rows(source *source, int64_t first_row, const selection *chosen, block to);

/* The same for a range of columns, which serves arrays of a few very long rows. Local. */
shale_status source_read_range(source *source, int64_t first_row, int64_t rows, int64_t first_column, int64_t columns,
                               shale_dtype dtype, void *to);

/* Whether it has numbers on axes, and not text. */
bool source_is_array(const source *source);

/* A box of an array, and where its values go in host memory. Steps count entries. */
typedef struct {
  int64_t first[SOURCE_AXIS_LIMIT], count[SOURCE_AXIS_LIMIT], steps[SOURCE_AXIS_LIMIT];
  shale_dtype dtype;
  char *values;
} portion;

/* The portion lies within the array. Values that are not finite pass. Local. */
shale_status source_read_portion(source *source, const portion *wanted);

/* "FILE:LINE" for a row of a text table, else "FILE: row N", from 1. It reads the file again: for messages. Local. */
const char *source_place(source *source, int64_t row);

/* The distinct words of a column, sorted by their bytes and indexed, in the source's pool. The count is 0 if the column
 * holds numbers, as it does in every format but a text table. Collective. */
shale_status source_vocabulary(source *source, int64_t column, vocabulary *words);

/* Some of a list of names, as "a, b, c..."; and "; did you mean 'b'?", or "" if none comes close. */
phrase names_phrase(const char *const *names, int64_t count);
phrase nearest_phrase(const char *typed, const char *const *names, int64_t count);

/* Such as "[3, 4]". */
phrase shape_phrase(int axes, const int64_t *shape);

typedef struct {
  int64_t row, column; /* from 0 */
  double value;
} source_entry;

/* `count` of the `source->entries` entries of a Matrix Market file, from `first`, in the file's order. Those of a
 * symmetric file come with their mirror images, so `to` needs room for 2 * count. Duplicates stay. Local. */
shale_status source_read_entries(source *source, int64_t first, int64_t count, bool finite, source_entry *to,
                                 int64_t *found);

/* A source with a row for each entry that a Matrix Market file lists, which holds its value; or NULL if memory ran out.
 * Local. */
source *source_of_entry_values(source *source);

#endif

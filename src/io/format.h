/* What a file format provides to the reader and the writer. The list of formats is in format.c. */
#ifndef IO_FORMAT_H
#define IO_FORMAT_H

#include "io/buffer.h"
#include "io/file.h"
#include "io/sink.h"
#include "io/slab.h"

#include <inttypes.h>

enum { FORMAT_HEAD_BYTES = 512 };

/* Rows of a source and a range of its chosen columns, and where their values go. Steps count entries. */
typedef struct {
  int64_t first_row, rows, first, count;
  selection chosen;
  shale_dtype dtype;
  char *to;
  int64_t row_step, column_step;
} tile;

/* The source's column for a column of the tile. */
static inline int64_t tile_column(const tile *t, int64_t j) {
  return t->chosen.columns ? t->chosen.columns[t->first + j] : t->first + j;
}

static inline char *tile_at(const tile *t, int64_t i, int64_t j) {
  return t->to + (i * t->row_step + j * t->column_step) * (int64_t)dtype_size(t->dtype);
}

typedef struct format {
  const char *name;

  /* `head` is the file's first `size` bytes, and zeros up to FORMAT_HEAD_BYTES. Matrix Market has none, since its
   * banner may come later. */
  bool (*recognises)(const char *head, int64_t size);
  bool has_members;
  shale_status (*open)(source *source);  /* Local. */
  shale_status (*index)(source *source); /* Optional. Collective, if the source has a context. */

  /* One or the other: a tile on this rank alone, or what source_read does. */
  shale_status (*read)(source *source, const tile *tile);
  shale_status (*read_matrix)(source *source, int64_t first_row, const selection *chosen, const matrix *to,
                              bool transposed);

  /* What an array has besides; portion_read_tile can then serve as `read`. The portion is not empty. Local. */
  shale_status (*read_portion)(source *source, const portion *wanted);

  /* Optional: lists all the file's members; `source` has only an input. Local. */
  shale_status (*describe)(source *source, buffer *text);

  /* Writing. Values follow the header as they lie in memory, unless `write_text` spells them. Local. */
  const char *suffixes[5];
  bool writes_columns;
  shale_status (*write_header)(const sink_options *options, const char *suffix, buffer *to);
  shale_status (*write_text)(const sink_options *options, const char *suffix, const slab *values, buffer *to);

  /* In place of a header: makes all of the file but the values, and gives each variable's offset. For rank 0. */
  shale_status (*write_frame)(pool *pool, output *file, const sink_options *options, int64_t *offsets);
} format;

extern const format npy_format, npz_format, safetensors_format, idx_format, netcdf_format, hdf5_format, market_format,
    table_format;

static inline bool format_has_variables(const format *f) { return f == &netcdf_format || f == &hdf5_format; }

/* Sets the source's format from its content, after putting a decoder before a compressed or UTF-16 input. */
shale_status format_recognise(source *source);

/* The format that writes `path`, its suffix, and whether ".gz" follows that. */
shale_status format_for_path(const char *path, const format **result, const char **suffix, bool *gzip);

/* In any letter case; ".gz" may follow. */
bool path_has_suffix(const char *path, const char *suffix);

/* A source with its input and format, but not yet opened. Local. */
shale_status source_find(pool *pool, shale_context *context, const char *path, source **result);

/* A source of rows that `format` reads out of another's file, or NULL if `state` is NULL or memory ran out. Local. */
source *source_derive(const source *from, const format *format, int64_t rows, int64_t columns, void *state);

/* An array that `format` makes of another, with its name and dtype; or NULL likewise. Local. */
source *source_view(const source *from, const format *format, int axes, const int64_t *shape, void *state);

/* Checks an array's extents, and sets the source's shape, rows and columns. */
shale_status source_set_shape(source *source, int axes, const int64_t *shape);

/* Prepares for source_match_name, once the columns have their names. Local. */
shale_status source_index_names(source *source);

/* Among the members of a file, finds the one that the source names, or the only one. */
shale_status source_choose_member(source *source, const char *const *names, int64_t count, int64_t *chosen);

/* Refuses rows and columns that the source lacks. */
shale_status source_check_range(const source *source, int64_t first_row, int64_t rows, const selection *chosen);

static inline int64_t selection_count(const source *s, const selection *chosen) {
  return chosen && chosen->columns ? chosen->count : s->columns;
}

/* The number of values in an array, or -1 if an extent is negative or the array beyond any memory. */
int64_t shape_count(int axes, const int64_t *shape);

#endif

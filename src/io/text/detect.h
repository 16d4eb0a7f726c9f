/* What the first rows of a table have shown. All of it is local. */
#ifndef IO_TEXT_DETECT_H
#define IO_TEXT_DETECT_H

#include "io/text/sample.h"

typedef struct {
  table *table;
  table_sample sample;
  bool *numeric; /* for each column: whether it mostly holds numbers */
  int64_t numeric_count;
  bool named;        /* the first column holds words */
  int header, first; /* rows of the sample; the header is -1 if there is none */
  bool guessed;      /* the header may be a row of words */
  bool recognised;   /* only the known names show it to be a header */
} detection;

static inline cell_cursor cells_at(const detection *d, int row) { return sample_cells(&d->sample, row); }

/* An empty one if the row is too short. */
cell cell_at(const detection *d, int row, int64_t column);

/* How many of a row's cells in numeric columns are of a kind. */
int64_t count_in_numeric(const detection *d, int row, cell_kind kind);

/* Whether a row's last cell turns up again below it, as a class does and a name does not. */
bool recurs(const detection *d, int row);

/* Warns of a title or a header that is much like a row, of a first row much like a header, and of a separator that the
 * file's name denies. Uniform. */
void detection_tell_doubts(const detection *d);

#endif

/* Passes a matrix between its ranks and a file, in pieces of bounded size that are contiguous in the file. */
#ifndef IO_SLAB_H
#define IO_SLAB_H

#include "matrix/matrix.h"

enum { SLAB_BYTES = 4 << 20, LARGE_SLAB_BYTES = 128 << 20 };

/* A file is a sequence of lines: the rows of a C array, the columns of a Fortran one. A slab is some whole lines, or
 * part of one, as the columns of a block in host memory. */
typedef struct {
  int64_t first_line, first; /* where it lies among the lines, and within them */
  block values;
} slab;

typedef struct {
  bool lines_are_columns; /* of the matrix; else they are its rows */
  shale_dtype dtype;
  bool in_turn;     /* all ranks visit together, even with nothing, and their slabs follow one another in the file */
  bool whole_lines; /* however long */
  shale_status (*visit)(void *argument, const slab *slab);
  void *argument;
  int64_t least_lines; /* that are worth a larger slab */
} slab_walk;

/* Each entry is visited on some rank, which fills it, or finds it in a contiguous block. Of several failures, the one
 * that is first in the file is reported. Collective. */
shale_status slabs_fill(const matrix *to, const slab_walk *walk);
shale_status slabs_drain(const matrix *from, const slab_walk *walk);

#endif

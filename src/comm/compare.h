/* Compares the ranks of two grids. */
#ifndef COMM_COMPARE_H
#define COMM_COMPARE_H

#include "comm/comm.h"

/* Whether they are the same processes, with the same numbers. Local. */
static inline bool comm_has_same_ranks(const comm *a, const comm *b) {
  int relation = MPI_UNEQUAL;
  MPI_Comm_compare(a->groups[OVER_ALL], b->groups[OVER_ALL], &relation);
  return relation == MPI_IDENT || relation == MPI_CONGRUENT;
}

#endif

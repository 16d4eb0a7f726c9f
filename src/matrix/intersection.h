/* The indices that two parts of an axis have in common, in memory that grows with their period, not their number. */
#ifndef MATRIX_INTERSECTION_H
#define MATRIX_INTERSECTION_H

#include "matrix/distribution.h"
#include "plan/plan.h"

/* `count` indices in increasing order, as local positions in the first part and in the second. */
typedef struct {
  int64_t count;
  selector positions[2];
} intersection;

/* Tables are made in the plan's pool, for its device. The count is 0 if the plan runs out of memory. */
intersection plan_intersection(plan *plan, const rule *a, int a_part, const rule *b, int b_part);

/* Piece number `piece` of `pieces` nearly equal ones. A piece cannot be split again. */
intersection intersection_piece(intersection whole, int64_t piece, int64_t pieces);

#endif

/* Distributions: which rank holds which entries, as one rule for each axis. */
#ifndef MATRIX_DISTRIBUTION_H
#define MATRIX_DISTRIBUTION_H

#include "base/text.h"
#include "comm/comm.h"

typedef enum { RULE_EVEN, RULE_CYCLIC, RULE_RANGES } rule_kind;

/* A rule deals out the indices of a whole axis to the parts of a group. A view keeps its parent's rule, and covers
 * `length` indices from `offset`. The functions below count indices, global and local, from the view's start. */
typedef struct {
  rule_kind kind;
  grid_axes over;
  int parts;
  int64_t offset, length;
  int64_t size;          /* EVEN: of the whole axis, the first parts taking one more. CYCLIC: of a block */
  const int64_t *starts; /* RANGES: parts + 1 bounds, which the rule's maker keeps alive */
} rule;

/* The two rules are over different grid axes. Along an axis that neither uses, ranks hold copies. */
typedef struct {
  rule rows, columns;
} distribution;

rule rule_whole(int64_t length);
rule rule_even(const comm *comm, grid_axes over, int64_t length);
rule rule_cyclic(const comm *comm, grid_axes over, int64_t length, int64_t block_size);
rule rule_ranges(const comm *comm, grid_axes over, const int64_t *starts);
rule rule_on_rank(const comm *comm, int rank, int64_t length);
rule rule_view(rule whole, int64_t first, int64_t length);

/* How many of the indices below `index` a part holds: the local position of `index`, if it is the part's own. */
int64_t rule_before(const rule *rule, int part, int64_t index);
static inline int64_t rule_count(const rule *r, int part) { return rule_before(r, part, r->length); }
int64_t rule_largest_count(const rule *rule);

int rule_owner(const rule *rule, int64_t index);
int64_t rule_global(const rule *rule, int part, int64_t local);

/* A part's indices lie in [first, end), where their pattern repeats every `cycle`, which is 1 if there are no gaps. */
typedef struct {
  int64_t first, end, cycle;
} span;

span rule_span(const rule *rule, int part);

/* For messages: "whole", "in even ranges over all ranks"... */
phrase rule_describe(const rule *rule);

/* Whether every rank holds the same indices under both. */
bool rule_equal(const comm *comm, const rule *a, const rule *b);
bool distribution_equal(const comm *comm, const distribution *a, const distribution *b);

/* The group of ranks that hold the same entries as this one. */
static inline grid_axes distribution_copies(const distribution *d) {
  return (grid_axes)(OVER_ALL & ~(d->rows.over | d->columns.over));
}

/* The distribution that a name such as "element" or "cyclic:64x64" stands for. */
shale_status distribution_named(const comm *comm, const char *layout, int64_t rows, int64_t columns,
                                distribution *result);

#endif

/* Domains: what the columns of a value are. A domain knows how they are dealt out to the ranks, and their ids. */
#ifndef TAPE_DOMAIN_H
#define TAPE_DOMAIN_H

#include "field/field.h"
#include "graph/graph.h"

/* What a layer says of its columns, before there is a batch. A graph's nodes are its samples, and a field's cells are
 * of their samples' kind. */
typedef enum { DOMAIN_SAMPLES, DOMAIN_EDGES, DOMAIN_KINDS } domain_kind;

typedef struct domain domain;

typedef struct {
  const char *noun; /* for one column */
  bool divisible;   /* its columns stand alone, so they can be shuffled, and run a few at a time */

  /* One int64 row with the global id of each local column. NULL for samples and cells, whose ids the tape has. */
  block (*ids)(plan *plan, const domain *domain);

  /* Records the move from the caller's order to the domain's own, or `back`. Only for a domain that `reorders`. */
  void (*reorder)(plan *plan, const domain *domain, bool back, block from, block to);
} domain_type;

struct domain {
  const domain_type *type; /* NULL if a batch has no domain of this kind */
  rule columns;            /* in `column` layout */
  rule given;              /* in the matrices of a call */
  bool reorders;           /* those are in another order */
  bool unordered;          /* no matrix of a call can follow its order */

  /* Not 0 if it outlasts a call, as a graph does. What depends on it and on constants alone is computed once. */
  uint64_t identity;

  const shale_graph *graph;      /* of nodes and edges: their lists and their halo */
  const sparse_features *sparse; /* that come with it, or NULL */

  const grid *grid;   /* of cells; and of samples beside them, for which it has no shape */
  box box;            /* of cells: this rank's, perhaps with a halo, */
  int64_t samples;    /* of so many samples */
  const domain *next; /* on another grid, in the tape's list */
};

domain domain_of_samples(rule columns);
domain domain_of_nodes(const shale_graph *graph);
domain domain_of_edges(const shale_graph *graph);

/* This rank's edges once every node has exactly one loop. No other rank knows of them. */
domain domain_of_looped_edges(plan *plan, const shale_graph *graph);

/* The cells of some samples, on their grid at some size. NULL if the pool fails. */
domain *domain_of_cells(pool *pool, const domain *samples, grid_shape shape);

/* Another box of the same samples, of which no other rank knows. */
domain *domain_of_box(pool *pool, const domain *cells, box box);

static inline bool domain_has_cells(const domain *d) { return d && d->grid && d->grid->shape.axes > 0; }

#endif

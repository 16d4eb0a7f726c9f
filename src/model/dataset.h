/* The samples of one call of a model or a trainer. */
#ifndef MODEL_DATASET_H
#define MODEL_DATASET_H

#include "model/survey.h"

#include <shale/model.h>

typedef struct supply supply;
typedef struct snapshot_list snapshot_list;

/* The matrices, as trainer.h has them; all but the inputs may be NULL. */
typedef struct {
  const shale_graph *graph;
  shale_matrix *const *inputs, *const *targets;
  const shale_matrix *weights, *ids;
  const shale_matrix *mask, *lengths; /* in place of the model's */
  shale_matrix *const *outputs;       /* only for their grid, which no input may have */
  int steps;                          /* of a rollout, or 0 for the trainer's */

  supply *supply;                 /* if set, the inputs, the targets and the mask have no memory, and come from it */
  const snapshot_list *snapshots; /* if set, this is the first of those */
} dataset;

/* An item's key, such as its number, and its place on its rank. */
typedef struct {
  int64_t key;
  int64_t index;
} keyed;

/* Samples that are made when they are needed, on the host: from files, or from the states of a time series. Their
 * values have been checked. */
enum { SUPPLY_MASK = -1 };
struct supply {
  bool reaches_all;     /* any group can have any sample made, and not only its own; */
  int64_t window_bytes; /* then so many are made ahead of the steps on a rank, or a batch if that is more */

  /* Puts the samples whose numbers are the keys, which rise, in the columns of `to` that the indices name. It is for
   * one of the model's ends, or for the mask. Local, and in any thread. */
  shale_status (*fill)(supply *self, int end, const keyed *wanted, int64_t count, block to);

  /* That of an output's targets, for scores. Collective. */
  shale_status (*survey)(supply *self, int output, survey *result);
};

/* On graphs, each snapshot is a step. */
struct snapshot_list {
  int64_t count, nodes; /* the second over all of them */

  /* The result lasts until the next call. Local, and cannot fail. */
  dataset (*select)(const snapshot_list *self, int64_t index);
};

#endif

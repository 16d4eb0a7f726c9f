/* Fields. A field is a contiguous matrix with a `grid`: it has a row for each channel, and on each rank a column for
 * each cell of its box, in C order, for one of its group's samples after another.
 *
 * Beside fields, *plain* samples lie on their group's first rank, its *leader*. A rule of those says which samples
 * each group has. */
#ifndef FIELD_FIELD_H
#define FIELD_FIELD_H

#include "field/move.h"

/* How a file, or a plain sample, holds a field. With more than one channel, SCALAR is CHANNELS_FIRST. */
typedef enum { ORDER_CHANNELS_FIRST, ORDER_CHANNELS_LAST, ORDER_SCALAR } field_order;
#define FIELD_ORDERS "channels_first|channels_last|scalar"
const char *field_order_name(field_order order);

/* The extents of one sample in an order. Returns their count. */
int field_list_extents(field_order order, int64_t channels, grid_shape shape, int64_t extents[GRID_AXES + 1]);

/* The other way: splits such extents into channels and a grid. */
shale_status field_read_extents(field_order order, int count, const int64_t *extents, int64_t *channels,
                                grid_shape *shape);

typedef struct {
  int64_t first, count;
} sample_range;

/* A group's samples under a rule of ranges over all ranks, whichever of its ranks have them. */
sample_range group_samples(const grid *g, const rule *samples, int group);

/* These fill `starts`, which has one more than the ranks, and return their rule. The first gives each leader its
 * group's share under a rule with a part for each group. The second spreads each group's samples over its ranks. The
 * third is for the columns of a field of those samples. */
rule rule_on_leaders(const grid *g, const rule *by_group, int64_t *starts);
rule rule_within_groups(const grid *g, const rule *samples, int64_t *starts);
rule rule_of_cells(const grid *g, const rule *samples, int64_t *starts);

/* A rule with an even share for each group. */
rule rule_by_group(const grid *g, int64_t samples);

/* The samples of a field: all, this rank's group's, and their rule on the leaders. */
static inline int64_t field_samples(const matrix *field) {
  return matrix_columns(field) / grid_cells(field->grid->shape);
}
sample_range field_own_samples(const matrix *field);
rule field_sample_rule(const matrix *field, int64_t *starts);

/* The block with a column for each of the group's `samples`: of a field, or of plain ones, which a rank that is no
 * leader has no rows of. */
block block_by_sample(const grid *g, const matrix *m, int64_t samples);

/* The number of a local column's cell among those of all samples, in C order. */
int64_t field_cell_id(const matrix *field, int64_t column);

/* A field with no memory yet, but with its own grid and ranges in the pool; {0} if that fails. The second is for
 * samples that the groups share evenly. */
matrix field_describe(pool *pool, const grid *g, device *device, shale_dtype dtype, int64_t channels,
                      const rule *samples);
matrix field_describe_evenly(pool *pool, const grid *g, device *device, shale_dtype dtype, int64_t channels,
                             int64_t samples);

/* Records the move from whole samples to a field of them, or `back`. The samples are in ranges over all ranks, each
 * within the group that has it in the field. Uniform. */
void plan_unfold(plan *plan, const grid *g, field_order order, const matrix *samples, block cells, bool back);

/* The same at once, between a field and a plain matrix of any layout and device. Collective. */
shale_status field_move(pool *pool, const matrix *from, const matrix *to, field_order order);

/* ---- weigh.c ---- */

/* What decides how much a column counts. Any matrix may be NULL. */
typedef struct {
  const matrix *samples; /* a row of weights, or one for each of a model's outputs; */
  int output;            /* then that of this one, or for -1 the largest */
  const matrix *mask;    /* which applies if it is on the same grid */
  const matrix *lengths; /* of sequences: a row of samples */
} weighing;

/* One row with the weight of each column of a field, or of plain samples. With nothing that applies it has no context.
 * It is on the host, unless it is the weighing's own row. Collective. */
shale_status weigh_columns(pool *pool, const matrix *values, weighing by, matrix *result);

/* Refuses a length that is no whole number from 0 to `cells`, and a field's id that is none below `count`, unless the
 * host row `weights`, which may be NULL, is 0 there. The message starts with `name`, and counts samples from
 * `first_sample`. Collective. */
shale_status check_lengths(pool *pool, const matrix *lengths, int64_t cells, const char *name, int64_t first_sample);
shale_status check_ids(pool *pool, const matrix *ids, const matrix *weights, int64_t count, const char *name,
                       int64_t first_sample);

#endif

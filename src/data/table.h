/* Data whose samples are the rows of files, or are generated: which columns serve, and how they are made. */
#ifndef DATA_TABLE_H
#define DATA_TABLE_H

#include "data/data.h"

/* The columns of a part that have one number for each sample, beside those of its ports. */
typedef struct {
  columns *weights;
  int weight_count; /* 0, 1, or one for each output, of which some may have no source */
  columns lengths;  /* likewise */
} part_columns;

/* Opens a part's files, and picks the columns of each port's, and the others. The training part comes first: its
 * columns go in the ports' notes, and the others are matched to them. Collective. */
shale_status table_open_files(data *data, part part, const option *node, part_columns *others);

/* Marks the columns that a name, a number or a list of them stands for; `chosen`, if not NULL, gets them in order.
 * Local. */
shale_status table_mark_columns(pool *pool, const source *file, const option *node, bool *taken, selection *chosen);

/* Chooses the columns that are not `taken`; `positions` has room for all. */
void table_choose_rest(const source *file, const bool *taken, int64_t *positions, selection *chosen);

/* Drops a list of all the columns in order, since whole rows are read faster. */
void table_simplify(columns *features);

/* Picks the `width` features of a later table: by the header names in the notes, or else by position, or else, unless
 * other inputs `share` the file, all that are not `taken`. Local. */
shale_status table_match_features(pool *pool, const json_t *notes, int64_t width, const bool *taken, bool shared,
                                  columns *features);

/* Picks a later file's columns by the names under a key of the notes, if there are at least `least`. `use` is what
 * messages call such a column. Local. */
shale_status table_match_names(pool *pool, const json_t *notes, const char *key, const char *use, int64_t least,
                               columns *list);

/* The names under a key of the notes, be they from a header or from a comment; or NULL. */
const json_t *table_names_in(const json_t *notes, const char *key);

/* A list of texts, not yet indexed. It is empty if `list` is NULL, or if the pool fails. */
vocabulary table_words_of(pool *pool, const json_t *list);

/* Puts the header names of these columns, if the file has any, in a port's notes. Local. */
void table_note_names(pool *pool, port *port, const char *key, const columns *list);

/* Likewise their positions. */
void table_note_places(pool *pool, port *port, const char *key, const selection *chosen);

/* Fills host matrices in `column` layout with a part's generated samples. Targets of one row are class ids, and others
 * are one-hot. Local. */
shale_status table_generate(pool *pool, generation wanted, part part, const matrix *features, const matrix *targets);

/* A host matrix, with no memory yet, for samples on the leaders of a grid; or a field of them, if the shape has axes.
 */
static inline matrix table_describe(pool *pool, const grid *g, grid_shape shape, shale_dtype dtype, int64_t rows,
                                    const rule *samples) {
  const grid own = grid_resized(g, shape);
  if (shape.axes > 0) return field_describe(pool, &own, &g->context->cpu, dtype, rows, samples);
  return matrix_describe(g->context, &g->context->cpu, dtype,
                         (distribution){.rows = rule_whole(rows), .columns = *samples});
}

#endif

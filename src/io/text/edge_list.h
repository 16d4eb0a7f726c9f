/* Which columns of a text table are an edge's ends, and what the others say of it. */
#ifndef IO_TEXT_EDGE_LIST_H
#define IO_TEXT_EDGE_LIST_H

#include "io/text/table.h"

/* The columns of the source and of the target, by their names if they have any. Uniform. */
shale_status edge_list_find_ends(source *list, int64_t ends[2]);

/* A source that has the further columns of numbers, or NULL if there are none. Any others are warned of. The table must
 * be at its first row. Collective. */
shale_status edge_list_open_values(source *list, const int64_t ends[2], source **values);

/* KONECT and SNAP say so in their first comment, and Gephi in a column. The table must be at a row. Local. */
bool edge_list_says_undirected(const source *list);

/* Warns if a KONECT file numbers its nodes otherwise than they are taken. Uniform. */
void edge_list_doubt_numbering(const source *list, int64_t first_node);

#endif

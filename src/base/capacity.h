/* How much memory there is, in bytes; infinity where nothing says. */
#ifndef BASE_CAPACITY_H
#define BASE_CAPACITY_H

#include <stdbool.h>

double memory_of_node(bool with_swap);

/* Its addresses, of which libraries and threads take many, though little of its memory. */
double memory_of_process(void);

/* What one of a node's ranks can well use. */
double memory_of_rank(int node_ranks);

#endif

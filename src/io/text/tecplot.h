/* Tecplot's ASCII files, where they are a table: one zone, with a line for each point. */
#ifndef IO_TEXT_TECPLOT_H
#define IO_TEXT_TECPLOT_H

#include "io/text/table.h"

/* If a Tecplot header starts at the table's origin, moves that past it and sets table->tecplot. Local. */
shale_status tecplot_read_header(table *table);

/* Gives the source the variables' names, once the rows have shown their width. Local. */
shale_status tecplot_name_columns(table *table);

/* Refuses a second zone, or another count of rows than the zone states. Uniform. */
shale_status tecplot_check_rows(const table *table);

bool tecplot_starts_zone(const text_line *line);

#endif

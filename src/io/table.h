/* Text tables. */
#ifndef IO_TABLE_H
#define IO_TABLE_H
#include "io/format.h"
int64_t table_line_of(void *table, int64_t row);
#endif

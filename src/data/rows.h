/* Some of a file's rows, as samples or as the states of a time series. */
#ifndef DATA_ROWS_H
#define DATA_ROWS_H

#include "data/port.h"

/* Consecutive rows. The rows of a list's stretches are its *items*, which are numbered in that order. */
typedef struct {
  int64_t first_row, count;
  int64_t first_item;
} stretch;

/* Starts as {0}. */
typedef struct {
  stretch *stretches;
  int64_t count, items;
} stretch_list;

/* The second adds each row from 0 to the list that its fate names. Local; a failure is left in the pool. */
void stretch_add(pool *pool, stretch_list *list, int64_t first_row, int64_t count);
void stretch_add_by_fate(pool *pool, stretch_list *lists, const uint8_t *fates, int64_t count);

/* A *window* is `span` consecutive items of one stretch, and no stretch is shorter. These give their count, and the
 * first item of one; or past the last, the count of items. */
static inline int64_t stretch_count_windows(const stretch_list *list, int span) {
  return list->items - list->count * (span - 1);
}
int64_t stretch_window_start(const stretch_list *list, int span, int64_t window);

const stretch *stretch_of_item(const stretch_list *list, int64_t item);

/* Reads items into blocks with a row for each channel, and a column for each cell of this rank's box of each item. */
typedef struct {
  const columns *file;
  const stretch_list *rows;
  grid grid; /* whose shape is {0} for plain samples */
  field_order order;
  int64_t channels;
  shale_dtype dtype;

  block held; /* items that are in memory, from this one on: */
  int64_t first_held;
} row_reader;

/* The columns that an item has on this rank. */
int64_t row_reader_cells(const row_reader *reader);

/* Both are local, and the first may be called in any thread. After the second, only those items can be read. */
shale_status row_reader_read(const row_reader *reader, int64_t first_item, block to);
shale_status row_reader_hold(pool *pool, row_reader *reader, int64_t first_item, int64_t count);

#endif

/* Lists of a file's rows, and their reading. */
#include "data/rows.h"

#include "io/field_file.h"

void stretch_add(pool *pool, stretch_list *list, int64_t first_row, int64_t count) {
  const bool full = (list->count & (list->count - 1)) == 0;
  stretch *all = full ? pool_resize(pool, list->stretches, MAX(2 * list->count, 1), sizeof *all) : list->stretches;
  if (!all) return;
  list->stretches = all;
  all[list->count++] = (stretch){.first_row = first_row, .count = count, .first_item = list->items};
  list->items += count;
}

void stretch_add_by_fate(pool *pool, stretch_list *lists, const uint8_t *fates, int64_t count) {
  for (int64_t first = 0, end = 0; first < count; first = end) {
    while (end < count && fates[end] == fates[first]) end++;
    stretch_add(pool, &lists[fates[first]], first, end - first);
  }
}

/* Each stretch has span - 1 fewer windows than items. */
static int64_t find_stretch(const stretch_list *list, int span, int64_t window) {
  int64_t low = 0, high = list->count - 1;
  while (low < high) {
    const int64_t middle = high - (high - low) / 2;
    if (list->stretches[middle].first_item - middle * (span - 1) <= window)
      low = middle;
    else
      high = middle - 1;
  }
  return low;
}

int64_t stretch_window_start(const stretch_list *list, int span, int64_t window) {
  if (window >= stretch_count_windows(list, span)) return list->items;
  return span == 1 ? window : window + find_stretch(list, span, window) * (span - 1);
}

const stretch *stretch_of_item(const stretch_list *list, int64_t item) {
  return &list->stretches[find_stretch(list, 1, item)];
}

int64_t row_reader_cells(const row_reader *reader) {
  return reader->grid.shape.axes > 0 ? box_cells(grid_own_box(&reader->grid)) : reader->grid.part == 0;
}

static shale_status read_rows(const row_reader *reader, sample_range rows, block to) {
  source *file = reader->file->source;
  if (reader->grid.shape.axes == 0) return source_read_rows(file, rows.first, &reader->file->chosen, to);
  return source_read_box(file, reader->order, (box_samples){.grid = &reader->grid, .cells = to, .rows = rows});
}

shale_status row_reader_read(const row_reader *reader, int64_t first_item, block to) {
  const int64_t cells = row_reader_cells(reader);
  if (to.columns == 0 || cells == 0) return SHALE_OK;
  if (block_is_given(reader->held)) {
    device *cpu = &reader->grid.context->cpu;
    const block from = block_columns(reader->held, (first_item - reader->first_held) * cells, to.columns);
    cpu->run(cpu, &COPY_KERNEL(from, to, false), 0, 1);
    return SHALE_OK;
  }

  for (int64_t done = 0, count = 0; done < to.columns / cells; done += count) {
    const stretch *s = stretch_of_item(reader->rows, first_item + done);
    const int64_t skipped = first_item + done - s->first_item;
    count = MIN(to.columns / cells - done, s->count - skipped);
    TRY(read_rows(reader, (sample_range){.first = s->first_row + skipped, .count = count},
                  block_columns(to, done * cells, count * cells)));
  }
  return SHALE_OK;
}

shale_status row_reader_hold(pool *pool, row_reader *reader, int64_t first_item, int64_t count) {
  if (block_is_given(reader->held)) pool_drop(pool, block_data(reader->held));
  reader->held = (block){0};
  const block held =
      device_block(&reader->grid.context->cpu, pool, reader->dtype, reader->channels, count * row_reader_cells(reader));
  TRY(pool->status);
  TRY(row_reader_read(reader, first_item, held));
  reader->held = held;
  reader->first_held = first_item;
  return SHALE_OK;
}

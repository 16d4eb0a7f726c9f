/* The COPY kernel. Row selectors are turned once into evenly spaced runs, which are then applied to every column. */
#include "device/cpu/copy.h"
#include "device/cpu/stream.h"

enum {
  RUN_LIMIT = 512,
  COLUMN_BATCH = 256,
  TILE_COLUMNS = 128,           /* of the source, and so rows of the destination */
  TILE_BYTES = 512,             /* of one of them */
  TILE_PITCH = TILE_BYTES + 64, /* not a power of two, which would crowd the cache's sets */
  STRIP_COLUMNS = 16,
  STREAMED_RUN = 96 /* entries, on average, for it to pay */
};

static const selector identity = {0};

/* Steps through a selector without dividing. */
typedef struct {
  selector s;
  int64_t base, within;
} cursor;

static cursor cursor_at(selector s, int64_t i) {
  if (s.period == 0) return (cursor){{.period = 1, .advance = 1}, s.first + i, 0};
  return (cursor){s, s.first + i / s.period * s.advance, i % s.period};
}

static inline int64_t cursor_next(cursor *c) {
  int64_t index = c->base + (c->s.table ? c->s.table[c->within] : c->within);
  if (++c->within == c->s.period) {
    c->within = 0;
    c->base += c->s.advance;
  }
  return index;
}

static void list_offsets(selector s, int64_t first, int count, int64_t stride, int64_t *offsets) {
  cursor c = cursor_at(s, first);
  for (int j = 0; j < count; j++) offsets[j] = cursor_next(&c) * stride;
}

static bool is_evenly_spaced(selector s) { return s.period <= 1; }

static int64_t spacing(selector s) { return s.period == 0 ? 1 : s.advance; }

/* Covers `length` positions, from a start in each selector, with runs, and returns their number. If RUN_LIMIT runs are
 * too few, it lowers `length` to what they cover. */
static int find_runs(selector from, int64_t from_first, selector to, int64_t to_first, int64_t *length,
                     copy_run *runs) {
  if (is_evenly_spaced(from) && is_evenly_spaced(to)) {
    runs[0] = (copy_run){selector_at(from, from_first), selector_at(to, to_first), spacing(from), spacing(to), *length};
    return 1;
  }
  cursor source = cursor_at(from, from_first), target = cursor_at(to, to_first);
  copy_run *last = runs;
  *last = (copy_run){cursor_next(&source), cursor_next(&target), 1, 1, 1};
  for (int64_t i = 1; i < *length; i++) {
    int64_t a = cursor_next(&source), b = cursor_next(&target);
    if (last->length == 1) {
      *last = (copy_run){last->from, last->to, a - last->from, b - last->to, 2};
    } else if (a == last->from + last->length * last->from_step && b == last->to + last->length * last->to_step) {
      last->length++;
    } else if (last + 1 < runs + RUN_LIMIT) {
      *++last = (copy_run){a, b, 1, 1, 1};
    } else {
      *length = i;
    }
  }
  return (int)(last - runs) + 1;
}

static void copy_straight(const copy_work *work, block from, block to, copy_loop *loop, window w) {
  copy_run runs[RUN_LIMIT];
  int64_t from_columns[COLUMN_BATCH], to_columns[COLUMN_BATCH];
  copy_sheet sheet = {block_data(from), block_data(to), runs, from_columns, to_columns};
  for (int64_t i = w.row, length = 0; i < w.row + w.rows; i += length) {
    length = w.row + w.rows - i;
    sheet.run_count = find_runs(work->from_rows, i, work->to_rows, i, &length, runs);
    for (int64_t j = w.column; j < w.column + w.columns; j += COLUMN_BATCH) {
      sheet.columns = (int)MIN(COLUMN_BATCH, w.column + w.columns - j);
      list_offsets(work->from_columns, j, sheet.columns, from.stride, from_columns);
      list_offsets(work->to_columns, j, sheet.columns, to.stride, to_columns);
      loop(&sheet);
    }
  }
}

static bool suits_streaming(const copy_sheet *sheet, int64_t entries) {
  for (int i = 0; i < sheet->run_count; i++)
    if (sheet->runs[i].to_step != 1) return false;
  return entries >= (int64_t)STREAMED_RUN * sheet->run_count;
}

/* Memory is read and written only in runs: a tile is gathered, turned strip by strip in the cache, and scattered. */
static void copy_tile(const copy_work *work, block from, block to, copy_loop *loop, window w) {
  _Alignas(64) char tile[TILE_COLUMNS * TILE_PITCH], strip[STRIP_COLUMNS * (TILE_COLUMNS + 16) * 8];
  const int size = (int)dtype_size(from.dtype), tile_stride = TILE_PITCH / size, strip_stride = TILE_COLUMNS + 16;
  copy_run runs[TILE_COLUMNS];
  int64_t outer[TILE_COLUMNS], inner[TILE_COLUMNS];

  copy_sheet sheet = {block_data(from), tile, runs, outer, inner, .columns = (int)w.rows};
  sheet.run_count = find_runs(work->from_columns, w.column, identity, 0, &w.columns, runs);
  list_offsets(work->from_rows, w.row, sheet.columns, from.stride, outer);
  list_offsets(identity, 0, sheet.columns, tile_stride, inner);
  copy_loop_for(from.dtype, from.dtype, false)(&sheet);

  sheet = (copy_sheet){strip, block_data(to), runs, inner, outer};
  sheet.run_count = find_runs(identity, 0, work->to_rows, w.row, &w.rows, runs);
  const bool streams = loop == copy_loop_for(from.dtype, from.dtype, false) &&
                       block_entries(to) * size >= STREAMED_BYTES && suits_streaming(&sheet, w.rows);
  list_offsets(identity, 0, STRIP_COLUMNS, strip_stride, inner);
  for (int64_t j = 0; j < w.columns; j += STRIP_COLUMNS) {
    sheet.columns = (int)MIN(STRIP_COLUMNS, w.columns - j);
    copy_transpose(tile + j * size, tile_stride, sheet.columns, (int)w.rows, (size_t)size, strip, strip_stride);
    list_offsets(work->to_columns, w.column + j, sheet.columns, to.stride, outer);
    if (streams)
      copy_streaming(&sheet, to.dtype);
    else
      loop(&sheet);
  }
}

static void copy_transposed(const copy_work *work, block from, block to, copy_loop *loop, window w) {
  const int64_t width = TILE_BYTES / (int64_t)dtype_size(from.dtype);
  for (int64_t j = 0; j < w.columns; j += width)
    for (int64_t i = 0; i < w.rows; i += TILE_COLUMNS)
      copy_tile(work, from, to, loop,
                (window){w.row + i, MIN(TILE_COLUMNS, w.rows - i), w.column + j, MIN(width, w.columns - j)});
  stream_finish();
}

/* Whether the chosen entries follow one another in memory. */
static bool is_one_run(selector rows, selector columns, int64_t row_count, block b) {
  return rows.period == 0 && columns.period == 0 && b.stride == row_count;
}

void cpu_copy(const device *device, const kernel *kernel, int thread, int threads) {
  copy_work work = kernel->copy;
  block from = kernel->in[0], to = kernel->out[0];
  if (!work.transposed && is_one_run(work.from_rows, work.from_columns, work.rows, from) &&
      is_one_run(work.to_rows, work.to_columns, work.rows, to)) {
    work.rows *= work.columns;
    work.columns = 1;
  }
  window w = {0, work.rows, 0, work.columns};
  if (work.columns >= 8 * (int64_t)threads || work.columns >= work.rows) {
    w.column = share_start(work.columns, thread, threads);
    w.columns = share_start(work.columns, thread + 1, threads) - w.column;
  } else {
    w.row = share_start(work.rows, thread, threads);
    w.rows = share_start(work.rows, thread + 1, threads) - w.row;
  }
  if (w.rows <= 0 || w.columns <= 0) return;
  copy_loop *loop = copy_loop_for(from.dtype, to.dtype, (kernel->accumulate & 1) != 0);
  (work.transposed ? copy_transposed : copy_straight)(&work, from, to, loop, w);
}

/* Reads tiles of a binary array, in C or Fortran order. */
#include "io/array.h"

#include "io/portion.h"

#include <stdlib.h>

enum { WINDOW_BYTES = 1 << 18, DIRECT_BYTES = 1 << 14, NEAR_BYTES = 1 << 14 };

/* Positions count values from the array's start. The window saves a system call for each short run. */
typedef struct {
  element type;
  int64_t offset, count;
  char *window;
  int64_t window_first, window_count, window_capacity;
} array;

shale_status array_open(source *source, element type, int axes, const int64_t *shape, int64_t offset, bool last) {
  TRY(source_set_shape(source, axes, shape));
  int64_t count = source->rows * source->columns, end = offset + count * type.size;
  TRY(input_measure(source->input, last ? end : -1));
  int64_t size = source->input->size;
  if (size < end || (last && size > end))
    return REFUSE("%s: the file is %s: its shape %s needs %" PRId64 " values of %s, and it holds %" PRId64 "%s",
                  source->name, size < end ? "truncated" : "longer than its header says",
                  shape_phrase(axes, shape).text, count, element_name(type).text, MAX(size - offset, 0) / type.size,
                  size < end ? "" : " or more; save one array to a file");
  array made = {type, offset, count, .window_capacity = MIN(count, WINDOW_BYTES / type.size)};
  made.window = pool_reserve(source->pool, made.window_capacity, (size_t)type.size);
  source->state = pool_copy(source->pool, &made, 1, sizeof made);
  source->dtype = element_dtype(type);
  source->detail = pool_format(source->pool, "%s%s%s", element_name(type).text, type.big_endian ? ", big-endian" : "",
                               source->column_major ? ", Fortran order" : "");
  /* A single row or column lies the same way in both orders. */
  source->column_major &= axes > 2 || (source->rows > 1 && source->columns > 1);
  source->sequential = source->column_major || source->input->decoded;
  return made.window && source->state && source->detail ? SHALE_OK : SHALE_ERROR_MEMORY;
}

/* Values that are consecutive in the file, from entry (i, j) of the tile. */
typedef struct {
  int64_t i, j, position, count, step;
} run;

static shale_status refuse_value(const source *source, const tile *t, const run *r, int64_t index, const void *value) {
  const array *self = source->state;
  int64_t i = r->i, j = r->j;
  if (source->column_major) i += index;
  if (!source->column_major) {
    i += (j + index) / t->count;
    j = (j + index) % t->count;
  }
  return REFUSE("%s: row %" PRId64 ", column %" PRId64 " (counting from 1): %s %s", source->name, t->first_row + i + 1,
                tile_column(t, j) + 1, element_phrase(self->type, value).text, element_complaint(t->dtype));
}

/* The window grows for as long as it only moves on a little, so that a row here and there costs no more than itself. */
static shale_status slide_window(const source *source, int64_t position, int64_t wanted) {
  array *self = source->state;
  const int64_t size = self->type.size, gap = position - self->window_first - self->window_count;
  if (position >= self->window_first && gap < 0) return SHALE_OK;
  const bool near = source->input->decoded || (gap >= 0 && gap * size <= NEAR_BYTES);
  const int64_t count =
      MIN(MIN(MAX(wanted, near ? 2 * (self->window_count + gap) : 0), self->window_capacity), self->count - position);
  self->window_first = position;
  self->window_count = 0;
  TRY(input_read(source->input, self->offset + position * size, self->window, count * size));
  self->window_count = count;
  return SHALE_OK;
}

static shale_status read_run(const source *source, const tile *t, const run *r) {
  const array *self = source->state;
  int64_t size = self->type.size;
  /* A decoder may be ahead of the run, having filled the window, and going back would start it afresh. */
  bool direct =
      element_is(self->type, t->dtype) && r->step == 1 && r->count * size >= DIRECT_BYTES && !source->input->decoded;
  for (int64_t done = 0, count = 0; done < r->count; done += count) {
    int64_t position = r->position + done;
    char *to = tile_at(t, r->i, r->j) + done * r->step * (int64_t)dtype_size(t->dtype);
    const char *from = to;
    count = r->count - done;
    if (direct) {
      TRY(input_read(source->input, self->offset + position * size, to, count * size));
    } else {
      TRY(slide_window(source, position, count));
      from = self->window + (position - self->window_first) * size;
      count = MIN(count, self->window_first + self->window_count - position);
    }
    int64_t good = element_convert(self->type, from, count, t->dtype, t->chosen.finite, to, r->step);
    if (good < count) return refuse_value(source, t, r, done + good, from + good * size);
  }
  return SHALE_OK;
}

/* A sample is flattened with its last axis fastest, and Fortran order has the first fastest. */
static int64_t fortran_column(const source *source, int64_t column) {
  int64_t stored = 0;
  for (int axis = source->axes - 1; axis > 0; axis--) {
    stored = stored * source->shape[axis] + column % source->shape[axis];
    column /= source->shape[axis];
  }
  return stored;
}

/* A column of a tile, and where it lies among the file's. */
typedef struct {
  int64_t stored, j;
} placed_column;

static int compare_places(const void *first, const void *second) {
  const placed_column *a = first, *b = second;
  if (a->stored != b->stored) return a->stored < b->stored ? -1 : 1;
  return (a->j > b->j) - (a->j < b->j);
}

static shale_status read_row(const source *source, const tile *t, const placed_column *places, int64_t i) {
  const int64_t start = (t->first_row + i) * source->columns;
  for (int64_t k = 0, count = 0; k < t->count; k += count) {
    const placed_column *first = &places[k];
    for (count = 1; k + count < t->count; count++)
      if (first[count].stored != first->stored + count || first[count].j != first->j + count) break;
    TRY(read_run(
        source, t,
        &(run){.i = i, .j = first->j, .position = start + first->stored, .count = count, .step = t->column_step}));
  }
  return SHALE_OK;
}

/* Going back for a column would refill the window, or start a decoder afresh, so they are taken in the file's order. */
static shale_status read_in_file_order(pool *scratch, const source *source, const tile *t) {
  placed_column *places = pool_reserve(scratch, t->count, sizeof *places);
  if (!places) return SHALE_ERROR_MEMORY;
  for (int64_t j = 0; j < t->count; j++)
    places[j] = (placed_column){
        .stored = source->column_major ? fortran_column(source, tile_column(t, j)) : tile_column(t, j), .j = j};
  qsort(places, (size_t)t->count, sizeof *places, compare_places);

  if (!source->column_major) {
    for (int64_t i = 0; i < t->rows; i++) TRY(read_row(source, t, places, i));
    return SHALE_OK;
  }
  for (const placed_column *place = places; place < places + t->count; place++) {
    const int64_t position = place->stored * source->rows + t->first_row;
    TRY(read_run(source, t, &(run){.j = place->j, .position = position, .count = t->rows, .step = t->row_step}));
  }
  return SHALE_OK;
}

shale_status array_read(source *source, const tile *t) {
  if (source->column_major || t->chosen.columns) {
    pool scratch = {0};
    shale_status status = read_in_file_order(&scratch, source, t);
    pool_release(&scratch);
    return status;
  }
  if (t->count == source->columns && t->column_step == 1 && t->row_step == t->count)
    return read_run(source, t, &(run){.position = t->first_row * t->count, .count = t->rows * t->count, .step = 1});
  for (int64_t i = 0; i < t->rows; i++) {
    const int64_t position = (t->first_row + i) * source->columns + t->first;
    TRY(read_run(source, t, &(run){.i = i, .position = position, .count = t->count, .step = t->column_step}));
  }
  return SHALE_OK;
}

/* The array as a single row of all its entries. */
typedef struct {
  source flat;
  shale_dtype dtype;
} flat_reading;

static shale_status read_portion_run(void *argument, portion_run r) {
  const flat_reading *reading = argument;
  return read_run(&reading->flat,
                  &(tile){.rows = 1, .first = r.position, .count = r.count, .dtype = reading->dtype, .to = r.values},
                  &(run){.position = r.position, .count = r.count, .step = r.step});
}

shale_status array_read_portion(source *source, const portion *wanted) {
  flat_reading reading = {.flat = *source, .dtype = wanted->dtype};
  reading.flat.column_major = false;
  return portion_visit_runs(wanted, &(run_walk){.axes = source->axes,
                                                .shape = source->shape,
                                                .column_major = source->column_major,
                                                .visit = read_portion_run,
                                                .argument = &reading});
}

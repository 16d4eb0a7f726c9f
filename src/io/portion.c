/* Portions of arrays. */
#include "io/portion.h"

#include "io/element.h"

#include <string.h>

enum { STAGING_ENTRIES = 1 << 19 };

/* An axis of a walk. */
typedef struct {
  int64_t count, pitch, step, at;
} course;

/* Fastest first, without axes of one place, and with those as one that run on in the array and in memory alike. */
static int list_courses(const portion *p, const run_walk *walk, course *courses, int64_t *position) {
  int count = 1;
  courses[0] = (course){.count = 1, .pitch = 1, .step = 1};
  for (int64_t i = 0, pitch = 1; i < walk->axes; i++) {
    const int64_t axis = walk->column_major ? i : walk->axes - 1 - i;
    const course next = {.count = p->count[axis], .pitch = pitch, .step = p->steps[axis]};
    course *last = &courses[count - 1];
    *position += p->first[axis] * pitch;
    pitch *= walk->shape[axis];
    if (next.count == 1) continue;

    const bool adjoins = next.pitch == last->pitch * last->count;
    if (adjoins && last->count == 1)
      *last = next;
    else if (adjoins && next.step == last->step * last->count)
      last->count *= next.count;
    else
      courses[count++] = next;
  }
  return count;
}

shale_status portion_visit_runs(const portion *portion, const run_walk *walk) {
  if (shape_count(walk->axes, portion->count) == 0) return SHALE_OK;
  course courses[SOURCE_AXIS_LIMIT + 1];
  int64_t position = 0, offset = 0;
  const int count = list_courses(portion, walk, courses, &position);

  for (;;) {
    TRY(walk->visit(walk->argument,
                    (portion_run){.position = position,
                                  .count = courses[0].count,
                                  .values = portion->values + offset * (int64_t)dtype_size(portion->dtype),
                                  .step = courses[0].step}));
    course *c = courses + 1;
    for (; c < courses + count && c->at == c->count - 1; c++) {
      position -= c->at * c->pitch;
      offset -= c->at * c->step;
      c->at = 0;
    }
    if (c == courses + count) return SHALE_OK;
    c->at++;
    position += c->pitch;
    offset += c->step;
  }
}

portion portion_part(const portion *whole, int axis, int64_t skipped, int64_t count) {
  portion part = *whole;
  part.first[axis] += skipped;
  part.count[axis] = count;
  part.values += skipped * part.steps[axis] * (int64_t)dtype_size(part.dtype);
  return part;
}

portion portion_without_axis(portion whole, int axis) {
  int64_t *lists[] = {whole.first, whole.count, whole.steps};
  for (int i = 0; i < COUNT(lists); i++)
    memmove(lists[i] + axis, lists[i] + axis + 1, (size_t)(SOURCE_AXIS_LIMIT - 1 - axis) * sizeof(int64_t));
  return whole;
}

portion portion_with_axis(portion whole, int axis, int64_t place) {
  int64_t *lists[] = {whole.first, whole.count, whole.steps};
  for (int i = 0; i < COUNT(lists); i++)
    memmove(lists[i] + axis + 1, lists[i] + axis, (size_t)(SOURCE_AXIS_LIMIT - 1 - axis) * sizeof(int64_t));
  whole.first[axis] = place;
  whole.count[axis] = 1;
  return whole;
}

/* Reads a range of the entries that the axes from `axis` on have in C order. It is at most two boxes for each axis. */
static shale_status read_range(source *source, portion all, int axis, int64_t first, int64_t count) {
  if (axis >= source->axes) return source_read_portion(source, &all);
  const int64_t inner = shape_count(source->axes - axis - 1, source->shape + axis + 1);
  const int64_t step = all.steps[source->axes - 1] * (int64_t)dtype_size(all.dtype);
  while (count > 0) {
    const bool whole = first % inner == 0 && count >= inner;
    const int64_t taken = whole ? count / inner * inner : MIN(count, inner - first % inner);
    all.first[axis] = first / inner;
    all.count[axis] = whole ? count / inner : 1;
    TRY(whole ? source_read_portion(source, &all) : read_range(source, all, axis + 1, first % inner, taken));
    all.values += taken * step;
    first += taken;
    count -= taken;
  }
  return SHALE_OK;
}

static shale_status read_columns(source *source, const tile *t) {
  portion all = {
      .first = {t->first_row}, .count = {t->rows}, .steps = {t->row_step}, .dtype = t->dtype, .values = t->to};
  for (int64_t axis = source->axes - 1, step = t->column_step; axis > 0; step *= source->shape[axis--]) {
    all.count[axis] = source->shape[axis];
    all.steps[axis] = step;
  }
  return read_range(source, all, 1, t->first, t->count);
}

static shale_status refuse_value(const source *source, const tile *t, int64_t i, int64_t j, element type,
                                 const void *value) {
  return REFUSE("%s: row %" PRId64 ", column %" PRId64 " (counting from 1): %s %s", source->name, t->first_row + i + 1,
                tile_column(t, j) + 1, element_phrase(type, value).text, element_complaint(t->dtype));
}

/* Chosen columns are picked from all between the first and the last. */
static shale_status read_chosen(pool *scratch, source *source, const tile *t) {
  int64_t least = source->columns, most = 0;
  for (int64_t j = 0; j < t->count; j++) {
    least = MIN(least, tile_column(t, j));
    most = MAX(most, tile_column(t, j));
  }
  const int64_t width = most - least + 1, rows = MIN(t->rows, MAX(STAGING_ENTRIES / width, 1));
  const element type = element_of(source->dtype);
  tile staged = {.first = least, .count = width, .dtype = source->dtype, .row_step = width, .column_step = 1};
  staged.to = pool_reserve(scratch, rows * width, (size_t)type.size);
  TRY(scratch->status);

  for (int64_t done = 0; done < t->rows; done += staged.rows) {
    staged.first_row = t->first_row + done;
    staged.rows = MIN(rows, t->rows - done);
    TRY(read_columns(source, &staged));
    for (int64_t i = 0; i < staged.rows; i++)
      for (int64_t j = 0; j < t->count; j++) {
        const char *value = tile_at(&staged, i, tile_column(t, j) - least);
        if (!element_convert(type, value, 1, t->dtype, t->chosen.finite, tile_at(t, done + i, j), 1))
          return refuse_value(source, t, done + i, j, type, value);
      }
  }
  return SHALE_OK;
}

static shale_status check_finite(const source *source, const tile *t) {
  const element type = element_of(t->dtype);
  const int64_t run = t->column_step == 1 ? t->count : 1;
  for (int64_t i = 0; i < t->rows; i++)
    for (int64_t j = 0; j < t->count; j += run) {
      const int64_t good = element_convert(type, tile_at(t, i, j), run, t->dtype, true, tile_at(t, i, j), 1);
      if (good < run) return refuse_value(source, t, i, j + good, type, tile_at(t, i, j + good));
    }
  return SHALE_OK;
}

shale_status portion_read_tile(source *source, const tile *t) {
  if (!t->chosen.columns) {
    TRY(read_columns(source, t));
    return t->chosen.finite ? check_finite(source, t) : SHALE_OK;
  }
  pool scratch = {0};
  const shale_status status = read_chosen(&scratch, source, t);
  pool_release(&scratch);
  return status;
}

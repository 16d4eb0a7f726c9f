/* One file of a collection: its leading axes as one, and its variables as channels. */
#include "io/collection.h"

#include "io/portion.h"

#include <string.h>
#include <unistd.h>

/* ---- Leading axes as one ---- */

typedef struct {
  source *array;
  int leading_axes; /* with none, every row is the whole array */
} merged;

static shale_status read_merged(source *view, const portion *wanted) {
  const merged *self = view->state;
  const int64_t length = self->leading_axes > 0 ? self->array->shape[1] : 1;
  for (int64_t done = 0, count = 0; done < wanted->count[0]; done += count) {
    const int64_t row = wanted->first[0] + done;
    count = MIN(wanted->count[0] - done, length - row % length);
    portion part = portion_part(wanted, 0, done, count);
    part.first[0] = row % length;
    part = self->leading_axes > 0 ? portion_with_axis(part, 0, row / length) : portion_without_axis(part, 0);
    TRY(source_read_portion(self->array, &part));
  }
  return SHALE_OK;
}

static shale_status merge_axes(source *array, int leading_axes, int64_t rows, source **result) {
  static const format merged_format = {.name = "array", .read = portion_read_tile, .read_portion = read_merged};
  *result = array;
  if (leading_axes == 1) return SHALE_OK;
  const int axes = array->axes - leading_axes;
  if (axes >= SOURCE_AXIS_LIMIT) return REFUSE("%s: has too many axes for one sample", array->name);

  int64_t shape[SOURCE_AXIS_LIMIT] = {rows};
  memcpy(shape + 1, array->shape + leading_axes, (size_t)axes * sizeof *shape);
  *result =
      source_view(array, &merged_format, axes + 1, shape,
                  pool_copy(array->pool, &(merged){.array = array, .leading_axes = leading_axes}, 1, sizeof(merged)));
  if (!*result) return SHALE_ERROR_MEMORY;
  memcpy((*result)->dimensions + 1, array->dimensions + leading_axes, (size_t)axes * sizeof(char *));
  (*result)->member = array->member;
  (*result)->chunk_rows = 0;
  return SHALE_OK;
}

/* ---- Variables as channels ---- */

typedef struct {
  source *rows;
  int64_t first, channels;
  int channel_axis; /* of a sample, or -1 */
} channel_source;

typedef struct {
  channel_source *parts;
  int count;
  bool flat;
} stacked;

static shale_status read_flat_part(const channel_source *part, const portion *p) {
  return part->rows->format->read(part->rows, &(tile){.first_row = p->first[0],
                                                      .rows = p->count[0],
                                                      .first = p->first[1],
                                                      .count = p->count[1],
                                                      .dtype = p->dtype,
                                                      .to = p->values,
                                                      .row_step = p->steps[0],
                                                      .column_step = p->steps[1]});
}

static shale_status read_channels(const channel_source *part, const portion *p) {
  portion own = portion_without_axis(*p, 1);
  if (part->channel_axis >= 0) {
    const int axis = 1 + part->channel_axis;
    own = portion_with_axis(own, axis, p->first[1]);
    own.count[axis] = p->count[1];
    own.steps[axis] = p->steps[1];
  }
  return source_read_portion(part->rows, &own);
}

static shale_status read_stacked(source *view, const portion *wanted) {
  const stacked *self = view->state;
  for (const channel_source *part = self->parts; part < self->parts + self->count; part++) {
    const int64_t first = MAX(wanted->first[1], part->first);
    const int64_t end = MIN(wanted->first[1] + wanted->count[1], part->first + part->channels);
    if (first >= end) continue;
    portion own = portion_part(wanted, 1, first - wanted->first[1], end - first);
    own.first[1] -= part->first;
    TRY(self->flat ? read_flat_part(part, &own) : read_channels(part, &own));
  }
  return SHALE_OK;
}

/* Whether a member has another's grid, from one of its axes on. Names tell the axes of a cube apart. */
static bool has_grid(const collection_member *m, int from, const collection_member *grid, bool by_name) {
  for (int axis = 0; axis < grid->axes; axis++) {
    const char *name = m->dimensions[from + axis], *other = grid->dimensions[axis];
    if (m->shape[from + axis] != grid->shape[axis] || (by_name && (!name || !other || strcmp(name, other) != 0)))
      return false;
  }
  return true;
}

static bool find_channel_axis(collection_member *m, const collection_member *grid) {
  if (m->axes == grid->axes) return has_grid(m, 0, grid, false);
  if (m->axes != grid->axes + 1) return false;
  const bool first = has_grid(m, 1, grid, true) || !has_grid(m, 0, grid, false);
  m->channel_axis = first ? 0 : grid->axes;
  return has_grid(m, first, grid, false);
}

static collection_member find_grid(const collection_request *request, const collection *facts) {
  collection_member grid = facts->members[0];
  for (int i = 1; i < facts->member_count; i++)
    if (facts->members[i].axes < grid.axes) grid = facts->members[i];
  if (request->grid_axes == 0 || grid.axes != request->grid_axes + 1) return grid;

  grid.axes--;
  for (int axis = 0; !request->channels_last && axis < grid.axes; axis++) {
    grid.shape[axis] = grid.shape[axis + 1];
    grid.dimensions[axis] = grid.dimensions[axis + 1];
  }
  return grid;
}

static shale_status refuse_grids(const source *first, const collection_member *m, const collection_member *grid) {
  return REFUSE("%s: a sample of '%s' has the shape %s, and one of '%s' %s; expected one grid, and at most one further "
                "axis before or after it",
                first->input->name, m->name, shape_phrase(m->axes, m->shape).text, grid->name,
                shape_phrase(grid->axes, grid->shape).text);
}

/* Variables that share no grid may still be a plain sample's columns, unless a field is known to be wanted. */
static shale_status lay_out(const collection_request *request, collection *facts, stacked *stack,
                            collection_member *grid) {
  *grid = find_grid(request, facts);
  stack->flat = request->flat || grid->axes == 0;
  for (const collection_member *m = facts->members; m < facts->members + facts->member_count; m++)
    if (!request->flat && grid->axes == 0 && m->axes > 1)
      return REFUSE("%s: '%s' has one value in each sample, and '%s' has a grid; give the first an input of its own",
                    facts->array->input->name, grid->name, m->name);
  for (collection_member *m = facts->members; m < facts->members + facts->member_count && !stack->flat; m++) {
    stack->flat = !find_channel_axis(m, grid);
    if (stack->flat && (m->axes > 1 || grid->axes > 1)) return refuse_grids(stack->parts->rows, m, grid);
  }
  facts->flat = stack->flat;
  if (stack->flat) grid->axes = 0;
  if (grid->axes + 2 > SOURCE_AXIS_LIMIT) return REFUSE("%s: has too many axes", stack->parts->rows->name);

  for (int i = 0; i < stack->count; i++) {
    collection_member *m = &facts->members[i];
    channel_source *part = &stack->parts[i];
    if (stack->flat) m->channel_axis = -1;
    part->channel_axis = m->channel_axis;
    part->channels = stack->flat ? part->rows->columns : m->channel_axis < 0 ? 1 : m->shape[m->channel_axis];
    part->first = i > 0 ? part[-1].first + part[-1].channels : 0;
  }
  return SHALE_OK;
}

static shale_status stack_variables(const collection_request *request, collection *facts, stacked *stack,
                                    source **result) {
  static const format stacked_format = {.name = "array", .read = portion_read_tile, .read_portion = read_stacked};
  collection_member grid;
  TRY(lay_out(request, facts, stack, &grid));
  const source *first = facts->array;
  const char *whose = pool_format(first->pool, "'%s'", grid.name);
  if (!whose) return SHALE_ERROR_MEMORY;
  for (int i = 0; i < stack->count && !stack->flat; i++)
    TRY(collection_check_order(first->pool, first->input->name, facts->members[i], whose, grid));

  const channel_source *last = &stack->parts[stack->count - 1];
  int64_t shape[SOURCE_AXIS_LIMIT] = {last->rows->rows, last->first + last->channels};
  memcpy(shape + 2, grid.shape, (size_t)grid.axes * sizeof *shape);
  source *view = *result = source_view(stack->parts->rows, &stacked_format, grid.axes + 2, shape, stack);
  if (!view) return SHALE_ERROR_MEMORY;

  view->name = view->input->name;
  view->member = stack->parts->rows->member;
  memcpy(view->dimensions + 2, grid.dimensions, (size_t)grid.axes * sizeof(char *));
  for (const channel_source *part = stack->parts; part <= last; part++) {
    if (part->rows->dtype != view->dtype) view->dtype = SHALE_F64;
    view->sequential |= part->rows->sequential;
    view->chunk_rows = MAX(view->chunk_rows, part->rows->chunk_rows);
  }
  if (view->axes == 2 && view->columns == stack->count) view->names = (const char **)request->variables;
  return source_index_names(view);
}

/* ---- Opening ---- */

static collection_member describe_member(const source *rows) {
  collection_member m = {
      .name = rows->member, .units = rows->units, .axes = MAX(rows->axes - 1, 0), .channel_axis = -1};
  memcpy(m.shape, rows->shape + 1, (size_t)m.axes * sizeof *m.shape);
  memcpy(m.dimensions, rows->dimensions + 1, (size_t)m.axes * sizeof *m.dimensions);
  return m;
}

static shale_status describe_leading_axes(const source *first, int count, collection *facts) {
  facts->array = first;
  facts->leading_axes = count;
  facts->has_variables = format_has_variables(first->format);
  for (int axis = 0; axis < count; axis++) facts->leading_names[axis] = first->dimensions[axis];
  facts->members = POOL_NEW(first->pool, collection_member, facts->member_count);
  facts->run_lengths = POOL_NEW(first->pool, int64_t, 1);
  if (!facts->members || !facts->run_lengths) return SHALE_ERROR_MEMORY;
  *facts->run_lengths = count == 2 ? first->shape[1] : count == 1 ? first->rows : 1;
  return SHALE_OK;
}

shale_status collection_describe_single(const source *source, collection *facts) {
  facts->member_count = 1;
  TRY(describe_leading_axes(source, 1, facts));
  facts->members[0] = describe_member(source);
  return SHALE_OK;
}

/* Each of several files may be one sample, as a solver writes its states. Without names, it could be flat rows. */
static shale_status count_leading_axes(const collection_request *request, const source *first, int files, int *count) {
  const int inferred = first->axes - request->sample_axes;
  const bool infers = request->knows_sample_axes && inferred >= 0 && inferred <= COLLECTION_LEADING_LIMIT;
  const bool is_grid = files > 1 && first->axes == request->grid_axes && first->dimensions[0];
  *count = infers ? inferred : is_grid ? 0 : request->has_runs ? 2 : 1;
  if (*count < 2 || first->axes >= 2) return SHALE_OK;
  return REFUSE("%s: has the shape %s; expected [runs, time, ...], or `runs: false`", first->name,
                shape_phrase(first->axes, first->shape).text);
}

static bool same_axis(const source *a, int a_axis, const source *b, int b_axis) {
  const char *a_name = a->dimensions[a_axis], *b_name = b->dimensions[b_axis];
  return a->shape[a_axis] == b->shape[b_axis] && (!a_name || !b_name || strcmp(a_name, b_name) == 0);
}

/* A variable that has only the last axes of the first, as a terrain does, is the same in every sample. */
static shale_status match_leading_axes(const source *first, const source *array, int *count) {
  bool leads_alike = array->axes >= *count, as_long = leads_alike, is_constant = array->axes <= first->axes - *count;
  for (int axis = 0; axis < MIN(*count, array->axes); axis++) {
    leads_alike &= same_axis(first, axis, array, axis);
    as_long &= first->shape[axis] == array->shape[axis];
  }
  for (int axis = 0; is_constant && axis < array->axes; axis++)
    is_constant = same_axis(first, first->axes - array->axes + axis, array, axis);

  if (is_constant && !leads_alike) *count = 0;
  if (is_constant || as_long || array == first) return SHALE_OK;
  return REFUSE("%s: has the shape %s; expected as many samples as '%s', which has %s%s", array->name,
                shape_phrase(array->axes, array->shape).text, first->member,
                shape_phrase(first->axes, first->shape).text,
                array->axes > first->axes ? "; one that is the same in all samples must not be listed first" : "");
}

shale_status collection_open_member(pool *pool, const char *path, const char *name, const source *sibling,
                                    source **result) {
  if (name && access(path, F_OK) == 0) path = pool_format(pool, "%s:%s", path, name);
  return path ? source_open_array(pool, path, sibling, result) : SHALE_ERROR_MEMORY;
}

shale_status collection_open_file(pool *pool, const collection_request *request, const char *path,
                                  const char *const *partners, collection *facts, source **result) {
  source *first = NULL;
  int leading_axes = 0;
  facts->listed = request->variables != NULL;
  facts->member_count = MAX(request->variable_count, 1);
  stacked *stack = POOL_NEW(pool, stacked, 1);
  channel_source *parts = POOL_NEW(pool, channel_source, facts->member_count);
  if (!stack || !parts) return SHALE_ERROR_MEMORY;
  *stack = (stacked){.parts = parts, .count = facts->member_count};
  TRY(collection_open_member(pool, path, request->variables ? *request->variables : request->member, NULL, &first));
  TRY(count_leading_axes(request, first, facts->file_count, &leading_axes));
  TRY(describe_leading_axes(first, leading_axes, facts));

  for (int i = 0; i < facts->member_count; i++) {
    source *array = first;
    int own_axes = leading_axes;
    const char *partner = partners ? partners[i] : NULL;
    if (i > 0)
      TRY(collection_open_member(pool, partner ? partner : path, request->variables[i], partner ? NULL : first,
                                 &array));
    TRY(match_leading_axes(first, array, &own_axes));
    TRY(merge_axes(array, own_axes, first->axes > 0 ? shape_count(leading_axes, first->shape) : 1, &parts[i].rows));
    facts->members[i] = describe_member(parts[i].rows);
    facts->members[i].units = array->units;
    facts->members[i].is_constant = own_axes < leading_axes;
  }
  *result = parts[0].rows;
  return facts->listed ? stack_variables(request, facts, stack, result) : SHALE_OK;
}

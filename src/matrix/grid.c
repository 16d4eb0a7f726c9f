/* Grids' shapes and boxes, and the even split. */
#include "matrix/grid.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

grid_shape grid_shape_of(int axes, const int64_t *sizes) {
  grid_shape shape = {.axes = axes, .size = {1, 1, 1}};
  for (int axis = 0; axis < axes; axis++) shape.size[grid_first_axis(shape) + axis] = sizes[axis];
  return shape;
}

bool grid_shapes_equal(grid_shape a, grid_shape b) {
  return a.axes == b.axes && memcmp(a.size, b.size, sizeof a.size) == 0;
}

shale_status grid_check_shape(int axes, const int64_t *sizes) {
  if (axes < 1 || axes > GRID_AXES) return REFUSE("a grid has %d axes; expected 1 to %d", axes, GRID_AXES);

  double cells = 1;
  for (int axis = 0; axis < axes; axis++)
    cells *= sizes[axis] >= 1 && sizes[axis] <= GRID_SIZE_LIMIT ? (double)sizes[axis] : INFINITY;
  if (cells <= (double)MATRIX_EXTENT_LIMIT) return SHALE_OK;
  return REFUSE("a grid cannot be %s; expected sizes from 1 to 2^31 - 1, and at most 2^44 cells",
                grid_phrase(grid_shape_of(axes, sizes)).text);
}

static phrase list_axes(grid_shape shape, const int64_t numbers[GRID_AXES], const char *separator) {
  phrase result = {""};
  size_t length = 0;
  for (int axis = grid_first_axis(shape); axis < GRID_AXES; axis++)
    length += (size_t)snprintf(result.text + length, sizeof result.text - length, "%s%" PRId64,
                               length > 0 ? separator : "", numbers[axis]);
  return result;
}

phrase grid_phrase(grid_shape shape) { return list_axes(shape, shape.size, " x "); }

phrase grid_cell_phrase(grid_shape shape, int64_t cell) {
  int64_t at[GRID_AXES];
  for (int axis = GRID_AXES - 1; axis >= 0; cell /= shape.size[axis--]) at[axis] = cell % shape.size[axis];
  phrase result;
  (void)snprintf(result.text, sizeof result.text, "[%.100s]", list_axes(shape, at, ", ").text);
  return result;
}

box box_intersection(box a, box b) {
  box result;
  for (int axis = 0; axis < GRID_AXES; axis++) {
    const int64_t end = MIN(a.first[axis] + a.count[axis], b.first[axis] + b.count[axis]);
    result.first[axis] = MAX(a.first[axis], b.first[axis]);
    result.count[axis] = MAX(end - result.first[axis], 0);
  }
  return result;
}

bool box_contains(box outer, box inner) { return box_cells(box_intersection(outer, inner)) == box_cells(inner); }

void grid_seal(grid *g) {
  uint64_t hash = 0;
  for (int axis = 0; axis < GRID_AXES; axis++) {
    hash = philox_draw(hash, (uint64_t)g->base[axis], 0);
    for (const box *b = g->boxes; b < g->boxes + g->parts; b++)
      hash = philox_draw(hash, (uint64_t)b->first[axis], (uint64_t)b->count[axis]);
  }
  g->fingerprint = g->parts > 1 ? hash : 0;
}

grid grid_unsplit(shale_context *context, int groups, int group) {
  static const box all = {.count = {1, 1, 1}};
  return (grid){.context = context, .groups = groups, .parts = 1, .group = group, .base = {1, 1, 1}, .boxes = &all};
}

enum { PARTS_LIMIT = 1 << 20 };

/* As a command line has it: 2x4, or 2,4. */
static bool read_split_text(const char *text, grid_split *split) {
  for (char *end = NULL; split->axes < GRID_AXES; text = end + 1) {
    const long parts = strtol(text, &end, 10);
    if (parts < 1 || parts > PARTS_LIMIT) return false;
    split->parts[split->axes++] = parts;
    if (!*end || !strchr("xX,", *end)) return !*end;
  }
  return false;
}

shale_status grid_read_split(const option *node, grid_split *split) {
  *split = (grid_split){0};
  if (!node) return SHALE_OK;
  if (node->kind == OPTION_SCALAR ? !read_split_text(node->text, split)
                                  : node->kind == OPTION_MAP || node->count < 1 || node->count > GRID_AXES)
    return OPTION_REFUSE(node, "split must give the parts along 1 to %d axes, as in [2, 4] or 2x4", GRID_AXES);

  for (const option *item = node->first; item; item = item->next)
    TRY(option_to_integer(item, 1, PARTS_LIMIT, &split->parts[split->axes++]));
  return SHALE_OK;
}

/* The cells of the largest box, with one more on each side that is cut. */
static double halo_cost(grid_shape shape, const int64_t parts[GRID_AXES]) {
  double cells = 1;
  for (int axis = 0; axis < GRID_AXES; axis++)
    cells *= ceil((double)shape.size[axis] / (double)parts[axis]) + MIN(parts[axis] - 1, 2);
  return cells;
}

/* Among equals the first axes are cut, since their faces are contiguous. */
static void choose_parts(grid_shape shape, int ranks, int64_t best[GRID_AXES]) {
  double least = INFINITY;
  for (int64_t first = shape.axes == 3 ? ranks : 1; first > 0; first--) {
    if (ranks % first != 0) continue;
    for (int64_t second = shape.axes >= 2 ? ranks / first : 1; second > 0; second--) {
      const int64_t parts[] = {first, second, ranks / first / second};
      if (parts[0] * parts[1] * parts[2] != ranks || halo_cost(shape, parts) >= least) continue;
      least = halo_cost(shape, parts);
      memcpy(best, parts, sizeof parts);
    }
  }
}

shale_status grid_split_evenly(pool *pool, shale_context *context, grid_shape shape, grid_split split, grid *result) {
  const comm *comm = &context->comm;
  if (split.axes > shape.axes)
    return REFUSE("split has %d axes, but the grid is %s", split.axes, grid_phrase(shape).text);

  grid g = {.context = context, .shape = shape, .base = {1, 1, 1}};
  for (int axis = 0; axis < split.axes; axis++) g.base[grid_first_axis(shape) + axis] = split.parts[axis];
  if (split.axes == 0) choose_parts(shape, comm->ranks, g.base);
  const int64_t parts = g.base[0] * g.base[1] * g.base[2];
  if (comm->ranks % parts != 0)
    return REFUSE("split makes %" PRId64 " parts, but the launch has %d rank%s; expected a multiple of the parts",
                  parts, comm->ranks, plural(comm->ranks));

  /* The base has one cell for each part, so the boxes are even at any size. */
  box *boxes = POOL_NEW(pool, box, parts);
  if (!boxes) return SHALE_ERROR_MEMORY;
  for (int64_t part = 0; part < parts; part++)
    boxes[part] = (box){.first = {part / g.base[2] / g.base[1], part / g.base[2] % g.base[1], part % g.base[2]},
                        .count = {1, 1, 1}};
  g.boxes = boxes;
  g.parts = (int)parts;
  g.groups = comm->ranks / g.parts;
  g.group = comm->rank / g.parts;
  g.part = comm->rank % g.parts;
  grid_seal(&g);
  *result = g;
  return SHALE_OK;
}

grid *grid_copy(pool *pool, const grid *g) {
  grid copy = grid_resized(g, g->shape);
  copy.boxes = pool_copy(pool, g->boxes, g->parts, sizeof(box));
  return copy.boxes ? pool_copy(pool, &copy, 1, sizeof copy) : NULL;
}

box grid_box(const grid *g, int part) {
  const box given = g->boxes[part];
  box scaled = given;
  for (int axis = 0; axis < GRID_AXES; axis++) {
    const int64_t size = g->shape.size[axis], base = g->base[axis];
    if (size == base) continue;
    scaled.first[axis] = (given.first[axis] * size + base - 1) / base;
    scaled.count[axis] = ((given.first[axis] + given.count[axis]) * size + base - 1) / base - scaled.first[axis];
  }
  return scaled;
}

bool grids_are_alike(const grid *a, const grid *b) { return a->parts == b->parts && a->fingerprint == b->fingerprint; }

bool grids_equal(const grid *a, const grid *b) {
  return grids_are_alike(a, b) && grid_shapes_equal(a->shape, b->shape);
}

/* The public calls: a caller's own grid, fields on it, and the way between those and its arrays. */
#include <inttypes.h>

#include "field/field.h"

typedef struct {
  pool pool;
  grid grid;
} handle;

static shale_status hand_over(handle *made, shale_status status, shale_grid **result) {
  if (status == SHALE_OK) {
    made->grid.owned = &made->pool;
    *result = &made->grid;
  } else if (made) {
    pool_release(&made->pool);
  }
  return status;
}

static int64_t first_cell(grid_shape shape, box b) {
  return (b.first[0] * shape.size[1] + b.first[1]) * shape.size[2] + b.first[2];
}

/* What each rank says. */
typedef struct {
  grid_shape shape;
  int64_t has_box;
  box box;
} claim;

static shale_status make_claim(int rank, int axes, const int64_t *sizes, const int64_t *first, const int64_t *count,
                               claim *own) {
  if (!sizes) return REFUSE("shale_grid_create: sizes is NULL");
  if (!first != !count) return REFUSE("a box needs both its first cell and its counts");
  TRY(grid_check_shape(axes, sizes));
  *own = (claim){.shape = grid_shape_of(axes, sizes), .has_box = first != NULL, .box = {.count = {1, 1, 1}}};

  for (int axis = 0; first && axis < axes; axis++) {
    if (count[axis] == 0) {
      own->box = (box){0};
      break;
    }
    if (count[axis] < 0 || first[axis] < 0 || count[axis] > sizes[axis] - first[axis])
      return REFUSE("the box of rank %d has %" PRId64 " cells from cell %" PRId64 " along an axis of %" PRId64
                    "; expected one within the grid, counted from 0",
                    rank, count[axis], first[axis], sizes[axis]);
    own->box.first[grid_first_axis(own->shape) + axis] = first[axis];
    own->box.count[grid_first_axis(own->shape) + axis] = count[axis];
  }
  return SHALE_OK;
}

static shale_status check_overlaps(const grid *g) {
  for (int other = g->part + 1; other < g->parts; other++) {
    const box shared = box_intersection(g->boxes[g->part], g->boxes[other]);
    if (box_cells(shared) > 0)
      return REFUSE("the boxes of ranks %d and %d overlap, from the cell %s; give them without their ghost cells",
                    g->part, other, grid_cell_phrase(g->shape, first_cell(g->shape, shared)).text);
  }
  return SHALE_OK;
}

static bool is_covered(const grid *g, box region) {
  int64_t cells = 0;
  for (int part = 0; part < g->parts; part++) cells += box_cells(box_intersection(g->boxes[part], region));
  return cells == box_cells(region);
}

/* Halving leads to the first cell of a gap. */
static shale_status check_gaps(const grid *g) {
  box region = box_of_all(g->shape);
  if (is_covered(g, region)) return SHALE_OK;

  for (int axis = 0; axis < GRID_AXES; axis++)
    while (region.count[axis] > 1) {
      box half = region;
      half.count[axis] /= 2;
      const bool covered = is_covered(g, half);
      region.first[axis] += covered ? half.count[axis] : 0;
      region.count[axis] = covered ? region.count[axis] - half.count[axis] : half.count[axis];
    }
  return REFUSE("the boxes leave a gap: no rank has the cell %s of the %s grid",
                grid_cell_phrase(g->shape, first_cell(g->shape, region)).text, grid_phrase(g->shape).text);
}

static shale_status gather_boxes(handle *made, shale_context *context, const claim *own) {
  comm *comm = &context->comm;
  claim *all = POOL_NEW(&made->pool, claim, comm->ranks);
  box *boxes = POOL_NEW(&made->pool, box, comm->ranks);
  TRY(comm_agree(comm, all && boxes ? SHALE_OK : SHALE_ERROR_MEMORY));

  comm_allgather(comm, own, all, sizeof *own);
  for (int rank = 0; rank < comm->ranks; rank++) {
    if (!grid_shapes_equal(all[rank].shape, all->shape))
      return REFUSE("the grid is %s on rank 0, but %s on rank %d; expected the sizes of the whole grid on all",
                    grid_phrase(all->shape).text, grid_phrase(all[rank].shape).text, rank);
    if (all[rank].has_box != all->has_box) return REFUSE("only one of the ranks 0 and %d gives a box", rank);
    boxes[rank] = all[rank].box;
  }
  pool_drop(&made->pool, all);
  if (!own->has_box)
    return comm_agree(comm, grid_split_evenly(&made->pool, context, own->shape, (grid_split){0}, &made->grid));

  const int64_t *size = own->shape.size;
  made->grid = (grid){.context = context,
                      .shape = own->shape,
                      .groups = 1,
                      .parts = comm->ranks,
                      .part = comm->rank,
                      .base = {size[0], size[1], size[2]},
                      .boxes = boxes};
  grid_seal(&made->grid);
  TRY(comm_agree(comm, check_overlaps(&made->grid)));
  return check_gaps(&made->grid);
}

shale_status shale_grid_create(shale_context *context, int axes, const int64_t *sizes, const int64_t *first,
                               const int64_t *count, shale_grid **grid) {
  ENTER_MAKING(grid, context, context);
  comm *comm = &context->comm;
  claim own = {0};
  TRY(comm_agree(comm, make_claim(comm->rank, axes, sizes, first, count, &own)));

  handle *made = pool_create_owner(sizeof *made);
  shale_status status = comm_agree(comm, made ? SHALE_OK : SHALE_ERROR_MEMORY);
  if (status == SHALE_OK) status = gather_boxes(made, context, &own);
  return hand_over(made, status, grid);
}

shale_status shale_grid_resize(const shale_grid *grid, const int64_t *sizes, shale_grid **resized) {
  ENTER_MAKING(resized, grid->context, grid, sizes);
  comm *comm = &grid->context->comm;
  TRY(comm_agree(comm, grid_check_shape(grid->shape.axes, sizes)));
  const grid_shape shape = grid_shape_of(grid->shape.axes, sizes);
  TRY(comm_check(comm, "shale_grid_resize(%s)", grid_phrase(shape).text));

  handle *made = pool_create_owner(sizeof *made);
  const shale_grid *copy = made ? grid_copy(&made->pool, grid) : NULL;
  if (copy) made->grid = grid_resized(copy, shape);
  return hand_over(made, comm_agree(comm, copy ? SHALE_OK : SHALE_ERROR_MEMORY), resized);
}

void shale_grid_destroy(shale_grid *grid) {
  if (grid && grid->owned) pool_release(grid->owned);
}

shale_context *shale_grid_context(const shale_grid *grid) { return grid ? grid->context : NULL; }

int shale_grid_axes(const shale_grid *grid) { return grid ? grid->shape.axes : 0; }

static bool has_axis(const grid *g, int axis) { return g && axis >= 0 && axis < g->shape.axes; }

int64_t shale_grid_size(const shale_grid *grid, int axis) {
  return has_axis(grid, axis) ? grid->shape.size[grid_first_axis(grid->shape) + axis] : 0;
}

int64_t shale_grid_first(const shale_grid *grid, int axis) {
  return has_axis(grid, axis) ? grid_own_box(grid).first[grid_first_axis(grid->shape) + axis] : 0;
}

int64_t shale_grid_count(const shale_grid *grid, int axis) {
  return has_axis(grid, axis) ? grid_own_box(grid).count[grid_first_axis(grid->shape) + axis] : 0;
}

static shale_status read_settings(pool *scratch, const char *text, shale_dtype *dtype, device_choice *choice) {
  options reader;
  TRY(options_open_text(&reader, scratch, text));
  *dtype = (shale_dtype)options_choice(&reader, "dtype", SHALE_F32, DTYPE_NAMES);
  *choice = options_device(&reader, NULL);
  return options_close(&reader);
}

static shale_status make_field(pool *scratch, const grid *g, int64_t channels, int64_t samples, const char *text,
                               matrix **field) {
  comm *comm = &g->context->comm;
  shale_dtype dtype = SHALE_F32;
  device_choice choice = {0};
  device *device = NULL;
  TRY(comm_agree(comm, read_settings(scratch, text, &dtype, &choice)));
  TRY(comm_agree(comm, context_device(g->context, choice, &device)));

  const double cells = (double)samples * (double)grid_cells(g->shape);
  const bool sound =
      channels >= 1 && samples >= 0 && cells <= (double)MATRIX_EXTENT_LIMIT && cells * (double)channels <= 0x1p59;
  TRY(comm_agree(comm, sound ? SHALE_OK
                             : REFUSE("a field cannot have %" PRId64 " channels and %" PRId64 " samples of %s cells",
                                      channels, samples, grid_phrase(g->shape).text)));

  const matrix like = field_describe_evenly(scratch, g, device, dtype, channels, samples);
  TRY(comm_agree(comm, scratch->status));
  return shale_matrix_create_like(&like, NULL, field);
}

shale_status shale_field_create(const shale_grid *grid, int64_t channels, int64_t samples, const char *options,
                                shale_matrix **field) {
  ENTER_MAKING(field, grid->context, grid);
  TRY(comm_check(&grid->context->comm, "shale_field_create(%s, %" PRId64 ", %" PRId64 ", %s)",
                 grid_phrase(grid->shape).text, channels, samples, or_empty(options)));
  pool scratch = {0};
  const shale_status status = make_field(&scratch, grid, channels, samples, options, field);
  pool_release(&scratch);
  return status;
}

const shale_grid *shale_field_grid(const shale_matrix *field) { return field ? field->grid : NULL; }

/* A caller's array of this rank's box. */
typedef struct {
  shale_dtype dtype;
  const void *data;
  const int64_t *ghosts, *strides;
} caller_array;

static shale_status describe_array(const matrix *field, caller_array given, cell_array *array) {
  const box own = grid_own_box(field->grid);
  const int first_axis = grid_first_axis(field->grid->shape);
  *array = (cell_array){.memory = block_of(NULL, given.dtype, 1, 1, 1)};
  int64_t pitch = 1;
  for (int axis = GRID_AXES - 1; axis >= first_axis; axis--) {
    const int64_t ghosts = given.ghosts ? given.ghosts[axis - first_axis] : 0;
    if (ghosts < 0 || ghosts > GRID_SIZE_LIMIT)
      return REFUSE("an array has %" PRId64 " ghost cells; expected 0 or more", ghosts);
    array->steps[axis] = given.strides ? given.strides[axis - first_axis] : pitch;
    array->first += ghosts * array->steps[axis];
    pitch *= own.count[axis] + 2 * ghosts;
  }
  TRY(block_adopt(&array->memory, given.data, 1));
  return context_check_memory(field->context, field->device, array->memory);
}

static shale_status copy_channel(const matrix *field, int64_t sample, int64_t channel, caller_array given, bool back) {
  if (!field->grid) return REFUSE("%s is no field; make one with shale_field_create", matrix_phrase(field).text);
  TRY(dtype_check(given.dtype));
  const sample_range samples = field_own_samples(field);
  if (sample < samples.first || sample >= samples.first + samples.count || channel < 0 || channel >= matrix_rows(field))
    return REFUSE("there is no channel %" PRId64 " of sample %" PRId64 " in a field of %" PRId64
                  " channels and %" PRId64 " samples; both count from 0",
                  channel, sample, matrix_rows(field), samples.count);
  const box own = grid_own_box(field->grid);
  if (box_cells(own) == 0) return SHALE_OK;

  cell_array array, cells = array_of_cells(field->local, own);
  TRY(describe_array(field, given, &array));
  cells.first = (sample - samples.first) * cells.steps[AXIS_SAMPLE] + channel;
  block operands[2];
  const int64_t counts[] = {own.count[0], own.count[1], own.count[2], [AXIS_SAMPLE] = 1, [AXIS_CHANNEL] = 1};
  const kernel copy = region_kernel(counts, back ? cells : array, back ? array : cells, operands);
  device_launch(field->device, &copy);
  return SHALE_OK;
}

shale_status shale_field_put(shale_matrix *field, int64_t sample, int64_t channel, shale_dtype dtype, const void *array,
                             const int64_t *ghosts, const int64_t *strides) {
  ENTER(field);
  const caller_array given = {.dtype = dtype, .data = array, .ghosts = ghosts, .strides = strides};
  return copy_channel(field, sample, channel, given, false);
}

shale_status shale_field_get(const shale_matrix *field, int64_t sample, int64_t channel, shale_dtype dtype, void *array,
                             const int64_t *ghosts, const int64_t *strides) {
  ENTER(field);
  const caller_array given = {.dtype = dtype, .data = array, .ghosts = ghosts, .strides = strides};
  return copy_channel(field, sample, channel, given, true);
}

/* Fields as matrices: their rules, and the way to and from whole samples. */
#include "field/field.h"

const char *field_order_name(field_order order) {
  static const char *const names[] = {
      [ORDER_CHANNELS_FIRST] = "channels_first", [ORDER_CHANNELS_LAST] = "channels_last", [ORDER_SCALAR] = "scalar"};
  return names[order];
}

int field_list_extents(field_order order, int64_t channels, grid_shape shape, int64_t extents[GRID_AXES + 1]) {
  int count = 0;
  if (order == ORDER_CHANNELS_FIRST || (order == ORDER_SCALAR && channels > 1)) extents[count++] = channels;
  for (int axis = grid_first_axis(shape); axis < GRID_AXES; axis++) extents[count++] = shape.size[axis];
  if (order == ORDER_CHANNELS_LAST) extents[count++] = channels;
  return count;
}

shale_status field_read_extents(field_order order, int count, const int64_t *extents, int64_t *channels,
                                grid_shape *shape) {
  const int axes = count - (order != ORDER_SCALAR);
  if (axes < 1 || axes > GRID_AXES)
    return REFUSE("%s needs %s1 to %d axes of cells", field_order_name(order),
                  order == ORDER_SCALAR ? "" : "an axis of channels and ", GRID_AXES);

  const int64_t *sizes = extents + (order == ORDER_CHANNELS_FIRST);
  TRY(grid_check_shape(axes, sizes));
  *shape = grid_shape_of(axes, sizes);
  *channels = order == ORDER_SCALAR ? 1 : extents[order == ORDER_CHANNELS_LAST ? axes : 0];
  return SHALE_OK;
}

sample_range group_samples(const grid *g, const rule *samples, int group) {
  if (samples->over == OVER_NONE) return (sample_range){.count = samples->length};
  const int64_t first = samples->starts[grid_rank(g, group, 0)];
  return (sample_range){.first = first, .count = samples->starts[grid_rank(g, group + 1, 0)] - first};
}

rule rule_by_group(const grid *g, int64_t samples) {
  return (rule){.kind = RULE_EVEN, .over = OVER_ALL, .parts = g->groups, .length = samples, .size = samples};
}

rule rule_on_leaders(const grid *g, const rule *by_group, int64_t *starts) {
  starts[0] = 0;
  for (int rank = 0; rank < g->groups * g->parts; rank++)
    starts[rank + 1] = starts[rank] + (rank % g->parts == 0 ? rule_count(by_group, rank / g->parts) : 0);
  return rule_ranges(&g->context->comm, OVER_ALL, starts);
}

rule rule_within_groups(const grid *g, const rule *samples, int64_t *starts) {
  starts[0] = 0;
  for (int rank = 0; rank < g->groups * g->parts; rank++) {
    const int64_t count = group_samples(g, samples, rank / g->parts).count;
    starts[rank + 1] = starts[rank] + count / g->parts + (rank % g->parts < count % g->parts);
  }
  return rule_ranges(&g->context->comm, OVER_ALL, starts);
}

rule rule_of_cells(const grid *g, const rule *samples, int64_t *starts) {
  if (samples->over == OVER_NONE) return rule_whole(samples->length * grid_cells(g->shape));
  starts[0] = 0;
  for (int rank = 0; rank < g->groups * g->parts; rank++)
    starts[rank + 1] =
        starts[rank] + group_samples(g, samples, rank / g->parts).count * box_cells(grid_box(g, rank % g->parts));
  return rule_ranges(&g->context->comm, OVER_ALL, starts);
}

sample_range field_own_samples(const matrix *field) {
  const sample_range cells = group_samples(field->grid, &field->layout.columns, field->grid->group);
  const int64_t each = grid_cells(field->grid->shape);
  return (sample_range){.first = cells.first / each, .count = cells.count / each};
}

rule field_sample_rule(const matrix *field, int64_t *starts) {
  const grid *g = field->grid;
  starts[0] = 0;
  for (int rank = 0; rank < g->groups * g->parts; rank++)
    starts[rank + 1] = field->layout.columns.starts[grid_rank(g, rank / g->parts + 1, 0)] / grid_cells(g->shape);
  return rule_ranges(&g->context->comm, OVER_ALL, starts);
}

block block_by_sample(const grid *g, const matrix *m, int64_t samples) {
  if (m->grid) return block_reshape(m->local, m->local.rows * box_cells(grid_own_box(m->grid)), samples);
  return g->part == 0 ? m->local : block_reshape(m->local, 0, samples);
}

int64_t field_cell_id(const matrix *field, int64_t column) {
  const box own = grid_own_box(field->grid);
  int64_t id = 0, pitch = 1;
  for (int axis = GRID_AXES - 1; axis >= 0; axis--) {
    id += (own.first[axis] + column % own.count[axis]) * pitch;
    column /= own.count[axis];
    pitch *= field->grid->shape.size[axis];
  }
  return id + (field_own_samples(field).first + column) * pitch;
}

matrix field_describe(pool *pool, const grid *g, device *device, shale_dtype dtype, int64_t channels,
                      const rule *samples) {
  int64_t *starts = POOL_NEW(pool, int64_t, g->context->comm.ranks + 1);
  const grid *own = grid_copy(pool, g);
  if (!starts || !own) return (matrix){0};

  const distribution layout = {.rows = rule_whole(channels), .columns = rule_of_cells(g, samples, starts)};
  matrix field = matrix_describe(g->context, device, dtype, layout);
  field.grid = own;
  return field;
}

matrix field_describe_evenly(pool *pool, const grid *g, device *device, shale_dtype dtype, int64_t channels,
                             int64_t samples) {
  int64_t *starts = POOL_NEW(pool, int64_t, g->context->comm.ranks + 1);
  if (!starts) return (matrix){0};
  const rule by_group = rule_by_group(g, samples), on_leaders = rule_on_leaders(g, &by_group, starts);
  return field_describe(pool, g, device, dtype, channels, &on_leaders);
}

void plan_unfold(plan *plan, const grid *g, field_order order, const matrix *samples, block cells, bool back) {
  const rule *columns = &samples->layout.columns;
  const sample_range own = group_samples(g, columns, g->group);
  holding *wholes = POOL_NEW(&plan->pool, holding, g->parts);
  if (!wholes) return;
  int64_t first = 0;
  for (int part = 0; part < g->parts; first += wholes[part++].samples) {
    const int64_t count = columns->over == OVER_NONE ? own.count : rule_count(columns, grid_rank(g, g->group, part));
    wholes[part] = (holding){.box = box_of_all(g->shape), .first_sample = first, .samples = count};
  }

  const move_side plain = {.holdings = wholes,
                           .array = array_of_samples(samples->local, g->shape, order == ORDER_CHANNELS_LAST)};
  const move_side split = {.holdings = plan_own_boxes(plan, g, own.count),
                           .array = array_of_cells(cells, grid_own_box(g))};
  plan_move_cells(plan, g, cells.rows, back ? split : plain, back ? plain : split, (bool[GRID_AXES]){0});
}

/* A plain matrix that lies elsewhere goes by way of a copy whose samples are spread within the field's groups. */
shale_status field_move(pool *pool, const matrix *from, const matrix *to, field_order order) {
  const bool back = from->grid != NULL;
  const matrix *field = back ? from : to, *plain = back ? to : from;
  shale_context *context = field->context;
  int64_t *on_leaders = POOL_NEW(pool, int64_t, context->comm.ranks + 1);
  int64_t *spread = POOL_NEW(pool, int64_t, context->comm.ranks + 1);
  TRY(comm_agree(&context->comm, on_leaders && spread ? SHALE_OK : SHALE_ERROR_MEMORY));

  const rule samples = field_sample_rule(field, on_leaders);
  const distribution layout = {.rows = rule_whole(matrix_rows(plain)),
                               .columns = rule_within_groups(field->grid, &samples, spread)};
  const bool direct = plain->device == field->device && distribution_equal(&context->comm, &plain->layout, &layout);
  matrix near = direct ? *plain : matrix_allocate(pool, context, field->device, from->local.dtype, layout);
  near.layout = layout;
  TRY(comm_agree(&context->comm, pool->status));

  if (!direct && !back) TRY(matrix_move(from, &near, 0));
  plan_unfold(context_plan(context, field->device), field->grid, order, &near, field->local, back);
  TRY(context_run(context, true));
  return !direct && back ? matrix_move(&near, to, 0) : SHALE_OK;
}

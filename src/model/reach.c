/* Follows one axis at a time through the layers. */
#include "model/reach.h"

/* At one layer: `down` cells of the model's input make `up` of its own, and a cut spoils so many at each end. */
typedef struct {
  int64_t down, up, margins[2];
} trace;

typedef struct {
  int axis;
  const grid_shape *shapes;
  trace *traces; /* by position */
  model_axis found;
  bool bounded; /* some layer treats the ends as ends */
} walk;

static int64_t common_divisor(int64_t a, int64_t b) { return b == 0 ? MAX(a, 1) : common_divisor(b, a % b); }

/* That of the fields among some layers. */
static trace join(walk *w, layer *const *layers, int count) {
  trace all = {.down = 1, .up = 1};
  bool found = false;
  for (int i = 0; i < count; i++) {
    if (!layer_is_field(layers[i])) continue;
    const trace one = w->traces[layers[i]->position];
    if (found && (all.down != one.down || all.up != one.up)) w->found.can_be_cut = false;
    found = true;
    all = (trace){.down = one.down,
                  .up = one.up,
                  .margins = {MAX(all.margins[0], one.margins[0]), MAX(all.margins[1], one.margins[1])}};
  }
  return all;
}

static trace pass_through(walk *w, const layer *l, trace in) {
  const axis_reach r = l->type->reach(l, w->axis);
  model_axis *found = &w->found;
  if (r.down == 0) {
    found->can_be_cut = false;
    return in;
  }

  if (r.edges[0] + r.edges[1] > 0) {
    const bool has_period = w->shapes[l->inputs[0]->position].size[w->axis] * in.down == found->inputs * in.up;
    found->wraps |= r.wraps;
    w->bounded |= !r.wraps || !has_period;
  }
  const int64_t divisor = common_divisor(in.down * r.down, in.up * r.up);
  trace out = {.down = in.down * r.down / divisor, .up = in.up * r.up / divisor};
  for (int end = 0; end < 2; end++) out.margins[end] = (in.margins[end] * r.up + r.edges[end] + r.down - 1) / r.down;

  if (MAX(MAX(out.down, out.up), MAX(out.margins[0], out.margins[1])) > GRID_SIZE_LIMIT)
    found->can_be_cut = false;
  else
    found->input_step *= out.down / common_divisor(found->input_step, out.down);
  if (found->input_step > found->inputs) found->can_be_cut = false;
  return out;
}

static model_axis follow_axis(const shale_model *model, walk w) {
  for (const layer *l = model->first; l && w.found.can_be_cut; l = l->next) {
    const trace in = l->type ? join(&w, l->inputs, l->input_count) : (trace){.down = 1, .up = 1};
    w.traces[l->position] = l->type && l->type->reach ? pass_through(&w, l, in) : in;
  }

  model_axis *found = &w.found;
  const trace out = join(&w, model->outputs, model->output_count);
  if (found->wraps && (w.bounded || found->inputs % found->input_step != 0)) found->can_be_cut = false;
  if (!found->can_be_cut) return *found;
  found->output_step = found->input_step / out.down * out.up;
  found->margins[0] = out.margins[0];
  found->margins[1] = out.margins[1];
  return *found;
}

/* A layer that no output needs would not be counted in the margins, and so might not fit a tile. */
static bool works_on_parts(const layer *l) {
  if (l->layout != LAYOUT_COLUMN) return false;
  if (!l->type) return true;
  if (l->type->reach) return l->needed;
  return !l->type->needs_field && !l->type->calls_host && layer_is_field(l) == (layer_field_input(l) != NULL);
}

static bool find_shared_grid(layer *const *ends, int count, const grid_shape *shapes, grid_shape *shared) {
  for (int i = 0; i < count; i++) {
    if (!layer_is_field(ends[i])) continue;
    if (shared->axes > 0 && !grid_shapes_equal(*shared, shapes[ends[i]->position])) return false;
    *shared = shapes[ends[i]->position];
  }
  return shared->axes > 0;
}

bool model_find_reach(const shale_model *model, pool *pool, const grid_shape *shapes, model_reach *result) {
  *result = (model_reach){0};
  if (!find_shared_grid(model->inputs, model->input_count, shapes, &result->input) ||
      !find_shared_grid(model->outputs, model->output_count, shapes, &result->output))
    return false;
  for (int i = 0; i < model->output_count; i++)
    if (!layer_is_field(model->outputs[i])) return false;
  for (const layer *l = model->first; l; l = l->next) {
    if (!works_on_parts(l)) return false;
    const double cells = layer_is_field(l) ? (double)grid_cells(shapes[l->position]) : 0;
    result->entries = MAX(result->entries, (double)l->width * cells / (double)grid_cells(result->output));
  }

  trace *traces = POOL_NEW(pool, trace, model->layer_count);
  for (int axis = 0; traces && axis < GRID_AXES; axis++) {
    const model_axis whole = {.can_be_cut = axis >= grid_first_axis(result->input),
                              .inputs = result->input.size[axis],
                              .outputs = result->output.size[axis],
                              .input_step = 1,
                              .output_step = 1};
    result->axes[axis] = follow_axis(model, (walk){.axis = axis, .shapes = shapes, .traces = traces, .found = whole});
  }
  return traces != NULL;
}

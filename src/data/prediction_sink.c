/* The files of predictions: their shapes, and the names of their columns, classes and variables. */
#include "data/prediction.h"
#include "data/table.h"
#include "io/field_file.h"
#include "io/format.h"

#include <string.h>

/* The targets' names; for a loss with variances, then those again, as "NAME_variance". */
static const char *const *column_names(pool *pool, const end_file *output) {
  const vocabulary targets = table_words_of(pool, json_object_get(output->notes, "target_names"));
  if (targets.count == output->end.width) return targets.words;
  if (2 * targets.count != output->end.width || !prediction_noted_loss(pool, output).variances) return NULL;
  const char **names = POOL_NEW(pool, const char *, output->end.width);
  for (int64_t j = 0; names && j < targets.count; j++) {
    names[j] = targets.words[j];
    names[targets.count + j] = pool_format(pool, "%s_variance", targets.words[j]);
  }
  return names;
}

/* A row of a table has all steps, as "NAME_1", "NAME_2"... */
static const char *const *name_steps(pool *pool, const char *const *names, int64_t width, int steps) {
  const char **all = names ? POOL_NEW(pool, const char *, width *steps) : NULL;
  for (int64_t j = 0; all && j < width * steps; j++)
    all[j] = pool_format(pool, "%s_%d", names[j % width], (int)(j / width) + 1);
  return all;
}

typedef struct {
  pool *pool;
  const end_file *output;
  const sink_contents *contents;
  sink_variable *list;
  int count;
} variable_list;

/* Whether the input has other dimensions than in training. */
static bool is_renamed(const end_file *input, const source *origin) {
  const json_t *notes = variables_in(input->notes, ROLE_FEATURES, &(bool){false});
  if (!notes || !origin || !origin->collection) return true;
  const collection_member trained = variable_from_note(json_array_get(notes, 0)), *given = origin->collection->members;
  for (int axis = 0; axis < SOURCE_AXIS_LIMIT; axis++)
    if (strcmp(or_empty(trained.dimensions[axis]), or_empty(given->dimensions[axis])) != 0) return true;
  return false;
}

/* A grid of the input's size has the input's dimensions. Unless those are `renamed`, a variable keeps any of its own,
 * as one on a staggered grid must. */
static void name_grid(const sink_contents *c, bool renamed, sink_variable *made) {
  const source *origin = c->origin;
  if (!origin || c->grid.axes == 0 || !grid_shapes_equal(c->grid, c->origin_grid) || origin->axes <= c->grid.axes)
    return;
  const bool channels_last =
      source_order(origin, c->origin_order) == ORDER_CHANNELS_LAST && origin->axes > c->grid.axes + 1;
  const char *const *given = origin->dimensions + origin->axes - c->grid.axes - channels_last;
  const char **own = made->dimensions + (made->order == ORDER_CHANNELS_LAST ? 0 : made->axes - c->grid.axes);

  const collection *facts = origin->collection;
  for (int i = 0; facts && facts->listed && i < facts->member_count; i++)
    if (strcmp(facts->members[i].name, made->name) == 0)
      given = facts->members[i].dimensions + (facts->members[i].channel_axis == 0);
  for (int axis = 0; axis < c->grid.axes; axis++)
    if (given[axis] && (renamed || !own[axis])) own[axis] = given[axis];
}

static sink_variable *add_variable(variable_list *v, const char *name, int64_t count, field_order order) {
  sink_variable *made = &v->list[v->count++];
  *made = sink_variable_of(name, made > v->list ? made[-1].first + made[-1].count : 0, count, order, v->contents->grid);
  return made;
}

/* False if the variable does not suit this output. */
static bool add_noted(variable_list *v, const collection_member *m, bool listed) {
  const sink_contents *c = v->contents;
  const bool has_channels = m->axes > c->grid.axes,
             last = listed ? m->channel_axis > 0 : c->order == ORDER_CHANNELS_LAST;
  if (c->grid.axes > 0 && m->axes != c->grid.axes + has_channels) return false;
  const int64_t count = c->grid.axes == 0 ? shape_count(m->axes, m->shape)
                        : !has_channels   ? 1
                                          : m->shape[last ? m->axes - 1 : 0];
  if (count < 1) return false;

  sink_variable *made = add_variable(v, m->name, count,
                                     !has_channels ? ORDER_SCALAR
                                     : last        ? ORDER_CHANNELS_LAST
                                                   : ORDER_CHANNELS_FIRST);
  made->units = m->units;
  if (c->grid.axes == 0) {
    made->axes = m->axes;
    memcpy(made->shape, m->shape, sizeof made->shape);
    memset(made->dimensions, 0, sizeof made->dimensions);
  }
  for (int axis = 0; axis < m->axes; axis++)
    if (m->dimensions[axis]) made->dimensions[axis] = m->dimensions[axis];
  return true;
}

/* The variables of the targets, and after them any variances; false if those are not what the output has. */
static bool list_noted(variable_list *v, const json_t *notes, bool listed) {
  for (size_t i = 0; i < json_array_size(notes); i++) {
    const collection_member m = variable_from_note(json_array_get(notes, i));
    if (!add_noted(v, &m, listed)) return false;
  }
  const int means = v->count;
  const int64_t width = means > 0 ? v->list[means - 1].first + v->list[means - 1].count : 0;
  if (2 * width != v->output->end.width || !prediction_noted_loss(v->pool, v->output).variances)
    return width == v->output->end.width;

  for (int i = 0; i < means; i++) {
    sink_variable *variance = &v->list[v->count++];
    *variance = v->list[i];
    variance->name = or_empty(pool_format(v->pool, "%s_variance", variance->name));
    variance->first += width;
    if (variance->units) variance->units = pool_format(v->pool, "(%s)2", variance->units);
  }
  return true;
}

static void list_variables(pool *pool, const end_file *output, const sink_contents *c, bool renamed,
                           sink_options *wanted) {
  bool listed = false;
  const json_t *notes = variables_in(output->notes, ROLE_TARGETS, &listed);
  const int64_t width = output->end.width, room = 2 * (int64_t)json_array_size(notes) + (wanted->names ? width : 1);
  variable_list v = {.pool = pool, .output = output, .contents = c, .list = POOL_NEW(pool, sink_variable, room)};
  if (!v.list) return;

  if (!list_noted(&v, notes, listed)) {
    const char *name = json_array_size(notes) == 1 ? variable_from_note(json_array_get(notes, 0)).name : "output";
    v.count = 0;
    for (int64_t j = 0; wanted->names && !wanted->classes && j < width; j++)
      add_variable(&v, wanted->names[j], 1, ORDER_SCALAR);
    if (v.count == 0) add_variable(&v, name, width, c->grid.axes > 0 ? c->order : ORDER_SCALAR);
  }
  for (int i = 0; i < v.count; i++) name_grid(c, renamed, &v.list[i]);
  wanted->variables = v.list;
  wanted->variable_count = v.count;
}

shale_status prediction_open_sink(pool *pool, const prediction *request, const end_file *output,
                                  const sink_contents *contents, sink **result) {
  const int64_t width = output->end.width;
  const vocabulary classes = table_words_of(pool, json_object_get(output->notes, "classes"));
  sink_options wanted = {.dtype = end_dtype(output->end.layer),
                         .axes = 1,
                         .shape = {contents->rows},
                         .steps = contents->steps,
                         .origin = contents->origin,
                         .skipped = contents->skipped,
                         .ids = contents->ids.source,
                         .id_column = contents->ids.source ? *contents->ids.chosen.columns : 0,
                         .threshold = output->probabilities ? 0.5 : 0,
                         .verbatim = request->verbatim};
  if (contents->steps > 0) wanted.shape[wanted.axes++] = contents->steps;
  wanted.axes += field_list_extents(contents->grid.axes > 0 ? contents->order : ORDER_CHANNELS_FIRST, width,
                                    contents->grid, wanted.shape + wanted.axes);
  if (contents->grid.axes == 0) {
    if (!request->edges) wanted.names = column_names(pool, output);
    if (classes.count == MAX(width, 2)) wanted.classes = pool_copy(pool, &classes, 1, sizeof classes);
    if (wanted.classes && width > 1) wanted.names = classes.words;
  }
  list_variables(pool, output, contents, is_renamed(request->inputs, contents->origin), &wanted);
  if (contents->steps > 1) wanted.names = name_steps(pool, wanted.names, width, contents->steps);

  const sink_options *kept = pool_copy(pool, &wanted, 1, sizeof wanted);
  TRY(comm_agree(&request->context->comm, pool->status));
  return sink_open(pool, request->context, output->path, kept, result);
}

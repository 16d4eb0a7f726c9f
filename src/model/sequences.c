/* Which models can take lengths: those in which a sequence that is cut short gives the start of its result. */
#include <inttypes.h>

#include "model/members.h"

/* float32 must tell a length from the next. */
enum { CELLS_LIMIT = 1 << 24 };

int64_t model_sequence_cells(const shale_model *model, const grid_shape *shapes) {
  for (int i = 0; i < model->input_count; i++)
    if (layer_is_field(model->inputs[i])) return grid_cells(shapes[model->inputs[i]->position]);
  return 0;
}

static const char *find_obstacle(const layer *l) {
  if (!l->type) return NULL;
  if (l->type->needs_all_cells || (layer_is_field(l) && !layer_field_input(l)))
    return "takes or makes all of a grid's cells at once";
  if (!l->type->reach) return NULL;
  const axis_reach reach = l->type->reach(l, GRID_AXES - 1);
  if (reach.wraps || (reach.echoes && reach.edges[0] + reach.edges[1] > 0)) return "pads with other than zeros";
  return reach.down == 1 && reach.up == 1 ? NULL : "changes the length";
}

shale_status model_check_sequences(const shale_model *model, const grid_shape *shapes) {
  const int64_t cells = model_sequence_cells(model, shapes);
  if (cells == 0) return REFUSE("lengths are those of sequences, but no input is a field");
  if (cells > CELLS_LIMIT)
    return REFUSE("sequences with lengths have %" PRId64 " cells; the limit is %d", cells, CELLS_LIMIT);

  for (const layer *l = model->first; l; l = l->next) {
    const grid_shape shape = shapes[l->position];
    if (layer_is_field(l) && (shape.axes != 1 || grid_cells(shape) != cells))
      return REFUSE("with lengths every field must keep the input's one axis of %" PRId64
                    " cells, but %s '%s' is on %s",
                    cells, l->type ? "layer" : "the input", l->name, grid_phrase(shape).text);
    if (find_obstacle(l)) return REFUSE("layer '%s' %s, so it cannot take lengths", l->name, find_obstacle(l));
  }
  return SHALE_OK;
}
